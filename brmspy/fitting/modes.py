"""Sample each mode of a posterior in its own coordinates, weigh the modes, and mix their draws."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import softmax

from brmspy.arrays import BoolArray, FloatArray
from brmspy.backends import EngineDraws, SamplingError
from brmspy.backends.protocol import POINT
from brmspy.backends.settings import DEFAULT_DRAWS
from brmspy.fitting.bridge import bridge
from brmspy.fitting.regions import Regions, find_regions
from brmspy.fitting.runs import Run, Runner
from brmspy.fitting.seeds import derive_seed
from brmspy.model.collapse import CollapseError
from brmspy.posterior.modes import NOTABLE_SHARE, Modes
from brmspy.posterior.posterior import Posterior

if TYPE_CHECKING:
    from brmspy.backends.embedded import EmbeddedBackend
    from brmspy.stan import Program

MARGIN, MARGIN_A_DIMENSION = 20.0, 0.05
"""How far a crude estimate of a mode's log mass, such as Laplace's, may be out."""
MOST_VISITED, MOST_WEIGHED = 8, 6
PROBE = {"chains": 6, "warmup": 75, "draws": 50, "thin": 1, "max_treedepth": 7, "progress": False}
"""Many short chains, so that some are still in a shallow mode when their warm-up ends."""
SHALLOW = {"chains": 24, "warmup": 100, "draws": 200, "thin": 1}
"""For a mode that full-length chains leave."""
CHAINS = 4
FEWEST_INSIDE = 200
"""Chains that start in a region and leave it with fewer draws than this were in no mode."""
MOSTLY_INSIDE = 0.8
ROUGH_DRAWS, ROUGH_ERROR = 200, 0.5
"""A bridge with a larger error than this barely overlaps, and its error means nothing."""
NEGLIGIBLE = 0.002
"""Of the largest mode's mass."""


@dataclass(frozen=True, eq=False)
class Exploration:
    """Either one run and no regions, or a run for each region."""

    runs: tuple[Run, ...]
    regions: Regions | None = None
    unweighed: int = 0
    """How many modes were seen, if they were too many to sample in turn."""
    collapses: tuple[str, ...] = ()
    """The tied values onto which a mixture's component collapsed, in runs that were discarded."""

    def inside(self, mode: int, run: Run) -> BoolArray:
        """Chains x draws."""
        if self.regions is None:
            return np.ones(run.draws.statistics["lp__"].shape, dtype=bool)
        return np.equal(self.regions.of(run.draws.variables), mode)


def explore(runner: Runner, programs: Sequence[Program]) -> Exploration:
    """Run the most promising program, visit the other pilots briefly, and then sample any separate modes."""
    first, *others = _promising(programs)
    try:
        main = runner.run(first, runner.sampler_for(first))
    except CollapseError as error:
        if len(programs) == 1:
            raise
        found = explore(runner, [each for each in programs if each is not first])
        return replace(found, collapses=(error.place, *found.collapses))
    visits, collapses = [main], []
    for number, program in enumerate(others):
        seed = derive_seed(main.sampler.seed, "probe", number)
        sampler = replace(runner.sampler_for(program), seed=seed, **PROBE)  # type: ignore[arg-type]
        starts = program.initial_values(np.random.default_rng(seed), sampler.chains)
        try:
            with suppress(SamplingError):
                visits.append(runner.run_once(program, sampler, starts))
        except CollapseError as error:
            collapses.append(error.place)
    return replace(_by_mode(runner, visits), collapses=tuple(collapses))


def _by_mode(runner: Runner, visits: Sequence[Run]) -> Exploration:
    main, first = visits[0], visits[0].program
    regions = find_regions([run.draws.variables for run in visits], first.landmarks)
    if regions is None or len(regions := regions.joined_by(main.draws.variables)) == 1:
        return Exploration((main,))
    if len(regions) > MOST_WEIGHED:
        return Exploration((main,), unweighed=len(regions))

    sources = [_best_visit(visits, regions, mode) for mode in range(len(regions))]
    weighty = _may_matter(Exploration(tuple(sources), regions))
    runs = {}
    for mode in list(weighty):
        try:
            runs[mode] = _run_within(runner, main, sources[mode], regions, mode)
        except CollapseError:  # It was only the way to a collapse.
            del weighty[mode]
    inside = {mode: regions.of(run.draws.variables) == mode for mode, run in runs.items()}
    kept = [mode for mode in runs if inside[mode].sum() >= FEWEST_INSIDE]
    if any(share > math.log(NOTABLE_SHARE) for mode, share in weighty.items() if mode not in kept):
        return Exploration((main,), unweighed=len(weighty))
    # Short visits can seem apart by chance, so the full runs must confirm it.
    confirming = [main, *(runs[mode] for mode in kept)]
    if not kept or find_regions([run.draws.variables for run in confirming], first.landmarks) is None:
        return Exploration((main,))
    return Exploration(tuple(runs[mode] for mode in kept), regions.keeping(kept))


def _engine() -> EmbeddedBackend:
    """Whichever engine sampled, this one evaluates single points without starting a process."""
    from brmspy.backends.embedded import EmbeddedBackend  # Here, so that loading a fit needs no engine.

    return EmbeddedBackend()


def _margin(program: Program) -> float:
    return MARGIN + MARGIN_A_DIMENSION * program.dimensions


def _promising(programs: Sequence[Program]) -> list[Program]:
    """By Laplace's mass, p(0) (2 pi)^(d / 2), in coordinates that make each mode about standard normal.

    That integrates the group effects out. The joint density would favour an SD of zero.
    """
    if len(programs) == 1:
        return list(programs)
    engine, masses = _engine(), []
    for program in programs:
        centre = engine.unconstrain(program.code, program.data, [program.centre or {}])
        density = engine.evaluate(program.code, program.data, centre)[0]
        masses.append(density + centre.size / 2 * math.log(2 * math.pi))
    least = max(masses) - _margin(programs[0])
    order = np.argsort(np.negative(masses), kind="stable")[:MOST_VISITED]
    return [programs[i] for i in order if masses[i] >= least]


def _best_visit(visits: Sequence[Run], regions: Regions, mode: int) -> Run:
    """The most promising of those that kept to a region."""
    return max(visits, key=lambda run: min(np.mean(regions.of(run.draws.variables) == mode), MOSTLY_INSIDE))


def _may_matter(visited: Exploration) -> dict[int, float]:
    """A rough weighing of the visits' own draws, which spares most lesser modes a full run.

    Each mode that remains has its log mass less the largest, or NaN if its draws were too few.
    """
    counts = [visited.inside(mode, run).sum() for mode, run in enumerate(visited.runs)]
    masses, reaches = np.full((2, len(counts)), np.nan)
    for mode in np.flatnonzero(np.greater_equal(counts, ROUGH_DRAWS / 5)).tolist():
        masses[mode], error = _log_mass(visited, mode, ROUGH_DRAWS)
        reaches[mode] = 4 * error if error < ROUGH_ERROR else _margin(visited.runs[mode].program)
    is_negligible = masses + reaches < np.fmax.reduce(masses - reaches) + math.log(NEGLIGIBLE)
    shares = masses - np.fmax.reduce(masses)
    return {mode: shares[mode] for mode, count in enumerate(counts) if count and not is_negligible[mode]}


def _run_within(runner: Runner, main: Run, source: Run, regions: Regions, mode: int) -> Run:
    """A full run that starts in one region, in the coordinates of the visit `source`."""
    inside, asked = regions.of(source.draws.variables) == mode, main.sampler
    if source is main and inside.sum() >= MOSTLY_INSIDE * max(inside.size, CHAINS * DEFAULT_DRAWS):
        return main
    sampler = replace(
        runner.sampler_for(source.program),
        chains=max(asked.chains, CHAINS),
        warmup=max(asked.warmup, source.program.warmup),
        draws=max(asked.draws, DEFAULT_DRAWS * asked.thin),
        seed=derive_seed(asked.seed, "mode", mode),
    )
    places = np.argwhere(inside)

    def starts(chains: int) -> list[dict[str, FloatArray]]:
        return parameter_values(source, places[_spaced(len(places), chains)])

    def stay(run: Run) -> float:
        return float(np.mean(regions.of(run.draws.variables) == mode))

    full = runner.run(source.program, sampler, starts(sampler.chains))
    if stay(full) > MOSTLY_INSIDE / 2:
        return full
    short = replace(full.sampler, **SHALLOW)  # type: ignore[arg-type]
    return max(full, runner.run_once(source.program, short, starts(short.chains)), key=stay)


def _spaced(size: int, count: int) -> np.ndarray:
    """Evenly spaced positions below `size`. Any repeats are adjacent, where an effective size sees them."""
    return np.arange(count) * size // max(count, 1)


def parameter_values(run: Run, places: np.ndarray) -> list[dict[str, FloatArray]]:
    # A parameter of size zero has no draws, yet must be named.
    start = run.program.initial_values(np.random.default_rng(0), 1)[0]
    drawn = {name: values for name, values in run.draws.variables.items() if name in start}
    return [start | {name: values[chain, draw] for name, values in drawn.items()} for chain, draw in places]


def log_masses(found: Exploration) -> tuple[FloatArray, FloatArray]:
    """The log of each region's unnormalised mass, and its Monte Carlo error, by bridge sampling."""
    masses, errors = np.transpose([_log_mass(found, mode) for mode in range(len(found.runs))])
    return masses, errors


def _log_mass(found: Exploration, mode: int, most_draws: float = math.inf) -> tuple[float, float]:
    engine, run, regions = _engine(), found.runs[mode], found.regions
    code, data, chains = run.program.code, run.program.data, min(run.sampler.chains, CHAINS)
    places = np.argwhere(found.inside(mode, run))
    taken = _spaced(len(places), int(min(len(places), most_draws)) // chains * chains)
    if POINT in run.draws.variables:
        points = run.draws.variables[POINT][tuple(places[taken].T)]
    else:
        points = engine.unconstrain(code, data, parameter_values(run, places[taken]))

    def within(points: FloatArray) -> FloatArray:
        values = density.values(points)
        if regions is not None:  # Neither a chain that crosses nor the bridge's own draws may count twice.
            values[regions.of(engine.constrain(code, data, points, regions.names))[0] != mode] = -np.inf
        return values

    with engine.log_density(code, data) as density:
        rng = np.random.default_rng(run.sampler.seed)
        return bridge(points.reshape(chains, -1, points.shape[1]), within, density.gradients, rng)


def mixed_posterior(runner: Runner, found: Exploration) -> Posterior:
    """The chains and draws that were asked for, with each mode's share of them, in random order."""
    if found.regions is None:
        posterior = runner.posterior(found.runs[0])
        return replace(posterior, modes=Modes.unweighed(found.unweighed)) if found.unweighed else posterior
    masses, errors = log_masses(found) if len(found.runs) > 1 else (np.zeros(1), np.zeros(1))
    if not np.isfinite(masses).all():
        return mixed_posterior(runner, Exploration(found.runs[:1], unweighed=len(masses)))
    order = np.argsort(-masses)
    shares, errors, leader = softmax(masses[order]), errors[order], found.runs[order[0]]
    asked = runner.sampler_for(leader.program)
    sampler = replace(asked, adapt_delta=leader.sampler.adapt_delta)
    if leader.sampler.has_short_warmup:
        sampler = replace(sampler, warmup=leader.sampler.warmup, has_short_warmup=True)
    shape = (sampler.chains, -(-sampler.draws // sampler.thin))
    size = math.prod(shape)
    of_draw = np.searchsorted(shares.cumsum()[:-1], (np.arange(size) + 0.5) / size)
    of_draw = np.random.default_rng(derive_seed(sampler.seed, "modes")).permutation(of_draw)

    variables: dict[str, FloatArray] = {}
    statistics: dict[str, FloatArray] = {}

    def place(
        mixed: dict[str, FloatArray], drawn: Mapping[str, FloatArray], at: BoolArray, taken: np.ndarray
    ) -> None:
        for name, values in drawn.items():
            target = mixed.setdefault(name, np.empty((*shape, *values.shape[2:])))
            target[at] = values[tuple(taken.T)]

    for rank, mode in enumerate(order):
        run, at = found.runs[mode], (of_draw == rank).reshape(shape)
        places = np.argwhere(found.inside(mode, run))
        taken = places[_spaced(len(places), int(at.sum()))]
        place(variables, run.program.natural(run.draws.variables), at, taken)
        place(statistics, run.draws.statistics, at, taken)
    posterior = runner.posterior(Run(leader.program, sampler, EngineDraws(variables, statistics)))
    return replace(posterior, modes=Modes.weighed(shares, errors, of_draw))
