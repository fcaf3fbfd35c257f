"""What the user asked for, without the data: from `bf` and `brm`'s arguments, and updated with R's dots."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal, cast

from brmspy.design.columns import as_frame, match_name
from brmspy.design.encoded import response_name
from brmspy.design.labelled import Matrices, read_data2
from brmspy.design.recipe import nlpars_of
from brmspy.design.splines import Knots, read_knots
from brmspy.design.validation import read_contrasts, read_functions
from brmspy.display import Block, Displayable, Paragraph
from brmspy.errors import BrmspyError
from brmspy.families import Family, resolve_family
from brmspy.formula import Chain, Formula, Functions, Name, names_in, parse_formula, walk
from brmspy.formula.formula import parse_nonlinear, update_each
from brmspy.formula.parser import parse_sides
from brmspy.priors import Prior, collect_priors

SamplePrior = Literal["no", "yes", "only"]


@dataclass(frozen=True)
class FormulaPart:
    """One call of `bf`. None means not said."""

    texts: tuple[str, ...]
    """The response's formula, then those of its other parameters."""
    family: Family | None = None
    center: bool | None = None
    fixed: tuple[tuple[str, float | str], ...] = ()
    nonlinear: tuple[int, ...] = ()
    """The places of those texts that are arithmetic, not terms."""
    contrasted: tuple[int, ...] = ()
    """The places of those with `cmc=False`."""
    centring: tuple[tuple[int, bool], ...] = ()
    """The places of those that `lf` gave a `center`, each with that."""

    def parse(self, place: int) -> Formula:
        return (parse_nonlinear if place in self.nonlinear else parse_formula)(self.texts[place])

    def extended(self, more: ParameterFormulas) -> FormulaPart:
        places = tuple(len(self.texts) + k for k in range(len(more.texts)))
        return replace(
            self,
            texts=self.texts + more.texts,
            nonlinear=self.nonlinear + places[: more.is_nonlinear],
            contrasted=self.contrasted + places * (not more.cmc),
            centring=self.centring + tuple((k, more.center) for k in places if more.center is not None),
        )

    def marked(self, mark: NonlinearMark) -> FormulaPart:
        lefts = ["mu", *(str(parse_sides(text)[0]) for text in self.texts[1:])]
        if mark.dpar not in lefts:
            raise BrmspyError(
                f"set_nl() is added after a formula for {mark.dpar!r} alone, and there is none."
            )
        place = lefts.index(mark.dpar)
        return replace(self, nonlinear=tuple(sorted({*self.nonlinear} - {place} | {*[place] * mark.nl})))

    def _parameters_at(self, place: int) -> Iterable[str]:
        left = parse_sides(self.texts[place])[0]
        return by_parameter([parse_formula(f"{left} ~ 1")]) if place else ["mu"]

    @property
    def contrasted_parameters(self) -> tuple[str, ...]:
        return tuple(name for place in self.contrasted for name in self._parameters_at(place))

    @property
    def centring_by_parameter(self) -> dict[str, bool]:
        return {name: center for place, center in self.centring for name in self._parameters_at(place)}

    def _written(self, place: int, package: str) -> str:
        text = repr(self.texts[place])
        options = [f"center={center}" for at, center in self.centring if at == place]
        if place and (options := options + ["cmc=False"] * (place in self.contrasted)):
            return f"{package}lf({text}, {', '.join(options)})"
        return f"{package}nlf({text})" if place and place in self.nonlinear else text

    def arguments(self, package: str = "") -> list[str]:
        """As code, with `package` before the name of any function."""
        options = {"family": self.family, "center": self.center, **dict(self.fixed)}
        return [
            *(self._written(place, package) for place in range(len(self.texts))),
            *["cmc=False"] * (0 in self.contrasted),
            *["nl=True"] * (0 in self.nonlinear),
            *(f"{k}={value!r}" for k, value in options.items() if value is not None),
        ]


@dataclass(frozen=True)
class ParameterFormulas:
    """One call of `lf` or `nlf`."""

    texts: tuple[str, ...]
    is_nonlinear: bool
    """Whether the first is."""
    resp: str | None = None
    cmc: bool = True
    center: bool | None = None


@dataclass(frozen=True)
class NonlinearMark:
    """One call of `set_nl`."""

    nl: bool
    dpar: str
    resp: str | None


@dataclass(frozen=True, repr=False)
class BrmsFormula(Displayable):
    """The formulas of a model. Add another `bf`, a family or `set_rescor` with `+`."""

    parts: tuple[FormulaPart, ...] = ()
    rescor: bool | None = None
    mecor: bool | None = None

    def __add__(self, other: object) -> BrmsFormula:
        if isinstance(other, BrmsFormula):
            return BrmsFormula(
                self.parts + other.parts,
                self.rescor if other.rescor is None else other.rescor,
                self.mecor if other.mecor is None else other.mecor,
            )
        if isinstance(other, ParameterFormulas | NonlinearMark):
            place, parts = self._place_of(other.resp), list(self.parts)
            part = parts[place]
            parts[place] = part.marked(other) if isinstance(other, NonlinearMark) else part.extended(other)
            return replace(self, parts=tuple(parts))
        if isinstance(other, Family) or callable(other):
            return replace(
                self, parts=tuple(replace(part, family=resolve_family(other)) for part in self.parts)
            )
        raise BrmspyError(
            f"Cannot add {other!r} to a formula. Add bf(...) for another response, a family, or "
            'set_rescor(...). A parameter\'s formula goes inside: bf("y ~ x", "sigma ~ x").'
        )

    def _place_of(self, resp: str | None) -> int:
        """The part that has this response; by default the last."""
        for place, part in reversed(list(enumerate(self.parts))):
            if resp is None or response_name(resp) in (
                response_name(str(y)) for y in part.parse(0).responses
            ):
                return place
        raise BrmspyError(
            f"lf(), nlf() and set_nl() are added after the bf() of {repr(resp) if resp else 'a response'}."
        )

    def __str__(self) -> str:
        calls = [f"bf({', '.join(part.arguments())})" for part in self.parts]
        return " + ".join([*calls, *self.settings()])

    def settings(self, package: str = "") -> list[str]:
        """As code."""
        stated = {"rescor": self.rescor, "mecor": self.mecor}
        return [f"{package}set_{name}({value})" for name, value in stated.items() if value is not None]

    def blocks(self) -> Sequence[Block]:
        return [Paragraph(str(self))]


def as_brms_formula(formula: object) -> BrmsFormula:
    if isinstance(formula, str | Formula):
        return BrmsFormula((FormulaPart((str(formula),)),))
    if isinstance(formula, BrmsFormula) and formula.parts:
        return formula
    raise BrmspyError(
        f'The formula must be text such as "y ~ x + (1 | g)", or come from bf(), not be a '
        f"{type(formula).__name__}. The formula comes first, and the data second."
    )


@dataclass(frozen=True)
class ResponseSpecification:
    formulas: Mapping[str, Formula]
    """By parameter, of the family or non-linear, `mu` first. The others have that name on the left."""
    family: Family
    center: bool = True
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """Parameters given a value, as by `bf(..., nu=4)`, or the name of another that they equal."""
    contrasted: tuple[str, ...] = ()
    """The formulas whose factors keep their contrasts where there is no intercept: `cmc=False`."""
    centring: Mapping[str, bool] = field(default_factory=dict)
    """By parameter, any `center` of its own. `center` above is that of the main formula."""

    @property
    def equated(self) -> dict[str, str]:
        return {dpar: other for dpar, other in self.fixed.items() if isinstance(other, str)}

    @property
    def label(self) -> str:
        return str(self.formulas["mu"].responses[0])


@dataclass(frozen=True, eq=False)
class Specification:
    responses: tuple[ResponseSpecification, ...]
    """One a response: `mvbind` is split."""
    rescor: bool | None = None
    """None leaves it to the default. `Model.rescor` says what came of it."""
    priors: tuple[Prior, ...] = ()
    """Only the user's own, so that new data get new defaults."""
    contrasts: Mapping[str, Any] = field(default_factory=dict)
    functions: Functions = field(default_factory=dict)
    sample_prior: SamplePrior = "no"
    data2: Matrices = field(default_factory=dict)
    knots: Knots = field(default_factory=dict)
    mecor: bool | None = field(default=None, kw_only=True)
    """Whether the true values behind `me()` are correlated. None means that they are."""

    def formula_lines(self) -> list[str]:
        """As the head of a summary prints them."""
        return [
            line
            for response in self.responses
            for line in (
                *map(str, response.formulas.values()),
                *(f"{k} = {_shown(v)}" for k, v in response.fixed.items()),
            )
        ]

    @property
    def formula(self) -> str | BrmsFormula:
        """What `brm` takes: text where that is enough. It names families only where they differ."""
        families_differ = len({response.family for response in self.responses}) > 1
        parts = tuple(
            FormulaPart(
                tuple(map(str, response.formulas.values())),
                response.family if families_differ else None,
                None if response.center else False,
                tuple(response.fixed.items()),
                nonlinear=tuple(k for k, each in enumerate(response.formulas.values()) if each.is_nonlinear),
                contrasted=tuple(
                    k for k, name in enumerate(response.formulas) if name in response.contrasted
                ),
                centring=tuple(
                    (k, response.centring[name])
                    for k, name in enumerate(response.formulas)
                    if name in response.centring
                ),
            )
            for response in self.responses
        )
        text = parts[0].texts[0]
        is_plain = parts == (FormulaPart((text,)),) and self.mecor is None
        return text if is_plain else BrmsFormula(parts, self.rescor, self.mecor)

    def with_formulas(self, formulas: Mapping[tuple[int, str], Formula]) -> Specification:
        """Replace some formulas, each named by its response's position and its parameter."""
        responses = list(self.responses)
        for (position, dpar), formula in formulas.items():
            old = responses[position]
            responses[position] = replace(old, formulas={**old.formulas, dpar: formula})
        return replace(self, responses=tuple(responses))

    def with_columns_for_dots(self, data: Any) -> Specification:
        """As in R, a dot on the right stands for every column that is on no response's left."""
        lefts = [response.formulas["mu"] for response in self.responses]
        changed = {
            (position, dpar): fill_dot(formula, data, lefts)
            for position, response in enumerate(self.responses)
            for dpar, formula in response.formulas.items()
            if _DOT in walk(formula.right) and not formula.is_nonlinear
        }
        return self.with_formulas(changed) if changed else self

    def updated(self, **changes: Any) -> Specification:
        """Takes the arguments of `specify`. None changes nothing."""
        return update_specification(self, **changes)


def specify(
    formula: Any,
    family: Any = None,
    prior: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    functions: Functions | None = None,
    sample_prior: str | bool = "no",
    data2: Mapping[str, Any] | None = None,
    knots: Mapping[str, Any] | None = None,
) -> Specification:
    """As in brms, a family given to `bf` wins over `family`, which may list one for each response."""
    stated = as_brms_formula(formula)
    split = [(part, main) for part in stated.parts for main in split_responses(part.parse(0))]
    families = resolve_families("gaussian" if family is None else family, len(split))
    responses = [
        ResponseSpecification(
            {"mu": main, **by_parameter(map(part.parse, range(1, len(part.texts))))},
            part.family or fallback,
            part.center is not False,
            dict(part.fixed),
            part.contrasted_parameters,
            part.centring_by_parameter,
        )
        for (part, main), fallback in zip(split, families, strict=True)
    ]
    return Specification(
        checked_responses(responses),
        stated.rescor,
        collect_priors(prior),
        checked_contrasts(contrasts),
        read_functions(functions),
        checked_sample_prior(sample_prior),
        read_data2(data2),
        read_knots(knots),
        mecor=stated.mecor,
    )


def fill_dot(formula: Formula, data: Any, lefts: Sequence[Formula]) -> Formula:
    if _DOT not in walk(formula.right):
        return formula
    columns = as_frame(data).columns
    used = names_in(*(node for each in lefts for node in (*each.responses, *each.additions)))
    taken = {match_name(name, columns) for name in used}
    others = " + ".join(str(Name(str(column))) for column in columns if column not in taken)
    return parse_formula(f"{formula.left} ~ {others or 1}").update(f". ~ {formula.right}")


def split_responses(formula: Formula) -> tuple[Formula, ...]:
    if not formula.responses:
        raise BrmspyError(f"The formula {formula} has no response. Name one before the '~'.")
    return formula.split()


def resolve_families(family: Any, count: int) -> list[Family]:
    if not isinstance(family, list | tuple):
        return [resolve_family(family)] * count
    if len(family) != count:
        raise BrmspyError(
            f"family lists {len(family)} families for {count} responses. Give one, or one each."
        )
    return [resolve_family(each) for each in family]


def by_parameter(formulas: Iterable[Formula]) -> dict[str, Formula]:
    found: dict[str, Formula] = {}
    for formula in (each for stated in formulas for each in _one_a_parameter(stated)):
        match formula.responses, formula.additions:
            case (Name(dpar),), ():
                if dpar == "mu" or dpar in found:
                    raise BrmspyError(
                        f"{dpar} has two formulas; the first formula is mu's. Remove {formula}."
                    )
                found[dpar] = formula
            case _:
                raise BrmspyError(
                    f"In bf(), {formula} must have one parameter of the family on its left, as in sigma ~ x. "
                    "For another response, write bf(...) + bf(...)."
                )
    return found


def _one_a_parameter(formula: Formula) -> tuple[Formula, ...]:
    """`a + b ~ x` is `a ~ x` and `b ~ x`."""
    match formula.responses:
        case (Chain(names, operators),) if set(operators) == {"+"}:
            formula = replace(formula, responses=names)
    return formula.split() or (formula,)


def _with_nlpars(response: ResponseSpecification) -> ResponseSpecification:
    """In a non-linear formula, a name is a parameter if it has a formula of its own."""
    formulas, dpars = dict(response.formulas), {"mu", *(dpar.name for dpar in response.family.dpars)}
    for key, formula in (item for item in response.formulas.items() if item[1].is_nonlinear):
        nlpars = tuple(name for name in names_in(formula.right) if name in formulas)
        if taken := dpars.intersection(nlpars):
            raise BrmspyError(
                f"In {formula}, {min(taken)!r} is a parameter of the {response.family.name} family, so it "
                "cannot name a non-linear parameter too. Rename it."
            )
        formulas[key] = replace(formula, nlpars=nlpars)
    try:
        TopologicalSorter({key: each.nlpars or () for key, each in formulas.items()}).prepare()
    except CycleError as error:
        raise BrmspyError(
            f"A non-linear parameter depends on itself: {' -> '.join(error.args[1])}."
        ) from None
    _check_nlpars(response, formulas)
    return replace(response, formulas=formulas)


def _check_nlpars(response: ResponseSpecification, formulas: Mapping[str, Formula]) -> None:
    nlpars, curves = nlpars_of(formulas), [each for each in formulas.values() if each.is_nonlinear]
    for name in (name for name in (*formulas, *response.fixed) if name not in nlpars):
        try:
            response.family.link(name)
        except BrmspyError as error:
            raise BrmspyError(f"{error}{_nonlinear_advice(name, formulas)}") from None
    if curves and not nlpars:
        raise BrmspyError(
            f"The non-linear formula {curves[0]} has no parameter. Give each parameter a formula of its own, "
            'as in bf("y ~ a * exp(b * x)", "a + b ~ 1", nl=True).'
        )
    if joined := [name for name in nlpars if "__" in name]:
        raise BrmspyError(f"The name {joined[0]!r} has '__', which separates the parts of parameter names.")


def _nonlinear_advice(name: str, formulas: Mapping[str, Formula]) -> str:
    """For a name that is no parameter, though it has a formula or a value."""
    readers = [each for each in formulas.values() if name in names_in(each.right)]
    if not readers:
        is_idle = name in formulas and any(each.is_nonlinear for each in formulas.values())
        return f" {name!r} has a formula, but no non-linear formula uses it." * is_idle
    if name in formulas:
        return f" If {readers[0]} is a non-linear formula, pass nl=True to bf(), or state it with nlf()."
    return f" In {readers[0]}, write the number in place of {name}."


def checked_responses(responses: Sequence[ResponseSpecification]) -> tuple[ResponseSpecification, ...]:
    responses = list(map(_with_nlpars, responses))
    labels = [response.label for response in responses]
    for response in responses:
        if labels.count(response.label) > 1:
            raise BrmspyError(f"The response {response.label} has two formulas. Keep one.")
        if response.family.distribution.columns and len(responses) > 1:
            raise BrmspyError(f"{response.label} cannot be one of several responses. Fit it on its own.")
        for dpar, value in response.fixed.items():
            is_component = response.family.owner(dpar)[0] is not response.family
            if dpar in response.formulas or (dpar.startswith("mu") and not is_component):
                raise BrmspyError(f"{dpar} has a formula, so it cannot also be fixed at {_shown(value)}.")
        for dpar, other in response.equated.items():
            _check_equation(response, dpar, other)
    return tuple(responses)


def _shown(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:g}"


def _check_equation(response: ResponseSpecification, dpar: str, other: str) -> None:
    family = response.family
    (component, name), (_, theirs) = family.owner(dpar), family.owner(other)
    ranges = {each.name: (each.lower, each.upper) for each in family.dpars}
    if component is family or name == "mu" or name != theirs or ranges.get(other) != ranges[dpar]:
        raise BrmspyError(
            f"{dpar} cannot equal {other}. Only like parameters of a mixture's components can be equal, as "
            'in sigma2="sigma1", and not their means or shares.'
        )
    if other in (*response.formulas, *response.fixed):
        raise BrmspyError(
            f"{dpar} cannot equal {other}, which has a formula or a value itself. To give both one formula, "
            f'add nlf("{dpar} ~ s") + nlf("{other} ~ s") + lf("s ~ x").'
        )


def checked_contrasts(contrasts: Mapping[str, Any] | None) -> dict[str, Any]:
    """A copy, so that editing a matrix later does not change a fit."""
    return deepcopy(read_contrasts(contrasts))


def checked_sample_prior(value: object) -> SamplePrior:
    name = ("yes" if value else "no") if isinstance(value, bool) else value
    if not isinstance(name, str) or name not in ("no", "yes", "only"):
        raise BrmspyError(f'sample_prior must be "no", "yes" or "only", not {value!r}.')
    return cast(SamplePrior, name)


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
    data2: Mapping[str, Any] | None = None,
    knots: Mapping[str, Any] | None = None,
) -> Specification:
    """Priors, contrasts and knots replace the old ones; functions and matrices add to them."""
    responses, rescor, mecor = list(old.responses), old.rescor, old.mecor
    if formula is not None:
        responses = _with_formula(old.responses, formula, family)
        stated = as_brms_formula(formula).rescor
        rescor = rescor if stated is None and len(responses) > 1 else stated
        mecor = mecor if (stated := as_brms_formula(formula).mecor) is None else stated
    elif family is not None:
        families = resolve_families(family, len(responses))
        responses = [replace(response, family=new) for response, new in zip(responses, families, strict=True)]
    return Specification(
        checked_responses(responses),
        rescor,
        old.priors if prior is None else collect_priors(prior),
        old.contrasts if contrasts is None else checked_contrasts(contrasts),
        {**old.functions, **read_functions(functions)},
        old.sample_prior if sample_prior is None else checked_sample_prior(sample_prior),
        {**old.data2, **read_data2(data2)},
        old.knots if knots is None else read_knots(knots),
        mecor=mecor,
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
        for base, main in _main_formulas(
            _read_as(old, part, keeps), part.texts[0], position if len(parts) > 1 else None
        )
    ]
    families = [None] * len(changed) if family is None else resolve_families(family, len(changed))
    responses = [
        replace(response, family=part.family or new or response.family)
        for (part, response), new in zip(changed, families, strict=True)
    ]
    by_label = {response.label: response for response in responses}
    if _has_dots(parts[0].texts[0]) and set(by_label) < {response.label for response in old}:
        return [by_label.get(response.label, response) for response in old]
    return responses


def _read_as(old: Responses, part: FormulaPart, keeps: bool) -> Responses:
    """The old responses, each with a main formula that is non-linear if the new one is to be."""

    def main(formula: Formula) -> Formula:
        if 0 in part.nonlinear:
            return replace(formula, nlpars=formula.nlpars or ())
        return parse_formula(f"{formula.left} ~ 1") if formula.is_nonlinear and not keeps else formula

    return [replace(each, formulas={**each.formulas, "mu": main(each.formulas["mu"])}) for each in old]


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
    others = by_parameter(_parameter_formula(base, part, k) for k in range(1, len(part.texts)))
    fixed = dict(part.fixed)
    if not keeps:
        return ResponseSpecification(
            {"mu": main, **others},
            base.family,
            part.center is not False,
            fixed,
            part.contrasted_parameters,
            part.centring_by_parameter,
        )
    return ResponseSpecification(
        {**{k: formula for k, formula in base.formulas.items() if k not in fixed}, "mu": main, **others},
        base.family,
        base.center if part.center is None else part.center,
        {**{k: value for k, value in base.fixed.items() if k not in others}, **fixed},
        tuple(dict.fromkeys(base.contrasted + part.contrasted_parameters)),
        {**base.centring, **part.centring_by_parameter},
    )


def _parameter_formula(base: ResponseSpecification, part: FormulaPart, place: int) -> Formula:
    text = part.texts[place]
    if not _has_dots(text):
        return part.parse(place)
    old = base.formulas.get(str(parse_sides(text)[0]), parse_formula("~ 1"))
    return (replace(old, nlpars=()) if place in part.nonlinear else old).update(text)


def _is_for_parameter(old: Responses, text: str) -> bool:
    """Whether the left side names a parameter that has a formula, as in `sigma ~ . + x`."""
    left = str(parse_sides(text)[0])
    return all(left in list(response.formulas)[1:] and left != response.label for response in old)


def _has_dots(text: str) -> bool:
    return any(side is None or _DOT in walk(side) for side in parse_sides(text))
