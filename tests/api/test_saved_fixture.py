"""Files that earlier releases wrote still give the numbers that they gave then."""

import json
import shutil
import tarfile
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import brmspy as bp
from brmspy.criteria.reloo import score_refit
from tests.fixtures import saved_results
from tests.fixtures.saved_results import FITS, FOLDER, FUNCTIONS, INTERRUPTED, REUSABLE, SAVED, numbers_of

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")


@pytest.fixture(scope="module", params=sorted(FOLDER.glob("format_*.tar.xz")), ids=lambda path: path.name)
def unpacked(request, tmp_path_factory):
    target = tmp_path_factory.mktemp("saved")
    with tarfile.open(request.param) as archive:
        archive.extractall(target, filter="data")
    return target


@pytest.fixture
def folder(unpacked, tmp_path):
    """A copy for each test, since `file=` adds criteria to the files."""
    # Wine lacks the system call behind copytree's default, `copy2`.
    yield shutil.copytree(unpacked, tmp_path / "saved", copy_function=shutil.copy)
    shutil.rmtree(tmp_path)


def leaves(tree, path=""):
    if not isinstance(tree, dict | list):
        return {path: tree}
    branches = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {key: leaf for name, each in branches for key, leaf in leaves(each, f"{path}/{name}").items()}


def assert_includes(found, expected):
    """A later release may add a row or column, but not lose or change one."""
    found = leaves(found)
    for key, value in leaves(expected).items():
        close = pytest.approx(value, rel=1e-8, abs=1e-10, nan_ok=True) if isinstance(value, float) else value
        assert found[key] == close, key


def assert_as_recorded(folder, name, result):
    assert_includes(numbers_of(name, result), json.loads((folder / f"{name}.json").read_text()))


def load(folder, name):
    return bp.load(folder / name, functions=FUNCTIONS)


@pytest.mark.parametrize("name", REUSABLE | SAVED)
def test_a_result_gives_the_same_numbers_also_when_saved_again(folder, name):
    result = load(folder, name)
    result.save(folder / "again")
    assert_as_recorded(folder, name, result)
    assert_as_recorded(folder, name, load(folder, "again"))
    assert repr(load(folder, "again")) == repr(result)


WITH_SMOOTHS = ("smooth", "smooth_by", "smooth_by_ordered", "two_families", "prior_draws")
"""These were saved with another basis, and so another prior, than the same call now gives."""


def test_a_smooth_with_another_basis_is_refitted(folder):
    call = {**saved_results.SHORT, **FITS["smooth"], "data": saved_results.DATA, "file": folder / "smooth"}
    with warnings.catch_warnings(), pytest.raises(bp.BrmspyWarning, match="default priors or coding"):
        warnings.filterwarnings("error", "Refitting")
        bp.brm(**call)


@pytest.mark.parametrize("name", [name for name in REUSABLE if name not in WITH_SMOOTHS])
def test_the_same_call_reuses_its_file(folder, name):
    path = folder / f"{name}.brmspy"
    before = path.read_bytes()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Refitting")
        result = REUSABLE[name](folder, name)
    assert path.read_bytes() == before
    assert repr(result) == repr(load(folder, name))


def test_a_changed_call_does_not(folder):
    with pytest.warns(bp.BrmspyWarning, match=r"Refitting.*changed: the data in column 'x'\.$"):
        data = saved_results.DATA.assign(x=lambda data: data.x + 1)
        bp.brm(**saved_results.SHORT, **FITS["pooled"], data=data, file=folder / "pooled")


class Counting(ThreadPoolExecutor):
    """Counts folds and candidates, but not LOO's refits, whose number depends on the draws."""

    jobs = 0

    def submit(self, attempt, job, *args, **options):
        self.jobs += not any(getattr(each, "func", None) is score_refit for each in job.args)
        return super().submit(attempt, job, *args, **options)


@pytest.mark.parametrize("name", INTERRUPTED)
def test_an_interrupted_run_resumes(folder, name):
    other = shutil.copytree(folder, folder.with_name("other"), copy_function=shutil.copy)
    with Counting(1) as resumed, Counting(1) as afresh:
        INTERRUPTED[name](folder, name, executor=resumed)
        INTERRUPTED[name](other, "afresh", executor=afresh)
    assert 0 < resumed.jobs < afresh.jobs


@pytest.mark.parametrize("name", FITS)
def test_a_fit_can_be_refitted(folder, name):
    fit = load(folder, name)
    for refit in fit.update(seed=2), fit.update(newdata=fit.data.iloc[1:]):
        assert refit.variables() == fit.variables()
        assert refit.formula == fit.formula
    assert refit.nobs == fit.nobs - 1
    if name != "prior_only":
        scores = fit.kfold(K=2, seed=2).pointwise
        assert scores.index.equals(fit.data.index) and np.isfinite(scores).all()


@pytest.mark.parametrize("name", [*FITS, "comparison", "comparison_of_results", "pruning"])
def test_a_result_can_be_reported(folder, name):
    result = load(folder, name)
    text = bp.report(result, folder / "report.html").read_text(encoding="utf-8")
    names = result.fixef().index if name in FITS else getattr(result, "comparison", result).table.index
    assert all(each in text for each in names)


def test_saved_criteria_compare_with_new_ones(folder):
    saved = load(folder, "comparison")
    mixed = {"pooled": saved.criteria["pooled"], "varying": load(folder, "varying").loo(method="psis")}
    np.testing.assert_allclose(bp.loo_compare(mixed).table["elpd_diff"], saved.table["elpd_diff"])


def test_the_earliest_fit_of_format_1_gives_the_same_numbers():
    fit = bp.load(FOLDER / "fit_format_1.brmspy")
    expected = json.loads((FOLDER / "fit_format_1.json").read_text())
    found = {
        "draws": fit.as_draws_df().mean().to_dict(),
        "fixed": fit.summary().fixed["u-95% CI"].to_dict(),
        "group effects": fit.ranef()["g"]["Intercept"]["Estimate"].to_dict(),
        "log-likelihood": fit.log_lik(expected["newdata"]).mean(axis=0).tolist(),
    }
    assert_includes(found, expected["numbers"])
    assert fit.formula == expected["texts"]["formula"]
    assert fit.prior_summary()["prior"].tolist() == expected["texts"]["priors"]
    assert fit.update("log(rt) ~ f", iter=40).nobs == 59
