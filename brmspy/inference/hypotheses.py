"""Tests of statements about parameters, in brms's table."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from brmspy.arrays import FloatArray
from brmspy.display import Block, Displayable, Paragraph, Table
from brmspy.errors import BrmspyError, warn
from brmspy.inference.savage_dickey import (
    Line,
    NoRatio,
    PriorMass,
    Ratio,
    Unresolved,
    as_line,
    density_ratio,
    prior_mass,
)
from brmspy.inference.statements import (
    NamedValues,
    Statement,
    Texts,
    labelled_texts,
    names_an_effect,
    read_statement,
    scope_of,
)
from brmspy.inference.wald_tests import TEST_FORMATS, wald_tests
from brmspy.posterior.descriptions import Estimands, Result
from brmspy.posterior.estimability import (
    FROM_PRIOR,
    is_prior_only,
    legend_of_marks,
    marked,
    prior_notes,
    probe_of,
)
from brmspy.posterior.estimates import centre_and_error, percent, quantiles
from brmspy.posterior.extractors import population
from brmspy.posterior.options import Names
from brmspy.posterior.posterior import Posterior
from brmspy.posterior.uncertainty import Estimated, Wald, t_quantile

_STATISTICS = ("Estimate", "Est.Error", "CI.Lower", "CI.Upper", "Evid.Ratio", "Post.Prob", "Star")
PRECISE = 0.07
"""The largest error of a log Bayes factor at which the fit's own draws will do."""
FarRatio = Callable[[Line, PriorMass], Ratio]


@dataclass(frozen=True, eq=False, repr=False)
class Hypotheses(Result, Displayable):
    """The result of `hypothesis`."""

    table: pd.DataFrame
    draws: FloatArray | None
    """Draws x rows of the table: the left side less the right. A likelihood fit gives none."""
    alpha: float
    notes: tuple[str, ...] = ()
    """Why an evidence ratio is missing, zero or infinite; or how it was found."""
    ratios: Mapping[int, Ratio] = field(default_factory=dict)
    """By row, for the equalities that have one."""

    @property
    def bayes_factors(self) -> pd.DataFrame:
        """For each equality with an `Evid.Ratio`: its `log_bf`, and the Monte Carlo `error` of that."""
        rows = [(self.table["Hypothesis"][row], *each[:2]) for row, each in self.ratios.items()]
        return pd.DataFrame(rows, list(self.ratios), ["Hypothesis", "log_bf", "error"])

    @property
    def hypothesis(self) -> pd.DataFrame:
        """brms's name for the table."""
        return self.table

    @property
    def samples(self) -> pd.DataFrame:
        return pd.DataFrame(self._sampled, columns=[f"H{row + 1}" for row in range(len(self.table))])

    @property
    def tail_probability(self) -> pd.Series:
        return pd.Series(tail_probability(self._sampled), self.table.index, name="Tail.Prob")

    @property
    def _sampled(self) -> FloatArray:
        if self.draws is None:
            raise BrmspyError("A fit from lmer() or glmer() has no draws. Its p-values are in .table.")
        return self.draws

    def _estimands(self, variable: Names = None, regex: bool = False) -> Estimands:
        table = self.table

        def wald(prob: float) -> FloatArray:
            centres, errors = table["Estimate"].to_numpy(), table["Est.Error"].to_numpy()
            reach = errors * t_quantile(np.asarray(table.get("df", np.inf)), (1 + prob) / 2)
            return np.column_stack([centres, errors, centres - reach, centres + reach])

        return Estimands.of_table(
            table,
            table.loc[:, :"Hypothesis"],
            self.draws,
            null=0.0,
            by=("Hypothesis",) if "Group" in table else (),
            quantity="Left side less right side",
            wald=wald if self.draws is None else None,
            notes=tuple(note for note in self.notes if note == FROM_PRIOR),
        ).select(variable, regex)

    def to_frame(self) -> pd.DataFrame:
        """Give the results as a DataFrame.

        Returns:
            A copy of `.table`.

        Examples:
            >>> fit.hypothesis("Days > 5").to_frame()
        """
        return self.table.copy()

    def __getitem__(self, column: Any) -> Any:
        return self.table[column]

    def blocks(self) -> Sequence[Block]:
        legend = f"CI: {percent(1 - 2 * self.alpha)}% for < and >, {percent(1 - self.alpha)}% for =. "
        legend += (
            f"*: p is below {self.alpha:g}.\nThe Wald test is one-sided for < and >, and two-sided for =."
            if self.draws is None
            else (
                f"*: Post.Prob is above {percent(1 - self.alpha)}% (< and >), or the CI excludes 0 (=).\n"
                "For =, Evid.Ratio is the Bayes factor for the equality, and Post.Prob takes even prior odds."
            )
        )
        formats = {"Evid.Ratio": ".4g", "Post.Prob": ".3f", **TEST_FORMATS, "p": TEST_FORMATS["Pr(>|t|)"]}
        table = Table(self.table, "Hypothesis tests", formats, is_precise=True)
        return [table, Paragraph(legend), *legend_of_marks(self.table), *map(Paragraph, self.notes)]


def tail_probability(draws: FloatArray) -> FloatArray:
    """Twice the share of draws on the rarer side of zero."""
    return np.minimum(1, 2 * np.minimum((draws <= 0).mean(axis=0), (draws >= 0).mean(axis=0)))


class Request(NamedTuple):
    texts: Texts
    class_: str | None
    group: str
    scope: str
    alpha: float

    def names_in(self, source: Estimated) -> NamedValues:
        texts = [text for _, text in labelled_texts(self.texts)]
        return scope_of(source, texts, self.class_, self.group, self.scope)

    def read(self, source: Estimated) -> tuple[list[tuple[str, Statement, FloatArray]], Sequence[str]]:
        """Each statement after its label, with its values as points x levels; and any levels."""
        if not (isinstance(self.alpha, Real) and 0 < self.alpha < 0.5):
            raise BrmspyError(f"alpha must lie between 0 and 0.5, such as 0.05, not {self.alpha!r}.")
        (values, prefixes, levels), found = self.names_in(source), []
        for label, text in labelled_texts(self.texts):
            statement = read_statement(text, values, prefixes)
            if not statement.sign:
                raise BrmspyError(f"{text!r} must have two sides joined by one of =, < and >, as in 'x > 0'.")
            found.append(
                (label or statement.label, statement, statement.draws(values).reshape(source.n_draws, -1))
            )
        return found, levels


def assess(
    posterior: Posterior, request: Request, robust: bool, seed: int, far_ratio: FarRatio
) -> Hypotheses:
    (tested, levels), alpha = request.read(posterior), request.alpha
    probed = None if (probe := probe_of(posterior)) is None else request.names_in(probe).values
    rows: list[tuple] = []
    ratios: dict[int, Ratio] = {}
    columns, notes, marks = [], [*prior_notes(posterior.model)], []
    for label, statement, draws in tested:
        if statement.sign != "=":
            evidence, note = _one_sided(draws, statement.sign)
        elif levels:
            evidence, note = np.full(len(levels), np.nan), "a group level has no prior density of its own."
        else:
            ratio, note = _point(posterior, statement, draws[:, 0], seed, far_ratio)
            evidence = np.exp([np.nan if ratio is None else ratio.log])
            ratios |= {} if ratio is None else {len(rows): ratio}
        statistics = _statistics(draws, statement.sign, evidence, alpha, robust)
        rows += zip([label] * draws.shape[1], *statistics, strict=True)
        columns.append(draws)
        if probed is not None:
            marks += np.ravel(is_prior_only(statement.at(probed), draws.std(axis=0))).tolist()
        notes += [f"{label}: {note}"] if note else []
    table = marked(pd.DataFrame(rows, columns=["Hypothesis", *_STATISTICS]), np.array(marks))
    if levels:
        table.insert(0, "Group", list(levels) * len(tested))
    return Hypotheses(table, np.hstack(columns), alpha, tuple(notes), ratios)


def assess_by_wald(source: Estimated, request: Request) -> Hypotheses:
    texts = [text for _, text in labelled_texts(request.texts)]
    if request.scope != "standard" or request.class_ == "r" or names_an_effect(texts):
        source = source.for_levels()
    (tested, levels), wald, alpha = request.read(source), source.uncertainty, request.alpha
    assert isinstance(wald, Wald)
    tables, notes = [], []
    for label, statement, values in tested:
        if "lprior" in statement.names:
            raise BrmspyError("A fit from lmer() or glmer() has no priors, and so no lprior.")
        limits, tests = wald_tests(wald, values, 1 - alpha * (1 if statement.sign == "=" else 2))
        _, p = tests.popitem()
        if statement.sign != "=":
            p = np.where((values[0] > 0) == (statement.sign == ">"), p / 2, 1 - p / 2)
        errors = wald.errors(values)
        if any(name.startswith(("sd_", "cor_")) for name in statement.names):
            # On the boundary, a Wald test fails and an estimate has no error.
            errors, limits = (np.where(errors > 0, each, np.nan) for each in (errors, limits))
            notes.append(f"{label}: Wald tests of SDs and correlations are rough. Compare fits with anova().")
        columns = dict(zip(_STATISTICS, [values[0], errors, *limits], strict=False))
        starred = np.where(p < alpha, "*", "").tolist()
        tables.append(pd.DataFrame({"Hypothesis": label, **columns, **tests, "p": p, "Star": starred}))
    table = pd.concat(tables, ignore_index=True)
    if levels:
        table.insert(0, "Group", list(levels) * len(tested))
    return Hypotheses(table, None, alpha, tuple(notes))


def _one_sided(draws: FloatArray, sign: str) -> tuple[FloatArray, str]:
    agreeing = np.count_nonzero(draws < 0 if sign == "<" else draws > 0, axis=0)
    with np.errstate(divide="ignore"):
        odds = agreeing / (len(draws) - agreeing)
    note = f"a ratio of 0 or inf is beyond what {len(draws):,} draws resolve: all fall on one side."
    return odds, note if np.any((odds == 0) | np.isinf(odds)) else ""


def _point(
    posterior: Posterior, statement: Statement, draws: FloatArray, seed: int, far_ratio: FarRatio
) -> tuple[Ratio | None, str]:
    rng, ratio = np.random.default_rng(seed), None
    mass, line = (
        partial(prior_mass, posterior.model, statement, rng=rng),
        as_line(posterior.model, statement, rng),
    )
    try:
        with suppress(Unresolved) if line else nullcontext():
            if (ratio := density_ratio(draws, mass)).error <= PRECISE:
                return ratio, ""
        ratio = far_ratio(line, mass) if line else ratio
    except NoRatio as reason:
        if ratio is None:
            note = f"no evidence ratio, because {reason}."
            if isinstance(reason, Unresolved):
                warn(f"{statement.label} has {note}")
            return None, note
    assert ratio is not None
    for problem in ratio.problems:
        warn(f"{statement.label}: {problem}")
    note = f"the log of Evid.Ratio is {ratio.log:.2f}, with a Monte Carlo error of {ratio.error:.2f}."
    return ratio, " ".join([note, *ratio.problems])


def _statistics(draws: FloatArray, sign: str, evidence: FloatArray, alpha: float, robust: bool) -> Sequence:
    tail = alpha / 2 if sign == "=" else alpha
    lower, upper = quantiles(draws, (tail, 1 - tail))
    if sign == "=":
        probability = evidence / (1 + evidence)
        starred = (lower > 0) | (upper < 0)
    else:
        probability = (draws < 0 if sign == "<" else draws > 0).mean(axis=0)
        starred = probability > 1 - alpha
    centre, error = centre_and_error(draws, "median" if robust else "mean")
    return centre, error, lower, upper, evidence, probability, np.where(starred, "*", "").tolist()


def tail_probabilities(
    posterior: Posterior, texts: Texts | None, class_: str | None, group: str
) -> pd.Series:
    """For every population-level coefficient, or for each expression."""
    found: Mapping[str, FloatArray] = population(posterior)
    if texts is not None:
        named = labelled_texts(texts)
        values, prefixes, _ = scope_of(posterior, [text for _, text in named], class_, group, "standard")
        found = {label or text: read_statement(text, values, prefixes).draws(values) for label, text in named}
    shares = [float(tail_probability(draws)) for draws in found.values()]
    return pd.Series(shares, list(found), dtype=float, name="Tail.Prob")
