"""One model over several imputations of the data, with parameters that mean the same in each."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from brmspy.design import as_frame
from brmspy.design.factors import label_of
from brmspy.errors import BrmspyError
from brmspy.model.declarations import declarations
from brmspy.model.draws import Draws, named_draws
from brmspy.model.latent import with_variables
from brmspy.model.model import GroupBlock, Model
from brmspy.model.names import bound_terms
from brmspy.model.predictors import rebind
from brmspy.terms.gaussian_process import GaussianProcess

NUMBER = ".imp"
"""mice's column in a long frame. Its 0 marks the original data."""


def imputed_frames(data: Any) -> list[Any]:
    if hasattr(data, "columns"):
        whole = as_frame(data)
        frames = (
            [part for k, part in whole.groupby(NUMBER, observed=True) if label_of(k) != "0"]
            if NUMBER in whole
            else []
        )
        frames = [part.drop(columns=[NUMBER, ".id"], errors="ignore") for part in frames]
    else:
        frames = list(
            data.values() if isinstance(data, Mapping) else data if hasattr(data, "__iter__") else ()
        )
    if len(frames) < 2 or not all(hasattr(each, "columns") or isinstance(each, Mapping) for each in frames):
        raise BrmspyError(
            "brm_multiple() takes two or more completed frames, as a list, or as one long frame whose column "
            f"{NUMBER!r} numbers them. Fit a single frame with brm()."
        )
    return frames


def imputed_models(build: Callable[[Any], Model], frames: Sequence[Any]) -> list[Model]:
    models = [build(frames[0])]
    for number, frame in enumerate(frames[1:], start=2):
        try:
            models.append(_like(models[0], build(frame)))
        except BrmspyError as error:
            raise BrmspyError(f"In frame {number}: {error}") from None
    return models


def _like(first: Model, own: Model) -> Model:
    """Where a frame would have centres, bases or a coding of its own, it takes those of the first."""
    if own.n_rows != first.n_rows:
        raise BrmspyError(
            f"It has {own.n_rows} complete rows, and the first has {first.n_rows}. Every frame must be the "
            "same data, with the gaps filled in."
        )
    if _meaning(own) == _meaning(first):
        return own
    are_by_row = (each.term.is_linear or each.term.span() is not None for each in bound_terms(first))
    if not (first.residuals.has_independent_rows and all(are_by_row)):
        raise BrmspyError(
            "Its parameters would not mean what those of the first frame do, so the draws cannot be pooled. "
            "Fit each frame with brm()."
        )
    model = rebind(first, first.design.encode(own.design.data, response=True))
    for response in model.responses:
        response.family.check(response.observations, response.label)
    _require_same_parameters(model, own)
    # Encoding took the rows for new ones, whose true values no draws hold.
    fitted = {each.key: each for each in own.design.latent if each.by_level is not None}
    return with_variables(model, lambda each: fitted.get(each.key) or each.numbered())


def _require_same_parameters(model: Model, own: Model) -> None:
    """`model` has the parameters of the first frame, which must cover the rows of `own`."""
    for term in (each.term for each in bound_terms(model)):
        if isinstance(term, GaussianProcess) and (term.site < 0).any():
            raise BrmspyError(
                f"It has places in {term.label} that the first frame lacks, and an exact process has a "
                "parameter for each place. Use the approximate form, with k."
            )
    for block, other in zip(model.blocks, own.blocks, strict=True):
        if block.strata and other.strata and _strata(block) != _strata(other):
            raise BrmspyError(f"A level of {block.group} has another value of by than in the first frame.")
    for one, two in zip(model.design.latent, own.design.latent, strict=True):
        is_view = one.source is not None
        if one.levels != two.levels or (is_view and not np.array_equal(one.value, two.value)):
            raise BrmspyError(f"{one.label} has other levels or values than in the first frame.")


def _strata(block: GroupBlock) -> dict[str, str]:
    assert block.strata is not None
    return {
        level: block.strata.labels[k] for level, k in zip(block.levels, block.strata.of_level, strict=True)
    }


def _meaning(model: Model) -> tuple[Any, ...]:
    typical = Draws.of(model, {each.key: each.typical()[None] for each in declarations(model)})
    recipe, categories = model.design.recipe, [each.observations.categories for each in model.responses]
    return list(named_draws(model, typical)), categories, pickle.dumps((recipe.learned, recipe.contrasts))


def require_one_frame(model: Model) -> None:
    if model.imputations:
        raise BrmspyError(
            f"This fit pools {model.imputations} imputed frames, so it cannot be scored or refitted as if it "
            "had one. Use brm_multiple(..., combine=False) for a fit to each frame."
        )
