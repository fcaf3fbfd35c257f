"""Questions put to the draws: hypotheses, marginal means and their contrasts, and shares of variance."""

from brmspy.posterior.inference.conditional import ConditionalEffect, conditional_tables
from brmspy.posterior.inference.explained import r_squared
from brmspy.posterior.inference.hypotheses import Hypotheses, assess, tail_probabilities
from brmspy.posterior.inference.intraclass import intraclass_correlations
from brmspy.posterior.inference.marginal import marginal_means
from brmspy.posterior.inference.means import MarginalMeans

__all__ = [
    "ConditionalEffect",
    "Hypotheses",
    "MarginalMeans",
    "assess",
    "conditional_tables",
    "intraclass_correlations",
    "marginal_means",
    "r_squared",
    "tail_probabilities",
]
