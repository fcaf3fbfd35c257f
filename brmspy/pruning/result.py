"""A pruning's rules, and what it found."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from math import nan
from typing import Any, Literal, NamedTuple

import pandas as pd

from brmspy.backends import FitSettings
from brmspy.criteria import Comparison
from brmspy.display import Block, Displayable, Fields, Heading, Paragraph, Table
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

MAXIMAL, FINAL = "maximal", "final"

Stage = Literal["design", "correlations", "slopes", "intercepts", "correlations again", "confirmation"]
Outcome = Literal["removed", "kept", "restored", "confirmed", "rejected", "undecided"]

_EVIDENCE_FORMATS = {"chisq": ".2f", "df": ".0f", "p": ".3g"}
_OWN_ADVICE = re.compile(r"(?<=is unreliable\. ).*")
_USE_KFOLD = "To check the result, prune with criterion='kfold'."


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
    """The procedure in a few sentences, fit for a methods section."""


@storable("pruning")
@dataclass(frozen=True, eq=False, repr=False)
class Pruning(Saveable, Displayable):
    """The result of `prune`."""

    fits: Mapping[str, Any]
    """Each sampled model's `Fit` by name, `maximal` first. The final one is `fits[chosen]`."""
    chosen: str
    """`final`, or `maximal` if nothing was removed."""
    path: tuple[Step, ...]
    fixed: pd.DataFrame
    """A row a coefficient: `Estimate`, `Est.Error`, `Q2.5` and `Q97.5`, each with the suffixes `_maximal`
    and `_final`; and `changed`, whether the intervals differ in excluding zero."""
    comparison: Comparison | None
    """`loo_compare` of the fits that sampled well; None if there is only one."""
    verdict: str
    method: Method
    _given_settings: FitSettings | None = None
    """Those of the fit that was pruned, which `maximal` lacks if it is a refit. None in older files."""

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
        return pd.DataFrame(map(asdict, self.path), index, [field.name for field in fields(Step)])

    @property
    def changed(self) -> list[str]:
        """The coefficients whose 95% interval excludes zero under only one of the two models."""
        return self.fixed.index[self.fixed["changed"]].tolist()

    def blocks(self) -> Sequence[Block]:
        return [*self.head_blocks(), *self.step_blocks(), *self.fixed_blocks(), *self.comparison_blocks()]

    def head_blocks(self) -> list[Block]:
        method = self.method
        is_confirmed = any(step.outcome == "confirmed" for step in self.path)
        lines = {
            "Maximal": self.maximal.formula,
            "Final": self.formula,
            "Rule": method.rule + f", confirmed by {method.criterion}" * is_confirmed,
            "Protected": ", ".join(method.keep),
            "Tried": f"{method.n_screened} structures screened, {method.n_sampled} sampled",
        }
        return [Fields([(label, text) for label, text in lines.items() if text]), Paragraph(self.verdict)]

    def step_blocks(self) -> list[Block]:
        if not self.path:
            return []
        shown = self.steps[["stage", "term", "outcome", *_EVIDENCE_FORMATS, "parameters"]]
        reasons = [(str(number), step.reason) for number, step in enumerate(self.path, start=1)]
        table = Table(shown.rename_axis(None), formats=_EVIDENCE_FORMATS)
        return [Heading("Steps"), table, Heading("Reasons"), Fields(reasons)]

    def fixed_blocks(self) -> list[Block]:
        if self.fixed.empty:
            return []
        shown = self.fixed.assign(changed=self.fixed["changed"].map({True: "yes", False: ""}))
        shown = shown.drop(columns=[f"Est.Error_{name}" for name in (MAXIMAL, FINAL)])
        return [Heading("Population-level effects"), Table(shown)]

    def comparison_blocks(self) -> list[Block]:
        if self.comparison is None:
            return []
        # A criterion's own advice is for loo(), whose options prune() lacks.
        notes = tuple(_OWN_ADVICE.sub(_USE_KFOLD, note) for note in self.comparison.notes)
        return [Heading("Comparison"), *replace(self.comparison, notes=notes).blocks()]
