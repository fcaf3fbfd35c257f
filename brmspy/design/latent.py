"""Variables whose true values are unknown in some rows: measured with error, or missing.

The design's columns are built from a stand-in for each such value. A `Product` records how a column changes
when the true value takes the stand-in's place.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from brmspy.arrays import BoolArray, FloatArray, IntArray, distinct_rows
from brmspy.design.encoded import coefficient_name, response_name
from brmspy.design.factors import Factor
from brmspy.design.recipe import ResponseFormula, formulas_of
from brmspy.design.variables import Variables
from brmspy.errors import BrmspyError
from brmspy.formula import Call, Expression, Name, names_in
from brmspy.formula.latent import arguments_of, latent_calls, missing_term

EXACT = 1e-9
"""An error of this many SDs of a variable stands for none."""
NEW = -1
"""The slot of a value that no draws hold."""


@dataclass(frozen=True, eq=False)
class Latent:
    """A predictor in `me()`, or a response with `mi()`."""

    key: str
    """Of its draws, which have a column for each slot."""
    label: str
    """The variable as the formula writes it."""
    columns: tuple[str, ...]
    name: str
    """As in brms's draws: `mex`, or the response's name."""
    response: int | None
    value: FloatArray
    """As measured; a typical one where it is missing."""
    noise: FloatArray
    """The SD of the measurement: zero where it is exact, and infinite where there is none."""
    slot: IntArray
    has_noise: bool
    """Whether the formula states an SD."""
    spreads: tuple[float, float]
    """The SD of the fitted rows' values, and of their logs."""
    group: str = ""
    levels: tuple[str, ...] = ()
    by_level: FloatArray | None = None
    """With `gr`, the slots are these levels, and this has their values and their noise. New ones follow."""
    shift: FloatArray | None = None
    """Added to the true value, for a counterfactual."""

    whole = ("by_level",)

    @property
    def is_unknown(self) -> BoolArray:
        return self.noise > 0

    @property
    def is_missing(self) -> BoolArray:
        return np.isinf(self.noise)

    def numbered(self) -> Latent:
        """With a slot for each row's unknown value, in order."""
        slot = np.where(self.is_unknown, self.is_unknown.cumsum() - 1, NEW)
        return self if self.group else replace(self, slot=slot)

    def forgotten(self) -> Latent:
        """As if the rows were new. A level's value is kept, as its effects are."""
        return self if self.group else replace(self, slot=np.full(len(self.slot), NEW))


def check_latent_variables(responses: Sequence[ResponseFormula]) -> None:
    mains = {str(each.formulas["mu"].responses[0]): each for each in responses}
    reads: dict[str, list[str]] = {label: [] for label in mains}
    measured: dict[str, Call] = {}
    for label, response in mains.items():
        for call in latent_calls(response.formulas.values()):
            x = str(arguments_of(call)["x"])
            if call.function == "me" and (first := measured.setdefault(x, call)) != call:
                raise BrmspyError(f"{first} and {call} give {x} two true values. Write it alike everywhere.")
            if call.function == "mi":
                if call.keywords:
                    raise BrmspyError(f"In {call}, leave out 'x ='.")
                if x not in mains or missing_term(mains[x].formulas["mu"]) is None:
                    raise BrmspyError(
                        f'{call} needs a model of {x} that allows gaps. Add bf("{x} | mi() ~ 1") to the '
                        f"formula, with any predictors of {x} in place of the 1."
                    )
                reads[label].append(x)
    try:
        TopologicalSorter(reads).prepare()
    except CycleError as error:
        raise BrmspyError(
            f"Through mi(), a response predicts itself: {' -> '.join(error.args[1])}. That is no joint "
            "distribution. Put the responses in an order, and predict each only from those before it."
        ) from None


def read_latent(variables: Variables, is_exact: bool = False) -> dict[str, Latent]:
    """By the call that makes each a predictor. `is_exact` takes measurements for true values."""
    responses = variables.recipe.responses
    calls = [call for call in latent_calls(formulas_of(responses)) if call.function == "me"]
    found = {str(call): _measured(variables, call, is_exact) for call in calls}
    for group in dict.fromkeys(each.group for each in found.values() if each.group and not is_exact):
        found |= _by_level(variables, group, {key: x for key, x in found.items() if x.group == group})
    found |= _responses(variables, is_exact)
    keyed = {call: replace(each, key=f"latent_{k}") for k, (call, each) in enumerate(found.items(), start=1)}
    return {call: each.numbered() if variables.learning else each for call, each in keyed.items()}


def _measured(variables: Variables, call: Call, is_exact: bool) -> Latent:
    arguments, size = arguments_of(call), len(variables.table)
    x, group = arguments["x"], arguments.get("gr")
    if not (group is None or isinstance(group, Name)):
        raise BrmspyError(f"In {call}, gr must name one column.")
    value, noise = variables.vector(x), np.zeros(size)
    if not is_exact:
        noise = variables.vector(arguments["sdx"])
        if not variables.learning:  # A new row may be exact.
            noise = np.where(noise == 0, EXACT * _spreads(variables, x, value)[0], noise)
        variables.refuse(noise <= 0, arguments["sdx"], f"is the error's SD in {call}, but is not positive")
    if variables.learning and not np.ptp(value):
        raise BrmspyError(f"In {call}, {x} has no variation, so its effect cannot be estimated. Remove it.")
    name, slot = coefficient_name(f"me{x}"), np.full(size, NEW)
    return Latent(
        "",
        str(x),
        names_in(x),
        name,
        None,
        value,
        noise,
        slot,
        True,
        _spreads(variables, x, value),
        "" if group is None else group.name,
    )


def _spreads(variables: Variables, node: Expression, values: FloatArray) -> tuple[float, float]:
    def learn() -> tuple[float, float]:
        seen = values[~np.isnan(values)]
        return float(seen.std()) or 1.0, float(np.log(seen).std() if seen.min() > 0 else 0) or 1.0

    return variables.remember(f"spreads of {node}", learn)


def _by_level(
    variables: Variables, group: str, members: Mapping[str, Latent]
) -> Iterator[tuple[str, Latent]]:
    """In new data, a level is a known one if it has its label and its measurements."""
    factor = variables.factor(Name(group))
    table = np.column_stack([x for each in members.values() for x in (each.value, each.noise)])

    def learn() -> tuple[tuple[str, ...], FloatArray]:
        levels = factor.present()
        _, first, index = np.unique(factor.codes_in(levels), return_index=True, return_inverse=True)
        for call, differs in zip(
            members, np.hsplit(~_alike(table, table[first][index]), len(members)), strict=True
        ):
            if differs.any():
                raise BrmspyError(
                    f"In {call}, each level of {group} has one measurement and one SD, but they differ from "
                    f"their level's first in {variables.table.name_rows(differs.any(axis=1))}. Give a level "
                    "its mean and that mean's standard error, or drop gr."
                )
        return levels, table[first]

    levels, known = variables.remember(f"measurements of {group}", learn)
    slot = factor.codes_in(levels).astype(np.int64)
    is_new = (slot < 0) | ~_alike(table, known[slot]).all(axis=1)
    new = distinct_rows([factor.codes[is_new], *table[is_new].T], int(is_new.sum()))
    slot[is_new] = len(levels) + new.of_row[: is_new.sum()]
    known = np.vstack([known, table[is_new][new.first]]) if is_new.any() else known
    for (call, each), own in zip(members.items(), np.hsplit(known, len(members)), strict=True):
        yield call, replace(each, slot=slot, levels=levels, by_level=own.T.copy())


def _alike(one: FloatArray, other: FloatArray) -> BoolArray:
    return np.isclose(one, other, rtol=1e-7, atol=0)


def _responses(variables: Variables, is_exact: bool) -> Iterator[tuple[str, Latent]]:
    for position, response in enumerate(variables.recipe.responses):
        if (arguments := missing_term(response.formulas["mu"])) is None:
            continue
        node = response.formulas["mu"].responses[0]
        label = node.name if isinstance(node, Name) else str(node)
        if response.kind != "real" or response.columns:
            raise BrmspyError(
                f"mi() needs a continuous response, which {label} is not under its family. Remove mi() to "
                "drop the rows that lack it, or impute it first and use brm_multiple()."
            )
        y, sdy = with_gaps_of(variables, node), arguments.get("sdy")
        noise = np.zeros(len(y)) if sdy is None or is_exact else with_gaps_of(variables, sdy, ~np.isnan(y))
        if sdy is not None:
            is_wrong = ~np.isnan(y) & ~(noise >= 0)
            variables.refuse(is_wrong, sdy, f"is the SD of the error in {label}, but is missing or negative")
        if variables.learning and np.isnan(y).all():
            raise BrmspyError(f"{label} is missing in every row, so nothing can be learned about it.")
        typical = variables.remember(
            f"typical {node}",
            lambda y=y: float(np.nanquantile(y, 0.5, method="lower")),  # type: ignore[misc]
        )
        value, noise = np.where(np.isnan(y), typical, y), np.where(np.isnan(y), np.inf, noise)
        slot = np.full(len(y), NEW)
        yield (
            str(Call("mi", (node,))),
            Latent(
                "",
                label,
                names_in(node),
                response_name(label),
                position,
                value,
                noise,
                slot,
                sdy is not None,
                _spreads(variables, node, y),
            ),
        )


def with_gaps_of(variables: Variables, node: Expression, wanted: BoolArray | None = None) -> FloatArray:
    """Its numbers; NaN in rows that are not `wanted`, and where a column of it is missing or absent."""
    table, names = variables.table, names_in(node)
    values = np.full(len(table), np.nan)
    rows = np.full(len(table), table.columns.keys() >= set(names)) & (True if wanted is None else wanted)
    for column in (table.columns[name] for name in names if rows.any()):
        rows &= column.codes >= 0 if isinstance(column, Factor) else ~np.isnan(column)
    if rows.any():
        columns = {name: table.columns[name][np.flatnonzero(rows)] for name in names}
        some = replace(table, columns=columns, index=table.index[rows], positions=table.positions[rows])
        values[rows] = Variables(some, variables.recipe, variables.functions, variables.learning).vector(node)
    return values
