"""Penalised least squares, and the likelihood fits that are built on it."""

from brmspy.likelihood.crossproducts import Effects
from brmspy.likelihood.estimates import Estimates
from brmspy.likelihood.generalised import LaplaceEstimates, LaplaceProblem
from brmspy.likelihood.linear import LinearEstimates, LinearProblem
from brmspy.likelihood.nesting import boundary_p_value
from brmspy.likelihood.pca import principal_components, principal_sds, variance_shares
from brmspy.likelihood.problems import (
    Problem,
    effects_of,
    likelihood_problem,
    structure_of,
    unsupported_features,
)
from brmspy.likelihood.responses import Binomial, Poisson
from brmspy.likelihood.whitening import Sets, Structure

__all__ = [
    "Binomial",
    "Effects",
    "Estimates",
    "LaplaceEstimates",
    "LaplaceProblem",
    "LinearEstimates",
    "LinearProblem",
    "Poisson",
    "Problem",
    "Sets",
    "Structure",
    "boundary_p_value",
    "effects_of",
    "likelihood_problem",
    "principal_components",
    "principal_sds",
    "structure_of",
    "unsupported_features",
    "variance_shares",
]
