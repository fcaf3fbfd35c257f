"""The results that users hold."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from brmspy.display import Block, Displayable, Paragraph, Table
from brmspy.storage import Saveable, storable

# Lee and Wagenmakers's (2013) words for Jeffreys's bands.
_STRENGTHS = ((100, "extreme"), (30, "very strong"), (10, "strong"), (3, "moderate"))
_FORMATS = {"bf": ".3g", "log_bf": ".3f", "error": ".3f", "logml": ".3f"}


@storable("marginal_likelihood")
@dataclass(frozen=True, eq=False, repr=False)
class MarginalLikelihood(Displayable, Saveable):
    logml: float
    error: float
    """The Monte Carlo standard error of `logml`."""
    n_draws: int
    problems: tuple[str, ...]

    def __float__(self) -> float:
        return self.logml

    def blocks(self) -> Sequence[Block]:
        text = (
            f"Log marginal likelihood: {self.logml:.3f} (Monte Carlo error {self.error:.3f}), "
            f"by bridge sampling from {self.n_draws} draws."
        )
        return [Paragraph(each) for each in (text, *self.problems)]


@storable("bayes_factor")
@dataclass(frozen=True, eq=False, repr=False)
class BayesFactor(Displayable, Saveable):
    """How many times likelier the data are under the first model than under the second."""

    table: pd.DataFrame
    """Each model's `logml`, on the common scale, with its `error` and `formula`."""
    notes: tuple[str, ...]
    problems: tuple[str, ...]

    @property
    def log_bf(self) -> float:
        return float(self.table["logml"].iloc[0] - self.table["logml"].iloc[1])

    @property
    def bf(self) -> float:
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_bf))

    @property
    def error(self) -> float:
        """The Monte Carlo standard error of `log_bf`, which is about the relative error of `bf`."""
        return math.hypot(*self.table["error"])

    @property
    def post_prob(self) -> float:
        """Of the first model, if the two were equally likely beforehand."""
        return float(expit(self.log_bf))

    @property
    def evidence(self) -> str:
        favoured = self.table.index[int(self.log_bf < 0)]
        strength = next((word for least, word in _STRENGTHS if abs(self.log_bf) >= math.log(least)), None)
        return f"{strength} evidence for {favoured}" if strength else "undecided"

    def __float__(self) -> float:
        return self.bf

    def blocks(self) -> Sequence[Block]:
        first, second = self.table.index
        value = f"{self.bf:.4g}" if abs(self.log_bf) < 700 else f"exp({self.log_bf:.1f})"
        text = (
            f"Bayes factor in favour of {first} over {second}: {value} "
            f"(log {self.log_bf:.3f}, Monte Carlo error {self.error:.3f}): {self.evidence}."
        )
        return [
            Paragraph(text),
            Table(self.table, formats=_FORMATS),
            *map(Paragraph, self.notes + self.problems),
        ]


@storable("bayes_factor_sensitivity")
@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Displayable, Saveable):
    table: pd.DataFrame
    """One row a scale: `prior`, `bf`, `log_bf`, `error` and `evidence`."""
    models: tuple[str, ...]
    parameters: tuple[str, ...]
    notes: tuple[str, ...]
    problems: tuple[str, ...]

    def blocks(self) -> Sequence[Block]:
        caption = (
            f"Bayes factor in favour of {' over '.join(self.models)}, "
            f"by the scale of the prior on {', '.join(self.parameters)}"
        )
        table = self.table.rename(index="{:g}".format)
        return [Table(table, caption, _FORMATS), *map(Paragraph, self.notes + self.problems)]
