"""What the protocol promises, on both engines."""

import io
import signal
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from brmspy.backends import SamplingError, StartError, get_backend, progress
from brmspy.backends.native import NativeRun
from tests.backends.programs import CENTRE, CODE, DATA, SETTINGS, START, Y, sample
from tests.monte_carlo import assert_means, assert_sds
from tests.processes import is_alive, python_process, wait_until


@pytest.fixture(params=["embedded", pytest.param("cmdstan", marks=pytest.mark.cmdstan)])
def backend(request):
    engine = get_backend(request.param)
    sample(engine, chains=1, draws=1)  # Compiled before any test watches the output.
    return engine


def test_draws_follow_the_known_posterior_in_their_declared_shapes(backend):
    variables = sample(backend, ["mu", "rate", "table", "twice", "empty"], draws=2000).variables
    assert list(variables) == ["mu", "rate", "table", "twice"]
    assert variables["table"].shape == (2, 2000, 2, 2, 3)
    for name, mean in {"table": CENTRE, "mu": 3, "rate": 1.5}.items():
        assert_means(np.concatenate(variables[name]), mean)
    assert_sds(variables["mu"].ravel(), 1)
    np.testing.assert_allclose(variables["twice"], 2 * variables["mu"])


def test_a_small_spread_around_a_large_mean_keeps_its_digits(backend):
    variables = sample(backend, ["mu", "shifted"]).variables
    np.testing.assert_allclose(variables["shifted"] - 1e9, variables["mu"], atol=1e-5)


def test_the_seed_alone_decides_the_draws(backend):
    first = sample(backend, chains=3, cores=1).variables["mu"]
    np.testing.assert_array_equal(first, sample(backend, chains=3, cores=3).variables["mu"])
    assert not np.array_equal(first, sample(backend, chains=3, seed=2**32 - 1).variables["mu"])
    assert not np.array_equal(first[0], first[1])


def test_controls_reach_the_sampler(backend):
    shallow = sample(backend, max_treedepth=1, thin=3).statistics
    assert shallow["treedepth__"].shape == (2, 34)
    assert shallow["treedepth__"].max() == 1
    assert {"lp__", "divergent__", "energy__", "n_leapfrog__"} <= shallow.keys()
    step = {delta: sample(backend, adapt_delta=delta).statistics["stepsize__"] for delta in (0.6, 0.999)}
    assert step[0.999].max() < step[0.6].min()


def test_each_chain_starts_where_it_is_told(backend):
    # Steps of 1 overshoot at once from such a rate, so the chain stays put.
    starts = [START | {"rate": 1e6, "mu": mu} for mu in (-7.0, 9.0)]
    assert sample(backend, inits=starts, warmup=0, draws=1).variables["mu"].ravel().tolist() == [-7, 9]


@pytest.mark.parametrize("radius", [0.0, 2.0])
def test_chains_can_start_within_a_radius(backend, radius):
    assert_means(sample(backend, inits=radius, draws=1000).variables["mu"].ravel(), 3)


@pytest.mark.parametrize("radius", [0.0, 2.0])
def test_a_radius_gives_the_same_draws_on_any_number_of_cores(backend, radius):
    one, two = (sample(backend, inits=radius, chains=3, cores=cores).variables["mu"] for cores in (1, 2))
    np.testing.assert_array_equal(one, two)
    assert not np.array_equal(one[0], one[1])


@pytest.mark.parametrize("radius", [0.0, 2.0])
def test_the_decoy_of_a_lone_chain_never_samples(radius, monkeypatch):
    counted = set()
    monkeypatch.setattr(NativeRun, "_count", lambda run, chain, *_: counted.add(chain))
    monkeypatch.setattr(sys, "stderr", Terminal())
    sample(get_backend("embedded"), inits=radius, chains=1, progress=True)
    assert counted == {1}


def test_random_starts_avoid_impossible_points_and_say_why_if_all_are():
    code = """
        parameters { real x; }
        model { if (x < 1) reject("x is too low"); target += normal_lpdf(x | 5, 1); }
    """
    backend = get_backend("embedded")
    assert backend.sample(code, {}, 2.0, replace(SETTINGS, chains=8), ["x"]).variables["x"].min() >= 1
    with pytest.raises(StartError, match="x is too low"):
        backend.sample(code, {}, 0.5, SETTINGS, ["x"])


@pytest.mark.parametrize("bad", [{"mu": 1e13}, {"rate": -1.0}])
@pytest.mark.parametrize("cores", [1, 2])
def test_one_chain_that_cannot_start_fails_the_run_with_a_fix(backend, bad, cores):
    with pytest.raises(StartError, match=r"(?s)init=0.*(mu is absurd|Lower bounded)"):
        sample(backend, inits=[START, START | bad], cores=cores)


def test_data_that_stan_refuses_gives_its_reason(backend):
    with pytest.raises(SamplingError, match=r"\by\b"):
        backend.sample(CODE, DATA | {"N": 5}, [START] * 2, SETTINGS, ["mu"])


def test_log_density_matches_scipy_and_is_minus_infinity_where_it_fails(backend):
    points = np.random.default_rng(1).normal(size=(30, 14))
    table = CENTRE.transpose(0, 2, 1).ravel()
    expected = (
        stats.norm.logpdf(Y, points[:, :1], 2).sum(axis=1)
        + stats.gamma.logpdf(np.exp(points[:, 1]), 3, scale=0.5)
        + points[:, 1]
        + stats.norm.logpdf(points[:, 2:], table).sum(axis=1)
    )
    failing = [0, 7, 8, 29]
    points[failing, 0], expected[failing] = 1e13, -np.inf
    np.testing.assert_allclose(backend.evaluate(CODE, DATA, points), expected, rtol=1e-13)
    np.testing.assert_allclose(backend.evaluate(CODE, DATA, points[1:2]), expected[1:2], rtol=1e-13)


def test_logs_get_no_progress_bar(backend, capfd, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    sample(backend, progress=True, warmup=10_000)
    assert capfd.readouterr() == ("", "")


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.cmdstan
def test_cmdstan_shows_a_terminal_each_chains_progress(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    sample(get_backend("cmdstan"), progress=True)
    assert "250/250" in sys.stderr.getvalue()


def test_a_terminal_gets_a_bar_that_counts_iterations(monkeypatch):
    def interrupt_once_counted(bar, done):
        if done:
            show(bar, done)
            raise KeyboardInterrupt

    show = progress.ProgressBar.show
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress.ProgressBar, "show", interrupt_once_counted)
    monkeypatch.setattr(sys, "stderr", Terminal())
    with pytest.raises(KeyboardInterrupt):
        sample(get_backend("embedded"), progress=True, warmup=10**8)
    assert "Sampling" in sys.stderr.getvalue()
    assert "/200000200" in sys.stderr.getvalue()


SAMPLE_FOREVER = """
from brmspy.backends import get_backend, progress
from brmspy.fitting import run_jobs
from tests.backends.programs import ENDLESS, sample
progress.ProgressBar.show = lambda bar, done: bar._description == "Sampling" and print("sampling")
job = lambda: sample(get_backend(), chains=3, **ENDLESS)  # One chain waits for a core.
"""


@pytest.mark.parametrize("call", ["job()", "run_jobs({n: job for n in range(5)})"])
def test_ctrl_c_leaves_no_process_or_file(backend, call, tmp_path):
    with python_process(SAMPLE_FOREVER + call, BRMSPY_BACKEND=backend.name, TMPDIR=tmp_path) as process:
        if backend.name == "cmdstan":
            wait_until(lambda: list(tmp_path.glob("*/*.csv")))
        else:
            assert process.stdout.readline().startswith("sampling")
        chains = process.children()
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=120)[1].rstrip().endswith("KeyboardInterrupt")
    assert not any(map(is_alive, chains))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.cmdstan
def test_a_chain_that_is_killed_fails_the_run_with_a_fix(tmp_path):
    sample(get_backend("cmdstan"))
    with python_process(
        SAMPLE_FOREVER + "sample(get_backend('cmdstan'), chains=1, **ENDLESS)", TMPDIR=tmp_path
    ) as process:
        wait_until(lambda: "Iteration" in "".join(path.read_text() for path in tmp_path.glob("*/*stdout*")))
        process.children()[0].kill()
        assert "pass fewer cores" in process.communicate(timeout=120)[1]


@pytest.mark.cmdstan
def test_cmdstan_runs_from_a_cache_with_spaces_and_accents(tmp_path, monkeypatch):
    from brmspy.backends.cmdstan.cache import executable_for

    backend = get_backend("cmdstan")
    built = executable_for(backend.installation, CODE)
    copy = tmp_path / "mes modèles" / built.name
    copy.parent.mkdir()
    copy.write_bytes(built.read_bytes())
    copy.chmod(0o755)
    expected = sample(backend).variables["mu"]
    monkeypatch.setenv("BRMSPY_CACHE", str(copy.parent))
    np.testing.assert_array_equal(sample(backend).variables["mu"], expected)
    assert list(copy.parent.iterdir()) == [copy]


def test_the_embedded_compiler_serves_many_threads():
    from concurrent.futures import ThreadPoolExecutor

    def density(mean):
        code = f"parameters {{ real x; }} model {{ target += normal_lpdf(x | {mean}, 1); }}"
        return get_backend("embedded").evaluate(code, {}, np.zeros((1, 1)))[0]

    means = [*range(12)] * 2
    with ThreadPoolExecutor(6) as threads:
        np.testing.assert_allclose(list(threads.map(density, means)), stats.norm.logpdf(means))


@pytest.mark.parametrize("cache", ["sound", "damaged", "unwritable"])
def test_the_embedded_compiler_runs_again_only_if_its_cache_fails(cache, tmp_path, monkeypatch):
    from brmspy.backends import embedded

    def evaluate_as_a_new_process():
        embedded._intermediate_form.cache_clear()
        return get_backend("embedded").evaluate(CODE, DATA, np.zeros((1, 14)))

    compiled, compile_text = [], embedded.stanli.stan_to_mir
    monkeypatch.setattr(
        embedded.stanli, "stan_to_mir", lambda code: compiled.append(code) or compile_text(code)
    )
    monkeypatch.setenv("BRMSPY_CACHE", str(tmp_path / "cache"))
    if cache == "unwritable":
        (tmp_path / "cache").touch()
    expected = evaluate_as_a_new_process()
    if cache == "damaged":
        (entry,) = (tmp_path / "cache").iterdir()
        entry.write_bytes(entry.read_bytes()[:-9])
    assert evaluate_as_a_new_process() == expected
    assert len(compiled) == (1 if cache == "sound" else 2)


def test_infinities_inside_arrays_reach_the_embedded_engine():
    code = """
        data { vector[3] bound; } parameters { real x; }
        model { target += normal_lpdf(x | sum(inv_logit(bound) .* [1, 10, 100]'), 1); }
    """
    backend, data = get_backend("embedded"), {"bound": np.array([np.inf, 0, -np.inf])}
    assert backend.evaluate(code, data, np.array([[6.0]])) == pytest.approx(stats.norm.logpdf([0]))
    assert_means(
        backend.sample(code, data, 2.0, replace(SETTINGS, draws=1000), ["x"]).variables["x"].ravel(), 6
    )


def test_constrained_values_map_to_the_points_that_evaluate_takes():
    (point,) = get_backend("embedded").unconstrain(CODE, DATA, [START | {"rate": 5.0}])
    np.testing.assert_allclose(point, [3, np.log(5), *CENTRE.transpose(0, 2, 1).ravel()])
