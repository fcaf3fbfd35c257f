"""The summary of a fit, in brms's layout."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from brmspy.display import Block, Displayable, Fields, Heading, Paragraph, Table, fixed_format
from brmspy.model.draws.quantities import Quantity
from brmspy.posterior.diagnostics import Diagnostics, printed_quantities
from brmspy.posterior.estimability import legend_of_marks, marked, prior_only_parameters
from brmspy.posterior.estimates import Interval, Point, centre_and_error, interval_bounds, percent
from brmspy.posterior.extractors import COEFFICIENT_CLASSES
from brmspy.posterior.heading import heading_fields
from brmspy.posterior.record import Posterior
from brmspy.priors import PriorTable

_FORMATS = {"Bulk_ESS": ".0f", "Tail_ESS": ".0f"}


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Displayable):
    """Each table holds unrounded values, and is empty where the model has no such parameters."""

    heading: tuple[tuple[str, str], ...]
    fixed: pd.DataFrame
    random: Mapping[str, pd.DataFrame]
    spec_pars: pd.DataFrame
    rescor: pd.DataFrame
    splines: pd.DataFrame
    mo: pd.DataFrame
    ngrps: Mapping[str, int]
    nobs: int
    prior: PriorTable | None
    footer: str
    problems: tuple[str, ...]
    digits: int | None = None
    prior_only: tuple[str, ...] = ()
    """The rows of `fixed` and `mo` that the data cannot estimate."""
    notes: tuple[str, ...] = ()

    @property
    def rescor_pars(self) -> pd.DataFrame:
        return self.rescor

    def blocks(self) -> Sequence[Block]:
        priors = [] if self.prior is None else [Heading("Priors"), *self.prior.blocks()]
        groups: list[Block] = [
            self._table(table, f"~{group} (Number of levels: {self.ngrps[group]})")
            for group, table in self.random.items()
        ]
        return [
            Fields(self.heading),
            *priors,
            *self._section("Smoothing Spline Hyperparameters", self.splines),
            *([Heading("Multilevel Hyperparameters")] if groups else []),
            *groups,
            *self._section("Regression Coefficients", self.fixed),
            *self._section("Monotonic Simplex Parameters", self.mo),
            *self._section("Further Distributional Parameters", self.spec_pars),
            *self._section("Residual Correlations", self.rescor),
            Paragraph(self.footer),
            *(Paragraph(f"Note: {note}") for note in self.notes),
            *(Paragraph(f"Warning: {problem}") for problem in self.problems),
        ]

    def _section(self, title: str, table: pd.DataFrame) -> Iterator[Block]:
        if len(table):
            table = marked(table, table.index.isin(self.prior_only))
            yield from (Heading(title), self._table(table), *legend_of_marks(table))

    def _table(self, table: pd.DataFrame, caption: str = "") -> Table:
        return Table(table, caption, _FORMATS, fixed_format(self.digits))


def summarise(
    posterior: Posterior,
    diagnostics: Diagnostics,
    prob: float,
    interval: Interval,
    point: Point,
    priors: bool,
    digits: int | None,
) -> Summary:
    model, printed = posterior.model, printed_quantities(posterior)
    values = np.array([each.values for each in printed]).reshape(len(printed), posterior.n_draws).T
    bounds = interval_bounds(values, prob, interval)
    numbers = np.column_stack([*centre_and_error(values, point), *bounds, *diagnostics.measures])
    limits = [f"{side}-{percent(prob)}% CI" for side in "lu"]
    columns = pd.Index(["Estimate", "Est.Error", *limits, "Rhat", "Bulk_ESS", "Tail_ESS"])

    def section(belongs: Callable[[Quantity], bool]) -> pd.DataFrame:
        rows = [row for row, quantity in enumerate(printed) if belongs(quantity)]
        return pd.DataFrame(numbers[rows], index=[printed[row].label for row in rows], columns=columns.copy())

    def group_section(group: str) -> pd.DataFrame:
        return section(lambda quantity: quantity.group == group)

    levels, prior_only = model.level_counts, prior_only_parameters(posterior)
    return Summary(
        heading=tuple(heading_fields(posterior)),
        fixed=section(lambda quantity: quantity.class_ in COEFFICIENT_CLASSES),
        random={group: group_section(group) for group in levels},
        spec_pars=section(lambda quantity: quantity.is_family_parameter),
        rescor=section(lambda quantity: quantity.class_ == "rescor"),
        splines=section(lambda quantity: quantity.class_ == "sds"),
        mo=section(lambda quantity: quantity.class_ == "simo"),
        ngrps=levels,
        nobs=model.n_rows,
        prior=model.priors if priors else None,
        footer=_footer(interval, point),
        problems=tuple(diagnostics.problems),
        notes=diagnostics.notes,
        digits=digits,
        prior_only=tuple(each.label for each in printed if each.name in prior_only),
    )


def _footer(interval: Interval, point: Point) -> str:
    error = "scaled MAD" if point == "median" else "SD"
    kind = "equal-tailed" if interval == "eti" else "highest posterior density (HPD)"
    return (
        f"Estimate is the posterior {point}, Est.Error the {error}, and CI the {kind} interval.\n"
        "Bulk_ESS and Tail_ESS count effective draws. Rhat is 1 when the split chains agree."
    )
