"""The pilot: a cheap approximate fit, and the sampling coordinates that follow from it."""

from brmspy.pilot.plan import Plan, Search, make_plan, search_modes

__all__ = ["Plan", "Search", "make_plan", "search_modes"]
