"""`s()` and `t2()`: unpenalised population columns, and for each penalty, columns that share one SD."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from brmspy.arrays import FloatArray, IntArray
from brmspy.design import mixed_form
from brmspy.design.encoded import Columns, ColumnSource, Encoded, coefficient_name
from brmspy.design.matrices import Coder, MatrixBuilder
from brmspy.design.mixed_form import MixedForm
from brmspy.design.predictors import learn_groups, match_groups
from brmspy.design.smooth_calls import SmoothCall, explained, read_smooth
from brmspy.design.splines import interpolant
from brmspy.errors import BrmspyError
from brmspy.formula import Bar, Call, Constant, Expression, Name, Term, term_text
from brmspy.parameters.declarations import Arrays, Declaration, Normals, Scalars
from brmspy.parameters.naming import B, Owner, ParameterClass, Section
from brmspy.priors.matching import POSITIVE
from brmspy.priors.scope import Parameter, Scope
from brmspy.terms.protocol import SpecialTerm

MAX_COEFFICIENTS = 100_000
_BS = B._replace(name="bs", place=11)
_SDS = ParameterClass(
    "sds", 30, Section(10, "splines", "Smoothing Spline Hyperparameters"), "smoothing SD(s)"
)
_S = ParameterClass("s", 81)


@dataclass(frozen=True, eq=False)
class SavedThinPlate:
    """The basis of `s(x)` in fits that were saved before it became mgcv's: natural cubic splines."""

    centre: float
    scale: float
    sites: FloatArray
    values: FloatArray

    def at(self, x: FloatArray, means: FloatArray, has_constant: bool) -> list[FloatArray]:
        line = (x - self.centre) / self.scale
        curves = interpolant(self.sites, self.values, 3, 1).at(line) - means
        return [np.column_stack([np.ones(len(x))] * has_constant + [line]), curves]


@dataclass(frozen=True, eq=False)
class Smooth(SpecialTerm):
    """The part with one penalty. What has none is among the population columns, with class `bs`."""

    label: str
    """As a prior's `coef` names it: `s(x)`."""
    matrix: FloatArray
    penalty: int = 1
    """Its number among those of the smooth."""
    index: IntArray | None = None
    """Each row's level, where each has its own coefficients for the columns."""
    levels: tuple[str, ...] = ()
    """In new data, unseen levels follow the fitted ones."""

    function = "s"
    stored = {"thin_plate": SavedThinPlate, "mixed_form": MixedForm}
    classes = (_BS, _SDS, _S)
    advice = "Write s(x, by = f) for a smooth at each level."
    is_total = True
    linear_in, is_linear = "s", True

    @property
    def template(self) -> str:  # type: ignore[override]
        return "terms/smooth" if self.index is None else "terms/smooth_by_level"

    @property
    def n_levels(self) -> int:
        return len(self.levels) or 1

    @classmethod
    def encode(cls, builder: MatrixBuilder, own: Sequence[Term], every: Sequence[Term]) -> Encoded:
        parts = [cls._encode(builder, call, every) for (call,) in own if isinstance(call, Call)]
        columns = reduce(Columns.beside, (free for free, _ in parts))
        return Encoded([each for _, penalised in parts for each in penalised], columns, _BS.name)

    @classmethod
    def _encode(
        cls, builder: MatrixBuilder, call: Call, terms: Sequence[Term]
    ) -> tuple[Columns, list[Smooth]]:
        coder, label = builder.coder, str(call)
        asked = read_smooth(call, coder)
        scales = _multipliers(coder, call, asked.by, terms)
        free, *penalised = _basis(coder, call, asked, *next(iter(scales.items())))
        width = sum(each.shape[1] for each in (free, *penalised)) * len(scales)
        builder.reserve(width, 0, label)
        levels, index = _levels(builder, asked.factors)
        if coder.variables.learning and width * len(levels) > MAX_COEFFICIENTS:
            raise BrmspyError(
                f"{call} has {width * len(levels):,} coefficients; the limit is {MAX_COEFFICIENTS:,}. "
                "Lower k, or use a group term such as (1 + x | g)."
            )
        name = coefficient_name(call.function + "".join(map(str, call.arguments)))
        coefs = [f"{name}{':' * bool(by)}{by}_{j + 1}" for by in scales for j in range(free.shape[1])]
        source = ColumnSource(label, (label,), label, len(coefs), ("numeric",))
        matrix = np.hstack([free * scale[:, None] for scale in scales.values()])
        return Columns(matrix, tuple(coefs), (source,) * len(coefs)), [
            cls(name + by, label, columns * scale[:, None], number, index, levels)
            for by, scale in scales.items()
            for number, columns in enumerate(penalised, start=1)
        ]

    def priors(self, scope: Scope) -> Sequence[Parameter]:
        name, target = f"sds_{scope.prefix}{self.name}_{self.penalty}", scope.target("sds", self.label)
        return [scope.parameter(name, target, scope.defaults.sd(), POSITIVE)]

    def declare(self, parameters: Sequence[Parameter], owner: Owner, tag: str) -> Sequence[Declaration]:
        coef = f"{self.name}_{self.penalty}"
        entry = owner.entry(_SDS, coef, f"sds({owner.prefix}{coef})", f"sds_{owner.prefix}{self.name}")
        sd = Scalars.single(f"sds_{tag}", "SD of a smooth's coefficients", parameters[0], entry)
        entries = [owner.entry(_S, f"{coef}[{k + 1}]") for k in range(self.n_levels * self.matrix.shape[1])]
        return sd, Normals(f"s_{tag}", "penalised coefficients of a smooth", sd, entries)

    def _wide(self) -> sparse.csr_array:
        """Rows x coefficients, which go level by level."""
        assert self.index is not None
        rows, width = self.matrix.shape
        places = self.index[:, None] * width + np.arange(width)
        parts = self.matrix.ravel(), places.ravel(), width * np.arange(rows + 1)
        return sparse.csr_array(parts, shape=(rows, self.n_levels * width))

    def value(self, draws: Arrays) -> FloatArray:
        return ((self.matrix if self.index is None else self._wide()) @ draws["s"].T).T

    def stan_data(self) -> Mapping[str, Any]:
        by_level = {"J": self.n_levels, "M": self.matrix.shape[1]}
        return {"Z": self.matrix} | ({} if self.index is None else by_level | {"level": self.index + 1})

    @property
    def smooth_call(self) -> str:
        return self.label

    def row_keys(self) -> Iterable[NDArray[Any]]:
        return [*self.matrix.T, *([] if self.index is None else [self.index])]

    def columns(self, others: Arrays) -> FloatArray:
        return self.matrix if self.index is None else self._wide().toarray()


@dataclass(frozen=True, eq=False)
class Tensor(Smooth):
    function = "t2"
    advice = "Write t2(x, z, by = f) for a surface at each level."


def _multipliers(
    coder: Coder, call: Call, by: Expression | None, terms: Sequence[Term]
) -> dict[str, FloatArray]:
    """With a factor as `by`, each level has its own smooth and SDs; with a number, it is its slope."""
    if by is None:
        return {"": np.ones(len(coder.variables.table))}
    coded = coder.code(by, coder.is_factor(by))
    if coded.coding == "numeric" and coder.variables.learning and not coded.values.any(axis=0).all():
        raise BrmspyError(f"In {call}, {by} is zero in every row, so the smooth has no effect. Remove it.")
    first = coded.coding == "indicators" and _are_differences(coder, call, by, terms)
    return {coefficient_name(name): coded.column(k) for k, name in enumerate(coded.names) if k >= first}


def _are_differences(coder: Coder, call: Call, by: Expression, terms: Sequence[Term]) -> bool:
    """mgcv gives an ordered factor's first level no curve, even where no other term has one.

    `pd.cut` and polars order their factors unasked, so here the level keeps its curve in that case.
    """
    learned = coder.variables.recipe.learned
    key = f"{call} holds differences among {' + '.join(map(term_text, terms))}"
    if coder.variables.learning and coder.variables.factor(by).ordered:
        first = coder.variables.recipe.contrasts[str(by)].levels[0]
        learned[key] = any(term != (call,) and _is_curve_of(call.arguments, term) for term in terms)
        meaning = f"is a level's minus that of {first!r}" if learned[key] else "is a level's own"
        coder.remarks[str(by)].add(f"; each curve of {call} {meaning}")
    return learned.get(key, False)


def _is_curve_of(variables: Sequence[Expression], term: Term) -> bool:
    match term:
        case (Call("s" | "t2") as smooth,):
            return set(smooth.arguments) == set(variables)
    return set(term) == set(variables)


def _basis(coder: Coder, call: Call, asked: SmoothCall, first: str, scale: FloatArray) -> list[FloatArray]:
    """The free columns, and then those of each penalty. `scale` multiplies the `first` smooth."""
    variables, learned = coder.variables, coder.variables.recipe.learned
    if not asked.margins:
        slope = reduce(np.multiply, map(variables.vector, asked.slopes), np.ones(len(scale)))[:, None]
        return [
            slope[:, :0],
            slope / variables.remember(f"size of {call}", lambda: np.abs(slope).max() or 1.0),
        ]
    values = [margin.values(coder) for margin in asked.margins]
    is_slope = asked.by is not None and not coder.is_factor(asked.by)
    if (saved := f"s({call.arguments[0]}, k = {asked.margins[0].size or 10})") in learned:
        return learned[saved].at(values[0][:, 0], learned[f"means of {saved}"], is_slope)

    def learn() -> MixedForm:
        # A smooth sums to zero over the rows, so that the intercept keeps its meaning, unless it is a slope.
        is_centred = not (is_slope and np.ptp(scale))
        with explained(call):
            bases = [margin.learn(coder) for margin in asked.margins]
            if call.function == "t2":
                return mixed_form.tensor(bases, values, asked.is_full, is_centred)
            if asked.factors:
                return mixed_form.by_level(bases[0], values[0])
            return mixed_form.one_penalty(bases[0], values[0], scale, is_centred)

    return variables.remember(f"basis of {call} from {first}", learn).at(values)


def _levels(builder: MatrixBuilder, factors: Sequence[Expression]) -> tuple[tuple[str, ...], IntArray | None]:
    """As of a grouping factor, with the first factor's levels varying fastest; and each row's."""
    if not factors:
        return (), None
    nodes = (node if isinstance(node, Name) else Call("factor", (node,)) for node in reversed(factors))
    variables, bar = builder.coder.variables, Bar(Constant(1.0), tuple(nodes))
    if variables.learning:
        return learn_groups(variables, bar)
    return match_groups(variables, bar, builder.allow_new_levels)
