"""`bf`, for a family's other parameters and other responses; and `drop_na`, for the rows that they use."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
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
from brmspy.model.specification import NonlinearMark, ParameterFormulas
from brmspy.posterior.options import check_flag, listed
from brmspy.priors.parsing import is_usable

_CONSTANT = re.compile(r"\s*(\w+)\s*=\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*")
_NUMBERED = re.compile(r"[A-Za-z]\w*\d")
_EQUATION = re.compile(rf"\s*(\w+)\s*=\s*({_NUMBERED.pattern})\s*")
_LACKING = {
    "loop": "Leave it out.",
    "flist": "Pass the formulas one after another, as in bf(formula, *others).",
    "link": 'The link belongs to the family, as in family=brmsfamily("gamma", link="log").',
    "prior": "Priors go to brm(..., prior=...).",
    "data": "The data go to brm(formula, data).",
    "decomp": "The default parameterization already decorrelates the coefficients.",
    "sparse": "Leave it out.",
}


def bf(
    formula: str | Formula,
    *others: str | Formula | ParameterFormulas,
    nl: bool = False,
    family: Any = None,
    rescor: bool | None = None,
    center: bool | None = None,
    cmc: bool = True,
    autocor: str | None = None,
    **parameters: str | float,
) -> BrmsFormula:
    """State a model with formulas for several parameters, or for several responses.

    Args:
        formula: The response's formula, such as `"y ~ x"`.
        *others: Formulas for the family's other parameters, such as `"sigma ~ x"` or `"sigma = 1"`, or
            for those of a non-linear formula, such as `"a + b ~ 1"`.
        nl: Read the right side of `formula` as arithmetic, as in `"y ~ a * exp(b * x)"`. A name in it is a
            parameter if it has a formula among `others`, and otherwise a column.
        family: This response's family. By default the one that `brm` is given.
        rescor: With several responses, whether their residuals correlate.
        center: If False, the intercept is a coefficient of class `b`. Its prior then applies where the
            predictors are zero, and not at their means. For another formula, use `lf`.
        cmc: If False, a factor in `0 + f` keeps its contrasts, and does not get a coefficient for each
            level. It holds for `formula`, group terms included; for another formula, use `lf`.
        autocor: A term that correlates the residuals, such as `"~ ar(time, gr)"`. It is added to `formula`.
        **parameters: A parameter's formula, as in `sigma="~ x"`, or its fixed value, as in `nu=4`. In a
            mixture, also another component's parameter that it equals, as in `sigma2="sigma1"`.

    Returns:
        A formula for `brm`. Add several with `+` for a model of several responses.

    Examples:
        >>> formula = bp.bf("Reaction ~ Days + (1 | Subject)", "sigma ~ Days")
        >>> bp.get_prior(formula, sleep)
    """
    main, stated = _checked_text(formula), list(parameters.items())
    if autocor is not None:
        main += f" + {str(autocor).strip().removeprefix('~').strip()}"
    part = FormulaPart(
        (main,),
        None if family is None else resolve_family(family),
        _flag("center", center),
        nonlinear=(0,) * check_flag("nl", nl),
        contrasted=(0,) * (not check_flag("cmc", cmc)),
    )
    for each in others:
        if isinstance(each, ParameterFormulas):
            part = part.extended(each)
        elif constant := _CONSTANT.fullmatch(str(each)):
            stated.append((constant[1], float(constant[2])))
        elif equation := _EQUATION.fullmatch(str(each)):
            stated.append((equation[1], equation[2]))
        else:
            part = part.extended(lf(each))
    fixed: list[tuple[str, float | str]] = []
    for name, value in stated:
        if name in dict(fixed):
            raise BrmspyError(f"In bf, {name} has two values. Keep one.")
        if name in _LACKING:
            raise BrmspyError(f"bf has no argument {name!r}. {_LACKING[name]}")
        if isinstance(value, str) and value.lstrip().startswith("~"):
            part = part.extended(lf(f"{name} {value}"))
        elif isinstance(value, str) and _NUMBERED.fullmatch(value):
            fixed.append((name, value))
        elif isinstance(value, Real) and not isinstance(value, bool) and is_usable(value):
            fixed.append((name, float(value)))
        else:
            raise BrmspyError(f'In bf, {name} must be a number or a formula such as "~ x", not {value!r}.')
    return BrmsFormula((replace(part, fixed=tuple(fixed)),), _flag("rescor", rescor))


def lf(
    *formulas: str | Formula, resp: str | None = None, cmc: bool = True, center: bool | None = None
) -> ParameterFormulas:
    """State linear formulas for parameters, as the further arguments of `bf` do.

    Args:
        *formulas: Each with one or more parameters on its left, such as `"a + b ~ 1 + (1 | g)"`.
        resp: The response that they belong to. By default that of the `bf` before them.
        cmc: If False, a factor in `0 + f` keeps its contrasts, as in `lf("disc ~ 0 + group", cmc=False)`.
        center: If True, the intercept's prior is of class `Intercept`, and applies at the predictors' means.
            If False, the default for a non-linear parameter, it is of class `b`, and applies at zero.

    Returns:
        A part to add to `bf(...)` with `+`.

    Examples:
        >>> bp.bf("Reaction ~ a * exp(b * Days)", nl=True) + bp.lf("a ~ 1 + (1 | Subject)", "b ~ 1")
    """
    texts = tuple(map(_checked_text, formulas))
    return ParameterFormulas(texts, False, resp, check_flag("cmc", cmc), _flag("center", center))


def nlf(formula: str | Formula, *others: str | Formula, resp: str | None = None) -> ParameterFormulas:
    """State a non-linear formula for a parameter of the family, or for another non-linear parameter.

    Args:
        formula: Arithmetic of columns and of parameters that have formulas, such as `"sigma ~ s * x^p"`.
            Its value is on the scale of the parameter's link.
        *others: Linear formulas for its parameters, as in `lf`.
        resp: The response that it belongs to. By default that of the `bf` before it.

    Returns:
        A part to add to `bf(...)` with `+`.

    Examples:
        >>> bp.bf("Reaction ~ Days") + bp.nlf("sigma ~ s + p * log(Days + c)") + bp.lf("s + p + c ~ 1")
    """
    return ParameterFormulas(tuple(map(_checked_text, (formula, *others))), True, resp)


def set_nl(nl: bool = True, dpar: str | None = None, resp: str | None = None) -> NonlinearMark:
    """Say that an earlier formula is non-linear, as `bf(..., nl=True)` and `nlf` do.

    Args:
        nl: True reads its right side as arithmetic, and False as terms.
        dpar: The parameter whose formula it is. By default the main formula.
        resp: The response that it belongs to. By default that of the `bf` before it.

    Returns:
        A part to add to `bf(...)` with `+`.

    Examples:
        >>> bp.bf("Reaction ~ a * exp(b * Days)") + bp.lf("a + b ~ 1") + bp.set_nl()
    """
    return NonlinearMark(check_flag("nl", nl), dpar or "mu", resp)


def set_rescor(rescor: bool = True) -> BrmsFormula:
    """Say whether the residuals of several responses correlate.

    By default they do if all are gaussian or all are student. With True, responses of other families
    are joined by a Gaussian copula, in which each keeps its own family. At most two may be discrete.

    Args:
        rescor: True estimates their correlations. False fixes them at zero.

    Returns:
        A part to add to the formulas with `+`.

    Examples:
        >>> bp.bf("f1 ~ vowel") + bp.bf("f2 ~ vowel") + bp.set_rescor(False)
    """
    return BrmsFormula((), _flag("rescor", rescor))


def set_mecor(mecor: bool = True) -> BrmsFormula:
    """Whether the true values of several `me()` predictors are correlated, as they are by default.

    Args:
        mecor: True estimates their correlations. False fixes them at zero.

    Returns:
        A part to add to a formula with `+`.

    Examples:
        >>> bp.bf("y ~ me(a, a_se) + me(b, b_se)") + bp.set_mecor(False)
    """
    return BrmsFormula((), mecor=_flag("mecor", mecor))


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
    """Drop the rows that a model of these columns would drop. Blank text counts as missing, unlike in pandas.

    Args:
        data: As for `brm`.
        columns: The names of the columns that must have a value.

    Returns:
        A frame of the other rows, with every column.

    Examples:
        >>> complete = bp.drop_na(sleep, ["Reaction", "Days"])
    """
    names = listed(columns)
    if not names or not all(isinstance(name, str) for name in names):
        raise BrmspyError(f'columns must name columns, as in drop_na(data, ["x", "z"]), not {columns!r:.80}.')
    frame = as_frame(data)
    gaps = [missing for _, missing in read_columns(frame, names, {}).values()]
    return frame.loc[~np.logical_or.reduce(gaps)]
