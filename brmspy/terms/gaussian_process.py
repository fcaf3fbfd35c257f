"""`gp(x)`: a Gaussian process, exact at the data's places or as `k` sine waves a dimension."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import gammaincinv

from brmspy.arrays import FloatArray, IntArray, distinct_rows
from brmspy.design.encoded import Encoded, coefficient_name
from brmspy.design.matrices import Coder, MatrixBuilder
from brmspy.errors import BrmspyError, listing
from brmspy.formula import Call, Constant, Expression, Term, bind, evaluate, is_call, names_in, option
from brmspy.parameters.declarations import Arrays, CorrelatedNormals, Declaration, Scalars, ScaledNormals
from brmspy.parameters.naming import Owner, ParameterClass, Section
from brmspy.priors.matching import POSITIVE
from brmspy.priors.scope import Parameter, Scope
from brmspy.terms.kernels import KERNELS, LEAST_SD, NUGGET, Kernel, Paths, SiteCovariance
from brmspy.terms.protocol import SpecialTerm

MAX_SITES, MAX_BASIS = 1_500, 2_500
DEFAULT_BOUNDARY = 1.25
_OPTIONS = ("by", "k", "cov", "iso", "gr", "cmc", "scale", "c")
_SECTION = Section(15, "gp", "Gaussian Process Hyperparameters")
_SDGP = ParameterClass("sdgp", 31, _SECTION, "Gaussian process SD(s)")
_LSCALE = ParameterClass("lscale", 32, _SECTION, "length scale(s)")
_ZGP = ParameterClass("zgp", 82)
_TAIL = 0.01
_MOST_GROWTH = 5


@dataclass(frozen=True, eq=False)
class Process:
    """What one process learns from the data. Its places are `(x - centre) / unit`."""

    cov: str
    centre: FloatArray
    unit: float
    length_priors: tuple[str, ...]
    """One for each length scale."""
    sites: FloatArray
    """The distinct places of an exact process; of an approximate one, only each dimension's two ends."""
    k: int
    """Zero for an exact process."""
    boundary: FloatArray
    """`L` by dimension: the waves are zero at `-L` and `L`."""

    def __post_init__(self) -> None:
        """A damaged file could otherwise name coefficients without end."""
        if self.k and (self.k > MAX_BASIS or self.size > MAX_BASIS):
            raise ValueError("a Gaussian process has too many basis functions")

    @property
    def kernel(self) -> Kernel:
        return KERNELS[self.cov]

    @property
    def size(self) -> int:
        return self.k ** len(self.centre) or len(self.sites)

    def covariance(self) -> SiteCovariance:
        return SiteCovariance(self.kernel, self.sites, len(self.length_priors) == 1)

    def frequencies(self) -> FloatArray:
        """Basis functions x dimensions, the first of which varies fastest."""
        orders = np.indices([self.k] * len(self.centre))[::-1].reshape(len(self.centre), -1).T + 1
        return np.asarray(orders * np.pi / (2 * self.boundary))

    def squared_frequencies(self) -> FloatArray:
        """Basis functions x length scales."""
        return (self.frequencies() ** 2).reshape(self.size, len(self.length_priors), -1).sum(axis=2)

    def basis(self, places: FloatArray) -> FloatArray:
        """The Laplacian's eigenfunctions on the box (Solin and Särkkä 2020)."""
        columns = np.ones((len(places), self.size))
        for x, frequencies, boundary in zip(places.T, self.frequencies().T, self.boundary, strict=True):
            columns *= np.sin(np.outer(x + boundary, frequencies)) / np.sqrt(boundary)
        return columns

    def basis_sds(self, sdgp: FloatArray, lscale: FloatArray) -> FloatArray:
        size = len(self.centre)
        density = self.kernel.spectral_density(lscale**2 @ self.squared_frequencies().T, size)
        volume = lscale.prod(axis=1, keepdims=True) ** (size / lscale.shape[1])
        return sdgp[:, None] * (np.sqrt(volume * density) + LEAST_SD)


@dataclass(frozen=True, eq=False)
class GaussianProcess(SpecialTerm):
    """One process. A factor as `by` makes several."""

    label: str
    """The call."""
    length_names: tuple[str, ...]
    process: Process
    places: FloatArray
    multiplier: FloatArray
    site: IntArray
    """Each row's site in an exact process, or -1 at a new place."""

    function = "gp"
    whole = ("process",)
    stored = {"gaussian_process": Process}
    classes = (_SDGP, _LSCALE, _ZGP)
    advice = "Write gp(x, by = f) for a process at each level, or gp(x, z) for one over both."
    linear_in, is_linear = "f", True

    @property
    def template(self) -> str:  # type: ignore[override]
        return "terms/approximate_gp" if self.process.k else "terms/exact_gp"

    @classmethod
    def encode(cls, builder: MatrixBuilder, own: Sequence[Term], every: Sequence[Term]) -> Encoded:
        terms = [each for (call,) in own if isinstance(call, Call) for each in _encode(builder, call)]
        for at, term in enumerate(terms):
            if twin := next((each for each in terms[:at] if each.name == term.name), None):
                raise BrmspyError(
                    f"{twin.label} and {term.label} would both be named {term.name}. "
                    "To have both, give one of them a copy of the column under another name."
                )
        return Encoded(terms)

    def priors(self, scope: Scope) -> Sequence[Parameter]:
        lengths = zip(self.length_names, self.process.length_priors, strict=True)
        wanted = [("sdgp", self.name, scope.defaults.sd()), *(("lscale", *each) for each in lengths)]
        return [
            scope.parameter(f"{class_}_{scope.prefix}{coef}", scope.target(class_, coef), default, POSITIVE)
            for class_, coef, default in wanted
        ]

    def declare(self, parameters: Sequence[Parameter], owner: Owner, tag: str) -> Sequence[Declaration]:
        if any(each.prior.upper == 0 for each in parameters[1:]):
            raise BrmspyError(f"The length scale of {self.label} must be positive.")
        coefs = [(_SDGP, self.name), *((_LSCALE, name) for name in self.length_names)]
        named = [owner.entry(kind, coef, f"{kind.name}({owner.prefix}{coef})") for kind, coef in coefs]
        given = (
            Scalars.single(f"sdgp_{tag}", "SD of a Gaussian process", parameters[0], named[0]),
            Scalars(f"lscale_{tag}", "its length scales", parameters[1:], named[1:]),
        )
        own, key = self.process, f"f_{tag}"
        entries = [owner.entry(_ZGP, f"{self.name}[{k + 1}]") for k in range(own.size)]
        data: dict[str, Any] = {"smoothness": own.kernel.smoothness}
        if own.k:
            size = len(own.centre)
            data |= {"squares": own.squared_frequencies(), "dimensions": size}
            data |= {"spectral_constant": own.kernel.spectral_constant(size), "least_sd": LEAST_SD}
            meaning, kind, scales = "weights of its basis functions", ScaledNormals, own.basis_sds
        else:
            covariance = own.covariance()
            data |= {"distances": covariance.own_distances, "nugget": NUGGET}
            meaning, kind, scales = "its values at the sites", CorrelatedNormals, covariance.factors
        return *given, kind(
            key, meaning, given, scales, entries, self.template, tag, data, shows_standardised=True
        )

    def value(self, draws: Arrays) -> FloatArray:
        if self.process.k:
            return draws["f"] @ self.columns({}).T
        values = draws["f"][:, self.site]
        if (is_new := self.site < 0).any():
            places, index = np.unique(self.places[is_new], axis=0, return_inverse=True)
            values[:, is_new] = _paths(_Drawn.of(self.process, draws)).at(places)[:, index]
        return values * self.multiplier

    def stan_data(self) -> Mapping[str, Any]:
        return (
            {"basis": self.columns({})} if self.process.k else {"site": self.site + 1, "by": self.multiplier}
        )

    @property
    def smooth_call(self) -> str:
        return self.label

    def row_keys(self) -> Iterable[FloatArray]:
        return (*self.places.T, self.multiplier)

    def columns(self, others: Arrays) -> FloatArray:
        own = self.process
        columns = own.basis(self.places) if own.k else np.equal.outer(self.site, np.arange(own.size))
        return columns * self.multiplier[:, None]

    def cautions(self, draws: Arrays, owner: Owner) -> Iterator[str]:
        """Where the basis cannot represent a process with the posterior's median length scale."""
        own = self.process
        if not own.k:
            return
        lscale, reach = np.median(draws["lscale"], axis=0), np.abs(own.sites).max(axis=0)
        boundary = np.maximum(own.kernel.least_boundary * lscale, reach + lscale / 2)
        k = math.ceil((own.kernel.least_functions * np.maximum(boundary, own.boundary) / lscale).max())
        # Under too small a basis the length scale falls towards its prior, and would ask for far too many.
        k = min(k, math.ceil(own.k * _MOST_GROWTH ** (1 / len(reach))))
        c = math.ceil(10 * boundary.max() / _extent(own.sites)) / 10
        is_narrow = bool((boundary > own.boundary).any())
        needs = [f"c = {c:g}"] * is_narrow + [f"k = {k}"] * (k > own.k)
        if needs:
            yield (
                f"The basis of {self.label} is too {'narrow' if is_narrow else 'small'} for the fitted "
                f"length scale ({owner.prefix}{self.name}: {', '.join(f'{each:.2g}' for each in lscale)}), "
                "so the result may differ from the exact process's. "
                f"Refit with at least {' and '.join(needs)}."
            )


@dataclass(frozen=True)
class _Drawn:
    """Draws of a process, equal to others with the same numbers. Predictions ask for them chunk by chunk."""

    fingerprint: bytes
    process: Process
    draws: Arrays = field(compare=False)

    @classmethod
    def of(cls, process: Process, draws: Arrays) -> _Drawn:
        parts = draws["sdgp"], draws["lscale"], draws["f"].sum(axis=1)
        return cls(np.column_stack(parts).tobytes(), process, draws)


@lru_cache(maxsize=16)
def _paths(drawn: _Drawn) -> Paths:
    return Paths(drawn.process.covariance(), *(drawn.draws[role] for role in ("sdgp", "lscale", "f")))


def _encode(builder: MatrixBuilder, call: Call) -> Iterator[GaussianProcess]:
    variables = builder.coder.variables
    given = _options(call)
    x = np.column_stack([variables.vector(node) for node in call.arguments])
    stem = coefficient_name("gp" + "".join(map(str, call.arguments)))
    for level, multiplier in _multipliers(builder.coder, call, given).items():
        is_own, name = multiplier != 0, stem + level
        process = variables.remember(f"{name} of {call}", lambda own=x[is_own]: _learn(call, given, own))  # type: ignore[misc]
        builder.reserve(process.size, 0, str(call))
        places, site = (x - process.centre) / process.unit * is_own[:, None], np.zeros(len(x), dtype=np.int64)
        if process.k:
            for node, is_beyond in zip(call.arguments, (np.abs(places) >= process.boundary).T, strict=True):
                variables.refuse(is_beyond, node, f"is beyond the boundary that c sets for {call}")
        else:
            both = np.vstack([process.sites, places[is_own]])
            found = distinct_rows(both.T + 0.0, len(both)).of_row[process.size :]
            site[is_own] = np.where(found < process.size, found, -1)
        lengths = [""] if option(call, given, "iso", True) else map(str, call.arguments)
        names = tuple(name + coefficient_name(each) * (x.shape[1] > 1) for each in lengths)
        yield GaussianProcess(name, str(call), names, process, places, multiplier, site)


def _options(call: Call) -> dict[str, Expression]:
    if not call.arguments:
        raise BrmspyError(f"{call} needs a predictor, as in gp(x) or gp(x, z, k = 10).")
    given = bind(Call(call.function, (), call.keywords), _OPTIONS, required=0)
    return {name: node for name, node in given.items() if str(node) != "NA"}


def _multipliers(coder: Coder, call: Call, given: dict[str, Expression]) -> dict[str, FloatArray]:
    """By the end of each name. With `cmc = FALSE`, one process serves all rows; the rest are contrasts."""
    ones = np.ones(len(coder.variables.table))
    if "by" not in given:
        return {"": ones}
    is_factor, by_level = coder.is_factor(given["by"]), option(call, given, "cmc", True)
    by = coder.code(given["by"], is_factor and by_level)
    columns = {f"{by.variable}Intercept": ones} if is_factor and not by_level else {}
    columns |= {name: by.column(k) for k, name in enumerate(by.names)}
    return {coefficient_name(name): column for name, column in columns.items()}


def _learn(call: Call, given: dict[str, Expression], x: FloatArray) -> Process:
    cov, k = option(call, given, "cov", "exp_quad"), option(call, given, "k", 0)
    if cov not in KERNELS:
        raise BrmspyError(f"In {call}, cov must be one of {listing(KERNELS)}.")
    distinct, is_isotropic = x[distinct_rows(x.T + 0.0, len(x)).first], option(call, given, "iso", True)
    parts = [distinct] if is_isotropic else [np.unique(column)[:, None] for column in distinct.T]
    if min(map(len, parts)) < 2:
        where = " at each level of by" * ("by" in given)
        raise BrmspyError(f"{call} needs at least two different values of its predictors{where}.")
    if "k" in given and not (k >= 1 and k ** x.shape[1] <= MAX_BASIS):
        raise BrmspyError(
            f"In {call}, k must be from 1 to {int(MAX_BASIS ** (1 / x.shape[1]) + 1e-9)}: "
            f"there are k basis functions in each dimension, and at most {MAX_BASIS:,} in all."
        )
    if not k and len(distinct) > MAX_SITES:
        size = {1: 40, 2: 15}.get(x.shape[1], 5)
        approximate = Call(call.function, call.arguments, (*call.keywords, ("k", Constant(float(size)))))
        raise BrmspyError(
            f"{call} has {len(distinct):,} distinct places, and an exact process takes at most "
            f"{MAX_SITES:,}. Use the approximate form, as in {approximate}."
        )
    unit = _diameter(distinct) if option(call, given, "scale", True) else 1.0
    centre = (distinct if option(call, given, "gr", True) else x).mean(axis=0)
    sites = (distinct - centre) / unit
    sites = (
        np.array([sites.min(axis=0), sites.max(axis=0)])
        if k
        else sites[distinct_rows(sites.T, len(sites)).first]
    )
    boundary = _boundary_factors(call, given, x.shape[1]) * _extent(sites)
    return Process(cov, centre, unit, tuple(length_prior(part / unit) for part in parts), sites, k, boundary)


def _extent(places: FloatArray) -> float:
    """What `c` multiplies, as in brms."""
    return max(1.0, float(np.ptp(places)))


def _boundary_factors(call: Call, given: dict[str, Expression], size: int) -> FloatArray:
    node = given.get("c", Constant(DEFAULT_BOUNDARY))
    parts = node.arguments if isinstance(node, Call) and is_call(node, "c") else [node]
    values = np.array([] if names_in(node) else [evaluate(part, {}) for part in parts]).ravel()
    if (
        len(values) not in (1, size)
        or values.dtype.kind not in "fi"
        or not np.all((values > 0) & (values < 1e6))
    ):
        raise BrmspyError(f"In {call}, c must be a positive number, or one for each predictor.")
    return np.broadcast_to(values, size).astype(float)


def _diameter(places: FloatArray) -> float:
    """The largest distance. Only places far from the middle can be its ends."""
    from scipy.spatial.distance import cdist

    radii = np.linalg.norm(places - (places.min(axis=0) + places.max(axis=0)) / 2, axis=1)
    least = cdist(places[[radii.argmax()]], places).max()
    ends = places[radii + radii.max() >= least * (1 - 1e-9)]
    return float(max(cdist(part, ends).max() for part in np.array_split(ends, -(-len(ends) // 200))))


def length_prior(places: FloatArray) -> str:
    """brms's: the inverse gamma with 1% of its mass below the least distance and 1% above the largest."""
    from scipy.optimize import brentq
    from scipy.spatial import KDTree

    most = _diameter(places)
    least = max(KDTree(places).query(places, 2)[0][:, 1].min(), _TAIL * most)
    if most < 1.01 * least:
        return "normal(0, 0.5)"
    shape = brentq(lambda a: gammaincinv(a, 1 - _TAIL) / gammaincinv(a, _TAIL) - most / least, 1, 1e7)
    scale = least * gammaincinv(shape, 1 - _TAIL)
    return (
        f"inv_gamma({round(shape, 6):.15g}, {round(scale, max(6, 3 - math.floor(math.log10(scale)))):.15g})"
    )
