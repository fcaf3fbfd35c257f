"""The criteria that users hold. None refers back to its fit."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from brmspy.arrays import BoolArray, FloatArray
from brmspy.criteria.left_out import MATCHING, PSIS, REFIT
from brmspy.criteria.psis import k_threshold
from brmspy.criteria.scored import Scored, formula_of
from brmspy.display import Block, Displayable, Paragraph, Table, counted
from brmspy.errors import listing
from brmspy.posterior import Posterior
from brmspy.storage import Saveable, storable

MOST_REFITS_ADVISED = 10
WAIC_LIMIT = 0.4


def standard_error(pointwise: FloatArray) -> float:
    """Of the sum."""
    if len(pointwise) < 2 or not np.isfinite(pointwise).all():
        return math.nan
    return math.sqrt(len(pointwise) * pointwise.var(ddof=1))


@dataclass(frozen=True, eq=False, repr=False)
class Criterion(Displayable, Saveable):
    """An estimate of the expected log predictive density of new data. Higher is better."""

    name: ClassVar[str]
    ic_name: ClassVar[str]

    scored: Scored
    formula: str
    n_draws: int
    pointwise: pd.Series
    """Each row's elpd, on the data's index; each group's where groups are scored jointly."""
    pointwise_p: pd.Series
    notes: tuple[str, ...]

    @property
    def elpd(self) -> float:
        return float(self.pointwise.to_numpy().sum())

    @property
    def se(self) -> float:
        return standard_error(self.pointwise.to_numpy()[self.scored.is_observed])

    @property
    def p(self) -> float:
        """The effective number of parameters."""
        return float(self.pointwise_p.to_numpy().sum())

    @property
    def ic(self) -> float:
        """On the deviance scale, where lower is better."""
        return -2 * self.elpd

    @property
    def se_ic(self) -> float:
        return 2 * self.se

    @property
    def estimates(self) -> pd.DataFrame:
        p_error = standard_error(self.pointwise_p.to_numpy()[self.scored.is_observed])
        return pd.DataFrame(
            [(self.elpd, self.se), (self.p, p_error), (self.ic, self.se_ic)],
            index=[f"elpd_{self.name}", f"p_{self.name}", self.ic_name],
            columns=["Estimate", "SE"],
        )

    @property
    def problems(self) -> list[str]:
        """Why the estimate may not be trusted, and what to do."""
        return []

    @property
    def flag(self) -> str:
        """The problems in a few words, for a table."""
        return ""

    def blocks(self) -> Sequence[Block]:
        remarks = map(Paragraph, (*self.notes, *self.problems))
        return [
            Paragraph(self._basis()),
            Table(self.estimates, float_format=".1f"),
            *self._details(),
            *remarks,
        ]

    def _basis(self) -> str:
        return f"Computed from {self.n_draws} draws and {self.scored.is_observed.sum()} {self.scored.noun}."

    def _details(self) -> list[Block]:
        return []


def shared_fields(
    posterior: Posterior, scored: Scored, name: str, elpd: FloatArray, p: FloatArray
) -> dict[str, Any]:
    return {
        "scored": scored,
        "formula": formula_of(posterior.model),
        "n_draws": posterior.n_draws,
        "pointwise": scored.series(elpd, f"elpd_{name}"),
        "pointwise_p": scored.series(p, f"p_{name}"),
    }


@storable("loo")
@dataclass(frozen=True, eq=False, repr=False)
class Loo(Criterion):
    """The result of `loo`. Higher `elpd` is better."""

    name = "loo"
    ic_name = "looic"

    pareto_k: pd.Series
    """Of the method that scored each; zero after a good refit. `influence_pareto_k` is plain PSIS's."""
    influence_pareto_k: pd.Series
    pointwise_mcse: pd.Series
    mended: Mapping[str, int]
    """How many were fixed, under `moment_match` and `reloo`, if those were tried."""
    refit_problems: tuple[str, ...] = ()
    scored_by: pd.Series = field(default_factory=pd.Series)
    """For each row or group: `"psis"`, `"integration"`, `"moment matching"` or `"refit"`."""

    def __post_init__(self) -> None:
        if self.scored_by.empty:
            k, before = self.pareto_k.to_numpy(), self.influence_pareto_k.to_numpy()
            methods = np.where(k == before, PSIS, np.where(k == 0, REFIT, MATCHING))
            object.__setattr__(self, "scored_by", pd.Series(methods, self.pareto_k.index, name="scored_by"))

    @property
    def k_threshold(self) -> float:
        return k_threshold(self.n_draws)

    @property
    def is_high(self) -> BoolArray:
        return self.pareto_k.to_numpy() > self.k_threshold

    @property
    def high_k(self) -> pd.Series:
        """The Pareto k of what is still unreliable."""
        return self.pareto_k[self.is_high]

    @property
    def mcse(self) -> float:
        """The Monte Carlo error of `elpd`; unknown while any k is high."""
        return math.nan if self.is_high.any() else float(np.linalg.norm(self.pointwise_mcse))

    @property
    def k_table(self) -> pd.DataFrame:
        k, limit = self.pareto_k.to_numpy(), self.k_threshold
        counts = np.array([np.sum(~self.is_high), np.sum(self.is_high & (k <= 1)), np.sum(k > 1)])
        bands = [f"(-Inf, {limit:.2g}] (good)", f"({limit:.2g}, 1] (bad)", "(1, Inf) (very bad)"]
        return pd.DataFrame({"Count": counts, "Pct.": 100 * counts / len(k)}, index=bands)

    @property
    def flag(self) -> str:
        count = self.is_high.sum()
        return f"{count} k > {self.k_threshold:.2g}" if count else "refits" * bool(self.refit_problems)

    @property
    def problems(self) -> list[str]:
        if not self.is_high.any():
            return list(self.refit_problems)
        high = self.high_k
        return [
            f"Pareto k is above {self.k_threshold:.2g} for {len(high)} of {len(self.pareto_k)} "
            f"{self.scored.noun} ({listing(high.index, 5)}), so LOO is unreliable. {self._advice(high)}",
            *self.refit_problems,
        ]

    def _advice(self, high: pd.Series) -> str:
        count = int(np.sum(self.is_high & (self.scored_by != REFIT).to_numpy()))
        if not count:
            return "Refitting did not settle it."
        refit = f"loo(reloo=True), which refits the model up to {counted(count, 'time')}"
        if grouping := self.scored.grouping:
            return f"Use {refit}, or kfold(K={min(10, len(grouping.levels))}, group={grouping.name!r})."
        if not self.mended:
            return f"This is plain importance sampling. Leave out any method='psis', or use {refit}."
        if high.max() <= k_threshold(10**6):
            return f"Fit with at least 2,200 draws, or use {refit}."
        return f"Use {refit}{', or kfold(K=10)' * (count > MOST_REFITS_ADVISED)}."

    def _details(self) -> list[Block]:
        if self.is_high.any():
            return [Table(self.k_table, "Pareto k diagnostic values", float_format=".1f")]
        return [
            Paragraph(
                f"All Pareto k estimates are good (k < {self.k_threshold:.2g}). "
                f"The Monte Carlo error of elpd_loo is {self.mcse:.2f}."
            )
        ]


@storable("waic")
@dataclass(frozen=True, eq=False, repr=False)
class Waic(Criterion):
    name = ic_name = "waic"

    @property
    def _n_high(self) -> int:
        return int(np.sum(self.pointwise_p.to_numpy() > WAIC_LIMIT))

    @property
    def flag(self) -> str:
        return f"{self._n_high} p_waic > {WAIC_LIMIT}" if self._n_high else ""

    @property
    def problems(self) -> list[str]:
        where = f"{self._n_high} of {self.scored.is_observed.sum()} rows"
        text = f"p_waic is above {WAIC_LIMIT} for {where}, so WAIC is unreliable. Use loo()."
        return [text] if self._n_high else []


@storable("dic")
@dataclass(frozen=True, eq=False, repr=False)
class Dic(Criterion):
    """`ic` is the deviance at the posterior mean plus twice `p`."""

    name = ic_name = "dic"

    mean_deviance: float
    deviance_at_mean: float
    p_variance: float
    """Half the variance of the deviance."""

    @property
    def p_mean(self) -> float:
        """The mean deviance less the deviance at the mean."""
        return self.mean_deviance - self.deviance_at_mean

    @property
    def flag(self) -> str:
        return "p_dic < 0" if self.p_mean < 0 else ""

    @property
    def problems(self) -> list[str]:
        text = "The posterior mean fits worse than a typical draw does, so DIC is unreliable. Use loo()."
        return [text] if self.flag else []
