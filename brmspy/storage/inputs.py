"""Everything that a fit's draws and tables depend on."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import pandas as pd

from brmspy.backends.settings import DEFAULT_TREE_DEPTH, FitSettings
from brmspy.model import Model
from brmspy.storage.codec import digest
from brmspy.storage.reuse import ANY, Derived


def fit_inputs(model: Model, settings: FitSettings) -> dict[str, Any]:
    return _model_inputs(model) | _sampler_inputs(settings)


def _model_inputs(model: Model) -> dict[str, Any]:
    specification, design = model.specification, model.design
    # Neither their order nor their spaces change what priors mean.
    priors = sorted(
        digest(("".join(each.text.split()), each.target, each.lb, each.ub)) for each in specification.priors
    )
    return {
        "the formula": ", ".join(specification.formula_lines()),
        "the family": ", ".join(repr(response.family) for response in model.responses),
        "rescor": not model.residuals.has_independent_responses,
        "center": all(response.center for response in specification.responses),
        "the priors": priors,
        "sample_prior": model.sample_prior,
        "the contrasts": dict(sorted(specification.contrasts.items(), key=lambda item: str(item[0]))),
        "the number of rows in the data": model.n_rows,
        "the data's index, or its rows with missing values": (
            _content(design.data.index),
            design.positions,
            design.dropped,
        ),
        **{f"the data in column {name!r}": _content(column) for name, column in design.data.items()},
        "the result of a function in the formula, or brmspy's default priors or coding": Derived(
            (model.responses, model.predictors, model.blocks, model.residuals)
        ),
    }


def _content(column: pd.Series | pd.Index) -> Any:
    """The values, free of the storage that this machine's pandas chose for them."""
    if isinstance(values := column.values, pd.Categorical):
        return values.codes, values.categories.tolist(), values.ordered
    is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind != "O"
    return column.to_numpy() if is_plain else column.tolist()


def _sampler_inputs(settings: FitSettings) -> dict[str, Any]:
    is_default_length = settings.iter is None and settings.warmup is None
    warmup, draws = settings.lengths(default_warmup=0)
    return {
        "chains": settings.chains,
        "iter": None if is_default_length else warmup + draws,
        "warmup": None if is_default_length else warmup,
        "thin": settings.thin,
        "the seed": ANY if settings.seed is None else settings.seed,
        "init": settings.init,
        "adapt_delta": settings.control.get("adapt_delta"),
        "max_treedepth": settings.control.get("max_treedepth", DEFAULT_TREE_DEPTH),
        "the parameterization": settings.parameterization,
        "the backend": settings.backend or os.environ.get("BRMSPY_BACKEND") or ANY,
    }
