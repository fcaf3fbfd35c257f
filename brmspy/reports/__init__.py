"""A result's blocks and plots as one HTML, Markdown or LaTeX file."""

from brmspy.reports.contents import comparison_report, fit_report, pruning_report
from brmspy.reports.formats import write_report
