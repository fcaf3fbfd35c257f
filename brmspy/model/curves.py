"""What non-linear formulas need of a model: priors for their parameters, and starting values from those."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError, listing
from brmspy.model.draws import Draws, first_guess
from brmspy.model.model import Model, Predictor
from brmspy.model.names import is_centred, predictor_tag
from brmspy.model.predictors import linear_predictor, pointwise_log_likelihood, predictor_value
from brmspy.model.series import with_independent_rows
from brmspy.priors import Density
from brmspy.priors.density import inside

BATCH, BATCHES = 16, 30
"""Starts are tried so many at a time, until one is finite."""


def check_curves(model: Model) -> None:
    for predictor in (each for each in model.predictors if each.nlpar and each.coefficients):
        if flat := _flat_levels(predictor):
            where = "" if len(flat) == len(predictor.coefficients) else f" for {listing(flat)}"
            resp = f', resp="{model.responses[predictor.response].name}"' * (len(model.responses) > 1)
            class_ = ', "Intercept"' * (is_centred(predictor) and "Intercept" in flat)
            raise BrmspyError(
                f"The non-linear parameter {predictor.nlpar!r} has no proper prior{where}. Its prior tells "
                "the sampler where to start, and without one the posterior need not exist. Set one on the "
                "parameter's own scale, as in "
                f'set_prior("normal(0, 1)"{class_}, nlpar="{predictor.nlpar}"{resp}).'
            )
    if model.has_curves:
        finite_start(model, np.random.default_rng(0))


def _flat_levels(predictor: Predictor) -> list[str]:
    """Flat coefficients that set the parameter's level: its intercept, or all that some row depends on."""
    coefs, is_used = np.array(predictor.design.coefs), predictor.design.matrix != 0
    is_flat = np.array([not each.prior.is_proper for each in predictor.coefficients])
    is_unheld = ~is_used[:, ~is_flat].any(axis=1)
    return list(coefs[is_flat & ((coefs == "Intercept") | is_used[is_unheld].any(axis=0))].tolist())


def prior_starts(model: Model, rng: np.random.Generator, size: int) -> dict[str, FloatArray]:
    """By key, starts x the coefficients of each non-linear parameter.

    The first start is the priors' centre. The others reach ever further from it, up to draws of the priors.
    """
    reach = np.minimum(np.arange(size) / 4, 1)
    return {
        f"b_{predictor_tag(model, position)}": np.column_stack(
            [_starts(each.prior, rng, reach) for each in predictor.coefficients]
        )
        for position, predictor in enumerate(model.predictors)
        if predictor.nlpar and predictor.coefficients
    }


def _starts(prior: Density, rng: np.random.Generator, reach: FloatArray) -> FloatArray:
    """From the prior's normal approximation, folded back at its bounds."""
    centre, precision = prior.normal_approximation()
    sd = precision**-0.5 if precision else 0.0
    centre = inside(centre, prior, sd / 2 or 1.0)
    values = centre + min(sd, (prior.upper - prior.lower) / 3) * reach * rng.standard_normal(len(reach))
    values = np.where(values < prior.lower, 2 * prior.lower - values, values)
    values = np.where(values > prior.upper, 2 * prior.upper - values, values)
    return np.where((prior.lower < values) & (values < prior.upper), values, centre)


def _batches(model: Model, rng: np.random.Generator) -> Iterator[Draws]:
    """The usual first guess, with the priors' starts. Later batches shrink the slopes, which may overflow."""
    guess = {key: np.broadcast_to(x, (BATCH, *np.shape(x))) for key, x in first_guess(model).items()}
    designs = {f"b_{predictor_tag(model, at)}": each.design for at, each in enumerate(model.predictors)}
    for number in range(BATCHES):
        starts = prior_starts(model, rng, BATCH)
        for key, values in starts.items() if number % 2 else ():
            is_slope = [coef != "Intercept" for coef in designs[key].coefs]
            values[:, is_slope] = values[0, is_slope]
        yield Draws(guess | starts, np.zeros(BATCH))


@np.errstate(all="ignore")
def finite_start(model: Model, rng: np.random.Generator) -> dict[str, FloatArray]:
    """`first_guess`, with the likeliest of a few draws from the priors of any non-linear parameters."""
    if not model.has_curves or model.sample_prior == "only":
        return first_guess(model)
    for draws in _batches(model, rng):
        heights = np.fmax(pointwise_log_likelihood(with_independent_rows(model), draws).sum(axis=1), -np.inf)
        if np.isfinite(heights.max()):
            return {key: values[heights.argmax()] for key, values in draws.values.items()}
    raise BrmspyError(_fault(model, draws))


def _fault(model: Model, draws: Draws) -> str:
    tried = f"at any of {BATCH * BATCHES} starting values from the priors"
    curves = {at: each.design.curve for at, each in enumerate(model.predictors) if each.design.curve}
    for position in sorted(curves, key=lambda at: len(model.inputs_of(at))):
        values = predictor_value(model, position, lambda at: linear_predictor(model, draws, at))
        if (failed := ~np.isfinite(values)).any(axis=1).all():
            row = model.design.data.index[failed.sum(axis=0).argmax()]
            return (
                f"The non-linear formula {curves[position].formula} is not a finite number {tried}, as in "
                f"row {row}. Look for a division by zero, or a logarithm, root or power of a negative "
                "number; keep a parameter in range with lb= or ub= in its prior."
            )
    return (
        f"The data have no likelihood {tried}: {' or '.join(str(c.formula) for c in curves.values())} gives "
        "values that the family does not allow. Its result is on the scale of the link, so check that link, "
        "and keep the parameters in range with their priors."
    )
