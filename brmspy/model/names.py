"""Names of a model's parts: brms's, and the keys of draws and Stan programs, which hold no label."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import cast

from brmspy.arrays import IntArray
from brmspy.design import Design, coefficient_name, response_name
from brmspy.design.encoded import level_suffixes
from brmspy.families.catalogue.categories import Categorical
from brmspy.model.model import GroupBlock, Model, Predictor, Response
from brmspy.parameters.naming import Owner
from brmspy.parameters.neighbours import MarkovField
from brmspy.priors import Target
from brmspy.terms.protocol import BoundTerm, SpecialTerm


def canonical_target(design: Design, target: Target) -> Target:
    """A prior may name a coefficient or a response as the formula does, and a lone response or not."""
    resp = target.resp and response_name(target.resp)
    is_lone = len(design.responses) == 1 and resp == design.responses[0].name
    names = {
        factor + level: factor + suffix
        for factor, contrast in (design.recipe.contrasts.items() if target.coef else ())
        for level, suffix in zip(contrast.levels, level_suffixes(contrast.levels), strict=True)
    }
    coef = coefficient_name(":".join(names.get(part, part) for part in target.coef.split(":")))
    return target._replace(coef=coef or target.coef, resp="" if is_lone else resp)


def level_names(levels: Sequence[str]) -> list[str]:
    """Whitespace becomes a dot, unless that would merge two levels."""
    dotted = [re.sub(r"\s", ".", level) for level in levels]
    counts = Counter(dotted)
    return [name if counts[name] == 1 else level for name, level in zip(dotted, levels, strict=True)]


def column_labels(model: Model, block: GroupBlock) -> list[str]:
    """A block's coefficients with their predictors' prefixes."""
    pairs = zip(block.predictors, block.coefs, strict=True)
    return [model.predictors[position].prefix + coef for position, coef in pairs]


def is_centred(predictor: Predictor) -> bool:
    return predictor.design.classes[:1] == ("Intercept",)


def owner_of(model: Model, position: int) -> Owner:
    predictor = model.predictors[position]
    return Owner(predictor.prefix, predictor.name, model.responses[predictor.response].name)


def response_suffix(model: Model, position: int) -> str:
    return f"_{position + 1}" if len(model.responses) > 1 else ""


def stan_dpar(response: Response, dpar: str) -> str:
    """Those of categories are numbered, since their names hold labels."""
    own = response.family.distribution
    if not (isinstance(own, Categorical) and dpar.startswith(own.by_category)):
        return re.sub(r"[][]", "", dpar)
    stem = next(stem for stem in own.by_category if dpar.startswith(stem))
    names = list(response.predictors) if stem == "mu" else own.names(stem, response.observations.categories)
    return f"{stem}{names.index(dpar) + 1}"


def predicted_dpars(response: Response) -> tuple[str, ...]:
    return tuple(stan_dpar(response, dpar) for dpar in response.predictors)


def predictor_tag(model: Model, position: int) -> str:
    """Such as `mu` or `sigma_2`. Its coefficients' key is `b_` and this."""
    owner = model.predictors[position].response
    response = model.responses[owner]
    if nlpar := model.predictors[position].nlpar:  # Numbered, since the name is the user's text.
        return f"nl{list(response.nlpars).index(nlpar) + 1}{response_suffix(model, owner)}"
    dpar = stan_dpar(response, list(response.predictors)[list(response.predictors.values()).index(position)])
    return dpar + response_suffix(model, owner)


def scalar_key(model: Model, position: int, dpar: str) -> str:
    """A parameter that responses share is named after the first, and one that equals another after that."""
    dpar = model.responses[position].equated.get(dpar, dpar)
    own = model.responses[position].scalars[dpar]
    first = next(at for at, each in enumerate(model.responses) if each.scalars.get(dpar) == own)
    owner = model.responses[first]
    return owner.family.symbol(stan_dpar(owner, dpar)) + response_suffix(model, first)


def threshold_key(model: Model, position: int) -> str:
    return f"thresholds{response_suffix(model, position)}"


def bound_terms(model: Model, position: int | None = None) -> list[BoundTerm]:
    """Of one predictor, or of all."""
    if position is None:
        return [each for at in range(len(model.predictors)) for each in bound_terms(model, at)]
    predictor, counts, found = model.predictors[position], Counter[str](), []
    for term, parameters in zip(predictor.design.terms, predictor.term_parameters, strict=True):
        counts[term.function] += 1
        tag = f"{term.function}{counts[term.function]}_{predictor_tag(model, position)}"
        found.append(BoundTerm(cast(SpecialTerm, term), parameters, owner_of(model, position), tag))
    return found


def markov_fields(model: Model) -> list[tuple[int, MarkovField, IntArray]]:
    """Each with its predictor's position, and the rows' places in it."""
    return [
        (position, declared, getattr(each.term, each.term.field_index))
        for position in range(len(model.predictors))
        for each in bound_terms(model, position)
        for declared in (each.declared.values() if each.term.field_index else ())
        if isinstance(declared, MarkovField)
    ]
