"""Several models' criteria side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from brmspy.arrays import FloatArray
from brmspy.criteria.comparing.alignment import Alignment, align, same_partition
from brmspy.criteria.comparing.stacking import stacking_weights
from brmspy.criteria.comparing.verdict import Difference, contenders, difference_flag, verdict
from brmspy.criteria.records import Criterion, standard_error
from brmspy.display import Block, Displayable, Fields, Paragraph, Table
from brmspy.errors import BrmspyError, listing
from brmspy.storage import Saveable, storable

_FORMATS = {"p_worse": ".2f", "weight": ".2f"}
_TITLES = {"loo": "LOO", "waic": "WAIC", "dic": "DIC", "kfold": "k-fold cross-validation"}


@storable("comparison")
@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayable, Saveable):
    criteria: Mapping[str, Criterion]
    """Each model's own result, in the order given, without any Jacobian."""
    pointwise: pd.DataFrame
    """Rows or groups x models, on the common scale."""
    table: pd.DataFrame
    """Best first."""
    pairwise: pd.DataFrame
    """Every pair once, in the order given. The differences are `model_a` less `model_b`."""
    verdict: str
    notes: tuple[str, ...]
    fits: Mapping[str, Any] = field(default_factory=dict)
    """The models that were given as fits, for a report."""

    @property
    def criterion(self) -> str:
        return self._first.name

    @property
    def contenders(self) -> list[str]:
        """The best model, and those that it does not clearly beat."""
        return contenders(self.table, len(self.pointwise))

    @property
    def winner(self) -> str | None:
        """None if the comparison is undecided."""
        best, *rivals = self.contenders
        return None if rivals else best

    @property
    def _first(self) -> Criterion:
        return next(iter(self.criteria.values()))

    def blocks(self) -> Sequence[Block]:
        caption = (
            f"{_TITLES[self.criterion]} over {len(self.pointwise)} {self._first.scored.noun}, best first"
        )
        empty = [name for name in ("diag_diff", "diag_elpd") if not any(self.table[name])]
        pairs = self.pairwise[["elpd_diff", "se_diff", "ic_diff", "se_ic_diff"]]
        return [
            Fields([(name, each.formula) for name, each in self.criteria.items()]),
            Table(self.table.drop(columns=empty), caption, _FORMATS, ".1f"),
            *([Table(pairs, "Pairwise differences", float_format=".1f")] if len(pairs) > 1 else []),
            *map(Paragraph, (self.verdict, *self.notes)),
        ]


def compare(criteria: Mapping[str, Criterion]) -> Comparison:
    if len({each.name for each in criteria.values()}) > 1:
        kinds = ", ".join(f"{name!r} has {each.name}" for name, each in criteria.items())
        raise BrmspyError(f"Different criteria cannot be compared: {kinds}. Use one for all the models.")
    alignment = align({name: each.scored for name, each in criteria.items()})
    _require_shared_folds(criteria, alignment)
    scores = {
        name: (each.pointwise.to_numpy() + alignment.log_jacobians[name])[alignment.units[name]]
        for name, each in criteria.items()
    }
    _require_a_possible_model(criteria)
    scored, table = next(iter(criteria.values())).scored, _table(criteria, scores)
    return Comparison(
        criteria=dict(criteria),
        pointwise=pd.DataFrame(scores, index=scored.units),
        table=table,
        pairwise=_pairwise(scores),
        verdict=verdict(table, len(scored.units), scored.noun),
        notes=(*alignment.notes, *_remarks(criteria)),
    )


def _require_shared_folds(criteria: Mapping[str, Criterion], alignment: Alignment) -> None:
    folds = {
        name: each.folds.to_numpy()[alignment.rows[name]]
        for name, each in criteria.items()
        if hasattr(each, "folds")
    }
    for first, other in combinations(folds, 2):
        if not same_partition(folds[first], folds[other]):
            raise BrmspyError(
                f"{first!r} and {other!r} were cross-validated on different folds. Pass the fits to "
                "kfold() together, or give one result's .folds to the other's kfold(folds=...)."
            )


def _require_a_possible_model(criteria: Mapping[str, Criterion]) -> None:
    if all(np.isinf(each.elpd) for each in criteria.values()):
        first = next(iter(criteria.values()))
        raise BrmspyError(
            "Each of the models finds some held-out data impossible, so none is better: the first, among the "
            f"{first.scored.noun}, {listing(first.pointwise.index[np.isinf(first.pointwise)], 5)}. Use a "
            "link that keeps every prediction valid, such as the family's default."
        )


def _remarks(criteria: Mapping[str, Criterion]) -> list[str]:
    """What holds for every model is said once."""
    said = {name: (*each.notes, *each.problems) for name, each in criteria.items()}
    common = [text for text in next(iter(said.values())) if all(text in texts for texts in said.values())]
    return common + [
        f"{name}: {text}" for name, texts in said.items() for text in texts if text not in common
    ]


def _table(criteria: Mapping[str, Criterion], scores: Mapping[str, FloatArray]) -> pd.DataFrame:
    names = sorted(scores, key=lambda name: -scores[name].sum())
    weights = stacking_weights(np.column_stack([scores[name] for name in names]))
    rows = []
    for name, weight in zip(names, weights, strict=True):
        own, is_best = scores[name], name == names[0]
        difference = Difference.between(own, scores[names[0]])
        rows.append(
            {
                "elpd": own.sum(),
                "se": standard_error(own),
                "p": criteria[name].p,
                "ic": -2 * own.sum(),
                "elpd_diff": difference.elpd,
                "se_diff": difference.se,
                "p_worse": np.nan if is_best else difference.p_worse,
                "weight": weight,
                "diag_diff": "" if is_best else difference_flag(difference.elpd, len(own)),
                "diag_elpd": criteria[name].flag,
            }
        )
    return pd.DataFrame(rows, index=names)


def _pairwise(scores: Mapping[str, FloatArray]) -> pd.DataFrame:
    pairs = {(a, b): Difference.between(scores[a], scores[b]) for a, b in combinations(scores, 2)}
    rows = [(*pair, *each, -2 * each.elpd, 2 * each.se, each.p_worse) for pair, each in pairs.items()]
    columns = ["model_a", "model_b", "elpd_diff", "se_diff", "ic_diff", "se_ic_diff", "p_worse"]
    return pd.DataFrame(rows, index=[f"{first} - {other}" for first, other in pairs], columns=columns)
