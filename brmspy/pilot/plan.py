"""From a model to everything that its fast program takes as data: once for each mode that it may have."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass, replace

import numpy as np

from brmspy.arrays import Distinct, FloatArray
from brmspy.model import Model, bound_terms, design_cells
from brmspy.model.collapse import CollapseError
from brmspy.model.latent import entangled, filled, without_latent
from brmspy.model.memberships import OwnBlock
from brmspy.model.mixtures import mixtures_of
from brmspy.model.series import LatentRows, correlated_rows, with_independent_rows, with_latent_block
from brmspy.parameters.declarations import Arrays, ScaledNormals
from brmspy.pilot.bounds import Bounds, Confined, sort_bounds
from brmspy.pilot.conflicts import (
    clear_conflicts,
    conflict_detours,
    contradicted,
    lifted_priors,
    natural_values,
)
from brmspy.pilot.coordinates import BlockCoordinates, Coordinates, choose_coordinates
from brmspy.pilot.curve_starts import curve_starts
from brmspy.pilot.elimination import marginal_information
from brmspy.pilot.estimate import Estimate, Estimator, NormalEstimator
from brmspy.pilot.integration import (
    can_integrate,
    outlasts_rounding,
    pays_to_integrate,
    sorted_by_last_block,
)
from brmspy.pilot.latent import Calibration, LatentPilot, is_sampled
from brmspy.pilot.levels import with_pseudo_priors
from brmspy.pilot.mixtures import MixtureSearch
from brmspy.pilot.orders import Order, stated_orders
from brmspy.pilot.outliers import outlier_detours
from brmspy.pilot.population import Population
from brmspy.pilot.problem import DIRECT, START, Detour, Placement, Problem, arrange
from brmspy.pilot.related_levels import Bases
from brmspy.pilot.rivals import rival_values
from brmspy.pilot.rows import MANY_ROWS, NormalRows
from brmspy.pilot.series import SeriesCoordinates, WhitenedProblem
from brmspy.pilot.sweeps import MANY_LEVELS, Sweep, no_sweep, without_harmful
from brmspy.pilot.walls import LevelWalls, level_walls
from brmspy.priors.density import latent_mode

_FAILURES = (np.linalg.LinAlgError, ValueError)


@dataclass(frozen=True, eq=False)
class Plan:
    model: Model
    """With its blocks and their columns as `placements` orders them."""
    placements: tuple[Placement, ...]
    population: Population
    cells: Distinct
    normal: NormalRows | None
    held: Arrays
    """By key, where the pilot held the terms' other parameters, if not at typical values."""
    coordinates: Coordinates
    level_scales: Mapping[int, FloatArray] = field(default_factory=dict)
    """By block of Student-t effects. The coordinates are those of the effects over these."""
    is_integrated: bool = False
    """Whether the last block's effects are integrated out."""
    orders: tuple[Order, ...] = ()
    pseudo_priors: OwnBlock | None = None
    """The block of a mixture by group that has them."""
    series: SeriesCoordinates | None = None
    bases: Bases = field(default_factory=dict)
    latent: LatentPilot | None = None
    walls: LevelWalls | None = None

    @property
    def sampled_scaled(self) -> tuple[ScaledNormals, ...]:
        return () if self.coordinates.integrates_terms else self.population.scaled

    @property
    def sampled_blocks(self) -> tuple[BlockCoordinates, ...]:
        blocks = self.coordinates.blocks
        return (*blocks[:-1], blocks[-1].without_levels()) if self.is_integrated else blocks

    def integrated(self) -> Plan:
        assert self.normal is not None
        return replace(self, normal=sorted_by_last_block(self.normal), is_integrated=True)


@dataclass(frozen=True, eq=False)
class Search:
    plans: list[Plan]
    """One for each place that a pilot reached, the usual pilot's first."""
    may_have_modes: bool
    conflicts: Mapping[str, float]
    """By parameter, what the data alone say where its prior all but rules that out."""
    collapses: Sequence[str] = ()
    """The tied values onto which a mixture's component collapsed, in pilots that were discarded."""


def make_plan(model: Model) -> Plan:
    return search_modes(model).plans[0]


@np.errstate(all="ignore")
def search_modes(model: Model) -> Search:
    """Run the pilot from its usual start, and by any detours that the priors, rows and terms call for."""
    if correlated_rows(model):
        return _search_correlated(with_latent_block(model))
    if not is_sampled(model):
        return _search(Problem(without_latent(model)))
    calibration, own = Calibration(model), filled(model, entangled(model))
    found = _search(Problem(calibration.stand_in(), keeps_rows=True))
    plans = [replace(x, model=arrange(own, x.placements), latent=calibration.pilot) for x in found.plans]
    return replace(found, plans=plans)


def _search_correlated(model: Model) -> Search:
    """Plans that are made on independent rows, for the program of the real ones."""
    is_simple, found = all(block.is_simple for block in model.blocks), None
    if isinstance(model.residuals, LatentRows) or model.sample_prior == "only" or not is_simple:
        problem = Problem(with_independent_rows(model), keeps_rows=True)
    else:
        (problem := WhitenedProblem(model)).settle()
        found = problem.found if problem.declared else None

    def correlated(plan: Plan) -> Plan:
        if isinstance(problem, WhitenedProblem) and (exact := problem.exact_rows()):
            return replace(plan, normal=exact)
        own = replace(plan.model, residuals=model.residuals)
        series = found and found.holding(plan.coordinates.held)
        return replace(plan, model=own, normal=None, is_integrated=False, series=series)

    search = _search(problem)
    return replace(search, plans=list(map(correlated, search.plans)))


def _search(problem: Problem) -> Search:
    model = problem.original
    pilots = _Pilots(problem)
    if problem.has_likelihood:
        choices: list[Arrays] = [{}]
        with suppress(*_FAILURES):
            choices = rival_values(problem)
        if model.has_curves:
            best, *others = ({START: each} for each in curve_starts(problem))
            choices = [*({**each, **best} for each in choices), *({**choices[0], **each} for each in others)]
        for held in choices:
            pilots.explore(held)
    collapses = tuple(pilots.mixtures.collapses) if pilots.mixtures else ()
    if collapses and not pilots.plans:
        raise CollapseError(collapses[0])
    if not pilots.plans:
        unswept = [no_sweep(block, problem.population) for block in problem.model.blocks]
        estimate = _uninformed(problem.estimator())
        bounds = sort_bounds(problem.model, problem.population, estimate)
        pilots.plans.append(_plan(problem, {}, estimate, unswept, bounds))
    has_modes = model.has_curves or any(each.term.has_modes for each in bound_terms(model))
    may_have_modes = pilots.took_detours or has_modes
    return Search(pilots.plans, may_have_modes or bool(pilots.mixtures), pilots.conflicts, collapses)


class _Pilots:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.took_detours = problem, False
        self.ends: list[tuple[Estimator, Estimate]] = []
        self.plans: list[Plan] = []
        self.conflicts: dict[str, float] = {}
        is_mixed = problem.has_likelihood and any(mixtures_of(problem.model))
        self.mixtures = MixtureSearch(problem) if is_mixed else None

    def explore(self, held: Arrays) -> None:
        ends = self.mixtures.ends(held) if self.mixtures else []
        for end in ends:
            with suppress(*_FAILURES):
                self._keep(held, end.pilot, end.estimate, {})
        if self.mixtures and not ends:
            return
        with suppress(*_FAILURES):
            for detour in self._detours(held, ends[0].estimate if ends else self._follow(held, DIRECT)):
                self.took_detours = True
                with suppress(*_FAILURES):
                    self._follow(held, detour)

    def _detours(self, held: Arrays, usual: Estimate) -> Iterator[Detour]:
        problem, free = self.problem, usual
        yield from outlier_detours(problem, usual)
        # Default priors are too weak to have moved the usual pilot far from the data.
        if problem.model.priors.stated:
            pilot = problem.estimator(held, Detour(lifted_priors(problem)))
            free = pilot.run()
            free = replace(free, values=problem.population.adopt(free.values, pilot.population))
        values = natural_values(problem, free)
        places = contradicted(problem, values)
        yield from conflict_detours(problem, values, places)
        self.conflicts = self.conflicts or clear_conflicts(problem, free, places)

    def _follow(self, held: Arrays, detour: Detour) -> Estimate:
        problem, scales = self.problem, detour.level_scales
        pilot = problem.estimator(held, Detour(level_scales=scales))
        if detour is not DIRECT:
            earlier = problem.estimator(held, detour)
            earlier.run()
            pilot.resume(earlier)
        estimate = pilot.run()
        if self.mixtures is None or self.mixtures.admits(pilot, estimate):
            self._keep(held, pilot, estimate, scales)
        return estimate

    def _keep(
        self, held: Arrays, pilot: Estimator, estimate: Estimate, scales: Mapping[int, FloatArray]
    ) -> None:
        problem = self.problem
        if any(pilot.agrees_with(other, (estimate, theirs)) for other, theirs in self.ends):
            return
        self.ends.append((pilot, estimate))
        model, population = problem.model, problem.population
        bounds = sort_bounds(model, population, estimate)
        sweeps = list(without_harmful(problem.sweeps_without(bounds.near), model, population, estimate))
        own = self.mixtures.own if self.mixtures else None
        for i in [*scales, *([own.position] if own else [])]:
            sweeps[i] = no_sweep(model.blocks[i], population)
        plan = replace(
            _plan(problem, held, estimate, sweeps, bounds, self.mixtures.orders if self.mixtures else ()),
            level_scales=scales,
            walls=None if problem.keeps_rows else level_walls(pilot.model, population, estimate, pilot.eta()),
        )
        if self.mixtures and own:
            everywhere, blocks = (
                self.mixtures.in_every_component(pilot, estimate),
                list(plan.coordinates.blocks),
            )
            theirs = choose_coordinates(model, population, everywhere.estimate, sweeps, bounds, None).blocks
            blocks[own.position] = with_pseudo_priors(blocks[own.position], theirs[own.position], own)
            plan = replace(
                plan, coordinates=replace(plan.coordinates, blocks=tuple(blocks)), pseudo_priors=own
            )
        if _is_finite(plan.coordinates):
            plan = _in_order_of_predictor(plan, pilot)
            self.plans.append(plan.integrated() if _should_integrate(pilot, estimate) else plan)


def _plan(
    problem: Problem,
    held: Arrays,
    estimate: Estimate,
    sweeps: Sequence[Sweep],
    bounds: Bounds,
    orders: Sequence[Order] = (),
) -> Plan:
    model, population = problem.model, problem.population
    coordinates = choose_coordinates(model, population, estimate, sweeps, bounds, problem.normal)
    plan = Plan(model, problem.placements, population, problem.cells, problem.normal, held, coordinates)
    plan = replace(plan, bases=problem.bases)
    if orders := orders or stated_orders(model, population):
        covariance = np.linalg.inv(marginal_information(model, population, estimate)).astype(float)
        return replace(plan, orders=tuple(each.scaled(covariance) for each in orders))
    return plan


def _in_order_of_predictor(plan: Plan, pilot: Estimator) -> Plan:
    """A processor then foresees the sign of each predictor, and no sum by level waits on the row before."""
    if (normal := plan.normal) and normal.design.size > MANY_ROWS and not normal.is_diagonal:
        return replace(plan, normal=normal.take(np.argsort(pilot.eta()[0], kind="stable")))
    if normal or plan.cells.size <= MANY_ROWS:
        return plan
    order = np.argsort(pilot.eta()[0, design_cells(pilot.model).first], kind="stable")
    return replace(plan, cells=Distinct(np.argsort(order)[plan.cells.of_row], plan.cells.first[order]))


def _should_integrate(pilot: Estimator, estimate: Estimate) -> bool:
    if not (isinstance(pilot, NormalEstimator) and can_integrate(pilot.model, pilot.normal)):
        return False
    return pilot.normal.is_diagonal or (
        len(pilot.model.blocks[-1].levels) >= MANY_LEVELS
        and pays_to_integrate(estimate)
        and outlasts_rounding(pilot)
    )


def _is_finite(value: object) -> bool:
    if isinstance(value, Confined):  # A bound may be infinite.
        return _is_finite(value.softness)
    if is_dataclass(value):
        return all(_is_finite(getattr(value, field.name)) for field in fields(value))
    if isinstance(value, tuple | dict):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    return value is None or bool(np.isfinite(np.asarray(value)).all())


def _uninformed(estimator: Estimator) -> Estimate:
    """No evidence from the data: the coordinates are then the plain ones, shifted and scaled."""
    is_proper = estimator.peak_precision > 0
    estimator.values[estimator.linear][is_proper] = estimator.prior_mean[is_proper]
    if estimator.model.sample_prior == "only":
        # The response may be a placeholder, in other units than the priors.
        for place, prior in enumerate(estimator.population.scalar_priors, start=estimator.linear.stop):
            if prior.is_proper:
                estimator.values[place] = latent_mode(prior)
    shape = (estimator.design.size, len(estimator.scales))
    level_weights = tuple(np.zeros(effects.shape) for effects in estimator.effects)
    return estimator.estimate(np.zeros(shape), np.zeros((*shape, shape[1])), level_weights)
