"""The ordered levels of a rating scale, as a predictor or as a response with `thres()`."""

from dataclasses import replace

import numpy as np

from brmspy.arrays import IntArray
from brmspy.design.data_checks import conversion_advice, is_misread
from brmspy.design.encoded import Observations
from brmspy.design.factors import Factor, are_numbers, as_factor
from brmspy.design.newdata import known_codes
from brmspy.design.variables import Variables
from brmspy.errors import BrmspyError, listing
from brmspy.formula import RESPONSE_TERMS, Call, Expression, Formula, bind, is_call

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


def read_ordinal(variables: Variables, formula: Formula, has_hurdle: bool, observed: bool) -> Observations:
    """An ordinal response with its `thres()`, which says how many categories each group of rows has."""
    node, call = formula.responses[0], next((c for c in formula.additions if c.function == "thres"), None)
    arguments = {} if call is None else bind(call, RESPONSE_TERMS["thres"], 0)
    stated = None
    if call and "x" in arguments and variables.learning:
        counts = variables.counts(arguments["x"])
        is_wrong = (counts < 1) | (counts >= MAX_CATEGORIES) | (counts != np.floor(counts))
        variables.refuse(is_wrong, call, f"is not a number of thresholds from 1 to {MAX_CATEGORIES - 1}")
        stated = counts.astype(np.int64) + 1 + has_hurdle
    categories = variables.remember(
        f"ordinal categories of {node}", lambda: _categories(variables, node, has_hurdle, stated)
    )
    codes = codes_on_scale(variables, node, categories) if observed else None
    y = np.full(len(variables.table), np.nan) if codes is None else codes.astype(float)
    if call is None:
        return Observations(y, categories)
    labels: tuple[str, ...] = ("",)
    group = np.zeros(len(y), dtype=np.int64)
    if "gr" in arguments:
        factor = variables.factor(arguments["gr"])
        labels = variables.remember(f"groups of {call}", factor.present)
        group = known_codes(variables.recipe, arguments["gr"], factor, labels)

    def count_categories() -> tuple[int, ...]:
        sizes = np.full(len(labels), 2 + has_hurdle)
        np.maximum.at(sizes, group, y.astype(np.int64) + 1 if stated is None else stated)
        if stated is not None:
            variables.refuse(stated != sizes[group], call, "differs from other rows with the same thresholds")
        return tuple(sizes.tolist())

    sizes = variables.remember(f"categories in {formula.left}", count_categories)
    variables.refuse(y >= np.take(sizes, group), node, f"is above the highest category that {call} allows")
    found = Observations(y, categories[: max(sizes)], category_counts=sizes)
    return replace(found, threshold_group=group, threshold_labels=labels) if "gr" in arguments else found


def _categories(
    variables: Variables, node: Expression, has_hurdle: bool, stated: IntArray | None
) -> tuple[str, ...]:
    """Whole numbers start at 1, or at 0 with a hurdle, and go on as far as `thres()` says."""
    categories = scale_of(variables, node, f"The ordinal response {node}", lowest=1 - has_hurdle)
    is_numbered = not isinstance(variables.value(node), Factor) and categories[0] != "FALSE"
    if has_hurdle and is_numbered and categories[0] != "0":
        raise BrmspyError(f"The response {node} has negative values. Code the hurdle as 0, the lowest.")
    if stated is not None and (more := stated.max() - len(categories)) > 0:
        if not is_numbered:
            raise BrmspyError(
                f"thres() asks for {stated.max()} categories, but {node} has {len(categories)}: "
                f"{listing(categories)}. Add the others to its levels."
            )
        categories += tuple(str(int(categories[-1]) + k + 1) for k in range(more))
    check_categories(node, categories, least=2 + has_hurdle)
    return categories


def check_categories(node: Expression, categories: tuple[str, ...], least: int = 2) -> None:
    if not least <= len(categories) <= MAX_CATEGORIES:
        raise BrmspyError(
            f"The response {node} needs {least} to {MAX_CATEGORIES} categories, but has {len(categories)}: "
            f"{listing(categories)}. Check the data and the family."
        )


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
