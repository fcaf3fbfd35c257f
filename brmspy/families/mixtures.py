"""Finite mixtures: each row, or each level of a factor, comes from one of several families.

A component is evaluated as the family that it is, with the response's own terms. So each is truncated on its
own, as in brms, and `theta` holds the components' shares of the values that can be observed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from numbers import Integral
from typing import Any

import numpy as np
from numpy.random import Generator

from brmspy.arrays import FloatArray, IntArray
from brmspy.design.encoded import Observations
from brmspy.errors import BrmspyError
from brmspy.families.catalogue.circular import mean_vector
from brmspy.families.censoring import is_truncated
from brmspy.families.constructors import resolve_family
from brmspy.families.distribution import Distribution
from brmspy.families.evaluate import (
    bind_parameters,
    expected_value,
    log_likelihood,
    quietly,
    response_variance,
    simulate,
    weigh,
)
from brmspy.families.family import Family
from brmspy.families.links import Link
from brmspy.families.parameters import Dpar, DparValues

SHARE_PRIOR = "logistic(0, 1)"
LOT = "lot"
"""Among the values of a mixture by group: a number from 0 to 1 that picks each row's component."""
_NO_ICC = (
    "Each component of a mixture has its own group and residual variances, so there is no one ICC. For the "
    "share of the variance that the groups explain, compare bayes_R2() with bayes_R2(re_formula='NA')."
)


class _Combined(Distribution):
    """What the components have in common, and their parameters under numbered names."""

    name = "mixture"

    def __init__(self, components: Sequence[Family]) -> None:
        records = [each.distribution for each in components]
        numbered = list(enumerate(components, start=1))
        self.dpars = (
            *(replace(dpar, name=f"{dpar.name}{k}") for k, each in numbered for dpar in each.dpars),
            *(
                Dpar(f"theta{k}", ("identity",), default_prior=SHARE_PRIOR, is_optional=True)
                for k, _ in numbered
            ),
        )
        self.kind = records[0].kind
        self.support = min(
            (each.support for each in records), key=lambda s: (s.lower, -s.upper, not s.closed)
        )
        self.terms = tuple(term for term in records[0].terms if all(term in each.terms for each in records))
        self.models_log = any(each.models_log for each in records)
        self.is_circular = records[0].is_circular
        self.point_masses = tuple({value for each in records for value in each.point_masses})
        self.meaningless = (*(reason for each in records for reason in each.meaningless), ("icc", _NO_ICC))
        self.mu_is_mean = False
        self.has_heavy_tails = any(each.has_heavy_tails for each in records)


@dataclass(frozen=True, repr=False, kw_only=True)
class Mixture(Family):
    """`mixture` makes one, and checks it."""

    components: tuple[Family, ...]
    order: str
    """`mu` if the components' intercepts ascend, or `none`."""
    gr: str | None = None
    """The factor whose levels, and not the rows, each come from one component."""
    distribution: Distribution = field(init=False, compare=False)
    links: tuple[str, ...] = field(init=False, compare=False)

    def __post_init__(self) -> None:
        links = [link for each in self.components for link in each.links] + ["identity"] * len(
            self.components
        )
        object.__setattr__(self, "distribution", _Combined(self.components))
        object.__setattr__(self, "links", tuple(links))

    def __repr__(self) -> str:
        by_group = f", gr={self.gr!r}" if self.gr else ""
        listed = ", ".join(f"bp.{each!r}" for each in self.components)
        return f"mixture({listed}, order={self.order!r}{by_group})"

    @property
    def name(self) -> str:
        return f"mixture({', '.join(each.name for each in self.components)})"

    @property
    def means(self) -> list[str]:
        return [f"mu{k + 1}" for k in range(len(self.components))]

    @property
    def shares(self) -> list[str]:
        return [f"theta{k + 1}" for k in range(len(self.components))]

    @cached_property
    def places(self) -> dict[str, tuple[int, str]]:
        """By parameter of a component: that one's position, and its own name for the parameter."""
        return {
            f"{dpar.name}{k + 1}": (k, dpar.name)
            for k, each in enumerate(self.components)
            for dpar in each.dpars
        }

    def owner(self, dpar: str) -> tuple[Family, str]:
        if dpar not in self.places:
            return self, dpar
        position, name = self.places[dpar]
        return self.components[position], name

    def link(self, dpar: str = "mu") -> Link:
        """The main formula is the first component's, among others'."""
        return super().link("mu1" if dpar == "mu" else dpar)

    def symbol(self, dpar: str) -> str:
        family, name = self.owner(dpar)
        return dpar if family is self else family.symbol(name) + dpar.removeprefix(name)

    def varied(self, change: Callable[[Distribution], Distribution]) -> Mixture:
        return replace(self, components=tuple(each.varied(change) for each in self.components))

    def bounds(self, dpar: str, observations: Observations) -> tuple[float, float]:
        family, name = self.owner(dpar)
        return (-np.inf, np.inf) if family is self else family.bounds(name, observations)

    def check(self, observations: Observations, label: str) -> None:
        if observations.se is not None:
            raise BrmspyError(f"The mixture of {label!r} does not take se(). Remove it, or use one family.")
        if self.distribution.is_circular and is_truncated(observations):
            raise BrmspyError(f"The mixture of the angles {label!r} does not take trunc(). Remove it.")
        masses = set() if self.is_discrete else set(self.distribution.point_masses) & set(observations.y)
        for each in self.components:
            each.check(observations, label)
            if lacking := masses - set(each.distribution.point_masses):
                raise BrmspyError(
                    f"One component gives {label} = {min(lacking):g} a probability, and {each.name} a "
                    "density, which cannot be added. Use components that all have a mass there."
                )

    def start(self, observations: Observations) -> dict[str, float]:
        """Every component as if it were the only one."""
        starts = [each.start(observations) for each in self.components]
        return {dpar: starts[k][name] for dpar, (k, name) in self.places.items()} | dict.fromkeys(
            self.shares, 0.0
        )

    def own(self, position: int, by_dpar: Mapping[str, Any]) -> dict[str, Any]:
        """One component's entries, under its own names."""
        return {
            name: by_dpar[dpar]
            for dpar, (k, name) in self.places.items()
            if k == position and dpar in by_dpar
        }

    def each(
        self, function: Callable[..., Any], observations: Observations, values: DparValues
    ) -> Iterator[Any]:
        """One of the families' functions, of each component."""
        for k, component in enumerate(self.components):
            own = replace(
                values, predicted=self.own(k, values.predicted), scalars=self.own(k, values.scalars)
            )
            yield function(component, observations, own)

    @quietly
    def log_shares(self, values: DparValues) -> FloatArray:
        """(components, ..., rows or 1). Predictors are log odds against the one share that has none."""
        given = [
            np.log(values.scalars[name]) if name in values.scalars else values.predicted.get(name, 0.0)
            for name in self.shares
        ]
        logs = np.stack(np.broadcast_arrays(*given))
        logs = logs - log_total(logs)
        if LOT not in values.scalars:
            return logs
        chosen = pick(logs, values.scalars[LOT])
        return np.log(np.equal.outer(np.arange(len(logs)), chosen).astype(float))

    def share(self, name: str, values: DparValues) -> FloatArray:
        """Of the population, whatever the component of a row's own level."""
        scalars = {key: value for key, value in values.scalars.items() if key != LOT}
        return np.exp(self.log_shares(replace(values, scalars=scalars))[self.shares.index(name)])

    def log_densities(self, observations: Observations, values: DparValues) -> FloatArray:
        """(components, ..., rows), without the weights."""
        unweighted = replace(observations, weights=None)
        return np.stack(np.broadcast_arrays(*self.each(log_likelihood, unweighted, values)))

    def log_joint(self, observations: Observations, values: DparValues) -> FloatArray:
        """log(theta_k f_k(y)), as (components, ..., rows)."""
        pairs = zip(self.log_shares(values), self.log_densities(observations, values), strict=True)
        return np.stack([share + density for share, density in pairs])

    def average(self, parts: Sequence[FloatArray], values: DparValues) -> FloatArray:
        """A component with no share adds nothing, even where it is infinite."""
        pairs = zip(np.exp(self.log_shares(values)), parts, strict=True)
        return np.asarray(sum(np.where(share > 0, share * part, 0) for share, part in pairs))


def log_total(logs: FloatArray) -> FloatArray:
    """Over the components, on the first axis."""
    return np.asarray(reduce(np.logaddexp, logs))


def pick(log_shares: FloatArray, lots: FloatArray) -> IntArray:
    """The component in whose stretch of the unit interval each lot falls."""
    return np.asarray(sum(lots >= reached for reached in np.exp(log_shares[:-1]).cumsum(axis=0)))


@log_likelihood.register
@quietly
def _log_likelihood(family: Mixture, observations: Observations, values: DparValues) -> FloatArray:
    return weigh(log_total(family.log_joint(observations, values)), observations)


@expected_value.register
@quietly
def _expected_value(family: Mixture, observations: Observations, values: DparValues) -> FloatArray:
    if family.distribution.is_circular:
        vectors = [mean_vector(p) for p in family.each(bind_parameters, observations, values)]
        return np.angle(family.average(vectors, values))
    return family.average([*family.each(expected_value, observations, values)], values)


@response_variance.register
@quietly
def _response_variance(family: Mixture, observations: Observations, values: DparValues) -> FloatArray | None:
    """Within the components, and between them."""
    variances = [*family.each(response_variance, observations, values)]
    if any(each is None for each in variances):
        return None
    means = [*family.each(expected_value, observations, values)]
    centre = family.average(means, values)
    return family.average(
        [v + (mean - centre) ** 2 for v, mean in zip(variances, means, strict=True)], values
    )


@simulate.register
def _simulate(family: Mixture, observations: Observations, values: DparValues, rng: Generator) -> FloatArray:
    log_shares = family.log_shares(values)
    arrays = (log_shares[0], observations.y, *values.predicted.values(), *values.scalars.values())
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    # Every entry gets a draw of its own, also where only the shares vary.
    full = replace(
        values, predicted={name: np.broadcast_to(x, shape) for name, x in values.predicted.items()}
    )
    parts = np.stack([*family.each(partial(simulate, rng=rng), observations, full)])
    return np.take_along_axis(parts, pick(log_shares, rng.random(shape))[None], axis=0)[0]


def mixture(
    *families: Any, nmix: int | Sequence[int] = 1, order: str | bool | None = None, gr: str | None = None
) -> Mixture:
    """Make a finite mixture of families.

    Each component's parameters get its number, as `mu1` and `sigma2` do. Every `mu` has the main formula,
    unless `bf` gives it another. The shares are `theta1`, `theta2` and so on: to predict them, give a formula
    to all but one.

    Args:
        *families: The components, each as for `family=`. All are continuous, or all are of counts.
        nmix: How many times to repeat them: one number for all, or one for each.
        order: `"mu"` makes the components' intercepts ascend, and `"none"` leaves them free. By default
            they ascend if the components are of one family.
        gr: A grouping column, such as the participant. All the rows of one of its levels then come from the
            same component.

    Returns:
        A family for `family=`.

    Examples:
        >>> bp.mixture("lognormal", "lognormal")
        >>> bp.mixture("gaussian", nmix=3, gr="Subject")
    """
    counts: Any = np.atleast_1d(np.array(nmix, dtype=object)).tolist()
    if len(counts) not in (1, len(families)) or not all(
        isinstance(n, Integral) and int(n) > 0 for n in counts
    ):
        raise BrmspyError(f"nmix must be a whole number above 0, or one for each family, not {nmix!r}.")
    repeats = zip(families, np.broadcast_to(counts, len(families)), strict=True)
    components = tuple(each for family, count in repeats for each in [resolve_family(family)] * count)
    _check_components(components)
    if order is None:
        order = len({each.name for each in components}) == 1
    order = ("mu" if order else "none") if isinstance(order, bool) else order
    if order not in ("mu", "none"):
        raise BrmspyError(f'order must be "mu" or "none", not {order!r}.')
    if gr is not None and not (isinstance(gr, str) and gr.strip()):
        raise BrmspyError(f"gr must name a column, as in gr='subj', not {gr!r:.80}.")
    return Mixture(components=components, order=order, gr=gr)


def _check_components(components: Sequence[Family]) -> None:
    if len(components) < 2:
        raise BrmspyError('A mixture needs two or more components, as in mixture("gaussian", "gaussian").')
    first = components[0]
    for each in components:
        if isinstance(each, Mixture):
            raise BrmspyError("A mixture cannot be a component. List all the families in one mixture().")
        if each.kind not in ("real", "count", "binary"):
            raise BrmspyError(
                f"The {each.name} family cannot be a component of a mixture, which takes families of numbers."
            )
        if "bhaz" in each.distribution.terms:
            raise BrmspyError(f"The {each.name} family cannot be a component of a mixture.")
        if (each.kind, each.distribution.is_circular) != (first.kind, first.distribution.is_circular):
            raise BrmspyError(
                f"{first.name} and {each.name} cannot be mixed, since they are of different kinds of "
                "response. All must be continuous, of counts, bernoulli or von_mises."
            )
        if any(dpar.name == "theta" or dpar.name[-1].isdigit() for dpar in each.dpars):
            raise BrmspyError(
                f"A mixture numbers its components' parameters and calls their shares theta. So rename any "
                f"parameter of {each.name} that is called theta, or that ends in a digit."
            )
