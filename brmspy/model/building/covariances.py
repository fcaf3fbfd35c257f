"""The prior of a correlation matrix, or of a whole covariance."""

from __future__ import annotations

import numpy as np

from brmspy.errors import BrmspyError
from brmspy.priors import Density, Target, defaults
from brmspy.priors.matching import PriorMatcher
from brmspy.priors.scope import MatrixPrior

# What an SD is left with when an inverse-Wishart covers it.
COVERED_SD = Density("flat", lower=0.0)


class ScaleSizeError(BrmspyError):
    """A scale matrix that does not fit its covariance. Like an unmatched prior, it can be dropped."""

    target: Target


def matrix_prior(matcher: PriorMatcher, target: Target, size: int) -> MatrixPrior:
    parsed = matcher.joint(target, defaults.CORRELATION, ("lkj", "inv_wishart"))
    if parsed.name == "lkj":
        return MatrixPrior("lkj", parsed.args)
    scale = np.array(parsed.scale) if parsed.scale else parsed.args[1] * np.eye(size)
    if len(scale) != size:
        error = ScaleSizeError(
            f"The inverse-Wishart prior for {target} has a {len(scale)} by {len(scale)} scale, but the "
            f"covariance is {size} by {size}. Give a matrix of that size, or one number."
        )
        error.target = target
        raise error
    if parsed.args[0] <= size - 1:
        raise BrmspyError(
            f"The inverse-Wishart prior for {target} needs more than {size - 1} degrees of freedom, "
            f"because the covariance is {size} by {size}."
        )
    matcher.note("An inverse-Wishart prior is on the whole covariance matrix: its SDs and its correlations.")
    return MatrixPrior("inv_wishart", parsed.args[:1], tuple(map(tuple, scale.tolist())))
