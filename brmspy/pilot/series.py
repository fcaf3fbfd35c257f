"""The pilot of a model with correlated residuals: the usual one, on rows that are whitened.

It alternates with Fisher scoring of the structure's own parameters, which get coordinates of their own.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import erf

from brmspy.arrays import FloatArray, IntArray
from brmspy.families.evaluate import bind_parameters
from brmspy.model import Model
from brmspy.model.series import CorrelatedRows, series_of, with_independent_rows
from brmspy.model.series_densities import Series
from brmspy.parameters.declarations import Arrays, Correlations, Scalars
from brmspy.pilot.covariances import level_covariances, pair_map
from brmspy.pilot.curvature import RowLikelihood, latent_prior_slopes, positive_definite
from brmspy.pilot.estimate import Estimate, Estimator
from brmspy.pilot.problem import Problem
from brmspy.pilot.rows import NormalRows, RowDesign, columns_of, is_normal_linear, level_sums, row_design
from brmspy.priors import Density
from brmspy.priors.density import constrain, inside, latent_log_prior, unconstrain
from brmspy.priors.scope import MAD_TO_SD

MOST_ROUNDS, SCORING_STEPS = 8, 4
SETTLED = 0.3
"""Posterior SDs."""
STEP, BLOCK_VALUES = 1e-5, 2**20


@dataclass(frozen=True, eq=False)
class SeriesCoordinates:
    """The structure's unbounded parameters are `centre + root z`. The population moves by `effect z`."""

    centre: FloatArray
    root: FloatArray
    effect: FloatArray

    def holding(self, places: IntArray) -> SeriesCoordinates:
        """Where these entries of the population must not move."""
        return replace(self, effect=self.effect * ~np.isin(np.arange(len(self.effect)), places)[:, None])


class WhitenedProblem(Problem):
    """The structure's parameters are one vector `x`: scalars as in (5), and correlations as in (7)."""

    def __init__(self, original: Model) -> None:
        assert isinstance(own := original.residuals, CorrelatedRows)
        self.structure, self.batches = own.structure, own.batches(series := series_of(original))
        self.is_nested = {
            block.group: len(np.unique(series.series * len(block.levels) + block.index))
            == len(np.unique(series.series))
            for block in original.blocks
        }
        # Whitening does not keep a crossed block's mean apart from the intercept, so that must be swept.
        super().__init__(with_independent_rows(original), True, all(self.is_nested.values()))
        self.mean = (response := original.responses[0]).predictors["mu"]
        self.is_linear = response.family.link("mu").name == "identity" and not original.has_curves
        self.declared, self.latent_priors, start = self.structure.declare(), list[Density](), list[float]()
        for each in self.declared:
            if isinstance(each, Scalars):
                priors = [parameter.prior for parameter in each.parameters]
                start += [float(unconstrain(inside(0.0, prior, 0.2), prior)) for prior in priors]
            else:
                assert isinstance(each, Correlations)
                scales = pair_map(each.sets, np.eye(each.size), np.zeros((1, each.size)))[1]
                priors, start = [Density("normal", (0.0, scale)) for scale in scales], [0.0] * len(scales)
            self.latent_priors += priors
        size = len(start)
        self.found = SeriesCoordinates(
            np.array(start, float), np.eye(size), np.zeros((self.population.size, size))
        )
        self.effects = [np.zeros((len(block.levels), len(block.coefs))) for block in self.model.blocks]
        self._raw, self._is_normal = row_design(self.model), is_normal_linear(self.model)
        self._whiten_rows()

    def settle(self) -> None:
        """Alternate until the structure's parameters stay. A failure leaves the last values that worked."""
        earlier: Estimator | None = None
        with suppress(np.linalg.LinAlgError, ValueError):
            for _ in range(MOST_ROUNDS if self.declared or not all(self.is_nested.values()) else 0):
                pilot, before = self.estimator(), self.found.centre
                if earlier is not None:
                    pilot.resume(earlier)
                found = self._scored(estimate := pilot.run())
                if not all(np.isfinite(each).all() for each in vars(found).values()):
                    break
                is_settled = (
                    np.abs(np.linalg.solve(found.root, found.centre - before)).max(initial=0) < SETTLED
                )
                self.found, self.effects = found, list(estimate.effects)
                self._whiten_rows()
                if is_settled and earlier is not None:
                    break
                earlier = pilot

    def exact_rows(self) -> NormalRows | None:
        """With a known covariance and no group effects, whitened rows are the model, and can be rotated."""
        if self.declared or self.model.blocks or self.normal is None or not self.is_linear:
            return None
        ((_, times),), normal = self.batches, self.normal
        log_slopes = self.structure.whiten(np.zeros((1, 1, len(times))), times, {})[1]
        rotated = np.asarray(np.linalg.qr(np.column_stack([normal.design.fixed[0], normal.y]), mode="r"))
        design = RowDesign((rotated[:, :-1],), (np.zeros(len(rotated)),), ())
        constant = float(log_slopes.sum()) - normal.count * np.log(2 * np.pi) / 2
        return NormalRows(design, rotated[:, -1], 0.0, normal.count, constant)

    def natural(self, points: FloatArray) -> Arrays:
        """Draws of the structure's parameters, from points x the entries of `x`."""
        found, start = {}, 0
        for each in self.declared:
            if isinstance(each, Correlations):
                factor, partial = np.zeros((len(points), each.size, each.size)), erf(points / np.sqrt(2))
                factor[:, *np.tril_indices(each.size, -1)] = partial
                rest = np.sqrt(1 - factor**2).cumprod(axis=2)
                factor = (factor + np.eye(each.size)) * np.dstack([np.ones(rest.shape[:2]), rest[..., :-1]])
                found[each.key] = factor @ factor.mT
            else:
                places = range(start, start := start + int(np.prod(each.shape)))
                columns = [constrain(points[:, k], self.latent_priors[k]) for k in places]
                found[each.key] = np.column_stack(columns).reshape(len(points), *each.shape)
        return found

    def whitened(self, matrix: FloatArray) -> FloatArray:
        """`W` times rows x columns."""
        draws, found = self.natural(self.found.centre[None]), np.empty(matrix.shape)
        for rows, times in self.batches if matrix.size else ():
            stacked = matrix[rows].transpose(2, 0, 1)
            values = self.structure.whiten(stacked.reshape(1, -1, len(times)), times, draws)[0]
            found[rows] = values.reshape(stacked.shape).transpose(1, 2, 0)
        return found

    def rows_of(self, model: Model, held: Arrays | None) -> RowDesign:
        design = super().rows_of(model, held)
        if not self.is_linear or self.structure.spills_over:
            return design
        fixed, offsets, effects = list(design.fixed), list(design.offsets), list(design.effects)
        fixed[self.mean], rest = self.whitened(fixed[self.mean]), offsets[self.mean]
        offsets[self.mean] = np.zeros(design.size)
        for i, (block, rows) in enumerate(zip(model.blocks, design.effects, strict=True)):
            own, matrix = columns_of(block.predictors, self.mean), rows.matrix.copy()
            if self.is_nested[block.group]:
                matrix[:, own] = self.whitened(matrix[:, own])
            else:  # A row keeps its own level, with all its information. Its neighbours' are an offset.
                added = (matrix * self.effects[i][rows.index])[:, own].sum(axis=1)
                rest, offsets[self.mean] = rest + added, offsets[self.mean] - self._row_scales * added
                matrix[:, own] *= self._row_scales[:, None]
            effects[i] = replace(rows, matrix=matrix)
        offsets[self.mean] += self.whitened(rest[:, None])[:, 0]
        return RowDesign(tuple(fixed), tuple(offsets), tuple(effects))

    def _whiten_rows(self) -> None:
        draws, self._row_scales = self.natural(self.found.centre[None]), np.ones(self.model.n_rows)
        for rows, times in self.batches if not all(self.is_nested.values()) else ():
            self._row_scales[rows] = np.sqrt(
                self.structure.precision(np.zeros((1, 1, len(times))), times, draws)[1]
            ).ravel()
        (response,) = self.model.responses
        y = (
            self.whitened(response.observations.y[:, None])[:, 0]
            if self.is_linear
            else response.observations.y
        )
        whitened = replace(response, observations=replace(response.observations, y=y))
        self.counted = replace(self.model, responses=(whitened,))
        if self._is_normal:
            design = self.rows_of(self.model, None)
            unshifted = replace(design, offsets=(np.zeros(design.size),))
            self.normal = NormalRows(unshifted, y - design.offsets[0], 0.0, float(design.size), 0.0)

    @cached_property
    def _likelihood(self) -> RowLikelihood:
        return RowLikelihood(self.model, self.population)

    def _residuals(self, estimate: Estimate) -> tuple[FloatArray, FloatArray, FloatArray]:
        """mu, sigma, and vectors x rows: the residuals, then the spread of each column of effects."""
        raw, population, rng = self._raw, self.population, np.random.default_rng(0)
        eta = np.array(
            [x @ estimate.values[span] for x, span in zip(raw.fixed, population.of_predictor, strict=True)]
        )
        eta, spreads = eta + raw.offsets, []
        for i, (block, rows) in enumerate(zip(self.model.blocks, raw.effects, strict=True)):
            np.add.at(eta, list(block.predictors), (rows.matrix * estimate.effects[i][rows.index]).T)
            if self.is_linear and len(own := columns_of(block.predictors, self.mean)):
                white = estimate.design.effects[i].matrix[:, own]
                weighted = white * np.maximum(estimate.information[:, [self.mean], self.mean], 0)
                information = np.stack(
                    [level_sums(rows.index, weighted * z[:, None], rows.n_levels) for z in white.T], 1
                )
                roots = np.linalg.cholesky(
                    level_covariances(information, estimate.covariances[i][np.ix_(own, own)])
                )
                roots *= rng.choice([-1, 1], (rows.n_levels, 1, 1))
                spreads += list(np.einsum("nk,nkl->ln", rows.matrix[:, own], roots[rows.index]))
        (outcome,) = self._likelihood.outcomes(eta, estimate.values[population.n_linear :])
        p = bind_parameters(*outcome[1:])
        u = outcome.observations.y - p["mu"]
        if outcome.family.distribution.has_heavy_tails:
            reach = 4 * MAD_TO_SD * np.median(np.abs(u - np.median(u)))
            u = u.clip(np.median(u) - reach, np.median(u) + reach) if reach else u
        return p["mu"], p["sigma"] * np.ones(len(u)), np.array([u, *spreads])

    def _scored(self, estimate: Estimate) -> SeriesCoordinates:
        """Fisher scoring in `x`, a log factor on sigma and mu's coefficients, averaged over the effects."""
        (mu, sigma, vectors), population, size = (
            self._residuals(estimate),
            self.population,
            len(self.latent_priors),
        )
        places = population.of_key["b_mu"] if self.is_linear else np.zeros(0, np.int64)
        places = places[[not population.priors[k].is_constant for k in places]] if len(places) else places
        columns = self._raw.fixed[self.mean][:, places - population.of_predictor[self.mean].start]

        def innovations(points: FloatArray, shift: FloatArray) -> tuple[FloatArray, FloatArray]:
            """Points x vectors x rows, and points x rows of log slopes."""
            draws = self.natural(points[:, :size])
            e, logs = np.empty((len(points), *vectors.shape)), np.empty((len(points), len(mu)))
            for rows, times in self.batches:
                scale = sigma[rows] * np.exp(points[:, size, None, None])
                series = Series(self.structure, times, draws, scale, mu=(mu + shift)[rows][None])
                e[:, 0, rows], logs[:, rows] = series.innovations((vectors[0] - shift)[rows][None])
                for k, each in enumerate(vectors[1:, rows], start=1):
                    e[:, k, rows] = (
                        each / scale if self.structure.spills_over else series.innovations(each[None])[0]
                    )
            return e.reshape(len(points), -1), logs

        def height(point: FloatArray) -> float:
            e, logs = innovations(point[None], columns @ point[size + 1 :])
            prior = sum(latent_log_prior(x, each) for x, each in zip(point, self.latent_priors, strict=False))
            return float(logs.sum() - (e**2).sum() / 2 + prior)

        point = np.r_[self.found.centre, np.zeros(1 + len(places))]
        is_free = np.r_[
            [not each.is_constant for each in self.latent_priors], [True] * (1 + len(places))
        ].astype(bool)
        best = height(point)
        for _ in range(SCORING_STEPS):
            points, shift = point + STEP * np.eye(size + 2, len(point), -1), columns @ point[size + 1 :]
            parts = np.array_split(points, min(len(points), 1 + len(points) * vectors.size // BLOCK_VALUES))
            e, logs = map(np.concatenate, zip(*(innovations(part, shift) for part in parts), strict=True))
            of_columns = columns if self.structure.spills_over else self.whitened(columns)
            slopes = np.zeros((len(point), e.shape[1]))
            slopes[: size + 1], log_slopes = (e[1:] - e[0]) / STEP, (logs[1:] - logs[0]) / STEP
            slopes[size + 1 :, : len(mu)] = -of_columns.T / (sigma * np.exp(point[size]))
            score, information = -slopes @ e[0], slopes @ slopes.T
            score[: size + 1] += log_slopes.sum(axis=1)
            information[: size + 1, : size + 1] += log_slopes @ log_slopes.T
            if size:
                pull, bend = latent_prior_slopes(point[:size], self.latent_priors)
                score[:size] += pull
                information[range(size), range(size)] += bend
            information = np.where(np.outer(is_free, is_free), information, np.eye(len(point)))
            covariance = np.linalg.inv(positive_definite(information))
            step = covariance @ (score * is_free)
            step /= max(1.0, np.abs(step[: size + 1]).max())
            for length in (1.0, 0.5, 0.2, 0.05):
                if (reached := height(point + length * step)) > best:
                    point, best = point + length * step, reached
                    break
            if step @ score < SETTLED**2:
                break
        root, effect = np.linalg.cholesky(covariance[:size, :size]), np.zeros((population.size, size))
        moves = np.linalg.solve(root, covariance[:size, size:]).T
        effect[places] = moves[1:]
        if (at := population.scalars.get((0, "sigma"))) is not None and population.scalar_priors[
            at
        ].upper == np.inf:
            effect[population.n_linear + at] = moves[0]
        return SeriesCoordinates(point[:size], np.asarray(root, float), effect)
