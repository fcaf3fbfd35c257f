"""`maximal` writes the fullest group terms that a design supports; `prune` reduces them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any

import pandas as pd

from brmspy import criteria
from brmspy.api.arguments import refuse_extras
from brmspy.api.base import updated_settings
from brmspy.api.criteria import REFIT_ADVICE, cached
from brmspy.api.fit import Fit
from brmspy.api.likelihood import LikelihoodFit, checked_fit
from brmspy.criteria import Criterion
from brmspy.criteria.scored import require_data
from brmspy.docstrings import documented
from brmspy.errors import BrmspyError, warn
from brmspy.formula import Functions
from brmspy.posterior import Posterior
from brmspy.posterior.options import check_choice
from brmspy.pruning import Pruning, wording
from brmspy.pruning.confirmation import Candidate, CandidateFits
from brmspy.pruning.elimination import SearchPath
from brmspy.pruning.maximal import MaximalFormula, write_maximal
from brmspy.pruning.protection import read_keep
from brmspy.pruning.result import RULES
from brmspy.pruning.search import CRITERIA, search, search_by_likelihood
from brmspy.storage import Checkpoint, Derived, FileName, fit_inputs, reuse_or_compute

_ADVICE = {
    **dict.fromkeys(("moment_match", "reloo"), "Where LOO is unreliable, pass criterion='kfold'."),
    **REFIT_ADVICE,
}


@documented()
def maximal(
    formula: str,
    data: pd.DataFrame,
    groups: str | Sequence[str] | None = None,
    *,
    family: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    functions: Functions | None = None,
) -> MaximalFormula:
    """Write the formula with a slope for each term that varies within a group, with replication.

    Args:
        formula: The population-level part, such as `"log(rt) ~ a * b"`.
        groups: The grouping factors, such as `["subj", "item"]`. By default, those of the formula.
        family: Matters where there is no residual SD: counts need no replication.

    Returns:
        Text that `brm` takes. What was left out, and why, is in a warning and in `.left_out`.

    Examples:
        >>> bp.maximal("Reaction ~ Days", sleep, groups="Subject")
    """
    found = write_maximal(formula, data, groups, family, contrasts, functions)
    if found.omissions:
        warn(f"The maximal formula leaves out: {' '.join(map(str, found.omissions))}")
    return found


@documented()
def prune(
    fit: Fit | LikelihoodFit,
    keep: str | Iterable[str] | None = None,
    rule: str = "cautious",
    criterion: str = "loo",
    *,
    K: int | None = None,
    seed: int | None = None,
    cores: int | None = None,
    executor: Executor | None = None,
    file: FileName | None = None,
    progress: bool | None = None,
    **lacking: Any,
) -> Pruning:
    """Remove, step by step, the group-level SDs and correlations that the data do not tell from zero.

    Args:
        fit: The maximal model. Every candidate has its rows, coding, priors and sampler settings. A fit from
            `lmer` or `glmer` is pruned by likelihood-ratio tests alone, with nothing sampled.
        keep: Terms that must stay, such as `"x | subj"`. `"1 + x | subj"` keeps their correlation too.
        rule: `"cautious"` guards inference on the population-level effects: a slope goes only on evidence
            against it. `"parsimonious"` keeps only what the data support.
        criterion: `"loo"`, `"waic"` or `"kfold"`, by which the reduced model is confirmed.
        K: The number of folds for `"kfold"`; 10 by default.
        seed: For the candidates and the folds. By default the fit's.
        cores: How many to use. By default as for the fit.
        file: Keep the result here until something that affects it changes. An interrupted run resumes.
        progress: Show progress bars. By default as for the fit.

    Returns:
        A `Pruning`, with the final `.formula` and `.fit`, and each decision in `.steps`.

    Examples:
        >>> pruned = bp.prune(fit, keep="Days | Subject")
        >>> pruned.formula, pruned.steps
    """
    refuse_extras(prune, lacking, advice=_ADVICE)
    check_choice("rule", rule, RULES)
    if isinstance(fit, LikelihoodFit):
        if criterion != "loo" or K is not None or file is not None:
            raise BrmspyError(
                "A fit from lmer() or glmer() is pruned by likelihood-ratio tests alone. Leave out "
                "criterion, K and file; to keep the result, call its .save()."
            )
        return _prune_by_likelihood(fit, keep, rule, bool(progress))
    _check(fit, criterion, K)
    posterior, chosen = fit.posterior, RULES[rule]
    trail = SearchPath(posterior.model, read_keep(keep))
    given = {"seed": seed, "cores": cores, "progress": progress}
    changes = {name: value for name, value in given.items() if value is not None}
    settings = updated_settings(posterior.refit_settings(), changes, same_model=False)
    score = _scorer(fit, criterion, K, settings.seed, executor)

    def compute(checkpoint: Checkpoint) -> Pruning:
        candidates = CandidateFits(posterior, trail.writer, settings, score, executor, checkpoint)
        return search(trail, candidates, chosen, criterion, partial(_as_fit, fit))

    def inputs() -> dict[str, Any]:
        own = {"keep": ", ".join(trail.keep), "the rule": rule, "the criterion": criterion, "K": K}
        derived = {"the seed for pruning": settings.seed, "the rule's thresholds": Derived(vars(chosen))}
        return fit_inputs(posterior.model, posterior.settings) | own | derived

    result = reuse_or_compute(
        file, Pruning, inputs, compute, functions=posterior.model.specification.functions
    )
    for each in result.fits.values():
        each._source = fit._source
    _warn_of(result, fit)
    return result


def _prune_by_likelihood(fit: LikelihoodFit, keep: Any, rule: str, progress: bool) -> Pruning:
    refit = partial(
        checked_fit,
        reml=fit.REML,
        precisions=fit.precisions,
        source=fit._source,
        weights_column=fit._weights_column,
    )
    result = search_by_likelihood(SearchPath(fit.model, read_keep(keep)), fit, RULES[rule], refit, progress)
    _warn_of_undecided(result)
    return result


def _check(fit: Any, criterion: Any, folds: Any) -> None:
    if not isinstance(fit, Fit):
        raise BrmspyError(
            f"prune() takes a fit from brm(), lmer() or glmer(), not a {type(fit).__name__}. Fit the maximal "
            "model first, as in prune(brm(maximal(formula, data, groups), data))."
        )
    require_data(fit.posterior.model)
    check_choice("criterion", criterion, CRITERIA)
    if folds is not None and criterion != "kfold":
        raise BrmspyError(
            f"K is the number of folds, which {criterion} does not have. Pass criterion='kfold'."
        )


def _scorer(
    fit: Fit, criterion: str, folds: int | None, seed: int | None, executor: Executor | None
) -> Callable[[Posterior], Criterion]:
    """Faulty folds are refused here, before any sampling."""
    if criterion != "kfold":

        def compute(posterior: Posterior) -> Criterion:
            if criterion == "waic":
                return criteria.compute_waic(posterior)
            return criteria.compute_loo(posterior, criteria.Budget.of(posterior, executor=executor))

        own = partial(cached, fit, criterion, partial(compute, fit.posterior))
        return lambda posterior: own() if posterior is fit.posterior else compute(posterior)
    assert seed is not None
    plan = criteria.plan_folds(fit.nobs, folds, None, None, None, seed)
    criteria.check_folds(fit.posterior.model, plan)
    return partial(criteria.cross_validate, plan=plan, seed=seed, executor=executor)


def _as_fit(given: Fit, candidate: Candidate) -> Fit:
    if candidate.posterior is given.posterior:
        return given
    # A k-fold result is cached under its folds, which `Fit.kfold` would draw otherwise.
    score = candidate.score
    return Fit(candidate.posterior, {score.name: score} if score and score.name != "kfold" else {})


def _warn_of(result: Pruning, given: Fit) -> None:
    if result.fit is not given:
        for problem in result.fit.diagnostics.problems:
            warn(f"In the final model: {problem}")
    _warn_of_undecided(result)


def _warn_of_undecided(result: Pruning) -> None:
    for step in result.path:
        if step.outcome == "undecided":
            warn(f"Pruning left {step.term} undecided. {step.reason}")
    if wording.unreliable(result.comparison) and result.method.criterion != "kfold":
        warn(f"{wording.unreliable(result.comparison)} To check the result, prune with criterion='kfold'.")
