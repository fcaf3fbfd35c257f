"""Text columns that are not what they seem: misread numbers, spelled-out missing values, near-duplicates."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from brmspy.arrays import IntArray
from brmspy.design.data.factors import Factor
from brmspy.errors import BrmspyError, listing

MAX_NUMBER_LIKE_LEVELS = 20
_FEW_LEVELS = 10
_FEW_SLIPS = 2
MISSING_MARKS = frozenset({"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "."})
_PLACEHOLDERS = frozenset({"-", "--", "–", "—", "?", "??", "na", "n.a.", "n/a", "nd", "n.d."})
# East Asian keyboards type wide letters and digits. Full NFKC would also merge IPA's tʰ with th.
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f\xad\u200b\u200e\u200f\u2060\ufeff]")

_NUMBER_LIKE = re.compile(r"[-+−(']?[$€£]?\s?[.,]?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?\s?[%$€£)]?")
_FOREIGN_NUMBER = re.compile(r"[-+−]?[\d.]*\d,\d[\d.,]*|−[\d.]+")
_NUMBER_LIST = re.compile(r"\d+(?:,\d\d?){2,}")
_PLAIN_NUMBER = re.compile(r"[-+]?[.,]?[0-9][0-9.,]*(?:[eE][-+]?[0-9]+)?")


def is_number_like(label: str) -> bool:
    return _NUMBER_LIKE.fullmatch(label) is not None


def drop_missing_marks(factor: Factor, name: str) -> Factor:
    """Among numbers "NA" can only mean missing. Among words it may be a level, such as North America."""
    marks = MISSING_MARKS.intersection(factor.levels)
    if not marks:
        return factor
    others = tuple(level for level in factor.levels if level not in marks)
    if all(map(is_number_like, others)):
        return factor.with_levels(others)
    if unclear := sorted(marks & {"NA", "#N/A", "NaN", "nan", "<NA>"}):
        raise BrmspyError(
            f"Column {name!r} holds the text {unclear[0]!r}, which may be a level or a missing value. "
            f"If it is missing, use data[{name!r}].str.strip().replace({unclear[0]!r}, None); "
            f"if it is a level, data[{name!r}].astype('category')."
        )
    return factor


def check_spellings(factor: Factor, name: str) -> None:
    spellings: dict[str, list[int]] = {}
    counts = np.bincount(factor.codes, minlength=len(factor.levels))
    for code in np.flatnonzero(counts).tolist():
        spellings.setdefault(fold_spelling(factor.levels[code]), []).append(code)
    _check_punctuation(factor, counts, name)
    if len(spellings) == np.count_nonzero(counts):
        return
    others = counts[[codes[0] for codes in spellings.values() if len(codes) == 1]]
    for folded, codes in spellings.items():
        if len(codes) > 1 and not _are_symbols(folded, counts[codes], others):
            first, second = (factor.levels[code] for code in codes[:2])
            raise BrmspyError(
                f"Column {name!r} has the levels {first!r} and {second!r}, which differ only in case or "
                "spaces, or in wide or invisible characters. If they are the same, spell them alike, as with "
                f"data[{name!r}].replace({second!r}, {first!r}) or .str.lower(); "
                f"if not, use data[{name!r}].astype('category')."
            )


def fold_spelling(level: str) -> str:
    if not (level.isascii() and level.isprintable()):
        level = _INVISIBLE.sub("", level).translate(_NARROW)
    return " ".join(level.casefold().split())


def _check_punctuation(factor: Factor, counts: IntArray, name: str) -> None:
    """Marks that are meant are on many labels, as on the words of a text, or not much rarer than none."""
    marked = [level for level in factor.levels if level.endswith((".", ",", ";"))]
    if not 0 < len(marked) <= _FEW_SLIPS:
        return
    rows = dict(zip(factor.levels, counts.tolist(), strict=True))
    for level in marked:
        if 0 < 4 * rows[level] < rows.get(bare := level[:-1], 0):
            raise BrmspyError(
                f"Column {name!r} has the levels {bare!r} and, in few rows, {level!r}. If they are the same, "
                f"use data[{name!r}].replace({level!r}, {bare!r}); if not, data[{name!r}].astype('category')."
            )


def _are_symbols(folded: str, counts: IntArray, others: IntArray) -> bool:
    """The vowels `i` and `I` are each as frequent as any other level; typing slips split a level's rows."""
    return (
        len(folded) <= 2 and len(others) >= 2 and bool(np.all(np.abs(counts / np.median(others) - 1) <= 0.25))
    )


def check_usable_as_factor(factor: Factor, levels: Sequence[str], name: str) -> None:
    """A predictor becomes a factor unasked only where that is likely to be meant."""
    if factor.origin == "dates":
        raise BrmspyError(
            f"{name} holds dates or times. Convert it to a number, such as days since the start, "
            f"or write factor({name}) for a level at each."
        )
    if factor.origin == "text" and len(levels) > MAX_NUMBER_LIKE_LEVELS:
        numbers = sum(map(is_number_like, levels))
        if numbers > MAX_NUMBER_LIKE_LEVELS and numbers > len(levels) / 2:
            raise BrmspyError(
                f"{name} is text with {len(levels)} different values that look like numbers. "
                f"{conversion_advice(factor)} If it is a factor, write factor({name})."
            )
    if is_misread(factor):
        raise BrmspyError(
            f"{name} looks like numbers that were read as text. {conversion_advice(factor)} "
            f"If it is a factor, write factor({name})."
        )


def is_misread(factor: Factor) -> bool:
    """Whether it is text only through the numbers' notation, or a few stray cells."""
    if factor.origin != "text":
        return False
    counts = np.bincount(factor.codes + 1, minlength=len(factor.levels) + 1)[1:]
    rows = dict(zip(factor.levels, counts.tolist(), strict=True))
    # An open category, such as "7+" or "<5", is rare but meant.
    numbers = {level for level in rows if is_number_like(level.removesuffix("+").lstrip("<>=≤≥ "))}
    if len(numbers) < 2 or any(map(_NUMBER_LIST.fullmatch, numbers)):
        return False
    odd = [level for level in rows if level not in numbers or not level.lstrip("≤≥").isascii()]
    if all(level in numbers for level in odd) and any(map(_FOREIGN_NUMBER.fullmatch, numbers)):
        return True
    if any(level.startswith("(") for level in numbers) and any(map(_PLAIN_NUMBER.fullmatch, numbers)):
        return True
    strays = {level: rows[level] for level in odd if level.casefold() not in _PLACEHOLDERS}
    return bool(odd) and (not strays or _are_slips(strays, [rows[level] for level in numbers]))


def _are_slips(strays: Mapping[str, int], numbers: Sequence[int]) -> bool:
    """Among few numbers a word may be a rare category, unless it is far rarer than every one of them."""
    has_word = not all(any(map(str.isdigit, level)) for level in strays)
    usual = (
        min(filter(None, numbers), default=0) if has_word and len(numbers) <= _FEW_LEVELS else max(numbers)
    )
    return 0 < max(strays.values()) <= _FEW_SLIPS and 4 * sum(strays.values()) < usual


def check_group_labels(factor: Factor, name: str, mend: str) -> None:
    """One row with a text label, where every other group has a number and several rows, is a slip."""
    counts = np.bincount(factor.codes + 1)[1:] if factor.origin == "text" else np.zeros(0)
    rare = np.flatnonzero((counts > 0) & (counts < 5))
    if len(rare) == 1 and counts[rare[0]] == 1:
        stray, present = factor.levels[rare[0]], factor.present()
        if len(present) > 2 and [level for level in present if not level.isdecimal()] == [stray]:
            raise BrmspyError(
                f"The grouping factor {name} holds numbers and, in one row, {stray!r}, which would be a "
                f"group of its own. Correct that cell, or if it is meant, {mend}."
            )


def conversion_advice(factor: Factor) -> str:
    """Why a column that should hold numbers was read as text, and the mend."""
    # The cell that made a column text may be in a row that is dropped, as a row of units is.
    levels = factor.levels if factor.origin == "text" else factor.present()
    if words := [level for level in levels if not _PLAIN_NUMBER.fullmatch(level)]:
        if written := [word for word in words if any(map(str.isdigit, word))]:
            return (
                f"It holds {listing(written, 4)}. Rewrite such values in plain digits, with '-' in front if "
                "negative, as with .str.replace(), and convert the column with pd.to_numeric."
            )
        return (
            f"It holds {listing(words, 4)}. Correct such values, or convert the column with "
            "pd.to_numeric(column, errors='coerce'), which makes them missing."
        )
    if commas := [level for level in levels if "," in level]:
        return (
            f"It has commas, as in {commas[0]!r}. For a decimal comma read the file with decimal=','; "
            "for thousands, with thousands=','."
        )
    return f"Its values, such as {listing(levels, 3)}, are stored as labels. Convert it with pd.to_numeric."
