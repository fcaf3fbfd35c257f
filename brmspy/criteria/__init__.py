"""How well posteriors predict, and comparisons of them. Nothing here caches a result."""

from brmspy.criteria.bayes_factors import (
    BayesFactor,
    MarginalLikelihood,
    compute_bayes_factor,
    compute_marginal_likelihood,
)
from brmspy.criteria.comparison import Comparison, compare
from brmspy.criteria.groupings import plan_folds
from brmspy.criteria.kfold import KFold, check_folds, cross_validate
from brmspy.criteria.lfo import Lfo
from brmspy.criteria.power_scaling import PriorSensitivity, power_scale
from brmspy.criteria.predictive import compute_dic, compute_waic
from brmspy.criteria.rescoring import Budget, compute_loo
from brmspy.criteria.results import Criterion, Dic, Loo, Waic
