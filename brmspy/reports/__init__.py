"""A result's blocks and plots as one HTML, Markdown or LaTeX file."""

from brmspy.reports.contents import comparison_report, fit_report, pruning_report
from brmspy.reports.files import write_report

__all__ = ["comparison_report", "fit_report", "pruning_report", "write_report"]
