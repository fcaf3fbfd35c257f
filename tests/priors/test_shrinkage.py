"""The horseshoe and R2D2, in brms's own parameters."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import brmspy as bp
from brmspy.model import build_model, specify
from brmspy.model.draws import named_draws
from brmspy.pilot import make_plan, scaled
from brmspy.stan import translate
from brmspy.stan.fast import program_for
from tests.monte_carlo import assert_means
from tests.stan.test_exactness import density_error, misled

RNG = np.random.default_rng(0)
X = RNG.normal(1, 1, (25, 4))
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(
    y=RNG.normal(2 * X[:, 0], 1.5), count=RNG.poisson(np.exp(X[:, 0] / 2)), dose=np.arange(25) % 3
)


def horseshoe(values, sigma):
    tau, slab, local = values["hs_global"], values["hs_slab"], [values[f"hs_local[{k}]"] for k in "123"]
    height = stats.t(5, 0, 0.5 / 25**0.5 * sigma).logpdf(tau) + stats.invgamma(3, scale=3).logpdf(slab)
    sds = tau * np.sqrt(9 * slab * np.square(local) / (9 * slab + tau**2 * np.square(local)))
    return [tau, slab, *local], sds, height + stats.t(3).logpdf(local).sum(axis=0) + 4 * np.log(2)


def r2d2(values, sigma):
    r2, shares = values["R2D2_R2"], np.array([values[f"R2D2_phi[{k}]"] for k in "123"])
    height = stats.beta(1.5, 3.5).logpdf(r2) + stats.dirichlet([0.5, 1, 2]).logpdf(shares)
    np.testing.assert_allclose(values["R2D2_tau2"], sigma**2 * r2 / (1 - r2))
    spare = values["total"]  # Independent of all else, so it leaves the posterior as it is.
    return (
        [r2, *shares[1:], spare],
        np.sqrt(shares * values["R2D2_tau2"]),
        height + stats.gamma(3.5).logpdf(spare),
    )


PRIORS = {
    "horseshoe(3, par_ratio = 1/2, df_global = 5, scale_slab = 3, df_slab = 6{})": horseshoe,
    "R2D2(0.3, 5, cons_D2 = c(0.5, 1, 2){})": r2d2,
}


@pytest.mark.parametrize("text", PRIORS)
@pytest.mark.parametrize(
    ("family", "autoscale", "is_dense"),
    [("gaussian", True, True), ("gaussian", True, False), ("gaussian", False, True), ("poisson", True, True)],
)
def test_both_programs_are_scipys_density_under_a_wrong_pilot(text, family, autoscale, is_dense, monkeypatch):
    monkeypatch.setattr(scaled.Evidence, "needs_all", lambda *_: is_dense)
    is_normal, prior = (
        family == "gaussian",
        bp.set_prior(text.format(", autoscale = FALSE" * (not autoscale))),
    )
    prior += bp.set_prior("normal(0, 2)", coef="b") + bp.set_prior("normal(0, 2)", "Intercept")
    prior = prior + bp.set_prior("exponential(1)", "sigma") if is_normal else prior
    formula = f"{'y' if is_normal else 'count'} ~ a + b + c + d"
    model = build_model(specify(formula, family=family, prior=prior), FRAME)

    def parts(draws):
        values = named_draws(model, draws)
        values["total"] = draws.values.get("R2D2_weight_mu", np.ones((1, 1))).sum(axis=1)
        own, sds, height = PRIORS[text](values, values["sigma"] if is_normal and autoscale else 1)
        np.testing.assert_allclose([values[f"sdb_{name}"] for name in "acd"], sds)
        b = np.array([values[f"b_{name}"] for name in "abcd"])
        height += stats.norm(0, sds).logpdf(b[[0, 2, 3]]).sum(axis=0)
        height += stats.norm(0, 2).logpdf([b[1], values["Intercept"]]).sum(axis=0)
        eta = values["b_Intercept"] + X @ b
        if is_normal:
            own.append(sigma := values["sigma"])
            height += stats.norm(eta, sigma).logpdf(FRAME[["y"]]).sum(axis=0) - sigma
        else:
            counts = FRAME[["count"]].to_numpy()
            height += np.sum(counts * eta - np.exp(eta) - special.gammaln(counts + 1), axis=0)
        return np.column_stack([values["Intercept"], *b, *own]), height[0]

    plan = misled(make_plan(model), np.random.default_rng(2))
    for program in (translate(model, "plain"), program_for(model, plan)):
        assert abs(density_error(program, 0, lambda _, d: parts(d)[0], lambda _, d: parts(d)[1])) < 1e-4


@pytest.mark.filterwarnings("error::brmspy.BrmspyWarning")
@pytest.mark.parametrize("formula", ["y ~ .", "y ~ 0 + ."])
def test_more_columns_than_rows_need_no_warning(formula):
    frame = pd.DataFrame(np.random.default_rng(1).normal(size=(10, 20))).add_prefix("x").assign(y=FRAME.y)
    assert bp.standata(formula, frame, prior=bp.set_prior("horseshoe()"))["n_shrunk_mu"] == 20


def test_the_sampler_and_the_direct_draws_have_one_prior():
    prior = bp.set_prior("R2D2(0.3, 8)") + bp.set_prior("gamma(9, 3)", "sigma")
    sampled = bp.brm("y ~ a + b", FRAME, prior=prior, sample_prior="only", seed=1).as_draws_df()
    direct = bp.brm("y ~ a + b", FRAME, prior=prior, sample_prior="yes", seed=1).as_draws_df()
    # The mean of log |b|: sigma's, half those of the odds and the share, and a standard normal's.
    psi = special.digamma
    expected = psi(9) - np.log(3) + (psi(2.4) - psi(5.6) + psi(0.5) - psi(1) + psi(0.5) + np.log(2)) / 2
    assert_means(np.log(np.abs(np.c_[sampled.b_a, direct.prior_b])), expected)


@pytest.mark.parametrize(
    ("formula", "prior", "words"),
    [
        ("y ~ a + b", {"prior": "horseshoe(0)"}, "df must be a positive number"),
        ("y ~ a + b", {"prior": "horseshoe(tau = 1)"}, "'tau' is not supported"),
        ("y ~ a + b", {"prior": "R2D2(1)"}, "below 1"),
        ("y ~ a + b", {"prior": "R2D2(cons_D2 = c(1, 2, 3))"}, "Give one, or 2"),
        ("y ~ a + b", {"prior": "horseshoe()", "lb": 0}, "without bounds"),
        ("y ~ a + b", {"prior": "horseshoe()", "coef": "a"}, "omit coef"),
        ("y ~ a + (1 | dose)", {"prior": "horseshoe()", "class_": "sd"}, "for class b"),
        ("y ~ a + mo(dose)", {"prior": "horseshoe()"}, "prior of its own"),
    ],
)
def test_what_cannot_be_shrunk_is_refused(formula, prior, words):
    with pytest.raises(bp.BrmspyError, match=words):
        bp.stancode(formula, FRAME, prior=bp.set_prior(**prior))


def test_lprior_has_the_density_of_the_global_scale_that_the_draws_show():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=30), "y": rng.normal(0, 20, 30)})
    priors = [bp.prior("horseshoe()", "b"), bp.prior("exponential(0.1)", "sigma")]
    draws = bp.brm("y ~ 0 + x", frame, prior=priors, chains=1, seed=1).as_draws_df()
    expected = stats.halfcauchy.logpdf(draws["hs_global"], scale=draws["sigma"])
    expected += stats.expon.logpdf(draws["sigma"], scale=10) + stats.invgamma.logpdf(
        draws["hs_slab"], 2, scale=2
    )
    np.testing.assert_allclose(draws["lprior"], expected)
