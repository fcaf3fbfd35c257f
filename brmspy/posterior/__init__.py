"""The record of a model's draws, and what is read from it."""

from brmspy.posterior.posterior import Posterior
