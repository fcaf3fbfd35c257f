"""`s(x)`: a penalised smooth, as unpenalised population columns and columns that share one SD."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design.encoded import Columns, ColumnSource, Encoded, coefficient_name
from brmspy.design.matrices import Coder, MatrixBuilder
from brmspy.errors import BrmspyError
from brmspy.formula import Call, Expression, Term, bind, option, term_text
from brmspy.parameters.declarations import Arrays, Declaration, Normals, Scalars
from brmspy.parameters.naming import B, Owner, ParameterClass, Section
from brmspy.priors.matching import POSITIVE
from brmspy.priors.scope import Parameter, Scope
from brmspy.terms.protocol import SpecialTerm

_MAX_SITES = 2_000
_SITE_DECIMALS = 5
"""Sites closer than this, in SDs of x, would make interpolation between them unstable."""


@dataclass(frozen=True, eq=False)
class ThinPlate:
    """Each column is a natural cubic spline with a knot at every site, so its values there define it."""

    centre: float
    scale: float
    sites: FloatArray
    values: FloatArray
    """Sites by penalised columns. Their curvature penalty is a multiple of the identity."""

    def standardise(self, x: FloatArray) -> FloatArray:
        return (x - self.centre) / self.scale

    def penalised(self, x: FloatArray) -> FloatArray:
        from scipy.interpolate import CubicSpline

        spline, z = CubicSpline(self.sites, self.values, bc_type="natural"), self.standardise(x)
        inside = np.clip(z, self.sites[0], self.sites[-1])
        columns, beyond = spline(inside), z != inside
        columns[beyond] += (z - inside)[beyond, None] * spline(inside[beyond], 1)
        return columns


def thin_plate(x: FloatArray, size: int, label: str) -> ThinPlate:
    """A basis of `size` functions, two of which are the unpenalised constant and line."""
    from formulae.transforms import ThinPlateRegressionSpline

    centre, scale = float(x.mean()), float(x.std()) or 1.0
    sites = np.unique(np.round((x - centre) / scale, _SITE_DECIMALS))
    if len(sites) < size:
        fix = f"Set k = {len(sites)} or less." if len(sites) > 2 else "Use it as a plain predictor."
        raise BrmspyError(f"{label} needs {size} different values, but has {len(sites)}. {fix}")
    sites = sites[np.linspace(0, len(sites) - 1, min(len(sites), _MAX_SITES)).round().astype(int)]
    spline = ThinPlateRegressionSpline()
    try:
        basis = spline(sites, df=size, center=False, max_knots=_MAX_SITES)
        whitened = spline.to_random()[:, 2:]
    except ValueError:
        raise BrmspyError(
            f"The values in {label} are too bunched for this basis. Lower k, or transform them."
        ) from None
    # mgcv divides the penalty by this ratio of norms, which frees the SD of x's units.
    ratio = np.linalg.norm(spline.penalty_matrix, 1) / np.linalg.norm(basis, np.inf) ** 2
    return ThinPlate(centre, scale, sites, whitened * np.sqrt(ratio))


DEFAULT_BASIS, MAX_BASIS = 10, 200
_ARGUMENTS = ("x", "k", "by", "bs")
_BS = B._replace(name="bs", place=11)
_SDS = ParameterClass(
    "sds", 30, Section(10, "splines", "Smoothing Spline Hyperparameters"), "smoothing SD(s)"
)
_S = ParameterClass("s", 81)


@dataclass(frozen=True, eq=False)
class Smooth(SpecialTerm):
    """The penalised part. The straight line is among the population columns, with class `bs`."""

    label: str
    """As a prior's `coef` names it: `s(x)`."""
    matrix: FloatArray

    function = "s"
    stored = {"thin_plate": ThinPlate}
    template = "terms/smooth"
    classes = (_BS, _SDS, _S)
    advice = "Write s(x, by = f) for a smooth at each level."
    is_total = True
    linear_in, is_linear = "s", True

    @classmethod
    def encode(cls, builder: MatrixBuilder, own: Sequence[Term], every: Sequence[Term]) -> Encoded:
        parts = [_encode(builder, call, every) for (call,) in own if isinstance(call, Call)]
        columns = reduce(Columns.beside, (free for free, _ in parts))
        return Encoded([each for _, penalised in parts for each in penalised], columns, _BS.name)

    def priors(self, scope: Scope) -> Sequence[Parameter]:
        name, target = f"sds_{scope.prefix}{self.name}_1", scope.target("sds", self.label)
        return [scope.parameter(name, target, scope.defaults.sd(), POSITIVE)]

    def declare(self, parameters: Sequence[Parameter], owner: Owner, tag: str) -> Sequence[Declaration]:
        coef = f"{self.name}_1"
        entry = owner.entry(_SDS, coef, f"sds({owner.prefix}{coef})", f"sds_{owner.prefix}{self.name}")
        sd = Scalars.single(f"sds_{tag}", "SD of a smooth's coefficients", parameters[0], entry)
        entries = [owner.entry(_S, f"{coef}[{k + 1}]") for k in range(self.matrix.shape[1])]
        return sd, Normals(f"s_{tag}", "penalised coefficients of a smooth", sd, entries)

    def value(self, draws: Arrays) -> FloatArray:
        return draws["s"] @ self.matrix.T

    def stan_data(self) -> Mapping[str, Any]:
        return {"Z": self.matrix}

    @property
    def smooth_call(self) -> str:
        return self.label

    def row_keys(self) -> Iterable[FloatArray]:
        return self.matrix.T

    def columns(self, others: Arrays) -> FloatArray:
        return self.matrix


def _encode(builder: MatrixBuilder, call: Call, terms: Sequence[Term]) -> tuple[Columns, list[Smooth]]:
    """With a factor as `by`, each level has its own smooth and SD; with a number, the smooth is its slope."""
    if len(call.arguments) > 1:
        raise BrmspyError(f"{call} is not supported: a smooth has one predictor, as in s(x, k = 10, by = f).")
    arguments, coder = bind(call, _ARGUMENTS), builder.coder
    size = option(call, arguments, "k", DEFAULT_BASIS)
    if not 3 <= size <= MAX_BASIS or option(call, arguments, "bs", "tp") != "tp":
        raise BrmspyError(f'In {call}, k must be from 3 to {MAX_BASIS}, and the only basis is bs = "tp".')
    by = coder.code(arguments["by"], coder.is_factor(arguments["by"])) if "by" in arguments else None
    builder.reserve(size * (len(by.names) if by else 1), 0, str(call))
    line, curves = _centred_basis(builder, call, size)
    name = coefficient_name(f"s{arguments['x']}")
    free = [line] if by is None or by.coding == "indicators" else [np.ones(len(line)), line]
    scales = (
        {coefficient_name(label): by.column(k) for k, label in enumerate(by.names)}
        if by
        else {"": np.ones(1)}
    )
    if by and by.coding == "indicators" and _are_differences(coder, call, terms):
        del scales[next(iter(scales))]
    coefs = [f"{name}{':' * bool(label)}{label}_{j + 1}" for label in scales for j in range(len(free))]
    matrix = np.column_stack([column * scale for scale in scales.values() for column in free])
    source = ColumnSource(str(call), (str(call),), str(call), len(coefs), ("numeric",))
    smooths = [Smooth(name + label, str(call), curves * scale[:, None]) for label, scale in scales.items()]
    return Columns(matrix, tuple(coefs), (source,) * len(coefs)), smooths


def _are_differences(coder: Coder, call: Call, terms: Sequence[Term]) -> bool:
    """mgcv gives an ordered factor's first level no curve, even where no other term has one.

    `pd.cut` and polars order their factors unasked, so here the level keeps its curve in that case.
    """
    arguments, learned = bind(call, _ARGUMENTS), coder.variables.recipe.learned
    key = f"{call} holds differences among {' + '.join(map(term_text, terms))}"
    if coder.variables.learning and coder.variables.factor(arguments["by"]).ordered:
        name = str(arguments["by"])
        first = coder.variables.recipe.contrasts[name].levels[0]
        learned[key] = any(term != (call,) and _is_curve_of(arguments["x"], term) for term in terms)
        meaning = f"is a level's minus that of {first!r}" if learned[key] else "is a level's own"
        coder.remarks[name].add(f"; each curve of {call} {meaning}")
    return learned.get(key, False)


def _is_curve_of(x: Expression, term: Term) -> bool:
    match term:
        case (Call("s") as smooth,):
            return bind(smooth, _ARGUMENTS)["x"] == x
    return term == (x,)


def _centred_basis(builder: MatrixBuilder, call: Call, size: int) -> tuple[FloatArray, FloatArray]:
    """Every column sums to zero over the training rows, so that the intercept keeps its meaning."""
    variables = builder.coder.variables
    node = bind(call, _ARGUMENTS)["x"]
    x, key = variables.vector(node), f"s({node}, k = {size})"
    basis = variables.remember(key, lambda: thin_plate(x, size, str(call)))
    curves = basis.penalised(x)
    return basis.standardise(x), curves - variables.remember(f"means of {key}", lambda: curves.mean(axis=0))
