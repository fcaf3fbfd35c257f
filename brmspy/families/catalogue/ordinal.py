"""Families of ordered categories, in which thresholds stand between each category and the next.

Bürkner and Vuorre (2019) compare the models. With F the inverse link, each is a statement about
F(disc * (threshold - eta)), where disc is usually 1 and eta may differ by threshold.
"""

from typing import NamedTuple

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.design.encoded import Observations, specific_dpar
from brmspy.errors import BrmspyError, did_you_mean
from brmspy.families.catalogue.categories import Categories, codes_of, log_softmax, of_category
from brmspy.families.distribution import share
from brmspy.families.links import CDF_LINKS, POSITIVE_LINKS, Link
from brmspy.families.parameters import Dpar, FamilyParameters, probability
from brmspy.families.special import log1m_exp, log_diff_exp, patch

SPACINGS = ("flexible", "equidistant", "sum_to_zero")
_MU = Dpar("mu", CDF_LINKS)
_DISC = Dpar("disc", POSITIVE_LINKS, 0, np.inf, "lognormal(0, 1)", "normal(0, 1)", is_optional=True)


class Ranks(NamedTuple):
    """Each row's place among the thresholds, which are listed group by group."""

    passed: IntArray
    """How many of its group's thresholds lie below its category; -1 at a hurdle."""
    first: IntArray
    size: IntArray
    """Where its group's thresholds start, and how many they are."""


class Ordinal(Categories):
    dpars: tuple[Dpar, ...] = (_MU, _DISC)
    kind = "ordinal"
    terms = ("weights", "thres")
    options = {"threshold": f"How the thresholds are spaced: one of {', '.join(SPACINGS)}."}

    threshold = "flexible"
    is_ordered = False
    """Whether the thresholds must ascend."""
    has_hurdle = False
    """Whether the first category is outside the scale."""
    sign = 1
    """Of threshold - eta, in the argument of F."""
    event: str
    """Whose probability F gives, in terms of the categories `below` and `above` a threshold."""

    def read_option(self, name: str, value: object) -> object:
        if not isinstance(value, str) or value not in SPACINGS:
            raise BrmspyError(
                f"threshold must be one of {', '.join(SPACINGS)}, not {value!r}."
                + did_you_mean(str(value), SPACINGS)
            )
        return value

    def threshold_counts(self, observations: Observations) -> tuple[int, ...]:
        sizes = observations.category_counts or (len(observations.categories),)
        return tuple(size - 1 - self.has_hurdle for size in sizes)

    def ranks(self, observations: Observations) -> Ranks:
        counts, group = np.array(self.threshold_counts(observations)), observations.threshold_group
        group = np.zeros(len(observations.y), np.int64) if group is None else group
        passed = codes_of(observations.y) - self.has_hurdle
        return Ranks(passed, (counts.cumsum() - counts)[group], counts[group])

    def frequencies(self, observations: Observations) -> list[FloatArray]:
        """For each group, the weight of the rows in each category of its scale."""
        ranks, counts = self.ranks(observations), self.threshold_counts(observations)
        weights = (ranks.passed >= 0) * (1.0 if observations.weights is None else observations.weights)
        return [
            np.bincount(ranks.passed.clip(0), weights * (ranks.first == end - count), max(counts) + 1)[
                : count + 1
            ].astype(float)
            for count, end in zip(counts, np.cumsum(counts), strict=True)
        ]

    def start_thresholds(self, observations: Observations, link: Link) -> FloatArray:
        """Those that give the observed frequencies where the predictor is zero."""
        shares = [self.shares(each + 0.5) for each in self.frequencies(observations)]
        return self.sign * link.apply(np.concatenate(shares))

    def shares(self, frequencies: FloatArray) -> FloatArray:
        """How often each threshold's `event` happened."""
        raise NotImplementedError

    def edges(self, p: FamilyParameters) -> FloatArray:
        """disc * (threshold - eta), which is infinite past a group's last threshold.

        The thresholds are on the first axis, so that every step runs over long stretches of memory.
        """
        ranks, disc = self.ranks(p.observations), p["disc"] if "disc" in p.values else 1.0
        counts, found = self.threshold_counts(p.observations), []
        for k in range(max(counts)):
            if len(counts) == 1:
                threshold = p.thresholds[..., [k]]
            else:
                own = p.thresholds.take(ranks.first + k, axis=-1, mode="clip")
                threshold = np.where(k < ranks.size, own, np.inf)
            found.append(disc * (threshold - p.values["mu"] - p.values.get(specific_dpar(k), 0.0)))
        return np.stack(found)


class Cumulative(Ordinal):
    """P(y <= k) = F(disc * (thresholds[k] - eta))."""

    name = "cumulative"
    is_ordered = True
    event = "Y <= {below}"

    def shares(self, frequencies: FloatArray) -> FloatArray:
        return np.cumsum(frequencies)[:-1] / frequencies.sum()

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        ranks, link = self.ranks(p.observations), p.links["mu"]
        passed = (codes_of(y) - self.has_hurdle).clip(0)
        if specific_dpar(0) in p.values:
            edges = self.edges(p)
            far = np.full(edges[:1].shape, np.inf)
            start, end = (of_category(each, passed) for each in (np.r_[-far, edges], np.r_[edges, far]))
            return np.where(_is_crossed(edges), -np.inf, _log_mass(link, start, end))
        padded = np.concatenate([p.thresholds, np.full((*p.thresholds.shape[:-1], 2), [-np.inf, np.inf])], -1)
        below = np.where(passed > 0, ranks.first + passed - 1, -2)
        above = np.where(passed < ranks.size, ranks.first + passed, -1)
        start, end = padded[..., below] - p.values["mu"], padded[..., above] - p.values["mu"]
        if "disc" in p.values:
            return _log_mass(link, p["disc"] * start, p["disc"] * end)
        if link.name != "logit":
            return _log_mass(link, start, end)
        # F(end) - F(start) = F(end) F(-start) (1 - exp(start - end)), and the last factor is free of eta.
        gaps = np.concatenate([log1m_exp(-np.diff(p.thresholds)), np.zeros_like(padded[..., :1])], axis=-1)
        is_inner = (below >= 0) & (above >= 0)
        return link.log_inverse(end) + link.log1m_inverse(start) + gaps[..., np.where(is_inner, below, -1)]

    def mean(self, p: FamilyParameters) -> FloatArray:
        link, edges = p.links["mu"], self.edges(p)
        if specific_dpar(0) in p.values and _is_crossed(edges).any():
            raise BrmspyError(
                "For some of these rows, the effects in cs() make the thresholds cross, which would give a "
                "category a negative probability. Stay nearer the fitted data, or use sratio, cratio or acat."
            )
        below = link.inverse(edges)
        above = link.inverse(-edges) if link.is_symmetric else np.exp(link.log1m_inverse(edges))
        inner = np.where(edges[:-1] > 0, above[:-1] - above[1:], below[1:] - below[:-1])
        return np.moveaxis(np.concatenate([below[:1], inner, above[-1:]]), 0, -1)


def _is_crossed(edges: FloatArray) -> FloatArray:
    return np.asarray((edges[1:] < edges[:-1]).any(axis=0))


def _log_mass(link: Link, start: FloatArray, end: FloatArray) -> FloatArray:
    def from_above(start: FloatArray, end: FloatArray) -> FloatArray:
        return log_diff_exp(link.log1m_inverse(start), link.log1m_inverse(end))

    return patch(
        log_diff_exp(link.log_inverse(end), link.log_inverse(start)), start > 3, from_above, start, end
    )


class HurdleCumulative(Cumulative):
    """The first category, such as "does not apply", has probability hu. The others are cumulative."""

    name = "hurdle_cumulative"
    dpars = (_MU, probability("hu"), _DISC)
    has_hurdle = True
    event = "Y <= {below} | Y > {first}"

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        return np.where(y == 0, p.log("hu"), p.log1m("hu") + super().log_density(y, p))

    def mean(self, p: FamilyParameters) -> FloatArray:
        hurdle = p["hu"][..., None]
        rest = (1 - hurdle) * super().mean(p)
        return np.concatenate([np.broadcast_to(hurdle, rest[..., :1].shape), rest], axis=-1)

    def start(self, observations: Observations) -> dict[str, float]:
        return super().start(observations) | {"hu": share(np.sum(observations.y == 0), len(observations.y))}


class _Stepwise(Ordinal):
    """Each threshold is a choice between the category below it and going higher."""

    def log_choices(self, p: FamilyParameters) -> tuple[FloatArray, FloatArray]:
        """The log probabilities of stopping and of passing, with the thresholds on the first axis."""
        link, edges = p.links["mu"], self.sign * self.edges(p)
        event, other = link.log_inverse(edges), link.log1m_inverse(edges)
        return (event, other) if self.sign > 0 else (other, event)


class StoppingRatio(_Stepwise):
    """P(y = k | y >= k) = F(disc * (thresholds[k] - eta))."""

    name = "sratio"
    event = "Y = {below} | Y >= {below}"

    def shares(self, frequencies: FloatArray) -> FloatArray:
        stopping = (frequencies / np.cumsum(frequencies[::-1])[::-1])[:-1]
        return stopping if self.sign > 0 else 1 - stopping

    def log_probabilities(self, p: FamilyParameters) -> FloatArray:
        stops, passes = self.log_choices(p)
        reached = np.cumsum(passes, axis=0)
        return np.concatenate([stops[:1], stops[1:] + reached[:-1], reached[-1:]])


class ContinuationRatio(StoppingRatio):
    """P(y > k | y >= k) = F(disc * (eta - thresholds[k])), which is sratio again if F is symmetric."""

    name = "cratio"
    sign = -1
    event = "Y > {below} | Y >= {below}"


class AdjacentCategory(_Stepwise):
    """P(y = k + 1 | y is k or k + 1) = F(disc * (eta - thresholds[k]))."""

    name = "acat"
    sign = -1
    event = "Y = {above} | Y = {below} or {above}"

    def shares(self, frequencies: FloatArray) -> FloatArray:
        return frequencies[1:] / (frequencies[:-1] + frequencies[1:])

    def log_probabilities(self, p: FamilyParameters) -> FloatArray:
        if p.links["mu"].name == "logit":
            odds = -self.edges(p)
        else:
            stops, passes = self.log_choices(p)
            odds = passes - stops
        return log_softmax(np.concatenate([np.zeros(odds[:1].shape), np.cumsum(odds, axis=0)]))
