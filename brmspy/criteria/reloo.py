"""The score of one row or group from a refit without it, made accurate by the draws of the whole fit too.

The score is the ratio of the two posteriors' normalising constants. The refit's mean likelihood estimates
it badly for an outlier, as a few rare draws decide that mean. A bridge between the two sets of draws (Meng
and Wong 1996) has bounded terms, and so an error that can be trusted.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import expit

from brmspy.arrays import FloatArray, IntArray
from brmspy.criteria.left_out import REFIT, LeftOut, with_own_levels
from brmspy.criteria.moment_matching import AffineMap, PosteriorDensity, covariance_maps
from brmspy.criteria.pointwise import joint_log_likelihood
from brmspy.criteria.predictive import linked_responses
from brmspy.criteria.psis import likelihood_efficiency, smooth
from brmspy.criteria.refits import HeldOut, score_held_out
from brmspy.fitting.bridge import solve_bridge
from brmspy.model import Draws, Model, select_draws
from brmspy.model.draws import to_coordinates
from brmspy.model.series import correlated_rows
from brmspy.posterior import Posterior
from brmspy.posterior.convergence import relative_efficiency

TRUSTED_VARIANCE = 0.02
"""A refit's score is reliable if its Monte Carlo variance is below this: an error of 0.14."""
_SETTLED_VARIANCE = 0.002
# A mean's estimated variance is too low just when the draws have missed those that matter.
_DOUBT_OF_A_MEAN = 10


def score_refit(
    response: int | None,
    whole: Draws,
    model: Model,
    refit: Posterior,
    held_out: HeldOut,
    problems: tuple[str, ...],
) -> LeftOut:
    """`whole` are the draws of the fit to all the rows, in as many chains as the refit's."""
    rows = held_out.rows
    draws = refit.draws if correlated_rows(model) else with_own_levels(model, refit.draws, rows[0])
    is_linked = response is not None and len(linked_responses(model, response)) > 1
    if is_linked and not held_out.groups:
        # The row's other responses are not left out, so their likelihood goes back in as weights.
        own, joint = (joint_log_likelihood(model, refit.draws, rows, each) for each in (response, None))
        efficiency = likelihood_efficiency(joint[None], refit.n_chains)
        found = LeftOut.weighted(REFIT, draws, own, smooth((joint - own)[None], efficiency), efficiency)
        elpd, variance, log_weights = found.elpd, found.variance, found.log_weights
    else:
        (elpd,), (variance,) = score_held_out(model, refit, held_out, response)[0]
        log_weights = np.zeros(refit.n_draws)
    if not variance < _SETTLED_VARIANCE:
        estimates = [(elpd, np.nan_to_num(variance * _DOUBT_OF_A_MEAN, nan=np.inf))]
        # Without the rows, a refit lacks their noisy measurements too, which the score leaves in.
        if model.residuals.has_independent_rows and not (is_linked or model.noisy):
            estimates += _bridges(model, whole, refit, rows, response)
        elpd, variance = min(estimates, key=lambda each: each[1])
    pareto_k = 0.0 if variance < TRUSTED_VARIANCE else np.inf
    return LeftOut(REFIT, elpd, variance, pareto_k, draws, log_weights, problems)


def _bridges(
    model: Model, whole: Draws, refit: Posterior, rows: IntArray, response: int | None
) -> Iterator[tuple[float, float]]:
    """Between the draws as they are; and with each set moved to the other's means and SDs, or covariances."""
    chains = refit.n_chains
    ratios = [joint_log_likelihood(model, each, rows, response) for each in (whole, refit.draws)]
    yield _bridge(ratios[0], ratios[1], chains)
    if response is not None:
        return
    # Half of the draws set the move, which would flatter those same draws.
    (source, kept), (target, refitted) = (_halves(model, each, chains) for each in (whole, refit.draws))
    scaling = AffineMap(source.mean(axis=0), target.std(axis=0) / source.std(axis=0), target.mean(axis=0))
    density, ours, theirs = (
        PosteriorDensity(replace(refit, model=model), None),
        *(to_coordinates(model, x) for x in (kept, refitted)),
    )
    with_rows, without = density.at(kept, ours, rows).density, density.at(refitted, theirs, rows).without_rows
    for move in (scaling, *covariance_maps(source, target)):
        forth = density.at(kept, move.apply(ours), rows).without_rows + move.log_determinant
        back = density.at(refitted, move.inverse().apply(theirs), rows).density - move.log_determinant
        yield _bridge(with_rows - forth, back - without, chains)


def _halves(model: Model, draws: Draws, chains: int) -> tuple[FloatArray, Draws]:
    """The coordinates of the first half of each chain, and the draws of the second."""
    first, second = np.array_split(np.arange(len(draws)).reshape(chains, -1), 2, axis=1)
    return to_coordinates(model, select_draws(draws, first.ravel())), select_draws(draws, second.ravel())


@np.errstate(all="ignore")
def _bridge(whole: FloatArray, refit: FloatArray, chains: int) -> tuple[float, float]:
    """From the log ratio of the two densities at each fit's draws: the score, and its variance."""
    estimate, error = solve_bridge(whole, refit, chains)
    if not np.isfinite(estimate + error):
        return -np.inf, np.inf
    # With few draws where the two overlap, the count of them says more than their spread does.
    shares = expit(refit - estimate)
    variance = max(error**2, 1 / shares.sum() - 2 / len(shares))
    return estimate, variance / min(relative_efficiency(shares[None], chains)[0], 1.0)
