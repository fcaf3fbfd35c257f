"""fixef, ranef, coef and VarCorr of a likelihood fit, in the shapes of a Bayesian fit's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri

from brmspy.arrays import FloatArray
from brmspy.likelihood.estimates import Estimates
from brmspy.model import GroupBlock, Model
from brmspy.posterior.estimates import check_probs, estimate_names
from brmspy.posterior.extractors import Tables
from brmspy.posterior.options import Names, select
from brmspy.solver.crossproducts import Effects


def normal_limits(values: FloatArray, errors: FloatArray, probs: Sequence[float]) -> FloatArray:
    return _stacked(values, errors, _around(values, errors, probs))


def sd_table(matrix: FloatArray, shifts: FloatArray, limits: FloatArray) -> FloatArray:
    """`limits` has those of each SD on its diagonal, and of each correlation off it. Wald's are too short."""
    errors = np.sqrt(_varying(matrix)) * _error(_log_sd_shifts(matrix, shifts))
    return _stacked(np.sqrt(matrix.diagonal()), errors, limits.diagonal().T)


def correlation_table(matrix: FloatArray, shifts: FloatArray, limits: FloatArray) -> FloatArray:
    """A correlation with a coefficient that does not vary is NaN."""
    sds, log_shifts = np.sqrt(_varying(matrix)), _log_sd_shifts(matrix, shifts)
    values = np.clip(matrix / np.outer(sds, sds), -1, 1)
    changes = shifts / np.outer(sds, sds) - values * (log_shifts[:, None] + log_shifts[..., None])
    result = _stacked(values, np.where(abs(values) < 1 - 1e-12, _error(changes), np.nan), limits)
    result[np.diag_indices(len(matrix))] = [1, 0, *[1] * limits.shape[-1]]
    return result


def covariance_table(matrix: FloatArray, shifts: FloatArray, limits: FloatArray) -> FloatArray:
    """A variance's limits are the squares of its SD's, and a covariance has none."""
    variances, is_variance = _varying(matrix), np.eye(len(matrix), dtype=bool)[..., None]
    errors = _error(shifts) + 0 * np.outer(variances, variances)
    return _stacked(matrix, errors, np.where(is_variance, limits**2, np.nan))


def no_limits(estimates: Estimates, count: int) -> list[FloatArray]:
    """For each factor's matrix, then the residual's."""
    return [np.full((width, width, count), np.nan) for width in (*map(len, estimates.relative_factors), 1)]


def _varying(matrix: FloatArray) -> FloatArray:
    return np.where(matrix.diagonal() > 0, matrix.diagonal(), np.nan)


def _log_sd_shifts(matrix: FloatArray, shifts: FloatArray) -> FloatArray:
    return shifts.diagonal(axis1=1, axis2=2) / (2 * _varying(matrix))


def _error(shifts: FloatArray) -> FloatArray:
    return np.sqrt(np.square(shifts).sum(axis=0))


def _around(values: FloatArray, errors: FloatArray, probs: Sequence[float]) -> FloatArray:
    return values[..., None] + errors[..., None] * np.where(errors[..., None] == 0, 0, ndtri(np.array(probs)))


def _stacked(values: FloatArray, errors: FloatArray, limits: FloatArray) -> FloatArray:
    return np.concatenate([values[..., None], errors[..., None], limits], axis=-1)


def flat_table(values: FloatArray, index: Sequence[str] | pd.Index, probs: Sequence[float]) -> pd.DataFrame:
    return pd.DataFrame(values, index=pd.Index(index), columns=estimate_names(probs))


def fixef_table(model: Model, estimates: Estimates, probs: Sequence[float], pars: Names) -> pd.DataFrame:
    chosen = select(_positions(model.predictors[0].design.coefs), pars, "population-level coefficient")
    values = normal_limits(estimates.coefficients, estimates.standard_errors, check_probs(probs))
    return flat_table(values[list(chosen.values())], list(chosen), probs)


def ranef_tables(
    model: Model, estimates: Estimates, probs: Sequence[float], pars: Names, groups: Names
) -> Tables:
    known = _positions([coef for block in model.blocks for coef in block.coefs])
    wanted, tables = select(known, pars, "group-level coefficient"), Tables()
    for group, factor in _chosen_groups(model, groups).items():
        block, columns = model.blocks[factor], _positions(model.blocks[factor].coefs)
        values = normal_limits(estimates.effects[factor], estimates.effect_sds[factor], check_probs(probs))
        if parts := {
            coef: values[:, columns[coef]]
            for coef in (columns if pars is None else wanted)
            if coef in columns
        }:
            tables[group] = _nested(parts, block.levels, probs)
    return tables


def coef_tables(model: Model, estimates: Estimates, probs: Sequence[float], groups: Names) -> Tables:
    population = normal_limits(estimates.coefficients, estimates.standard_errors, check_probs(probs))
    names, tables = model.predictors[0].design.coefs, Tables()
    for group, factor in _chosen_groups(model, groups).items():
        block = model.blocks[factor]
        own = normal_limits(*_summed(model, estimates, factor), check_probs(probs))
        parts = dict(zip(block.coefs, own.swapaxes(0, 1), strict=True))
        rest = {name: row for name, row in zip(names, population, strict=True) if name not in parts}
        tables[group] = _nested(parts | rest, block.levels, probs)
    return tables


def varcorr_tables(
    model: Model, estimates: Estimates, probs: Sequence[float], limits: Sequence[FloatArray]
) -> Tables:
    tables = Tables()
    for block, *own in zip(
        model.blocks, estimates.group_covariances, estimates.covariance_shifts, limits, strict=False
    ):
        tables[block.group] = _components(block, probs, *own)
    if estimates.has_sigma:
        values = sd_table(np.array([[estimates.sigma**2]]), estimates.covariance_shifts[-1], limits[-1])
        tables["residual__"] = Tables(sd=flat_table(values, [model.responses[0].name], probs))
    return tables


def _components(
    block: GroupBlock, probs: Sequence[float], matrix: FloatArray, shifts: FloatArray, limits: FloatArray
) -> Tables:
    tables = Tables(sd=flat_table(sd_table(matrix, shifts, limits), block.coefs, probs))
    if block.correlations:
        is_free = np.eye(len(matrix), dtype=bool)
        for correlation in block.correlations:
            is_free[np.ix_(correlation.members, correlation.members)] = True
        for name, table in ("cor", correlation_table), ("cov", covariance_table):
            values = np.where(is_free[..., None], table(matrix, shifts, limits), 0)
            tables[name] = _nested(dict(zip(block.coefs, values, strict=True)), block.coefs, probs)
    return tables


def _summed(model: Model, estimates: Estimates, factor: int) -> tuple[FloatArray, FloatArray]:
    """Each level's own coefficients and their errors, as the predictions of rows that pick them out."""
    shape, names = estimates.effects[factor].shape, model.predictors[0].design.coefs
    picks = np.array([[float(coef == name) for name in names] for coef in model.blocks[factor].coefs])
    levels, columns = np.indices(shape).reshape(2, -1)
    effects = [
        Effects(np.zeros_like(levels), np.zeros((len(levels), len(block.coefs))), len(block.levels))
        for block in model.blocks
    ]
    effects[factor] = Effects(levels, np.eye(shape[1])[columns], shape[0])
    errors = estimates.predictor_errors(picks[columns], effects)
    return estimates.effects[factor] + picks @ estimates.coefficients, errors.reshape(shape)


def _chosen_groups(model: Model, groups: Names) -> dict[str, int]:
    return select(_positions([block.group for block in model.blocks]), groups, "grouping factor")


def _positions(names: Sequence[str]) -> dict[str, int]:
    return {name: position for position, name in enumerate(names)}


def _nested(parts: Mapping[str, FloatArray], labels: Sequence[str], probs: Sequence[float]) -> pd.DataFrame:
    statistics = estimate_names(probs)
    values = np.hstack([np.broadcast_to(part, (len(labels), len(statistics))) for part in parts.values()])
    return pd.DataFrame(
        values, index=list(labels), columns=pd.MultiIndex.from_product([list(parts), statistics])
    )
