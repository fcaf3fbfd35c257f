"""What the group effects contribute to the error of a prediction."""

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.solver.crossproducts import Effects, MixedDesign
from brmspy.solver.elimination import Elimination, row_variances


def joined(old: Effects, new: Effects, root: FloatArray) -> Effects:
    """The old rows, then the new, in the columns of the standardised effects."""
    matrix = np.vstack([old.matrix, new.matrix]) @ root
    return Effects(np.append(old.index, new.index), matrix, max(old.n_levels, new.n_levels))


def given_effects(rows: MixedDesign, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """For the rows past those with weights: their effects' variance, and their slopes in the coefficients.

    Adding them with no weight makes the selected inverse cover their combinations of levels.
    """
    cross = rows.cross(np.pad(weights, (0, len(rows.fixed) - len(weights))))
    identities = [np.eye(width) for _, width in rows.layout.shapes]
    system = Elimination(cross, identities)
    slopes = rows.fixed.copy()
    for column, absorbed in zip(slopes.T, system.solve(cross.mixed_information).T, strict=True):
        column -= rows.effect_sum(absorbed)
    return row_variances(rows, identities, system.inverse())[len(weights) :], slopes[len(weights) :]
