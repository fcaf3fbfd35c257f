"""Reading files of format 1, whose records named each kind of term and of draws in fields of their own."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from brmspy.arrays import FloatArray
from brmspy.design.encoded import KINDS, PredictorDesign
from brmspy.model import BlockDraws, Draws, Model, Parameter, Predictor, bound_terms
from brmspy.model.declarations import shape_key
from brmspy.model.names import predictor_tag, scalar_key, threshold_key
from brmspy.model.residuals import CorrelatedResponses, Independent
from brmspy.posterior.posterior import Posterior
from brmspy.priors import Density
from brmspy.storage.registry import BY_TAG, Converter


def converters_for(version: int) -> Mapping[str, Converter]:
    if version > 1:
        return BY_TAG
    return BY_TAG | {tag: Converter(tag, vars, build, shared=True) for tag, build in _FORMAT_1.items()}


def _design(monotonics: Any, smooths: Any, **same: Any) -> PredictorDesign:
    return PredictorDesign(**same, terms=(*monotonics, *smooths))


def _predictor(monotonic_coefficients: Any, simplex_priors: Any, smooth_sds: Any, **same: Any) -> Predictor:
    monotonic = (
        (slope, Parameter(f"simo{slope.name.removeprefix('bsp')}1", Density("dirichlet", shares, 0.0, 1.0)))
        for slope, shares in zip(monotonic_coefficients, simplex_priors, strict=True)
    )
    return Predictor(**same, term_parameters=(*monotonic, *((sd,) for sd in smooth_sds)))


def _model(rescor: Any, **same: Any) -> Model:
    return Model(**same, residuals=Independent() if rescor is None else CorrelatedResponses(rescor))


def _posterior(model: Model, draws: Any, **same: Any) -> Posterior:
    values: dict[str, FloatArray] = {} if draws.rescor is None else {"rescor": draws.rescor}
    for position, own in enumerate(draws.predictors):
        values[f"b_{predictor_tag(model, position)}"] = own.coefficients
        roles = [
            {"bsp": b, "simo": s} for b, s in zip(own.monotonic_coefficients.T, own.simplexes, strict=True)
        ]
        roles += [
            {"sds": sd, "s": s} for sd, s in zip(own.smooth_sds.T, own.smooth_coefficients, strict=True)
        ]
        for term, by_role in zip(bound_terms(model, position), roles, strict=True):
            values |= term.by_key(by_role)
    for position, own in enumerate(draws.responses):
        values |= {scalar_key(model, position, dpar): each for dpar, each in own.scalars.items()}
        values |= {} if own.thresholds is None else {threshold_key(model, position): own.thresholds}
    for position, (block, own) in enumerate(zip(model.blocks, draws.blocks, strict=True)):
        values |= zip(BlockDraws.keys(position), (own.sds, own.correlation, own.effects), strict=True)
        values |= {} if own.shape is None else {shape_key(block, position): own.shape}
    return Posterior(model, Draws(values, draws.log_prior), **same)


_FORMAT_1: dict[str, Callable[..., Any]] = {
    "monotonic": KINDS["mo"],
    "smooth": KINDS["s"],
    "predictor_design": _design,
    "predictor": _predictor,
    "model": _model,
    "posterior": _posterior,
    **dict.fromkeys(("draws", "predictor_draws", "block_draws", "response_draws"), SimpleNamespace),
}
