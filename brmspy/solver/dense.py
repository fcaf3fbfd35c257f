"""Dense and batched linear algebra, without the wrappers' checks, which dwarf small problems."""

from collections.abc import Sequence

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


def multiply(left: FloatArray, right: FloatArray, out: FloatArray | None = None) -> FloatArray:
    """A batched matrix product. Over an inner size of one, broadcasting is many times faster than matmul."""
    return np.multiply(left, right, out=out) if left.shape[-1] == 1 else np.matmul(left, right, out=out)


def times(blocks: FloatArray, right: FloatArray) -> FloatArray:
    """Each block times one matrix, as a single product."""
    return multiply(blocks.reshape(-1, len(right)), right).reshape(*blocks.shape[:2], right.shape[1])


def sandwich(left: FloatArray, blocks: FloatArray, right: FloatArray) -> FloatArray:
    """left' block right, for each block."""
    return multiply(left.T, times(blocks, right))


def summed_products(left: FloatArray, right: FloatArray) -> FloatArray:
    """The sum of left' right over two batches of blocks."""
    return left.reshape(-1, left.shape[2]).T @ right.reshape(-1, right.shape[2])


def flatten(arrays: Sequence[FloatArray]) -> FloatArray:
    return np.concatenate([array.ravel() for array in arrays])
