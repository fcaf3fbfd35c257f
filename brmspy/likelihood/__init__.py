"""Fits by maximum likelihood, and what is read from those: tables, predictions and tests."""

from brmspy.likelihood.generalised import LaplaceProblem
from brmspy.likelihood.linear import LinearProblem
from brmspy.solver.crossproducts import Effects

__all__ = ["Effects", "LaplaceProblem", "LinearProblem"]
