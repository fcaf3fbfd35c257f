"""Families of labelled outcomes, coded from 0. Their mean is each category's probability."""

import numpy as np
from numpy.random import Generator

from brmspy.arrays import FloatArray
from brmspy.design.encoded import Observations
from brmspy.families.distribution import Distribution, Support
from brmspy.families.links import CDF_LINKS, POSITIVE_LINKS, Link
from brmspy.families.parameters import Dpar, FamilyParameters
from brmspy.families.special import log1m_exp, log_diff_exp, patch


class _Categories(Distribution):
    support = Support("one of its categories", 0, closed=True)
    terms = ("weights",)

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        reached = np.cumsum(self.mean(p)[..., :-1], axis=-1)
        return np.sum(rng.random((*shape, 1)) >= reached, axis=-1, dtype=float)

    def start(self, observations: Observations) -> dict[str, float]:
        return {dpar.name: 1.0 for dpar in self.dpars[1:]}


def _codes(y: FloatArray) -> np.ndarray:
    return np.nan_to_num(y).astype(np.int64)


class Cumulative(_Categories):
    """P(y <= k) = F(disc * (thresholds[k] - eta)), where F is the inverse link and disc is usually 1."""

    name = "cumulative"
    dpars = (
        Dpar("mu", CDF_LINKS),
        Dpar("disc", POSITIVE_LINKS, 0, np.inf, "lognormal(0, 1)", "normal(0, 1)", is_optional=True),
    )
    kind = "ordinal"

    def _edges(self, p: FamilyParameters) -> FloatArray:
        end = np.full((*p.thresholds.shape[:-1], 1), np.inf)
        return np.concatenate([-end, p.thresholds, end], axis=-1)

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        edges, eta, link = self._edges(p), p.values["mu"], p.links["mu"]
        start, end = edges[..., _codes(y)] - eta, edges[..., _codes(y) + 1] - eta
        if "disc" in p.values:
            return _log_mass(link, p["disc"] * start, p["disc"] * end)
        if link.name == "logit":
            gaps = log1m_exp(-np.diff(edges))
            return link.log_inverse(end) + link.log1m_inverse(start) + gaps[..., _codes(y)]
        return _log_mass(link, start, end)

    def mean(self, p: FamilyParameters) -> FloatArray:
        # With categories on the first axis, every step runs over long stretches of memory.
        link, disc = p.links["mu"], p["disc"] if "disc" in p.values else 1.0
        thresholds = np.moveaxis(p.thresholds, -1, 0)[..., None]
        edges = np.stack([disc * (threshold - p.values["mu"]) for threshold in thresholds])
        below = link.inverse(edges)
        above = link.inverse(-edges) if link.is_symmetric else np.exp(link.log1m_inverse(edges))
        inner = np.where(edges[:-1] > 0, above[:-1] - above[1:], below[1:] - below[:-1])
        return np.moveaxis(np.concatenate([below[:1], inner, above[-1:]]), 0, -1)


def _log_mass(link: Link, start: FloatArray, end: FloatArray) -> FloatArray:
    def from_above(start: FloatArray, end: FloatArray) -> FloatArray:
        return log_diff_exp(link.log1m_inverse(start), link.log1m_inverse(end))

    return patch(
        log_diff_exp(link.log_inverse(end), link.log_inverse(start)), start > 3, from_above, start, end
    )


class Categorical(_Categories):
    """The first category is the reference; each other has a predictor of its log odds against it."""

    name = "categorical"
    dpars = (Dpar("mu", ("logit",)),)
    kind = "categorical"

    def _log_probabilities(self, p: FamilyParameters) -> FloatArray:
        """With categories on the first axis, over which sums are fastest."""
        odds = np.stack(np.broadcast_arrays(0.0, *p.values.values()))
        odds -= odds.max(axis=0)
        return odds - np.log(np.exp(odds).sum(axis=0))

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        logs = self._log_probabilities(p)
        return np.take_along_axis(logs, _codes(y).reshape((1,) * (logs.ndim - 1) + (-1,)), axis=0)[0]

    def mean(self, p: FamilyParameters) -> FloatArray:
        return np.moveaxis(np.exp(self._log_probabilities(p)), 0, -1)
