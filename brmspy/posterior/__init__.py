"""The record of a model's draws, and what is read from it."""

from brmspy.posterior.record import Posterior

__all__ = ["Posterior"]
