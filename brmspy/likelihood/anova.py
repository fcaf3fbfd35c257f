"""anova: likelihood-ratio tests between fits, or tests of one fit's terms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from brmspy.display import Block, Displayable, Fields, Paragraph, Table
from brmspy.errors import BrmspyError
from brmspy.likelihood.inference.nesting import boundary_p_value
from brmspy.likelihood.pairs import (
    adds_untestable_columns,
    boundaries_between,
    have_same_fixed_part,
    require_same_data,
)
from brmspy.likelihood.record import Maximum
from brmspy.likelihood.summary import P_FORMAT, identification_problems
from brmspy.likelihood.terms import term_tests

_TESTS = ("Chisq", "Df", "Pr(>Chisq)", "Pr(boundary)")
_FORMATS = {"Df": ".0f", "DenDF": ".1f", **dict.fromkeys(("Pr(>Chisq)", "Pr(boundary)", "Pr(>F)"), P_FORMAT)}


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


def compare_fits(named: Mapping[str, Maximum], formulas: Mapping[str, str], refit: bool | None) -> Anova:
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
    if table["Pr(boundary)"].notna().any():
        notes.append("Pr(boundary) allows for testing a variance at zero, where Pr(>Chisq) is too large.")
    notes += [f"Warning: {name} did not converge." for name, fit in ordered.items() if not fit.converged]
    for name, fit in ordered.items():
        notes += [f"Warning ({name}): {each}" for each in identification_problems(fit.model, fit.estimates)]
    formulas = {name: formulas[name] for name in ordered}
    return Anova(table, formulas, ("Each model is tested against the one above it.", *notes))


def anova_of_terms(fit: Maximum, formula: str, type_: Any) -> Anova:
    number = {"1": 1, "2": 2, "3": 3, "I": 1, "II": 2, "III": 3}.get(str(type_))
    if number is None:
        raise BrmspyError(f"type must be 1, 2 or 3, not {type_!r}.")
    method = "F tests with Satterthwaite's degrees of freedom." if fit.estimates.has_sigma else "Wald tests."
    table, notes = term_tests(fit.model, fit.estimates, number)
    notes += ["Warning: the fit did not converge."] * (not fit.converged)
    notes += [f"Warning: {problem}" for problem in identification_problems(fit.model, fit.estimates)]
    return Anova(table, {"Formula": formula}, (method, *notes))


def _comparable(fits: Mapping[str, Maximum], refit: bool | None) -> tuple[Mapping[str, Maximum], list[str]]:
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
    refitted = {name: Maximum(fits[name].model, False, fits[name].precisions) for name in restricted}
    return {**fits, **refitted}, [
        f"Refitted {', '.join(restricted)} by ML in place of REML, because {obstacle}."
    ]


def _n_identified(fit: Maximum) -> int:
    return len(fit.estimates.coefficients) + fit.estimates.identification.n_parameters


def _test(fits: Mapping[str, Maximum], smaller: str, larger: str, notes: list[str]) -> list[float]:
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
