"""From maximal to parsimonious group effects: candidate moves, decision rules, the search and its record."""

from brmspy.pruning.record import FINAL, MAXIMAL, Method, Pruning, Step

__all__ = ["FINAL", "MAXIMAL", "Method", "Pruning", "Step"]
