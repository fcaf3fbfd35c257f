"""Faults of a design whose gravity depends on the priors and the family."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design.identification import aliased_columns, groups_confounded_with_residual
from brmspy.errors import BrmspyError, listing, warn
from brmspy.model.building.collapse import refuse_collapse
from brmspy.model.draws import count_parameters, improper_parameters
from brmspy.model.names import bound_terms, is_centred
from brmspy.model.records import Model, Parameter, Response
from brmspy.parameters.declarations import Scalars

MAX_LISTED_ALIASES = 5


def check_model(model: Model) -> None:
    """Raise where the posterior would be improper, and warn where it would lean on the priors."""
    _require_parameters(model)
    if model.sample_prior == "only":
        _require_proper_priors(model)
        return
    messages = [
        *(message for response in model.responses for message in _response_faults(response)),
        *(message for position in range(len(model.predictors)) for message in _aliasing(model, position)),
        *(message for response in model.responses for message in _confounding(model, response)),
    ]
    for position in range(len(model.responses)):
        refuse_collapse(model, position)
    for message in dict.fromkeys(messages):
        warn(message)


def _require_parameters(model: Model) -> None:
    if not count_parameters(model):
        raise BrmspyError(
            f"The model of {model.responses[0].label!r} has no parameters. For a point null, keep the "
            'intercept and fix it: set_prior("constant(0)", class_="Intercept").'
        )


def _require_proper_priors(model: Model) -> None:
    if improper := improper_parameters(model):
        raise BrmspyError(
            f'sample_prior="only" needs proper priors, but these are flat: {listing(improper, 20)}. '
            'Set one for each, as in set_prior("normal(0, 1)", class_="b"); get_prior() lists the classes.'
        )


def _response_faults(response: Response) -> Iterator[str]:
    observations, label = response.observations, response.label
    y, categories = observations.y, observations.categories
    if response.family.kind in ("ordinal", "categorical"):
        counts = np.bincount(y.astype(np.int64), minlength=len(categories))
        if empty := [category for category, count in zip(categories, counts, strict=True) if not count]:
            yield (
                f"No row of {label!r} has the category {listing(empty)}. The model keeps all "
                f"{len(categories)} categories, so the estimates for an empty one lean on the priors."
            )
    elif len(y) > 1 and y.min() == y.max() and observations.trials is None and observations.se is None:
        value = repr(categories[int(y[0])]) if categories else f"{y[0]:g}"
        problem = f"The response {label!r} has no variation: it is {value} in every row"
        sigma = response.scalars.get("sigma")
        if sigma and sigma.prior.lower == 0 and observations.censoring is None:
            raise BrmspyError(f"{problem}, so sigma cannot be estimated. Check the data.")
        yield f"{problem}, so the estimates lean on the priors. Check the data."


def _aliasing(model: Model, position: int) -> Iterator[str]:
    predictor = model.predictors[position]
    response = model.responses[predictor.response]
    has_constant = is_centred(predictor) or (predictor.dpar == "mu" and bool(response.thresholds))
    matrix, coefs, parameters = _population_columns(model, position)

    def described(keep: list[bool]) -> str:
        names = [coef for coef, is_kept in zip(coefs, keep, strict=True) if is_kept]
        found = aliased_columns(matrix if all(keep) else matrix[:, keep], with_constant=has_constant)
        return "; ".join(_describe([names[k] for k in each]) for each in found[:MAX_LISTED_ALIASES])

    if not (aliased := described([not each.prior.is_constant for each in parameters])):
        return
    owner = (
        repr(response.label) if predictor.dpar.startswith("mu") else f"{predictor.dpar} of {response.label!r}"
    )
    start = f"The formula for {owner} has aliased columns, which the data cannot estimate"
    if improper := described([not each.prior.is_proper for each in parameters]):
        raise BrmspyError(
            f"{start}: {improper}. Remove a term (an interaction with an empty cell can become one factor "
            'of the cells that occur), or set a proper prior: set_prior("normal(0, 1)", class_="b").'
        )
    yield f"{start}: {aliased}. Only their priors tell them apart; consider removing a term."


def _population_columns(model: Model, position: int) -> tuple[FloatArray, list[str], list[Parameter]]:
    """Without a centred intercept or rows of no weight. A term stands in with its typical shape."""
    predictor = model.predictors[position]
    design, first = predictor.design, int(is_centred(predictor))
    columns, coefs, parameters = (
        [design.matrix[:, first:]],
        [*design.coefs[first:]],
        [*predictor.coefficients[first:]],
    )
    for term in bound_terms(model, position):
        if isinstance(linear := term.linear, Scalars):
            columns.append(term.columns({}))
            coefs += [entry.coef for entry in linear.entries]
            parameters += linear.parameters
    matrix, weights = np.hstack(columns), model.responses[predictor.response].observations.weights
    return matrix if weights is None else matrix[weights > 0], coefs, parameters


def _describe(names: list[str]) -> str:
    *partners, dependent = names
    return f"{dependent!r} follows from {listing(partners)}" if partners else f"{dependent!r} never varies"


def _confounding(model: Model, response: Response) -> Iterator[str]:
    noise = response.family.noise or ""
    is_free = noise in response.predictors or (
        noise in response.scalars and not response.scalars[noise].prior.is_constant
    )
    if not is_free:
        return
    terms = model.predictors[response.predictors["mu"]].design.groups
    for group in groups_confounded_with_residual(terms, response.observations.weights):
        yield (
            f"No level of {group} has more rows than group effects, so for {response.label!r} those effects "
            "(intercept and slopes) and the residual are confounded: only the priors tell their SDs apart. "
            f"Use a smaller term, such as (1 | {group}) where a level has several rows, or remove it."
        )
