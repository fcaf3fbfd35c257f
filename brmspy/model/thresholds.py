"""An ordinal response's thresholds: their priors, names and spacing, and the predictors that `cs()` adds.

Thresholds are listed group by group. Their parameters are the thresholds themselves; or, if equidistant,
each group's first threshold and `delta`; or, if they sum to zero, values whose mean is yet to be taken off.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
from scipy.linalg import block_diag

from brmspy.arrays import FloatArray
from brmspy.design.encoded import Observations, PredictorDesign, specific_dpar
from brmspy.errors import BrmspyError
from brmspy.families import Family
from brmspy.families.catalogue.ordinal import Ordinal
from brmspy.model.model import Model, Predictor
from brmspy.model.names import level_names, owner_of, predictor_tag, response_suffix, threshold_key
from brmspy.parameters.declarations import Arrays, Centring, Ordered, Scalars
from brmspy.parameters.naming import BCS, DELTA, B, Entry, Owner, Quantity
from brmspy.priors.matching import POSITIVE, UNBOUNDED
from brmspy.priors.scope import Parameter, Scope

CENTRING_NOTE = (
    "A prior of class Intercept applies to the thresholds with every predictor at its mean, not at zero. "
    "For a prior at zero, use bf(formula, center=False)."
)


@dataclass(frozen=True, eq=False)
class Thresholds:
    """Of one response, whatever their values."""

    distribution: Ordinal
    observations: Observations
    key: str = ""
    delta_key: str = ""

    @classmethod
    def of(cls, model: Model, position: int) -> Thresholds | None:
        response = model.responses[position]
        if not isinstance(distribution := response.family.distribution, Ordinal):
            return None
        keys = threshold_key(model, position), f"delta{response_suffix(model, position)}"
        return cls(distribution, response.observations, *keys)

    @cached_property
    def counts(self) -> tuple[int, ...]:
        return self.distribution.threshold_counts(self.observations)

    @property
    def is_equidistant(self) -> bool:
        return self.distribution.threshold == "equidistant"

    @property
    def sums_to_zero(self) -> bool:
        return self.distribution.threshold == "sum_to_zero"

    @property
    def n_parameters(self) -> tuple[int, ...]:
        """Of each group, without `delta`."""
        return (1,) * len(self.counts) if self.is_equidistant else self.counts

    @property
    def runs(self) -> tuple[int, ...]:
        """The lengths of the stretches of parameters that ascend."""
        return self.n_parameters if self.distribution.is_ordered else (1,) * sum(self.n_parameters)

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.key, self.delta_key) if self.is_equidistant else (self.key,)

    @cached_property
    def spacing(self) -> FloatArray | None:
        """Thresholds x the parameters of `keys`. None where those are the same."""
        if self.sums_to_zero:
            return np.asarray(block_diag(*(np.eye(count) - 1 / count for count in self.counts)))
        if not self.is_equidistant:
            return None
        parts = (np.ones, np.arange)
        return np.hstack([block_diag(*(part(count)[:, None] for count in self.counts)) for part in parts])

    def values(self, draws: Arrays) -> FloatArray:
        """(..., thresholds)."""
        if self.spacing is None:
            return draws[self.key]
        return np.concatenate([draws[key] for key in self.keys], axis=-1) @ self.spacing.T

    def first_guess(self, family: Family, offset: float) -> dict[str, FloatArray]:
        rough = self.distribution.start_thresholds(self.observations, family.link()) + offset
        if not self.is_equidistant:
            return {self.key: rough}
        groups = np.split(rough, np.cumsum(self.counts)[:-1])
        steps = [np.diff(each).mean() if len(each) > 1 else 1.0 for each in groups]
        return {self.key: np.array([each[0] for each in groups]), self.delta_key: np.array(steps)}

    def indices(self, counts: Sequence[int]) -> list[tuple[str, str]]:
        """How brms ends each name: `[no,2]` after `b_Intercept`, `_1[2]` after the centred `Intercept`."""
        labels = level_names(self.observations.threshold_labels)
        return [
            (f"[{labels[group]},{k}]", f"_{group + 1}[{k}]") if labels else (f"[{k}]", f"[{k}]")
            for group, count in enumerate(counts)
            for k in range(1, count + 1)
        ]


def allows_centring(family: Family, observations: Observations) -> bool:
    """As in brms, the priors of thresholds by group, or that sum to zero, apply with the columns at zero."""
    is_pinned = family.distribution.chosen_options.get("threshold") == "sum_to_zero"
    return not is_pinned and observations.threshold_group is None


def build_thresholds(
    family: Family, observations: Observations, design: PredictorDesign | None, scope: Scope
) -> tuple[tuple[Parameter, ...], tuple[Parameter, ...]]:
    """The parameters of class `Intercept`, and those of class `delta`."""
    if design is None or not isinstance(family.distribution, Ordinal):
        return (), ()
    own, groups = Thresholds(family.distribution, observations), observations.threshold_labels or ("",)
    default = scope.defaults.intercept("mu", design.offset)
    targets = [
        scope.target("Intercept", "" if own.is_equidistant else str(k + 1), group)
        for group, count in zip(groups, own.n_parameters, strict=True)
        for k in range(count)
    ]
    thresholds = tuple(
        scope.parameter(f"b_{scope.prefix}Intercept{index}", target, default)
        for (index, _), target in zip(own.indices(own.n_parameters), targets, strict=True)
    )
    for threshold in thresholds:
        if np.isfinite([threshold.prior.lower, threshold.prior.upper]).any():
            raise BrmspyError(
                f"The prior of {threshold.name} is bounded or constant. Thresholds need a prior over all "
                "numbers, such as normal(0, 2)."
            )
    if design.centres.any():
        scope.matcher.note(CENTRING_NOTE)
    if not own.is_equidistant:
        return thresholds, ()
    if min(own.counts) < 2:
        raise BrmspyError(
            "Equidistant thresholds need three or more categories, in every group of thres(). "
            "Use threshold='flexible', or give the number of thresholds, as in thres(4, gr = item)."
        )
    limits = POSITIVE if own.distribution.is_ordered else UNBOUNDED
    deltas = tuple(
        scope.parameter(
            f"delta{Owner(scope.prefix).suffix}" + f"_{number}" * bool(group),
            scope.target("delta", group=group),
            limits=limits,
        )
        for number, group in enumerate(groups, start=1)
    )
    return thresholds, deltas


@dataclass(frozen=True, eq=False, kw_only=True)
class ThresholdParameters(Ordered):
    """They are reported as all the thresholds, however few the parameters are."""

    thresholds: Thresholds
    owner: Owner

    def quantities(self, draws: Arrays) -> Iterator[Quantity]:
        own, values = self.thresholds, self.thresholds.values(draws)
        # Thresholds that sum to zero are not centred, and `Intercept` is where their priors apply.
        centred = draws[self.key] if own.sums_to_zero else values + np.asarray(self.shift(draws))[:, :1]
        for entries, columns in zip(_entries(own, own.counts, self.owner), (values, centred), strict=True):
            yield from map(Entry.drawn, entries, columns.T)


def _entries(own: Thresholds, counts: Sequence[int], owner: Owner) -> tuple[list[Entry], list[Entry]]:
    indices = own.indices(counts)
    return [owner.entry(B, f"Intercept{k}") for k, _ in indices], [owner.centred(k) for _, k in indices]


def declare_thresholds(model: Model, position: int) -> Iterator[Scalars]:
    if (own := Thresholds.of(model, position)) is None:
        return
    response = model.responses[position]
    mu, owner = response.predictors["mu"], owner_of(model, response.predictors["mu"])
    entries, centred = _entries(own, own.n_parameters, owner)
    # The linear predictor is subtracted from a threshold, hence the sign.
    weights = -np.outer(model.predictors[mu].design.centres, np.ones(len(entries)))
    meanings = {
        "flexible": "thresholds, at the columns' means",
        "equidistant": "the first threshold, at the columns' means",
        "sum_to_zero": "thresholds, before their mean is taken off",
    }
    yield ThresholdParameters(
        own.key,
        meanings[own.distribution.threshold],
        response.thresholds,
        entries,
        centring=Centring(f"b_{predictor_tag(model, mu)}", weights, centred),
        runs=own.runs,
        thresholds=own,
        owner=owner,
    )
    if deltas := response.deltas:
        named = [Entry(p.name, DELTA, p.name, f"delta{owner.suffix}", resp=owner.resp) for p in deltas]
        yield Scalars(own.delta_key, "the distance between thresholds", deltas, named)


def threshold_columns(model: Model, predictor: Predictor) -> FloatArray:
    """Rows x groups: the intercepts that a predictor's thresholds stand in for, if any."""
    if not model.has_thresholds(predictor):
        return np.zeros((model.n_rows, 0))
    observations = model.responses[predictor.response].observations
    if observations.threshold_group is None:
        return np.ones((model.n_rows, 1))
    return np.eye(len(observations.threshold_labels))[observations.threshold_group]


def specific_designs(
    design: PredictorDesign, family: Family, observations: Observations
) -> dict[str, PredictorDesign]:
    """From the design of what `cs()` holds, a predictor for each threshold, which adds to `mu` there."""
    if observations.threshold_group is not None:
        raise BrmspyError("cs() needs one set of thresholds. Remove it, or the gr of thres().")
    if design.terms or design.offset.any():
        raise BrmspyError("cs() takes plain predictors. Keep offsets, smooths and the like outside it.")
    kept = [k for k, source in enumerate(design.sources) if source.order]
    (count,) = cast(Ordinal, family.distribution).threshold_counts(observations)

    def of_threshold(number: int) -> PredictorDesign:
        return replace(
            design,
            matrix=design.matrix[:, kept],
            coefs=tuple(f"{design.coefs[k]}[{number}]" for k in kept),
            classes=(BCS.name,) * len(kept),
            centres=np.zeros(len(kept)),
            sources=tuple(design.sources[k] for k in kept),
            groups=tuple(
                replace(
                    term, matrix=term.matrix[:, [k]], coefs=(f"{coef}[{number}]",), sources=(term.sources[k],)
                )
                for term in design.groups
                for k, coef in enumerate(term.coefs)
            ),
        )

    return {specific_dpar(k): of_threshold(k + 1) for k in range(count)}
