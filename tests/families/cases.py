"""One test case for each family: its parameters' values, and SciPy's account of the same distribution."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special, stats

from brmspy.design.encoded import Observations
from brmspy.families import DISTRIBUTIONS, DparValues
from tests.families import truths

ROWS = 12
TRIALS = 12
THRESHOLDS = np.array([-1.0, 0.2, 1.5])
CATEGORIES = {"ordinal": ("a", "b", "c", "d"), "categorical": ("a", "b", "c", "d")}
# Before SciPy 1.15, `cauchy` loses digits in its tails, and `t` does not.
LATENT = {
    "logit": stats.logistic,
    "probit": stats.norm,
    "cloglog": stats.gumbel_l,
    "cauchit": stats.t(1),
    "probit_approx": truths.ApproximateNormal(),
    "softit": truths.Softit(),
}
INVERSE_LINKS = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "logm1": lambda eta: 1 + np.exp(eta),
    "log1p": lambda eta: np.exp(eta) - 1,
    "1/mu^2": lambda eta: eta**-0.5,
    "tan_half": lambda eta: np.angle((1 + 1j * eta) ** 2),
    "inverse": lambda eta: 1 / eta,
    "sqrt": np.square,
    "softplus": lambda eta: np.logaddexp(0, eta),
    "squareplus": lambda eta: (eta + np.sqrt(eta**2 + 4)) / 2,
} | {name: latent.cdf for name, latent in LATENT.items()}


class Mixture:
    """Point masses, and a SciPy distribution that has the rest of the probability."""

    def __init__(self, masses, base=None):
        self.masses, self.base, self.rest = masses, base, 1 - sum(masses.values())

    def logpdf(self, y):
        is_count = hasattr(self.base, "logpmf")
        if y in self.masses:
            return np.log(self.masses[y] + (self.rest * self.base.pmf(y) if is_count else 0))
        return np.log(self.rest) + log_density(self.base, y)

    def cdf(self, x):
        from_base = self.rest * self.base.cdf(x) if self.base else 0
        return sum(mass * (at <= x) for at, mass in self.masses.items()) + from_base

    def moment(self, order):
        return sum(mass * at**order for at, mass in self.masses.items()) + self.rest * self.base.moment(order)


def log_density(distribution, y):
    return distribution.logpmf(y) if hasattr(distribution, "logpmf") else distribution.logpdf(y)


def skew_normal(mu, sigma, alpha):
    scale = sigma / stats.skewnorm.std(alpha)
    return stats.skewnorm(alpha, mu - scale * stats.skewnorm.mean(alpha), scale)


def lognormal(mu, sigma, ndt=0):
    return stats.lognorm(sigma, ndt, np.exp(mu))


def gamma(mu, shape):
    return stats.gamma(shape, 0, mu / shape)


def asym_laplace(mu, sigma, quantile):
    return stats.laplace_asymmetric(
        np.sqrt(quantile / (1 - quantile)), mu, sigma / np.sqrt(quantile * (1 - quantile))
    )


def beta_binomial(mu, phi):
    return stats.betabinom(TRIALS, mu * phi, (1 - mu) * phi)


def ordered_beta(mu, phi, cutzero, cutone):
    latent = stats.logistic(special.logit(mu))
    return Mixture({0: latent.cdf(cutzero), 1: latent.sf(cutzero + np.exp(cutone))}, beta(mu, phi))


def negbinomial(mu, shape, exposure=1):
    return stats.nbinom(shape * exposure, shape / (shape + mu))


def beta(mu, phi):
    return stats.beta(mu * phi, (1 - mu) * phi)


def categories(probabilities):
    return Mixture(dict(enumerate(probabilities)))


def ordinal_probabilities(name, cdf, edges, hu=None):
    """As Bürkner and Vuorre (2019) define them, from disc * (threshold - eta)."""
    if name.endswith("cumulative"):
        found = np.diff([0, *cdf(edges), 1])
        return found if hu is None else np.r_[hu, (1 - hu) * found]
    up = 1 - cdf(edges) if name == "sratio" else cdf(-edges)
    beyond = slice(None) if name == "acat" else slice(1)
    found = np.array([up[:k].prod() * (1 - up[k:][beyond]).prod() for k in range(len(up) + 1)])
    return found / found.sum() if name == "acat" else found


@dataclass(frozen=True)
class Case:
    values: dict
    truth: Callable
    """From natural-scale values to a frozen distribution."""
    points: tuple
    """Four increasing values in the bulk."""
    far: tuple = ()
    """Values whose density underflows, or nearly."""
    wander: float = 4.0
    """How far its linear predictors can move with every response still possible."""


REAL, TIMES, COUNTS, SHARES = (-0.7, 0.3, 1.1, 2.4), (0.5, 0.9, 1.7, 3.2), (0, 1, 3, 6), (0.1, 0.3, 0.5, 0.8)
CASES = {
    "gaussian": Case({"mu": 0.6, "sigma": 1.3}, lambda mu, sigma: stats.norm(mu, sigma), REAL, (-90, 120)),
    "student": Case(
        {"mu": 0.6, "sigma": 1.3, "nu": 5.5}, lambda mu, sigma, nu: stats.t(nu, mu, sigma), REAL, (-1e9, 1e12)
    ),
    "skew_normal": Case({"mu": 0.6, "sigma": 1.3, "alpha": 2.5}, skew_normal, REAL, (-40, 120)),
    "exgaussian": Case(
        {"mu": 0.6, "sigma": 0.8, "beta": 1.1},
        lambda mu, sigma, beta: stats.exponnorm(beta / sigma, mu - beta, sigma),
        REAL,
        (-50, 1500),
    ),
    "lognormal": Case({"mu": 0.3, "sigma": 0.6}, lognormal, TIMES, (1e-14, 1e15)),
    "shifted_lognormal": Case({"mu": 0.3, "sigma": 0.6, "ndt": 0.2}, lognormal, TIMES, (1e15,)),
    "hurdle_lognormal": Case(
        {"mu": 0.3, "sigma": 0.6, "hu": 0.2},
        lambda mu, sigma, hu: Mixture({0: hu}, lognormal(mu, sigma)),
        (0, *TIMES[1:]),
        (1e15,),
    ),
    "gamma": Case({"mu": 1.5, "shape": 3.3}, gamma, TIMES, (1e-120, 900)),
    "weibull": Case(
        {"mu": 1.5, "shape": 1.7},
        lambda mu, shape: stats.weibull_min(shape, 0, mu / special.gamma(1 + 1 / shape)),
        TIMES,
        (1e-100, 150),
    ),
    "exponential": Case({"mu": 1.5}, lambda mu: stats.expon(0, mu), TIMES, (1e-100, 2000)),
    "beta": Case({"mu": 0.4, "phi": 7.7}, beta, SHARES, (1e-150, 1 - 2.0**-20)),
    "zero_one_inflated_beta": Case(
        {"mu": 0.4, "phi": 7.7, "zoi": 0.2, "coi": 0.3},
        lambda mu, phi, zoi, coi: Mixture({0: zoi * (1 - coi), 1: zoi * coi}, beta(mu, phi)),
        (0, 0.3, 0.7, 1),
        (1e-150,),
    ),
    "bernoulli": Case({"mu": 0.4}, lambda mu: stats.bernoulli(mu), (0, 0, 1, 1)),
    "binomial": Case({"mu": 0.3}, lambda mu: stats.binom(TRIALS, mu), COUNTS, (TRIALS - 1,)),
    "beta_binomial": Case(
        {"mu": 0.3, "phi": 7.7},
        beta_binomial,
        COUNTS,
        (TRIALS - 1,),
    ),
    "poisson": Case({"mu": 2.5}, lambda mu, exposure=1: stats.poisson(mu * exposure), COUNTS, (400,)),
    "negbinomial": Case({"mu": 2.5, "shape": 1.8}, negbinomial, COUNTS, (3000,)),
    "zero_inflated_poisson": Case(
        {"mu": 2.5, "zi": 0.2}, lambda mu, zi: Mixture({0: zi}, stats.poisson(mu)), COUNTS, (400,)
    ),
    "zero_inflated_negbinomial": Case(
        {"mu": 2.5, "shape": 1.8, "zi": 0.2},
        lambda mu, shape, zi: Mixture({0: zi}, negbinomial(mu, shape)),
        COUNTS,
        (3000,),
    ),
    "asym_laplace": Case({"mu": 0.6, "sigma": 0.5, "quantile": 0.3}, asym_laplace, REAL, (-900, 2000)),
    "zero_inflated_asym_laplace": Case(
        {"mu": 0.6, "sigma": 0.5, "quantile": 0.3, "zi": 0.2},
        lambda zi, **rest: Mixture({0: zi}, asym_laplace(**rest)),
        (-0.7, -0.3, 0, 2.4),
        (-900, 2000),
    ),
    "gen_extreme_value": Case(
        {"mu": 0.6, "sigma": 1.3, "xi": 0.12},
        lambda mu, sigma, xi: stats.genextreme(-xi, mu, sigma),
        REAL,
        (-5, 1e12),
        wander=0.25,
    ),
    "von_mises": Case({"mu": 0.6, "kappa": 2.5}, truths.von_mises, REAL),
    "wiener": Case({"mu": 0.8, "bs": 1.5, "ndt": 0.3, "bias": 0.4}, truths.wiener, TIMES, (0.3375, 600)),
    "frechet": Case(
        {"mu": 1.5, "nu": 3.3},
        lambda mu, nu: stats.invweibull(nu, 0, mu / special.gamma(1 - 1 / nu)),
        TIMES,
        (0.27, 1e30),
        wander=1.5,
    ),
    "inverse.gaussian": Case(
        {"mu": 1.5, "shape": 3.3},
        lambda mu, shape: stats.invgauss(mu / shape, 0, shape),
        TIMES,
        (1e-3, 1500),
        wander=0.3,
    ),
    "hurdle_gamma": Case(
        {"mu": 1.5, "shape": 3.3, "hu": 0.2},
        lambda mu, shape, hu: Mixture({0: hu}, gamma(mu, shape)),
        (0, *TIMES[1:]),
        (900,),
    ),
    "zero_inflated_beta": Case(
        {"mu": 0.4, "phi": 7.7, "zi": 0.2},
        lambda mu, phi, zi: Mixture({0: zi}, beta(mu, phi)),
        (0, *SHARES[1:]),
        (1 - 2.0**-20,),
    ),
    "xbeta": Case(
        {"mu": 0.4, "phi": 4.4, "kappa": 0.2},
        lambda **given: Mixture(*truths.extended_beta_parts(**given)),
        (0, 0.3, 0.7, 1),
    ),
    "ordbeta": Case(
        {"mu": 0.4, "phi": 7.7, "cutzero": -1.5, "cutone": 1.1}, ordered_beta, (0, 0.3, 0.7, 1), (1e-150,)
    ),
    "zero_inflated_binomial": Case(
        {"mu": 0.3, "zi": 0.2},
        lambda mu, zi: Mixture({0: zi}, stats.binom(TRIALS, mu)),
        COUNTS,
        (TRIALS - 1,),
    ),
    "zero_inflated_beta_binomial": Case(
        {"mu": 0.3, "phi": 7.7, "zi": 0.2},
        lambda mu, phi, zi: Mixture({0: zi}, beta_binomial(mu, phi)),
        COUNTS,
        (TRIALS - 1,),
    ),
    "negbinomial2": Case(
        {"mu": 2.5, "sigma": 0.6},
        lambda mu, sigma, **rest: negbinomial(mu, 1 / sigma, **rest),
        COUNTS,
        (3000,),
    ),
    "geometric": Case({"mu": 2.5}, lambda mu, **rest: negbinomial(mu, 1, **rest), COUNTS, (3000,)),
    "discrete_weibull": Case({"mu": 0.8, "shape": 1.2}, truths.discrete_weibull, COUNTS, (1500,), wander=1.5),
    "com_poisson": Case({"mu": 2.0, "shape": 0.7}, truths.com_poisson, COUNTS, (400,), wander=0.8),
    "hurdle_poisson": Case(
        {"mu": 2.5, "hu": 0.2},
        lambda mu, hu: Mixture({0: hu}, truths.zero_truncated(stats.poisson(mu))),
        COUNTS,
        (400,),
    ),
    "hurdle_negbinomial": Case(
        {"mu": 2.5, "shape": 1.8, "hu": 0.2},
        lambda mu, shape, hu: Mixture({0: hu}, truths.zero_truncated(negbinomial(mu, shape))),
        COUNTS,
        (3000,),
    ),
    "cumulative": Case({"mu": 0.6, "disc": 1.4}, categories, (0, 1, 2, 3)),
    **{
        name: Case({"mu": 0.6, "disc": 1.4}, categories, (0, 1, 2, 3))
        for name in ("sratio", "cratio", "acat")
    },
    "hurdle_cumulative": Case({"mu": 0.6, "hu": 0.2, "disc": 1.4}, categories, (0, 1, 2, 3)),
    "categorical": Case({"mub": 0.6, "muc": -0.4, "mud": 1.2}, categories, (0, 1, 2, 3)),
}
CELLS = np.arange(ROWS) % 3


def term_sets(name):
    """No response term, each one alone, and lastly all at once."""
    allowed = [
        term for term in DISTRIBUTIONS[name].terms if term != "thres" and term not in ("trials", "dec")
    ]
    return list(dict.fromkeys([(), *((term,) for term in allowed), tuple(allowed)]))


def observe(family, terms=(), y=None):
    """Twelve rows in three cells. Each response term takes every form that it can."""
    points = CASES[family.name].points
    a, b, c, d = points
    y = (
        np.resize([a, b, c, d, b, c, c, a, d, b, c, b], ROWS).astype(float)
        if y is None
        else np.asarray(y, float)
    )
    trials = np.full(len(y), float(TRIALS)) if "trials" in family.distribution.terms else None
    observations = Observations(y, CATEGORIES.get(family.kind, ()), trials)
    if "dec" in family.distribution.terms:
        observations = replace(observations, decisions=np.resize([1.0, 0, 0, 1, 1], len(y)))
    given = {
        "rate": {"exposure": np.linspace(0.5, 2.5, ROWS)},
        "weights": {"weights": np.resize([1, 0.5, 2, 0, 3.5], ROWS)},
        "se": {"se": np.linspace(0.5, 1.5, ROWS)},
        "cens": {
            "censoring": np.array([0, 1, -1, 0, 2, 1, 2, -1, 0, -1, 0, 0]),
            "interval_end": np.where(y == b, c, d).astype(float),
        },
        "trunc": {
            "lower": np.where(
                (y > a) & (np.arange(len(y)) % 3 != 0), b if family.is_discrete else (a + b) / 2, -np.inf
            ),
            "upper": np.where(np.arange(len(y)) % 4 != 1, d, np.inf),
        },
    }
    for term in terms:
        observations = replace(observations, **given[term])
    return observations


def typical_values(family, predicted=("mu",), cells=CELLS):
    """The case's values, with those that are predicted varying a little between cells."""
    linear, scalars = {}, {}
    for number, (name, value) in enumerate(CASES[family.name].values.items()):
        if name in predicted or name.startswith("mu"):
            linear[name] = family.link(name).apply(value * (1 + 0.13 * np.sin(cells + number + 1)))
        elif not any(dpar.is_optional for dpar in family.dpars if dpar.name == name):
            scalars[name] = np.array([value])
    return DparValues(
        linear, scalars, THRESHOLDS["hu" in {*linear, *scalars} :] if family.kind == "ordinal" else None
    )


def truth(family, observations, values, row):
    """One row's distribution, with no help from the code under test."""
    linear = {name: eta[row] for name, eta in values.predicted.items()}
    if family.kind == "categorical":
        return categories(special.softmax([0, *linear.values()]))
    natural = {name: INVERSE_LINKS[family.link(name).name](eta) for name, eta in linear.items()}
    natural |= {name: value[0] for name, value in values.scalars.items()}
    if family.kind == "ordinal":
        edges = natural.get("disc", 1) * (values.thresholds - linear["mu"])
        return categories(
            ordinal_probabilities(family.name, INVERSE_LINKS[family.links[0]], edges, natural.get("hu"))
        )
    if observations.se is not None:
        natural["sigma"] = np.hypot(natural.get("sigma", 0), observations.se[row])
    for name, known in {"exposure": observations.exposure, "decision": observations.decisions}.items():
        natural |= {} if known is None else {name: known[row]}
    return CASES[family.name].truth(**natural)


def true_log_likelihood(family, observations, values):
    """Each row's, straight from the definitions; sound only in the bulk."""
    result = []
    for row, y in enumerate(observations.y):
        distribution = truth(family, observations, values, row)
        lower = -np.inf if observations.lower is None else observations.lower[row] - family.is_discrete
        upper = np.inf if observations.upper is None else observations.upper[row]
        code = 0 if observations.censoring is None else observations.censoring[row]
        if code:
            start, end = {1: (y, upper), -1: (lower, y), 2: (y, observations.interval_end[row])}[code]
            value = np.log(distribution.cdf(end) - distribution.cdf(start))
        else:
            value = log_density(distribution, y)
        if observations.lower is not None or observations.upper is not None:
            value -= np.log(distribution.cdf(upper) - distribution.cdf(lower))
        result.append(value * (1 if observations.weights is None else observations.weights[row]))
    return np.array(result)
