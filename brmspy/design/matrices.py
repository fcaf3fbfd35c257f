"""Model matrices: terms to named columns in R's order, and columns back to formula text."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any, Literal

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.design.contrasts import Contrast, make_contrast
from brmspy.design.data_checks import check_usable_as_factor
from brmspy.design.encoded import (
    KINDS,
    MAX_MAGNITUDE,
    Columns,
    ColumnSource,
    coefficient_name,
    level_suffixes,
)
from brmspy.design.factors import Factor, label_of
from brmspy.design.newdata import known_codes
from brmspy.design.variables import Variables
from brmspy.display import joined
from brmspy.errors import BrmspyError, listing
from brmspy.formula import (
    Call,
    Constant,
    Expression,
    Name,
    Term,
    bind,
    expand,
    indicator_coded,
    is_call,
    names_in,
    option,
    parse_expression,
    term_text,
)

MAX_COLUMNS = 5_000
MAX_CELLS = 250_000_000


def check_matrix_size(rows: int, columns: int, cells: int, term: str) -> None:
    fix = "If it is an identifier, use a group term such as (1 | g); if it is a number, make it numeric."
    if columns > MAX_COLUMNS:
        raise BrmspyError(
            f"{term} takes the design to {columns:,} columns; the limit is {MAX_COLUMNS:,}. {fix}"
        )
    if cells > MAX_CELLS:
        raise BrmspyError(
            f"{term} takes the design of {rows:,} rows to {cells:,} cells; the limit is {MAX_CELLS:,}. {fix}"
        )


_RELABELLING = ("factor", "as.factor", "ordered", "relevel")


@dataclass(frozen=True, eq=False)
class CodedVariable:
    """One variable in one term. With `codes`, `values` has a row for each level and not for each row."""

    variable: str
    coding: Literal["numeric", "contrasts", "indicators"]
    names: tuple[str, ...]
    texts: tuple[str, ...]
    values: FloatArray
    codes: IntArray | None = None

    def column(self, k: int) -> FloatArray:
        return self.values[:, k] if self.codes is None else self.values[:, k][self.codes]

    def is_centred(self, k: int) -> bool:
        values = self.values[:, k]
        if self.codes is not None:
            return bool(abs(values.sum()) <= 1e-9 * np.abs(values).sum())
        size = abs(values[0])
        return bool(abs(values[-1]) == size and np.all(np.abs(values) == size) and np.ptp(values) > 0)


class Coder:
    def __init__(self, variables: Variables, requested: Mapping[str, Any]) -> None:
        self.variables, self.requested = variables, requested
        self.contrasted: set[str] = set()
        """The factors that entered some term through their contrasts."""
        self.by_level: defaultdict[str, list[str]] = defaultdict(list)
        """The terms in which each factor has a coefficient for each level, in words."""
        self.used_requests: set[str] = set()
        self.knotted: set[str] = set()
        """The variables of splines, for which `knots=` may have an entry."""
        self.remarks: defaultdict[str, set[str]] = defaultdict(set)
        """What to add to each factor's description."""
        self._coded: dict[tuple[Expression, bool], CodedVariable] = {}

    def is_factor(self, node: Expression) -> bool:
        if is_call(node, "col", *KINDS):
            return False
        value = self.variables.value(node)
        return isinstance(value, Factor | str) or (np.ndim(value) == 1 and value.dtype.kind == "b")

    def code(self, node: Expression, indicators: bool = False) -> CodedVariable:
        if (node, indicators) not in self._coded:
            if isinstance(node, Call) and node.function == "col":
                coded = self._one_column(node)
            else:
                coded = self._factor(node, indicators) if self.is_factor(node) else self._numbers(node)
            self._coded[node, indicators] = coded
        return self._coded[node, indicators]

    def describe(self) -> tuple[str, ...]:
        return tuple(
            f"{name}: {self._coding(name, contrast)}{''.join(sorted(self.remarks[name]))}"
            for name, contrast in self.variables.recipe.contrasts.items()
        )

    def _coding(self, name: str, contrast: Contrast) -> str:
        by_level = "one coefficient for each level"
        if name not in self.contrasted:
            return by_level
        if places := dict.fromkeys(self.by_level[name]):
            return f"{by_level} in {joined(places)}, and elsewhere {contrast.describe()}"
        return contrast.describe()

    def _numbers(self, node: Expression) -> CodedVariable:
        text, values = str(node), self.variables.value(node)
        if not names_in(node):
            raise BrmspyError(f"{node} uses no column, so it is no predictor. Remove it.")
        if np.ndim(values) == 2 and values.shape[1] > 1:
            self.variables.check_finite(values, node)
            numbers = range(1, values.shape[1] + 1)
            names, texts = (f"{text}{k}" for k in numbers), (f"col({text}, {k})" for k in numbers)
            return CodedVariable(text, "numeric", tuple(names), tuple(texts), values)
        return CodedVariable(text, "numeric", (text,), (text,), self.variables.vector(node)[:, None])

    def _factor(self, node: Expression, indicators: bool) -> CodedVariable:
        text, factor, contrasts = str(node), self.variables.factor(node), self.variables.recipe.contrasts
        if self.variables.learning and text not in contrasts:
            contrasts[text] = self._learn_contrast(node, factor)
        contrast = contrasts[text]
        codes = known_codes(self.variables.recipe, node, factor, contrast.levels)
        if indicators:
            names = tuple(text + suffix for suffix in level_suffixes(contrast.levels))
            texts = tuple(f"col({text}, {Constant(level)})" for level in contrast.levels)
            return CodedVariable(text, "indicators", names, texts, np.eye(len(names)), codes)
        self.contrasted.add(text)
        names = tuple(text + suffix for suffix in contrast.suffixes)
        texts = tuple(f"col({text}, {k + 1})" for k in range(len(names)))
        return CodedVariable(text, "contrasts", names, texts, contrast.matrix, codes)

    def _learn_contrast(self, node: Expression, factor: Factor) -> Contrast:
        levels, keys = factor.present(), [key for key in self._keys(node) if key in self.requested]
        if not keys:  # Contrasts declare a factor.
            check_usable_as_factor(factor, str(node))
        check_levels(levels, str(node), self.variables.table.dropped.count)
        check_matrix_size(len(factor), len(levels), len(factor) * len(levels), str(node))
        for level, suffix in zip(levels, level_suffixes(levels), strict=True):
            if suffix != level:
                self.remarks[str(node)].add(f"; in names, {level!r} is {suffix!r}")
        self.used_requests.update(keys)
        return make_contrast(str(node), levels, self.requested[keys[0]] if keys else "treatment")

    def _keys(self, node: Expression) -> list[str]:
        """Contrasts asked for `x` also serve `factor(x)`."""
        if isinstance(node, Call) and node.function in _RELABELLING and node.arguments:
            return [str(node), *self._keys(node.arguments[0])]
        return [node.name, str(node)] if isinstance(node, Name) else [str(node)]

    def _one_column(self, call: Call) -> CodedVariable:
        arguments = bind(call, ("x", "column"), required=2)
        chosen = arguments["column"]
        if isinstance(chosen, Constant) and isinstance(chosen.value, str):
            whole = self.code(arguments["x"], indicators=self.is_factor(arguments["x"]))
            wanted = f"col({whole.variable}, {Constant(label_of(chosen.value))})"
            k = whole.texts.index(wanted) if wanted in whole.texts else -1
        else:
            whole = self.code(arguments["x"])
            k = option(call, arguments, "column", 1) - 1
        if not 0 <= k < len(whole.texts):
            raise BrmspyError(f"{call} does not exist. The choices are {listing(whole.texts)}.")
        if whole.coding == "indicators":
            self.remarks[whole.variable].add(f"; {call} is 1 for that level and 0 otherwise")
        one = slice(k, k + 1)
        return CodedVariable(
            whole.variable, "numeric", whole.names[one], whole.texts[one], whole.values[:, one], whole.codes
        )


def check_levels(levels: tuple[str, ...], name: str, dropped: int) -> None:
    if len(levels) < 2:
        rows = " in the rows without missing values" if dropped else ""
        raise BrmspyError(
            f"{name} has only one level{rows}, {levels[0]!r}, so its effect cannot be estimated. "
            "Remove it from the formula, or use data with more of its levels."
        )


INTERCEPT_SOURCE = ColumnSource("1", (), "1")


def code_terms(coder: Coder, terms: Sequence[Term], intercept: bool) -> list[list[CodedVariable]]:
    factors = {
        variable for variable in dict.fromkeys(v for term in terms for v in term) if coder.is_factor(variable)
    }
    by_level = indicator_coded(terms, factors, intercept)
    return [
        [coder.code(variable, variable in indicators) for variable in term]
        for term, indicators in zip(terms, by_level, strict=True)
    ]


def width_of(coded_term: Sequence[CodedVariable]) -> int:
    return prod(len(coded.names) for coded in coded_term)


def combinations(coded_term: Sequence[CodedVariable]) -> Iterator[list[tuple[CodedVariable, int]]]:
    """Each choice of one column from every variable. The first varies fastest."""
    for choice in product(*(range(len(coded.names)) for coded in reversed(coded_term))):
        yield list(zip(coded_term, reversed(choice), strict=True))


def fill(column: FloatArray, parts: Sequence[tuple[CodedVariable, int]]) -> None:
    column[:] = parts[0][0].column(parts[0][1]) if parts else 1.0
    for coded, k in parts[1:]:
        with np.errstate(over="ignore", invalid="ignore"):
            column *= coded.column(k)


class MatrixBuilder:
    """Builds each distinct set of terms once, and keeps the total within the size limit."""

    def __init__(self, coder: Coder) -> None:
        self.coder, self.rows = coder, len(coder.variables.table)
        self.allow_new_levels = False
        """Of a term's own grouping factor, in new data."""
        self._cells = 0
        self._built: dict[tuple[tuple[Term, ...], bool], Columns] = {}

    def reserve(self, columns: int, beside: int, term: str) -> None:
        self._cells += self.rows * columns
        check_matrix_size(self.rows, beside + columns, self._cells, term)

    def build(self, terms: tuple[Term, ...], intercept: bool) -> Columns:
        if (terms, intercept) not in self._built:
            self._built[terms, intercept] = self._build(terms, intercept)
        return self._built[terms, intercept]

    def _build(self, terms: tuple[Term, ...], intercept: bool) -> Columns:
        check_matrix_size(self.rows, len(terms), self._cells + self.rows * len(terms), "The formula")
        coded_terms = code_terms(self.coder, terms, intercept)
        width = int(intercept)
        for term, coded_term in zip(terms, coded_terms, strict=True):
            self.reserve(width_of(coded_term), width, term_text(term))
            width += width_of(coded_term)
        matrix = np.empty((self.rows, width), order="F")
        matrix[:, : int(intercept)] = 1.0
        names, sources = ["Intercept"] * intercept, [INTERCEPT_SOURCE] * intercept
        for term, coded_term in zip(terms, coded_terms, strict=True):
            for parts in combinations(coded_term):
                fill(matrix[:, len(names)], parts)
                if len(parts) > 1 and not np.abs(matrix[:, len(names)]).max() < MAX_MAGNITUDE:
                    raise BrmspyError(f"{term_text(term)} is too large to compute. Rescale its variables.")
                names.append(coefficient_name(":".join(coded.names[k] for coded, k in parts)))
                sources.append(_source(term, parts))
        return Columns(matrix, tuple(names), tuple(sources))


def _source(term: Term, parts: list[tuple[CodedVariable, int]]) -> ColumnSource:
    coded_term = [coded for coded, _ in parts]
    return ColumnSource(
        term=term_text(term),
        variables=tuple(coded.variable for coded in coded_term),
        text=":".join(coded.texts[k] for coded, k in parts),
        width=width_of(coded_term),
        codings=tuple(coded.coding for coded in coded_term),
        centred=all(coded.is_centred(k) for coded, k in parts),
    )


def write_effects(sources: Sequence[ColumnSource]) -> str:
    """The left side of a bar that gives exactly these columns, such as `1 + x + col(f, 1)`.

    A term is named whole if all its columns are wanted and naming it would code its factors as before.
    """
    intercept = any(not source.order for source in sources)
    slopes = sorted((source for source in sources if source.order), key=lambda source: source.order)
    counts = Counter((source.term, source.codings) for source in slopes)
    whole = [source for source in slopes if counts[source.term, source.codings] == source.width]
    while True:
        texts = list(dict.fromkeys(source.term if source in whole else source.text for source in slopes))
        recoded = _first_recoded(texts, whole, intercept)
        if recoded is None:
            return " + ".join([str(int(intercept)), *texts])
        whole = [source for source in whole if source.term != recoded]


def _term(text: str) -> Term:
    return expand(parse_expression(text), as_written=True).terms[0]


def _first_recoded(texts: list[str], whole: list[ColumnSource], intercept: bool) -> str | None:
    terms = [_term(text) for text in texts]
    codings = {source.term: dict(zip(_term(source.term), source.codings, strict=True)) for source in whole}
    factors = {
        variable for each in codings.values() for variable, coding in each.items() if coding != "numeric"
    }
    for text, indicators in zip(texts, indicator_coded(terms, factors, intercept), strict=True):
        if text in codings and indicators != {
            v for v, coding in codings[text].items() if coding == "indicators"
        }:
            return text
    return None
