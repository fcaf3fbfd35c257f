"""The whole pruning: the design, the screen and the confirmation; and what it means, in a table and words."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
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
from brmspy.likelihood.fitted import FittedModel
from brmspy.model import Model
from brmspy.model.series import correlated_rows
from brmspy.pruning import wording
from brmspy.pruning.confirmation import Candidate, CandidateFits, Confirmation
from brmspy.pruning.elimination import (
    SearchPath,
    remove_correlations,
    remove_sds,
    remove_unidentified,
    retry_correlations,
)
from brmspy.pruning.related import MOST_EFFECTS
from brmspy.pruning.result import Method, Pruning, Rule
from brmspy.pruning.screen import Screen, likelihood_screen, whitened_screen, working_screen
from brmspy.pruning.wording import FINAL, MAXIMAL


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
    fixed = estimates_side_by_side(fits[MAXIMAL].fixef(), fits[chosen].fixef())
    assert candidates.settings.seed is not None
    return Pruning(
        fits=fits,
        chosen=chosen,
        path=tuple(trail.steps),
        fixed=fixed,
        comparison=comparison,
        verdict=pruning_verdict(
            trail, fits, comparison, fixed, [each.remark(name) for name, each in sampled.items()]
        ),
        method=Method(
            rule=rule.name,
            criterion=criterion,
            keep=trail.keep,
            seed=candidates.settings.seed,
            n_screened=screen.n_fitted if screen else 0,
            n_sampled=len(names) - 1,
            description=description(rule, screen.name, " ".join(_confirmed(confirmation, criterion)))
            if screen
            else "No terms were screened.",
        ),
        _given_settings=candidates.given_settings,
    )


def search_by_likelihood(
    trail: SearchPath, maximal: FittedModel, rule: Rule, refit: Callable[[Model], Any], progress: bool
) -> Pruning:
    """For a fit from `lmer` or `glmer`, the screen is the whole pruning."""
    remove_unidentified(trail)
    with single_threaded_blas():
        screen = (
            likelihood_screen(trail.model, trail.structure, maximal.precisions)
            if trail.structure.n_sds
            else None
        )
    if screen is not None:
        run_screen(trail, screen, rule, progress)
    elif trail.structure.n_sds:
        reason = "The model does not converge even without its correlations, so nothing can be tested."
        trail.note("slopes", "all group terms", "undecided", reason)
    fits: dict[str, Any] = {MAXIMAL: maximal}
    if trail.structure != trail.maximal:
        fits[FINAL] = refit(trail.writer.build(trail.structure))
    chosen = [*fits][-1]
    fixed = estimates_side_by_side(fits[MAXIMAL].fixef(), fits[chosen].fixef())
    remarks = [f"The {name} model did not converge." for name, fit in fits.items() if not fit.converged]
    remarks += ["The final model is singular: some of its variances are estimated as zero."] * fits[
        chosen
    ].is_singular
    told = description(rule, screen.name, None) if screen else "No terms were screened."
    method = Method(rule.name, "likelihood", trail.keep, 0, screen.n_fitted if screen else 0, 0, told)
    verdict = pruning_verdict(trail, fits, None, fixed, remarks)
    return Pruning(fits, chosen, tuple(trail.steps), fixed, None, verdict, method)


def _screen(trail: SearchPath, candidates: CandidateFits) -> Screen | None:
    """None if there is nothing to screen, or nothing sound to screen by."""
    model, base = trail.model, trail.structure
    size = sum(len(block.levels) * len(block.coefs) for block in model.blocks)
    if size > MOST_EFFECTS and not all(block.is_simple for block in model.blocks):
        reason = (
            f"With cov or mm(), at most {MOST_EFFECTS:,} group effects can be screened, and there are "
            f"{size:,}. Compare smaller models with loo()."
        )
        trail.note("slopes", "all group terms", "undecided", reason)
        candidates.sample([base])
        return None
    with single_threaded_blas():
        if base.n_sds and (screen := likelihood_screen(model, base)):
            return screen
        if base.n_sds and correlated_rows(model) and (screen := whitened_screen(model)):
            return screen
    candidates.sample([base])
    if not base.n_sds:
        return None
    if correlated_rows(model):
        reason = (
            "With correlated residuals, only a linear Gaussian model whose groups hold whole series can be "
            "screened. Compare smaller models with loo()."
        )
        trail.note("slopes", "all group terms", "undecided", reason)
        return None
    if trouble := candidates[base].trouble:
        reason = (
            f"This model is screened through its draws, and they cannot be trusted ({trouble}) even after a "
            "refit."
        )
        trail.note("slopes", "all group terms", "undecided", reason)
        return None
    with single_threaded_blas():
        return working_screen(model, candidates[base].posterior)


CRITERIA = {
    "loo": "Pareto-smoothed leave-one-out cross-validation (Vehtari et al., 2017)",
    "waic": "WAIC (Watanabe, 2010)",
    "kfold": "k-fold cross-validation on shared folds",
}


def estimates_side_by_side(maximal: pd.DataFrame, final: pd.DataFrame) -> pd.DataFrame:
    """From each fit's `fixef`. A coefficient that has no interval under either has not changed."""
    tables = {MAXIMAL: maximal, FINAL: final}
    before, after = (np.sign(table["Q2.5"]) + np.sign(table["Q97.5"]) for table in tables.values())
    columns = [table.add_suffix(f"_{name}") for name, table in tables.items()]
    return pd.concat(columns, axis=1).pipe(
        lambda table: table.assign(
            changed=(before - after).abs() > 0, width_change=wording.width_change(table)
        )
    )


def pruning_verdict(
    trail: SearchPath,
    fits: Mapping[str, Any],
    comparison: Comparison | None,
    fixed: pd.DataFrame,
    remarks: Sequence[str],
) -> str:
    """The finding in up to three sentences; and in a second paragraph, anything that qualifies it."""
    finding, caveats = [wording.removed(trail.maximal, trail.structure)], []
    if FINAL in fits:
        finding += [wording.predictions(comparison), wording.intervals(fixed, trail.names)]
        caveats += [wording.unreliable(comparison), *_losses(trail.model, fits[FINAL].estimated.model)]
    caveats += remarks
    if undecided := sum(step.outcome == "undecided" for step in trail.steps):
        caveats.append(f"{counted(undecided, 'step')} stayed undecided.")
    return "\n\n".join(filter(None, (" ".join(filter(None, each)) for each in (finding, caveats))))


def _losses(maximal: Model, final: Model) -> Iterator[str]:
    if lost := final.design.inherited_gaps:
        yield (
            f"The rows with missing values in {listing(lost)} stay out, though the final formula does not "
            "need them."
        )
    if idle := [prior for prior in maximal.specification.priors if prior not in final.specification.priors]:
        texts = joined(dict.fromkeys(prior.text for prior in idle))
        yield f"Some priors went with their parameters: {texts}."


def description(rule: Rule, screen: str, confirmed: str | None) -> str:
    """Two paragraphs: the screen, and the confirmation. A likelihood fit has only the first."""
    is_uniform = rule.uncentred_correlation == rule.correlation
    uncentred = "" if is_uniform else f" (p < {rule.uncentred_correlation:g} for uncentred slopes)"
    held, second = (
        ("terms and coding", "") if confirmed is None else ("terms, coding and priors", f"\n\n{confirmed}")
    )
    return (
        "We reduced the group-level structure by backward selection (Bates et al., 2015; Matuschek et al., "
        f"2017), with the same rows, population-level {held} throughout. Any term that the "
        "design could not identify was removed first. We then tested the correlations, the SDs (highest "
        "order first), and again the correlations among the remaining effects, by likelihood-ratio tests on "
        f"the {screen}, with p-values for SDs corrected for the boundary (Stram & Lee, 1994). Under "
        f"brmspy's {rule.name} rule, an SD stayed if p < {rule.sd:g} (or p < {rule.correlated_sd:g} together "
        f"with its correlation with the intercept), and correlations stayed if p < {rule.correlation:g}"
        f"{uncentred}, corrected for the number of pairs tried.{second}"
    )


def _confirmed(confirmation: Confirmation, criterion: str) -> Iterator[str]:
    """Only what was in fact sampled and compared."""
    if not confirmation.compared:
        yield "These tests removed nothing, so there was no reduced model to confirm."
        return
    test = (
        f" by {CRITERIA[criterion]}, to be rejected if its expected log predictive density (elpd) was "
        f"lower by more than both {SMALL_DIFFERENCE:g} and {CLEAR_ERRORS:g} standard errors"
    )
    for position, (name, references) in enumerate(confirmation.compared.items()):
        subject = f"It was not taken, so the model with the {name}" if position else "The reduced model"
        if references:
            yield f"{subject} was sampled by MCMC and compared with the {wording.models(references)}{test}."
            test = " in the same way"
        else:
            yield f"{subject} was sampled by MCMC, but poor sampling prevented any comparison."
    base = confirmation.names[confirmation.base]
    if confirmation.trail.structure == confirmation.base:
        yield f"No reduced model was confirmed, so the {base} model stood."
    elif base not in references:
        yield f"The {base} model sampled badly, so the removals rest on the likelihood-ratio tests."
