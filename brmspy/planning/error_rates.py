"""What pruning costs on one design: the false positives and power of three analyses of simulated data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from brmspy.arrays import FloatArray
from brmspy.display import Block, Displayable, Heading, Paragraph, Table
from brmspy.fitting import derive_seed
from brmspy.planning.analyses import FINDINGS, Analysis, ByLikelihood, sound_posterior
from brmspy.planning.power import Plotted
from brmspy.planning.replicates import Outcomes, Trial, attempted, failure_note, rate_limits
from brmspy.planning.simulation import Simulator
from brmspy.posterior import Posterior
from brmspy.posterior.diagnostics import printed_quantities
from brmspy.pruning.elimination import SearchPath, remove_unidentified
from brmspy.pruning.result import Rule
from brmspy.pruning.screen import likelihood_screen, working_screen
from brmspy.pruning.search import run_screen
from brmspy.pruning.structure import Structure
from brmspy.storage import Saveable, storable

ANALYSES = ("maximal", "pruned", "intercepts only")
MEASURES = ("false_positives", "power")


@dataclass(frozen=True, eq=False)
class PruningTrial(Trial):
    simulator: Simulator
    analysis: Analysis
    keep: tuple[str, ...]
    rule: Rule
    seed: int

    batch_size = 4

    @property
    def shape(self) -> tuple[int, ...]:
        return len(ANALYSES), len(self.analysis.tests)

    def outcome(self, number: int) -> FloatArray:
        """Whether each analysis finds each effect; NaN where its own fit fails."""
        values = self.simulator.responses(number, np.random.default_rng([self.seed, number]))
        trail, seed = SearchPath(self.simulator.model_of(values), self.keep), derive_seed(self.seed, number)
        remove_unidentified(trail)
        self._screen(trail, seed)
        intercepts = trail.maximal
        for slope in (term for term in trail.terms if term.order):
            intercepts = intercepts.without(slope.block, slope.columns)
        structures = trail.maximal, trail.structure, intercepts
        found = {each: self._successes(trail, each, seed) for each in set(structures)}
        return np.array([found[each] for each in structures])

    def _screen(self, trail: SearchPath, seed: int) -> None:
        if not trail.structure.n_sds:
            return
        screen = likelihood_screen(trail.model, trail.structure)
        if screen is None and not isinstance(self.analysis, ByLikelihood):
            posterior = sound_posterior(trail.writer.build(trail.structure), seed, _printed, _thousand_draws)
            screen = working_screen(trail.model, posterior)
        if screen is not None:
            run_screen(trail, screen, self.rule)

    def _successes(self, trail: SearchPath, structure: Structure, seed: int) -> FloatArray:
        found = attempted(lambda: self.analysis.findings(trail.writer.build(structure), seed))
        return (
            np.full(self.shape[1], np.nan) if isinstance(found, str) else found[:, FINDINGS.index("success")]
        )


def _printed(posterior: Posterior) -> FloatArray:
    return np.array([posterior.by_chain(each.values) for each in printed_quantities(posterior)])


def _thousand_draws(posterior: Posterior) -> float:
    return 1000 / posterior.n_draws


@storable("error_rates")
@dataclass(frozen=True, eq=False, repr=False)
class ErrorRates(Plotted, Saveable, Displayable):
    """The result of a pruning's `error_rates`."""

    table: pd.DataFrame
    """A row for each coefficient and analysis: `false_positives` and `power`, with Monte Carlo limits."""
    failures: pd.DataFrame
    """Each fit that failed."""
    n: int
    seed: int
    paragraph: str

    @classmethod
    def of(cls, tests: Sequence[str], found: Sequence[Outcomes], seed: int, paragraph: str) -> ErrorRates:
        """`found` are the data sets without the effects, and those with them."""
        count, columns, failures = len(found[0].values), dict[str, Any](), []
        for measure, (values, reasons) in zip(MEASURES, found, strict=True):
            successes = np.nansum(values, axis=0).T.ravel()
            lower, upper = rate_limits(successes, count)
            columns |= {measure: successes / count, f"{measure}_lower": lower, f"{measure}_upper": upper}
            failures += [
                (
                    measure,
                    k + 1,
                    ANALYSES[at],
                    reasons.get(k, f"The {ANALYSES[at]} model gave no sound test."),
                )
                for k, at in np.argwhere(np.isnan(values[..., 0])).tolist()
            ]
        columns["failed"] = sum(np.isnan(each.values).sum(axis=0).T.ravel() for each in found)
        index = pd.MultiIndex.from_product([tests, ANALYSES], names=["coefficient", "analysis"])
        failed = pd.DataFrame(failures, columns=["measure", "replicate", "analysis", "failure"])
        return cls(pd.DataFrame(columns, index).reset_index(), failed, count, seed, paragraph)

    @property
    def caution(self) -> str:
        total = self.n * len(MEASURES) * len(ANALYSES)
        return failure_note(self.failures["failure"].tolist(), total, "count as finding no effect")

    def blocks(self) -> Sequence[Block]:
        table = self.table
        shown = table[["coefficient", "analysis"]].rename(columns=str.capitalize)
        for measure in MEASURES:
            rates = table[[measure, f"{measure}_lower", f"{measure}_upper"]].to_numpy()
            shown[measure.replace("_", " ").capitalize()] = [
                f"{a:.1%} [{b:.1%}, {c:.1%}]" for a, b, c in rates
            ]
        note = "The share of 95% intervals that exclude zero, with its 95% Monte Carlo interval."
        texts = filter(None, (self.caution, self.paragraph))
        return [
            Heading("Error rates"),
            Table(shown, note=note, as_numbers=list(shown)[2:]),
            *map(Paragraph, texts),
        ]
