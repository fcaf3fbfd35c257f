"""Families of labelled outcomes, coded from 0. Their mean is each category's probability."""

import numpy as np
from numpy.random import Generator

from brmspy.arrays import FloatArray, IntArray
from brmspy.design.encoded import Observations
from brmspy.families.distribution import Distribution, Support
from brmspy.families.parameters import Dpar, FamilyParameters


class Categories(Distribution):
    support = Support("one of its categories", 0, closed=True)
    terms: tuple[str, ...] = ("weights",)

    def log_probabilities(self, p: FamilyParameters) -> FloatArray:
        """With categories on the first axis, over which sums are fastest."""
        raise NotImplementedError

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        return of_category(self.log_probabilities(p), codes_of(y))

    def mean(self, p: FamilyParameters) -> FloatArray:
        return np.moveaxis(np.exp(self.log_probabilities(p)), 0, -1)

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        reached = np.cumsum(self.mean(p)[..., :-1], axis=-1)
        return np.sum(rng.random((*shape, 1)) >= reached, axis=-1, dtype=float)

    def start(self, observations: Observations) -> dict[str, float]:
        return {dpar.name: 1.0 for dpar in self.dpars[1:]}


def codes_of(y: FloatArray) -> IntArray:
    return np.nan_to_num(y).astype(np.int64)


def of_category(values: FloatArray, codes: IntArray) -> FloatArray:
    """From categories x ... x rows, each row's value in its own category."""
    return np.take_along_axis(values, codes.reshape((1,) * (values.ndim - 1) + (-1,)), axis=0)[0]


class Categorical(Categories):
    """The first category is the reference; each other has a predictor of its log odds against it."""

    name = "categorical"
    dpars = (Dpar("mu", ("logit",)),)
    kind = "categorical"

    def log_probabilities(self, p: FamilyParameters) -> FloatArray:
        odds = np.stack(np.broadcast_arrays(0.0, *p.values.values()))
        odds -= odds.max(axis=0)
        return odds - np.log(np.exp(odds).sum(axis=0))
