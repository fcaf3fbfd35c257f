"""Figures that hold their own numbers. Importing this package imports matplotlib."""

from brmspy.plots.checks import predictive_check
from brmspy.plots.comparisons import comparison_plot, pareto_plot, path_plot, side_by_side_plot
from brmspy.plots.conditional import conditional_plot
from brmspy.plots.estimates import estimates_plot, trace_plot
from brmspy.plots.figure import Plot, renaming
from brmspy.plots.groups import caterpillar_plot, shrinkage_plot
from brmspy.plots.planning import error_rate_plot, power_plot, recovery_plot
from brmspy.plots.residuals import residual_plot
from brmspy.plots.results import result_plot
