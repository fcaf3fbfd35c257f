"""How a conditional effect is shown: as curves or as a surface, and as it is or as differences."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError
from brmspy.inference.grids import GridVariable
from brmspy.posterior.options import check_flag, is_whole

NO_DIFFERENCES = (
    "differences=True needs curves to compare: an effect such as 'x:f', a smooth with by = f, "
    "or several conditions."
)


@dataclass(frozen=True)
class View:
    resolution: int | None = None
    surface: bool = False
    too_far: float = 0
    differences: bool = False

    def __post_init__(self) -> None:
        check_flag("surface", self.surface)
        check_flag("differences", self.differences)
        if self.resolution is not None and not is_whole(self.resolution, 2):
            raise BrmspyError(f"resolution must be a whole number, 2 or more, not {self.resolution!r}.")
        if not (isinstance(self.too_far, Real) and 0 <= self.too_far <= 1):
            raise BrmspyError(f"too_far must be a number from 0 to 1, such as 0.1, not {self.too_far!r}.")

    def is_surface(self, shown: Sequence[GridVariable]) -> bool:
        return self.surface and len(shown) == 2 and not any(each.is_discrete for each in shown)

    def resolutions(self, shown: Sequence[GridVariable]) -> tuple[int, int | None]:
        """Of the first variable, and of the second unless it has a curve at each of a few values."""
        size = self.resolution or (40 if self.is_surface(shown) else 100)
        return size, size if self.is_surface(shown) else None

    def compared(self, shown: Sequence[GridVariable], grid: pd.DataFrame) -> str | None:
        """The column whose values differences are between: that of the curves, or else that of the panels."""
        names = [each.name for each in shown[1:] if not self.is_surface(shown)]
        return next((name for name in (*names, "cond__") if grid[name].nunique() > 1), None)

    def near_data(self, shown: Sequence[GridVariable], grid: pd.DataFrame) -> pd.DataFrame:
        """The points of a surface within `too_far` of a row, with each variable's range as the unit."""
        if not (self.too_far and self.is_surface(shown)):
            return grid
        from scipy.spatial import KDTree

        rows = np.column_stack([each.column.to_numpy(float) for each in shown])
        ranges = np.where(np.ptp(rows, axis=0) > 0, np.ptp(rows, axis=0), 1)
        distances, _ = KDTree(rows / ranges).query(
            grid[[each.name for each in shown]].to_numpy(float) / ranges
        )
        if not (distances <= self.too_far).any():
            raise BrmspyError("No point of the surface is that near the data. Raise too_far.")
        return grid[distances <= self.too_far].reset_index(drop=True)

    def sides(self, shown: Sequence[GridVariable], grid: pd.DataFrame) -> Mapping[str, FloatArray] | None:
        """The values along each side of a surface."""
        return {each.name: np.unique(grid[each.name]) for each in shown} if self.is_surface(shown) else None


def minus_first(grid: pd.DataFrame, values: FloatArray, column: str) -> tuple[pd.DataFrame, FloatArray]:
    """Draws x rows x anything, at each later value of the column less at its first, and those rows."""
    codes = pd.factorize(grid[column])[0]
    later, first = np.flatnonzero(codes), np.flatnonzero(codes == 0)
    # Every value has the same points, in the same order.
    partners = first[pd.Series(codes).groupby(codes).cumcount().to_numpy()[later]]
    return grid.iloc[later].reset_index(drop=True), values[:, later] - values[:, partners]
