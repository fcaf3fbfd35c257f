"""A model that uses one feature, for the test that the whole product works with it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd


def design(groups=10, rows=12):
    """The columns `x`, `f` and `g`; a linear predictor `eta` of them; and a generator for the responses."""
    rng, g = np.random.default_rng(0), np.repeat(np.arange(groups), rows)
    x, is_b = rng.uniform(-1, 1, len(g)), np.arange(len(g)) % 2
    eta = 0.5 * x + 0.3 * is_b + rng.normal(0, 0.4, groups)[g]
    return pd.DataFrame({"x": x, "f": np.array(["a", "b"])[is_b], "g": [f"g{k}" for k in g]}), eta, rng


@dataclass(frozen=True)
class Feature:
    """The formula has the predictors `x` and `f`, and a group term of `g`. Every prior is proper."""

    formula: Any
    data: pd.DataFrame
    family: Any = None
    prior: Any = None
    more: dict = field(default_factory=dict)
    """Other arguments of `brm`."""
    refused: dict = field(default_factory=dict)
    """For each check that has no meaning here, words of the message that says why."""
    dpar: str | None = None
    """For marginal means, where the family has no `mu`."""
    resp: str | None = None
    """For the calls that take one response of several."""
    has_true_values: bool = False
    """Whether rows have latent predictors, which new rows draw afresh."""

    @property
    def arguments(self):
        given = {"formula": self.formula, "data": self.data, "family": self.family, "prior": self.prior}
        return {name: value for name, value in given.items() if value is not None} | self.more
