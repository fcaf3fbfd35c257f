"""brms's default priors, which take their location and scale from the response."""

from __future__ import annotations

import math

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.families import LINKS, Dpar, Family
from brmspy.formula.evaluation import round_as_r
from brmspy.priors.parsing import FLAT

LEAST_SCALE = 2.5
MAD_TO_SD = 1.4826
_LINKS_THAT_SCALE = ("identity", "log", "inverse", "sqrt")

CORRELATION = "lkj(1)"
GROUP_DF = "gamma(2, 0.1)"
GROUP_SDLOG = "normal(0, 1)"


class ResponseDefaults:
    """The default priors of one response, as text."""

    def __init__(self, family: Family, y: FloatArray) -> None:
        self._family, self._y = family, y
        self._mu_link = _mu_link(family)
        self._by_link: dict[str | None, tuple[float, float]] = {}

    def sd(self) -> str:
        return _student(0.0, self._location_and_scale(self._mu_link)[1])

    def scalar(self, dpar: Dpar) -> str:
        return self._or_scaled(dpar.default_prior, "identity")

    def intercept(self, name: str, offset: FloatArray) -> str:
        dpar = next((each for each in self._family.dpars[1:] if each.name == name), None)
        if dpar is not None:
            return self._or_scaled(dpar.default_intercept_prior, self._family.link(name).name)
        location, scale = self._location_and_scale(self._mu_link)
        return _student(location - (float(offset.mean()) if self._mu_link else 0.0), scale)

    def _or_scaled(self, fixed: str | None, link: str) -> str:
        if fixed is not None:
            return fixed or FLAT
        return _student(
            0.0, self._location_and_scale("log" if self._family.distribution.models_log else link)[1]
        )

    def _location_and_scale(self, link: str | None) -> tuple[float, float]:
        if link not in self._by_link:
            self._by_link[link] = location_and_scale(self._y, link)
        return self._by_link[link]


def location_and_scale(y: FloatArray, link: str | None) -> tuple[float, float]:
    """The rounded median and MAD of the response on a link's scale."""
    if link is None or link not in _LINKS_THAT_SCALE:
        return 0.0, LEAST_SCALE
    with np.errstate(all="ignore"):
        linked = LINKS[link].apply(np.where(y == 0, 0.1, y) if link in ("log", "inverse") else y)
        median = float(np.median(linked))
        mad = MAD_TO_SD * float(np.median(np.abs(linked - median)))
    location = float(round_as_r(median, 1)) if math.isfinite(median) else 0.0
    return location, max(LEAST_SCALE, float(round_as_r(mad, 1))) if math.isfinite(mad) else LEAST_SCALE


def _mu_link(family: Family) -> str | None:
    """The transform of y that scales mu's default priors; None if they ignore the data."""
    if family.distribution.models_log:
        return "log"
    scales = family.links[0] in _LINKS_THAT_SCALE and family.kind in ("real", "count", "binary")
    return family.links[0] if scales else None


def _student(location: float, scale: float) -> str:
    # Adding zero turns -0 into 0.
    return f"student_t(3, {location + 0.0:.15g}, {scale:.15g})"
