"""The log probability of a rectangle under two standard normal variables, however small it is.

`stan_templates/functions/copula.stan` does the same, step by step.
"""

import numpy as np
from scipy import special

from brmspy.arrays import FloatArray
from brmspy.families.special import LOG_ROOT_TWO_PI, patch

_NODES, _WEIGHTS = special.roots_sh_legendre(20)
_SMALL = 1e-8
_REACH = 42
"""The window holds the points whose squared distance from the origin is within this of the least."""


def log_rectangle(
    start_x: FloatArray, end_x: FloatArray, start_y: FloatArray, end_y: FloatArray, rho: FloatArray
) -> FloatArray:
    """The ends are finite. Plackett's formula is quick, but its error is absolute."""
    quick = _by_plackett(start_x, end_x, start_y, end_y, rho)
    is_hard = quick < _SMALL + 2e-11 / (1 - np.abs(rho)) ** 3  # There it could exceed 1e-7 of the result.
    return patch(np.log(np.maximum(quick, _SMALL)), is_hard, _by_slices, start_x, end_x, start_y, end_y, rho)


def _by_plackett(
    start_x: FloatArray, end_x: FloatArray, start_y: FloatArray, end_y: FloatArray, rho: FloatArray
) -> FloatArray:
    """The derivative of a corner's probability in rho is the density there (Plackett 1954).

    It is integrated over atanh(rho), in which it stays smooth as rho nears 1.
    """
    total = (special.ndtr(end_x) - special.ndtr(start_x)) * (special.ndtr(end_y) - special.ndtr(start_y))
    length = np.arctanh(rho)
    for x, y, sign in ((end_x, end_y, 1), (start_x, start_y, 1), (start_x, end_y, -1), (end_x, start_y, -1)):
        product, squares = x * y, (x * x + y * y) / 2
        for node, weight in zip(_NODES, _WEIGHTS, strict=True):
            stretch = np.cosh(node * length)
            # The floor spares exp() its slow path for results that underflow.
            exponent = np.maximum((product * np.tanh(node * length) - squares) * stretch**2, -100)
            total = total + sign * weight * length / (2 * np.pi * stretch) * np.exp(exponent)
    return total


def _by_slices(
    start_x: FloatArray, end_x: FloatArray, start_y: FloatArray, end_y: FloatArray, rho: FloatArray
) -> FloatArray:
    """With rho >= 0, x = a u + b v and y = a u - b v for independent u and v, where b <= a.

    At each v the rectangle is an interval of u, whose ends move no faster than v, however strong rho is.
    So the integral over v is smooth between the corners, and nothing in it cancels.
    """
    start_y, end_y = np.where(rho < 0, -end_y, start_y), np.where(rho < 0, -start_y, end_y)
    rho = np.abs(rho)
    a, b = np.sqrt((1 + rho) / 2), np.sqrt((1 - rho) / 2)
    nearest_x = np.clip(rho * np.clip(0, start_y, end_y), start_x, end_x)
    least = nearest_x**2 + (np.clip(rho * nearest_x, start_y, end_y) - rho * nearest_x) ** 2 / (1 - rho**2)
    radius = np.sqrt(least + _REACH)

    def furthest(start: FloatArray, end: FloatArray) -> FloatArray:
        """The largest v within the radius at which a u + b v can exceed `start`, and can stay below `end`."""
        x = np.array([np.maximum(start, b * radius), np.minimum(end, b * radius)])
        return (b * x + a * np.sqrt(radius**2 - x**2)).min(axis=0)

    start, end = np.maximum(start_x, -end_y), np.minimum(end_x, -start_y)
    top = np.minimum(furthest(start, end), (end_x - start_y) / (2 * b))
    bottom = -np.minimum(furthest(-end, -start), (end_y - start_x) / (2 * b))
    corners = np.sort(np.clip(np.array([start_x - start_y, end_x - end_y]) / (2 * b), bottom, top), axis=0)
    starts, lengths = np.array([bottom, *corners]), np.diff([bottom, *corners, top], axis=0)
    total = np.zeros(starts.shape)
    for node, weight in zip(_NODES, _WEIGHTS, strict=True):
        v = starts + node * lengths
        low = np.maximum(start_x - b * v, start_y + b * v) / a
        high = np.minimum(end_x - b * v, end_y + b * v) / a
        near, far = special.log_ndtr(np.minimum(high, -low)), special.log_ndtr(np.minimum(low, -high))
        total -= weight * np.exp(near + (least - v * v) / 2) * np.expm1(far - near)
    return np.log((lengths * total).sum(axis=0)) - least / 2 - LOG_ROOT_TWO_PI
