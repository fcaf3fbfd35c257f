"""Tests of one likelihood fit's population-level terms."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from brmspy.arrays import FloatArray
from brmspy.design import ColumnSource, build_design
from brmspy.design.contrasts import Contrast
from brmspy.likelihood.fits import Estimates, LinearEstimates
from brmspy.likelihood.inference.hypotheses import (
    marginal_hypotheses,
    sequential_hypotheses,
    term_columns,
)
from brmspy.likelihood.inference.nesting import spans
from brmspy.model import Model

_TYPES = {
    1: "Type I: each term after those above it.",
    2: "Type II: each term after all those that do not contain it.",
    3: "Type III: each term averaged equally over other factors' levels, with numeric predictors at zero.",
}


def term_tests(model: Model, estimates: Estimates, type_: int) -> tuple[pd.DataFrame, list[str]]:
    """The table, and what it tested in words."""
    columns, sources, notes = _standard_columns(model)
    hypotheses = _hypotheses(model, estimates, type_, columns, sources)
    if isinstance(estimates, LinearEstimates):
        rows = [_f_test(estimates, contrasts) for contrasts in hypotheses.values()]
        table = pd.DataFrame(rows, index=list(hypotheses), columns=["NumDF", "DenDF", "F value", "Pr(>F)"])
    else:
        tests = [_wald_test(estimates, contrasts) for contrasts in hypotheses.values()]
        table = pd.DataFrame(tests, index=list(hypotheses), columns=["Chisq", "Df", "Pr(>Chisq)"])
    return table, [_TYPES[type_], *notes]


def _f_test(estimates: LinearEstimates, contrasts: FloatArray) -> tuple[int, float, float, float]:
    if estimates.identification.affects(contrasts):
        return len(contrasts), np.nan, np.nan, np.nan
    statistic, freedom = estimates.satterthwaite.f_test(contrasts)
    return len(contrasts), freedom, statistic, fdtrc(len(contrasts), freedom, statistic)


def _wald_test(estimates: Estimates, contrasts: FloatArray) -> tuple[float, int, float]:
    if estimates.identification.affects(contrasts):
        return np.nan, len(contrasts), np.nan
    values = contrasts @ estimates.coefficients
    statistic = float(values @ np.linalg.solve(contrasts @ estimates.covariance @ contrasts.T, values))
    return statistic, len(contrasts), chdtrc(len(contrasts), statistic)


def _hypotheses(
    model: Model, estimates: Estimates, type_: int, columns: FloatArray, sources: Sequence[ColumnSource]
) -> dict[str, FloatArray]:
    """Stated for the standard columns, then taken to the model's own coefficients."""
    basis, triangle = np.linalg.qr(columns)
    to_standard = np.linalg.solve(triangle, basis.T @ model.predictors[0].design.matrix)
    terms = term_columns(sources)
    # With one term the types are one hypothesis. Its df then follow lmerTest, which states it as type I.
    if type_ == 3 and len(terms) > 1:
        return {term: to_standard[own] for term, own in terms.items()}
    # lmerTest orthogonalises the plain columns. Counts differ too much in information for that.
    matrix = triangle if estimates.has_sigma else _information_root(estimates) @ np.linalg.inv(to_standard)
    stated = (marginal_hypotheses if type_ == 2 and len(terms) > 1 else sequential_hypotheses)(
        matrix, sources
    )
    return {term: rows @ to_standard for term, rows in stated.items()}


def _standard_columns(model: Model) -> tuple[FloatArray, list[ColumnSource], list[str]]:
    """The same model with an intercept and contrasts that sum to zero, so no test hangs on the coding."""
    own, design = model.predictors[0].design, model.design
    picks_columns = "col(" in model.specification.formula_lines()[0]
    contrasts = {
        name: _centred(contrast, picks_columns) for name, contrast in design.recipe.contrasts.items()
    }
    rebuilt = build_design(design.recipe.responses, design.data, contrasts, design.functions)
    centred = rebuilt.responses[0].predictors["mu"]
    if centred.matrix.shape != own.matrix.shape or not spans(own.matrix, centred.matrix):
        centred = own  # Without its lower-order terms, a model depends on its coding.
    matrix, sources, terms = centred.matrix, list(centred.sources), term_columns(centred.sources)
    notes = {
        term: f"{term} lacks a term below it, so its test is that all its coefficients are zero."
        for term, places in terms.items()
        if "indicators" in sources[places[0]].codings
    }
    for term in notes:
        indicators = matrix[:, terms[term]]
        if len(terms[term]) > 1 and (indicators.sum(axis=1) == 1).all():
            # These stand in for the intercept. The first gives way to it, and the rest become contrasts.
            first, matrix = terms[term][0], matrix.copy()
            matrix[:, terms[term]] -= 1 / len(terms[term])
            matrix = np.column_stack([np.ones(len(matrix)), np.delete(matrix, first, axis=1)])
            sources = [ColumnSource("1", (), "1"), *sources[:first], *sources[first + 1 :]]
            notes[term] = f"{term} is tested for differences between levels, as if there were an intercept."
            break
    return matrix, sources, list(notes.values())


def _information_root(estimates: Estimates) -> FloatArray:
    """Columns whose cross-products are the inverse covariance, which separation can leave near singular."""
    errors = np.sqrt(estimates.covariance.diagonal())
    values, vectors = np.linalg.eigh(np.nan_to_num(estimates.covariance / np.outer(errors, errors)))
    return (vectors / np.sqrt(np.maximum(values, np.finfo(float).eps))).T / errors


def _centred(contrast: Contrast, keep_columns: bool) -> pd.DataFrame:
    """Satterthwaite's F depends a little on the basis; differences from the first level are lmerTest's."""
    count, width = contrast.matrix.shape
    matrix = contrast.matrix if keep_columns or width < count - 1 else np.eye(count, width, -1)
    return pd.DataFrame(
        matrix - matrix.mean(axis=0), index=list(contrast.levels), columns=list(contrast.suffixes)
    )
