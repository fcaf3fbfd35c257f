"""Special functions on the log scale, accurate where SciPy's own values underflow or cancel."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from brmspy.arrays import FloatArray

LOG_HALF = float(np.log(0.5))
LOG_ROOT_TWO_PI = float(0.5 * np.log(2 * np.pi))
_NEAR_UNDERFLOW = -600.0
_FRACTION_DEPTH = 60
_NODES, _WEIGHTS = np.polynomial.laguerre.laggauss(16)

_SCORES = np.linspace(-3, 3, 97)
# The tanh-sinh rule on (0, 1), for an integrand that is steep or singular at either end.
UNIT_NODES = special.expit(np.pi * np.sinh(_SCORES))
UNIT_WEIGHTS = np.pi / 16 * np.cosh(_SCORES) * UNIT_NODES * UNIT_NODES[::-1]


def patch(values: Any, where: Any, fix: Callable[..., Any], *arguments: Any) -> FloatArray:
    """`values`, with `fix(*arguments)` computed for, and put in, only the places `where`."""
    if not np.any(where):
        return values
    values, where, *spread = np.broadcast_arrays(values, where, *arguments)
    values = values.copy()
    values[where] = fix(*(argument[where] for argument in spread))
    return values


def log1p_exp(x: Any) -> FloatArray:
    # Several times faster than logaddexp, which NumPy does not vectorise.
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def log1m_exp(x: Any) -> FloatArray:
    return np.where(x > LOG_HALF, np.log(-np.expm1(x)), np.log1p(-np.exp(x)))


def log_diff_exp(larger: Any, smaller: Any) -> FloatArray:
    return np.where(larger == -np.inf, -np.inf, larger + log1m_exp(np.minimum(smaller - larger, 0)))


def times_log(count: Any, logarithm: Any) -> FloatArray:
    """`count * logarithm`, where a count of zero gives zero even if the logarithm is infinite."""
    return patch(
        count * logarithm, np.isinf(logarithm), lambda n, x: np.where(n == 0, 0, n * x), count, logarithm
    )


def log_choose(n: Any, k: Any) -> FloatArray:
    return -np.log1p(n) - special.betaln(n - k + 1, k + 1)


def log_normal_density(z: Any) -> FloatArray:
    return -0.5 * z * z - LOG_ROOT_TWO_PI


def log_scaled_normal_cdf(z: Any) -> FloatArray:
    """log(Phi(z)) + z^2 / 2, for z not far above zero."""
    return np.log(0.5 * special.erfcx(-z / np.sqrt(2)))


def log_rising_ratio(x: Any, n: Any) -> FloatArray:
    """log(Gamma(x + n) / (Gamma(x) x^n)), which goes to zero as x grows."""

    def by_stirling(x: FloatArray, n: FloatArray) -> FloatArray:
        return (x + n - 0.5) * np.log1p(n / x) - n - n / (12 * x * (x + n))

    direct = special.gammaln(x + n) - special.gammaln(x) - n * np.log(x)
    return patch(direct, x > 1e3, by_stirling, x, n)


def log_gamma_tail(a: Any, x: Any, upper: bool) -> FloatArray:
    """The log of the regularised incomplete gamma function, below or above x."""
    values = np.log(special.gammaincc(a, x) if upper else special.gammainc(a, x))
    far = (values < _NEAR_UNDERFLOW) & (x > 0) & (x < np.inf)
    return patch(values, far, _far_upper_gamma if upper else _far_lower_gamma, a, x)


def log_gamma_mass(a: Any, start: Any, end: Any) -> FloatArray:
    """The log probability that a gamma(a, 1) variable lies between two values."""
    from_below = log_diff_exp(log_gamma_tail(a, end, False), log_gamma_tail(a, start, False))
    from_above = log_diff_exp(log_gamma_tail(a, start, True), log_gamma_tail(a, end, True))
    return np.where(start < a, from_below, from_above)


def log_hazard_tail(log_hazard: Any, upper: bool) -> FloatArray:
    """log(exp(-H)) if `upper`, else log(1 - exp(-H)), from the log of a cumulative hazard H."""
    if upper:
        return -np.exp(log_hazard)
    return np.where(log_hazard < -36, log_hazard, log1m_exp(-np.exp(log_hazard)))


def _far_upper_gamma(a: FloatArray, x: FloatArray) -> FloatArray:
    """DLMF 8.9.2, contracted. So far out, each of these continued fractions settles in a few terms."""
    rest: Any = 0.0
    for k in range(_FRACTION_DEPTH, 0, -1):
        rest = k * (a - k) / (x - a + 2 * k + 1 + rest)
    return a * np.log(x) - x - special.gammaln(a) - np.log(x - a + 1 + rest)


def _far_lower_gamma(a: FloatArray, x: FloatArray) -> FloatArray:
    """DLMF 8.9.1."""
    rest: Any = 0.0
    for k in range(_FRACTION_DEPTH, 0, -1):
        rest = -(a + k - 1) * x / (a + 2 * k - 1 + k * x / (a + 2 * k + rest))
    return a * np.log(x) - x - special.gammaln(a) - np.log(a + rest)


def log_beta_tail(a: Any, b: Any, log_x: Any, log1m_x: Any, upper: bool) -> FloatArray:
    """The log of the regularised incomplete beta function, below or above x.

    It takes both log(x) and log(1 - x), since whichever of x and 1 - x is near 1 has lost its digits.
    """
    if upper:
        a, b, log_x, log1m_x = b, a, log1m_x, log_x
    direct = special.betainc(a, b, np.exp(log_x))
    near_one = log1m_x < -7
    values = np.log(patch(direct, near_one, lambda a, b, z: special.betaincc(b, a, np.exp(z)), a, b, log1m_x))
    return patch(values, (values < _NEAR_UNDERFLOW) & (log_x > -np.inf), _far_beta, a, b, log_x, log1m_x)


def _far_beta(a: FloatArray, b: FloatArray, log_x: FloatArray, log1m_x: FloatArray) -> FloatArray:
    """DiDonato and Morris (1992), whose terms do not cancel when a is huge."""
    x = np.exp(log_x)
    slack = a * np.exp(log1m_x) - b * x + 1
    rest: Any = 0.0
    for k in range(_FRACTION_DEPTH, 0, -1):
        part = k * (b - k) * x / (a + (2 * k - 1))
        numerator = part * (a + (k - 1)) * (a + b + (k - 1)) * x / (a + (2 * k - 1))
        rest = numerator / (k + part + (a + k) * (slack + k * (2 - x)) / (a + 2 * k + 1) + rest)
    return a * log_x + b * log1m_x - special.betaln(a, b) - np.log(a * slack / (a + 1) + rest)


def log_skew_normal_cdf(z: Any, alpha: Any) -> FloatArray:
    """For location 0 and scale 1. Reflections reduce every case to the light tail."""
    left = -np.abs(z)
    light = _log_light_tail(left, np.abs(alpha))
    heavy = log_diff_exp(special.log_ndtr(left) - LOG_HALF, light)
    outer = np.where((z > 0) == (alpha > 0), heavy, light)
    return np.where(z > 0, log1m_exp(outer), outer)


def _log_light_tail(z: FloatArray, alpha: FloatArray) -> FloatArray:
    def by_quadrature(z: FloatArray, alpha: FloatArray) -> FloatArray:
        rate = 1 + alpha**2
        total: Any = 0.0
        for node, weight in zip(_NODES, _WEIGHTS, strict=True):
            t = np.sqrt(z * z + 2 * node / rate)
            total = total + weight * special.erfcx(alpha * t / np.sqrt(2)) / t
        return np.log(total / rate) - 0.5 * rate * z * z - LOG_ROOT_TWO_PI

    # Owen's formula is a difference, which cancels beyond about four of this tail's own SDs.
    direct = np.log(special.ndtr(z) - 2 * special.owens_t(z, alpha))
    return patch(direct, (1 + alpha**2) * z * z > 16, by_quadrature, z, alpha)
