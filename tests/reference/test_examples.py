"""The scripts in examples/ reproduce their published analyses."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.criteria.test_published_criteria import LOOIC_ERROR
from tests.monte_carlo import assert_near
from tests.shared import shared_path

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
GIBSON_WU = {  # Intercept, so1, the item SDs, the subject SDs, LOOIC and its SE
    "FE": (6.10, -0.08, [], [], 995.41, 49.72),
    "VarInt": (6.099, -0.071, [0.203], [0.252], 881.79, 53.17),
    "VarIntSlo": (6.099, -0.071, [0.197, 0.074], [0.255, 0.066], 883.00, 53.23),
    "MaxME": (6.096, -0.072, [0.206, 0.069], [0.298, 0.128], 882.02, 52.63),
}


def run(script, *arguments):
    return runpy.run_path(str(EXAMPLES / script))["main"](*arguments)


def test_gibson_and_wu(capsys):
    fits, comparison, pruning = run("gibson_wu.py", shared_path("data", "gibsonwu2012data.txt"))
    for name, (intercept, so, item, subj, looic, se) in GIBSON_WU.items():
        fit, spreads = fits[name], fits[name].VarCorr()
        assert fit.nobs == 547
        np.testing.assert_allclose(fit.fixef()["Estimate"], [intercept, so], atol=0.01)
        for group, sds in {"item": item, "subj": subj}.items() if item else ():
            np.testing.assert_allclose(spreads[group]["sd"]["Estimate"], sds, atol=0.01)
        assert_near(fit.loo(method="psis").ic, looic, LOOIC_ERROR)
        assert 2 * fit.loo(method="psis").se == pytest.approx(se, abs=1)
    assert comparison.table.index[-1] == "FE"
    assert pruning.formula in capsys.readouterr().out
    assert len({fit.posterior.code for fit in [*fits.values(), *pruning.fits.values()]}) == 2


@pytest.mark.cmdstan
def test_gibson_and_wu_compiles_twice_and_then_never(monkeypatch):
    monkeypatch.setenv("BRMSPY_BACKEND", "cmdstan")
    command = [sys.executable, EXAMPLES / "gibson_wu.py", shared_path("data", "gibsonwu2012data.txt")]
    first, second = (subprocess.run(command, capture_output=True, text=True, check=True) for _ in range(2))
    assert "cmdstan" in first.stdout
    assert first.stderr.count("Compiling") <= 2
    assert "Compiling" not in second.stderr
    assert first.stdout == second.stdout


def test_vowels():
    first, joint = run("vowels.py", shared_path("data", "pb52_male_wedge.csv"))
    rows = [first.fixed.iloc[0], first.random["speaker"].iloc[0], first.spec_pars.iloc[0]]
    # By quadrature: the book's come from a short run, and are up to 0.45 SD away. An end's error is 0.08 SD.
    for row, exact in zip(rows, [(614.2, 646), (33.2, 57.1), (13.3, 21.7)], strict=True):
        assert_near(row[["l-95% CI", "u-95% CI"]], exact, 0.08 * row["Est.Error"])
    tables = [joint.fixed, joint.random["speaker"], joint.spec_pars, joint.rescor]
    for table, published in zip(
        tables, [(628.4, 1190.7), (42.5, 98.8, -0.03), (17.1, 39.7), (0.29,)], strict=True
    ):
        # A mode's error is 0.1 SD, and the book's own modes are up to 0.3 SD off.
        assert_near(table["Estimate"], published, 0.1 * table["Est.Error"], slack=0.3 * table["Est.Error"])


def test_dative_alternation():
    laplace, fit = run("dative.py", shared_path("data", "dative.csv"))
    sizes = [2.32, 1.31, 1.17, 2.14, 0.92, 1.33, 1.76, 1.54, 2.20, 0.80, 1.09]
    published = np.multiply(sizes, [1, 1, -1, 1, -1, 1, -1, -1, 1, 1, -1])
    np.testing.assert_allclose(laplace.fixef()["Estimate"], published, atol=0.02)
    np.testing.assert_allclose((fit.fixef()["Estimate"] - published) / fit.fixef()["Est.Error"], 0, atol=0.5)


@pytest.mark.quick
def test_the_quick_start_ends_with_a_report(tmp_path, capsys):
    run("quickstart.py", tmp_path / "report.html")
    assert "sd(Days)" in capsys.readouterr().out
    assert "Days" in (tmp_path / "report.html").read_text(encoding="utf-8")
