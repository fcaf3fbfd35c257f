"""Whether one model is a special case of another, judged by what their columns span, not by names."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import binom, chdtrc

from brmspy.arrays import FloatArray
from brmspy.likelihood.fits.submodel import Submodel
from brmspy.likelihood.fits.whitening import Columns, Structure
from brmspy.solver.crossproducts import CrossProducts, Effects


def spans(matrix: FloatArray, columns: FloatArray) -> bool:
    """Whether the independent columns of `matrix` can make each of `columns`."""
    basis = np.linalg.qr(matrix)[0]
    rest = columns - basis @ (basis.T @ columns)
    sizes, spreads = (np.linalg.norm(each, axis=0) for each in (columns, columns - columns.mean(axis=0)))
    return bool((np.linalg.norm(rest, axis=0) <= 1e-7 * spreads + 1e-11 * sizes).all())


def boundary_count(
    small: Sequence[Effects], small_structure: Structure, large: Sequence[Effects], large_structure: Structure
) -> int | None:
    """How many of the large model's sets the small one makes singular; None if it is not nested."""
    hosts = _working_effects(large, large_structure)
    totals = [np.zeros((host.matrix.shape[1],) * 2) for host, _ in hosts]
    for guest, sizes in _working_effects(small, small_structure):
        for columns in np.split(guest.matrix, np.cumsum(sizes)[:-1], axis=1):
            # A relation that is linear in a covariance matrix holds for all if it holds for an arbitrary one.
            root = np.random.default_rng(0).normal(size=(columns.shape[1], 2 * columns.shape[1] + 2))
            typical = Effects(guest.index, columns @ np.linalg.cholesky(root @ root.T), guest.n_levels)
            for (host, host_sizes), total in zip(hosts, totals, strict=True):
                if (image := _image(typical, host, host_sizes)) is not None:
                    total += image / image.trace()
                    break
            else:
                return None
    return sum(
        int(np.linalg.eigvalsh(total[start - size : start, start - size : start])[0] < 1e-9)
        for (_, sizes), total in zip(hosts, totals, strict=True)
        for size, start in zip(sizes, np.cumsum(sizes), strict=True)
    )


def boundary_p_value(statistic: float, freedom: int, n_boundaries: int) -> float:
    """The chi-square mixture in which each boundary binds half the time and takes a degree of freedom."""
    if statistic <= 0:
        return 1.0
    binding = np.arange(min(n_boundaries, freedom - 1) + 1)
    return float(binom(n_boundaries, binding) @ chdtrc(freedom - binding, statistic) / 2**n_boundaries)


def _working_effects(
    effects: Sequence[Effects], structure: Structure
) -> list[tuple[Effects, tuple[int, ...]]]:
    if not effects:
        return []
    columns = Columns(effects[0].matrix[:, :0], effects, None, None)
    submodel = Submodel(columns.effect_triangles, structure)
    return list(zip(submodel.working_effects(columns.effects), submodel.sizes, strict=True))


def _image(guest: Effects, host: Effects, sizes: Sequence[int]) -> FloatArray | None:
    """The host's covariance matrix under which the rows covary as under standard normal guest effects.

    It is found by least squares over all pairs of rows, which needs only the cross-products.
    """
    cross = CrossProducts.of(guest.matrix[:, :0], [guest, host])
    _, between = cross.between(0, 1)
    own, information = cross.level_information
    owners = np.repeat(np.arange(len(sizes)), sizes)
    free = (owners[:, None] == owners).ravel()
    normal = np.tensordot(information, information, (0, 0)).transpose(0, 2, 1, 3).reshape(len(free), -1)
    target = np.tensordot(between, between, ((0, 1), (0, 1))).ravel()
    image = np.zeros(len(free))
    image[free] = np.linalg.lstsq(normal[free][:, free], target[free], rcond=1e-12)[0]
    matrix = image.reshape(len(owners), -1)
    is_exact = image @ target > (1 - 1e-9) * np.square(own).sum()
    return matrix if is_exact and np.linalg.eigvalsh(matrix)[0] > -1e-7 * matrix.trace() else None
