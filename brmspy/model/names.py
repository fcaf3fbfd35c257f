"""brms's names for parameters."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from brmspy.design import Design, coefficient_name, response_name
from brmspy.design.naming import level_suffixes
from brmspy.model.records import Correlation, GroupBlock, Model, Predictor
from brmspy.priors import Target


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


def prefix_of(dpar: str, resp: str) -> str:
    return "".join(f"{part}_" for part in (dpar, resp) if part not in ("", "mu"))


def suffix_of(prefix: str) -> str:
    """`sigma_y1_` as it ends a name: `_sigma_y1`."""
    return f"_{prefix[:-1]}" if prefix else ""


def category_dpars(categories: Sequence[str]) -> tuple[str, ...]:
    """One name for each category but the first. Those that differ only in punctuation gain a number."""
    plain = ["mu" + re.sub(r"[\W_]", "", category) for category in categories[1:]]
    counts = Counter(plain)
    names: list[str] = []
    for position, name in enumerate(plain, start=2):
        if counts[name] > 1 or name == "mu":
            name += str(position)
            while name in counts or name in names:
                name += "x"
        names.append(name)
    return tuple(names)


def level_names(levels: Sequence[str]) -> list[str]:
    """Whitespace becomes a dot, unless that would merge two levels."""
    dotted = [re.sub(r"\s", ".", level) for level in levels]
    counts = Counter(dotted)
    return [name if counts[name] == 1 else level for name, level in zip(dotted, levels, strict=True)]


def column_labels(model: Model, block: GroupBlock) -> list[str]:
    """A block's coefficients with their predictors' prefixes."""
    pairs = zip(block.predictors, block.coefs, strict=True)
    return [model.predictors[position].prefix + coef for position, coef in pairs]


def correlation_pairs(correlation: Correlation) -> list[tuple[int, int]]:
    """In brms's order: (1, 2), (1, 3), (2, 3), (1, 4), ..."""
    members = correlation.members
    return [(first, second) for count, second in enumerate(members) for first in members[:count]]


def correlation_name(stem: str, first: str, second: str) -> str:
    return f"{stem}__{first}__{second}"


def is_centred(predictor: Predictor) -> bool:
    return predictor.design.classes[:1] == ("Intercept",)
