"""The moments and random draws of a distribution that is known by its density alone.

The density is summed over nodes by the trapezoid rule. Its total must come to one, which tells when the nodes
are fine enough, and that no part of the distribution was missed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import special

from brmspy.arrays import BoolArray, FloatArray, distinct_rows

TOLERANCE, NEGLIGIBLE = 1e-4, 1e-9
STEPS = (1 / 8, 1 / 16, 1 / 64, 1 / 512)
"""Between the nodes of a continuous family, in about its SD, for each attempt in turn."""
GROWTHS = (1 / 64, 1 / 1024)
"""Of a discrete one, as a share of the value. So the first attempt has every count up to 128."""
REACH, LARGEST_COUNT, PATIENCE = 5.0, 2e9, 100
PROBED, MOST_ZOOMS, FAR_BELOW = 4, 30, 100.0


class Summary(NamedTuple):
    mass: FloatArray
    """One, unless the sum has failed."""
    mean: FloatArray
    """NaN where there is none."""
    variance: FloatArray
    draw: FloatArray


class _Node(NamedTuple):
    value: FloatArray | float
    mass: FloatArray
    nearby: Callable[[FloatArray], FloatArray]
    """From a uniform number to a value in the node's cell."""


@dataclass(frozen=True, eq=False)
class Law:
    """Many distributions of one family. The arrays broadcast, with rows on the last axis."""

    function: Callable[..., FloatArray]
    """The log density of a value and the `arguments`."""
    arguments: Sequence[FloatArray]
    is_discrete: bool
    lower: FloatArray
    upper: FloatArray
    log_mass: FloatArray
    """These three truncate it to lower < y <= upper."""

    @property
    def arrays(self) -> list[FloatArray]:
        return [self.lower, self.upper, self.log_mass, *self.arguments]

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*(each.shape for each in self.arrays))

    def log_density(self, y: FloatArray) -> FloatArray:
        return self.function(y, *self.arguments) - self.log_mass

    def map(self, change: Callable[[FloatArray], FloatArray]) -> Law:
        lower, upper, log_mass, *arguments = map(change, self.arrays)
        return replace(self, arguments=arguments, lower=lower, upper=upper, log_mass=log_mass)

    def entries(self, chosen: BoolArray) -> Law:
        return self.map(lambda each: np.broadcast_to(each, chosen.shape)[chosen])

    def a_few(self) -> Law:
        chosen = np.zeros(self.shape, dtype=bool)
        chosen.flat[np.linspace(0, chosen.size - 1, PROBED).astype(int)] = True
        return self.entries(chosen)


def moments(law: Law) -> Summary:
    """Rows that are alike in every draw are summed once."""
    n_rows = law.shape[-1]
    varying = [each.reshape(-1, n_rows).T for each in law.arrays if each.shape[-1] > 1]
    kinds = distinct_rows((np.array([row.tobytes() for row in each], object) for each in varying), n_rows)
    found = summarise(law.map(lambda each: each[..., kinds.first] if each.shape[-1] > 1 else each), None)
    return Summary(*(each[..., kinds.of_row] for each in found))


@np.errstate(all="ignore")
def summarise(law: Law, rng: Generator | None) -> Summary:
    """With a generator, it has one draw for each entry."""
    law = _within_support(law)
    nodes, (first, *finer) = (_counts, GROWTHS) if law.is_discrete else (_values, STEPS)
    found = np.array(_accumulate(law, nodes(law, first), rng))
    for step in finer:
        if (pending := ~(np.abs(found[0] - 1) < TOLERANCE)).any():
            own = law.entries(pending)
            found[:, pending] = _accumulate(own, nodes(own, step), rng)
    return Summary(*found)


def _accumulate(law: Law, nodes: Iterator[_Node], rng: Generator | None) -> Summary:
    """The draw is kept as in reservoir sampling: each node replaces it with its share of the mass so far."""
    mass, first, second, size, last, last_square, draw = np.zeros((7, *law.shape))
    origin, quiet = None, 0
    for node in nodes:
        origin = node.value if origin is None else origin
        distance = np.where(node.mass > 0, node.value - origin, 0)
        last, last_square = node.mass * np.abs(distance), node.mass * distance**2
        mass, first, second, size = (
            mass + node.mass,
            first + node.mass * distance,
            second + last_square,
            size + last,
        )
        if rng is not None:
            place = rng.random(mass.shape) * mass / node.mass
            draw = np.where(place < 1, node.nearby(place), draw)
        quiet = quiet + 1 if np.all((last_square <= NEGLIGIBLE * second) & (mass > 0)) else 0
        # Two nodes, since they go outwards on each side in turn.
        if quiet > (1 if np.all(np.abs(mass - 1) < TOLERANCE) else PATIENCE):
            break
    is_bounded = np.isfinite(law.upper - law.lower)
    mean = np.where(is_bounded | (last <= TOLERANCE * size), first / mass, np.nan)
    variance = np.where(is_bounded | (last_square <= TOLERANCE * second), second / mass - mean**2, np.inf)
    return Summary(mass, mean + (0 if origin is None else origin), variance, draw)


def _within_support(law: Law) -> Law:
    """Stan is slow to reject values, so the nodes stop at any edge that is 0, 1 or one of the arguments."""
    probed, lower, upper = law.a_few(), law.lower, law.upper
    constants = [np.zeros(1), np.ones(1)]
    for edge, own in zip([*constants, *law.arguments], [*constants, *probed.arguments], strict=True):
        if law.is_discrete and np.any(own != np.floor(own)):
            continue
        reach = np.array([1e-9, 1e-3, 0.1])[:, None] * (1 + np.abs(own))
        outward, inward = (np.ones((1, 1)), np.zeros((1, 1))) if law.is_discrete else (reach, reach)
        for side in (-1, 1):
            beyond = np.vstack([own + side * outward, own + side * (3 + np.floor(np.abs(own)))])
            if np.isfinite(probed.function(beyond, *probed.arguments)).any():
                continue
            if np.isfinite(probed.function(own - side * inward, *probed.arguments)).any(axis=0).all():
                closed = edge - 1 if law.is_discrete else np.nextafter(edge, -np.inf)
                lower, upper = (
                    (np.maximum(lower, closed), upper) if side < 0 else (lower, np.minimum(upper, edge))
                )
    return replace(law, lower=lower, upper=upper)


def _counts(law: Law, growth: float) -> Iterator[_Node]:
    """Outwards from zero. The same whole numbers serve every draw, which the engine needs to be quick."""
    least, most = law.lower + 1, law.upper
    count = origin = _first_count(law) if growth == GROWTHS[0] and least.min() >= 0 else 0
    behind = 1
    while count < LARGEST_COUNT and (count <= most.max() or -count >= least.min()):
        ahead = max(1, int((count - origin) * growth))
        for value in {count, -count}:
            if (is_inside := (least <= value) & (value <= most)).any():
                density = np.exp(law.log_density(np.clip(value, least, most)))

                def nearby(
                    place: FloatArray, value: int = value, ends: tuple[int, int] = (behind, ahead)
                ) -> FloatArray:
                    shift = np.rint((place * sum(ends) - ends[0]) / 2)
                    return np.clip(value + np.sign(value) * shift, least, most)

                yield _Node(value, is_inside * density * (behind + ahead) / 2, nearby)
        count, behind = count + ahead, ahead


def _first_count(law: Law) -> int:
    """Where the counts are large, one below which a few of the distributions have no mass."""
    probed, grid = law.a_few(), np.floor(np.geomspace(1, LARGEST_COUNT, 100)) - 1
    heights = probed.log_density(np.clip(grid[:, None], probed.lower + 1, probed.upper))
    first = np.argmax(heights > heights.max(axis=0) - FAR_BELOW, axis=0).min()
    return int(grid[max(first - 1, 0)])


def _values(law: Law, step: float) -> Iterator[_Node]:
    """Outwards from the peak, on a scale without bounds and ever further apart; then any point masses."""
    rows = law.map(lambda each: each.reshape(-1, each.shape[-1])[0])  # The first draw stands for the others.
    centre, scale = _peak(rows)

    def along(t: FloatArray | float) -> FloatArray:
        return centre + scale * np.sinh(t + (t / 3) ** 5)

    def node(t: float) -> _Node:
        value, height = _on_line(law, along(t))
        width = step * scale * np.cosh(t + (t / 3) ** 5) * (1 + 5 / 3 * (t / 3) ** 4)
        return _Node(
            value, width * np.exp(height), lambda place: _bounded(law, along(t + (place - 0.5) * step))[0]
        )

    total = np.zeros(law.shape)
    for t in np.arange(0, REACH + step / 2, step):
        for each in map(node, {t, -t}):
            total = total + each.mass
            yield each
    yield from _point_masses(law, 1 - total)


def _point_masses(law: Law, lacking: FloatArray) -> Iterator[_Node]:
    """As in a hurdle, the density's value at an edge, or at zero, may be the probability that is missing."""
    ends = [np.where(np.isfinite(end), end, 0) for end in (np.nextafter(law.lower, np.inf), law.upper)]
    first, second = (np.exp(law.log_density(end)) * (law.lower < end) * (end <= law.upper) for end in ends)
    second = second * (ends[0] != ends[1])
    choice = np.argmin(
        [np.abs(np.nan_to_num(lacking - x)) for x in (0, first, second, first + second)], axis=0
    )
    for end, mass, bit in zip(ends, (first, second), (1, 2), strict=True):
        if (is_held := choice & bit > 0).any():
            yield _Node(end, np.where(is_held, mass, 0), lambda place, end=end: end)  # type: ignore[misc]
            yield _Node(end, np.zeros(law.shape), lambda place: place)  # It is no tail.


def _bounded(law: Law, u: FloatArray) -> tuple[FloatArray, FloatArray]:
    """From the whole line into the bounds; and the log of that map's slope."""
    lower, upper = np.nextafter(law.lower, np.inf), law.upper
    has_lower, has_upper = np.isfinite(law.lower), np.isfinite(upper)
    cases = [has_lower & has_upper, has_lower, has_upper]
    if not (has_lower.any() or has_upper.any()):
        return u, np.zeros(1)
    inner = np.log(upper - lower) + special.log_expit(u) + special.log_expit(-u)
    values = [lower + (upper - lower) * special.expit(u), lower + np.exp(u), upper - np.exp(-u)]
    return np.select(cases, values, u), np.select(cases, [inner, u, -u], 0)


def _on_line(law: Law, u: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The values at these points of the line, and the log density of the points."""
    value, log_slope = _bounded(law, u)
    is_inside = (np.nextafter(law.lower, np.inf) < value) & (value < law.upper) & (np.abs(value) < 1e150)
    if not is_inside.all():
        value = np.where(is_inside, value, _bounded(law, np.full(1, 0.1))[0])
    return value, np.where(is_inside, law.log_density(value) + log_slope, -np.inf)


def _peak(law: Law) -> tuple[FloatArray, FloatArray]:
    """Each one's place on the line, by ever finer grids; and the SD of a normal curve with its bend."""
    (size,) = law.shape
    grid, each = np.sinh(np.linspace(-20, 20, 41) + 0.17)[:, None] * np.ones(size), np.arange(size)
    centre, scale, is_open = np.zeros(size), np.ones(size), np.ones(size, dtype=bool)
    for zoom in range(MOST_ZOOMS):
        heights = _on_line(law, grid)[1]
        best = heights.argmax(axis=0).clip(1, len(grid) - 2)
        below, peak, above = (heights[best + k, each] for k in (-1, 0, 1))
        drop = peak - np.where(np.isfinite(below + above), (below + above) / 2, np.maximum(below, above))
        ends = grid[best - 1, each], grid[best + 1, each]
        centre = np.where(is_open, grid[best, each], centre)
        scale = np.where(
            is_open, (ends[1] - ends[0]) / np.sqrt(8 * np.clip(np.nan_to_num(drop), 0.1, 2)), scale
        )
        if zoom and not (is_open := is_open & (drop > 2)).any():
            break
        grid = np.linspace(*ends, 9)
    return centre, scale
