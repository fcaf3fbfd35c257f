"""The modes of a mixture: pilots that start from several divisions of the rows among the components."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, permutations
from typing import NamedTuple

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.families import log_likelihood
from brmspy.families.evaluate import weigh
from brmspy.families.mixtures import Mixture, log_total
from brmspy.families.special import times_log
from brmspy.model import Model
from brmspy.model.collapse import Ties
from brmspy.model.memberships import membership_groups, own_block
from brmspy.model.mixtures import mixtures_of
from brmspy.model.residuals import Independent, Outcome
from brmspy.parameters.declarations import Arrays
from brmspy.pilot.curvature import RowLikelihood
from brmspy.pilot.elimination import marginal_information
from brmspy.pilot.estimate import Estimate, Estimator, GeneralEstimator
from brmspy.pilot.levels import EveryComponent, in_every_component
from brmspy.pilot.orders import CLEAR, Order, chosen_orders, stated_orders
from brmspy.pilot.problem import Problem
from brmspy.pilot.rows import level_sums
from brmspy.priors.density import inside

Memberships = Mapping[int, FloatArray]
"""By response, components x rows: the probability that a row is of each."""

SAME, SETTLED = 0.3, 0.02
"""How far any membership may differ between pilots of one mode; and between the last two rounds of EM."""
MOST_ROUNDS, MOST_RELABELLINGS, MOST_PERMUTED, MOST_SLOPES = 12, 24, 4, 3
MINORITY = 0.15
HOPELESS = 50.0
"""How far below the highest an end can be, for other labels of like components to be worth a try."""
LEAK = 1e-6
"""Of every row to each other component, so that none starts with a level or a column that has no rows."""


@dataclass(frozen=True, eq=False)
class Assigned(Independent):
    """EM's objective: each component's log density, weighted by the rows' memberships."""

    memberships: Memberships
    share_weights: FloatArray | float
    """In a mixture by group, the rows of a level count its share once between them."""

    def log_likelihood(self, outcomes: Sequence[Outcome], draws: Arrays) -> FloatArray:
        return np.asarray(sum(map(self._of, outcomes)))

    def _of(self, outcome: Outcome) -> FloatArray:
        position, family, observations, values = outcome
        if not isinstance(family, Mixture):
            return log_likelihood(family, observations, values)
        parts = (
            self.memberships[position],
            family.log_densities(observations, values),
            family.log_shares(values),
        )
        terms = (
            times_log(held, own + self.share_weights * share) for held, own, share in zip(*parts, strict=True)
        )
        return weigh(np.asarray(sum(terms)), observations)


@dataclass(frozen=True, eq=False)
class End:
    pilot: GeneralEstimator
    estimate: Estimate
    memberships: Memberships
    height: float
    """The log density there, roughly."""

    @cached_property
    def covariance(self) -> FloatArray:
        return np.linalg.inv(
            marginal_information(self.pilot.model, self.pilot.population, self.estimate)
        ).astype(float)


class _Units(NamedTuple):
    """What belongs to a component as a whole: a row, or a level."""

    of_row: IntArray
    row_weights: FloatArray
    weights: FloatArray

    def sums(self, values: FloatArray) -> FloatArray:
        """Of components x rows."""
        return level_sums(self.of_row, times_log(self.row_weights, values).T, len(self.weights)).T


class MixtureSearch:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.model = problem, problem.counted
        self.orders = stated_orders(self.model, problem.population)
        self._sizes = {position: len(family.components) for position, _, family in mixtures_of(self.model)}
        self._groups, self._ties = membership_groups(self.model), Ties.of(self.model)
        self._units = {position: self._units_of(position) for position in self._sizes}
        self.collapses = dict.fromkeys(place for each in self._ties for place in each.heaps())
        """Where discarded pilots ended, or would."""
        self.own = own_block(self.model)
        self._held: Arrays = {}
        self._ends: list[End] = []

    def ends(self, held: Arrays) -> list[End]:
        """Each mode once, in each labelling that is a mode of its own; the highest first.

        The problem's later pilots start from that one.
        """
        self._held, self._ends = held, []
        starts = self._starts()
        best = {position: own[0] for position, own in starts.items()}
        for position, own in starts.items():
            for start in own:
                self._follow({**best, position: start})
            if self._ends:
                top = max(self._ends, key=lambda end: end.height)
                best = dict(top.memberships)
                self._choose_orders(position, top)
        for position in starts:
            self._relabel(position)
        ends = [end for end in self._ends if self._is_in_order(end)] or self._ends
        ends.sort(key=lambda end: -end.height)
        if ends:
            self.problem.guess = ends[0].estimate.values
            if self._groups:
                self.problem.counted = self._assigned(ends[0].memberships)
        return ends

    def admits(self, pilot: Estimator, estimate: Estimate) -> bool:
        """Whether a pilot that came by another way ended at a mode."""
        end = self._end(pilot, estimate)
        return end is not None and self._is_in_order(end)

    def _units_of(self, position: int) -> _Units:
        size, stated = self.model.n_rows, self.model.row_weights(position)
        weights = np.ones(size) if stated is None else stated
        if self._groups is None:
            return _Units(np.arange(size), np.ones(size), weights)
        return _Units(
            self._groups.index, weights, (np.bincount(self._groups.index, weights) > 0).astype(float)
        )

    def _rounded(self, memberships: Memberships) -> Memberships:
        """A level's own effects would follow its rows as far for a small membership as for a large one."""
        return {0: (memberships[0] == memberships[0].max(axis=0)) + LEAK} if self.own else memberships

    def _assigned(self, memberships: Memberships) -> Model:
        units = self._units[0] if self._groups else None
        totals = 1.0 if units is None else np.bincount(units.of_row, units.row_weights)[units.of_row]
        return replace(
            self.model, residuals=Assigned(self._rounded(memberships), 1 / np.where(totals > 0, totals, 1))
        )

    def _pilot(self, memberships: Memberships | None, pilot: Estimator | None = None) -> GeneralEstimator:
        """A new pilot or an earlier one, of EM's objective; or with no memberships, of the mixture itself."""
        pilot = pilot or self.problem.estimator(self._held)
        assert isinstance(pilot, GeneralEstimator)
        model = self.model if memberships is None else self._assigned(memberships)
        pilot.likelihood = RowLikelihood(model, pilot.population)
        return pilot

    def _follow(self, memberships: Memberships) -> None:
        if self._is_known(memberships):
            return
        with suppress(np.linalg.LinAlgError, ValueError):
            pilot = self._pilot(memberships)
            estimate = pilot.run()
            for _ in range(MOST_ROUNDS if self._groups else 0):
                before, memberships = memberships, self._expectation(pilot, estimate)[0]
                if _distance(*(self._rounded(each) for each in (before, memberships))) < SETTLED:
                    break
                estimate = self._pilot(memberships, pilot).run()
            if self._groups is None:
                estimate = self._pilot(None, pilot).run()
            if (end := self._end(pilot, estimate)) and not self._is_known(end.memberships):
                self._ends.append(end)

    def _end(self, pilot: Estimator, estimate: Estimate) -> End | None:
        assert isinstance(pilot, GeneralEstimator)
        outcomes = _outcomes(pilot)
        places = [place for each in self._ties for place in each.collapsed(outcomes[each.position].values)]
        self.collapses |= dict.fromkeys(filter(None, places))
        memberships, height = self._expectation(pilot, estimate)
        linear = zip(pilot.population.priors, pilot.values[pilot.linear], strict=False)
        height += sum(float(prior.log_density(inside(value, prior, 0.0))) for prior, value in linear)
        return End(pilot, estimate, memberships, height) if np.isfinite(height) and not any(places) else None

    def _expectation(self, pilot: GeneralEstimator, estimate: Estimate) -> tuple[Memberships, float]:
        """EM's first step; and the mixtures' log-likelihood."""
        memberships, height = {}, 0.0
        for position, family, observations, values in _outcomes(pilot):
            if isinstance(family, Mixture):
                units, densities = self._units[position], family.log_densities(observations, values)[:, 0]
                joint = units.sums(densities)
                if self.own:  # Else no level would leave the component whose effects were fitted to it.
                    np.add.at(joint, self.own.components, self.in_every_component(pilot, estimate).gains)
                shares = np.zeros(joint.shape)
                shares[:, units.of_row] = family.log_shares(values)[:, 0]
                total = log_total(joint + shares)
                memberships[position] = np.nan_to_num(np.exp(joint + shares - total))[:, units.of_row]
                height += float(times_log(units.weights, total).sum())
        return memberships, height

    def in_every_component(self, pilot: Estimator, estimate: Estimate) -> EveryComponent:
        assert self.own and isinstance(pilot, GeneralEstimator)
        everywhere = self._assigned({0: np.ones((self._sizes[0], self.model.n_rows))})
        return in_every_component(pilot, estimate, RowLikelihood(everywhere, pilot.population), self.own)

    def _is_known(self, memberships: Memberships) -> bool:
        return any(_distance(memberships, end.memberships) < SAME for end in self._ends)

    def _starts(self) -> dict[int, list[FloatArray]]:
        """Divisions by the response, and by what a fit of each component to all the rows leaves of it."""
        model = self.model
        pooled = self._pilot(
            {at: np.full((size, model.n_rows), 1 / size) for at, size in self._sizes.items()}
        )
        scores = None
        with suppress(np.linalg.LinAlgError, ValueError):
            scores = (
                pooled.run().score
                if model.blocks or pooled.population.n_linear > len(model.predictors)
                else None
            )
        found = {}
        for position, response, family in mixtures_of(model):
            means = [response.predictors[mean] for mean in family.means if mean in response.predictors]
            y = response.observations.y / (
                1 if (trials := response.observations.trials) is None else trials + 1e-9
            )
            rest = (
                y
                if scores is None or not means
                else _residuals(scores[:, means], model.row_weights(position))
            )
            columns = [column for at in means for column in pooled.design.fixed[at].T if np.ptp(column)]
            slopes = list({column.tobytes(): column for column in columns}.values())[:MOST_SLOPES]
            labels = _divisions(self._units[position], len(family.components), y, rest, slopes)
            if self._groups is None and not family.is_discrete:  # A start on ties alone would prove nothing.
                first, *others = labels
                sizes = range(len(family.components))
                labels = [first, *(own for own in others if all(len(set(y[own == k])) > 2 for k in sizes))]
            indicators = np.eye(len(family.components)) + LEAK
            found[position] = [indicators[:, own] for own in labels]
        return found

    def _choose_orders(self, position: int, end: End) -> None:
        if all(order.response != position for order in self.orders):
            population, values = self.problem.population, end.estimate.values
            self.orders += chosen_orders(self.model, population, position, values, end.covariance)

    def _is_in_order(self, end: End) -> bool:
        return all(order.gaps(end.estimate.values, end.covariance).min() > -CLEAR for order in self.orders)

    def _relabel(self, position: int) -> None:
        """Start again from each end with its components swapped, wherever the orders may allow that."""
        orders, tries = [order for order in self.orders if order.response == position], 0
        family = self.model.responses[position].family
        is_alike = isinstance(family, Mixture) and len(set(family.components)) == 1
        for end in self._ends:  # Which grows meanwhile.
            if is_alike and end.height < max(each.height for each in self._ends) - HOPELESS:
                continue
            for sources in _relabellings(self._sizes[position], orders, end):
                swapped = {**end.memberships, position: end.memberships[position][sources]}
                if tries < MOST_RELABELLINGS and not self._is_known(swapped):
                    tries += 1
                    self._follow(swapped)


def _outcomes(pilot: GeneralEstimator) -> list[Outcome]:
    """Where the pilot is, as one draw."""
    point = pilot.point()
    return pilot.likelihood.outcomes(point.eta[None], point.scalars[None])


def _distance(one: Memberships, other: Memberships) -> float:
    return max(float(np.abs(own - other[position]).max()) for position, own in one.items())


def _residuals(scores: FloatArray, weights: FloatArray | None) -> FloatArray:
    """From rows x components' scores. A row of more weight lies no further out."""
    own = scores if weights is None else scores / np.where(weights > 0, weights, 1)[:, None]
    return (own / (own.std(axis=0) + 1e-300)).mean(axis=1)


def _divisions(
    units: _Units, size: int, y: FloatArray, rest: FloatArray, slopes: list[FloatArray]
) -> list[IntArray]:
    """Each row's component: by location, evenly and unevenly; by spread; and by the slope of each column."""
    counts = units.sums(np.ones((1, len(y))))[0]

    def averaged(values: FloatArray) -> FloatArray:
        return units.sums(values[None])[0] / np.where(counts > 0, counts, 1)

    def cut(values: FloatArray, shares: FloatArray) -> IntArray:
        order = np.argsort(values, kind="stable")
        ranks = np.empty(len(values))
        ranks[order] = (units.weights[order].cumsum() - units.weights[order] / 2) / units.weights.sum()
        return np.searchsorted(shares, ranks)

    even, location = np.arange(1, size) / size, averaged(rest)
    low, ascending = MINORITY * even * size / max(size - 1, 1), np.sort(location[units.weights > 0])
    divisions = [cut(location, shares) for shares in (even, low, 1 - low[::-1])]
    if size > 2:
        divisions.append(cut(location, np.linspace(MINORITY, 1 - MINORITY, size - 1)))
    # A few values far from the rest are a component that no share of the rows picks out.
    divisions.append(
        np.searchsorted(np.sort(ascending[np.argsort(-np.diff(ascending))[: size - 1]]), location)
    )
    centred = rest - np.median(rest)
    views = [y, np.abs(centred), *(centred * (column - column.mean()) for column in slopes)]
    divisions += [cut(averaged(view), even) for view in views]
    return [own[units.of_row] for own in {own.tobytes(): own for own in divisions}.values()]


def _relabellings(size: int, orders: Sequence[Order], end: End) -> Iterator[list[int]]:
    """Each gives, for every component, the one whose rows it takes over."""
    values, ascending = end.estimate.values, list(range(size))
    for order in orders:
        for k, at in zip(order.components, np.argsort(values[order.places]), strict=True):
            ascending[k] = order.components[at]
    neighbours = (
        [*ascending[:k], ascending[k + 1], ascending[k], *ascending[k + 2 :]] for k in range(size - 1)
    )

    def may_ascend(order: Order, sources: Sequence[int]) -> bool:
        taken = [sources[k] for k in order.components]
        if set(taken) != set(order.components):  # Their entries are unknown, so any one sequence will do.
            return all(one < other for one, other in pairwise(taken))
        sequence = np.array([order.components.index(k) for k in taken])
        return bool(order.gaps(values, end.covariance, sequence).min() > -CLEAR)

    for sources in (ascending, *(permutations(range(size)) if size <= MOST_PERMUTED else neighbours)):
        if all(may_ascend(order, sources) for order in orders):
            yield list(sources)
