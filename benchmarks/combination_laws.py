"""Each family's distribution for arrays of draws x rows, from SciPy and the manual's definitions alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import interpolate, special, stats

from tests.families import cases, truths

COUNTS = np.arange(250.0)[:, None, None]
_STEPS = np.linspace(-3, 3, 401)[:, None, None]
NODES = special.expit(np.pi * np.sinh(_STEPS))
WEIGHTS = NODES * (1 - NODES) * np.pi * np.cosh(_STEPS) * 6 / 400
"""The tanh-sinh rule from 0 to 1."""
HAZARD_KNOTS = (0.0, 1.2, 40.0)


@dataclass
class Law:
    logpdf: Callable
    cdf: Callable = None
    mean: Callable = None
    between: Callable = None
    """The integral of y over the distribution, from above one value to another."""


def counts(logpmf, cdf=None, mean=None):
    def summed(end, power=0):
        return np.sum(COUNTS**power * np.exp(logpmf(COUNTS)) * (end >= COUNTS), axis=0)

    def between(lower, upper):
        return np.where(np.isinf(upper), mean(), summed(upper, 1)) - summed(lower, 1)

    mean = mean or (lambda: summed(np.inf, 1))
    return Law(logpmf, cdf or summed, mean, between)


def of_scipy(frozen):
    if hasattr(frozen, "logpmf"):
        return counts(frozen.logpmf, frozen.cdf, frozen.mean)

    def below(end):
        """By parts, over a line that is mapped onto the nodes."""
        at, start = np.where(np.isfinite(end), end, 0), frozen.support()[0]
        is_bounded = np.isfinite(start)
        length = at - np.where(is_bounded, start, 0)
        back = np.where(is_bounded, length * NODES, -np.log(NODES) / NODES**0.3)
        slope = np.where(is_bounded, length, (1 - 0.3 * np.log(NODES)) / NODES**1.3)
        partial = at * frozen.cdf(at) - np.sum(frozen.cdf(at - back) * slope * WEIGHTS, axis=0)
        return np.where(np.isfinite(end), partial, np.where(end > 0, frozen.mean(), 0))

    return Law(frozen.logpdf, frozen.cdf, frozen.mean, lambda lower, upper: below(upper) - below(lower))


def with_masses(base, masses, is_count=False):
    rest = 1 - sum(masses.values())

    def logpdf(y):
        found = np.log(rest) + base.logpdf(y)
        for at, mass in masses.items():
            found = np.where(y == at, np.log(mass + (np.exp(found) if is_count else 0)), found)
        return found

    return Law(
        logpdf,
        lambda y: rest * base.cdf(y) + sum(mass * (at <= y) for at, mass in masses.items()),
        lambda: rest * base.mean() + masses.get(1, 0),
        lambda lower, upper: rest * base.between(lower, upper),
    )


def without_zero(base):
    rest = -np.expm1(base.logpdf(0))
    return counts(
        lambda y: np.where(y > 0, base.logpdf(y) - np.log(rest), -np.inf),
        lambda y: np.maximum(base.cdf(y) - (1 - rest), 0) / rest,
        lambda: base.mean() / rest,
    )


def com_poisson(mu, shape):
    def weight(y):
        return y * np.log(mu) - shape * special.gammaln(y + 1)

    total = special.logsumexp(weight(COUNTS), axis=0)
    total = np.where(weight(COUNTS[-1]) < total - 25, total, np.nan)
    return counts(lambda y: weight(y) - total)


def discrete_weibull(mu, shape):
    def beyond(y):
        return mu ** (np.maximum(y + 1, 0) ** shape)

    def mean():
        return np.where(beyond(COUNTS[-1]) < 1e-10, beyond(COUNTS).sum(axis=0), np.nan)

    return counts(lambda y: np.log(beyond(y - 1) - beyond(y)), lambda y: 1 - beyond(y), mean)


def von_mises(mu, kappa):
    def cdf(y):
        return stats.vonmises.cdf(np.clip(y, -np.pi, np.pi), kappa, mu) - stats.vonmises.cdf(
            -np.pi, kappa, mu
        )

    return Law(lambda y: stats.vonmises.logpdf(y, kappa, mu), cdf)


def student(mu, sigma, nu):
    """Its tails can be too heavy for `of_scipy` to integrate."""
    law = of_scipy(stats.t(nu, mu, sigma))

    def moment(end):
        z = np.where(np.isfinite(end), (end - mu) / sigma, 0)
        return mu * law.cdf(end) - np.isfinite(end) * sigma * (nu + z**2) / (nu - 1) * stats.t.pdf(z, nu)

    return Law(law.logpdf, law.cdf, law.mean, lambda lower, upper: moment(upper) - moment(lower))


def wiener(mu, bs, ndt, bias, decision):
    passage = np.vectorize(lambda time, *rest: truths.log_lower_passage(time, *rest) if time > 0 else np.nan)
    return Law(lambda y: passage(y - ndt, np.where(decision, -mu, mu), bs, abs(decision - bias)))


def cox(mu, sbhaz):
    knots = np.repeat(HAZARD_KNOTS, [4, 1, 4])
    splines = interpolate.BSpline(knots, np.diag(4 / (knots[4:] - knots[:-4])), 3)

    def cumulative(y):
        return mu * (sbhaz @ splines.antiderivative()(np.clip(y, *HAZARD_KNOTS[::2])).T)

    return Law(
        lambda y: np.log(mu * (sbhaz @ splines(y).T)) - cumulative(y),
        lambda y: np.where(y == np.inf, 1, -np.expm1(-cumulative(y))),
    )


def extended_beta(mu, phi, kappa):
    latent = of_scipy(stats.beta(mu * phi, (1 - mu) * phi, -kappa, 1 + 2 * kappa))
    ends = np.log(latent.cdf(0)), np.log1p(-latent.cdf(1))
    return Law(
        lambda y: np.select([y == 0, y == 1], ends, latent.logpdf(y)),
        mean=lambda: latent.between(np.array(0.0), np.array(1.0)) + np.exp(ends[1]),
    )


def ordered_beta(mu, phi, cutzero, cutone):
    latent = stats.logistic(special.logit(mu))
    masses = {0: latent.cdf(cutzero), 1: latent.sf(cutzero + np.exp(cutone))}
    return with_masses(of_scipy(cases.beta(mu, phi)), masses)


_OWN = {
    "binomial": lambda mu, trials: of_scipy(stats.binom(trials, mu)),
    "beta_binomial": lambda mu, phi, trials: of_scipy(stats.betabinom(trials, mu * phi, (1 - mu) * phi)),
    "zero_one_inflated_beta": lambda mu, phi, zoi, coi: with_masses(
        of_scipy(cases.beta(mu, phi)), {0: zoi * (1 - coi), 1: zoi * coi}
    ),
    "com_poisson": com_poisson,
    "discrete_weibull": discrete_weibull,
    "von_mises": von_mises,
    "student": student,
    "wiener": wiener,
    "cox": cox,
    "xbeta": extended_beta,
    "ordbeta": ordered_beta,
}


def law_of(name, values):
    """`values` has the family's parameters, and any `trials`, `exposure` or `decision`."""
    stem = name.removeprefix("zero_inflated_").removeprefix("hurdle_")
    if stem == name:
        return _OWN[name](**values) if name in _OWN else of_scipy(cases.CASES[name].truth(**values))
    rest, is_count = dict(values), stem.endswith(("poisson", "binomial"))
    zero = rest.pop("hu" if "hu" in rest else "zi")
    base = law_of(stem, rest)
    return with_masses(without_zero(base) if is_count and "hu" in values else base, {0: zero}, is_count)


def of_categories(probabilities, first=1):
    """From draws x rows x categories."""
    labels = first + np.arange(probabilities.shape[-1])
    return Law(
        lambda y: np.log(np.sum(probabilities * (labels == y[..., None]), axis=-1)),
        lambda y: np.sum(probabilities * (labels <= y[..., None]), axis=-1),
        lambda: probabilities,
    )


def ordinal_probabilities(name, cdf, edges):
    """From disc * (threshold - eta), which is NaN beyond a row's last threshold (Bürkner and Vuorre 2019)."""
    ones, is_real = np.ones((*edges.shape[:-1], 1)), ~np.isnan(edges)
    if name.endswith("cumulative"):
        return np.diff(np.where(is_real, cdf(edges), 1), prepend=0, append=1)
    up = np.where(is_real, 1 - cdf(edges) if name == "sratio" else cdf(-edges), 0)
    reached, stops = np.dstack([ones, up.cumprod(axis=-1)]), np.dstack([1 - up, ones])
    if name != "acat":
        return reached * stops
    found = reached * stops[..., ::-1].cumprod(axis=-1)[..., ::-1]
    return found / found.sum(axis=-1, keepdims=True)


def of_columns(name, shares, phi=None, trials=1):
    """Counts or shares of categories."""
    lgamma = special.gammaln

    def logpdf(y):
        ways = lgamma(trials + 1) - lgamma(y + 1).sum(axis=-1)
        if name == "multinomial":
            return ways + np.sum(y * np.log(shares), axis=-1)
        alpha = shares * phi[..., None]
        if name == "dirichlet":
            return lgamma(phi) + np.sum((alpha - 1) * np.log(y) - lgamma(alpha), axis=-1)
        return ways + lgamma(phi) - lgamma(phi + trials) + np.sum(lgamma(alpha + y) - lgamma(alpha), axis=-1)

    return Law(logpdf, mean=lambda: shares * np.asarray(trials)[..., None])


def log_elliptical(deviations, scale, nu=None):
    """The multivariate normal, or t, over the last axis."""
    size = deviations.shape[-1]
    distance = np.sum(deviations * (np.linalg.inv(scale) @ deviations[..., None])[..., 0], axis=-1)
    volume = np.linalg.slogdet(scale)[1] / 2
    if nu is None:
        return -distance / 2 - volume - size * np.log(2 * np.pi) / 2
    constant = special.gammaln((nu + size) / 2) - special.gammaln(nu / 2) - size * np.log(nu * np.pi) / 2
    return constant - volume - (nu + size) / 2 * np.log1p(distance / nu)


def log_lkj(matrices, eta):
    """Lewandowski, Kurowicka and Joe (2009), equation 16."""
    rest = np.arange(1, matrices.shape[-1])
    shapes = eta + (rest - 1) / 2
    volume = np.sum((2 * eta - 2 + rest) * rest * np.log(2) + rest * special.betaln(shapes, shapes))
    return (eta - 1) * np.linalg.slogdet(matrices)[1] - volume


def log_copula(scores, rho):
    """Of two responses, over their own likelihoods. Each has the ends of its normal score, equal or not."""
    (a, b), (c, d) = sorted(scores, key=lambda ends: ends[0] is not ends[1])
    spread, cdf = np.sqrt(1 - rho**2), special.ndtr
    if c is d:
        return stats.norm.logpdf(c, rho * a, spread) - stats.norm.logpdf(c)
    first = a if a is b else special.ndtri(cdf(a) + NODES[25:-25] * (cdf(b) - cdf(a)))
    given = cdf((d - rho * first) / spread) - cdf((c - rho * first) / spread)
    return np.log((given if a is b else np.sum(given * WEIGHTS[25:-25], axis=0)) / (cdf(d) - cdf(c)))
