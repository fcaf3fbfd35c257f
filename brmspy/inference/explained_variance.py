"""Bayesian R-squared (Gelman, Goodrich, Gabry and Vehtari, 2019), and intraclass correlations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from brmspy.arrays import BoolArray, FloatArray, by_member
from brmspy.design.encoded import Observations, is_category_specific
from brmspy.errors import BrmspyError, warn
from brmspy.families import DparValues, Family, expected_value, response_variance
from brmspy.families.censoring import is_truncated
from brmspy.families.evaluate import bind_parameters
from brmspy.model import BlockDraws, GroupBlock, Model, Response
from brmspy.model.components import without_lots
from brmspy.model.latent import refuse_latent_slopes
from brmspy.model.marginal import is_observed
from brmspy.model.series import refuse_correlated
from brmspy.model.shaped_slopes import drawn_columns
from brmspy.model.term_blocks import as_term_blocks, term_block_calls
from brmspy.posterior.uncertainty import Uncertainty
from brmspy.prediction import (
    Chunk,
    Forecast,
    censored_count,
    has_categories,
    mean_rating,
    observed,
    row_weights,
)
from brmspy.prediction.tables import cells_of


class _RunningVariance:
    """Each draw's variance over cells that arrive in chunks. Sums are taken around the first chunk's mean."""

    def __init__(self) -> None:
        self.count = 0.0

    def add(self, values: FloatArray, counts: FloatArray) -> None:
        if not counts.any():
            return
        if not self.count:
            self.origin = values.mean(axis=1, keepdims=True)
            self.sums = np.zeros((2, len(values)))
        shifted = values - self.origin
        self.sums += shifted @ counts, np.square(shifted, out=shifted) @ counts
        self.count += counts.sum()

    def result(self) -> FloatArray:
        return np.maximum(self.sums[1] - self.sums[0] ** 2 / self.count, 0) / (self.count - 1)


def r_squared(
    rows: Forecast, kept: Sequence[BoolArray], method: str | None, keeps_components: bool = True
) -> dict[str, FloatArray]:
    """For each response, var(mu) / (var(mu) + v), where mu has the `kept` group effects.

    v is var(y - mu); or by the "model", its own variance plus that of what the other group effects add to mu.
    """
    responses = rows.model.responses
    return {
        "R2" + responses[position].name * (len(responses) > 1): _of_response(
            replace(rows, responses=(position,)), kept, method, keeps_components
        )
        for position in rows.responses
    }


def _of_response(
    rows: Forecast, kept: Sequence[BoolArray], method: str | None, keeps_components: bool
) -> FloatArray:
    position = rows.responses[0]
    response, means = rows.model.responses[position], mean_rating(rows, position)
    weights, by_model, y = (
        frequencies(rows.model, position),
        method == "model",
        np.nan_to_num(observed(response)),
    )
    _check_method(response, method)
    if by_model:
        refuse_correlated(rows.model, "R-squared by the model's own variance", "Use method='residual'.")
    if not all(mask.all() for mask in kept):  # The neighbours' residuals would stand in for those effects.
        rows = replace(rows, conditioner=None)
    cells, places = cells_of(rows)
    counts, size = np.bincount(places, weights).astype(float), weights.sum()
    centres = np.bincount(places, weights * y) / np.where(counts > 0, counts, 1)
    # A normal model's SDs are averaged, and not its variances.
    power = 0.5 if response.family.name == "gaussian" else 1

    def parts(where: slice, piece: Chunk) -> tuple[slice, FloatArray, FloatArray, FloatArray | float]:
        """The means, what they leave unexplained in each cell, and the sum of the model's noise."""
        draws = piece.draws if keeps_components else without_lots(piece.draws)
        mean = means.compute(replace(piece, draws=draws, include=kept))
        if not by_model:
            return where, mean, centres[where] - mean, 0.0
        spread = np.asarray(response_variance(*piece.arguments(position))) ** power
        return where, mean, means.compute(piece) - mean, spread @ counts[where]

    explained, unexplained, noise = _RunningVariance(), _RunningVariance(), np.zeros(rows.n_draws)
    for where, mean, rest, spread in cells.map(parts):
        explained.add(mean, counts[where])
        unexplained.add(rest, counts[where])
        noise += spread
    within = (
        (noise / size) ** (1 / power) if by_model else np.square(y - centres[places]) @ weights / (size - 1)
    )
    return explained.result() / (explained.result() + unexplained.result() + within)


def frequencies(model: Model, position: int) -> FloatArray:
    """Small weights are scaled up to average 1, as a variance divides by their sum less one."""
    weights = np.ones(model.n_rows) if (stated := model.row_weights(position)) is None else stated
    weights = weights * is_observed(model, [position])
    if (count := np.count_nonzero(weights)) < 2:
        raise BrmspyError("R-squared is a share of the variance between rows, so it needs at least two.")
    return weights * max(1.0, count / weights.sum())


def _check_method(response: Response, method: str | None) -> None:
    response.family.distribution.require("r_squared")
    if method == "model":
        if has_categories(response) or is_truncated(response.observations):
            raise BrmspyError("A truncated or ordinal model states no variance. Use method='residual'.")
    elif censored_count(response):
        warn(f"R-squared takes the censored values of {response.label} as if they had been observed.")
    elif method is None and has_categories(response):
        warn(
            f"R-squared takes the categories of {response.label} as numbers. "
            "Pass method='residual' to accept that."
        )


_LATENT_VARIANCES = {"logit": np.pi**2 / 3, "probit": 1.0, "probit_approx": 1.0, "cloglog": np.pi**2 / 6}


def intraclass_correlations(rows: Forecast) -> dict[str, FloatArray]:
    """By grouping factor, and in `total` if there are several."""
    model = rows.model
    refuse_correlated(model, "The ICC", "Its rows are more alike at some distances than at others.")
    refuse_latent_slopes(model, "An ICC")
    grouped, draws = as_term_blocks(model, rows.draws)
    names = [*(block.group for block in model.blocks), *term_block_calls(model)]
    found: dict[str, FloatArray] = {}
    for position, predictor in enumerate(model.predictors):
        if predictor.response not in rows.responses or not predictor.dpar.startswith("mu"):
            continue
        if predictor.design.curve is not None:
            raise BrmspyError(
                "In a non-linear formula the group effects are on their parameters' own scales, so their "
                "variances are no shares of one total. For the share of the response's variance that they "
                "explain, compare bayes_R2() with bayes_R2(re_formula='NA')."
            )
        weights = row_weights(model.responses[predictor.response])
        # What cs() varies by group gives each threshold its own variances.
        parts = {
            each.dpar.removeprefix("cs"): [position, at]
            for at, each in enumerate(model.predictors)
            if each.response == predictor.response and is_category_specific(each.dpar) and each.design.groups
        }
        for suffix, owners in (parts or {"": [position]}).items():
            variances: dict[str, FloatArray] = {}
            for name, block, values in zip(names, grouped.blocks, draws.blocks, strict=True):
                if not set(owners).isdisjoint(block.predictors):
                    own = _variance(_moments(rows, block, owners, weights), block, values)
                    variances[name] = variances.get(name, 0) + own
            if variances:
                shares = _shares(variances, _residual_variance(rows, predictor.response))
                found |= {predictor.prefix + group + suffix: share for group, share in shares.items()}
    if not found:
        raise BrmspyError("An intraclass correlation needs a group term for the mean, such as (1 | g).")
    return found


def share_table(
    uncertainty: Uncertainty, shares: dict[str, FloatArray], probs: Sequence[float]
) -> pd.DataFrame:
    """Wald limits are symmetric in the log odds. A share of zero is on the boundary, and has no error."""
    values = np.column_stack(list(shares.values()))
    inner = np.where((values[0] > 0) & (values[0] < 1), values, np.nan)
    table = uncertainty.table(inner, list(shares), probs).assign(Estimate=values[0])
    table.iloc[:, 2:] = special.expit(uncertainty.estimates(special.logit(inner), probs)[:, 2:])
    return table


def _shares(variances: dict[str, FloatArray], residual: FloatArray) -> dict[str, FloatArray]:
    total = np.sum(list(variances.values()), axis=0)
    if np.isinf(residual).all() or (np.isinf(total) & np.isinf(residual)).any():
        raise BrmspyError(
            "The model's variances are infinite (2 degrees of freedom or fewer), so have no shares."
        )
    if len(variances) > 1:
        variances = {**variances, "all groups" if "total" in variances else "total": total}
    with np.errstate(invalid="ignore"):
        return {name: np.where(np.isinf(own), 1, own / (total + residual)) for name, own in variances.items()}


def _moments(rows: Forecast, block: GroupBlock, owners: list[int], weights: FloatArray) -> FloatArray:
    """The mean products of these predictors' columns: of each draw, where they depend on it."""
    total, is_own = np.zeros((1, 1, 1)), np.isin(block.predictors, owners)
    for some in (slice(start, start + 250) for start in range(0, len(weights), 250)):
        for _, matrix in by_member(block):
            drawn = drawn_columns(rows.model, block, matrix, rows.draws.values, some) * is_own
            total = total + drawn.mT * weights[some] @ drawn
    return total * block.level_variance / weights.sum()


def _variance(moments: FloatArray, block: GroupBlock, values: BlockDraws) -> FloatArray:
    """The variance that the block adds to a row's linear predictor, averaged over the rows."""
    variance = np.einsum("si,sij,sj->s", values.sds, values.correlation * moments, values.sds)
    if block.dist != "student" or values.shape is None:
        return variance
    return variance * np.divide(
        values.shape, values.shape - 2, np.full_like(variance, np.inf), where=values.shape > 2
    )


def _residual_variance(rows: Forecast, response: int) -> FloatArray:
    """Averaged over the rows, with mu at its average. Like mu, it is of one trial, before any truncation.

    Under `rate()` it is that of the average count, as it is with an offset.
    """
    own = rows.model.responses[response]
    family, link = own.family, own.family.link("mu")
    family.distribution.require("icc")
    if family.kind == "categorical":
        return np.full(rows.n_draws, _LATENT_VARIANCES["logit"])
    cells, places = cells_of(replace(rows, responses=(response,)))
    shares = np.bincount(places, row_weights(own)) / row_weights(own).sum()

    exposure = own.observations.exposure
    typical = None if exposure is None else np.average(exposure, weights=row_weights(own), keepdims=True)

    def mean(where: slice, piece: Chunk) -> FloatArray:
        exposed = piece.observations(response).exposure
        relative = 1 if exposed is None or typical is None else exposed / typical
        return link.inverse(piece.predictor(own.predictors["mu"])) @ (shares[where] * relative)

    centre = link.apply(np.asarray(sum(cells.map(mean))))[:, None]

    def variance(where: slice, piece: Chunk) -> FloatArray:
        _, observations, values = piece.arguments(response)
        trials = None if observations.trials is None else np.ones_like(observations.trials)
        plain = replace(observations, trials=trials, exposure=typical, lower=None, upper=None)
        at_centre = replace(values, predicted={**values.predicted, "mu": centre})
        found = _on_link_scale(family, plain, at_centre)
        return np.broadcast_to(found, (rows.n_draws, len(observations.y))) @ shares[where]

    return np.asarray(sum(cells.map(variance)))


def _on_link_scale(family: Family, observations: Observations, values: DparValues) -> FloatArray:
    p, link = bind_parameters(family, observations, values), family.link("mu")
    if family.distribution.models_log:
        # The only other link is the inverse, whose slope is -1 / mu^2.
        return (p["sigma"] / (1 if link.name == "identity" else p["mu"] ** 2)) ** 2
    if link.upper < np.inf:
        if link.name not in _LATENT_VARIANCES or ("phi" in p.values and link.name != "logit"):
            raise BrmspyError(f"The {family.name} family has no residual variance on the {link.name} scale.")
        variance = np.array(_LATENT_VARIANCES[link.name] * family.is_discrete)
        if "phi" in p.values:
            # The variance of the logit of a beta variable.
            variance = variance + sum(special.polygamma(1, mu * p["phi"]) for mu in (p["mu"], 1 - p["mu"]))
        return variance / p["disc"] ** 2 if "disc" in p.values else variance
    variance = np.asarray(response_variance(family, observations, values))
    if link.name == "identity":
        return variance
    relative = variance / expected_value(family, observations, values) ** 2
    if link.name == "log":
        return np.log1p(relative)
    slope = (link.apply(p["mu"] * (1 + 1e-6)) - link.apply(p["mu"] * (1 - 1e-6))) / 2e-6
    return relative * slope**2
