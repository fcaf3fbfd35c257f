import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import brmspy as bp
from tests.posterior.handmade import made_up_posterior, study

pytestmark = pytest.mark.filterwarnings("error")
QUICK = {"chains": 2, "iter": 1000, "seed": 1}


@pytest.fixture(autouse=True)
def sampled(monkeypatch):
    """The models that went to the sampler, which here only makes draws up."""
    models = []

    def sample(model, settings):
        models.append(model)
        return made_up_posterior(model, settings)

    monkeypatch.setattr("brmspy.api.fit.fit_model", sample)
    monkeypatch.delenv("BRMSPY_BACKEND", raising=False)
    return models


def priors_of(fit):
    return {(row["class"], row["coef"]): row["prior"] for _, row in fit.prior_summary().iterrows()}


@pytest.mark.parametrize(
    ("argument", "advice"),
    [
        ("save_pars", "always kept"),
        ("adapt_delta", "control="),
        ("refresh", "progress=False"),
        ("file_refit", "delete the file"),
        ("na.action", "always dropped"),
        ("chians", "Did you mean 'chains'"),
        ("zzz", "It takes: formula, data"),
    ],
)
def test_an_argument_that_we_lack_gets_advice(sampled, argument, advice):
    with pytest.raises(bp.BrmspyError, match=f"no argument '{argument}'.*{advice}"):
        bp.brm("y ~ x", study(), **{argument: 1})
    assert not sampled


def test_trouble_is_warned_of_at_the_user_s_line():
    with pytest.warns(bp.BrmspyWarning) as caught:
        fit = bp.brm("y ~ x", study(), chains=2, iter=40, seed=1)
    assert [str(each.message) for each in caught] == fit.diagnostics.problems
    assert {each.filename for each in caught} == {__file__}


def test_get_prior_takes_a_formula_or_a_fit():
    prior = bp.set_prior("normal(0, 1)")
    fit = bp.brm("y ~ x + (1 | g)", study(), prior=prior, **QUICK)
    table = bp.get_prior("y ~ x + (1 | g)", study(), prior=prior, **QUICK)
    assert isinstance(table, pd.DataFrame)
    assert table.equals(bp.get_prior(fit)) and table.equals(fit.prior_summary())
    assert "normal(0, 1)" in repr(table[table["source"] == "user"])
    table.loc[0, "prior"] = "normal(0, 2)"
    assert "normal(0, 2)" in repr(table)
    assert bp.get_prior("y ~ x + (1 | g)", study(), prior=table)["prior"][1] == "normal(0, 2)"
    for arguments in (("y ~ x",), (fit, study())):
        with pytest.raises(bp.BrmspyError, match="data"):
            bp.get_prior(*arguments)


def test_formula_is_text_that_brm_takes_back():
    assert bp.brm("y~x+(1|g)", study(), **QUICK).formula == "y ~ x + (1 | g)"
    fit = bp.brm(bp.bf("y ~ x", "sigma ~ z") + bp.bf("acc ~ 1", family="bernoulli"), study(), **QUICK)
    assert fit.formula.splitlines() == ["y ~ x", "sigma ~ z", "acc ~ 1"]
    assert repr(bp.brm(fit.formula, study(), **QUICK)) == repr(fit)


def test_update_inherits_settings_and_merges_control():
    fit = bp.brm("y ~ x", study(), **QUICK, warmup=300, control={"adapt_delta": 0.97})
    assert fit.update(". ~ . + (1 | g)").posterior.sampler == fit.posterior.sampler
    sampler = fit.update(iter=3000, control={"max_treedepth": 12}).posterior.sampler
    assert (sampler.warmup, sampler.adapt_delta, sampler.max_treedepth) == (1500, 0.97, 12)


def test_update_derives_default_priors_again_and_keeps_the_user_s():
    fit = bp.brm("y ~ x + z", study(), prior=bp.set_prior("normal(0, 7)"), **QUICK)
    scaled = study().assign(y=lambda data: 1000 * data["y"])
    expected = bp.brm("y ~ x + z", scaled, prior=bp.set_prior("normal(0, 7)"), **QUICK)
    assert priors_of(bp.update(fit, newdata=scaled)) == priors_of(expected) != priors_of(fit)
    added = priors_of(fit.update(prior=bp.set_prior("normal(0, 2)", coef="z")))
    assert (added["b", "x"], added["b", "z"]) == ("normal(0, 7)", "normal(0, 2)")
    assert priors_of(fit.update(prior=bp.set_prior("normal(0, 3)")))["b", "x"] == "normal(0, 3)"
    assert "normal" not in priors_of(fit.update(prior=[]))["b", "x"]


def test_update_drops_an_old_prior_aloud_and_refuses_a_mistaken_new_one():
    fit = bp.brm("y ~ x + z", study(), prior=bp.set_prior("normal(0, 7)", coef="z"), **QUICK)
    with pytest.warns(bp.BrmspyWarning, match="dropped.*coef='z'"):
        fit.update("y ~ x")
    with pytest.raises(bp.BrmspyError, match="xx"):
        fit.update("y ~ x", prior=bp.set_prior("normal(0, 1)", coef="xx"))


@pytest.mark.parametrize("form", ["pandas", "dict", "polars"])
def test_update_takes_new_columns_from_the_data_as_they_were(form):
    columns = {name: column.to_numpy(copy=True) for name, column in study()[["y", "x", "z"]].items()}
    data = {"pandas": pd.DataFrame, "dict": dict}.get(form) or pytest.importorskip("polars").DataFrame
    data = data(columns)
    fit = bp.brm("y ~ x", data, **QUICK)
    if form == "dict":
        data["z"][0] = 99.0
    else:
        (data.loc if form == "pandas" else data)[0, "z"] = 99.0
    np.testing.assert_array_equal(fit.update("y ~ 1").update("y ~ z").data["z"], study()["z"])
    with pytest.raises(bp.BrmspyError, match="no column 'w'"):
        fit.update("y ~ w")


def test_update_keeps_the_fit_s_rows_and_counts_every_loss():
    data = study().set_axis([7] * 60)
    data.iloc[[1, 2], data.columns.get_loc("x")] = np.nan
    data.iloc[[2, 9], data.columns.get_loc("z")] = np.nan
    fit = bp.brm("y ~ x", data, **QUICK).update("y ~ z + f", contrasts={"f": "sum"})
    kept = np.delete(np.arange(60), [1, 2, 9])
    np.testing.assert_array_equal(fit.posterior.model.design.positions, kept)
    np.testing.assert_array_equal(fit.data["z"], data["z"].to_numpy()[kept])
    assert fit.nobs == 57 and "3 rows with missing values" in repr(fit)


def test_unused_columns_reach_neither_a_file_nor_a_pickle(tmp_path):
    data = study().assign(email="someone@example.org")
    fit = bp.brm("y ~ x", data, **QUICK)
    for content in (fit.save(tmp_path / "fit").read_bytes(), pickle.dumps(fit)):
        assert b"example.org" not in content and b"email" not in content
        assert data["z"].to_numpy()[:1].tobytes() not in content
    for other in (bp.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit)):
        assert repr(other.update("y ~ 1")) == repr(fit.update("y ~ 1"))
        with pytest.raises(bp.BrmspyError, match="no column 'z'.*Pass the data again"):
            other.update("y ~ z")


def test_a_fit_from_cmdstan_refits_where_there_is_none(monkeypatch):
    fit = bp.brm("y ~ x", study(), backend="cmdstan", **QUICK)
    monkeypatch.setattr("brmspy.posterior.posterior.find_cmdstan", lambda: None)
    with pytest.warns(bp.BrmspyWarning, match="embedded"):
        assert fit.update("y ~ 1").backend == "embedded"


BASE = {"formula": "y ~ bend(x) + f + (1 | g)", "functions": {"bend": np.square}, **QUICK}
PRIORS = [bp.set_prior("normal(0, 1)"), bp.set_prior("normal(0, 2)", class_="sd")]


@pytest.mark.parametrize(
    "harmless",
    [
        {"data": study().assign(z=0, extra=1).iloc[:, ::-1]},
        {"data": study().astype({"f": "category", "g": object}).set_axis(list(range(60)))},
        {"formula": "y~bend(x)+f+(1|g)", "family": bp.gaussian(), "functions": {"bend": lambda x: x * x}},
        {"prior": [PRIORS[1], bp.set_prior("normal(0,1)")]},
        {"cores": 1, "progress": False, "seed": None, "warmup": 500, "backend": "embedded"},
    ],
)
def test_file_is_reused_while_nothing_that_matters_changed(sampled, tmp_path, harmless):
    arguments = {**BASE, "data": study(), "prior": PRIORS, "file": tmp_path / "fit"}
    first, second = bp.brm(**arguments), bp.brm(**arguments | harmless)
    assert len(sampled) == 1
    pd.testing.assert_frame_equal(second.as_draws_df(), first.as_draws_df())


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"data": study().assign(y=lambda data: data["y"].mask(data.index == 3, 0.5))}, r"column 'y'\.$"),
        ({"data": study().iloc[1:]}, r"rows in the data \(from 60 to 59\)"),
        ({"data": study().set_axis(range(1, 61))}, "index"),
        ({"data": study().astype({"f": pd.CategoricalDtype(["c", "b", "a"])})}, "column 'f'"),
        ({"formula": "y ~ bend(x) + f"}, "the formula"),
        ({"family": "student"}, "the family"),
        ({"prior": PRIORS}, "the priors"),
        ({"contrasts": {"f": "sum"}}, "the contrasts"),
        ({"functions": {"bend": np.exp}}, "a function"),
        ({"sample_prior": "yes"}, "sample_prior"),
        ({"seed": 2}, r"the seed \(from 1 to 2\)"),
        ({"chains": 3}, "chains"),
        ({"iter": 1200}, "iter"),
        ({"warmup": 100}, "warmup"),
        ({"init": 0}, "init"),
        ({"control": {"adapt_delta": 0.9}}, r"adapt_delta \(from the default to 0.9\)"),
        ({"parameterization": "plain"}, "parameterization"),
        ({"backend": "cmdstan"}, "backend"),
    ],
)
def test_file_is_refitted_and_the_change_named(sampled, tmp_path, change, named):
    arguments = {**BASE, "data": study(), "file": tmp_path / "fit"}
    bp.brm(**arguments)
    with pytest.warns(bp.BrmspyWarning, match=f"changed: .*{named}"):
        bp.brm(**arguments | change)
    bp.brm(**arguments | change)
    assert len(sampled) == 2


def test_a_fit_from_save_serves_file_and_takes_new_columns(sampled, tmp_path):
    bp.brm("y ~ x", study(), **QUICK).save(tmp_path / "fit")
    fit = bp.brm("y ~ x", study(), file=tmp_path / "fit", **QUICK)
    assert len(sampled) == 1 and "z" in fit.update("y ~ z").data
    assert bp.load(tmp_path / "fit").formula == "y ~ x"


def test_a_criterion_joins_the_file_only_while_that_holds_its_fit(tmp_path):
    fit = bp.brm("y ~ x", study(), file=tmp_path / "fit", **QUICK)
    fit._remember("first", 1.5)
    assert bp.brm("y ~ x", study(), file=tmp_path / "fit", **QUICK).cache == {"first": 1.5}
    with pytest.warns(bp.BrmspyWarning):
        bp.brm("y ~ z", study(), file=tmp_path / "fit", **QUICK)
    fit._remember("second", 2.5)
    assert bp.load(tmp_path / "fit").cache == {} and len(fit.cache) == 2
