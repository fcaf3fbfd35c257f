"""Posteriors with two or more modes, each with the exact distribution of one parameter.

Nothing here calls brmspy. The priors that a problem does not state are brms's defaults, written out again.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import gammaln, logsumexp


class Exact(NamedTuple):
    """The log density of a parameter, up to a constant, on a grid."""

    name: str
    grid: np.ndarray
    log_density: np.ndarray

    def cdf(self, values):
        height = np.exp(self.log_density - self.log_density.max())
        below = np.r_[0, np.cumsum(np.diff(self.grid) * (height[1:] + height[:-1]))]
        return np.interp(values, self.grid, below / below[-1])

    def distance(self, draws):
        """Kolmogorov's: the largest error in any posterior probability of the form P(parameter < x)."""
        return stats.kstest(draws, self.cdf).statistic

    def shares(self):
        """The mass between valleys that are at least e^2 times lower than the peaks on both sides."""
        own = self.log_density + (np.log(self.grid) if self.grid[0] > 0 else 0)
        rims = np.minimum(np.maximum.accumulate(own), np.maximum.accumulate(own[::-1])[::-1])
        is_floor = np.r_[False, (own[1:-1] < own[:-2]) & (own[1:-1] <= own[2:]), False]
        return np.diff([0, *self.cdf(self.grid[is_floor & (own < rims - 2)]), 1])


class Problem(NamedTuple):
    formula: str
    data: pd.DataFrame
    exact: Exact
    family: str = "gaussian"
    priors: dict = {}
    """From the class of parameters to their prior."""


def default_scale(y):
    return max(2.5, round(stats.median_abs_deviation(y, scale="normal"), 1))


def default_spread_prior(values, y):
    return stats.t.logpdf(values, 3, 0, default_scale(y))


def default_intercept_prior(values, y):
    return stats.t.logpdf(values, 3, round(np.median(y), 1), default_scale(y))


def log_widths(grid):
    return np.log(np.gradient(grid))


def normal_strata(*strata):
    """The log-likelihood of independent sums of squares, each as (sum, degrees of freedom, variance)."""
    return sum(-df / 2 * np.log(variance) - total / variance / 2 for total, df, variance in strata)


def balancing(odds_at, candidates, rng):
    """The candidate that gives about the log odds drawn: a third are near even, and the rest lopsided."""
    wanted = rng.normal(0, rng.choice([1.0, 4.0, 15.0]))
    return min(candidates, key=lambda each: abs(np.nan_to_num(odds_at(each), nan=np.inf) - wanted))


def log_odds(exact, cut):
    mass = exact.log_density + log_widths(exact.grid)
    return logsumexp(mass[exact.grid > cut]) - logsumexp(mass[exact.grid <= cut])


def student_slope(x, y):
    """Quadrature over the intercept, sigma and nu, for each slope."""
    order = np.argsort(np.abs(x - np.median(x)))
    bulk, far = order[: len(x) * 3 // 4], order[-max(3, len(x) // 10) :]
    fit = stats.linregress(x[bulk], y[bulk])
    spread = np.std(y)
    through = (y[far] - np.median(y)) / (x[far] - np.median(x))
    fine = (
        np.linspace(through.min(), through.max(), 30),
        spread / np.abs(x[far]).max() * np.linspace(-5, 5, 50),
    )
    ends = [fit.slope - 6 * fit.stderr, fit.slope + 6 * fit.stderr, -6 * fit.stderr, 6 * fit.stderr]
    slopes = np.unique(np.r_[np.linspace(min(ends), max(ends), 130), fine[0], through[-1] + fine[1]])
    nus, found = np.geomspace(1, 200, 25), []
    nu_weights = stats.gamma.logpdf(nus, 2, scale=10) + np.log(nus) + np.log(np.r_[0.5, np.ones(24)])
    nu_weights += len(y) * (gammaln((nus + 1) / 2) - gammaln(nus / 2) - np.log(nus) / 2)
    for slope in slopes:
        residuals = y - slope * x
        mad = stats.median_abs_deviation(residuals, scale="normal")
        levels = np.median(residuals) + mad * np.linspace(-8, 8, 17) / np.sqrt(len(y))
        sigmas = mad * np.geomspace(0.3, 2.2, 21)
        squares = np.square((residuals - levels[:, None])[:, None] / sigmas[:, None])
        table = np.array([-(nu + 1) / 2 * np.log1p(squares / nu).sum(axis=-1) for nu in nus])
        table += nu_weights[:, None, None] + default_spread_prior(sigmas, y) - (len(y) - 1) * np.log(sigmas)
        table += default_intercept_prior(levels + slope * x.mean(), y)[:, None]
        found.append(logsumexp(table) + np.log(mad))
    return Exact("b_x", slopes, np.array(found))


def stray_predictor(rng):
    """A missing-value code, or a slip of units, in one to three values of x."""
    n = int(rng.integers(40, 130))
    x = rng.normal(size=n)
    y = rng.choice([-1, 1]) * np.sqrt(np.expm1(rng.uniform(35, 130) / n)) * x + rng.normal(size=n)
    x[: rng.choice([1, 1, 1, 2, 3])] = rng.choice([-99, 99, 999, 9999, 40])
    y *= rng.choice([0.5, 1, 80])
    return Problem("y ~ x", pd.DataFrame({"x": x, "y": y}), student_slope(x, y), "student")


def stray_cluster(rng):
    """A few rows from another population, like the giants in a diagram of stars."""
    n = int(rng.integers(50, 110))
    x, count = rng.normal(size=n), int(n * rng.uniform(0.04, 0.12))
    y = x + rng.normal(0, rng.uniform(0.15, 0.5), n)
    x[:count], y[:count] = rng.normal(rng.uniform(6, 14), 0.5, count), rng.normal(0, 0.4, count)
    return Problem("y ~ x", pd.DataFrame({"x": x, "y": y}), student_slope(x, y), "student")


def monotonic_slope(m, y, rng, subject=None):
    """Monte Carlo over the simplex; given it, the coefficient is Student t. Subjects must be balanced."""
    steps, counts = m.max(), np.bincount(m)
    centred = y - (y.mean() if subject is None else (np.bincount(subject, y) / np.bincount(subject))[subject])
    df = len(y) - (1 if subject is None else subject.max() + 1) - 2
    simplexes = rng.dirichlet(np.full(steps, 0.4), 400_000).clip(1e-300)
    heights = steps * np.pad(simplexes.cumsum(axis=1), ((0, 0), (1, 0)))
    mean_height = heights @ counts / len(y)
    squares = (heights - mean_height[:, None]) ** 2 @ counts
    slopes = heights @ np.bincount(m, centred) / squares
    residual = centred @ centred - slopes**2 * squares
    # The default priors hardly change over one simplex's posterior, so they are taken at its centre.
    weights = 0.6 * np.log(simplexes).sum(axis=1) - np.log(squares) / 2 - df / 2 * np.log(residual)
    weights += default_intercept_prior(y.mean() - slopes * mean_height, y)
    weights += default_spread_prior(np.sqrt(residual / df), y)
    taken = rng.choice(len(slopes), 5000, p=np.exp(weights - logsumexp(weights)))
    # Some of each sign, however unlikely, so that a small mode still shows.
    sides = [np.flatnonzero(side) for side in (slopes > 0, slopes < 0) if side.any()]
    grid = np.abs(slopes[taken]).max() * np.linspace(-2.2, 2.2, 400)
    parts = []
    for side in sides:
        taken = rng.choice(side, 3000, p=np.exp(weights[side] - logsumexp(weights[side])))
        errors = np.sqrt(residual[taken] / df / squares[taken])
        curves = stats.t.logpdf(grid[:, None], df, slopes[taken], errors)
        parts.append(logsumexp(curves, axis=1) + logsumexp(weights[side]))
    return Exact("bsp_mom", grid, logsumexp(parts, axis=0))


def hump(rng, subjects=0):
    """Means that rise and then fall, or the reverse, under a monotonic term."""
    levels = int(rng.integers(3, 7))
    each = subjects * int(rng.integers(2, 8)) if subjects else int(rng.integers(30, 250))
    m, subject = np.repeat(np.arange(levels), each), np.arange(levels * each) % (subjects or 1)
    inner = np.sort(rng.uniform(0.5, 1.3, levels - 2))[:: rng.choice([-1, 1])]
    means = np.r_[0, inner, 0] * rng.choice([-1, 1]) * rng.uniform(8, 20) / np.sqrt(each)
    base = means[m] + rng.normal(size=len(m)) + rng.normal(size=subjects or 1)[subject]

    def gap(shift):
        fits = [isotonic_gain(np.bincount(m, base + shift * (m == 0)) / each, sign) for sign in (1, -1)]
        return each * (fits[0] - fits[1]) / 2

    y = base + balancing(gap, np.linspace(-1, 1, 201) * np.ptp(means), rng) * (m == 0)
    data = pd.DataFrame({"m": m, "y": y, "subject": subject})
    formula = "y ~ mo(m)" + " + (1 | subject)" * bool(subjects)
    return Problem(formula, data, monotonic_slope(m, y, rng, subject if subjects else None))


def isotonic_gain(means, sign):
    from scipy.optimize import isotonic_regression

    return np.var(isotonic_regression(sign * means).x) * len(means)


def hump_by_subject(rng):
    return hump(rng, subjects=int(rng.integers(8, 40)))


def one_way_sd(y, group, intercept_prior=None, sd_prior=None):
    """A balanced `y ~ 1 + (1 | group)`: the intercept's prior is normal, given as its mean and SD."""
    levels, each = group.max() + 1, len(y) // (group.max() + 1)
    means = np.bincount(group, y) / each
    within = np.sum((y - means[group]) ** 2)
    noise, reach = np.sqrt(within / (len(y) - levels)), abs(y.mean() - intercept_prior[0]) + y.std()
    sds = np.geomspace(noise / 1000, 30 * reach, 3000)[:, None]
    sigmas = np.geomspace(noise / 2, 4 * y.std(), 400)
    of_mean = sds**2 + sigmas**2 / each
    table = normal_strata(
        (within, len(y) - levels, sigmas**2),
        (np.sum((means - y.mean()) ** 2), levels - 1, of_mean),
        ((y.mean() - intercept_prior[0]) ** 2, 1, of_mean / levels + intercept_prior[1] ** 2),
    )
    table += default_spread_prior(sigmas, y) + np.log(sigmas)
    table += default_spread_prior(sds, y) if sd_prior is None else stats.norm.logpdf(sds, 0, sd_prior)
    return Exact("sd_g__Intercept", sds[:, 0], logsumexp(table, axis=1))


def grouped(rng, mean, sd):
    levels, each = int(rng.integers(10, 60)), int(rng.integers(4, 15))
    group = np.repeat(np.arange(levels), each)
    return group, mean + rng.normal(0, sd, levels)[group] + rng.normal(size=len(group))


def intercept_prior_against_group_sd(rng):
    """A prior centred on zero, for heights or reading times."""
    unit, mean = rng.choice([1, 8, 100]), rng.uniform(15, 60)
    group, y = grouped(rng, mean, rng.uniform(0.5, 1.5))
    y *= unit
    scales = np.round(unit * mean * np.geomspace(0.03, 0.2, 40), 2)
    scale = balancing(lambda s: log_odds(one_way_sd(y, group, (0, s)), unit * mean / 4), scales, rng)
    data, priors = pd.DataFrame({"g": group, "y": y}), {"Intercept": f"normal(0, {scale})"}
    return Problem("y ~ 1 + (1 | g)", data, one_way_sd(y, group, (0, scale)), priors=priors)


def sd_prior_against_sigma(rng):
    """A prior on the group SD that suits seconds, for milliseconds."""
    unit, sd = rng.choice([1, 50]), rng.uniform(1.5, 4)
    group, y = grouped(rng, 0, sd)
    y *= unit
    scales = np.round(unit * sd * np.geomspace(0.008, 0.08, 40), 4)
    scale = balancing(lambda s: log_odds(one_way_sd(y, group, (0, 10 * unit), s), unit * sd / 8), scales, rng)
    priors = {"Intercept": f"normal(0, {10 * unit})", "sd": f"normal(0, {scale})"}
    exact = one_way_sd(y, group, (0, 10 * unit), scale)
    return Problem("y ~ 1 + (1 | g)", pd.DataFrame({"g": group, "y": y}), exact, priors=priors)


def regression_slope(x, y, log_prior, scale):
    """`y ~ x`, by quadrature over sigma and the intercept."""
    fit, squares = stats.linregress(x, y), np.sum((x - x.mean()) ** 2)
    least = np.sum((y - fit.intercept - fit.slope * x) ** 2)
    spike = scale * np.sinh(np.linspace(-4, 4, 121))
    peak = fit.slope + fit.stderr * np.linspace(-9, 9, 120)
    slopes = np.unique(np.r_[spike, peak, fit.slope * np.linspace(-0.5, 1.5, 300)])
    sigmas = np.geomspace(np.sqrt(least / len(y)) / 3, 5 * y.std(), 250)
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    intercepts = y.mean() + np.outer(sigmas, nodes) / np.sqrt(len(y))
    table = normal_strata((least + squares * (slopes[:, None] - fit.slope) ** 2, len(y) - 1, sigmas**2))
    table += logsumexp(default_intercept_prior(intercepts, y), b=weights, axis=1)
    table += default_spread_prior(sigmas, y) + np.log(sigmas)
    return Exact("b_x", slopes, logsumexp(table, axis=1) + log_prior(slopes))


def slope_prior_against_sigma(rng):
    n, slope = int(rng.integers(15, 80)), rng.choice([-1, 1]) * rng.uniform(8, 60)
    x = rng.normal(size=n)
    y = slope * x + rng.normal(size=n)

    def exact(scale):
        return regression_slope(x, y, stats.norm(0, scale).logpdf, scale)

    scales = np.round(abs(slope) * np.geomspace(0.03, 0.2, 60), 3)
    scale = balancing(lambda s: log_odds(exact(s), 0.6 * slope), scales, rng)
    return Problem("y ~ x", pd.DataFrame({"x": x, "y": y}), exact(scale), priors={"b": f"normal(0, {scale})"})


def heavy_tailed_prior(rng):
    """A narrow prior with wide tails, and an effect of five to eight standard errors."""
    n, df = int(rng.integers(60, 400)), int(rng.choice([1, 2, 3]))
    x = rng.normal(size=n)
    y = rng.uniform(5, 6 + df) / np.sqrt(n) * x + rng.normal(size=n)

    def exact(scale):
        return regression_slope(x, y, stats.t(df, 0, scale).logpdf, scale)

    scales = np.round(np.geomspace(0.001, 0.1, 30) / np.sqrt(n), 6)
    scale = balancing(lambda s: log_odds(exact(s), 1.5 / np.sqrt(n)), scales, rng)
    priors = {"b": f"student_t({df}, 0, {scale})"}
    return Problem("y ~ x", pd.DataFrame({"x": x, "y": y}), exact(scale), priors=priors)


def intercept_prior_in_a_crossed_design(rng):
    """Either the subjects' SD or the items' can take up the misfit."""
    subjects = int(rng.integers(10, 30))
    items, mean = subjects + int(rng.choice([0, 0, 1, 6])), rng.uniform(15, 40)
    subject, item = np.divmod(np.arange(subjects * items), items)
    y = mean + rng.normal(size=subjects)[subject] + rng.normal(size=items)[item] + rng.normal(size=len(item))
    by_subject, by_item = (np.bincount(g, y) / np.bincount(g) - y.mean() for g in (subject, item))
    within = np.sum((y - y.mean() - by_subject[subject] - by_item[item]) ** 2)
    sds, sigmas = np.geomspace(0.02, 5 * mean, 110), np.geomspace(0.7, 1.4, 16)
    first, second = sds[:, None, None], sds[:, None]
    table = default_spread_prior(sigmas, y) + np.log(sigmas * second) + default_spread_prior(second, y)
    table = table + default_spread_prior(first, y)
    table += normal_strata(
        (within, (subjects - 1) * (items - 1), sigmas**2),
        (by_subject @ by_subject, subjects - 1, first**2 + sigmas**2 / items),
        (by_item @ by_item, items - 1, second**2 + sigmas**2 / subjects),
    )
    of_mean = first**2 / subjects + second**2 / items + sigmas**2 / len(y)

    def exact(scale):
        whole = table + normal_strata((y.mean() ** 2, 1, of_mean + scale**2))
        return Exact("sd_subject__Intercept", sds, logsumexp(whole, axis=(1, 2)))

    scales = np.round(mean * np.geomspace(0.03, 0.2, 30), 2)
    scale = balancing(lambda s: log_odds(exact(s), mean / 4), scales, rng)
    data, priors = (
        pd.DataFrame({"subject": subject, "item": item, "y": y}),
        {"Intercept": f"normal(0, {scale})"},
    )
    return Problem("y ~ 1 + (1 | subject) + (1 | item)", data, exact(scale), priors=priors)


def slope_prior_against_group_slopes(rng):
    levels, each, slope = int(rng.integers(12, 45)), 2 * int(rng.integers(3, 8)), rng.uniform(8, 30)
    group, x = np.repeat(np.arange(levels), each), np.resize([-1.0, 1.0], levels * each)
    y = rng.normal(size=levels)[group] + rng.normal(slope, 0.7, levels)[group] * x + rng.normal(size=len(x))
    means, slopes = np.bincount(group, y) / each, np.bincount(group, x * y) / each
    within = np.sum((y - means[group] - slopes[group] * x) ** 2)
    sds, sigmas = np.geomspace(0.01, 5 * slope, 300)[:, None], np.geomspace(0.6, 1.7, 40)
    of_level = sds**2 + sigmas**2 / each
    # The intercept's default prior is far wider than its likelihood, so it counts as flat.
    intercepts = normal_strata((np.var(means) * levels, levels - 1, of_level)) + default_spread_prior(sds, y)
    table = normal_strata(
        (within, len(y) - 2 * levels, sigmas**2), (np.var(slopes) * levels, levels - 1, of_level)
    )
    table += logsumexp(intercepts + np.log(sds), axis=0) + default_spread_prior(sds, y)
    table += default_spread_prior(sigmas, y) + np.log(sigmas)

    def exact(scale):
        whole = table + normal_strata((slopes.mean() ** 2, 1, of_level / levels + scale**2))
        return Exact("sd_g__x", sds[:, 0], logsumexp(whole, axis=1))

    scales = np.round(slope * np.geomspace(0.03, 0.2, 60), 3)
    scale = balancing(lambda s: log_odds(exact(s), slope / 3), scales, rng)
    data = pd.DataFrame({"g": group, "x": x, "y": y})
    return Problem("y ~ x + (x || g)", data, exact(scale), priors={"b": f"normal(0, {scale})"})


KINDS = {
    make.__name__: make
    for make in (
        stray_predictor,
        stray_cluster,
        hump,
        hump_by_subject,
        intercept_prior_against_group_sd,
        intercept_prior_in_a_crossed_design,
        slope_prior_against_group_slopes,
        slope_prior_against_sigma,
        sd_prior_against_sigma,
        heavy_tailed_prior,
    )
}
