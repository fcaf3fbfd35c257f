"""What may be compared, and what the comparison says. The draws are made up."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import brmspy as bp
from brmspy.api.fit import Fit
from brmspy.criteria import Comparison
from tests.posterior.handmade import made_up_fit, study

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")

DATA = study().assign(
    rt=lambda d: np.exp(d.y / 2) + 1, count=np.resize([0, 1, 2, 3, 5], 60), w=np.resize([1, 2, 0], 60)
)


def fit(formula, data=DATA, **arguments):
    return made_up_fit(formula, data, iter=400, **arguments)


def with_missing(**rows):
    return DATA.assign(**{name: DATA[name].mask(DATA.index.isin(where)) for name, where in rows.items()})


@pytest.mark.parametrize("criterion", ["loo", "waic", "dic", "kfold"])
def test_different_rows_are_refused_at_once_naming_the_column(criterion):
    frame = with_missing(z=[3, 7])
    first = fit("y ~ x", frame)
    with pytest.raises(bp.BrmspyError, match=r"60 and 58.*missing values in 'z'.*dropna"):
        bp.loo_compare(first, fit("y ~ x + z", frame), criterion=criterion)
    assert not first.cache


def test_the_head_names_the_families_only_where_they_differ():
    normal = fit("rt ~ x")
    assert "rt ~ x [lognormal]" in str(bp.waic(normal, fit("rt ~ x", family="lognormal")))
    assert "gaussian" not in str(bp.waic(normal, fit("rt ~ 1")))


def test_equal_counts_of_different_rows_are_refused():
    frame = with_missing(x=[3], z=[4]).assign(y=np.resize([0, 1, 1, 1, 1, 0], 60))
    with pytest.raises(bp.BrmspyError, match="'x'.*'z'"):
        bp.loo(fit("y ~ x", frame), fit("y ~ z", frame))
    with pytest.raises(bp.BrmspyError, match="different rows"):
        bp.loo(fit("y ~ x", DATA.iloc[:30]), fit("y ~ x", DATA.iloc[30:]))
    with pytest.raises(bp.BrmspyError, match="different values of 'y'"):
        bp.loo(fit("y ~ x"), fit("y ~ x", DATA.sort_values("x", ignore_index=True)))


@pytest.mark.parametrize("group", [None, "g"])
@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.sample(frac=1, random_state=1),
        lambda d: d.reset_index(drop=True),
        lambda d: d.astype({"count": float}),
    ],
    ids=["shuffled", "renumbered", "float"],
)
def test_the_same_rows_in_another_guise_have_the_same_scores(change, group):
    frame = DATA.iloc[5:]
    fits = [fit("count ~ x + (1 | g)", each) for each in (frame, change(frame))]
    table = bp.loo(*fits, group=group, reloo=False).table
    assert table[["elpd_diff", "se_diff"]].to_numpy() == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize("formula", ["rt ~ x", "log(rt) ~ x"])
@pytest.mark.parametrize(
    "relabel",
    [
        lambda d: d.set_axis(d.index + 1),
        lambda d: d.set_axis(d.index[::-1]),
        lambda d: d.set_axis([f"trial {k}" for k in d.index]),
        lambda d: d.set_index([d.g, d.index]),
        lambda d: d.set_axis(d.index % 10),
        lambda d: d.dropna().set_axis(np.arange(58) + 1000),
        lambda d: d.dropna().reset_index(drop=True),
    ],
)
def test_the_same_rows_under_other_labels_are_compared_though_some_were_dropped(relabel, formula):
    frame = with_missing(x=[3, 7])
    found = bp.waic(fit("rt ~ x", frame), fit(formula, relabel(frame))).pointwise
    pd.testing.assert_frame_equal(found, bp.waic(fit("rt ~ x", frame), fit(formula, frame)).pointwise)


def test_labels_decide_where_the_responses_cannot():
    frame = with_missing(x=[3]).assign(y=np.repeat([0, 1], 30))
    with pytest.raises(bp.BrmspyError, match="different rows"):
        bp.loo(fit("y ~ x", frame), fit("y ~ z", frame.drop(4)))
    fits = [fit("y ~ z", each, family="bernoulli") for each in (frame, frame.sort_values(["y", "z"]))]
    assert bp.waic(*fits).table.se_diff.to_numpy() == pytest.approx(0, abs=1e-8)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_model_that_finds_a_row_impossible_loses():
    possible = scored(120)["a"]
    failed = replace(possible, pointwise=possible.pointwise.mask(possible.pointwise.index == 3, -np.inf))
    found = bp.loo_compare({"a": failed, "b": possible, "c": failed})
    assert found.winner == "b" and found.table.weight["b"] == pytest.approx(1)
    with pytest.raises(bp.BrmspyError, match="impossible.*rows, 3"):
        bp.loo_compare(failed, failed)


@pytest.mark.parametrize("group", [None, "g"])
@pytest.mark.parametrize("terms", ["", "| weights(w)", "| cens(count == 5)"])
def test_a_logged_response_equals_a_lognormal_one(terms, group):
    logged, direct = (
        fit(f"log(rt) {terms} ~ x + (1 | g)"),
        fit(f"rt {terms} ~ x + (1 | g)", family="lognormal"),
    )
    found = bp.loo(logged, direct, group=group, reloo=False)
    assert found.pointwise["logged"].to_numpy() == pytest.approx(
        found.pointwise["direct"].to_numpy(), abs=1e-5
    )
    assert "Jacobian of the transform was added for logged" in repr(found)


def test_a_reciprocal_has_its_jacobian_and_a_shared_transform_has_none():
    speed, logged = fit("-10 / rt ~ x"), fit("log(rt) ~ x")
    expected = speed.loo().elpd + np.log(10 / DATA.rt**2).sum()
    assert bp.loo(speed, logged).table.elpd["speed"] == pytest.approx(expected)
    assert bp.loo(logged, fit("log(rt) ~ z")).table.elpd["model1"] == pytest.approx(logged.loo().elpd)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (("count ~ x", "poisson"), ("count ~ x", "gaussian"), "probability.*density"),
        (("count ~ x", "hurdle_lognormal"), ("count ~ x", "gaussian"), "probability.*density"),
        (("count ~ x", "hurdle_lognormal"), ("count ~ x", "poisson"), "probability.*density"),
        (("y ~ x", "gaussian"), ("rt ~ x", "gaussian"), "different responses"),
        (("y ~ x", "gaussian"), ("abs(y) ~ x", "gaussian"), "different responses"),
        (("abs(y) ~ x", "gaussian"), ("y ~ x", "gaussian"), "different responses"),
        (("rating ~ x", "cumulative"), ("I(rating > 2) ~ x", "bernoulli"), "different responses"),
        (("y ~ x", "gaussian"), ("y | weights(w) ~ x", "gaussian"), "weigh"),
        (("y ~ x", "gaussian"), ("y | cens(count == 5) ~ x", "gaussian"), "censor"),
        (("y ~ x", "gaussian"), ("mvbind(y, y2) ~ x", "gaussian"), "resp="),
    ],
)
def test_unlike_scores_are_refused(first, second, message):
    with pytest.raises(bp.BrmspyError, match=message):
        bp.loo(*(fit(formula, family=family) for formula, family in (first, second)))


def test_discrete_families_of_one_column_are_comparable():
    fits = {family: fit("rating ~ x", family=family) for family in ("cumulative", "categorical", "poisson")}
    assert bp.loo_compare(fits).table.elpd.to_dict() == pytest.approx(
        {k: v.loo().elpd for k, v in fits.items()}
    )


def test_several_responses_are_scored_jointly_unless_one_is_chosen():
    both, swapped = (fit(bp.bf(f"mvbind({each}) ~ x", rescor=False)) for each in ("y, y2", "y2, y"))
    found = bp.waic(both, swapped)
    assert len(found.pointwise) == 60
    assert found.table.p["both"] == pytest.approx(np.var(both.log_lik(), axis=0, ddof=1).sum())
    chosen = bp.waic(both, fit("y2 ~ x"), resp="y2").criteria["model1"]
    assert chosen.p == pytest.approx(np.var(both.log_lik(resp="y2"), axis=0, ddof=1).sum())


def scored(rows, **gaps):
    """Results whose scores fall short of the first one's by a total and its standard error."""
    base, noise = fit("y ~ 1", study(size=rows // 6)).loo(), stats.zscore(np.arange(rows) % 2, ddof=1)
    base = replace(base, pareto_k=base.pareto_k * 0)
    return {"a": base} | {
        name: replace(base, pointwise=base.pointwise - gap / rows + noise * error / np.sqrt(rows))
        for name, (gap, error) in gaps.items()
    }


@pytest.mark.parametrize(
    ("rows", "gap", "error", "winner", "flag"),
    [
        (120, 15, 5, "a", ""),
        (120, 3, 0.2, None, "|elpd_diff| < 4"),
        (120, 15, 10, None, ""),
        (60, 15, 5, None, "N < 100"),
        (60, 25, 5, "a", "N < 100"),
    ],
)
def test_verdicts(rows, gap, error, winner, flag):
    found = bp.loo_compare(scored(rows, b=(gap, error)))
    assert found.winner == winner and ("undecided" in found.verdict) == (winner is None)
    expected = [-gap, error, stats.norm.cdf(gap / error)]
    assert list(found.table.loc["b", ["elpd_diff", "se_diff", "p_worse"]]) == pytest.approx(expected)
    assert found.table.diag_diff["b"] == flag and np.isnan(found.table.p_worse["a"])


def test_the_best_of_many_may_be_chance():
    found = bp.loo_compare(scored(120, **{f"m{k}": (k, 3) for k in range(1, 13)}))
    assert "chance alone" in found.verdict and len(found.pairwise) == 78


def test_names_come_from_a_dict_the_variables_or_the_order():
    small, large = fit("y ~ 1"), fit("y ~ x")
    assert list(bp.loo(small, large).criteria) == ["small", "large"]
    assert list(bp.loo_compare([small.loo(), large]).criteria) == ["model1", "model2"]
    html = bp.loo_compare({"<b>": small, "B": large})._repr_html_()
    assert "&lt;b&gt;" in html and "<b>" not in html


def test_results_are_cached_and_saved(tmp_path):
    first, second = fit("y ~ x + (1 | g)"), fit("y ~ 1")
    results = [first.loo(), first.waic(), first.dic(), first.loo(group="g", reloo=False)]
    assert first.loo() is results[0] and bp.loo(first) is results[0]
    loaded = bp.load(first.save(tmp_path / "fit"))
    assert isinstance(loaded, Fit) and list(map(repr, loaded.cache.values())) == list(map(repr, results))
    assert loaded.loo(group="g", reloo=False) is list(loaded.cache.values())[-1]
    comparison = bp.loo(first, second)
    again = bp.load(comparison.save(tmp_path / "comparison"))
    assert isinstance(again, Comparison) and repr(again) == repr(comparison)
    pd.testing.assert_frame_equal(again.table, comparison.table)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a, b: bp.loo_compare(a), "at least two"),
        (lambda a, b: bp.loo_compare(a.loo(), b.waic()), "Different criteria"),
        (lambda a, b: bp.loo_compare(a.loo(), b.loo(), criterion="waic"), "pass the fits"),
        (lambda a, b: bp.loo_compare(a.loo(), b.loo(group="g", reloo=False)), "rows against levels of g"),
        (lambda a, b: bp.loo_compare(a, b, criterion="wiac"), "Did you mean 'waic'"),
        (lambda a, b: bp.loo(a, DATA), "DataFrame"),
        (lambda a, b: a.loo(group="gg"), "Did you mean 'g'"),
        (lambda a, b: a.loo(momentmatch=True), "Did you mean 'moment_match'"),
        (lambda a, b: a.loo(reloo="no"), "True or False"),
        (lambda a, b: a.kfold(chains=1), "update"),
        (lambda a, b: (a.dic(), a.dic(penalty=None)), "penalty must be"),
        (lambda a, b: bp.loo(a, b, model_names=3), "2 different names"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(bp.BrmspyError, match=message):
        call(fit("y ~ x + (1 | g)"), fit("y ~ (1 | g)"))


CENSORED = DATA.assign(
    right=np.resize([0, 0, 1], 60), left=np.resize([0, 0, -1], 60), within=np.resize([0, 2, 1], 60), n=5, m=9
)


def censored(left):
    family = "binomial" if "trials" in left else "poisson" if "count" in left else "gaussian"
    return fit(f"{left} ~ x", CENSORED, family=family)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("rt | cens(right)", "rt | cens(left)", "opposite sides"),
        ("rt | cens(right)", "1000/rt | cens(right)", "opposite sides"),
        ("-1000/rt | cens(right)", "1000/rt | cens(right)", "opposite sides"),
        ("rt | cens(within, rt + 1)", "rt | cens(within, rt + 2)", "different ends"),
        ("rt | cens(within, rt + 1)", "log(rt) | cens(within, rt + 1)", "different ends"),
        ("count | cens(right)", "I(count + 1) | cens(left)", "opposite sides"),
        ("count | cens(right)", "I(5 - count) | cens(right)", "coded differently"),
        ("count | trials(n)", "count | trials(m)", "numbers of trials"),
        ("count | trials(n)", "I(5 - count) | trials(m)", "numbers of trials"),
    ],
)
def test_different_events_are_refused(first, second, message):
    fits = censored(first), censored(second)
    for compare in (bp.loo, bp.bayes_factor, lambda *both: bp.loo_compare(*map(bp.waic, both))):
        with pytest.raises(bp.BrmspyError, match=message):
            compare(*fits)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("rt | cens(right)", "1000/rt | cens(left)"),
        ("rt | cens(right)", "-1000/rt | cens(right)"),
        ("rt | cens(within, rt + 1)", "log(rt) | cens(within, log(rt + 1))"),
        ("sqrt(rt) | cens(within, sqrt(rt * 900))", "-1000/rt | cens(within, -1000/(rt * 900))"),
        ("rt^3 | cens(within, (rt * 50)^3)", "rt | cens(within, rt * 50)"),
        ("count | cens(within, count + 2)", "I(count + 1) | cens(within, count + 3)"),
        ("count | trials(n)", "count"),
        ("count | trials(n)", "I(5 - count) | trials(n)"),
        ("rt | trunc(lb = 1)", "rt"),
    ],
)
def test_one_event_compares_on_any_scale(first, second):
    assert len(bp.waic(censored(first), censored(second)).table) == 2


def test_results_saved_without_their_events_compare_and_are_completed_by_their_fits():
    fits = censored("rt | cens(right)"), censored("rt | cens(left)")
    for each in fits:
        scored = each.waic().scored
        outcomes = (replace(scored.outcomes[0], event=None),)
        each.cache["waic"] = replace(each.waic(), scored=replace(scored, outcomes=outcomes))
    assert "not checked" in bp.loo_compare(*(each.cache["waic"] for each in fits)).notes[0]
    with pytest.raises(bp.BrmspyError, match="opposite sides"):
        bp.loo_compare(*(each.waic() for each in fits))
