"""A mixture's likelihood, from its components' own templates, which are here read row by row."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from brmspy.arrays import IntArray, distinct_rows
from brmspy.families.mixtures import Mixture
from brmspy.model import Model, take_observations
from brmspy.model.memberships import membership_groups
from brmspy.model.names import scalar_key
from brmspy.stan.likelihood_data import Request, Subset, requested_data
from brmspy.stan.likelihood_rows import ResponseRows, ResponseShape, bracket
from brmspy.stan.templates import macros


@dataclass(frozen=True, eq=False)
class ComponentRows(ResponseRows):
    """One component's view of the mixture's distinct rows. Each sum is left as its terms, one a row."""

    mixed: str = ""
    """The number of those rows."""

    def distinct(self) -> ResponseRows:
        return self

    def bundles(self, *statistics: str) -> ResponseRows:
        return self

    @property
    def size(self) -> str:
        return self.mixed if self._is_whole else super().size

    def eta(self, dpar: str) -> str:
        return "mixed_" + super().eta(dpar)

    def total(self, statistic: str = "one") -> str:
        return self.sum("1.0", statistic)

    def sum(self, expression: str, by: str = "one") -> str:
        term = bracket(expression.strip())
        if by != "one":
            term = self.value(by) if term == "1.0" else f"({self.value(by)} .* {term})"
        if self._is_whole:
            return term
        return f"placed({self.vector(term)}, {self._request('index', 'index')}, {self.mixed})"


def mixture_likelihood(
    model: Model, position: int, shape: ResponseShape, cells: IntArray | None, has_pseudo_priors: bool
) -> tuple[str, str, dict[str, Any]]:
    """The declarations, the statements and the data. Identical rows are counted once."""
    response, groups = model.responses[position], membership_groups(model)
    family, observations = response.family, replace(response.observations, weights=None)
    assert isinstance(family, Mixture)
    weights = np.ones(model.n_rows) if (stated := model.row_weights(position)) is None else stated
    places = np.arange(model.n_rows) if cells is None else cells
    counted = np.flatnonzero(weights > 0)
    if groups:
        counted = counted[np.argsort(groups.index[counted], kind="stable")]
    arrays = (value for value in vars(observations).values() if isinstance(value, np.ndarray))
    columns = [places, *(column for array in arrays for column in array.reshape(model.n_rows, -1).T)]
    kinds = distinct_rows((column[counted] for column in columns), len(counted))
    rows = counted[kinds.first]
    data: dict[str, Any] = {
        "N_mixed": len(rows),
        "index_mixed": places[rows] + 1,
        "count_mixed": np.bincount(kinds.of_row, weights[counted]),
    }
    if groups:
        levels, starts = np.unique(groups.index[rows], return_index=True)
        data["level_numbers"] = levels + 1
        data |= {"N_levels": len(starts), "level_starts": np.append(starts, len(rows)) + 1}
        data |= {"index_levels": places[rows[starts]] + 1, "each_mixed": np.arange(len(rows)) + 1}
    data = {name + shape.suffix: value for name, value in data.items()}
    declarations, statements, requests = _write(shape, response.shares is not None, has_pseudo_priors)
    for component, wanted in zip(family.components, requests, strict=True):
        own = replace(response, family=component, observations=take_observations(observations, rows))
        data |= requested_data(wanted, own, None)
    names = (
        f"real {family.symbol(dpar)}{shape.suffix} = {scalar_key(model, position, dpar)};\n"
        for dpar in response.equated
    )
    return declarations, "".join(names) + statements, data


@lru_cache(maxsize=128)
def _write(
    shape: ResponseShape, has_simplex: bool, has_pseudo_priors: bool
) -> tuple[str, str, list[dict[str, Request]]]:
    family = shape.family
    assert isinstance(family, Mixture)
    components = []
    for k, component in enumerate(family.components):
        predicted, scalars = (
            tuple(family.own(k, dict.fromkeys(x))) for x in (shape.predicted, shape.scalars)
        )
        own = replace(shape, family=component, suffix=f"{k + 1}{shape.suffix}", merged=False, weighted=False)
        own = replace(own, predicted=predicted, scalars=scalars)
        components.append(ComponentRows(own, Subset((), "row"), mixed=f"N_mixed{shape.suffix}"))
    template = macros(family.distribution.template)
    statements = template.statements(ResponseRows.of(shape), components, has_simplex, has_pseudo_priors)
    declarations = template.data(shape) + "".join(each.declarations() for each in components)
    return declarations, statements, [each.requests for each in components]
