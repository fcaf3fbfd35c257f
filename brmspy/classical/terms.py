"""Tests of one likelihood fit's population-level terms."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from brmspy.arrays import FloatArray
from brmspy.design import build_design
from brmspy.design.terms.contrasts import Contrast
from brmspy.likelihood.fits import Estimates, LinearEstimates
from brmspy.likelihood.inference.hypotheses import (
    averaged_hypotheses,
    marginal_hypotheses,
    sequential_hypotheses,
)
from brmspy.likelihood.inference.nesting import spans
from brmspy.model import Model

TYPES = {
    1: "Type I: each term after those above it.",
    2: "Type II: each term after all those that do not contain it.",
    3: "Type III: each term averaged equally over other factors' levels, with numeric predictors at zero.",
}


def term_tests(model: Model, estimates: Estimates, type_: int) -> pd.DataFrame:
    hypotheses = _hypotheses(model, estimates, type_)
    if isinstance(estimates, LinearEstimates):
        rows = [_f_test(estimates, contrasts) for contrasts in hypotheses.values()]
        return pd.DataFrame(rows, index=list(hypotheses), columns=["NumDF", "DenDF", "F value", "Pr(>F)"])
    tests = [_wald_test(estimates, contrasts) for contrasts in hypotheses.values()]
    return pd.DataFrame(tests, index=list(hypotheses), columns=["Chisq", "Df", "Pr(>Chisq)"])


def _f_test(estimates: LinearEstimates, contrasts: FloatArray) -> tuple[int, float, float, float]:
    statistic, freedom = estimates.satterthwaite.f_test(contrasts)
    return len(contrasts), freedom, statistic, fdtrc(len(contrasts), freedom, statistic)


def _wald_test(estimates: Estimates, contrasts: FloatArray) -> tuple[float, int, float]:
    values = contrasts @ estimates.coefficients
    statistic = float(values @ np.linalg.solve(contrasts @ estimates.covariance @ contrasts.T, values))
    return statistic, len(contrasts), chdtrc(len(contrasts), statistic)


def _hypotheses(model: Model, estimates: Estimates, type_: int) -> dict[str, FloatArray]:
    own, design = model.predictors[0].design, model.design
    if type_ != 3:
        # lmerTest orthogonalises the plain columns. Counts differ too much in information for that.
        matrix = own.matrix if estimates.has_sigma else _information_root(estimates)
        return (sequential_hypotheses if type_ == 1 else marginal_hypotheses)(matrix, own.sources)
    picks_columns = "col(" in model.specification.formula_lines()[0]
    contrasts = {
        name: _centred(contrast, picks_columns) for name, contrast in design.recipe.contrasts.items()
    }
    rebuilt = build_design(design.recipe.responses, design.data, contrasts, design.functions)
    centred = rebuilt.responses[0].predictors["mu"]
    if centred.matrix.shape != own.matrix.shape or not spans(own.matrix, centred.matrix):
        centred = own  # Without its lower-order terms, a model depends on its coding.
    return averaged_hypotheses(own.matrix, centred.matrix, centred.sources)


def _information_root(estimates: Estimates) -> FloatArray:
    """Columns whose cross-products are the inverse covariance, which separation can leave near singular."""
    errors = estimates.standard_errors
    values, vectors = np.linalg.eigh(np.nan_to_num(estimates.covariance / np.outer(errors, errors)))
    return (vectors / np.sqrt(np.maximum(values, np.finfo(float).eps))).T / errors


def _centred(contrast: Contrast, keep_columns: bool) -> pd.DataFrame:
    """Satterthwaite's F depends a little on the basis; differences from the first level are lmerTest's."""
    count, width = contrast.matrix.shape
    matrix = contrast.matrix if keep_columns or width < count - 1 else np.eye(count, width, -1)
    return pd.DataFrame(
        matrix - matrix.mean(axis=0), index=list(contrast.levels), columns=list(contrast.suffixes)
    )
