"""Several models' criteria side by side, with stacking weights (Yao et al. 2018) and a verdict in words."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from brmspy.arrays import FloatArray
from brmspy.criteria.alignment import Alignment, align, same_partition
from brmspy.criteria.results import Criterion, standard_error
from brmspy.display import Block, Displayable, Fields, Paragraph, Table, joined
from brmspy.errors import BrmspyError, listing
from brmspy.storage import Saveable, storable

_FORMATS = {"p_worse": ".2f", "weight": ".2f"}
_TITLES = {
    "loo": "LOO",
    "waic": "WAIC",
    "dic": "DIC",
    "lfo": "leave-future-out cross-validation",
    "kfold": "k-fold cross-validation",
}


@storable("comparison")
@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayable, Saveable):
    """The result of `loo_compare`, or of a criterion of several fits."""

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
        return contenders(self.table, self._n_units)

    @property
    def winner(self) -> str | None:
        """None if the comparison is undecided."""
        best, *rivals = self.contenders
        return None if rivals else best

    @property
    def _first(self) -> Criterion:
        return next(iter(self.criteria.values()))

    @property
    def _n_units(self) -> int:
        return int(self._first.scored.is_observed.sum())

    def _models(self) -> list[tuple[str, str]]:
        """Each model's formula, and its family where those differ."""
        families = {
            name: ", ".join(outcome.family for outcome in each.scored.outcomes)
            for name, each in self.criteria.items()
        }
        differ = len(set(families.values())) > 1
        return [
            (name, f"{each.formula} [{families[name]}]" if differ else each.formula)
            for name, each in self.criteria.items()
        ]

    def blocks(self) -> Sequence[Block]:
        caption = f"{_TITLES[self.criterion]} over {self._n_units} {self._first.scored.noun}, best first"
        empty = [name for name in ("diag_diff", "diag_elpd") if not any(self.table[name])]
        pairs = self.pairwise[["elpd_diff", "se_diff", "ic_diff", "se_ic_diff"]]
        return [
            Fields(self._models()),
            Table(self.table.drop(columns=empty), caption, _FORMATS, "z.1f"),
            *([Table(pairs, "Pairwise differences", float_format="z.1f")] if len(pairs) > 1 else []),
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
    scored = next(iter(criteria.values())).scored
    observed = {name: each[scored.is_observed] for name, each in scores.items()}
    table = _table(criteria, observed)
    return Comparison(
        criteria=dict(criteria),
        pointwise=pd.DataFrame(scores, index=scored.units),
        table=table,
        pairwise=_pairwise(observed),
        verdict=verdict(table, int(scored.is_observed.sum()), scored.noun),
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


SMALL_SAMPLE = 100
SMALL_DIFFERENCE = 4.0
CLEAR_ERRORS = 2.0
MANY_MODELS = 11


class Difference(NamedTuple):
    """Of two models' total elpd."""

    elpd: float = np.nan
    se: float = np.nan

    @staticmethod
    @np.errstate(invalid="ignore")
    def between(first: FloatArray, other: FloatArray) -> Difference:
        return Difference(float((first - other).sum()), standard_error(first - other))

    @property
    def is_clear_loss(self) -> bool:
        """The floor is far above Monte Carlo error, so noise cannot make a loss."""
        return self.elpd < -max(SMALL_DIFFERENCE, CLEAR_ERRORS * self.se)

    @property
    def p_worse(self) -> float:
        return float((1 - np.sign(self.elpd)) / 2 if self.se == 0 else ndtr(-self.elpd / self.se))


def difference_flag(difference: float, n_units: int) -> str:
    """Why the normal approximation to a difference may fail (Sivula et al. 2025)."""
    if n_units < SMALL_SAMPLE:
        return f"N < {SMALL_SAMPLE}"
    return f"|elpd_diff| < {SMALL_DIFFERENCE:g}" if abs(difference) < SMALL_DIFFERENCE else ""


def contenders(table: pd.DataFrame, n_units: int) -> list[str]:
    """The best model, and those that it does not clearly beat."""
    gaps, errors = -table["elpd_diff"].to_numpy(), table["se_diff"].to_numpy()
    margin = CLEAR_ERRORS * errors * (2 if n_units < SMALL_SAMPLE else 1)
    is_beaten = (gaps >= SMALL_DIFFERENCE) & ((gaps > margin) | np.isinf(gaps))
    return list(table.index[~is_beaten])


def verdict(table: pd.DataFrame, n_units: int, noun: str) -> str:
    return " ".join([*_findings(table, contenders(table, n_units)), *_caveats(table, n_units, noun)])


def _findings(table: pd.DataFrame, leading: list[str]) -> Iterator[str]:
    best, *rivals = leading
    gaps = {
        name: f"{name} by {-gap:.1f} (SE {error:.1f})"
        for name, gap, error in zip(table.index, table["elpd_diff"], table["se_diff"], strict=True)
    }
    beaten = [gap for name, gap in gaps.items() if name not in leading]
    if not rivals:
        yield f"{best} predicts best: its elpd is clearly above that of {joined(beaten)}."
        return
    yield f"The comparison is undecided between {joined(leading)}."
    similar = [name for name in rivals if -table["elpd_diff"][name] < SMALL_DIFFERENCE]
    if similar:
        yield (
            f"{best} leads {joined([gaps[name] for name in similar])}; "
            f"models less than {SMALL_DIFFERENCE:g} apart in elpd predict about equally well."
        )
    if uncertain := [gaps[name] for name in rivals if name not in similar]:
        yield f"{best} leads {joined(uncertain)}, too little for such a standard error to settle it."
    if beaten:
        yield f"It clearly beats {joined(beaten)}."


def _caveats(table: pd.DataFrame, n_units: int, noun: str) -> Iterator[str]:
    if n_units < SMALL_SAMPLE:
        yield (
            f"With only {n_units} {noun} (fewer than {SMALL_SAMPLE}), standard errors tend to be too small, "
            "so this verdict doubles them."
        )
    if _may_be_chance(table):
        yield f"Among {len(table)} models, chance alone could give the best its lead over the median one."
    if flagged := [f"{name} ({flag})" for name, flag in table["diag_elpd"].items() if flag]:
        yield f"Treat this as provisional: the estimate is unreliable for {joined(flagged)}."


def _may_be_chance(table: pd.DataFrame) -> bool:
    """Whether the lead over the median model is no more than selection gives (McLatchie and Vehtari 2024)."""
    if len(table) <= MANY_MODELS:
        return False
    elpd, middle = table["elpd"].to_numpy(), (len(table) - 1) // 2
    differences = np.delete(elpd, middle) - elpd[middle]
    spread = np.sqrt(np.mean(differences[differences >= np.median(differences)] ** 2))
    return bool(differences.max() <= spread * ndtri(1 - 1 / (2 * len(differences))))


_BARRIERS = 10.0 ** -np.arange(1, 12)
"""For each unit. Lower ones would drown in rounding."""
_MOST_STEPS = 200


def stacking_weights(elpd: FloatArray) -> FloatArray:
    """From units x models. A log barrier keeps the weights positive, and shares them among equal models."""
    density = np.exp(elpd - elpd.max(axis=1, keepdims=True))
    weights = np.full(elpd.shape[1], 1 / elpd.shape[1])
    for barrier in _BARRIERS:
        weights = _maximise(density, weights, barrier * len(elpd))
    return weights / weights.sum()


def _maximise(density: FloatArray, weights: FloatArray, barrier: float) -> FloatArray:
    """Newton's method in relative steps. Charging each weight the number of units makes them sum to one."""
    for _ in range(_MOST_STEPS):
        shares = density * weights / (density @ weights)[:, None]
        gradient = (shares - weights).sum(axis=0) + barrier
        curvature = shares.T @ shares + barrier * np.eye(len(weights))
        step = np.linalg.lstsq(curvature, gradient, rcond=1e-13)[0]
        weights = weights * (1 + step / (1 + np.abs(step).max()))
        if np.abs(step).max() < 1e-3:
            break
    return weights
