"""Whether two fits can be compared, and whether one contains the other, judged by what their columns span."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import binom, chdtrc

from brmspy.arrays import FloatArray
from brmspy.design import Design
from brmspy.errors import BrmspyError, listing
from brmspy.likelihood.fitted import FittedModel
from brmspy.likelihood.problems import effects_of, structure_of
from brmspy.likelihood.submodels import OrthonormalDesign, Structure, Submodel, triangle_of
from brmspy.model import Model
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
    columns = OrthonormalDesign(effects[0].matrix[:, :0], effects, None, None)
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


def require_same_data(fits: Mapping[str, FittedModel]) -> None:
    (first_name, first), *others = fits.items()
    for name, fit in others:
        if difference := _difference(first.model, fit.model):
            raise BrmspyError(f"{first_name} and {name} cannot be compared: {difference}")


def have_same_fixed_part(one: Model, other: Model) -> bool:
    """A REML likelihood depends on the columns' span and on their volume, which recoding may change."""
    matrices = [model.predictors[0].design.matrix for model in (one, other)]
    if matrices[0].shape != matrices[1].shape or not _fixed_part_within(one, other):
        return False
    volumes = [np.log(abs(triangle_of(matrix).diagonal())).sum() for matrix in matrices]
    return bool(abs(volumes[0] - volumes[1]) < 1e-7)


def boundaries_between(small: FittedModel, large: FittedModel) -> int | None:
    """How many variances of `large` are at zero in `small`; None if `small` is no special case of it."""
    same_link = small.family.link("mu").name == large.family.link("mu").name
    if not (
        same_link
        and _same(small.precisions, large.precisions)
        and _fixed_part_within(small.model, large.model)
    ):
        return None
    return boundary_count(
        effects_of(small.model), structure_of(small.model), effects_of(large.model), structure_of(large.model)
    )


def adds_untestable_columns(small: FittedModel, large: FittedModel) -> bool:
    """Whether the test of what `large` adds to the fixed part rests on an unidentified variance."""
    inner, outer = (fit.model.predictors[0].design.matrix for fit in (small, large))
    basis, triangle = np.linalg.qr(outer)
    added = np.linalg.qr(basis.T @ inner, mode="complete")[0][:, inner.shape[1] :]
    return large.estimates.identification.affects(added.T @ triangle)


def _fixed_part_within(small: Model, large: Model) -> bool:
    inner, outer = small.predictors[0].design, large.predictors[0].design
    return spans(outer.matrix, np.column_stack([inner.matrix, inner.offset - outer.offset]))


def _difference(one: Model, other: Model) -> str:
    first, second = one.responses[0], other.responses[0]
    if not _same_rows(one.design, other.design):
        lost = [model.design.dropped.by_column for model in (one, other)]
        columns = [name for name in {**lost[0], **lost[1]} if lost[0].get(name) != lost[1].get(name)]
        cause = f", because of missing values in {listing(columns)}" if columns else ""
        return (
            f"they were fitted to different rows ({one.n_rows} and {other.n_rows}){cause}. Fit both "
            "to the same rows in the same order"
            + (f", as data.dropna(subset={columns!r})." if columns else ".")
        )
    if first.family.is_discrete != second.family.is_discrete:
        return "one likelihood is a probability and the other a density. Use lmer() for both, or glmer()."
    if not _same(first.observations.y, second.observations.y):
        return f"their responses differ ({first.label} and {second.label}). Fit both to the same values."
    if not _same(first.observations.weights, second.observations.weights):
        return "their weights() differ. Give both the same."
    both_binomial = "poisson" not in (first.family.name, second.family.name)
    if both_binomial and not _same(first.observations.trials, second.observations.trials):
        return "their trials() differ. Give both the same."
    return ""


def _same_rows(one: Design, other: Design) -> bool:
    """A frame that was cleaned and indexed afresh still has the same rows, which its values show."""
    if len(one.positions) != len(other.positions):
        return False
    if one.dropped.count and other.dropped.count and not np.array_equal(one.positions, other.positions):
        return one.data.index.equals(other.data.index) and one.data.index.is_unique
    if one.data.index.equals(other.data.index):
        return True
    shared = one.data.columns.intersection(other.data.columns)
    return all(np.array_equal(one.data[name].to_numpy(), other.data[name].to_numpy()) for name in shared)


def _same(one: FloatArray | None, other: FloatArray | None) -> bool:
    """None stands for ones."""
    first, second = (np.ones(1) if values is None else values for values in (one, other))
    return bool(np.allclose(first, second, rtol=1e-12, atol=0))
