"""Link functions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from brmspy.arrays import FloatArray
from brmspy.families.special import log1m_exp, log1p_exp, log_hazard_tail

Transform = Callable[[Any], FloatArray]
_LINEAR, _CUBIC = 1.5976, 0.07056


@dataclass(frozen=True, repr=False)
class Link:
    name: str
    apply: Transform
    """From the parameter to the linear predictor."""
    inverse: Transform
    lower: float = -np.inf
    upper: float = np.inf
    """The range of `inverse`."""
    exact_log: Transform | None = None
    exact_log1m: Transform | None = None
    is_symmetric: bool = False
    """Whether inverse(-eta) = 1 - inverse(eta)."""

    def log_inverse(self, eta: Any) -> FloatArray:
        """log(inverse(eta)), without the underflow."""
        return self.exact_log(eta) if self.exact_log else np.log(self.inverse(eta))

    def log1m_inverse(self, eta: Any) -> FloatArray:
        """log(1 - inverse(eta)), without the cancellation."""
        return self.exact_log1m(eta) if self.exact_log1m else np.log1p(-self.inverse(eta))

    def __repr__(self) -> str:
        return f"<{self.name} link>"

    def __reduce__(self) -> tuple[Any, ...]:
        return get_link, (self.name,)


def get_link(name: str) -> Link:
    return LINKS[name]


def _same(x: Any) -> FloatArray:
    return np.asarray(x, dtype=float)


def _reciprocal(x: Any) -> FloatArray:
    return 1 / _same(x)


def _squareplus(eta: Any) -> FloatArray:
    return np.exp(np.arcsinh(eta / 2))


def _log_softplus(eta: Any) -> FloatArray:
    return np.where(eta < -36, eta, np.log(log1p_exp(eta)))


def _cauchy_cdf(eta: Any) -> FloatArray:
    return np.arctan2(1, -eta) / np.pi


def _approximate_log_odds(eta: Any) -> FloatArray:
    """Those of Stan's `Phi_approx`, which is within 0.0002 of the normal distribution function."""
    return _same(eta) * (_LINEAR + _CUBIC * np.square(eta))


def _approximate_probit(p: Any) -> FloatArray:
    """The one real root of that cubic."""
    unit = np.sqrt(_LINEAR / (3 * _CUBIC))
    return 2 * unit * np.sinh(np.arcsinh(1.5 * special.logit(p) / (_LINEAR * unit)) / 3)


def _inverse_softplus(x: Any) -> FloatArray:
    return x + np.log(-np.expm1(-x))


def _symmetric(name: str, quantile: Transform, cdf: Transform, log_cdf: Transform) -> Link:
    return Link(name, quantile, cdf, 0, 1, log_cdf, lambda eta: log_cdf(-eta), is_symmetric=True)


LINKS = {
    link.name: link
    for link in (
        Link("identity", _same, _same),
        Link("log", np.log, np.exp, 0, exact_log=_same, exact_log1m=log1m_exp),
        Link("logm1", lambda x: np.log(x - 1), lambda eta: 1 + np.exp(eta), 1),
        Link("log1p", np.log1p, np.expm1, -1),
        Link("inverse", _reciprocal, _reciprocal),
        # A negative predictor gives a negative value, which is then out of range, and not NaN.
        Link("1/mu^2", lambda x: _same(x) ** -2, lambda eta: np.sign(eta) / np.sqrt(np.abs(eta))),
        Link("tan_half", lambda x: np.tan(x / 2), lambda eta: 2 * np.arctan(eta), -np.pi, np.pi),
        Link("sqrt", np.sqrt, np.square, 0),
        Link("softplus", _inverse_softplus, log1p_exp, 0, exact_log=_log_softplus),
        Link("squareplus", lambda x: x - _reciprocal(x), _squareplus, 0),
        _symmetric("logit", special.logit, special.expit, lambda eta: -log1p_exp(-eta)),
        _symmetric("probit", special.ndtri, special.ndtr, special.log_ndtr),
        _symmetric(
            "probit_approx",
            _approximate_probit,
            lambda eta: special.expit(_approximate_log_odds(eta)),
            lambda eta: -log1p_exp(-_approximate_log_odds(eta)),
        ),
        Link(
            "softit",
            lambda p: _inverse_softplus(p / (1 - p)),
            lambda eta: 1 / (1 + 1 / log1p_exp(eta)),
            0,
            1,
            lambda eta: -log1p_exp(-_log_softplus(eta)),
            lambda eta: -np.log1p(log1p_exp(eta)),
        ),
        _symmetric(
            "cauchit", lambda p: np.tan(np.pi * (p - 0.5)), _cauchy_cdf, lambda eta: np.log(_cauchy_cdf(eta))
        ),
        Link(
            "cloglog",
            lambda p: np.log(-np.log1p(-p)),
            lambda eta: -np.expm1(-np.exp(eta)),
            0,
            1,
            lambda eta: log_hazard_tail(eta, upper=False),
            lambda eta: -np.exp(eta),
        ),
    )
}

POSITIVE_LINKS = ("log", "identity", "softplus", "squareplus")
CDF_LINKS = ("logit", "probit", "probit_approx", "cloglog", "cauchit", "softit")
