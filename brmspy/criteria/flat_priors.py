"""Flat priors that cancel in a Bayes factor: those on a parameter that means the same in both models."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from brmspy.arrays import FloatArray, IntArray, map_arrays
from brmspy.criteria.alignment import Alignment
from brmspy.model import Model, Parameter, Response, bound_terms
from brmspy.storage import digest


class _Meaning(NamedTuple):
    name: str
    facts: tuple[Any, ...]
    response: FloatArray
    column: FloatArray

    def matches(self, other: _Meaning) -> bool:
        return self.facts == other.facts and all(map(_are_close, self[2:], other[2:]))


def cancelled_priors(models: Mapping[str, Model], alignment: Alignment) -> dict[str, list[str]]:
    """By model, the names of its flat parameters that have a counterpart in the other."""
    first, second = (list(_flat_parameters(model, alignment.rows[name])) for name, model in models.items())
    found: tuple[list[str], list[str]] = [], []
    for own in first:
        if other := next((each for each in second if each.name not in found[1] and own.matches(each)), None):
            found[0].append(own.name)
            found[1].append(other.name)
    return dict(zip(models, found, strict=True))


def _are_close(one: FloatArray, other: FloatArray) -> bool:
    return one.shape == other.shape and np.allclose(one, other, rtol=0, atol=1e-9 * np.abs(one).max())


def _flat_parameters(model: Model, rows: IntArray) -> Iterator[_Meaning]:
    def meaning(parameter: Parameter, response: Response, column: Any, *facts: Any) -> _Meaning:
        y = np.nan_to_num(response.observations.y[rows].astype(float))
        if response.family.distribution.models_log:  # So a lognormal is a gaussian of log(y).
            y = np.log(y, out=np.zeros(y.shape), where=y > 0)
        return _Meaning(parameter.name, (parameter.prior, *facts), y, np.asarray(column))

    # A non-linear parameter takes its meaning from the formulas that read it.
    curves = [each.design.curve.formula for each in model.predictors if each.design.curve]
    for position, predictor in enumerate(model.predictors):
        response, dpar = model.responses[predictor.response], predictor.dpar
        facts: tuple[Any, ...] = predictor.nlpar, response.family, curves
        if dpar:
            facts = dpar, dpar == "mu" or response.family.name, response.family.link(dpar).name
        for parameter, column in zip(predictor.coefficients, predictor.design.matrix[rows].T, strict=True):
            if not parameter.prior.is_proper:
                yield meaning(parameter, response, column, *facts)
        for each in bound_terms(model, position):
            for parameter in (each for each in each.parameters if not each.prior.is_proper):
                term = digest(map_arrays(itemgetter(rows), each.term))
                yield meaning(parameter, response, 1.0, *facts, parameter.name, term)
    for parameter in (x for each in model.noisy for x in (*each.means, *each.sds) if not x.prior.is_proper):
        yield meaning(parameter, model.responses[0], 1.0, parameter.name)
    counted: set[str] = set()  # Responses, or a mixture's components, may share a parameter.
    for response in model.responses:
        for dpar, parameter in response.scalars.items():
            if not parameter.prior.is_proper and parameter.name not in counted:
                counted.add(parameter.name)
                yield meaning(parameter, response, 1.0, response.family.name, dpar)
