"""A user's own family. Its density is written once, in Stan, and an engine evaluates that for NumPy too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import numpy as np
from numpy.random import Generator

from brmspy.arrays import FloatArray, map_arrays
from brmspy.design.encoded import Observations
from brmspy.errors import BrmspyError
from brmspy.families.definitions import LEAST_RESPONSE, Definition
from brmspy.families.distribution import Distribution, Support, centre_and_spread
from brmspy.families.evaluate import bind_parameters, log_likelihood, quietly
from brmspy.families.family import DISTRIBUTIONS, Family
from brmspy.families.links import LINKS
from brmspy.families.numerical import TOLERANCE, Law, Summary, moments, summarise
from brmspy.families.parameters import Dpar, DparValues, FamilyParameters

_WHOLE = Support("a whole number", -(2**31) + 1, closed=True, advice='Fix them, or use type="real".')
_SCALE = "the scale of mu"
START_ROWS, START_TRIES, START_ROUNDS = 40, 60, 12


class Engine(Protocol):
    """Calls one of a definition's functions for each element of the arrays, which broadcast.

    Where Stan rejects the arguments the result is -inf, or if `strict` an error. With `whole`, a function of
    vectors is called once, with all of them.
    """

    def __call__(
        self,
        definition: Definition,
        function: str,
        *arrays: FloatArray,
        strict: bool = False,
        whole: bool = False,
    ) -> FloatArray: ...


class Custom(Distribution):
    mu_is_mean = False
    template = "families/custom"
    meaningless = (
        ("icc", "A custom family states no residual variance on the scale of its link, so has no ICC."),
    )

    def __init__(self, definition: Definition, engine: Engine) -> None:
        if definition.name in DISTRIBUTIONS:
            raise BrmspyError(f"{definition.name} is a built-in family. Call yours {definition.name}2, say.")
        self.definition, self.engine, self.name = definition, engine, definition.name
        parts = zip(definition.dpars, definition.links, definition.lb, definition.ub, strict=True)
        self.dpars = tuple(sorted((_dpar(*each) for each in parts), key=lambda dpar: dpar.name != "mu"))
        if definition.type == "int":
            self.kind, self.support = "count", _WHOLE
        # Nothing says that its tails are light, so the pilot looks for the modes that heavy ones make.
        self.has_heavy_tails = definition.type == "real"
        self.terms = (
            "weights",
            "cens",
            "trunc",
            *dict.fromkeys(each.rstrip("0123456789") for each in definition.known),
        )

    def upper_bound(self, dpar: Dpar, observations: Observations) -> float:
        stated = self.definition.ub[self.definition.dpars.index(dpar.name)]
        is_least = stated == LEAST_RESPONSE or (stated is None and dpar.name == "ndt")
        return float(np.nanmin(observations.y, initial=np.inf)) if is_least else dpar.upper

    def values_for(self, function: str, p: FamilyParameters) -> list[FloatArray]:
        """The arguments after the response, but for the data, which are in the Stan text."""
        arguments = self.definition.arguments(function)[1:]
        return [
            np.atleast_1d(p["decisions" if each.source == "dec" else each.source])
            for each in arguments
            if each.value is None
        ]

    def _call(self, function: str, y: FloatArray, p: FamilyParameters) -> FloatArray:
        return self.engine(self.definition, function, y, *self.values_for(function, p))

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        return self._call(self.definition.density, y, p)

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        return self._call(f"{self.name}_{'lccdf' if upper else 'lcdf'}", x, p)

    def mean(self, p: FamilyParameters) -> FloatArray:
        given = self._from_user("posterior_epred", p, p.shape)
        return self._finite_mean(self._law(p)) if given is None else given

    def truncated_mean(
        self, lower: FloatArray, upper: FloatArray, log_mass: FloatArray, p: FamilyParameters
    ) -> FloatArray:
        return self._finite_mean(replace(self._law(p), lower=lower, upper=upper, log_mass=log_mass))

    def variance(self, p: FamilyParameters) -> FloatArray:
        return self._checked(moments(self._law(p)), "variance").variance

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        if (given := self._from_user("posterior_predict", p, shape, rng)) is not None:
            return given
        law = replace(self._law(p), log_mass=np.zeros(shape))
        return self._checked(summarise(law, rng), "random draws", "posterior_predict").draw

    def scale_of_mu(self, start: Any) -> float | None:
        return start[_SCALE]

    def _law(self, p: FamilyParameters) -> Law:
        function, end = self.definition.density, np.full(1, np.inf)
        if "dec" in self.definition.known:
            raise BrmspyError(
                f"The density of the {self.name} family is of a choice and a response together, so gives no "
                "predictions of the response. Give custom_family() posterior_predict= and posterior_epred=."
            )
        density = partial(self.engine, self.definition, function)
        return Law(density, self.values_for(function, p), self.kind == "count", -end, end, np.zeros(1))

    def _finite_mean(self, law: Law) -> FloatArray:
        mean = self._checked(moments(law), "mean", "posterior_epred").mean
        if np.isnan(mean).any():
            raise BrmspyError(
                f"Under some draws the tails of the {self.name} family are too heavy for it to have a mean. "
                "Use predict(robust=True), or fitted(dpar='mu'); or give custom_family() posterior_epred=."
            )
        return mean

    def _checked(self, found: Summary, wanted: str, argument: str = "") -> Summary:
        if (is_off := ~(np.abs(found.mass - 1) < 10 * TOLERANCE)).any():
            raise BrmspyError(
                f"The {wanted} of the {self.name} family cannot be computed from its density, which comes to "
                f"{found.mass[is_off][0]:.4g} in all, and not 1. Give {self.definition.density} every "
                "normalising constant" + f", or give custom_family() {argument}=" * bool(argument) + "."
            )
        return found

    def _from_user(
        self, role: str, p: FamilyParameters, shape: tuple[int, ...], *first: Any
    ) -> FloatArray | None:
        """Their Python function takes what the density does after the response, but for any choice.

        A file only names it, so a loaded fit may lack it.
        """
        function = self.definition.functions.get(f"{role}_{self.name}")
        if function is None or getattr(function, "is_missing", False):
            return None
        arguments = [
            each for each in self.definition.arguments(self.definition.density)[1:] if each.source != "dec"
        ]
        values = [
            np.broadcast_to(p[each.source], shape) if each.value is None else each.value for each in arguments
        ]
        pairs = zip(arguments, values, strict=True)
        result = np.asarray(
            function(*first, *(x.astype(np.int64) if each.is_whole else x for each, x in pairs)), float
        )
        if result.shape != shape:
            raise BrmspyError(
                f"{role} of the {self.name} family must give one value for each element of its arguments, "
                f"which have the shape {shape}, but gave the shape {result.shape}."
            )
        return result


def _dpar(name: str, link: str, lb: float | None, ub: Any) -> Dpar:
    """As in brms, it has the default priors of a built-in parameter of its name, if they suit it."""
    lower = LINKS[link].lower if lb is None else float(lb)
    upper = LINKS[link].upper if ub in (None, LEAST_RESPONSE) else float(ub)
    if name == "mu":
        return Dpar(name, (link,), lower, upper)
    known = (each for record in DISTRIBUTIONS.values() for each in record.dpars if each.name == name)
    like = next((each for each in known if lower >= min(each.lower, 0) and upper <= each.upper), None)
    if like is None or name == "ndt":
        return Dpar(name, (link,), lower, upper, "", "")
    intercept = like.default_intercept_prior if link == like.links[0] else ""
    return Dpar(name, (link,), lower, upper, like.default_prior, intercept)


@dataclass(frozen=True, repr=False, kw_only=True)
class CustomFamily(Family):
    """`custom_family` makes one."""

    distribution: Custom
    links: tuple[str, ...] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "links", tuple(dpar.links[0] for dpar in self.distribution.dpars))

    def __repr__(self) -> str:
        own = self.distribution.definition
        fields = (f"{name}={list(getattr(own, name))!r}" for name in ("dpars", "links", "lb", "ub", "vars"))
        data = [f"data={dict(own.data)!r}"] * bool(own.data)
        given = [repr(own.name), *fields, f"type={own.type!r}", f"code={own.code!r}", *data]
        return f"custom_family({', '.join(given)})"

    def symbol(self, dpar: str) -> str:
        """The user's names might be those of the program's own variables."""
        return f"own_{dpar}"

    def check(self, observations: Observations, label: str) -> None:
        own = self.distribution.definition
        for name in own.known:
            term = name.rstrip("0123456789")
            columns = getattr(observations, term, None) if term in ("vint", "vreal") else np.zeros((0, 0))
            if columns is None or columns.shape[1] < int(name.removeprefix(term) or 0):
                raise BrmspyError(
                    f"vars of the {own.name} family has {name}, but {label!r} has no such term. Write "
                    f"'{label} | {term}(a, b) ~ ...', where a is {term}1 and b is {term}2."
                )
            if term == "dec" and observations.decisions is None and not np.isnan(observations.y).all():
                raise BrmspyError(
                    f"vars of the {own.name} family has dec. Write '{label} | dec(choice) ~ ...'."
                )
        super().check(observations, label)

    def start(self, observations: Observations) -> dict[str, float]:
        known = _STARTS.setdefault(observations, {})
        if self not in known:
            known[self] = _search_start(self, observations)
        return known[self]


_STARTS: WeakKeyDictionary[Observations, dict[Family, dict[str, float]]] = WeakKeyDictionary()


@quietly
def _search_start(family: CustomFamily, observations: Observations) -> dict[str, float]:
    """Nothing says what its parameters mean, so: the best of some guesses, and of ever nearer tries."""
    ranked = np.argsort(observations.y)
    some = map_arrays(
        itemgetter(ranked[np.linspace(0, len(ranked) - 1, START_ROWS).astype(int)]), observations
    )
    some, names = replace(some, weights=None), [dpar.name for dpar in family.dpars]
    lower, upper = np.transpose([family.bounds(name, observations) for name in names])
    y, rng = observations.y, np.random.default_rng(0)
    centre, spread = centre_and_spread(y)
    guesses = np.array(
        [0.1, 0.5, 1.5, 5, centre, spread, y.min() / 2, 2 * y.max(), *centre_and_spread(np.log(y))]
    )

    def heights(points: FloatArray) -> FloatArray:
        is_inside = ((lower < points) & (points < upper)).all(axis=1)
        found = np.full(len(points), -np.inf)
        if is_inside.any():
            values = DparValues({}, dict(zip(names, points[is_inside].T[..., None], strict=True)))
            found[is_inside] = np.fmax(log_likelihood(family, some, values).sum(axis=1), -np.inf)
        return np.where(found < np.inf, found, -np.inf)

    pools = [_within(guesses, *ends) for ends in zip(lower, upper, strict=True)]
    points = np.column_stack([rng.choice(pool, 4 * START_TRIES) for pool in pools])
    best = points[(found := heights(points)).argmax()]
    _check_functions(family, some, dict(zip(names, best, strict=True)), found.max())
    for reach in np.geomspace(1, 0.2, START_ROUNDS):
        room = np.minimum(np.minimum(best - lower, upper - best), np.abs(best) + 0.1 * spread)
        moves = rng.standard_normal((START_TRIES, len(names))) * 10 ** rng.uniform(
            -1.5, 0, (START_TRIES, len(names))
        )
        points = np.vstack([best, best + reach * room * moves])
        best = points[heights(points).argmax()]
    # The move of mu, on the scale of its link, that costs each row about half a unit of log density.
    link, moves = family.link(), np.geomspace(1e-4, 1e2, 25) * (abs(family.link().apply(best[0])) or 1)
    shifted = np.tile(best, (len(moves), 1))
    shifted[:, 0] = link.inverse(link.apply(best[0]) + moves)
    scale = moves[np.count_nonzero(heights(best[None]) - heights(shifted) < START_ROWS / 2) - 1]
    return dict(zip(names, best.tolist(), strict=True)) | {_SCALE: float(scale)}


def _within(guesses: FloatArray, lower: float, upper: float) -> FloatArray:
    ends = [lower + 1, upper - 1, (lower + upper) / 2]
    return np.array([each for each in (*guesses, *ends) if lower < each < upper])


def _check_functions(
    family: CustomFamily, some: Observations, start: dict[str, float], height: float
) -> None:
    record, values = family.distribution, DparValues({}, {name: np.full(1, x) for name, x in start.items()})
    own, arrays = (
        record.definition,
        record.values_for(record.definition.density, bind_parameters(family, some, values)),
    )
    if not np.isfinite(height):
        terms = record.engine(own, own.density, some.y, *arrays, strict=True)
        example = f", such as {some.y[np.isfinite(terms).argmin()]:g}," * (not np.isfinite(terms).all())
        raise BrmspyError(
            f"The {own.name} family gives some responses{example} no finite log density, at any of the "
            f"values that were tried for {', '.join(start)}. Check the code, the data, and the bounds in lb "
            "and ub."
        )
    if own.arguments(own.density)[0].type not in ("real", "int"):
        together, apart = (
            record.engine(own, own.density, some.y, *arrays, whole=x).sum() for x in (True, False)
        )
        if not np.isclose(together, apart, rtol=1e-8):
            raise BrmspyError(
                f"{own.density} gives all the rows together another log density than the sum of each row's "
                "own. Criteria and predictions need independent rows, so make it a sum over them."
            )


def definitions_of(families: Sequence[Family]) -> list[Definition]:
    """Of the custom ones, components included."""
    records = (each.owner(dpar.name)[0].distribution for each in families for dpar in each.dpars)
    return list(dict.fromkeys(record.definition for record in records if isinstance(record, Custom)))


def redefined(family: Family, change: Callable[[Definition], Definition]) -> Family:
    return family.varied(
        lambda each: Custom(change(each.definition), each.engine) if isinstance(each, Custom) else each
    )
