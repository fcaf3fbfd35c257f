"""The whole pruning: the design, the screen and the confirmation; and what it means, in a table and words."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from brmspy.backends.progress import ProgressBar
from brmspy.criteria import Comparison, compare
from brmspy.criteria.comparison import CLEAR_ERRORS, SMALL_DIFFERENCE
from brmspy.display import counted, joined
from brmspy.errors import listing
from brmspy.fitting.blas import single_threaded_blas
from brmspy.model import Model
from brmspy.posterior import Posterior
from brmspy.posterior.extractors import TableOptions, fixed_effects
from brmspy.pruning.confirmation import INTERCEPTS, Candidate, CandidateFits, Confirmation
from brmspy.pruning.elimination import (
    SearchPath,
    remove_correlations,
    remove_sds,
    remove_unidentified,
    retry_correlations,
)
from brmspy.pruning.result import FINAL, MAXIMAL, Method, Pruning, Rule
from brmspy.pruning.screen import Screen, likelihood_screen, working_screen


def run_screen(trail: SearchPath, screen: Screen, rule: Rule, progress: bool = False) -> None:
    expected = len(trail.terms) + 3 * len(trail.model.blocks)
    with single_threaded_blas(), ProgressBar("Pruning: screening", expected, progress) as bar:
        trail.on_step = lambda count: bar.show(min(count, expected))
        remove_correlations(trail, screen.as_coded, rule)
        links = remove_sds(trail, screen.centred, rule)
        retry_correlations(trail, screen.as_coded, rule, links)
    trail.on_step = lambda count: None


def search(
    trail: SearchPath,
    candidates: CandidateFits,
    rule: Rule,
    criterion: str,
    as_fit: Callable[[Candidate], Any],
) -> Pruning:
    """`as_fit` wraps each candidate for the user."""
    remove_unidentified(trail)
    confirmation = Confirmation(trail, candidates, trail.structure)
    screen = _screen(trail, candidates)
    if screen is not None:
        run_screen(trail, screen, rule, candidates.settings.progress)
        confirmation.confirm(screen.as_coded)
    names = confirmation.final_names()
    sound = [structure for structure in names if not candidates[structure].trouble]
    scores = {names[each]: candidates.score(each) for each in sound} if len(sound) > 1 else {}
    sampled = {name: candidates[structure] for structure, name in names.items()}
    fits = {name: as_fit(candidate) for name, candidate in sampled.items()}
    comparison = replace(compare(scores), fits={name: fits[name] for name in scores}) if scores else None
    chosen = names[trail.structure]
    fixed = estimates_side_by_side(sampled[MAXIMAL].posterior, sampled[chosen].posterior)
    assert candidates.settings.seed is not None
    return Pruning(
        fits=fits,
        chosen=chosen,
        path=tuple(trail.steps),
        fixed=fixed,
        comparison=comparison,
        verdict=pruning_verdict(trail, sampled, comparison, fixed),
        method=Method(
            rule=rule.name,
            criterion=criterion,
            keep=trail.keep,
            seed=candidates.settings.seed,
            n_screened=screen.n_fitted if screen else 0,
            n_sampled=len(names) - 1,
            description=description(rule, screen.name, criterion, confirmation)
            if screen
            else "No terms were screened.",
        ),
        _given_settings=candidates.given_settings,
    )


def _screen(trail: SearchPath, candidates: CandidateFits) -> Screen | None:
    """None if there is nothing to screen, or nothing sound to screen by."""
    model, base = trail.model, trail.structure
    with single_threaded_blas():
        if base.n_sds and (screen := likelihood_screen(model, base)):
            return screen
    candidates.sample([base])
    if not base.n_sds:
        return None
    if trouble := candidates[base].trouble:
        reason = (
            f"This model is screened through its draws, and they cannot be trusted ({trouble}) even after a "
            "refit. Set tighter priors, or start from fewer group terms."
        )
        trail.note("slopes", "all group terms", "undecided", reason)
        return None
    with single_threaded_blas():
        return working_screen(model, candidates[base].posterior)


CRITERIA = {
    "loo": "Pareto-smoothed leave-one-out cross-validation",
    "waic": "WAIC",
    "kfold": "k-fold cross-validation on shared folds",
}


def estimates_side_by_side(maximal: Posterior, final: Posterior) -> pd.DataFrame:
    tables = {
        name: fixed_effects(each, TableOptions(), None) for name, each in ((MAXIMAL, maximal), (FINAL, final))
    }
    before, after = (np.sign(table["Q2.5"]) + np.sign(table["Q97.5"]) for table in tables.values())
    columns = [table.add_suffix(f"_{name}") for name, table in tables.items()]
    return pd.concat(columns, axis=1).assign(changed=before != after)


def pruning_verdict(
    trail: SearchPath, sampled: Mapping[str, Candidate], comparison: Comparison | None, fixed: pd.DataFrame
) -> str:
    sentences = [_removed(trail)]
    if comparison is not None:
        sentences += _predictions(comparison)
    if FINAL in sampled:
        sentences += _conclusions(fixed)
        sentences += _to_repeat(trail.model, sampled[FINAL].posterior.model)
    sentences += [candidate.remark(name) for name, candidate in sampled.items()]
    if undecided := sum(step.outcome == "undecided" for step in trail.steps):
        sentences.append(f"{counted(undecided, 'step')} stayed undecided; see the reasons.")
    return " ".join(filter(None, sentences))


def _removed(trail: SearchPath) -> str:
    before, after = trail.maximal, trail.structure
    if before == after:
        return "Nothing was removed." if before.n_sds else "The model has no group terms to remove."
    sds = f"{before.n_sds - after.n_sds} of {counted(before.n_sds, 'group-level SD')}"
    correlations = (
        f"{before.n_correlations - after.n_correlations} of {counted(before.n_correlations, 'correlation')}"
    )
    return f"Removed {sds} and {correlations}." if before.n_correlations else f"Removed {sds}."


def _predictions(comparison: Comparison) -> Iterator[str]:
    leading = [name for name in comparison.criteria if name in comparison.contenders]
    if len(leading) > 1 and -comparison.table["elpd_diff"][leading].min() < SMALL_DIFFERENCE:
        yield f"The {_models(leading)} predict alike."
    yield comparison.verdict
    if INTERCEPTS in leading and len(leading) > 1:
        yield "An undecided comparison is no evidence against a slope, so those that the screen kept stay."


def _conclusions(fixed: pd.DataFrame) -> Iterator[str]:
    if changed := fixed.index[fixed["changed"]].tolist():
        yield (
            f"The conclusion changed for {listing(changed, 20)}: the 95% interval excludes zero under only "
            "one of the maximal and final models, so report both."
        )
    elif len(fixed):
        shift = (fixed[f"Estimate_{FINAL}"] - fixed[f"Estimate_{MAXIMAL}"]).abs() / fixed[
            f"Est.Error_{MAXIMAL}"
        ]
        yield (
            "The conclusions about the population-level effects are unchanged, and no estimate moved by more "
            f"than {np.ceil(100 * shift.fillna(0).max()) / 100:.2f} of its posterior SD."
        )


def _to_repeat(maximal: Model, final: Model) -> Iterator[str]:
    if lost := final.design.inherited_gaps:
        yield (
            f"The rows with missing values in {listing(lost)} stay out, though the final formula does not "
            "need them; to fit it again on the same rows, use result.fit.data."
        )
    if idle := [
        str(prior) for prior in maximal.specification.priors if prior not in final.specification.priors
    ]:
        yield f"These priors went with their parameters: {'; '.join(idle)}."


def description(rule: Rule, screen: str, criterion: str, confirmation: Confirmation) -> str:
    is_uniform = rule.uncentred_correlation == rule.correlation
    uncentred = "" if is_uniform else f" (p < {rule.uncentred_correlation:g} for uncentred slopes)"
    return (
        "Starting from the maximal model, any group-level term that the design could not identify was "
        "removed. Correlations, then SDs (highest order first), then the correlations among the remaining "
        f"effects were screened by likelihood-ratio tests on the {screen}, with p-values for SDs corrected "
        f"for the boundary. Under the {rule.name} rule an SD stayed if p < {rule.sd:g} (or p < "
        f"{rule.correlated_sd:g} together with its correlation with the intercept), and correlations if "
        f"p < {rule.correlation:g}{uncentred}, corrected for the number of pairs tried. "
        f"{' '.join(_confirmed(confirmation, criterion))} Rows, population-level terms, coding and priors "
        "were the same throughout."
    )


def _confirmed(confirmation: Confirmation, criterion: str) -> Iterator[str]:
    """Only what was in fact sampled and compared."""
    if not confirmation.compared:
        yield "These tests removed nothing, so there was no reduced model to confirm."
        return
    test = (
        f" by {CRITERIA[criterion]}, to be rejected if its elpd was lower by more than both "
        f"{SMALL_DIFFERENCE:g} and {CLEAR_ERRORS:g} standard errors"
    )
    for position, (name, references) in enumerate(confirmation.compared.items()):
        subject = f"It was not taken, so the model with the {name}" if position else "The reduced model"
        if references:
            yield f"{subject} was sampled by MCMC and compared with the {_models(references)}{test}."
            test = " in the same way"
        else:
            yield f"{subject} was sampled by MCMC, but poor sampling prevented any comparison."
    base = confirmation.names[confirmation.base]
    if confirmation.trail.structure == confirmation.base:
        yield f"No reduced model was confirmed, so the {base} model stood."
    elif base not in references:
        yield f"The {base} model sampled badly, so the removals rest on the likelihood-ratio tests."


def _models(names: list[str]) -> str:
    text = joined(name.replace(INTERCEPTS, "intercepts-only") for name in names)
    return f"{text} model{'s' * (len(names) > 1)}"
