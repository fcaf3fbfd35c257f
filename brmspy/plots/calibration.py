"""Binned predictions, in sample or held out, against what was observed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import ndtri, stdtrit

from brmspy.arrays import FloatArray, IntArray
from brmspy.criteria import Budget, KFold
from brmspy.criteria.loo_predictions import loo_values, weighted_mean
from brmspy.criteria.scored import describe, formula_of
from brmspy.errors import BrmspyError
from brmspy.plots.figure import GREY, MAX_PANELS, PALETTE, Plot, add_legend, name_grid, panels
from brmspy.plots.outcomes import censoring_notes, one_response, outcome_of, quantity_name
from brmspy.posterior import Posterior
from brmspy.posterior.estimates import percent, tails
from brmspy.posterior.options import is_whole
from brmspy.posterior.uncertainty import Estimated
from brmspy.prediction import Forecast, forecast, means


class Predictions(NamedTuple):
    name: str
    values: FloatArray
    """Rows x an outcome's layers."""
    notes: tuple[str, ...] = ()


def in_sample(rows: Forecast) -> Predictions:
    return Predictions("In sample", means(rows, outcome_of(rows).prediction))


def leave_one_out(posterior: Posterior, resp: str | None) -> Predictions:
    """As by `loo`, but with no refit. The whole row is left out, with all of its responses."""
    rows = forecast(posterior, resp=one_response(posterior.model, resp).name, seed=0)
    budget = Budget.of(posterior, reloo=False)
    found = loo_values(posterior, rows, outcome_of(rows).prediction, weighted_mean, None, budget)
    high = len(found.high_k)
    note = f"Pareto k is high for {high} of {posterior.model.n_rows} rows. Prefer cv='kfold'."
    return Predictions("Leave-one-out", found.values[:, :, 0], (note,) if high else ())


def from_folds(posterior: Posterior, resp: str | None, result: KFold) -> Predictions:
    model = posterior.model
    response, own = one_response(model, resp), {each.label: each for each in describe(model).outcomes}
    is_same = result.formula == formula_of(model) and all(
        each.family == own[each.label].family and np.array_equal(each.y, own[each.label].y, equal_nan=True)
        for each in result.scored.outcomes
    )
    if not is_same:
        raise BrmspyError(
            "cv is the k-fold result of another model or of other data. Pass this fit's kfold()."
        )
    values, trials = (
        result.fitted(response.label).to_numpy().reshape(model.n_rows, -1),
        response.observations.trials,
    )
    grouping = result.scored.grouping
    name = f"{result.K}-fold" + (f", by {grouping.name}" if grouping else "")
    notes = ("Some refits had problems: see the k-fold result.",) if result.problems else ()
    return Predictions(name, values if trials is None else values / np.maximum(trials, 1)[:, None], notes)


MOST_BINS = 1000


def check_bins(bins: Any) -> int | FloatArray:
    if is_whole(bins, 1) and bins <= MOST_BINS:
        return int(bins)
    edges = np.asarray(bins)
    if (
        edges.dtype.kind not in "fiu"
        or edges.ndim != 1
        or len(edges) < 2
        or not np.all(np.diff(edges * 1.0) > 0)
    ):
        raise BrmspyError(f"bins must be a count from 1 to {MOST_BINS}, or increasing edges, not {bins!r}.")
    return edges.astype(float)


def calibration_plot(
    posterior: Estimated,
    held_out: Predictions | None,
    bins: int | FloatArray,
    resp: str | None,
    prob: float,
) -> Plot:
    """Probabilities where the response has them, and otherwise means."""
    response, tail = one_response(posterior.model, resp), tails(prob)[1]
    rows = forecast(posterior, resp=response.name, seed=0)
    outcome, fitted = outcome_of(rows), in_sample(rows)
    series, used = [fitted, *([held_out] if held_out else [])], outcome.weights > 0
    parts = {}
    for k, layer in enumerate(outcome.layers):
        y, weights = outcome.y[used, k], outcome.weights[used]
        for each in series:
            predicted = each.values[used, k]
            places = _bin(_pooled(predicted, fitted.values[used, k], weights, bins), weights, bins)
            parts[layer, each.name] = _summarise(places, predicted, y, weights, outcome.is_probability, tail)
    table = pd.concat(parts, names=["category", "prediction", "bin"]).reset_index()
    method = "Wilson" if outcome.is_probability else "t"
    notes = [
        f"Bars are {percent(prob)}% {method} intervals, which take rows as independent.",
        *(held_out.notes if held_out else ()),
        *censoring_notes(response),
    ]
    layers = outcome.layers[:MAX_PANELS]
    size = (5.2, 4.8) if len(layers) == 1 else (3.1, 3.0)
    plot, grid = panels(
        table.drop(columns=["category"] * (len(outcome.layers) == 1)), len(layers), notes, size
    )
    for axes, layer in zip(grid, layers, strict=True):
        entries = _draw(axes, {each.name: parts[layer, each.name] for each in series})
    titles = [
        f"{response.label} = {layer}" if len(layers) > 1 else quantity_name(response) for layer in layers
    ]
    nouns = ("probability", "proportion") if outcome.is_probability else ("mean", "mean")
    name_grid(grid, titles, f"Predicted {nouns[0]}", f"Observed {nouns[1]}")
    add_legend(plot, entries)
    return plot


def _pooled(
    predicted: FloatArray, fitted: FloatArray, weights: FloatArray, bins: int | FloatArray
) -> FloatArray:
    """Rows that the model cannot tell apart share a bin, if they are enough to dominate one.

    Their held-out predictions differ only through their own outcomes, which would sort them into bins.
    """
    scale = np.ptp(fitted) + 1e-3 * np.abs(fitted).max() or 1.0
    alike = np.unique(np.round(fitted / scale, 9), return_inverse=True)[1]
    masses, count = np.bincount(alike, weights), bins if isinstance(bins, int) else len(bins) - 1
    means = np.bincount(alike, weights * predicted) / masses
    return np.where((masses >= masses.sum() / count / 2)[alike], means[alike], predicted)


def _bin(values: FloatArray, weights: FloatArray, bins: int | FloatArray) -> IntArray:
    """From 0. A count makes bins of about equal weight, which keep ties together."""
    if not isinstance(bins, int):
        if values.min() < bins[0] or values.max() > bins[-1]:
            raise BrmspyError(
                f"The edges in bins must cover the predictions, {values.min():g} to {values.max():g}."
            )
        return np.searchsorted(bins[1:-1], values, "right")
    ties = np.unique(values, return_inverse=True)[1]
    masses = np.bincount(ties, weights)
    return (bins * (masses.cumsum() - masses / 2) / masses.sum()).astype(np.int64)[ties]


def _summarise(
    places: IntArray,
    predicted: FloatArray,
    y: FloatArray,
    weights: FloatArray,
    is_probability: bool,
    tail: float,
) -> pd.DataFrame:
    filled, places = np.unique(places, return_inverse=True)
    n = np.bincount(places, weights)
    expected, observed = (np.bincount(places, weights * values) / n for values in (predicted, y))
    if is_probability:
        z = ndtri(tail)
        centre = (n * observed + z**2 / 2) / (n + z**2)
        margin = z * np.sqrt(n * np.abs(observed * (1 - observed)) + z**2 / 4) / (n + z**2)
    else:
        freedom = np.where(n > 1, n - 1, np.nan)
        scatter = np.bincount(places, weights * (y - observed[places]) ** 2)
        centre, margin = observed, stdtrit(freedom, tail) * np.sqrt(scatter / freedom / n)
    columns = {
        "n": n,
        "predicted": expected,
        "observed": observed,
        "lower": centre - margin,
        "upper": centre + margin,
    }
    return pd.DataFrame(columns, index=filled + 1)


def _draw(axes: Axes, parts: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
    entries = {}
    for (name, part), shade, marker in zip(parts.items(), PALETTE, "oD", strict=False):
        axes.vlines(part["predicted"], part["lower"], part["upper"], color=shade, lw=1, alpha=0.7)
        entries[name] = axes.plot(part["predicted"], part["observed"], marker, color=shade, ms=5, mew=0)[0]
    limits: Sequence[float] = (*axes.get_xlim(), *axes.get_ylim())
    ends = min(limits), max(limits)
    axes.plot(ends, ends, color=GREY, lw=0.8, ls="--", zorder=0)
    axes.set(xlim=ends, ylim=ends)
    return entries
