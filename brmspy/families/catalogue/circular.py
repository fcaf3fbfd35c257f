"""The family of angles."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import special

from brmspy.arrays import FloatArray
from brmspy.design.encoded import Observations
from brmspy.families.distribution import Distribution, Support
from brmspy.families.links import POSITIVE_LINKS
from brmspy.families.parameters import Dpar, FamilyParameters
from brmspy.families.special import UNIT_NODES, UNIT_WEIGHTS


def wrap_angle(angle: FloatArray) -> FloatArray:
    """The same direction, from -pi to pi."""
    return angle - 2 * np.pi * np.round(angle / (2 * np.pi))


def gathers_at_cut(angles: FloatArray) -> bool:
    """Whether their mean direction is clear, by Rayleigh's test, and within 45 degrees of pi."""
    resultant = np.exp(1j * angles).mean()
    return bool(len(angles) * abs(resultant) ** 2 > 3 and abs(np.angle(resultant)) > 0.75 * np.pi)


def mean_vector(p: FamilyParameters) -> Any:
    """E[exp(i y)] of a von Mises angle, whose length is I1(kappa) / I0(kappa)."""
    return special.i1e(p["kappa"]) / special.i0e(p["kappa"]) * np.exp(1j * p["mu"])


class VonMises(Distribution):
    """Its mean is the mean direction. Censoring and truncation order the angles from -pi to pi."""

    name = "von_mises"
    dpars = (
        Dpar("mu", ("tan_half", "identity"), default_intercept_prior="student_t(1, 0, 1)"),
        Dpar("kappa", POSITIVE_LINKS, 0, np.inf, "gamma(2, 0.01)", "student_t(3, 0, 2.5)"),
    )
    support = Support(
        "an angle in radians, from -pi to pi",
        -np.pi,
        np.pi,
        closed=True,
        advice="np.angle(np.exp(1j * radians)) wraps any angle, and np.radians converts degrees.",
    )
    is_circular = True
    meaningless = (
        ("r_squared", "Angles have no variance, so no R-squared. Compare models with loo(), or read kappa."),
        ("icc", "Angles have no variance, so no intraclass correlation. Compare the group SDs with kappa."),
    )

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        return -2 * p["kappa"] * np.sin((y - p["mu"]) / 2) ** 2 - np.log(2 * np.pi * special.i0e(p["kappa"]))

    def _arc(
        self, lower: Any, upper: Any, p: FamilyParameters, turns: complex = 0
    ) -> tuple[FloatArray, FloatArray]:
        """The highest log density on an arc; and in its units, the integral of exp(turns y) over the arc."""
        # The density is monotone between the arc's ends, the mode and the point opposite it.
        turning = np.mod(p["mu"], np.pi)
        ends = [
            np.clip(x, np.maximum(lower, -np.pi), upper) for x in (-np.pi, turning - np.pi, turning, np.pi)
        ]
        highest = np.max(np.broadcast_arrays(*(np.cos(x - p["mu"]) for x in ends)), axis=0)
        total: Any = 0.0
        for start, end in pairwise(ends):
            for node, weight in zip(UNIT_NODES, UNIT_WEIGHTS, strict=True):
                y = start + node * (end - start)
                height = np.exp(p["kappa"] * (np.cos(y - p["mu"]) - highest) + turns * y)
                total = total + weight * (end - start) * height
        return p["kappa"] * (highest - 1) + self.log_density(p["mu"], p), total

    def log_inner_mass(self, lower: FloatArray, upper: FloatArray, p: FamilyParameters) -> FloatArray:
        highest, total = self._arc(lower, upper, p)
        return highest + np.log(total)

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        end = np.full(1, np.pi)
        return self.log_inner_mass(x, end, p) if upper else self.log_inner_mass(-end, x, p)

    def truncated_mean(
        self, lower: FloatArray, upper: FloatArray, log_mass: FloatArray, p: FamilyParameters
    ) -> FloatArray:
        return np.angle(self._arc(lower, upper, p, 1j)[1])

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        return wrap_angle(p["mu"] + rng.vonmises(0, p["kappa"], shape))

    def start(self, observations: Observations) -> dict[str, float]:
        resultant = np.exp(1j * observations.y).mean()
        length = float(np.clip(abs(resultant), 0.05, 0.999))
        mu = float(np.clip(np.angle(resultant), -3, 3))
        return {"mu": mu, "kappa": length * (2 - length**2) / (1 - length**2)}
