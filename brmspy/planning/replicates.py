"""Many simulated studies: in batches, on every core or any executor, and resumed after a kill."""

from __future__ import annotations

import secrets
import time
import warnings
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from brmspy.arrays import FloatArray
from brmspy.backends.settings import FitSettings, available_cores
from brmspy.display import counted
from brmspy.errors import BrmspyError, BrmspyWarning
from brmspy.fitting import run_jobs
from brmspy.fitting.blas import single_threaded_blas
from brmspy.fitting.jobs import run_on
from brmspy.planning.designs import count_of
from brmspy.storage import Checkpoint

WORTH_PROCESSES = 3.0
"""Seconds of work. Starting the processes takes about one."""
SAVING_SECONDS = 2.0
FAILURES = (BrmspyError, np.linalg.LinAlgError)


class Trial(ABC):
    """One kind of simulated study. A replicate's outcome follows from its number alone."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Of an outcome."""

    @property
    @abstractmethod
    def batch_size(self) -> int: ...

    @abstractmethod
    def outcome(self, number: int) -> FloatArray: ...

    def outcomes(self, numbers: range) -> list[FloatArray | str]:
        """Text says why a replicate failed."""
        return [attempted(partial(self.outcome, number)) for number in numbers]


def attempted(compute: Callable[[], FloatArray]) -> FloatArray | str:
    try:
        return compute()
    except FAILURES as error:
        return str(error) or type(error).__name__


class Outcomes(NamedTuple):
    values: FloatArray
    """Replicates x the trial's shape; NaN where one failed."""
    failures: Mapping[int, str]


@dataclass(frozen=True)
class Schedule:
    n: int
    seed: int | None
    cores: int | None
    executor: Executor | None
    progress: bool

    def __post_init__(self) -> None:
        checked = FitSettings(seed=self.seed, cores=self.cores, progress=self.progress)
        vars(self).update(n=count_of("n", self.n), seed=checked.seed, cores=checked.cores)

    def seed_for(self, checkpoint: Checkpoint) -> int:
        """An interrupted run keeps the seed that it drew."""
        if self.seed is not None:
            return self.seed
        return int(checkpoint.earlier["seed"]) if checkpoint.earlier else secrets.randbelow(2**31)

    def run(self, trials: Sequence[Trial], seed: int, checkpoint: Checkpoint) -> list[Outcomes]:
        # Batches go round the trials, so that the first tells what the others cost.
        batches = {
            f"Batch {start // trial.batch_size + 1} of scenario {place + 1}": (place, start)
            for place, trial in enumerate(trials)
            for start in range(0, self.n, trial.batch_size)
        }
        done: dict[str, Any] = dict(checkpoint.earlier["batches"]) if checkpoint.earlier else {}
        jobs: dict[str, Callable[[], Any]] = {
            label: partial(_batch, trials[place], range(start, min(start + trials[place].batch_size, self.n)))
            for label, (place, start) in batches.items()
            if label not in done
        }
        saved = time.monotonic()

        def keep(label: str, batch: Any) -> None:
            nonlocal saved
            done[label] = batch
            if time.monotonic() - saved > SAVING_SECONDS:
                checkpoint.save({"seed": seed, "batches": done})
                saved = time.monotonic()

        try:
            with warnings.catch_warnings():  # Threads would leave their own filters behind.
                self._run_jobs(jobs, keep)
        except BaseException:
            checkpoint.save({"seed": seed, "batches": done})
            raise
        found = [Outcomes(np.empty((self.n, *trial.shape)), {}) for trial in trials]
        for label, (place, start) in batches.items():
            values, failures = done[label]
            found[place].values[start : start + len(values)] = values
            found[place].failures.update(failures)  # type: ignore[attr-defined]
        if all(len(each.failures) == self.n for each in found):
            raise BrmspyError(
                f"Every simulated study failed. The first did so because: {found[0].failures[0]}"
            )
        return found

    def _run_jobs(self, jobs: dict[str, Callable[[], Any]], keep: Callable[[str, Any], None]) -> None:
        """Python's own share of a replicate is large, so threads would wait for each other."""
        executor, cores, threads = self.executor, self.cores or available_cores(), 1
        if executor is None and jobs:
            label, started = next(iter(jobs)), time.monotonic()
            keep(label, jobs.pop(label)())
            if cores > 1 and (time.monotonic() - started) * len(jobs) > WORTH_PROCESSES:
                from loky import get_reusable_executor  # Unlike multiprocessing, it needs no `if __name__`.

                workers, here, threads = get_reusable_executor(cores - 1), Lock(), cores
                jobs = {label: partial(_here_or_there, job, here, workers) for label, job in jobs.items()}
        if jobs:
            run_jobs(jobs, executor, self.progress and "Simulating", keep, threads)


def _here_or_there(job: Callable[[], Any], here: Lock, workers: Executor) -> Any:
    """This process takes one core's share, and so is busy while the others start."""
    if not here.acquire(blocking=False):
        return run_on(workers, job)
    try:
        return job()
    finally:
        here.release()


def _batch(trial: Trial, numbers: range) -> tuple[FloatArray, dict[int, str]]:
    with single_threaded_blas(), warnings.catch_warnings(action="ignore", category=BrmspyWarning):
        found = trial.outcomes(numbers)
    values = [np.full(trial.shape, np.nan) if isinstance(each, str) else each for each in found]
    return np.array(values), {
        k: each for k, each in zip(numbers, found, strict=True) if isinstance(each, str)
    }


def rate_limits(count: Any, total: Any) -> tuple[Any, Any]:
    """The 95% Monte Carlo interval of a rate, by Wilson's score method."""
    z = special.ndtri(0.975)
    centre, reach = count + z**2 / 2, z * np.sqrt(count * (total - count) / total + z**2 / 4)
    return np.clip((centre - reach) / (total + z**2), 0, 1), np.clip((centre + reach) / (total + z**2), 0, 1)


def failure_note(reasons: Sequence[str], total: int, treatment: str) -> str:
    if not reasons:
        return ""
    ((commonest, _),) = Counter(reasons).most_common(1)
    return (
        f"{len(reasons):,} of {counted(total, 'fit')} failed, and {treatment}. Each is in .failures; the "
        f"commonest reason is: {commonest}"
    )
