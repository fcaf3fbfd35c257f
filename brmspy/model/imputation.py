"""Draws of the true values that no sampler made: of new rows and levels, and of gaps that bear on nothing."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from operator import itemgetter

import numpy as np
from numpy.random import Generator

from brmspy.arrays import IntArray, map_arrays
from brmspy.design.latent import NEW, Latent
from brmspy.families import simulate
from brmspy.model.draws import Draws
from brmspy.model.latent import (
    Include,
    distribution_of,
    entangled,
    given_measurements,
    measurements,
    read_by,
    with_sources,
    with_variables,
)
from brmspy.model.model import Model
from brmspy.model.predictors import marginal, outcome

CHUNK_VALUES = 2**17


def lacks_draws(model: Model, responses: Collection[int]) -> bool:
    """Whether these responses have a predictor whose true value is unknown in a new row."""
    read = (model.design.latent[k] for k in read_by(model, responses))
    return any((each.is_unknown & (each.slot == NEW)).any() for each in read)


def sources_of(model: Model, responses: Collection[int]) -> list[int]:
    """The responses that are read through `mi()` by these, or by those, and so on."""
    read = (model.design.latent[k].response for k in read_by(model, with_sources(model, responses)))
    return sorted(at for at in read if at is not None)


def with_new_rows(
    model: Model, draws: Draws, rows: IntArray, responses: Collection[int], include: Include, rng: Generator
) -> tuple[Model, Draws]:
    """With these responses' true predictors drawn afresh in some rows, given what was measured."""
    if not model.design.latent:
        return model, draws
    sources, readers = sources_of(model, responses), with_sources(model, responses)
    drawn = marginal(model, draws, rows, include).sample(sources, readers, rng)
    changed, slot = (
        {model.design.latent[k].key: values for k, values in drawn.items()},
        np.full(model.n_rows, NEW),
    )
    slot[rows] = np.arange(len(rows))
    model = with_variables(model, lambda each: replace(each, slot=slot) if each.key in changed else each)
    return model, draws.replacing(changed)


def with_own_values(
    model: Model, fitted: Model, rows: IntArray, fixed: Collection[str], moved: Collection[str]
) -> Model:
    """Fitted rows, in which some columns were `fixed` at a value or `moved`, keep their other true values."""
    own = {each.key: each for each in map_arrays(itemgetter(rows), fitted.design.latent)}

    def kept(new: Latent) -> Latent:
        old = own[new.key]
        if not set(fixed).isdisjoint(new.columns):
            return new
        return (
            old
            if set(moved).isdisjoint(new.columns)
            else replace(old, value=new.value, shift=new.value - old.value)
        )

    return with_variables(model, kept)


def with_new_measured_levels(model: Model, draws: Draws, rng: Generator, afresh: bool = False) -> Draws:
    """With the true values of the levels that `me(gr=)` has and the draws lack, given their measurements."""
    for noisy in model.noisy:
        members = [model.design.latent[k] for k in noisy.members]
        known = 0 if afresh else draws[members[0].key].shape[1]
        if members[0].by_level is None or known >= members[0].by_level.shape[1]:
            continue
        prior = (each[:, None] for each in distribution_of(noisy, draws.values))
        mean, variance = given_measurements(*prior, *(each[known:] for each in measurements(members)))
        new = mean + (np.linalg.cholesky(variance) @ rng.standard_normal((*mean.shape, 1)))[..., 0]
        draws = draws.replacing(
            {x.key: np.hstack([draws[x.key][:, :known], new[..., k]]) for k, x in enumerate(members)}
        )
    return draws


def with_imputations(model: Model, draws: Draws, rng: Generator) -> Draws:
    """Adds to a program's draws the values that it left out."""
    latent, needed, step = model.design.latent, entangled(model), max(1, CHUNK_VALUES // len(draws))
    if model.sample_prior == "only" and needed:
        draws = with_new_measured_levels(model, draws, rng, afresh=True)
        sources = [at for k in needed if (at := latent[k].response) is not None]
        rows = marginal(with_variables(model, Latent.forgotten), draws, np.arange(model.n_rows))
        drawn = rows.sample(sources, range(len(model.responses)), rng)
        draws = draws.replacing({latent[k].key: x[:, latent[k].is_unknown] for k, x in drawn.items()})
    for k, each in enumerate(latent):
        if k not in needed and each.response is not None and len(gaps := np.flatnonzero(each.is_missing)):
            chunks = np.split(gaps, range(step, len(gaps), step))
            parts = [simulate(*outcome(model, draws, each.response, some)[1:], rng) for some in chunks]
            draws = draws.replacing({each.key: np.hstack(parts)})
    return draws
