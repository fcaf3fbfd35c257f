"""Rows that a model cannot tell apart, which need to be predicted only once."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from brmspy.arrays import Distinct, IntArray, distinct_rows
from brmspy.model import design_cells, take_rows
from brmspy.prediction.forecast import Forecast

# Below this many draws times rows, the search would save nothing that anyone could notice.
FEWEST_VALUES = 2**22


def cells_of(forecast: Forecast) -> tuple[Forecast, IntArray]:
    """The forecast over one row of each cell, and each row's cell. The observed responses play no part.

    Unless that halves the work, every row is a cell of its own.
    """
    model, size = forecast.model, forecast.model.n_rows
    if size * forecast.n_draws >= FEWEST_VALUES and 2 * (cells := _alike(forecast)).size <= size:
        return replace(forecast, model=take_rows(model, cells.first)), cells.of_row
    return forecast, np.arange(size)


def _alike(forecast: Forecast) -> Distinct:
    model = forecast.model
    # A group that is left out keeps its slopes, over which a population average integrates.
    blocks = tuple(
        block if mask.any() else replace(block, index=np.zeros_like(block.index))
        for block, mask in zip(model.blocks, forecast.include, strict=True)
    )
    observed = (model.responses[each].observations for each in forecast.responses)
    terms = [term for each in observed for term in (each.trials, each.se, each.lower, each.upper)]
    cells = design_cells(replace(model, blocks=blocks))
    return distinct_rows([cells.of_row, *(term for term in terms if term is not None)], model.n_rows)
