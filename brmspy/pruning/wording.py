"""What a pruning found, in plain sentences, and what it calls its terms and models."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from brmspy.criteria import Comparison
from brmspy.criteria.comparison import SMALL_DIFFERENCE, Difference, contenders
from brmspy.display import counted, joined
from brmspy.model import Model
from brmspy.model.readable import ReadableNames
from brmspy.pruning.structure import Structure, group_columns, terms_of

MAXIMAL, FINAL = "maximal", "final"
IDENTIFIED, UNCORRELATED, INTERCEPTS = "identified", "uncorrelated", "intercepts only"

MOST_INTERVALS = 10
"""A verdict names this many, those that changed most, and gives a bound for the rest."""
_CORRELATIONS = re.compile(r"((?:other )?correlations of) (.*?) \| (.*)", re.DOTALL)


class PruningNames(ReadableNames):
    """Of the maximal model."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._terms = {}
        for term in terms_of(model):
            block = model.blocks[term.block]
            columns = group_columns(model, block)
            is_one_column = len({columns[k].source for k in term.columns}) == 1
            name = self.column(term.source) if is_one_column else self.formula(term.source.term)
            self._terms[term.label] = f"{term.owner}{columns[term.columns[0]].written(name)} | {block.group}"

    def term(self, label: str, is_brief: bool = False) -> str:
        """From a step's `term`. A brief one does not list the effects of a set of correlations."""
        if label in self._terms:
            return self._terms[label]
        if (own := label.removeprefix("correlations with ")) != label:
            return f"correlations with {self.term(own)}"
        if found := _CORRELATIONS.fullmatch(label):
            opening, coefs, group = found.groups()
            if is_brief:
                return f"{opening.removesuffix(' of')} | {group}"
            names = (self.coefficient(coef, group) for coef in coefs.split(", "))
            return f"{opening} {', '.join(names)} | {group}"
        return self.formula(label)


def models(names: Iterable[str]) -> str:
    texts = [name.replace(INTERCEPTS, "intercepts-only") for name in names]
    return f"{joined(texts)} model{'s' * (len(texts) > 1)}"


def removed(before: Structure, after: Structure) -> str:
    if not before.n_sds:
        return "The model has no group terms to remove."
    if before == after:
        return "Pruning removed nothing, so the maximal model is the final one."
    shares = [_share(before.n_sds, after.n_sds, "group-level SD")]
    shares += [_share(before.n_correlations, after.n_correlations, "correlation")] * bool(
        before.n_correlations
    )
    if before.n_sds == after.n_sds:
        return f"Pruning removed {shares[1]}, and kept every group-level SD."
    return f"Pruning removed {joined(shares)}."


def _share(before: int, after: int, noun: str) -> str:
    if after:
        return f"{before - after or 'none'} of the {counted(before, noun)}" if before > 1 else f"no {noun}"
    return f"the only {noun}" if before == 1 else f"{'both' if before == 2 else f'all {before}'} {noun}s"


def predictions(comparison: Comparison | None) -> str:
    """The final model against the maximal one, by the margins of `loo_compare`."""
    if comparison is None or not {FINAL, MAXIMAL} <= comparison.criteria.keys():
        return ""
    gap = Difference.between(*(comparison.pointwise[name].to_numpy() for name in (FINAL, MAXIMAL)))
    pair = pd.DataFrame({"elpd_diff": [0, -abs(gap.elpd)], "se_diff": [0, gap.se]})
    if abs(gap.elpd) < SMALL_DIFFERENCE:
        finding = "The final and maximal models predict alike"
    elif len(contenders(pair, len(comparison.pointwise))) > 1:
        finding = "It is undecided whether the final or the maximal model predicts better"
    else:
        finding = f"The final model predicts {'better' if gap.elpd > 0 else 'worse'} than the maximal one"
    return f"{finding} (the final model's elpd differs by {gap.elpd:+z.1f}, SE {gap.se:.1f})."


def unreliable(comparison: Comparison | None) -> str:
    if comparison is None or FINAL not in comparison.criteria:
        return ""
    flags = comparison.table["diag_elpd"]
    if not (flagged := [name for name in (FINAL, MAXIMAL) if flags.get(name)]):
        return ""
    return f"The comparison is provisional, since the elpd of the {models(flagged)} is unreliable."


def width_change(fixed: pd.DataFrame) -> pd.Series:
    """The share by which each final interval is wider than the maximal one. A constant has none."""
    before, after = (fixed[f"Q97.5_{name}"] - fixed[f"Q2.5_{name}"] for name in (MAXIMAL, FINAL))
    return after / before.where(before > 0) - 1


def intervals(fixed: pd.DataFrame, names: ReadableNames) -> str:
    """Each interval's change in width, the largest first, and whether that changed a conclusion."""
    changes = (100 * width_change(fixed).dropna()).sort_values(key=np.abs, ascending=False, kind="stable")
    if changes.empty:
        return ""

    def name(label: object) -> str:
        return "the intercept" if label == "Intercept" else names.coefficient(str(label))

    named, rest = changes.iloc[:MOST_INTERVALS].round(), changes.iloc[MOST_INTERVALS:].abs()
    clauses = [
        f"{verb} by {joined(f'{abs(change):.0f}% for {name(label)}' for label, change in part.items())}"
        for verb, part in (("narrowed", named[named < 0]), ("widened", named[named > 0]))
        if len(part)
    ]
    if (named == 0).any():
        clauses.append(f"kept its width for {joined(map(name, named.index[named == 0]))}")
    if len(rest):
        clauses.append(f"changed by at most {np.ceil(rest.max()):.0f}% for {counted(len(rest), 'other')}")
    opening = f"The 95% interval {', and '.join(clauses) if len(clauses) < 3 else joined(clauses, '; ')}"
    if not fixed["changed"].any():
        return f"{opening}; whether it includes zero did not change for any effect."
    return f"{opening}; the conclusion changed for {joined(map(name, fixed.index[fixed['changed']]))}, " + (
        "where it excludes zero under only one of the two models."
    )


def shifts(fixed: pd.DataFrame) -> str:
    shift = (fixed[f"Estimate_{FINAL}"] - fixed[f"Estimate_{MAXIMAL}"]).abs() / fixed[f"Est.Error_{MAXIMAL}"]
    largest = np.ceil(100 * shift.fillna(0).max()) / 100
    return f"No estimate moved by more than {largest:.2f} times its error under the maximal model."
