"""anova: likelihood-ratio tests between fits, or tests of one fit's terms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from brmspy.arrays import FloatArray
from brmspy.design import ColumnSource, build_design
from brmspy.design.contrasts import Contrast
from brmspy.display import Block, Displayable, Fields, Paragraph, Table
from brmspy.errors import BrmspyError
from brmspy.fitting.blas import single_threaded_blas
from brmspy.inference.wald_tests import P_FORMAT
from brmspy.likelihood.bootstrap import bootstrap_p_value
from brmspy.likelihood.estimates import Estimates
from brmspy.likelihood.fitted import FittedModel
from brmspy.likelihood.linear import LinearEstimates
from brmspy.likelihood.nesting import (
    adds_untestable_columns,
    boundaries_between,
    boundary_p_value,
    have_same_fixed_part,
    require_same_data,
    spans,
)
from brmspy.likelihood.submodels import triangle_of
from brmspy.likelihood.summary import identification_problems
from brmspy.model import Model

_TESTS = ("Chisq", "Df", "Pr(>Chisq)", "Pr(boundary)")
_FORMATS = {
    "Df": ".0f",
    "DenDF": ".1f",
    **dict.fromkeys(("Pr(>Chisq)", "Pr(boundary)", "Pr(boot)", "Pr(>F)"), P_FORMAT),
}


@dataclass(frozen=True, eq=False, repr=False)
class Anova(Displayable):
    table: pd.DataFrame
    formulas: Mapping[str, str]
    notes: tuple[str, ...]

    def __getitem__(self, column: str) -> pd.Series:
        return self.table[column]

    def blocks(self) -> Sequence[Block]:
        body = (
            Table(self.table, formats=_FORMATS)
            if len(self.table)
            else Paragraph("There are no terms to test.")
        )
        return [Fields(list(self.formulas.items())), body, Paragraph("\n".join(self.notes))]


def compare_fits(
    named: Mapping[str, FittedModel],
    formulas: Mapping[str, str],
    refit: bool | None,
    nsim: int | None,
    seed: int,
) -> Anova:
    require_same_data(named)
    named, notes = _comparable(named, refit)
    ordered = dict(sorted(named.items(), key=lambda item: item[1].npar))
    rows = [[np.nan] * len(_TESTS), *(_test(ordered, *pair, notes) for pair in pairwise(ordered))]
    table = pd.DataFrame(
        [
            (fit.npar, fit.aic, fit.bic, fit.loglik, fit.deviance, *row)
            for fit, row in zip(ordered.values(), rows, strict=True)
        ],
        index=list(ordered),
        columns=["npar", "AIC", "BIC", "logLik", "deviance", *_TESTS],
    )
    if nsim is not None:
        pairs = zip(pairwise(ordered.values()), table["Pr(>Chisq)"].notna().iloc[1:], strict=True)
        with single_threaded_blas():
            found = [
                bootstrap_p_value(*pair, nsim, seed) if is_tested else np.nan for pair, is_tested in pairs
            ]
        table["Pr(boot)"] = [np.nan, *found]
        notes.append(
            f"Pr(boot) is from {nsim:,} data sets simulated from the smaller model. Near 0.05, its "
            f"Monte Carlo error is {(0.05 * 0.95 / nsim) ** 0.5:.3f}."
        )
    if table["Pr(boundary)"].notna().any():
        notes.append("Pr(boundary) allows for testing a variance at zero, where Pr(>Chisq) is too large.")
    notes += [f"Warning: {name} did not converge." for name, fit in ordered.items() if not fit.converged]
    for name, fit in ordered.items():
        notes += [f"Warning ({name}): {each}" for each in identification_problems(fit.model, fit.estimates)]
    formulas = {name: formulas[name] for name in ordered}
    return Anova(table, formulas, ("Each model is tested against the one above it.", *notes))


def anova_of_terms(fit: FittedModel, formula: str, type_: Any) -> Anova:
    number = {"1": 1, "2": 2, "3": 3, "I": 1, "II": 2, "III": 3}.get(str(type_))
    if number is None:
        raise BrmspyError(f"type must be 1, 2 or 3, not {type_!r}.")
    method = "F tests with Satterthwaite's degrees of freedom." if fit.estimates.has_sigma else "Wald tests."
    table, notes = term_tests(fit.model, fit.estimates, number)
    notes += ["Warning: the fit did not converge."] * (not fit.converged)
    notes += [f"Warning: {problem}" for problem in identification_problems(fit.model, fit.estimates)]
    return Anova(table, {"Formula": formula}, (method, *notes))


def _comparable(
    fits: Mapping[str, FittedModel], refit: bool | None
) -> tuple[Mapping[str, FittedModel], list[str]]:
    first, restricted = next(iter(fits.values())), [name for name, fit in fits.items() if fit.REML]
    if not restricted:
        return fits, []
    if len(restricted) < len(fits):
        obstacle = "a REML fit cannot be compared with an ML fit"
    elif not all(have_same_fixed_part(first.model, fit.model) for fit in fits.values()):
        obstacle = "REML fits with different fixed effects cannot be compared"
    elif not refit:
        return fits, ["The models share their fixed effects, so their REML likelihoods are compared."]
    else:
        obstacle = "refit=True"
    if refit is False:
        raise BrmspyError(f"refit=False does not apply here: {obstacle}. Leave it out, to refit by ML.")
    refitted = {name: FittedModel(fits[name].model, False, fits[name].precisions) for name in restricted}
    return {**fits, **refitted}, [
        f"Refitted {', '.join(restricted)} by ML in place of REML, because {obstacle}."
    ]


def _n_identified(fit: FittedModel) -> int:
    return len(fit.estimates.coefficients) + fit.estimates.identification.n_parameters


def _test(fits: Mapping[str, FittedModel], smaller: str, larger: str, notes: list[str]) -> list[float]:
    small, large = fits[smaller], fits[larger]
    boundaries, freedom = boundaries_between(small, large), _n_identified(large) - _n_identified(small)
    if boundaries is None:
        notes.append(
            f"{smaller} is not nested in {larger}, so there is no p-value. Compare their AIC or BIC."
        )
        return [np.nan] * len(_TESTS)
    if adds_untestable_columns(small, large):
        notes.append(
            f"What {larger} adds to {smaller} cannot be told from group effects, so there is no test."
        )
        return [np.nan] * len(_TESTS)
    if freedom <= 0:
        notes.append(
            f"{larger} has no more identified parameters than {smaller}, so there is nothing to test."
        )
        return [np.nan] * len(_TESTS)
    if freedom != large.npar - small.npar:
        notes.append(f"The Df of {larger} counts only the parameters that the design identifies.")
        boundaries = 0  # Other variances can stand in for these, so zero need not be a boundary.
    gain = small.deviance - large.deviance
    if gain < -0.01:
        notes.append(
            f"Warning: {larger} fits worse than {smaller}, which it contains, so it missed its maximum."
        )
    statistic = gain if gain > 1e-7 else 0.0
    corrected = boundary_p_value(statistic, freedom, boundaries) if boundaries else np.nan
    return [statistic, freedom, chdtrc(freedom, statistic), corrected]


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
    if (counts := model.row_weights(0)) is not None:
        triangle = np.linalg.qr(columns * np.sqrt(counts)[:, None])[1]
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


def term_columns(sources: Sequence[ColumnSource]) -> dict[str, list[int]]:
    columns: dict[str, list[int]] = {}
    for position, source in enumerate(sources):
        if source.order:
            columns.setdefault(source.term, []).append(position)
    return columns


def sequential_hypotheses(matrix: FloatArray, sources: Sequence[ColumnSource]) -> dict[str, FloatArray]:
    """Type I: each term after those before it."""
    triangle = triangle_of(matrix)
    return {term: _after(triangle, range(own[0]), own) for term, own in term_columns(sources).items()}


def marginal_hypotheses(matrix: FloatArray, sources: Sequence[ColumnSource]) -> dict[str, FloatArray]:
    """Type II: each term after all those that do not contain it."""
    triangle, hypotheses = triangle_of(matrix), {}
    for term, own in term_columns(sources).items():
        variables = set(sources[own[0]].variables)
        others = [
            position for position, source in enumerate(sources) if not variables <= set(source.variables)
        ]
        is_last = len(others) + len(own) == len(sources)
        hypotheses[term] = np.eye(len(sources))[own] if is_last else _after(triangle, others, own)
    return hypotheses


def _after(triangle: FloatArray, earlier: Sequence[int], own: Sequence[int]) -> FloatArray:
    basis, ordered = np.linalg.qr(triangle[:, [*earlier, *own]])
    return (basis / ordered.diagonal())[:, len(earlier) :].T @ triangle
