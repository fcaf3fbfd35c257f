"""SDs and correlations, from what the data say of each level: its information and score."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from brmspy.arrays import BoolArray, FloatArray
from brmspy.model.model import GroupBlock
from brmspy.priors import Density
from brmspy.priors.density import inside, unconstrain
from brmspy.priors.scope import Correlation

EM_STEPS = 3
BINDING = 0.8
"""A prior binds if it shrinks an SD to less than this share."""
STEEPEST = 3.0
"""How many of its own SDs a level's likelihood may peak from the pilot."""
DEEP = 2.0
"""The fall in log density from which a valley parts two modes."""
_LOG_STEPS = 0.04 * np.sinh(np.linspace(-6.3, 6.3, 127))
"""A grid of log ratios, fine near zero and reaching 11."""
_LOG_WIDTHS = np.gradient(_LOG_STEPS)
_ANCHORS = np.array([-2.3, 0.0, 2.3])
_MAP_TERMS = np.column_stack([np.ones(3), _ANCHORS, log_ndtr(_ANCHORS)])


def level_covariances(information: FloatArray, covariance: FloatArray) -> FloatArray:
    """`V` of (4): each level's conditional covariance."""
    precision = information + np.linalg.inv(covariance)
    return 1 / precision if len(covariance) == 1 else np.linalg.inv(precision)


def missing_curvature(information: FloatArray, slope: FloatArray) -> FloatArray:
    """A likelihood can be steep but not curved. As a normal curve, it would peak absurdly far away."""
    return np.maximum((slope / STEEPEST) ** 2 - information, 0)


def correlation_pattern(block: GroupBlock) -> FloatArray:
    """One where two columns may be correlated."""
    pattern = np.eye(len(block.coefs))
    for correlation in block.correlations:
        pattern[np.ix_(correlation.members, correlation.members)] = 1
    return pattern


def update_covariance(
    block: GroupBlock, covariance: FloatArray, information: FloatArray, effects: FloatArray
) -> FloatArray:
    """A few EM steps, (4), kept off the boundary as a posterior median is."""
    observed = information.any(axis=(1, 2))
    information, effects, n_levels = information[observed], effects[observed], int(observed.sum())
    if not n_levels:
        return covariance
    if block.sd_runs:
        return _update_shared(block, covariance, information, effects)
    pattern = 0.999 * correlation_pattern(block) + 0.001 * np.eye(len(covariance))
    # Noisy levels cannot contradict a correlation between predictors, such as a mean's with its sigma's,
    # so it would creep to one.
    pattern[np.not_equal.outer(block.predictors, block.predictors)] *= n_levels / (n_levels + 1)
    scores = (information + np.linalg.inv(covariance)) @ effects[:, :, None]
    steps = [covariance]
    for _ in range(EM_STEPS):
        conditional = level_covariances(information, steps[-1])
        means = (conditional @ scores)[:, :, 0]
        steps.append(pattern * (means.T @ means + conditional.sum(axis=0)) / n_levels)
    typical = information.diagonal(axis1=1, axis2=2).mean(axis=0)
    unresolved = np.sqrt(0.3 / np.sqrt(n_levels) / np.where(typical > 0, typical, np.inf))
    sds = np.maximum(np.sqrt(steps[-1].diagonal()), unresolved)
    moved = np.array([under_prior(sd, n_levels, p.prior) for sd, p in zip(sds, block.sds, strict=True)])
    # The further steps ignore the prior. Where it binds, they would leap out of the mode that it makes.
    for k in np.flatnonzero(moved < BINDING * sds):
        moved[k] = under_prior(float(steps[1][k, k]) ** 0.5, n_levels, block.sds[k].prior)
    ratios = moved / np.sqrt(steps[-1].diagonal())
    return steps[-1] * np.outer(ratios, ratios)


def _update_shared(
    block: GroupBlock, covariance: FloatArray, information: FloatArray, effects: FloatArray
) -> FloatArray:
    """(4), averaged over the columns that share an SD too."""
    scores, runs = (information + np.linalg.inv(covariance)) @ effects[:, :, None], block.sd_columns
    strongest = information.diagonal(axis1=1, axis2=2).mean(axis=0)
    unresolved = 0.3 / np.sqrt(len(effects)) / np.array([strongest[own].max() or np.inf for own in runs])
    for _ in range(EM_STEPS):
        conditional = level_covariances(information, covariance)
        squares = (conditional @ scores)[:, :, 0] ** 2 + conditional.diagonal(axis1=1, axis2=2)
        sds = [
            under_prior(
                max(squares[:, own].mean(), least) ** 0.5, squares[:, own].size, block.sds[own[0]].prior
            )
            for own, least in zip(runs, unresolved, strict=True)
        ]
        covariance = np.diag(np.repeat(sds, block.sd_runs) ** 2)
    return covariance


def under_prior(sd: float, count: float, prior: Density) -> float:
    """The mode of log SD, after `count` observations whose root mean square is `sd`."""
    if prior.is_constant:
        return max(prior.lower, 1e-6 * sd)
    grid = inside(sd, prior, 0.05 * sd) * np.exp(_LOG_STEPS)
    log_density = prior.log_density(grid) - max(count - 1, 1) * np.log(grid) - count * (sd / grid) ** 2 / 2
    return float(grid[np.argmax(log_density)])


def sd_map(prior: Density, guess: float, information: FloatArray, score: FloatArray) -> FloatArray:
    """The three numbers of (6), from quantiles of the SD's marginal posterior under (3), on a grid.

    The last draws in the long left tail that a log SD has when the data allow zero.
    """
    if prior.is_constant:
        return np.array([0.0, 1.0, 0.0])
    grid = inside(guess, prior, 0.05 * guess) * np.exp(_LOG_STEPS)
    widening = 1 + np.outer(grid**2, information)
    log_likelihood = (grid**2 * ((1 / widening) @ score**2) - np.log(widening).sum(axis=1)) / 2
    if len(information):  # One level's worth goes to the population coefficient.
        log_likelihood += np.log(widening).mean(axis=1) / 2
    log_mass = log_likelihood + prior.log_density(grid) + np.log(grid * _LOG_WIDTHS)
    allowed = np.isfinite(log_mass) & (grid > prior.lower) & (grid < prior.upper)
    allowed[allowed] = _basin((log_mass - np.log(_LOG_WIDTHS))[allowed], np.abs(_LOG_STEPS[allowed]).argmin())
    return _quantile_map(unconstrain(grid[allowed], prior), log_mass[allowed])


def latent_map(log_density: Callable[[FloatArray], FloatArray], peak: float) -> FloatArray:
    """The three numbers of (6) for any density on the real line. A long right tail makes the map fall."""
    heights = log_density(peak + _LOG_STEPS)
    allowed = _basin(heights, len(heights) // 2)
    grid, log_mass = peak + _LOG_STEPS[allowed], (heights + np.log(_LOG_WIDTHS))[allowed]
    rising, falling = _quantile_map(grid, log_mass), -_quantile_map(-grid[::-1], log_mass[::-1])
    return falling if falling[2] else rising


def _quantile_map(grid: FloatArray, log_mass: FloatArray) -> FloatArray:
    mass = np.exp(log_mass - log_mass.max())
    below = (np.cumsum(mass) - mass / 2) / mass.sum()
    quantiles = np.interp(ndtr(_ANCHORS), below, grid)
    width = max((quantiles[2] - quantiles[0]) / np.ptp(_ANCHORS), 1e-3)
    a, b, c = np.linalg.solve(_MAP_TERMS, quantiles)
    c = np.clip(c, 0, 1)
    b = max(width - c * np.ptp(_MAP_TERMS[:, 2]) / np.ptp(_ANCHORS), 0.15 * width)
    return np.array([quantiles[1] - c * _MAP_TERMS[1, 2], b, c])


def _basin(log_density: FloatArray, start: int) -> BoolArray:
    """The points that no deep valley parts from `start`. Another mode gets coordinates of its own."""
    behind = np.maximum.accumulate(log_density)
    ahead = np.maximum.accumulate(log_density[::-1])[::-1]
    is_floor = np.r_[False, np.diff(np.sign(np.diff(log_density))) > 0, False]
    valleys = np.cumsum(is_floor & (log_density < np.minimum(behind, ahead) - DEEP))
    return np.asarray(valleys == valleys[start])


def column_evidence(
    information: FloatArray, scores: FloatArray, covariance: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """`H` and `g` of (3) for each column alone, with the others integrated out."""
    variances = covariance.diagonal()
    conditional = level_covariances(information, np.diag(variances))
    own = conditional.diagonal(axis1=1, axis2=2)
    effects = (conditional @ scores[:, :, None])[:, :, 0]
    return curved_evidence(np.maximum(1 / own - 1 / variances, 0), effects, np.sqrt(variances))


def curved_evidence(
    information: FloatArray, effects: FloatArray, sd: float | FloatArray
) -> tuple[FloatArray, FloatArray]:
    """`H` and `g` of (3), such that these are the shrunken effects."""
    information = information + missing_curvature(information, effects / sd**2)
    return information, (information + sd**-2) * effects


def pair_map(
    correlations: Sequence[Correlation], covariance: FloatArray, information: FloatArray
) -> FloatArray:
    """The two numbers of (7) for each partial correlation, row by row as Stan fills them."""
    variances = covariance.diagonal()
    factor = np.linalg.cholesky(covariance / np.sqrt(np.outer(variances, variances)))
    reliability = information * variances / (1 + information * variances)
    centres, scales = [], []
    for correlation in correlations:
        members = correlation.members
        shape = correlation.prior.args[0] if correlation.prior.name == "lkj" else 1.0
        for i, row in enumerate(members):
            for j, column in enumerate(members[:i]):
                partial = factor[row, column] / np.linalg.norm(factor[row, column:])
                from_data = 0.5 * reliability[:, row] @ reliability[:, column]
                precision = from_data + 1.3 * (shape + (len(members) - 2 - j) / 2) - 0.3 * min(shape, 1)
                centres.append(ndtri(0.5 + 0.499 * partial) * from_data / precision)
                scales.append(precision**-0.5)
    return np.array([centres, scales])
