import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from brmspy.api.formulas import bf
from brmspy.model import (
    linear_predictor,
    log_prior,
    named_draws,
    pointwise_log_likelihood,
    rebind,
    select_draws,
    take_rows,
)
from brmspy.priors import set_prior
from tests.model.examples import DATA, make_data, model_of, random_draws

RICH = bf("y ~ x + mo(o):w + s(freq) + offset(w) + (x |p| g) + (1 | h)", "sigma ~ x + (1 |p| g)")


@pytest.fixture(scope="module")
def rich():
    model = model_of(RICH)
    return model, random_draws(model)


def test_the_linear_predictor_is_the_sum_of_its_named_parts(rich):
    model, draws = rich
    named, mu = named_draws(model, draws), linear_predictor(model, draws, 0)
    design = model.predictors[0].design
    mo = design.terms[0].name
    for i, row in enumerate(DATA.itertuples()):
        g = row.g.replace(" ", ".")
        expected = named["b_Intercept"] + row.w + (named["b_x"] + named[f"r_g[{g},x]"]) * row.x
        expected += named[f"r_g[{g},Intercept]"] + named[f"r_h[{row.h},Intercept]"]
        expected += named[f"bsp_{mo}"] * row.w * 3 * sum(named[f"simo_{mo}1[{k}]"] for k in range(1, row.o))
        expected += named["bs_sfreq_1"] * design.matrix[i, design.coefs.index("sfreq_1")]
        expected += sum(named[f"s_sfreq_1[{k}]"] * z for k, z in enumerate(design.terms[1].matrix[i], 1))
        assert mu[:, i] == pytest.approx(expected)


def test_many_levels_give_the_same_sums():
    data = make_data(600).assign(g=np.arange(600) % 150)
    model = model_of("y ~ 0 + (x | g)", data)
    draws = random_draws(model)
    effects = draws.blocks[0].effects[:, data.g]
    assert linear_predictor(model, draws, 0) == pytest.approx(
        effects[..., 0] + effects[..., 1] * data.x.values
    )


def test_include_selects_columns_of_blocks(rich):
    model, draws = rich
    slopes = draws.blocks[0].effects[:, model.blocks[0].index, 1] * DATA.x.values
    without = linear_predictor(model, draws, 0, include=[[], [False]])
    for chosen in ([1], np.array([False, True, True])):
        assert linear_predictor(model, draws, 0, include=[chosen, []]) - without == pytest.approx(slopes)


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.lists(st.integers(0, len(DATA) - 1), min_size=1, max_size=20, unique=True))
def test_rows_folds_and_new_data_agree(rich, rows):
    model, draws = rich
    rows, expected = np.array(rows), pointwise_log_likelihood(model, draws)[:, rows]
    encoded = rebind(model, model.design.encode(DATA.iloc[rows], response=True))
    assert pointwise_log_likelihood(model, draws, rows) == pytest.approx(expected)
    assert pointwise_log_likelihood(take_rows(model, rows), draws) == pytest.approx(expected)
    assert pointwise_log_likelihood(encoded, select_draws(draws, np.array([4, 1]))) == pytest.approx(
        expected[[4, 1]]
    )


def test_new_data_may_leave_a_group_out(rich):
    model, draws = rich
    rebound = rebind(model, model.design.encode(DATA.drop(columns="g"), response=False, groups=["h"]))
    expected = linear_predictor(model, draws, 0, include=[[], None])
    assert linear_predictor(rebound, draws, 0) == pytest.approx(expected)


@pytest.mark.parametrize("rescor", [True, False])
def test_several_responses_score_jointly_or_alone(rescor):
    model = model_of(bf("mvbind(x, freq) ~ 1", rescor=rescor))
    draws = random_draws(model)
    one = {name: values[3] for name, values in named_draws(model, draws).items()}
    mean, sds = [one["b_x_Intercept"], one["b_freq_Intercept"]], [one["sigma_x"], one["sigma_freq"]]
    r = one.get("rescor__x__freq", 0)
    joint = stats.multivariate_normal(mean, np.outer(sds, sds) * [[1, r], [r, 1]]).logpdf(DATA[["x", "freq"]])
    assert pointwise_log_likelihood(model, draws)[3] == pytest.approx(joint)
    alone = stats.norm.logpdf(DATA.freq, mean[1], sds[1])
    assert pointwise_log_likelihood(model, draws, response=1)[3] == pytest.approx(alone)


def test_lprior_sums_normalised_densities_at_the_centred_intercept():
    priors = [
        set_prior("normal(1, 2)", ["Intercept", "b", "sd"]),
        set_prior("lkj(3)", "cor"),
        set_prior("log_uniform(-1, 3)", "sigma"),
        set_prior("dirichlet(1, 2, 3)", "simo", "moo1"),
    ]
    model = model_of("y ~ x + mo(o) + (x | g)", prior=priors)
    named, normal = named_draws(model, random_draws(model)), stats.norm(1, 2)
    expected = sum(normal.logpdf(named[name]) for name in ("b_x", "bsp_moo", "sd_g__Intercept", "sd_g__x"))
    expected += normal.logpdf(named["b_Intercept"] + DATA.x.mean() * named["b_x"]) - 2 * normal.logsf(0)
    expected += stats.beta(3, 3, -1, 2).logpdf(named["cor_g__Intercept__x"]) - np.log(4 * named["sigma"])
    expected += stats.dirichlet.logpdf([named[f"simo_moo1[{k}]"] for k in (1, 2, 3)], [1, 2, 3])
    assert named["lprior"] == pytest.approx(expected)


def test_lprior_counts_a_shared_nu_once():
    flat = set_prior("", ["Intercept", "sigma"] * 2, resp=["y", "y", "rt", "rt"])
    model = model_of("mvbind(y, rt) ~ 1", family="student", prior=flat)
    named, gamma = named_draws(model, random_draws(model)), stats.gamma(2, scale=10)
    assert named["lprior"] == pytest.approx(gamma.logpdf(named["nu"]) - gamma.logsf(1) + np.log(0.5))


@pytest.mark.parametrize("dist", ["gaussian", "student", "lognormal"])
def test_the_density_of_group_effects_and_smooths(dist):
    model = model_of(f'y ~ s(freq) + (x | gr(g, dist = "{dist}"))')
    draws = random_draws(model)
    block = draws.blocks[0]
    covariance, effects = block.correlation[0] * np.outer(block.sds[0], block.sds[0]), block.effects[0]
    if dist == "gaussian":
        expected = stats.multivariate_normal(cov=covariance).logpdf(effects).sum()
    elif dist == "student":
        expected = stats.multivariate_t(shape=covariance, df=block.shape[0]).logpdf(effects).sum()
    else:
        root, raw = np.linalg.cholesky(covariance), stats.lognorm(block.shape[0])
        unit = stats.lognorm(block.shape[0], -raw.mean() / raw.std(), 1 / raw.std())
        expected = unit.logpdf(np.linalg.solve(root, effects.T)).sum() - 6 * np.linalg.slogdet(root)[1]
    expected += stats.norm.logpdf(draws["s_s1_mu"][0], 0, draws["sds_s1_mu"][0]).sum()
    assert np.isfinite(expected)
    assert (log_prior(model, draws.values, with_latent=True) - draws.log_prior)[0] == pytest.approx(expected)


def test_a_correlation_rounded_to_one_spoils_no_draw():
    model = model_of("y ~ (x + w | g)", prior=set_prior("lkj(2)", "cor"))
    draws = random_draws(model)
    determinants = np.linalg.det(draws.blocks[0].correlation[1:])
    second_diagonals = np.sqrt(1 - draws.blocks[0].correlation[1:, 0, 1] ** 2)
    draws.blocks[0].correlation[:2] = np.ones((3, 3)), np.eye(3)
    again = log_prior(model, draws.values)
    assert np.isfinite(again).all()
    assert draws.log_prior[1] - again[1] == pytest.approx(np.log(determinants * second_diagonals)[0])
