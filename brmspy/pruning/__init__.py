"""From maximal to parsimonious group effects: candidate moves, decision rules, the search and its record."""

from brmspy.pruning.result import Pruning
