"""Weights for models, and predictions that mix them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import brmspy as bp
from brmspy.criteria.averaging import apportion
from tests.criteria.exact import gaussian_evidence, gaussian_fit
from tests.monte_carlo import assert_near
from tests.posterior.handmade import made_up_fit, study

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
DATA = study()


@pytest.fixture(scope="module")
def fits():
    return {"slope": gaussian_fit(), "none": gaussian_fit(slope=0)}


def test_weights_follow_their_definitions(fits):
    scores = np.column_stack([fit.loo().pointwise for fit in fits.values()])
    shares = np.linspace(0, 1, 2001)
    best = shares[np.log(np.exp(scores) @ [shares, 1 - shares]).sum(axis=0).argmax()]
    assert bp.model_weights(fits).to_dict() == pytest.approx({"slope": best, "none": 1 - best}, abs=1e-3)
    for name in ("loo", "waic"):
        halves = [-getattr(fit, name)().ic / 2 for fit in fits.values()]
        assert bp.model_weights(fits, weights=name).to_numpy() == pytest.approx(special.softmax(halves))
    resampled = special.softmax(48 * np.random.default_rng(0).dirichlet(np.ones(48), 20_000) @ scores, axis=1)
    found = bp.model_weights(fits, weights="pseudobma")
    assert_near(found, resampled.mean(axis=0), resampled.std(axis=0) / np.sqrt(950))


def test_posterior_probabilities(fits):
    found = bp.model_weights(fits, weights="bma")
    assert_near(special.logit(found["slope"]), gaussian_evidence() - gaussian_evidence(slope=0), 0.03)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(
    st.lists(st.floats(0, 1), min_size=2, max_size=6).filter(lambda each: sum(each) > 0), st.integers(1, 9999)
)
def test_draws_are_shared_out_whole(weights, total):
    shares = np.divide(weights, sum(weights))
    counts = apportion(shares, total)
    assert counts.sum() == total and np.abs(counts - shares * total).max() < 1


def test_predictions_are_the_mixture_of_the_models(fits):
    weights, new = {"none": 1, "slope": 3}, fits["slope"].data.head(5).assign(x=[-9, -3, 0, 3, 9])
    for method in ("predict", "fitted"):
        first, second = (getattr(fit, method)(new, seed=1) for fit in fits.values())
        found = bp.pp_average(fits, newdata=new, weights=weights, method=method, seed=1)
        gap = first["Estimate"] - second["Estimate"]
        sd = np.sqrt(0.75 * first["Est.Error"] ** 2 + 0.25 * second["Est.Error"] ** 2 + 3 / 16 * gap**2)
        assert_near(found["Estimate"], second["Estimate"] + 0.75 * gap, sd / np.sqrt(2000))
        assert_near(found["Est.Error"], sd, sd / np.sqrt(2000))
    assert found.attrs["ndraws"] == {"slope": 3000, "none": 1000} and found.index.equals(new.index)
    assert bp.pp_average(fits, ndraws=7, summary=False).shape == (7, 48)
    assert bp.pp_average(fits).attrs["weights"] == bp.model_weights(fits).to_dict()


def test_rows_are_paired_by_their_labels():
    first, second = made_up_fit("y ~ x"), made_up_fit("y ~ x", DATA.sample(frac=1, random_state=1))
    found = bp.pp_average(first, second, weights=[0, 1], method="fitted")
    pd.testing.assert_frame_equal(found, second.fitted().loc[DATA.index])


def test_categories_get_their_probabilities():
    frame = DATA.assign(rating=np.resize([1, 2, 3], 60))
    first, second = (made_up_fit(f"rating ~ {x}", frame, family="cumulative") for x in "xz")
    found = bp.pp_average(first, second, weights=[0, 1])
    pd.testing.assert_frame_equal(found, second.predict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, -1]}, "0 or more"),
        ({"weights": {"a": 1, "c": 1}}, "0 or more"),
        ({"weights": "stackin"}, "Did you mean 'stacking'"),
        ({"ndraws": 10**6}, "from 1 to 1000"),
        ({"draw_ids": [1]}, "no argument"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(bp.BrmspyError, match=message):
        bp.pp_average({"a": made_up_fit("y ~ x"), "b": made_up_fit("y ~ z")}, **options)


def test_responses_on_different_scales_are_not_averaged():
    frame = DATA.assign(time=np.exp(DATA.y))
    with pytest.raises(bp.BrmspyError, match="one scale"):
        bp.pp_average(made_up_fit("time ~ x", frame), made_up_fit("log(time) ~ x", frame))
