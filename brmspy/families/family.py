"""A family as a model uses it: a distribution, a link for each parameter, and the responses that suit it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from brmspy.arrays import BoolArray, FloatArray
from brmspy.design.encoded import Observations, ResponseKind, is_category_specific
from brmspy.display import counted
from brmspy.errors import BrmspyError, did_you_mean
from brmspy.families.catalogue import (
    categories,
    circular,
    compositions,
    counts,
    diffusion,
    inflated,
    ordinal,
    positive,
    proportions,
    real,
    survival,
)
from brmspy.families.censoring import (
    Interval,
    censored_rows,
    censoring_interval,
    is_truncated,
    support_end,
    truncation_interval,
)
from brmspy.families.distribution import Distribution
from brmspy.families.links import LINKS, Link
from brmspy.families.parameters import Dpar

DISTRIBUTIONS: dict[str, Distribution] = {
    record.name: record()
    for module in (
        real,
        positive,
        proportions,
        counts,
        inflated,
        circular,
        diffusion,
        survival,
        ordinal,
        categories,
        compositions,
    )
    for record in vars(module).values()
    if isinstance(record, type) and issubclass(record, Distribution) and "name" in vars(record)
}


@dataclass(frozen=True, repr=False)
class Family:
    """`brmsfamily` makes one, and checks it."""

    distribution: Distribution
    links: tuple[str, ...]
    """One for each of `dpars`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "links", tuple(self.links))

    def __repr__(self) -> str:
        chosen = [f"link={self.links[0]!r}"] + [
            f"link_{dpar.name}={link!r}"
            for dpar, link in zip(self.dpars[1:], self.links[1:], strict=True)
            if link != dpar.links[0]
        ]
        chosen += [f"{name}={value!r}" for name, value in self.distribution.chosen_options.items()]
        return f"{self.name}({', '.join(chosen)})"

    @property
    def name(self) -> str:
        return self.distribution.name

    @property
    def kind(self) -> ResponseKind:
        return self.distribution.kind

    @property
    def is_discrete(self) -> bool:
        return self.kind != "real" and self.distribution.columns != "shares"

    @property
    def noise(self) -> str | None:
        """The parameter that is a residual SD on the scale of mu's linear predictor."""
        return self.distribution.noise if self.links[0] == "identity" else None

    @property
    def normal_scale(self) -> Callable[[FloatArray], FloatArray] | None:
        """The transform of y that is normal around mu with SD sigma, if there is one."""
        return self.distribution.normal_scale

    @property
    def allows_rescor(self) -> bool:
        return self.distribution.allows_rescor

    @property
    def dpars(self) -> tuple[Dpar, ...]:
        """With an identity link, an intercept has the prior that the parameter itself would have."""
        return tuple(
            replace(dpar, default_intercept_prior=dpar.default_prior) if link == "identity" else dpar
            for dpar, link in zip(self.distribution.dpars, self.links, strict=True)
        )

    def owner(self, dpar: str) -> tuple[Family, str]:
        """The family that a parameter belongs to, and its name there. In a mixture that is a component."""
        stems = self.distribution.by_category[1:]
        return self, next((stem for stem in stems if dpar.startswith(stem)), dpar)

    def named_dpars(self, observations: Observations) -> list[Dpar]:
        """`dpars`, with one for each category in place of any but mu that the categories have apart."""
        own = self.distribution
        if not isinstance(own, categories.Categorical):
            return list(self.dpars)
        names = {stem: own.names(stem, observations.categories) for stem in own.by_category[1:]}
        return [replace(dpar, name=name) for dpar in self.dpars for name in names.get(dpar.name, [dpar.name])]

    def symbol(self, dpar: str) -> str:
        """A parameter's name in a Stan program."""
        return dpar

    def varied(self, change: Callable[[Distribution], Distribution]) -> Family:
        return replace(self, distribution=change(self.distribution))

    def _position(self, dpar: str) -> int:
        names = [known.name for known in self.distribution.dpars]
        if is_category_specific(dpar):
            return 0
        dpar = next((stem for stem in self.distribution.by_category if dpar.startswith(stem)), dpar)
        if dpar not in names:
            raise BrmspyError(
                f"The {self.name} family has no parameter {dpar!r}; it has {', '.join(names)}."
                + did_you_mean(dpar, names)
            )
        return names.index(dpar)

    def link(self, dpar: str = "mu") -> Link:
        if is_category_specific(dpar):
            return LINKS["identity"]
        name = self.links[self._position(dpar)]
        return LINKS[
            "identity" if self.kind == "categorical" and dpar.startswith("mu") and dpar != "mu" else name
        ]

    def link_name(self, dpar: str) -> str:
        """As brms gives it: categories' predictors have one link between them."""
        return self.links[0] if self.kind == "categorical" and dpar.startswith("mu") else self.link(dpar).name

    def bounds(self, dpar: str, observations: Observations) -> tuple[float, float]:
        record = self.distribution.dpars[self._position(dpar)]
        return float(record.lower), float(self.distribution.upper_bound(record, observations))

    def check(self, observations: Observations, label: str) -> None:
        """Raise unless the response, called `label`, and its terms suit this family."""
        check_observations(self.distribution, observations, label)

    def start(self, observations: Observations) -> dict[str, float]:
        """A natural-scale value of each parameter, which its link can reach and the data allow."""
        values = self.distribution.start(observations)
        if self.kind in ("ordinal", "categorical"):
            values["mu"] = float(self.link("mu").inverse(0.0))
        return {
            dpar.name: _within(self.link(dpar.name), values[self.owner(dpar.name)[1]])
            for dpar in self.named_dpars(observations)
        }


def _within(link: Link, value: float) -> float:
    if link.lower < value < link.upper and (value != 0 or link.name != "inverse"):
        return value
    return float(link.inverse(0.5))


def check_observations(distribution: Distribution, observations: Observations, label: str) -> None:
    _check_terms(distribution, observations, label)
    if not distribution.columns:  # Those were checked as they were read, where the rows have names.
        _check_support(distribution, observations, label)
    if is_truncated(observations):
        _check_bounds(distribution, observations, label)
    if observations.censoring is not None:
        _check_censoring(distribution, observations, label)


def _check_terms(distribution: Distribution, observations: Observations, label: str) -> None:
    used = {
        "trials": observations.trials is not None,
        "weights": observations.weights is not None,
        "se": observations.se is not None,
        "cens": observations.censoring is not None,
        "trunc": is_truncated(observations),
        "thres": bool(observations.category_counts),
        "rate": observations.exposure is not None,
        "bhaz": bool(observations.knots),
        "dec": observations.decisions is not None,
        "vint": observations.vint is not None,
        "vreal": observations.vreal is not None,
    }
    for term in used:
        if used[term] and term not in distribution.terms:
            allowed = ", ".join(f"{name}()" for name in distribution.terms)
            advice = "use family='binomial'" if term == "trials" else "choose another family"
            raise BrmspyError(
                f"The {distribution.name} family of {label!r} does not take {term}(); it takes {allowed}. "
                f"Remove the term, or {advice}."
            )
    if distribution.name == "wiener" and not used["dec"] and not np.isnan(observations.y).all():
        raise BrmspyError(
            f"The wiener family needs each trial's choice: write '{label} | dec(choice) ~ ...', where "
            "choice is 1, True or 'upper' for one boundary, and 0, False or 'lower' for the other."
        )
    if "trials" in distribution.terms and not used["trials"]:
        raise BrmspyError(
            f"The {distribution.name} family needs the number of trials: write '{label} | trials(n) ~ ...', "
            "where n is a column or a number. For one yes-or-no outcome a row, use family='bernoulli'."
        )


def _refuse(wrong: Any, observations: Observations, problem: str, advice: str) -> None:
    """A response that was not supplied, as in new data, is never wrong."""
    values = observations.y[wrong & ~np.isnan(observations.y)]
    if values.size:
        examples = ", ".join(f"{value:.10g}" for value in np.unique(values)[:3])
        raise BrmspyError(
            f"{problem} in {counted(values.size, 'row')} (such as {examples}). {advice}".strip()
        )


def _check_support(distribution: Distribution, observations: Observations, label: str) -> None:
    y, support = observations.y, distribution.support
    possible = support.contains(y) | (censored_rows(observations) & (y == support.lower))
    if distribution.kind != "real":
        possible &= y == np.floor(y)
    problem = f"For the {distribution.name} family, {label!r} must be {support.description}, but it is not"
    _refuse(~possible, observations, problem, support.advice)
    if observations.trials is not None:
        advice = "trials() takes the total of successes and failures."
        _refuse(y > observations.trials, observations, f"{label!r} exceeds its number of trials", advice)


def _check_bounds(distribution: Distribution, observations: Observations, label: str) -> None:
    if _is_empty(distribution, observations, truncation_interval(distribution, observations)).any():
        raise BrmspyError(f"The bounds of {label!r} leave no room for any value. Widen them in trunc().")


def _is_empty(distribution: Distribution, observations: Observations, interval: Interval) -> BoolArray:
    lower, upper = interval
    is_below_support = (upper <= distribution.support.lower) & ~distribution.support.contains(upper)
    return is_below_support | (lower >= np.minimum(upper, support_end(distribution, observations)))


def _check_censoring(distribution: Distribution, observations: Observations, label: str) -> None:
    empty = _is_empty(distribution, observations, censoring_interval(distribution, observations))
    _refuse(
        censored_rows(observations) & empty,
        observations,
        f"The censoring of {label!r} leaves no possible value",
        "A right-censored value is above the one given, a left-censored one is at most that, and an interval "
        "runs from above it up to its end. Correct those rows' codes in cens().",
    )
