"""The part of a Stan program for the true values behind `me()` and `mi()`.

The linear predictors are built at the stand-ins, and then moved by each value's deviation `d` from its own.
The textbook program samples the values. The fast one writes each normal factor of a row's density as
-(r - a'd)^2 / 2, and takes d = C^-T (C^-1 g + z), where C C' = sum a a' and g = sum a r. If those are all the
factors, z is standard normal: leaving it at zero integrates it out, and it is drawn afterwards.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.design.encoded import Product
from brmspy.families.special import LOG_ROOT_TWO_PI
from brmspy.model import Model
from brmspy.model.latent import is_normal, is_quadratic, moves_on_logs, place_of, products_of
from brmspy.model.model import NoisySet
from brmspy.model.names import predictor_tag, scalar_key
from brmspy.pilot.latent import LatentPilot, is_sampled
from brmspy.stan.likelihood_rows import bracket
from brmspy.stan.program import DRAWN_AFTERWARDS
from brmspy.stan.slots import Source, bounds_of
from brmspy.stan.templates import macros

_NAME = re.compile(r"[A-Za-z]\w*")


@dataclass(frozen=True, eq=False)
class LatentText:
    """Lines for each block of a program."""

    declarations: Sequence[str] = ()
    parameters: Sequence[str] = ()
    transformed: Sequence[str] = ()
    statements: Sequence[str] = ()
    """They follow the linear predictors."""
    outputs: Sequence[str] = ()
    generated: Sequence[str] = ()
    data: Mapping[str, Any] = field(default_factory=dict)
    start: Mapping[str, FloatArray] = field(default_factory=dict)
    """Each parameter at the stand-ins, or at the pilot."""


def latent_text(model: Model, pilot: LatentPilot | None = None) -> LatentText:
    """For a model whose gaps are filled. Without a pilot, it is the textbook's."""
    if not is_sampled(model):
        return LatentText()
    writer = _Writer(model, pilot, is_drawing=False)
    drawing = _Writer(model, pilot, is_drawing=True) if pilot else None
    return LatentText(
        list(writer.declarations.values()),
        writer.parameters,
        writer.transformed,
        writer.lines,
        drawing.outputs if drawing else (),
        drawing.lines if drawing else (),
        writer.data,
        writer.start,
    )


def noisy_sources(model: Model) -> dict[str, Source]:
    return {key: "noisy" for each in model.noisy for key in each.keys[:2]} if is_sampled(model) else {}


class Factor(NamedTuple):
    """-(residual - sum of loading * d)^2 / 2, with the loadings by variable."""

    residual: str
    loadings: Mapping[int, str]


class Units(NamedTuple):
    """The rows, or the levels of a group, that have a value of some variables."""

    tag: str
    variables: Sequence[int]
    noisy: NoisySet | None
    rows: IntArray
    """Those that have a unit."""
    of_row: IntArray | None
    """Each row's level; None if the units are rows."""
    n_units: int

    @property
    def size(self) -> str:
        return f"n_{self.tag}"

    @property
    def row_size(self) -> str:
        return self.size if self.of_row is None else "N"


def _times(*factors: str) -> str:
    return " .* ".join(bracket(each) for each in factors if each != "1") or "1"


def _sum(terms: Iterable[str]) -> str:
    return " + ".join(terms).replace("+ -", "- ") or "0"


def _less(first: str, terms: Iterable[str]) -> str:
    return " - ".join([first, *terms])


class _Writer:
    def __init__(self, model: Model, pilot: LatentPilot | None, is_drawing: bool) -> None:
        self.model, self.pilot, self.is_drawing, self.latent = model, pilot, is_drawing, model.design.latent
        self.declarations, self.data, self.start = dict[str, str](), dict[str, Any](), dict[str, FloatArray]()
        self.parameters, self.transformed = list[str](), list[str]()
        self.lines, self.outputs = list[str](), list[str]()
        self.vectors = {f"eta_{predictor_tag(model, at)}" for at in range(len(model.predictors))}
        self.current: dict[int, str] = {}
        """The values of the variables so far, in every row."""
        self.constant = 0.0
        if pilot and model.noisy:
            self._whiten_distributions(pilot)
        sampled = set(is_sampled(model))
        sampled |= {k for k, each in enumerate(self.latent) if each.source in sampled}
        products = (pair for pair in products_of(model) if sampled & set(pair[1].variables))
        self.products = [(*pair, self._slope(number, *pair)) for number, pair in enumerate(products, start=1)]
        for units in self._units():
            self._write(units)
        self.add(self.given("log_constant_latent", self.constant, ""))

    def given(self, name: str, values: Any, size: str, meaning: str = "") -> str:
        """Declares data. Numbers that are all alike are one number, which is cheaper."""
        values = np.asarray(values)
        if values.dtype.kind == "i":
            kind = f"array[{size}] int" if size else "int"
        elif values.ndim and np.ptp(values) > 0:
            kind = f"vector[{size}]"
            self.vectors.add(name)
        else:
            kind, values = "real", values.ravel()[0]
        self.declarations[name] = f"{kind} {name};" + f"  // {meaning}" * bool(meaning)
        self.data[name] = values if values.ndim else values.item()
        return name

    def vector(self, name: str, values: FloatArray, size: str, meaning: str = "") -> str:
        """Declares data whose shape the pilot must not decide."""
        self.declarations[name] = f"vector[{size}] {name};" + f"  // {meaning}" * bool(meaning)
        self.data[name] = values
        self.vectors.add(name)
        return name

    def is_vector(self, expression: str) -> bool:
        return not self.vectors.isdisjoint(_NAME.findall(expression))

    def let(self, name: str, expression: str, size: str) -> str:
        if _NAME.fullmatch(expression):
            return expression
        if self.is_vector(expression):
            self.vectors.add(name)
        self.lines.append(f"{f'vector[{size}]' if name in self.vectors else 'real'} {name} = {expression};")
        return name

    def add(self, expression: str) -> None:
        self.lines += [f"target += {expression};"] * (not self.is_drawing)

    def _whiten_distributions(self, pilot: LatentPilot) -> None:
        size = self.given("n_noisy", len(pilot.centre), "", "the means and SDs of true values")
        priors = [each.prior for noisy in self.model.noisy for each in (*noisy.means, *noisy.sds)]
        arrays = zip(
            ("centre", "scale", "lower", "upper"),
            (pilot.centre, pilot.scale, *bounds_of(priors)),
            strict=True,
        )
        centre, scale, lower, upper = (self.vector(f"noisy_{name}", values, size) for name, values in arrays)
        self.parameters.append(f"vector[{size}] z_noisy;")
        self.start["z_noisy"] = np.zeros(len(priors))
        self.constant += np.log(pilot.scale).sum()
        self.transformed += [
            "// The distribution of the true values behind me()",
            f"vector[{size}] free_noisy = {centre} + {scale} .* z_noisy;",
            f"vector[{size}] noisy = bounded(free_noisy, {lower}, {upper});",
            f"log_jacobian += log_jacobian_of_bounds(free_noisy, {lower}, {upper});",
        ]
        end = 0
        for noisy, key in ((each, key) for each in self.model.noisy for key in each.keys[:2]):
            end += len(noisy.members)
            self.data[f"{key}_place"] = np.arange(end - len(noisy.members), end) + 1
            self.transformed.append(f"{key} = noisy[{key}_place];")

    def _slope(self, number: int, position: int, product: Product) -> str:
        block, column = place_of(self.model, position, product)
        coefficient = f"b_{predictor_tag(self.model, position)}[{column + 1}]"
        if block is not None:
            levels = self.given(f"level_of_slope_{number}", self.model.blocks[block].index + 1, "N")
            coefficient = f"col(r_{block + 1}, {column + 1})[{levels}]"
            self.vectors.add(levels)
        multiplier = "1"
        if (product.multiplier != 1).any():
            multiplier = self.given(
                f"multiplier_{number}", product.multiplier, "N", "the rest of an interaction"
            )
        return self.let(f"slope_{number}", _times(coefficient, multiplier), "N")

    def _units(self) -> Iterable[Units]:
        """Levels come first, so that the rows' values can be integrated out given theirs."""
        every, of_rows = np.arange(self.model.n_rows), None
        for noisy in self.model.noisy:
            if (first := self.latent[noisy.members[0]]).group:
                yield Units(
                    f"levels_{noisy.number}", noisy.members, noisy, every, first.slot, len(first.levels)
                )
            else:
                of_rows = noisy
        if own := [k for k in is_sampled(self.model) if not self.latent[k].group]:
            rows = np.flatnonzero(np.any([self.latent[k].is_unknown for k in own], axis=0))
            yield Units("incomplete", own, of_rows, rows, None, len(rows))

    def _on(self, units: Units, name: str) -> str:
        """A variable that may have a value for every row, in the rows that have units."""
        if len(units.rows) == self.model.n_rows or not self.is_vector(name):
            return name
        return (
            f"{name}[{self.given(units.tag, units.rows + 1, units.size, 'the rows with an unknown value')}]"
        )

    def _value(self, k: int) -> str:
        return self.current.get(k) or self.vector(
            f"x_{k + 1}", self.latent[k].value, "N", "as measured, or a stand-in"
        )

    def _measured(self, units: Units, k: int) -> tuple[FloatArray, FloatArray]:
        each = self.latent[k]
        return (
            (each.value[units.rows], each.noise[units.rows])
            if each.by_level is None
            else tuple(each.by_level)
        )

    def _scattered(self, name: str, compact: str, is_present: Any, size: str) -> str:
        """With zeros between its entries."""
        if is_present.all():
            return compact
        return f"append_row(0, {compact})[{self.given(name, is_present.cumsum() * is_present + 1, size)}]"

    def _write(self, units: Units) -> None:
        self.given(units.size, units.n_units, "", "rows or levels with unknown values")
        self.lines.append(
            f"// The true values of {'rows' if units.of_row is None else 'levels'}, and their density"
        )
        starts, precisions = {}, {}
        for k in units.variables:
            value, noise = self._measured(units, k)
            count = self.given(f"n_latent_{k + 1}", int((noise > 0).sum()), "", "unknown values")
            starts[k] = self.vector(f"start_{k + 1}", value[noise > 0], count, "their stand-ins")
            if (is_measured := (noise > 0) & np.isfinite(noise)).any():
                inverse = np.where(is_measured, noise, np.inf) ** -2.0
                precisions[k] = self.given(f"precision_{k + 1}", inverse, units.size, "of the measurements")
                self.constant -= (np.log(noise[is_measured]) + LOG_ROOT_TWO_PI).sum()
        priors = self._prior_factors(units, starts) if units.noisy else []
        if self.pilot:
            deviations = self._whitened(units, priors, precisions, starts)
        else:
            deviations = {k: self._sampled(units, k, starts[k]) for k in units.variables}
        for k, precision in precisions.items():
            d = deviations[k]
            self.add(
                f"-0.5 * dot_product({precision}, square({d}))"
                if self.is_vector(precision)
                else f"-0.5 * {precision} * dot_self({d})"
            )
        for residual, loadings in priors:
            self.add(
                f"-0.5 * dot_self({_less(residual, (_times(a, deviations[k]) for k, a in loadings.items()))})"
            )
        self._move_predictors(units, deviations)

    def _sampled(self, units: Units, k: int, start: str) -> str:
        key, on_logs = self.latent[k].key, moves_on_logs(self.model, k)
        self.parameters.append(f"vector{'<lower=0>' * on_logs}[n_{key}] {key};  // true values")
        self.start[key] = self.data[start]
        compact = f"log({key} ./ {start})" if on_logs else f"{key} - {start}"
        is_unknown = self._measured(units, k)[1] > 0
        deviation = self.let(
            f"d_{k + 1}", self._scattered(f"slot_{k + 1}", compact, is_unknown, units.size), units.size
        )
        if on_logs:
            self.add(f"-sum({deviation})")
        return deviation

    def _prior_factors(self, units: Units, starts: Mapping[int, str]) -> list[Factor]:
        assert units.noisy is not None
        (means, sds, correlation), factors = units.noisy.keys, []
        for j, k in enumerate(units.noisy.members, start=1):
            inverse = self.let(f"inverse_sd_{k + 1}", f"inv({sds}[{j}])", "")
            factors.append(
                Factor(
                    self.let(f"prior_{k + 1}", f"({means}[{j}] - {starts[k]}) * {inverse}", units.size),
                    {k: inverse},
                )
            )
        self.add(f"-{units.size} * sum(log({sds}))")
        self.constant -= units.n_units * len(factors) * LOG_ROOT_TWO_PI
        if not units.noisy.correlation:
            return factors
        self.add(f"-{units.size} * sum(log(diagonal(L_{correlation})))")
        return self._decorrelated(factors, f"L_{correlation}", units.size, units.tag)

    def _decorrelated(self, factors: Sequence[Factor], root: str, size: str, tag: str) -> list[Factor]:
        """Times the inverse of a correlation matrix's Cholesky factor."""
        done: list[Factor] = []

        def solved(name: str, own: str, earlier: Sequence[str | None]) -> str:
            j = len(done) + 1
            rest = _less(own, (f"{root}[{j}, {m}] * {x}" for m, x in enumerate(earlier, start=1) if x))
            return self.let(f"{name}_{root}_{j}_{tag}", f"({rest}) / {root}[{j}, {j}]" if done else own, size)

        for each in factors:
            variables = dict.fromkeys(k for factor in (*done, each) for k in factor.loadings)
            loadings = {
                k: solved(f"a{k + 1}", each.loadings.get(k, "0"), [x.loadings.get(k) for x in done])
                for k in variables
            }
            done.append(Factor(solved("r", each.residual, [x.residual for x in done]), loadings))
        return done

    def _loadings(self, units: Units, position: int) -> dict[int, str]:
        """The slope, in each deviation, of a predictor less the response that it shifts."""
        terms: dict[int, list[str]] = {}
        for at, product, slope in self.products:
            for k in (k for k in product.variables if at == position and k in units.variables):
                others = [self._value(j) for j in product.variables if j != k or moves_on_logs(self.model, k)]
                terms.setdefault(k, []).append(_times(*(self._on(units, x) for x in (slope, *others))))
        for k in units.variables:
            if (own := self.latent[k].response) is not None and self.model.responses[own].predictors[
                "mu"
            ] == position:
                terms[k] = ["-1"]
        return {k: _sum(each) for k, each in terms.items()}

    def _inverse_sigma(self, units: Units, position: int, tag: str) -> str:
        response, weights = self.model.responses[position], self.model.row_weights(position)
        links, sigma, se = macros("likelihood/links"), None, response.observations.se
        if "sigma" in response.scalars:
            sigma = scalar_key(self.model, position, "sigma")
        elif "sigma" in response.predictors:
            eta = self._on(units, f"eta_{predictor_tag(self.model, response.predictors['sigma'])}")
            sigma = links.forms[response.family.link("sigma").name]["value"].format(x=eta, bracketed=eta)
        if se is not None:
            sigma = links.with_known_error(sigma, self.given(f"error_{tag}", se[units.rows], units.row_size))
        root = (
            "1"
            if weights is None
            else self.given(f"root_weight_{tag}", np.sqrt(weights[units.rows]), units.row_size)
        )
        return _times(root, f"inv({sigma})")

    def _response_factors(self, units: Units) -> list[Factor]:
        assert self.pilot is not None
        model, size, factors = self.model, units.row_size, []
        is_joint = not (model.residuals.has_independent_responses or model.has_curves)
        is_joint = is_joint and all(each.family.noise == "sigma" for each in model.responses)
        for position, predictor in enumerate(model.predictors):
            response, loadings = model.responses[predictor.response], self._loadings(units, position)
            is_exact = predictor.dpar == "mu" and (is_joint or is_normal(response)) and not model.has_curves
            if not (loadings or (is_exact and is_joint)):
                continue
            eta = f"eta_{predictor_tag(model, position)}"
            tag = f"{eta[4:]}_{units.tag}"
            if is_exact:
                y = (response.family.normal_scale or np.asarray)(response.observations.y)
                root = self.let(f"root_{tag}", self._inverse_sigma(units, predictor.response, tag), size)
            else:
                y, roots = self.pilot.evidence[position]
                root = self.vector(
                    f"root_{tag}", roots[units.rows], size, "of the precision that the pilot found"
                )
            aim = self.vector(f"aim_{tag}", y[units.rows], size, f"where the row's likelihood of {eta} peaks")
            residual = self.let(f"r_{tag}", _times(f"{aim} - {self._on(units, eta)}", root), size)
            scaled = {k: self.let(f"a{k + 1}_{tag}", _times(a, root), size) for k, a in loadings.items()}
            factors.append((is_exact and is_joint, Factor(residual, scaled)))
        joint = [each for is_correlated, each in factors if is_correlated]
        apart = [each for is_correlated, each in factors if not is_correlated]
        return apart + self._decorrelated(joint, "L_rescor", size, units.tag)

    def _by_unit(self, units: Units, terms: Sequence[str]) -> list[str]:
        """The sum of some terms over each unit's rows."""
        if units.of_row is None or not terms:
            return list(terms)
        total = _sum(terms) if self.is_vector(_sum(terms)) else f"rep_vector({_sum(terms)}, N)"
        order = self.given(f"order_{units.tag}", np.argsort(units.of_row, kind="stable") + 1, "N")
        ends = np.r_[0, np.bincount(units.of_row, minlength=units.n_units).cumsum()] + 1
        self.vectors.add(order)
        return [f"level_sums({total}, {order}, {self.given(f'ends_{units.tag}', ends, f'{units.size} + 1')})"]

    def _whitened(
        self, units: Units, priors: Sequence[Factor], precisions: Mapping[int, str], starts: Mapping[int, str]
    ) -> dict[int, str]:
        variables, size, of_rows = units.variables, units.size, self._response_factors(units)
        unknown = {k: self._measured(units, k)[1] > 0 for k in variables}
        masks = {
            k: "1" if x.all() else self.vector(f"is_unknown_{k + 1}", x.astype(float), size)
            for k, x in unknown.items()
        }

        def total(k: int, j: int | None) -> list[str]:
            """Of a_k a_j over the factors; or of a_k r."""
            first, second = (
                [
                    _times(each.loadings[k], each.residual if j is None else each.loadings[j])
                    for each in factors
                    if k in each.loadings and (j is None or j in each.loadings)
                ]
                for factors in (priors, of_rows)
            )
            return first + self._by_unit(units, second)

        root, score = dict[tuple[int, int], str](), dict[int, str]()
        for j, k in combinations_with_replacement(variables, 2):  # Column j of C, from its diagonal down.
            earlier = variables[: variables.index(j)]
            if j == k:
                entry = _sum(total(k, k) + ([precisions[k]] if k in precisions else []))
                entry = entry if masks[k] == "1" else f"{_times(entry, masks[k])} + (1 - {masks[k]})"
            else:
                entry = _times(_sum(total(k, j)), masks[j], masks[k])
            entry = _less(entry, (_times(root[j, m], root[k, m]) for m in earlier))
            root[k, j] = self.let(
                f"C_{k + 1}_{j + 1}", f"sqrt({entry})" if j == k else f"({entry}) ./ {root[j, j]}", size
            )
            if j == k:
                entry = _less(
                    _times(_sum(total(k, None)), masks[k]), (_times(root[k, m], score[m]) for m in earlier)
                )
                entry = entry if self.is_vector(entry) else f"rep_vector({entry}, {size})"
                self.vectors.add(f"g_{k + 1}")
                score[k] = self.let(f"g_{k + 1}", f"({entry}) ./ {root[k, k]}", size)
                self.add(
                    f"-sum(log({root[k, k]}))"
                    if self.is_vector(root[k, k])
                    else f"-{size} * log({root[k, k]})"
                )

        is_integrated = units.of_row is None and not self.model.has_curves
        is_integrated = is_integrated and is_quadratic(
            self.model, range(len(self.model.responses)), variables
        )
        deviations: dict[int, str] = {}
        for k in reversed(variables):
            key, on_logs, own = self.latent[k].key, moves_on_logs(self.model, k), score[k]
            self.constant += np.log(self.data[starts[k]]).sum() if on_logs else 0.0
            if is_integrated:
                self.constant += unknown[k].sum() * LOG_ROOT_TWO_PI
                standard = f"to_vector(normal_rng(zeros_vector(n_{key}), 1))"
            else:
                self.parameters.append(f"vector[n_{key}] z_{key};")
                standard, self.start[f"z_{key}"] = f"z_{key}", np.zeros(unknown[k].sum())
            standard = self._scattered(f"slot_{k + 1}", standard, unknown[k], size)
            own += f" + {standard}" * (self.is_drawing or not is_integrated)
            rest = _less(own, (_times(root[j, k], d) for j, d in deviations.items()))
            deviations[k] = compact = self.let(f"d_{k + 1}", f"{bracket(rest)} ./ {root[k, k]}", size)
            if not unknown[k].all():
                compact += f"[{self.given(f'unknown_{k + 1}', np.flatnonzero(unknown[k]) + 1, f'n_{key}')}]"
            self.outputs.append(f"vector[n_{key}] {DRAWN_AFTERWARDS}{key};  // true values")
            value = f"{starts[k]} .* exp({compact})" if on_logs else f"{starts[k]} + {compact}"
            self.lines += [f"{DRAWN_AFTERWARDS}{key} = {value};"] * self.is_drawing
        return deviations

    def _move_predictors(self, units: Units, deviations: Mapping[int, str]) -> None:
        model, shifts = self.model, {}
        for k, deviation in deviations.items():
            if units.of_row is None:
                shift = self._scattered("place", deviation, np.isin(np.arange(model.n_rows), units.rows), "N")
            else:
                shift = f"{deviation}[{self.given(f'level_{units.tag}', units.of_row + 1, 'N')}]"
            shifts[k] = self.let(f"shift_{k + 1}", shift, "N")
            if (own := self.latent[k].response) is not None:
                tag = predictor_tag(model, model.responses[own].predictors["mu"])
                self.lines.append(f"eta_{tag} -= {shifts[k]};  // in place of moving the response")
        for k, each in enumerate(self.latent):
            if each.source is not None and each.source in deviations and each.source_row is not None:
                rows = self.given(f"source_{k + 1}", each.source_row + 1, "N", "the row that each one reads")
                shifts[k] = self.let(f"shift_{k + 1}", f"{shifts[each.source]}[{rows}]", "N")

        def moved(k: int) -> str:
            start = self._value(k)
            return (
                start
                if k not in shifts
                else f"{start} .* exp({shifts[k]})"
                if moves_on_logs(model, k)
                else f"{start} + {shifts[k]}"
            )

        for position, (variables, slope) in ((at, (x.variables, slope)) for at, x, slope in self.products):
            if len(variables) == 1 and variables[0] in shifts and not moves_on_logs(model, variables[0]):
                change = shifts[variables[0]]
            elif shifts.keys() & variables:
                change = f"{_times(*map(moved, variables))} - {_times(*map(self._value, variables))}"
            else:
                continue
            self.lines.append(f"eta_{predictor_tag(model, position)} += {_times(slope, change)};")
        shared = {k for _, each, _ in self.products if len(each.variables) > 1 for k in each.variables}
        if units.of_row is not None:
            self.current |= {k: self.let(f"true_{k + 1}", moved(k), "N") for k in shifts if k in shared}
