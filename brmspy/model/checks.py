"""Faults of a design whose gravity depends on the priors and the family."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from brmspy.arrays import FloatArray, IntArray, by_member
from brmspy.design.encoded import OBSERVED, is_category_specific, specific_dpar
from brmspy.design.validation import aliased_columns, fits_every_row, groups_confounded_with_residual
from brmspy.errors import BrmspyError, listing, warn
from brmspy.families.catalogue.circular import gathers_at_cut
from brmspy.model.categories import require_reference_or_priors
from brmspy.model.curves import check_curves
from brmspy.model.draws import count_parameters, improper_parameters
from brmspy.model.latent import filled
from brmspy.model.model import Model, Response
from brmspy.model.names import bound_terms, is_centred
from brmspy.model.thresholds import threshold_columns
from brmspy.parameters.declarations import Scalars
from brmspy.priors import Density
from brmspy.priors.scope import Parameter

MAX_LISTED_ALIASES = 5


def check_model(model: Model) -> None:
    """Raise where the posterior would be improper, and warn where it would lean on the priors."""
    model = filled(model)
    _require_parameters(model)
    check_curves(model)
    if model.sample_prior == "only":
        _require_proper_priors(model)
        return
    require_reference_or_priors(model)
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
    if response.family.links[0] == "tan_half" and gathers_at_cut(y):
        yield (
            f"The angles in {label!r} gather near pi, where the tan_half link cuts the circle, so no mean "
            "direction can cross it. Turn them by half a circle, or use von_mises(link='identity')."
        )
    if response.family.kind in ("ordinal", "categorical"):
        counts = y.sum(axis=0) if y.ndim > 1 else np.bincount(y.astype(np.int64), minlength=len(categories))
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
    has_constant = is_centred(predictor) or model.has_thresholds(predictor)
    if is_category_specific(predictor.dpar):  # Its columns are checked with mu's.
        return
    matrix, coefs, parameters = _population_columns(model, position)

    def described(keep: list[bool]) -> str:
        names = [coef for coef, is_kept in zip(coefs, keep, strict=True) if is_kept]
        found = aliased_columns(matrix if all(keep) else matrix[:, keep], with_constant=has_constant)
        return "; ".join(_describe([names[k] for k in each]) for each in found[:MAX_LISTED_ALIASES])

    # A shrinkage prior is made for more columns than the rows can tell apart.
    is_open = [not (each.prior.is_constant or each.prior.is_shrunk) for each in parameters]
    if not (aliased := described(is_open)):
        return
    owner = (
        repr(response.label) if predictor.dpar.startswith("mu") else f"{predictor.name} of {response.label!r}"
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
    response = model.responses[predictor.response]
    if (groups := threshold_columns(model, predictor)[:, 1:]).size:
        labels = response.observations.threshold_labels[1:]
        columns, coefs = [groups, *columns], [*(f"the thresholds of {label}" for label in labels), *coefs]
        parameters = [Parameter(label, Density("flat")) for label in labels] + parameters
    if (
        predictor.dpar == "mu" and specific_dpar(0) in response.predictors
    ):  # The others have the same columns.
        specific = model.predictors[response.predictors[specific_dpar(0)]]
        columns.append(specific.design.matrix)
        coefs += [f"cs({coef.removesuffix('[1]')})" for coef in specific.design.coefs]
        parameters += specific.coefficients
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


_NEAR_ZERO = np.array([-201.0, -200.0])
"""Logs of sigma far below the scale of any data."""
_ROUNDING = 1e-6


def refuse_collapse(model: Model, position: int, with_priors: bool = True) -> None:
    """Without priors, as for maximum likelihood, any surplus of weight is too much."""
    response, weights = model.responses[position], model.row_weights(position)
    if weights is None or not _can_reach_values(response):
        return
    observations = response.observations
    # Zeros under a hurdle, censored rows and rows with a known error have likelihoods that stay bounded.
    is_fitted = (weights > 0) & ((observations.y > 0) | (response.family.distribution.support.lower < 0))
    is_sharp = is_fitted.copy()
    if observations.censoring is not None:
        is_sharp &= observations.censoring == OBSERVED
    if observations.se is not None:
        is_sharp &= observations.se == 0
    surplus = float(np.sum(weights[is_sharp] - 1))
    if surplus < _ROUNDING or (with_priors and surplus < _prior_decay(model, response) - _ROUNDING):
        return
    if _effects_fit(model, response, np.flatnonzero(is_fitted)):
        outcome = "the posterior piles up" if with_priors else "the likelihood is infinite"
        means = "give their standard errors with se()" if with_priors else "use lmer(..., weights=)"
        raise BrmspyError(
            f"The model can fit every row of {response.label!r} exactly, and weights() counts a row as that "
            f"many identical values, so {outcome} at sigma = 0. Use a smaller term, as maximal() writes, or "
            f"fit the single observations. If the rows are means, {means} in place of weights()."
        )


def _can_reach_values(response: Response) -> bool:
    """Whether the family has a residual SD, and a link by which the mean can equal every value."""
    distribution = response.family.distribution
    is_in_range = distribution.support.lower < 0 < response.observations.y.min()
    return bool(response.family.noise or (distribution.noise and is_in_range))


def _prior_decay(model: Model, response: Response) -> float:
    """The power of sigma at which its prior mass vanishes near zero."""
    if "sigma" in response.scalars:
        return 1 + _slope(response.scalars["sigma"].prior, np.exp(_NEAR_ZERO))
    if "sigma" not in response.predictors or response.family.link("sigma").name == "identity":
        return math.inf
    predictor = model.predictors[response.predictors["sigma"]]
    matrix = predictor.design.matrix
    # The coefficients that lower every row alike: an intercept, or one for each level of a factor.
    for count in range(1, matrix.shape[1] + 1):
        if np.all(matrix[:, :count].sum(axis=1) == 1):
            return sum(_slope(each.prior, _NEAR_ZERO) for each in predictor.coefficients[:count])
    return math.inf


def _slope(prior: Density, points: FloatArray) -> float:
    low, high = prior.log_density(points)
    return math.inf if prior.is_constant or low == -math.inf else float(high - low)


def _effects_fit(model: Model, response: Response, rows: IntArray) -> bool:
    own, effects = response.predictors["mu"], []
    for block in model.blocks:
        varies = [
            predictor == own and not (sd.prior.is_constant and sd.prior.args[0] == 0)
            for predictor, sd in zip(block.predictors, block.sds, strict=True)
        ]
        if any(varies):
            effects += [(index[rows], matrix[rows][:, varies]) for index, matrix in by_member(block)]
    return fits_every_row(model.predictors[own].free_columns[rows], effects)
