"""Pooled draws against the mixture of each frame's exact posterior."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import brmspy as bp
from brmspy.model import build_model, specify
from brmspy.model.imputations import imputed_models
from tests.monte_carlo import assert_near, mean_of

KNOWN = {
    "prior": bp.set_prior("constant(1)", class_="sigma") + bp.set_prior("", class_="Intercept"),
    "seed": 1,
}
pytestmark = pytest.mark.filterwarnings("error::brmspy.BrmspyWarning")


def imputations(count=3):
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    y = 2 * x + rng.normal(size=60)
    return [pd.DataFrame({"y": y, "x": np.append(x[:45], rng.normal(k, 1 + k, 15))}) for k in range(count)]


@pytest.mark.parametrize("term", ["x", "scale(x)"])
def test_each_frame_gives_its_own_posterior_on_one_scale(term):
    frames = imputations()
    fit = bp.brm_multiple(f"y ~ {term}", frames, **KNOWN)
    slopes = np.diff(fit.posterior_epred({"x": [0.0, 1.0]})).reshape(3, -1).T
    mean, error, ess = mean_of(slopes)
    assert_near(mean, [np.polyfit(each.x, each.y, 1)[0] for each in frames], error, ess=ess)
    assert fit.nchains == 12 and fit.diagnostics.max_rhat < 1.01 and fit.diagnostics.min_ess_bulk > 6000
    assert "3 frames" in str(fit) and "imputations, not 3" in str(fit)


def test_any_form_of_the_frames_and_any_executor_give_the_same_fit(tmp_path):
    frames = imputations()
    long = pd.concat(
        [each.assign(**{".imp": float(k)}) for k, each in enumerate([frames[0] * np.nan, *frames])]
    )
    fit = bp.brm_multiple("y ~ x", frames, file=tmp_path / "fit", **KNOWN)
    others = [
        bp.brm_multiple("y ~ x", long, executor=ThreadPoolExecutor(1), **KNOWN),
        bp.brm_multiple("y ~ x", dict(enumerate(frames)), file=tmp_path / "fit", **KNOWN),
    ]
    assert all(str(each) == str(fit) for each in others)
    apart = bp.brm_multiple("y ~ x", frames, combine=False, **KNOWN)
    np.testing.assert_array_equal(np.concatenate([e.as_draws_df().b_x for e in apart]), fit.as_draws_df().b_x)
    with pytest.warns(bp.BrmspyWarning, match="the other frames"):
        bp.brm_multiple("y ~ x", frames[:2], file=tmp_path / "fit", **KNOWN)
    for call in (fit.loo, fit.waic, fit.kfold, fit.update, fit.prior_sensitivity, lambda: bp.prune(fit)):
        with pytest.raises(bp.BrmspyError, match="pools 3 imputed frames"):
            call()
    bp.report(fit, tmp_path / "report.md")
    assert "bp.brm_multiple(" in (tmp_path / "report.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frames: frames[0], "two or more"),
        (lambda frames: [frames[0], frames[1][1:]], "frame 2: It has 59 complete rows"),
        (lambda frames: [*frames, frames[0][["y"]]], "In frame 4"),
    ],
)
def test_unlike_frames_are_refused(change, message):
    with pytest.raises(bp.BrmspyError, match=message):
        bp.brm_multiple("y ~ x", change(imputations()))


@pytest.mark.parametrize(
    ("term", "message"), [("gp(x)", "approximate form"), ("(1 | gr(g, by = arm))", "another value of by")]
)
def test_frames_that_need_other_parameters_are_refused(term, message):
    frames = [
        each.assign(g=each.index // 2, arm=each.index > 10 * k + 9) for k, each in enumerate(imputations())
    ]
    with pytest.raises(bp.BrmspyError, match=message):
        bp.brm_multiple(f"y ~ {term}", frames)


@pytest.mark.parametrize("term", ["me(x, 0.5)", "me(x, 0.5, gr = g)"])
def test_each_frame_has_the_true_values_of_its_own_measurements(term):
    frames = [each.assign(g=each.index) for each in imputations(2)]
    models = imputed_models(lambda frame: build_model(specify(f"y ~ {term}"), frame), frames)
    found, own = (
        each.design.latent[0] for each in (models[1], build_model(specify(f"y ~ {term}"), frames[1]))
    )
    np.testing.assert_equal((found.slot, found.value, found.by_level), (own.slot, own.value, own.by_level))
