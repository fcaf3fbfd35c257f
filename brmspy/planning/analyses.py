"""What is done with one simulated data set: a fit, and a decision on each test."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from scipy import special

from brmspy.arrays import FloatArray
from brmspy.criteria.far_nulls import FarNulls
from brmspy.errors import BrmspyError
from brmspy.families.special import log_normal_density
from brmspy.fitting import FitSettings, fit_model
from brmspy.fitting.rounds import MARGIN, Goal
from brmspy.inference.savage_dickey import NoRatio, Ratio, Unresolved, as_line, density_ratio, prior_mass
from brmspy.inference.statements import Statement, labelled_texts, read_statement
from brmspy.likelihood import LinearProblem
from brmspy.likelihood.batches import BatchProblem
from brmspy.likelihood.estimates import Estimates
from brmspy.likelihood.linear import LinearEstimates
from brmspy.likelihood.problems import (
    Problem,
    check_identified,
    likelihood_problem,
    structure_of,
    unsupported_features,
)
from brmspy.model import Draws, Model, check_model, named_draws, quantities
from brmspy.planning.replicates import FAILURES, attempted
from brmspy.planning.truth import typical_points
from brmspy.posterior import Posterior
from brmspy.posterior.convergence import convergence
from brmspy.posterior.uncertainty import t_quantile
from brmspy.pruning.confirmation import MOST_DIVERGENT_SHARE, MOST_RHAT
from brmspy.stan.fast import WARMUP

FINDINGS = ("Estimate", "Est.Error", "lower", "upper", "success")
"""Of each test in one data set."""


def read_tests(model: Model, texts: Any) -> dict[str, Statement]:
    """By label. Names are spelled as for `hypothesis`."""
    found = quantities(model, Draws(typical_points(model, 1), np.zeros(1)), effects=False)
    known = [each.name for each in found if each.name != "lprior"]
    prefixes = sorted({"b_", *(f"{each.class_}_" for each in found if each.is_coefficient)})
    return {label or text: read_statement(text, known, prefixes) for label, text in labelled_texts(texts)}


@dataclass(frozen=True)
class Criterion:
    """What counts as a success. With only `alpha`, an interval that excludes zero, or a one-sided test."""

    alpha: float = 0.05
    rope: Sequence[float] | None = None
    bayes_factor: float | None = None
    width: float | None = None

    def __post_init__(self) -> None:
        given = [name for name in ("rope", "bayes_factor", "width") if getattr(self, name) is not None]
        if len(given) > 1:
            raise BrmspyError(
                f"{' and '.join(given)} are different criteria. Give one, in a call of its own."
            )
        if not is_between(self.alpha, 0, 0.5):
            raise BrmspyError(f"alpha must lie between 0 and 0.5, such as 0.05, not {self.alpha!r}.")
        if self.width is not None and not is_between(self.width, 0, np.inf):
            raise BrmspyError(f"width must be a positive number, not {self.width!r}.")
        if self.bayes_factor is not None and (self.bayes_factor == 1 or not is_between(self.bayes_factor, 0)):
            raise BrmspyError(
                "bayes_factor is the evidence to reach: such as 10 for the effect, or 1 / 10 for its "
                f"absence; not {self.bayes_factor!r}."
            )
        if self.rope is not None:
            ends = list(self.rope) if np.ndim(self.rope) == 1 else []
            if not (len(ends) == 2 and is_between(ends[0], -np.inf) and is_between(ends[1], ends[0])):
                raise BrmspyError(f"rope takes two ascending limits, such as (-0.1, 0.1), not {self.rope!r}.")
            object.__setattr__(self, "rope", tuple(map(float, ends)))

    @property
    def probs(self) -> FloatArray:
        """The limits of the interval, and then those of one-sided tests."""
        return np.array([self.alpha / 2, 1 - self.alpha / 2, self.alpha, 1 - self.alpha])

    def margin(self, sign: str, limits: FloatArray) -> FloatArray:
        """How far the quantiles at `probs`, on the first axis, are on the side of success."""
        lower, upper, above, below = limits
        if self.width is not None:
            return self.width - (upper - lower)
        if self.rope is not None:
            least, most = self.rope
            return {">": lower - most, "<": least - upper}.get(sign, np.minimum(lower - least, most - upper))
        return {">": above, "<": -below}.get(sign, np.maximum(lower, -upper))


def is_between(value: Any, lower: float, upper: float = np.inf) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and lower < float(value) < upper


@dataclass(frozen=True, eq=False)
class Analysis(ABC):
    tests: Sequence[Statement]
    criterion: Criterion

    batch_size: ClassVar[int]

    @abstractmethod
    def check(self, model: Model) -> None:
        """Refuse what would fail on any data from this design."""

    @abstractmethod
    def findings(self, model: Model, seed: int) -> FloatArray:
        """Tests x `FINDINGS`."""


@dataclass(frozen=True, eq=False)
class ByLikelihood(Analysis):
    """Satterthwaite's t for a linear model, and Wald's z for another."""

    reml: bool = True

    batch_size = 100

    def check(self, model: Model) -> None:
        if self.criterion.bayes_factor is not None:
            raise BrmspyError("A likelihood fit has no Bayes factor. Use method='brm'.")
        if features := unsupported_features(model):
            raise BrmspyError(f"A likelihood fit cannot have {' or '.join(features)}. Use method='brm'.")
        names = coefficient_names(model)
        if others := [name for test in self.tests for name in test.names if name not in names]:
            raise BrmspyError(
                f"A likelihood fit tests only coefficients, and not {others[0]}. Use method='brm'."
            )
        check_identified(model, None)

    def findings(self, model: Model, seed: int) -> FloatArray:
        return self.of_problem(likelihood_problem(model), model)

    def of_responses(self, model: Model, responses: Sequence[FloatArray]) -> list[FloatArray | str]:
        """The `findings`, or why there are none, for other responses of a linear model, less its offset."""
        problem, found = likelihood_problem(model), dict[int, FloatArray]()
        assert isinstance(problem, LinearProblem)
        if responses and self.reml and (batch := BatchProblem.of(problem, structure_of(model))):
            with suppress(*FAILURES):  # Each is then fitted alone, and fails alone.
                clear, estimates = batch.fit(np.array(responses))
                values, slopes = self.linearised(model, estimates.coefficients, estimates.covariance)
                judged = self.judged(values, slopes, estimates.covariance, estimates.freedom(slopes))
                found = dict(zip(clear.tolist(), judged, strict=True))

        def alone(y: FloatArray) -> FloatArray:
            return self.of_problem(problem.with_response(y), model)

        return [found[k] if k in found else attempted(partial(alone, y)) for k, y in enumerate(responses)]

    def of_problem(self, problem: Problem, model: Model) -> FloatArray:
        structure = structure_of(model)
        found: Estimates = (
            problem.fit(structure, reml=self.reml)
            if isinstance(problem, LinearProblem)
            else problem.fit(structure)
        )
        if found.separating_columns:
            raise BrmspyError(
                "The predictors separate the outcomes, so a coefficient has no finite estimate."
            )
        if not found.converged:
            raise BrmspyError("The search for the maximum of the likelihood did not converge.")
        values, slopes = self.linearised(model, found.coefficients[None], found.covariance[None])
        if found.identification.affects_each(slopes[0]).any():
            raise BrmspyError("The design cannot identify a variance on which the test's error rests.")
        freedom = found.satterthwaite.freedom(slopes[0]) if isinstance(found, LinearEstimates) else np.inf
        return self.judged(values, slopes, found.covariance[None], np.broadcast_to(freedom, values.shape))[0]

    def linearised(
        self, model: Model, coefficients: FloatArray, covariances: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Data sets x tests of values; and x coefficients, their derivatives."""
        count = coefficients.shape[1]
        steps = 1e-3 * np.sqrt(covariances.diagonal(axis1=1, axis2=2))
        moves = np.vstack([np.zeros(count), np.eye(count), -np.eye(count)])
        points = coefficients + moves[:, None] * steps
        named = dict(zip(coefficient_names(model), np.moveaxis(points, -1, 0), strict=True))
        values = np.stack([_values_of(test, named) for test in self.tests], axis=-1)
        changes = np.moveaxis(values[1 : count + 1] - values[count + 1 :], 0, -1)
        return values[0], changes / (2 * steps[:, None])

    def judged(
        self, values: FloatArray, slopes: FloatArray, covariances: FloatArray, freedom: FloatArray
    ) -> FloatArray:
        """Data sets x tests x `FINDINGS`."""
        errors = np.sqrt(np.sum(slopes @ covariances * slopes, axis=-1))
        limits = np.array([values + errors * t_quantile(freedom, prob) for prob in self.criterion.probs])
        if not np.isfinite(limits).all():
            raise BrmspyError("The test has no finite interval.")
        margins = [self.criterion.margin(test.sign, limits[..., k]) for k, test in enumerate(self.tests)]
        return np.stack([values, errors, *limits[:2], np.transpose(margins) > 0], axis=-1)


def coefficient_names(model: Model) -> list[str]:
    return [each.name for each in model.predictors[0].coefficients]


def _values_of(test: Statement, named: Mapping[str, FloatArray]) -> FloatArray:
    if lost := [name for name in test.names if name not in named]:
        raise BrmspyError(f"The model of these data has no {lost[0]}.")
    return test.draws(named)


FIRST_DRAWS, DECISIVE_DRAWS, MOST_DRAWS = 200, 2000, 4000
"""In each chain; then over all. A decision that is still open at the second is a toss-up in any fit."""
LEAST_ESS, CLEAR_ERRORS, MOST_DOUBT = 100, 2.0, 2.0
CLEAR_LOG_RATIO = 3.0
"""By which the normal approximation to a Bayes factor may be out, where zero lies beyond the draws."""


@dataclass(frozen=True, eq=False)
class BySampling(Analysis):
    """Sampling goes on only while more draws could change a decision."""

    batch_size = 4

    def check(self, model: Model) -> None:
        check_model(model)
        for test in self.tests if self.criterion.bayes_factor else ():
            if test.sign in ("<", ">"):
                raise BrmspyError(f"A Bayes factor tests an equality, and not {test.label}. Write 'x = 0'.")
            try:
                prior_mass(model, test, np.array([-1.0, 0.0, 1.0]), np.random.default_rng(0))
            except NoRatio as reason:
                raise BrmspyError(f"{test.label} has no Bayes factor, because {reason}.") from None

    def findings(self, model: Model, seed: int) -> FloatArray:
        posterior = sound_posterior(model, seed, self._series, self._shortage)
        rows = []
        for test, series in zip(self.tests, self._series(posterior), strict=True):
            draws = series.ravel()
            limits = self._limits(draws)
            margin = (
                self._evidence(posterior, test, draws, is_final=True)[0]
                if self.criterion.bayes_factor
                else self.criterion.margin(test.sign, limits)
            )
            rows.append([draws.mean(), draws.std(ddof=1), *limits[:2], margin > 0])
        return np.array(rows, dtype=float)

    def _limits(self, draws: FloatArray) -> FloatArray:
        """From few draws, NumPy's usual quantiles give too short an interval."""
        return np.quantile(draws, self.criterion.probs, method="median_unbiased")

    def _series(self, posterior: Posterior) -> FloatArray:
        """Tests x chains x draws."""
        named = named_draws(posterior.model, posterior.draws, effects=False)
        return np.array([posterior.by_chain(_values_of(test, named)) for test in self.tests])

    def _shortage(self, posterior: Posterior) -> float:
        series, criterion = self._series(posterior), self.criterion
        measures, needs = convergence(series), [0.0]
        # A normal quantile's error is sqrt(p (1 - p) / ESS) over the density there.
        tail = criterion.alpha / 2
        spread = math.sqrt(tail * (1 - tail)) / np.exp(log_normal_density(special.ndtri(tail)))
        left = DECISIVE_DRAWS / (MARGIN * posterior.n_draws)
        for test, own, rhat, ess in zip(
            self.tests, series, measures.rhat, np.fmin(*measures[1:]), strict=True
        ):
            if criterion.bayes_factor:
                margin, error = self._evidence(posterior, test, own.ravel(), is_final=False)
            else:
                margin = float(criterion.margin(test.sign, self._limits(own)))
                error = spread * own.std() * np.sqrt((2 if criterion.width else 1) / ess)
            doubt = (CLEAR_ERRORS * error / max(abs(margin), 1e-100)) ** 2
            doubt = np.inf if rhat > MOST_RHAT else doubt  # A short chain's is often high by chance.
            needs += [LEAST_ESS / ess, min(doubt, MOST_DOUBT, left)]
        return float(np.fmax.reduce(needs))

    def _evidence(
        self, posterior: Posterior, test: Statement, draws: FloatArray, is_final: bool
    ) -> tuple[float, float]:
        """By how much the log Bayes factor passes its threshold, and the error of that."""
        rng, seed = np.random.default_rng(posterior.sampler.seed), posterior.sampler.seed
        mass, threshold = partial(prior_mass, posterior.model, test, rng=rng), self.criterion.bayes_factor
        assert threshold is not None
        try:
            try:
                ratio = density_ratio(draws, mass)
            except Unresolved:
                sd = draws.std()
                height = log_normal_density(draws.mean() / sd) - math.log(sd)
                prior = mass(np.array([-0.1, 0, 0.1]) * sd).sum() / (0.2 * sd)
                ratio = Ratio(float(height - np.log(prior)), CLEAR_LOG_RATIO / CLEAR_ERRORS)
                if is_final and abs(ratio.log + math.log(threshold)) < CLEAR_LOG_RATIO:
                    if (line := as_line(posterior.model, test, rng)) is None:
                        raise
                    ratio = FarNulls(posterior, seed)(line, mass)
        except NoRatio as reason:
            raise BrmspyError(f"{test.label} has no Bayes factor, because {reason}.") from None
        return (-ratio.log - math.log(threshold)) * (1 if threshold > 1 else -1), ratio.error


def sound_posterior(
    model: Model,
    seed: int,
    watched: Callable[[Posterior], FloatArray],
    shortage: Callable[[Posterior], float],
) -> Posterior:
    """A brisk run; and if that goes badly, one as careful as `brm`'s. The `watched` series must converge."""
    brisk = FitSettings(2 if unsupported_features(model) else 1, seed=seed, cores=1, progress=False)
    for settings in brisk, replace(brisk, chains=2, warmup=WARMUP):
        is_brisk = settings is brisk
        first = FIRST_DRAWS * (1 if is_brisk else 3)
        posterior = fit_model(
            model, settings, Goal(shortage, first, MOST_DRAWS // settings.chains, is_hasty=True)
        )
        series, modes = watched(posterior), posterior.modes
        rhat = (convergence(series) if modes is None else modes.convergence(series)).rhat
        if posterior.statistics["divergent__"].mean() > MOST_DIVERGENT_SHARE / (2 if is_brisk else 1):
            trouble = f"Over {MOST_DIVERGENT_SHARE:.0%} of the transitions diverged, also with smaller steps."
        elif (rhat > MOST_RHAT).any() or (modes is not None and not modes.are_weighed):
            trouble = "The chains did not converge."
        else:
            return posterior
    raise BrmspyError(trouble)
