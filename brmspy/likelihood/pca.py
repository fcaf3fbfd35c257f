"""rePCA: how many dimensions of each factor's effects the data support."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from brmspy.arrays import FloatArray
from brmspy.display import Block, Paragraph, Table
from brmspy.likelihood.fitted import FittedModel
from brmspy.likelihood.summary import identification_problems
from brmspy.posterior import Posterior
from brmspy.posterior.estimates import percent, tails
from brmspy.posterior.extractors import Tables

_MEASURES = ("SD", "Proportion", "Cumulative")


class RePCA(Tables):
    """For each grouping factor, a table with a row for each component, largest first."""

    def __init__(self) -> None:
        self.rotation: dict[str, pd.DataFrame] = {}
        """For a likelihood fit: each factor's loadings, coefficients x components."""
        self.units: dict[str, str] = {}
        self.note = ""

    def blocks(self) -> Sequence[Block]:
        tables = [
            Table(
                table,
                f"~{group} ({self.units[group]})",
                dict.fromkeys(table.filter(like="SD"), "#.4g"),
                ".4f",
            )
            for group, table in self.items()
        ]
        return [*tables, Paragraph(self.note)] if tables else super().blocks()


def components_of_estimates(fit: FittedModel) -> RePCA:
    result = RePCA()
    for block, root in zip(fit.model.blocks, fit.estimates.relative_factors, strict=True):
        sds, axes = principal_components(root)
        result[block.group] = table = _table(dict(zip(_MEASURES, _measures(sds), strict=True)))
        result.rotation[block.group] = pd.DataFrame(axes, index=list(block.coefs), columns=table.index)
        result.units[block.group] = _units(fit.estimates.has_sigma)
    notes = [f"Warning: {problem}" for problem in identification_problems(fit.model, fit.estimates)]
    result.note = (
        "\n".join(notes) or "A component with no variance is a dimension that the data do not support."
    )
    return result


def components_of_draws(posterior: Posterior, prob: float) -> RePCA:
    result, model, probs = RePCA(), posterior.model, tails(prob)
    for group in dict.fromkeys(block.group for block in model.blocks):
        own = [position for position, block in enumerate(model.blocks) if block.group == group]
        draws = [posterior.draws.blocks[position] for position in own]
        sds = -np.sort(-np.hstack([principal_sds(each.sds, each.correlation) for each in draws]), axis=1)
        noise = _noise(
            posterior, {predictor for position in own for predictor in model.blocks[position].predictors}
        )
        columns = {}
        for name, values in zip(
            _MEASURES, _measures(sds if noise is None else sds / noise[:, None]), strict=True
        ):
            columns[name] = values.mean(axis=0)
            columns |= {f"{name}.Q{percent(each)}": np.quantile(values, each, axis=0) for each in probs}
        result[group], result.units[group] = _table(columns), _units(noise is not None)
    result.note = (
        "Posterior means and equal-tailed intervals, the components ordered within each draw.\n"
        "No draw of an SD is zero, so judge a component by its upper limit, not by its lower."
    )
    return result


def _noise(posterior: Posterior, predictors: set[int]) -> FloatArray | None:
    """The draws of the residual SD, if there is one on the scale of all these predictors."""
    predictor = posterior.model.predictors[min(predictors)]
    name = posterior.model.responses[predictor.response].family.noise
    if len(predictors) > 1 or predictor.dpar != "mu" or name is None:
        return None
    draws = posterior.scalars(predictor.response).get(name)
    return draws if draws is not None and draws.all() else None


def _measures(sds: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    shares = variance_shares(sds)
    return sds, shares, shares.cumsum(axis=-1)


def _table(columns: dict[str, FloatArray]) -> pd.DataFrame:
    return pd.DataFrame(columns, index=[f"PC{k + 1}" for k in range(len(columns["SD"]))])


def _units(is_relative: bool) -> str:
    return "SDs in units of the residual SD" if is_relative else "SDs on the link scale"


def principal_components(root: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The SDs of `root @ root.T`, largest first, and its axes in columns, each largest loading positive."""
    axes, values, _ = np.linalg.svd(root)
    values = np.where(values > 1e-14 * values.max(initial=0), values, 0)
    signs = np.sign(axes[abs(axes).argmax(axis=0), np.arange(len(axes))])
    return np.pad(values, (0, len(root) - len(values))), axes * signs


def principal_sds(sds: FloatArray, correlation: FloatArray) -> FloatArray:
    """Draws x components, largest first, from draws of the SDs and of the correlation matrix."""
    variances = np.linalg.eigvalsh(correlation * sds[..., :, None] * sds[..., None, :])
    return np.sqrt(np.maximum(variances[..., ::-1], 0))


def variance_shares(sds: FloatArray) -> FloatArray:
    """Each component's share of the variance, along the last axis; NaN where there is no variance."""
    variances = sds**2
    totals = variances.sum(axis=-1, keepdims=True)
    return variances / np.where(totals > 0, totals, np.nan)
