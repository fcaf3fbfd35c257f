"""The summary of a fit, in brms's layout, under lines that say what was fitted, to what, and how."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd

from brmspy.design.encoded import is_category_specific
from brmspy.display import Block, Displayable, Fields, Heading, Paragraph, Table, fixed_format
from brmspy.families.catalogue.categories import Categorical
from brmspy.families.catalogue.ordinal import Ordinal
from brmspy.model.mixtures import describe_mixtures
from brmspy.model.model import Model, Response
from brmspy.model.series import describe_series
from brmspy.parameters.naming import (
    AUTOCOR,
    COEFFICIENTS,
    FAMILY,
    GROUP_LEVEL,
    LATENT_PREDICTORS,
    RESIDUAL,
    Section,
)
from brmspy.posterior.diagnostics import Diagnostics, printed_quantities
from brmspy.posterior.estimability import legend_of_marks, marked, prior_notes, prior_only_parameters
from brmspy.posterior.estimates import Interval, Point, centre_and_error, interval_bounds, percent
from brmspy.posterior.posterior import Posterior
from brmspy.priors import PriorTable
from brmspy.terms.protocol import term_sections


def heading_fields(posterior: Posterior) -> list[tuple[str, str]]:
    model, sampler = posterior.model, posterior.sampler
    lines = {
        "Draws": (
            f"{posterior.n_chains} chains, each with iter = {sampler.warmup + sampler.draws}; "
            f"warmup = {sampler.warmup}; thin = {sampler.thin};\n"
            f"total post-warmup draws = {posterior.n_draws}"
        ),
        "Imputed": f"{model.imputations} frames, pooled; Rhat and ESS are within frames"
        * bool(model.imputations),
        "Engine": f"{posterior.engine} ({posterior.engine_version}), NUTS; seed = {sampler.seed}",
        "Note": "".join(prior_notes(model)),
    }
    return model_fields(model, "; mi() can keep such rows") + [
        (label, text) for label, text in lines.items() if text
    ]


def model_fields(model: Model, advice: str = "") -> list[tuple[str, str]]:
    names = ", ".join(response.family.name for response in model.responses)
    lines = {
        "Family": f"MV({names})" if len(model.responses) > 1 else names,
        "Mixture": "\n".join(describe_mixtures(model)),
        "Links": "\n".join(map(_links, model.responses)),
        "Formula": "\n".join(model.specification.formula_lines()),
        "Data": f"data (Number of observations: {model.n_rows})",
        "Dropped": _dropped(model, advice),
        "Imputed": ", ".join(f"{label}: {count}" for label, count in model.design.imputed_counts.items()),
        "Coding": "\n".join(model.design.coding + model.design.recipe.describe_terms()),
        "Errors": describe_series(model),
        "Event": "\n".join(_outcomes(model, "binary")),
        "Order": "\n".join(_outcomes(model, "ordinal")),
        "Base": "\n".join(_outcomes(model, "categorical")),
    }
    return [(label, text) for label, text in lines.items() if text]


def _links(response: Response) -> str:
    family = response.family
    dpars = (dpar for dpar in response.predictors if not is_category_specific(dpar))
    return "; ".join(f"{dpar} = {family.link_name(dpar)}" for dpar in dpars)


def _dropped(model: Model, advice: str) -> str:
    dropped = model.design.dropped
    if not dropped.count:
        return ""
    causes = ", ".join(f"{column}: {count}" for column, count in dropped.by_column.items())
    return f"{dropped.count} row{'s' * (dropped.count != 1)} with missing values ({causes}){advice}"


def _outcomes(model: Model, kind: str) -> Iterator[str]:
    for response in model.responses:
        categories = response.observations.categories
        if response.family.kind != kind or not categories:
            continue
        if kind == "binary":
            yield f"{response.label} = {categories[1]} (against {categories[0]})"
        elif kind == "ordinal":
            own = cast(Ordinal, response.family.distribution)
            remarks = [f"{categories[0]} is the hurdle"] * own.has_hurdle
            remarks += [f"{own.threshold.replace('_', '-')} thresholds"] * (own.threshold != "flexible")
            order = " < ".join(categories[own.has_hurdle :])
            yield f"{response.label}: {order}" + f" ({'; '.join(remarks)})" * bool(remarks)
        elif (reference := cast(Categorical, response.family.distribution).reference(categories)) is None:
            yield f"{response.label} has no reference category"
        else:
            yield (
                f"{response.label} = " * (not response.family.distribution.columns)
                + f"{categories[reference]} is the reference category"
            )


_FORMATS = {"Bulk_ESS": ".0f", "Tail_ESS": ".0f"}


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Displayable):
    """Each table holds unrounded values, and is empty where the model has no such parameters."""

    heading: tuple[tuple[str, str], ...]
    tables: Mapping[Section, pd.DataFrame]
    """Each is also an attribute, such as `fixed`, `spec_pars` or `rescor`."""
    random: Mapping[str, pd.DataFrame]
    ngrps: Mapping[str, int]
    nobs: int
    prior: PriorTable | None
    footer: str
    problems: tuple[str, ...]
    digits: int | None = None
    prior_only: tuple[str, ...] = ()
    """The rows that the data cannot estimate."""
    notes: tuple[str, ...] = ()

    def __getattr__(self, name: str) -> pd.DataFrame:
        wanted = "rescor" if name == "rescor_pars" else name
        for section, table in vars(self).get("tables", {}).items():
            if section.attribute == wanted:
                return table
        raise AttributeError(f"A summary has no {name!r}.")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(section.attribute for section in self.tables)]

    def blocks(self) -> Sequence[Block]:
        priors = [] if self.prior is None else [Heading("Priors"), *self.prior.blocks()]
        return [
            Fields(self.heading),
            *priors,
            *(block for section in sorted([*self.tables, GROUP_LEVEL]) for block in self._section(section)),
            Paragraph(self.footer),
            *(Paragraph(f"Note: {note}") for note in self.notes),
            *(Paragraph(f"Warning: {problem}") for problem in self.problems),
        ]

    def _section(self, section: Section) -> Iterator[Block]:
        if section == GROUP_LEVEL:
            yield from [Heading(section.title)] * bool(self.random)
            for group, table in self.random.items():
                yield self._table(table, f"~{group} (Number of levels: {self.ngrps[group]})")
        elif len(table := self.tables[section]):
            table = marked(table, table.index.isin(self.prior_only))
            yield from (Heading(section.title), self._table(table), *legend_of_marks(table))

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

    def table(section: Section, group: str = "") -> pd.DataFrame:
        rows = [
            row for row, each in enumerate(printed) if (each.kind.section, each.group) == (section, group)
        ]
        return pd.DataFrame(numbers[rows], index=[printed[row].label for row in rows], columns=columns.copy())

    sections = [AUTOCOR, COEFFICIENTS, FAMILY, LATENT_PREDICTORS, RESIDUAL, *term_sections()]
    levels, prior_only = model.level_counts, prior_only_parameters(posterior)
    return Summary(
        heading=tuple(heading_fields(posterior)),
        tables={section: table(section) for section in sections},
        random={group: table(GROUP_LEVEL, group) for group in levels},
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
