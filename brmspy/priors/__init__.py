"""Priors: what users state, brms's defaults, and how each finds its parameter."""

from brmspy.priors.density import Density
from brmspy.priors.statements import Prior, PriorFrame, PriorTable, Target, collect_priors, prior, set_prior
