import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import brmspy as bp
from brmspy.api.fit import Fit
from brmspy.model import pointwise_log_likelihood, rebind
from brmspy.storage import digest
from tests.posterior.handmade import made_up_fit, study

CONTRAST = pd.DataFrame({"first": [1, -1, 0], "last": [1, 1, -2]}, index=["a", "b", "c"])
MODELS = {
    "transforms": (
        "-1/exp(y) ~ poly(x, 2) + scale(z) * factor(dose) + offset(z) + (1 + f || g) + (1 | g:h)",
        {},
    ),
    "contrasts": ("acc ~ f * I(x > 2) + (f | g)", {"family": "bernoulli", "contrasts": {"f": CONTRAST}}),
    "distributional": (
        bp.bf("y ~ mo(dose) * z + s(x, by=f, k=5) + (1 |p| g)", "sigma ~ (1 |p| g)", nu=4),
        {"family": "student"},
    ),
    "multivariate": (
        bp.bf("mvbind(y, y2) ~ 1 + (1 | gr(g, dist='student'))", rescor=True),
        {"prior": bp.set_prior("inv_wishart(3, 1)", class_="rescor"), "sample_prior": "yes"},
    ),
    "ordinal": ("rating | weights(abs(x)) ~ x + (1 | g)", {"family": "cumulative"}),
    "categorical": (
        "f ~ x",
        {"family": "categorical", "prior": bp.set_prior("normal(0, 1)", dpar="mub", lb=0)},
    ),
    "censored": ("y | cens(dose > 2) + trunc(lb=-20) ~ x", {}),
}


def scores(fit, newdata):
    model = fit.posterior.model
    return pointwise_log_likelihood(
        rebind(model, model.design.encode(newdata, response=True)), fit.posterior.draws
    )


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_fit_is_the_same_fit(tmp_path, name):
    data = study().set_axis(pd.date_range("2024-01-01", periods=60, tz="Europe/Paris"))
    data.iloc[3, :] = None
    fit = made_up_fit(MODELS[name][0], data, iter=100, **MODELS[name][1])
    fit.cache["scores"] = pd.Series(1.0, fit.data.index)
    loaded = bp.load(fit.save(tmp_path / "fit"))
    assert digest(loaded) == digest(fit) and repr(loaded) == repr(fit)
    assert loaded.prior_summary().equals(fit.prior_summary())
    assert loaded.posterior.settings == fit.posterior.settings
    pd.testing.assert_frame_equal(loaded.as_draws_df(), fit.as_draws_df(), check_exact=True)
    pd.testing.assert_frame_equal(loaded.data, fit.data)
    pd.testing.assert_series_equal(loaded.cache["scores"], fit.cache["scores"])
    np.testing.assert_array_equal(scores(loaded, data.iloc[:20:-3]), scores(fit, data.iloc[:20:-3]))


def test_loading_derives_neither_priors_nor_coding_again(tmp_path, monkeypatch):
    fit = made_up_fit("y ~ f", contrasts={"f": "sum"}, sample_prior="yes")
    path, expected = fit.save(tmp_path / "fit"), scores(fit, study())
    monkeypatch.setattr("brmspy.model.build.ResponseDefaults", None)
    monkeypatch.setattr("brmspy.posterior.posterior.prior_draws", None)
    monkeypatch.setitem(sys.modules["brmspy.design.contrasts"].SCHEMES, "sum", None)
    np.testing.assert_array_equal(scores(bp.load(path), study()), expected)


def test_functions_are_needed_only_for_new_data_and_must_be_the_same(tmp_path):
    fit = made_up_fit("y ~ bend(x)", functions={"bend": lambda x: x**3, "spare": abs})
    bare = bp.load(bp.load(fit.save(tmp_path / "fit")).save(tmp_path / "again"))
    theirs, ours = bare.to_arviz(log_likelihood=True), fit.to_arviz(log_likelihood=True)
    assert repr(bare) == repr(fit) and all(theirs[group].equals(ours[group]) for group in ours)
    with pytest.raises(bp.BrmspyError, match="functions={'bend'"):
        scores(bare, study(1))
    whole = bp.load(tmp_path / "again", functions={"bend": lambda x: x * x * x})
    np.testing.assert_allclose(scores(whole, study(1)), scores(fit, study(1)))
    with pytest.raises(bp.BrmspyError, match="do not reproduce"):
        bp.load(tmp_path / "fit", functions={"bend": np.square})


def test_draws_that_do_not_match_their_model_are_refused(tmp_path):
    other = made_up_fit("y ~ x + z").posterior.draws
    path = Fit(replace(made_up_fit("y ~ x").posterior, draws=other)).save(tmp_path / "fit")
    with pytest.raises(bp.BrmspyError, match="corrupt.*do not match"):
        bp.load(path)


def test_a_new_process_loads_with_no_engine_and_nothing_heavy(tmp_path):
    fit = made_up_fit("y ~ x + (1 | g)")
    script = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['stanli', 'cmdstanpy', 'xarray', 'arviz_stats', 'matplotlib']))\n"
        "import brmspy; print(brmspy.load(sys.argv[1]))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, fit.save(tmp_path / "fit")], capture_output=True, text=True
    )
    assert done.stdout.strip() == repr(fit).strip(), done.stderr


def test_a_new_process_reuses_a_file_that_holds_criteria(tmp_path):
    script = (
        "import sys, brmspy as bp\n"
        "fit = bp.brm('y ~ 1', {'y': [k % 7 for k in range(40)]}, seed=1, file=sys.argv[1])\n"
        "print(len(fit.cache)); fit.waic()"
    )
    command = [sys.executable, "-c", script, tmp_path / "fit"]
    assert [subprocess.check_output(command, text=True).split()[-1] for _ in range(2)] == ["0", "1"]
