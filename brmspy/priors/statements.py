"""Priors as users state them, and the table of them that `get_prior` and `prior_summary` show."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from brmspy.design import coefficient_name, response_name
from brmspy.display import Block, Displayable, Paragraph, Table, as_html, as_text
from brmspy.errors import BrmspyError
from brmspy.priors.parsing import FLAT, LARGEST, LEAST_RESPONSE, is_usable, parse_number, parse_prior

Bound = float | str | None
_CLASS_SYNONYMS = {"L": "cor", "Lrescor": "rescor", "Lme": "corme", "Llncor": "lncor", "Lcortime": "cortime"}


class Target(NamedTuple):
    """What a prior applies to: a class, narrowed by whichever other fields are not empty."""

    class_: str
    coef: str = ""
    group: str = ""
    resp: str = ""
    dpar: str = ""
    nlpar: str = ""

    def __str__(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._asdict().items() if value)


@dataclass(frozen=True)
class Prior:
    text: str
    target: Target
    lb: Bound = None
    ub: Bound = None

    def __str__(self) -> str:
        bounds = [
            f"{name}={value!r}" for name, value in (("lb", self.lb), ("ub", self.ub)) if value is not None
        ]
        return f"set_prior({', '.join([repr(self.text), str(self.target), *bounds])})"


@dataclass(frozen=True, repr=False)
class Priors(Displayable):
    """Some priors. They add with `+`."""

    items: tuple[Prior, ...] = ()

    def __add__(self, other: object) -> Priors:
        return Priors(self.items + collect_priors(other))

    def __radd__(self, other: object) -> Priors:
        # sum() starts from 0.
        return self if isinstance(other, int) and other == 0 else Priors(collect_priors(other) + self.items)

    def __iter__(self) -> Iterator[Prior]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def blocks(self) -> Sequence[Block]:
        return [Paragraph("\n".join(map(str, self.items)) or "No priors.")]


def set_prior(
    prior: str | Sequence[str],
    class_: str | Sequence[str] = "b",
    coef: str | int | Sequence[str | int] = "",
    group: str | Sequence[str] = "",
    resp: str | Sequence[str] = "",
    dpar: str | Sequence[str] = "",
    lb: Bound | Sequence[Bound] = None,
    ub: Bound | Sequence[Bound] = None,
    nlpar: str | Sequence[str] = "",
    **unknown: Any,
) -> Priors:
    """State a prior. `get_prior` lists a model's classes, coefficients and groups.

    Any argument may be a list, which states one prior for each element.

    Args:
        prior: A distribution as Stan writes it, such as `"normal(0, 1)"`.
        class_: The kind of parameter, such as `"b"` (coefficients), `"Intercept"`, `"sd"`, `"cor"` or
            `"sigma"`.
        coef: One coefficient. By default the whole class.
        group: One grouping factor, for a class such as `"sd"` or `"cor"`.
        resp: The response, in a model of several.
        dpar: The parameter whose formula is meant, such as `"sigma"`. By default the main formula.
        lb: A lower bound, at which the prior is truncated.
        ub: An upper bound, likewise.
        nlpar: The parameter of a non-linear formula whose own formula is meant.

    Returns:
        Priors for `brm`'s `prior=`. Join several with `+`.

    Examples:
        >>> priors = bp.set_prior("normal(0, 20)", coef="Days") + bp.set_prior("lkj(2)", class_="cor")
        >>> bp.get_prior("Reaction ~ Days + (Days | Subject)", sleep, prior=priors)
    """
    class_ = unknown.pop("class", class_)
    if unknown:
        raise BrmspyError(
            f"set_prior has no argument {next(iter(unknown))!r}. "
            "It takes prior, class_, coef, group, resp, dpar, nlpar, lb and ub."
        )
    columns = [_as_list(value) for value in (prior, class_, coef, group, resp, dpar, nlpar, lb, ub)]
    count = max(map(len, columns))
    if any(len(column) not in (1, count) for column in columns):
        raise BrmspyError("The lists given to set_prior must have one length, and not be empty.")
    rows = zip(*(column * (count // len(column)) for column in columns), strict=True)
    return Priors(tuple(_statement(*row) for row in rows))


prior = set_prior


def collect_priors(priors: object) -> tuple[Prior, ...]:
    """Whatever `prior=` takes, as a flat tuple. A prior table gives the user's own priors and edits in it."""
    match priors:
        case None:
            return ()
        case Prior():
            return (priors,)
        case Priors():
            return priors.items
        case PriorFrame():
            return priors.statements()
        case list() | tuple() | Iterator():
            return tuple(item for part in priors for item in collect_priors(part))
    raise BrmspyError(
        f"A prior must come from set_prior(), not be a {type(priors).__name__}. "
        'Write prior=[set_prior("normal(0, 1)", class_="b"), ...], or edit the whole table of get_prior().'
    )


def _as_list(value: Any) -> list[Any]:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]


def _statement(
    text: Any, class_: Any, coef: Any, group: Any, resp: Any, dpar: Any, nlpar: Any, lb: Any, ub: Any
) -> Prior:
    if not isinstance(text, str):
        raise BrmspyError(f'A prior is text, such as "normal(0, 1)" or "constant(1)", not {text!r}.')
    text = text.strip()
    if text and LEAST_RESPONSE not in text and parse_prior(text).name == "flat":
        text = FLAT
    fields = dict(zip(Target._fields, (class_, coef, group, resp, dpar, nlpar), strict=True))
    target = Target(**{name: _label(name, value) for name, value in fields.items()})
    if not target.class_:
        raise BrmspyError('A prior needs a class, such as class_="b". get_prior() lists them.')
    target = target._replace(
        class_=_CLASS_SYNONYMS.get(target.class_, target.class_),
        dpar="" if target.dpar == "mu" else target.dpar,
    )
    lower, upper = _bound("lb", lb, -math.inf), _bound("ub", ub, math.inf)
    if isinstance(lower, float) and isinstance(upper, float) and lower >= upper:
        raise BrmspyError(f"The prior {text!r} has lb={lower:g}, which must be below ub={upper:g}.")
    return Prior(text, target, lower, upper)


def _label(name: str, value: Any) -> str:
    if value is None:
        return ""
    if not isinstance(value, str | int | np.integer):
        raise BrmspyError(f"{name} of set_prior must be text, not {value!r}.")
    return str(value)


def _bound(name: str, value: Any, unbounded: float) -> Bound:
    if isinstance(value, str):
        if LEAST_RESPONSE in value:
            return value
        return parse_number(value) if value.strip() else None
    if value is None or (isinstance(value, Real) and (value != value or value == unbounded)):
        return None
    if not isinstance(value, Real):
        raise BrmspyError(f"{name} of set_prior must be a number, not {value!r}.")
    if not is_usable(value):
        raise BrmspyError(f"{name} of set_prior must be a finite number of at most {LARGEST:g} in size.")
    return float(value)


COLUMNS = ("prior", "class", "coef", "group", "resp", "dpar", "nlpar", "lb", "ub", "source")


@dataclass(frozen=True)
class PriorRow:
    text: str
    target: Target
    source: str
    """`default`, `user`, or `(vectorized)` where the prior is that of a wider row."""
    lower: float = -math.inf
    upper: float = math.inf

    def cells(self) -> tuple[Any, ...]:
        bounds = (bound if math.isfinite(bound) else math.nan for bound in (self.lower, self.upper))
        return (self.text, *self.target, *bounds, self.source)


@dataclass(frozen=True, repr=False)
class PriorTable(Displayable):
    """Every prior of a model, in brms's columns and order."""

    rows: tuple[PriorRow, ...]
    stated: tuple[Prior, ...] = ()
    """The user's own."""
    notes: tuple[str, ...] = ()

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame([row.cells() for row in self.rows], columns=list(COLUMNS))

    def blocks(self) -> Sequence[Block]:
        unused = [] if any(row.target.nlpar for row in self.rows) else ["nlpar"]
        table = Table(self.to_frame().drop(columns=unused), float_format=".6g")
        return [table, *map(Paragraph, self.notes)]


class PriorFrame(pd.DataFrame):
    """A prior table as users hold it: a DataFrame that prints with its notes, until it is edited."""

    _metadata = ["origin"]
    origin: PriorTable

    @classmethod
    def of(cls, table: PriorTable) -> PriorFrame:
        frame = cls(table.to_frame())
        frame.origin = table
        return frame

    @property
    def is_edited(self) -> bool:
        return not self.equals(self.origin.to_frame())

    def copy(self, deep: Any = True) -> PriorFrame:  # type: ignore[misc]
        """Unlike a selection, a copy can be edited and passed as `prior=`."""
        frame = PriorFrame(super().copy(deep))
        frame.origin = self.origin
        return frame

    def statements(self) -> tuple[Prior, ...]:
        """The user's own priors. Cells that are not edited state nothing new, so defaults stay defaults."""
        if not self.is_edited:
            return self.origin.stated
        if list(self.columns) != list(COLUMNS):
            raise BrmspyError(f"A prior table must keep its columns: {', '.join(COLUMNS)}.")
        rows = {row.target: row for row in self.origin.rows}
        has_responses = any(target.resp for target in rows)
        stated = {_as_shown(each.target, has_responses): each for each in self.origin.stated}
        priors: list[Prior] = []
        for text, *labels, lb, ub, _ in self.astype(object).where(self.notna(), "").to_numpy().tolist():
            target = Target(*labels)
            priors += _edited(
                rows.get(target), stated.get(_as_shown(target, has_responses)), target, text, lb, ub
            )
        return tuple(priors)

    def __repr__(self) -> str:
        return as_text(self._shown())

    def _repr_html_(self) -> str:
        return as_html(self._shown())

    def _shown(self) -> Sequence[Block]:
        return [Table(pd.DataFrame(self), float_format=".6g")] if self.is_edited else self.origin.blocks()


def _as_shown(target: Target, has_responses: bool) -> Target:
    resp = response_name(target.resp) if has_responses and target.resp else ""
    return target._replace(coef=coefficient_name(str(target.coef)), resp=resp)


def _edited(row: PriorRow | None, stated: Prior | None, target: Target, *cells: Any) -> Iterable[Prior]:
    """A row shows the text that it inherits and the bounds that this implies. The user set neither."""
    if row is not None:
        shown = (row.text, *(bound if math.isfinite(bound) else "" for bound in (row.lower, row.upper)))
        if cells == shown:
            return (stated,) if stated else ()
        own = (
            (stated.text, stated.lb, stated.ub) if stated else (row.text * (row.source == "default"), "", "")
        )
        cells = tuple(kept if new == old else new for new, old, kept in zip(cells, shown, own, strict=True))
    return set_prior(cells[0], **target._asdict(), lb=cells[1], ub=cells[2])


def table_order(row: PriorRow) -> tuple[str, ...]:
    target = row.target
    parts = (target.resp, target.dpar, target.nlpar, target.class_, target.group, target.coef)
    return tuple(part.casefold() for part in parts)
