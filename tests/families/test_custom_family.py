"""Users' own families against SciPy and against the built-in ones, in NumPy and in both Stan programs."""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import brmspy as bp
from brmspy.backends import get_backend
from brmspy.design.encoded import Observations
from brmspy.families import DparValues, expected_value, log_likelihood, response_variance, simulate
from brmspy.model import build_model, specify
from brmspy.stan import translate
from tests.stan.natural_density import log_joint, natural_vector
from tests.stan.probe import dimension, draws_at

BETA_BINOMIAL = """
  real beta_binomial2_lpmf(int y, real mu, real phi, int T) {
    return beta_binomial_lpmf(y | T, mu * phi, (1 - mu) * phi);  // not a } brace
  }
  int beta_binomial2_rng(real mu, real phi, int T) {
    return beta_binomial_rng(T, mu * phi, (1 - mu) * phi);
  }
"""
VECTORISED = """real beta_binomial2_lpmf(array[] int y, vector mu, real phi, data array[] int T) {
  return beta_binomial_lpmf(y | T, mu * phi, (1 - mu) * phi);
}"""
rng = np.random.default_rng(0)
DATA = pd.DataFrame({"x": rng.normal(size=30), "g": np.arange(30) % 5, "n": rng.integers(5, 12, 30)})
DATA = DATA.assign(
    k=rng.binomial(DATA.n, 0.4), t=rng.gamma(3, 1, 30), c=rng.integers(-1, 2, 30), w=DATA.n % 3
)


def beta_binomial(code=BETA_BINOMIAL, vars="vint1[n]", **options):
    return bp.custom_family(
        "beta_binomial2",
        ["mu", "phi"],
        ["logit", "log"],
        "int",
        [0, 0],
        [1, None],
        vars,
        code=code,
        **options,
    )


def own(body, dpars=("mu", "sigma"), type="real", **options):
    """A family whose density is one expression."""
    listed = ", ".join(f"real {name}" for name in dpars)
    code = f"real own_{'lpdf' if type == 'real' else 'lpmf'}({type} y, {listed}) {{ return {body}; }}"
    return bp.custom_family("own", dpars, type=type, code=code, **options)


def tailed(name, arguments, **options):
    forms = ("lpdf", "lcdf", "lccdf")
    code = "\n".join(
        f"real own_{f}(real y, real k, real mu) {{ return {name}_{f}(y | {arguments}); }}" for f in forms
    )
    return bp.custom_family("own", ["k", "mu"], "log", code=code, **options)


@pytest.mark.parametrize("parameterization", ["auto", "plain"])
@pytest.mark.parametrize(
    ("formulas", "family", "twin", "built_in"),
    [
        (["k | vint(n) ~ x + (1 | g)"], beta_binomial(), "k | trials(n)", "beta_binomial"),
        (["k | trials(n) ~ 1", "phi ~ x"], beta_binomial(vars="trials[n]"), "k | trials(n)", "beta_binomial"),
        (["k | vint(g, n) ~ x"], beta_binomial(VECTORISED, "vint2"), "k | trials(n)", "beta_binomial"),
        (["t | cens(c) + trunc(0.1, 20) + weights(w) ~ x"], tailed("gamma", "k, k / mu"), None, "gamma"),
        (["k | vint(n) ~ x"], bp.mixture(beta_binomial(), nmix=2), "k | trials(n)", None),
    ],
    ids=["vint", "trials", "vectorised", "response terms", "mixture"],
)
def test_the_programs_have_the_density_of_the_built_in_family(
    formulas, family, twin, built_in, parameterization
):
    fixed = {} if built_in else {"theta1": 0.4, "theta2": 0.6}
    model = build_model(specify(bp.bf(*formulas, **fixed), family), DATA)
    first = formulas[0] if twin is None else f"{twin} ~{formulas[0].partition('~')[2]}"
    prior = bp.set_prior("", class_="shape") if built_in == "gamma" else None
    built_in = built_in or bp.mixture("beta_binomial", nmix=2)
    other = build_model(specify(bp.bf(first, *formulas[1:], **fixed), built_in, prior), DATA)
    program = translate(model, parameterization)
    size = dimension(program)
    point = np.random.default_rng(1).normal(0, 0.5, size)
    draws = draws_at(program, point + 1e-5 * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)]))
    renamed = {key.removeprefix("own_"): value for key, value in draws.values.items()}
    draws = replace(draws, values=renamed | {"shape": renamed.get("k")})
    natural = natural_vector(other, draws)
    slopes = (natural[1 : size + 1] - natural[size + 1 :]) / 2e-5
    is_idle = np.abs(slopes).max(axis=1) < 1e-9
    expected = log_joint(other, draws) + np.linalg.slogdet(slopes[~is_idle])[1]
    found = get_backend("embedded").evaluate(program.code, program.data, point[None])[0]
    assert found == pytest.approx(expected + stats.norm.logpdf(point[is_idle]).sum(), abs=1e-4)


def test_numpy_has_scipys_density_and_minus_infinity_where_stan_rejects():
    mu, phi = rng.uniform(0.1, 0.9, (70, 30)), rng.uniform(1, 9, (70, 1))
    phi[3] = 0
    observations = Observations(DATA.k.to_numpy(float), vint=DATA[["n"]].to_numpy(float))
    found = log_likelihood(beta_binomial(), observations, DparValues({}, {"mu": mu, "phi": phi}))
    expected = stats.betabinom.logpmf(DATA.k.to_numpy(), DATA.n.to_numpy(), mu * phi, (1 - mu) * phi)
    np.testing.assert_allclose(found, np.fmax(expected, -np.inf))


HURDLE = "y == 0 ? log(0.3) : log(0.7) + normal_lpdf(y | mu, sigma)"
LAWS = {
    "narrow and far": (own("normal_lpdf(y | mu, sigma)"), 1e5, 0.01, stats.norm),
    "heavy tails": (own("student_t_lpdf(y | 3, mu, sigma)"), -4, 2, lambda a, b: stats.t(3, a, b)),
    "a kink": (own("double_exponential_lpdf(y | mu, sigma)"), 1, 3, stats.laplace),
    "a pole": (own("gamma_lpdf(y | mu, sigma)"), 0.4, 1e-3, lambda a, b: stats.gamma(a, 0, 1 / b)),
    "two bounds": (own("beta_lpdf(y | mu, sigma)"), 0.7, 30, stats.beta),
    "a moving edge": (
        own("lognormal_lpdf(y - sigma | mu, 1)"),
        5,
        200,
        lambda a, b: stats.lognorm(1, b, np.exp(a)),
    ),
    "large counts": (
        own("poisson_lpmf(y | mu * sigma)", type="int"),
        300,
        20,
        lambda a, b: stats.poisson(a * b),
    ),
    "negative counts": (
        own("binomial_lpmf(y + 9 | 20, mu * sigma)", type="int"),
        *(0.5, 0.6, lambda a, b: stats.binom(20, a * b, -9)),
    ),
}


@pytest.mark.parametrize("name", LAWS)
def test_moments_and_draws_follow_from_the_density(name):
    family, mu, sigma, law = LAWS[name]
    mu = mu * np.array([[1, 1.1, 1], [0.9, 1, 0.9]])
    observations, values = (
        Observations(np.full(3, np.nan)),
        DparValues({"mu": mu}, {"sigma": np.full(1, sigma)}),
    )
    truth = law(mu, sigma)
    assert np.all(np.abs(expected_value(family, observations, values) - truth.mean()) < 1e-3 * truth.std())
    np.testing.assert_allclose(response_variance(family, observations, values), truth.var(), rtol=2e-3)
    many = replace(values, predicted={"mu": np.broadcast_to(mu[0], (300, 3))})
    draws, truth = simulate(family, observations, many, np.random.default_rng(0)), law(mu[0], sigma)
    below = truth.cdf(draws - family.is_discrete)
    uniform = below + (truth.cdf(draws) - below) * rng.random(draws.shape)
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > 1e-4


def test_a_point_mass_and_a_truncation():
    observations = Observations(np.full(2000, np.nan))
    values = DparValues({"mu": np.full(1, 2.0)}, {"sigma": np.ones(1), "k": np.full(1, 3.0)})
    np.testing.assert_allclose(expected_value(own(HURDLE), observations, values), 1.4, rtol=1e-4)
    zeros = np.sum(simulate(own(HURDLE), observations, values, rng) == 0)
    assert stats.binomtest(zeros, 2000, 0.3).pvalue > 1e-4
    between = Observations(np.full(1, np.nan), lower=np.full(1, 2.0), upper=np.full(1, 6.0))
    expected = stats.gamma(3, 0, np.exp(2) / 3).expect(lb=2, ub=6, conditional=True)
    assert expected_value(tailed("gamma", "k, k / mu"), between, values) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("body", "message"), [("cauchy_lpdf(y | mu, sigma)", "too heavy"), ("-square(y - mu)", "comes to 1.772")]
)
def test_a_density_with_no_mean_gives_no_number(body, message):
    with pytest.raises(bp.BrmspyError, match=message):
        expected_value(
            own(body), Observations(np.ones(1)), DparValues({"mu": np.ones(1)}, {"sigma": np.ones(1)})
        )


def test_data_reach_the_function_in_the_program_and_in_numpy():
    code = """real own_lpdf(real y, real mu, real known, vector v, array[] int at, matrix m, int one) {
      return normal_lpdf(y | mu + v[at[one]] + m[1, 2], known);
    }"""
    family = bp.custom_family("own", vars=["vreal1[n]", "v", "at", "m", "1"], data={"m": [[0, -1.5], [9, 9]]})
    stanvars = bp.stanvar(scode=code, block="functions") + bp.stanvar([7, 4], "v") + bp.stanvar([2], "at")
    fit = bp.brm(
        "x | vreal(t) ~ 1", DATA, family, bp.set_prior("", class_="Intercept"), stanvars=stanvars, seed=1
    )
    mu = fit.as_draws_df().b_Intercept.to_numpy() + 2.5
    np.testing.assert_allclose(fit.log_lik(), stats.norm.logpdf(DATA.x, mu[:, None], DATA.t))
    error = np.sum(DATA.t**-2) ** -0.5
    assert mu.mean() == pytest.approx(np.average(DATA.x, weights=DATA.t**-2), abs=5 * error / 1000**0.5)


def test_the_users_own_mean_and_draws_and_a_file_without_them(tmp_path):
    family = beta_binomial(
        posterior_epred=lambda mu, phi, n: mu * n, posterior_predict=lambda rng, mu, phi, n: n
    )
    arguments = {"seed": 1, "chains": 2, "file": tmp_path / "fit"}
    fit = bp.brm("k | vint(n) ~ x", DATA, family, **arguments)
    for each in (fit, bp.brm("k | vint(n) ~ x", DATA, family, **arguments)):
        assert (each.posterior_predict(ndraws=3) == DATA.n.to_numpy()).all()
    loaded = pickle.loads(pickle.dumps(bp.load(tmp_path / "fit")))
    np.testing.assert_allclose(loaded.posterior_epred(draw_ids=[0, 1]), fit.posterior_epred(draw_ids=[0, 1]))
    script = "import sys, brmspy; print(brmspy.load(sys.argv[1])); sys.exit('stanli' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, tmp_path / "fit"], check=True, capture_output=True)


def test_default_priors_are_brmss_by_the_parameters_names():
    names = ["mu", "phi", "zi", "tau", "ndt"]
    family = bp.custom_family("own", names, ["log", "log", "logit", "log", "log"], lb=0)
    priors = bp.get_prior("t ~ 1", DATA, family).set_index("class")
    assert list(priors.prior[names[1:]]) == ["gamma(0.01, 0.01)", "beta(1, 1)", "(flat)", "(flat)"]
    assert priors.ub["ndt"] == DATA.t.min()


SERIES = "real own_lpdf(vector y, vector mu) { return normal_lpdf(y - mean(y) | mu, 1); }"
LAST = "real last(real x) { return x; } real own_lpdf(real y, real mu) { return normal_lpdf(y | mu, 1); }"


@pytest.mark.parametrize(
    ("formula", "make", "message"),
    [
        ("t", lambda: own("normal_lpdf(y | mu, sigm)"), r'(?s)line 1.*"sigm" not in scope'),
        ("t", lambda: own("normal_lpdf(y | mu, -1)"), "Scale parameter is -1"),
        ("t", lambda: own("y > 3 ? negative_infinity() : 0"), "no finite log density"),
        ("t", lambda: own("0; } } model { target += 1; } functions { real f() { return 1"), "braces"),
        ("t", lambda: own("0", lb=[0, 1, 2]), "3 entries for 2"),
        ("t", lambda: own("0", links="logg"), "not a link"),
        ("t", lambda: own("0", dpars=["sigma"]), "one must be 'mu'"),
        ("t", lambda: own("0", log_lik=print), "computed by your Stan function"),
        ("t", lambda: bp.custom_family("gamma"), "is a built-in family"),
        ("t", lambda: bp.custom_family("own"), "needs the Stan function own_lpdf"),
        ("t", lambda: bp.custom_family("own", code=SERIES), "independent rows"),
        ("t", lambda: bp.custom_family("own", code=LAST), "function last of their own"),
        ("t", lambda: bp.custom_family("own", code='#include "a.stan"'), "#include"),
        ("t | cens(c)", lambda: own("normal_lpdf(y | mu, sigma)"), "needs the Stan function own_lc"),
        ("t | vint(n)", lambda: "gaussian", "does not take vint"),
        ("k", beta_binomial, "has no such term"),
        ("k | vint(t)", beta_binomial, "not a whole number"),
        ("k", lambda: beta_binomial(vars=None), "has 4 arguments, but is given 3"),
        ("k", lambda: beta_binomial(vars="size[n]", data={"size": DATA.n}), "follows the rows"),
        ("k | vreal(n)", lambda: beta_binomial(vars="vreal1[n]"), "it is a real number"),
        ("k", lambda: beta_binomial(data={"knots": [[1], [2, 3]]}), "of one length"),
        ("k", lambda: bp.custom_family("own", lb=10**400), "at most 1e"),
        ("k", lambda: bp.custom_family("own", ["mu", {}]), "cannot name a parameter"),
    ],
)
def test_faults_are_named_before_sampling(formula, make, message):
    with pytest.raises(bp.BrmspyError, match=message):
        bp.stancode(f"{formula} ~ x", DATA, make())


def test_stanvars_that_would_change_the_model_unseen_are_refused():
    with pytest.raises(bp.BrmspyError, match="would not know of it"):
        bp.stanvar(scode="target += 1;", block="model")
    with pytest.raises(bp.BrmspyError, match="Nothing uses the stanvars 'm'"):
        bp.stancode("t ~ x", DATA, stanvars=bp.stanvar(5, "m"))
