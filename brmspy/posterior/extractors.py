"""brms's fixef, ranef, coef, VarCorr and as_draws_df."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from brmspy.arrays import FloatArray
from brmspy.display import Block, Displayable, Paragraph, Table
from brmspy.errors import BrmspyError, did_you_mean
from brmspy.model import Model, named_draws, quantities
from brmspy.model.copula import Copula
from brmspy.model.names import column_labels
from brmspy.parameters.naming import Owner
from brmspy.posterior.estimability import headed
from brmspy.posterior.estimates import DEFAULT_PROBS, estimate_names, estimate_table, estimates
from brmspy.posterior.options import Names, check_flags, listed, select
from brmspy.posterior.posterior import Posterior
from brmspy.posterior.uncertainty import Estimated


@dataclass(frozen=True, eq=False)
class EffectDraws:
    group: str
    levels: tuple[str, ...]
    prefix: str
    coef: str
    values: FloatArray
    """Draws x levels."""

    @property
    def label(self) -> str:
        return self.prefix + self.coef

    @property
    def variable(self) -> str:
        return f"r_{self.group}_{Owner(self.prefix).suffix}" if self.prefix else f"r_{self.group}"


def group_effects(posterior: Estimated) -> list[EffectDraws]:
    model = posterior.model
    return [
        EffectDraws(block.group, block.levels, model.predictors[block.predictors[k]].prefix, coef, effects)
        for block, values in zip(model.blocks, posterior.draws.blocks, strict=True)
        for k, coef, effects in block.named_effects(values.effects)
    ]


class Tables(Displayable, dict[str, Any]):
    """A dict of DataFrames, or of dicts of them, that prints as one result."""

    def blocks(self) -> Sequence[Block]:
        return list(_captioned(self, "")) or [Paragraph("The model has no group terms.")]


def _captioned(tables: Mapping[str, Any], stem: str) -> Iterator[Table]:
    for name, table in tables.items():
        if isinstance(table, Mapping):
            yield from _captioned(table, f"{stem}{name}: ")
        else:
            yield Table(table, stem + name)


@dataclass(frozen=True)
class TableOptions:
    """Whether tables hold estimates, and which, or the draws themselves."""

    model: Model
    summary: bool = True
    robust: bool = False
    probs: Sequence[float] = DEFAULT_PROBS

    def __post_init__(self) -> None:
        check_flags(summary=self.summary, robust=self.robust)

    def table(self, values: FloatArray, labels: Sequence[str]) -> pd.DataFrame:
        if self.summary:
            return headed(self.model, estimate_table(values, list(labels), self.probs, self.robust))
        return pd.DataFrame(values, columns=list(labels), copy=True)

    def nested(self, parts: Iterable[tuple[str, FloatArray]], labels: Sequence[str]) -> pd.DataFrame:
        """Each part's `table`, side by side under its name. A part with one column holds for every label."""
        names, arrays = [], []
        for name, values in parts:
            names.append(name)
            if self.summary:
                table = estimates(values, self.probs, self.robust)
                arrays.append(np.broadcast_to(table, (len(labels), table.shape[1])))
            else:
                arrays.append(np.broadcast_to(values, (len(values), len(labels))))
        inner = estimate_names(self.probs) if self.summary else list(labels)
        columns = pd.MultiIndex.from_product([names, inner])
        frame = pd.DataFrame(np.hstack(arrays), index=list(labels) if self.summary else None, columns=columns)
        return headed(self.model, frame) if self.summary else frame


def fixed_effects(posterior: Posterior, layout: TableOptions, pars: Names = None) -> pd.DataFrame:
    chosen = select(population(posterior), pars, "population-level coefficient")
    values = np.array(list(chosen.values())).reshape(len(chosen), posterior.n_draws).T
    return layout.table(values, list(chosen))


def random_effects(
    posterior: Posterior, layout: TableOptions, pars: Names = None, groups: Names = None
) -> Tables:
    by_group = select(effects_by_group(posterior), groups, "grouping factor")
    known = {label: None for _, columns in by_group.values() for label in columns}
    wanted = select(known, pars, "group-level coefficient")
    tables = Tables()
    for group, (levels, columns) in by_group.items():
        if parts := [
            (label, columns[label]) for label in (columns if pars is None else wanted) if label in columns
        ]:
            tables[group] = layout.nested(parts, levels)
    return tables


def group_coefficients(posterior: Posterior, layout: TableOptions, groups: Names = None) -> Tables:
    shared = population(posterior)
    by_group = select(effects_by_group(posterior), groups, "grouping factor")
    return Tables(
        (group, layout.nested(summed(shared, columns), levels))
        for group, (levels, columns) in by_group.items()
    )


def variance_components(posterior: Posterior, layout: TableOptions) -> Tables:
    model, draws = posterior.model, posterior.draws
    blocks, tables = list(zip(model.blocks, draws.blocks, strict=True)), Tables()
    for group in dict.fromkeys(block.group for block, _ in blocks):
        own = [(block, values) for block, values in blocks if block.group == group]
        labels = [label for block, _ in own for label in column_labels(model, block)]
        correlated = any(block.correlations for block, _ in own)
        correlation = _block_diagonal([values.correlation for _, values in own]) if correlated else None
        tables[group] = _components(np.hstack([values.sds for _, values in own]), correlation, labels, layout)
    sigmas = {
        response.name: posterior.scalars(position)["sigma"]
        for position, response in enumerate(model.responses)
        if "sigma" in response.scalars
    }
    if sigmas:
        # A copula's correlations are those of the residuals only where these are normal.
        are_normal = all(response.family.normal_scale for response in model.responses)
        is_joint = len(sigmas) == len(model.responses) and (
            are_normal or not isinstance(model.residuals, Copula)
        )
        rescor = draws.values.get("rescor") if is_joint else None
        tables["residual__"] = _components(np.column_stack([*sigmas.values()]), rescor, [*sigmas], layout)
    return tables


def population(posterior: Estimated) -> dict[str, FloatArray]:
    found = quantities(posterior.model, posterior.draws, effects=False)
    return {each.label: each.values for each in found if each.is_coefficient}


def effects_by_group(posterior: Estimated) -> dict[str, tuple[tuple[str, ...], dict[str, FloatArray]]]:
    by_group: dict[str, tuple[tuple[str, ...], dict[str, FloatArray]]] = {}
    for effects in group_effects(posterior):
        by_group.setdefault(effects.group, (effects.levels, {}))[1][effects.label] = effects.values
    return by_group


def summed(
    population: Mapping[str, FloatArray], effects: Mapping[str, FloatArray]
) -> Iterator[tuple[str, FloatArray]]:
    rest = {label: values[:, None] for label, values in population.items()}
    totals: dict[str, FloatArray] = {}
    for label, values in effects.items():
        # One effect bears on every threshold, and on every coefficient that cs() gives its term.
        for name in [name for name in rest if name.startswith(f"{label}[")] or [label]:
            stem, is_indexed, _ = name.partition("[")
            start = totals.get(name, rest.get(name, rest.get(stem, np.zeros(1))))
            # An ordinal model subtracts its linear predictor from each threshold.
            totals[name] = start - values if is_indexed and stem.endswith("Intercept") else start + values
    yield from totals.items()
    yield from (pair for pair in rest.items() if pair[0] not in totals)


def _components(
    sds: FloatArray, correlation: FloatArray | None, labels: list[str], layout: TableOptions
) -> Tables:
    tables = Tables(sd=layout.table(sds, labels))
    if correlation is not None:
        for name, matrix in ("cor", correlation), ("cov", correlation * sds[:, :, None] * sds[:, None, :]):
            tables[name] = layout.nested(zip(labels, np.moveaxis(matrix, 2, 0), strict=True), labels)
    return tables


def _block_diagonal(matrices: list[FloatArray]) -> FloatArray:
    ends = np.cumsum([matrix.shape[1] for matrix in matrices])
    whole = np.zeros((len(matrices[0]), ends[-1], ends[-1]))
    for matrix, end in zip(matrices, ends, strict=True):
        start = end - matrix.shape[1]
        whole[:, start:end, start:end] = matrix
    return whole


def draws_columns(posterior: Posterior) -> dict[str, FloatArray]:
    """Views of the draws, by brms's names."""
    columns = named_draws(posterior.model, posterior.draws)
    log_densities = {"lprior": columns.pop("lprior"), "lp__": posterior.statistics["lp__"].ravel()}
    return {**columns, **(posterior.prior_draws or {}), **log_densities}


def draws_table(
    posterior: Posterior, variable: str | Collection[str] | None = None, regex: bool = False
) -> pd.DataFrame:
    columns = draws_columns(posterior)
    check_flags(regex=regex)
    if variable is not None:
        columns = select_columns(columns, variable, regex)
    values = np.array(list(columns.values())).reshape(len(columns), posterior.n_draws)
    chain, iteration = np.indices(posterior.statistics["lp__"].shape).reshape(2, -1) + 1
    places = pd.DataFrame({".chain": chain, ".iteration": iteration, ".draw": np.arange(len(chain)) + 1})
    return pd.concat([pd.DataFrame(values.T, columns=list(columns), copy=False), places], axis=1)


def select_columns(
    columns: Mapping[str, FloatArray], variable: str | Collection[str], regex: bool = False
) -> dict[str, FloatArray]:
    """A name without its brackets, such as `r_subj`, selects all of its elements."""
    chosen: dict[str, FloatArray] = {}
    for wanted in map(str, listed(variable)):
        try:
            pattern = re.compile(wanted if regex else rf"\A{re.escape(wanted)}(\[|\Z)")
        except re.error as error:
            raise BrmspyError(f"{wanted!r} is not a valid regular expression: {error}.") from None
        matches = {name: values for name, values in columns.items() if pattern.search(name)}
        if not matches:
            hint = did_you_mean(wanted, columns) or " fit.variables() lists them."
            raise BrmspyError(f"No parameter matches {wanted!r}.{hint}")
        chosen |= matches
    return chosen
