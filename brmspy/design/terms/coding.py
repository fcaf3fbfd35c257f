"""The columns that one variable contributes to a term."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.design.data.factors import Factor, label_of
from brmspy.design.data.slips import check_usable_as_factor
from brmspy.design.expressions.levels import known_codes
from brmspy.design.expressions.variables import Variables
from brmspy.design.limits import check_size
from brmspy.design.naming import level_suffixes
from brmspy.design.terms.contrasts import Contrast, make_contrast
from brmspy.design.terms.special import KINDS
from brmspy.display import joined
from brmspy.errors import BrmspyError, listing
from brmspy.formula import Call, Constant, Expression, Name, bind, is_call, names_in, option

_RELABELLING = ("factor", "as.factor", "ordered", "relevel")


@dataclass(frozen=True, eq=False)
class Piece:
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
        self.remarks: defaultdict[str, set[str]] = defaultdict(set)
        """What to add to each factor's description."""
        self._pieces: dict[tuple[Expression, bool], Piece] = {}

    def is_factor(self, node: Expression) -> bool:
        if is_call(node, "col", *KINDS):
            return False
        value = self.variables.value(node)
        return isinstance(value, Factor | str) or (np.ndim(value) == 1 and value.dtype.kind == "b")

    def piece(self, node: Expression, indicators: bool = False) -> Piece:
        if (node, indicators) not in self._pieces:
            if isinstance(node, Call) and node.function == "col":
                piece = self._one_column(node)
            else:
                piece = self._factor(node, indicators) if self.is_factor(node) else self._numbers(node)
            self._pieces[node, indicators] = piece
        return self._pieces[node, indicators]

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

    def _numbers(self, node: Expression) -> Piece:
        text, values = str(node), self.variables.value(node)
        if not names_in(node):
            raise BrmspyError(f"{node} uses no column, so it is no predictor. Remove it.")
        if np.ndim(values) == 2 and values.shape[1] > 1:
            self.variables.check_finite(values, node)
            numbers = range(1, values.shape[1] + 1)
            names, texts = (f"{text}{k}" for k in numbers), (f"col({text}, {k})" for k in numbers)
            return Piece(text, "numeric", tuple(names), tuple(texts), values)
        return Piece(text, "numeric", (text,), (text,), self.variables.vector(node)[:, None])

    def _factor(self, node: Expression, indicators: bool) -> Piece:
        text, factor, contrasts = str(node), self.variables.factor(node), self.variables.recipe.contrasts
        if self.variables.learning and text not in contrasts:
            contrasts[text] = self._learn_contrast(node, factor)
        contrast = contrasts[text]
        codes = known_codes(self.variables, node, factor, contrast.levels)
        if indicators:
            names = tuple(text + suffix for suffix in level_suffixes(contrast.levels))
            texts = tuple(f"col({text}, {Constant(level)})" for level in contrast.levels)
            return Piece(text, "indicators", names, texts, np.eye(len(names)), codes)
        self.contrasted.add(text)
        names = tuple(text + suffix for suffix in contrast.suffixes)
        texts = tuple(f"col({text}, {k + 1})" for k in range(len(names)))
        return Piece(text, "contrasts", names, texts, contrast.matrix, codes)

    def _learn_contrast(self, node: Expression, factor: Factor) -> Contrast:
        levels, keys = factor.present(), [key for key in self._keys(node) if key in self.requested]
        if not keys:  # Contrasts declare a factor.
            check_usable_as_factor(factor, str(node))
        check_levels(levels, str(node), self.variables.table.dropped.count)
        check_size(len(factor), len(levels), len(factor) * len(levels), str(node))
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

    def _one_column(self, call: Call) -> Piece:
        arguments = bind(call, ("x", "column"), required=2)
        chosen = arguments["column"]
        if isinstance(chosen, Constant) and isinstance(chosen.value, str):
            whole = self.piece(arguments["x"], indicators=self.is_factor(arguments["x"]))
            wanted = f"col({whole.variable}, {Constant(label_of(chosen.value))})"
            k = whole.texts.index(wanted) if wanted in whole.texts else -1
        else:
            whole = self.piece(arguments["x"])
            k = option(call, arguments, "column", 1) - 1
        if not 0 <= k < len(whole.texts):
            raise BrmspyError(f"{call} does not exist. The choices are {listing(whole.texts)}.")
        if whole.coding == "indicators":
            self.remarks[whole.variable].add(f"; {call} is 1 for that level and 0 otherwise")
        one = slice(k, k + 1)
        return Piece(
            whole.variable, "numeric", whole.names[one], whole.texts[one], whole.values[:, one], whole.codes
        )


def check_levels(levels: tuple[str, ...], name: str, dropped: int) -> None:
    if len(levels) < 2:
        rows = " in the rows without missing values" if dropped else ""
        raise BrmspyError(
            f"{name} has only one level{rows}, {levels[0]!r}, so its effect cannot be estimated. "
            "Remove it from the formula, or use data with more of its levels."
        )
