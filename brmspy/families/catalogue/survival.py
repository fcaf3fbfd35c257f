"""Proportional hazards, with a baseline that is a spline."""

from typing import Any

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design.encoded import Observations
from brmspy.families.distribution import Distribution, Support
from brmspy.families.links import POSITIVE_LINKS
from brmspy.families.parameters import Dpar, FamilyParameters
from brmspy.families.special import log1m_exp

_NO_TIMES = (
    "A cox model knows the hazard only up to the last time in the data, so it gives no mean time and no "
    "simulated times. Use dpar='mu' for the multiplier of the hazard, exp(log_lik(newdata)) of "
    "right-censored rows for survival curves, or a family such as weibull to predict times."
)


def hazard_basis(knots: tuple[float, ...], times: FloatArray, integrated: bool = False) -> FloatArray:
    """Times x M-splines, each of which has area 1; or their integrals from the first knot, the I-splines."""
    from scipy.interpolate import BSpline

    order, sequence = knots.count(knots[0]), np.array(knots)
    splines = BSpline(sequence, np.diag(order / (sequence[order:] - sequence[:-order])), order - 1)
    return (splines.antiderivative() if integrated else splines)(np.clip(times, knots[0], knots[-1]))


class Cox(Distribution):
    """The hazard is mu times a mix of M-splines, whose shares `sbhaz` sum to one in each stratum."""

    name = "cox"
    dpars = (Dpar("mu", POSITIVE_LINKS, 0),)
    support = Support("a time of 0 or more", 0, closed=True)
    terms = (*Distribution.terms, "bhaz")
    mu_is_mean = False
    meaningless = (
        ("prediction", _NO_TIMES),
        ("r_squared", "A cox model gives no mean time, so no R-squared. Compare models with loo()."),
        ("icc", "A cox model has no residual variance, so no intraclass correlation. Read the group SDs."),
    )

    def _baseline(self, x: FloatArray, p: FamilyParameters, integrated: bool) -> FloatArray:
        basis = hazard_basis(p.observations.knots, x, integrated)
        total: Any = 0.0
        for place, shares in enumerate(value for name, value in p.values.items() if name.startswith("sbhaz")):
            stratum, spline = divmod(place, basis.shape[-1])
            total = total + shares * (basis[..., spline] * (p["stratum"] == stratum))
        return total

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        return p.log("mu") + np.log(self._baseline(y, p, integrated=False)) + self.log_tail(y, p, upper=True)

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        hazard = p["mu"] * self._baseline(x, p, integrated=True)
        return -hazard if upper else log1m_exp(-hazard)

    def start(self, observations: Observations) -> dict[str, float]:
        """Events over exposure, under equal shares."""
        exposure = hazard_basis(observations.knots, observations.y, integrated=True).mean(axis=1).sum()
        events = (
            len(observations.y) if observations.censoring is None else np.sum(observations.censoring != 1)
        )
        return {"mu": float((events + 0.5) / (exposure + 0.01))}
