import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import brmspy as bp
from brmspy.inference.savage_dickey import density_ratio
from tests.posterior.handmade import made_up_fit, study
from tests.prediction.studies import with_block, with_coefficients

SIZE = 4000
FIT = made_up_fit("y ~ f * x + (1 + x | g)")
NAMED = FIT.as_draws_df()


def even(distribution, seed=0):
    """Draws with no sampling noise in their own margin, so that a tolerance measures the method's bias."""
    return np.random.default_rng(seed).permutation(distribution.ppf((np.arange(SIZE) + 0.5) / SIZE))


def slopes(prior, x, z=None):
    fit = made_up_fit("y ~ x + z", prior=prior, iter=SIZE)
    columns = [even(stats.norm(1, 0.5), 2), even(x), even(z or stats.norm(), 1)]
    return with_coefficients(fit, np.column_stack(columns))


def ratio(fit, text, **options):
    return fit.hypothesis(text, **options)["Evid.Ratio"].item()


def test_one_sided_rows_follow_brms():
    result = bp.hypothesis(FIT, ["fb > fc + 0.1", "fb:x>0", "exp(x) <= 1.4"])
    difference = NAMED.b_fb - NAMED.b_fc - 0.1
    share = (difference > 0).mean()
    expected = [
        difference.mean(),
        difference.std(),
        *difference.quantile([0.05, 0.95]),
        share / (1 - share),
        share,
    ]
    assert (
        " ".join(result.table) == "Hypothesis Estimate Est.Error CI.Lower CI.Upper Evid.Ratio Post.Prob Star"
    )
    assert_allclose(result.table.iloc[0, 1:7].astype(float), expected)
    assert list(result["Hypothesis"]) == ["(fb)-(fc+0.1) > 0", "(fb:x) > 0", "(exp(x))-(1.4) < 0"]
    assert list(result["Star"]) == ["", "*", ""]
    assert_allclose(result.samples["H3"], np.exp(NAMED.b_x) - 1.4)


def test_equalities_have_wider_intervals_and_need_a_proper_prior():
    result = FIT.hypothesis({"<slope>": "x = 0.3"}, alpha=0.1, robust=True)
    assert_allclose(
        result.table.iloc[0, [1, 3, 4]].astype(float), NAMED.b_x.quantile([0.5, 0.05, 0.95]) - 0.3
    )
    assert np.isnan(result["Evid.Ratio"].item())
    assert "prior of b_x is flat" in repr(result)
    assert "<slope>" not in result._repr_html_()


def test_classes_groups_and_full_names():
    expected = NAMED.sd_g__Intercept - NAMED.sd_g__x
    assert_allclose(FIT.hypothesis("Intercept > x", class_="sd", group="g").draws[:, 0], expected)
    assert_allclose(FIT.hypothesis("sd_g__Intercept > sd_g__x", class_=None).draws[:, 0], expected)
    assert_allclose(
        FIT.hypothesis("r_g[s.1,x]^2 > sigma").draws[:, 0], NAMED["r_g[s.1,x]"] ** 2 - NAMED.sigma
    )
    with pytest.raises(bp.BrmspyError, match="no parameter 'Intercept'"):
        made_up_fit("y ~ x + (0 + x | g)").hypothesis("Intercept > 0", class_="sd", group="g")


def test_punctuation_in_a_name():
    fit = made_up_fit("y ~ f", study().assign(f=np.resize(["a", "b<5%"], 60)))
    assert_allclose(fit.hypothesis("`fb<5%` > 0").draws[:, 0], fit.as_draws_df()["b_fb<5%"])


def test_scopes_test_each_level():
    effects = NAMED[[f"r_g[s.{level},x]" for level in range(6)]].to_numpy()
    assert_allclose(FIT.hypothesis("x > 0", scope="ranef", group="g").draws, effects)
    result = FIT.hypothesis(["x > fb", "x = 0"], scope="coef", group="g")
    assert_allclose(result.draws[:, :6], effects + (NAMED.b_x - NAMED.b_fb).to_numpy()[:, None])
    assert list(result["Group"]) == [f"s {level}" for level in range(6)] * 2


def test_tail_probability_is_twice_the_rarer_side():
    fit = slopes(None, stats.norm(-1.96, 1))
    assert fit.tail_probability()["x"] == pytest.approx(0.05)
    assert fit.tail_probability("x + 1.96").item() == pytest.approx(1)
    assert fit.hypothesis("x < 0").tail_probability.item() == pytest.approx(0.05)


def local_ratio(posterior, prior):
    return np.exp(density_ratio(even(posterior), lambda edges: np.diff(prior.cdf(edges))).log)


@pytest.mark.parametrize("distance", [0, 1, 2, 2.8])
@pytest.mark.parametrize("width", [1, 1000])
def test_point_null_of_a_normal_posterior(distance, width):
    posterior = stats.norm(0.2 * distance, 0.2)
    assert local_ratio(posterior, stats.norm(0, width)) == pytest.approx(
        posterior.pdf(0) / stats.norm.pdf(0, 0, width), rel=0.03
    )


@pytest.mark.parametrize("posterior", [stats.t(4, 0.5, 0.2), stats.t(4, 0.1, 0.2), stats.gamma(6, -0.3, 0.1)])
def test_point_null_of_a_heavy_or_skewed_posterior(posterior):
    assert local_ratio(posterior, stats.cauchy) == pytest.approx(
        posterior.pdf(0) / stats.cauchy.pdf(0), rel=0.1
    )


@pytest.mark.parametrize("distance", [0, 2])
def test_the_error_of_a_ratio_is_its_spread_over_samples(distance):
    samples = np.random.default_rng(0).normal(distance, 1, (200, SIZE))
    found = [density_ratio(each, lambda edges: np.diff(stats.norm(0, 5).cdf(edges)))[:2] for each in samples]
    logs, errors = np.transpose(found)
    assert logs.std() == pytest.approx(errors.mean(), rel=0.25)


def test_point_nulls_of_expressions():
    x, z = stats.norm(0.3, 0.3), stats.norm(0.1, 0.4)
    normal = slopes([bp.set_prior("normal(0.5, 2)"), bp.set_prior("normal(0, 3)", class_="Intercept")], x, z)
    expected = stats.norm.pdf(0, 0.1, np.hypot(0.3, 0.8)) / stats.norm.pdf(0, -0.5, np.hypot(2, 4))
    assert ratio(normal, "x = 2 * z") == pytest.approx(expected, rel=0.05)
    assert ratio(normal, "exp(x) = 1") == pytest.approx(ratio(normal, "x = 0"), rel=0.05)
    means = normal.data[["x", "z"]].mean().to_numpy()
    prior = stats.norm(-0.5 * means.sum(), np.linalg.norm([3, *2 * means]))
    assert ratio(normal, "Intercept = 0") == pytest.approx(stats.norm.pdf(0, 1, 0.5) / prior.pdf(0), rel=0.03)
    cauchy = slopes(bp.set_prior("cauchy(0, 1)"), x, z)
    expected = stats.norm.pdf(0, 0.2, 0.5) / stats.cauchy.pdf(0, 0, 2)
    assert ratio(cauchy, "x = z") == pytest.approx(expected, rel=0.05)


def test_point_nulls_of_a_correlation_and_of_an_sd_on_its_bound():
    priors = [bp.set_prior("lkj(2)", class_="cor"), bp.set_prior("normal(0, 1)", class_="sd")]
    fit = made_up_fit("y ~ (1 + x + z | g)", prior=priors, iter=SIZE)
    sd, correlation = stats.truncnorm(-0.5, np.inf, 0.1, 0.2), np.tile(np.eye(3), (SIZE, 1, 1))
    correlation[:, 0, 1] = correlation[:, 1, 0] = even(stats.norm(0.2, 0.15))
    fit = with_block(fit, sds=even(sd)[:, None], correlation=correlation)
    assert local_ratio(sd, stats.halfnorm) == pytest.approx(sd.pdf(0) / stats.halfnorm.pdf(0), rel=0.03)
    prior = 1 / integrate.quad(lambda r: (1 - r**2) ** 1.5, -1, 1)[0]
    assert ratio(fit, "cor_g__Intercept__x = 0") == pytest.approx(
        stats.norm.pdf(0, 0.2, 0.15) / prior, rel=0.03
    )
    assert "rules that value out" in fit.hypothesis("sd_g__x = -1").notes[0]


def test_a_far_null_that_is_no_sum_is_flagged_and_given_no_number():
    fit = slopes(bp.set_prior("normal(0, 1)"), stats.norm(0.8, 0.1))
    with pytest.warns(bp.BrmspyWarning, match="posterior SDs.*beyond what 4,000 draws resolve"):
        result = fit.hypothesis(["x^3 + x = 0", "x > 0"])
    assert np.isnan(result["Evid.Ratio"][0]) and result["Evid.Ratio"][1] == np.inf
    assert list(result["Star"]) == ["*", "*"]
    assert all("beyond what" in note for note in result.notes) and len(result.notes) == 2


def test_ordered_thresholds_and_constants_get_no_ratio():
    assert np.isnan(ratio(made_up_fit("rating ~ 1", family="cumulative"), "Intercept[1] = 1"))
    assert np.isnan(ratio(made_up_fit("y ~ x", prior=bp.set_prior("constant(1)", coef="x")), "x = 1"))


def test_a_sampled_bayes_factor_is_the_conjugate_one():
    data = study()
    priors = [bp.set_prior("normal(0, 0.5)"), bp.set_prior("constant(1)", class_="sigma")]
    # The density at a point has a relative error near 1.5 / sqrt(ESS): here a tenth of the tolerance.
    fit = bp.brm("y2 ~ 0 + z", data, prior=priors, iter=20_000, seed=1, progress=False)
    with_slope = stats.multivariate_normal.logpdf(data.y2, cov=np.eye(60) + 0.25 * np.outer(data.z, data.z))
    assert ratio(fit, "z = 0") == pytest.approx(
        np.exp(stats.norm.logpdf(data.y2).sum() - with_slope), rel=0.15
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x", "two sides"),
        ("0 < x < 1", "two sides"),
        ("x != 0", "two sides"),
        ("x >", "two sides"),
        ("1 > 0", "names no parameter"),
        ("fbb > 0", "Did you mean 'fb'"),
        ("print(x) > 0", r"print\(\).*not known"),
        ("log(x - 0.3) > 0", "not a finite number"),
        ([], "at least one"),
        (3, "is text"),
    ],
)
def test_bad_hypotheses_are_named(text, message):
    with pytest.raises(bp.BrmspyError, match=message):
        FIT.hypothesis(text)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ mo(dose) * f + s(x) + I(z^2) + poly(y2, 2)", {}),
        ("y ~ odd * z + `2back` + I(x > 2)", {}),
        ("rating ~ mo(dose) + odd", {"family": "cumulative"}),
        ("odd ~ mo(dose)", {"family": "categorical"}),
        (bp.bf("mvbind(y, y2) ~ mo(dose)", "sigma ~ odd + s(x)"), {}),
    ],
)
def test_every_name_of_fixef_works(formula, options):
    levels = ["0", "<5", ">=5", "50%", "a&b", "a|b", "x!", "n\\a", "{#1}", "t̪ʰ", "~;@", "1.5", "1"]
    data = study(size=20).assign(odd=np.resize(levels, 120), **{"2back": np.arange(120.0) ** 0.5})
    fit = made_up_fit(formula, data, **options)
    for name, estimate in fit.fixef()["Estimate"].items():
        found = fit.hypothesis([f"{name} > 0", f"1<2*{name}", f"`{name}` < 0"])["Estimate"]
        assert found.tolist() == pytest.approx([estimate, 1 - 2 * estimate, estimate])
        assert fit.tail_probability(name).item() == fit.tail_probability()[name]
