"""Narrow floats as the decimals that they stand for: a float32's 0.2 is 0.2, not 0.20000000298."""

from typing import Any

import numpy as np

from brmspy.arrays import FloatArray

_POWERS = np.array([float(10**k) for k in range(23)])
"""Those that a float64 holds exactly, so that scaling by one rounds only once."""
_CHUNK = 2**14
"""Few enough values for the passes over them to stay in the cache."""


def plain_number(value: Any) -> Any:
    """Any other kind of value is returned as it is."""
    if not isinstance(value, np.float32 | np.float16):
        return value
    return float(value if _could_be_ids(np.float64(value)) else str(value))


def widened(values: np.ndarray, precision: str | None = "float64") -> FloatArray:
    """A float64 copy, in which each value is the shortest decimal that the narrow type reads as it.

    Values that are exactly of the type `precision` count as of that type. With None, all keep every digit.
    """
    wide = values.astype(np.float64)
    if precision is None:
        return wide
    if values.dtype.itemsize < 8:
        for start in range(0, len(values), _CHUNK):
            _shorten(wide[start : start + _CHUNK], values[start : start + _CHUNK])
    if np.dtype(precision).itemsize < min(values.dtype.itemsize, 8):
        with np.errstate(over="ignore"):
            narrow = values.astype(precision)
        wide = np.where(narrow == values, widened(narrow), wide)
    return wide


def _could_be_ids(exact: Any) -> Any:
    """Printing would turn the float32 67108872 into 67108870."""
    return (exact == np.floor(exact)) & (np.abs(exact) < 2.0**63)


def _shorten(wide: FloatArray, values: np.ndarray) -> None:
    pending = np.isfinite(wide) & ~_could_be_ids(wide)
    if values.dtype.itemsize == 4:
        # Printing is several times slower than rounding, so it is left for extreme sizes.
        usual = pending & (np.abs(wide) > 1e-13) & (np.abs(wide) < 1e7)
        wide[usual] = _shortest(wide[usual])
        pending &= ~usual
    distinct, codes = np.unique(values[pending], return_inverse=True)
    wide[pending] = distinct.astype(str).astype(np.float64)[codes]


def _shortest(exact: FloatArray) -> FloatArray:
    """9 digits tell any two float32 apart, and a decimal of up to 6 survives one."""
    found, narrow = exact, exact.astype(np.float32)
    scale = _POWERS[8 - np.floor(np.log10(np.abs(exact))).astype(np.int64)]
    for _ in range(4):
        rounded = np.rint(exact * scale) / scale
        found = np.where(rounded.astype(np.float32) == narrow, rounded, found)
        scale /= 10
    return found
