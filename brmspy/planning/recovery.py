"""Whether fits find the parameters that their data were simulated from, with calibrated uncertainty."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from brmspy.arrays import FloatArray
from brmspy.display import Block, Displayable, Heading, Paragraph, Table
from brmspy.errors import BrmspyError, listing
from brmspy.fitting import derive_seed
from brmspy.model import named_draws
from brmspy.planning.analyses import sound_posterior
from brmspy.planning.power import Plotted
from brmspy.planning.replicates import Outcomes, Trial, failure_note
from brmspy.planning.simulation import Simulator
from brmspy.posterior import Posterior
from brmspy.posterior.convergence import convergence
from brmspy.storage import Saveable, storable

RANKS, BINS = 100, 10
"""A true value is ranked among one draw fewer than this, and the ranks are counted in bins."""
LEVEL = 0.005
"""For each of two tests, after Bonferroni's correction over the parameters."""
LEAST_ESS = 300
MEASURES = ("truth", "Estimate", "Est.Error", "lower", "upper", "rank")


def measured(draws: FloatArray, truth: FloatArray) -> FloatArray:
    """Parameters x `MEASURES`, from draws x parameters. Evenly spaced draws are nearly independent."""
    spaced = draws[np.linspace(0, len(draws) - 1, RANKS - 1).astype(int)]
    limits = np.quantile(draws, (0.025, 0.975), axis=0)
    return np.column_stack(
        [truth, draws.mean(axis=0), draws.std(axis=0), *limits, (spaced < truth).sum(axis=0)]
    )


def rank_counts(ranks: pd.Series) -> FloatArray:
    """In fewer bins where ten would leave each under five."""
    bins = next((count for count in (BINS, 5) if len(ranks) >= 5 * count), 2)
    return np.bincount(ranks.to_numpy(int) * bins // RANKS, minlength=bins).astype(float)


def calibration_tests(ranks: pd.Series, covered: pd.Series) -> dict[str, float]:
    """Under a correct posterior, ranks are uniform (Talts et al., 2018), and 95% of the intervals cover."""
    from scipy import stats

    return {
        "p_ranks": float(stats.chisquare(rank_counts(ranks)).pvalue),
        "p_coverage": float(stats.binomtest(int(covered.sum()), len(covered), 0.95).pvalue),
    }


@dataclass(frozen=True, eq=False)
class RecoveryTrial(Trial):
    simulator: Simulator
    truth: Mapping[str, FloatArray]
    seed: int

    batch_size = 2

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.truth), len(MEASURES)

    def outcome(self, number: int) -> FloatArray:
        values = self.simulator.responses(number, np.random.default_rng([self.seed, number]))
        model, seed = self.simulator.model_of(values), derive_seed(self.seed, number)
        series = self._series(sound_posterior(model, seed, self._series, self._shortage))
        truth = np.array([each[number % len(each)] for each in self.truth.values()])
        return measured(series.reshape(len(series), -1).T, truth)

    def _series(self, posterior: Posterior) -> FloatArray:
        named = named_draws(posterior.model, posterior.draws, effects=False)
        if lost := [name for name in self.truth if name not in named]:
            raise BrmspyError(f"The model of these data has no {listing(lost)}.")
        return np.array([posterior.by_chain(named[name]) for name in self.truth])

    def _shortage(self, posterior: Posterior) -> float:
        return LEAST_ESS / float(np.fmin.reduce(np.fmin(*convergence(self._series(posterior))[1:])))


@storable("recovery")
@dataclass(frozen=True, eq=False, repr=False)
class Recovery(Plotted, Saveable, Displayable):
    """The result of `recovery`."""

    replicates: pd.DataFrame
    """A row for each fit and parameter: the `truth`, its estimate, its 95% limits and its `rank`."""
    failures: pd.DataFrame
    """Each fit that failed, with the reason."""
    from_priors: bool
    """Only then should the ranks be uniform."""
    n: int
    seed: int
    paragraph: str

    @classmethod
    def of(
        cls, names: Sequence[str], found: Outcomes, from_priors: bool, seed: int, paragraph: str
    ) -> Recovery:
        count = len(found.values)
        index = pd.MultiIndex.from_product([range(1, count + 1), names], names=["replicate", "parameter"])
        table = (
            pd.DataFrame(found.values.reshape(len(index), -1), index, list(MEASURES)).dropna().reset_index()
        )
        failures = {"replicate": [k + 1 for k in found.failures], "failure": list(found.failures.values())}
        return cls(table.astype({"rank": int}), pd.DataFrame(failures), from_priors, count, seed, paragraph)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row a parameter. `correlation` and the two tests need parameters drawn from the priors."""
        rows = {}
        for name, own in self.replicates.groupby("parameter", sort=False):
            errors, covered = own["Estimate"] - own["truth"], own["truth"].between(own["lower"], own["upper"])
            rows[name] = {
                "bias": errors.mean(),
                "rmse": np.sqrt(np.square(errors).mean()),
                "coverage": covered.mean(),
                "width": (own["upper"] - own["lower"]).mean(),
            }
            if self.from_priors:
                rows[name]["correlation"] = own["Estimate"].corr(own["truth"]) if len(own) > 1 else np.nan
                rows[name] |= calibration_tests(own["rank"], covered)
        return pd.DataFrame.from_dict(rows, orient="index")

    @property
    def miscalibrated(self) -> list[str]:
        """The parameters that fail either test. With correct fits, there are any at most 1% of the time."""
        smallest = self.table.filter(like="p_", axis=1).min(axis=1)
        return self.table.index[smallest * len(smallest) < LEVEL].tolist()

    @property
    def caution(self) -> str:
        return failure_note(self.failures["failure"].tolist(), self.n, "are not in the table")

    def blocks(self) -> Sequence[Block]:
        note = "bias and rmse are those of the posterior means; coverage and width, of the 95% intervals."
        verdict = ""
        if self.from_priors:
            note += " p_ranks tests that the true values' ranks among the draws are uniform."
            verdict = (
                f"The fits are miscalibrated for {listing(self.miscalibrated, 20)}."
                if self.miscalibrated
                else "No parameter shows a sign of miscalibration."
            )
        formats = dict.fromkeys(("coverage", "p_ranks", "p_coverage"), ".3f")
        texts = filter(None, (verdict, self.caution, self.paragraph))
        return [
            Heading("Parameter recovery"),
            Table(self.table, formats=formats, note=note),
            *map(Paragraph, texts),
        ]
