"""Symmetric positive definite matrices through LAPACK, without the wrappers' checks, which dwarf small problems."""

import numpy as np
from scipy.linalg import lapack

from brmspy.arrays import FloatArray


class Cholesky:
    def __init__(self, matrix: FloatArray) -> None:
        """Overwrites `matrix`."""
        self.lower, status = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
        if status:
            raise np.linalg.LinAlgError("The matrix is not positive definite.")

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self.lower.diagonal()).sum())

    def solve(self, right: FloatArray) -> FloatArray:
        return lapack.dpotrs(self.lower, right, lower=True)[0] if right.size else right

    def inverse(self) -> FloatArray:
        if not self.lower.size:
            return self.lower
        triangle = lapack.dpotri(self.lower, lower=True)[0]
        full = np.add(triangle, triangle.T, order="C")
        full.flat[:: len(full) + 1] *= 0.5
        return full


def inverse_roots(blocks: FloatArray) -> FloatArray:
    """The inverse of each block's lower Cholesky factor."""
    return blocks**-0.5 if blocks.shape[-1] == 1 else np.linalg.inv(np.linalg.cholesky(blocks))
