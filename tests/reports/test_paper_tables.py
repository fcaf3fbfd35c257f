"""Tables for a paper: their numbers, their layout, and each format read back."""

import re
import shutil
import subprocess

import docx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import brmspy as bp
from brmspy.families import DISTRIBUTIONS
from tests.plots.subjects import AWKWARD, MODELS, fit_of, small_fit, table
from tests.reports.test_report_markup import MARKUP, PARSERS, Elements

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
NUMBERS = ["Estimate", "Est.Error", "Q2.5", "Q97.5"]


def numbers_of(result):
    return result.table.set_index("parameter")[NUMBERS]


def word_rows(path):
    return [[cell.text for cell in row.cells] for row in docx.Document(path).tables[0].rows]


@pytest.mark.parametrize(
    "name", ["cumulative", "categorical", *(name for name in MODELS if name not in DISTRIBUTIONS)]
)
def test_every_kind_of_model_has_a_row_for_each_parameter_of_its_summary(name):
    fit = fit_of(name)
    found = numbers_of(bp.model_table(fit))
    assert set(found.index) == set(fit.diagnostics.names)
    draws = fit.as_draws_df()[found.index]
    np.testing.assert_allclose(found["Estimate"], draws.mean())
    np.testing.assert_allclose(found["Q97.5"], draws.quantile(0.975))


@pytest.mark.parametrize(
    ("formula", "family", "ratios"),
    [
        ("acc ~ x + (1 | g)", "bernoulli", {"b_Intercept": "odds ratios", "b_x": "odds ratios"}),
        ("acc ~ x", bp.bernoulli("probit"), {}),
        ("count ~ 0 + x + s(z, k = 4)", "negbinomial", {"b_x": "ratios"}),
        ("rating ~ x", "cumulative", {"b_x": "odds ratios"}),
        (bp.bf("rating ~ x", "disc ~ 0 + z"), "cumulative", {"b_disc_z": "ratios"}),
        ("rating ~ cs(x)", "acat", {f"bcs_x[{k}]": "odds ratios" for k in (1, 2, 3)}),
        ("choice ~ 0 + x", "categorical", {"b_muno_x": "odds ratios", "b_muyes_x": "odds ratios"}),
        ("time ~ 0 + x", "lognormal", {"b_x": "ratios"}),
        ("log(time) ~ 0 + x", "student", {"b_x": "ratios"}),
        ("log10(time) ~ x", "gaussian", {}),
        ("log(time / 1000) ~ 0 + x", "gaussian", {"b_x": "ratios"}),
        ("log(count + 1) ~ x", "gaussian", {}),
        ("count ~ x", "com_poisson", {}),
        ("count ~ 0 + x", "zero_inflated_poisson", {"b_x": "ratios"}),
        (bp.bf("y ~ x", "sigma ~ 0 + x"), "gaussian", {"b_sigma_x": "ratios"}),
        (bp.bf("y ~ x") + bp.bf("count ~ 0 + x", family="poisson"), None, {"b_count_x": "ratios"}),
        ("time ~ 0 + x", bp.mixture("lognormal", "gaussian"), {"b_mu1_x": "ratios"}),
    ],
)
def test_only_log_and_logit_coefficients_are_exponentiated_and_on_their_draws(formula, family, ratios):
    fit = small_fit(formula, family=family)
    result = bp.model_table(fit, exponentiate=True, measures=[])
    scales = result.table.set_index("parameter")["scale"]
    assert scales[scales != ""].to_dict() == ratios
    draws = fit.as_draws_df()[scales.index]
    draws[list(ratios)] = np.exp(draws[list(ratios)])
    expected = np.column_stack([draws.mean(), draws.std(), draws.quantile([0.025, 0.975]).T])
    np.testing.assert_allclose(numbers_of(result), expected)
    assert (result.table.groupby("section")["scale"].nunique() == 1).all()
    assert all(f"({scale})" in str(result) for scale in ratios.values())


def test_a_non_linear_parameter_has_no_link_and_so_no_ratio():
    formula = bp.bf("count ~ a * x", "a ~ 1", nl=True)
    fit = small_fit(formula, family="poisson", prior=bp.prior("normal(0, 1)", nlpar="a"))
    with pytest.warns(bp.BrmspyWarning, match="none is exponentiated"):
        result = bp.model_table(fit, exponentiate=True)
    assert result.table["Estimate"].item() == pytest.approx(fit.fixef()["Estimate"].item())


def test_a_likelihood_fits_odds_ratios_have_transformed_limits_and_the_same_test():
    fit = bp.glmer("acc ~ x + (1 | g)", table(), family="bernoulli")
    row = bp.model_table(fit, exponentiate=True, prob=0.9).table.set_index("term").loc["x"]
    slope, error = fit.fixef().loc["x", ["Estimate", "Est.Error"]]
    expected = [*np.exp([slope, *stats.norm.interval(0.9, slope, error)]), np.exp(slope) * error]
    np.testing.assert_allclose(row[["Estimate", "Q5", "Q95", "Est.Error"]].astype(float), expected)
    assert row["p"] == pytest.approx(2 * stats.norm.sf(abs(slope / error)))


def test_fits_of_both_kinds_share_their_rows_in_word(tmp_path):
    fits = {"A": small_fit("y ~ x * z + (x | g)"), "B": bp.lmer("y ~ x + (1 | g)", table())}
    result = bp.model_table(fits, labels={"x": "Dose", "g": "Site"}, digits=3, title="Yield")
    rows = word_rows(result.save(tmp_path / "table.docx"))
    assert rows[:2] == [
        ["", "A", "A", "B", "B", "B"],
        ["Parameter", "Estimate", "95% CrI", "Estimate", "95% CI", "p"],
    ]
    body = {row[0]: row[1:] for row in rows}
    for place, fit in ((0, fits["A"]), (2, fits["B"])):
        estimate, error, lower, upper = fit.fixef().loc["x"]
        if place:
            lower, upper = stats.t(fit.summary().fixed.loc["x", "df"], estimate, error).interval(0.95)
        assert body["Dose"][place : place + 2] == [f"{estimate:z.3f}", f"[{lower:z.3f}, {upper:z.3f}]"]
    assert body["Dose × z"][2:] == body["Cor(Intercept, Dose)"][2:] == ["", "", ""]
    assert body["Levels: Site"] == ["6", "", "6", "", ""]
    assert body["AIC"][2] == f"{fits['B'].aic:.1f}"
    assert result.measures.loc["R² (conditional)", "A"] == pytest.approx(
        fits["A"].bayes_R2()["Estimate"].iloc[0]
    )


def test_many_models_are_stacked_and_what_cannot_be_compared_is_told():
    formulas = {"a": "y ~ x", "b": "y ~ z", "c": "y ~ x + z", "d": "y ~ 1"}
    fits = {name: bp.lmer(f"{formula} + (1 | g)", table()) for name, formula in formulas.items()}
    (shown,) = bp.model_table(fits, pars=["z", "b_x"], group_level=False).blocks()
    assert list(shown.frame.index[:4]) == ["z", "", "x", ""]
    row = fits["c"].summary().fixed.loc["z"]
    lower, upper = stats.t(row["df"], row["Estimate"], row["Est.Error"]).interval(0.95)
    np.testing.assert_allclose(eval(shown.frame["c"].iloc[1]), [lower, upper], atol=0.005)
    assert not any("SD" in name for name in shown.frame.index)
    assert "REML fits with the same population-level terms" in shown.note
    logged = bp.lmer("log(time) ~ x + (1 | g)", table())
    assert "cannot be compared" in str(bp.model_table(fits["a"], logged))


def test_a_coefficient_that_the_prior_alone_sets_is_marked():
    data = table().assign(copy=lambda frame: frame["x"])
    fit = bp.brm("y ~ x + copy + z", data, prior=bp.set_prior("normal(0, 1)"), chains=1, iter=200, seed=1)
    marks = bp.model_table(fit).blocks()[0].frame["Estimate"].str.endswith("†")
    assert list(marks.index[marks]) == ["x", "copy"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pars": "xx"}, "no model's coefficient"),
        ({"measures": ["r2"]}, "Did you mean 'R2'"),
        ({"statistics": "stars"}, "statistics"),
        ({"labels": ["Dose"]}, "must be a dict"),
        ({"labels": {"x": "Same", "z": "Same"}}, "two parameters"),
        ({"exponentiate": "yes"}, "exponentiate"),
        ({"prob": 95}, "prob"),
        ({"output": "a.docx"}, "save"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(bp.BrmspyError, match=message):
        bp.model_table(small_fit("y ~ x + z"), **options)


def test_a_misspelt_label_is_told():
    with pytest.warns(bp.BrmspyWarning, match="Did you mean 'Intercept'"):
        bp.model_table(small_fit("y ~ x"), labels={"intercpt": "Baseline"})


def test_any_result_is_set_with_intervals_in_one_column(tmp_path):
    contrasts = bp.lmer("y ~ f + (1 | g)", table()).emmeans("f").pairs()
    result = bp.result_table(contrasts, labels={"contrast": "Pair", "a - b": "First"}, digits=3)
    head, first, *_ = word_rows(result.save(tmp_path / "table.docx"))
    row = contrasts.table.iloc[0]
    assert head == ["Pair", "Estimate", "SE", "95% CI", "df", "t", "p"]
    assert first[:4] == [
        "First",
        f"{row.iloc[1]:.3f}",
        f"{row.iloc[2]:.3f}",
        f"[{row.iloc[3]:.3f}, {row.iloc[4]:.3f}]",
    ]
    assert float(first[-1].lstrip("<> ")) == pytest.approx(row.iloc[-1], abs=0.001)
    pd.testing.assert_frame_equal(result.table, contrasts.table)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.lists(MARKUP, min_size=4, max_size=4, unique=True))
def test_the_users_words_stay_text(tmp_path_factory, words):
    name, label, title, note = words
    fit = bp.lmer("y ~ x", table())
    result = bp.model_table(
        {name: fit, "other": fit}, labels={"x": label}, title=title, note=note, measures=[]
    )
    for page in (result.to_html(), PARSERS["CommonMark"](result.to_markdown())):
        texts = Elements(page).texts
        assert {label, title, note} <= set(texts)
        assert name in texts or f"{name} Estimate" in texts
    file = docx.Document(path := result.save(tmp_path_factory.mktemp("word") / "table.docx"))
    assert [paragraph.text for paragraph in file.paragraphs] == [title, f"Note. {note}"]
    assert {name, label} <= {cell for row in word_rows(path) for cell in row}


def test_a_long_latex_table_with_any_labels_compiles_without_packages(tmp_path):
    if shutil.which("pdflatex") is None:
        pytest.skip("pdflatex is not on PATH")
    labels = [*AWKWARD, '"quoted" ~ 漢', *(f"row {number}" for number in range(70))]
    frame = pd.DataFrame({"Estimate": -1.5, "Q2.5": -2.0, "Q97.5": 1.0}, labels)
    bp.result_table(frame, title=AWKWARD[2], note=AWKWARD[3]).save(tmp_path / "table.tex")
    (tmp_path / "paper.tex").write_text(r"\documentclass{article}\begin{document}\input{table}\end{document}")
    run = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], cwd=tmp_path, capture_output=True)
    assert run.returncode == 0
    assert not re.search(rb"Float too large|Overfull \\vbox", run.stdout)


def test_saving_a_result_under_a_documents_name_points_to_the_table(tmp_path):
    with pytest.raises(bp.BrmspyError, match="result_table"):
        small_fit("y ~ x").waic().save(tmp_path / "table.docx")


def test_a_posterior_probability_is_never_shown_as_zero_or_one():
    (shown,) = bp.result_table(small_fit("y ~ f").emmeans("f").contrast({"all": [1, 1, 1]})).blocks()
    assert shown.frame[["P(>0)", "Tail.Prob"]].iloc[0].tolist() == ["> .999", "< .001"]
    assert "95% CrI" in shown.frame


def test_criteria_compare_only_on_the_same_rows_and_kind_of_likelihood():
    data = table()

    def note(**fits):
        return bp.model_table(fits).blocks()[0].note

    counts, normal = bp.glmer("count ~ x", data, "poisson"), bp.lmer("count ~ x", data, REML=False)
    shuffled = bp.glmer("count ~ z", data.sample(frac=1, random_state=1), "poisson")
    assert "compared" not in note(a=counts, b=shuffled)
    assert "cannot be compared, except among a and c." in note(a=counts, b=normal, c=shuffled)
    halves = [bp.lmer("y ~ x", data.iloc[start::2].head(len(data) // 2), REML=False) for start in (0, 1)]
    assert "cannot be compared." in note(a=halves[0], b=halves[1])


@pytest.mark.parametrize("coding", ["treatment", "sum", "deviation", "helmert", "sdif"])
def test_a_readable_name_is_the_arithmetic_of_its_coefficient(coding):
    data = pd.DataFrame({"f": [*"pqr"] * 4, "y": np.random.default_rng(1).normal(size=12)})
    means = dict(data.groupby("f").y.mean())
    means |= {"mean": data.y.mean(), "earlier": (means["p"] + means["q"]) / 2}
    fit = bp.lmer("y ~ f", data, contrasts={"f": coding})
    rows = bp.model_table(fit, readable=True, labels={"f": "Form"}).table.iloc[1:3]
    for label, estimate in zip(rows["label"], rows["Estimate"], strict=True):
        text = re.fullmatch(r"Form\[(.*)\]", label)[1].replace(" levels", "")
        assert eval(text.replace("vs", "-").replace("×", "*"), means) == pytest.approx(estimate)
