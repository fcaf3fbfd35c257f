"""The text of `horseshoe()` and `R2D2()`, whose arguments have names and defaults, as in brms."""

from __future__ import annotations

import math

import numpy as np

from brmspy.errors import BrmspyError
from brmspy.formula import Call, Expression, bind, evaluate, is_call, names_in, option, parse_expression

ARGUMENTS = {
    "horseshoe": {
        "df": 1.0,
        "scale_global": 1.0,
        "df_global": 1.0,
        "scale_slab": 2.0,
        "df_slab": 4.0,
        "par_ratio": 0.0,
    },
    "R2D2": {"mean_R2": 0.5, "prec_R2": 2.0, "cons_D2": 0.5},
}
"""A `par_ratio` of zero stands for none."""


def shrinkage_arguments(text: str) -> tuple[float, ...]:
    """`autoscale` as zero or one, then the `ARGUMENTS`. The last of `R2D2` may be several numbers."""
    call = parse_expression(text)
    if not isinstance(call, Call):
        raise BrmspyError("Write one distribution, with brackets that match.")
    defaults = ARGUMENTS[call.function]
    given = bind(call, (*defaults, "autoscale", "main"), required=0)
    given = {name: node for name, node in given.items() if str(node) not in ("NULL", "None")}
    values = [float(option(call, given, "autoscale", True))]
    for name, default in defaults.items():
        values += _numbers(name, given[name]) if name in given else [default]
    return tuple(values)


def _numbers(name: str, node: Expression) -> list[float]:
    is_vector = name == "cons_D2" and is_call(node, "c")
    parts = node.arguments if is_vector and isinstance(node, Call) else [node]
    values = np.ravel([] if names_in(node) else [evaluate(part, {}) for part in parts])
    most = 1 if name == "mean_R2" else 1e100
    if (
        len(values) != max(len(parts), 1)
        or values.dtype.kind not in "fi"
        or not all(0 < x < most for x in values)
    ):
        raise BrmspyError(f"Its {name} must be a positive number{' below 1' * (most == 1)}, not {node}.")
    return values.astype(float).tolist()


def for_rows(name: str, args: tuple[float, ...], n_rows: int) -> tuple[float, ...]:
    """A horseshoe's `par_ratio` sets its global scale (Piironen and Vehtari 2017, equation 3.12)."""
    if name != "horseshoe" or not args[-1]:
        return args
    return (*args[:2], args[-1] / math.sqrt(n_rows), *args[3:])


def shrinkage_text(name: str, args: tuple[float, ...]) -> str:
    names = [each for each in ARGUMENTS[name] if each != "par_ratio"]
    values = [f"{value:.6g}" for value in args[1:]]
    if name == "R2D2" and len(values) > len(names):
        values[2:] = [f"c({', '.join(values[2:])})"]
    pairs = [f"{each} = {value}" for each, value in zip(names, values, strict=False)]
    return f"{name}({', '.join(pairs + ['autoscale = FALSE'] * (not args[0]))})"
