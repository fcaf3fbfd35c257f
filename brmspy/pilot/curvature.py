"""Making observed curvature fit to stand for a normal distribution's precision."""

from collections.abc import Sequence

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.priors import Density
from brmspy.priors.density import latent_log_prior

_STEP = 1e-3
_LEAST_BEND = 0.3
"""A scalar that the data leave free is still taken to lie within a few units on the real line."""


def positive_definite(matrix: FloatArray) -> FloatArray:
    """The matrix with its eigenvalues made positive, whatever the units of its rows."""
    sizes = np.sqrt(np.abs(matrix.diagonal()))
    is_empty = sizes == 0
    sizes[is_empty] = 1
    values, vectors = np.linalg.eigh(matrix / np.outer(sizes, sizes) + np.diag(is_empty))
    vectors *= sizes[:, None]
    return (vectors * np.maximum(np.abs(values), 1e-11)) @ vectors.T


def positive_part(blocks: FloatArray, scales: FloatArray) -> FloatArray:
    """Each block without its negative eigenvalues, taken with its rows in units of `1 / scales`."""
    if blocks.shape[1] == 1:
        return np.maximum(blocks, 0)
    values, vectors = np.linalg.eigh(blocks * np.outer(scales, scales))
    vectors /= scales[:, None]
    return (vectors * np.maximum(values, 0)[:, None, :]) @ vectors.mT


def latent_prior_slopes(latents: FloatArray, priors: Sequence[Density]) -> tuple[FloatArray, FloatArray]:
    """The slope of each scalar's log prior on the real line, and how sharply it bends down."""
    around = [
        latent_log_prior(x + np.array([-_STEP, 0, _STEP]), prior)
        for x, prior in zip(latents, priors, strict=True)
    ]
    below, here, above = np.reshape(around, (-1, 3)).T
    bend = np.nan_to_num((2 * here - below - above) / _STEP**2, posinf=0)
    return np.nan_to_num((above - below) / (2 * _STEP), posinf=0, neginf=0), np.maximum(bend, _LEAST_BEND)
