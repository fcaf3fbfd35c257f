"""Fit the model without some rows, and score them. K-fold and the mending of LOO both do this."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.backends import FitSettings
from brmspy.criteria.new_levels.integration import require_few_effects
from brmspy.criteria.refitting.scoring import HeldOut, score_held_out
from brmspy.criteria.scored import formula_of
from brmspy.errors import BrmspyError, BrmspyWarning, warn
from brmspy.fitting import derive_seed, refit_model, run_jobs, was_easy
from brmspy.model import (
    Model,
    check_model,
    take_rows,
)
from brmspy.posterior import Posterior
from brmspy.storage import storable

# A score this noisy rests on about ten draws, and its own error is then underestimated.
NOISY_VARIANCE = 0.1


@storable("refit_score")
@dataclass(frozen=True, eq=False)
class Refit:
    elpd: FloatArray
    variance: FloatArray
    """Monte Carlo variance, one a unit."""
    expected: tuple[FloatArray, ...]
    """For each response, the held-out rows' expected values or category probabilities."""
    problems: tuple[str, ...]


def refit_all(
    posterior: Posterior,
    held_out: Mapping[str, HeldOut],
    response: int | None,
    seed: int,
    executor: Executor | None = None,
    on_result: Callable[[str, Refit], None] | None = None,
) -> dict[str, Refit]:
    """The keys name the refits in messages, and set their seeds."""
    model, settings = _without_functions(posterior.model), posterior.refit_settings()
    is_easy = was_easy(posterior)
    jobs = {
        label: partial(
            _refit,
            model,
            # A refit starts from the pilot of its own rows.
            replace(settings, seed=derive_seed(seed, formula_of(model), label), init=None),
            is_easy,
            each,
            response,
        )
        for label, each in held_out.items()
    }
    progress = settings.progress and "Refitting"
    return run_jobs(jobs, executor, progress, on_result, settings.cores) if jobs else {}


def check_refits(model: Model, held_out: Mapping[str, HeldOut]) -> None:
    """Before any sampling: raise or warn about what the remaining rows cannot estimate."""
    known, found = set(_faults(model)), dict[str, list[str]]()
    for label, each in held_out.items():
        require_few_effects(model, each.groups, each.unseen(model))
        try:
            messages = _faults(take_rows(model, each.kept(model)))
        except BrmspyError as error:
            raise BrmspyError(f"The model cannot be fitted without {label}. {error}") from None
        for message in set(messages) - known:
            found.setdefault(message, []).append(label)
    for message, labels in sorted(found.items()):
        warn(f"Without {_named(labels)}: {message}")


def refit_problems(refits: Mapping[str, Refit]) -> tuple[str, ...]:
    problems = []
    if troubled := [label for label, each in refits.items() if each.problems]:
        first = " ".join(refits[troubled[0]].problems)
        problems.append(
            f"The sampler had trouble in {len(troubled)} of {len(refits)} refits, those without "
            f"{_named(troubled)}. In the first: {first}"
        )
    if noisy := [label for label, each in refits.items() if not np.all(each.variance < NOISY_VARIANCE)]:
        problems.append(
            f"Some scores in {_named(noisy)} rest on very few draws, because the rest of the data make "
            "those observations very unlikely. They are noisy and probably too low: look for outliers, or "
            "fit with more draws."
        )
    return tuple(problems)


def _named(labels: Sequence[str]) -> str:
    return ", ".join([*labels[:5], *["..."] * (len(labels) > 5)])


def _faults(model: Model) -> list[str]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check_model(model)
    return [str(each.message) for each in caught if issubclass(each.category, BrmspyWarning)]


def _without_functions(model: Model) -> Model:
    """The user's functions have done their work, and a lambda could not go to another process."""
    specification = replace(model.specification, functions={})
    return replace(model, specification=specification, design=replace(model.design, functions={}))


def _refit(
    model: Model, settings: FitSettings, is_easy: bool, held_out: HeldOut, response: int | None
) -> Refit:
    posterior, problems = refit_model(take_rows(model, held_out.kept(model)), settings, is_easy)
    (elpd, variance), expected = score_held_out(model, posterior, held_out, response)
    return Refit(elpd, variance, expected, tuple(problems))
