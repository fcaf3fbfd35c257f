"""How well posteriors predict, and comparisons of them."""

from brmspy.criteria.comparison import Comparison, compare
from brmspy.criteria.pointwise import dic, loo, waic
from brmspy.criteria.records import Criterion, Dic, Loo, Waic

__all__ = ["Comparison", "Criterion", "Dic", "Loo", "Waic", "compare", "dic", "loo", "waic"]
