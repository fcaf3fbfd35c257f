"""Fit the model without some rows, and score them: for k-fold, and for LOO where Pareto k is high."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from brmspy.arrays import BoolArray, FloatArray, IntArray, by_member, distinct_rows
from brmspy.backends import FitSettings
from brmspy.criteria.groupings import members_of
from brmspy.criteria.integration import Integrator, require_few_effects
from brmspy.criteria.left_out import LeftOut
from brmspy.criteria.pointwise import row_chunks
from brmspy.criteria.psis import log_mean
from brmspy.criteria.scored import Scored, formula_of
from brmspy.design.latent import Latent
from brmspy.errors import BrmspyError, BrmspyWarning, warn
from brmspy.families import expected_value
from brmspy.fitting import derive_seed, refit_model, run_jobs, was_easy
from brmspy.model import (
    Model,
    check_model,
    design_cells,
    dpar_values,
    identical_rows,
    outcome,
    take_observations,
    take_rows,
)
from brmspy.model.conditioning import Conditioner, without_rows
from brmspy.model.imputation import with_new_rows
from brmspy.model.latent import refuse_views, with_variables
from brmspy.model.series import correlated_rows
from brmspy.model.term_blocks import as_term_blocks, with_term_blocks
from brmspy.posterior import Posterior
from brmspy.storage import storable


@dataclass(frozen=True, eq=False)
class HeldOut:
    units: IntArray
    """Positions among the rows or groups that are scored."""
    rows: IntArray
    groups: Sequence[IntArray] = ()
    """The rows of each unit, where units are groups."""

    def kept(self, model: Model) -> IntArray:
        return np.delete(np.arange(model.n_rows), self.rows)

    def unseen(self, model: Model) -> list[BoolArray]:
        """In each block, the levels that are left with no row."""
        kept = self.kept(model)
        return [
            np.bincount(block.index[kept].ravel(), minlength=len(block.levels)) == 0 for block in model.blocks
        ]


def hold_out(scored: Scored, units: Mapping[str, IntArray]) -> dict[str, HeldOut]:
    if scored.grouping is None:
        return {label: HeldOut(rows, rows) for label, rows in units.items()}
    members = scored.grouping.members()
    groups = {label: [members[unit] for unit in some] for label, some in units.items()}
    return {label: HeldOut(units[label], np.concatenate(rows), rows) for label, rows in groups.items()}


def score_held_out(
    model: Model, posterior: Posterior, held_out: HeldOut, response: int | None
) -> tuple[FloatArray, tuple[FloatArray, ...]]:
    """Each unit's elpd and its Monte Carlo variance; and each response's expected values."""
    if correlated_rows(model) and not held_out.groups:
        return _score_in_series(model, posterior, held_out.rows)
    grouped, draws = as_term_blocks(model, posterior.draws)
    tested, unseen = take_rows(model, held_out.rows), held_out.unseen(grouped)
    kinds = identical_rows(tested, design_cells(tested))
    distinct = held_out.rows[kinds.first]
    integrate = Integrator(grouped, draws, unseen, posterior.sampler.seed)
    if held_out.groups:
        estimates = (integrate(rows, response).estimate[None] for rows in held_out.groups)
        scores = np.hstack([_log_mean(each, posterior) for each in estimates])
    else:
        scores = np.empty((2, kinds.size))
        for places in _batches(grouped, distinct, unseen, posterior.n_draws):
            scores[:, places] = _log_mean(integrate.one_by_one(distinct[places], response), posterior)
        scores = scores[:, kinds.of_row]
    means = (_expected(model, posterior, distinct, k)[kinds.of_row] for k in range(len(model.responses)))
    return scores, tuple(means)


def _score_in_series(
    model: Model, refit: Posterior, rows: IntArray
) -> tuple[FloatArray, tuple[FloatArray, ...]]:
    """Each row given the fitted ones: the mean over draws of the other held-out rows."""
    given = Conditioner(model, refit.draws, seed=refit.sampler.seed, leaves_out=True, held_out=rows)
    scores, means, order = [], [], np.argsort(rows)
    for some in (rows[order[part]] for part in row_chunks(len(rows), refit.n_draws)):
        scores.append(_log_mean(np.ascontiguousarray(given.given_others(some).T), refit))
        if "prediction" in dict(model.responses[0].family.distribution.meaningless):
            means.append(np.full(len(some), np.nan))
        else:
            means.append(
                expected_value(*given.shifted(outcome(model, refit.draws, 0, some), some)[1:]).mean(axis=0)
            )
    return np.hstack(scores)[:, order.argsort()], (np.concatenate(means)[order.argsort()],)


def _batches(model: Model, rows: IntArray, unseen: Sequence[BoolArray], n_draws: int) -> Iterator[IntArray]:
    """Places among `rows`, a few at a time that have the same new levels."""
    new_levels = (
        np.where(is_new[index[rows]], index[rows], -1)
        for is_new, block in zip(unseen, model.blocks, strict=True)
        for index, _ in by_member(block)
    )
    for places in members_of(distinct_rows(new_levels, len(rows)).of_row):
        yield from (places[some] for some in row_chunks(len(places), n_draws))


def _log_mean(values: FloatArray, posterior: Posterior) -> FloatArray:
    return np.array(log_mean(np.fmax(values, -np.inf), posterior.n_chains))  # fmax drops NaN.


def _expected(model: Model, posterior: Posterior, rows: IntArray, position: int) -> FloatArray:
    """A level that was held out has no rows, so its draws are those of a new level."""
    response, means, rng = model.responses[position], [], np.random.default_rng(posterior.sampler.seed)
    if "prediction" in dict(response.family.distribution.meaningless):
        return np.full(len(rows), np.nan)
    for some in row_chunks(len(rows), posterior.n_draws):
        drawn = with_new_rows(model, posterior.draws, rows[some], [position], None, rng)
        values = dpar_values(*drawn, position, rows[some])
        observations = take_observations(response.observations, rows[some])
        means.append(expected_value(response.family, observations, values).mean(axis=0))
    return np.concatenate(means)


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


T = TypeVar("T")
Scorer = Callable[[Model, Posterior, HeldOut, tuple[str, ...]], T]
"""Of the whole model, the refit, what that lacks, and its problems. It runs in the refit's process."""


def score_fold(
    response: int | None, model: Model, refit: Posterior, held_out: HeldOut, problems: tuple[str, ...]
) -> Refit:
    (elpd, variance), expected = score_held_out(model, refit, held_out, response)
    return Refit(elpd, variance, expected, problems)


def refit_all(
    posterior: Posterior,
    held_out: Mapping[str, HeldOut],
    score: Scorer[T],
    seed: int,
    executor: Executor | None = None,
    on_result: Callable[[str, T], None] | None = None,
    are_rows: bool = False,
) -> dict[str, T]:
    """The keys name the refits in messages, and set their seeds. A row's seed comes from its position."""
    model, settings = _without_functions(posterior.model), posterior.refit_settings()
    is_easy = was_easy(posterior)
    jobs = {
        label: partial(
            _refit,
            model,
            # A refit starts from the pilot of its own rows.
            replace(
                settings,
                seed=derive_seed(seed, formula_of(model), int(each.rows[0]) if are_rows else label),
                init=None,
            ),
            is_easy,
            each,
            score,
        )
        for label, each in held_out.items()
    }
    progress = settings.progress and "Refitting"
    return run_jobs(jobs, executor, progress, on_result, settings.cores) if jobs else {}


def check_refits(model: Model, held_out: Mapping[str, HeldOut]) -> None:
    """Before any sampling: raise or warn about what the remaining rows cannot estimate."""
    known, found = set(_faults(model)), dict[str, list[str]]()
    for label, each in held_out.items():
        for message in set(faults_of_refit(model, label, each)) - known:
            found.setdefault(message, []).append(label)
    for message, labels in sorted(found.items()):
        warn(f"Without {_named(labels)}: {message}")


def faults_of_refit(model: Model, label: str, held_out: HeldOut) -> list[str]:
    """What the refit would warn of. Raises if it cannot be made."""
    refuse_views(model, "A refit", "Use loo() with more draws, or waic().")
    grouped = with_term_blocks(model)
    require_few_effects(grouped, held_out.groups, held_out.unseen(grouped))
    try:
        return _faults(take_rows(model, held_out.kept(model)))
    except BrmspyError as error:
        raise BrmspyError(f"The model cannot be fitted without {label}. {error}") from None


def refit_problems(
    refits: Mapping[str, Refit | LeftOut], noisy_variance: float = NOISY_VARIANCE
) -> tuple[str, ...]:
    problems = []
    if troubled := [label for label, each in refits.items() if each.problems]:
        first = " ".join(refits[troubled[0]].problems)
        problems.append(
            f"The sampler had trouble in {len(troubled)} of {len(refits)} refits, those without "
            f"{_named(troubled)}. In the first: {first}"
        )
    if noisy := [label for label, each in refits.items() if not np.all(each.variance < noisy_variance)]:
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


def _refit(model: Model, settings: FitSettings, is_easy: bool, held_out: HeldOut, score: Scorer[T]) -> T:
    refit, problems = refit_model(
        with_variables(without_rows(model, held_out.rows), Latent.numbered), settings, is_easy
    )
    return score(model, refit, held_out, tuple(problems))
