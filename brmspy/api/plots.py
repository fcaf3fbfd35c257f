"""Plots of a fit, and of the results that are made from fits. matplotlib loads with the first one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from brmspy.api.arguments import refuse_extras, refuse_unknown
from brmspy.api.base import FitBase
from brmspy.docstrings import documented
from brmspy.errors import BrmspyError
from brmspy.posterior.estimates import check_prob, percent
from brmspy.posterior.options import Names, check_flags

if TYPE_CHECKING:
    from brmspy.criteria import KFold
    from brmspy.plots import Plot

_CHECK_OPTIONS = ("re_formula", "allow_new_levels", "sample_new_levels", "draw_ids")
_EFFECT_OPTIONS = (
    "categorical",
    "resolution",
    "resp",
    "dpar",
    "nlpar",
    "ndraws",
    "draw_ids",
    "sample_new_levels",
)
_ONE_RESPONSE = "Which response, if there are several."
_SEED = "For whatever is simulated. By default the fit's."


@documented(resp=_ONE_RESPONSE)
class PlotMethods(FitBase):
    _source: Any

    def plot(
        self, variable: str | Collection[str] | None = None, regex: bool = False, **lacking: Any
    ) -> Plot:
        """Plot the densities and traces of the draws, by default of the parameters that the summary prints.

        Returns:
            A matplotlib figure, whose `.table` holds the draws.

        Examples:
            >>> fit.plot("^b_", regex=True)
        """
        from brmspy.plots import trace_plot

        refuse_extras(self.plot, lacking, advice={"pars": "Pass variable=."})
        check_flags(regex=regex)
        return _opened(trace_plot(self.posterior, variable, regex))

    def plot_estimates(
        self, variable: str | Collection[str] | None = None, regex: bool = False, prob: float = 0.95
    ) -> Plot:
        """Plot posterior means and intervals, by default of the parameters that the summary prints.

        Returns:
            A matplotlib figure, whose `.table` has a row for each parameter.

        Examples:
            >>> fit.plot_estimates(["b_Days", "sd_Subject__Days"], prob=0.9)
        """
        from brmspy.plots import estimates_plot

        check_flags(regex=regex)
        return _opened(estimates_plot(self.posterior, variable, regex, prob))

    @documented(*_CHECK_OPTIONS, resp=_ONE_RESPONSE, seed=_SEED)
    def pp_check(
        self,
        type: str | None = None,
        ndraws: int | None = None,
        *,
        group: str | None = None,
        x: str | None = None,
        stat: str | Callable[[Any], Any] | None = None,
        prob: float = 0.9,
        resp: str | None = None,
        newdata: Any = None,
        seed: int | None = None,
        **options: Any,
    ) -> Plot:
        """Plot the data against data sets that the model simulates.

        Args:
            type: `"dens_overlay"`, `"ecdf_overlay"`, `"km_overlay"`, `"hist"`, `"bars"`, `"rootogram"`,
                `"stat"`, `"intervals"`, `"scatter_avg"` or `"error_scatter_avg"`. By default, one that suits
                the response.
            ndraws: How many data sets. By default 50 for curves, and otherwise up to 1,000.
            group: A column, for one check a level.
            x: A numeric column, for `"intervals"` and `"error_scatter_avg"`.
            stat: A name such as `"sd"`, or a function from one data set to a number.
            newdata: Other rows to check against, with their responses.

        Returns:
            A matplotlib figure, whose `.table` holds its numbers.

        Examples:
            >>> fit.pp_check().savefig("check.png")
            >>> fit.pp_check(stat="max")
        """
        from brmspy.plots import predictive_check

        refuse_extras(self.pp_check, options, _CHECK_OPTIONS)
        options |= {"group": group, "x": x, "stat": stat, "prob": prob, "resp": resp, "newdata": newdata}
        return _opened(
            predictive_check(self.posterior, type, ndraws, source=self._source, seed=seed, **options)
        )

    @documented(*_EFFECT_OPTIONS, seed=_SEED)
    def conditional_effects(
        self,
        effects: str | Sequence[str] | None = None,
        conditions: Any = None,
        int_conditions: Mapping[str, Any] | None = None,
        re_formula: Any = "NA",
        prob: float = 0.95,
        robust: bool = True,
        method: str = "posterior_epred",
        *,
        points: bool = False,
        seed: int | None = None,
        **options: Any,
    ) -> Plot:
        """Plot predictions along one or two predictors.

        Args:
            effects: Such as `"x"` or `["x", "x:f"]`. By default every main effect and two-way interaction.
            conditions: Values of other columns, a panel a row. By default means and first levels.
            int_conditions: The values at which to show a predictor, as in `{"x": [0, 5]}`.
            re_formula: Which group effects to include; by default none, which is a typical group.
            robust: Medians, or else means.
            method: `"posterior_epred"`, `"posterior_predict"` or `"posterior_linpred"`.
            points: Add the data.
            categorical: Show each category's probability. That is the default for a response with categories.
            resolution: The number of points along a numeric predictor; 100 by default.

        Returns:
            A matplotlib figure. `figure["x"]` is the table of the effect of `x`.

        Examples:
            >>> fit.conditional_effects("Days", points=True)["Days"]
        """
        from brmspy.inference import conditional_tables
        from brmspy.plots import conditional_plot

        refuse_extras(self.conditional_effects, options, _EFFECT_OPTIONS)
        check_flags(robust=robust, points=points)
        options["seed"] = self.posterior.sampler.seed if seed is None else seed
        found = conditional_tables(
            self.posterior, effects, conditions, int_conditions, re_formula, prob, robust, method, **options
        )
        kind = "prediction" if method in ("posterior_predict", "predict") else "credible"
        note = f"Posterior {'medians' if robust else 'means'} and {percent(prob)}% {kind} intervals."
        return _opened(conditional_plot(self.posterior.model, found, note, points))

    def plot_ranef(self, groups: Names = None, pars: Names = None, prob: float = 0.95) -> Plot:
        """Plot the group effects in order, with a panel for each coefficient of each grouping factor.

        Returns:
            A matplotlib figure, whose `.table` has a row for each level's effect.

        Examples:
            >>> fit.plot_ranef("Subject", pars="Days")
        """
        from brmspy.plots import caterpillar_plot

        return _opened(caterpillar_plot(self.posterior, groups, pars, prob))

    def plot_shrinkage(
        self,
        group: str | None = None,
        *,
        resp: str | None = None,
        prob: float = 0.95,
        ndraws: int | None = None,
        seed: int | None = None,
    ) -> Plot:
        """Plot each level's raw mean beside the model's estimate of it.

        Args:
            group: The grouping factor. By default the first.
            ndraws: How many draws to use. By default all, or fewer if there are very many levels.
            seed: For the choice of those draws. By default the fit's.

        Returns:
            A matplotlib figure, whose `.table` has a row for each level.

        Examples:
            >>> fit.plot_shrinkage("Subject").table
        """
        from brmspy.plots import shrinkage_plot

        seed = self.posterior.sampler.seed if seed is None else seed
        return _opened(shrinkage_plot(self.posterior, group, resp, prob, ndraws, seed))

    def plot_calibration(
        self,
        cv: str | KFold | None = "loo",
        bins: int | Sequence[float] = 10,
        *,
        resp: str | None = None,
        prob: float = 0.95,
    ) -> Plot:
        """Plot binned predictions against what was observed: proportions, or for other responses, means.

        Args:
            cv: The held-out predictions to show beside those in sample: `"loo"`, `"kfold"`, a result of this
                fit's `kfold`, or None.
            bins: A number of bins of about equal size, or their edges.
            prob: The confidence of the intervals.

        Returns:
            A matplotlib figure, whose `.table` holds the bins.

        Examples:
            >>> fit.plot_calibration(bins=5)
        """
        from brmspy.api.criteria import kfold
        from brmspy.criteria import KFold
        from brmspy.plots.calibration import calibration_plot, check_bins, from_folds, leave_one_out
        from brmspy.plots.outcomes import one_response

        edges, prob = check_bins(bins), check_prob(prob)
        resp = one_response(self.posterior.model, resp).name
        if cv is None or cv is False:
            predictions = None
        elif isinstance(cv, KFold):
            predictions = from_folds(self.posterior, resp, cv)
        elif not isinstance(cv, str) or cv not in ("loo", "kfold"):
            raise BrmspyError(f"cv must be 'loo', 'kfold', a result of kfold() or None, not {cv!r:.80}.")
        elif cv == "kfold":
            predictions = from_folds(self.posterior, resp, kfold(self))
        else:
            predictions = leave_one_out(self.posterior, resp)
        return _opened(calibration_plot(self.posterior, predictions, edges, resp, prob))


def _opened(figure: Plot) -> Plot:
    """Hand a figure to pyplot, so that `plt.show()` and notebooks show it."""
    from matplotlib import pyplot

    pyplot.figure(FigureClass=lambda **_: figure)  # type: ignore[arg-type]
    return figure


def plot(x: Any, *args: Any, **options: Any) -> Plot:
    """Plot a fit's traces, the Pareto k of a `loo`, a comparison's differences, or a pruning's path.

    Args:
        x: A fit from `brm`, or the result of `loo`, `loo_compare` or `prune`.
        *args: For a fit, those of `Fit.plot`. For a pruning, `"path"` (the default) or `"estimates"`.
        **options: The same by name; a pruning's choice is `type=`.

    Returns:
        A matplotlib figure, whose `.table` holds its numbers.

    Examples:
        >>> bp.plot(fit.loo())
    """
    from brmspy import plots
    from brmspy.criteria import Comparison, Loo
    from brmspy.pruning import Pruning

    if isinstance(x, PlotMethods):
        return x.plot(*args, **options)
    if isinstance(x, plots.Plot):
        if args or options:
            raise BrmspyError(
                "This figure is already drawn. Pass the options to the call that makes it, "
                "as in conditional_effects(fit, points=True)."
            )
        return x
    makers: dict[type, Mapping[str, Callable[[Any], Plot]]] = {
        Loo: {"pareto_k": plots.pareto_plot},
        Comparison: {"elpd": plots.comparison_plot},
        Pruning: {"path": plots.path_plot, "estimates": plots.side_by_side_plot},
    }
    known = next((own for kind, own in makers.items() if isinstance(x, kind)), None)
    if known is None:
        raise BrmspyError(
            "plot() takes a fit from brm(), or the result of loo(), loo_compare() or prune(), "
            f"not a {type(x).__name__}."
        )
    refuse_unknown("plot", options, ("type",))
    wanted = [*args, *options.values()] or [next(iter(known))]
    if len(wanted) > 1 or str(wanted[0]) not in known:
        raise BrmspyError(f"The type of this plot must be {' or '.join(map(repr, known))}.")
    return _opened(known[wanted[0]](x))
