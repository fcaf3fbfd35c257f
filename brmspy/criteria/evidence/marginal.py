"""A model's marginal likelihood, by bridge sampling in the coordinates that the sampler works in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp, softmax

from brmspy.backends import FitSettings
from brmspy.criteria.evidence.records import MarginalLikelihood
from brmspy.criteria.scored import formula_of, require_data
from brmspy.errors import BrmspyError, listing
from brmspy.fitting import Exploration, derive_seed, log_masses, sample_model
from brmspy.fitting.runs import Run
from brmspy.model import Model, improper_parameters
from brmspy.posterior import Posterior
from brmspy.posterior.convergence import convergence
from brmspy.priors import Density

CHAINS = 4
FIRST_DRAWS = 2000
MOST_DRAWS = 25_000
MOST_VALUES = 20_000_000
TARGET_ERROR = 0.015
LARGE_ERROR = 0.1
# Past this, the two halves of a bridge barely overlap, and the error itself means nothing.
USELESS_ERROR = 0.5


def require_proper(model: Model, name: str = "the model") -> None:
    if improper := improper_parameters(model):
        raise BrmspyError(
            f"A marginal likelihood needs proper priors, but in {name} these are flat (improper): "
            f'{listing(improper, 20)}. Refit with a prior for each, as in set_prior("normal(0, 1)", '
            'class_="b"), on a scale that suits the effects you expect: a Bayes factor depends on it.'
        )


def marginal_likelihood(posterior: Posterior, seed: int, model: Model) -> MarginalLikelihood:
    """Draws afresh, until the error is small. `model` is the posterior's own, perhaps with other priors."""
    require_data(model)
    require_proper(model)
    settings, warmup, draws = posterior.refit_settings(), posterior.sampler.warmup, FIRST_DRAWS
    while True:
        own_seed = derive_seed(seed, formula_of(model), "bridge", draws)
        chosen = replace(settings, chains=CHAINS, warmup=warmup, iter=warmup + draws, thin=1, init=None)
        found, size = _estimate(model, replace(chosen, seed=own_seed))
        most = min(MOST_DRAWS, MOST_VALUES // (CHAINS * max(size, 1)))
        if found.error <= TARGET_ERROR or most < 1.5 * draws:
            break
        draws = int(min(most, draws * max(2, 1.2 * (found.error / TARGET_ERROR) ** 2)))
    if not found.error < USELESS_ERROR:
        raise BrmspyError(
            f"Bridge sampling failed: the posterior of these {size} parameters is too far from normal. "
            "Check fit.diagnostics, keep parameterization='auto', or compare the models with loo_compare()."
        )
    return found


def _estimate(model: Model, settings: FitSettings) -> tuple[MarginalLikelihood, int]:
    found = sample_model(model, settings)
    masses, errors = log_masses(found)
    error = float(np.linalg.norm(softmax(masses) * errors)) if np.isfinite(masses).all() else math.inf
    logml = float(logsumexp(masses)) - sum(
        log_ordered_mass([each.prior for each in response.thresholds]) for response in model.responses
    )
    run = found.runs[np.argmax(masses)]
    size = run.program.dimensions
    return MarginalLikelihood(
        logml, error, run.draws.statistics["lp__"].size, _problems(found, run, error)
    ), size


def _problems(found: Exploration, run: Run, error: float) -> tuple[str, ...]:
    statistics, problems = run.draws.statistics, []
    if found.unweighed:
        problems.append("The posterior has more modes than could be weighed, so the result may be too low.")
    # The bridge barely feels a region that holds under a thousandth of the mass.
    if (share := statistics["divergent__"].mean()) > 1e-3:
        problems.append(
            f"{share:.1%} of the transitions diverged, so the result may be off by more than its "
            "error. Refit with control={'adapt_delta': 0.99}."
        )
    if found.regions is None and (rhat := convergence(statistics["lp__"][None]).rhat[0]) > 1.05:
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
