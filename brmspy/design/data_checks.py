"""Mistakes in a data file that would silently change a model. Each is refused only on evidence."""

import re
from collections import defaultdict
from statistics import median

import numpy as np

from brmspy.design.factors import Column, Factor, are_numbers, label_of
from brmspy.errors import BrmspyError, listing

MISSING_MARKS = frozenset({"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>", "."})
MANY_LEVELS = 20
_LEAST_SERIES = 5
_FEW_ROWS = 2
_RARITY = 4
"""A slip has at most one row for this many of what was meant."""
_ERROR_CELLS = frozenset({"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#SPILL!", "#VALUE!"})
# East Asian keyboards type wide letters and digits. Full NFKC would also merge IPA's tʰ with th.
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f\xad\u200b\u200e\u200f\u2060\ufeff]")
_NUMBER_LIKE = re.compile(r"[-+−(']?[$€£]?\s?[.,]?[0-9][0-9.,'’\s]*(?:[eE][-+]?[0-9]+)?\s?[%$€£)]?")
_FOREIGN_NUMBER = re.compile(r"[-+−]?[\d.]+,\d+|−[\d.]+")


def visible_form(label: str) -> str:
    if not (label.isascii() and label.isprintable()):
        label = _INVISIBLE.sub("", label).translate(_NARROW)
    return " ".join(label.split())


def drop_missing_marks(factor: Factor, name: str) -> Factor:
    """Among numbers "NA" can only mean missing. Among words it may be a level, such as North America."""
    if errors := sorted(_ERROR_CELLS.intersection(factor.levels)):
        raise BrmspyError(
            f"Column {name!r} holds the spreadsheet error {errors[0]!r}. Correct the file, or make such "
            f"cells missing by reading it with na_values={errors!r}."
        )
    if not (marks := MISSING_MARKS.intersection(factor.levels)):
        return factor
    if are_numbers(others := tuple(level for level in factor.levels if level not in marks)):
        return factor.with_levels(others)
    rows = factor.counts()
    for mark in sorted(marks - {"N/A", "n/a", "."}):
        # In a list of words or syllables, "nan" is as frequent as the other items.
        if len(rows) <= MANY_LEVELS or rows[mark] != median(rows.values()):
            raise BrmspyError(
                f"Column {name!r} holds the text {mark!r}, which may be a level or a missing value. "
                f"If it is missing, use data[{name!r}].str.strip().replace({mark!r}, None); "
                f"if it is a level, data[{name!r}].astype('category')."
            )
    return factor


def check_spellings(factor: Factor, name: str) -> None:
    """Refuse levels that look the same, and twins that took some of a level's rows, as "Yes" from "yes"."""
    rows, spellings = factor.counts(), defaultdict(list)
    for level in sorted(rows, key=rows.__getitem__, reverse=True):
        spellings[visible_form(level).casefold().rstrip(".,;")].append(level)
    twins = [(common, twin) for common, *others in spellings.values() for twin in others]
    usual = median(rows[common] for common, *_ in spellings.values())
    coded = {levels[0] for levels in spellings.values() if levels[1:] and _has_mixed_case(*levels)}

    def is_rare(common: str, twin: str) -> bool:
        # A phoneme or a genotype may well be rare.
        is_symbol = len(twin) <= 2 or common in coded
        return _RARITY * rows[twin] <= min(rows[common], usual) and (rows[twin] <= _FEW_ROWS or not is_symbol)

    def is_split(common: str, twin: str) -> bool:
        """Where case is a condition, as in "word" and "WORD", the twin has as many rows as other levels."""
        is_word = len(twin) > 2 and len(spellings) <= MANY_LEVELS  # A long list has "Bill" and "bill".
        is_identifier = len(spellings) > 2 and any(map(str.isdigit, twin))
        is_recased = common not in coded and twin.casefold() == common.casefold()
        return (is_word or is_identifier) and is_recased and rows[twin] < 0.75 * usual

    # Case is meant if one twin is common, or if nothing else tells the levels apart, as with AA, Aa and aa.
    are_rare = all(is_rare(*pair) for pair in twins)
    for common, twin in twins:
        is_slip = len(spellings) > 1 and (are_rare or is_split(common, twin))
        if is_slip or visible_form(common) == visible_form(twin):
            raise BrmspyError(
                f"Column {name!r} has the levels {twin!r} and {common!r}, in {rows[twin]} and {rows[common]} "
                "rows, which differ only in case or spaces, or in marks. If they are the same, use "
                f"data[{name!r}].str.strip().replace({twin!r}, {common!r}); "
                f"if not, data[{name!r}].astype('category')."
            )


def _has_mixed_case(*labels: str) -> bool:
    """As "AaBb" and "bIt" have, but not "Yes", "YES" or "New York"."""
    return not all(word.isupper() or word[1:] == word[1:].lower() for word in " ".join(labels).split())


def check_usable_as_factor(factor: Factor, name: str) -> None:
    """A predictor becomes a factor unasked only where that is likely to be meant."""
    if factor.origin == "dates":
        raise BrmspyError(
            f"{name} holds dates or times. Convert it to a number, such as days since the start, "
            f"or write factor({name}) for a level at each."
        )
    if is_misread(factor):
        raise BrmspyError(
            f"{name} looks like numbers that were read as text or labels. {conversion_advice(factor)} "
            f"If it is a factor, write factor({name})."
        )


def is_misread(factor: Factor) -> bool:
    """Whether these are many numbers, or are text only through their notation or a stray cell."""
    rows = factor.counts() if factor.origin in ("text", "numbers") else {}
    numbers = [level for level in rows if _NUMBER_LIKE.fullmatch(level)]
    if len(numbers) > max(MANY_LEVELS, len(rows) / 2):
        return True
    if factor.origin != "text" or len(numbers) < 2:
        return False
    if not (strays := rows.keys() - set(numbers)):
        return any(map(_FOREIGN_NUMBER.fullmatch, numbers)) and not any(n.count(",") > 1 for n in numbers)
    if not any(character.isalnum() for stray in strays for character in stray):
        return True  # A dash or a question mark for a missing number.
    count = sum(rows[stray] for stray in strays)
    # A word that is no rarer than some of the numbers is a level too, as "rotary" is among cylinders.
    typical = median if any(map(str.isdigit, "".join(strays))) else min
    if len(numbers) < _LEAST_SERIES or count > min(_FEW_ROWS, typical([rows[n] for n in numbers]) / _RARITY):
        return False
    # "6 or more", ">5" and "2020/21" extend a series. "3?" and "about 3" respell a number within it.
    inner = sorted((number for number in numbers if are_numbers([number])), key=float)[1:-1]
    digits = (re.findall(r"-?\d+(?:\.\d+)?", visible_form(stray)) for stray in strays)
    return all(not found or (len(found) == 1 and found[0] in inner) for found in digits)


def conversion_advice(factor: Factor) -> str:
    """Why a column that should hold numbers was read as text, and the fix."""
    # The cell that made a column text may be in a row that is dropped, as a row of units is.
    levels = factor.levels if factor.origin == "text" else factor.present()
    words = [level for level in levels if not are_numbers([re.sub(r"(?<=\d)[.,](?=\d)", "", level)])]
    if written := [word for word in words if any(map(str.isdigit, word))]:
        return (
            f"It holds {listing(written, 4)}. Rewrite such values in plain digits, with '-' in front if "
            "negative, as with .astype(str).str.replace(), and convert the column with pd.to_numeric."
        )
    if words:
        return (
            f"It holds {listing(words, 4)}. Correct such values, or convert the column with "
            "pd.to_numeric(column, errors='coerce'), which makes them missing."
        )
    if marked := [level for level in levels if not are_numbers([level])]:
        return (
            f"It holds {marked[0]!r}. For a decimal comma read the file with decimal=','; "
            "for a mark between thousands, with thousands=',' or '.'."
        )
    return f"Its values, such as {listing(levels, 3)}, are stored as labels. Convert it with pd.to_numeric."


def check_no_units(column: Column, name: str) -> None:
    """For data whose first row is incomplete. Dropping that row would leave its numbers as text."""
    if not isinstance(column, Factor) or column.origin != "text" or column.codes[0] < 0:
        return
    first, below = column.levels[column.codes[0]], column[1:].present()
    if len(below) > 2 and not are_numbers([first]) and are_numbers(below):
        raise BrmspyError(
            f"Column {name!r} holds {first!r} in its first row and numbers below it. If that is a row of "
            f"units, read the file with skiprows=[1]; if a level, use data[{name!r}].astype('category')."
        )


def check_no_total(column: Column, name: str) -> None:
    """Among small counts the last may equal the sum by chance, but then it is small itself."""
    if isinstance(column, Factor) or column.dtype.kind == "b" or len(column) < 2:
        return
    others, last = column[:-1], float(column[-1])
    if last.is_integer() and abs(last) < 20:
        return
    if np.fmax.reduce(np.abs(others)) < abs(last) / 5 < np.inf and (
        abs(np.nansum(others, dtype=float) - last) <= 1e-4 * abs(last)
    ):
        raise BrmspyError(
            f"The last row of {name!r}, {label_of(last)}, is the sum of the rows above it. If it is a row of "
            "totals, drop it with data.iloc[:-1]; if it is an observation, move it elsewhere."
        )
