"""A Markov field in the pilot, and its coordinates, (23). Every step is sparse, or has a few dense columns.

The data on each area are a normal curve with information `h` and score `g`. With the independent part
integrated out they are divided by `1 + a² h`, and the field's precision is `P = Q + b² diag(h)`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import linalg, sparse

from brmspy.arrays import FloatArray, IntArray
from brmspy.model import Model
from brmspy.model.names import markov_fields
from brmspy.parameters.neighbours import FieldShape, MarkovField, Neighbours, sparse_factor
from brmspy.pilot.covariances import latent_map, missing_curvature
from brmspy.pilot.curvature import positive_definite
from brmspy.pilot.population import Population
from brmspy.pilot.rows import level_sums
from brmspy.priors import Density
from brmspy.priors.density import constrain, inside, is_bounded, latent_log_prior, unconstrain

ALL_SMOOTH, SMOOTH = 100, 24
"""A map of up to so many areas has all its patterns whitened one by one; a larger, its smoothest few."""
KRYLOV = 4
JITTER = 1e-8
"""Keeps `P` invertible in a region without data."""
STEP, LONGEST_STEP = 0.02, 1.0
"""Of the hyperparameters on the real line: for finite differences, and in one round."""
_PROBES = np.array([-8, -5, -3, -1.5, -0.6, 0, 0.6, 1.5, 3, 5, 8])


@dataclass(frozen=True, eq=False)
class AreaEvidence:
    """The log-likelihood as a normal curve in the areas' effects, and in a move of some coefficients."""

    information: FloatArray
    score: FloatArray
    """With the areas' effects at zero."""
    coupling: FloatArray
    """Areas x coefficients."""
    fixed_information: FloatArray
    fixed_score: FloatArray


class FieldPosterior:
    """Given the hyperparameters, and under the constraints."""

    def __init__(
        self, neighbours: Neighbours, constraints: FloatArray, shape: FieldShape, information: FloatArray
    ) -> None:
        self.b, self.a, self.dependence = (float(each[0]) for each in shape)
        self.widening = 1 + self.a**2 * information
        self.information, self.constraints = information / self.widening, constraints
        diagonal = self.b**2 * self.information + JITTER * neighbours.degrees
        self.precision = neighbours.precision(self.dependence) + sparse.diags_array(diagonal)
        self._factor, log_determinant = sparse_factor(self.precision)
        self._along = self._factor.solve(constraints)
        self._across = constraints.T @ self._along
        self.log_determinant = (
            log_determinant + np.linalg.slogdet(self._across)[1] + np.log(self.widening).sum()
        )

    def solve(self, right: FloatArray) -> FloatArray:
        """`P^-1` times columns, within the constraints."""
        free = self._factor.solve(right)
        free -= self._along @ np.linalg.solve(self._across, self.constraints.T @ free)
        return free - self.constraints @ (self.constraints.T @ free)

    def response(self, scores: FloatArray) -> FloatArray:
        """The areas' whole effects that each column of scores gives."""
        reduced = scores / self.widening[:, None]
        return self.a**2 * reduced + self.b**2 * self.solve(reduced) / self.widening[:, None]


@dataclass(frozen=True, eq=False)
class Field:
    """Where the pilot has one field."""

    declared: MarkovField
    predictor: int
    area: IntArray
    """Of each row."""
    intercept: int | None
    """The place of its predictor's, if that is free to move."""
    latent: FloatArray
    """The hyperparameters, on the real line."""
    effects: FloatArray
    variances: FloatArray

    @property
    def priors(self) -> list[Density]:
        return [each.parameters[0].prior for each in self.declared.given]

    @property
    def absorber(self) -> int | None:
        """The place of an intercept that takes up a proper field's mean, which is then held at zero here."""
        own = self.declared.neighbours
        return None if own.is_intrinsic or len(own.islands) else self.intercept

    @cached_property
    def constraints(self) -> FloatArray:
        own = self.declared.neighbours
        return (
            own.constraints if self.absorber is None else own.degrees[:, None] / np.linalg.norm(own.degrees)
        )

    def posterior(self, information: FloatArray, latent: FloatArray | None = None) -> FieldPosterior:
        values = map(constrain, (self.latent if latent is None else latent)[:, None], self.priors)
        own = self.declared.neighbours
        return FieldPosterior(own, self.constraints, FieldShape.of(own.kind, *values), information)

    def evidence(
        self,
        weights: FloatArray,
        scores: FloatArray,
        columns: FloatArray,
        ridge: FloatArray,
        distance: FloatArray,
    ) -> AreaEvidence:
        """From the rows, and the coefficients' precisions and distances from their priors' means."""
        size, weights = self.declared.size, np.maximum(weights, 0)
        information, slope = level_sums(self.area, np.column_stack([weights, scores]), size).T
        information += missing_curvature(information, slope)
        weighted = columns * weights[:, None]
        coupling = level_sums(self.area, weighted, size)
        fixed_score = scores @ columns + self.effects @ coupling - ridge * distance
        fixed = columns.T @ weighted + np.diag(ridge)
        return AreaEvidence(information, slope + information * self.effects, coupling, fixed, fixed_score)

    def _fit(self, evidence: AreaEvidence, latent: FloatArray) -> tuple[float, FloatArray]:
        """The log-likelihood with effects and coefficients integrated out; and the effects' mean."""
        own, posterior = self.declared.neighbours, self.posterior(evidence.information, latent)
        responses = posterior.response(np.column_stack([evidence.score, evidence.coupling]))
        information = positive_definite(evidence.fixed_information - evidence.coupling.T @ responses[:, 1:])
        score = evidence.fixed_score - evidence.coupling.T @ responses[:, 0]
        move = np.linalg.solve(information, score)
        twice = evidence.score @ responses[:, 0] + score @ move
        twice -= posterior.log_determinant + np.linalg.slogdet(information)[1]
        twice -= np.log1p(-posterior.dependence) if self.absorber is not None else 0
        height = own.log_normaliser(np.array([posterior.dependence]))[0] + twice / 2
        return float(height), responses[:, 0] - responses[:, 1:] @ move

    def _slopes(self, evidence: AreaEvidence) -> tuple[FloatArray, FloatArray]:
        """The gradient of the hyperparameters' log posterior, and its curvature."""

        def height(move: FloatArray) -> float:
            priors = map(latent_log_prior, self.latent + move, self.priors)
            return self._fit(evidence, self.latent + move)[0] + float(sum(priors))

        axes = STEP * np.eye(len(self.latent))
        centre, up, down = (
            height(0 * axes[0]),
            np.array([*map(height, axes)]),
            np.array([*map(height, -axes)]),
        )
        bends = np.diag(2 * centre - up - down)
        for i, j in combinations(range(len(axes)), 2):
            bends[i, j] = bends[j, i] = up[i] + up[j] - centre - height(axes[i] + axes[j])
        return (up - down) / (2 * STEP), positive_definite(bends / STEP**2) + 0.1 * np.eye(len(axes))

    def improved(self, evidence: AreaEvidence, reach: float) -> Field:
        """One Newton step, in which no effect moves further than `reach`."""
        gradient, curvature = self._slopes(evidence)
        step = np.linalg.solve(curvature, gradient)
        latent = self.latent + step / max(1, np.abs(step).max() / LONGEST_STEP)
        effects = self.effects + np.clip(self._fit(evidence, latent)[1] - self.effects, -reach, reach)
        # The variances given the neighbours, scaled so that Σ h v is the slope of the determinant in log h.
        here, moved = (self.posterior(evidence.information * np.exp(x), latent) for x in (0, 1e-3))
        variances = (here.a**2 + here.b**2 / here.precision.diagonal() / here.widening) / here.widening
        spent = (moved.log_determinant - here.log_determinant) / 1e-3
        variances *= max(spent, 0) / max(float(evidence.information @ variances), 1e-12)
        return replace(self, latent=latent, effects=effects, variances=variances)

    def sd_maps(self, evidence: AreaEvidence) -> FloatArray:
        """The three numbers of (6) for each hyperparameter, from a few heights of its profile."""
        from scipy.interpolate import PchipInterpolator

        covariance, maps = np.linalg.inv(self._slopes(evidence)[1]), []
        for k, prior in enumerate(self.priors):
            ridge = covariance[k] / covariance[k, k]
            probes = _PROBES * min(covariance[k, k] ** 0.5, 1)
            points = self.latent + np.outer(probes, np.where(np.abs(ridge) <= 1, ridge, np.sign(ridge)))
            heights = [
                self._fit(evidence, point)[0]
                + sum(
                    latent_log_prior(x, other)
                    for j, (x, other) in enumerate(zip(point, self.priors, strict=True))
                    if j != k
                )
                for point in points
            ]
            curve = PchipInterpolator(points[:, k], heights)

            def log_density(
                grid: FloatArray, curve: PchipInterpolator = curve, prior: Density = prior
            ) -> FloatArray:
                heights = curve(grid.clip(*curve.x[[0, -1]])) + latent_log_prior(grid, prior)
                return np.asarray(np.nan_to_num(heights, neginf=-1e300))

            maps.append([0.0, 1.0, 0.0] if prior.is_constant else latent_map(log_density, self.latent[k]))
        return np.array(maps)


def first_fields(model: Model, population: Population, scales: FloatArray) -> Iterator[Field]:
    for position, field, areas in markov_fields(model):
        guesses = zip(
            (scales[position] / 2, 0.5), (each.parameters[0].prior for each in field.given), strict=False
        )
        latent = [0.0 if p.is_constant else unconstrain(inside(x, p, 0.1 * x), p) for x, p in guesses]
        intercept, zeros = population.intercepts.get(position), np.zeros(field.size)
        is_free = intercept is not None and not is_bounded(population.priors[intercept])
        yield Field(field, position, areas, intercept if is_free else None, np.array(latent), zeros, zeros)


@dataclass(frozen=True, eq=False)
class FieldCoordinates:
    """The numbers of (23), under the names that the template gives them."""

    data: dict[str, FloatArray | float]
    sd_maps: FloatArray
    log_determinant: float


def field_coordinates(
    field: Field, evidence: AreaEvidence, scores: FloatArray, noise: FloatArray, absorber_prior: FloatArray
) -> FieldCoordinates:
    """`scores` is areas x (one, the population), which times `(1, -β)` gives `g`."""
    own, posterior, constraints = (
        field.declared.neighbours,
        field.posterior(evidence.information),
        field.constraints,
    )
    precision, reduced = posterior.precision, scores / posterior.widening[:, None]
    parts = own.structure, sparse.diags_array(own.degrees), sparse.diags_array(posterior.information)
    at_pilot = np.array([posterior.dependence, 1 - posterior.dependence, posterior.b**2])

    score = (evidence.score / posterior.widening)[:, None]
    smooth = _patterns(field, posterior, score)
    smooth = smooth @ linalg.eigh(smooth.T @ (parts[2] @ smooth), smooth.T @ (precision @ smooth))[1]
    spread = precision.diagonal() ** -0.5
    # Orthogonal to these, a spread vector meets the constraints, and is independent of the smooth patterns.
    projection = np.linalg.qr(spread[:, None] * np.hstack([precision @ smooth, constraints]))[0]
    smooth_score = smooth.T @ reduced
    centres = posterior.solve(reduced) - smooth @ smooth_score

    strengths = np.array([np.einsum("nk,nk->k", smooth, part @ smooth) for part in parts]).T
    rest = np.array([part.diagonal() @ spread**2 for part in parts])
    level = constraints if field.absorber is None else np.ones((own.size, 1))
    volume = np.linalg.slogdet(projection.T @ (np.hstack([smooth, level]) / spread[:, None]))[1]
    share = posterior.a**2 * np.sum(posterior.information**2) / max(posterior.information.sum(), 1e-300)
    data: dict[str, FloatArray | float] = {
        "n_smooth": smooth.shape[1],
        "n_held": constraints.shape[1],
        "projection": projection,
        "patterns": np.hstack([spread[:, None] * projection, smooth, centres]),
        "spread": spread,
        "strengths": np.vstack([strengths, rest / (rest @ at_pilot)]),
        "smooth_score": smooth_score,
        "noise": noise,
        **_mean_residual(field, evidence.information, scores, has_noise=not noise[0]),
    }
    if own.kind == "bym2":
        shares = np.array([1 - share, share / max(posterior.a**2, 1e-300)])
        # The mean's slope in a², beyond what one factor on all areas' information accounts for.
        misfit = score - posterior.b**2 * posterior.information[:, None] * posterior.solve(score)
        data["tilt"] = posterior.solve((shares[1] - posterior.information)[:, None] * misfit)[:, 0]
        data |= {
            "tilt_origin": posterior.a**2,
            "noise_shares": shares,
            "area_information": evidence.information,
            "area_score": scores,
        }
    if not own.is_intrinsic:
        data |= {
            "absorber": 1.0 * (np.arange(scores.shape[1] - 1) == field.absorber),
            "absorber_prior": absorber_prior,
        }
    return FieldCoordinates(data, field.sd_maps(evidence), float(np.log(spread).sum() + volume))


def _mean_residual(
    field: Field, information: FloatArray, scores: FloatArray, has_noise: bool
) -> dict[str, FloatArray]:
    """Where the field can fit every row, sigma reaches down to zero, and the intercept's SD with it."""
    fitter, residual = np.zeros(scores.shape[1] - 1), np.zeros(scores.shape[1])
    if has_noise and field.intercept is not None and field.constraints.shape[1] == 1 and information.all():
        residual = field.constraints[:, 0] / information @ scores
        fitter[field.intercept], residual = 1, residual / residual[1 + field.intercept]
    return {"mean_fitter": fitter, "mean_residual": residual}


def _patterns(field: Field, posterior: FieldPosterior, score: FloatArray) -> FloatArray:
    """A basis of those that the prior restrains least, and of those in which the mean moves with `b`."""
    own, constraints = field.declared.neighbours, field.constraints
    if own.size - constraints.shape[1] <= ALL_SMOOTH:
        return np.linalg.qr(constraints, mode="complete")[0][:, constraints.shape[1] :]
    prior = FieldPosterior(own, constraints, FieldShape.of("icar", np.zeros(1)), np.zeros(own.size))
    basis = np.random.default_rng(0).standard_normal((own.size, SMOOTH))
    for _ in range(4):
        basis = np.linalg.qr(prior.solve(own.degrees[:, None] * basis))[0]
    for _ in range(KRYLOV):
        basis = np.linalg.qr(np.hstack([basis, posterior.solve(score)]))[0]
        score = posterior.information[:, None] * basis[:, -1:]
    return np.linalg.qr(np.hstack([constraints, basis]))[0][:, constraints.shape[1] :]
