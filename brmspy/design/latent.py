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
from brmspy.design.newdata import known_codes
from brmspy.design.ordinal import read_ordinal
from brmspy.design.recipe import ResponseFormula, formulas_of
from brmspy.design.response import read_response
from brmspy.design.variables import Variables
from brmspy.errors import BrmspyError
from brmspy.formula import Call, Expression, Name, names_in
from brmspy.formula.latent import allows_gaps, arguments_of, latent_calls, row_terms

EXACT = 1e-9
"""An error of this many SDs of a variable stands for none."""
NEW = -1
"""The slot of a value that no draws hold."""


@dataclass(frozen=True, eq=False)
class Latent:
    """A predictor in `me()` or in `mi(x, idx=)`, or a response with `mi()` or `subset()`."""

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
    outside: BoolArray | None = None
    """The rows that `subset()` leaves out. They have no value, and none is imputed."""
    source: int | None = None
    source_row: IntArray | None = None
    """With `idx`, it is a view of the variable at this place: each row reads one of the fitted rows."""

    whole = ("by_level",)

    @property
    def is_unknown(self) -> BoolArray:
        return self.noise > 0

    @property
    def is_missing(self) -> BoolArray:
        return np.isinf(self.noise)

    @property
    def is_absent(self) -> BoolArray:
        return self.is_missing if self.outside is None else self.is_missing | self.outside

    @property
    def is_predictor(self) -> bool:
        """Whether it is one of `me()`."""
        return self.response is None and self.source is None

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
                _check_source(call, row_terms(mains[x].formulas["mu"]) if x in mains else {})
                reads[label].append(x)
    try:
        TopologicalSorter(reads).prepare()
    except CycleError as error:
        raise BrmspyError(
            f"Through mi(), a response predicts itself: {' -> '.join(error.args[1])}. That is no joint "
            "distribution. Put the responses in an order, and predict each only from those before it."
        ) from None


def _check_source(call: Call, terms: Mapping[str, Mapping[str, Expression]]) -> None:
    arguments = arguments_of(call)
    x, has_idx = arguments["x"], "idx" in arguments
    if not call.arguments:
        raise BrmspyError(f"In {call}, leave out 'x ='.")
    if "mi" not in terms:
        raise BrmspyError(
            f'{call} needs a model of {x} that allows gaps. Add bf("{x} | mi() ~ 1") to the formula, with '
            f"any predictors of {x} in place of the 1."
        )
    if has_idx != ("index" in terms) or ("subset" in terms and not has_idx):
        raise BrmspyError(
            f"To read {x} from other rows, label those with {x} | mi() + index(id), and write "
            f"mi({x}, idx = id) wherever it is a predictor. With subset(), {x} needs both."
        )
    if has_idx and terms["mi"]:
        raise BrmspyError(f"{call} cannot read a response with an SD. Write me({x}, sd, gr = id).")


def read_latent(variables: Variables, is_exact: bool = False) -> dict[str, Latent]:
    """By the call that makes each a predictor. `is_exact` takes measurements for true values."""
    responses = variables.recipe.responses
    calls = [call for call in latent_calls(formulas_of(responses)) if call.function == "me"]
    found = {str(call): _measured(variables, call, is_exact) for call in calls}
    for group in dict.fromkeys(each.group for each in found.values() if each.group and not is_exact):
        found |= _by_level(variables, group, {key: x for key, x in found.items() if x.group == group})
    found |= _responses(variables, is_exact)
    keyed = {call: replace(each, key=f"latent_{k}") for k, (call, each) in enumerate(found.items(), start=1)}
    keyed = {call: each.numbered() if variables.learning else each for call, each in keyed.items()}
    views = (call for call in latent_calls(formulas_of(responses)) if "idx" in arguments_of(call))
    return keyed | {str(call): _view(variables, call, list(keyed.values()), is_exact) for call in views}


def _view(variables: Variables, call: Call, latent: Sequence[Latent], is_exact: bool) -> Latent:
    """New rows read the fitted ones too."""
    arguments, mains = arguments_of(call), [each.formulas["mu"] for each in variables.recipe.responses]
    position = [main.responses[0] for main in mains].index(arguments["x"])
    place, source = next((k, each) for k, each in enumerate(latent) if each.response == position)
    view = replace(source, response=None, outside=None, source=place, group=str(arguments["idx"]))
    if is_exact:
        return view

    def learn() -> tuple[tuple[str, ...], IntArray, FloatArray, FloatArray, IntArray]:
        index = row_terms(mains[position])["index"]["x"]
        inside = np.ones(len(source.value), dtype=bool) if source.outside is None else ~source.outside
        own, rows = _with_values(variables, index, inside)
        variables.refuse(inside & ~rows, index, "is missing")
        labels = own.factor(index).labels()
        if len(set(labels)) < len(labels):
            raise BrmspyError(
                f"index({index}) must give each row of {source.label} a label of its own. Keep one row a "
                "label with subset(), as in subset(is_first)."
            )
        return tuple(labels), np.flatnonzero(rows), source.value[rows], source.noise[rows], source.slot[rows]

    labels, rows, value, noise, slot = variables.remember(f"rows of {source.label}", learn)
    codes = known_codes(variables.recipe, arguments["idx"], variables.factor(arguments["idx"]), labels)
    return replace(view, source_row=rows[codes], value=value[codes], noise=noise[codes], slot=slot[codes])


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
            if (rows := differs.sum(axis=1) > 0).any():
                raise BrmspyError(
                    f"In {call}, each level of {group} has one measurement and one SD, but they differ from "
                    f"their level's first in {variables.table.name_rows(rows)}. Give a level "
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
        if allows_gaps(formula := response.formulas["mu"]):
            yield str(Call("mi", formula.responses)), _response(variables, position, is_exact)


def _response(variables: Variables, position: int, is_exact: bool) -> Latent:
    response = variables.recipe.responses[position]
    node, terms = response.formulas["mu"].responses[0], row_terms(response.formulas["mu"])
    label, sdy = node.name if isinstance(node, Name) else str(node), terms.get("mi", {}).get("sdy")
    if "mi" in terms and response.kind != "real":
        raise BrmspyError(
            f"mi() needs a continuous response, which {label} is not under its family. To keep the rows that "
            "lack it for other responses, write subset(TRUE). To impute it, use brm_multiple()."
        )
    if response.columns or any(each.function == "thres" for each in response.formulas["mu"].additions):
        raise BrmspyError(
            f"{label} cannot have mi() or subset() with cbind() or thres(). Select its rows first."
        )
    inside = np.ones(len(variables.table), dtype=bool)
    if "subset" in terms and not is_exact:
        chosen = _numbers(variables, terms["subset"]["x"], inside)
        variables.refuse((chosen != 0) & (abs(chosen - 1) > 0), terms["subset"]["x"], "is not TRUE or FALSE")
        inside = chosen != 0
    y, (own, rows) = np.full(len(inside), np.nan), _with_values(variables, node, inside)
    if rows.any() and response.kind == "ordinal":
        y[rows] = read_ordinal(own, response.formulas["mu"], response.has_hurdle, True).y
    elif rows.any():
        y[rows] = read_response(own, node, response.kind, True)[0]
    elif variables.learning:
        raise BrmspyError(f"No row has a value of {label}, so nothing can be learned about it.")
    noise = np.zeros(len(y))
    if sdy is not None and not is_exact:
        noise[rows] = _numbers(variables, sdy, rows)[rows]
        variables.refuse(~(noise >= 0), sdy, f"is the SD of the error in {label}, but is missing or negative")
    outside = ~inside if "mi" in terms else ~rows
    noise[~rows & ~outside] = np.inf
    typical = variables.remember(f"typical {node}", lambda: float(np.quantile(y[rows], 0.5, method="lower")))
    return Latent(
        key="",
        label=label,
        columns=names_in(node),
        name=response_name(label),
        response=position,
        value=np.where(rows, y, typical),
        noise=noise,
        slot=np.full(len(y), NEW),
        has_noise=sdy is not None,
        spreads=_spreads(variables, node, y),
        outside=outside if "subset" in terms else None,
    )


def _with_values(variables: Variables, node: Expression, wanted: BoolArray) -> tuple[Variables, BoolArray]:
    """The `wanted` rows that have every column of the node. In new data, a whole column may be absent."""
    table, names = variables.table, names_in(node)
    rows = wanted & (table.columns.keys() >= set(names))
    if not rows.any():
        return variables, rows
    for column in (table.columns[name] for name in names):
        rows &= column.codes >= 0 if isinstance(column, Factor) else ~np.isnan(column)
    columns = {name: table.columns[name][np.flatnonzero(rows)] for name in names}
    some = replace(table, columns=columns, index=table.index[rows], positions=table.positions[rows])
    return Variables(some, variables.recipe, variables.functions, variables.learning), rows


def _numbers(variables: Variables, node: Expression, wanted: BoolArray) -> FloatArray:
    """NaN where there are none."""
    values, (own, rows) = np.full(len(wanted), np.nan), _with_values(variables, node, wanted)
    if rows.any():
        values[rows] = own.vector(node)
    return values
