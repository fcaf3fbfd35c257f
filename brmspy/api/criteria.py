"""Predictive criteria, Bayes factors and comparisons, for one fit or several. Results are cached."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from brmspy import criteria
from brmspy.api.arguments import refuse_unknown
from brmspy.api.base import FitBase
from brmspy.backends import FitSettings
from brmspy.backends.settings import CONTROLS
from brmspy.criteria import Comparison, Criterion, Dic, KFold, Loo, MarginalLikelihood, Waic, compare
from brmspy.criteria.bayes_factors import free_parameters, require_proper
from brmspy.criteria.groupings import FoldPlan, Grouping, as_grouping, require_levels
from brmspy.criteria.inputs import SharedRows, response_of
from brmspy.criteria.lfo import Lfo, leave_future_out, read_times
from brmspy.criteria.predictive import DIC_PENALTIES, loo_by_group
from brmspy.criteria.rescoring import rescore
from brmspy.criteria.scored import with_events
from brmspy.docstrings import documented
from brmspy.errors import BrmspyError, warn
from brmspy.model import Model
from brmspy.posterior.options import check_choice, check_flag, is_whole, listed
from brmspy.prediction.forecast import entropy_of
from brmspy.storage import Checkpoint, FileName, digest, fit_inputs, resolve, reuse_or_compute


@documented()
def loo(*fits: Any, model_names: Sequence[str] | None = None, **options: Any) -> Any:
    """Score one fit, or compare several, by leave-one-out cross-validation.

    Args:
        **options: Those of `Fit.loo`, such as `group` and `method`.

    Returns:
        A `Loo` for one fit, and a `Comparison` for several.

    Examples:
        >>> bp.loo(fit, intercepts)
    """
    return _judge("loo", fits, model_names, options)


@documented()
def waic(*fits: Any, model_names: Sequence[str] | None = None, **options: Any) -> Any:
    """Score one fit, or compare several, by the widely applicable information criterion.

    Args:
        **options: `resp`, as in `Fit.waic`.

    Returns:
        The result of `Fit.waic` for one fit, and a `Comparison` for several.

    Examples:
        >>> bp.waic(fit, intercepts)
    """
    return _judge("waic", fits, model_names, options)


@documented()
def dic(*fits: Any, model_names: Sequence[str] | None = None, **options: Any) -> Any:
    """Score one fit, or compare several, by the deviance information criterion.

    Args:
        **options: `resp` and `penalty`, as in `Fit.dic`.

    Returns:
        The result of `Fit.dic` for one fit, and a `Comparison` for several.

    Examples:
        >>> bp.dic(fit, intercepts)
    """
    return _judge("dic", fits, model_names, options)


@documented()
def kfold(*fits: Any, model_names: Sequence[str] | None = None, **options: Any) -> Any:
    """Score one fit, or compare several on the same folds, by k-fold cross-validation.

    Args:
        **options: Those of `Fit.kfold`, such as `K` and `group`.

    Returns:
        A `KFold` for one fit, and a `Comparison` for several.

    Examples:
        >>> bp.kfold(fit, intercepts, K=3)
    """
    return _judge("kfold", fits, model_names, options)


@documented()
def loo_compare(
    *models: Any, criterion: str | None = None, model_names: Sequence[str] | None = None, **options: Any
) -> Comparison:
    """Compare models by how well they predict new data.

    Args:
        *models: Two or more fits, or results such as `fit.loo()`, one by one or as a dict by name.
        criterion: `"loo"`, `"waic"`, `"dic"` or `"kfold"`. By default that of the results given, or else
            `"loo"`.
        **options: Those of the criterion's method, such as `group="Subject"` for `Fit.loo`.

    Returns:
        A `Comparison`. Its `.table` has the best model first, and `.verdict` says what that shows.

    Examples:
        >>> bp.loo_compare({"slopes": fit, "intercepts": intercepts}).table
    """
    named = name_models(models, model_names)
    if len(named) < 2:
        raise BrmspyError("loo_compare() needs at least two models, as in loo_compare(m1, m2).")
    results = {name: each for name, each in named.items() if isinstance(each, Criterion)}
    kinds = [each.name for each in results.values()]
    criterion = next(iter(kinds), "loo") if criterion is None else criterion
    check_choice("criterion", criterion, [*_RUNS, *kinds * (len(results) == len(named))])
    if fits := {name: each for name, each in named.items() if name not in results}:
        results |= _run("loo_compare", criterion, fits, options)
    elif options or criterion not in kinds:
        raise BrmspyError(f"These are {kinds[0]} results already. To compute something else, pass the fits.")
    return _compared({name: results[name] for name in named}, fits)


def _judge(
    criterion: str, given: Sequence[Any], names: Sequence[str] | None, options: Mapping[str, Any]
) -> Any:
    fits = name_models(given, names)
    results = _run(criterion, criterion, fits, options)
    return _compared(results, fits) if len(results) > 1 else warned(*results.values())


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


def marginal_likelihood(fit: FitBase, seed: int | None, unknown: Mapping[str, Any]) -> MarginalLikelihood:
    refuse_options("bridge_sampler", unknown, ["seed"])
    require_proper(fit.posterior.model)
    return warned(_evidence(fit, fit.posterior.model, seed))


@documented()
def bayes_factor(
    *fits: Any,
    prior_scales: Sequence[float] | None = None,
    parameters: str | Sequence[str] | None = None,
    seed: int | None = None,
    model_names: Sequence[str] | None = None,
    **unknown: Any,
) -> Any:
    """Compute the Bayes factor in favour of the first of two fits, by bridge sampling.

    What only one model has needs a proper prior, and coefficients are flat by default. A flat prior cancels
    where it is on the same column, link and response scale in both models.

    Args:
        *fits: Two fits from `brm`, one by one or as a dict by name.
        prior_scales: Compute it again with each of these as the scale of the priors on `parameters`.
        parameters: Names such as `"b_x"`. By default, the coefficients and SDs that only one model has.
        seed: For the new draws that bridge sampling takes. By default each fit's own.

    Returns:
        A `BayesFactor`, with `.bf`, `.log_bf` and the Monte Carlo `.error` of the log. With `prior_scales`, a
        result whose `.table` has a row for each scale.

    Examples:
        >>> bp.bayes_factor(fit, intercepts).log_bf
    """
    refuse_options("bayes_factor", unknown, ["prior_scales", "parameters", "seed", "model_names"])
    named = name_models(fits, model_names)
    require_fits("bayes_factor", named)

    def evidence(name: str, model: Model) -> MarginalLikelihood:
        return _evidence(named[name], model, seed)

    models = {name: fit.posterior.model for name, fit in named.items()}
    return warned(criteria.compute_bayes_factor(models, evidence, prior_scales, parameters))


def _evidence(fit: FitBase, model: Model, seed: Any) -> MarginalLikelihood:
    """`model` is the fit's own, perhaps with other priors."""
    seed, own = checked_seed(seed, fit.posterior.sampler.seed), free_parameters(fit.posterior.model)
    changed = [each for name, each in free_parameters(model).items() if each != own[name]]
    run = partial(criteria.compute_marginal_likelihood, fit.posterior, seed, model)
    return cached(fit, "marginal likelihood", run, seed=seed, priors=changed)


REFIT_ADVICE = dict.fromkeys(
    ("chains", "iter", "warmup", "thin", "control", "cores", "backend", "progress", *CONTROLS),
    "Refits inherit the fit's sampler settings: change them with fit.update(...) first.",
)
_ADVICE = {
    **REFIT_ADVICE,
    "compare": "Leave it out: several fits are always compared, and .criteria holds each one's result.",
    "k": "Pass K=.",
    "k_threshold": "Leave it out: the threshold follows from the number of draws.",
    "log": "Leave it out: the result has both .bf and .log_bf.",
    "newdata": "To score new rows, use fit.log_lik(newdata).",
    "pointwise": "Leave it out: rows are always taken a few at a time, and .pointwise holds their scores.",
    "save_fits": "Leave it out: the result's .fitted() gives the held-out predictions.",
    "save_psis": "Leave it out: the result holds .pareto_k.",
}


def refuse_options(caller: str, given: Iterable[str], known: Collection[str]) -> None:
    refuse_unknown(caller, given, known, _ADVICE)


def checked_seed(seed: Any, default: int) -> int:
    checked = FitSettings(seed=seed).seed
    return default if checked is None else checked


def name_models(given: Sequence[Any], names: Sequence[str] | None = None) -> dict[str, Any]:
    """By the keys of a dict, by `names`, by the caller's variables as in R, or else by number."""
    if len(given) == 1 and isinstance(given[0], Mapping):
        given, names = list(given[0].values()), list(given[0]) if names is None else names
    elif len(given) == 1 and isinstance(given[0], list | tuple):
        given = given[0]
    if names is None:
        names = _variable_names(given) or [f"model{number}" for number in range(1, len(given) + 1)]
    texts = [str(name) for name in listed(names)]
    if not len(texts) == len(set(texts)) == len(given):
        raise BrmspyError(f"The {len(given)} models need {len(given)} different names, not {texts!r}.")
    return dict(zip(texts, given, strict=True))


def _variable_names(given: Sequence[Any]) -> list[str] | None:
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("brmspy."):
        frame = frame.f_back
    variables = [*frame.f_locals.items(), *frame.f_globals.items()] if frame else []
    by_identity = {id(value): name for name, value in reversed(variables) if name[:1].isalpha()}
    names = [by_identity[id(each)] for each in given if id(each) in by_identity]
    return names if len(set(names)) == len(given) else None


def require_fits(caller: str, models: Mapping[str, Any]) -> None:
    if not models:
        raise BrmspyError(f"{caller}() needs a fit from brm().")
    for each in models.values():
        if not isinstance(each, FitBase):
            raise BrmspyError(
                f"{caller}() does not apply to type {type(each).__name__}. Pass it fits from brm(), and "
                "give options by name. Fits from lmer() and glmer() are compared by anova()."
            )


T = TypeVar("T")
Fits = Mapping[str, FitBase]

DEFAULT_SEED = 1


def lfo(fit: FitBase, first: int | None, ahead: int, time: Any, threshold: float, seed: int | None) -> Lfo:
    posterior = fit.posterior
    times = read_times(posterior.model, time, fit._source)
    seed = entropy_of(posterior.sampler.seed if seed is None else seed)
    return warned(leave_future_out(posterior, times, first, ahead, threshold, seed))


def warned(result: Any) -> Any:
    for problem in result.problems:
        warn(problem)
    return result


def cached(fit: FitBase, name: str, compute: Callable[[], T], **options: Any) -> T:
    """An option at None or False is at its default, and so is no part of the key."""
    given = {key: value for key, value in options.items() if value is not None and value is not False}
    key = f"{name} {digest(given)}" if given else name
    if key not in fit.cache:
        fit._remember(key, compute())
    found = fit.cache[key]
    if isinstance(found, Criterion):
        scored = with_events(found.scored, fit.posterior.model)
        if scored is not found.scored:
            fit.cache[key] = replace(found, scored=scored)
    return fit.cache[key]


def shared_rows(fits: Fits, resp: Any) -> SharedRows:
    """Fits that cannot be compared are refused here, before any work is spent on them."""
    models = {name: fit.posterior.model for name, fit in fits.items()}
    return SharedRows(models, {name: fit._source for name, fit in fits.items()}, resp)


def run_waic(fits: Fits, resp: Any = None) -> dict[str, Waic]:
    shared_rows(fits, resp)
    return {name: _simple(fit, criteria.compute_waic, resp) for name, fit in fits.items()}


def run_dic(fits: Fits, resp: Any = None, penalty: str = "variance") -> dict[str, Dic]:
    shared_rows(fits, resp)
    check_choice("penalty", penalty, DIC_PENALTIES)
    options = {} if penalty == "variance" else {"penalty": penalty}
    return {name: _simple(fit, criteria.compute_dic, resp, **options) for name, fit in fits.items()}


def _simple(fit: FitBase, compute: Callable[..., T], resp: Any, **options: Any) -> T:
    response = response_of(fit.posterior.model, resp)
    run = partial(compute, fit.posterior, response, **options)
    return cached(fit, compute.__name__, run, response=response, **options)


def run_loo(
    fits: Fits,
    group: Any = None,
    resp: Any = None,
    method: str = "auto",
    moment_match: bool | None = None,
    reloo: bool | None = None,
    max_refits: int | None = None,
    executor: Executor | None = None,
) -> dict[str, Loo]:
    effort = checked_effort(method, moment_match, reloo, max_refits)
    if effort["moment_match"] and group is not None:
        raise BrmspyError("moment_match is for single rows. Leave it out: groups with a high k are refitted.")
    rows = shared_rows(fits, resp)
    grouping = None if group is None else require_levels(rows.grouping("group", group))
    return {
        name: _loo(fit, grouping and grouping.take(rows.own_order(name)), resp, effort, executor)
        for name, fit in fits.items()
    }


def checked_effort(
    method: Any = "auto", moment_match: Any = None, reloo: Any = None, max_refits: Any = None
) -> dict[str, Any]:
    """What to do where Pareto k is high, as the arguments of `Budget.of`."""
    check_choice("method", method, ("auto", "psis"))
    if max_refits is not None and not is_whole(max_refits, 0):
        raise BrmspyError(f"max_refits must be a whole number, 0 or more, not {max_refits!r}.")
    flags = {"moment_match": moment_match, "reloo": reloo}
    flags = {name: value if value is None else check_flag(name, value) for name, value in flags.items()}
    if flags["reloo"] is False and max_refits:
        raise BrmspyError("reloo=False allows no refit. Leave out reloo or max_refits.")
    return {"method": method, **flags, "max_refits": max_refits}


def _loo(
    fit: FitBase, grouping: Grouping | None, resp: Any, effort: Mapping[str, Any], executor: Executor | None
) -> Loo:
    posterior, response = fit.posterior, response_of(fit.posterior.model, resp)
    step = partial(cached, fit, "loo", response=response, grouping=grouping)
    budget = criteria.Budget.of(posterior, executor=executor, **effort)
    if grouping is None:
        # False is not the default here, so it is spelled out in the key.
        key = {name: "no" if value is False else value for name, value in effort.items() if value != "auto"}
        return step(partial(criteria.compute_loo, posterior, budget, response), **key)
    result = step(partial(loo_by_group, posterior, grouping, response))
    if not (budget.refits and result.is_high.any()):
        return result
    limit = budget.refits if budget.refits < result.is_high.sum() else None
    return step(partial(rescore, posterior, result, response, budget), reloo=True, max_refits=limit)


def run_kfold(
    fits: Fits,
    K: int | None = None,
    group: Any = None,
    folds: Any = None,
    joint: bool | str | None = None,
    resp: Any = None,
    seed: int | None = None,
    executor: Executor | None = None,
    file: FileName | None = None,
) -> dict[str, KFold]:
    seed, rows = checked_seed(seed, DEFAULT_SEED), shared_rows(fits, resp)
    grouping = None if group is None else rows.grouping("group", group)
    shared = criteria.plan_folds(rows.size, K, rows.folds(folds), grouping, joint, seed)
    plans = {name: shared.take(rows.own_order(name)) for name in fits}
    for name, fit in fits.items():
        criteria.check_folds(fit.posterior.model, plans[name])
    files = _files(file, len(fits))
    return {
        name: _kfold(fit, plans[name], seed, resp, executor, path)
        for (name, fit), path in zip(fits.items(), files, strict=True)
    }


def _kfold(
    fit: FitBase, plan: FoldPlan, seed: int, resp: Any, executor: Executor | None, file: FileName | None
) -> KFold:
    model, response = fit.posterior.model, response_of(fit.posterior.model, resp)
    folds = as_grouping("fold", plan.folds)
    own = {
        "K": len(folds.levels),
        "the folds": folds,
        "the groups that are scored jointly": plan.grouping,
        "the seed of kfold": seed,
        "resp": None if response is None else model.responses[response].label,
    }

    def compute(checkpoint: Checkpoint) -> KFold:
        kept = _kept(fit, own, checkpoint)
        run = partial(criteria.cross_validate, fit.posterior, plan, seed, response, executor, kept)
        return cached(fit, "kfold", run, **own)

    result = reuse_or_compute(
        file,
        KFold,
        lambda: fit_inputs(model, fit.posterior.settings) | own,
        compute,
        functions=model.specification.functions,
    )
    vars(fit).pop("_unfinished_folds", None)
    return cached(fit, "kfold", lambda: result, **own)


def _kept(fit: FitBase, inputs: Mapping[str, Any], checkpoint: Checkpoint) -> Checkpoint:
    """Finished folds also stay on the fit until the run ends, so that even without a file it resumes."""
    finished = vars(fit).setdefault("_unfinished_folds", {}).setdefault(digest(inputs), {})
    finished.update(checkpoint.earlier or {})

    def save(progress: Mapping[str, Any]) -> None:
        finished.update(progress)
        checkpoint.save(progress)

    return Checkpoint(finished, save)


def _files(file: FileName | None, count: int) -> list[FileName | None]:
    if file is None or count == 1:
        return [file] * count
    path = resolve(file)
    return [path.with_stem(f"{path.stem}-{number}") for number in range(1, count + 1)]


_RUNS: Mapping[str, Callable[..., Mapping[str, Any]]] = {
    "loo": run_loo,
    "waic": run_waic,
    "dic": run_dic,
    "kfold": run_kfold,
}
