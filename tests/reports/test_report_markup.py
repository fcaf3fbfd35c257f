"""Labels stay text, as a browser and Markdown parsers read them, and in LaTeX."""

import html
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import markdown
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import brmspy as bp
from brmspy.display import Fields, Paragraph, Table
from brmspy.reports.document import Code, Document, ReportSection
from brmspy.reports.formats import as_markdown
from brmspy.reports.latex import escape_latex
from tests.plots.subjects import AWKWARD, awkward_fit

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
PARSERS = {
    "CommonMark": MarkdownIt("commonmark").enable(["table", "strikethrough"]).render,
    "Python-Markdown": lambda text: markdown.markdown(text, extensions=["tables", "fenced_code"]),
}
PIECES = [*"\\`*_{}[]()<>#+-.!|~&$%^:=@\"' a1é", "**", "``", "&amp;", "<b>", "http://a", "1. ", "---"]
MARKUP = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join).map(str.strip).filter(bool)
MEASURE = """<iframe src="report.html" width="%d" onload="
const page = this.contentDocument, root = page.documentElement;
document.body.textContent = JSON.stringify({
  text: page.body.innerText,
  tags: [...page.querySelectorAll('*')].map(each => each.localName),
  images: [...page.images].map(each => each.naturalWidth),
  links: [...page.links].map(each => Boolean(page.querySelector(each.hash))),
  loaded: this.contentWindow.performance.getEntriesByType('resource').length,
  overflow: root.scrollWidth - root.clientWidth,
})"></iframe>"""


class Elements(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)
        self.close()

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        if data.strip():
            self.texts.append(data.strip())


@pytest.fixture(scope="module")
def comparison():
    return bp.loo_compare(dict.fromkeys(["<script>alert(1)</script>", "50%_x|*"], awkward_fit()))


@pytest.mark.parametrize("width", [1100, 400])
def test_the_page_works_in_a_browser(comparison, width, tmp_path):
    if (browser := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH")
    bp.report(comparison, tmp_path / "report.html", title="<i>Title</title>")
    (tmp_path / "measure.html").write_text(MEASURE % width)
    flags = (
        "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync dump-dom"
    )
    flags += " disable-component-update allow-file-access-from-files" + " no-sandbox" * (os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    run = subprocess.run(
        [*command, (tmp_path / "measure.html").as_uri()], capture_output=True, check=True, timeout=120
    )
    page = json.loads(html.unescape(re.search("<body>(.*)</body>", run.stdout.decode(), re.DOTALL)[1]))
    for text in ["<i>Title</title>", "<script>alert(1)</script>", "f<b>", "fa|b", "f50%_x", "$y_<i>$"]:
        assert text in page["text"]
    assert not {"script", "b", "i", "u"} & set(page["tags"])
    assert len(page["images"]) == 3
    assert all(page["images"])
    assert all(page["links"])
    assert (page["loaded"], page["overflow"]) == (0, 0)


@pytest.mark.parametrize("parser", PARSERS)
@settings(derandomize=True, deadline=None, max_examples=300)
@given(MARKUP)
def test_markdown_gives_any_label_back(parser, text):
    parts = [Paragraph(text), Fields([(text, text)]), Table(pd.DataFrame({text: [text]})), Code(text, "")]
    found = Elements(PARSERS[parser](as_markdown(Document(text, [ReportSection("s", parts)]))))
    assert found.texts == [text, "s", text, f"{text}:", text, text, text, text]
    assert " ".join(found.tags) == "h1 h2 p ul li strong table thead tr th tbody tr td pre code"


def test_a_markdown_report_has_its_images_inside(comparison, tmp_path):
    page = PARSERS["CommonMark"](bp.report(comparison, tmp_path / "report.md").read_text())
    assert page.count('<img src="data:image/png;base64,iVBOR') == 3
    assert {"f<b>", "fa|b", "f50%_x"} <= set(Elements(page).texts)
    assert len(list(tmp_path.iterdir())) == 1


@settings(derandomize=True, deadline=None, max_examples=300)
@given(MARKUP.filter(str.isascii))
def test_latex_leaves_no_character_active(text):
    names = {
        "backslash": "\\",
        "asciitilde": "~",
        "asciicircum": "^",
        "less": "<",
        "greater": ">",
        "bar": "|",
    }
    names |= {"asciigrave": "`", "quotesingle": "'", "quotedbl": '"'}
    meanings = {f"\\text{name}{{}}": letter for name, letter in names.items()}
    meanings |= {f"\\{letter}": letter for letter in "#$%&_{}"} | {
        f"{{{letter}}}": letter for letter in "[]*"
    }
    meanings |= {"\\formulatilde{}": "~", "\\allowbreak{}": "", "{\\kern0pt}": ""}
    pattern = "|".join([*map(re.escape, meanings), r"[^\\{}#$%&_^~<>|`\[\]]"])
    tokens = re.findall(pattern, escape_latex(text))
    assert "".join(tokens) == escape_latex(text)
    assert "".join(meanings.get(token, token) for token in tokens) == text


def test_a_latex_report_is_balanced_and_holds_no_raw_label(comparison, tmp_path):
    text = bp.report(comparison, tmp_path / "report.tex").read_text()
    assert not any(label in text for label in AWKWARD)
    assert r"f50\%\_x" in text
    assert sorted(re.findall(r"\\begin{(\w+)}", text)) == sorted(re.findall(r"\\end{(\w+)}", text))
    bare = re.sub(r"\\.", "", text)
    assert bare.count("{") == bare.count("}")
    assert text.count(r"\begin{picture}") == 3
