"""A pruning's rules, and what it found."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from itertools import groupby
from math import isnan, nan
from typing import Any, Literal, NamedTuple

import pandas as pd

from brmspy.backends import FitSettings
from brmspy.criteria import Comparison
from brmspy.display import Block, Displayable, Fields, Heading, Paragraph, Table, p_text
from brmspy.pruning.structure import Structure
from brmspy.pruning.wording import (
    FINAL,
    IDENTIFIED,
    INTERCEPTS,
    MAXIMAL,
    UNCORRELATED,
    PruningNames,
    models,
    shifts,
    width_change,
)
from brmspy.storage import Saveable, storable


@dataclass(frozen=True)
class Rule:
    """A part of the model stays if its p-value is below the threshold."""

    name: str
    sd: float
    """Under the mixture of chi-squares for a variance on its boundary, which gives at most 0.5 to one SD."""
    correlated_sd: float
    """For a slope together with its correlation with the intercept."""
    correlation: float
    uncentred_correlation: float
    """For an uncentred column with its margins or its term, where a zero would hang on the coding."""


RULES = {
    rule.name: rule
    for rule in (
        Rule("cautious", sd=0.2, correlated_sd=0.05, correlation=0.2, uncentred_correlation=0.5),
        Rule("parsimonious", sd=0.025, correlated_sd=0.01, correlation=0.05, uncentred_correlation=0.05),
    )
}

Stage = Literal["design", "correlations", "slopes", "intercepts", "correlations again", "confirmation"]
Outcome = Literal["removed", "left out", "kept", "restored", "confirmed", "rejected", "undecided"]

_STAGES = {
    "design": "What the design cannot identify",
    "correlations": "Correlations",
    "slopes": "SDs of slopes",
    "intercepts": "SDs of intercepts",
    "correlations again": "Correlations among the remaining effects",
    "confirmation": "Confirmation of all the removals",
}
_STEPS_NOTE = (
    "df counts the SDs and correlations that a step weighed, and Remaining those in the model after it. "
    "Correlations that are left out had been removed before, and were not brought back."
)
_MODELS = {
    IDENTIFIED: "lacks only what the design cannot identify",
    UNCORRELATED: "has every SD that can be identified, and no correlation unless it was protected",
    INTERCEPTS: "has no slopes, and is only a yardstick: an undecided comparison is no evidence against one",
}


@storable("pruning_step")
@dataclass(frozen=True)
class Step:
    """One decision. Evidence that it did not use is NaN."""

    stage: Stage
    term: str
    """What was weighed, such as `so | subj` or `correlations | item`."""
    outcome: Outcome
    reason: str
    formula: str
    """The model after this step."""
    parameters: int
    """How many group-level SDs and correlations that model has."""
    chisq: float = nan
    """The rise in the screen's deviance without the term."""
    df: float = nan
    """For a removal, how many parameters went."""
    p: float = nan
    model: str = ""
    """For a confirmation, the candidate's name among the fits."""
    elpd_diff: float = nan
    """The candidate's elpd less that of the last confirmed model."""
    se_diff: float = nan
    elpd_diff_maximal: float = nan
    se_diff_maximal: float = nan


@storable("pruning_method")
class Method(NamedTuple):
    rule: str
    criterion: str
    keep: tuple[str, ...]
    seed: int
    n_screened: int
    """How many structures the screen fitted."""
    n_sampled: int
    """How many models were sampled, beside the maximal one."""
    description: str
    """The procedure in paragraphs, fit for a methods section."""


@storable("pruning")
@dataclass(frozen=True, eq=False, repr=False)
class Pruning(Saveable, Displayable):
    """The result of `prune`."""

    fits: Mapping[str, Any]
    """Each fitted model by name, `maximal` first. The final one is `fits[chosen]`."""
    chosen: str
    """`final`, or `maximal` if nothing was removed."""
    path: tuple[Step, ...]
    fixed: pd.DataFrame
    """A row a coefficient: `Estimate`, `Est.Error`, `Q2.5` and `Q97.5`, each with the suffixes `_maximal`
    and `_final`; `changed`, whether the intervals differ in excluding zero; and `width_change`, the share by
    which the final interval is wider."""
    comparison: Comparison | None
    """`loo_compare` of the fits that sampled well; None if there is only one."""
    verdict: str
    method: Method
    _given_settings: FitSettings | None = None
    """Those of the fit that was pruned, which `maximal` lacks if it is a refit. None in older files."""
    _error_rates: list[Displayable] = field(default_factory=list)
    """The latest result of `error_rates`, if any."""

    def error_rates(self, n: int = 500, **options: Any) -> Any:
        """Simulate and prune again, for the false positives and power of each analysis on this design.

        Args:
            n: How many data sets to simulate with the effects, and how many without.
            **options: Those of the function `error_rates`, such as `test`, `seed` and `file`.

        Returns:
            An `ErrorRates`, which from now on is in this pruning's report.

        Examples:
            >>> bp.prune(reml).error_rates(n=10, seed=1).table
        """
        import brmspy

        return brmspy.error_rates(self, n, **options)

    @property
    def fit(self) -> Any:
        return self.fits[self.chosen]

    @property
    def maximal(self) -> Any:
        return self.fits[MAXIMAL]

    @property
    def formula(self) -> str:
        """The final model, as text that `brm` takes."""
        return self.fit.formula

    @property
    def steps(self) -> pd.DataFrame:
        """A row a `Step`, numbered from 1."""
        index = pd.RangeIndex(1, len(self.path) + 1, name="step")
        return pd.DataFrame(map(asdict, self.path), index, [each.name for each in fields(Step)])

    @property
    def changed(self) -> list[str]:
        """The coefficients whose 95% interval excludes zero under only one of the two models."""
        return self.fixed.index[self.fixed["changed"]].tolist()

    @cached_property
    def names(self) -> PruningNames:
        """What the printed result, its plots and its report call each term."""
        return PruningNames(self.maximal.estimated.model)

    def blocks(self) -> Sequence[Block]:
        rates = [block for each in self._error_rates for block in each.blocks()]
        return [
            *self.head_blocks(),
            *self.fixed_blocks(),
            *self.step_blocks(),
            *self.comparison_blocks(),
            *rates,
        ]

    def head_blocks(self) -> list[Block]:
        method = self.method
        is_confirmed = any(step.outcome == "confirmed" for step in self.path)
        lines = {
            "Maximal": self.names.formula(self.maximal.formula),
            "Final": self.names.formula(self.formula) if self.chosen != MAXIMAL else "the same",
            "Rule": method.rule + f", confirmed by {method.criterion}" * is_confirmed,
            "Protected": ", ".join(map(self.names.term, method.keep)),
        }
        fields = Fields([(label, text) for label, text in lines.items() if text])
        return [*map(Paragraph, self.verdict.split("\n\n")), fields]

    def fixed_blocks(self) -> list[Block]:
        if self.fixed.empty:
            return []
        fixed, names = self.fixed, [MAXIMAL] if self.chosen == MAXIMAL else [MAXIMAL, FINAL]
        statistics = ["Estimate", "Est.Error", "Q2.5", "Q97.5"]
        parts = {
            f"{name.capitalize()} model": fixed[[f"{each}_{name}" for each in statistics]].set_axis(
                statistics, axis=1
            )
            for name in names
        }
        kind = "CrI" if self.maximal.estimated.uncertainty.has_draws else "CI"
        # Formatted as one table, so that both models show the same decimals.
        cells = Table(pd.concat(parts)).with_intervals(kind).frame.drop(columns="Est.Error")
        shown, note = pd.concat({name: cells.loc[name] for name in parts}, axis=1), ""
        if FINAL in names:
            changes = zip(width_change(fixed), fixed["changed"], strict=True)
            shown["", "Change in width"] = [
                "" if isnan(change) else f"{change:+z.0%}".replace("+0%", "0%") + "*" * is_changed
                for change, is_changed in changes
            ]
            note = shifts(fixed) + " * Only one of the two intervals excludes zero." * bool(self.changed)
        shown = shown.rename(index=self.names.coefficient)
        return [Heading("Population-level effects"), Table(shown, note=note, as_numbers=list(shown.columns))]

    def step_blocks(self) -> list[Block]:
        if not self.path:
            return []
        steps = self.steps
        shown = pd.DataFrame(
            {
                "Term": steps["term"].map(self.names.term),
                "Decision": steps["outcome"],
                "Chi-square": steps["chisq"].astype(float),
                "df": steps["df"].astype(float),
                "p": steps["p"].map(p_text),
                "Remaining": steps["parameters"],
            }
        ).rename_axis("Step")
        table = Table(
            shown,
            formats={"Chi-square": ".2f", "df": ".0f"},
            note=_STEPS_NOTE if "left out" in set(steps["outcome"]) else _STEPS_NOTE.partition(" Corr")[0],
            sections=_sections(self.path),
            as_numbers=["p"],
        )
        numbers: dict[str, list[int]] = {}
        for number, step in enumerate(self.path, start=1):
            numbers.setdefault(step.reason, []).append(number)
        reasons = [(_runs(each), reason) for reason, each in numbers.items()]
        return [Heading("Steps"), table, Heading("Reasons, by step"), Fields(reasons)]

    def comparison_blocks(self) -> list[Block]:
        if self.comparison is None:
            return []
        found = self.comparison.table
        shown = found[["elpd", "se", "elpd_diff", "se_diff"]].set_axis(
            ["elpd", "SE", "Difference", "SE of difference"], axis=1
        )
        sizes = [Structure.of(self.fits[name].posterior.model).n_parameters for name in found.index]
        shown.insert(0, "SDs and correlations", sizes)
        if found["diag_elpd"].any():
            shown["Unreliable"] = found["diag_elpd"]
        note = [
            "elpd is the expected log predictive density of new data; higher is better. Differences are from "
            "the best model.",
            *(f"The {models([name])} {text}." for name, text in _MODELS.items() if name in found.index),
        ]
        table = Table(
            shown.rename_axis("Model"), float_format="z.1f", note=" ".join(note), as_numbers=["Unreliable"]
        )
        return [Heading("Predictive comparison"), table]


def _sections(path: Sequence[Step]) -> list[str]:
    """Correlations that go with an SD stand under its heading."""
    following = [*path[1:], path[-1]]
    return [
        _STAGES[after.stage if step.term == f"correlations with {after.term}" else step.stage]
        for step, after in zip(path, following, strict=True)
    ]


def _runs(numbers: Sequence[int]) -> str:
    """Such as `3–5, 7`."""
    runs = [
        [number for _, number in run]
        for _, run in groupby(enumerate(numbers), lambda each: each[1] - each[0])
    ]
    return ", ".join(f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
