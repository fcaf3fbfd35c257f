"""formulae's thin-plate basis, as plain arrays that can be saved and applied to new data."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError

_MAX_SITES = 2_000
_SITE_DECIMALS = 5
"""Sites closer than this, in SDs of x, would make interpolation between them unstable."""


@dataclass(frozen=True, eq=False)
class ThinPlate:
    """Each column is a natural cubic spline with a knot at every site, so its values there define it."""

    centre: float
    scale: float
    sites: FloatArray
    values: FloatArray
    """Sites by penalised columns. Their curvature penalty is a multiple of the identity."""

    def standardise(self, x: FloatArray) -> FloatArray:
        return (x - self.centre) / self.scale

    def penalised(self, x: FloatArray) -> FloatArray:
        from scipy.interpolate import CubicSpline

        spline, z = CubicSpline(self.sites, self.values, bc_type="natural"), self.standardise(x)
        inside = np.clip(z, self.sites[0], self.sites[-1])
        columns, beyond = spline(inside), z != inside
        columns[beyond] += (z - inside)[beyond, None] * spline(inside[beyond], 1)
        return columns


def thin_plate(x: FloatArray, size: int, label: str) -> ThinPlate:
    """A basis of `size` functions, two of which are the unpenalised constant and line."""
    from formulae.transforms import ThinPlateRegressionSpline

    centre, scale = float(x.mean()), float(x.std()) or 1.0
    sites = np.unique(np.round((x - centre) / scale, _SITE_DECIMALS))
    if len(sites) < size:
        mend = f"Set k = {len(sites)} or less." if len(sites) > 2 else "Use it as a plain predictor."
        raise BrmspyError(f"{label} needs {size} different values, but has {len(sites)}. {mend}")
    sites = sites[np.linspace(0, len(sites) - 1, min(len(sites), _MAX_SITES)).round().astype(int)]
    spline = ThinPlateRegressionSpline()
    try:
        basis = spline(sites, df=size, center=False, max_knots=_MAX_SITES)
        whitened = spline.to_random()[:, 2:]
    except ValueError:
        raise BrmspyError(
            f"The values in {label} are too bunched for this basis. Lower k, or transform them."
        ) from None
    # mgcv divides the penalty by this ratio of norms, which frees the SD of x's units.
    ratio = np.linalg.norm(spline.penalty_matrix, 1) / np.linalg.norm(basis, np.inf) ** 2
    return ThinPlate(centre, scale, sites, whitened * np.sqrt(ratio))
