"""Predictions from a fit."""

from brmspy.api.base import FitBase


class PredictionMethods(FitBase):
    pass
