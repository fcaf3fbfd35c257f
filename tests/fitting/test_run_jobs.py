import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from threading import Barrier

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from brmspy.backends import FitSettings, get_backend
from brmspy.errors import BrmspyError, BrmspyWarning
from brmspy.fitting import JobError, derive_seed, run_jobs
from brmspy.fitting.blas import single_threaded_blas
from brmspy.fitting.jobs import within_job
from tests.backends.programs import sample
from tests.processes import wait_until


def draws_of(fold):
    return sample(get_backend(), seed=derive_seed(1, "y ~ x", fold)).variables["mu"]


def attempt(log, failures=0, die_outside=None):
    """Counts its runs in a file, which every process can see."""
    with log.open("a") as file:
        file.write("x")
    if len(log.read_text()) <= failures:
        if die_outside not in (None, os.getpid()):
            os._exit(1)
        raise MemoryError("no room")
    return len(log.read_text())


def process_pool():
    return ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("spawn"))


@pytest.fixture(scope="module")
def dask_client(tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with (
        distributed.LocalCluster(local_directory=str(tmp_path_factory.mktemp("dask")), **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module", params=["default", "threads", "processes", "dask executor", "dask client"])
def executor(request):
    if request.param == "default":
        yield None
    elif request.param.startswith("dask"):
        client = request.getfixturevalue("dask_client")
        yield client if request.param == "dask client" else client.get_executor()
    else:
        with ThreadPoolExecutor(3) if request.param == "threads" else process_pool() as pool:
            yield pool


def test_results_do_not_depend_on_the_executor(executor):
    seen = []
    jobs = {fold: partial(draws_of, fold) for fold in (3, 1, 2)}
    results = run_jobs(jobs, executor, on_result=lambda label, _: seen.append(label))
    assert (list(results), sorted(seen)) == ([3, 1, 2], [1, 2, 3])
    for fold, draws in results.items():
        np.testing.assert_array_equal(draws, draws_of(fold))


def test_only_the_failed_job_is_run_again(executor, tmp_path):
    jobs = {name: partial(attempt, tmp_path / name, failures) for name, failures in {"a": 1, "b": 0}.items()}
    assert run_jobs(jobs, executor) == {"a": 2, "b": 1}


def test_a_job_that_fails_twice_is_named_and_the_others_are_kept(executor, tmp_path):
    jobs = {f"fold {fold}": partial(attempt, tmp_path / str(fold), 9 * (fold == 2)) for fold in (1, 2, 3)}
    with pytest.raises(JobError, match="fold 2 failed.*2 of 3 jobs finished. MemoryError: no room") as raised:
        run_jobs(jobs, executor)
    assert raised.value.results == {"fold 1": 1, "fold 3": 1}
    assert (tmp_path / "2").read_text() == "xx"


def test_a_dead_process_loses_no_job(tmp_path):
    jobs = {"fatal": partial(attempt, tmp_path / "log", 1, os.getpid()), "other": partial(int, "7")}
    with process_pool() as pool:
        for _ in ("the pool breaks", "it is still broken"):
            with pytest.warns(BrmspyWarning, match="A worker died.*fatal"):
                assert run_jobs(jobs, pool)["other"] == 7
    assert (tmp_path / "log").read_text() == "xxx"


def test_a_dead_dask_worker_loses_no_job(dask_client, tmp_path):
    jobs = {"fatal": partial(attempt, tmp_path / "log", 1, os.getpid()), "other": partial(int, "7")}
    assert run_jobs(jobs, dask_client) == {"fatal": 2, "other": 7}


@pytest.mark.parametrize("executor_text", ["None", "ProcessPoolExecutor(1)"])
def test_a_script_needs_no_main_guard(tmp_path, executor_text):
    script = tmp_path / "script.py"
    script.write_text(
        "import multiprocessing\n"
        "from concurrent.futures import ProcessPoolExecutor\n"
        "from brmspy.fitting import run_jobs\n"
        "multiprocessing.set_start_method('spawn', force=True)\n"
        f"print(run_jobs({{'a': int}}, {executor_text}))\n"
    )
    finished = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert finished.stdout == "{'a': 0}\n"
    assert ("A worker died" in finished.stderr) == (executor_text != "None")


def test_an_interrupt_cancels_the_jobs_not_yet_started():
    from brmspy.backends.interrupts import stop_request

    def interrupt(*_):
        raise KeyboardInterrupt

    def job(number):
        started.append(number)
        wait_until(lambda: number == 0 or stop_request.get().is_set())

    started = []
    with pytest.raises(KeyboardInterrupt):
        run_jobs({number: partial(job, number) for number in range(9)}, on_result=interrupt, cores=1)
    assert started in ([0], [0, 1])


def test_jobs_run_together_within_their_cores_and_show_no_bars_of_their_own(monkeypatch):
    def job():
        together.wait(timeout=120)
        return within_job(FitSettings(seed=1, cores=4).for_sampler(100, 0.8))

    together = Barrier(2)
    monkeypatch.setattr("brmspy.fitting.jobs.available_cores", lambda: 16)
    samplers = run_jobs({1: job, 2: job}, cores=4).values()
    assert {(sampler.cores, sampler.progress) for sampler in samplers} == {(2, False)}


def test_something_that_is_no_executor_is_refused():
    with pytest.raises(BrmspyError, match="ProcessPoolExecutor"):
        run_jobs({"a": int}, executor=4)


def test_derived_seeds_depend_on_every_label_and_on_nothing_else():
    parts = [(1, "y ~ x", 1), (2, "y ~ x", 1), (1, "y ~ z", 1), (1, "y ~ x", 2), (1, "y ~ x1"), (1,)]
    seeds = {derive_seed(*part) for part in parts}
    assert len(seeds) == len(parts)
    assert all(0 <= seed < 2**31 for seed in seeds)
    assert derive_seed(np.int64(1), "y ~ x", np.int32(2)) == derive_seed(1, "y ~ x", 2)


def test_blas_is_restored_when_the_last_of_overlapping_fits_ends():
    def threads():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with threadpool_limits(2):
        first, second = single_threaded_blas(), single_threaded_blas()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert threads() == {1}
        second.__exit__(None, None, None)
        assert threads() == {2}
