"""Many fits at once, on threads or on any `concurrent.futures` executor."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field, replace
from threading import Event
from typing import Any, Generic, TypeVar
from uuid import uuid4

from brmspy.backends import SamplerSettings
from brmspy.backends.interrupts import POLL_SECONDS, raise_if_stopped, stop_request
from brmspy.backends.progress import ProgressBar
from brmspy.backends.settings import available_cores
from brmspy.errors import BrmspyError, warn

Label = TypeVar("Label", bound=Hashable)
Result = TypeVar("Result")

_job_cores: ContextVar[int | None] = ContextVar("job_cores", default=None)


class JobError(BrmspyError):
    """Some jobs failed twice. `results` holds the finished ones and `failures` the others' errors.

    Examples:
        >>> try:
        ...     fit.kfold(K=3)
        ... except bp.JobError as error:
        ...     print(error.failures)
    """

    results: Mapping[Any, Any]
    failures: Mapping[Any, BaseException]


def run_jobs(
    jobs: Mapping[Label, Callable[[], Result]],
    executor: Executor | None = None,
    progress: bool | str = True,
    on_result: Callable[[Label, Result], None] | None = None,
    cores: int | None = None,
) -> dict[Label, Result]:
    """Run every job, and return the results under the same labels, in the same order.

    A job takes no arguments and, for other processes, pickles: `partial(fit_model, model, settings)`.
    Its label names it in errors. `progress` may be the bar's caption. `on_result` is called in this
    thread as each job ends. A failed job is run again alone once the others have ended.
    """
    caption = progress if isinstance(progress, str) else "Fitting"
    available = _job_cores.get() or available_cores()
    budget = cores or available
    workers = max(1, min(budget, len(jobs)))
    # With the whole machine to use, a job that outlasts the others should get every core.
    share = budget // workers if budget < available_cores() else budget
    with ExitStack() as stack:
        bar = stack.enter_context(ProgressBar(caption, len(jobs), bool(progress) and not _job_cores.get()))
        threads = stack.enter_context(ThreadPoolExecutor(workers))
        chosen = threads if executor is None else _as_executor(executor)
        batch = _Batch(jobs, on_result, bar, share if executor is None else cores)
        batch.run(chosen, jobs)
        batch.retry(chosen, threads)
    return batch.outcome()


def run_on(executor: Executor, job: Callable[[], Result]) -> Result:
    """From within a job, hand its work on to one core of another process."""
    future = executor.submit(_attempt, job, 1, None, "")
    while wait([future], POLL_SECONDS).not_done:
        raise_if_stopped()
    return future.result()


def within_job(sampler: SamplerSettings) -> SamplerSettings:
    """A fit inside a job shows no bar of its own, and keeps to the job's share of the cores."""
    cores = _job_cores.get()
    return sampler if cores is None else replace(sampler, progress=False, cores=min(cores, sampler.cores))


def _as_executor(executor: Any) -> Executor:
    if hasattr(executor, "get_executor"):  # A Dask client.
        return executor.get_executor()
    if not hasattr(executor, "submit"):
        raise BrmspyError(
            "executor must be a concurrent.futures executor, such as ProcessPoolExecutor(), or a Dask "
            f"client, not {executor!r}."
        )
    return executor


def _attempt(job: Callable[[], Result], cores: int | None, stop: Event | None, _unique: str) -> Result:
    """Dask remembers a call's outcome by its arguments; `_unique` makes a retry run."""
    context = copy_context()
    context.run(_job_cores.set, cores or available_cores())
    context.run(stop_request.set, stop)
    return context.run(job)


@dataclass
class _Batch(Generic[Label, Result]):
    jobs: Mapping[Label, Callable[[], Result]]
    on_result: Callable[[Label, Result], None] | None
    bar: ProgressBar
    cores: int | None
    results: dict[Label, Result] = field(default_factory=dict)
    failures: dict[Label, BaseException] = field(default_factory=dict)

    def run(self, executor: Executor, labels: Iterable[Label]) -> None:
        stop = Event()
        shared_stop = stop if isinstance(executor, ThreadPoolExecutor) else None  # An event cannot pickle.
        pending: dict[Future[Result], Label] = {}
        try:
            for label in labels:
                try:
                    future = executor.submit(_attempt, self.jobs[label], self.cores, shared_stop, uuid4().hex)
                    pending[future] = label
                except BrokenExecutor as error:
                    self.failures[label] = error
            self._collect(pending)
        finally:
            for future in pending:
                future.cancel()
            stop.set()

    def _collect(self, pending: dict[Future[Result], Label]) -> None:
        while pending:
            wait(pending, POLL_SECONDS, FIRST_COMPLETED)
            # `wait` never reports a future that was cancelled before it ran.
            for future in [future for future in pending if future.done()]:
                self._record(pending.pop(future), future)
            raise_if_stopped()
            self.bar.show(len(self.results))

    def _record(self, label: Label, future: Future[Result]) -> None:
        try:
            result = future.result()
        except Exception as error:
            self.failures[label] = error
            return
        self.failures.pop(label, None)
        self.results[label] = result
        if self.on_result is not None:
            self.on_result(label, result)

    def retry(self, executor: Executor, threads: Executor) -> None:
        """Run each failed job alone, on our own threads if the executor has broken."""
        if lost := [label for label in self._failed() if isinstance(self.failures[label], BrokenExecutor)]:
            warn(
                f"A worker died, so these are run in this process instead: {', '.join(map(str, lost))}. "
                "Use fewer workers if memory ran out; a script that starts processes needs its code under "
                "`if __name__ == '__main__':`."
            )
            executor = threads
        for label in self._failed():
            self.run(executor, [label])

    def _failed(self) -> list[Label]:
        return [label for label in self.jobs if label in self.failures]

    def outcome(self) -> dict[Label, Result]:
        results = {label: self.results[label] for label in self.jobs if label in self.results}
        if not self.failures:
            return results
        first, *others = self._failed()
        cause = self.failures[first]
        reason = str(cause) if isinstance(cause, BrmspyError) else f"{type(cause).__name__}: {cause}"
        also = f" (and so did {', '.join(map(str, others))})" if others else ""
        error = JobError(
            f"{first} failed, also when run again alone{also}; {len(results)} of {len(self.jobs)} jobs "
            f"finished. {reason}"
        )
        error.results, error.failures = results, self.failures
        raise error from cause
