"""Narrow floats as the decimals that they stand for: a float32's 0.2 is 0.2, not 0.20000000298."""

from typing import Any

import numpy as np

from brmspy.arrays import FloatArray

_POWERS = np.array([float(10**k) for k in range(23)])
"""Those that a float64 holds exactly, so that scaling by one rounds only once."""


def plain_number(value: Any) -> Any:
    """Any other kind of value is returned as it is."""
    return float(str(value)) if isinstance(value, np.float32 | np.float16) else value


def widened(values: np.ndarray) -> FloatArray:
    """A float64 copy, in which each value is the shortest decimal that the narrow type reads as it."""
    wide = values.astype(np.float64)
    if values.dtype.itemsize >= 8:
        return wide
    pending = np.isfinite(wide) & (wide != 0)
    if values.dtype.itemsize == 4:
        # Printing is several times slower than rounding, so it is left for extreme sizes.
        rows = np.flatnonzero((np.abs(wide) > 1e-13) & (np.abs(wide) < 1e22))
        pending[rows] = False
        wide[rows] = _shortest(wide[rows])
    distinct, codes = np.unique(values[pending], return_inverse=True)
    wide[pending] = distinct.astype(str).astype(np.float64)[codes]
    return wide


def _shortest(exact: FloatArray) -> FloatArray:
    """A decimal of up to 6 digits survives a float32, and 9 digits tell any two apart."""
    found, rows = exact.copy(), np.arange(len(exact))
    exponents = np.floor(np.log10(np.abs(exact))).astype(np.int64)
    for digits in range(6, 10):
        values, shift = exact[rows], digits - 1 - exponents[rows]
        up, down = _POWERS[np.maximum(shift, 0)], _POWERS[np.maximum(-shift, 0)]
        rounded = np.rint(values * up / down) * down / up
        fits = rounded.astype(np.float32) == values
        found[rows[fits]], rows = rounded[fits], rows[~fits]
    return found
