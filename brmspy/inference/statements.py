"""The text of a hypothesis, which is never run as Python, and the parameters that it can name."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design.encoded import MAX_MAGNITUDE
from brmspy.errors import BrmspyError, did_you_mean, listing
from brmspy.formula import Chain, Expression, Parentheses, evaluate, names_in, parse_expression
from brmspy.formula.parser import MAX_CHARACTERS
from brmspy.model import quantities
from brmspy.posterior.extractors import effects_by_group, population, summed
from brmspy.posterior.options import check_choice, check_names, listed, select
from brmspy.posterior.uncertainty import Estimated

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_SIGNS = {"=": "=", "==": "=", "<": "<", "<=": "<", ">": ">", ">=": ">"}


@dataclass(frozen=True)
class Statement:
    expression: Expression
    """The left side less the right, over the parameters' full names."""
    sign: str
    """`=`, `<` or `>`; empty for an expression alone."""
    label: str

    @property
    def names(self) -> tuple[str, ...]:
        return names_in(self.expression)

    def at(self, values: Mapping[str, FloatArray]) -> FloatArray:
        return evaluate(self.expression, values).astype(float)

    def draws(self, values: Mapping[str, FloatArray]) -> FloatArray:
        result = self.at(values)
        if not np.all(np.abs(result) < MAX_MAGNITUDE):
            raise BrmspyError(
                f"{self.label} is not a finite number, or is vast, in some draws. Check for a division by "
                "zero, or for the logarithm or root of a parameter that can be negative."
            )
        return result


def read_statement(text: str, known: Collection[str], prefixes: Sequence[str] = ()) -> Statement:
    """Each name is looked up with each of `prefixes` before it, and then as it stands."""
    if not isinstance(text, str) or not text.strip():
        raise BrmspyError(f"A hypothesis is text, such as 'x > 0', not {text!r:.80}.")
    if len(text) > MAX_CHARACTERS:
        raise BrmspyError(f"The hypothesis has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}.")
    sides: list[list[re.Match[str]]] = [[]]
    signs, depth, names = [], 0, _spellings(known, prefixes)
    for token in _tokens(text, names):
        if token["sign"] and not depth:
            signs.append(token[0])
            sides.append([])
        else:
            depth += token[0].endswith("(") - (token[0] == ")")
            sides[-1].append(token)
    written = ["".join("".join(token[0] for token in side).split()) for side in sides]
    if len(signs) > 1 or not set(signs) <= _SIGNS.keys() or not all(written):
        raise BrmspyError(f"{text!r} must have two sides joined by one of =, < and >, as in 'x > 0'.")
    nodes = [parse_expression("".join(_spell(token, names) for token in side)) for side in sides]
    if not names_in(*nodes):
        raise BrmspyError(f"{text!r} names no parameter. Write, for example, 'x > 0'.")
    if not signs:
        return Statement(nodes[0], "", written[0])
    sign, less = _SIGNS[signs[0]], "" if written[1] == "0" else f"-({written[1]})"
    return Statement(Chain(tuple(map(Parentheses, nodes)), ("-",)), sign, f"({written[0]}){less} {sign} 0")


def _spellings(known: Collection[str], prefixes: Sequence[str]) -> dict[str, str]:
    """From each way to write a name, the short ones first, to the full name."""
    names: dict[str, str] = {}
    for prefix in (*prefixes, ""):
        for name in known:
            # A class that has no intercept must not quietly lend the centred one, which is named `Intercept`.
            if name.startswith(prefix) and not (prefixes and name.startswith("Intercept") and not prefix):
                names.setdefault(name.removeprefix(prefix), name)
    return names


def _tokens(text: str, names: Collection[str]) -> Iterator[re.Match[str]]:
    """The model's own names come first, longest first, since a level may put any sign in one: `dose<5%`."""
    present = (name for name in names if name and name in text and not re.fullmatch(_NUMBER, name))
    own = "".join(rf"{re.escape(name)}(?![\w.:\[]|\s*\()|" for name in sorted(present, key=len, reverse=True))
    pattern = (
        r"`(?P<quoted>[^`]+)`"
        rf"|(?P<name>{own}(?!{_NUMBER})(?:[^\W\d]|\.)[\w.:]*+(?!\s*\()(?:\[[^\]`]*\])?)"
        rf"|(?P<number>{_NUMBER})"
        r"|(?P<function>[^\W\d][\w.]*\s*\()"
        r"|(?P<sign>[<>=!]=?)"
        r"|(?P<other>.)"
    )
    return re.finditer(pattern, text, re.DOTALL)


def _spell(token: re.Match[str], names: Mapping[str, str]) -> str:
    name = token["quoted"] or token["name"]
    if name is None:
        return token[0]
    if name in names:
        return f"`{names[name]}`"
    short = [each for each, full in names.items() if each != full] or names
    raise BrmspyError(
        f"The model has no parameter {name!r}.{did_you_mean(name, names)} "
        f"Use {listing(short, 12)}, or a full name from as_draws_df()."
    )


Texts = str | Sequence[str] | Mapping[str, str]


class NamedValues(NamedTuple):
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


def names_an_effect(texts: Sequence[str]) -> bool:
    return any(re.search(r"\b[rs]_", str(text)) for text in texts)


def scope_of(
    posterior: Estimated, texts: Sequence[str], class_: str | None, group: str, scope: str
) -> NamedValues:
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
    effects = class_ not in (None, "", "b", *printed) or names_an_effect(texts)
    found = quantities(posterior.model, posterior.draws, effects)
    if class_:
        select(dict.fromkeys(["b", *(each.class_ for each in found)]), class_, "class of parameters")
    coefficients = sorted({"b", *(each.class_ for each in found if each.is_coefficient)})
    classes = coefficients if class_ == "b" else [class_] if class_ else []
    prefixes = [f"{each}_{group}__" if group else f"{each}_" for each in classes]
    return NamedValues({each.name: each.values for each in found}, prefixes)


def _by_level(posterior: Estimated, group: str, scope: str) -> NamedValues:
    ((levels, columns),) = select(effects_by_group(posterior), group, "grouping factor").values()
    parts = columns.items() if scope == "ranef" else summed(population(posterior), columns)
    shape = (posterior.n_draws, len(levels))
    return NamedValues({name: np.broadcast_to(values, shape) for name, values in parts}, (), levels)
