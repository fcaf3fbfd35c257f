"""A model at the maximum of its likelihood."""

from __future__ import annotations

import math

import pandas as pd

from brmspy.arrays import FloatArray
from brmspy.errors import warn
from brmspy.families import Family
from brmspy.fitting.blas import single_threaded_blas
from brmspy.likelihood.estimates import Estimates, Solution
from brmspy.likelihood.linear import LinearProblem
from brmspy.likelihood.problems import likelihood_problem, structure_of
from brmspy.likelihood.summary import convergence_problems, identification_problems
from brmspy.model import Model


class FittedModel:
    """`precisions` are lme4's weights, one a row. With the `solution` of a saved fit, nothing is searched."""

    estimates: Estimates
    _weights_column: str | None = None
    """Where the precisions came from, if they were given by name."""

    def __init__(
        self, model: Model, reml: bool, precisions: FloatArray | None, solution: Solution | None = None
    ) -> None:
        self.model, self.precisions = model, precisions
        with single_threaded_blas():
            problem, structure = likelihood_problem(model, precisions), structure_of(model)
            if solution is not None:
                self._solution, self.estimates = solution, problem._restored(structure, solution, reml)
                return
            found = (
                problem.fit(structure, reml=reml)
                if isinstance(problem, LinearProblem)
                else problem.fit(structure)
            )
            self._solution = found.solution
            # The errors come from finite differences. Taking them as a saved fit does gives both the same.
            self.estimates = problem._restored(structure, found.solution, reml) if found.converged else found
            problems = convergence_problems(model, self.estimates)
            if self.estimates.untestable.any():
                problems += identification_problems(model, self.estimates)
        for each in problems:
            warn(each)

    @property
    def family(self) -> Family:
        return self.model.responses[0].family

    @property
    def data(self) -> pd.DataFrame:
        """The columns and rows that the model uses."""
        return self.model.design.data.copy()

    @property
    def nobs(self) -> int:
        return self.model.n_rows

    @property
    def ngrps(self) -> dict[str, int]:
        return self.model.level_counts

    @property
    def REML(self) -> bool:
        return self.estimates.reml

    @property
    def loglik(self) -> float:
        """The log-likelihood; under REML, the restricted one."""
        return self.estimates.loglik

    @property
    def deviance(self) -> float:
        """Minus twice `loglik`."""
        return self.estimates.deviance

    @property
    def npar(self) -> int:
        return self.estimates.n_parameters

    @property
    def aic(self) -> float:
        return self.deviance + 2 * self.npar

    @property
    def bic(self) -> float:
        weights = self.model.responses[0].observations.weights
        return self.deviance + math.log(self.nobs if weights is None else weights.sum()) * self.npar

    @property
    def sigma(self) -> float:
        """The residual SD; one for `glmer`, as in lme4."""
        return self.estimates.sigma

    @property
    def is_singular(self) -> bool:
        """Whether some group-level variance, of a coefficient or of a combination of them, is zero."""
        return self.estimates.is_singular

    @property
    def converged(self) -> bool:
        return self.estimates.converged
