import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

import brmspy as bp
from brmspy.backends import StartError, get_backend
from brmspy.errors import BrmspyError
from brmspy.fitting import FitSettings, derive_seed, fit_model, run_jobs, sample_model
from brmspy.model import build_model, specify
from tests.monte_carlo import assert_same_posterior
from tests.processes import python_process

SHORT = FitSettings(chains=2, iter=300, seed=1)


def make_model(formula):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.repeat(np.arange(12), 10), "x": rng.normal(size=120)})
    data["y"] = 1 + 2 * data.x + rng.normal(size=12)[data.g] + rng.normal(size=120)
    return build_model(specify(formula), data)


@pytest.fixture(scope="module")
def model():
    return make_model("y ~ x + (1 | g)")


def slopes(posterior):
    return posterior.draws["b_mu"][:, 1]


def test_a_default_fit_records_what_is_needed_to_repeat_it(model):
    posterior = fit_model(model, FitSettings())
    assert posterior.statistics["lp__"].shape == (4, 1000)
    assert (posterior.engine, posterior.settings.backend, posterior.settings.iter) == (
        "embedded",
        "embedded",
        None,
    )
    recorded = FitSettings(**json.loads(json.dumps(posterior.settings.to_dict())))
    np.testing.assert_array_equal(slopes(fit_model(model, recorded)), slopes(posterior))


def test_fits_are_the_same_alone_on_threads_and_in_processes(model):
    jobs = {k: partial(fit_model, model, replace(SHORT, seed=derive_seed(1, "fold", k))) for k in (1, 2)}
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        for executor in (None, pool):
            for k, posterior in run_jobs(jobs, executor).items():
                np.testing.assert_array_equal(slopes(posterior), slopes(jobs[k]()))


def test_the_parameters_block_gives_back_the_samplers_log_density(model):
    (sample,) = sample_model(model, SHORT).runs
    variables = sample.draws.variables
    kept = [variables[name] for name in sample.program.parameters if name in variables]
    points = np.hstack([values.reshape(SHORT.chains * 150, -1) for values in kept])
    densities = get_backend().evaluate(sample.program.code, sample.program.data, points)
    np.testing.assert_allclose(densities, sample.draws.statistics["lp__"].ravel(), rtol=1e-9)


ON_ANOTHER_THREAD = """
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from brmspy.backends import get_backend
from brmspy.fitting import FitSettings, sample_model
from tests.fitting.test_fit_model import make_model

def run(**changes):
    settings = FitSettings(seed=1, iter=100, **changes)
    (sample,) = sample_model(make_model("y ~ x + (1 + x | g)"), settings).runs
    centre = np.zeros((1, sample.program.dimensions))
    assert np.isfinite(get_backend().evaluate(sample.program.code, sample.program.data, centre))
    return sample.draws.statistics["lp__"]

for init in (None, "random"):
    expected = run(chains=3, cores=3, init=init)
    with ThreadPoolExecutor(1) as thread:
        assert np.array_equal(thread.submit(run, chains=3, cores=1, init=init).result(), expected)
        assert np.array_equal(thread.submit(run, chains=1, init=init).result(), expected[:1])
"""


def test_one_chain_or_core_gives_the_same_draws_on_any_thread():
    # In a process of its own, because a thread without an autodiff tape crashes it.
    with python_process(ON_ANOTHER_THREAD) as process:
        assert (process.communicate()[1], process.wait()) == ("", 0)


@pytest.mark.parametrize("init", [0, "0", 0.5, {"sigma": 3}, [{"sigma": 3}, {}]])
def test_every_kind_of_init_changes_the_start_but_not_the_posterior(model, init):
    default = slopes(fit_model(model, replace(SHORT, iter=1000, parameterization="plain")))
    draws = slopes(fit_model(model, replace(SHORT, iter=1000, parameterization="plain", init=init)))
    assert not np.array_equal(draws, default)
    assert_same_posterior(draws, default)


@pytest.mark.parametrize(
    ("init", "message"),
    [
        ({"sigmaa": 1}, "Did you mean 'sigma'"),
        ({"sigma": [1, 2]}, r"shape \(2,\)"),
        ({"sigma": -1}, "could not start"),
    ],
)
def test_a_bad_init_names_the_mend(model, init, message):
    with pytest.raises(BrmspyError, match=message):
        fit_model(model, replace(SHORT, init=init, parameterization="plain"))


def test_the_textbook_program_starts_as_brms_does_unless_that_is_impossible(model):
    plain = replace(SHORT, parameterization="plain")
    np.testing.assert_array_equal(
        *(slopes(fit_model(model, replace(plain, init=init))) for init in (None, "random"))
    )

    frame = pd.DataFrame({"x": np.linspace(0, 1, 30), "y": np.arange(30) + 70, "exposure": -500})
    counts = build_model(specify("y ~ x + offset(exposure)", bp.poisson(link="identity")), frame)
    with pytest.raises(StartError):
        fit_model(counts, replace(plain, init="random"))
    assert 10 < slopes(fit_model(counts, plain)).mean() < 50


def test_chains_start_at_random_if_our_own_start_fails_but_never_instead_of_the_users(model, monkeypatch):
    from brmspy.stan import Program

    def impossible(program, rng, chains):
        return [
            {name: np.full(np.shape(value), 1e200) for name, value in start.items()}
            for start in usual(program, rng, chains)
        ]

    usual = Program.initial_values
    monkeypatch.setattr("brmspy.fitting.starts._nearer", lambda *_: ())
    monkeypatch.setattr(Program, "initial_values", impossible)
    random = fit_model(model, replace(SHORT, init="random"))
    np.testing.assert_array_equal(slopes(fit_model(model, SHORT)), slopes(random))
    with pytest.raises(StartError):
        fit_model(model, replace(SHORT, init={}))
