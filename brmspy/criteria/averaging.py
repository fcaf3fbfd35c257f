"""Weights for several models, and predictions that mix the models' draws in those proportions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import softmax

from brmspy.arrays import FloatArray, IntArray
from brmspy.criteria.comparison import stacking_weights
from brmspy.criteria.pointwise import row_chunks
from brmspy.errors import BrmspyError
from brmspy.model import take_rows
from brmspy.posterior.estimates import estimate_names, estimates
from brmspy.prediction import Forecast, Output, collect
from brmspy.prediction.tables import check_output_size

BOOTSTRAP_DRAWS = 1000
_BLOCK_VALUES = 2**23


def predictive_weights(elpd: FloatArray, method: str, seed: int) -> FloatArray:
    """From units x models (Yao et al. 2018). Any other `method` weighs each model by exp(elpd)."""
    if method == "stacking":
        return stacking_weights(elpd)
    if method != "pseudobma":
        return softmax(elpd.sum(axis=0))
    # The same weights, averaged over a Bayesian bootstrap of the units.
    rng, gaps = np.random.default_rng(seed), np.column_stack([np.ones(len(elpd)), elpd])
    parts = (gaps[some] for some in row_chunks(len(gaps), BOOTSTRAP_DRAWS))
    sums = np.sum([rng.standard_exponential((BOOTSTRAP_DRAWS, len(part))) @ part for part in parts], axis=0)
    return softmax(len(elpd) * sums[:, 1:] / sums[:, :1], axis=1).mean(axis=0)


def apportion(weights: FloatArray, total: int) -> IntArray:
    """Whole shares of `total`, by the largest remainders."""
    remainders, counts = np.modf(weights * total)
    counts[np.argsort(-remainders, kind="stable")[: total - int(counts.sum())]] += 1
    return counts.astype(np.int64)


class MixedPredictions:
    """Each model's draws of one output. Every forecast has the same rows, in the same order."""

    def __init__(self, parts: Mapping[str, tuple[Forecast, Output]]) -> None:
        self._parts = list(parts.values())
        (first, (self._first, output)), *others = parts.items()
        self.layers, self._n_draws = output.layers, sum(rows.n_draws for rows, _ in self._parts)
        for name, (_, other) in others:
            if other.layers != self.layers:
                raise BrmspyError(
                    f"{first!r} predicts {list(self.layers) or 'one value'} and {name!r} predicts "
                    f"{list(other.layers) or 'one value'}, so they cannot be averaged."
                )

    def draws(self) -> FloatArray:
        """Draws x rows, and x layers if there are any: one model's draws after another's."""
        check_output_size(self._n_draws, self._first.model.n_rows * (len(self.layers) or 1))
        return np.concatenate([collect(*each) for each in self._parts])

    def table(self, probs: Sequence[float], robust: bool) -> pd.DataFrame:
        names, size = estimate_names(probs), self._first.model.n_rows
        columns = pd.MultiIndex.from_product([self.layers, names]) if self.layers else pd.Index(names)
        step, found = max(1, _BLOCK_VALUES // (self._n_draws * (len(self.layers) or 1))), []
        for some in np.split(np.arange(size), range(step, size, step)):
            parts = (
                (replace(rows, model=take_rows(rows.model, some)), output) for rows, output in self._parts
            )
            values = np.concatenate([collect(*each) for each in parts]).reshape(self._n_draws, -1)
            found.append(estimates(values, probs, robust).reshape(len(some), -1))
        return pd.DataFrame(np.vstack(found), self._first.model.design.data.index, columns)
