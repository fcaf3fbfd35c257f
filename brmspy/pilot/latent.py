"""The pilot of a model with `me()` or `mi()`, which is run on a model of known values that resembles it.

That model has each true value at its mean given the measurements, as in regression calibration, and what
is left of its variance as a known error of the responses.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design.encoded import PredictorDesign
from brmspy.model import Model, rebind
from brmspy.model.latent import (
    entangled,
    filled,
    given_measurements,
    is_normal,
    measurements,
    moves_on_logs,
    products_of,
    with_observations,
)
from brmspy.model.names import predictor_tag
from brmspy.pilot.estimate import STEP_LENGTHS, GeneralEstimator
from brmspy.pilot.problem import Problem
from brmspy.priors import Density
from brmspy.priors.density import inside, is_bounded, log_slope, unconstrain

ROUNDS = 6
LEAST_SHARE = 0.1
"""Of a measurement's variance, that which is taken to be the true values'."""
INCOMPLETE = 0.05
"""The weight of a row that lacks one of several correlated responses."""


class Evidence(NamedTuple):
    """A predictor's likelihood in each row, as a normal curve."""

    mean: FloatArray
    root: FloatArray
    """Of the precision."""


@dataclass(frozen=True, eq=False)
class LatentPilot:
    centre: FloatArray
    scale: FloatArray
    """Of each set's means and then its SDs, on the real line."""
    evidence: Mapping[int, Evidence]
    """By predictor."""


def is_sampled(model: Model) -> list[int]:
    """The variables that a program holds."""
    latent = model.design.latent
    found = [k for k in entangled(model) if latent[k].group or latent[k].is_unknown.any()]
    return [] if model.sample_prior == "only" else found


class Calibration:
    def __init__(self, model: Model) -> None:
        self.model, latent = model, model.design.latent
        self.values = [each.value for each in latent]
        self.variances = [np.zeros(model.n_rows) for _ in latent]
        self.slopes: dict[tuple[int, str], float] = {}
        maps = [pair for number in range(len(model.noisy)) for pair in self._measure(number)]
        zero = np.zeros(model.n_rows)
        self.evidence = dict.fromkeys(range(len(model.predictors)), Evidence(zero, zero))
        with suppress(np.linalg.LinAlgError, ValueError):
            self._fit()
        centre, scale = np.reshape(maps, (-1, 2)).T
        self.pilot = LatentPilot(centre, scale, self.evidence)

    def _measure(self, number: int) -> list[tuple[float, float]]:
        """By moments. Gives the centre and the scale of each mean, and of each SD."""
        noisy = self.model.noisy[number]
        members = [self.model.design.latent[k] for k in noisy.members]
        values, noise = measurements(members)
        errors, size = np.median(noise**2, axis=0), len(values)
        weights = 1 / (values.var(axis=0) + noise**2)
        mean = np.average(values, 0, weights)
        excess = np.average((values - mean) ** 2 - noise**2, 0, weights**2)
        sds = np.sqrt(np.maximum(excess, LEAST_SHARE * errors))
        shared = np.cov(values.T, ddof=0) / np.outer(sds, sds) if noisy.correlation else 0.0
        correlation = np.where(np.eye(len(sds)), 1.0, np.clip(shared, -0.9, 0.9) / max(len(sds) - 1.5, 1))
        true, variance = given_measurements(mean, correlation * np.outer(sds, sds), values, noise)
        for j, (k, each) in enumerate(zip(noisy.members, members, strict=True)):
            units = each.slot if each.group else slice(None)
            self.values[k], self.variances[k] = true[units, j], np.abs(variance[units, j, j])
        totals = sds**2 + errors
        estimates = np.r_[mean, sds], np.r_[np.sqrt(totals / size), totals / sds / np.sqrt(2 * size)]
        priors = (each.prior for each in (*noisy.means, *noisy.sds))
        return list(map(_on_real_line, *estimates, priors))

    def _fit(self) -> None:
        model, problem = self.model, Problem(self.stand_in(), keeps_rows=True)
        pilot = problem.estimator()
        assert isinstance(pilot, GeneralEstimator)
        pilot.most_rounds = ROUNDS
        estimate, eta = pilot.run(), pilot.eta()
        for at, predictor in enumerate(model.predictors):
            own = estimate.values[problem.population.of_key[f"b_{predictor_tag(model, at)}"]]
            self.slopes |= {(at, coef): b for coef, b in zip(predictor.design.coefs, own, strict=True)}
        own_rows = {}
        for k in is_sampled(model):
            if (position := (each := model.design.latent[k]).response) is not None:
                at = model.responses[position].predictors["mu"]
                information = np.abs(estimate.information[~each.is_absent, at, at]).mean()
                variance = max(
                    1 / information - np.median(each.noise[~each.is_absent]) ** 2, LEAST_SHARE / information
                )
                trust = np.where(each.is_unknown, 1 / (1 + each.noise**2 / variance), 1.0)
                on_logs = moves_on_logs(model, k)
                start = np.log(each.value) if on_logs else each.value
                guess = trust * start + (1 - trust) * eta[at]
                if np.isfinite(guess + variance).all():
                    self.values[k] = np.exp(guess) if on_logs else guess
                    self.variances[k] = (1 - trust) * variance * (self.values[k] ** 2 if on_logs else 1)
                    own_rows[at] = each.is_unknown, Evidence(start, np.asarray(variance**-0.5))
        for k, each in enumerate(model.design.latent):
            if each.source is not None:
                self.values[k] = self.values[each.source][each.source_row]
        for at in {at for at, _ in products_of(model)} | own_rows.keys():
            predictor = model.predictors[at]
            if (
                not (predictor.dpar == "mu" and is_normal(model.responses[predictor.response]))
                or model.has_curves
            ):
                found = self._evidence(pilot, at)
                if at in own_rows:
                    found = Evidence(
                        *(
                            np.where(own_rows[at][0], *pair)
                            for pair in zip(own_rows[at][1], found, strict=True)
                        )
                    )
                self.evidence[at] = Evidence(
                    *(np.where(np.isfinite(sum(found)), each, 0.0) for each in found)
                )

    def _evidence(self, pilot: GeneralEstimator, at: int) -> Evidence:
        """Where the row's own true values would put the predictor."""
        point = replace(pilot.point(), variance=np.zeros(pilot.offsets.shape))
        start, variance = point.eta[at].copy(), self._variance(at)
        for _ in STEP_LENGTHS:
            score, information = (
                x.ravel() for x in pilot.likelihood.derivatives(point, np.array([at]), pilot.scales)
            )
            information = np.maximum(information, (score != 0) * LEAST_SHARE * np.abs(information).mean())
            found = Evidence(point.eta[at] + score / information, np.sqrt(information))
            step = (variance * score + start - point.eta[at]) / (1 + variance * information)
            point.eta[at] += np.clip(step, -np.sqrt(variance), np.sqrt(variance))
        return found

    def _variance(self, position: int) -> FloatArray:
        """Of a predictor, from the true values' own."""
        slopes = [np.zeros(self.model.n_rows) for _ in self.values]
        for product in self.model.predictors[position].design.products:
            slope = 0.0 if product.group else self.slopes.get((position, product.coef), 0.0)
            for k in product.variables:
                slopes[k] += (
                    slope * product.multiplier * prod(self.values[j] for j in product.variables if j != k)
                )
        return np.sum([slope**2 * each for slope, each in zip(slopes, self.variances, strict=True)], axis=0)

    def _known(self, design: PredictorDesign) -> PredictorDesign:
        matrix, groups = (
            design.matrix.copy(),
            [replace(each, matrix=each.matrix.copy()) for each in design.groups],
        )
        for product in design.products:
            column = product.multiplier * prod(self.values[k] for k in product.variables)
            for term in groups:
                if term.group == product.group and product.coef in term.coefs:
                    term.matrix[:, term.coefs.index(product.coef)] = column
            if not product.group:
                matrix[:, design.coefs.index(product.coef)] = column
        return replace(design, matrix=matrix, groups=tuple(groups), products=())

    def stand_in(self) -> Model:
        model, changed = filled(self.model), {}
        own = {each.response: each for each in model.design.latent}
        is_whole = ~np.any([each.is_missing for each in model.design.latent], axis=0)
        for at, response in enumerate(model.responses):
            seen, variance = response.observations, self._variance(response.predictors.get("mu", 0))
            variance += np.where(own[at].is_missing, 0.0, own[at].noise ** 2) if at in own else 0.0
            if response.family.noise == "sigma" and variance.any():
                adds = seen.se is None or seen.se_adds_to_sigma
                seen = replace(
                    seen,
                    se=np.hypot(np.sqrt(variance), 0.0 if seen.se is None else seen.se),
                    se_adds_to_sigma=adds,
                )
            if not (model.residuals.has_independent_responses or is_whole.all()):
                seen = replace(seen, weights=np.where(is_whole, 1.0, INCOMPLETE))
            changed[at] = seen
        design = with_observations(model, changed).design
        responses = tuple(
            replace(
                each,
                predictors={name: self._known(x) for name, x in each.predictors.items()},
                nlpars={name: self._known(x) for name, x in each.nlpars.items()},
            )
            for each in design.responses
        )
        return replace(rebind(model, replace(design, responses=responses, latent=())), noisy=())


def _on_real_line(estimate: float, error: float, prior: Density) -> tuple[float, float]:
    if prior.is_constant:
        return 0.0, 1.0
    mean, precision = prior.normal_approximation()
    precision = precision if prior.name == "normal" else 0.0
    variance = 1 / (error**-2 + precision)
    centre = unconstrain(inside(variance * (estimate / error**2 + precision * mean), prior, error), prior)
    scale = float(np.sqrt(variance) / np.exp(log_slope(centre, prior)))
    return float(centre), min(scale, 1.0) if is_bounded(prior) else scale
