"""What a loaded posterior must satisfy, beyond its file's checksums."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from brmspy.design import Design
from brmspy.errors import BrmspyError
from brmspy.formula import Call, walk
from brmspy.model import declarations
from brmspy.posterior.record import Posterior
from brmspy.storage.codec import MissingFunction


def check_shapes(posterior: Posterior) -> None:
    """NumPy would broadcast some wrong shapes into wrong numbers."""
    for array, shape in _shapes(posterior):
        if array.shape != shape:
            raise ValueError("its draws and data do not match its model")
    for block in posterior.model.blocks:
        if np.any(block.index < 0) or np.any(block.index >= len(block.levels)):
            raise ValueError("a row belongs to no group")


def _shapes(posterior: Posterior) -> Iterator[tuple[Any, tuple[int, ...]]]:
    model, draws = posterior.model, posterior.draws
    size, rows = posterior.n_draws, model.n_rows
    yield draws.log_prior, (size,)
    yield model.design.positions, (len(model.design.data),)
    yield from (
        (each, (posterior.n_chains, size // posterior.n_chains)) for each in posterior.statistics.values()
    )
    yield from ((draws[each.key], (size, *each.shape)) for each in declarations(model))
    yield from ((response.observations.y, (len(model.design.data),)) for response in model.responses)
    yield from ((each.design.matrix, (rows, len(each.coefficients))) for each in model.predictors)
    for block in model.blocks:
        yield from ((block.index, (rows,)), (block.matrix, (rows, len(block.coefs))))


def check_functions(design: Design) -> None:
    """Another function under the old name would give wrong predictions with no sign of it."""
    called = called_functions(design)
    if any(isinstance(design.functions[name], MissingFunction) for name in called):
        return
    pairs = zip(_columns(design), _columns(design.encode(design.data, response=True)), strict=True)
    for old, new in pairs:
        if old.shape != new.shape or not np.allclose(new, old, 1e-7, 1e-9 * np.abs(old).max(0, initial=0)):
            raise BrmspyError(
                f"The functions given for {', '.join(map(repr, called))} do not reproduce the values "
                "that this model was fitted to. Pass the same functions as when it was fitted."
            )


def called_functions(design: Design) -> list[str]:
    """Those of the user's functions that the formulas call."""
    formulas = [each for response in design.recipe.responses for each in response.formulas.values()]
    sides = [side for each in formulas for side in (*each.responses, *each.additions, each.right)]
    calls = {node.function for side in sides for node in walk(side) if isinstance(node, Call)}
    return sorted(design.functions.keys() & calls)


def _columns(design: Design) -> Iterator[Any]:
    for response in design.responses:
        yield response.observations.y
        for predictor in response.predictors.values():
            yield from (predictor.matrix, predictor.offset)
            yield from (term.matrix for term in predictor.groups)
            yield from (term.index for term in predictor.groups)
            yield from (
                value
                for term in predictor.terms
                for value in vars(term).values()
                if isinstance(value, np.ndarray)
            )
