"""Stan's distributions, in Stan's parameterisations: of scalars, matrices and simplexes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from brmspy.arrays import FloatArray
from brmspy.families.special import log_normal_density

INF = math.inf
Pair = tuple[float, float]


@dataclass(frozen=True)
class PriorDistribution:
    """Each callable takes Stan's arguments last.

    The optional closed forms spare common priors the import of scipy.stats.
    """

    arguments: tuple[str, ...]
    positive: tuple[str, ...]
    in_scipy: Callable[..., tuple[Any, ...]]
    """The name in scipy.stats, then its shapes, location and scale."""
    support: Callable[..., Pair] = lambda *_: (-INF, INF)
    log_pdf: Callable[..., Any] | None = None
    tails: Callable[..., Pair] | None = None
    """The mass below and above a point inside the support."""
    as_normal: Callable[..., Pair] | None = None
    """A centre and a precision."""


def _positive_line(*_: float) -> Pair:
    return 0.0, INF


def _symmetric(cdf: Callable[[float], float], z: float) -> Pair:
    return cdf(z), cdf(-z)


def _normal_log_pdf(x: Any, mu: float, sigma: float) -> Any:
    return log_normal_density((x - mu) / sigma) - math.log(sigma)


def _student_log_pdf(x: Any, nu: float, mu: float, sigma: float) -> Any:
    constant = -special.betaln(nu / 2, 0.5) - 0.5 * math.log(nu) - math.log(sigma)
    return constant - (nu + 1) / 2 * np.log1p(((x - mu) / sigma) ** 2 / nu)


def _student_tails(x: float, nu: float, mu: float, sigma: float) -> Pair:
    return _symmetric(lambda z: special.stdtr(nu, z), (x - mu) / sigma)


def _logistic_log_pdf(x: Any, mu: float, sigma: float) -> Any:
    z = (x - mu) / sigma
    return special.log_expit(z) + special.log_expit(-z) - math.log(sigma)


def _inv_gamma_log_pdf(x: Any, a: float, b: float) -> Any:
    return a * math.log(b) - math.lgamma(a) - (a + 1) * np.log(x) - b / x


_LOCATION_SCALE = (("mu", "sigma"), ("sigma",))
_ALPHA_BETA = (("alpha", "beta"), ("alpha", "beta"))
_ALPHA_SIGMA = (("alpha", "sigma"), ("alpha", "sigma"))

DISTRIBUTIONS = {
    "normal": PriorDistribution(
        *_LOCATION_SCALE,
        lambda mu, sigma: ("norm", mu, sigma),
        log_pdf=_normal_log_pdf,
        tails=lambda x, mu, sigma: _symmetric(special.ndtr, (x - mu) / sigma),
        as_normal=lambda mu, sigma: (mu, sigma**-2),
    ),
    "student_t": PriorDistribution(
        ("nu", "mu", "sigma"),
        ("nu", "sigma"),
        lambda nu, mu, sigma: ("t", nu, mu, sigma),
        log_pdf=_student_log_pdf,
        tails=_student_tails,
        as_normal=lambda nu, mu, sigma: (mu, (nu + 1) / nu * sigma**-2),
    ),
    "cauchy": PriorDistribution(
        *_LOCATION_SCALE,
        lambda mu, sigma: ("cauchy", mu, sigma),
        log_pdf=lambda x, mu, sigma: _student_log_pdf(x, 1, mu, sigma),
        tails=lambda x, mu, sigma: _student_tails(x, 1, mu, sigma),
        as_normal=lambda mu, sigma: (mu, 2 * sigma**-2),
    ),
    "logistic": PriorDistribution(
        *_LOCATION_SCALE,
        lambda mu, sigma: ("logistic", mu, sigma),
        log_pdf=_logistic_log_pdf,
        tails=lambda x, mu, sigma: _symmetric(special.expit, (x - mu) / sigma),
        as_normal=lambda mu, sigma: (mu, 0.5 * sigma**-2),
    ),
    "double_exponential": PriorDistribution(
        *_LOCATION_SCALE,
        lambda mu, sigma: ("laplace", mu, sigma),
        log_pdf=lambda x, mu, sigma: -np.abs(x - mu) / sigma - math.log(2 * sigma),
        as_normal=lambda mu, sigma: (mu, 0.5 * sigma**-2),
    ),
    "gumbel": PriorDistribution(("mu", "beta"), ("beta",), lambda mu, beta: ("gumbel_r", mu, beta)),
    "skew_normal": PriorDistribution(
        ("xi", "omega", "alpha"), ("omega",), lambda xi, omega, alpha: ("skewnorm", alpha, xi, omega)
    ),
    "exp_mod_normal": PriorDistribution(
        ("mu", "sigma", "lambda"),
        ("sigma", "lambda"),
        lambda mu, sigma, rate: ("exponnorm", 1 / sigma / rate, mu, sigma),
    ),
    "lognormal": PriorDistribution(
        *_LOCATION_SCALE,
        lambda mu, sigma: ("lognorm", sigma, 0, np.exp(mu)),
        _positive_line,
        log_pdf=lambda x, mu, sigma: _normal_log_pdf(np.log(x), mu, sigma) - np.log(x),
        tails=lambda x, mu, sigma: _symmetric(special.ndtr, (math.log(x) - mu) / sigma),
        as_normal=lambda mu, sigma: (np.exp(mu), (sigma * np.exp(mu)) ** -2),
    ),
    "exponential": PriorDistribution(
        ("beta",),
        ("beta",),
        lambda rate: ("expon", 0, 1 / rate),
        _positive_line,
        log_pdf=lambda x, rate: math.log(rate) - rate * x,
        tails=lambda x, rate: (-math.expm1(-rate * x), math.exp(-rate * x)),
        as_normal=lambda rate: (1 / rate, rate**2),
    ),
    "gamma": PriorDistribution(
        *_ALPHA_BETA,
        lambda a, b: ("gamma", a, 0, 1 / b),
        _positive_line,
        log_pdf=lambda x, a, b: a * math.log(b) - math.lgamma(a) + special.xlogy(a - 1, x) - b * x,
        tails=lambda x, a, b: (special.gammainc(a, b * x), special.gammaincc(a, b * x)),
        as_normal=lambda a, b: (a / b, b**2 / a),
    ),
    "inv_gamma": PriorDistribution(
        *_ALPHA_BETA,
        lambda a, b: ("invgamma", a, 0, b),
        _positive_line,
        log_pdf=_inv_gamma_log_pdf,
        tails=lambda x, a, b: (special.gammaincc(a, b / x), special.gammainc(a, b / x)),
        as_normal=lambda a, b: (b / (a + 1), (a + 1) ** 3 / b**2),
    ),
    # Of one row, over its SD: the variance is inv_gamma(df / 2, scale / 2).
    "inv_wishart": PriorDistribution(
        ("df", "scale"),
        ("df", "scale"),
        lambda df, scale: ("gengamma", df / 2, -2, 0, math.sqrt(scale / 2)),
        _positive_line,
        log_pdf=lambda x, df, scale: _inv_gamma_log_pdf(x * x, df / 2, scale / 2) + np.log(2 * x),
        as_normal=lambda df, scale: (np.sqrt(scale / (df + 1)), 2 * (df + 1) ** 2 / scale),
    ),
    "weibull": PriorDistribution(
        *_ALPHA_SIGMA, lambda a, sigma: ("weibull_min", a, 0, sigma), _positive_line
    ),
    "frechet": PriorDistribution(*_ALPHA_SIGMA, lambda a, sigma: ("invweibull", a, 0, sigma), _positive_line),
    "loglogistic": PriorDistribution(*_ALPHA_BETA, lambda a, b: ("fisk", b, 0, a), _positive_line),
    "pareto": PriorDistribution(
        ("y_min", "alpha"),
        ("y_min", "alpha"),
        lambda least, alpha: ("pareto", alpha, 0, least),
        lambda least, _: (least, INF),
    ),
    "pareto_type_2": PriorDistribution(
        ("mu", "lambda", "alpha"),
        ("lambda", "alpha"),
        lambda mu, scale, alpha: ("lomax", alpha, mu, scale),
        lambda mu, *_: (mu, INF),
    ),
    "beta": PriorDistribution(
        *_ALPHA_BETA,
        lambda a, b: ("beta", a, b),
        lambda *_: (0.0, 1.0),
        log_pdf=lambda x, a, b: special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b),
        tails=lambda x, a, b: (special.betainc(a, b, x), special.betaincc(a, b, x)),
        as_normal=lambda a, b: (a / (a + b), (a + b) ** 2 * (a + b + 1) / (a * b)),
    ),
    "uniform": PriorDistribution(
        ("lower", "upper"),
        (),
        lambda a, b: ("uniform", a, b - a),
        lambda a, b: (a, b),
        log_pdf=lambda x, a, b: np.full(np.shape(x), -math.log(b - a)),
        tails=lambda x, a, b: ((x - a) / (b - a), (b - x) / (b - a)),
        as_normal=lambda a, b: ((a + b) / 2, 12 * (b - a) ** -2),
    ),
}


@dataclass(frozen=True)
class SpecialCase:
    """A distribution that is another under a new name. Every argument is positive."""

    arguments: tuple[str, ...]
    general: Callable[..., tuple[str, tuple[float, ...]]]


SPECIAL_CASES = {
    "std_normal": SpecialCase((), lambda: ("normal", (0.0, 1.0))),
    "chi_square": SpecialCase(("nu",), lambda nu: ("gamma", (nu / 2, 0.5))),
    "inv_chi_square": SpecialCase(("nu",), lambda nu: ("inv_gamma", (nu / 2, 0.5))),
    "scaled_inv_chi_square": SpecialCase(("nu", "s"), lambda nu, s: ("inv_gamma", (nu / 2, nu * s * s / 2))),
    "rayleigh": SpecialCase(("sigma",), lambda sigma: ("weibull", (2.0, sigma * math.sqrt(2)))),
    "beta_proportion": SpecialCase(("mu", "kappa"), lambda mu, k: ("beta", (mu * k, (1 - mu) * k))),
}


def lkj_log_density(factor: FloatArray, eta: float) -> FloatArray:
    """Over the Cholesky factor of the correlation matrix, as Stan's `lkj_corr_cholesky_lpdf`."""
    size = factor.shape[-1]
    constant = sum(
        math.lgamma(eta + (size - 1) / 2) - math.lgamma(eta + (size - 1 - k) / 2) - k / 2 * math.log(math.pi)
        for k in range(1, size)
    )
    return constant + (2 * eta - 2) * _log_diagonal(factor).sum(axis=-1) + _factor_log_jacobian(factor)


def inverse_wishart_log_density(
    sds: FloatArray, factor: FloatArray, df: float, scale: ArrayLike
) -> FloatArray:
    """Over the SDs and the Cholesky factor of the correlation matrix."""
    size = factor.shape[-1]
    scale_root = np.linalg.cholesky(np.asarray(scale, dtype=float))
    log_sds = np.log(sds).sum(axis=-1)
    constant = df * (_log_diagonal(scale_root).sum() - size / 2 * math.log(2)) - special.multigammaln(
        df / 2, size
    )
    half_log_determinant = log_sds + _log_diagonal(factor).sum(axis=-1)
    trace = (np.linalg.solve(factor, scale_root / sds[..., None]) ** 2).sum(axis=(-2, -1))
    log_jacobian = size * (math.log(2) + log_sds) + _factor_log_jacobian(factor)
    return constant - (df + size + 1) * half_log_determinant - trace / 2 + log_jacobian


def dirichlet_log_density(simplex: FloatArray, concentrations: Sequence[float]) -> FloatArray:
    alpha = np.asarray(concentrations)
    constant = special.gammaln(alpha.sum()) - special.gammaln(alpha).sum()
    return constant + special.xlogy(alpha - 1, simplex).sum(axis=-1)


def sample_lkj(rng: np.random.Generator, count: int, size: int, eta: float) -> FloatArray:
    """Correlation matrices, by the onion method."""
    factor = np.zeros((count, size, size))
    factor[:, 0, 0] = 1
    for row in range(1, size):
        direction = rng.standard_normal((count, row))
        squared_length = rng.beta(row / 2, eta + (size - 1 - row) / 2, count)
        factor[:, row, :row] = direction * np.sqrt(squared_length / (direction**2).sum(axis=1))[:, None]
        factor[:, row, row] = np.sqrt(1 - squared_length)
    return factor @ factor.mT


def sample_inverse_wishart(
    rng: np.random.Generator, count: int, df: float, scale: ArrayLike
) -> tuple[FloatArray, FloatArray]:
    """SDs and correlation matrices."""
    from scipy.stats import invwishart

    matrix = np.asarray(scale, dtype=float)
    covariance = invwishart.rvs(df, matrix, size=count, random_state=rng).reshape(count, *matrix.shape)
    sds = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
    return sds, covariance / sds[:, :, None] / sds[:, None, :]


def _log_diagonal(factor: FloatArray) -> FloatArray:
    return np.log(np.diagonal(factor, axis1=-2, axis2=-1))


def _factor_log_jacobian(factor: FloatArray) -> FloatArray:
    """From the elements below a Cholesky factor's diagonal to the correlations."""
    return _log_diagonal(factor) @ np.arange(factor.shape[-1] - 1.0, -1, -1)
