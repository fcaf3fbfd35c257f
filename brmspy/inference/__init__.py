"""Questions put to the draws: hypotheses, marginal means and their contrasts, and shares of variance."""

from brmspy.inference.conditional import ConditionalEffect, conditional_tables
from brmspy.inference.explained import r_squared
from brmspy.inference.hypotheses import Hypotheses, assess, tail_probabilities
from brmspy.inference.intraclass import intraclass_correlations
from brmspy.inference.marginal import marginal_means
from brmspy.inference.means import MarginalMeans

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
