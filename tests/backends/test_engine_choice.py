from pathlib import Path

import pandas as pd
import pytest

import brmspy as bp
from brmspy.backends import embedded, get_backend
from brmspy.backends.cmdstan.engine import CmdStanBackend
from brmspy.backends.store import expand_home
from brmspy.errors import BrmspyError, BrmspyWarning


def test_without_cmdstan_the_default_is_embedded_and_asking_names_the_fix(fake_cmdstan, recwarn):
    assert get_backend().name == "embedded"
    assert not recwarn.list
    with pytest.raises(BrmspyError, match="conda install.*backend='embedded'"):
        get_backend("cmdstan")


def test_the_variable_beats_the_home_folder_which_beats_conda(fake_cmdstan, monkeypatch, tmp_path):
    fake_cmdstan("python/bin/cmdstan", "2.37.0")
    assert get_backend("cmdstan").version() == "2.37.0"
    fake_cmdstan("active/bin/cmdstan", "2.38.0")
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "active"))
    assert get_backend("cmdstan").version() == "2.38.0"
    for version in ("2.100.0", "2.99.0"):
        fake_cmdstan(f".cmdstan/cmdstan-{version}", version)
    assert get_backend("cmdstan").version() == "2.100.0"
    monkeypatch.setenv("CMDSTAN", str(fake_cmdstan()))
    assert get_backend("cmdstan").version() == "2.39.0"


def test_the_argument_beats_the_variable_which_beats_the_default(fake_cmdstan, monkeypatch):
    monkeypatch.setenv("CMDSTAN", str(fake_cmdstan()))
    assert get_backend().name == "embedded"
    monkeypatch.setenv("BRMSPY_BACKEND", "cmdstan")
    assert (get_backend().name, get_backend("embedded").name) == ("cmdstan", "embedded")
    monkeypatch.setenv("BRMSPY_BACKEND", "embeded")
    with pytest.raises(BrmspyError, match="BRMSPY_BACKEND.*Did you mean 'embedded'"):
        get_backend()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("old", "2.37 or later"),
        ("absent", "holds no CmdStan"),
        ("no compiler", "'no-such-c..' was not found"),
    ],
)
def test_an_unusable_cmdstan_matters_only_if_asked_for(fake_cmdstan, monkeypatch, recwarn, fault, message):
    folder = fake_cmdstan(version="2.32.2" if fault == "old" else "2.39.0")
    monkeypatch.setenv("CMDSTAN", str(folder / "gone" if fault == "absent" else folder))
    monkeypatch.setenv("CXX", "no-such-c++")
    assert (get_backend().name, recwarn.list) == ("embedded", [])
    with pytest.raises(BrmspyError, match=message):
        get_backend("cmdstan").evaluate("", {}, [])


@pytest.mark.parametrize("compiler", ["x86_64-conda-linux-gnu-g++", "arm64-apple-darwin20.0.0-clang++"])
def test_condas_compiler_is_found_without_activation(fake_cmdstan, monkeypatch, compiler):
    folder = fake_cmdstan("python/bin/cmdstan")
    (folder.parent / compiler).touch(mode=0o755)
    monkeypatch.delenv("CXX")
    assert get_backend("cmdstan").installation.environment()["CXX"] == compiler


@pytest.fixture
def fit_beyond_the_embedded_engine(fake_cmdstan, monkeypatch):
    """Fits a model that the embedded engine refuses. CmdStan's part is played by the engine as it was."""

    def refuse(*_):
        with embedded._building():
            raise RuntimeError("unsupported function trace")

    sample = embedded.EmbeddedBackend.sample
    monkeypatch.setattr(
        CmdStanBackend, "sample", lambda _, *given: sample(embedded.EmbeddedBackend(), *given)
    )
    monkeypatch.setattr(embedded.EmbeddedBackend, "sample", refuse)
    data = pd.DataFrame({"y": [0.3, 1.2, -0.4, 2.2, 0.9, 1.5, 0.1, -1.0]})
    return lambda **settings: bp.brm("y ~ 1", data, seed=1, **settings)


def test_a_model_that_only_cmdstan_builds_goes_to_it(fit_beyond_the_embedded_engine, fake_cmdstan):
    with pytest.raises(BrmspyError, match="not installed.*conda install.*trace"):
        fit_beyond_the_embedded_engine()
    fake_cmdstan(".cmdstan/cmdstan-2.39.0")
    with pytest.warns(BrmspyWarning, match="so CmdStan runs it.*trace"):
        fit = fit_beyond_the_embedded_engine()
    assert (fit.backend, fit.posterior.settings.backend) == ("cmdstan", "cmdstan")
    assert fit.posterior.engine_version == "2.39.0"


def test_an_engine_that_was_chosen_is_never_replaced(fit_beyond_the_embedded_engine, fake_cmdstan):
    fake_cmdstan(".cmdstan/cmdstan-2.39.0")
    with pytest.raises(BrmspyError, match="try backend='cmdstan'.*trace"):
        fit_beyond_the_embedded_engine(backend="embedded")


def test_a_tilde_is_a_home_folder_only_at_the_very_start(fake_cmdstan, tmp_path):
    assert (expand_home("~/fits"), expand_home("./~draft")) == (tmp_path / "fits", Path("~draft"))
