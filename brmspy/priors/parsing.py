"""A prior's text becomes a name and checked numbers. Nothing of the text itself goes further."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from brmspy.errors import BrmspyError, did_you_mean
from brmspy.formula import evaluate, parse_expression
from brmspy.priors.distributions import DISTRIBUTIONS, SPECIAL_CASES
from brmspy.priors.shrinkage import ARGUMENTS as SHRINKAGE
from brmspy.priors.shrinkage import shrinkage_arguments

FLAT = "(flat)"
LEAST_RESPONSE = "min_Y"
MAX_LENGTH = 20_000
# Squares and reciprocals of arguments must stay within floating point.
LARGEST, SMALLEST, LARGEST_LOG = 1e100, 1e-100, 230.0

_CALL = re.compile(r"\s*([A-Za-z_][\w.]*)\s*\((.*)\)\s*", re.DOTALL)
_VECTOR = re.compile(r"c\s*\((.*)\)|\[(.*)\]", re.DOTALL)
_REPEAT = re.compile(r"rep\s*\((.*),\s*([0-9]{1,4})\s*\)", re.DOTALL)
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_SYNONYMS = {"lkj_corr": "lkj", "lkj_corr_cholesky": "lkj"}
_OTHER_ARGUMENTS = {"constant": ("value",), "log_uniform": ("lower", "upper"), "lkj": ("eta",)}
_NAMES = (*DISTRIBUTIONS, *SPECIAL_CASES, *_OTHER_ARGUMENTS, *SHRINKAGE, "dirichlet")
_ELSEWHERE = {
    "r2d2": "R2D2",
    "laplace": "double_exponential",
    "t": "student_t",
    "gaussian": "normal",
    "exp": "exponential",
    "half_normal": "normal",
    "half_cauchy": "cauchy",
    "half_student_t": "student_t",
}


@dataclass(frozen=True)
class ParsedPrior:
    name: str
    args: tuple[float, ...] = ()
    scale: tuple[tuple[float, ...], ...] = ()
    """An inverse-Wishart's scale matrix. A multiple of the identity is instead the second of `args`."""


@lru_cache(maxsize=1024)
def parse_prior(text: str, least_response: float | None = None) -> ParsedPrior:
    """`least_response` is the value of `min_Y`, where a prior may use it."""
    if text.strip() in ("", FLAT, "flat", "flat()"):
        return ParsedPrior("flat")
    if len(text) > MAX_LENGTH:
        raise BrmspyError(f"A prior may have at most {MAX_LENGTH} characters; this one has {len(text)}.")
    try:
        return _parse_call(text, least_response)
    except BrmspyError as error:
        raise BrmspyError(f"Cannot use the prior {text!r}. {error}") from None


def is_usable(number: Any) -> bool:
    """An integer may be too long to convert, and NumPy would compare a float32 in its own precision."""
    return abs(number if isinstance(number, int) else float(number)) <= LARGEST


def parse_number(text: str, least_response: float | None = None) -> float:
    text = text.strip()
    value = float(text) if _NUMBER.fullmatch(text) else _arithmetic(text, least_response)
    if not is_usable(value):
        raise BrmspyError(f"{text!r} is not a finite number of at most {LARGEST:g} in size.")
    return value


def _arithmetic(text: str, least_response: float | None) -> float:
    values = {"pi": np.array([math.pi])}
    if least_response is not None:
        values[LEAST_RESPONSE] = np.array([least_response])
    try:
        with np.errstate(all="ignore"):
            result = np.asarray(evaluate(parse_expression(text.replace("pi()", "pi")), values))
    except BrmspyError:
        result = np.empty(0)
    if result.size != 1 or result.dtype.kind not in "fi":
        raise BrmspyError(
            f"{text!r} is not a number. Give numbers, or arithmetic such as log(300) or 1/3, without "
            'argument names. To use a Python variable, write f"normal(0, {scale})".'
        )
    return float(result.item())


def _parse_call(text: str, least_response: float | None) -> ParsedPrior:
    call = _CALL.fullmatch(text)
    if not call:
        raise BrmspyError("Write one distribution, such as normal(0, 1); lb= and ub= truncate it.")
    name = _SYNONYMS.get(call[1], call[1])
    if name not in _NAMES:
        hint = did_you_mean(_ELSEWHERE.get(name.lower(), name), _NAMES)
        raise BrmspyError(f"{name!r} is not a known distribution.{hint} Known: {', '.join(sorted(_NAMES))}.")
    if name in SHRINKAGE:
        return ParsedPrior(name, shrinkage_arguments(text.strip()))
    parts = _split(call[2])
    if name == "dirichlet":
        return _dirichlet(parts)
    if name == "inv_wishart":
        return _inverse_wishart(parts)
    return _checked(name, tuple(parse_number(part, least_response) for part in parts))


def _split(text: str) -> list[str]:
    """At the commas outside brackets."""
    parts, depth, start = [], 0, 0
    for position, character in enumerate(text):
        depth += (character in "([") - (character in ")]")
        if depth < 0:
            break
        if character == "," and depth == 0:
            parts.append(text[start:position].strip())
            start = position + 1
    if depth:
        raise BrmspyError("Write one distribution, with brackets that match.")
    return [*parts, text[start:].strip()] if text.strip() else []


def _checked(name: str, args: tuple[float, ...]) -> ParsedPrior:
    known = DISTRIBUTIONS.get(name) or SPECIAL_CASES.get(name)
    arguments = known.arguments if known else _OTHER_ARGUMENTS[name]
    if len(args) != len(arguments):
        raise BrmspyError(
            f"Write {name}({', '.join(arguments)}): {len(arguments)} arguments, not {len(args)}."
        )
    values = dict(zip(arguments, args, strict=True))
    if name in SPECIAL_CASES or name == "lkj":
        _require_positive(values)
    elif name in DISTRIBUTIONS:
        _require_positive({argument: values[argument] for argument in DISTRIBUTIONS[name].positive})
    if name in ("uniform", "log_uniform") and args[1] - args[0] < SMALLEST:
        raise BrmspyError("Its lower limit must be below its upper limit.")
    logarithms = {"log_uniform": args, "lognormal": args[:1]}.get(name, ())
    if any(abs(value) > LARGEST_LOG for value in logarithms):
        raise BrmspyError(f"Its arguments are on the log scale, and must lie within ±{LARGEST_LOG:g}.")
    if name == "beta_proportion" and args[0] >= 1:
        raise BrmspyError("Its mu must be below 1.")
    return _checked(*SPECIAL_CASES[name].general(*args)) if name in SPECIAL_CASES else ParsedPrior(name, args)


def _require_positive(values: dict[str, float]) -> None:
    for argument, value in values.items():
        if not SMALLEST <= value <= LARGEST:
            limits = f", from {SMALLEST:g} to {LARGEST:g}" if value > 0 else ""
            raise BrmspyError(f"Its {argument} must be positive{limits}, not {value:g}.")


def _elements(text: str) -> list[str]:
    if repeat := _REPEAT.fullmatch(text):
        return [repeat[1]] * int(repeat[2])
    vector = _VECTOR.fullmatch(text)
    return _split(vector[1] or vector[2] or "") if vector else [text]


def _dirichlet(parts: list[str]) -> ParsedPrior:
    concentrations = tuple(parse_number(element) for part in parts for element in _elements(part))
    _require_positive({"concentration": min(concentrations, default=0.0)})
    return ParsedPrior("dirichlet", concentrations)


def _inverse_wishart(parts: list[str]) -> ParsedPrior:
    if len(parts) != 2:
        raise BrmspyError("Write inv_wishart(df, scale), with a number or [[1, 0], [0, 1]] as the scale.")
    df = parse_number(parts[0])
    if not _VECTOR.fullmatch(parts[1]):
        return _checked("inv_wishart", (df, parse_number(parts[1])))
    _require_positive({"df": df})
    rows = tuple(tuple(map(parse_number, _elements(row))) for row in _elements(parts[1]))
    if not rows or any(len(row) != len(rows) for row in rows):
        raise BrmspyError("Its scale must be a square matrix, row by row, such as [[1, 0], [0, 1]].")
    matrix = np.array(rows)
    if not np.allclose(matrix, matrix.T, rtol=1e-10, atol=0) or np.linalg.eigvalsh(matrix)[0] <= 0:
        raise BrmspyError("Its scale matrix must be symmetric and positive definite.")
    return ParsedPrior("inv_wishart", (df,), tuple(map(tuple, ((matrix + matrix.T) / 2).tolist())))
