"""The parameters that data are simulated from: stated by name, drawn from the priors, or a fit's.

Each is a mapping from a declaration's key to an array with points on its first axis, as draws are. What is
latent, such as the group effects, is left out, to be drawn anew for each data set.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError, did_you_mean, listing
from brmspy.formula import Call, parse_expression
from brmspy.model import (
    Draws,
    Model,
    bound_terms,
    declarations,
    improper_parameters,
    named_draws,
    parameter_prior_draws,
)
from brmspy.model.mixtures import ordered_predictors
from brmspy.model.names import predictor_tag
from brmspy.model.shrinkage import Shrunk
from brmspy.model.specification import Specification
from brmspy.parameters.declarations import Arrays, Correlations, Declaration, Ordered, Scalars, Simplex
from brmspy.parameters.naming import Entry
from brmspy.posterior.uncertainty import Estimated
from brmspy.priors import Density
from brmspy.priors.statements import FLAT, LEAST_RESPONSE, Prior
from brmspy.terms.protocol import SpecialTerm
from brmspy.terms.smooth import Smooth

Place = tuple[Declaration, Entry, tuple[int, ...]]
"""One scalar, and its index in a point of its declaration."""
MOST_ROUNDS, LEAST_CANDIDATES = 100, 1000


def read_parameters(parameters: Any) -> dict[str, float]:
    if not isinstance(parameters, Mapping | pd.Series | None):
        raise BrmspyError(f"parameters takes a dict, as in {{'b_x': 0.5}}, not {parameters!r:.80}.")
    stated = {} if parameters is None else dict(parameters.items())
    for name, value in stated.items():
        if not (isinstance(value, Real) and np.isfinite(float(value))):
            raise BrmspyError(f"The parameter {name!r} must be one finite number, not {value!r}.")
    return {str(name): float(value) for name, value in stated.items()}


def named(model: Model, points: Arrays) -> dict[str, FloatArray]:
    """Under brms's names."""
    size = len(next(iter(points.values())))
    found = named_draws(model, Draws(points, np.zeros(size)), effects=False)
    return {name: values for name, values in found.items() if name != "lprior"}


def settable(model: Model, points: Arrays) -> dict[str, float]:
    """The first point, as `parameters=` would state it."""
    return {entry.name: float(points[each.key][0, *index]) for each, entry, index in _places(model)}


def recoverable(model: Model, only_slopes: bool = False) -> list[str]:
    """The parameters that a summary prints, but for the constants."""
    return [
        entry.name
        for each, entry, index in _places(model)
        if entry.kind.section is not None and not _is_constant(each, index)
        if not only_slopes or (entry.is_coefficient and not entry.is_intercept)
    ]


def _is_constant(each: Declaration, index: tuple[int, ...]) -> bool:
    return isinstance(each, Scalars) and _prior(each, index).is_constant


def _prior(each: Scalars, index: tuple[int, ...]) -> Density:
    return each.parameters[index[0] if index else 0].prior


def stated_truth(model: Model, stated: Mapping[str, float]) -> Arrays:
    """A parameter with a constant prior need not be stated."""
    constants = [
        (each, entry, index)
        for each, entry, index in _places(model)
        if isinstance(each, Scalars) and _is_constant(each, index) and entry.name not in stated
    ]
    fixed = {entry.name: _prior(each, index).args[0] for each, entry, index in constants}
    points = _assigned(model, typical_points(model, 1), {**fixed, **stated})
    needed = [name for name in settable(model, points) if name not in fixed]
    _refuse_unknown(model, stated, needed)
    if missing := [name for name in needed if name not in stated]:
        raise BrmspyError(f"parameters lacks {listing(missing, 100)}. {_needs(needed)}")
    for each, _, index in (place for place in constants if place[0].centring):
        points[each.key][:, index[0]] -= np.asarray(each.shift(points))[:, index[0]]
    return _checked(model, points, stated)


def changed_truth(model: Model, points: Arrays, stated: Mapping[str, float]) -> Arrays:
    _refuse_unknown(model, stated, list(settable(model, points)))
    if not stated:
        return points
    changed = {each.key for each, entry, _ in _places(model) if entry.name in stated}
    # A fitted shape would ignore a new SD or length scale, so it is drawn anew from them.
    terms = (term.declared.values() for term in bound_terms(model))
    stale = {each.key for own in terms if changed & {d.key for d in own} for each in own if each.is_latent}
    kept = {key: values for key, values in points.items() if key not in stale}
    return _checked(model, _assigned(model, kept, stated), stated)


def fitted_truth(fit: Estimated, size: int | None, rng: Generator) -> Arrays:
    """The estimates; or with `size`, that many of the draws. A smooth or a process keeps its shape."""
    model = fit.model
    terms = (each for each in bound_terms(model) if not _holds_group_effects(model, each.term))
    keys = {
        each.key for each in (*_parameters(model), *(d for term in terms for d in term.declared.values()))
    }
    values = {key: each for key, each in fit.draws.values.items() if key in keys}
    if not fit.uncertainty.has_draws:
        return {key: each[:1] for key, each in values.items()}
    if size is None:
        return {key: each.mean(axis=0, keepdims=True) for key, each in values.items()}
    chosen = np.resize(rng.permutation(fit.n_draws), size)
    return {key: each[chosen] for key, each in values.items()}


def _holds_group_effects(model: Model, term: SpecialTerm) -> bool:
    """As `car()` does, and a smooth of a factor. Kept fixed, they would hide the variance between groups."""
    if isinstance(term, Smooth) and isinstance(call := parse_expression(term.label), Call):
        return bool(term.levels) or any(str(each) in model.design.recipe.contrasts for each in call.arguments)
    return bool(term.field_index)


def prior_truth(model: Model, size: int, rng: Generator) -> Arrays:
    """Draws that break an order, among thresholds or a mixture's intercepts, are rejected."""
    if flat := improper_parameters(model):
        raise BrmspyError(
            f"Without parameters=, the parameters are drawn from their priors, but these are flat: "
            f"{listing(flat, 20)}. Give them priors, as in set_prior('normal(0, 1)', class_='b'); or state "
            f"every parameter. {_needs([entry.name for _, entry, _ in _places(model)])}"
        )
    kept: list[Arrays] = []
    count = 0
    for _ in range(MOST_ROUNDS):
        kept.append(_prior_candidates(model, max(size, LEAST_CANDIDATES), rng))
        if (count := count + len(next(iter(kept[-1].values())))) >= size:
            return {key: np.concatenate([each[key] for each in kept])[:size] for key in kept[0]}
    raise BrmspyError("The priors almost never put the thresholds or the components in their order.")


def with_defaults_stated(specification: Specification, model: Model) -> Specification:
    """Default priors follow the response. Once stated, they are the same for every simulated data set."""
    own = {each.target: each for each in specification.priors}
    for row in model.priors.rows:
        if row.source == "default" and row.text not in ("", FLAT) and not row.text.startswith("constant("):
            own[row.target] = Prior(row.text.replace(LEAST_RESPONSE, repr(row.upper)), row.target)
    return replace(specification, priors=tuple(own.values()))


def _parameters(model: Model) -> list[Declaration]:
    return [each for each in declarations(model) if not each.is_latent]


def typical_points(model: Model, size: int) -> dict[str, FloatArray]:
    return {
        each.key: np.repeat(each.typical()[None], size, axis=0).astype(float) for each in _parameters(model)
    }


def _shrunk(model: Model) -> list[Shrunk]:
    return [each for each in declarations(model) if isinstance(each, Shrunk)]


def _places(model: Model) -> Iterator[Place]:
    """Without the scales of a shrinkage prior, on which no data depend once the coefficients are given."""
    scales = [each for prior in _shrunk(model) for each in prior.given]
    for each in (each for each in _parameters(model) if each not in scales):
        if isinstance(each, Correlations):
            for correlation, entries in zip(each.sets, each.entries, strict=True):
                yield from ((each, *pair) for pair in zip(entries, correlation.pairs, strict=True))
        elif isinstance(each, Scalars | Simplex):
            yield from ((each, *pair) for pair in zip(each.entries, np.ndindex(each.shape), strict=True))
        else:
            raise BrmspyError(f"brmspy cannot simulate from a model that has {each.meaning}.")


def _assigned(model: Model, points: Arrays, given: Mapping[str, Any]) -> dict[str, FloatArray]:
    changed = {key: values.copy() for key, values in points.items()}
    for each, entry, index in _places(model):
        if entry.name in given:
            by_entry = changed[each.key].T  # A view, with the points last.
            by_entry[index] = by_entry[index[::-1]] = given[entry.name]
    return changed


def _needs(names: list[str]) -> str:
    return f"The model needs {listing(names, 100)}."


def _refuse_unknown(model: Model, stated: Mapping[str, float], needed: list[str]) -> None:
    known = {*named(model, typical_points(model, 1)), *(entry.name for _, entry, _ in _places(model))}
    for name in (name for name in stated if name not in known):
        hint = did_you_mean(f"b_{name}" if f"b_{name}" in known else name, needed)
        raise BrmspyError(f"The model has no parameter {name!r}.{hint} {_needs(needed)}")


def _checked(model: Model, points: Arrays, stated: Mapping[str, float]) -> Arrays:
    for each, entry, index in _places(model):
        lower, upper = _range(model, each, entry, index)
        if entry.name in stated and not lower <= stated[entry.name] <= upper:
            raise BrmspyError(
                f"{entry.name} must lie from {lower:g} to {upper:g}, not {stated[entry.name]:g}."
            )
    for each in _parameters(model):
        names = listing([entry.name for own, entry, _ in _places(model) if own is each], 20)
        values = points[each.key]
        if isinstance(each, Correlations) and np.linalg.eigvalsh(values).min(initial=0) < -1e-11:
            raise BrmspyError(f"No correlation matrix has these values of {names}. Make them weaker.")
        if isinstance(each, Simplex) and not np.allclose(values.sum(axis=1), 1, atol=1e-6):
            raise BrmspyError(f"{names} are shares, which must sum to one.")
        if isinstance(each, Ordered) and not all((np.diff(run) > 0).all() for run in _runs(each, values)):
            raise BrmspyError(f"{names} must ascend.")
    for name, values in named(model, points).items():
        if name in stated and not np.allclose(values, stated[name], rtol=1e-6):
            hint = f" State b_{name}." if name.startswith("Intercept") else ""
            raise BrmspyError(
                f"{name} follows from the other parameters, which make it {values[0]:g} and not "
                f"{stated[name]:g}.{hint}"
            )
    return points


def _range(model: Model, each: Declaration, entry: Entry, index: tuple[int, ...]) -> tuple[float, float]:
    """What the parameter's meaning allows. A prior's narrower bounds are a matter of the analysis."""
    if not isinstance(each, Scalars):
        return -1.0 * isinstance(each, Correlations), 1.0
    if entry.is_coefficient:
        return -np.inf, np.inf
    for response in model.responses:
        for dpar in response.family.dpars:
            if (entry.resp, entry.dpar) == (response.name, dpar.name) and entry.is_family_parameter:
                return dpar.lower, dpar.upper
    prior = _prior(each, index)
    return min(prior.lower, 0.0), max(prior.upper, 1.0) if prior.lower < 0 else np.inf


def _runs(each: Ordered, values: FloatArray) -> list[FloatArray]:
    """Views."""
    return np.split(values, np.cumsum(each.runs[:-1], dtype=np.int64), axis=1)


def _prior_candidates(model: Model, size: int, rng: Generator) -> Arrays:
    drawn = parameter_prior_draws(model, rng, size)
    scalars = [each for each in _parameters(model) if isinstance(each, Scalars)]
    for each in scalars:  # Intercepts are drawn, and named, where their priors apply.
        pairs = zip(each.entries, each.stated(), strict=True)
        drawn |= {own.name: drawn[there.name] for own, (there, _) in pairs if there.name in drawn}
    points, is_kept = _assigned(model, typical_points(model, size), drawn), np.ones(size, dtype=bool)
    for prior in _shrunk(model):  # Its scales may depend on sigma.
        for each in prior.given:
            columns = [own.prior.sample(rng, size) for own in each.parameters]
            points[each.key] = np.transpose(columns).reshape(size, *each.shape)
        points[prior.within][:, list(prior.at)] = rng.normal(0, prior.sds(points))
    for each in (each for each in scalars if isinstance(each, Ordered)):
        for run in _runs(each, points[each.key]):
            if len({parameter.prior for parameter in each.parameters}) == 1:
                run.sort(axis=1)
            is_kept &= (np.diff(run) > 0).all(axis=1)
    for chain in ordered_predictors(model):
        intercepts = [points[f"b_{predictor_tag(model, at)}"][:, 0] for at in chain]
        is_kept &= (np.diff(intercepts, axis=0) > 0).all(axis=0)
    for each in scalars:
        points[each.key] = points[each.key] - each.shift(points)
    return {key: values[is_kept] for key, values in points.items()}
