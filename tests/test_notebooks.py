"""The example notebooks run, and a notebook shows each figure once."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.shared import shared_path

EXAMPLES = Path(__file__).parents[1] / "examples"
DRAWS_A_FIGURE = re.compile(r"\.(plot\w*|pp_check|conditional_effects)\(")


def run(notebook, folder):
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def count(cell, media_type):
    return sum(media_type in output.get("data", {}) for output in cell.outputs)


@pytest.mark.parametrize("name", ["gibson_wu", "tour"])
def test_a_notebook_runs_and_shows_each_figure_once(name, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    if name == "gibson_wu":
        monkeypatch.setenv("GIBSON_WU_DATA", str(shared_path("data", "gibsonwu2012data.txt")))
    notebook = nbformat.read(EXAMPLES / f"{name}.ipynb", as_version=4)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)

    cells = run(notebook, tmp_path)

    for cell in cells:
        assert count(cell, "image/png") == len(DRAWS_A_FIGURE.findall(cell.source)), cell.source
        if "bp.brm(" in cell.source and cell.source.splitlines()[-1].isidentifier():
            assert count(cell, "text/html") == 1, cell.source
    if name == "gibson_wu":
        assert "547 observations" in (tmp_path / "gibson_wu.html").read_text()


@pytest.mark.parametrize("backend", ["inline", "Agg"])
def test_figures_show_once_however_they_are_asked_for(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", backend)
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES.parent))
    unasked = int(backend == "inline")
    sources = {
        "from tests.plots.subjects import small_fit; fit = small_fit('y ~ x')": 0,
        "fit.pp_check()": 1,
        "figure = fit.pp_check()": unasked,
        "figure": 1,
        "fit.plot_estimates()\nfit.pp_check()": 1 + unasked,
        "fit.pp_check().table": unasked,
        "1": 0,
    }
    cells = run(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources))), tmp_path)
    assert [count(cell, "image/png") for cell in cells] == list(sources.values())
