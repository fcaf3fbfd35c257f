"""Each criterion for one or several fits: check them together, then compute what is not yet cached."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from brmspy import criteria
from brmspy.api.base import FitBase
from brmspy.api.criteria.arguments import checked_seed
from brmspy.criteria import Criterion, Dic, KFold, Loo, Waic
from brmspy.criteria.groupings import Grouping, as_grouping, require_levels
from brmspy.criteria.information import DIC_PENALTIES
from brmspy.criteria.inputs import SharedRows, response_of
from brmspy.criteria.refitting.folds import Plan
from brmspy.criteria.scored import with_events
from brmspy.errors import BrmspyError, warn
from brmspy.posterior.options import check_choice, check_flag
from brmspy.storage import Checkpoint, FileName, digest, fit_inputs, resolve, reuse_or_compute

T = TypeVar("T")
Fits = Mapping[str, FitBase]

DEFAULT_SEED = 1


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


def _shared_rows(fits: Fits, resp: Any) -> SharedRows:
    """Fits that cannot be compared are refused here, before any work is spent on them."""
    models = {name: fit.posterior.model for name, fit in fits.items()}
    return SharedRows(models, {name: fit._source for name, fit in fits.items()}, resp)


def run_waic(fits: Fits, resp: Any = None) -> dict[str, Waic]:
    _shared_rows(fits, resp)
    return {name: _simple(fit, criteria.waic, resp) for name, fit in fits.items()}


def run_dic(fits: Fits, resp: Any = None, penalty: str = "variance") -> dict[str, Dic]:
    _shared_rows(fits, resp)
    check_choice("penalty", penalty, DIC_PENALTIES)
    options = {} if penalty == "variance" else {"penalty": penalty}
    return {name: _simple(fit, criteria.dic, resp, **options) for name, fit in fits.items()}


def _simple(fit: FitBase, compute: Callable[..., T], resp: Any, **options: Any) -> T:
    response = response_of(fit.posterior.model, resp)
    run = partial(compute, fit.posterior, response, **options)
    return cached(fit, compute.__name__, run, response=response, **options)


def run_loo(
    fits: Fits,
    group: Any = None,
    resp: Any = None,
    moment_match: bool = False,
    reloo: bool | None = None,
    executor: Executor | None = None,
) -> dict[str, Loo]:
    moment_match = check_flag("moment_match", moment_match)
    reloo = group is not None if reloo is None else check_flag("reloo", reloo)
    if moment_match and group is not None:
        raise BrmspyError("moment_match is for single rows. Leave it out: groups with a high k are refitted.")
    rows = _shared_rows(fits, resp)
    grouping = None if group is None else require_levels(rows.grouping("group", group))
    return {
        name: _loo(fit, grouping and grouping.take(rows.own_order(name)), resp, moment_match, reloo, executor)
        for name, fit in fits.items()
    }


def _loo(
    fit: FitBase, grouping: Grouping | None, resp: Any, match: bool, refit: bool, executor: Executor | None
) -> Loo:
    posterior, response = fit.posterior, response_of(fit.posterior.model, resp)
    step = partial(cached, fit, "loo", response=response, grouping=grouping)
    if grouping is None:
        result = step(partial(criteria.loo, posterior, response))
    else:
        result = step(partial(criteria.loo_by_group, posterior, grouping, response))
    if match and result.is_high.any():
        result = step(partial(criteria.moment_match, posterior, result, response), moment_match=True)
    if refit and result.is_high.any():
        result = step(
            partial(criteria.reloo, posterior, result, response, executor), moment_match=match, reloo=True
        )
    return result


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
    seed, rows = checked_seed(seed, DEFAULT_SEED), _shared_rows(fits, resp)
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
    fit: FitBase, plan: Plan, seed: int, resp: Any, executor: Executor | None, file: FileName | None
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
