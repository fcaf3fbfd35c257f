"""The entries of the population that must ascend, so that a mixture's components keep their labels.

With `order="mu"` they are the intercepts, and the order is the model's. Components that the model cannot tell
apart have a copy of every mode for each relabelling: there any entry will do to keep to one copy.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.families.mixtures import Mixture
from brmspy.model import Model
from brmspy.model.mixtures import exchangeable, is_shared, mixtures_of
from brmspy.model.names import predictor_tag
from brmspy.pilot.population import Population
from brmspy.priors.density import is_bounded

CLEAR = 3.5
"""The gap between two entries, in its standard errors, beyond which no draw has them the other way round."""


@dataclass(frozen=True, eq=False)
class Order:
    response: int
    components: list[int]
    places: IntArray
    """One for each of those components."""
    log_copies: float = 0.0
    """How many equal parts of the posterior the ordered one stands for."""
    weights: FloatArray | None = None
    bends: FloatArray | None = None
    """These two are the arguments of `ascending` in the Stan program."""

    def gaps(
        self, values: FloatArray, covariance: FloatArray, sequence: IntArray | None = None
    ) -> FloatArray:
        """Between neighbours, in standard errors, with the components in any given sequence."""
        places = self.places if sequence is None else self.places[sequence]
        return np.diff(values[places]) / _gap_errors(covariance[np.ix_(places, places)])

    def scaled(self, covariance: FloatArray) -> Order:
        """Where two entries are in the wrong order, the one that is less well known gives way."""
        own = covariance[np.ix_(self.places, self.places)]
        weights = 1 / own.diagonal()
        return replace(self, weights=weights / weights.sum(), bends=_gap_errors(own) / 2)


def _gap_errors(covariance: FloatArray) -> FloatArray:
    variances = covariance.diagonal()
    return np.sqrt(
        np.maximum(variances[:-1] + variances[1:] - 2 * covariance.diagonal(1), 1e-12 * variances[1:])
    )


def stated_orders(model: Model, population: Population) -> list[Order]:
    orders = []
    for position, response, family in mixtures_of(model):
        if family.order == "mu":
            places = [population.intercepts[response.predictors[mean]] for mean in family.means]
            orders.append(Order(position, list(range(len(places))), np.array(places)))
    return orders


def chosen_orders(
    model: Model, population: Population, position: int, values: FloatArray, covariance: FloatArray
) -> Iterator[Order]:
    """For each set of exchangeable components, the first entry that tells them apart clearly, or the best."""

    def clarity(order: Order) -> float:
        return min(order.gaps(values, covariance, np.argsort(values[order.places])).min(), CLEAR)

    for members in exchangeable(model, position):
        entries = np.array([list(_entries(model, population, position, k)) for k in members]).T
        if orders := [Order(position, members, places, math.lgamma(len(members) + 1)) for places in entries]:
            yield max(orders, key=clarity)


def _entries(model: Model, population: Population, position: int, k: int) -> Iterator[int]:
    """One component's unbounded coefficients, and its free scalars."""
    response = model.responses[position]
    family = response.family
    assert isinstance(family, Mixture)
    for predictor in family.own(k, response.predictors).values():
        places = population.of_key[f"b_{predictor_tag(model, predictor)}"]
        yield from (place for place in places if not is_bounded(population.priors[place]))
    for dpar, parameter in response.scalars.items():
        if family.places.get(dpar, (-1,))[0] == k and not (
            parameter.prior.is_constant or is_shared(response, parameter)
        ):
            yield population.n_linear + population.scalars[position, dpar]
