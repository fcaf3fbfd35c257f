"""What correlated residuals add to a program: the layout of their series, and their own parameters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from brmspy.model import Model
from brmspy.model.autocorrelation import Arma, KnownCovariance, Spatial, Structure, Unstructured
from brmspy.model.series import MISSING, Batch, LatentRows, correlated_rows, series_of
from brmspy.parameters.declarations import Scalars
from brmspy.pilot.series import SeriesCoordinates
from brmspy.stan.slots import Source, bounds_of


class SeriesText(NamedTuple):
    """The context of `series.stan.j2`."""

    kind: str
    keys: tuple[str, ...]
    n_times: int
    """Of `unstr()`, or 0."""
    has_missing: bool
    is_mapped: bool
    """Whether the pilot gives the structure's parameters their coordinates."""
    block: int
    """The number of the block that holds latent residuals, or 0."""


class SeriesPart(NamedTuple):
    text: SeriesText | None
    data: Mapping[str, Any]
    start: Mapping[str, Any]
    """Of its variables that the pilot does not whiten."""
    sources: Mapping[str, Source]
    log_determinant: float = 0.0


def series_part(model: Model, coordinates: SeriesCoordinates | None = None) -> SeriesPart:
    if (own := correlated_rows(model)) is None:
        return SeriesPart(None, {}, {}, {})
    structure, declared = own.structure, own.structure.declare()
    data, start = _layout(structure, own.batches(series_of(model))), dict[str, Any]()
    n_times = len(structure.times) if isinstance(structure, Unstructured) else 0
    if own.missing is not None:
        data |= {"n_missing": len(own.missing), "missing_rows": own.missing + 1}
        data["missing_scale"], start[MISSING] = np.array(own.missing_scale), np.zeros(len(own.missing))
    block = len(model.blocks) * isinstance(own, LatentRows)
    keys = tuple(each.key for each in declared)
    text = SeriesText(structure.kind, keys, n_times, own.missing is not None, coordinates is not None, block)
    if coordinates is None:
        return SeriesPart(text, data, start | ({"L_cortime": np.eye(n_times)} if n_times else {}), {})
    size, scalars, taken = (
        len(coordinates.centre),
        [each for each in declared if isinstance(each, Scalars)],
        0,
    )
    for each in scalars:
        places = np.arange(taken, taken := taken + len(each.parameters)) + 1
        data[f"{each.key}_place"] = places if each.is_vector else places[0]
    # Correlations have no bounds, but the two numbers of (7), which the centre and the root make needless.
    bounds = (
        bounds_of(p.prior for each in scalars for p in each.parameters)
        if scalars
        else np.outer([0.0, 1.0], np.ones(size))
    )
    data |= {f"autocor_{name}": value for name, value in vars(coordinates).items()}
    data |= {"n_autocor": size, "autocor_bounds": bounds}
    sources: dict[str, Source] = {each.key: "autocor" for each in scalars}
    return SeriesPart(text, data, start, sources, float(np.log(coordinates.root.diagonal()).sum()))


def _layout(structure: Structure, batches: list[Batch]) -> dict[str, Any]:
    order = np.concatenate([each.rows.ravel() for each in batches])
    lengths = np.concatenate([[len(each.times)] * len(each.rows) for each in batches])
    size, starts = len(order), np.r_[0, lengths.cumsum()]
    data = {"n_timed": size, "n_series": len(lengths), "by_time": order + 1, "series_starts": starts + 1}
    step = np.arange(size) - np.repeat(starts[:-1], lengths)
    if isinstance(structure, Arma):
        lags = np.arange(1, max(len(structure.ar), len(structure.ma)) + 1)[:, None]
        data |= {"n_lags": len(lags), "earlier": np.where(step < lags, size, np.arange(size) - lags) + 1}
        data["follows"] = (step > 0).astype(float)
    if structure.kind in ("stationary", "cosy"):
        data["is_shocked"] = ((step == 0) | (structure.kind == "cosy")).astype(float)
    elif isinstance(structure, Unstructured):
        times = np.concatenate([structure.places(each.times) for each in batches])
        data |= {"n_patterns": len(batches), "n_seen": len(times), "pattern_times": times + 1}
        data["pattern_series"] = np.cumsum([1, *(len(each.rows) for each in batches)])
        data["pattern_starts"] = np.cumsum([1, *(len(each.times) for each in batches)])
        data["cortime_lkj"] = structure.correlation.prior.args[0]
    elif isinstance(structure, KnownCovariance):
        whitening = structure.factors(batches[0].times, {})[1]
        data |= {"whitening": whitening, "log_whitening": float(np.log(whitening.diagonal()).sum())}
    elif isinstance(structure, Spatial):
        weights = structure.matrix.sparse()
        data |= {"n_neighbours": weights.nnz, "neighbour_weight": weights.data}
        data |= {"neighbour": weights.indices + 1, "neighbour_starts": weights.indptr + 1}
        data |= dict(zip(("eigen_real", "eigen_imaginary"), structure.eigenvalues, strict=True))
    return data
