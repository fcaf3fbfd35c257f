"""Likelihood-ratio tests between structures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import isnan, nan
from typing import NamedTuple

import numpy as np

from brmspy.errors import BrmspyError
from brmspy.likelihood.fits import Estimates, LinearProblem, Problem, likelihood_problem, unsupported_features
from brmspy.likelihood.inference.nesting import boundary_p_value
from brmspy.model import GroupBlock, Model
from brmspy.posterior import Posterior
from brmspy.pruning.screening.working import working_response
from brmspy.pruning.structure import Structure
from brmspy.pruning.terms import columns_of

NEGLIGIBLE = 1e-3
"""A smaller rise in deviance is the optimiser's error."""
FEW_EFFECTS = 200
"""Up to this many, rival peaks are likelier and further starts are cheap, so every fit tries them."""


class Evidence(NamedTuple):
    """A test of a smaller structure against a larger one. `p` is NaN if there is no test."""

    chisq: float = nan
    df: float = nan
    p: float = nan

    @property
    def is_missing(self) -> bool:
        return isnan(self.p)

    @property
    def why_missing(self) -> str:
        if self.df == 0:
            return "The design does not identify it, so the data are no evidence of a zero, and it stays."
        return "A likelihood fit did not converge, which is no evidence of a zero, so it stays."

    def __str__(self) -> str:
        return f"chi-square {self.chisq:.2f} on {self.df:.0f} df, p = {self.p:.2g}"


class Tests:
    """Fits each structure of one problem once."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.fits: dict[Structure, Estimates] = {}
        sizes = (each.n_levels * each.matrix.shape[1] for each in problem.columns.effects)
        self._is_small = sum(sizes) <= FEW_EFFECTS

    def compare(self, larger: Structure, smaller: Structure) -> Evidence:
        large = self.fit(larger, self.fits.get(smaller))
        small = self.fit(smaller, large)
        if small.deviance < large.deviance - NEGLIGIBLE:
            # The larger structure stopped at a lesser peak.
            large = self.fits[larger] = self._search(larger, small)
        df = larger.n_parameters - smaller.n_parameters
        if not (large.converged and small.converged):
            return Evidence(df=df)
        if (df := large.identification.n_parameters - small.identification.n_parameters) <= 0:
            return Evidence(df=0)
        rise = small.deviance - large.deviance
        rise = rise if rise > NEGLIGIBLE else 0.0
        return Evidence(rise, df, boundary_p_value(rise, df, larger.n_sds - smaller.n_sds))

    def fit(self, structure: Structure, start: Estimates | None = None) -> Estimates:
        if structure not in self.fits:
            found = self._search(structure, start)
            self.fits[structure] = found if found.converged or not start else self._search(structure, None)
        return self.fits[structure]

    def _search(self, structure: Structure, start: Estimates | None) -> Estimates:
        """REML does not shrink the SDs of few levels, and is valid since the fixed columns never change."""
        thorough = start is None or self._is_small
        if isinstance(self.problem, LinearProblem):
            return self.problem.fit(structure.blocks, start=start, thorough=thorough, reml=True)
        return self.problem.fit(structure.blocks, start=start, thorough=thorough)


class Screen:
    def __init__(
        self, model: Model, problem_of: Callable[[Sequence[GroupBlock]], Problem], name: str
    ) -> None:
        self.name = name
        self.as_coded = Tests(problem_of(model.blocks))
        centred = tuple(_centred(model, block) for block in model.blocks)
        self.centred = self.as_coded if centred == model.blocks else Tests(problem_of(centred))
        """On columns freed of their margins, so that no slope's evidence hangs on an origin."""

    @property
    def n_fitted(self) -> int:
        return len(self.as_coded.fits.keys() | self.centred.fits.keys())


def likelihood_screen(model: Model, structure: Structure) -> Screen | None:
    """None if the model has no likelihood fit, or needs its priors to be identified."""
    scalars = model.responses[0].scalars.values()
    if unsupported_features(model) or any(each.prior.is_constant for each in scalars):
        return None
    name = "restricted likelihood" if model.responses[0].family.normal_scale else "Laplace likelihood"
    try:
        screen = Screen(model, lambda blocks: likelihood_problem(replace(model, blocks=tuple(blocks))), name)
    except BrmspyError:
        return None
    return screen if screen.centred.fit(structure.uncorrelated()).converged else None


def working_screen(model: Model, posterior: Posterior) -> Screen:
    """`posterior` is of `model`, or of one with fewer group terms."""
    return Screen(model, working_response(posterior).problem, "working-response likelihood")


def _centred(model: Model, block: GroupBlock) -> GroupBlock:
    """Each uncentred column less its regression on its margins and on the earlier columns of its term."""
    columns, matrix = columns_of(model, block), block.matrix
    for k, (predictor, _, source) in enumerate(columns):
        margins = [
            j
            for j, other in enumerate(columns)
            if other.predictor == predictor
            and (
                set(other.source.variables) < set(source.variables)
                or (other.source.term == source.term and j < k)
            )
        ]
        if margins and not source.centred:
            matrix = matrix.copy() if matrix is block.matrix else matrix
            basis = block.matrix[:, margins]
            basis = basis / np.maximum(np.abs(basis).max(axis=0), np.finfo(float).tiny)
            matrix[:, k] -= basis @ np.linalg.lstsq(basis, matrix[:, k])[0]
    return block if matrix is block.matrix else replace(block, matrix=matrix)
