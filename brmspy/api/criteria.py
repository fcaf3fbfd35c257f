"""Predictive criteria of a fit, and comparisons of fits."""

from brmspy.api.base import FitBase


class CriteriaMethods(FitBase):
    pass
