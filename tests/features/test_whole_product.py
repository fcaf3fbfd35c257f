"""Every part of the product works with every feature, or says why it has no meaning there.

The features are those of the `cases_*.py` modules. A check compares two routes to one number where it can.
"""

from functools import cache
from importlib import import_module
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.special import logsumexp

import brmspy as bp
from tests.monte_carlo import assert_same_posterior

FEATURES = {
    name: feature
    for path in sorted(Path(__file__).parent.glob("cases_*.py"))
    for name, feature in import_module(f"tests.features.{path.stem}").FEATURES.items()
}
SAMPLER = {"seed": 1, "chains": 2, "warmup": 250, "iter": 850}
CHECKS = {}
pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")


def check(function):
    CHECKS[function.__name__] = function


@cache
def fit_of(name):
    return bp.brm(**FEATURES[name].arguments, **SAMPLER)


def assert_finite(values):
    assert np.size(values) and np.isfinite(np.asarray(values, float)).all()


@check
def priors(fit, feature, folder):
    given = {name: value for name, value in feature.arguments.items() if name != "prior"}
    assert set(bp.get_prior(**given)["class"]) == set(fit.prior_summary()["class"])
    assert bp.stancode(**feature.arguments) != bp.stancode(**feature.arguments, parameterization="plain")


@check
def textbook_program(fit, feature, folder):
    plain = bp.brm(**feature.arguments, **SAMPLER | {"iter": 2000}, parameterization="plain")
    assert plain.variables() == fit.variables()
    assert_same_posterior(*(each.log_lik()[:, :8] for each in (fit, plain)))


@check
def summaries(fit, feature, folder):
    assert "Rhat" in str(fit) and "<table" in fit._repr_html_()
    assert_finite(fit.fixef())
    assert_finite(fit.posterior_summary())
    assert list(fit.ranef()) == list(fit.coef()) == list(fit.ngrps)


@check
def new_rows(fit, feature, folder):
    rows = [40, 3, 17]
    if feature.has_true_values:  # A row's own values knew its response, but on average they agree.
        difference = fit.posterior_epred(fit.data, seed=1) - fit.posterior_epred()
        assert abs(difference.mean()) < 0.2 * difference.std()
        return
    np.testing.assert_allclose(fit.posterior_epred(fit.data.iloc[rows]), fit.posterior_epred()[:, rows])


@check
def new_scores(fit, feature, folder):
    np.testing.assert_allclose(fit.log_lik(fit.data.iloc[::-1]).sum(axis=1), fit.log_lik().sum(axis=1))


@check
def simulation(fit, feature, folder):
    data = bp.simulate(fit, assurance=True, seed=1)
    assert not data.equals(feature.data)
    assert bp.standata(**feature.arguments | {"data": data}, parameterization="plain")["N"] == fit.nobs


@check
def new_levels(fit, feature, folder):
    new = fit.data.iloc[:2].assign(g="unseen")
    assert_finite(fit.posterior_predict(new, allow_new_levels=True, seed=1))
    assert_finite(fit.predict(new, re_formula="NA", seed=1))


@check
def loo(fit, feature, folder):
    within = (logsumexp(fit.log_lik(), axis=0) - np.log(fit.ndraws)).sum()
    loo, waic = fit.loo(), fit.waic()
    assert loo.elpd < within and loo.elpd == pytest.approx(waic.elpd, abs=loo.p / 2)
    assert_finite(fit.dic().ic)


@check
def loo_predictions(fit, feature, folder):
    left_out, fitted = (
        fit.loo_epred(reloo=False).to_numpy(),
        fit.posterior_epred().reshape(fit.ndraws, fit.nobs, -1),
    )
    assert np.median(np.abs(left_out - fitted.mean(axis=0)) - fitted.std(axis=0)) <= 1e-9


@check
def new_groups(fit, feature, folder):
    held_out = fit.kfold(K=2, group="g", folds="grouped")
    assert_finite([fit.loo(group="g", reloo=False).elpd, held_out.elpd])


@check
def bayes_factor(fit, feature, folder):
    same = bp.bayes_factor(fit, fit.update(seed=2))
    assert same.log_bf == pytest.approx(0, abs=6 * same.error)


@check
def marginal_means(fit, feature, folder):
    means = fit.emmeans("f", dpar=feature.dpar, resp=feature.resp)
    assert_finite(means.table["Estimate"])
    assert_finite(means.pairs().table["Estimate"])


@check
def average_effects(fit, feature, folder):
    def mean(**changes):
        expected = fit.posterior_epred(fit.data.assign(**changes), resp=feature.resp)
        return expected.mean(axis=1).reshape(fit.ndraws, -1)

    if feature.has_true_values:
        assert_finite(fit.avg_comparisons("f", resp=feature.resp).draws)
        assert_finite(fit.avg_slopes("x", resp=feature.resp).draws)
        return
    difference = mean(f="b") - mean(f="a")
    found = fit.avg_comparisons("f", resp=feature.resp).draws
    np.testing.assert_allclose(found, difference, atol=1e-9 * abs(mean()).max())
    assert_finite(fit.avg_slopes("x", by="f", average="typical", resp=feature.resp).draws)


@check
def tidy_draws(fit, feature, folder):
    long = fit.epred_draws(dpar=True, draw_ids=[5, 2])
    np.testing.assert_allclose(long[".epred"], fit.posterior_epred(draw_ids=[5, 2]).ravel(order="F"))
    assert fit.predicted_draws(ndraws=2)[".prediction"].notna().all()
    gathered = bp.point_interval(fit.gather_draws(fit.variables()))
    np.testing.assert_allclose(gathered[".value"], fit.posterior_summary()["Estimate"], atol=1e-9)
    assert_finite(fit.describe_posterior()["pd"])


@check
def plots(fit, feature, folder):
    assert fit.conditional_effects("x") is not None
    assert fit.plot() is not None
    plt.close("all")


@check
def predictive_check(fit, feature, folder):
    assert fit.pp_check(resp=feature.resp) is not None
    plt.close("all")


@check
def pruning(fit, feature, folder):
    assert bp.prune(fit).fit.nobs == fit.nobs


@check
def report(fit, feature, folder):
    bp.report(fit, folder / "report.html")
    assert "Rhat" in (folder / "report.html").read_text(encoding="utf-8")


@check
def model_table(fit, feature, folder):
    table = bp.model_table(fit, readable=True)
    assert sorted(table.table["parameter"]) == sorted(fit.diagnostics.names)
    assert table.save(folder / "table.docx").exists()


@check
def saving(fit, feature, folder):
    fit.save(folder / "fit.brmspy")
    loaded = bp.load(folder / "fit.brmspy")
    assert str(loaded) == str(fit)
    np.testing.assert_array_equal(loaded.log_lik(fit.data.iloc[::-1]), fit.log_lik(fit.data.iloc[::-1]))


@pytest.mark.parametrize("part", CHECKS)
@pytest.mark.parametrize("name", FEATURES)
def test_a_feature_works_with_the_whole_product(name, part, tmp_path):
    feature = FEATURES[name]
    if part in feature.refused:
        with pytest.raises(bp.BrmspyError, match=feature.refused[part]):
            CHECKS[part](fit_of(name), feature, tmp_path)
    else:
        CHECKS[part](fit_of(name), feature, tmp_path)
