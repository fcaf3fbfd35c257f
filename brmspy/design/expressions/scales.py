"""The ordered levels of a rating scale, for ordinal responses and monotonic predictors."""

import numpy as np

from brmspy.design.data.factors import Column, Factor, are_rising_numbers, text_order
from brmspy.design.data.text import conversion_advice, is_misread
from brmspy.design.expressions.variables import Variables
from brmspy.design.limits import MAX_CATEGORIES
from brmspy.errors import BrmspyError, listing
from brmspy.formula import Expression


def scale_of(variables: Variables, node: Expression, subject: str, lowest: float = np.inf) -> tuple[str, ...]:
    """A factor's declared levels, or every whole number from the least, or `lowest`, to the greatest."""
    value = variables.value(node)
    if isinstance(value, Factor):
        if is_misread(value):
            raise BrmspyError(f"{subject} was read as text. {conversion_advice(value)}")
        if not has_order(value):
            raise BrmspyError(
                f"{subject} needs an order, but its levels ({listing(value.levels)}) are alphabetical. "
                "Use whole numbers, or pd.Categorical(column, categories=[...], ordered=True)."
            )
        _check_count(len(value.levels), subject)
        return value.levels
    if np.ndim(value) == 1 and value.dtype.kind == "b":
        return "FALSE", "TRUE"
    numbers = variables.vector(node)
    variables.refuse(numbers != np.floor(numbers), node, "is not a whole number, as an ordered scale needs,")
    first, last = int(min(numbers.min(), lowest)), int(numbers.max())
    _check_count(last - first + 1, subject)
    return tuple(map(str, range(first, last + 1)))


def has_order(factor: Factor) -> bool:
    """Whether the order of the levels is the user's or the numbers' own, and not just the alphabet's."""
    if factor.ordered or are_rising_numbers(factor.levels):
        return True
    return list(factor.levels) not in (sorted(factor.levels), sorted(factor.levels, key=text_order))


def check_order_is_chosen(value: Column, subject: str) -> None:
    if isinstance(value, Factor) and value.origin == "appearance" and not are_rising_numbers(value.levels):
        raise BrmspyError(
            f"{subject} needs an order, but its levels ({listing(value.levels)}) are in the order in which "
            "they first occur, which may be chance. Use pd.Categorical(column, [...], ordered=True)."
        )


def _check_count(count: int, subject: str) -> None:
    if count > MAX_CATEGORIES:
        raise BrmspyError(
            f"{subject} spans {count:,} ordered levels; the limit is {MAX_CATEGORIES}. "
            "Treat it as a number, or list its levels in an ordered Categorical."
        )
