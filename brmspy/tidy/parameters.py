"""Parameters as a long frame, from specifications such as `r_subj[subj, term]`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from brmspy.arrays import FloatArray, IntArray
from brmspy.errors import BrmspyError
from brmspy.posterior import Posterior
from brmspy.posterior.extractors import draws_columns, group_effects, select_columns
from brmspy.tidy.frames import DRAW_COLUMNS, check_frame, draw_places, long_frame, own_labels

_INDEXED = re.compile(r"(?P<names>.+)\[(?P<axes>[^\[\]]*)\]\s*(?:\|\s*(?P<wide>[^\[\]|]+))?", re.DOTALL)
_SEVERAL = re.compile(r"c\((.*)\)")


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    labels: pd.DataFrame
    """A row for each element, and a column for each index. A scalar has one row and no column."""
    draws: Sequence[FloatArray]
    """Of each element."""

    def take(self, elements: Any) -> list[FloatArray]:
        return [self.draws[element] for element in elements]


@dataclass(frozen=True, eq=False)
class Variables:
    """Reads specifications against one fit."""

    posterior: Posterior
    source: Any
    regex: bool

    @cached_property
    def columns(self) -> dict[str, FloatArray]:
        return draws_columns(self.posterior)

    def read(self, specifications: Sequence[Any]) -> list[Variable]:
        if not specifications or not all(isinstance(each, str) for each in specifications):
            raise BrmspyError("Name the parameters as text, as in 'b_x' or 'r_subj[subj, term]'.")
        found = [variable for text in specifications for variable in self._read(text.strip())]
        return list({(each.name, *each.labels): each for each in found}.values())

    def _read(self, text: str) -> Iterator[Variable]:
        text = spaceless if (spaceless := text.replace(", ", ",")) in self.columns else text
        match = None if text in self.columns else _INDEXED.fullmatch(text)
        stems = self._stems(match["names"].strip()) if match else []
        if not (match and stems):
            chosen = select_columns(self.columns, self._names(text), self.regex)
            yield from (Variable(name, pd.DataFrame(index=[0]), [draws]) for name, draws in chosen.items())
            return
        axes = [axis.strip().strip("`") for axis in match["axes"].split(",")]
        for stem in stems:
            variable = self._array(stem, axes)
            yield from _widened(variable, match["wide"].strip()) if match["wide"] else [variable]

    def _names(self, text: str) -> list[str]:
        several = _SEVERAL.fullmatch(text)
        return [name.strip().strip("`") for name in (several[1].split(",") if several else [text])]

    def _stems(self, text: str) -> list[str]:
        """The arrays that `text` names. In a regular expression that names none, brackets are its own."""
        arrays = dict.fromkeys(name.partition("[")[0] for name in self.columns if name.endswith("]"))
        names = self._names(text)
        if self.regex:
            patterns = [f"^(?:{name})$" for name in names]
            try:
                return [stem for stem in arrays if any(re.search(each, stem) for each in patterns)]
            except re.error:
                return []
        for name in names:
            if name not in arrays:
                select_columns(self.columns, name)
                raise BrmspyError(f"{name} is one number, so it takes no index. Leave out the brackets.")
        return names

    def _array(self, stem: str, axes: list[str]) -> Variable:
        indices, draws = self._group_effects(stem) or self._elements(stem)
        if len(axes) != len(indices):
            example = f"{stem}[{'level, term' if len(indices) == 2 else 'i'}]"
            raise BrmspyError(f"Give {stem} a name for each of its {len(indices)} indices, as in {example}.")
        named = [axis for axis in axes if axis]
        check_frame(named, 0)
        if any(axis.isdecimal() for axis in named):
            raise BrmspyError(
                f"{stem}[{','.join(axes)}] is not among fit.variables(). To get every element, put "
                "the names of new columns in the brackets."
            )
        for axis, index in zip(axes, indices, strict=True):
            if index.nunique() > 1 and axis in set(index):
                raise BrmspyError(
                    f"In the brackets, {axis} would name a column that holds every value, not choose one. "
                    f"Write {stem}[{', '.join('term' if each == axis else each for each in axes)}], and "
                    f"filter on term; or add | term, for a column named {axis}."
                )
            if not axis and index.nunique() > 1:
                raise BrmspyError(
                    f"A blank index of {stem} has {index.nunique()} values, which would be mixed up. Name it."
                )
        labels = {axis: index for axis, index in zip(axes, indices, strict=True) if axis}
        return Variable(stem, pd.DataFrame(labels, index=range(len(draws))), draws)

    def _group_effects(self, stem: str) -> tuple[list[pd.Series], list[FloatArray]] | None:
        """Not from their names, in which a level has lost its spaces and may hold a comma."""
        own = [each for each in group_effects(self.posterior) if each.variable == stem]
        if not own:
            return None
        levels = own_labels(self.posterior.model.design, self.source, own[0].group, own[0].levels)
        level, term = np.divmod(np.arange(len(levels) * len(own)), len(own))
        indices = [levels.iloc[level].reset_index(drop=True), pd.Series([own[k].coef for k in term])]
        return indices, [own[k].values[:, j] for j, k in zip(level, term, strict=True)]

    def _elements(self, stem: str) -> tuple[list[pd.Series], list[FloatArray]]:
        names = [name for name in self.columns if name.startswith(f"{stem}[")]
        parts = pd.DataFrame([name[len(stem) + 1 : -1].split(",") for name in names])
        indices = [index.astype(int) if index.str.isdecimal().all() else index for _, index in parts.items()]
        return indices, [self.columns[name] for name in names]


def _widened(variable: Variable, axis: str) -> Iterator[Variable]:
    """`| term` makes each value of that index a variable."""
    if axis not in variable.labels:
        raise BrmspyError(f"After |, name one of the indices of {variable.name}, not {axis!r}.")
    for value, part in variable.labels.groupby(axis, sort=False, observed=True):
        name = value if isinstance(value, str) else f"{axis}.{value!s}"
        yield Variable(name, part.drop(columns=axis).reset_index(drop=True), variable.take(part.index))


def _flat(draws: Sequence[FloatArray], positions: IntArray) -> FloatArray:
    is_whole = np.array_equal(positions, np.arange(len(draws[0])))
    return np.concatenate(draws if is_whole else [each[positions] for each in draws])


def spread(
    posterior: Posterior, source: Any, specifications: Sequence[Any], regex: bool, positions: IntArray
) -> pd.DataFrame:
    """A column for each variable. Indices of one name are matched, and the others crossed."""
    variables = Variables(posterior, source, regex).read(specifications)
    axes = list(dict.fromkeys(axis for each in variables for axis in each.labels))
    names = [*axes, *DRAW_COLUMNS, *(each.name for each in variables)]
    # Beside the indices, the column k says which element of the kth array a row takes.
    labels = pd.DataFrame(index=[0])
    arrays = [each for each in variables if len(each.labels.columns)]
    for k, each in enumerate(arrays):
        own = each.labels.copy()
        own[k] = own.index
        if shared := [axis for axis in each.labels if axis in labels]:
            labels = _matched(labels, own, shared, each.name)
        else:
            check_frame(names, len(labels) * len(own) * len(positions))
            labels = labels.merge(own, how="cross") if k else own
    check_frame(names, len(labels) * len(positions))
    values = {
        each.name: _flat(each.take(labels[arrays.index(each)]), positions)
        if each in arrays
        else np.tile(each.draws[0][positions], len(labels))
        for each in variables
    }
    return long_frame(labels[axes], draw_places(posterior, positions), values)


def _matched(labels: pd.DataFrame, own: pd.DataFrame, shared: list[Any], name: str) -> pd.DataFrame:
    try:
        if len(joined := labels.merge(own, on=shared)):
            return joined
    except ValueError:  # Numbers against text.
        pass
    raise BrmspyError(
        f"{name} has no value of {', '.join(shared)} in common with the variables before it. "
        "Give its indices other names, or use gather_draws()."
    )


def gathered(
    posterior: Posterior, source: Any, specifications: Sequence[Any], regex: bool, positions: IntArray
) -> pd.DataFrame:
    """The variables one below another. An index is missing for those that lack it."""
    variables = Variables(posterior, source, regex).read(specifications)
    axes = list(dict.fromkeys(axis for each in variables for axis in each.labels))
    draws = [element for each in variables for element in each.draws]
    check_frame([*axes, ".variable", *DRAW_COLUMNS, ".value"], len(draws) * len(positions))
    sizes = [len(each.draws) for each in variables]
    starts, labels = np.cumsum([0, *sizes]), {}
    for axis in axes:
        owners = [
            (each, start) for each, start in zip(variables, starts, strict=False) if axis in each.labels
        ]
        column = pd.concat([each.labels[axis].set_axis(each.labels.index + start) for each, start in owners])
        if len(column) < len(draws) and column.dtype.kind in "biu":
            column = column.convert_dtypes()  # Or the gaps would turn whole numbers into floats.
        labels[axis] = column.reindex(range(len(draws)))
    labels[".variable"] = pd.Series([each.name for each in variables]).repeat(sizes).reset_index(drop=True)
    values = {".value": _flat(draws, positions)}
    return long_frame(pd.DataFrame(labels), draw_places(posterior, positions), values)
