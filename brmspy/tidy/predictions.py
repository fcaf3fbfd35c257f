"""Predictions as a long frame, with a row for each draw of each row of the data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from brmspy import prediction
from brmspy.arrays import FloatArray, IntArray
from brmspy.design import as_frame
from brmspy.design.encoded import is_category_specific
from brmspy.design.factors import label_of
from brmspy.errors import BrmspyError
from brmspy.model import Response
from brmspy.posterior import Posterior
from brmspy.posterior.options import listed
from brmspy.prediction import Forecast, Output
from brmspy.prediction.outputs import categories_of_layers, check_dpar, has_labels, parameter_names
from brmspy.tidy.frames import DRAW_COLUMNS, check_frame, draw_places, long_frame, own_column, own_labels


@dataclass(frozen=True)
class Quantity:
    """What a long frame holds. Each response has an `output`, or else all are drawn `jointly`."""

    column: str
    output: Callable[[Forecast], Output] | None = None
    jointly: Callable[[Forecast], np.ndarray] | None = None
    dpar: Any = None
    """The parameters that get a column beside it."""
    transform: bool = True
    """Whether those are on their natural scales."""
    is_response: bool = False
    """Whether its values are responses, among which categories get their labels."""


def long_predictions(
    posterior: Posterior, source: Any, rows: Forecast, positions: IntArray, newdata: Any, quantity: Quantity
) -> pd.DataFrame:
    """In order of response, category, row and draw."""
    design = posterior.model.design
    if newdata is None:
        data = pd.DataFrame({name: own_column(design, source, str(name)) for name in design.data})
    else:
        data = as_frame(newdata).drop(columns=".row", errors="ignore")
    singles = [replace(rows, responses=(position,)) for position in rows.responses]
    responses = [rows.model.responses[position] for position in rows.responses]
    outputs = [quantity.output(single) for single in singles] if quantity.output else []
    layers = [output.layers for output in outputs] or [
        each.observations.categories if each.family.distribution.columns else () for each in responses
    ]
    widths = [len(own) or 1 for own in layers]
    tags, dpars = _tags(posterior, source, responses, layers), _dpar_columns(responses, quantity.dpar)
    names = [*data.columns, ".row", *tags.columns, *DRAW_COLUMNS, quantity.column, *dpars.values()]
    check_frame(names, rows.n_draws * len(data) * sum(widths))

    values: dict[str, Any] = {}
    if quantity.jointly:
        values[quantity.column] = quantity.jointly(rows).ravel(order="F")
    else:
        values[quantity.column] = _flat(list(map(prediction.collect_by_cell, singles, outputs)))
    if quantity.is_response and len(responses) == 1:
        values[quantity.column] = _as_categories(posterior, source, responses[0], values[quantity.column])
    for dpar, name in dpars.items():
        values[name] = _flat(list(map(partial(_parameter, dpar, quantity.transform), singles, widths)))
    layer, row = np.divmod(np.arange(len(data) * sum(widths)), len(data))
    labels = data.iloc[row].reset_index(drop=True).assign(**{".row": row + 1})
    labels = pd.concat([labels, tags.iloc[layer].reset_index(drop=True)], axis=1)
    return long_frame(labels, draw_places(posterior, positions), values)


def _flat(parts: list[FloatArray]) -> FloatArray:
    flat = [part.ravel(order="F") for part in parts]
    return flat[0] if len(flat) == 1 else np.concatenate(flat)


def _tags(
    posterior: Posterior, source: Any, responses: list[Response], layers: list[tuple[str, ...]]
) -> pd.DataFrame:
    """A row for each layer. As in tidybayes, among several responses one without categories is its own."""
    parts = []
    for response, own in zip(responses, layers, strict=True):
        if categories := categories_of_layers(response, own):
            parts.append(own_labels(posterior.model.design, source, response.label, categories))
        else:
            parts.append(pd.Series(list(own) or [response.name]))
    if len(responses) == 1:
        return pd.DataFrame({".category": parts[0]} if layers[0] else {}, index=parts[0].index)
    pairs = [(each.name, label_of(tag)) for each, part in zip(responses, parts, strict=True) for tag in part]
    return pd.DataFrame(pairs, columns=[".response", ".category"])


def _as_categories(posterior: Posterior, source: Any, response: Response, numbers: np.ndarray) -> Any:
    if not has_labels(response):
        return numbers
    labels = own_labels(posterior.model.design, source, response.label, response.observations.categories)
    codes = pd.Index(prediction.category_values(response).astype(np.int64)).get_indexer(pd.Index(numbers))
    return pd.Series(labels.array.take(codes), dtype=labels.dtype, copy=False)


def _dpar_columns(responses: list[Response], dpar: Any) -> dict[str, str]:
    """Each parameter's column."""
    known = [name for response in responses for name in parameter_names(response)]
    if dpar is None or isinstance(dpar, bool | np.bool_):
        # With cs(), mu is no one number.
        has_one_mu = not any(map(is_category_specific, known))
        return {name: name for name in known if dpar and (has_one_mu or name != "mu")}
    chosen = dict(dpar) if isinstance(dpar, Mapping) else {str(name): name for name in listed(dpar)}
    for name, column in chosen.items():
        if not isinstance(column, str):
            raise BrmspyError(f"dpar takes names, such as 'sigma', or True for all; not {dpar!r:.80}.")
        if name not in known:
            check_dpar(responses[0], name)
    return chosen


def _parameter(dpar: str, transform: bool, single: Forecast, width: int) -> FloatArray:
    """Draws x rows x `width`; missing for a response whose family lacks the parameter."""
    shape = (single.n_draws, single.model.n_rows, width)
    if dpar not in parameter_names(single.model.responses[single.responses[0]]):
        return np.full(shape, np.nan)
    values = prediction.collect_by_cell(single, prediction.linear(single, dpar, transform))
    if values.ndim > 2:
        raise BrmspyError(f"With cs(), {dpar} differs by threshold. Use linpred_draws() for it.")
    return np.array(np.broadcast_to(values[..., None], shape), order="F")
