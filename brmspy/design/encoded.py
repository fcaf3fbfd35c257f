"""The arrays that a formula makes of a data frame, and brms's names for them. Rows are on the first axis."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from brmspy.arrays import FloatArray, IntArray, map_arrays
from brmspy.design.labelled import LabelledMatrix
from brmspy.formula import Call, Expression, Formula, Term

MAX_MAGNITUDE = 1e150
"""Sums of squares overflow beyond it."""

ResponseKind = Literal["real", "count", "binary", "ordinal", "categorical"]
GroupDistribution = Literal["gaussian", "student", "lognormal"]

OBSERVED, RIGHT_CENSORED, LEFT_CENSORED, INTERVAL_CENSORED = 0, 1, -1, 2


@dataclass(frozen=True)
class ColumnSource:
    """Where one population or group column came from."""

    term: str
    """As a formula names it: `1`, `x` or `f:x`."""
    variables: tuple[str, ...]
    """The term's variables, with `f` for `col(f, 1)`. One term contains another if these do."""
    text: str
    """What gives just this column, with the same values and name: `1`, `x` or `col(f, 1):x`."""
    width: int = 1
    """How many columns the term has."""
    codings: tuple[Literal["numeric", "contrasts", "indicators"], ...] = ()
    """How each variable entered."""
    centred: bool = False
    """Whether every variable is a contrast that sums to zero, or a two-valued number such as -1 and 1."""

    @property
    def order(self) -> int:
        """0 for the intercept, 1 for a main effect, 2 for a two-way interaction."""
        return len(self.variables)


@dataclass(frozen=True, eq=False)
class Strata:
    """Of `gr(by=)`. Each has its own copy of the columns, and a level's rows use only one copy."""

    labels: tuple[str, ...]
    """They end the names of their columns, as in `Intercept:armb`."""
    of_level: IntArray

    def split(self, coef: str) -> tuple[str, int]:
        """A column's name without its stratum's; and that stratum."""
        label = max((each for each in self.labels if coef.endswith(f":{each}")), key=len)
        return coef.removesuffix(f":{label}"), self.labels.index(label)

    def parts(self, coefs: Sequence[str]) -> list[tuple[IntArray, IntArray]]:
        """Each stratum's levels and columns."""
        of_column = np.array([self.split(coef)[1] for coef in coefs])
        return [
            (np.flatnonzero(self.of_level == k), np.flatnonzero(of_column == k))
            for k in range(len(self.labels))
        ]


@dataclass(frozen=True, eq=False)
class GroupTerm:
    """One bar term for one grouping factor: `(1 + x | a + b)` makes two.

    Of `mm()`, `index` and `matrix` have the members on their second axis. `by_member` serves both shapes.
    """

    group: str
    levels: tuple[str, ...]
    """The training levels. In new data, unseen levels follow them."""
    index: IntArray
    matrix: FloatArray
    coefs: tuple[str, ...]
    correlated: bool
    link_id: str | None = None
    """The `p` of `(1 |p| g)`: terms that share it are correlated across formulas."""
    dist: GroupDistribution = "gaussian"
    sources: tuple[ColumnSource, ...] = ()
    """One a column. A predictor's terms are in the order of its `Formula.groups`."""
    covariance: LabelledMatrix | None = None
    strata: Strata | None = None

    whole = ("covariance", "strata")

    @property
    def plain_coefs(self) -> tuple[str, ...]:
        """Once each, without their strata."""
        if self.strata is None:
            return self.coefs
        return tuple(dict.fromkeys(self.strata.split(coef)[0] for coef in self.coefs))


@dataclass(frozen=True, eq=False)
class Curve:
    """A non-linear formula on some rows."""

    formula: Formula
    covariates: FloatArray
    """Rows x the covariates of its steps."""

    whole = ("formula",)


@dataclass(frozen=True, eq=False)
class Product:
    """A column that is some latent variables times a multiplier."""

    variables: tuple[int, ...]
    """Their places among the design's."""
    multiplier: FloatArray
    coef: str
    group: str = ""
    """Empty for a population column."""


@dataclass(frozen=True, eq=False)
class PredictorDesign:
    """The right-hand side of one formula."""

    matrix: FloatArray
    """Uncentred population columns."""
    coefs: tuple[str, ...]
    classes: tuple[str, ...]
    """Each column's prior class: `Intercept` (only ever the first), `b`, or a term's own."""
    centres: FloatArray
    """The means at which an `Intercept` prior applies. Zero for the intercept; all zero if none."""
    offset: FloatArray
    groups: tuple[GroupTerm, ...] = ()
    terms: tuple[EncodedTerm, ...] = ()
    sources: tuple[ColumnSource, ...] = ()
    """One a column."""
    curve: Curve | None = None
    """A predictor that has one has no columns, and so no linear part."""
    products: tuple[Product, ...] = ()


@dataclass(frozen=True, eq=False)
class Observations:
    """The left-hand side of one formula. An absent response term is None."""

    y: FloatArray
    """After any transform; NaN if not supplied. Binary, ordinal and categorical ones are codes from 0."""
    categories: tuple[str, ...] = ()
    """The label of each code. For a binary response the second is the event."""
    trials: FloatArray | None = None
    weights: FloatArray | None = None
    se: FloatArray | None = None
    se_adds_to_sigma: bool = False
    censoring: IntArray | None = None
    interval_end: FloatArray | None = None
    lower: FloatArray | None = None
    upper: FloatArray | None = None
    category_counts: tuple[int, ...] = ()
    """From `thres()`: how many of the leading categories each group of rows can have."""
    threshold_group: IntArray | None = None
    threshold_labels: tuple[str, ...] = ()
    """Each row's group, and the groups' labels, if `thres()` gives groups their own thresholds."""
    exposure: FloatArray | None = None
    """Of `rate()`."""
    decisions: FloatArray | None = None
    """Of `dec()`: 1 for the upper boundary, and 0 for the lower."""
    knots: tuple[float, ...] = ()
    """Of a Cox model's baseline hazard, with each boundary knot as often as the splines' order."""
    stratum: IntArray | None = None
    strata: tuple[str, ...] = ()
    """Each row's baseline hazard; and their labels, if `bhaz()` has groups."""
    vint: FloatArray | None = None
    vreal: FloatArray | None = None
    """Rows x columns, for a custom family."""

    def for_custom_family(self) -> dict[str, FloatArray]:
        """The columns of `vint()` and `vreal()`, as `vint1` and so on."""
        terms = {
            name: columns.T for name in ("vint", "vreal") if (columns := getattr(self, name)) is not None
        }
        return {f"{name}{k}": each for name in terms for k, each in enumerate(terms[name], start=1)}

    def without_gaps(self) -> Observations:
        """The rows in which `mi()` has not left the response missing."""
        is_seen = ~np.isnan(self.y).reshape(len(self.y), -1)[:, 0]
        return self if is_seen.all() else map_arrays(lambda each: each[is_seen], self)

    def has_only(self, *extras: str) -> bool:
        """Whether no array but these comes with the response. A shortcut names those that it can handle."""
        return all(
            name in ("y", *extras) for name, value in vars(self).items() if isinstance(value, np.ndarray)
        )


SPECIFIC = "cs()"


def specific_dpar(threshold: int) -> str:
    """The predictor that `cs()` adds to mu at one threshold, counted from 0. No formula can name it."""
    return f"cs[{threshold + 1}]"


def is_category_specific(dpar: str) -> bool:
    return dpar.startswith("cs[")


@dataclass(frozen=True, eq=False)
class SeriesRows:
    """Where each row is, for a term that correlates the residuals."""

    series: IntArray
    """In new data, unseen series follow the fitted ones. A row that lacks its time is a series of its own."""
    time: FloatArray
    """For a term with a matrix, the row's place in that. NaN in new data that do not give it."""
    y: FloatArray
    """The response, which new data may have for some rows."""
    row: IntArray
    """Counts the rows as they were encoded, so that they are still known once some are taken."""


@dataclass(frozen=True, eq=False)
class ResponseDesign:
    name: str
    """As in brms's draws: `logrt` for `log(rt)`."""
    label: str
    """As the user wrote it."""
    observations: Observations
    predictors: Mapping[str, PredictorDesign]
    """By distributional parameter, `mu` first. What `cs()` holds is under `SPECIFIC`."""
    nlpars: Mapping[str, PredictorDesign] = field(default_factory=dict)
    """The parameters of its non-linear formulas."""
    series: SeriesRows | None = field(default=None, kw_only=True)

    @property
    def every_predictor(self) -> dict[str, PredictorDesign]:
        return {**self.predictors, **self.nlpars}


@dataclass(frozen=True, eq=False)
class Columns:
    matrix: FloatArray
    coefs: tuple[str, ...]
    sources: tuple[ColumnSource, ...]

    def beside(self, other: Columns) -> Columns:
        matrix = np.hstack([self.matrix, other.matrix])
        return Columns(matrix, self.coefs + other.coefs, self.sources + other.sources)


class Encoded(NamedTuple):
    terms: Sequence[EncodedTerm]
    columns: Columns | None = None
    """Any part that is ordinary columns, which join the predictor's."""
    class_: str = "b"
    """brms's class for their coefficients."""


@dataclass(frozen=True, eq=False)
class EncodedTerm(ABC):
    """Its arrays have a row of the data on their first axis, but for the fields named in `whole`."""

    name: str
    """As it appears in brms's names."""

    function: ClassVar[str]
    """What a formula calls."""
    whole: ClassVar[tuple[str, ...]] = ()
    stored: ClassVar[Mapping[str, type]] = {}
    """Its own dataclasses among what it learns, by their tags in saved files."""
    interacts: ClassVar[bool] = False
    """Whether it may be part of an interaction."""
    advice: ClassVar[str] = ""
    """For those who put it in one."""
    is_discrete: ClassVar[bool] = False
    """Whether its variable takes only the values that were seen."""
    has_panel: ClassVar[bool] = True
    """Whether `conditional_effects` shows it unasked."""
    is_total: ClassVar[bool] = False
    """Whether it has a value at every number, however far from the data."""
    can_be_slope: ClassVar[bool] = False
    """Whether a group term may hold it. It then has these two methods, and the macro `bend`."""

    def slope_column(self) -> FloatArray:
        """The term's value for a size of one, under a plain shape."""
        raise NotImplementedError

    def slope_stretch(self, draws: Mapping[str, FloatArray], rows: IntArray | slice) -> FloatArray:
        """Draws x rows: the same under each draw's shape, over `slope_column`. `bend` is their difference."""
        raise NotImplementedError

    @classmethod
    @abstractmethod
    def encode(cls, builder: Any, own: Sequence[Term], every: Sequence[Term]) -> Encoded:
        """From a `MatrixBuilder` and a formula's terms that call `function`. New data come this way too.

        So whatever it learns from the data must go through `builder.coder.variables.remember`.
        """

    @classmethod
    def reads(cls, call: Call) -> Sequence[Expression]:
        """The parts of its call whose names are columns."""
        return [call]

    @classmethod
    def describe(cls, learned: Mapping[str, Any]) -> Iterable[str]:
        """Lines for the head of the summary, on what was learned from the data."""
        return ()


KINDS: dict[str, type[EncodedTerm]] = {}
"""By the function that a formula calls."""


def special_call(node: Expression) -> Call | None:
    return node if isinstance(node, Call) and node.function in KINDS else None


def read_from_rows(variables: Iterable[Expression]) -> Iterator[Expression]:
    """Without what a special call names outside the data."""
    for node in variables:
        yield from KINDS[call.function].reads(call) if (call := special_call(node)) else [node]


def kind_of_term(term: Term) -> type[EncodedTerm] | None:
    """That of its first special call."""
    return next((KINDS[call.function] for call in map(special_call, term) if call), None)


_COEFFICIENT = str.maketrans(
    {"+": "P", "-": "M", "*": "MU", "/": "D", "^": "E", "=": "EQ", "$": "USD"}
    | dict.fromkeys("()[],\"'?`", "")
)


def coefficient_name(text: str) -> str:
    """`I(x^2)` becomes `IxE2`."""
    return "".join(text.split()).translate(_COEFFICIENT)


def level_suffixes(levels: Sequence[str]) -> tuple[str, ...]:
    """The levels, except that where two would give one name, what a name drops is a dot: `k'` is `k.`."""
    counts, suffixes = Counter(map(coefficient_name, levels)), []
    taken = set(counts)
    for level in levels:
        suffix = level
        if counts[name := coefficient_name(level)] > 1 and name != level:
            suffix = "".join(coefficient_name(character) or "." for character in level)
            while suffix in taken:
                suffix += "."
            taken.add(suffix)
        suffixes.append(suffix)
    return tuple(suffixes)


def response_name(text: str) -> str:
    """`log(rt)` becomes `logrt`, and `-1000/rt` becomes `X1000rt`."""
    text = text.replace("`", "")
    start = "" if re.match(r"[^\W\d_]|\.(?!\d)", text) else "X"
    return start + "".join(part for part in text if part != "_" and f"_{part}".isidentifier()) or "X"
