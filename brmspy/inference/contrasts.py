"""Families of contrasts over the levels of a factor, with the names and labels of R's emmeans."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from itertools import combinations
from math import gcd, isfinite, lcm
from numbers import Real
from typing import Any

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design.factors import label_of
from brmspy.errors import BrmspyError, did_you_mean, listing

Contrasts = list[tuple[str, FloatArray]]

MAX_LEVELS = 200
_DEGREES = ("linear", "quadratic", "cubic", "quartic", "degree 5", "degree 6")
_PAIRS: dict[str, Callable[[int, int], Any]] = {
    "pairwise": lambda count, _: combinations(range(count), 2),
    "revpairwise": lambda count, _: ((i, j) for i in range(count) for j in range(i)),
    "consec": lambda count, _: ((i + 1, i) for i in range(count - 1)),
    "trt.vs.ctrl": lambda count, ref: ((i, ref) for i in range(count) if i != ref),
}
METHODS = (*_PAIRS, "eff", "del.eff", "poly")


def contrasts_of(method: Any, labels: Sequence[str], ref: Any = None, sign: str = "-") -> Contrasts:
    """`method` is a name, or a dict from each contrast's label to its weights."""
    count = len(labels)
    if isinstance(method, Mapping) and method:
        return [(str(name), _weights(name, given, labels)) for name, given in method.items()]
    if not isinstance(method, str) or method not in METHODS:
        raise BrmspyError(
            f"A contrast is one of {METHODS}, or a dict such as {{'a - b': [1, -1, 0]}}, not {method!r:.80}."
            + did_you_mean(str(method), METHODS)
        )
    if not 2 <= count <= MAX_LEVELS:
        raise BrmspyError(
            f"Contrasts need 2 to {MAX_LEVELS} means, but there are {count}. A numeric predictor is at its "
            "mean unless at= gives it values; by= splits many means into sets."
        )
    if ref is not None and method != "trt.vs.ctrl":
        raise BrmspyError("ref= names the control of method='trt.vs.ctrl'. Leave it out for other contrasts.")
    unit = np.eye(count)
    shown = [f"({label})" if any(mark in label for mark in "-+*/") else label for label in labels]
    if method == "poly":
        return list(zip(_DEGREES, _polynomials(count), strict=False))
    if method in ("eff", "del.eff"):
        effects = (unit - 1 / count) * (count / (count - 1) if method == "del.eff" else 1)
        return [(f"{label} effect", row) for label, row in zip(shown, effects, strict=True)]
    pairs = _PAIRS[method](count, 0 if ref is None else _place(ref, labels))
    return [(f"{shown[i]} {sign} {shown[j]}", unit[i] - unit[j]) for i, j in pairs]


def _place(level: Any, labels: Sequence[str]) -> int:
    if label_of(level) not in labels:
        raise BrmspyError(f"{level!r} is not among the means' labels: {listing(labels, 20)}.")
    return labels.index(label_of(level))


def _weights(name: Any, given: Any, labels: Sequence[str]) -> FloatArray:
    if isinstance(given, Mapping):
        by_place = {_place(level, labels): weight for level, weight in given.items()}
        given = [by_place.get(place, 0) for place in range(len(labels))]
    weights = np.asarray(given, dtype=object)
    if weights.shape != (len(labels),) or not all(isinstance(w, Real) and isfinite(w) for w in weights):
        raise BrmspyError(f"The contrast {name!r} needs one number for each of {listing(labels, 20)}.")
    return weights.astype(float)


def _polynomials(count: int) -> list[FloatArray]:
    """Orthogonal over equally spaced levels, in the smallest whole numbers."""
    found = [np.full(count, Fraction(1))]
    for _ in range(min(count - 1, len(_DEGREES))):
        raised = found[-1] * np.arange(count).astype(object)
        found.append(raised - sum(lower * (raised @ lower) / (lower @ lower) for lower in found))
    whole = [[int(value * lcm(*(each.denominator for each in row))) for value in row] for row in found[1:]]
    return [np.array([value // gcd(*row) for value in row], dtype=float) for row in whole]
