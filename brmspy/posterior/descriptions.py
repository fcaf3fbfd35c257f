"""Whether an effect exists and whether it matters: probability of direction, ROPE and equivalence.

The definitions are those of Makowski, Ben-Shachar and Lüdecke (2019) and Kruschke (2018).
"""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import brmspy
from brmspy.arrays import BoolArray, FloatArray
from brmspy.display import Block, Displayable, Paragraph, Table
from brmspy.docstrings import documented
from brmspy.errors import BrmspyError, listing
from brmspy.model import Model, Quantity, quantities
from brmspy.posterior.estimability import (
    FROM_PRIOR,
    PRIOR_ONLY,
    legend_of_marks,
    marked,
    prior_notes,
    prior_only_parameters,
)
from brmspy.posterior.estimates import (
    Interval,
    Point,
    centre_and_error,
    centres_and_bounds,
    check_prob,
    limit_names,
    percent,
)
from brmspy.posterior.extractors import draws_columns, select_columns
from brmspy.posterior.options import Names, check_flags, listed
from brmspy.posterior.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LINK_SDS = {"logit": math.pi / math.sqrt(3), "probit": 1.0, "probit_approx": 1.0}
"""Of the latent variable behind a probability."""


@dataclass(frozen=True, eq=False)
class Estimands:
    """Some quantities with their draws: all that a description or a plot needs to know of a result."""

    labels: pd.DataFrame
    """A row for each quantity, named by the columns or, if there are none, by the index."""
    draws: FloatArray | None
    """Draws x quantities. A likelihood fit's results have none."""
    null: float | None = None
    """The value that means no effect, if there is one."""
    by: tuple[str, ...] = ()
    quantity: str = ""
    is_prior_only: BoolArray = field(default_factory=lambda: np.zeros(0, dtype=bool))
    half_ropes: FloatArray | None = None
    """Half the width of each one's default ROPE; NaN where there is no convention."""
    wald: Callable[[float], FloatArray] | None = None
    """Without draws: for a confidence level, quantities x estimate, error and limits."""
    notes: tuple[str, ...] = ()

    @classmethod
    def of_table(
        cls, table: pd.DataFrame, labels: pd.DataFrame, draws: FloatArray | None, **others: Any
    ) -> Estimands:
        """The result's `table` says which rows the prior alone sets."""
        marks = (table[PRIOR_ONLY] != "").to_numpy() if PRIOR_ONLY in table else np.zeros(0, dtype=bool)
        return cls(labels, draws, is_prior_only=marks, **others)

    @classmethod
    def of_parameters(cls, posterior: Posterior, variable: Any, regex: bool) -> Estimands:
        """By default the coefficients, named as in `fixef`."""
        check_flags(regex=regex)
        known = {each.name: each for each in quantities(posterior.model, posterior.draws, effects=False)}
        if variable is None:
            chosen = {name: each.values for name, each in known.items() if each.is_coefficient}
        else:
            chosen = select_columns(draws_columns(posterior), variable, regex)
        if not chosen:
            raise BrmspyError("There is no coefficient to describe. Name a parameter with variable=.")
        unestimable = prior_only_parameters(posterior)
        return cls(
            pd.DataFrame(index=[known[name].label if variable is None else name for name in chosen]),
            np.array([*chosen.values()]).T,
            0.0,
            is_prior_only=np.array([name in unestimable for name in chosen]),
            half_ropes=np.array([_half_rope(posterior.model, known.get(name)) for name in chosen]),
            notes=prior_notes(posterior.model),
        )

    def select(self, variable: Any, regex: bool) -> Estimands:
        check_flags(regex=regex)
        if variable is None:
            return self
        names = self.names()
        chosen = select_columns(dict.fromkeys(names, np.zeros(0)), variable, regex)
        rows = [row for name in chosen for row, each in enumerate(names) if each == name]
        return replace(
            self,
            labels=self.labels.iloc[rows],
            draws=self.require_draws("Choosing rows")[:, rows],
            is_prior_only=self.is_prior_only[rows] if len(self.is_prior_only) else self.is_prior_only,
            half_ropes=None if self.half_ropes is None else self.half_ropes[rows],
        )

    def require_draws(self, what: str) -> FloatArray:
        if self.draws is None:
            raise BrmspyError(f"{what} needs posterior draws, which a likelihood fit lacks. Fit it by brm().")
        return self.draws

    def names(self) -> list[str]:
        if not len(self.labels.columns):
            return list(map(str, self.labels.index))
        return [" ".join(map(str, row)) for row in self.labels.itertuples(index=False)]

    def beside(self, columns: Mapping[str, Any]) -> pd.DataFrame:
        table = pd.concat([self.labels, pd.DataFrame(columns, index=self.labels.index)], axis=1)
        return marked(table, self.is_prior_only)


def _half_rope(model: Model, quantity: Quantity | None) -> float:
    """As in bayestestR: a tenth of an SD, which is half of Cohen's small effect; or 1% on a log scale."""
    if quantity is None or not quantity.is_coefficient:
        return math.nan
    response = next((each for each in model.responses if each.name == quantity.resp), model.responses[0])
    if quantity.dpar not in response.predictors:
        return math.nan
    family = response.family
    if family.kind == "categorical":
        return 0.1 * _LINK_SDS["logit"]
    if quantity.dpar != "mu" or model.has_curves:
        return math.nan
    if (link := family.link("mu").name) in _LINK_SDS:
        return 0.1 * _LINK_SDS[link]
    if family.name == "poisson" and link == "log":
        return 0.1
    if family.is_discrete:
        return math.nan
    # The lognormals' coefficients are on the scale of log y, though their link is called the identity.
    is_log = (family.distribution.models_log and link == "identity") or re.fullmatch(
        r"log(1p|2|10)?\([^()]*\)", response.label
    )
    if is_log or (link == "log" and family.name in ("gaussian", "student")):
        return 0.01
    is_in_units_of_y = link == "identity" and family.distribution.mu_is_mean
    return 0.1 * float(np.nanstd(response.observations.y, ddof=1)) if is_in_units_of_y else math.nan


def read_ropes(rope: Any, estimands: Estimands) -> FloatArray:
    """2 x quantities, NaN for those without one."""
    names = estimands.names()
    ropes = np.full((2, len(names)), np.nan)
    if isinstance(rope, str) and rope == "default":
        return ropes if estimands.half_ropes is None else np.outer([-1, 1], estimands.half_ropes)
    if isinstance(rope, Mapping):
        for name, limits in rope.items():
            own = [
                place
                for place, each in enumerate(names)
                if name in (each, f"b_{each}") or each == f"b_{name}"
            ]
            if not own:
                raise BrmspyError(f"rope names {name!r}, which is not among {listing(names, 20)}.")
            ropes[:, own] = _limits(limits)
    elif rope is not None:
        ropes[:] = _limits(rope)
    return ropes


def _limits(given: Any) -> FloatArray:
    limits = listed(given)
    if not (len(limits) == 2 and all(isinstance(each, Real) for each in limits) and limits[0] < limits[1]):
        raise BrmspyError(f"A ROPE is a lower and a higher limit, such as (-0.1, 0.1), not {given!r:.80}.")
    return np.array(limits, dtype=float)[:, None]


def describe(
    estimands: Estimands,
    tests: Sequence[str],
    rope: Any = "default",
    prob: float = 0.95,
    interval: Interval = "eti",
    point: Point = "mean",
    rope_prob: float | None = None,
    null: float | None = None,
) -> Description:
    draws = np.asfortranarray(estimands.require_draws("Describing a posterior"))
    if not np.isfinite(draws).all():
        raise BrmspyError("Some draws are missing or infinite. Drop those quantities, or those draws.")
    null = (estimands.null or 0.0) if null is None else null
    if not (isinstance(null, Real) and math.isfinite(null)):
        raise BrmspyError(f"null must be a number, such as 0, not {null!r:.80}.")
    names = ["Estimate", "Est.Error", *limit_names(check_prob(prob), interval)]
    bounds = centres_and_bounds(draws, [prob], "mean", interval)[1][0]
    columns = dict(zip(names, [*centre_and_error(draws, point), *bounds], strict=True))
    notes, ropes = [note for note in estimands.notes if note == FROM_PRIOR], read_ropes(rope, estimands)
    if "pd" in tests:
        columns["pd"] = np.maximum((draws > null).mean(axis=0), (draws < null).mean(axis=0))
        notes.append(f"pd: the probability of the likelier side of {null:g}.")

    def described() -> Description:
        shown = {"prob": prob, "interval": interval, "point": point}
        table = estimands.beside(columns)
        return Description(table, replace(estimands, null=float(null)), ropes, shown, tuple(notes))

    if "rope" not in tests:
        return described()
    if np.isnan(ropes).all():
        advice = (
            "These quantities have no conventional ROPE. Give one on their scale, as in rope=(-0.1, 0.1)."
        )
        if "pd" not in tests:
            raise BrmspyError(advice)
        notes += [advice] * (rope is not None)
        return described()
    width = prob if rope_prob is None else 1.0 if rope_prob == 1 else check_prob(rope_prob)
    if width == 1:
        bounds = np.array([draws.min(axis=0), draws.max(axis=0)])
    elif width != prob:
        bounds = centres_and_bounds(draws, [width], "mean", interval)[1][0]
    kept = (draws >= bounds[0]) & (draws <= bounds[1])
    inside = (kept & (draws >= ropes[0]) & (draws <= ropes[1])).sum(axis=0) / np.maximum(kept.sum(axis=0), 1)
    inside[np.isnan(ropes[0])] = np.nan
    columns |= {"ROPE_low": ropes[0], "ROPE_high": ropes[1], "ROPE_Percentage": inside}
    whole = "posterior" if width == 1 else f"{percent(width)}% interval"
    notes.append(f"ROPE_Percentage: the share of the {whole} in the region of practical equivalence, 0 to 1.")
    if isinstance(rope, str):
        notes.append("This ROPE is a convention, for predictors that are standardised or that differ by 1.")
    if "equivalence" in tests:
        # By the limits, since a narrow ROPE inside the interval may happen to hold no draw.
        within, apart = (
            (bounds[0] >= ropes[0]) & (bounds[1] <= ropes[1]),
            (bounds[0] > ropes[1]) | (bounds[1] < ropes[0]),
        )
        if width == 1:
            within, apart = inside > 0.975, inside < 0.025
        verdicts = np.select([np.isnan(inside), within, apart], ["", "Accepted", "Rejected"], "Undecided")
        columns["ROPE_Equivalence"] = verdicts
        whole = "over 97.5% of the posterior" if width == 1 else f"the {whole}"
        notes.append(f"ROPE_Equivalence: accepted if {whole} lies inside the ROPE, rejected if outside.")
    return described()


@documented(
    rope="""The region of practical equivalence, as `(-0.1, 0.1)` or a dict of such by name. For
        coefficients, `"default"` is a tenth of the response's SD, 0.18 in log odds, or
        0.01 for a log response.""",
    rope_prob="The probability of the interval that is held against the ROPE: `prob`, or 1 for all draws.",
    null="The value that means no effect: by default 0, or 1 for ratios.",
    variable="Of a fit, names from `fit.variables()`; by default its coefficients. Of a result, its rows.",
)
class Describable(ABC):
    """A fit or a result, whose quantities can be described."""

    @abstractmethod
    def _estimands(self, variable: Names = None, regex: bool = False) -> Estimands: ...

    def describe_posterior(
        self,
        variable: Names = None,
        regex: bool = False,
        *,
        rope: Any = "default",
        prob: float = 0.95,
        interval: Interval = "eti",
        point: Point = "mean",
        rope_prob: float | None = None,
        null: float | None = None,
    ) -> Description:
        """Give estimates with their probability of direction, share in a ROPE and test of equivalence.

        Returns:
            A `Description`, whose `.table` has `pd`, `ROPE_Percentage` and `ROPE_Equivalence`.

        Examples:
            >>> fit.describe_posterior(rope=(-2, 2), interval="hdi")
        """
        tests = ("pd", "rope", "equivalence")
        return describe(self._estimands(variable, regex), tests, rope, prob, interval, point, rope_prob, null)

    def p_direction(
        self, variable: Names = None, regex: bool = False, *, null: float | None = None
    ) -> Description:
        """Give the probability of direction: that of each quantity's likelier sign.

        Returns:
            A `Description`, whose `.table` has `pd`.

        Examples:
            >>> fit.p_direction()["pd"]
        """
        return describe(self._estimands(variable, regex), ("pd",), None, null=null)

    def rope(
        self,
        rope: Any = "default",
        prob: float = 0.95,
        interval: Interval = "eti",
        *,
        variable: Names = None,
        regex: bool = False,
    ) -> Description:
        """Give the share of each interval that lies in a region of practical equivalence (ROPE).

        Args:
            prob: The probability of the interval, or 1 for the whole posterior.

        Returns:
            A `Description`, whose `.table` has `ROPE_Percentage`, from 0 to 1.

        Examples:
            >>> fit.rope((-2, 2), prob=1)
        """
        return _against_rope(self._estimands(variable, regex), ("rope",), rope, prob, interval)

    def equivalence_test(
        self,
        rope: Any = "default",
        prob: float = 0.95,
        interval: Interval = "eti",
        *,
        variable: Names = None,
        regex: bool = False,
    ) -> Description:
        """Decide whether each quantity is practically null: whether its interval lies inside a ROPE.

        Args:
            prob: The probability of the interval, or 1 for the whole posterior.

        Returns:
            A `Description`, whose `ROPE_Equivalence` is `"Accepted"`, `"Rejected"` or `"Undecided"`.

        Examples:
            >>> fit.equivalence_test({"Days": (-2, 2)})
        """
        return _against_rope(self._estimands(variable, regex), ("rope", "equivalence"), rope, prob, interval)


def _against_rope(
    estimands: Estimands, tests: Sequence[str], rope: Any, prob: float, interval: Interval
) -> Description:
    return describe(estimands, tests, rope, 0.95 if prob == 1 else prob, interval, rope_prob=prob)


class Result(Describable):
    """A table of estimates that can also be plotted."""

    @documented(prob="The probability of the interval, or a list. By default 0.95, and with draws 0.66 too.")
    def plot(
        self,
        type: str | None = None,
        *,
        prob: float | Sequence[float] | None = None,
        point: Point | None = None,
        interval: Interval | None = None,
        x: str | None = None,
        by: Names = None,
        ndraws: int = 100,
        labels: Mapping[Any, str] | None = None,
    ) -> Figure:
        """Plot the estimates with their uncertainty.

        Args:
            type: `"halfeye"`, `"ridges"` or `"intervals"`, with a row for each estimate; or `"ribbon"` or
                `"spaghetti"`, along a number. By default, one that suits the result.
            x: The numeric column along which ribbons and spaghetti run.
            by: The columns whose combinations get a panel each. By default the result's own `by`.
            ndraws: The number of lines of spaghetti.

        Returns:
            A matplotlib figure, whose `.table` holds the estimates and limits.

        Examples:
            >>> means.pairs().plot("ridges", prob=[0.5, 0.9])
        """
        options = {"prob": prob, "point": point, "interval": interval, "x": x, "by": by, "ndraws": ndraws}
        # By the public name, since figures are built on results and not the other way round.
        return brmspy.plot(self, type, labels=labels, **options)


@dataclass(frozen=True, eq=False, repr=False)
class Description(Result, Displayable):
    """The result of `describe_posterior`, `p_direction`, `rope` or `equivalence_test`."""

    table: pd.DataFrame
    estimands: Estimands
    ropes: FloatArray
    """2 x rows; NaN for a row without one."""
    settings: Mapping[str, Any]
    """`prob`, `interval` and `point`, which its plot follows."""
    notes: tuple[str, ...]

    @property
    def draws(self) -> FloatArray | None:
        """Draws x rows."""
        return self.estimands.draws

    def _estimands(self, variable: Names = None, regex: bool = False) -> Estimands:
        return self.estimands.select(variable, regex)

    def __getitem__(self, column: Any) -> Any:
        return self.table[column]

    def __iter__(self) -> Iterator[str]:
        return iter(self.table.columns)

    def __len__(self) -> int:
        return len(self.table)

    def blocks(self) -> Sequence[Block]:
        formats = dict.fromkeys(map(str, self.estimands.labels), ".6g") | dict.fromkeys(
            ("pd", "ROPE_Percentage"), ".3f"
        )
        formats |= dict.fromkeys(("ROPE_low", "ROPE_high"), ".3g")
        table = Table(self.table, "", formats, is_precise=True)
        return [table, Paragraph("\n".join(self.notes)), *legend_of_marks(self.table)]
