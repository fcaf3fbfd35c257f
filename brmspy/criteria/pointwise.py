"""Each row's log-likelihood under every draw: a few rows at a time, and identical rows once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from brmspy.arrays import FloatArray, IntArray, map_arrays
from brmspy.errors import BrmspyError
from brmspy.fitting.blas import single_threaded_blas
from brmspy.model import Draws, Model, design_cells, identical_rows, pointwise_log_likelihood, take_rows
from brmspy.model.components import given_other_rows
from brmspy.model.conditioning import Conditioner
from brmspy.model.series import correlated_rows
from brmspy.posterior import Posterior
from brmspy.posterior.options import map_chunks, thread_count

T = TypeVar("T")

# Small enough for the processor's cache, which matters more than the calls saved by larger chunks.
CHUNK_VALUES = 2**18


def row_chunks(n_rows: int, n_draws: int) -> list[slice]:
    step = max(1, CHUNK_VALUES // n_draws)
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def row_log_likelihoods(model: Model, draws: Draws, rows: IntArray, response: int | None) -> FloatArray:
    """Rows x draws."""
    return np.ascontiguousarray(pointwise_log_likelihood(model, draws, rows, response).T)


def sequential_log_likelihood(
    model: Model, draws: Draws, response: int | None = None
) -> Callable[[IntArray], FloatArray]:
    """From rows to draws x rows, each given the earlier rows of its series, so that they add up."""
    if correlated_rows(model):
        return Conditioner(model, draws).given_past
    return lambda rows: pointwise_log_likelihood(model, draws, rows, response)


def joint_log_likelihood(model: Model, draws: Draws, rows: IntArray, response: int | None) -> FloatArray:
    """Of these rows together, under each draw. Where residuals are correlated, they must be whole series."""
    if correlated_rows(model):
        return Conditioner(take_rows(model, rows), draws).given_past(np.arange(len(rows))).sum(axis=1)
    parts = (rows[some] for some in row_chunks(len(rows), len(draws)))
    totals = (pointwise_log_likelihood(model, draws, part, response).sum(axis=1) for part in parts)
    return sum(totals, np.zeros(len(draws)))


def mean_draw(draws: Draws) -> Draws:
    """The posterior means, laid out as one draw."""
    return map_arrays(lambda values: values.mean(axis=0, keepdims=True), draws)


def in_threads(
    posterior: Posterior, function: Callable[[T], FloatArray], parts: Sequence[T]
) -> Iterator[FloatArray]:
    with single_threaded_blas():
        yield from map_chunks(function, parts, thread_count(posterior.settings))


def require_possible(model: Model, rows: IntArray, log_likelihoods: FloatArray) -> None:
    if not (is_finite := np.isfinite(log_likelihoods).all(axis=1)).all():
        raise BrmspyError(
            f"The row with index {model.design.data.index[rows[is_finite.argmin()]]} is impossible under "
            "some draws, so the sampler has failed. See fit.diagnostics."
        )


class Pointwise:
    def __init__(self, posterior: Posterior, response: int | None = None) -> None:
        """`response` scores one of several on its own."""
        if posterior.n_draws < 2:
            raise BrmspyError("A criterion needs many draws, and this fit has one. Raise iter.")
        self._posterior, self._model, self._response = posterior, posterior.model, response
        self.kinds = identical_rows(self._model, design_cells(self._model))
        self._counts = np.bincount(self.kinds.of_row).astype(float)

    def measure(
        self, measures: Callable[[FloatArray], Sequence[FloatArray]], given_others: bool = True
    ) -> FloatArray:
        """Measures x rows, from a function of some rows x draws. A row is given all others, or its past."""
        model, draws = self._model, self._posterior.draws
        density = sequential_log_likelihood(model, draws, self._response)
        if given_others:
            density = partial(given_other_rows, model, draws, response=self._response)
            density = Conditioner(model, draws).given_others if correlated_rows(model) else density

        def measured(some: slice) -> FloatArray:
            rows = self.kinds.first[some]
            chunk = np.ascontiguousarray(density(rows).T)
            require_possible(self._model, rows, chunk)
            return np.array(measures(chunk))

        return np.hstack(list(self._map(measured)))[:, self.kinds.of_row]

    def total(self, draws: Draws) -> FloatArray:
        """Of all the rows together, under each of these draws."""
        density = sequential_log_likelihood(self._model, draws, self._response)

        @np.errstate(invalid="ignore")
        def summed(some: slice) -> FloatArray:
            return self._counts[some] @ np.ascontiguousarray(density(self.kinds.first[some]).T)

        return sum(self._map(summed), np.zeros(len(draws)))

    def _map(self, function: Callable[[slice], FloatArray]) -> Iterator[FloatArray]:
        return in_threads(self._posterior, function, row_chunks(self.kinds.size, self._posterior.n_draws))
