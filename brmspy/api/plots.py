"""Plots of a fit, and of the results that are made from fits. matplotlib loads with the first one."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from brmspy.api.arguments import refuse_extras, refuse_unknown
from brmspy.api.base import FitBase, forward
from brmspy.api.descriptions import describable
from brmspy.arrays import FloatArray, map_arrays
from brmspy.docstrings import documented
from brmspy.errors import BrmspyError
from brmspy.model import Draws, Model, rebind
from brmspy.model.names import scalar_key
from brmspy.posterior.descriptions import Describable, Description, Result
from brmspy.posterior.estimability import prior_notes
from brmspy.posterior.estimates import Interval, Point, check_prob, check_widths
from brmspy.posterior.options import Names, check_choice, check_flags
from brmspy.posterior.uncertainty import Estimated, Sampled

if TYPE_CHECKING:
    from brmspy.criteria import KFold
    from brmspy.plots import Plot

_CHECK_OPTIONS = ("re_formula", "allow_new_levels", "sample_new_levels", "draw_ids")
_EFFECT_OPTIONS = (
    "categorical",
    "resolution",
    "surface",
    "too_far",
    "differences",
    "resp",
    "dpar",
    "nlpar",
    "ndraws",
    "draw_ids",
    "sample_new_levels",
)
_ONE_RESPONSE = "Which response, if there are several."
_SEED = "For whatever is simulated. By default the fit's."


Labels = Mapping[Any, str] | None
Widths = float | Sequence[float]
_WIDTHS = "The probability of the intervals, or a list such as `[0.66, 0.95]` for inner and outer ones."
_LINES = 100
_BAYESPLOT = {
    "areas": "halfeye",
    "areas_ridges": "ridges",
    "rank_ecdf": "rank",
    "nuts_energy": "energy",
    "autocorr": "acf",
}


@documented(resp=_ONE_RESPONSE)
class SharedPlots:
    """Those that fits from `brm`, `lmer` and `glmer` all have."""

    _source: Any
    estimated: Any
    summary: Callable[..., Any]
    ranef: Callable[..., Any]

    def _seed(self, seed: int | None) -> int:
        """A likelihood fit has none of its own."""
        own = self.estimated.sampler.seed if self.estimated.uncertainty.has_draws else 0
        return own if seed is None else seed

    def _drawn(self, labels: Labels, draw: Callable[..., Plot], /, *args: Any, **options: Any) -> Plot:
        from brmspy.plots.figure import noting

        with noting(prior_notes(self.estimated.model)):
            return _drawn(labels, draw, *args, **options)

    def _simulator(self, newdata: Any) -> Estimated:
        """What new data sets are simulated from."""
        return self.estimated

    def plot_estimates(
        self,
        variable: Names = None,
        regex: bool = False,
        prob: Widths | None = None,
        *,
        type: str = "intervals",
        point: Point = "mean",
        interval: Interval = "eti",
        labels: Labels = None,
    ) -> Plot:
        """Plot estimates and intervals, by default of the parameters that the summary prints.

        Args:
            prob: The probability of the intervals, or a list of several. By default 0.95, and under a
                density 0.66 too.
            type: `"intervals"`; or, for a fit from `brm`, `"halfeye"` or `"ridges"` to add the densities.

        Returns:
            A matplotlib figure, whose `.table` has a row for each parameter.

        Examples:
            >>> fit.plot_estimates(["b_Days", "sd_Subject__Days"], prob=0.9)
            >>> fit.plot_estimates("b_Days", type="halfeye", labels={"Days": "Days without sleep"})
        """
        from brmspy.plots import estimates_plot

        check_flags(regex=regex)
        prob = prob if prob is not None else 0.95 if type == "intervals" else (0.66, 0.95)
        summary = None if self.estimated.uncertainty.has_draws else self.summary
        settings = {"point": point, "interval": interval}
        return self._drawn(
            labels, estimates_plot, self.estimated, variable, regex, prob, type, summary, **settings
        )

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
        labels: Labels = None,
        **options: Any,
    ) -> Plot:
        """Plot the data against data sets that the model simulates.

        Args:
            type: `"dens_overlay"`, `"ecdf_overlay"`, `"km_overlay"`, `"hist"`, `"bars"`, `"rootogram"`,
                `"stat"`, `"intervals"`, `"scatter_avg"`, `"error_scatter_avg"` or `"loo_pit"`. By default,
                one that suits the response.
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
        if isinstance(type, str) and type in ("loo_pit", "loo_pit_ecdf", "loo_pit_overlay", "loo_pit_qq"):
            return self._drawn(labels, _pit_plot, self, self._seed(seed), ndraws=ndraws, **options)
        options |= {"source": self._source, "seed": self._seed(seed)}
        return self._drawn(labels, predictive_check, self._simulator(newdata), type, ndraws, **options)

    @documented(*_EFFECT_OPTIONS, seed=_SEED, prob=_WIDTHS)
    def conditional_effects(
        self,
        effects: str | Sequence[str] | None = None,
        conditions: Any = None,
        int_conditions: Mapping[str, Any] | None = None,
        re_formula: Any = "NA",
        prob: Widths = 0.95,
        robust: bool = True,
        method: str = "posterior_epred",
        *,
        points: bool = False,
        spaghetti: bool = False,
        seed: int | None = None,
        labels: Labels = None,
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
            spaghetti: Draw a line for each of `ndraws` draws, or of 100, in place of the bands.
            categorical: Show each category's probability. That is the default for a response with categories.
            resolution: The number of points along a numeric predictor: 100, or 40 for a surface.
            surface: Draw two numbers as a contour map, and not as curves at three values of the second.
            too_far: Leave out the parts of a surface that are further than this from any row, in units of the
                variables' ranges; 0.1 is usual.
            differences: Show each curve minus the first; or with one a panel, each panel minus the first.

        Returns:
            A matplotlib figure. `figure["x"]` is the table of the effect of `x`.

        Examples:
            >>> fit.conditional_effects("Days", points=True)["Days"]
        """
        from brmspy.inference import conditional_tables
        from brmspy.plots import conditional_plot

        refuse_extras(self.conditional_effects, options, _EFFECT_OPTIONS)
        check_flags(robust=robust, points=points, spaghetti=spaghetti)
        estimated, lines = self.estimated, _line_count(spaghetti, options)
        options |= {"seed": self._seed(seed), "lines": lines}
        found = conditional_tables(
            estimated, effects, conditions, int_conditions, re_formula, prob, robust, method, **options
        )
        is_simulated = method in ("posterior_predict", "predict")
        kind = "prediction" if is_simulated else estimated.uncertainty.interval_name
        note = _curves_note(found, estimated.uncertainty.has_draws, robust, prob, kind, lines)
        return self._drawn(labels, conditional_plot, estimated.model, found, note, points, lines)

    @documented(prob=_WIDTHS)
    def plot_ranef(
        self, groups: Names = None, pars: Names = None, prob: Widths = 0.95, *, labels: Labels = None
    ) -> Plot:
        """Plot the group effects in order, with a panel for each coefficient of each grouping factor.

        Returns:
            A matplotlib figure, whose `.table` has a row for each level's effect.

        Examples:
            >>> fit.plot_ranef("Subject", pars="Days")
        """
        from brmspy.plots import caterpillar_plot

        return self._drawn(
            labels, caterpillar_plot, self.estimated, partial(self.ranef, groups=groups, pars=pars), prob
        )

    def plot_shrinkage(
        self,
        group: str | None = None,
        *,
        resp: str | None = None,
        prob: float = 0.95,
        ndraws: int | None = None,
        seed: int | None = None,
        labels: Labels = None,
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

        return self._drawn(
            labels, shrinkage_plot, self.estimated, group, resp, prob, ndraws, self._seed(seed)
        )


@documented(resp=_ONE_RESPONSE)
class PlotMethods(FitBase, SharedPlots):
    def plot(
        self,
        variable: str | Collection[str] | None = None,
        regex: bool = False,
        *,
        labels: Labels = None,
        **lacking: Any,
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
        return self._drawn(labels, trace_plot, self.posterior, variable, regex)

    def mcmc_plot(
        self,
        variable: Names = None,
        type: str = "intervals",
        regex: bool = False,
        *,
        labels: Labels = None,
        **options: Any,
    ) -> Plot:
        """Plot the draws in one of several ways, as brms's function of this name does.

        Args:
            type: ArviZ's `"pairs"`, `"rank"`, `"acf"` or `"energy"`; `"trace"`, as in `plot`; or
                `"intervals"`, `"halfeye"` or `"ridges"`, as in `plot_estimates`.
            **options: For those last three, `prob`, `point` and `interval`.

        Returns:
            A matplotlib figure, whose `.table` holds the draws or the estimates.

        Examples:
            >>> fit.mcmc_plot(["b_Days", "sigma"], type="pairs")
        """
        type = _BAYESPLOT.get(str(type), type)
        check_choice(
            "type", type, ("intervals", "halfeye", "ridges", "trace", "pairs", "rank", "acf", "energy")
        )
        check_flags(regex=regex)
        if type in ("intervals", "halfeye", "ridges"):
            advice = {"prob_outer": "Pass both in a list, as in prob=[0.5, 0.9]."}
            refuse_extras(self.mcmc_plot, options, ("prob", "point", "interval"), advice)
            return self.plot_estimates(
                variable, regex, type=type, labels=labels, **{"prob": (0.66, 0.95), **options}
            )
        refuse_extras(self.mcmc_plot, options)
        if type == "trace":
            return self.plot(variable, regex, labels=labels)
        from brmspy.plots.sampler import sampler_plot

        return self._drawn(labels, sampler_plot, self.posterior, type, variable, regex)

    def pairs(self, variable: Names = None, regex: bool = False, *, labels: Labels = None) -> Plot:
        """Plot parameters' draws against each other, with divergences in red.

        Returns:
            A matplotlib figure, whose `.table` holds the draws.

        Examples:
            >>> fit.pairs("^b_", regex=True)
        """
        return self.mcmc_plot(variable, "pairs", regex, labels=labels)

    @documented("ndraws", "draw_ids", prob=_WIDTHS, seed="For the choice of `ndraws`. By default the fit's.")
    def conditional_smooths(
        self,
        smooths: Names = None,
        int_conditions: Mapping[str, Any] | None = None,
        prob: Widths = 0.95,
        *,
        robust: bool = True,
        spaghetti: bool = False,
        resolution: int | None = None,
        surface: bool = True,
        too_far: float = 0,
        differences: bool = False,
        seed: int | None = None,
        labels: Labels = None,
        **options: Any,
    ) -> Plot:
        """Plot what each smooth term adds to its linear predictor, without the intercept or other terms.

        Args:
            smooths: Such as `"s(x)"`, or a list. By default all.
            int_conditions: The values at which to show a variable, as in `{"x": [0, 5]}`.
            robust: Medians, or else means.
            spaghetti: Draw a line for each of `ndraws` draws, or of 100, in place of the bands.
            resolution: The number of points along a variable: 100, or 40 for a surface.
            surface: Draw two numbers as a contour map, and not as curves at three values of the second.
            too_far: Leave out the parts of a surface that are further than this from any row, in units of the
                variables' ranges; 0.1 is usual.
            differences: Show each level's smooth minus the first level's. The factor's own effect is no part
                of that: `conditional_effects` includes it.

        Returns:
            A matplotlib figure. `figure["mu: s(x)"]` is one term's table, and `.draws` has a column for each
            row of `.table`.

        Examples:
            >>> bp.brm("Reaction ~ s(Days, k = 5)", sleep, seed=1).conditional_smooths().table
        """
        from brmspy.inference.smooths import smooth_tables
        from brmspy.inference.views import View
        from brmspy.plots import conditional_plot

        refuse_extras(self.conditional_smooths, options, ("ndraws", "draw_ids"))
        check_flags(robust=robust, spaghetti=spaghetti)
        lines, options["seed"] = _line_count(spaghetti, options), self._seed(seed)
        view = View(resolution, surface, too_far, differences)
        found = smooth_tables(self.posterior, smooths, int_conditions, prob, robust, view, **options)
        note = _curves_note(found, True, robust, prob, "credible", lines)
        figure = self._drawn(labels, conditional_plot, self.posterior.model, found, note, False, lines)
        figure.draws = np.hstack([each.draws for each in found.values() if each.draws is not None])
        return figure

    def plot_calibration(
        self,
        cv: str | KFold | None = "loo",
        bins: int | Sequence[float] = 10,
        *,
        resp: str | None = None,
        prob: float = 0.95,
        labels: Labels = None,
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
        return self._drawn(labels, calibration_plot, self.posterior, predictions, edges, resp, prob)


@dataclass(frozen=True, eq=False)
class _AtEstimate:
    """A likelihood fit's estimate and conditional modes, once for each data set that may be simulated."""

    model: Model
    draws: Draws
    uncertainty = Sampled()

    @classmethod
    def of(cls, estimated: Estimated, count: int) -> _AtEstimate:
        draws = map_arrays(
            lambda points: np.broadcast_to(points[0], (count, *points.shape[1:])), estimated.draws
        )
        return cls(estimated.model, draws)

    def weighted(self, precisions: FloatArray) -> _AtEstimate:
        """A row's variance, sigma^2 / precision, as the least of them plus the square of a known `se()`."""
        key, design = scalar_key(self.model, 0, "sigma"), self.model.design
        least, (response,) = self.draws.values[key] / np.sqrt(precisions.max()), design.responses
        seen = replace(response.observations, se=least[0] * np.sqrt(precisions.max() / precisions - 1))
        model = rebind(self.model, replace(design, responses=(replace(response, observations=seen),)))
        return _AtEstimate(model, self.draws.replacing({key: least}))

    @property
    def n_draws(self) -> int:
        return len(self.draws)

    def for_levels(self) -> _AtEstimate:
        return self


@documented()
class LikelihoodPlots(SharedPlots):
    precisions: Any
    fitted: Callable[..., Any]
    residuals: Callable[..., Any]

    def _simulator(self, newdata: Any) -> Estimated:
        simulator = _AtEstimate.of(self.estimated, 1000)
        if self.precisions is not None and newdata is not None:
            raise BrmspyError("With weights=, pp_check() simulates only the fitted rows. Leave out newdata.")
        return simulator if self.precisions is None else simulator.weighted(self.precisions)

    def plot(self, *, labels: Labels = None) -> Plot:
        """Plot the Pearson residuals against the fitted values, and after `lmer` against normal quantiles.

        Returns:
            A matplotlib figure, whose `.table` has a row for each observation.

        Examples:
            >>> reml.plot()
        """
        from brmspy.plots import residual_plot

        (response,) = self.estimated.model.responses
        fitted, residuals = self.fitted()["Estimate"], self.residuals(type="pearson")["Estimate"]
        return _drawn(
            labels, residual_plot, fitted, residuals, response.label, response.family.name == "gaussian"
        )

    def plot_calibration(
        self, bins: int | Sequence[float] = 10, *, prob: float = 0.95, labels: Labels = None
    ) -> Plot:
        """Plot binned fitted values against what was observed: proportions, or for other responses, means.

        Args:
            bins: A number of bins of about equal size, or their edges.
            prob: The confidence of the intervals.

        Returns:
            A matplotlib figure, whose `.table` holds the bins.

        Examples:
            >>> reml.plot_calibration(bins=5)
        """
        from brmspy.plots.calibration import calibration_plot, check_bins

        point = _AtEstimate.of(self.estimated, 1)
        return _drawn(labels, calibration_plot, point, None, check_bins(bins), None, check_prob(prob))


def _line_count(spaghetti: bool, options: Mapping[str, Any]) -> int:
    """At most this many."""
    is_chosen = options.get("ndraws") is not None or options.get("draw_ids") is not None
    return 0 if not spaghetti else sys.maxsize if is_chosen else _LINES


def _curves_note(
    found: Mapping[str, Any], has_draws: bool, robust: bool, prob: Widths, kind: str, lines: int
) -> str:
    from brmspy.plots.distributions import percentages

    centres = f"Posterior {'medians' if robust else 'means'}" if has_draws else "Estimates"
    bands = f"{percentages(sorted(check_widths(prob)))} {kind} intervals"
    if all(each.sides for each in found.values()):
        return f"{centres}. The table has {bands}."
    if not lines:
        return f"{centres} and {bands}."
    draws = f"{min(lines, len(next(iter(found.values())).draws)):,} draws"
    has_bars = any(each.is_discrete[0] for each in found.values())
    return f"{centres} and {draws}{f'; bars are {bands}' * has_bars}."


def _pit_plot(fit: Any, seed: int, resp: str | None, prob: float, **others: Any) -> Plot:
    from brmspy.plots.outcomes import one_response
    from brmspy.plots.sampler import pit_plot

    if not fit.estimated.uncertainty.has_draws:
        raise BrmspyError("LOO-PIT needs posterior draws, which a likelihood fit lacks. Fit it by brm().")
    if given := [name for name, value in others.items() if value is not None]:
        raise BrmspyError(f"LOO-PIT uses every draw and every fitted row. Leave out {given[0]}=.")
    response = one_response(fit.estimated.model, resp)
    return pit_plot(fit.loo_pit(resp=response.name, seed=seed), response.label, fit.ndraws)


def _drawn(labels: Labels, draw: Callable[..., Plot], /, *args: Any, **options: Any) -> Plot:
    """Draw with the user's labels, and hand the figure to pyplot, for `plt.show()` and notebooks."""
    from matplotlib import pyplot

    from brmspy.plots import renaming

    with renaming(labels):
        figure = draw(*args, **options)
    if figure.canvas.manager is None:
        pyplot.figure(FigureClass=lambda **_: figure)  # type: ignore[arg-type]
    return figure


@documented()
def plot(x: Any, /, *args: Any, labels: Labels = None, **options: Any) -> Plot:
    """Plot a fit, or any result that is made from fits.

    Args:
        x: A fit; the result of `emmeans`, `hypothesis`, an average effect or `describe_posterior`; that of
            `loo`, `loo_compare`, `prior_sensitivity`, `prune` or `power`; or a long frame of draws.
        *args: Those of its own `plot` method. For a pruning, `"path"` (the default) or `"estimates"`. For a
            prior sensitivity, `variable` and `regex`.
        **options: The same by name; a pruning's choice is `type=`.

    Returns:
        A matplotlib figure, whose `.table` holds its numbers.

    Examples:
        >>> bp.plot(fit.loo())
        >>> bp.plot(fit.gather_draws("r_Subject[Subject, term]").query("term == 'Days'"), "ridges")
    """
    from brmspy import plots
    from brmspy.criteria import Comparison, Loo
    from brmspy.criteria.power_scaling import PriorSensitivity
    from brmspy.planning.error_rates import ErrorRates
    from brmspy.planning.power import Power
    from brmspy.planning.recovery import Recovery
    from brmspy.pruning import Pruning

    if isinstance(x, PlotMethods | LikelihoodPlots | plots.Plot):
        return forward(x, "plot", *args, **options, **{} if labels is None else {"labels": labels})
    if isinstance(x, Result) or ".draw" in getattr(x, "columns", ()):
        return _result_plot(describable(x), labels, *args, **options)
    if isinstance(x, PriorSensitivity):
        from brmspy.plots.sampler import sensitivity_plot

        refuse_unknown("plot", options, ("variable", "regex"))
        return _drawn(labels, sensitivity_plot, x, *args, **options)
    makers: dict[type, Mapping[str, Callable[[Any], Plot]]] = {
        Loo: {"pareto_k": plots.pareto_plot},
        Comparison: {"elpd": plots.comparison_plot},
        Power: {"power": plots.power_plot},
        Recovery: {"recovery": plots.recovery_plot},
        ErrorRates: {"rates": plots.error_rate_plot},
        Pruning: {"path": plots.path_plot, "estimates": plots.side_by_side_plot},
    }
    known = next((own for kind, own in makers.items() if isinstance(x, kind)), None)
    if known is None:
        raise BrmspyError(
            "plot() takes a fit, a long frame of draws, or a result such as that of emmeans(), loo() or "
            f"prune(); not a {type(x).__name__}."
        )
    refuse_unknown("plot", options, ("type",))
    wanted = [*args, *options.values()] or [next(iter(known))]
    if len(wanted) > 1 or str(wanted[0]) not in known:
        raise BrmspyError(f"The type of this plot must be {' or '.join(map(repr, known))}.")
    return _drawn(labels, known[wanted[0]], x)


def _result_plot(result: Describable, labels: Labels, type: str | None = None, **options: Any) -> Plot:
    from brmspy.plots import result_plot

    refuse_unknown("plot", options, ("type", "prob", "point", "interval", "x", "by", "ndraws", "labels"))
    own = {**result.settings, "ropes": result.ropes} if isinstance(result, Description) else {}
    given = {name: value for name, value in options.items() if value is not None}
    return _drawn(labels, result_plot, result._estimands(), type, **own | given)
