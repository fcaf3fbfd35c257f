"""What a mixture adds to a model: its components' predictors, their shares, and the order of their labels."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design.encoded import PredictorDesign
from brmspy.errors import BrmspyError, listing
from brmspy.families.mixtures import SHARE_PRIOR, Mixture
from brmspy.formula import Formula, parse_formula
from brmspy.model.model import Model, Predictor, Response
from brmspy.model.names import is_centred, owner_of, response_suffix
from brmspy.model.specification import ResponseSpecification
from brmspy.parameters.declarations import Arrays, Simplex
from brmspy.parameters.naming import FAMILY, Entry, Owner, ParameterClass
from brmspy.priors import Density
from brmspy.priors.density import is_bounded
from brmspy.priors.scope import Parameter, Scope

GROUPS = "gr"
"""Among a response's designs: the one that only encodes the levels of a mixture by group."""
THETA = ParameterClass("theta", 59, FAMILY)
_CENTRE_OF_SYMMETRIC = {"normal": 0, "cauchy": 0, "logistic": 0, "double_exponential": 0, "student_t": 1}


def mixtures_of(model: Model) -> Iterator[tuple[int, Response, Mixture]]:
    for position, response in enumerate(model.responses):
        if isinstance(response.family, Mixture):
            yield position, response, response.family


def describe_mixtures(model: Model) -> Iterator[str]:
    for _, response, family in mixtures_of(model):
        unit = f"level of {family.gr}" if family.gr else f"value of {response.label}"
        yield f"each {unit} is from one component" + "; their intercepts ascend" * (family.order == "mu")


def encoded_formulas(specified: ResponseSpecification) -> Mapping[str, Formula]:
    """The response's own formulas, one for each fixed mean, and one that reads `gr` as any group is read."""
    family, formulas = specified.family, dict(specified.formulas)
    if not isinstance(family, Mixture):
        return formulas
    for mean in (mean for mean in family.means if mean in specified.fixed):
        link, value = family.link(mean), specified.fixed[mean]
        dpar = next(each for each in family.dpars if each.name == mean)
        if not max(link.lower, dpar.lower) < value < min(link.upper, dpar.upper):
            raise BrmspyError(f"{mean} cannot be fixed at {value:g}, which is not inside its range.")
        formulas[mean] = parse_formula(f"{mean} ~ 0 + offset({float(link.apply(np.array(value)))!r})")
    if family.gr:
        group = ":".join(part if part.isidentifier() else f"`{part}`" for part in family.gr.split(":"))
        formulas[GROUPS] = parse_formula(f"{GROUPS} ~ 0 + (1 | {group})")
    return formulas


def component_designs(family: Mixture, designs: Mapping[str, PredictorDesign]) -> dict[str, PredictorDesign]:
    """A component with no formula of its own has the main one."""
    every = dict.fromkeys(family.means, designs["mu"]) | dict(designs)
    return {dpar.name: every[dpar.name] for dpar in family.dpars if dpar.name in every}


def build_shares(specified: ResponseSpecification, scope: Scope) -> Parameter | None:
    """None unless it is a mixture whose shares are neither predicted nor fixed."""
    family = specified.family
    if not isinstance(family, Mixture):
        return None
    names = family.shares
    fixed = [specified.fixed[name] for name in names if name in specified.fixed]
    unpredicted = [name for name in names if name not in specified.formulas]
    if fixed:
        if len(fixed) < len(names) or min(fixed) <= 0 or not math.isclose(sum(fixed), 1, abs_tol=1e-6):
            raise BrmspyError(
                f"To fix a mixture's shares, give each of {', '.join(names)} a positive value, so that they "
                f"sum to one. Those given are {listing(fixed)}, which sum to {sum(fixed):g}."
            )
        return None
    if unpredicted == names:
        return scope.simplex("theta" + Owner(scope.prefix).suffix, scope.target("theta"), len(names))
    if len(unpredicted) != 1:
        raise BrmspyError(
            f"To predict a mixture's shares, give a formula to all but one of {', '.join(names)}. That one "
            "is the reference, against which the others are log odds."
        )
    _list_reference(unpredicted[0], scope)
    return None


def _list_reference(name: str, scope: Scope) -> None:
    """brms lists a prior for it, so a table of priors from there has this row."""
    remark = f"{name} is the reference share, whose log odds are 0, so its prior has no effect."
    if (stated := scope.matcher.stated(scope.target(name))) and stated.text != SHARE_PRIOR:
        raise BrmspyError(f"Cannot use {stated}: {remark} Set priors on the formulas of the other shares.")
    scope.matcher.density(scope.target(name), SHARE_PRIOR)
    scope.matcher.note(remark)


def shares_key(model: Model, position: int) -> str:
    return f"theta{response_suffix(model, position)}"


def drawn_shares(model: Model, position: int, draws: Arrays) -> dict[str, FloatArray]:
    """Each as (..., 1), where they are a simplex."""
    if model.responses[position].shares is None:
        return {}
    shares = draws[shares_key(model, position)]
    return {f"theta{k + 1}": shares[..., k, None] for k in range(shares.shape[-1])}


def declare_shares(model: Model) -> Iterator[Simplex]:
    for position, response, family in mixtures_of(model):
        if shares := response.shares:
            names = {dpar: shares.name.replace("theta", dpar, 1) for dpar in family.shares}
            entries = [
                Entry(name, THETA, name, name, "", "", dpar, response.name) for dpar, name in names.items()
            ]
            yield Simplex(shares_key(model, position), "the components' shares", shares.prior.args, entries)


def ordered_predictors(model: Model) -> list[list[int]]:
    """For each mixture with `order="mu"`, the positions of the predictors whose centred intercepts ascend."""
    return [
        [response.predictors.get(mean, -1) for mean in family.means]
        for _, response, family in mixtures_of(model)
        if family.order == "mu"
    ]


def check_order(model: Model) -> None:
    for position in (position for chain in ordered_predictors(model) for position in chain):
        predictor = model.predictors[position]
        if position < 0 or not is_centred(predictor):
            cause = "a component has no intercept of that class"
        elif is_bounded(predictor.coefficients[0].prior):
            cause = f"the prior of {predictor.coefficients[0].name} is bounded or constant"
        else:
            continue
        raise BrmspyError(
            f"The mixture's components are ordered by their centred intercepts, but {cause}. "
            'Write mixture(..., order="none").'
        )


def is_shared(response: Response, parameter: Parameter) -> bool:
    """Whether several components have it."""
    return list(response.scalars.values()).count(parameter) > 1


def exchangeable(model: Model, position: int) -> list[list[int]]:
    """Sets of a mixture's components whose labels can be swapped with no change of the unordered density."""
    response = model.responses[position]
    family, sets = response.family, dict[Hashable, list[int]]()
    assert isinstance(family, Mixture)
    if any(each.prior.name != "lkj" for block in model.blocks for each in block.correlations):
        return []
    for k, component in enumerate(family.components):
        own = family.own(k, response.predictors)
        if "mu" in own:
            predicted = tuple((dpar, _signature(model, at)) for dpar, at in own.items())
            scalars = tuple(
                (dpar, each if is_shared(response, each) else each.prior)
                for dpar, each in family.own(k, response.scalars).items()
            )
            sets.setdefault((component, predicted, scalars, _share(model, response, k)), []).append(k)
    return [members for members in sets.values() if len(members) > 1]


def _signature(model: Model, position: int) -> Hashable:
    """A predictor's terms and priors."""
    predictor = model.predictors[position]
    formulas = encoded_formulas(model.specification.responses[predictor.response])
    formula = formulas.get(predictor.dpar, formulas["mu"])
    parameters = [*predictor.coefficients, *(each for own in predictor.term_parameters for each in own)]
    for block in model.blocks:
        parameters += [sd for sd, owner in zip(block.sds, block.predictors, strict=True) if owner == position]
    return str(replace(formula, responses=(), additions=())), tuple(each.prior for each in parameters)


def _share(model: Model, response: Response, k: int) -> Hashable:
    """What the model says of one component's share."""
    name = f"theta{k + 1}"
    if response.shares:
        return response.shares.prior.args[k]
    if name in response.scalars:
        return response.scalars[name].prior
    # Swapping two components turns their log odds around.
    odds = [at for dpar, at in response.predictors.items() if dpar.startswith("theta")]
    if len(odds) == 1 and _is_symmetric(model, model.predictors[odds[0]]):
        return None
    return _signature(model, response.predictors[name]) if name in response.predictors else name


def _is_symmetric(model: Model, predictor: Predictor) -> bool:
    design = predictor.design
    return (
        all(_is_even(each.prior) for each in predictor.coefficients)
        and all(term.dist != "lognormal" for term in design.groups)
        and not (design.terms or design.curve or np.any(design.offset))
    )


def _is_even(prior: Density) -> bool:
    at = _CENTRE_OF_SYMMETRIC.get(prior.name)
    return prior.lower == -prior.upper and (prior.name == "flat" or (at is not None and prior.args[at] == 0))


def ordered_parameters(model: Model) -> set[str]:
    """The names of those that may be held in order, and so need not follow the prior that is stated."""
    names = {f"Intercept{owner_of(model, at).suffix}" for chain in ordered_predictors(model) for at in chain}
    for position, response, family in mixtures_of(model):
        sets = exchangeable(model, position) if family.order == "none" else []
        for k in (k for members in sets for k in members):
            names |= {
                each.name
                for each in family.own(k, response.scalars).values()
                if not is_shared(response, each)
            }
            for at in family.own(k, response.predictors).values():
                names |= {f"Intercept{owner_of(model, at).suffix}"}
                names |= {each.name for each in model.predictors[at].coefficients}
    return names
