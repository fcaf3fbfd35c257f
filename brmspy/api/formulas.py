"""`bf`, for a family's other parameters and other responses; and `drop_na`, for the rows that they use."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from brmspy.design import as_frame
from brmspy.design.table import read_columns
from brmspy.errors import BrmspyError
from brmspy.families import resolve_family
from brmspy.formula import Formula
from brmspy.formula.parser import parse_sides
from brmspy.model import BrmsFormula, FormulaPart, Specification
from brmspy.posterior.options import check_flag, listed
from brmspy.priors.parsing import is_usable

_LACKING = {
    "nl": "Non-linear formulas are not supported; for a curve, use s(x) or poly(x, 2).",
    "autocor": "Autocorrelation structures are not supported.",
    "flist": "Pass the formulas one after another, as in bf(formula, *others).",
    "link": 'The link belongs to the family, as in family=brmsfamily("gamma", link="log").',
    "prior": "Priors go to brm(..., prior=...).",
    "data": "The data go to brm(formula, data).",
    "cmc": "For a coding of factors, use contrasts= in brm.",
    "decomp": "The default parameterization already decorrelates the coefficients.",
    "sparse": "Leave it out.",
}


def bf(
    formula: str | Formula,
    *others: str | Formula,
    family: Any = None,
    rescor: bool | None = None,
    center: bool | None = None,
    **parameters: str | float,
) -> BrmsFormula:
    """A response's formula, then those of other parameters: `bf("y ~ x", "sigma ~ x")`.

    A keyword gives a parameter a formula (`sigma="~ x"`) or a value (`nu=4`). `center=False` makes the
    intercept a coefficient of class `b`, whose prior applies where the predictors are zero.
    Add several with `+` for a multivariate model; `rescor` says whether their residuals correlate.
    """
    texts = [_checked_text(each) for each in (formula, *others)]
    fixed: list[tuple[str, float]] = []
    for name, value in parameters.items():
        if name in _LACKING:
            raise BrmspyError(f"bf has no argument {name!r}. {_LACKING[name]}")
        if isinstance(value, str) and value.lstrip().startswith("~"):
            texts.append(_checked_text(f"{name} {value}"))
        elif isinstance(value, Real) and not isinstance(value, bool) and is_usable(value):
            fixed.append((name, float(value)))
        else:
            raise BrmspyError(f'In bf, {name} must be a number or a formula such as "~ x", not {value!r}.')
    resolved = None if family is None else resolve_family(family)
    part = FormulaPart(tuple(texts), resolved, _flag("center", center), tuple(fixed))
    return BrmsFormula((part,), _flag("rescor", rescor))


def set_rescor(rescor: bool = True) -> BrmsFormula:
    """Add this to a multivariate formula to say whether the responses' residuals correlate."""
    return BrmsFormula((), _flag("rescor", rescor))


def _checked_text(formula: object) -> str:
    if not isinstance(formula, str | Formula):
        raise BrmspyError(
            f'bf takes formulas as text, such as "y ~ x", not a {type(formula).__name__}. '
            "Join responses with bf(...) + bf(...), and name the family as family=."
        )
    parse_sides(str(formula))
    return str(formula)


def _flag(name: str, value: object) -> bool | None:
    return None if value is None else check_flag(name, value)


class FormulaText(str):
    """The formulas of a model from `bf`, one a line. `brm` takes it as it would take that `bf`."""

    stated: BrmsFormula


def formula_text(specification: Specification) -> str:
    stated = specification.formula
    if isinstance(stated, str):
        return stated
    text = FormulaText("\n".join(specification.formula_lines()))
    text.stated = stated
    return text


def stated_formula(formula: Any) -> Any:
    return formula.stated if isinstance(formula, FormulaText) else formula


def drop_na(data: Any, columns: str | Sequence[str]) -> pd.DataFrame:
    """The rows that a model of these columns would keep. Unlike for pandas's `dropna`, blank text is missing.

    Args:
        data: As for `brm`.
        columns: The names of the columns that must have a value.
    """
    names = listed(columns)
    if not names or not all(isinstance(name, str) for name in names):
        raise BrmspyError(f'columns must name columns, as in drop_na(data, ["x", "z"]), not {columns!r:.80}.')
    frame = as_frame(data)
    gaps = [missing for _, missing in read_columns(frame, names, {}).values()]
    return frame.loc[~np.logical_or.reduce(gaps)]
