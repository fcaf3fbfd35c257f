"""Leave-one-out predictions as methods of a fit. Their code loads with the first call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from brmspy import prediction
from brmspy.api.base import FitBase
from brmspy.docstrings import documented
from brmspy.errors import BrmspyError, warn
from brmspy.posterior.estimates import DEFAULT_PROBS, check_probs, tails
from brmspy.posterior.extractors import TableOptions
from brmspy.posterior.options import Names, one_parameter, thread_count
from brmspy.prediction import Forecast, Output
from brmspy.prediction.outputs import side_by_side

if TYPE_CHECKING:
    from brmspy.criteria import Budget
    from brmspy.criteria.loo_predictions import LooValues

_EFFORT = ("method", "moment_match", "reloo", "max_refits", "executor")


@documented(
    type='The statistic to give: `"mean"`, `"var"` or `"quantile"`.',
    probs='The quantiles, for `type="quantile"`.',
    seed="For whatever is simulated. By default the fit's.",
    options="`method`, `moment_match`, `reloo`, `max_refits` and `executor`, as in `Fit.loo`.",
)
class LooPredictionMethods(FitBase):
    def loo_predict(
        self,
        type: str = "mean",
        probs: float | Sequence[float] = 0.5,
        *,
        resp: Names = None,
        seed: int | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Predict each fitted row's response from all the other rows.

        Rows with a high Pareto k are treated as in `loo`. A warning names any that stay unreliable, and so
        does the table's `.attrs["high_k"]`.

        Returns:
            A table on the data's index, with the column `mean`, `var`, or `q50` and the like.

        Examples:
            >>> fit.loo_predict()
            >>> fit.loo_predict("quantile", probs=[0.1, 0.9], seed=1)
        """
        from brmspy.criteria.loo_predictions import refuse_angles

        rows, budget = _prepare(self, "loo_predict", resp, seed, options)
        refuse_angles(rows, "Use loo_epred() for the mean direction.")
        means = [prediction.mean_rating(rows, position) for position in rows.responses]
        # The mean of new responses is that of their expected values, which have no noise.
        output = side_by_side(rows, means) if type == "mean" else prediction.simulated(rows)
        return _table(self, rows, output, type, probs, budget)

    def loo_epred(
        self,
        type: str = "mean",
        probs: float | Sequence[float] = 0.5,
        *,
        resp: Names = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Estimate each fitted row's expected response from all the other rows.

        Returns:
            A table as from `loo_predict`. For categories, it has each one's probability.

        Examples:
            >>> fit.loo_epred()
        """
        rows, budget = _prepare(self, "loo_epred", resp, 0, options)
        return _table(self, rows, prediction.expected(rows), type, probs, budget)

    def loo_linpred(
        self,
        type: str = "mean",
        probs: float | Sequence[float] = 0.5,
        *,
        dpar: str | None = None,
        nlpar: str | None = None,
        resp: Names = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Estimate each fitted row's linear predictor from all the other rows.

        Returns:
            A table as from `loo_predict`.

        Examples:
            >>> fit.loo_linpred()
        """
        rows, budget = _prepare(self, "loo_linpred", resp, 0, options)
        return _table(self, rows, prediction.linear(rows, one_parameter(dpar, nlpar)), type, probs, budget)

    def loo_predictive_interval(
        self, prob: float = 0.9, *, resp: Names = None, seed: int | None = None, **options: Any
    ) -> pd.DataFrame:
        """Give an interval for each fitted row's response, from all the other rows.

        Returns:
            A table as from `loo_predict`, with the two ends.

        Examples:
            >>> fit.loo_predictive_interval(seed=1)
        """
        return self.loo_predict("quantile", tails(prob), resp=resp, seed=seed, **options)

    def loo_pit(self, *, resp: str | None = None, seed: int | None = None, **options: Any) -> pd.Series:
        """Give the probability of a response below each row's own, as predicted from all the other rows.

        These values are uniform if the model is right. For that, a discrete or censored response gets a
        random point of the probability that it covers.

        Args:
            resp: Which response, if there are several.

        Returns:
            A value between 0 and 1 for each row, on the data's index.

        Examples:
            >>> fit.loo_pit(seed=1)
        """
        from brmspy.criteria.loo_predictions import pit_bounds

        rows, budget = _prepare(self, "loo_pit", resp, seed, options)
        if len(rows.responses) > 1:
            raise BrmspyError("The model has several responses. Choose one with resp=.")
        bounds = _table(
            self, rows, pit_bounds(rows, prediction.simulated(rows, as_measured=True)), "mean", (), budget
        )
        below, within = bounds.to_numpy().T
        # The response counts as one more draw, and takes a random place among its ties: never quite 0 or 1.
        own, place = 1 / (rows.n_draws + 1), np.random.default_rng(rows.seed).random(len(below))
        values = (1 - own) * (below + place * (within - below)) + own * place
        pit = pd.Series(values, bounds.index, name="loo_pit")
        pit.attrs = bounds.attrs
        return pit

    def loo_R2(
        self,
        resp: Names = None,
        *,
        summary: bool = True,
        robust: bool = False,
        probs: Sequence[float] = DEFAULT_PROBS,
        seed: int | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Compute the share of variance that leave-one-out predictions explain. Overfitting lowers it.

        Args:
            probs: The quantiles to give, of a Bayesian bootstrap of the rows.

        Returns:
            A table with a row for each response.

        Examples:
            >>> fit.loo_R2(seed=1)
        """
        from brmspy.criteria.loo_predictions import loo_r_squared

        layout = TableOptions(self.estimated.model, summary, robust, check_probs(probs))
        (rows, budget), responses = (
            _prepare(self, "loo_R2", resp, seed, options),
            self.posterior.model.responses,
        )
        found = [
            loo_r_squared(self.posterior, replace(rows, responses=(at,)), budget) for at in rows.responses
        ]
        names = ["R2" + responses[position].name * (len(responses) > 1) for position in rows.responses]
        return _noted(
            layout.table(np.column_stack([each for each, _ in found]), names), [v for _, v in found]
        )


def _prepare(
    fit: FitBase, caller: str, resp: Names, seed: int | None, options: Mapping[str, Any]
) -> tuple[Forecast, Budget]:
    from brmspy.api.criteria import checked_effort, refuse_options
    from brmspy.criteria import Budget

    refuse_options(caller, options, [*_EFFORT, "resp"])
    effort = checked_effort(**{name: value for name, value in options.items() if name != "executor"})
    seed = fit.posterior.sampler.seed if seed is None else seed
    rows = prediction.forecast(fit.posterior, resp=resp, seed=seed)
    budget = Budget.of(fit.posterior, executor=options.get("executor"), **effort)
    return replace(rows, threads=thread_count(fit.posterior.settings)), budget


def _table(
    fit: FitBase, rows: Forecast, output: Output, kind: str, probs: Any, budget: Budget
) -> pd.DataFrame:
    from brmspy.criteria.inputs import response_of
    from brmspy.criteria.loo_predictions import loo_values, statistic_of

    (statistic, names), model = statistic_of(kind, probs), rows.model
    response = response_of(model, [model.responses[position].label for position in rows.responses])
    found = loo_values(fit.posterior, rows, output, statistic, response, budget)
    columns = pd.MultiIndex.from_product([output.layers, names]) if output.layers else pd.Index(names)
    return _noted(
        pd.DataFrame(found.values.reshape(model.n_rows, -1), model.design.data.index, columns), [found]
    )


def _noted(table: pd.DataFrame, found: Sequence[LooValues]) -> pd.DataFrame:
    for problem in (problem for each in found for problem in each.problems):
        warn(problem)
    table.attrs = {"high_k": list(dict.fromkeys(label for each in found for label in each.high_k.index))}
    return table
