"""What is new in each simulated data set, such as the group effects, drawn given the parameters."""

from __future__ import annotations

from functools import singledispatch

import numpy as np
from numpy.random import Generator

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError
from brmspy.model import BlockDraws, Draws, Model, declarations
from brmspy.model.declarations import GroupEffects
from brmspy.model.latent import TrueValues, distribution_of, given_measurements, measurements
from brmspy.model.memberships import DrawnAfterwards, membership_groups
from brmspy.model.series import LatentResiduals, correlated_rows, series_of
from brmspy.model.series_densities import Series
from brmspy.parameters.declarations import Arrays, Declaration, Normals, Scalars, ScaledNormals
from brmspy.parameters.neighbours import MarkovField, StandardNormals
from brmspy.prediction.new_levels import covariance_factor, standard_effects


def with_latents(model: Model, point: Arrays, rng: Generator) -> Draws:
    """One draw, with all that `point` lacks."""
    values = dict(point)
    for each in declarations(model):
        if each.key not in values or values[each.key].shape[1:] != each.shape:
            values[each.key] = fresh(each, model, values, rng)[None]
    for noisy in model.noisy:  # The design's measurements stay, so the true values are drawn given those.
        members = [model.design.latent[k] for k in noisy.members]
        mean, covariance = given_measurements(*distribution_of(noisy, values), *measurements(members))
        drawn = mean + (np.linalg.cholesky(covariance) @ rng.standard_normal((*mean.shape, 1)))[..., 0]
        values |= {each.key: column[None] for each, column in zip(members, drawn.T, strict=True)}
    return Draws(values, np.zeros(1))


@singledispatch
def fresh(latent: Declaration, model: Model, point: Arrays, rng: Generator) -> FloatArray:
    """A value from its prior, given one point of all that is declared before it."""
    raise BrmspyError(f"brmspy cannot simulate from a model that has {latent.meaning}.")


@fresh.register
def _scalars(latent: Scalars, model: Model, point: Arrays, rng: Generator) -> FloatArray:
    return np.reshape([each.prior.sample(rng, 1) for each in latent.parameters], latent.shape)


@fresh.register
def _normals(latent: Normals, model: Model, point: Arrays, rng: Generator) -> FloatArray:
    return point[latent.sd.key][0] * rng.standard_normal(latent.shape)


@fresh.register
def _scaled_normals(latent: ScaledNormals, model: Model, point: Arrays, rng: Generator) -> FloatArray:
    return latent.unstandardised(rng.standard_normal((1, *latent.shape)), point)[0][0]


@fresh.register
def _standard_normals(latent: StandardNormals, model: Model, point: Arrays, rng: Generator) -> FloatArray:
    return rng.standard_normal(latent.shape)


@fresh.register
def _field(latent: MarkovField, model: Model, point: Arrays, rng: Generator) -> FloatArray:
    return latent.neighbours.random(latent.field_shape(point).dependence[0], rng)


@fresh.register
def _true_values(latent: TrueValues, model: Model, point: Arrays, rng: Generator) -> FloatArray:
    """A stand-in: those of `me()` are drawn set by set, and those of `mi()` are simulated responses."""
    return latent.typical()


@fresh.register
def _latent_residuals(latent: LatentResiduals, model: Model, point: Arrays, rng: Generator) -> FloatArray:
    return correlated_residuals(model, point, rng, np.full(model.n_rows, point["sderr"][0]))


def correlated_residuals(
    model: Model, point: Arrays, rng: Generator, sigma: FloatArray, mu: FloatArray | None = None
) -> FloatArray:
    """One for each row, with nothing known of any series. Those around a `mu` are the response's own."""
    own, residuals = correlated_rows(model), np.empty(model.n_rows)
    assert own is not None
    nu = point["nu"][:, None, None] if mu is not None and "nu" in point else None
    for rows, times in own.batches(series_of(model)):
        series = Series(
            own.structure, times, point, sigma[None, rows], nu, None if mu is None else mu[None, rows]
        )
        residuals[rows] = series.completed(np.zeros((1, *rows.shape)), np.zeros(len(times), bool), rng)[0]
    return residuals


@fresh.register
def _lots(latent: DrawnAfterwards, model: Model, point: Arrays, rng: Generator) -> FloatArray:
    groups = membership_groups(model)
    assert groups is not None
    return rng.random((len(groups.levels), *latent.shape[1:]))


@fresh.register
def _effects(latent: GroupEffects, model: Model, point: Arrays, rng: Generator) -> FloatArray:
    values = BlockDraws.of({**point, latent.key: np.empty(0)}, latent.position)
    # Each level takes the place of a draw.
    levels = BlockDraws(
        np.broadcast_to(values.sds, latent.shape), values.correlation, values.effects, values.shape
    )
    effects = standard_effects(latent.block, levels, rng) @ covariance_factor(values)[0].T
    return effects if (related := latent.block.related) is None else related.root @ effects
