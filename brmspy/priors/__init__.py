"""Priors: what users state, brms's defaults, and how each finds its parameter."""

from brmspy.priors.density import Density
from brmspy.priors.statements import Prior, Priors, Target, collect_priors, prior, set_prior
from brmspy.priors.table import PriorFrame, PriorRow, PriorTable

__all__ = [
    "Density",
    "Prior",
    "PriorFrame",
    "PriorRow",
    "PriorTable",
    "Priors",
    "Target",
    "collect_priors",
    "prior",
    "set_prior",
]
