"""Predictive criteria of a fit, and comparisons of fits."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, TypeVar

from brmspy.api.base import FitBase, forward
from brmspy.api.criteria_evidence import run_bayes_factor, run_bridge
from brmspy.api.criteria_inputs import name_models, refuse_options, require_fits
from brmspy.api.criteria_runs import run_dic, run_kfold, run_loo, run_waic
from brmspy.criteria import (
    BayesFactor,
    Comparison,
    Criterion,
    Dic,
    KFold,
    Loo,
    MarginalLikelihood,
    Sensitivity,
    Waic,
    compare,
)
from brmspy.errors import BrmspyError, did_you_mean, warn
from brmspy.posterior.storage import FileName

T = TypeVar("T", bound=Criterion | MarginalLikelihood | BayesFactor | Sensitivity)

_RUNS: Mapping[str, Callable[..., Mapping[str, Any]]] = {
    "loo": run_loo,
    "waic": run_waic,
    "dic": run_dic,
    "kfold": run_kfold,
}


class CriteriaMethods(FitBase):
    def loo(
        self,
        *,
        group: Any = None,
        resp: str | None = None,
        moment_match: bool = False,
        reloo: bool | None = None,
        executor: Executor | None = None,
        **unknown: Any,
    ) -> Loo:
        """Leave-one-out cross-validation by Pareto-smoothed importance sampling.

        With `group`, a column's name or its values, each level is left out and its effects are integrated
        out. Where Pareto k is high, `moment_match` moves the draws and `reloo` refits, as it does by
        default for groups.
        """
        return loo(
            self, group=group, resp=resp, moment_match=moment_match, reloo=reloo, executor=executor, **unknown
        )

    def waic(self, *, resp: str | None = None, **unknown: Any) -> Waic:
        """The widely applicable information criterion."""
        return waic(self, resp=resp, **unknown)

    def dic(self, *, resp: str | None = None, penalty: str = "variance", **unknown: Any) -> Dic:
        """The deviance at the posterior mean plus twice `p`.

        `p` is half the deviance's variance or, with `penalty="mean"`, its mean less its value at the mean.
        """
        return dic(self, resp=resp, penalty=penalty, **unknown)

    def kfold(
        self,
        K: int | None = None,
        *,
        group: Any = None,
        folds: Any = None,
        joint: bool | str | None = None,
        resp: str | None = None,
        seed: int | None = None,
        executor: Executor | None = None,
        file: FileName | None = None,
        **unknown: Any,
    ) -> KFold:
        """Cross-validation by refitting: by default on 10 random folds, the same for any fit of these rows.

        `group` holds out whole levels, one a fold unless `K` is given, and scores each jointly unless
        `joint=False`. `folds` is "stratified" (by `group`), "grouped", "loo", a column's name, or each row's
        fold. `file` keeps the result, and the finished folds of an interrupted run.
        """
        options = {"group": group, "folds": folds, "joint": joint, "resp": resp, "seed": seed}
        return kfold(self, K=K, executor=executor, file=file, **options, **unknown)

    def bridge_sampler(self, *, seed: int | None = None, **unknown: Any) -> MarginalLikelihood:
        """The log marginal likelihood, `.logml`, and its Monte Carlo `.error`. Priors must be proper."""
        refuse_options("bridge_sampler", unknown, ["seed"])
        return _warned(run_bridge(self, seed))


def loo(*fits: Any, model_names: Sequence[str] | None = None, **options: Any) -> Any:
    """`fit.loo(...)`; or, of several fits, their comparison."""
    return _judge("loo", fits, model_names, options)


def waic(*fits: Any, model_names: Sequence[str] | None = None, **options: Any) -> Any:
    """`fit.waic(...)`; or, of several fits, their comparison."""
    return _judge("waic", fits, model_names, options)


def dic(*fits: Any, model_names: Sequence[str] | None = None, **options: Any) -> Any:
    """`fit.dic(...)`; or, of several fits, their comparison."""
    return _judge("dic", fits, model_names, options)


def kfold(*fits: Any, model_names: Sequence[str] | None = None, **options: Any) -> Any:
    """`fit.kfold(...)`; or, of several fits, their comparison on shared folds."""
    return _judge("kfold", fits, model_names, options)


def loo_compare(
    *models: Any, criterion: str | None = None, model_names: Sequence[str] | None = None, **options: Any
) -> Comparison:
    """Compare fits, or criteria already computed, given one by one or as a dict by name.

    `criterion` is "loo" (the default), "waic", "dic" or "kfold", and `options` are those of that method.
    """
    named = name_models(models, model_names)
    if len(named) < 2:
        raise BrmspyError("loo_compare() needs at least two models, as in loo_compare(m1, m2).")
    results = {name: each for name, each in named.items() if isinstance(each, Criterion)}
    kinds = [each.name for each in results.values()]
    criterion = next(iter(kinds), "loo") if criterion is None else criterion
    if not isinstance(criterion, str) or criterion not in _RUNS:
        hint = did_you_mean(str(criterion), _RUNS)
        raise BrmspyError(f"criterion must be one of {', '.join(_RUNS)}, not {criterion!r}.{hint}")
    if fits := {name: each for name, each in named.items() if name not in results}:
        results |= _run("loo_compare", criterion, fits, options)
    elif options or criterion not in kinds:
        raise BrmspyError(f"These are {kinds[0]} results already. To compute something else, pass the fits.")
    return _compared({name: results[name] for name in named}, fits)


def bridge_sampler(fit: Any, **options: Any) -> MarginalLikelihood:
    """`fit.bridge_sampler(...)`."""
    return forward(fit, "bridge_sampler", **options)


def bayes_factor(
    *fits: Any,
    prior_scales: Sequence[float] | None = None,
    parameters: str | Sequence[str] | None = None,
    seed: int | None = None,
    model_names: Sequence[str] | None = None,
    **unknown: Any,
) -> Any:
    """The Bayes factor in favour of the first of two fits, by bridge sampling.

    With `prior_scales`, a table of it with each as the scale of the priors on `parameters`: by default,
    the coefficients and SDs that only one of the models has.
    """
    refuse_options("bayes_factor", unknown, ["prior_scales", "parameters", "seed", "model_names"])
    named = name_models(fits, model_names)
    require_fits("bayes_factor", named)
    return _warned(run_bayes_factor(named, prior_scales, parameters, seed))


def _judge(
    criterion: str, given: Sequence[Any], names: Sequence[str] | None, options: Mapping[str, Any]
) -> Any:
    fits = name_models(given, names)
    results = _run(criterion, criterion, fits, options)
    return _compared(results, fits) if len(results) > 1 else _warned(*results.values())


def _run(caller: str, criterion: str, fits: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    require_fits(caller, fits)
    refuse_options(caller, options, list(inspect.signature(_RUNS[criterion]).parameters)[1:])
    return dict(_RUNS[criterion](fits, **options))


def _compared(results: Mapping[str, Criterion], fits: Mapping[str, Any]) -> Comparison:
    comparison = replace(compare(results), fits=fits)
    for name, result in results.items():
        for problem in result.problems:
            warn(f"{name}: {problem}")
    return comparison


def _warned(result: T) -> T:
    for problem in result.problems:
        warn(problem)
    return result
