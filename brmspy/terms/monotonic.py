"""`mo(x)`: an ordered predictor whose steps are estimated (Bürkner and Charpentier 2020)."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brmspy.arrays import FloatArray, IntArray
from brmspy.design.encoded import Encoded, coefficient_name
from brmspy.design.factors import Factor, are_numbers
from brmspy.design.matrices import MatrixBuilder, check_levels, combinations, fill, width_of
from brmspy.design.ordinal import codes_on_scale, scale_of
from brmspy.design.variables import Variables
from brmspy.errors import BrmspyError
from brmspy.formula import Call, Term, bind, indicator_coded, term_text
from brmspy.parameters.declarations import Arrays, Declaration, Scalars, Simplex
from brmspy.parameters.naming import BSP, Owner, ParameterClass, Section
from brmspy.priors import Density
from brmspy.priors.scope import Parameter, Scope
from brmspy.terms.protocol import BoundTerm, SpanFit, SpecialTerm

_SIMO = ParameterClass("simo", 70, Section(40, "mo", "Monotonic Simplex Parameters"), caption="Simplexes")
HOPELESS = 25.0
"""A log density this far below the best."""
APART = 4.0
"""Standard errors between two fits that may be different modes."""
MOST_TRIED, MOST_KEPT = 100, 4

Signs = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Monotonic(SpecialTerm):
    """Its value is `b * steps * sum(simplex[:code]) * multiplier`."""

    codes: IntArray
    """From 0 to `steps`."""
    steps: int
    multiplier: FloatArray
    """The rest of an interaction; ones for a main effect."""

    function = "mo"
    template = "terms/monotonic"
    classes = (BSP, _SIMO)
    interacts = is_discrete = has_modes = can_be_slope = True
    linear_in = "bsp"

    @classmethod
    def encode(cls, builder: MatrixBuilder, own: Sequence[Term], every: Sequence[Term]) -> Encoded:
        """One for each column of each term's other variables, which are coded as if `mo(x)` were a number."""
        coder = builder.coder
        factors = {variable for term in own for variable in term if coder.is_factor(variable)}
        monotonics: list[Monotonic] = []
        for term, indicators in zip(own, indicator_coded(own, factors, True), strict=True):
            call, *others = [
                variable for variable in term if isinstance(variable, Call) and variable.function == "mo"
            ]
            if others:
                raise BrmspyError(
                    f"{term_text(term)} has two mo() terms. Make one of them a factor or a number."
                )
            codes, steps = _codes(coder.variables, call)
            coded_term = [
                coder.code(variable, variable in indicators) for variable in term if variable != call
            ]
            for variable in indicators:
                coder.by_level[str(variable)].append(f"the term {term_text(term)}")
            builder.reserve(width_of(coded_term), len(monotonics), term_text(term))
            for parts in combinations(coded_term):
                names = [coded.names[k] for coded, k in parts]
                names.insert(term.index(call), str(call))
                multiplier = np.empty(builder.rows)
                fill(multiplier, parts)
                monotonics.append(cls(coefficient_name(":".join(names)), codes, steps, multiplier))
        return Encoded(monotonics)

    @classmethod
    def describe(cls, learned: Mapping[str, Any]) -> Iterable[str]:
        """Each order that is not that of rising numbers."""
        return (
            f"{text}: levels in the order {' < '.join(levels)}"
            for text, levels in learned.items()
            if text.startswith("mo(")
            and (not are_numbers(levels) or sorted(levels, key=float) != list(levels))
        )

    def priors(self, scope: Scope) -> Sequence[Parameter]:
        name = scope.prefix + self.name
        return (
            scope.parameter(f"bsp_{name}", scope.target("b", self.name)),
            scope.simplex(f"simo_{name}1", scope.target("simo", f"{self.name}1"), self.steps),
        )

    def declare(self, parameters: Sequence[Parameter], owner: Owner, tag: str) -> Sequence[Declaration]:
        slope, simplex = parameters
        shares = [owner.entry(_SIMO, f"{self.name}1[{step + 1}]") for step in range(self.steps)]
        return (
            Scalars.single(
                f"bsp_{tag}", "a monotonic effect's mean step", slope, owner.entry(BSP, self.name)
            ),
            Simplex(f"simo_{tag}", "each step's share", simplex.prior.args, shares),
        )

    def value(self, draws: Arrays) -> FloatArray:
        return np.pad(self.to_span(draws).cumsum(axis=1), ((0, 0), (1, 0)))[:, self.codes] * self.multiplier

    def slope_column(self) -> FloatArray:
        return self.codes.astype(float)

    def slope_stretch(self, draws: Arrays, rows: IntArray | slice) -> FloatArray:
        """The mean share of the steps up to a row's, over that of equal steps."""
        means = draws["simo"].cumsum(axis=1) / np.arange(1, self.steps + 1)
        return self.steps * means[:, np.maximum(self.codes[rows] - 1, 0)]

    def stan_data(self) -> Mapping[str, Any]:
        return {"category": self.codes + 1, "multiplier": self.multiplier}

    def row_keys(self) -> Iterable[NDArray[Any]]:
        return self.codes, self.multiplier

    def columns(self, others: Arrays) -> FloatArray:
        return self.value({"bsp": np.ones(1), "simo": others["simo"][None]}).T

    def drift_data(self, others: Arrays) -> Mapping[str, Any]:
        means = self.span().mean(axis=0)
        return {"drift": self.steps * (means - means @ others["simo"])}

    def span(self) -> FloatArray:
        return (self.codes[:, None] > np.arange(self.steps)) * self.multiplier[:, None]

    def to_span(self, draws: Arrays) -> FloatArray:
        return self.steps * draws["bsp"][:, None] * draws["simo"]

    def from_span(self, coefficients: FloatArray) -> dict[str, FloatArray]:
        total = coefficients.sum(axis=1, keepdims=True)
        return {"bsp": total[:, 0] / self.steps, "simo": coefficients / np.where(total, total, 1)}

    @classmethod
    def rival_values(cls, terms: Sequence[BoundTerm], fit: SpanFit) -> list[Arrays]:
        """Data that rise and then fall can be fitted by either sign."""
        slopes, shares = zip(*([each.prior for each in term.parameters] for term in terms), strict=True)
        ends = np.cumsum([0, *(len(each.args) for each in shares)])
        spans = list(map(slice, ends[:-1], ends[1:]))
        steps = _FreeSteps(*fit, spans, list(slopes), np.concatenate([each.args for each in shares]))
        return [
            {
                f"simo_{term.tag}": found[span] / found[span].sum()
                for term, span in zip(terms, spans, strict=True)
            }
            for found in _promising(steps)
        ]


def _codes(variables: Variables, call: Call) -> tuple[IntArray, int]:
    node = bind(call, ("x",))["x"]

    def learn() -> tuple[str, ...]:
        value = variables.value(node)
        scale = scale_of(variables, node, f"In {call}, {node}")
        present = value.present() if isinstance(value, Factor) else scale
        levels = tuple(level for level in scale if level in present)
        check_levels(levels, str(node), variables.table.dropped.count)
        return levels

    levels = variables.remember(str(call), learn)
    return codes_on_scale(variables, node, levels), len(levels) - 1


def _promising(steps: _FreeSteps) -> list[FloatArray]:
    """The steps under each choice of signs that may hold a mode; the best first."""
    first = tuple(
        1 if prior.lower >= 0 or (prior.upper > 0 and steps.mean[span].sum() > 0) else -1
        for span, prior in zip(steps.spans, steps.priors, strict=True)
    )
    fits, waiting = {first: steps.fit(first)}, [first]
    while waiting and len(fits) < MOST_TRIED:
        signs = waiting.pop(0)
        for k, prior in enumerate(steps.priors):
            flipped = (*signs[:k], -signs[k], *signs[k + 1 :])
            if prior.lower < 0 < prior.upper and flipped not in fits:
                fits[flipped] = steps.fit(flipped)
                waiting += [flipped] * (fits[flipped][0] < min(cost for cost, _ in fits.values()) + HOPELESS)
        waiting.sort(key=lambda signs: fits[signs][0])

    (least, best), *rest = sorted(fits.values(), key=lambda fit: fit[0])
    kept = [best]
    for cost, found in rest:
        is_new = all((found - other) @ steps.precision @ (found - other) > APART**2 for other in kept)
        if cost < least + HOPELESS and is_new and steps.resists_zero(found):
            kept.append(found)
    return kept[:MOST_KEPT]


@dataclass(frozen=True, eq=False)
class _FreeSteps:
    """A term with coefficient b and simplex s takes the steps d = D b s. Given the signs, they minimise

        (d - mean)' precision (d - mean) / 2 - log p(b) - log |b| - sum(alpha log s),

    which is minus the log posterior of log |b| and the simplex's log ratios.
    """

    mean: FloatArray
    precision: FloatArray
    n_rows: int
    spans: list[slice]
    """Of each term."""
    priors: list[Density]
    concentrations: FloatArray

    def fit(self, signs: Signs) -> tuple[float, FloatArray]:
        from scipy.optimize import minimize, nnls

        sign = np.concatenate([np.full(s.stop - s.start, x) for s, x in zip(self.spans, signs, strict=True)])
        root = np.linalg.cholesky(self.precision).T
        nearest, misfit = nnls(root * sign, root @ self.mean)
        # A free dispersion grows by this factor to take up the misfit, which then costs n log(factor) / 2.
        widening = 1 + misfit**2 / self.n_rows
        widened = replace(self, precision=self.precision / widening)
        start = np.log(nearest + 0.3 * widened.precision.diagonal() ** -0.5)
        found = minimize(
            lambda logs: widened._cost(sign * np.exp(logs)),
            start,
            jac=True,
            method="TNC",
            bounds=np.column_stack([start - 12, start + 12]),
            options={"stepmx": 1.0},
        )
        cost = found.fun + (self.n_rows * np.log(widening) - misfit**2 / widening) / 2
        return float(cost), sign * np.exp(found.x)

    def _cost(self, steps: FloatArray) -> tuple[float, FloatArray]:
        """And its gradient in log |steps|. As in the pilot, a prior stands in as a normal or a Student t."""
        pull = self.precision @ (steps - self.mean)
        cost, gradient = (steps - self.mean) @ pull / 2, pull * steps
        for span, prior in zip(self.spans, self.priors, strict=True):
            b, shares, alpha = steps[span].mean(), steps[span] / steps[span].sum(), self.concentrations[span]
            centre, precision = prior.normal_approximation()
            precision = min(precision, 1e4 * self.precision[span, span].sum())  # A constant's is infinite.
            square, is_light = precision * (b - centre) ** 2, prior.name in ("normal", "constant")
            cost += (square / 2 if is_light else 2 * np.log1p(square / 4)) - np.log(abs(b))
            cost -= alpha @ np.log(shares)
            slope = precision * (b - centre) * b / (1 if is_light else 1 + square / 4)
            gradient[span] += (slope - 1 + alpha.sum()) * shares - alpha
        return float(cost), gradient

    def resists_zero(self, steps: FloatArray) -> bool:
        """Whether the data push each term away from zero. If not, it slides into the other sign's mode."""
        push = self.precision @ (self.mean - steps)
        return all(
            ((push[span] + self.precision[span, span] @ steps[span]) * steps[span] > 0).any()
            for span in self.spans
        )
