"""Hypotheses, contrasts and explained variance."""

from brmspy.api.base import FitBase


class InferenceMethods(FitBase):
    pass
