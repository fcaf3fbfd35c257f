"""The whole pruning: the design, the screen, and the confirmation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from brmspy.backends.progress import ProgressBar
from brmspy.criteria import compare
from brmspy.fitting.blas import single_threaded_blas
from brmspy.pruning.candidates import Candidate, Candidates
from brmspy.pruning.confirmation import Confirmation
from brmspy.pruning.record import MAXIMAL, Method, Pruning
from brmspy.pruning.rules import Rule
from brmspy.pruning.screening.correlations import remove_correlations, retry_correlations
from brmspy.pruning.screening.screen import Screen, likelihood_screen, working_screen
from brmspy.pruning.screening.slopes import remove_sds, remove_unidentified
from brmspy.pruning.summary import description, side_by_side, verdict
from brmspy.pruning.trail import Trail


def run_screen(trail: Trail, screen: Screen, rule: Rule, progress: bool = False) -> None:
    expected = len(trail.terms) + 3 * len(trail.model.blocks)
    with single_threaded_blas(), ProgressBar("Pruning: screening", expected, progress) as bar:
        trail.on_step = lambda count: bar.show(min(count, expected))
        remove_correlations(trail, screen.as_coded, rule)
        links = remove_sds(trail, screen.centred, rule)
        retry_correlations(trail, screen.as_coded, rule, links)
    trail.on_step = lambda count: None


def search(
    trail: Trail, candidates: Candidates, rule: Rule, criterion: str, as_fit: Callable[[Candidate], Any]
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
    fixed = side_by_side(sampled[MAXIMAL].posterior, sampled[chosen].posterior)
    assert candidates.settings.seed is not None
    return Pruning(
        fits=fits,
        chosen=chosen,
        path=tuple(trail.steps),
        fixed=fixed,
        comparison=comparison,
        verdict=verdict(trail, sampled, comparison, fixed),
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


def _screen(trail: Trail, candidates: Candidates) -> Screen | None:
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
