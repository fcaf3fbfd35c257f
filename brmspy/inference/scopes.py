"""The parameters that a hypothesis can name."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError
from brmspy.model import quantities
from brmspy.posterior.extractors import effects_by_group, population, summed
from brmspy.posterior.options import check_choice, check_names, listed, select
from brmspy.posterior.record import Posterior

Texts = str | Sequence[str] | Mapping[str, str]
_NAMES_AN_EFFECT = re.compile(r"\b[rs]_")


class Scope(NamedTuple):
    values: Mapping[str, FloatArray]
    """Draws, or draws x levels."""
    prefixes: Sequence[str]
    """What a name may leave out."""
    levels: Sequence[str] = ()


def labelled_texts(texts: Texts) -> list[tuple[str, str]]:
    """Each text after its label, which is empty unless a dict gives one."""
    if isinstance(texts, Mapping):
        named = [(str(label), text) for label, text in texts.items()]
    else:
        named = [("", text) for text in listed(texts)]
    if not named:
        raise BrmspyError("Give at least one hypothesis, such as 'x > 0'.")
    return named


def scope_of(posterior: Posterior, texts: Sequence[str], class_: str | None, group: str, scope: str) -> Scope:
    check_choice("scope", scope, ("standard", "ranef", "coef"))
    check_names(class_=class_, group=group)
    groups = dict.fromkeys(block.group for block in posterior.model.blocks)
    if scope != "standard":
        if not group and len(groups) != 1:
            raise BrmspyError(
                f"scope={scope!r} needs group=, one of the model's grouping factors: {[*groups]}."
            )
        return _by_level(posterior, group or next(iter(groups)), scope)
    if group:
        select(groups, group, "grouping factor")
        if class_ not in ("sd", "cor"):
            raise BrmspyError("group= goes with class_='sd' or 'cor', or with scope='ranef' or 'coef'.")
    # Naming every group effect is slow where there are thousands.
    printed = {each.class_ for each in quantities(posterior.model, posterior.draws, effects=False)}
    effects = class_ not in (None, "", "b", *printed) or any(
        _NAMES_AN_EFFECT.search(str(text)) for text in texts
    )
    found = quantities(posterior.model, posterior.draws, effects)
    if class_:
        select(dict.fromkeys(["b", *(each.class_ for each in found)]), class_, "class of parameters")
    coefficients = sorted({"b", *(each.class_ for each in found if each.is_coefficient)})
    classes = coefficients if class_ == "b" else [class_] if class_ else []
    prefixes = [f"{each}_{group}__" if group else f"{each}_" for each in classes]
    return Scope({each.name: each.values for each in found}, prefixes)


def _by_level(posterior: Posterior, group: str, scope: str) -> Scope:
    ((levels, columns),) = select(effects_by_group(posterior), group, "grouping factor").values()
    parts = columns.items() if scope == "ranef" else summed(population(posterior), columns)
    shape = (posterior.n_draws, len(levels))
    return Scope({name: np.broadcast_to(values, shape) for name, values in parts}, (), levels)
