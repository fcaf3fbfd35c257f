"""Means over standard normal variables, as weighted sums."""

import numpy as np
from scipy import special

from brmspy.arrays import FloatArray

_MOST_NODES, _MOST_AXES, _SOBOL_NODES = 1000, 3, 1024


def normal_rule(dimension: int, spread: float) -> tuple[FloatArray, FloatArray]:
    """Nodes x dimension, and weights, for the mean of a function of `spread` times standard normals."""
    if dimension > _MOST_AXES:
        from scipy.stats import qmc

        half = special.ndtri(qmc.Sobol(dimension, seed=0).random(_SOBOL_NODES // 2))
        nodes = np.vstack([half, -half])
        # With exact second moments, the rule is exact for quadratics.
        nodes = nodes @ np.linalg.inv(np.linalg.cholesky(nodes.T @ nodes / len(nodes))).T
        return nodes, np.full(len(nodes), 1 / len(nodes))
    # An even grid resolves a steep logistic curve better than Gauss-Hermite; exp() moves the mass outwards.
    reach, budget = 6 + min(spread, 6), round(_MOST_NODES ** (1 / dimension))
    count = 2 * int(np.ceil(reach * np.hypot(1, min(spread, 20)))) + 1
    if count <= budget:
        axis = np.linspace(-reach, reach, count)
        weights = np.exp(-(axis**2) / 2)
    else:
        axis, weights = special.roots_hermitenorm(budget)
    places = np.indices((len(axis),) * dimension).reshape(dimension, -1).T
    weights = weights[places].prod(axis=1)
    return axis[places], weights / weights.sum()
