"""Variances that a design cannot identify, and the tests that would rest on them."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import null_space

import brmspy as bp

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning", "error::RuntimeWarning")


def sites(seed=0, count=3, size=12):
    rng, site = np.random.default_rng(seed), np.repeat(np.arange(count), size)
    data = pd.DataFrame(
        {"site": site, "same": site + 10, "x": rng.normal(size=len(site)), "row": range(len(site))}
    )
    data = data.assign(treatment=np.array(list("pqr"))[site % 3], f=np.resize(list("uv"), len(site)))
    data = data.assign(h=rng.integers(4, size=len(site)), pair=data.row // 2, w=rng.uniform(1, 2, len(site)))
    mean = rng.normal(size=count)[site] + 0.3 * data.x
    return data.assign(
        y=mean + rng.normal(size=len(site)),
        k=rng.poisson(np.exp(1 + mean / 2)),
        hit=rng.random(len(site)) < 0.5,
    )


@pytest.fixture(params=["REML", "ML", "poisson"])
def fitted(request):
    if request.param == "poisson":
        return lambda right, data: bp.glmer(f"k ~ {right}", data, "poisson")
    return lambda right, data: bp.lmer(f"y ~ {right}", data, REML=request.param == "REML")


def test_nothing_is_tested_against_a_variance_that_the_treatments_absorb(fitted):
    with pytest.warns(bp.BrmspyWarning, match=r"does not identify sd\(Intercept\) of site"):
        fit = fitted("treatment + x + (1 | site)", sites())
    assert "valid maximum" not in repr(fit)
    assert "does not identify" in repr(fit) and "does not identify" in repr(fit.rePCA())
    for table in (
        fit.summary().fixed.drop(columns="Estimate"),
        fit.confint(parm="beta_"),
        fit.vcov()[["treatmentq"]],
    ):
        assert table.drop(index="x").isna().all(axis=None)
        assert table.loc["x"].notna().all()
    for type_ in (2, 3):
        assert bp.anova(fit, type=type_).table.iloc[:, -1].isna().tolist() == [True, False]
    assert fit.fitted()["Est.Error"].notna().all()
    assert fit.fitted(re_formula="NA")["Est.Error"].isna().all()
    assert fit.predict(sites().assign(site=99), allow_new_levels=True)["Q2.5"].isna().all()
    assert fit.ranef()["site"]["Intercept"]["Est.Error"].isna().all()


@pytest.mark.parametrize(
    ("small", "large", "freedom"),
    [
        ("x + (1 | site)", "x + treatment + (1 | site)", np.nan),
        ("treatment", "treatment + (1 | site)", np.nan),
        ("(1 | site)", "(1 | site) + (1 | same)", np.nan),
        ("treatment + (1 | site)", "treatment + x + (1 | site)", 1),
        ("treatment + x + (1 | site)", "treatment + x + (x | site)", 1),
        ("(1 | site)", "(1 | site) + (1 | same) + (1 | h)", 1),
    ],
)
def test_likelihood_ratios_count_only_what_is_identified(fitted, small, large, freedom):
    row = bp.anova(fitted(small, sites()), fitted(large, sites())).table.iloc[1]
    assert row["Df"] == pytest.approx(freedom, nan_ok=True)
    assert np.isnan(row["Pr(>Chisq)"]) == np.isnan(freedom)


def test_one_more_site_identifies_the_variance(fitted):
    fit = fitted("treatment + (1 | site)", sites(count=4))
    assert "does not identify" not in repr(fit)
    assert fit.confint().notna().all(axis=None)


def test_a_duplicate_leaves_the_tests_of_coefficients_alone():
    data = sites(count=9)
    twice, once = (bp.lmer(f"y ~ treatment + (1 | site){more}", data) for more in (" + (1 | same)", ""))
    pd.testing.assert_frame_equal(twice.anova().table, once.anova().table, rtol=1e-3)
    assert "sd(Intercept) of same and sd(Intercept) of site" in repr(twice)


def test_an_effect_for_each_row_needs_counts():
    assert "does not identify" in repr(bp.glmer("hit ~ x + (1 | row)", sites(), "bernoulli"))
    assert "does not identify" not in repr(bp.glmer("k ~ x + (1 | row)", sites(), "poisson"))


def dense_unknowns(fit):
    """Whether each SD, then sigma, has a part in some sum of the M G M that is zero."""
    model, size = fit.model, fit.nobs
    rest, parts, is_sd = null_space(model.predictors[0].design.matrix.T), [], []
    for block in model.blocks:
        pairs = [(i, k) for each in block.correlations for i in each.members for k in each.members if i < k]
        for i, k in [(k, k) for k in range(len(block.coefs))] + pairs:
            part = np.outer(block.matrix[:, i], block.matrix[:, k]) * (block.index[:, None] == block.index)
            parts.append(part + part.T)
            is_sd.append(i == k)
    parts.append(np.eye(size) / (1 if fit.precisions is None else fit.precisions))
    null = null_space(np.column_stack([(rest.T @ part @ rest).ravel() for part in parts]), 1e-9)
    return (abs(null) > 1e-7).any(axis=1)[[*is_sd, True]].tolist(), len(parts) - null.shape[1]


FIXED = ["1", "0", "x", "treatment", "treatment * x", "treatment * f", "factor(h) + f"]
GROUPS = ["(1 | site)", "(x | site)", "(f || same)", "(0 + f || site)", "(treatment | site)", "(1 | h)"]
GROUPS += ["(f | pair)", "(1 | site:f)", "(x + I(2 * x) | h)", "(0 + treatment || same)"]


@pytest.mark.parametrize("seed", range(40))
def test_unidentified_sds_are_those_that_dense_matrices_show(seed):
    rng = np.random.default_rng(seed)
    data = sites(seed, rng.integers(3, 7), 8).sample(frac=rng.choice([0.9, 1]), random_state=seed)
    groups = {term.split()[-1]: term for term in rng.choice(GROUPS, 3)}
    formula = f"y ~ {rng.choice(FIXED)} + {' + '.join(groups.values())}"
    fit = bp.lmer(formula, data, weights=rng.choice([None, "w"]))
    found = fit.estimates.identification
    unknown = np.concatenate([each.diagonal() for each in found.unknown]).tolist()
    assert (unknown, found.n_parameters) == dense_unknowns(fit), formula


@pytest.mark.parametrize("origin", [1e3, 1e6, 1e9])
@pytest.mark.parametrize("term", ["(x | site)", "(x || site)"])
def test_a_far_origin_costs_no_coefficient_its_test(term, origin):
    fit = bp.lmer(f"y ~ x + {term}", sites(count=8).eval(f"x = x + {origin}"))
    assert not fit.estimates.untestable.any()
