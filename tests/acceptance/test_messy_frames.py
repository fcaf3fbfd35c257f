"""Data in any form give the clean frame's numbers through a whole analysis, and are left alone."""

import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import brmspy as bp
from tests.acceptance.users import experiment, quick

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
FORMULA = "y ~ x + f + primed + (1 | g)"
CLEAN = experiment().round(2).assign(primed=lambda d: d.d == 1, y=lambda d: d.y.mask(d.index == 7))
KEPT = np.flatnonzero(CLEAN.y.notna())
BRIEF = {"chains": 1, "warmup": 50, "iter": 150, "control": {"adapt_delta": 0.9}}


def through_text(text, **options):
    return pd.read_csv(io.BytesIO(text), **options)


FORMS = {
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda d: d.astype(object),
    "categorical": lambda d: d.astype({"f": "category", "g": "category", "primed": "category"}),
    "polars": pl.from_pandas,
    "dict of arrays": lambda d: {name: d[name].to_numpy() for name in d},
    "duplicated index": lambda d: d.set_axis(d.index % 5),
    "shuffled index": lambda d: d.set_axis(np.random.default_rng(0).permutation(len(d))),
    "multi-level index": lambda d: d.set_index(["g", "f"], drop=False),
    "index named as a column": lambda d: d.set_index("g", drop=False),
    "dates as index": lambda d: d.set_axis(pd.date_range("2020-03-01", periods=len(d), tz="UTC")),
    "index with gaps": lambda d: d.set_axis(d.x.where(d.primed).rename(None)),
    "stray spaces": lambda d: d.assign(f=d.f.where(d.primed, d.f + " ")).rename(columns={"x": "x "}),
    "unused oddities": lambda d: d.assign(gap=np.nan, lists=[[1]] * len(d)).rename(columns={"k": 3}),
    "spreadsheet": lambda d: through_text(
        (d.to_csv(sep=";", decimal=",", index=False) + ";;;;;;;\r\n").encode("utf-8-sig"),
        sep=";",
        decimal=",",
    ),
}


def analyse(data, path):
    fit = quick(FORMULA, data, **BRIEF)
    folded = fit.kfold(K=2, group="g", seed=1)
    fit.loo()
    fit.save(path)
    loaded = bp.load(path)
    return {
        "fitted": loaded.fitted(),
        "predict": loaded.predict(seed=1),
        "residuals": loaded.residuals(seed=1),
        "loo": loaded.loo().pointwise,
        "folds": folded.folds,
        "held out": folded.fitted(),
    }, loaded


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return analyse(CLEAN, tmp_path_factory.mktemp("clean") / "m.brmspy")


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_results_on_its_own_index(form, clean, tmp_path):
    (expected, clean_fit), data = clean, FORMS[form](CLEAN)
    before = pickle.loads(pickle.dumps(data))
    results, fit = analyse(data, tmp_path / "größe 1.brmspy")
    index = data.index if isinstance(data, pd.DataFrame) else CLEAN.index
    for name, table in results.items():
        np.testing.assert_allclose(table, expected[name], err_msg=name)
        assert table.index.equals(index[KEPT]), name
    new = FORMS[form](CLEAN.dropna()) if form != "spreadsheet" else data[: len(CLEAN)].dropna()
    np.testing.assert_allclose(fit.posterior_epred(new), clean_fit.posterior_epred())
    assert bp.loo_compare(fit, fit.update()).table.elpd_diff.abs().max() < 1e-9
    pd.testing.assert_frame_equal(as_pandas(data), as_pandas(before))


def as_pandas(data):
    return data.to_pandas() if isinstance(data, pl.DataFrame) else pd.DataFrame(data)


def test_editing_the_frame_afterwards_leaves_the_fit_alone():
    data = CLEAN.copy()
    fit = quick(FORMULA, data, **BRIEF)
    data.loc[:, ["y", "x"]] = 0.0
    pd.testing.assert_frame_equal(fit.update().fixef(), quick(FORMULA, CLEAN, **BRIEF).fixef())


def test_names_and_levels_in_any_script(clean, tmp_path):
    data = CLEAN.assign(g=CLEAN.g.str.replace("g", "被験者 "), f=CLEAN.f + "é")
    data = data.rename(columns={"y": "größe", "x": "частота", "g": "参加者", "f": "word class"})
    quick("größe ~ частота + `word class` + primed + (1 | 参加者)", data, **BRIEF).save(tmp_path / "m")
    fit = bp.load(tmp_path / "m")
    np.testing.assert_allclose(fit.fitted(data.dropna()), clean[0]["fitted"])
    assert fit.ranef()["参加者"].index[0] == "被験者 0"
    assert fit.hypothesis("частота > 0")["Post.Prob"].iloc[0] == 1
    assert len(fit.kfold(K=2, group="参加者", seed=1).pointwise) == 6


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda d: d.assign(x=d.x.astype(str).str.replace(".", ",")), "x .*decimal"),
        (lambda d: d.assign(y=d.x.astype(str).str.replace(".", ",")), "y.*decimal"),
        (lambda d: d.assign(x=d.x.astype(str).mask(d.index == 0, "NA")), r"factor\(x\)"),
        (lambda d: d.assign(f=d.f.mask(d.index == 0, "A")), "'f'.*case"),
        (lambda d: d.assign(f=d.f.mask(d.index == 0, "NA")), "'f'.*missing"),
        (lambda d: d.assign(x=d.x.mask(d.index == 0, np.inf)), "x"),
        (lambda d: pd.concat([d, d.x], axis=1), "several columns named 'x'"),
        (lambda d: d.set_index("g"), "reset_index"),
        (lambda d: through_text(d.to_csv(sep=";").encode()), "separator"),
        (lambda d: d[:0], "no rows"),
    ],
)
def test_ambiguous_data_are_refused_with_the_cause(change, named):
    with pytest.raises(bp.BrmspyError, match=named):
        bp.brm(FORMULA, change(CLEAN))
