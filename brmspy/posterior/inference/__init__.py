"""Questions put to the draws: hypotheses, marginal means and their contrasts, and shares of variance."""

from brmspy.posterior.inference.conditional import ConditionalEffect, conditional_tables

__all__ = ["ConditionalEffect", "conditional_tables"]
