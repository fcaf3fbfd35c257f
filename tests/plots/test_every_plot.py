"""Each plot, for each family and kind of model; and how the figures look."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text

import brmspy as bp
from brmspy.plots.figure import label, labels
from tests.plots.subjects import AWKWARD, MODELS, awkward_fit, sampled_fit, small_fit, table

LONG = "the name of a level that goes on and on, further than any figure could hold it: "


def figures(fit, resp=None, group="g"):
    yield from (fit.plot(), fit.plot_estimates(), fit.plot_ranef(), fit.conditional_effects())
    yield from (fit.pp_check(resp=resp), fit.pp_check(resp=resp, group=group, ndraws=5))
    yield from (fit.plot_shrinkage(resp=resp), fit.plot_calibration(resp=resp))


def shown_texts(figure):
    """Ticks outside the axes' limits exist, but are not drawn."""
    drawn, original = [], Text.draw
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", lambda self, renderer: (drawn.append(self), original(self, renderer)))
        figure.canvas.draw()
    return [text for text in drawn if text.get_visible() and text.get_text().strip()]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", MODELS)
def test_every_plot_has_finite_numbers(name):
    fit = sampled_fit(name)
    for figure in figures(fit, fit.posterior.model.responses[-1].label):
        numbers = figure.table.select_dtypes("number")
        assert isinstance(figure, Figure)
        assert numbers.size
        if "effect__" not in figure.table:
            assert np.isfinite(numbers.drop(columns=["lower", "upper"], errors="ignore")).all(axis=None)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("groups", [3, 300])
def test_long_names_stay_inside_the_figure_and_apart(groups):
    data = table(groups, 900 // groups)
    data = data.assign(g=LONG + data["g"], f=LONG + data["f"]).rename(columns={"x": LONG})
    for figure in figures(small_fit(f"y ~ f + (1 + `{LONG}` | g)", data)):
        texts = shown_texts(figure)
        for text in texts:
            box = text.get_window_extent()
            assert all(figure.bbox.padded(2).contains(*corner) for corner in box.corners()), text
        for axes in figure.axes:
            boxes = [text.get_window_extent() for text in axes.get_yticklabels() if text in texts]
            assert not any(first.overlaps(second) for first, second in zip(boxes, boxes[1:], strict=False))


@pytest.mark.filterwarnings("error::UserWarning")
def test_markup_in_labels_is_drawn_as_text():
    fit = awkward_fit()
    for figure in figures(fit, group="f"):
        assert not any(text._preprocess_math(text.get_text())[1] for text in shown_texts(figure))
    names = fit.plot_ranef().axes[0].get_yticklabels()
    assert {text._preprocess_math(text.get_text())[0] for text in names} == set(AWKWARD)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.text("\\$_^{}a \n\t", max_size=120))
def test_any_label_fits_its_room_and_is_not_mathematics(text):
    shown = Figure().text(0, 0, label(text, 20))
    lines = [shown._preprocess_math(line) for line in shown.get_text().split("\n")]
    assert len(lines) <= 2
    assert all(len(line) <= 20 and not is_math for line, is_math in lines)


def test_names_that_differ_only_in_the_middle_stay_distinct():
    assert len(set(labels([f"{LONG}{letter}{LONG}" for letter in "abc"]))) == 3


def test_figures_are_pyplots_and_save_without_a_screen(tmp_path):
    figure = bp.pp_check(small_fit("y ~ x"))
    assert pyplot.gcf() is figure
    figure.savefig(tmp_path / "check.pdf")
    assert (tmp_path / "check.pdf").read_bytes().startswith(b"%PDF")


def test_matplotlib_loads_only_with_the_first_plot():
    code = "import sys, brmspy; brmspy.brm, brmspy.plot, brmspy.report; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_long_list_of_traces_is_cut_and_says_so():
    figure = small_fit("y ~ g", table(30, 3)).plot()
    assert "sigma" in figure.table
    assert figure.notes[0].startswith("20 of 31 parameters")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.plot("b_z"), "No parameter matches"),
        (lambda fit: fit.plot_estimates(prob=95), "prob must"),
        (lambda fit: fit.plot_ranef("h"), "no grouping factor 'h'"),
        (lambda fit: fit.plot_shrinkage("h"), "no grouping factor 'h'"),
        (lambda fit: fit.pp_check("dens_overly"), "Did you mean 'dens_overlay'"),
        (lambda fit: fit.pp_check("stat_grouped"), "needs group="),
        (lambda fit: fit.pp_check("bars", stat="sd"), "belongs to type='stat'"),
        (lambda fit: fit.pp_check(stat=np.sort), "one number"),
        (lambda fit: fit.pp_check(group="absent"), "no column 'absent'"),
        (lambda fit: fit.pp_check(x="g"), "numeric column"),
        (lambda fit: fit.pp_check(nsamples=5), "no argument 'nsamples'"),
        (lambda fit: fit.plot_calibration("waic"), "cv must be"),
        (lambda fit: fit.plot_calibration(bins=0), "bins must be"),
        (lambda fit: fit.plot_calibration(bins=[5, 6]), "must cover"),
        (lambda fit: fit.conditional_effects()["z"], "no table 'z', only x"),
        (lambda fit: fit.conditional_effects(dpar="mu", points=True), "scale of the data"),
        (lambda fit: bp.plot(fit.conditional_effects(), points=True), "already drawn"),
        (lambda fit: bp.plot(fit.data), "not a DataFrame"),
        (lambda _: small_fit("y ~ x").plot_ranef(), "no group terms"),
        (lambda _: small_fit("mvbind(y, y2) ~ x").pp_check(), "resp='y'"),
        (lambda _: small_fit("choice ~ x", family="categorical").pp_check("ecdf_overlay"), "no order"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_figure(call, message):
    fit = small_fit("y ~ x + (1 | g)")
    with pytest.raises(bp.BrmspyError, match=message):
        call(fit)
    assert len(pyplot.get_fignums()) == ("no table" in message or "drawn" in message)
