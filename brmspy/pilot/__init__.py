"""The pilot: a cheap approximate fit, and the sampling coordinates that follow from it.

A number in brackets, such as (11), is an equation of docs/sampling.md, which also defines the words.
A `problem` is fitted by `estimate`; `sweeps` and `elimination` factor that fit; `coordinates` turns it into
the change of variables; and `plan` does this for each mode that `conflicts`, `outliers` and `rivals` find.
"""

from brmspy.pilot.plan import Plan, Search, make_plan, search_modes

__all__ = ["Plan", "Search", "make_plan", "search_modes"]
