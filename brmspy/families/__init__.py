"""Response distributions: their parameters, links, default priors, densities, means and random draws."""

from brmspy.families.constructors import (
    Beta,
    Gamma,
    bernoulli,
    beta,
    beta_binomial,
    binomial,
    brmsfamily,
    categorical,
    cumulative,
    exgaussian,
    exponential,
    gamma,
    gaussian,
    hurdle_lognormal,
    lognormal,
    negbinomial,
    poisson,
    resolve_family,
    shifted_lognormal,
    skew_normal,
    student,
    weibull,
    zero_inflated_negbinomial,
    zero_inflated_poisson,
    zero_one_inflated_beta,
)
from brmspy.families.evaluate import expected_value, log_likelihood, response_variance, simulate
from brmspy.families.family import DISTRIBUTIONS, Family
from brmspy.families.links import LINKS
from brmspy.families.mixtures import Mixture, mixture
from brmspy.families.parameters import Dpar, DparValues
