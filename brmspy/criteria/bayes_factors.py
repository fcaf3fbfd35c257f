"""Marginal likelihoods by bridge sampling, Bayes factors, and how those depend on the priors' scale."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp, softmax

from brmspy.arrays import FloatArray
from brmspy.backends import FitSettings
from brmspy.criteria.alignment import Alignment, align
from brmspy.criteria.flat_priors import cancelled_priors
from brmspy.criteria.scored import describe, formula_of, require_data
from brmspy.display import Block, Displayable, Paragraph, Table
from brmspy.errors import BrmspyError, did_you_mean, listing
from brmspy.fitting import Exploration, Sampling, derive_seed, log_masses
from brmspy.fitting.blas import single_threaded_blas
from brmspy.fitting.effort import CAREFUL_ADAPT_DELTA
from brmspy.fitting.runs import Run
from brmspy.model import Model, Parameter, improper_parameters
from brmspy.model.draws import ascending_runs
from brmspy.model.mixtures import ordered_predictors
from brmspy.model.model import coefficients_and_sds, with_priors
from brmspy.posterior import Posterior
from brmspy.posterior.convergence import convergence
from brmspy.posterior.options import listed
from brmspy.priors import Density
from brmspy.stan import Candidates
from brmspy.storage import Saveable, storable

# Lee and Wagenmakers's (2013) words for Jeffreys's bands.
_STRENGTHS = ((100, "extreme"), (30, "very strong"), (10, "strong"), (3, "moderate"))
_FORMATS = {"bf": ".3g", "log_bf": ".3f", "error": ".3f", "logml": ".3f"}


@storable("marginal_likelihood")
@dataclass(frozen=True, eq=False, repr=False)
class MarginalLikelihood(Displayable, Saveable):
    logml: float
    error: float
    """The Monte Carlo standard error of `logml`."""
    n_draws: int
    problems: tuple[str, ...]

    def __float__(self) -> float:
        return self.logml

    def blocks(self) -> Sequence[Block]:
        text = (
            f"Log marginal likelihood: {self.logml:.3f} (Monte Carlo error {self.error:.3f}), "
            f"by bridge sampling from {self.n_draws} draws."
        )
        return [Paragraph(each) for each in (text, *self.problems)]


@storable("bayes_factor")
@dataclass(frozen=True, eq=False, repr=False)
class BayesFactor(Displayable, Saveable):
    """How many times likelier the data are under the first model than under the second."""

    table: pd.DataFrame
    """Each model's `logml`, on the common scale, with its `error` and `formula`."""
    notes: tuple[str, ...]
    problems: tuple[str, ...]

    @property
    def log_bf(self) -> float:
        return float(self.table["logml"].iloc[0] - self.table["logml"].iloc[1])

    @property
    def bf(self) -> float:
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_bf))

    @property
    def error(self) -> float:
        """The Monte Carlo standard error of `log_bf`, which is about the relative error of `bf`."""
        return math.hypot(*self.table["error"])

    @property
    def post_prob(self) -> float:
        """Of the first model, if the two were equally likely beforehand."""
        return float(expit(self.log_bf))

    @property
    def evidence(self) -> str:
        favoured = self.table.index[int(self.log_bf < 0)]
        strength = next((word for least, word in _STRENGTHS if abs(self.log_bf) >= math.log(least)), None)
        return f"{strength} evidence for {favoured}" if strength else "undecided"

    def __float__(self) -> float:
        return self.bf

    def blocks(self) -> Sequence[Block]:
        first, second = self.table.index
        value = f"{self.bf:.4g}" if abs(self.log_bf) < 700 else f"exp({self.log_bf:.1f})"
        text = (
            f"Bayes factor in favour of {first} over {second}: {value} "
            f"(log {self.log_bf:.3f}, Monte Carlo error {self.error:.3f}): {self.evidence}."
        )
        return [
            Paragraph(text),
            Table(self.table, formats=_FORMATS),
            *map(Paragraph, self.notes + self.problems),
        ]


@storable("bayes_factor_sensitivity")
@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Displayable, Saveable):
    table: pd.DataFrame
    """One row a scale: `prior`, `bf`, `log_bf`, `error` and `evidence`."""
    models: tuple[str, ...]
    parameters: tuple[str, ...]
    notes: tuple[str, ...]
    problems: tuple[str, ...]

    def blocks(self) -> Sequence[Block]:
        caption = (
            f"Bayes factor in favour of {' over '.join(self.models)}, "
            f"by the scale of the prior on {', '.join(self.parameters)}"
        )
        table = self.table.rename(index="{:g}".format)
        return [Table(table, caption, _FORMATS), *map(Paragraph, self.notes + self.problems)]


CHAINS = 4
FIRST_DRAWS = 200
MOST_DRAWS = 25_000
MOST_VALUES = 20_000_000
TARGET_ERROR = 0.05
LEAST_ESS = 100
"""Of the log density. With less, the error is itself too rough."""
MOST_RHAT, MOST_GROWTH = 1.05, 4
LARGE_ERROR = 0.1
# Past this, the two halves of a bridge barely overlap, and the error itself means nothing.
USELESS_ERROR = 0.5


def require_proper(model: Model, name: str = "the model", cancelled: Collection[str] = ()) -> None:
    if improper := [each for each in improper_parameters(model) if each not in cancelled]:
        raise BrmspyError(
            f"A marginal likelihood needs proper priors, but in {name} these are flat (improper): "
            f'{listing(improper, 20)}. Refit with a prior for each, as in set_prior("normal(0, 1)", '
            'class_="b"), on a scale that suits the effects you expect: a Bayes factor depends on it. '
            "Only in bayes_factor() may a prior be flat, on the same column, link and scale in both models."
        )


class Weighing(NamedTuple):
    exploration: Exploration
    masses: FloatArray
    """The log of each mode's."""
    error: float

    @property
    def log_mass(self) -> float:
        return float(logsumexp(self.masses))

    @property
    def run(self) -> Run:
        return self.exploration.runs[np.argmax(self.masses)]

    @property
    def problems(self) -> tuple[str, ...]:
        return _problems(self.exploration, self.run, self.error)


def weighings(
    model: Model, settings: FitSettings, target: float, draws: int, programs: Candidates | None = None
) -> Iterator[Weighing]:
    """Ever longer runs, until the error is under `target`. `settings` gives the seed and the warm-up."""
    assert settings.seed is not None
    seed = derive_seed(settings.seed, formula_of(model), "bridge")
    sampling = Sampling(model, replace(settings, chains=CHAINS, thin=1, init=None, seed=seed), programs)
    while True:
        found = sampling.run(draws)
        with single_threaded_blas():
            masses, errors = log_masses(found)
        error = float(np.linalg.norm(softmax(masses) * errors)) if np.isfinite(masses).all() else math.inf
        yield (weighing := Weighing(found, masses, error))
        shortage, heights = (error / target) ** 2, weighing.run.draws.statistics["lp__"]
        if found.regions is None:
            rhat, ess, _ = np.ravel(convergence(heights[None]))
            shortage = max(shortage, LEAST_ESS / ess, (rhat - 1) / (MOST_RHAT - 1))
        draws = max(draws, heights.size // CHAINS)
        most = min(MOST_DRAWS, MOST_VALUES // (CHAINS * max(weighing.run.program.dimensions, 1)))
        if shortage <= 1 or most < 1.5 * draws:
            return
        draws = int(min(most, draws * np.clip(1.2 * shortage, 1.5, MOST_GROWTH)))


def compute_marginal_likelihood(posterior: Posterior, seed: int, model: Model) -> MarginalLikelihood:
    """`model` is the posterior's own, perhaps with other priors. A flat prior counts as a density of 1."""
    require_data(model)
    given, warmup = posterior.refit_settings(), posterior.sampler.warmup
    # Where the fit needed smaller steps, this starts with them.
    is_careful = posterior.sampler.adapt_delta >= CAREFUL_ADAPT_DELTA
    control = {**given.control, "adapt_delta": posterior.sampler.adapt_delta} if is_careful else given.control
    settings = replace(given, seed=seed, control=control)
    if not posterior.sampler.has_short_warmup:
        settings = replace(settings, warmup=warmup, iter=warmup + MOST_DRAWS)
    *_, found = weighings(model, settings, TARGET_ERROR, FIRST_DRAWS)
    if not found.error < USELESS_ERROR:
        raise BrmspyError(
            f"Bridge sampling failed: the posterior of these {found.run.program.dimensions} parameters is "
            "too far from normal. Check fit.diagnostics, keep parameterization='auto', or compare the models "
            "with loo_compare()."
        )
    ordered = list(ascending_runs(model))
    ordered += [
        tuple(model.predictors[at].coefficients[0] for at in chain) for chain in ordered_predictors(model)
    ]
    logml = found.log_mass - sum(log_ordered_mass([each.prior for each in own]) for own in ordered)
    return MarginalLikelihood(logml, found.error, found.run.draws.statistics["lp__"].size, found.problems)


def _problems(found: Exploration, run: Run, error: float) -> tuple[str, ...]:
    statistics, problems = run.draws.statistics, []
    if found.unweighed:
        problems.append("The posterior has more modes than could be weighed, so the result may be too low.")
    # The bridge barely feels a region that holds under a twentieth of its error in mass.
    if (share := statistics["divergent__"].mean()) > TARGET_ERROR / 20:
        problems.append(
            f"{share:.1%} of the transitions diverged, so the result may be off by more than its "
            "error. Refit with control={'adapt_delta': 0.99}."
        )
    if found.regions is None and (rhat := convergence(statistics["lp__"][None]).rhat[0]) > MOST_RHAT:
        problems.append(f"The chains disagree (R-hat {rhat:.2f}), so the marginal likelihood is unreliable.")
    if error > LARGE_ERROR:
        problems.append(f"The log marginal likelihood has a large Monte Carlo error, {error:.2f}.")
    return tuple(problems)


def log_ordered_mass(priors: Sequence[Density]) -> float:
    """The log probability that independent draws ascend. A program's threshold priors integrate to that."""
    if len(set(priors)) <= 1:
        return -math.lgamma(len(priors) + 1)
    rng = np.random.default_rng(0)
    # Draws only place the grid where the mass is; the even part covers the gaps between far priors.
    placed = np.concatenate([prior.sample(rng, 50_000) for prior in priors])
    lowest, highest = np.quantile(placed, [0.001, 0.999])
    grid = np.unique(np.concatenate([placed, np.linspace(lowest, highest, 50_000)]))
    log_widths, below = np.log(np.diff(grid) / 2), np.zeros(len(grid))
    for prior in priors:
        heights = below + prior.log_density(grid)
        below = np.append(
            -np.inf, np.logaddexp.accumulate(np.logaddexp(heights[:-1], heights[1:]) + log_widths)
        )
    return float(below[-1])


Evidence = Callable[[str, Model], MarginalLikelihood]
"""Of the model of that name, perhaps with other priors."""


def compute_bayes_factor(
    models: Mapping[str, Model], evidence: Evidence, scales: Any, parameters: Any
) -> BayesFactor | Sensitivity:
    if len(models) != 2:
        raise BrmspyError(f"bayes_factor() compares two fits, as in bayes_factor(m1, m0), not {len(models)}.")
    alignment = align({name: describe(model) for name, model in models.items()})
    first, second = models.values()
    _require_same_measurements(models, alignment)
    tested = tested_parameters(first, second, None if parameters is None else listed(parameters))
    if scales is None:
        if parameters is not None:
            raise BrmspyError("parameters says whose priors prior_scales varies. Pass prior_scales too.")
        note = f"The result depends on the priors of {', '.join(tested)}: see how much with prior_scales=."
        return _factor(models, evidence, alignment, [note] if tested else [])
    if not tested:
        raise BrmspyError(
            "The models have the same coefficients and SDs. Name those to vary with parameters=."
        )
    varied = {
        scale: {name: rescaled(model, tested, scale) for name, model in models.items()}
        for scale in _checked_scales(scales)
    }
    factors = {scale: _factor(each, evidence, alignment, []) for scale, each in varied.items()}
    priors = {
        scale: ", ".join(dict.fromkeys(text for model in each.values() for text in prior_text(model, tested)))
        for scale, each in varied.items()
    }
    return _sensitivity(factors, priors, tested)


def _require_same_measurements(models: Mapping[str, Model], alignment: Alignment) -> None:
    """The marginal likelihood is also that of the measurements in `me()`."""
    first, second = (
        {
            (x.group, x.value[alignment.rows[name]].tobytes(), x.noise[alignment.rows[name]].tobytes())
            for x in model.design.latent
            if x.is_predictor
        }
        for name, model in models.items()
    )
    if first != second:
        raise BrmspyError(
            "A model with me() explains the measurements too, so both models need the same me() terms. For "
            'the null, keep the term and fix its slope: set_prior("constant(0)", coef=...).'
        )


def _factor(
    models: Mapping[str, Model], evidence: Evidence, alignment: Alignment, notes: Sequence[str]
) -> BayesFactor:
    cancelled = cancelled_priors(models, alignment)
    for name, model in models.items():
        require_proper(model, repr(name), cancelled[name])
    if shared := next(iter(cancelled.values())):
        notes = [
            *notes,
            f"Both models have flat priors on {listing(shared, 20)}. These cancel in the Bayes factor, but "
            "make each logml arbitrary.",
        ]
    found = {name: evidence(name, model) for name, model in models.items()}
    rows = [
        (each.logml + alignment.log_jacobians[name].sum(), each.error, formula_of(models[name]))
        for name, each in found.items()
    ]
    problems = tuple(f"{name}: {text}" for name, each in found.items() for text in each.problems)
    table = pd.DataFrame(rows, list(found), ["logml", "error", "formula"])
    return BayesFactor(table, (*alignment.notes, *notes), problems)


def _sensitivity(
    factors: Mapping[float, BayesFactor], priors: Mapping[float, str], parameters: Sequence[str]
) -> Sensitivity:
    rows = [
        (priors[scale], each.bf, each.log_bf, each.error, each.evidence) for scale, each in factors.items()
    ]
    table = pd.DataFrame(
        rows, pd.Index(factors, name="scale"), ["prior", "bf", "log_bf", "error", "evidence"]
    )
    first = next(iter(factors.values()))
    problems = tuple(
        f"At scale {scale:g}, {text}" for scale, each in factors.items() for text in each.problems
    )
    return Sensitivity(table, tuple(first.table.index), tuple(parameters), first.notes, problems)


def _checked_scales(scales: Any) -> list[float]:
    values = listed(scales)
    if not values or not all(isinstance(value, Real) and 0 < float(value) < math.inf for value in values):
        raise BrmspyError(f"prior_scales must be positive numbers, such as [0.05, 0.1, 0.5], not {scales!r}.")
    return list(dict.fromkeys(map(float, values)))


_SCALE_POSITION = {"normal": 1, "cauchy": 1, "logistic": 1, "double_exponential": 1, "student_t": 2}


def free_parameters(model: Model) -> dict[str, Parameter]:
    """The coefficients and SDs that are not constant."""
    return {each.name: each for each in coefficients_and_sds(model) if not each.prior.is_constant}


def tested_parameters(first: Model, second: Model, chosen: Sequence[str] | None = None) -> list[str]:
    """By default, what only one of the models estimates."""
    own, other = free_parameters(first), free_parameters(second)
    known = list(own | other)
    for name in chosen or ():
        if name not in known:
            raise BrmspyError(
                f"Neither model has a coefficient or SD {name!r}.{did_you_mean(str(name), known)}"
            )
    return list(chosen or [name for name in known if (name in own) != (name in other)])


def rescaled(model: Model, names: Collection[str], scale: float) -> Model:
    """Each named prior keeps its distribution, location and bounds. A flat one becomes normal around zero."""
    flat = improper_parameters(model)

    free = free_parameters(model)
    return with_priors(
        model, {name: _with_scale(free[name], scale, name in flat) for name in free if name in names}
    )


def prior_text(model: Model, names: Collection[str]) -> list[str]:
    priors = (each.prior for name, each in free_parameters(model).items() if name in names)
    return [f"{prior.name}({', '.join(f'{value:g}' for value in prior.args)})" for prior in priors]


def _with_scale(parameter: Parameter, scale: float, is_flat: bool) -> Density:
    prior = parameter.prior
    if is_flat and prior.name == "flat":
        return replace(prior, name="normal", args=(0.0, scale))
    if prior.name == "exponential":
        return replace(prior, args=(1 / scale,))
    if prior.name not in _SCALE_POSITION:
        raise BrmspyError(
            f"The prior of {parameter.name} has no scale to vary. Give it one of "
            f"{', '.join(_SCALE_POSITION)} or exponential, or choose others with parameters=."
        )
    return replace(prior, args=(*prior.args[: _SCALE_POSITION[prior.name]], scale))
