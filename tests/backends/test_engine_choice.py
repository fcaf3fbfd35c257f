import pytest

from brmspy.backends import get_backend
from brmspy.errors import BrmspyError, BrmspyWarning


def test_without_cmdstan_the_default_is_embedded_and_asking_names_the_mend(fake_cmdstan, recwarn):
    assert get_backend().name == "embedded"
    assert not recwarn.list
    with pytest.raises(BrmspyError, match="conda install.*backend='embedded'"):
        get_backend("cmdstan")


def test_the_variable_beats_the_home_folder_which_beats_conda(fake_cmdstan, monkeypatch, tmp_path):
    fake_cmdstan("python/bin/cmdstan", "2.37.0")
    assert get_backend().version() == "2.37.0"
    fake_cmdstan("active/bin/cmdstan", "2.38.0")
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "active"))
    assert get_backend().version() == "2.38.0"
    for version in ("2.100.0", "2.99.0"):
        fake_cmdstan(f".cmdstan/cmdstan-{version}", version)
    assert get_backend().version() == "2.100.0"
    monkeypatch.setenv("CMDSTAN", str(fake_cmdstan()))
    assert get_backend().version() == "2.39.0"


def test_the_argument_beats_the_variable_which_beats_the_default(fake_cmdstan, monkeypatch):
    monkeypatch.setenv("CMDSTAN", str(fake_cmdstan()))
    assert get_backend().name == "cmdstan"
    monkeypatch.setenv("BRMSPY_BACKEND", "embedded")
    assert (get_backend().name, get_backend("cmdstan").name) == ("embedded", "cmdstan")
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
def test_an_unusable_cmdstan_gives_way_by_default_and_fails_if_asked_for(
    fake_cmdstan, monkeypatch, fault, message
):
    folder = fake_cmdstan(version="2.32.2" if fault == "old" else "2.39.0")
    monkeypatch.setenv("CMDSTAN", str(folder / "gone" if fault == "absent" else folder))
    monkeypatch.setenv("CXX", "no-such-c++")
    with pytest.warns(BrmspyWarning, match=message):
        assert get_backend().name == "embedded"
    with pytest.raises(BrmspyError, match=message):
        get_backend("cmdstan").evaluate("", {}, [])


def test_condas_compiler_is_found_without_activation(fake_cmdstan, monkeypatch):
    folder = fake_cmdstan("python/bin/cmdstan")
    (folder.parent / "x86_64-conda-linux-gnu-g++").touch(mode=0o755)
    monkeypatch.delenv("CXX")
    assert get_backend().installation.environment()["CXX"] == "x86_64-conda-linux-gnu-g++"
