"""Distributions that SciPy lacks, from their definitions: by brute-force sums and by quadrature."""

import numpy as np
from scipy import integrate, special, stats


class Counts:
    """From log weights, which need not sum to one."""

    def __init__(self, log_weight):
        self.log_weight, self.counts = log_weight, np.arange(4000.0)
        self.log_total = special.logsumexp(log_weight(self.counts))
        self.table = self.pmf(self.counts)

    def logpmf(self, y):
        return self.log_weight(y) - self.log_total

    def pmf(self, y):
        return np.exp(self.logpmf(y))

    def cdf(self, x):
        return self.table[self.counts <= x].sum()

    def moment(self, order):
        return self.table @ self.counts**order


def zero_truncated(counts):
    return Counts(lambda y: np.where(y > 0, counts.logpmf(y), -np.inf))


def com_poisson(mu, shape):
    return Counts(lambda y: y * np.log(mu) - shape * special.gammaln(y + 1))


def discrete_weibull(mu, shape):
    latent = stats.weibull_min(shape, scale=(-np.log(mu)) ** (-1 / shape))
    return Counts(lambda y: latent.logsf(y) + np.log(-np.expm1(latent.logsf(y + 1) - latent.logsf(y))))


class Density:
    """From a log density between two ends. `marginal` is that of the response alone, if it differs."""

    def __init__(self, logpdf, lower, upper, marginal=None):
        self.logpdf, self.ends = logpdf, (lower, upper)
        self.pdf = marginal or (lambda y: np.exp(logpdf(y)))

    def support(self):
        return self.ends

    def integral(self, function, start, end):
        start, end = np.clip([start, end], *self.ends)
        return integrate.quad(lambda y: function(y) * self.pdf(y), start, end, epsabs=0, epsrel=1e-11)[0]

    def cdf(self, x):
        return self.integral(np.ones_like, -np.inf, x)

    def moment(self, order):
        return self.integral(lambda y: y**order, -np.inf, np.inf)


def von_mises(mu, kappa):
    return Density(lambda y: stats.vonmises.logpdf(y, kappa, mu), -np.pi, np.pi)


def extended_beta_parts(mu, phi, kappa):
    """The masses at 0 and 1, and the distribution between them."""
    latent = stats.beta(mu * phi, (1 - mu) * phi, -kappa, 1 + 2 * kappa)
    masses = {0: latent.cdf(0), 1: latent.sf(1)}
    return masses, Density(lambda y: latent.logpdf(y) - np.log(1 - masses[0] - masses[1]), 0, 1)


def log_lower_passage(time, drift, width, start):
    """Feller's two series, with far more terms than they need, and with the switch at another time."""
    scaled, k = time / width**2, np.arange(-40.0, 41)
    if scaled < 1.5:
        logs, factors = (
            -((start + 2 * k) ** 2) / (2 * scaled),
            (start + 2 * k) / np.sqrt(2 * np.pi * scaled**3),
        )
    else:
        logs, factors = -((k[41:] * np.pi) ** 2) * scaled / 2, np.pi * k[41:] * np.sin(k[41:] * np.pi * start)
    series = logs.max() + np.log(factors @ np.exp(logs - logs.max()))
    return series - drift * width * start - drift**2 * time / 2 - 2 * np.log(width)


def wiener(mu, bs, ndt, bias, decision=1):
    sides = [
        lambda y: log_lower_passage(y - ndt, mu, bs, bias),
        lambda y: log_lower_passage(y - ndt, -mu, bs, 1 - bias),
    ]
    return Density(sides[int(decision)], ndt, np.inf, lambda y: np.exp(sides[0](y)) + np.exp(sides[1](y)))


class ApproximateNormal:
    """Stan's Phi_approx."""

    def logcdf(self, x):
        return special.log_expit(0.07056 * x**3 + 1.5976 * x)

    def logsf(self, x):
        return self.logcdf(-x)

    def cdf(self, x):
        return np.exp(self.logcdf(x))


class Softit(ApproximateNormal):
    def logcdf(self, x):
        return -np.log1p(1 / np.logaddexp(0, x))

    def logsf(self, x):
        return -np.log1p(np.logaddexp(0, x))
