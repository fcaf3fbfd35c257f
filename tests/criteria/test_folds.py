"""How folds are made, shared, run and resumed."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import brmspy as bp
from brmspy.api.base import snapshot
from brmspy.api.fit import Fit
from brmspy.criteria import plan_folds
from brmspy.criteria.groupings import as_grouping
from brmspy.fitting import sampling
from tests.posterior.handmade import made_up_fit, made_up_posterior, study

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
DATA = study()


class Sampler:
    """Stands in for `fit_model`. It records its calls, and fails on the training sizes in `failing`."""

    def __init__(self):
        self.calls, self.failing = [], set()

    def __call__(self, model, chosen, goal):
        self.calls.append((model, chosen))
        if model.n_rows in self.failing:
            raise RuntimeError("out of luck")
        return made_up_posterior(model, chosen)


@pytest.fixture
def sampler(monkeypatch):
    monkeypatch.setattr(sampling, "fit_model", found := Sampler())
    return found


def fit(formula="y ~ x + (1 | g)", data=DATA, **arguments):
    return made_up_fit(formula, data, iter=200, **arguments)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.integers(1, 9), min_size=4, max_size=7) | st.just([8, 8, 1]),
    st.integers(2, 4),
    st.integers(0, 99),
)
def test_every_row_is_in_one_fold_and_strata_are_spread_evenly(sizes, count, seed):
    strata = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))
    plan = plan_folds(len(strata), count, "stratified", as_grouping("s", strata), None, seed)
    table = pd.crosstab(strata, plan.folds)
    assert list(table.columns) == list(range(1, count + 1)) and plan.grouping is None
    assert np.ptp(table.to_numpy(), axis=1).max() <= 1 and np.ptp(table.sum()) <= 1


def test_a_group_alone_gives_one_fold_a_level(sampler):
    result = fit().kfold(group="g")
    assert result.K == 6 and len(result.pointwise) == 6
    assert all(len(set(model.design.data.g)) == 5 for model, _ in sampler.calls)


def test_models_share_folds_whatever_their_seeds_row_order_or_columns(sampler):
    grouped, plain = fit(seed=1), fit("y ~ x", DATA.sample(frac=1, random_state=0), seed=2)
    for options in ({}, {"group": "g"}):
        first, second = bp.kfold(plain, grouped, K=3, **options).criteria.values()
        assert first.folds.sort_index().equals(second.folds)
    assert bp.loo_compare(grouped.kfold(3), fit("y ~ z", seed=3).kfold(3)).criterion == "kfold"
    with pytest.raises(bp.BrmspyError, match="different folds"):
        bp.loo_compare(grouped.kfold(3), grouped.kfold(3, seed=2))


def test_given_folds_follow_the_index_and_the_dropped_rows(sampler):
    frame = DATA.assign(x=DATA.x.mask(DATA.index == 4)).set_axis(DATA.index[::-1] + 10)
    fitted, kept = fit(data=frame), frame.h[frame.x.notna()]
    for folds in (frame.h, frame.h.sort_values(), list(frame.h), kept.to_numpy()):
        assert fitted.kfold(folds=folds).folds.to_dict() == kept.to_dict()
    assert len(sampler.calls) == 5


def test_any_values_label_groups(sampler):
    expected = fit().kfold(group=["a", "b", "c"] * 20)
    for labels in ([(1, 2), 2.5, pd.Timestamp("2020")], [[1], [1, 2], "c"]):
        found = fit().kfold(group=labels * 20)
        assert list(found.pointwise.index) == sorted(map(str, labels)) and found.K == expected.K


def test_a_series_on_an_index_of_another_depth_is_refused():
    fitted = fit(data=DATA.set_index([DATA.g, DATA.index]))
    with pytest.raises(bp.BrmspyError, match="index of group does not match"):
        fitted.kfold(group=DATA.set_index([DATA.g, DATA.h, DATA.index]).g)


def test_identical_held_out_rows_keep_their_own_places(sampler):
    frame = DATA.assign(y=(DATA.y > 0).astype(int), x=(DATA.x > DATA.x.median()).astype(int))
    result = fit(data=frame, family="bernoulli").kfold(folds=np.arange(60) % 3)
    for model, chosen in sampler.calls:
        refit, held_out = Fit(made_up_posterior(model, chosen)), frame.drop(model.design.data.index)
        chance = refit.posterior_epred(held_out).mean(axis=0)
        assert result.fitted()[held_out.index].to_numpy() == pytest.approx(chance)
        expected = np.log(np.where(held_out.y, chance, 1 - chance))
        assert result.pointwise[held_out.index].to_numpy() == pytest.approx(expected)


def test_a_column_outside_the_model_can_group_the_rows():
    fitted = bp.brm("y ~ x", DATA, seed=1, progress=False)
    assert fitted.loo(group="g", reloo=False).elpd == fitted.loo(group=DATA.g, reloo=False).elpd


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"K": 1}, "from 2 to the 60 rows"),
        ({"K": 2.5}, "whole number"),
        ({"K": 7, "group": "g"}, "6 levels of g"),
        ({"folds": "stratified"}, "needs group"),
        ({"folds": "stratifed"}, "Did you mean 'stratified'"),
        ({"folds": [1, 2]}, "60 rows"),
        ({"folds": [1] * 60}, "one level"),
        ({"folds": [1, 2, None] * 20}, "missing in 20"),
        ({"folds": [1, 2] * 30, "K": 3}, "2 distinct"),
        ({"folds": [1, 2] * 30, "group": "g"}, "several folds"),
        ({"folds": ["a", "b", np.nan] * 20}, "missing in 20"),
        ({"group": ["a", "b", np.nan] * 20}, "missing in 20"),
        ({"group": [[1], [1, 2]]}, "60 rows"),
        ({"joint": np.array([1, 2])}, "joint must be"),
        ({"joint": "group"}, "needs group"),
        ({"seed": -1}, "seed"),
        ({"executor": 4}, "executor"),
    ],
)
def test_bad_folds_fail_before_any_refit(sampler, options, message):
    with pytest.raises(bp.BrmspyError, match=message):
        fit().kfold(**options)
    assert not sampler.calls


def test_a_level_that_one_group_has_is_named_before_any_refit(sampler):
    frame = DATA.assign(f=DATA.f.mask(DATA.index < 4, "top"))
    with pytest.raises(bp.BrmspyError, match="without fold 1.*'ftop'"):
        fit("y ~ f + (1 | g)", frame).kfold(group="g")
    assert not sampler.calls
    with pytest.warns(bp.BrmspyWarning, match="Without fold 1.*'ftop'"):
        fit("y ~ f + (1 | g)", frame, prior=bp.set_prior("normal(0, 1)", class_="b")).kfold(group="g")
    assert all("ftop" in model.predictors[0].design.coefs for model, _ in sampler.calls)


@pytest.mark.parametrize("options, draws", [({}, 6000), ({"init": 0}, 4000)])
def test_an_easy_fit_gets_longer_folds(monkeypatch, options, draws):
    refits, fit_model = [], sampling.fit_model
    fit = bp.brm("y ~ x", DATA, seed=1, cores=1, **options)
    monkeypatch.setattr(sampling, "fit_model", lambda *given: refits.append(fit_model(*given)) or refits[-1])
    assert not fit.kfold(2).problems
    assert [(each.n_draws, each.sampler.has_short_warmup) for each in refits] == [(draws, True)] * 2


def test_refits_inherit_the_settings_and_have_their_own_seeds(sampler):
    bp.brm("y ~ x", DATA, control={"adapt_delta": 0.97}, iter=300, progress=False).kfold(3)
    assert {(chosen.control["adapt_delta"], chosen.iter) for _, chosen in sampler.calls} == {(0.97, 300)}
    assert len({chosen.seed for _, chosen in sampler.calls}) == 3


@pytest.mark.parametrize("has_file", [False, True])
def test_a_failed_fold_is_named_and_the_finished_ones_are_kept(sampler, tmp_path, has_file):
    options = {"folds": np.repeat([1, 2, 3], [10, 20, 30]), "file": tmp_path / "cv" if has_file else None}
    fitted, sampler.failing = fit(), {40}
    with pytest.raises(bp.BrmspyError, match="fold 2 failed.*out of luck"):
        fitted.kfold(**options)
    sampler.calls, sampler.failing = [], set()
    resumed = (fit() if has_file else fitted).kfold(**options)
    assert [model.n_rows for model, _ in sampler.calls] == [40]
    assert resumed.pointwise.equals(fit().kfold(folds=options["folds"]).pointwise)


def test_a_file_is_reused_until_something_changes(sampler, tmp_path):
    first = fit().kfold(3, file=tmp_path / "cv")
    again = fit().kfold(3, file=tmp_path / "cv")
    assert len(sampler.calls) == 3 and repr(again) == repr(first) and again.fitted().equals(first.fitted())
    with pytest.warns(bp.BrmspyWarning, match=r"K \(from 3 to 2\)"):
        fit().kfold(2, file=tmp_path / "cv")
    with pytest.warns(bp.BrmspyWarning, match="column 'y'"):
        fit(data=DATA.assign(y=DATA.y + 1)).kfold(2, file=tmp_path / "cv")


def test_held_out_categories_have_probabilities(sampler):
    found = fit("f ~ x", family="categorical").kfold(2).fitted()
    assert list(found.columns) == ["a", "b", "c"] and found.sum(axis=1).to_numpy() == pytest.approx(1)


def test_results_do_not_depend_on_the_executor():
    distributed = pytest.importorskip("distributed")
    functions = {"twice": lambda x: 2 * x}
    posterior = bp.brm(
        "y ~ twice(x) + (1 | g)", DATA, functions=functions, iter=300, seed=1, progress=False
    ).posterior

    def scores(executor):
        return Fit(posterior).kfold(3, group="g", executor=executor).pointwise.to_list()

    expected = scores(None)
    with ThreadPoolExecutor(1) as threads:
        assert scores(threads) == expected
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"
    )
    with cluster, distributed.Client(cluster) as client:
        assert scores(client.get_executor()) == expected


def with_source(data):
    fitted = fit(data=data)
    fitted._source = data
    return fitted


def test_labels_outside_the_formula_are_cleaned_like_those_in_it(sampler):
    clean = pd.Series(["north", "south", "west"] * 20)
    spaced = clean.mask(clean.index < 9, clean + " ")
    fitted = with_source(DATA.assign(site=spaced))
    for values in ("site", "site ", spaced, spaced.astype("category"), list(spaced), pl.Series(spaced)):
        assert list(fitted.kfold(group=values).pointwise.index) == ["north", "south", "west"]
        assert fitted.kfold(folds=values).folds.tolist() == clean.tolist()
        strata = (fitted.kfold(2, folds="stratified", group=each).folds for each in (values, clean))
        assert pd.Series.equals(*strata)
    assert fitted.kfold(folds=[1.0, "1", 2, "2"] * 15).K == 2
    assert fitted.kfold(folds=pd.Categorical(["a", "A"] * 30)).K == 2
    for label, message in (" ", "missing in 1"), ("North", "only in case"), ("NA", "level or a missing"):
        for argument in ("group", "folds"):
            with pytest.raises(bp.BrmspyError, match=message):
                fitted.kfold(**{argument: clean.mask(clean.index == 0, label)})


def test_the_datas_own_column_shows_that_a_series_pairs_by_position(sampler):
    shuffled = DATA.assign(k=np.arange(60) % 3).sample(frac=1, random_state=0)
    reset = shuffled.reset_index(drop=True)
    for data, values in (pl.from_pandas(shuffled), shuffled.k), (reset, shuffled.k), (shuffled, reset.k):
        assert with_source(data).kfold(folds=values).folds.tolist() == shuffled.k.tolist()


def test_a_series_pairs_with_a_pandas_frame_by_label(sampler, tmp_path):
    data = DATA.assign(k=np.arange(60) % 4)
    by_x = data.sort_values("x")
    cases = (by_x, data.k % 2), (data.head(50), data.k % 2), (data, by_x.groupby("g").cumcount() % 2)
    for frame, values in cases:
        fitted = with_source(frame)
        for each in (bp.load(fitted.save(tmp_path / "fit")), fitted):
            assert each.kfold(folds=values).folds.tolist() == values[frame.index].tolist()


def test_a_reordered_series_does_not_pair_with_data_that_had_no_index(sampler, tmp_path):
    shuffled = DATA.assign(k=np.arange(60) % 3).sample(frac=1, random_state=0)
    frame = pl.from_pandas(shuffled)
    for data in (frame, frame.to_arrow(), frame.to_dict(as_series=False)):
        fitted = with_source(snapshot(data))
        for each in (fitted, bp.load(fitted.save(tmp_path / "fit"))):
            with pytest.raises(bp.BrmspyError, match="unclear which row.*to_numpy"):
                each.kfold(folds=shuffled.k + 1)


def test_folds_that_are_not_text_keep_their_values(sampler):
    for values in (pd.qcut(DATA.x, 3), pd.Series([9, 10] * 30, dtype=object)):
        assert fit().kfold(folds=values).folds.tolist() == values.tolist()


@pytest.mark.parametrize(
    ("term", "rescor", "count"), [("(1 | g)", False, 0), ("(1 |p| g)", False, 1), ("(1 | g)", True, 1)]
)
def test_a_sole_source_counts_only_in_linked_responses(term, rescor, count):
    frame = DATA.assign(k=DATA.g == DATA.g[0], other=DATA.y[::-1].to_numpy())
    both = fit(bp.bf(f"y ~ k + {term}") + bp.bf(f"other ~ {term}") + bp.set_rescor(rescor), frame)
    for resp, expected in ("other", count), ("y", 1):
        assert np.isinf(both.loo(group="g", resp=resp, reloo=False).pareto_k).sum() == expected


@pytest.mark.parametrize("level", ["a", "z"])
def test_loo_refits_a_group_that_alone_has_a_level_whatever_its_k(sampler, level):
    frame = DATA.assign(k=np.where(DATA.g == DATA.g[0], level, np.resize(["m", "n"], 60)))
    flat = fit("y ~ k + (1 | g)", frame)
    assert np.isinf(flat.loo(group="g", reloo=False).pareto_k).sum() == 1
    with pytest.raises(bp.BrmspyError, match="cannot be fitted without g"):
        flat.loo(group="g")
    with pytest.warns(bp.BrmspyWarning, match="Without g.*aliased"):
        made_up_fit("y ~ k + (1 | g)", frame, prior=bp.set_prior("normal(0, 5)")).loo(group="g")
