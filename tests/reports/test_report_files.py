"""What a report holds, and how it is written."""

import base64
import hashlib
import html
import os
import re
import subprocess
import sys
from dataclasses import replace

import docx
import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import brmspy as bp
from brmspy.reports.contents import fit_report
from brmspy.reports.formats import write_document
from brmspy.reports.methods import cited_in, comparison_methods, fit_methods, prior_sentence
from brmspy.reports.repetition import brm_call, fit_call
from tests.plots.subjects import MODELS, fit_of, small_fit, table
from tests.posterior.handmade import made_up_fit

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
SUFFIXES = [".html", ".md", ".tex", ".docx"]


def sample(formula, data=None, **options):
    return bp.brm(
        formula, table() if data is None else data, **{"chains": 2, "iter": 400, "seed": 7, **options}
    )


def pruning():
    return bp.prune(sample("y ~ x + f + (1 + x | g)"))


def text_of(result, folder):
    return html.unescape(bp.report(result, folder / "report.html").read_text())


def test_a_pruning_report_holds_what_repeats_it(tmp_path):
    result = pruning()
    text, data = text_of(result, tmp_path), result.fit.data
    digest = hashlib.sha256(data.sort_index(axis=1).to_csv(index=False, lineterminator="\n").encode())
    facts = [
        result.formula,
        *result.verdict.split("\n\n"),
        digest.hexdigest(),
        np.__version__,
        "f had treatment coding",
        "LKJ(1)",
    ]
    for fact in [
        *facts,
        *result.steps["reason"],
        *(bp.stancode(fit, parameterization="plain") for fit in (result.maximal, result.fit)),
    ]:
        assert fact in text
    assert text.count("<img") == 3
    exec(re.search(r"<code>(import brmspy.*?)</code>", text, re.DOTALL)[1], names := {"data": table()})
    pd.testing.assert_frame_equal(names["result"].fixed, result.fixed)


def test_another_process_and_a_saved_result_give_the_same_bytes(tmp_path):
    script = (
        "import sys, brmspy as bp\nfrom tests.reports.test_report_files import SUFFIXES, pruning\n"
        "result = pruning()\nfor suffix in SUFFIXES: bp.report(result, sys.argv[1] + suffix)"
    )
    environment = os.environ | {
        "PYTHONHASHSEED": "123",
        "PYTHONPATH": os.pathsep.join(sys.path),
        "TZ": "Asia/Tokyo",
    }
    subprocess.run(
        [sys.executable, "-W", "ignore", "-c", script, tmp_path / "other"], env=environment, check=True
    )
    loaded = bp.load(pruning().save(tmp_path / "result"))
    loaded.fit.waic()
    with matplotlib.rc_context({"font.family": "serif", "lines.linewidth": 5, "savefig.bbox": "tight"}):
        for suffix in SUFFIXES:
            here = bp.report(loaded, tmp_path / f"here{suffix}")
            assert here.read_bytes() == (tmp_path / f"other{suffix}").read_bytes()


@pytest.mark.parametrize("name", MODELS)
def test_every_kind_of_model_has_a_report(name):
    fit = fit_of(name)
    sections = {section.title: section.parts for section in fit_report(fit).sections}
    paragraph = sections["Methods"][0].text
    for response in fit.posterior.model.responses:
        assert (
            f"was {response.family.name.replace('_', ' ')}, with the {response.family.links[0]} link"
            in paragraph
        )
    assert all(line in paragraph for line in fit.formula.splitlines())
    assert sum(hasattr(part, "plot") for part in sections["Diagnostics"]) == len(
        fit.posterior.model.responses
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (
            "y ~ f",
            {"contrasts": {"f": np.array([[1, 0], [-1, 1], [0, -1]])}, "thin": 2, "sample_prior": "yes"},
        ),
        ("y ~ f", {"contrasts": {"f": pd.DataFrame({"up": [1, 0, -1]}, ["c", "b", "a"])}, "init": 0}),
        ("y ~ f", {"contrasts": {"f": pd.DataFrame([[1], [0], [-1]])}, "control": {"adapt_delta": 0.95}}),
        (bp.bf("y ~ x", "sigma ~ x", nu=4, center=False), {"family": bp.student(link_sigma="softplus")}),
        ("mvbind(y, y2) ~ x", {"prior": bp.set_prior("normal(0, 1)", resp="y2", lb=0), "seed": None}),
        (MODELS["mixed families"][0], {"parameterization": "plain"}),
        ("mvbind(y, count) ~ x", {"family": ["student", "poisson"]}),
    ],
)
def test_the_printed_call_gives_the_same_draws(formula, options):
    fit = sample(formula, **options)
    exec(brm_call(fit.posterior, "again"), names := {"bp": bp, "data": table()})
    pd.testing.assert_frame_equal(names["again"].as_draws_df(), fit.as_draws_df())


def assert_repeated(fit, data):
    exec(brm_call(fit.posterior, "again"), names := {"bp": bp, "data": data})
    pd.testing.assert_frame_equal(names["again"].as_draws_df(), fit.as_draws_df())


@pytest.mark.parametrize("kind", [pd.DataFrame, dict])
@pytest.mark.parametrize("values", [[1.0, 2.0, np.nan, 5.0, 3.0], ["u", "v", " ", "u", "v"]])
def test_the_printed_call_keeps_to_the_rows_of_an_update(values, kind):
    name, data = 'it\'s "z"]) #', table()
    data[name] = np.resize(values, len(data))
    data["k"] = np.resize(["b", "c", "a", "c", "b"], len(data))
    fit = sample(f"y ~ scale(x) + k + (0 + `{name}` | g)", kind(data)).update("y ~ scale(x) + k")
    assert fit.nobs == 48
    assert_repeated(fit, kind(data))


def test_a_pruned_model_is_repeated_without_the_priors_and_columns_that_it_lost():
    data = table().assign(z=np.resize([1, np.nan, 1, 1, 1], 60))
    data["z"] *= pd.factorize(data.g)[0]
    prior = bp.set_prior("lkj(3)", class_="cor") + bp.set_prior("normal(0, 1)")
    result = bp.prune(sample("y ~ x + (1 + z | g)", data, prior=prior), criterion="waic")
    assert "z" not in result.formula
    assert_repeated(result.fit, data)
    again = sample(result.formula, result.fit.data, prior=result.fit.prior_summary())
    pd.testing.assert_frame_equal(again.as_draws_df(), result.fit.as_draws_df())


@pytest.mark.parametrize(("columns", "message"), [("xx", "no column"), ([], "must name"), (1, "must name")])
def test_dropping_rows_needs_columns_of_the_data(columns, message):
    with pytest.raises(bp.BrmspyError, match=message):
        bp.drop_na(table(), columns)


def test_the_methods_paragraph_gives_a_monotonic_terms_order():
    data = table().assign(dose=pd.Categorical(["lo", "mid", "hi"] * 20, ["lo", "mid", "hi"], ordered=True))
    text = fit_methods(sample("acc ~ mo(dose)", data, family="bernoulli"))
    assert "mo(dose) had levels in the order lo < mid < hi" in text


def test_the_methods_paragraph_is_true_to_the_fit():
    data = table()
    data.loc[:1, "x"] = np.nan
    fit = sample(
        "acc ~ x + (1 | g)", data, family=bp.bernoulli("probit"), chains=3, iter=130, warmup=100, thin=2
    )
    text = fit_methods(fit)
    for fact in [
        "58 observations from 6 levels of g, after dropping 2 rows",
        "bernoulli, with the probit link",
        "The event was acc = wrong",
        "3 chains of 30 iterations after a warm-up of 100, thinned by 2 (45 draws in all)",
        f"was {fit.summary().fixed['Rhat'].combine_first(fit.summary().random['g']['Rhat']).max():.3f}",
        "provisional",
    ]:
        assert fact in text
    assert len(cited_in(text)) == len(re.findall(r", \d{4}\)", text)) == 4


def test_a_fit_that_ignored_its_data_says_so():
    text = fit_methods(sample("y ~ 1", sample_prior="only"))
    assert "from the prior alone" in text
    assert "We fitted" not in text
    assert "multilevel regression" not in text


@pytest.mark.parametrize(
    ("formula", "priors", "present", "absent"),
    [
        (
            "y ~ x + z + dose",
            bp.set_prior("normal(0, 2)") + bp.set_prior("constant(1)", coef="z"),
            ["a fixed value of 1 for b_z", "normal(0, 2) for the other coefficients", "above 0 for sigma"],
            "flat",
        ),
        (bp.bf("y ~ x", center=False), None, ["flat for the coefficients"], "predictors' means"),
        (
            "y ~ x + (x | g)",
            bp.set_prior("inv_wishart(3, 2)", "cor") + bp.set_prior("exponential(1)", "sigma"),
            ["3 degrees of freedom and scale matrix ((2, 0), (0, 2))", "exponential(1) for sigma"],
            "SD",
        ),
    ],
)
def test_priors_are_told_as_they_were_sampled(formula, priors, present, absent):
    text = prior_sentence(small_fit(formula, prior=priors).posterior.model)
    assert all(each in text for each in present), text
    assert absent not in text


def test_another_parameters_intercept_is_not_called_the_intercept():
    text = prior_sentence(small_fit(bp.bf("y ~ 0 + Intercept + x", "sigma ~ 1")).posterior.model)
    assert "the sigma intercept" in text
    assert "the intercept" not in text


def test_a_comparison_says_what_differs_between_its_models(tmp_path):
    fits = {"raw": sample("time ~ x", family="lognormal"), "logged": sample("log(time) ~ x", seed=8)}
    comparison = bp.kfold(fits, K=2, seed=31)
    paragraph, text = comparison_methods(comparison, fits), text_of(comparison, tmp_path)
    assert "For raw, the response distribution was lognormal" in paragraph
    assert paragraph.count("The data were") == 1
    assert "2-fold cross-validation" in paragraph
    assert "log Jacobian" in paragraph
    assert all(fact in text for fact in ("7 (raw)\n8 (logged)", ">31<", fits["raw"].posterior.code))


def test_criteria_without_their_fits_still_make_a_report(tmp_path):
    comparison = bp.loo_compare({name: small_fit(f"y ~ {name}").waic() for name in "xz"})
    text = text_of(comparison, tmp_path)
    assert "x was compared as a criterion" in text
    assert "Watanabe, S." in text


def test_small_estimates_keep_their_digits(tmp_path):
    fit = sample("y ~ x", table().eval("x = x * 1000"))
    assert f">{fit.fixef()['Estimate']['x']:.5f}<" in text_of(fit, tmp_path)


def test_a_failed_write_leaves_the_old_report(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "report.tex").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(bp.BrmspyError, match="No space left"):
        bp.report(small_fit("y ~ x"), path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_mistakes_are_named_and_write_nothing(tmp_path):
    fit = small_fit("y ~ x")
    (tmp_path / "folder.md").mkdir()
    for result, name, message in [
        (fit, "report.pdf", "must end in"),
        (fit, "report", "must end in"),
        (fit, "folder.md", "not a file"),
        (3, "report.md", "int has no table"),
        ([], "report.md", "no result"),
        ("report.md", "report.md", "result first"),
    ]:
        with pytest.raises(bp.BrmspyError, match=message):
            bp.report(result, tmp_path / name)
    assert [each.name for each in tmp_path.iterdir()] == ["folder.md"]


def test_a_write_protected_report_is_refused_before_it_is_built(tmp_path):
    (path := tmp_path / "final.md").write_text("as submitted")
    path.chmod(0o444)
    with pytest.raises(bp.BrmspyError, match="write-protected"):
        write_document(pytest.fail, path)
    assert path.read_text() == "as submitted"


def test_the_printed_calls_repeat_a_pruning_whose_maximal_model_was_refitted(tmp_path):
    given = sample("y ~ x + (1 + x | g)", iter=40)
    result = bp.prune(given, seed=8)
    assert result.maximal is not given
    text = text_of(bp.load(result.save(tmp_path / "result")), tmp_path)
    exec(re.search(r"<code>(import brmspy.*?)</code>", text, re.DOTALL)[1], names := {"data": table()})
    pd.testing.assert_frame_equal(names["maximal"].as_draws_df(), given.as_draws_df())
    assert repr(names["result"]) == repr(result)
    assert "a refit's settings" not in text
    assert "a refit's settings" in text_of(replace(result, _given_settings=None), tmp_path)


def test_the_textbook_program_is_printed_and_the_one_that_ran_attached(tmp_path):
    fit = made_up_fit("y ~ x + (1 | g)")
    fit.posterior = replace(fit.posterior, code="model {\n  // ran\n}")
    page, markdown, latex = (
        bp.report(fit, tmp_path / f"report.{suffix}").read_text(encoding="utf-8")
        for suffix in ("html", "md", "tex")
    )
    assert all("parameters" in text.rpartition("The model in Stan")[2] for text in (page, markdown, latex))
    assert "// ran" in page.partition("<details>")[2] and "\n%   // ran\n" in latex
    assert (
        base64.b64decode(re.search(r"text/plain;base64,(.*)\)", markdown)[1]).decode() == fit.posterior.code
    )


def test_a_pruning_report_names_contrasts_one_way_and_gives_no_advice(tmp_path):
    data = table(12, 12)
    coding = pd.DataFrame({"c vs a+b": [-1, -1, 2], "b-a": [-1, 1, 0]}, ["a", "b", "c"])
    data["y"] += (data.f.map(coding["b-a"]).astype(float)) * (pd.factorize(data.g)[0] - 5.5)
    prior = bp.set_prior("normal(0, 3)", coef="fbMa")
    fit = sample("y ~ f + (f | g)", data, contrasts={"f": coding}, prior=prior, iter=200)
    result = bp.prune(fit, rule="parsimonious")
    assert "col(f, 2)" in result.formula
    page = bp.report(result, tmp_path / "report.html").read_text()
    figures = [base64.b64decode(each).decode() for each in re.findall(r"svg\+xml;base64,([^\"]*)", page)]
    prose = re.sub(r"base64,[^\"]*", "", page.partition("<h2>Reproducibility")[0])
    for text in (repr(result), prose, "".join(figures)):
        assert "f[b-a]" in text
        assert not any(raw in text for raw in ("col(", "fbMa", "fcvsaPb", "Refit with", "kfold", "loo("))
    paragraphs = bp.methods_text(result, references=False).split("\n\n")
    assert len(paragraphs) == 5
    assert "normal(0, 3) for the coefficient of f[b-a]" in paragraphs[1]
    assert "rows were scored by" in paragraphs[3]
    assert all(work in prose for work in ("Matuschek, H.", "Practical Bayesian model evaluation"))


def test_the_methods_say_how_each_row_was_scored():
    fits = {name: sample(f"y ~ {name}") for name in "xz"}
    own = fits["x"].loo()
    ways = ["integration"] * 3 + ["moment matching"] * 2 + ["refit"] + ["psis"] * 54
    rescored = replace(own, scored_by=pd.Series(ways, own.pointwise.index))
    text = bp.methods_text(bp.loo_compare({"x": rescored, "z": fits["z"].loo()}))
    assert (
        "For x, 54 rows were scored by importance sampling, 3 by integrating out the row's own group-level "
        "effects, 2 by moment matching (Paananen et al., 2021) and 1 by a refit."
    ) in text
    assert "Paananen, T." in text
    integrated = replace(own, scored_by=pd.Series("integration", own.pointwise.index))
    text = bp.methods_text(bp.loo_compare({"x": integrated, "z": fits["z"].loo()}))
    assert "For x, all 60 rows were scored by integrating out" in text
    outlying = table().assign(y=lambda frame: frame["y"].mask(frame.index == 0, 12))
    comparison = bp.loo_compare({name: sample(f"y ~ {name} + (1 | g)", outlying) for name in "xz"})
    assert any("scored" in note for note in comparison.notes)
    assert all("were scored" in each for each in bp.methods_text(comparison).split(". ") if "scored" in each)


@pytest.mark.parametrize(
    ("fitter", "formula", "options", "words"),
    [
        (bp.lmer, "y ~ f + (1 | g)", {"contrasts": {"f": "sum"}}, "by restricted maximum likelihood"),
        (bp.lmer, "y ~ x + (1 | g)", {"REML": False, "weights": "share"}, "divided by its weight"),
        (bp.glmer, "acc ~ x + (1 | g)", {"family": bp.bernoulli("probit")}, "Laplace approximation"),
    ],
)
def test_a_likelihood_fit_has_a_report_whose_call_repeats_it(fitter, formula, options, words, tmp_path):
    fit = fitter(formula, table(), **options)
    assert words in text_of(fit, tmp_path)
    exec(fit_call(fit, "again"), names := {"bp": bp, "data": table()})
    assert str(names["again"]) == str(fit)


def test_the_pruning_of_a_likelihood_fit_has_a_report_that_repeats_it(tmp_path):
    result = bp.prune(bp.lmer("y ~ x + f + (1 + x | g)", table()))
    text = text_of(result, tmp_path)
    assert not any(word in text for word in ("Bayesian", "posterior", "Seed"))
    exec(re.search(r"<code>(import brmspy.*?)</code>", text, re.DOTALL)[1], names := {"data": table()})
    assert repr(names["result"]) == repr(result)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_list_of_results_is_one_report_in_their_order(suffix, tmp_path):
    fit = bp.lmer("y ~ f + (1 | g)", table())
    figure = Figure(dpi=90, layout="constrained")
    figure.subplots().semilogy([1, 1000])
    frame = pd.DataFrame({"site": ["north"], "area": [12.345]})
    content = {"Fit": fit, "Means": ["Opening words.", fit.emmeans("f").pairs(), figure], "Sites": frame}
    path = bp.report(content, tmp_path / f"all{suffix}")
    text = docx.Document(path).element.xml if suffix == ".docx" else path.read_text().rpartition("</nav>")[2]
    order = ["Fit: Estimates", "Fit: Methods", "Opening words.", "tukey", "12.35", "Fit: Reproducibility"]
    assert sorted(order, key=text.index) == order
    assert (figure.dpi, figure.get_layout_engine() is None) == (90, False)
