"""The summary of a likelihood fit, laid out as a Bayesian fit's is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtr

from brmspy.arrays import FloatArray
from brmspy.display import Block, Displayable, Fields, Heading, Paragraph, Table, fixed_format, joined
from brmspy.errors import listing
from brmspy.inference.wald_tests import TEST_FORMATS
from brmspy.likelihood.estimates import Estimates
from brmspy.likelihood.linear import LinearEstimates
from brmspy.likelihood.tables import correlation_table, no_limits, normal_limits, sd_table
from brmspy.model import GroupBlock, Model
from brmspy.posterior.estimates import percent, tails
from brmspy.posterior.options import check_digits
from brmspy.posterior.summary import model_fields

_SINGULAR = (
    "The fit is singular: some group-level variance, of a coefficient or a combination of them, is\n"
    "estimated as zero. That is a valid maximum; rePCA() shows how many dimensions the data support."
)


@dataclass(frozen=True, eq=False, repr=False)
class LikelihoodSummary(Displayable):
    """Each table holds unrounded values, and is empty where the model has no such parameters."""

    heading: tuple[tuple[str, str], ...]
    fixed: pd.DataFrame
    random: Mapping[str, pd.DataFrame]
    spec_pars: pd.DataFrame
    ngrps: Mapping[str, int]
    nobs: int
    is_singular: bool
    problems: tuple[str, ...]
    digits: int | None = None
    is_identified: bool = True

    def blocks(self) -> Sequence[Block]:
        blocks: list[Block] = [Fields(self.heading)]
        if self.random:
            blocks.append(Heading("Multilevel Hyperparameters"))
        for group, table in self.random.items():
            blocks.append(self._table(table.iloc[:, :2], f"~{group} (Number of levels: {self.ngrps[group]})"))
        has_t = "t value" in self.fixed
        if len(self.fixed):
            shown = self.fixed.drop(columns="z value") if has_t else self.fixed
            blocks += [Heading("Regression Coefficients"), self._table(shown)]
        if len(self.spec_pars):
            blocks += [Heading("Further Distributional Parameters"), self._table(self.spec_pars.iloc[:, :2])]
        tests = "\nt tests use Satterthwaite's df; Pr(>|z|) reads the same ratio as a Wald z." * has_t
        notes = [
            f"Est.Error is the standard error, and CI the Wald interval."
            f"{' confint() has limits for the SDs.' * bool(self.random)}{tests}",
            *[_SINGULAR] * (self.is_singular and self.is_identified),
        ]
        return [*blocks, *map(Paragraph, notes), *(Paragraph(f"Warning: {each}") for each in self.problems)]

    def _table(self, table: pd.DataFrame, caption: str = "") -> Table:
        return Table(table, caption, TEST_FORMATS, fixed_format(self.digits))


def summarise_estimates(
    model: Model,
    estimates: Estimates,
    criteria: Mapping[str, float],
    prob: float,
    digits: int | None,
    weights: str | None,
) -> LikelihoodSummary:
    probs, digits = tails(prob), check_digits(digits)
    columns = ["Estimate", "Est.Error", *(f"{side}-{percent(prob)}% CI" for side in "lu")]

    def table(rows: Mapping[str, FloatArray]) -> pd.DataFrame:
        return pd.DataFrame(np.reshape([*rows.values()], (-1, 4)), index=list(rows), columns=columns)

    fixed = normal_limits(estimates.coefficients, estimates.standard_errors, probs)
    *shifts, residual_shifts = estimates.covariance_shifts
    *limits, residual_limits = no_limits(estimates, 2)
    groups = zip(model.blocks, estimates.group_covariances, shifts, limits, strict=True)
    sigma = sd_table(np.array([[estimates.sigma**2]]), residual_shifts, residual_limits)[0]
    values = "; ".join(
        f"{name} = {value:{fixed_format(digits) or '.2f'}}" for name, value in criteria.items()
    )
    weighted = [("Weights", f"{weights} (a row's residual variance is sigma^2 / weight)")] if weights else []
    unidentified = identification_problems(model, estimates)
    return LikelihoodSummary(
        heading=(*model_fields(model), *weighted, ("Method", _method(estimates)), ("Fit", values)),
        fixed=table(dict(zip(model.predictors[0].design.coefs, fixed, strict=True))).assign(
            **_tests(estimates)
        ),
        random={block.group: table(_hyperparameters(block, *own)) for block, *own in groups},
        spec_pars=table({"sigma": sigma} if estimates.has_sigma else {}),
        ngrps=model.level_counts,
        nobs=model.n_rows,
        is_singular=estimates.is_singular,
        problems=(*convergence_problems(model, estimates), *unidentified),
        digits=digits,
        is_identified=not unidentified,
    )


def convergence_problems(model: Model, estimates: Estimates) -> list[str]:
    if estimates.separating_columns:
        names = listing(model.predictors[0].design.coefs[column] for column in estimates.separating_columns)
        return [
            f"The fit did not converge: {names} can predict some responses perfectly (separation), so the "
            "estimates run to infinity and their errors and tests mean nothing. Merge or drop the levels "
            "concerned, or use brm with a proper prior on the coefficients."
        ]
    if estimates.converged:
        return []
    return [
        "The fit did not converge, so its numbers may be wrong. The likelihood may have no maximum, as "
        "when the group effects fit the response exactly. Simplify the group terms, or use brm."
    ]


def identification_problems(model: Model, estimates: Estimates) -> list[str]:
    *groups, residual = estimates.unidentified
    names = [
        f"{name} of {block.group}"
        for block, unknown in zip(model.blocks, groups, strict=True)
        for name, (i, k) in _entries(block).items()
        if unknown[i, k]
    ] + ["sigma"] * (estimates.has_sigma and bool(residual.any()))
    if not names:
        return []
    problem = f"The design does not identify {_some(names)}: any such value is arbitrary, and has no error. "
    if untestable := np.array(model.predictors[0].design.coefs)[estimates.untestable].tolist():
        return [
            f"{problem}The population-level terms absorb some group effects, as when each group has its own "
            f"treatment. So there is no error or test of {listing(untestable)}. Remove the group term only "
            "if these very groups are all that you want to speak of."
        ]
    return [
        f"{problem}Look for a slope that does not vary within its groups, a group with one row for each "
        "of its effects, or two terms that make the same groups."
    ]


def _some(names: Sequence[str]) -> str:
    return joined([*names[:6], *[f"{len(names) - 6} more"] * (len(names) > 6)])


def _method(estimates: Estimates) -> str:
    if estimates.has_sigma:
        return "REML" if estimates.reml else "maximum likelihood"
    return "maximum likelihood" + " (Laplace approximation)" * bool(estimates.relative_factors)


def _tests(estimates: Estimates) -> dict[str, FloatArray]:
    ratios = estimates.coefficients / estimates.standard_errors
    tests = {"z value": ratios, "Pr(>|z|)": 2 * ndtr(-abs(ratios))}
    if not isinstance(estimates, LinearEstimates):
        return tests
    freedom = np.where(estimates.untestable, np.nan, estimates.satterthwaite.freedom(np.eye(len(ratios))))
    return {"df": freedom, "t value": ratios, "Pr(>|t|)": 2 * stdtr(freedom, -abs(ratios))} | tests


def _hyperparameters(
    block: GroupBlock, matrix: FloatArray, shifts: FloatArray, limits: FloatArray
) -> dict[str, FloatArray]:
    sds, correlations = sd_table(matrix, shifts, limits), correlation_table(matrix, shifts, limits)
    return {name: sds[i] if i == k else correlations[i, k] for name, (i, k) in _entries(block).items()}


def _entries(block: GroupBlock) -> dict[str, tuple[int, int]]:
    """Each SD's and correlation's place in the covariance matrix."""
    pairs = (pair for correlation in block.correlations for pair in correlation.pairs)
    sds = {f"sd({coef})": (k, k) for k, coef in enumerate(block.coefs)}
    return sds | {f"cor({block.coefs[i]},{block.coefs[k]})": (i, k) for i, k in pairs}
