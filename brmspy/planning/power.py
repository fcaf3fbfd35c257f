"""How often a planned study reaches its goal, over its sizes and the sizes of its effects."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import special

from brmspy.arrays import FloatArray
from brmspy.design import as_frame
from brmspy.display import Block, Displayable, Heading, Paragraph, Table, joined
from brmspy.errors import BrmspyError, warn
from brmspy.fitting import derive_seed
from brmspy.model import Model, build_model
from brmspy.planning.analyses import FINDINGS, Analysis, ByLikelihood, is_between
from brmspy.planning.replicates import FAILURES, Outcomes, Trial, attempted, failure_note, rate_limits
from brmspy.planning.simulation import Simulator
from brmspy.storage import FileName, Saveable, storable

Observe = Callable[[pd.DataFrame, Generator], Any]
TEST = "test"
BATCH_ROWS = 10**6
CURVES = 4000
"""Drawn for the Monte Carlo interval of a required size."""


@dataclass(frozen=True, eq=False)
class PowerTrial(Trial):
    simulator: Simulator
    analysis: Analysis
    observe: Observe | None
    seed: int

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.analysis.tests), len(FINDINGS)

    @property
    def batch_size(self) -> int:
        return max(1, min(self.analysis.batch_size, BATCH_ROWS // self.simulator.model.n_rows))

    def model(self, number: int) -> Model:
        simulator, rng = self.simulator, np.random.default_rng([self.seed, number])
        values = simulator.responses(number, rng)
        if self.observe is None:
            return simulator.model_of(values)
        data = as_frame(self.observe(simulator.data(values), rng))
        model = build_model(simulator.specification, data, check=False)
        for name, found in model.design.recipe.contrasts.items():
            stated = self._complete.design.recipe.contrasts.get(name, found)
            size = 1 if stated.scheme == "treatment" else None
            if found.levels[:size] != stated.levels[:size]:
                raise BrmspyError(
                    f"After observe, {name} has lost or reordered its levels, so its coefficients would "
                    "change their meaning."
                )
        return model

    @cached_property
    def _complete(self) -> Model:
        return replace(self, observe=None).example if self.observe else self.example

    @cached_property
    def example(self) -> Model:
        """The model of one data set. By chance, the first few may have none."""
        for number in range(9):
            try:
                return self.model(number)
            except FAILURES:
                continue
        return self.model(9)

    @cached_property
    def truth(self) -> FloatArray:
        """Points x tests."""
        # `observe` may reorder the rows or add error to a predictor, which changes no true value.
        named = self.simulator.truth_for(self._complete)
        return np.column_stack([test.draws(named) for test in self.analysis.tests])

    def outcome(self, number: int) -> FloatArray:
        return self.analysis.findings(self.model(number), derive_seed(self.seed, number))

    def outcomes(self, numbers: range) -> list[FloatArray | str]:
        """A linear model's cross-products do not depend on the response, so they serve a whole batch."""
        analysis, family = self.analysis, self.example.responses[0].family
        if self.observe or not isinstance(analysis, ByLikelihood) or family.normal_scale is None:
            return super().outcomes(numbers)
        scale, offset = family.normal_scale, self.example.predictors[0].design.offset

        def response(simulate: Callable[[], list[FloatArray]]) -> FloatArray:
            return scale(simulate()[0]) - offset

        calls = self.simulator.prepared({k: np.random.default_rng([self.seed, k]) for k in numbers})
        found = {k: attempted(partial(response, each)) for k, each in zip(numbers, calls, strict=True)}
        drawn = {number: each for number, each in found.items() if not isinstance(each, str)}
        found |= zip(drawn, analysis.of_responses(self.example, list(drawn.values())), strict=True)
        return list(found.values())


def grid(values: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(values, each, strict=True)) for each in product(*values.values())]


def replicate_table(
    labels: Mapping[str, Any], tests: Sequence[str], truth: FloatArray, found: Outcomes
) -> pd.DataFrame:
    """A row for each replicate and test. One that failed is no success."""
    count = len(found.values)
    numbers = np.repeat(np.arange(count), len(tests))
    table = pd.DataFrame(found.values.reshape(len(numbers), -1), columns=list(FINDINGS))
    leading = {**labels, TEST: np.tile(tests, count), "replicate": numbers + 1}
    leading["truth"] = np.resize(truth, (count, len(tests))).ravel()
    table = table.assign(
        success=table["success"] == 1, failure=[found.failures.get(k, "") for k in numbers.tolist()]
    )
    return pd.concat([pd.DataFrame(leading), table], axis=1)


def rates_of(rows: pd.DataFrame) -> dict[str, float]:
    """Sign and magnitude errors are those of the successes (Gelman and Carlin, 2014)."""
    fitted, won = rows[rows["failure"] == ""], rows[rows["success"] & (rows["truth"] != 0)]
    lower, upper = rate_limits(rows["success"].sum(), len(rows))
    return {
        "power": rows["success"].mean(),
        "lower": lower,
        "upper": upper,
        "type_s": (np.sign(won["Estimate"]) != np.sign(won["truth"])).mean(),
        "type_m": won["Estimate"].abs().mean() / won["truth"].abs().mean(),
        "coverage": fitted["truth"].between(fitted["lower"], fitted["upper"]).mean(),
        "width": (fitted["upper"] - fitted["lower"]).mean(),
        "failed": len(rows) - len(fitted),
    }


RESERVED = (TEST, "replicate", "truth", "failure", "power", "type_s", "type_m", "coverage", "width", "failed")


class Plotted:
    def plot(self, *, labels: Mapping[str, str] | None = None) -> Any:
        """Plot the rates with their Monte Carlo intervals; for a recovery, the estimates and their ranks.

        Args:
            labels: What to show in place of names, as in `{"subj": "Participants"}`.

        Returns:
            A matplotlib figure, whose `.table` holds its numbers.

        Examples:
            >>> bp.power(reml, test="Days", sizes={"Subject": [4, 8]}, n=20).plot()
        """
        import brmspy

        return brmspy.plot(self, labels=labels)

    def report(self, path: FileName) -> Path:
        """Write the table, the figure and the paragraph on the method to a file.

        Args:
            path: Its ending, `.docx`, `.html`, `.md` or `.tex`, chooses the format.

        Returns:
            The file's path.

        Examples:
            >>> bp.power(reml, test="Days", n=20).report("power.html")
        """
        import brmspy

        return brmspy.report(self, path)


@storable("power")
@dataclass(frozen=True, eq=False, repr=False)
class Power(Plotted, Saveable, Displayable):
    """The result of `power`."""

    replicates: pd.DataFrame
    """A row for each simulated study and test: the `truth`, its estimate and limits, and any `failure`."""
    sizes: tuple[str, ...]
    effects: tuple[str, ...]
    """The columns that were varied."""
    n: int
    seed: int
    method: str
    """How the studies were simulated and judged, in a paragraph."""

    @property
    def keys(self) -> list[str]:
        return [*self.sizes, *self.effects, *[TEST] * (self.replicates[TEST].nunique() > 1)]

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each size, effect and test. `lower` and `upper` are the power's Monte Carlo limits."""
        return pd.DataFrame(
            [labels | rates_of(rows) for labels, rows in groups_of(self.replicates, self.keys)]
        )

    @property
    def failures(self) -> pd.DataFrame:
        """Each fit that failed, with the reason."""
        rows = self.replicates.loc[self.replicates["failure"] != ""]
        return rows[[*self.sizes, *self.effects, "replicate", "failure"]].drop_duplicates(ignore_index=True)

    @property
    def caution(self) -> str:
        total = len(self.replicates) // self.replicates[TEST].nunique()
        return failure_note(self.failures["failure"].tolist(), total, "count against the power")

    @property
    def along(self) -> str | None:
        """The first size that was varied."""
        return next((name for name in self.sizes if self.table[name].nunique() > 1), None)

    def required(self, power: float = 0.8, along: str | None = None) -> pd.DataFrame:
        """Find the size that reaches a given power, by interpolating between the simulated sizes.

        Args:
            power: The power to reach.
            along: The size to find, such as `"subj"`. By default the first that was varied.

        Returns:
            A row for each effect, test and other size. The size is rounded up under its own name, and
            unrounded in `Estimate`; NaN if it lies outside the simulated sizes. `lower` and `upper` are its
            95% Monte Carlo limits; 0 and inf stand for limits outside those sizes.

        Examples:
            >>> plan = bp.power(reml, test="Days", effects=[3], sizes={"Subject": [18, 54, 108]}, n=50)
            >>> plan.required(0.8)
        """
        found, name = self._required(power, along := along or self.along), str(along)
        if (outside := found[name].isna()).any():
            warn(
                f"In {outside.sum()} of {len(found)} rows, a power of {power:g} is not crossed from "
                f"{self.table[name].min()} to {self.table[name].max()} {name}. Simulate a wider range; if "
                "power levels off, raise another size."
            )
        return found

    def _required(self, power: float, along: str | None) -> pd.DataFrame:
        if not is_between(power, 0, 1):
            raise BrmspyError(f"power must lie between 0 and 1, such as 0.8, not {power!r}.")
        if along is None or along not in self.sizes or self.table[along].nunique() < 2:
            raise BrmspyError(
                "required() needs several simulated values of a size, as from "
                "power(..., sizes={'subj': [20, 40, 80]})."
            )
        rows = []
        for labels, curve in groups_of(self.table, [key for key in self.keys if key != along]):
            sizes, successes = curve[along].to_numpy(float), curve["power"].to_numpy() * self.n
            rates = np.clip(successes, 0.5, self.n - 0.5) / self.n
            drawn = np.random.default_rng(0).beta(
                successes + 0.5, self.n - successes + 0.5, (CURVES, len(sizes))
            )
            estimate, *others = _crossings(sizes, np.vstack([rates, drawn]), power)
            estimate = estimate if 0 < estimate < np.inf else np.nan
            lower, upper = np.quantile(others, (0.025, 0.975), method="nearest")
            error = (upper - lower) / (2 * special.ndtri(0.975)) if 0 < lower <= upper < np.inf else np.nan
            found = {along: np.ceil(estimate), "Estimate": estimate, "Est.Error": error}
            rows.append(labels | found | {"lower": lower, "upper": upper})
        return pd.DataFrame(rows)

    @property
    def paragraph(self) -> str:
        """The method and its findings, for a preregistration or a grant."""
        return " ".join([self.method, *self._findings(), *self._required_sentences()])

    def _findings(self) -> Iterator[str]:
        parts = [
            f"{row['power']:.1%} ({row['lower']:.1%} to {row['upper']:.1%})" + _where(row, self.keys)
            for row in self.table.to_dict("records")
        ]
        yield f"The power, with its 95% Monte Carlo interval, was {joined(parts, '; ')}."
        if count := len(self.failures):
            yield f"The {count:,} fits that failed were counted against the power."

    def _required_sentences(self) -> Iterator[str]:
        if (along := self.along) is None:
            return
        for row in self._required(0.8, along).dropna(subset=along).to_dict("records"):
            lower = f"{math.ceil(row['lower'])}" if row["lower"] else f"under {self.table[along].min()}"
            upper = (
                f"{math.ceil(row['upper'])}" if row["upper"] < np.inf else f"over {self.table[along].max()}"
            )
            yield (
                f"By interpolation, 80% power{_where(row, [key for key in self.keys if key != along])} needs "
                f"{along} = {row[along]:.0f} (95% Monte Carlo interval {lower} to {upper})."
            )

    def blocks(self) -> Sequence[Block]:
        note = (
            "lower and upper are the 95% Monte Carlo limits of the power. Among the successes, type_s is the "
            "share with the wrong sign, and type_m the factor by which they exaggerate the effect. coverage "
            "and width are those of the intervals."
        )
        formats = dict.fromkeys(("power", "lower", "upper", "type_s", "coverage"), ".3f")
        table = Table(self.table, formats=formats | dict.fromkeys(self.effects, "g"), note=note)
        cautions = [Paragraph(self.caution)] * bool(self.caution)
        return [Heading("Power"), table, *cautions, Paragraph(self.paragraph)]


def groups_of(frame: pd.DataFrame, keys: Sequence[str]) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    groups = frame.groupby(list(keys), sort=False) if keys else [((), frame)]
    return ((dict(zip(keys, labels, strict=True)), rows) for labels, rows in groups)


def _where(row: Mapping[Any, Any], keys: Sequence[str]) -> str:
    values = [f"{key} = {row[key]:g}" for key in keys if key != TEST]
    return (f" for {row[TEST]}" if TEST in keys else "") + (f" with {joined(values)}" if values else "")


def _crossings(sizes: FloatArray, rates: FloatArray, power: float) -> FloatArray:
    """For each row of rates, the size at which they reach `power`: 0 or inf if outside the sizes.

    The probit of a z test's power is linear in the root of the size, so that is the scale between
    neighbours. Sorting a row makes it monotone (Chernozhukov et al., 2009).
    """
    scores, target = special.ndtri(np.sort(rates, axis=1).clip(1e-9, 1 - 1e-9)), special.ndtri(power)
    return np.square([np.interp(target, row, np.sqrt(sizes), left=0, right=np.inf) for row in scores])
