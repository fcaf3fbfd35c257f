"""Draws as long frames, under the names of R's tidybayes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pandas as pd

from brmspy import prediction, tidy
from brmspy.api.base import FitBase, forward
from brmspy.api.prediction import PREDICTION_OPTIONS, forecast_for
from brmspy.arrays import IntArray
from brmspy.docstrings import documented
from brmspy.posterior.estimates import Interval, Point
from brmspy.posterior.options import Names, check_flags, listed
from brmspy.prediction.forecast import draw_positions, entropy_of


@documented(
    *PREDICTION_OPTIONS,
    dpar='Parameters to add as columns: `"sigma"`, a list, True for all, or `{"sigma": "its column"}`.',
    value="The name of the column of values.",
    resp="One response or a list; by default all. Several add the column `.response`.",
)
class LongPredictionMethods(FitBase):
    def epred_draws(
        self,
        newdata: Any = None,
        re_formula: Any = None,
        allow_new_levels: bool = False,
        *,
        dpar: Any = None,
        value: str = ".epred",
        **options: Any,
    ) -> pd.DataFrame:
        """Give draws of each row's expected response, as a long frame.

        Returns:
            The columns of `newdata`, then `.row`, `.chain`, `.iteration`, `.draw` and `.epred`. For a
            response with categories, `.epred` is the probability of `.category`.

        Examples:
            >>> fit.epred_draws(pd.DataFrame({"Days": [0, 9]}), re_formula="NA", ndraws=200, seed=1)
        """
        quantity = tidy.Quantity(value, prediction.expected, dpar=dpar)
        return self._long(self.epred_draws, quantity, newdata, re_formula, allow_new_levels, options)

    def linpred_draws(
        self,
        newdata: Any = None,
        re_formula: Any = None,
        allow_new_levels: bool = False,
        *,
        transform: bool = False,
        dpar: Any = None,
        value: str = ".linpred",
        **options: Any,
    ) -> pd.DataFrame:
        """Give draws of each row's linear predictor, as a long frame.

        Args:
            transform: Apply the inverse link, to the columns of `dpar` too.

        Returns:
            A frame like that of `epred_draws`, with `.linpred`.

        Examples:
            >>> fit.linpred_draws(ndraws=50, seed=1)
        """
        check_flags(transform=transform)
        output = partial(prediction.linear, transform=transform)
        quantity = tidy.Quantity(value, output, dpar=dpar, transform=transform)
        return self._long(self.linpred_draws, quantity, newdata, re_formula, allow_new_levels, options)

    def predicted_draws(
        self,
        newdata: Any = None,
        re_formula: Any = None,
        allow_new_levels: bool = False,
        *,
        dpar: Any = None,
        value: str = ".prediction",
        negative_rt: bool = False,
        **options: Any,
    ) -> pd.DataFrame:
        """Simulate a new response for each row from each draw, as a long frame.

        Args:
            negative_rt: As in `posterior_predict`.

        Returns:
            A frame like that of `epred_draws`, with `.prediction`. Categories come as their labels; among
            several responses, as the numbers of `posterior_predict`.

        Examples:
            >>> fit.predicted_draws(ndraws=50, seed=1)
        """
        check_flags(negative_rt=negative_rt)

        def simulate(rows: prediction.Forecast) -> Any:
            return prediction.predictive_draws(prediction.with_signed_times(rows, negative_rt))

        quantity = tidy.Quantity(value, jointly=simulate, dpar=dpar, is_response=True)
        return self._long(self.predicted_draws, quantity, newdata, re_formula, allow_new_levels, options)

    def residual_draws(
        self,
        newdata: Any = None,
        re_formula: Any = None,
        allow_new_levels: bool = False,
        *,
        method: str = "posterior_predict",
        type: str = "ordinary",
        dpar: Any = None,
        value: str = ".residual",
        **options: Any,
    ) -> pd.DataFrame:
        """Give draws of each row's response less its prediction, as a long frame.

        Args:
            newdata: Other rows, with their responses. By default the fitted ones.
            method: `"posterior_predict"` subtracts new responses, and `"posterior_epred"` the expected one.
            type: `"ordinary"`, or `"pearson"` to divide by the SD of the row's new responses.

        Returns:
            A frame like that of `epred_draws`, with `.residual`.

        Examples:
            >>> fit.residual_draws(method="posterior_epred", ndraws=50, seed=1)
        """
        residuals = partial(prediction.residual_draws, method=method, type=type)
        quantity = tidy.Quantity(value, jointly=residuals, dpar=dpar)
        return self._long(self.residual_draws, quantity, newdata, re_formula, allow_new_levels, options, True)

    def _long(
        self,
        method: Callable,
        quantity: tidy.Quantity,
        newdata: Any,
        re_formula: Any,
        allow_new_levels: bool,
        options: dict[str, Any],
        needs_response: bool = False,
    ) -> pd.DataFrame:
        with forecast_for(
            method, self, newdata, re_formula, allow_new_levels, options, needs_response
        ) as rows:
            positions = draw_positions(
                self.posterior, options.get("ndraws"), options.get("draw_ids"), rows.seed
            )
            return tidy.long_predictions(self.posterior, self._source, rows, positions, newdata, quantity)


@documented()
class LongParameterMethods(FitBase):
    def spread_draws(
        self,
        *variables: str | Sequence[str],
        regex: bool = False,
        ndraws: int | None = None,
        draw_ids: Any = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Give parameters' draws, with a column for each parameter and for each of their indices.

        Args:
            *variables: Names such as `"b_x"`. In `"r_subj[subj, term]"` the brackets name the columns for
                the indices, and a following `| term` gives each term a column of its own.
            regex: Read the names as regular expressions.

        Returns:
            A frame with a row for each draw and each combination of the indices.

        Examples:
            >>> fit.spread_draws("b_Days", "r_Subject[Subject, term]")
        """
        positions = self._positions(ndraws, draw_ids, seed, regex)
        names = [name for each in variables for name in listed(each)]
        return tidy.spread(self.posterior, self._source, names, regex, positions)

    def gather_draws(
        self,
        *variables: str | Sequence[str],
        regex: bool = False,
        ndraws: int | None = None,
        draw_ids: Any = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Give parameters' draws one below another.

        Args:
            *variables: As in `spread_draws`.
            regex: Read the names as regular expressions.

        Returns:
            A frame with any indices, `.variable`, `.chain`, `.iteration`, `.draw` and `.value`.

        Examples:
            >>> fit.gather_draws("b_Days", "sigma")
        """
        positions = self._positions(ndraws, draw_ids, seed, regex)
        names = [name for each in variables for name in listed(each)]
        return tidy.gathered(self.posterior, self._source, names, regex, positions)

    def _positions(self, ndraws: Any, draw_ids: Any, seed: Any, regex: Any) -> IntArray:
        check_flags(regex=regex)
        return draw_positions(self.posterior, ndraws, draw_ids, entropy_of(seed))


@documented(prob="The probability of the interval, or a list of several.")
def point_interval(
    frame: Any,
    value: Names = None,
    by: Names = None,
    prob: float | Sequence[float] = 0.95,
    point: Point = "mean",
    interval: Interval = "eti",
) -> pd.DataFrame:
    """Summarise a frame of draws by a point estimate and intervals.

    Args:
        frame: A frame of draws, such as that of `epred_draws` or `spread_draws`.
        value: The column or columns to summarise. By default, all that hold draws.
        by: The columns whose combinations get a row each; `[]` pools all rows. By default the frame's
            labels: the columns left of `.draw`, and any that are not numbers.

    Returns:
        A row for each group and `prob`, with the estimate under the value's name, `.lower`, `.upper`,
        `.width`, `.point` and `.interval`. Several values have limits such as `sigma.lower`.

    Examples:
        >>> draws = fit.epred_draws(pd.DataFrame({"Days": [0, 9]}), re_formula="NA")
        >>> bp.point_interval(draws, ".epred", by="Days", prob=[0.66, 0.95], point="median")
    """
    return tidy.point_intervals(frame, value, by, prob, point, "eti" if interval == "qi" else interval)


def compare_levels(
    frame: Any,
    value: str | None,
    by: str,
    comparison: str | Sequence[tuple[Any, Any]] = "default",
    fun: str | Callable[[Any, Any], Any] = "-",
    within: Names = None,
) -> pd.DataFrame:
    """Compare the levels of one column of a frame of draws, draw by draw.

    Args:
        frame: A frame of draws, such as that of `epred_draws` or `spread_draws`.
        value: The column of draws.
        by: The column whose levels are compared.
        comparison: `"pairwise"` compares each level with every earlier one, `"ordered"` with the one before,
            and `"control"` with the first. The default is `"ordered"` for an ordered Categorical, and else
            `"pairwise"`. A list such as `[("b", "a")]` gives your own pairs.
        fun: `"-"`, `"/"`, `"+"`, `"*"`, or a function of two arrays.
        within: The columns that are held equal in each comparison. By default the frame's other labels.

    Returns:
        A frame of draws, in which `by` holds labels such as `"b - a"`.

    Examples:
        >>> draws = fit.epred_draws(pd.DataFrame({"Days": [0, 5, 9]}), re_formula="NA")
        >>> bp.compare_levels(draws, ".epred", by="Days")
    """
    return tidy.compared_levels(frame, value, by, comparison, fun, within)


def _data_first(method: str) -> Callable[..., pd.DataFrame]:
    def add(newdata: Any, fit: Any, **options: Any) -> pd.DataFrame:
        return forward(fit, method, newdata, **options)

    add.__name__ = add.__qualname__ = f"add_{method}"
    add.__doc__ = f"""`fit.{method}(newdata)` with the data first, for `DataFrame.pipe`.

    Args:
        newdata: The rows to predict.
        fit: A fit from `brm`.
        **options: Those of `{method}`.

    Returns:
        The frame of `{method}`.

    Examples:
        >>> sleep.pipe(bp.add_{method}, fit, ndraws=10)
    """
    return add


add_epred_draws = _data_first("epred_draws")
add_linpred_draws = _data_first("linpred_draws")
add_predicted_draws = _data_first("predicted_draws")
add_residual_draws = _data_first("residual_draws")
