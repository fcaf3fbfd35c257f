"""Tell from the draws of some runs whether they found several modes, and divide the parameters' space.

Any division gives the right posterior, once each region has its right weight. One along the valleys lets
each run explore the whole of its own region.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from brmspy.arrays import BoolArray, FloatArray, IntArray

STRETCH = 50
"""Draws of one chain. A chain that changes its mode more often than this needs no help."""
FEWEST_DRAWS, FEWEST_PASSAGES = 20, 200
_ENDS, _NORMAL_WIDTH = (0.1, 0.9), 2.563
VALLEY = 0.5
"""Between two modes, the density of some parameter falls below this share of the lower peak's."""

Variables = Mapping[str, FloatArray]
"""Stan's variables, as chains x draws x their shape."""


@dataclass(frozen=True, eq=False)
class Regions:
    """A point belongs to the mode whose normal curve is highest there, over the parameters that differ."""

    names: tuple[str, ...]
    columns: IntArray
    """Among the entries of those variables."""
    is_positive: BoolArray
    """Such columns are compared on the log scale."""
    centres: FloatArray
    """Curves x columns."""
    spreads: FloatArray
    modes: IntArray
    """Of each curve. A mode that is far from normal may have several."""

    def __len__(self) -> int:
        return int(self.modes.max()) + 1

    def of(self, variables: Variables) -> IntArray:
        """Each draw's region, as chains x draws."""
        values = _logged(_entries(variables, self.names)[..., self.columns], self.is_positive)
        costs = [
            (np.square((values - centre) / spread) / 2 + np.log(spread)).sum(axis=-1)
            for centre, spread in zip(self.centres, self.spreads, strict=True)
        ]
        return self.modes[np.argmin(costs, axis=0)]

    def keeping(self, modes: Sequence[int]) -> Regions:
        kept = np.isin(self.modes, modes)
        numbers = np.array([list(modes).index(mode) for mode in self.modes[kept]])
        return replace(self, centres=self.centres[kept], spreads=self.spreads[kept], modes=numbers)

    def joined_by(self, variables: Variables) -> Regions:
        """Regions that these chains pass between freely are one mode."""
        path, modes = self.of(variables), self.modes
        for one, other in combinations(range(len(self)), 2):
            is_inside = np.isin(path, (one, other))
            passages = np.count_nonzero(is_inside[:, 1:] & is_inside[:, :-1] & (np.diff(path) != 0))
            if passages > max(path.size / STRETCH, FEWEST_PASSAGES):
                first, second = (modes[np.argmax(self.modes == each)] for each in (one, other))
                modes = np.where(modes == second, first, modes)
        return replace(self, modes=np.unique(modes, return_inverse=True)[1])


@np.errstate(all="ignore")
def find_regions(runs: Sequence[Variables], names: Sequence[str]) -> Regions | None:
    """None if every stretch of every chain lies in one mode."""
    shared = tuple(name for name in names if all(name in run for run in runs))
    if not shared:
        return None
    chains = [chain for run in runs for chain in _entries(run, shared) if len(chain) >= FEWEST_DRAWS]
    stretches = [part for chain in chains for part in np.array_split(chain, max(len(chain) // STRETCH, 1))]
    if len(stretches) < 2:
        return None
    is_positive = np.all([chain.min(axis=0) > 0 for chain in chains], axis=0)
    ends = np.array([np.quantile(stretch, _ENDS, axis=0) for stretch in stretches])
    # A constant may wobble in its last digits; a stuck chain is a fault for the diagnostics to report.
    moves = np.ptp(ends, axis=1) > 1e-12 * np.abs(ends).max(axis=1)
    varying, moving = np.flatnonzero(moves.any(axis=0)), np.flatnonzero(moves.any(axis=1))
    ends = _logged(ends[moving][..., varying], is_positive[varying])
    clusters = _clusters(ends)
    if len(clusters) < 2:
        return None

    typical = np.array([np.median(ends[members], axis=0) for members in clusters])
    centres, spreads = typical.mean(axis=1), np.ptp(typical, axis=1) / _NORMAL_WIDTH + 1e-300
    pooled, kept, telling = np.concatenate(chains), list(range(len(clusters))), set()
    weights = np.concatenate(
        [np.full(len(chain), 1 / len(chain)) for chain in chains]
    )  # Short ones count too.
    for one, other in combinations(range(len(clusters)), 2):
        if one in kept and other in kept:
            distances = np.abs(centres[one] - centres[other]) / (spreads[one] + spreads[other])
            k = distances.argmax()
            values = _logged(pooled[:, varying[k]], is_positive[varying[k]])
            if _has_valley(values, weights, centres[[one, other], k], spreads[[one, other], k]):
                telling |= set(np.flatnonzero(distances >= distances[k] / 2))
            else:
                kept.remove(other)
    chosen = sorted(telling)
    columns = varying[chosen]
    regions = Regions(
        shared, columns, is_positive[columns], centres[:, chosen], spreads[:, chosen], np.arange(len(centres))
    )
    return regions.keeping(kept) if len(kept) > 1 else None


def _entries(variables: Variables, names: Sequence[str]) -> FloatArray:
    return np.concatenate([variables[name].reshape(*variables[name].shape[:2], -1) for name in names], axis=2)


def _logged(values: FloatArray, is_positive: BoolArray) -> FloatArray:
    return np.where(is_positive, np.log(np.fmax(values, 1e-300)), values)


def _clusters(ends: FloatArray) -> list[list[int]]:
    """Stretches whose middle ranges overlap in every parameter; the largest cluster first.

    The narrowest stretches lead, since a wide one may be a chain's passage from one mode to another.
    """
    clusters: list[list[int]] = []
    for i in np.argsort(np.log(np.ptp(ends, axis=1) + 1e-300).sum(axis=1)).tolist():
        for members in clusters:
            leader = ends[members[0]]
            if (ends[i, 0] <= leader[1]).all() and (leader[0] <= ends[i, 1]).all():
                members.append(i)
                break
        else:
            clusters.append([i])
    return sorted(clusters, key=len, reverse=True)


def _has_valley(values: FloatArray, weights: FloatArray, centres: FloatArray, spreads: FloatArray) -> bool:
    """A slow chain's stretches can differ too, but then its draws fill the gap between them."""
    peak = min(weights @ (np.abs(values - c) < s) / (2 * s) for c, s in zip(centres, spreads, strict=True))
    counts, edges = np.histogram(values, 5, (centres.min(), centres.max()), weights=weights)
    return bool(counts.min() / (edges[1] - edges[0]) < VALLEY * peak)
