"""A table of means, slopes or contrasts that keeps their uncertainty; and emmeans's families of contrasts."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import combinations
from math import gcd, isfinite, lcm
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from brmspy.arrays import FloatArray, IntArray
from brmspy.design.columns import match_name
from brmspy.design.factors import label_of
from brmspy.display import Block, Displayable, Fields, Table
from brmspy.docstrings import documented
from brmspy.errors import BrmspyError, did_you_mean, listing
from brmspy.inference.conditional_effects import short
from brmspy.inference.hypotheses import tail_probability
from brmspy.inference.wald_tests import ADJUSTMENTS, TEST_FORMATS, UNADJUSTED, Adjustment, wald_tests
from brmspy.posterior.descriptions import Estimands, Result
from brmspy.posterior.estimability import FROM_PRIOR, is_prior_only, legend_of_marks, marked
from brmspy.posterior.estimates import (
    Interval,
    Point,
    centre_and_error,
    estimate_names,
    interval_bounds,
    limit_names,
    tails,
)
from brmspy.posterior.options import Names, check_choice, check_flags, listed
from brmspy.posterior.uncertainty import Uncertainty, Wald
from brmspy.prediction.tables import check_output_size

Ratio = bool | Literal["odds"]


class Link(NamedTuple):
    values: FloatArray
    """Before `inverse` takes them to the result's own scale."""
    inverse: Callable[[FloatArray], FloatArray]


@documented(
    adjust="""For `lmer` and `glmer`, how intervals and p-values allow for several contrasts: `"none"`,
        `"tukey"`, `"mvt"`, `"sidak"`, `"bonferroni"`, `"holm"` or `"fdr"`. By default as in R's emmeans.""",
    by="Compare within each combination of these columns; by default, of `emmeans`'s. `[]` means none.",
    ratio='Divide in place of subtracting; every draw must be positive. `"odds"` gives odds ratios.',
)
@dataclass(frozen=True, eq=False, repr=False)
class MarginalMeans(Result, Displayable):
    """Marginal means, slopes or average effects, or contrasts of them. `.table` is its default `summary`."""

    grid: pd.DataFrame
    """What each row is about."""
    values: FloatArray
    """Points x rows, which `uncertainty` reads."""
    uncertainty: Uncertainty
    quantity: str
    """What the estimates are of, in a few words."""
    by: tuple[str, ...]
    """Contrasts are taken within each combination of these columns."""
    about: tuple[tuple[str, str], ...]
    """The scale, the groups and the averaging, in words."""
    null: float | None = None
    """The value that means no difference: 0, or 1 for ratios. Means have none."""
    probed: FloatArray | None = None
    """The rows' values in the draws of `probe_of`, which tell those that the prior alone sets."""
    link: Link | None = None
    """Wald limits are made on this scale, where `null` is zero."""
    adjustment: Adjustment = UNADJUSTED

    @property
    def draws(self) -> FloatArray | None:
        """Draws x rows. The results of a likelihood fit have none."""
        return self.values if self.uncertainty.has_draws else None

    @cached_property
    def table(self) -> pd.DataFrame:
        return self.summary()

    def summary(self, prob: float = 0.95, interval: Interval = "eti", point: Point = "mean") -> pd.DataFrame:
        """Give each row's estimate, error and interval.

        Returns:
            A table. From `brm`, contrasts and slopes also get `P(>0)`, or for ratios `P(>1)`, and the
            two-sided `Tail.Prob`. From `lmer` and `glmer` they get a t or z test.

        Examples:
            >>> means.summary(prob=0.9, interval="hdi")
        """
        names = estimate_names(tails(prob))
        if isinstance(self.uncertainty, Wald):
            if (interval, point) != ("eti", "mean"):
                raise BrmspyError("interval and point summarise draws, which only a fit from brm() has.")
            return pd.concat([self.grid, self._wald_columns(self.uncertainty, prob, names)], axis=1)
        bounds = interval_bounds(self.values, prob, interval)
        names[2:] = limit_names(prob, interval)
        columns = dict(zip(names, [*centre_and_error(self.values, point), *bounds], strict=True))
        if self.null is not None:
            columns[f"P(>{self.null:g})"] = (self.values > self.null).mean(axis=0)
            columns["Tail.Prob"] = tail_probability(self.values - self.null)
        table = pd.concat([self.grid, pd.DataFrame(columns)], axis=1)
        return (
            table
            if self.probed is None
            else marked(table, is_prior_only(self.probed, self.values.std(axis=0)))
        )

    def _wald_columns(self, wald: Wald, prob: float, names: Sequence[str]) -> pd.DataFrame:
        null = self.null or 0.0
        values, inverse = self.link or (self.values - null, lambda shifted: shifted + null)
        limits, tests = wald_tests(wald, values, prob, self.adjustment)
        statistics = [self.values[0], wald.errors(self.values), *np.sort(inverse(limits), axis=0)]
        shown = {name: column for name, column in tests.items() if self.null is not None or name == "df"}
        return pd.DataFrame(dict(zip(names, statistics, strict=True)) | shown)

    def _estimands(self, variable: Names = None, regex: bool = False) -> Estimands:
        def wald(prob: float) -> FloatArray:
            return self.summary(prob).iloc[:, len(self.grid.columns) :].to_numpy(float)

        is_wald = self.draws is None
        return Estimands.of_table(
            self.table,
            self.grid,
            self.draws,
            null=self.null,
            by=self.by,
            quantity=self.quantity[:1].upper() + self.quantity[1:],
            wald=wald if is_wald else None,
            notes=(
                *(text for _, text in self.about if text == FROM_PRIOR),
                *(f"{title}: {text}." for title, text in self.about if title == "Adjustment"),
            ),
        ).select(variable, regex)

    def to_frame(self) -> pd.DataFrame:
        """Give the results as a DataFrame.

        Returns:
            A copy of `.table`.

        Examples:
            >>> means.to_frame()
        """
        return self.table.copy()

    def as_draws_df(self) -> pd.DataFrame:
        """Give the draws.

        Returns:
            A table with a row for each draw, and a column for each row of `.table`.

        Examples:
            >>> means.as_draws_df()
        """
        if self.draws is None:
            raise BrmspyError("A fit from lmer() or glmer() has no draws. Use .table, or fit with brm().")
        return pd.DataFrame(self.draws, columns=_labels(self.grid), copy=True)

    def __getitem__(self, column: Any) -> Any:
        return self.table[column]

    def __iter__(self) -> Iterator[str]:
        return iter(self.table.columns)

    def __len__(self) -> int:
        return len(self.grid)

    def blocks(self) -> Sequence[Block]:
        formats = dict.fromkeys(self.grid.columns, ".6g") | dict.fromkeys(
            ("P(>0)", "P(>1)", "Tail.Prob"), ".3f"
        )
        return [
            Fields(self.about),
            Table(self.table, "", formats | TEST_FORMATS, is_precise=True),
            *legend_of_marks(self.table),
        ]

    def pairs(
        self, *, by: Names = None, reverse: bool = False, ratio: Ratio = False, adjust: str | None = None
    ) -> MarginalMeans:
        """Compare every pair of rows: each row less each later one.

        Args:
            reverse: Take each row less each earlier one.

        Returns:
            A `MarginalMeans` of the contrasts.

        Examples:
            >>> means.pairs(reverse=True)
        """
        check_flags(reverse=reverse)
        return self.contrast("revpairwise" if reverse else "pairwise", by=by, ratio=ratio, adjust=adjust)

    def contrast(
        self,
        method: Any = "eff",
        *,
        by: Names = None,
        ref: Any = None,
        interaction: bool = False,
        ratio: Ratio = False,
        adjust: str | None = None,
    ) -> MarginalMeans:
        """Compare the rows by weighted sums.

        Args:
            method: `"eff"` compares each row with the mean of all, `"del.eff"` with the mean of the others,
                `"consec"` with the row before, and `"trt.vs.ctrl"` with `ref`. `"pairwise"` and
                `"revpairwise"` compare every pair, and `"poly"` gives trends. A dict gives your own weights
                by label.
            ref: The control level of `"trt.vs.ctrl"`. By default the first.
            interaction: Contrast each factor in turn, which gives differences of differences.

        Returns:
            A `MarginalMeans` of the contrasts.

        Examples:
            >>> means.contrast("consec")
            >>> means.contrast({"last - others": [-0.5, -0.5, 1]})
        """
        is_odds = isinstance(ratio, str) and ratio == "odds"
        check_flags(interaction=interaction, ratio=is_odds or ratio)
        within = self.by if by is None else tuple(map(self._column, listed(by)))
        primary = [name for name in self.grid.columns if name not in within]
        if is_odds and not (self.null is None and np.all((self.values > 0) & (self.values < 1))):
            raise BrmspyError("Odds ratios need probabilities. Use scale='response' or 'backtransformed'.")
        if ratio and not np.all(self.values > 0):
            raise BrmspyError("Ratios need positive values. Use scale='response', or take differences.")
        values = self.values if self.probed is None else np.vstack([self.values, self.probed])
        result = replace(self, values=(special.logit if is_odds else np.log)(values) if ratio else values)
        for names in [[name] for name in reversed(primary)] if interaction else [primary]:
            label = (
                f"{names[0]}_{method if isinstance(method, str) else 'custom'}" if interaction else "contrast"
            )
            result = result._contrasted(names, label, method, ref, "/" if ratio else "-")
        kind = "odds ratio" if is_odds else "ratio" if ratio else "difference"
        about = [*(line for line in self.about if line[0] != "Adjustment")]
        about.append(("Contrasts", f"{kind}s over {', '.join(primary)}"))
        adjustment = Adjustment(
            self._adjusting(method, interaction, adjust), [*_sets(_columns(result.grid, within))]
        )
        if adjustment.method != "none" and max(map(len, adjustment.families)) > 1:
            about.append(("Adjustment", adjustment.describe()))
        values, probed = np.split(np.exp(result.values) if ratio else result.values, [len(self.values)])
        return MarginalMeans(
            _columns(result.grid, [*(name for name in result.grid if name not in within), *within]),
            values,
            self.uncertainty,
            f"{kind} {'of' if ratio else 'in'} the {self.quantity}",
            within,
            tuple(about),
            1.0 if ratio else 0.0,
            probed if len(probed) else None,
            Link(result.values, np.exp) if ratio and self.draws is None else None,
            adjustment,
        )

    def _adjusting(self, method: Any, interaction: bool, adjust: str | None) -> str:
        if self.uncertainty.has_draws:
            if adjust not in (None, "none"):
                raise BrmspyError("Leave out adjust: posterior intervals take no adjustment.")
            return "none"
        usual = (
            _USUAL_ADJUSTMENTS.get(method, "none") if isinstance(method, str) and not interaction else "none"
        )
        chosen = usual if adjust is None else adjust
        check_choice("adjust", chosen, ADJUSTMENTS)
        if chosen == "tukey" and usual != "tukey":
            raise BrmspyError("Tukey's adjustment is for all pairs of means. Use adjust='mvt'.")
        return chosen

    def _column(self, name: str) -> str:
        if not isinstance(name, str) or (key := match_name(name, self.grid.columns)) is None:
            raise BrmspyError(
                f"by={name!r} is not among {listing(self.grid)}.{did_you_mean(str(name), self.grid.columns)}"
            )
        return key

    def _contrasted(self, names: list[str], label: str, method: Any, ref: Any, sign: str) -> MarginalMeans:
        own, others = (
            _columns(self.grid, names),
            _columns(self.grid, [k for k in self.grid if k not in names]),
        )
        labels: list[str] = []
        examples, parts = [], []
        # A nested factor may have a lone level in some sets, which leaves nothing to compare there.
        sets = list(_sets(others))
        for rows in [each for each in sets if len(each) > 1] or sets:
            found = contrasts_of(method, _labels(own.iloc[rows]), ref, sign)
            check_output_size(len(self.values), len(labels) + len(found))
            labels += [name for name, _ in found]
            examples += [rows[0]] * len(found)
            weights = np.column_stack([each for _, each in found])
            parts.append(_weighted_sums(self.values[:, rows], weights, 1e-13 if self.null is None else 1e-8))
        grid = others.iloc[examples].reset_index(drop=True)
        while label in grid:
            label += "_"
        grid.insert(0, label, labels)
        return replace(self, grid=grid, values=np.hstack(parts))


def _weighted_sums(draws: FloatArray, weights: FloatArray, rounding: float) -> FloatArray:
    """A contrast that the model makes zero is exactly zero, so that rounding gives it no sign.

    Slopes and differences have already lost some digits, so their relative `rounding` is larger.
    """
    sums = draws @ weights
    return np.where(abs(sums).max(axis=0) > rounding * abs(draws).max(axis=0) @ abs(weights), sums, 0)


def _columns(frame: pd.DataFrame, names: Sequence[Any]) -> pd.DataFrame:
    """By position, since pandas takes longer to look a list of names up than we take for a contrast."""
    known = frame.columns.tolist()
    return frame if known == [*names] else frame.take([known.index(name) for name in names], axis=1)


def _sets(frame: pd.DataFrame) -> Iterator[IntArray]:
    """The rows of each combination, in order of first appearance."""
    found: dict[tuple, list[int]] = {}
    for row, key in enumerate(frame.to_numpy(dtype=object).tolist()):
        found.setdefault(tuple(key), []).append(row)
    return map(np.array, found.values())


def _labels(frame: pd.DataFrame) -> list[str]:
    """As in R, a level that is a number follows its variable's name."""
    columns = [[short(value) for value in column.tolist()] for _, column in frame.items()]
    for place, name in enumerate(frame):
        if all(re.fullmatch(r"-?[\d.]+(e[+-]?\d+)?", label) for label in columns[place]):
            columns[place] = [f"{name}{label}" for label in columns[place]]
    return [" ".join(parts) for parts in zip(*columns, strict=True)] or ["overall"] * len(frame)


Contrasts = list[tuple[str, FloatArray]]

MAX_LEVELS = 200
_DEGREES = ("linear", "quadratic", "cubic", "quartic", "degree 5", "degree 6")
_PAIRS: dict[str, Callable[[int, int], Any]] = {
    "pairwise": lambda count, _: combinations(range(count), 2),
    "revpairwise": lambda count, _: ((i, j) for i in range(count) for j in range(i)),
    "consec": lambda count, _: ((i + 1, i) for i in range(count - 1)),
    "trt.vs.ctrl": lambda count, ref: ((i, ref) for i in range(count) if i != ref),
}
METHODS = (*_PAIRS, "eff", "del.eff", "poly")
_USUAL_ADJUSTMENTS = {
    **dict.fromkeys(("pairwise", "revpairwise"), "tukey"),
    **dict.fromkeys(("consec", "trt.vs.ctrl"), "mvt"),
    **dict.fromkeys(("eff", "del.eff"), "fdr"),
}


def contrasts_of(method: Any, labels: Sequence[str], ref: Any = None, sign: str = "-") -> Contrasts:
    """`method` is a name, or a dict from each contrast's label to its weights."""
    count = len(labels)
    if isinstance(method, Mapping) and method:
        return [(str(name), _weights(name, given, labels)) for name, given in method.items()]
    if not isinstance(method, str) or method not in METHODS:
        raise BrmspyError(
            f"A contrast is one of {METHODS}, or a dict such as {{'a - b': [1, -1, 0]}}, not {method!r:.80}."
            + did_you_mean(str(method), METHODS)
        )
    if not 2 <= count <= MAX_LEVELS:
        raise BrmspyError(
            f"Contrasts need 2 to {MAX_LEVELS} means, but there are {count}. A numeric predictor is at its "
            "mean unless at= gives it values; by= splits many means into sets."
        )
    if ref is not None and method != "trt.vs.ctrl":
        raise BrmspyError("ref= names the control of method='trt.vs.ctrl'. Leave it out for other contrasts.")
    unit = np.eye(count)
    shown = [f"({label})" if any(mark in label for mark in "-+*/") else label for label in labels]
    if method == "poly":
        return list(zip(_DEGREES, _polynomials(count), strict=False))
    if method in ("eff", "del.eff"):
        effects = (unit - 1 / count) * (count / (count - 1) if method == "del.eff" else 1)
        return [(f"{label} effect", row) for label, row in zip(shown, effects, strict=True)]
    pairs = _PAIRS[method](count, 0 if ref is None else _place(ref, labels))
    return [(f"{shown[i]} {sign} {shown[j]}", unit[i] - unit[j]) for i, j in pairs]


def _place(level: Any, labels: Sequence[str]) -> int:
    if label_of(level) not in labels:
        raise BrmspyError(f"{level!r} is not among the means' labels: {listing(labels, 20)}.")
    return labels.index(label_of(level))


def _weights(name: Any, given: Any, labels: Sequence[str]) -> FloatArray:
    if isinstance(given, Mapping):
        by_place = {_place(level, labels): weight for level, weight in given.items()}
        given = [by_place.get(place, 0) for place in range(len(labels))]
    weights = np.asarray(given, dtype=object)
    if weights.shape != (len(labels),) or not all(isinstance(w, Real) and isfinite(w) for w in weights):
        raise BrmspyError(f"The contrast {name!r} needs one number for each of {listing(labels, 20)}.")
    return weights.astype(float)


def _polynomials(count: int) -> list[FloatArray]:
    """Orthogonal over equally spaced levels, in the smallest whole numbers."""
    found = [np.full(count, Fraction(1))]
    for _ in range(min(count - 1, len(_DEGREES))):
        raised = found[-1] * np.arange(count).astype(object)
        found.append(raised - sum(lower * (raised @ lower) / (lower @ lower) for lower in found))
    whole = [[int(value * lcm(*(each.denominator for each in row))) for value in row] for row in found[1:]]
    return [np.array([value // gcd(*row) for value in row], dtype=float) for row in whole]
