"""Fits of one model, run apart, as one fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from brmspy.api.fit import Fit
from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError, warn
from brmspy.model import Draws
from brmspy.posterior import Posterior
from brmspy.storage import digest


def combine_models(*fits: Any) -> Fit:
    """Put the chains of several fits of the same model and data into one fit.

    Args:
        *fits: Fits from `brm` with different seeds and equally long chains, one by one or as a list.

    Returns:
        A `Fit` with all their chains, and otherwise the settings of the first.

    Examples:
        >>> bp.combine_models(fit, fit.update(seed=2)).nchains
    """
    fits = tuple(fits[0]) if len(fits) == 1 and isinstance(fits[0], list | tuple) else fits
    if not fits or not all(isinstance(each, Fit) for each in fits):
        raise BrmspyError("combine_models() takes fits from brm(), as in combine_models(fit1, fit2).")
    posteriors = [each.posterior for each in fits]
    if len({digest(each.model) for each in posteriors}) > 1:
        raise BrmspyError(
            "These fits differ in their formula, family, priors or data, so they cannot be one."
        )
    if len({each.seed for each in fits}) < len(fits):
        raise BrmspyError("Two of these fits have one seed, and so the same chains. Give each its own seed.")
    combined = Fit(pooled(posteriors))
    combined._source = fits[0]._source
    for problem in combined.diagnostics.problems:
        warn(problem)
    return combined


def pooled(posteriors: Sequence[Posterior]) -> Posterior:
    first = posteriors[0]
    if len(lengths := {each.n_draws // each.n_chains for each in posteriors}) > 1:
        raise BrmspyError(
            f"Chains must be equally long to be combined, and these have {sorted(lengths)} draws."
        )
    if any(each.has_several_modes for each in posteriors):
        raise BrmspyError(
            "This posterior has several modes, which each fit has weighed apart. For more draws, refit with "
            "more chains or a larger iter."
        )
    chains = sum(each.n_chains for each in posteriors)
    return replace(
        first,
        draws=Draws.of(first.model, _stacked([each.draws.values for each in posteriors])),
        statistics=_stacked([each.statistics for each in posteriors]),
        settings=replace(first.settings, chains=chains, init=None),
        sampler=replace(first.sampler, chains=chains),
        prior_draws=None,
        modes=next((each.modes for each in posteriors if each.modes and not each.modes.are_weighed), None),
    )


def _stacked(parts: Sequence[Mapping[str, FloatArray]]) -> dict[str, FloatArray]:
    shared = (key for key in parts[0] if all(key in part for part in parts))
    return {key: np.concatenate([part[key] for part in parts]) for key in shared}
