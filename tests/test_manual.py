"""The manual's code runs, its links lead somewhere, and its lists and figures are the code's."""

import importlib
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest

import brmspy as bp
from brmspy.families import DISTRIBUTIONS
from docs.outputs import BLOCK, PAGES, run
from tests.shared import shared_path

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
LIMITS = {
    "Characters in a formula or a prior": "formula.parser.MAX_CHARACTERS priors.parsing.MAX_LENGTH",
    "Depth of nesting": "formula.parser.MAX_NESTING",
    "Terms after expansion": "formula.terms.MAX_TERMS",
    "Pairs of terms": "formula.terms.MAX_PRODUCTS",
    "Group terms": "formula.terms.MAX_GROUP_TERMS",
    "Effects in one group term": "design.validation.MAX_GROUP_COLUMNS",
    "Population columns": "design.matrices.MAX_COLUMNS",
    "Rows times columns": "design.matrices.MAX_CELLS",
    "Categories of a response": "design.ordinal.MAX_CATEGORIES",
    "Levels of a text predictor": "design.data_checks.MANY_LEVELS",
    "Degree of `poly`": "design.contrasts.MAX_DEGREE",
    "`k` of a smooth": "design.smooth_calls.MAX_BASIS",
    "Size of a value": "design.encoded.MAX_MAGNITUDE",
    "`iter`": "backends.settings.MAX_ITER",
    "Draws kept": "backends.settings.MAX_DRAWS",
    "GiB of draws": "backends.settings.MAX_DRAWN_BYTES",
    "`seed`": "backends.settings.MAX_SEED",
    "In `lmer` and `glmer`": "solver.remainder.LARGEST_DENSE",
    "Values in an array": "prediction.tables.MAX_VALUES",
    "Cells in a grid": "inference.grids.MAX_CELLS",
    "Means in one set": "inference.means.MAX_LEVELS",
    "Cells in a [long frame": "tidy.frames.MAX_CELLS",
    "Effects of one held-out group": "criteria.integration.MOST_EFFECTS",
    "GiB in a file": "storage.archive.MAX_BYTES",
    "MiB of that": "storage.archive.MAX_JSON_BYTES",
    "Times that a file may expand": "storage.archive.MAX_EXPANSION",
}


def read(page):
    return page.read_text(encoding="utf-8")


def pages_with_code():
    pages = [*ROOT.glob("README.md"), *sorted(DOCS.glob("*.md"))]
    return [page for page in pages if BLOCK.search(read(page))]


@pytest.mark.parametrize("page", pages_with_code(), ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    if page.name == "tutorial-reading-times.md":
        shutil.copy(shared_path("data", "gibsonwu2012data.txt"), tmp_path)
    for block, printed, figures in run(page):
        if page in PAGES:
            assert bool(printed) == bool(block["output"]), block["code"]
            assert len(figures) == block["images"].count("!["), block["code"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_tutorial_shows_no_warning(page):
    assert "Warning" not in read(page)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A strict build fails on a broken link or anchor, and on a page that the navigation leaves out."""
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    finished = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return folder


def test_formulas_in_tables_keep_their_bars(site):
    assert "<td><code>(1 | g)</code></td>" in read(site / "formulas.html")


def test_the_api_page_has_every_public_name(site):
    page = read(site / "api.html")
    assert [n for n in bp.__all__ if f'id="brmspy.{n}"' not in page and f"<code>{n}</code>" not in page] == []
    for kind in (bp.Fit, bp.LikelihoodFit):
        methods = [name for name in dir(kind) if not name.startswith("_") and name != "blocks"]
        assert [name for name in methods if f'id="brmspy.{kind.__name__}.{name}"' not in page] == []


def test_the_readme_links_lead_somewhere(site):
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)(?:#([^)]+))?\)", read(ROOT / "README.md"))
    assert targets
    for path, anchor in targets:
        assert (ROOT / path).exists(), path
        if anchor and path.startswith("docs/"):
            assert f'id="{anchor}"' in read(site / f"{Path(path).stem}.html"), (path, anchor)


def test_every_function_that_the_manual_names_exists():
    named = {name for page in DOCS.glob("*.md") for name in re.findall(r"\bbp\.(\w+)", read(page))}
    assert [name for name in named if not hasattr(bp, name)] == []


def test_every_family_is_described():
    assert [name for name in DISTRIBUTIONS if f"`{name}`" not in read(DOCS / "families.md")] == []


@pytest.mark.parametrize("row", LIMITS)
def test_a_stated_limit_is_the_one_in_force(row):
    (stated,) = re.findall(rf"^\| {re.escape(row)}.*\| ([\d,e]+) \|$", read(DOCS / "limits.md"), re.MULTILINE)
    unit = {"GiB": 2**30, "MiB": 2**20}.get(row[:3], 1)
    for constant in LIMITS[row].split():
        module, name = constant.rsplit(".", 1)
        in_force = getattr(importlib.import_module(f"brmspy.{module}"), name)
        assert float(stated.replace(",", "")) * unit == in_force


def test_the_architecture_page_has_the_real_layers_and_paths():
    page = read(DOCS / "architecture.md")
    contract = tomllib.loads(read(ROOT / "pyproject.toml"))["tool"]["importlinter"]["contracts"][0]
    layers = page.partition("## Rules")[0]
    assert re.findall(r"^\| `(\w+)` \|", layers, re.MULTILINE) == contract["layers"][-2::-1]
    paths = re.findall(r"`((?:brmspy|stan_templates|tests|docs)/[\w/.]*)`", page)
    real = [path for path in paths if not re.search("logarithmic|decay", path)]  # The recipes add those.
    assert [path for path in real if not (ROOT / path).exists()] == []
