"""Summaries of draws under the names of R's bayestestR and posterior, for fits, results and plain draws."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from brmspy import tidy
from brmspy.api.base import FitBase
from brmspy.arrays import FloatArray
from brmspy.docstrings import documented
from brmspy.errors import BrmspyError
from brmspy.posterior.convergence import convergence
from brmspy.posterior.descriptions import Describable, Estimands, Result
from brmspy.posterior.estimates import centre_and_error, quantiles
from brmspy.posterior.extractors import draws_columns, population, select_columns
from brmspy.posterior.options import Names, check_flags, map_chunks, select, thread_count

_STATISTICS = ("mean", "median", "sd", "mad", "q5", "q95", "rhat", "ess_bulk", "ess_tail")
_VARIABLES_A_CHUNK = 32


@documented()
class DescriptionMethods(FitBase, Describable):
    def _estimands(self, variable: Names = None, regex: bool = False) -> Estimands:
        return Estimands.of_parameters(self.posterior, variable, regex)

    def vcov(self, correlation: bool = False, pars: Names = None) -> pd.DataFrame:
        """Give the posterior covariance matrix of the population-level coefficients.

        Args:
            correlation: Give their correlations instead.

        Returns:
            A table with a row and a column for each coefficient.

        Examples:
            >>> fit.vcov().loc["Intercept", "Days"]
        """
        check_flags(correlation=correlation)
        draws = pd.DataFrame(select(population(self.posterior), pars, "population-level coefficient"))
        return draws.corr() if correlation else draws.cov()

    def summarise_draws(self, variable: Names = None, regex: bool = False) -> pd.DataFrame:
        """Summarise the draws with their diagnostics, by default of every variable, as R's posterior does.

        Returns:
            A table with each variable's `mean`, `median`, `sd`, `mad`, `q5`, `q95`, `rhat`, `ess_bulk` and
            `ess_tail`.

        Examples:
            >>> fit.summarise_draws("r_Subject")
        """
        check_flags(regex=regex)
        posterior, columns = self.posterior, draws_columns(self.posterior)
        chosen = columns if variable is None else select_columns(columns, variable, regex)
        measure = convergence if posterior.modes is None else posterior.modes.convergence
        table = _summarised(
            list(chosen.values()), posterior.n_chains, measure, thread_count(posterior.settings)
        )
        return table.set_axis(pd.Index(chosen, name="variable"))


def _summarised(
    columns: Sequence[FloatArray], chains: int | None, measure: Callable[[FloatArray], Any], threads: int = 1
) -> pd.DataFrame:
    """Without whole chains there are no diagnostics."""

    def statistics(start: int) -> FloatArray:
        values = np.array(columns[start : start + _VARIABLES_A_CHUNK])
        (mean, sd), (median, mad) = (centre_and_error(values.T, point) for point in ("mean", "median"))
        measures = (
            measure(values.reshape(len(values), chains, -1)) if chains else np.full((3, len(values)), np.nan)
        )
        return np.column_stack([mean, median, sd, mad, *quantiles(values.T, (0.05, 0.95)), *measures])

    parts = map_chunks(statistics, range(0, len(columns), _VARIABLES_A_CHUNK), threads)
    return pd.DataFrame(np.vstack([np.empty((0, len(_STATISTICS))), *parts]), columns=list(_STATISTICS))


@dataclass(frozen=True, eq=False)
class PlainDraws(Result):
    """Draws that come in a frame or an array."""

    estimands: Estimands
    chains: int | None

    def _estimands(self, variable: Names = None, regex: bool = False) -> Estimands:
        return self.estimands.select(variable, regex)

    def summarise_draws(self, variable: Names = None, regex: bool = False) -> pd.DataFrame:
        chosen = self._estimands(variable, regex)
        table = _summarised(list(chosen.require_draws("A summary").T), self.chains, convergence)
        return chosen.beside({str(name): column.to_numpy() for name, column in table.items()})


def describable(x: Any) -> Describable:
    """A fit or a result as it is; or a long frame, a wide one, or an array with draws on its first axis."""
    if isinstance(x, Describable):
        return x
    if isinstance(x, pd.Series):
        x = x.to_frame("value" if x.name is None else x.name)
    elif isinstance(x, np.ndarray | list | tuple):
        array = np.asarray(x)
        if array.ndim not in (1, 2) or array.dtype.kind not in "biuf":
            raise BrmspyError("An array of draws holds numbers, with a column for each quantity.")
        x = pd.DataFrame({"value": array} if array.ndim == 1 else array)
    elif not (isinstance(x, Mapping) or hasattr(x, "columns")):
        raise BrmspyError(
            f"A {type(x).__name__} has no posterior draws. Pass a fit from brm(), a result such as that of "
            "emmeans() or hypothesis(), or a frame or array of draws."
        )
    labels, draws, name, chains = tidy.by_group(x)
    # compare_levels marks its ratios. The mark outlives a change to the column, such as taking logs.
    is_ratio = getattr(x, "attrs", {}).get("ratio") == name and (draws > 0).all()
    if list(labels) == ["Parameter"]:
        labels, name = pd.DataFrame(index=labels["Parameter"].tolist()), ""
    return PlainDraws(Estimands(labels, draws, 1.0 if is_ratio else None, quantity=name), chains)
