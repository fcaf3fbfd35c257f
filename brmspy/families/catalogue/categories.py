"""Families of labelled outcomes, coded from 0. Their mean is each category's probability."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.random import Generator

from brmspy.arrays import FloatArray, IntArray
from brmspy.design.encoded import Observations
from brmspy.design.factors import label_of
from brmspy.errors import BrmspyError, did_you_mean, listing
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


def log_softmax(odds: FloatArray) -> FloatArray:
    """Over the first axis."""
    odds = odds - odds.max(axis=0)
    return odds - np.log(np.exp(odds).sum(axis=0))


class Categorical(Categories):
    """One category is the reference; each other has a predictor of its log odds against it."""

    name = "categorical"
    dpars: tuple[Dpar, ...] = (Dpar("mu", ("logit",)),)
    kind = "categorical"
    options = {"refcat": 'The reference category, by default the first. With "NA", every one is predicted.'}
    by_category: tuple[str, ...] = ("mu",)

    refcat: str | None = None
    is_correlated = False
    """Whether the categories' log odds vary from row to row, with correlations `lncor`."""

    def read_option(self, name: str, value: object) -> object:
        if not pd.api.types.is_scalar(value):
            raise BrmspyError(f"refcat must be the label of one category, not {value!r:.80}.")
        return None if value is None else "NA" if pd.isna(cast(Any, value)) else label_of(value)

    def reference(self, categories: Sequence[str]) -> int | None:
        if self.refcat is None or self.refcat in categories:
            return 0 if self.refcat is None else categories.index(self.refcat)
        if self.refcat == "NA" and not self.is_correlated:
            return None
        raise BrmspyError(
            f"refcat is {self.refcat!r}, but the categories are {listing(categories)}."
            + did_you_mean(self.refcat, categories)
        )

    def predicted(self, categories: Sequence[str]) -> dict[int, str]:
        """All but the reference, by their places."""
        reference = self.reference(categories)
        return {place: label for place, label in enumerate(categories) if place != reference}

    def names(self, stem: str, categories: Sequence[str]) -> tuple[str, ...]:
        """Such as `muB`, for each predicted category. Those that differ only in punctuation gain a number."""
        plain = {at: stem + re.sub(r"[\W_]", "", label) for at, label in self.predicted(categories).items()}
        counts = Counter(plain.values())
        names: list[str] = []
        for place, name in plain.items():
            if counts[name] > 1 or name == stem:
                name += str(place + 1)
                while name in counts or name in names:
                    name += "x"
            names.append(name)
        return tuple(names)

    def with_reference(self, odds: Sequence[FloatArray], p: FamilyParameters) -> FloatArray:
        """Categories x ... x rows, with zeros for the reference."""
        reference = self.reference(p.observations.categories)
        every = odds if reference is None else [*odds[:reference], np.zeros(1), *odds[reference:]]
        return np.stack(np.broadcast_arrays(*every))

    def log_probabilities(self, p: FamilyParameters) -> FloatArray:
        odds = [value for name, value in p.values.items() if name.startswith("mu")]
        return log_softmax(self.with_reference(odds, p))
