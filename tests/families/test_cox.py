"""The Cox model against the definition of its splines, and quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate

import brmspy as bp
from brmspy.families.catalogue.survival import hazard_basis
from brmspy.model import build_model, specify
from brmspy.stan import translate
from tests.stan.test_exactness import density_error

SAMPLER = {"seed": 1, "chains": 2, "iter": 800, "warmup": 300}
EVERYTHING = "time | bhaz(gr = site, df = 6) + cens(status, end) + trunc(lb = entry) + weights(w) ~ x"


@pytest.fixture(scope="module")
def times():
    rng = np.random.default_rng(0)
    x = rng.normal(size=90)
    time = rng.exponential(10 * np.exp(-0.5 * x))
    status = np.resize(["none", "right", "none", "left", "interval"], 90)
    entry = time * np.resize([0, 0, 0.5], 90)
    site = np.resize(["north", "south"], 90)
    return pd.DataFrame(
        {
            "x": x,
            "time": time,
            "status": status,
            "end": time + 1,
            "entry": entry,
            "site": site,
            "w": rng.uniform(0.5, 2, 90),
        }
    )


@pytest.fixture(scope="module")
def fit(times):
    return bp.brm(EVERYTHING, times, "cox", **SAMPLER)


def m_spline(knots, place, order, t):
    """Ramsay's (1988) recursion."""
    start, end = knots[place], knots[place + order]
    if not start <= t < end:
        return 0.0
    if order == 1:
        return 1 / (end - start)
    parts = (t - start) * m_spline(knots, place, order - 1, t) + (end - t) * m_spline(
        knots, place + 1, order - 1, t
    )
    return order * parts / ((order - 1) * (end - start))


def test_the_log_likelihood_follows_from_the_hazard(fit, times):
    longest = times.end.where(times.status == "interval", times.time).max()
    last = longest + (longest - times.time.min()) / 50
    knots = [0.0] * 4 + [*times.time.quantile([1 / 3, 2 / 3])] + [last] * 4
    draw, expected = fit.as_draws_df().iloc[0], []
    for row in times.iloc[:15].itertuples():

        def hazard(t, row=row):
            baseline = sum(draw[f"sbhaz[{row.site},{k + 1}]"] * m_spline(knots, k, 4, t) for k in range(6))
            return baseline * np.exp(draw["b_Intercept"] + draw["b_x"] * row.x)

        entry, own, end = (
            np.exp(-integrate.quad(hazard, 0, t, points=knots[4:6], epsabs=1e-12)[0])
            for t in (row.entry, row.time, row.end)
        )
        mass = {"none": hazard(row.time) * own, "right": own, "left": entry - own, "interval": own - end}
        expected.append(row.w * np.log(mass[row.status] / entry))
    np.testing.assert_allclose(fit.log_lik(times.iloc[:15])[0], expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("formula", ["time ~ x + (1 | site)", EVERYTHING])
def test_both_programs_have_the_density(times, formula):
    model = build_model(specify(formula, "cox"), times)
    errors = [density_error(translate(model, each), seed=0) for each in ("auto", "plain")]
    np.testing.assert_allclose(errors, 0, atol=1e-4)


def test_the_shares_are_reported(fit):
    assert "sbhaz[south,6]" in fit.summary().spec_pars.index
    assert "shares of the baseline hazard" in str(bp.methods_text(fit))


def test_splines_of_degree_zero_are_a_piecewise_constant_hazard():
    areas = hazard_basis((0.0, 2.0, 10.0), np.array([1.0, 6.0]), integrated=True)
    np.testing.assert_allclose(areas, [[0.5, 0], [1, 0.5]])


def test_each_stratum_may_have_its_own_prior(times):
    prior = bp.set_prior("dirichlet(3)", class_="sbhaz", group="south")
    data = bp.standata("time | bhaz(site, knots = c(3, 8), degree = 1) ~ x", times, "cox", prior)
    assert (list(data["sbhaz1_dirichlet"]), list(data["sbhaz2_dirichlet"])) == ([1] * 4, [3] * 4)


def test_tied_times_do_not_repeat_a_knot(times):
    tied = times.assign(time=np.minimum(np.ceil(times.time), 5))
    assert np.isfinite(bp.standata("time | bhaz(df = 7) ~ x", tied, "cox")["splines_at_y"]).all()


def test_what_a_hazard_cannot_say_is_refused(fit, times):
    for call in (fit.predict, fit.fitted, fit.bayes_R2, fit.residuals):
        with pytest.raises(bp.BrmspyError, match="cox model"):
            call()
    with pytest.raises(bp.BrmspyError, match="known only from"):
        fit.log_lik(times.iloc[:1].assign(time=1e4))
    assert fit.fitted(pd.DataFrame({"x": [0.0], "entry": 0}), dpar="mu").shape[0] == 1


@pytest.mark.parametrize(
    ("left", "family", "message"),
    [
        ("time | bhaz(df = 3)", "cox", "above the degree"),
        ("time | bhaz(knots = c(1, 5000))", "cox", "between those"),
        ("time | bhaz(Boundary.knots = c(0, 2), knots = 1)", "cox", "known only from"),
        ("time | bhaz(df = 6)", "weibull", r"does not take bhaz\(\)"),
        ("-time", "cox", "0 or more"),
    ],
)
def test_bad_input_names_its_cause(times, left, family, message):
    with pytest.raises(bp.BrmspyError, match=message):
        bp.stancode(f"{left} ~ x", times, family)
