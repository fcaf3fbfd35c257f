"""The product as users install it: from a wheel or a git address, and run away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
MAIN_JOB = """
import sys
import numpy as np, pandas as pd
import brmspy as bp

assert bp.__file__.startswith(sys.prefix), bp.__file__
rng = np.random.default_rng(1)
data = pd.DataFrame({"g": np.repeat(np.arange(20), 10), "x": rng.normal(size=200)})
data["y"] = 2 * data.x + rng.normal(size=20)[data.g] + rng.normal(size=200)
fit = bp.brm("y ~ x + (1 + x | g)", data, seed=1)
print(fit.summary(), fit.idata)
assert abs(fit.fixef().loc["x", "Estimate"] - 2) < 0.3
print(bp.loo_compare(fit, fit.update("y ~ x + (1 | g)")))
bp.report(bp.prune(fit), "report.html")
"""


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    finished = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def uv(*arguments, cwd):
    return run(sys.executable, "-m", "uv", *arguments, cwd=cwd)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The working tree as a repository of its own, so that no build writes into the checkout."""
    copy = tmp_path_factory.mktemp("source")
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0")
    for name in filter(lambda name: (ROOT / name).is_file(), names):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "Snapshot"]):
        run("git", *arguments, cwd=copy)
    return copy


def files_in(folder, prefix=""):
    paths = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {prefix + path.relative_to(folder).as_posix() for path in paths}


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_install_is_complete_and_runs_the_main_job(source, tmp_path, route):
    requirement = f"git+{source.as_uri()}"
    if route == "wheel":
        uv("build", "--out-dir", tmp_path, cwd=source)  # Through the source distribution.
        (requirement,) = tmp_path.glob("*.whl")
    uv("venv", "--python", sys.executable, "env", cwd=tmp_path)
    python = tmp_path / "env" / "bin" / "python"
    uv("pip", "install", "--python", python, requirement, cwd=tmp_path)

    (installed,) = tmp_path.glob("env/lib/*/site-packages/brmspy")
    expected = files_in(source / "brmspy") | files_in(source / "stan_templates", "stan_templates/")
    assert files_in(installed) == expected
    assert "Regression Coefficients" in run(python, "-c", MAIN_JOB, cwd=tmp_path)
    assert "Pruning report" in (tmp_path / "report.html").read_text(encoding="utf-8")
