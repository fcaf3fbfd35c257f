"""A fast program whose density is multiplied by a normal curve in a sum of parameters: umbrella sampling."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from brmspy.model import BlockDraws, Model, declarations
from brmspy.model.model import coefficients_and_sds, with_priors
from brmspy.parameters.declarations import Correlations, Scalars
from brmspy.pilot import search_modes
from brmspy.priors import Density, set_prior
from brmspy.stan import Candidates
from brmspy.stan.fast import program_for
from brmspy.stan.program import Program, stan_names
from brmspy.stan.term_blocks import read_as, to_sample


class Umbrella(NamedTuple):
    """The weighted sum of the named parameters is held near `centre`."""

    weights: Mapping[str, float]
    centre: float
    width: float


def candidates_under(
    model: Model, umbrella: Umbrella, expected: Mapping[str, tuple[float, float]]
) -> Candidates:
    """`expected` has the mean and SD that each parameter may have there, which guide the pilot.

    The pilot takes them for priors that the data contradict, so it looks for each SD that could give way.
    """
    asked, model = model, to_sample(model)
    own = {each.name: each.prior for each in coefficients_and_sds(model)}
    guides = {
        parameter.name: Density("normal", expected[named.name], named.prior.lower, named.prior.upper)
        for each in declarations(model)
        if isinstance(each, Scalars)
        for parameter, (_, named) in zip(each.parameters, each.stated(), strict=True)
        if named.name in expected and not named.prior.is_constant
    }
    # Only a stated prior sends the pilot looking for conflicts.
    priors = replace(model.priors, stated=(*model.priors.stated, *set_prior("normal(0, 1)").items))
    search = search_modes(replace(with_priors(model, guides), priors=priors))
    plans = [replace(plan, model=with_priors(plan.model, own)) for plan in search.plans]
    programs = [read_as(asked, _held(program_for(model, plan), umbrella)) for plan in plans]
    return Candidates(programs, search.may_have_modes, {})


def _held(program: Program, umbrella: Umbrella) -> Program:
    texts, size = dict(_expressions(program)), len(umbrella.weights)
    total = f"[{', '.join(texts[name] for name in umbrella.weights)}] * umbrella_weights"
    code = program.code.replace(
        "\ndata {\n", f"\ndata {{\n  vector[{size}] umbrella_weights;\n  vector[2] umbrella;\n"
    )
    code = code.replace(
        "\nmodel {\n", f"\nmodel {{\n  target += normal_lpdf({total} | umbrella[1], umbrella[2]);\n"
    )
    data = {"umbrella_weights": np.array([*umbrella.weights.values()]), "umbrella": np.array(umbrella[1:])}
    return replace(program, code=code, data={**program.data, **data})


def _expressions(program: Program) -> Iterator[tuple[str, str]]:
    """Each parameter's name where its prior applies, and the Stan expression of its value."""
    names = stan_names(program.model, program.block_order)
    places: dict[str, np.ndarray] = {}
    for position, columns in zip(program.block_order, program.column_orders, strict=True):
        keys = BlockDraws.keys(position)
        places |= dict.fromkeys([keys.sds, keys.correlation], np.argsort(columns))
    for each in declarations(program.model):
        name = names[each.key]
        at = places.get(each.key, np.arange(max(each.shape, default=1))) + 1
        if isinstance(each, Scalars):
            for k, (entry, _) in enumerate(each.stated()):
                yield entry.name, f"{name}[{at[k]}]" if each.is_vector else name
        elif isinstance(each, Correlations):
            for correlation, entries in zip(each.sets, each.entries, strict=True):
                for entry, (i, j) in zip(entries, correlation.pairs, strict=True):
                    yield entry.name, f"dot_product({name}[{at[i]}], {name}[{at[j]}])"
