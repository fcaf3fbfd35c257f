"""Changes to a specification, with R's dots: `. ~ . + x`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from brmspy.design.validation import read_functions
from brmspy.formula import Formula, Functions, Name, parse_formula, walk
from brmspy.formula.formula import update_each
from brmspy.formula.parser import parse_sides
from brmspy.model.specification import specifying
from brmspy.model.specification.formulas import BrmsFormula, FormulaPart, as_brms_formula
from brmspy.model.specification.records import ResponseSpecification, Specification
from brmspy.priors import collect_priors

_DOT = Name(".")
Responses = Sequence[ResponseSpecification]


def update_specification(
    old: Specification,
    formula: Any = None,
    family: Any = None,
    prior: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    functions: Functions | None = None,
    sample_prior: str | bool | None = None,
) -> Specification:
    """Priors and contrasts replace the old ones; functions add to them."""
    responses, rescor = list(old.responses), old.rescor
    if formula is not None:
        responses = _with_formula(old.responses, formula, family)
        stated = as_brms_formula(formula).rescor
        rescor = rescor if stated is None and len(responses) > 1 else stated
    elif family is not None:
        families = specifying.resolve_families(family, len(responses))
        responses = [replace(response, family=new) for response, new in zip(responses, families, strict=True)]
    return Specification(
        specifying.checked_responses(responses),
        rescor,
        old.priors if prior is None else collect_priors(prior),
        old.contrasts if contrasts is None else specifying.checked_contrasts(contrasts),
        {**old.functions, **read_functions(functions)},
        old.sample_prior if sample_prior is None else specifying.checked_sample_prior(sample_prior),
    )


def _with_formula(old: Responses, formula: Any, family: Any) -> list[ResponseSpecification]:
    """Text, or a `bf` with dots, keeps what it does not mention. Another `bf` says it all."""
    parts = as_brms_formula(formula).parts
    if isinstance(formula, str | Formula) and _is_for_parameter(old, str(formula)):
        parts = (FormulaPart((". ~ .", str(formula))),)
    keeps = not isinstance(formula, BrmsFormula) or any(
        _has_dots(text) for part in parts for text in part.texts
    )
    changed = [
        (part, _changed(base, main, part, keeps))
        for position, part in enumerate(parts)
        for base, main in _main_formulas(old, part.texts[0], position if len(parts) > 1 else None)
    ]
    families = [None] * len(changed) if family is None else specifying.resolve_families(family, len(changed))
    responses = [
        replace(response, family=part.family or new or response.family)
        for (part, response), new in zip(changed, families, strict=True)
    ]
    by_label = {response.label: response for response in responses}
    if _has_dots(parts[0].texts[0]) and set(by_label) < {response.label for response in old}:
        return [by_label.get(response.label, response) for response in old]
    return responses


def _main_formulas(
    old: Responses, text: str, position: int | None
) -> list[tuple[ResponseSpecification, Formula]]:
    """Each new main formula, with the old response that it succeeds. `position` is among several `bf`."""
    left, right = parse_sides(text)
    if left is None or _DOT in walk(left):
        bases = old if position is None else [_predecessor(old, "", position)]
        if left == _DOT == right:
            return [(base, base.formulas["mu"]) for base in bases]
        updated = update_each([base.formulas["mu"] for base in bases], text)
        return [(base, main) for base, each in zip(bases, updated, strict=True) for main in each.split()]
    found = []
    for offset, response in enumerate(parse_formula(f"{left} ~ 1").split()):
        base = _predecessor(old, str(response.responses[0]), (position or 0) + offset)
        found.append((base, base.formulas["mu"].update(f"{response.left} ~ {right}")))
    return found


def _predecessor(old: Responses, label: str, position: int) -> ResponseSpecification:
    """The response with this label, else the one in this place."""
    return next((response for response in old if response.label == label), old[min(position, len(old) - 1)])


def _changed(
    base: ResponseSpecification, main: Formula, part: FormulaPart, keeps: bool
) -> ResponseSpecification:
    others = specifying.by_parameter(_parameter_formula(base, text) for text in part.texts[1:])
    fixed = dict(part.fixed)
    if not keeps:
        return ResponseSpecification({"mu": main, **others}, base.family, part.center is not False, fixed)
    return ResponseSpecification(
        {**{k: formula for k, formula in base.formulas.items() if k not in fixed}, "mu": main, **others},
        base.family,
        base.center if part.center is None else part.center,
        {**{k: value for k, value in base.fixed.items() if k not in others}, **fixed},
    )


def _parameter_formula(base: ResponseSpecification, text: str) -> Formula:
    left, _ = parse_sides(text)
    return base.formulas.get(str(left), parse_formula("~ 1")).update(text)


def _is_for_parameter(old: Responses, text: str) -> bool:
    """Whether the left side names a parameter that has a formula, as in `sigma ~ . + x`."""
    left = str(parse_sides(text)[0])
    return all(left in list(response.formulas)[1:] and left != response.label for response in old)


def _has_dots(text: str) -> bool:
    return any(side is None or _DOT in walk(side) for side in parse_sides(text))
