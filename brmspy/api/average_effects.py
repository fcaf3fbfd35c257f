"""Average predictions, comparisons and slopes, under marginaleffects's names."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import pandas as pd

from brmspy.api.arguments import refuse_extras
from brmspy.design.recipe import measurement_columns
from brmspy.docstrings import documented
from brmspy.fitting.blas import single_threaded_blas
from brmspy.posterior.options import Names, one_parameter
from brmspy.posterior.uncertainty import Estimated

if TYPE_CHECKING:
    from brmspy.inference import MarginalMeans
    from brmspy.inference.average_effects import Transform
    from brmspy.inference.averaging import Options

_OPTIONS = {
    "newdata": """The rows to average over. By default the fitted ones. `"mean"`, `"median"` and `"balanced"`
        are the grids of `datagrid`.""",
    "wts": "The rows' weights: a column's name, a value a row, or True for the formula's `weights()`.",
    "scale": """`"response"`, the default, is the mean of the formula's left side, or each category's
        probability. `"link"` is the linear predictor. `"mean"` is the mean of `rt` in a model of `log(rt)`,
        or the mean rating.""",
    "average": """`"observed"`, the default, keeps each row's own group effects. `"typical"` zeroes them,
        and `"population"` averages over new levels. With `re_formula`, it is about the effects left out.""",
    "resp": "Which response, if there are several.",
    "per_trial": """With `trials()`, give probabilities and not counts. As in R, that is the default for
        `glmer` but not for `brm`.""",
    "df": 'For `lmer`, `"satterthwaite"` gives t intervals and tests. By default they are normal.',
    "seed": "For subsets of draws, and the effects of new levels. By default a fixed one.",
}
_SHARED = ("re_formula", "allow_new_levels", "sample_new_levels", "dpar", "nlpar", "ndraws", "draw_ids")
_FROM_R = {
    "type": "Pass scale='response' or scale='link'.",
    "weights": "Pass wts=.",
    "re_form": "Pass re_formula=.",
    "hypothesis": "Call .pairs() or .contrast() on the result.",
    **dict.fromkeys(("conf_level", "prob", "probs"), "Call .summary(prob=0.9) on the result."),
    "cross": "Call .contrast() on avg_predictions(variables=[...]).",
}


@documented(
    *_OPTIONS,
    *_SHARED,
    **_OPTIONS,
    by="Columns of the rows. Each of their combinations gets its own average.",
    transform="A function to apply to the results, such as `np.exp`.",
)
class AverageEffectMethods:
    """For fits from `brm`, `lmer` and `glmer` alike."""

    _source: Any

    @property
    def estimated(self) -> Estimated:
        raise NotImplementedError

    def avg_predictions(
        self, variables: Any = None, *, by: Names = None, transform: Transform | None = None, **options: Any
    ) -> MarginalMeans:
        """Average the predictions over rows of data.

        Args:
            variables: Predictors to set in every row, to each of their values in turn: names, or a dict of
                values. A number's values are by default its quartiles and extremes. `by` defaults to these.

        Returns:
            A `MarginalMeans`, with `.table`, `.draws` and `.pairs()`.

        Examples:
            >>> fit.avg_predictions(by="Days")
            >>> fit.avg_predictions({"Days": [0, 9]}, average="population").pairs()
        """
        from brmspy.inference.average_effects import average_predictions

        chosen = _read(self.avg_predictions, options)
        with single_threaded_blas():
            return average_predictions(self.estimated, self._source, variables, by, transform, chosen)

    def avg_comparisons(
        self,
        variables: Any = None,
        *,
        by: Names = None,
        comparison: str = "difference",
        transform: Transform | None = None,
        **options: Any,
    ) -> MarginalMeans:
        """Change one predictor in every row, and compare the average predictions before and after.

        Args:
            variables: By default every predictor. A factor's levels are compared with its first, and a number
                goes up by one. A dict chooses otherwise: two values, as in `{"x": [0, 5]}`; for a factor
                `"sequential"`, `"pairwise"` or `"all"`; for a number a step, `"sd"`, `"2sd"`, `"iqr"` or
                `"minmax"`.
            comparison: `"difference"`, `"ratio"` or `"oddsratio"`; `"lnratio"` or `"lnor"` for their logs; or
                `"lift"` for the ratio less one.

        Returns:
            A `MarginalMeans`, with a row for each `term` and `contrast`.

        Examples:
            >>> fit.avg_comparisons("Days")
            >>> fit.avg_comparisons({"Days": [0, 9]}, comparison="ratio")
        """
        from brmspy.inference.average_effects import average_comparisons

        chosen = _read(self.avg_comparisons, options)
        with single_threaded_blas():
            return average_comparisons(
                self.estimated, self._source, variables, by, comparison, transform, chosen
            )

    def avg_slopes(
        self, variables: Any = None, *, by: Names = None, slope: str = "dydx", **options: Any
    ) -> MarginalMeans:
        """Average the slope of the prediction in a predictor over rows of data.

        Args:
            variables: By default every predictor. Factors and 0/1 columns get differences.
            slope: `"dydx"`; or an elasticity, `"eyex"`, `"eydx"` or `"dyex"`, where `e` is a relative change.

        Returns:
            A `MarginalMeans`, with a row for each `term`.

        Examples:
            >>> fit.avg_slopes("Days", by="Subject")
        """
        from brmspy.inference.average_effects import average_slopes

        chosen = _read(self.avg_slopes, options)
        with single_threaded_blas():
            return average_slopes(self.estimated, self._source, variables, by, slope, chosen)

    def datagrid(self, /, *, grid_type: str = "mean", **values: Any) -> pd.DataFrame:
        """Make rows that cross some values of the predictors, to pass as `newdata`.

        Args:
            grid_type: Where the other columns are held. Numbers are at their `"mean"` or `"median"`, rounded
                if they are all whole; factors, groups and 0/1 columns are at their commonest level.
                `"balanced"` crosses all levels.
            **values: A predictor's values, or a function that takes its column to them.

        Returns:
            A frame with every column that a prediction needs.

        Examples:
            >>> fit.avg_predictions(newdata=fit.datagrid(Days=[0, 9]), by="Days", average="typical")
        """
        from brmspy.inference.averaging import data_grid
        from brmspy.inference.grids import variables_of

        model = self.estimated.model
        known = {k: v for each in range(len(model.responses)) for k, v in variables_of(model, each).items()}
        grid = data_grid(known, values, grid_type)
        # The values in me() are the true ones, so they have no error.
        groups = {each.group for each in model.design.latent}
        others = (name for name in measurement_columns(model.design.recipe.responses) if name not in grid)
        return grid.assign(**{x: model.design.data[x].iloc[0] if x in groups else 0.0 for x in others})


def _read(method: Callable[..., Any], given: dict[str, Any]) -> Options:
    from brmspy.inference.averaging import Options

    refuse_extras(method, given, [*(each.name for each in fields(Options)), "nlpar"], _FROM_R)
    dpar = one_parameter(given.pop("dpar", None), given.pop("nlpar", None))
    return Options(**given, dpar=dpar)
