import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import brmspy as bp
from tests.posterior.handmade import made_up_fit
from tests.prediction.studies import with_coefficients

pytestmark = pytest.mark.filterwarnings("ignore:.*aliased columns")
R = json.loads(Path(__file__).with_name("nesting_reference.json").read_text())
PROPER = bp.set_prior("normal(0, 2)", class_="b")


@pytest.mark.parametrize("case", R, ids=lambda case: case["formula"])
def test_nesting_and_weights_are_those_of_rs_emmeans(case):
    data = pd.DataFrame(case["data"])
    fit = made_up_fit(case["formula"], data, prior=PROPER, iter=8)
    fit = with_coefficients(fit, np.linalg.lstsq(fit.posterior.model.predictors[0].design.matrix, data.y)[0])
    assert case["answers"]
    for answer in case["answers"]:
        request, expected = answer["request"], answer["found"]
        means = fit.emmeans(**request | {"at": request["at"] or None})
        rows = means.grid[sorted(means.grid)].to_numpy(object)
        labels = [" ".join(str(value).removesuffix(".0") for value in row) for row in rows]
        wanted = dict(zip(expected["labels"], expected["values"], strict=True))
        assert dict(zip(labels, means["Estimate"], strict=True)) == pytest.approx(wanted, abs=1e-5), request
        if expected["pairs"]:
            assert_allclose(means.pairs()["Estimate"], expected["pairs"], atol=1e-5)


def test_years_with_their_own_observers_differ_by_their_real_cells():
    observer = np.repeat(list("abcd"), 50)
    year = np.where(observer < "c", "first", "second")
    y = (year == "second") + np.random.default_rng(0).normal(0, 0.3, 200)
    fit = bp.brm("y ~ year + observer", {"y": y, "year": year, "observer": observer}, prior=PROPER, seed=1)
    gap = fit.emmeans("year").pairs(reverse=True)
    # The posterior SD is 0.04, so these bounds are many Monte Carlo errors.
    assert gap["Estimate"].item() == pytest.approx(y[100:].mean() - y[:100].mean(), abs=0.015)
    assert gap["Est.Error"].item() < 0.06
    assert "observer is nested in year" in repr(gap)
    assert "Prior.Only" not in repr(gap)
    assert fit.emmeans("year", nesting=False).pairs()["Prior.Only"].item() == "yes"
    with pytest.raises(bp.BrmspyError, match="never occur together"):
        fit.emmeans(at={"year": "first", "observer": "d"})


@pytest.fixture(scope="module")
def pupils():
    pupil = np.repeat(np.arange(600), 2)
    room, rng = pupil // 7, np.random.default_rng(0)
    columns = {"pupil": pupil, "room": room, "school": room // 4, "seat": room % 4, "sex": pupil % 3 == 0}
    return pd.DataFrame(columns).assign(task=np.resize(["i", "j"], 1200), y=rng.normal(size=1200))


@pytest.mark.parametrize(
    ("formula", "specs"),
    [
        ("y ~ sex + task + (1 | pupil)", "pupil"),
        ("y ~ sex + task + (1 | pupil) + (task | room) + (1 | school)", "pupil"),
        ("y ~ task + (1 | school/room)", "room"),
        ("y ~ task + (1 | school/seat)", ["seat", "school"]),
    ],
)
def test_each_group_has_its_own_mean(pupils, formula, specs):
    fit = made_up_fit(formula, pupils, iter=8)
    means = fit.emmeans(specs)
    own = fit.fitted()["Estimate"].groupby([pupils[name] for name in np.atleast_1d(specs)]).mean()
    assert_allclose(means.table.set_index(specs)["Estimate"].sort_index(), own)


def test_one_subject_is_held_at_its_own_sex(pupils):
    fit = made_up_fit("y ~ sex + task + (1 | pupil)", pupils, iter=8)
    assert_allclose(fit.emmeans("task", at={"pupil": 0}).draws, fit.posterior_epred()[:, :2])


def test_two_separate_nestings_weigh_each_parent_equally():
    data = pd.MultiIndex.from_product([["p1", "p2", "q1"], ["u1", "v1", "v2", "v3"]], names=["b", "e"])
    data = data.to_frame(index=False).assign(
        a=lambda d: d.b.str[0], u=lambda d: d.e.str[0], y=np.arange(12.0) ** 3 % 7
    )
    fit = made_up_fit("y ~ a + b + u + e", data, prior=PROPER, iter=8)
    shares = np.kron([[1 / 2, 1 / 2, 0], [0, 0, 1]], [1 / 2, 1 / 6, 1 / 6, 1 / 6])
    assert_allclose(fit.emmeans("a").draws, fit.posterior_epred() @ shares.T)


@pytest.mark.parametrize(
    "groups", ["(1 | school/seat)", "(1 | school:seat)", "(1 | school) + (1 | seat:school)"]
)
def test_a_group_whose_label_repeats_is_held_at_its_own_treatment(pupils, groups):
    data = pupils.assign(method=np.array(list("pqr"))[pupils.room % 3])
    fit = made_up_fit(f"y ~ method + task + {groups}", data, iter=8)
    means = fit.emmeans(["seat", "school"]).table.set_index(["seat", "school"])
    assert_allclose(
        means["Estimate"].sort_index(), fit.fitted()["Estimate"].groupby([data.seat, data.school]).mean()
    )


def test_phases_of_different_lengths_are_compared_at_one_exposure():
    data = pd.DataFrame({"y": [30, 9, 34, 8], "phase": ["base", "post"] * 2, "weeks": [8, 2] * 2})
    fit = made_up_fit("y ~ phase + offset(log(weeks))", data, family="poisson", iter=8)
    assert_allclose(fit.emmeans("phase").pairs(reverse=True).draws[:, 0], fit.as_draws_df()["b_phasepost"])
