"""Penalised, iteratively reweighted least squares, (3) and (4): where the posterior is, and how it curves."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from itertools import count, product

import numpy as np
from scipy.linalg import block_diag, eigh

from brmspy.arrays import FloatArray, IntArray, by_member, over_members
from brmspy.model.copula import Copula
from brmspy.model.model import Model
from brmspy.parameters.declarations import Arrays, ScaledNormals
from brmspy.pilot.copula import improved_correlations
from brmspy.pilot.covariances import latent_map, level_covariances, under_prior, update_covariance
from brmspy.pilot.curvature import Point, RowLikelihood, latent_prior_slopes, positive_definite
from brmspy.pilot.fields import AreaEvidence, Field, first_fields
from brmspy.pilot.population import Population
from brmspy.pilot.rows import NormalRows, RowDesign, columns_of, level_sums
from brmspy.pilot.scaled import Hyperparameters, with_precisions
from brmspy.priors.density import constrain, inside, is_bounded, latent_log_prior, unconstrain
from brmspy.solver.crossproducts import CrossProducts, MixedDesign
from brmspy.solver.structured import design_of, solve, spread

SETTLED, CREEPING = 0.02, 0.1
"""The largest change of a log SD or a scalar at which the rounds stop; and after the usual rounds."""
SAME_SD, SAME_FIT = 0.4, 2.0
"""How far two pilots of one mode may differ: in a log SD or a scalar, and in standard errors of the fit."""
TAIL = 2.0
"""SDs from a prior's centre."""
PINNED = 1e8
"""A coefficient held at a value has this many times the information that the data give it."""
RELEASES = 3
"""How often, in one solve, coefficients may leave their bounds again."""
STEP_LENGTHS = (1.0, 0.5, 0.2, 0.05, 0.01)
FAR = 8.0
"""In units of an input's scale."""
ONE_SIDED = 1 / 3
"""The weight of a level whose likelihood has no peak. Sparse binary data mix worse at 0 and at 1."""


@dataclass(frozen=True, eq=False)
class Estimate:
    """Where the pilot ended, with `s` and `W` of (3) as `score` and `information`."""

    design: RowDesign
    values: FloatArray
    """The population vector."""
    effects: tuple[FloatArray, ...]
    covariances: tuple[FloatArray, ...]
    penalty_sds: tuple[float, ...]
    hyperparameters: tuple[Hyperparameters, ...]
    prior_mean: FloatArray
    prior_precision: FloatArray
    """Of the coefficients, as normal priors with the same pull at `values`."""
    score: FloatArray
    """Rows x inputs."""
    information: FloatArray
    """Rows x inputs x inputs."""
    level_weights: tuple[FloatArray, ...]
    """By block, levels x columns, from 0 to 1: how far a level's likelihood is like a normal curve."""
    residuals: Arrays
    """The parameters of the model's residual structure, by key."""
    own_scalars: IntArray | None = None
    """Rows x the inputs after the predictors: which scalars those are, if not all in their order."""
    fields: tuple[Field, ...] = ()

    def evidence_on(
        self, field: Field, population: Population, ridge: FloatArray, mean: FloatArray
    ) -> AreaEvidence:
        at, span = field.predictor, population.of_predictor[field.predictor]
        distance = self.values[span] - mean[span]
        return field.evidence(
            self.information[:, at, at], self.score[:, at], self.design.fixed[at], ridge[span], distance
        )


class Estimator(ABC):
    usual_rounds: int
    most_rounds: int

    def __init__(
        self, model: Model, population: Population, design: RowDesign, values: FloatArray, scales: FloatArray
    ) -> None:
        self.model, self.population, self.design = model, population, design
        self.values, self.scales = values.copy(), scales
        self.linear = slice(population.n_linear)
        self.rows = _stack_predictors(model, design)
        self.offsets = np.array(design.offsets)
        self.effects = [np.zeros((e.n_levels, e.matrix.shape[-1])) for e in design.effects]
        self.covariances = [
            np.diag((scales[list(block.predictors)] / _root_mean_squares(over_members(block))) ** 2 / 2)
            for block in model.blocks
        ]
        self.penalised = [
            (population.of_key[each.key], each.sd.parameters[0].prior) for each in population.penalised
        ]
        units = np.zeros(population.n_linear)
        for span, scale in zip(population.of_predictor, scales, strict=False):
            units[span] = scale
        columns = np.hstack(design.fixed) if self.penalised else np.zeros(0)
        guesses = (units[at[0]] / _root_mean_squares(columns[:, at]).mean() for at, _ in self.penalised)
        self.penalty_sds = [
            under_prior(float(sd), 1, prior) if prior.is_constant else float(sd)
            for sd, (_, prior) in zip(guesses, self.penalised, strict=True)
        ]
        self.hyperparameters = [
            Hyperparameters.first_guess(each, self._known(each)) for each in population.scaled
        ]
        priors = population.priors[self.linear]
        approximations = np.array([prior.normal_approximation() for prior in priors]).reshape(-1, 2)
        self.prior_mean, self.peak_precision = (
            approximations[:, 0],
            np.nan_to_num(approximations[:, 1], posinf=0),
        )
        self.is_heavy = np.array([prior.name != "normal" for prior in priors], dtype=bool)
        self.pinned = {i: prior.lower for i, prior in enumerate(priors) if prior.is_constant}
        self.values[list(self.pinned)] = list(self.pinned.values())
        self.variance = np.zeros(self.offsets.shape)
        self.fields = list(first_fields(model, population, scales))
        self.residuals = {
            each.key: each.typical()
            for each in model.residuals.declare([r.name for r in model.responses], ())
        }

    def run(self) -> Estimate:
        for done in range(1, self.most_rounds + 1):
            before = self._summary()
            if self.fields and done > 1:
                self._update_fields()
            self._update_sds(self._solve())
            self.update_scalars()
            change = np.abs(self._summary() - before).max(initial=0)
            is_ready = done > bool(self.fields) and self.has_settled()
            if change < (SETTLED if done < self.usual_rounds else CREEPING) and is_ready:
                break
        self._solve()
        return self.estimate(*self.curvature())

    def resume(self, earlier: Estimator) -> None:
        """Start where the pilot of a variant of this model ended."""
        self.values = self.population.adopt(earlier.values, earlier.population)
        self.effects, self.covariances = earlier.effects, earlier.covariances
        self.hyperparameters = list(earlier.hyperparameters)
        self.fields, self.offsets = list(earlier.fields), earlier.offsets.copy()
        self.penalty_sds, self.variance, self.residuals = (
            earlier.penalty_sds,
            earlier.variance,
            earlier.residuals,
        )

    def agrees_with(self, other: Estimator, estimates: tuple[Estimate, Estimate]) -> bool:
        """Whether two pilots ended in the same place, but for their stopping early."""
        n = len(self.offsets)
        weights = np.maximum(*(each.information[:, range(n), range(n)].T for each in estimates))
        squares = np.maximum(weights, 0) * (self.eta() - other.eta()) ** 2
        n_effects = sum(effects.size for effects in self.effects)
        return bool(
            np.abs(self._summary() - other._summary()).max(initial=0) < SAME_SD
            and squares.max() < SAME_FIT**2
            and squares.sum() < SAME_FIT**2 + (SAME_SD / 2) ** 2 * n_effects
        )

    def estimate(
        self, score: FloatArray, information: FloatArray, level_weights: tuple[FloatArray, ...]
    ) -> Estimate:
        return Estimate(
            self.design,
            self.values,
            tuple(self.effects),
            tuple(self.covariances),
            tuple(self.penalty_sds),
            tuple(self.hyperparameters),
            self.prior_mean,
            self.prior_precision(),
            score,
            information,
            level_weights,
            self.residuals,
            fields=tuple(self.fields),
        )

    @abstractmethod
    def weighted_response(self) -> tuple[CrossProducts, FloatArray]:
        """The cross-products under the working weights, and the working response times those weights."""

    @abstractmethod
    def update_scalars(self) -> None: ...

    @abstractmethod
    def curvature(self) -> tuple[FloatArray, FloatArray, tuple[FloatArray, ...]]:
        """The score, information and level weights of the `Estimate`."""

    def has_settled(self) -> bool:
        return True

    def move(
        self, coefficients: FloatArray, effects: list[FloatArray], ridge: FloatArray, mean: FloatArray
    ) -> None:
        self.values[self.linear], self.effects = coefficients, effects

    def eta(self) -> FloatArray:
        total = self.rows.fixed @ self.values[self.linear]
        total += self.rows.effect_sum(self.rows.layout.stack(self.effects))
        return total.reshape(self.offsets.shape) + self.offsets

    def prior_precision(self) -> FloatArray:
        """Of normal priors with the same pull, though no less than a Student t with 3 degrees has."""
        offsets = self.values[self.linear] - self.prior_mean
        distance = self.is_heavy * self.peak_precision * offsets**2
        precision = self.peak_precision / (1 + distance / 4)
        for place in np.flatnonzero(distance > TAIL**2):
            ends = self.values[place] - offsets[place] * np.array([1e-3, 0])
            pull = -np.diff(self.population.priors[place].log_density(ends))[0] / (1e-3 * offsets[place] ** 2)
            if np.isfinite(pull):
                precision[place] = np.clip(pull, precision[place], self.peak_precision[place])
        return precision

    def _known(self, normals: ScaledNormals) -> tuple[float, ...]:
        places = (
            self.linear.stop + self.population.scalar_places(self.model)[each.key] for each in normals.known
        )
        return tuple(float(constrain(self.values[place], self.population.priors[place])) for place in places)

    def _summary(self) -> FloatArray:
        log_sds = [np.log(covariance.diagonal()) / 2 for covariance in self.covariances]
        log_sds += [each.latent for each in self.hyperparameters] + [each.latent for each in self.fields]
        return np.concatenate([*log_sds, np.log(self.penalty_sds), self.values[self.linear.stop :]])

    def _solve(self) -> CrossProducts:
        """The coefficients and effects that maximise (3) under their priors."""
        cross, response = self.weighted_response()
        factors = [np.linalg.cholesky(covariance).astype(float) for covariance in self.covariances]
        fixed_score = self.rows.fixed.T @ response
        effect_scores = self.rows.layout.split(self.rows.effect_scores(response))
        information = with_precisions(cross.fixed_information, self.population, self.hyperparameters)
        for attempt in count():
            ridge, mean = self._penalty(information.diagonal())
            penalised = replace(cross, fixed_information=information)
            coefficients, effects = solve(
                penalised, factors, ridge, fixed_score + ridge * mean, effect_scores
            )
            if not self._pin_strays(coefficients, may_release=attempt < RELEASES):
                break
        self.move(coefficients, effects, ridge, mean)
        return cross

    def _penalty(self, information: FloatArray) -> tuple[FloatArray, FloatArray]:
        ridge, mean = self.prior_precision(), self.prior_mean.copy()
        for (places, _), sd in zip(self.penalised, self.penalty_sds, strict=True):
            ridge[places] = sd**-2
        for place, value in self.pinned.items():
            ridge[place], mean[place] = PINNED * information[place], value
        ridge[information + ridge == 0] = 1
        return ridge, mean

    def _pin_strays(self, coefficients: FloatArray, may_release: bool) -> bool:
        """Hold at its bound each coefficient that went past it. One that is held still leans to one side."""
        strays = {
            place: inside(value, prior, 0.0)
            for place, (value, prior) in enumerate(zip(coefficients, self.population.priors, strict=False))
            if is_bounded(prior) and not prior.lower < value < prior.upper
        }
        before, self.pinned = self.pinned, strays if may_release else strays | self.pinned
        return self.pinned != before

    def _update_fields(self) -> None:
        """Each with its predictor's coefficients integrated out. For the other steps it is an offset."""
        here = self.estimate(*self.curvature())
        information = np.concatenate(
            [here.information[:, at, at].clip(0) @ each**2 for at, each in enumerate(self.design.fixed)]
        )
        for i, old in enumerate(self.fields):
            evidence = here.evidence_on(old, self.population, *self._penalty(information))
            self.fields[i] = old.improved(evidence, 1.5 * self.scales[old.predictor])
            self.offsets[old.predictor] += (self.fields[i].effects - old.effects)[old.area]

    def _update_sds(self, cross: CrossProducts) -> None:
        """(4) for each block and penalised term, and the variance that `V` gives each row's predictor."""
        self.variance = np.zeros(self.offsets.shape)
        for i, (block, rows) in enumerate(zip(self.model.blocks, self.design.effects, strict=True)):
            information = cross.level_information[i]
            conditional = spread(rows, level_covariances(information, self.covariances[i]), squared=True)
            for predictor, (index, matrix) in product(set(block.predictors), by_member(rows)):
                own = columns_of(block.predictors, predictor)
                for k in own:
                    products = np.einsum("nl,nl->n", conditional[:, k, own][index], matrix[:, own])
                    self.variance[predictor] += matrix[:, k] * products
            self.covariances[i] = update_covariance(block, self.covariances[i], information, self.effects[i])
        for i, (places, prior) in enumerate(self.penalised):
            if prior.is_constant:  # The stand-in for zero would shrink in every round, until it underflowed.
                continue
            strength = (
                np.linalg.eigvalsh(cross.fixed_information[np.ix_(places, places)]) * self.penalty_sds[i] ** 2
            )
            spent = np.sum(strength / (1 + strength))
            total = np.sum(self.values[places] ** 2) + (len(places) - spent) * self.penalty_sds[i] ** 2
            self.penalty_sds[i] = under_prior(np.sqrt(total / len(places)), len(places), prior)
        for i, places in enumerate(self.population.scaled_places):
            theta, information = self.hyperparameters[i], cross.fixed_information[np.ix_(places, places)]
            evidence = theta.evidence(information, self.values[places])
            self.hyperparameters[i] = theta.given(self._known(theta.normals)).improved(evidence)
        for field in self.fields:
            self.variance[field.predictor] += field.variances[field.area]
        np.maximum(self.variance, 0, out=self.variance)


def _stack_predictors(model: Model, design: RowDesign) -> MixedDesign:
    """One least-squares problem, with a copy of the rows for each predictor."""
    n = len(model.predictors)
    if n == 1:
        return design_of(design.fixed[0], design.effects)
    effects = [
        replace(
            rows,
            index=np.concatenate([rows.index] * n),
            matrix=np.vstack([rows.matrix * np.equal(block.predictors, predictor) for predictor in range(n)]),
        )
        for block, rows in zip(model.blocks, design.effects, strict=True)
    ]
    return design_of(block_diag(*design.fixed), effects)


def _root_mean_squares(matrix: FloatArray) -> FloatArray:
    sizes = np.sqrt(np.einsum("nk,nk->k", matrix, matrix) / len(matrix))
    return np.where(sizes > 0, sizes, 1)


class NormalEstimator(Estimator):
    """For a normal linear model, in closed form on its rotated rows."""

    usual_rounds = most_rounds = 8

    def __init__(
        self, model: Model, population: Population, normal: NormalRows, values: FloatArray, scales: FloatArray
    ) -> None:
        super().__init__(model, population, normal.design, values, scales)
        self.normal, self.unit_cross = normal, self.rows.cross(None)
        (self.sigma_prior,) = population.scalar_priors
        # Sigma falls by a steady factor a round, so very reliable measurements need many. With hardly
        # more rows than coefficients, it would fall for ever.
        is_wide = normal.count <= 2 * population.n_linear
        self.most_rounds = self.usual_rounds if is_wide else 80
        has_scales = model.blocks or self.fields or population.scaled
        self.integrates = is_wide and not (has_scales or self.sigma_prior.is_constant)

    @property
    def sigma(self) -> float:
        return float(constrain(self.values[-1], self.sigma_prior))

    def weighted_response(self) -> tuple[CrossProducts, FloatArray]:
        return self.unit_cross.times(self.sigma**-2), self.sigma**-2 * self.normal.y

    def _spent(self) -> float:
        """The degrees of freedom that the coefficients take. A scaled one takes only what the data decide."""
        spent = float(self.population.n_linear)
        for places, theta in zip(self.population.scaled_places, self.hyperparameters, strict=True):
            information = self.unit_cross.fixed_information[np.ix_(places, places)] / self.sigma**2
            spent += theta.spent(information) - len(places)
        return spent

    def _marginal_sigma(self) -> tuple[float, float]:
        """Its median and spread on the real line. Where coefficients can fit every row, it has no peak."""
        information, residuals = self.unit_cross.fixed_information, self.normal.y - self.eta()[0]
        ridge, mean = self._penalty(information.diagonal() / self.sigma**2)
        prior = np.diag(ridge)
        strengths, vectors = eigh(information, information / self.sigma**2 + prior)
        score, pull = (
            residuals @ self.rows.fixed @ vectors,
            (mean - self.values[self.linear]) @ prior @ vectors,
        )
        of_prior = np.einsum("ak,ak->k", vectors, prior @ vectors)

        def log_density(latent: FloatArray) -> FloatArray:
            weights = constrain(latent, self.sigma_prior) ** -2.0
            precisions = of_prior + np.outer(weights, np.maximum(strengths, 0))
            gains = (pull + np.outer(weights, score)) ** 2 / precisions - np.log(precisions)
            misfit = weights * (residuals @ residuals + self.normal.leftover)
            twice = self.normal.count * np.log(weights) - misfit + gains.sum(axis=1)
            return np.nan_to_num(twice / 2 + latent_log_prior(latent, self.sigma_prior), nan=-np.inf)

        centre, slope, bend = latent_map(log_density, self.values[-1])
        return centre + bend * np.log(0.5), abs(slope + bend)

    def update_scalars(self) -> None:
        if self.integrates:
            self.values[-1] = self._marginal_sigma()[0]
            return
        squares = np.sum((self.normal.y - self.eta()[0]) ** 2) + self.normal.leftover + self.variance.sum()
        squares += min(self._spent(), self.normal.count / 2) * self.sigma**2
        sigma = under_prior(np.sqrt(squares / self.normal.count), self.normal.count, self.sigma_prior)
        self.values[-1] = unconstrain(sigma, self.sigma_prior)

    def curvature(self) -> tuple[FloatArray, FloatArray, tuple[FloatArray, ...]]:
        n_rows, weight = self.design.size, self.sigma**-2
        residual_df = max(self.normal.count - weight * self.variance.sum() - self._spent(), 1)
        if self.integrates:
            residual_df = self._marginal_sigma()[1] ** -2 / 2
        score = np.column_stack([weight * (self.normal.y - self.eta()[0]), np.zeros(n_rows)])
        of_sigma = 0 if self.sigma_prior.is_constant else 2 * residual_df / n_rows
        information = np.broadcast_to(np.diag([weight, of_sigma]), (n_rows, 2, 2))
        return score, information, tuple(np.ones(effects.shape) for effects in self.effects)


class GeneralEstimator(Estimator):
    """For any model, by damped Newton steps on its expected log density."""

    usual_rounds = most_rounds = 25

    def __init__(
        self, model: Model, population: Population, design: RowDesign, values: FloatArray, scales: FloatArray
    ) -> None:
        super().__init__(model, population, design, values, scales)
        self.likelihood = RowLikelihood(model, population)
        self.gain = np.inf

    def point(self) -> Point:
        # The cap keeps the averaging inside the support, and the first rounds from running away.
        variance = np.minimum(self.variance, 4 * self.scales[: len(self.variance), None] ** 2)
        # A diffusion's density plunges as ndt nears the fastest time, which would swamp an average over ndt.
        for response in self.model.responses:
            if response.observations.decisions is not None:
                variance[[at for dpar, at in response.predictors.items() if dpar.startswith("ndt")]] = 0
        return Point(self.eta(), variance, self.values[self.linear.stop :], self.residuals)

    def _units(self) -> FloatArray:
        """For finite differences. One wild response can make the first guess far coarser than the noise."""
        units, population = self.scales.copy(), self.population
        for mean, at in population.noise_places(self.model).items():
            noise = constrain(self.values[population.n_linear + at], population.scalar_priors[at])
            units[mean] = min(units[mean], 10 * float(noise))
        return units

    def has_settled(self) -> bool:
        return self.gain < 0.5

    def weighted_response(self) -> tuple[CrossProducts, FloatArray]:
        point, inputs = self.point(), np.arange(self.likelihood.n_predictors)
        score, information = self.likelihood.derivatives(point, inputs, self._units(), crossed=False)
        weights = working_weights(information, score)
        return self.rows.cross(weights.ravel()), (weights * (point.eta - self.offsets) + score.T).ravel()

    def move(
        self, coefficients: FloatArray, effects: list[FloatArray], ridge: FloatArray, mean: FloatArray
    ) -> None:
        self.step_towards(coefficients, effects, ridge, mean, STEP_LENGTHS)

    def step_towards(
        self,
        coefficients: FloatArray,
        effects: list[FloatArray],
        ridge: FloatArray,
        mean: FloatArray,
        lengths: tuple[float, ...],
    ) -> None:
        """By the first of these shares of the way that loses nothing."""
        old_coefficients, old_effects = self.values[self.linear].copy(), self.effects
        before = self._objective(ridge, mean)
        for length in (*lengths, 0.0):
            self.values[self.linear] = old_coefficients + length * (coefficients - old_coefficients)
            self.effects = [old + length * (new - old) for old, new in zip(old_effects, effects, strict=True)]
            self.gain = self._objective(ridge, mean) - before
            if self.gain >= 0:
                return

    def _objective(self, ridge: FloatArray, mean: FloatArray) -> float:
        penalty = ridge @ (self.values[self.linear] - mean) ** 2
        for places, theta in zip(self.population.scaled_places, self.hyperparameters, strict=True):
            penalty += self.values[places] @ theta.precision @ self.values[places]
        for effects, covariance in zip(self.effects, self.covariances, strict=True):
            penalty += np.trace(np.linalg.solve(covariance, effects.T @ effects))
        return float(
            self.likelihood.at(self.point(), np.zeros((1, self.likelihood.n_inputs))).sum() - penalty / 2
        )

    def update_scalars(self) -> None:
        """One Newton step on the scalars and the intercepts together, since they are often confounded."""
        if isinstance(own := self.model.residuals, Copula):
            self.residuals = improved_correlations(own.correlation, self.likelihood, self.point())
        elif "rescor" in self.residuals:
            self._update_rescor()
        n_predictors, priors = self.likelihood.n_predictors, self.population.scalar_priors
        if not priors:
            return
        movable = {
            p: at
            for p, at in self.population.intercepts.items()
            if not is_bounded(self.population.priors[at])
        }
        intercepts = list(movable.values())
        inputs = np.array([*movable, *range(n_predictors, self.likelihood.n_inputs)])
        places = np.array([*intercepts, *range(self.linear.stop, self.population.size)])
        point, ridge = self.point(), self.prior_precision()[intercepts]
        distance = self.values[intercepts] - self.prior_mean[intercepts]
        score, information = self.total_derivatives(point, inputs[: len(movable)])
        slope, bend = latent_prior_slopes(point.scalars, priors)
        hessian = positive_definite(information + np.diag(np.r_[ridge, bend]))
        step = np.linalg.solve(hessian, score + np.r_[-ridge * distance, slope])
        step /= max(1, np.abs(step / self.scales[inputs]).max() / 1.5)

        steps = np.outer((*STEP_LENGTHS, 0.0), step)
        total = self.likelihood.at(point, steps @ np.eye(self.likelihood.n_inputs)[inputs]).sum(axis=1)
        total -= (distance + steps[:, : len(movable)]) ** 2 @ ridge / 2
        for prior, tried in zip(priors, (point.scalars + steps[:, len(movable) :]).T, strict=True):
            total += latent_log_prior(tried, prior)
        if np.isfinite(total).any():
            self.values[places] += steps[np.nanargmax(total)]

    def row_derivatives(self, point: Point, predictors: IntArray) -> tuple[FloatArray, FloatArray]:
        """In these predictors, and then the scalars."""
        scalars = np.arange(self.likelihood.n_predictors, self.likelihood.n_inputs)
        return self.likelihood.derivatives(point, np.r_[predictors, scalars], self._units())

    def total_derivatives(self, point: Point, predictors: IntArray) -> tuple[FloatArray, FloatArray]:
        score, information = self.row_derivatives(point, predictors)
        return score.sum(axis=0), information.sum(axis=0)

    def _update_rescor(self) -> None:
        responses, point = self.model.responses, self.point()
        means = [response.predictors["mu"] for response in responses]
        fitted = [r.family.link().inverse(point.eta[mean]) for r, mean in zip(responses, means, strict=True)]
        residuals = np.array([response.observations.y for response in responses]) - fitted
        weights, variances = self.model.row_weights(0), point.variance[means]
        weights = np.ones(len(variances.T)) if weights is None else weights
        if responses[0].family.distribution.has_heavy_tails:
            weights = weights * _student_weights(residuals, weights)
        covariance = (weights * residuals) @ residuals.T + np.diag(variances @ weights)
        sds = np.sqrt(covariance.diagonal())
        self.residuals = {"rescor": 0.98 * covariance / np.outer(sds, sds) + 0.02 * np.eye(len(sds))}

    def curvature(self) -> tuple[FloatArray, FloatArray, tuple[FloatArray, ...]]:
        point = self.point()
        score, information = self.row_derivatives(point, np.arange(self.likelihood.n_predictors))
        central, (first, *others) = replace(point, variance=0 * point.variance), self.model.responses
        wall = first.family.distribution.wall
        # The curvature in a level's ndt hangs on its one fastest response, and changes within an SD.
        if (
            not others
            and len(wall) == 1
            and wall[0] in first.predictors
            and first.observations.has_only("weights")
        ):
            information = self.likelihood.expected_information(central, self._units())
        return score, information, self._level_weights(central)

    def _level_weights(self, point: Point) -> tuple[FloatArray, ...]:
        """Weigh down a level whose rows all gain from an endless move, as when they are all successes."""
        level_weights = tuple(np.ones(effects.shape) for effects in self.effects)
        for predictor in {p for block in self.model.blocks for p in block.predictors}:
            far = FAR * self.scales[predictor] * np.eye(self.likelihood.n_inputs)[predictor]
            here, up, down = self.likelihood.at(point, np.outer((0, 1, -1), far))
            resists = np.column_stack([up < here, down < here]).astype(float)
            for block, rows, weights in zip(
                self.model.blocks, self.design.effects, level_weights, strict=True
            ):
                if not block.is_simple:
                    continue
                is_peaked = level_sums(rows.index, resists, rows.n_levels).all(axis=1)
                weights[:, columns_of(block.predictors, predictor)] = np.where(is_peaked, 1, ONE_SIDED)[
                    :, None
                ]
        return level_weights


def working_weights(information: FloatArray, score: FloatArray) -> FloatArray:
    """Inputs x rows, none negative."""
    weights = information.diagonal(axis1=1, axis2=2).T
    least = 1e-3 * np.abs(weights).mean(axis=1, keepdims=True)
    # A far outlier is flat. With more weight than its slope calls for, it would stall each step.
    return np.where(weights <= 0, np.minimum(score.T**2, least), np.maximum(weights, least))


def _student_weights(residuals: FloatArray, counts: FloatArray, nu: float = 4.0) -> FloatArray:
    """EM's weights, (nu + k) / (nu + r' S^-1 r), or one wild row would decide the correlations."""
    scatter = np.diag(np.median(residuals**2, axis=1))
    for _ in range(5):
        distances = np.sum(residuals * np.linalg.lstsq(scatter, residuals)[0], axis=0)
        weights = (nu + len(residuals)) / (nu + distances)
        scatter = (counts * weights * residuals) @ residuals.T / counts.sum()
    return np.asarray(weights)
