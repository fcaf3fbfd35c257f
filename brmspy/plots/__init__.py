"""Figures that hold their own numbers. Importing this package imports matplotlib."""

from brmspy.plots.calibration import calibration_plot
from brmspy.plots.checks import predictive_check
from brmspy.plots.conditional import conditional_plot
from brmspy.plots.criteria import comparison_plot, pareto_plot
from brmspy.plots.estimates import estimates_plot
from brmspy.plots.figure import Plot
from brmspy.plots.groups import caterpillar_plot, shrinkage_plot
from brmspy.plots.pruning import path_plot, side_by_side_plot
from brmspy.plots.traces import trace_plot

__all__ = [
    "Plot",
    "calibration_plot",
    "caterpillar_plot",
    "comparison_plot",
    "conditional_plot",
    "estimates_plot",
    "pareto_plot",
    "path_plot",
    "predictive_check",
    "shrinkage_plot",
    "side_by_side_plot",
    "trace_plot",
]
