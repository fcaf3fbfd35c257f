"""Everything learned from the training data, and which columns each part of a model reads."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from brmspy.design.contrasts import Contrast
from brmspy.design.encoded import KINDS, ResponseKind, read_from_rows
from brmspy.design.labelled import Matrices
from brmspy.design.splines import Knots
from brmspy.design.table import ColumnType
from brmspy.formula import RESPONSE_TERMS, Call, Constant, Expression, Formula, Name, Terms, bind, names_in
from brmspy.formula.latent import LATENT, allows_gaps, arguments_of, latent_calls, row_terms


@dataclass(frozen=True)
class ResponseFormula:
    formulas: Mapping[str, Formula]
    """By distributional parameter, `mu` first. Its left side is the one response."""
    kind: ResponseKind = "real"
    has_hurdle: bool = False
    """Whether an ordinal response's first category is outside its scale."""
    columns: str = ""
    """What `cbind()` holds: `counts` or `shares`."""
    contrasted: tuple[str, ...] = ()
    """The formulas with `cmc=False`."""


@dataclass(frozen=True, eq=False)
class Recipe:
    """Filled while the training data are encoded, and only read after that."""

    responses: tuple[ResponseFormula, ...]
    center: bool
    types: Mapping[str, ColumnType]
    lost_levels: Mapping[str, frozenset[str]]
    """By column, the values that only rows with missing values had."""
    contrasts: dict[str, Contrast] = field(default_factory=dict)
    """By the text of each factor among the predictors: `f` or `factor(x)`."""
    learned: dict[str, Any] = field(default_factory=dict)
    """Centres, scales, bases, categories and group levels, each under the text that it serves."""
    has_index: bool = True
    """Whether the user's data labelled their rows. A fit saved without this is taken for one of pandas's."""
    data2: Matrices = field(default_factory=dict)
    knots: Knots = field(default_factory=dict)

    def describe_terms(self) -> tuple[str, ...]:
        return tuple(line for kind in KINDS.values() for line in kind.describe(self.learned))


INTERCEPT = Name("Intercept")
SCORING_ONLY = ("weights", "subset", "cens", "dec", "bhaz")


def formulas_of(responses: Sequence[ResponseFormula]) -> list[Formula]:
    return [formula for response in responses for formula in response.formulas.values()]


def nlpars_of(formulas: Mapping[str, Formula]) -> list[str]:
    """Those of one response's formulas that its non-linear ones read."""
    read = {name for formula in formulas.values() for name in formula.nlpars or ()}
    return [name for name in formulas if name in read]


def _variables(terms: Terms) -> Iterator[Expression]:
    yield from read_from_rows(variable for term in terms.terms if term != (INTERCEPT,) for variable in term)
    yield from terms.offsets


def predictor_columns(
    responses: Sequence[ResponseFormula], groups: Collection[str] | None = None, with_gaps: bool = True
) -> tuple[str, ...]:
    """The columns of population terms and of group slopes. Those in `mi()` count only `with_gaps`."""
    nodes: list[Expression] = []
    for formula in formulas_of(responses):
        nodes += _variables(formula.population)
        for bar in formula.groups:
            if groups is None or bar.group in groups:
                nodes += [*(node for node in bar.variables if node != INTERCEPT), *bar.terms.offsets]
    for place, node in enumerate(nodes):
        if isinstance(node, Call) and node.function in LATENT:
            nodes[place] = arguments_of(node)["x"] if with_gaps or node.function == "me" else Constant(0)
    return names_in(*dict.fromkeys(nodes))


def measurement_columns(responses: Sequence[ResponseFormula]) -> tuple[str, ...]:
    """The SDs and the groups of `me()`, and the `idx` of `mi()`."""
    arguments = (arguments_of(call).items() for call in latent_calls(formulas_of(responses)))
    return names_in(*(node for each in arguments for key, node in each if key != "x"))


def gapped_columns(responses: Sequence[ResponseFormula]) -> tuple[str, ...]:
    """Those of the responses with `mi()` or `subset()`, and of their SDs and indices."""
    nodes: list[Expression] = []
    for main in filter(allows_gaps, (each.formulas["mu"] for each in responses)):
        arguments = (own.values() for term, own in row_terms(main).items() if term != "subset")
        nodes += [*main.responses, *(node for own in arguments for node in own)]
    return names_in(*nodes)


def grouping_columns(
    responses: Sequence[ResponseFormula], groups: Collection[str] | None = None
) -> tuple[str, ...]:
    bars = [bar for formula in formulas_of(responses) for bar in formula.groups]
    return names_in(
        *(factor for bar in bars if groups is None or bar.group in groups for factor in bar.factors)
    )


def response_columns(
    responses: Sequence[ResponseFormula], observed: bool = True, with_gaps: bool = True
) -> tuple[str, ...]:
    """Without `observed`, only what a prediction needs: trials, standard errors and bounds."""
    nodes: list[Expression] = []
    for response in responses:
        formula = response.formulas["mu"]
        nodes += formula.responses if observed and (with_gaps or not allows_gaps(formula)) else ()
        for call in formula.additions:
            if call.function not in ("mi", "index") and (observed or call.function not in SCORING_ONLY):
                arguments = bind(call, RESPONSE_TERMS[call.function], 0)
                if call.function in (
                    "thres",
                    "bhaz",
                ):  # Numbers of thresholds and knots are learned.
                    nodes += [node for key, node in arguments.items() if observed or key == "gr"]
                    continue
                nodes += [node for key, node in arguments.items() if key not in ("scale", "sigma", "y2")]
    return names_in(*nodes)


def series_columns(responses: Sequence[ResponseFormula], times: bool = True) -> tuple[str, ...]:
    """Those that say which series a row is in, and when."""
    terms = [each.autocor for each in formulas_of(responses) if each.autocor]
    labels = (factor for term in terms if term.bar for factor in term.bar.factors)
    return names_in(*labels, *(term.time for term in terms if term.time is not None and times))


def interval_columns(responses: Sequence[ResponseFormula]) -> tuple[str, ...]:
    """The ends of censoring intervals, which other rows may lack."""
    calls = [call for response in responses for call in response.formulas["mu"].additions]
    bound = [bind(call, RESPONSE_TERMS["cens"]) for call in calls if call.function == "cens"]
    return names_in(*(arguments["y2"] for arguments in bound if "y2" in arguments))


def required_columns(responses: Sequence[ResponseFormula]) -> tuple[str, ...]:
    """Those in which a missing value drops the row."""
    values = response_columns(responses, with_gaps=False) + predictor_columns(responses, with_gaps=False)
    return tuple(
        dict.fromkeys(
            values + measurement_columns(responses) + grouping_columns(responses) + series_columns(responses)
        )
    )


def all_columns(responses: Sequence[ResponseFormula]) -> tuple[str, ...]:
    return tuple(
        dict.fromkeys(
            required_columns(responses)
            + interval_columns(responses)
            + predictor_columns(responses)
            + gapped_columns(responses)
        )
    )
