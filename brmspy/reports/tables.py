"""Tables as a paper prints them, from any result."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api.types import is_float_dtype, is_integer_dtype

from brmspy.arrays import is_counter
from brmspy.design import as_frame
from brmspy.design.factors import label_of
from brmspy.display import (
    Block,
    Displayable,
    Fields,
    Heading,
    Paragraph,
    Table,
    as_html,
    fixed_format,
    p_text,
)
from brmspy.errors import BrmspyError, did_you_mean, warn
from brmspy.reports.document import Document, ReportSection
from brmspy.reports.formats import as_markdown, write_document
from brmspy.reports.latex import as_latex
from brmspy.storage import FileName


@dataclass(frozen=True, eq=False, repr=False)
class PaperTable(Displayable):
    """The result of `model_table` or `result_table`."""

    table: pd.DataFrame
    """The numbers, unrounded. Where a result has several tables, the first."""
    shown: tuple[Table, ...]
    measures: pd.DataFrame | None = None
    """From `model_table`: a row for each measure of fit, and a column for each model."""

    def blocks(self) -> Sequence[Block]:
        return self.shown

    def save(self, path: FileName) -> Path:
        """Write the table to a file, in place of any that is there.

        Args:
            path: Its ending chooses the format: `.docx`, `.html`, `.md`, or `.tex` for LaTeX's `\\\\input`.

        Returns:
            The file's path.

        Examples:
            >>> bp.model_table(fit).save("table.docx")
        """
        return write_document(self._document, path)

    def to_html(self) -> str:
        """Write the table as HTML.

        Returns:
            Text to put in a page of your own.

        Examples:
            >>> bp.model_table(fit).to_html()
        """
        return as_html(self.shown, is_abridged=False)

    def to_latex(self) -> str:
        """Write the table as LaTeX.

        Returns:
            A `table` environment, which needs no package.

        Examples:
            >>> print(bp.model_table(fit).to_latex())
        """
        return as_latex(self._document())

    def to_markdown(self) -> str:
        """Write the table as Markdown.

        Returns:
            A pipe table, with its title and note.

        Examples:
            >>> print(bp.model_table(fit).to_markdown())
        """
        return as_markdown(self._document())

    def _document(self) -> Document:
        return Document("", [ReportSection("", self.shown)], is_fragment=True)


class Labels:
    """The user's words for names. It notes the names that it is asked about, to warn of a misspelt one."""

    def __init__(self, labels: Any) -> None:
        if labels is not None and not isinstance(labels, Mapping | pd.Series):
            raise BrmspyError(f'labels must be a dict, as in labels={{"x": "Dose"}}, not {labels!r:.80}.')
        pairs = () if labels is None else labels.items()
        self._labels = {label_of(name): str(label) for name, label in pairs}
        self._seen: set[str] = set()

    def get(self, *names: str) -> str | None:
        """The label of the first of these that has one."""
        self._seen.update(names)
        return next((self._labels[name] for name in names if name in self._labels), None)

    def __call__(self, name: str) -> str:
        return name if (label := self.get(name)) is None else label

    def warn_of_unused(self) -> None:
        for name in self._labels:
            if name not in self._seen:
                warn(
                    f"labels has {name!r}, which is not in the table.{did_you_mean(name, sorted(self._seen))}"
                )


_HEADS = {
    "Est.Error": "SE",
    "t value": "t",
    "z value": "z",
    "F value": "F",
    "Chisq": "Chi-square",
    "Df": "df",
}
_PROBABILITY = re.compile(r"Pr?\(>.*\)|Pr\(boundary\)|Tail\.Prob|Post\.Prob|pd")


def tabulate(result: Any, labels: Labels, digits: int | None, title: str, note: str | None) -> PaperTable:
    """A result's printed tables. What it prints around them becomes the note."""
    tables, remarks, heading = [], [], ""
    for block in blocks_of(result):
        match block:
            case Heading(text):
                heading = text
            case Paragraph(text):
                remarks.append(" ".join(text.split()))
            case Fields(items):
                remarks += [f"{name}: {'; '.join(text.splitlines()).rstrip('.')}." for name, text in items]
            case Table():
                tables.append(replace(block, caption=": ".join(filter(None, [heading, block.caption]))))
    if not tables:
        raise BrmspyError(f"This {type(result).__name__} has no table. report() can write it out.")
    shown = [for_paper(result, table, labels, digits) for table in tables]
    if title:
        own = shown[0].caption if len(shown) > 1 else ""
        shown[0] = replace(shown[0], caption=": ".join(filter(None, [title, own])))
    shown[-1] = replace(
        shown[-1], note=" ".join([shown[-1].note, *remarks]).strip() if note is None else note
    )
    return PaperTable(tables[0].frame.copy(), tuple(shown))


def blocks_of(result: Any) -> Sequence[Block]:
    if isinstance(result, Displayable):
        return result.blocks()
    if isinstance(result, pd.Series):
        return [Table(result.to_frame("" if result.name is None else result.name))]
    if hasattr(type(result), "columns"):
        result = as_frame(result)
        if not result.shape[1]:
            raise BrmspyError("The DataFrame has no columns.")
        # What is left of a counter after filtering or sorting says nothing to a reader.
        is_counted = result.index.name is None and is_integer_dtype(result.index)
        return [Table(pd.DataFrame(result).reset_index(drop=True) if is_counted else pd.DataFrame(result))]
    raise BrmspyError(
        f"A {type(result).__name__} has no table. Pass a result of brmspy's, such as that of emmeans(), "
        "hypothesis() or loo_compare(), or a DataFrame."
    )


def for_paper(result: Any, table: Table, labels: Labels, digits: int | None = None) -> Table:
    """One of a result's tables: intervals in one column, probabilities in APA style, the user's labels."""
    frame, is_own = table.frame, isinstance(result, Displayable)
    tests = [name for name in frame if isinstance(name, str) and _is_probability(name, frame[name])]
    table = replace(
        table,
        frame=frame.assign(**{name: frame[name].astype(float).map(p_text) for name in tests}),
        as_numbers=[*table.as_numbers, *tests],
        float_format=table.float_format if digits is None else fixed_format(digits),
    ).with_intervals("CrI" if is_own and getattr(result, "draws", None) is not None else "CI")
    heads = _HEADS | {name: "p" for name in tests if name.startswith("Pr(>") and len(tests) == 1}

    def head(name: Any) -> Any:
        return heads.get(name, name) if (label := labels.get(str(name))) is None else label

    return _relabelled(table, table.as_numbers, head, labels)


def _is_probability(name: str, column: Any) -> bool:
    """A DataFrame of the user's may have anything under such a name."""
    is_named = bool(_PROBABILITY.fullmatch(name)) and is_float_dtype(column.dtypes)
    return is_named and bool(column.dropna().between(0, 1).all())


def _relabelled(
    table: Table, numbers: Collection[object], head: Callable[[Any], Any], labels: Labels
) -> Table:
    frame = table.frame.copy()
    is_number = [name in numbers for name in frame.columns]
    for place in (place for place, is_skipped in enumerate(is_number) if not is_skipped):
        frame.isetitem(place, frame.iloc[:, place].map(labels).to_numpy(object))
    frame = frame.rename(columns=head)
    if not is_counter(frame.index):
        frame = frame.rename(index=lambda name: labels(str(name)))
    frame.index.names = [name and head(name) for name in frame.index.names]
    kept = [name for name, is_kept in zip(frame.columns, is_number, strict=True) if is_kept]
    return replace(table, frame=frame, as_numbers=kept)
