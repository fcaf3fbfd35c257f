"""The ordered levels of a rating scale, for ordinal responses and monotonic predictors."""

import numpy as np

from brmspy.arrays import IntArray
from brmspy.design.data_checks import conversion_advice, is_misread
from brmspy.design.factors import Factor, are_numbers, as_factor
from brmspy.design.newdata import known_codes
from brmspy.design.variables import Variables
from brmspy.errors import BrmspyError, listing
from brmspy.formula import Call, Expression, bind, is_call

MAX_CATEGORIES = 200


def scale_of(variables: Variables, node: Expression, subject: str, lowest: float = np.inf) -> tuple[str, ...]:
    """A factor's levels in order, or every whole number from the least, or `lowest`, to the greatest."""
    value = variables.value(node)
    if isinstance(value, Factor):
        _check_count(len(value.levels), subject)
        return _ordered_levels(value, node, subject)
    if np.ndim(value) == 1 and value.dtype.kind == "b":
        return "FALSE", "TRUE"
    numbers = variables.counts(node)
    variables.refuse(numbers != np.floor(numbers), node, "is not a whole number, as an ordered scale needs,")
    first, last = int(min(numbers.min(), lowest)), int(numbers.max())
    _check_count(last - first + 1, subject)
    return tuple(map(str, range(first, last + 1)))


def codes_on_scale(variables: Variables, node: Expression, levels: tuple[str, ...]) -> IntArray:
    value = variables.value(node)
    is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    factor = as_factor(variables.counts(node)) if is_float else variables.factor(node)
    return known_codes(variables.recipe, node, factor, levels)


def _ordered_levels(factor: Factor, node: Expression, subject: str) -> tuple[str, ...]:
    """An unordered Categorical has its categories in whatever order the library that made it left them."""
    if factor.ordered or _lists_levels(node):
        return factor.levels
    if are_numbers(factor.levels):
        return tuple(sorted(factor.levels, key=float))
    if is_misread(factor):
        raise BrmspyError(f"{subject} was read as text. {conversion_advice(factor)}")
    raise BrmspyError(
        f"{subject} needs an order, and its levels ({listing(factor.levels)}) have none. Use whole numbers, "
        f"or list the levels from lowest to highest: as ordered({node}, levels = c(...)) in the formula, in "
        "a polars Enum, or in a Categorical, with .astype('category').cat.reorder_categories([...], "
        "ordered=True)."
    )


def _lists_levels(node: Expression) -> bool:
    if not (isinstance(node, Call) and is_call(node, "factor", "as.factor")):
        return False
    return "levels" in bind(node, ("x", "levels", "ordered"))


def _check_count(count: int, subject: str) -> None:
    if count > MAX_CATEGORIES:
        raise BrmspyError(
            f"{subject} spans {count:,} ordered levels; the limit is {MAX_CATEGORIES}. "
            "Treat it as a number, or list its levels in an ordered Categorical."
        )
