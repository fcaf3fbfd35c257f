"""Means over the population of groups: the group effects are integrated out, draw by draw."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import special

from brmspy.arrays import BoolArray, FloatArray, IntArray, by_member
from brmspy.errors import BrmspyError
from brmspy.families import DparValues
from brmspy.families.quadrature import normal_rule
from brmspy.model.predictors import distributional
from brmspy.model.shaped_slopes import drawn_columns
from brmspy.prediction import Chunk
from brmspy.prediction.new_levels import new_level_factor, standard_lognormal

Mean = Callable[[DparValues], FloatArray]
# From a node's standard normal coordinates to what they add: draws x rows x parameters.
Shift = Callable[[FloatArray], FloatArray]

_PROBE_SDS = 6
_MOST_FROM_EDGE = 0.05
_CURVE_SPREAD, _LEAST_WEIGHT = 4.0, 1e-9
_STRETCH, _MOST_DISAGREEMENT = 1.13, 0.1
"""A second rule has nodes this much further out, and must agree with the first within so many SDs."""


def population_mean(
    piece: Chunk,
    response: int,
    values: DparValues,
    mean: Mean,
    columns: Sequence[BoolArray],
    is_bounded: bool,
) -> FloatArray:
    """`mean`, averaged over the effects in `columns`, which `values` must leave out."""
    if piece.model.responses[response].nlpars:

        def of_rows(moved: Chunk) -> FloatArray:
            return mean(distributional(piece.model, response, moved.linear, piece.draws.values, piece.rows))

        return mean_through_curves(piece, response, of_rows, columns, is_bounded)
    own, typical = piece.model.responses[response], mean(values)
    blocks = list(zip(piece.model.blocks, columns, strict=True))
    varying = {predictor for block, mask in blocks for predictor in np.array(block.predictors)[mask]}

    def shifted(names: Sequence[str], shift: FloatArray) -> FloatArray:
        moved = {name: values.predicted[name] + shift[..., k] for k, name in enumerate(names)}
        return mean(replace(values, predicted={**values.predicted, **moved}))

    # A parameter that leaves the mean alone, or moves it in a straight line, needs no integral.
    probes = {}
    for name, position in own.predictors.items():
        if position in varying:
            far = _PROBE_SDS * _parts(piece, [position], columns)[1]
            with np.errstate(all="ignore"):
                probes[name] = [shifted([name], np.array([step])) - typical for step in (-far, far)]
    names = [name for name, changes in probes.items() if np.any(changes)]
    if not names or (len(names) == 1 and np.allclose(-probes[names[0]][0], probes[names[0]][1], 1e-9, 0)):
        return typical
    parts, spread = _parts(piece, [own.predictors[name] for name in names], columns)
    _require_finite([own.family.link(name).name for name in names], len(parts) > 1 and not is_bounded)
    ends = np.cumsum([size for size, _ in parts])
    nodes, weights = normal_rule(ends[-1], spread)
    inner, edge, reach = np.zeros_like(typical), np.zeros_like(typical), np.abs(nodes).max()
    for node, weight in zip(nodes, weights, strict=True):
        total = edge if np.abs(node).max() == reach else inner
        with np.errstate(over="ignore"):
            total += weight * shifted(names, _shift(parts, ends, node))
    # exp(sigma^2 / 2) outgrows the normal's tail. That can be ignored only while it starts beyond the nodes.
    has_sigma = any(own.family.owner(name)[1] == "sigma" for name in names)
    if has_sigma and not np.all(np.abs(edge) < _MOST_FROM_EDGE * (np.abs(inner) + np.abs(typical))):
        raise BrmspyError(
            "sigma varies so much between groups that the rarest of them would decide this population "
            "average. Use average='typical', or average posterior_epred() over the fitted groups."
        )
    return inner + edge


@dataclass(frozen=True, eq=False)
class _Moved(Chunk):
    predictors: Mapping[int, FloatArray]

    def linear(self, position: int) -> FloatArray:
        return self.predictors[position]


@np.errstate(all="ignore")
def mean_through_curves(
    piece: Chunk,
    response: int,
    compute: Callable[[Chunk], FloatArray],
    columns: Sequence[BoolArray],
    is_bounded: bool = False,
) -> FloatArray:
    """Any function of the linear predictors, averaged over the effects in `columns`.

    A non-linear formula may have a pole or no value among those effects, so two rules must agree.
    """
    own = {
        at: piece.linear(at) for at, each in enumerate(piece.model.predictors) if each.response == response
    }

    def moved(shifts: Mapping[int, FloatArray | float]) -> FloatArray:
        return compute(_Moved(**vars(piece), predictors=own | {at: own[at] + x for at, x in shifts.items()}))

    probe = {at: 0.1 * spread for at in own if (spread := _parts(piece, [at], columns)[1])}
    varying = [at for at in probe if not np.array_equal(moved(probe), moved(probe | {at: 0.0}))]
    if not varying:
        return compute(piece)
    parts, _ = _parts(piece, varying, columns)
    _require_finite([], len(parts) > 1 and not is_bounded)
    ends = np.cumsum([size for size, _ in parts])

    def average(nodes: FloatArray, weights: FloatArray) -> FloatArray:
        kept = weights > _LEAST_WEIGHT * weights.sum()
        shifts = (np.moveaxis(_shift(parts, ends, node), -1, 0) for node in nodes[kept])
        values = (moved(dict(zip(varying, each, strict=True))) for each in shifts)
        return np.asarray(sum(map(np.multiply, weights[kept], values)) / weights[kept].sum())

    nodes, weights = normal_rule(ends[-1], _CURVE_SPREAD)
    first = average(nodes, weights)
    second = average(_STRETCH * nodes, weights * np.exp((1 - _STRETCH**2) * (nodes**2).sum(axis=1) / 2))
    error = np.sqrt(np.mean((first - second) ** 2, axis=0))
    if not np.all(error <= _MOST_DISAGREEMENT * first.std(axis=0) + 1e-4 * np.abs(first).mean(axis=0)):
        raise BrmspyError(
            "For some of the groups that the model allows, the non-linear formula is undefined or without "
            "limit, so this population average cannot be computed. Use average='typical', or keep the "
            "parameters in range, as exp(a) does for one that must be positive."
        )
    return first


def _shift(parts: Sequence[tuple[int, Shift]], ends: IntArray, node: FloatArray) -> FloatArray:
    pairs = zip(parts, ends, strict=True)
    return np.asarray(sum(shift(node[end - size : end]) for (size, shift), end in pairs if size))


def _require_finite(links: Sequence[str], has_heavy_tails: bool) -> None:
    if "inverse" in links or has_heavy_tails:
        cause = "the inverse link" if "inverse" in links else "heavy-tailed group effects"
        raise BrmspyError(f"With {cause}, this population average need not exist. Use average='typical'.")


def _parts(
    piece: Chunk, predictors: Sequence[int], columns: Sequence[BoolArray]
) -> tuple[list[tuple[int, Shift]], float]:
    """Each part's dimension and shift; and the largest SD. All normal effects make one part, the first."""
    normal, parts, spread = [], [], 0.0
    for block, values, mask in zip(piece.model.blocks, piece.draws.blocks, columns, strict=True):
        owners = np.equal.outer(predictors, block.predictors) & mask
        if not owners.any():
            continue
        for _, matrix in by_member(block):
            drawn = drawn_columns(piece.model, block, matrix, piece.draws.values, piece.rows)
            loadings = np.einsum("snk,dk,skj->sndj", drawn, owners, new_level_factor(block, values))
            spread = float(np.hypot(spread, np.sqrt((loadings**2).sum(axis=-1).max())))
            if values.shape is None:
                normal.append(loadings)
            else:
                parts.append((_student if block.dist == "student" else _lognormal)(loadings, values.shape))
    root = _narrowed(np.concatenate(normal, axis=-1)) if normal else np.zeros(0)
    return [(root.shape[-1], lambda node: _apply(root, node)), *parts], spread


def _apply(loadings: FloatArray, node: FloatArray) -> FloatArray:
    return loadings[..., 0] * node[0] if len(node) == 1 else loadings @ node


def _narrowed(loadings: FloatArray) -> FloatArray:
    """The same covariance from no more coordinates than there are parameters."""
    if loadings.shape[-2] == 1:
        return np.linalg.norm(loadings, axis=-1, keepdims=True)
    return np.asarray(np.linalg.qr(loadings.swapaxes(-1, -2), mode="r")).swapaxes(-1, -2)


def _student(loadings: FloatArray, freedom: FloatArray) -> tuple[int, Shift]:
    root = _narrowed(loadings)

    @cache
    def scale(score: float) -> FloatArray:
        gamma = special.gammainccinv if score > 0 else special.gammaincinv
        return np.sqrt(freedom / 2 / gamma(freedom / 2, special.ndtr(-abs(score))))[:, None, None]

    return root.shape[-1] + 1, lambda node: _apply(root, node[1:]) * scale(node[0])


def _lognormal(loadings: FloatArray, sdlog: FloatArray) -> tuple[int, Shift]:
    def shift(node: FloatArray) -> FloatArray:
        return np.einsum("sndj,sj->snd", loadings, standard_lognormal(node, sdlog[:, None]))

    return loadings.shape[-1], shift
