"""Questions put to the draws: hypotheses, marginal means and their contrasts, and shares of variance."""

from brmspy.inference.conditional_effects import conditional_tables
from brmspy.inference.emmeans import marginal_means
from brmspy.inference.explained_variance import intraclass_correlations, r_squared, share_table
from brmspy.inference.hypotheses import Hypotheses, tail_probabilities
from brmspy.inference.means import MarginalMeans
