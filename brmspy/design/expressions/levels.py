"""Labels in new data that the fitted rows did not have."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING

import numpy as np

from brmspy.arrays import IntArray
from brmspy.design.data.factors import Factor, label_of
from brmspy.design.data.slips import visible_form
from brmspy.errors import BrmspyError, did_you_mean, listing
from brmspy.formula import Expression, names_in

if TYPE_CHECKING:
    from brmspy.design.expressions.variables import Variables

_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]\d\d?)?")
_LONG_FRACTION = re.compile(r"-?\d{1,7}\.\d{8,}")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_PADDING = re.compile(r"(?<![\d.])0+(?=\d)")
_TRUTH = {"true": "1", "false": "0"}


def known_codes(variables: Variables, node: Expression, factor: Factor, levels: tuple[str, ...]) -> IntArray:
    codes = factor.codes_in(levels)
    if codes.min() < 0:
        unknown = factor[codes < 0].present()
        raise BrmspyError(
            f"{node} has the level {listing(unknown)}, which the model has not seen."
            f"{why_unknown(variables, node, unknown[0], levels)} The known levels are {listing(levels, 20)}."
        )
    return codes


def why_unknown(variables: Variables, node: Expression, label: str, levels: tuple[str, ...]) -> str:
    if any(label in variables.recipe.lost_levels.get(name, ()) for name in names_in(node)):
        return f" Every row with {label!r} was dropped from the fit for missing values."
    return "" if label.isdigit() else did_you_mean(label, levels[:1000])


def refuse_respelled(
    variables: Variables, node: Expression, labels: Iterable[str], levels: Sequence[str]
) -> None:
    """A known level that is written another way must not pass for a new one."""
    if variables.table.declared.issuperset(names_in(node)):
        return
    unseen = sorted(set(labels).difference(levels, [""]), reverse=True)
    by_form = {form: label for label in unseen for form in _forms(label, is_known=False)}
    pairs = [
        (by_form[form], level)
        for level in (levels if unseen else ())
        for form in _forms(level, is_known=True)
        if form in by_form
    ]
    # Among many new words, a few differ from known ones in case alone, as "aids" does from "AIDS".
    if 10 * len(pairs) < len(unseen):
        pairs = [(label, level) for label, level in pairs if label.casefold() != level.casefold()]
    if pairs:
        raise BrmspyError(
            f"{node} has the level {pairs[0][0]!r} in the new data, and had {pairs[0][1]!r} when the "
            "model was fitted. If they are the same, give the column the type and spelling that it "
            "had then; if it is a new level, make the column a pd.Categorical of text."
        )


def _forms(label: str, is_known: bool) -> list[Hashable]:
    """What is left of a label without its case, padding and notation."""
    text = visible_form(label).casefold()
    text = _TRUTH.get(text, text)
    if _LONG_FRACTION.fullmatch(text) and label_of(float(narrow := np.float32(text))) == text:
        text = label_of(narrow)
    if _NUMBER.fullmatch(text):
        return [Decimal(text)]
    if _DATE.match(text):
        with suppress(ValueError, OverflowError):
            return _forms_of_time(datetime.fromisoformat(text.upper()), is_known)
    return [_PADDING.sub("", text)]


def _forms_of_time(time: datetime, is_known: bool) -> list[Hashable]:
    """Two times with zones match as instants. One without may be the other's local time, or its UTC."""
    if (offset := time.utcoffset()) is None:
        return [time, (time, is_known)]
    local = time.replace(tzinfo=None)
    return [(local - offset, "UTC"), (local, not is_known), (local - offset, not is_known)]
