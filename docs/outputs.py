"""Runs the tutorials, and writes what they print and draw into their pages. `make outputs` calls this.

A `text` block right after a Python block gets what that block prints, warnings included. Images right after
either get the figures that it draws, in order.

python docs/outputs.py READING_TIMES [PAGE ...]
"""

import contextlib
import io
import re
import shutil
import sys
import tempfile
import textwrap
import warnings
from collections.abc import Iterator
from pathlib import Path

from matplotlib import pyplot
from matplotlib.figure import Figure
from PIL import Image

DOCS = Path(__file__).resolve().parent
PAGES = [DOCS.parent / "README.md", DOCS / "index.md", *sorted(DOCS.glob("tutorial-*.md"))]
BLOCK = re.compile(
    r"^```python\n(?P<code>.*?)^```\n(?:\n```text\n(?P<output>.*?)^```\n)?(?P<images>(?:\n!\[[^\n]*\n)*)",
    re.MULTILINE | re.DOTALL,
)


def run(page: Path) -> Iterator[tuple[re.Match[str], str, list[Figure]]]:
    """Each Python block of a page, with what it printed and drew. Files go to the working directory."""
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        # Blank lines make a traceback point at the page's own line.
        source = "\n" * text.count("\n", 0, block.start("code")) + block["code"]
        try:
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(compile(source, page, "exec"), namespace)
            yield block, printed.getvalue(), [pyplot.figure(number) for number in pyplot.get_fignums()]
        finally:
            pyplot.close("all")


def wrapped(printed: str) -> str:
    """A page does not wrap a paragraph as a terminal does. A table, which has runs of spaces, stays whole."""
    lines = [line.rstrip() for line in printed.splitlines()]
    return "".join((line if "  " in line else textwrap.fill(line, 100)) + "\n" for line in lines)


def refresh(page: Path) -> None:
    text = page.read_text(encoding="utf-8")
    outputs = []
    for block, printed, figures in run(page):
        if block["output"] is not None:
            outputs.append((block.span("output"), printed))
        elif printed:
            sys.exit(f"{page.name} has no text block for this output:\n{printed}")
        for name, figure in zip(re.findall(r"\]\((.+)\)", block["images"]), figures, strict=True):
            figure.savefig(stream := io.BytesIO(), format="png", dpi=100)
            # A palette makes the file a third of the size.
            Image.open(stream).convert("RGB").quantize(dither=Image.Dither.NONE).save(page.parent / name)
    for (start, end), printed in reversed(outputs):
        text = text[:start] + wrapped(printed) + text[end:]
    page.write_text(text, encoding="utf-8")


def main(reading_times: str, *names: str) -> None:
    pyplot.switch_backend("Agg")
    warnings.showwarning = lambda message, kind, *_: print(f"{kind.__name__}: {message}")
    pages = [Path(name).resolve() for name in names] or PAGES
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(reading_times, folder)
        with contextlib.chdir(folder):
            for page in pages:
                refresh(page)


if __name__ == "__main__":
    main(*sys.argv[1:])
