"""The response of one formula: its values, or its codes and categories."""

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design.data.factors import Factor
from brmspy.design.expressions.levels import known_codes
from brmspy.design.expressions.scales import codes_on_scale, scale_of
from brmspy.design.expressions.variables import Variables
from brmspy.design.limits import MAX_CATEGORIES
from brmspy.design.records import ResponseKind
from brmspy.errors import BrmspyError, listing
from brmspy.formula import Expression

_ZERO_ONE, _FALSE_TRUE = ("0", "1"), ("FALSE", "TRUE")


def read_response(
    variables: Variables, node: Expression, kind: ResponseKind, observed: bool
) -> tuple[FloatArray, tuple[str, ...]]:
    categories: tuple[str, ...] = ()
    if kind not in ("real", "count"):
        categories = variables.remember(
            f"{kind} categories of {node}", lambda: _categories(variables, node, kind)
        )
    if not observed:
        return np.full(len(variables.table), np.nan), categories
    if not categories:
        return _numbers(variables, node, kind), categories
    if kind == "ordinal":
        return codes_on_scale(variables, node, categories).astype(float), categories
    return known_codes(variables, node, variables.factor(node), categories).astype(float), categories


def _numbers(variables: Variables, node: Expression, kind: ResponseKind) -> FloatArray:
    try:
        return variables.counts(node) if kind == "count" else variables.vector(node)
    except BrmspyError as error:
        if isinstance(variables.value(node), Factor):
            families = "For categories, use the bernoulli, cumulative or categorical family."
            raise BrmspyError(f"The response {error} {families}") from None
        raise


def _categories(variables: Variables, node: Expression, kind: ResponseKind) -> tuple[str, ...]:
    if kind == "binary":
        return _two_categories(variables.factor(node), node)
    if kind == "ordinal":
        categories = scale_of(variables, node, f"The ordinal response {node}", lowest=1)
    else:
        categories = variables.factor(node).present()
    if not 2 <= len(categories) <= MAX_CATEGORIES:
        raise BrmspyError(
            f"The response {node} needs 2 to {MAX_CATEGORIES} categories, but has {len(categories)}: "
            f"{listing(categories)}. Check the data and the family."
        )
    return categories


def _two_categories(factor: Factor, node: Expression) -> tuple[str, ...]:
    """The second is the event. A response that never varies is kept where it is clear which it is."""
    present = factor.present()
    if len(present) == 2 or (len(present) == 1 and len(factor.levels) == 2):
        return present if len(present) == 2 else factor.levels
    for pair in (_ZERO_ONE, _FALSE_TRUE):
        if set(present) <= set(pair):
            return pair
    fix = (
        "Code it as 0 and 1, so that it is clear whether that is the event."
        if len(present) == 1
        else "For successes out of n, write y | trials(n) with the binomial family; for more categories, "
        "use cumulative or categorical."
    )
    raise BrmspyError(
        f"A bernoulli response has two values, but {node} has {len(present)}: {listing(present)}. {fix}"
    )
