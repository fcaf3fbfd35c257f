"""The terms and correlations that must stay: by the user's `keep`, or for the sake of their priors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from brmspy.errors import BrmspyError, did_you_mean, listing
from brmspy.formula import Bar, Constant, Name, parse_expression, parse_formula, term_text, walk
from brmspy.formula.specific import has_specific
from brmspy.formula.terms import expand
from brmspy.model import Model
from brmspy.posterior.options import listed
from brmspy.pruning.structure import Members, RemovableTerm, Structure, group_columns

_BY_USER = "It was protected before the search."
_BY_WISHART = (
    "An inverse-Wishart prior covers its whole covariance matrix; removing a part would change the priors."
)
_BY_CONSTANT = "Its SD is fixed by a constant prior."
_BY_TWIN = "Removing it could rename the related term of its group, and a prior goes by that name."


@dataclass
class Protection:
    terms: dict[RemovableTerm, str] = field(default_factory=dict)
    """Each with the reason."""
    correlations: dict[tuple[int, Members], str] = field(default_factory=dict)
    """Columns of a block that stay correlated."""

    def applied_to(self, structure: Structure) -> Structure:
        for block, members in self.correlations:
            structure = structure.joined(block, members)
        return structure


def read_keep(keep: Any) -> tuple[str, ...]:
    entries = [] if keep is None else listed(keep)
    if not all(isinstance(entry, str) for entry in entries):
        raise BrmspyError(
            f'keep must be a group term or a list of them, as in keep=["x | subj"], not {keep!r}.'
        )
    return tuple(sorted(set(entries)))


def protect(model: Model, terms: Sequence[RemovableTerm], keep: Sequence[str]) -> Protection:
    protection = Protection()
    bars = [column.bar for block in model.blocks for column in group_columns(model, block)]
    twins = [{bar.group, replace(bar, is_twin=False).group} for bar in bars if bar.is_twin]
    named_by_priors = {prior.target.group for prior in model.specification.priors}
    for term in terms:
        block = model.blocks[term.block]
        if any(block.group in pair and pair & named_by_priors for pair in twins):
            protection.terms[term] = _BY_TWIN
        if any(block.sds[k].prior.is_constant for k in term.columns):
            protection.terms[term] = _BY_CONSTANT
        for each in block.correlations:
            if each.prior.name == "inv_wishart" and not set(each.members).isdisjoint(term.columns):
                protection.terms[term] = protection.correlations[term.block, each.members] = _BY_WISHART
    for entry in keep:
        for named, correlated in _named_terms(model, terms, entry):
            protection.terms |= dict.fromkeys(named, _BY_USER)
            if correlated:
                protection.correlations |= dict.fromkeys(_correlated(model, named), _BY_USER)
    return protection


def _named_terms(
    model: Model, terms: Sequence[RemovableTerm], entry: str
) -> Iterator[tuple[list[RemovableTerm], bool]]:
    """For each bar of an entry, its terms, and whether it asks for their correlations too."""
    owner, tilde, rest = entry.partition("~")
    if owned := [term for term in terms if tilde and term.label.startswith(f"{owner.strip()} ~ ")]:
        terms, entry = owned, rest
    if whole := [term for term in terms if model.blocks[term.block].group == entry.strip()]:
        yield whole, True
        return
    for bar in _read_bars(entry, terms):
        twin = replace(bar, is_twin=True).group
        group = set((twin if any(block.group == twin for block in model.blocks) else bar.group).split(":"))
        own = [term for term in terms if set(model.blocks[term.block].group.split(":")) == group]
        says_one = (
            Constant(1.0) in walk(bar.effects) and bar.terms.intercept and not has_specific(bar.effects)
        )
        named = []
        for wanted in [()] * says_one + list(bar.terms.terms):
            found = [term for term in own if frozenset(map(str, wanted)) in _spellings(model, term)]
            if not found:
                raise _unmatched(f"{term_text(wanted)} | {bar.group}", terms)
            named += found
        yield named, bar.correlated and says_one + len(bar.terms.terms) > 1


def _read_bars(entry: str, terms: Sequence[RemovableTerm]) -> tuple[Bar, ...]:
    if "|" not in entry:
        raise _unmatched(entry, terms)
    try:
        formula = parse_formula(f"~ ({entry})")
    except BrmspyError as error:
        raise BrmspyError(
            f'Cannot read {entry!r} in keep. Write a group term, such as "x | subj". {error}'
        ) from None
    if formula.population.terms or not formula.groups:
        raise _unmatched(entry, terms)
    return formula.groups


def _spellings(model: Model, term: RemovableTerm) -> set[frozenset[str]]:
    """A term may be named as in the formula, or by any of its columns, as in `col(f, 1)` or `f1`."""
    block = model.blocks[term.block]
    columns = group_columns(model, block)
    if (first := columns[term.columns[0]]).written(term.source.term) != term.source.term:
        return {frozenset([first.written(text)]) for text in (term.source.term, term.source.text)}
    spellings = {frozenset(term.source.variables)}
    for k in term.columns if term.order else ():
        spellings.add(frozenset(map(str, expand(parse_expression(columns[k].source.text)).terms[0])))
        spellings.add(frozenset(str(Name(part)) for part in block.coefs[k].split(":")))
    return spellings


def _correlated(model: Model, named: Sequence[RemovableTerm]) -> Iterator[tuple[int, Members]]:
    for block, sets in enumerate(Structure.of(model).blocks):
        columns = {k for term in named if term.block == block for k in term.columns}
        for members in sets:
            if len(shared := tuple(k for k in members if k in columns)) > 1:
                yield block, shared


def _unmatched(entry: str, terms: Sequence[RemovableTerm]) -> BrmspyError:
    labels = list(dict.fromkeys(term.label.rpartition(" ~ ")[2] for term in terms))
    known = f"It has {listing(labels, 20)}." if labels else "It has none."
    return BrmspyError(
        f"keep names {entry!r}, which is not a group term of the model. {known}{did_you_mean(entry, labels)}"
    )
