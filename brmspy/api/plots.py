"""Plots of a fit."""

from brmspy.api.base import FitBase


class PlotMethods(FitBase):
    pass
