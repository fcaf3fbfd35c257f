"""Fits of one model as one fit: runs made apart, or fits to several imputations of the data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from brmspy.api.base import SETTINGS, snapshot
from brmspy.api.brm import model_of_call
from brmspy.api.custom import own_functions_of
from brmspy.api.fit import Fit
from brmspy.arrays import FloatArray
from brmspy.docstrings import documented
from brmspy.errors import BrmspyError, warn
from brmspy.fitting import FitSettings, derive_seed, fit_model, run_jobs
from brmspy.model import Draws
from brmspy.model.draws import count_parameters
from brmspy.model.imputations import imputed_frames, imputed_models, require_one_frame
from brmspy.posterior import Posterior
from brmspy.posterior.diagnostics import diagnose
from brmspy.posterior.options import check_flag
from brmspy.storage import FileName, digest, fit_inputs, reuse_or_compute
from brmspy.storage.reuse import Checkpoint, fingerprints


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
    require_one_frame(posteriors[0].model)
    if any(each.has_several_modes for each in posteriors):
        raise BrmspyError(
            "This posterior has several modes, which each fit has weighed apart. For more draws, refit with "
            "more chains or a larger iter."
        )
    return _checked(Fit(_pooled(posteriors)), fits[0]._source)


@documented()
def brm_multiple(
    formula: Any,
    data: Any,
    family: Any = None,
    prior: Any = None,
    *,
    combine: bool = True,
    executor: Executor | None = None,
    file: FileName | None = None,
    **options: Any,
) -> Any:
    """Fit one model to each of several imputations of the data, and pool the draws.

    Args:
        data: The completed frames, as a list or a dict; or one long frame with mice's column `.imp`.
        combine: If False, give a list with a fit for each frame.
        file: Keep the pooled fit here, and reuse it while nothing that affects it has changed.
        **options: Any other arguments of `brm`. `chains` and `iter` are for each frame.

    Returns:
        A `Fit` with every frame's chains. Its R-hat and ESS are judged within each frame.

    Examples:
        >>> frames = [sleep.assign(Days=sleep["Days"].where(sleep.index != 0, guess)) for guess in (0, 1)]
        >>> bp.brm_multiple("Reaction ~ Days + (1 | Subject)", frames, seed=1).fixef()
    """
    frames = [snapshot(each) for each in imputed_frames(data)]
    build = partial(model_of_call, "brm_multiple", formula, family=family, prior=prior, options=options)
    models = imputed_models(lambda frame: build(data=frame), frames)
    settings = FitSettings(**{name: options[name] for name in SETTINGS if name in options})
    settings.check_size(len(models) * count_parameters(models[0]))

    def sample(seeded: FitSettings) -> list[Posterior]:
        assert seeded.seed is not None
        jobs = {
            f"Frame {number}": partial(
                fit_model, model, replace(seeded, seed=derive_seed(seeded.seed, number))
            )
            for number, model in enumerate(models, start=1)
        }
        return list(run_jobs(jobs, executor, settings.progress, cores=settings.cores).values())

    def pool(_: Checkpoint) -> Fit:
        posteriors = sample(seeded := settings.seeded())
        assert seeded.seed is not None
        for number, each in enumerate(posteriors, start=1):
            if each.has_several_modes or each.collapses:
                warn(f"Frame {number}: {' '.join(diagnose(each).notes)}")
        whole = _pooled(posteriors)
        return Fit(
            replace(
                whole,
                model=replace(models[0], imputations=len(models)),
                settings=replace(posteriors[0].settings, seed=seeded.seed),
                sampler=replace(whole.sampler, seed=seeded.seed),
            )
        )

    if not check_flag("combine", combine):
        if file is not None:
            raise BrmspyError("file= keeps the pooled fit. With combine=False, save each fit by itself.")
        return [
            _checked(Fit(each), frame) for each, frame in zip(sample(settings.seeded()), frames, strict=True)
        ]

    def inputs() -> dict[str, Any]:
        others = [fingerprints(fit_inputs(model, settings)) for model in models[1:]]
        return fit_inputs(models[0], settings) | {"the other frames": others}

    functions = own_functions_of(models[0].specification)
    return _checked(reuse_or_compute(file, Fit, inputs, pool, functions=functions), frames[0])


def _checked(fit: Fit, source: Any) -> Fit:
    fit._source = source
    for problem in fit.diagnostics.problems:
        warn(problem)
    return fit


def _pooled(posteriors: Sequence[Posterior]) -> Posterior:
    first = posteriors[0]
    if len(lengths := {each.n_draws // each.n_chains for each in posteriors}) > 1:
        raise BrmspyError(
            f"Chains must be equally long to be combined, and these have {sorted(lengths)} draws."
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
