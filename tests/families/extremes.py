"""Inputs far into the tails, with their log-likelihoods from closed forms, sums and quadrature."""

from dataclasses import dataclass

import numpy as np
from scipy import integrate, special, stats

from brmspy.design.encoded import Observations
from brmspy.families import DparValues, Family, brmsfamily
from tests.families.cases import (
    CASES,
    LATENT,
    THRESHOLDS,
    TRIALS,
    log_density,
    observe,
    truth,
    typical_values,
)


@dataclass
class Extreme:
    label: str
    family: Family
    observations: Observations
    values: DparValues
    expected: np.ndarray


def log_integral(log_f, start, end):
    """The log of the integral of a function that is largest near `start`, on a log scale of distance."""
    direction, reach = np.sign(end - start), min(abs(end - start), 1e6 * max(abs(start), 1))
    steps = np.linspace(np.log(1e-14 * min(abs(start), reach)), np.log(reach * (1 - 1e-13)), 24001)
    with np.errstate(all="ignore"):
        logs = np.nan_to_num(log_f(start + direction * np.exp(steps)), nan=-np.inf, neginf=-np.inf) + steps
    return logs.max() + np.log(integrate.simpson(np.exp(logs - logs.max()), x=steps))


def log_outer_mass(family, distribution, x, upper):
    if hasattr(distribution, "masses"):
        return np.log(distribution.rest) + log_outer_mass(family, distribution.base, x, upper)
    if family.is_discrete:
        return special.logsumexp(distribution.logpmf(np.arange(x + 1, x + 2000)))
    return log_integral(distribution.logpdf, x, distribution.support()[int(upper)])


def far_responses(name):
    """A far value: observed, censored outwards, censored to an interval, and truncated to the tail."""
    family, case = brmsfamily(name), CASES[name]
    values = typical_values(family, case.values, np.zeros(1))
    for x in case.far:
        observed, upper = observe(family, y=[x]), x > case.points[-1]
        distribution = truth(family, observed, values, 0)
        density = log_density(distribution, x)
        yield Extreme(f"{name} at {x}", family, observed, values, np.array([density]))
        if "cens" not in family.distribution.terms:
            continue
        mass = log_outer_mass(family, distribution, x, upper)
        trials, y = observed.trials, observed.y
        censored = Observations(y, trials=trials, censoring=np.array([1 if upper else -1]))
        yield Extreme(f"{name} beyond {x}", family, censored, values, np.array([mass]))
        bound = {"lower" if upper else "upper": y}
        inclusive = np.logaddexp(mass, density) if family.is_discrete else mass
        truncated = Observations(y, trials=trials, **bound)
        yield Extreme(f"{name} cut at {x}", family, truncated, values, np.array([density - inclusive]))
        if not name.endswith("beta") and trials is None:
            other = x + 1 if family.is_discrete else x * (1.001 if upper or x < 0 else 0.9)
            inner = mass + np.log1p(-np.exp(log_outer_mass(family, distribution, other, upper) - mass))
            start, end = (np.array([end], dtype=float) for end in sorted([x, other]))
            interval = Observations(start, censoring=np.array([2]), interval_end=end)
            yield Extreme(f"{name} around {x}", family, interval, values, np.array([inner]))


def far_predictors(link):
    latent = LATENT[link]
    for eta in {
        "logit": (-900, 900),
        "probit": (-60, 60),
        "cloglog": (-200, 7),
        "cauchit": (-1e9, 1e9),
        "probit_approx": (-30, 30),
        "softit": (-200, 900),
    }[link]:
        y, values = np.array([0.0, 1.0]), DparValues({"mu": np.full(2, float(eta))})
        logs = np.array([latent.logsf(eta), latent.logcdf(eta)])
        yield Extreme(f"bernoulli {link} {eta}", brmsfamily("bernoulli", link), Observations(y), values, logs)
        counts = Observations(y + 3, trials=np.full(2, float(TRIALS)))
        expected = np.log(special.comb(TRIALS, y + 3)) + (y + 3) * logs[1] + (TRIALS - y - 3) * logs[0]
        yield Extreme(f"binomial {link} {eta}", brmsfamily("binomial", link), counts, values, expected)
        if link not in ("cauchit", "softit"):
            edges = np.array([-np.inf, *THRESHOLDS, np.inf]) + eta
            tails = latent.logsf(edges) if eta > 0 else latent.logcdf(edges)
            expected = np.maximum(tails[1:], tails[:-1]) + np.log1p(-np.exp(-np.abs(np.diff(tails))))
            family = brmsfamily("cumulative", link)
            values = DparValues({"mu": np.full(4, -float(eta))}, thresholds=THRESHOLDS)
            yield Extreme(f"cumulative {link} {eta}", family, observe(family, y=range(4)), values, expected)


def limits():
    """Where one family becomes another."""
    y = np.array([0.0, 1, 3, 9])

    def at(name, expected, mu, trials=None, **others):
        family = brmsfamily(name)
        natural = {"mu": mu, **others}
        values = DparValues({dpar: np.full(4, family.link(dpar).apply(x)) for dpar, x in natural.items()})
        return Extreme(f"{name} {others}", family, Observations(y, trials=trials), values, expected)

    yield at("negbinomial", stats.poisson.logpmf(y, 2.5), 2.5, shape=1e14)
    yield at("beta_binomial", stats.binom.logpmf(y, 12, 0.3), 0.3, np.full(4, 12.0), phi=1e14)
    yield at("student", stats.norm.logpdf(y, 2, 3), 2, sigma=3, nu=1e14)
    yield at("exgaussian", stats.norm.logpdf(y, 2, 3), 2, sigma=3, beta=1e-6)
    yield at("exgaussian", stats.expon.logpdf(y, -1, 3), 2, sigma=1e-9, beta=3)
    yield at("skew_normal", stats.norm.logpdf(y, 2, 3), 2, sigma=3, alpha=0.0)
    odds = {"mub": np.full(4, 900.0), "muc": np.full(4, -900.0), "mud": np.full(4, 899.0)}
    family, expected = brmsfamily("categorical"), special.log_softmax([0, 900, -900, 899])
    yield Extreme("categorical 900", family, observe(family, y=range(4)), DparValues(odds), expected)


EXTREMES = [
    *(extreme for name in CASES for extreme in far_responses(name)),
    *(extreme for link in LATENT for extreme in far_predictors(link)),
    *limits(),
]
