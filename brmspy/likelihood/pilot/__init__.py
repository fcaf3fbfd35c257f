"""The pilot: a cheap approximate fit, and the sampling coordinates that follow from it."""

from brmspy.likelihood.pilot.plan import Plan, make_plan

__all__ = ["Plan", "make_plan"]
