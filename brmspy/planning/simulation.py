"""Whole data sets from a model, its parameters and a design."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

from brmspy.arrays import FloatArray, map_arrays
from brmspy.design.columns import find_column
from brmspy.design.latent import Latent
from brmspy.design.recipe import grouping_columns, predictor_columns, response_columns, series_columns
from brmspy.errors import BrmspyError, BrmspyWarning
from brmspy.families import simulate
from brmspy.families.evaluate import bind_parameters
from brmspy.formula import Call, names_in, walk
from brmspy.inference.grids import term_nodes, variables_of
from brmspy.inference.term_groups import TermGroups
from brmspy.model import (
    BlockDraws,
    Draws,
    GroupBlock,
    Model,
    Specification,
    bound_terms,
    build_model,
    declarations,
    outcome,
    rebind,
)
from brmspy.model.latent import with_variables
from brmspy.model.names import predictor_tag
from brmspy.model.residuals import Outcome
from brmspy.model.series import ERR, LatentRows, correlated_rows, series_of, term_of
from brmspy.parameters.declarations import Arrays
from brmspy.planning.columns import (
    as_measured,
    assigned,
    gaps_in,
    on_model_scale,
    simulated_columns,
    stand_ins,
)
from brmspy.planning.designs import resized
from brmspy.planning.latents import correlated_residuals, with_latents
from brmspy.planning.truth import named


def on_new_rows(model: Model, frame: pd.DataFrame) -> Model:
    """The parameters keep their meaning, since the new rows are coded as the old ones were."""
    with warnings.catch_warnings(action="ignore", category=BrmspyWarning):
        design = model.design.encode(frame, response=False, allow_new_levels=True)
        if term := term_of(design):  # New rows form series of their own, and continue none.
            rows, coded = series_of(model_for_design(model.specification, frame, ())), design.responses[0]
            if len(rows.time) < len(frame):
                raise BrmspyError(f"Some rows of the design lack their place in {term.call}. Drop those.")
            if term.time is not None and coded.series is not None:  # Times keep the fit's order.
                rows = replace(rows, time=coded.series.time)
            responses, residuals = (replace(coded, series=rows),), model.residuals
            if isinstance(residuals, LatentRows):
                residuals = replace(residuals, rows=rows)
            model, design = replace(model, residuals=residuals), replace(design, responses=responses)
        return rebind(model, design)


def model_for_design(specification: Specification, frame: pd.DataFrame, stated: Collection[str]) -> Model:
    """If the design has a complete response, that gives the categories and the default priors."""
    names = names_in(*(each.formulas["mu"].responses[0] for each in specification.responses))
    columns = [find_column(frame, name) for name in names]
    if all(each is not None and each.notna().all() and each.nunique() > 1 for each in columns):
        with suppress(BrmspyError):
            return build_model(specification, frame, check=False)
    filled = assigned(frame, stand_ins(specification, frame, stated))
    model = build_model(on_model_scale(specification), filled, check=False)
    _refuse_learned_stand_ins(specification, model)
    return model


def _mediators(specification: Specification, model: Model) -> list[int]:
    """The responses whose columns others read outside `mi()`: as predictors, or as in `trials()`."""
    columns = [set(names_in(each.formulas["mu"].responses[0])) for each in specification.responses]
    read = [
        {*predictor_columns([each], with_gaps=False), *response_columns([each], observed=False)}
        for each in model.design.recipe.responses
    ]
    links = np.array([[bool(own & other) for other in read] for own in columns])
    np.fill_diagonal(links, False)  # As in I(post - pre) ~ pre, which is never traced back to a column.
    if np.linalg.matrix_power(links, len(links)).any():
        raise BrmspyError("Responses that predict each other in a circle cannot be simulated.")
    return np.flatnonzero(links.any(axis=1)).tolist()


def _refuse_learned_stand_ins(specification: Specification, model: Model) -> None:
    """A centre or a basis that was learned from stand-ins would give the parameters no meaning."""
    formulas = (specification.responses[at].formulas["mu"] for at in _mediators(specification, model))
    names = set(names_in(*(each.responses[0] for each in formulas)))
    for node in (node for at in range(len(model.responses)) for node in term_nodes(model, at)):
        for call in (each for each in walk(node) if isinstance(each, Call) and names & set(names_in(each))):
            if any(str(call) in key for key in model.design.recipe.learned):
                raise BrmspyError(
                    f"{call} takes its meaning from a response that is yet to be simulated. Give the design "
                    "typical values of every response, or start from a fit."
                )


def _outcomes(model: Model, draws: Draws, only: int | None = None) -> list[Outcome]:
    return [outcome(model, draws, at) for at in (range(len(model.responses)) if only is None else [only])]


def _drawn(model: Model, draws: Draws, outcomes: Sequence[Outcome], rng: Generator) -> list[FloatArray]:
    if not correlated_rows(model):
        return list(np.moveaxis(model.residuals.simulate(outcomes, draws.values, rng)[0], -1, 0))
    _, family, observations, values = outcomes[0]
    if isinstance(model.residuals, LatentRows):
        predicted = {**values.predicted, "mu": values.predicted["mu"] + draws[ERR]}
        return [simulate(family, observations, replace(values, predicted=predicted), rng)[0]]
    p = bind_parameters(family, observations, values)
    mu, sigma = (np.broadcast_to(p[name], (1, model.n_rows))[0] for name in ("mu", "sigma"))
    return [mu + correlated_residuals(model, draws.values, rng, sigma, mu)]


def _in_order(
    model: Model, draws: Draws, rng: Generator, given: Callable[[list[FloatArray]], Model]
) -> list[FloatArray]:
    """A response may predict another. With the same noise, each pass settles one more."""
    seed, positions, values = int(rng.integers(2**63)), range(len(model.responses)), list[FloatArray]()
    for _ in positions:
        model = given(values) if values else model
        parts = positions if model.residuals.has_independent_responses else [None]
        values = [
            y
            for at in parts
            for y in _drawn(model, draws, _outcomes(model, draws, at), np.random.default_rng([seed, at or 0]))
        ]
        read = (each for each in model.design.latent if each.response is not None)
        draws = draws.replacing({each.key: values[each.response][None] for each in read})  # type: ignore[index]
    return values


@dataclass(frozen=True, eq=False)
class Simulator:
    specification: Specification
    """As the user wrote it."""
    model: Model
    """On the rows of `frame`. Its responses are never read."""
    frame: pd.DataFrame
    points: Arrays
    """The parameters: one point, or one for each replicate."""

    def responses(self, number: int, rng: Generator) -> list[FloatArray]:
        """Of one replicate, coded as the model's observations are."""
        return self.prepared({number: rng})[0]()

    def prepared(self, streams: Mapping[int, Generator]) -> list[Callable[[], list[FloatArray]]]:
        """A call for each replicate's `responses`. Their predictors cost little more than one's alone."""
        model = self._unobserved
        draws = [
            with_latents(model, {key: each[[number % len(each)]] for key, each in self.points.items()}, rng)
            for number, rng in streams.items()
        ]
        stacked = {key: np.concatenate([each[key] for each in draws]) for key in draws[0].values}
        is_chained = bool(model.design.latent or self._mediators)
        together = [] if is_chained else _outcomes(model, Draws(stacked, np.zeros(len(draws))))

        def respond(k: int, rng: Generator) -> list[FloatArray]:
            if is_chained:
                return self._measured(_in_order(model, draws[k], rng, self._given), rng)
            own = [each._replace(values=map_arrays(itemgetter([k]), each.values)) for each in together]
            return self._measured(_drawn(model, draws[k], own, rng), rng)

        return [partial(respond, k, rng) for k, rng in enumerate(streams.values())]

    def _measured(self, values: list[FloatArray], rng: Generator) -> list[FloatArray]:
        if not np.isfinite(values).all():
            raise BrmspyError(
                "These parameters give responses that are not finite. Check that they are on the scale of "
                "the link, or narrow the priors that they are drawn from."
            )
        pairs = zip(self.specification.responses, values, strict=True)
        return [as_measured(each, y, self.frame, self.specification.functions, rng) for each, y in pairs]

    @cached_property
    def _mediators(self) -> list[int]:
        return _mediators(self.specification, self.model)

    def _with_mediators(self, values: list[FloatArray]) -> pd.DataFrame:
        frame, own = self.frame, self.specification
        for at in self._mediators:
            response = own.responses[at], self.model.responses[at], values[at]
            frame = assigned(frame, simulated_columns(*response, frame, own.functions))
        return frame

    def _given(self, values: list[FloatArray]) -> Model:
        """The model in which these values of the mediators are the predictors."""
        if not self._mediators:
            return self._unobserved
        return replace(self, model=on_new_rows(self.model, self._with_mediators(values)))._unobserved

    @cached_property
    def _unobserved(self) -> Model:
        responses = tuple(
            replace(
                each,
                family=each.family.varied(lambda distribution: distribution.signed()),
                observations=replace(each.observations, y=np.full(each.observations.y.shape, np.nan)),
            )
            for each in self.model.responses
        )

        def unknown(variable: Latent) -> Latent:
            noise = variable.noise if variable.response is None else np.full(len(variable.noise), np.inf)
            return replace(variable, noise=noise).numbered()

        return with_variables(replace(self.model, responses=responses), unknown)

    def columns(self, values: list[FloatArray], specification: Specification) -> dict[str, Any]:
        """The responses, as `specification` reads them."""
        triples = zip(specification.responses, self.model.responses, values, strict=True)
        found = (simulated_columns(*each, self.frame, specification.functions) for each in triples)
        columns = {name: column for each in found for name, column in each.items()}
        for name, is_gap in gaps_in(specification, self.frame).items():
            columns[name] = pd.Series(columns[name]).mask(is_gap).array
        return columns

    def data(self, values: list[FloatArray], design: pd.DataFrame | None = None) -> pd.DataFrame:
        """`design` has the rows that the model dropped too, which get no response."""
        columns = self.columns(values, self.specification)
        for name, column in columns.items():  # Ratings are numbers, unless the design has them as categories.
            is_numbered = isinstance(column, pd.Categorical) and column.categories.dtype.kind in "iuf"
            if is_numbered and not isinstance(self.frame.dtypes.get(name), pd.CategoricalDtype):
                columns[name] = np.asarray(column)
        if design is None or len(design) == len(self.frame):
            return assigned(self.frame if design is None else design, columns).copy()
        whole = pd.DataFrame(columns, self.model.design.positions).reindex(range(len(design)))
        return assigned(design, {name: whole[name].array for name in columns}).copy()

    def model_of(self, values: list[FloatArray]) -> Model:
        """What `brm` would make of these responses, with default priors from them."""
        plain = on_model_scale(self.specification)
        return build_model(
            plain, assigned(self._with_mediators(values), self.columns(values, plain)), check=False
        )

    def resized(self, sizes: Mapping[str, int]) -> Simulator:
        if not sizes:
            return self
        design, formulas = self.model.design, self.model.design.recipe.responses
        predictors, groups = predictor_columns(formulas), grouping_columns(formulas)
        is_simple = not set(sizes) & set(groups) or all(block.is_simple for block in self.model.blocks)
        if not is_simple or ((term := term_of(design)) and term.matrix is not None):
            raise BrmspyError(
                "With mm() or a matrix from data2, brmspy cannot tell how further levels would be related. "
                "Pass a design of each size."
            )
        curves = {
            name
            for at in range(len(formulas))
            for name in TermGroups.of(self.model, at, variables_of(self.model, at), ()).columns
        }
        predictors = tuple(name for name in predictors if name not in curves)
        labels = series_columns(formulas, times=False)
        predictors += tuple(name for name in series_columns(formulas) if name not in (*labels, *predictors))
        groups += (*labels, *sorted(curves))
        cleaned = {name: design.data[name].array for name in (*predictors, *groups) if name in design.data}
        frame = resized(assigned(self.frame, cleaned), sizes, predictors, groups)
        return replace(self, model=on_new_rows(self.model, frame), frame=frame)

    def truth_for(self, analysis: Model) -> dict[str, FloatArray]:
        """By name. A column such as poly(x, 2) depends on the rows, and then so does its true coefficient."""
        points = dict(self.points)
        model = on_new_rows(self.model, analysis.design.data) if self._mediators else self.model
        pairs = zip(model.predictors, analysis.predictors, strict=False)
        for position, (stated, fitted) in enumerate(pairs):
            old, new, kept = stated.design.matrix, fitted.design.matrix, fitted.design.coefs
            for name, column in zip(stated.design.coefs, old.T, strict=True):
                if name not in kept and column.any():
                    raise BrmspyError(
                        f"A model of this design has no coefficient {name}, so the others would change their "
                        "meaning. Give each factor of the design the levels of the fit, in their order."
                    )
            if old.shape == new.shape and not np.allclose(old, new):
                has_constant = (np.ptp(new, axis=0) == 0).any()
                basis = new if has_constant else np.column_stack([new, np.ones(len(new))])
                key = f"b_{predictor_tag(self.model, position)}"
                points[key] = points[key] @ np.linalg.lstsq(basis, old)[0][: new.shape[1]].T
        for position, (old_block, new_block) in enumerate(zip(model.blocks, analysis.blocks, strict=False)):
            points |= _recoded_variances(points, position, old_block, new_block)
        shapes = {each.key: each.shape for each in declarations(analysis)}
        for term in (each for each in bound_terms(model) if each.term.span() is not None):
            if any(shapes.get(each.key) != each.shape for each in term.declared.values()):
                raise BrmspyError(
                    f"A model of this design has other levels in {term.term.function}(), so its slope would "
                    "change its meaning. Give the design the levels of the fit."
                )
        return named(self.model, points)


def _recoded_variances(points: Arrays, position: int, old: GroupBlock, new: GroupBlock) -> Arrays:
    """The SDs and correlations of the same effects, where the rows changed a column like scale(x)."""
    keys, width = BlockDraws.keys(position), len(old.coefs)
    if old.matrix.shape != new.matrix.shape or np.allclose(old.matrix, new.matrix):
        return {}
    turn = np.zeros((width, width))
    for own in (np.flatnonzero(np.equal(old.predictors, each)) for each in set(old.predictors)):
        basis, columns = (each.matrix[..., own].reshape(-1, len(own)) for each in (new, old))
        turn[np.ix_(own, own)] = np.linalg.lstsq(basis, columns)[0]
    scaled = turn * points[keys.sds][:, None]
    covariance = scaled @ points.get(keys.correlation, np.eye(width)) @ scaled.mT
    sds = np.sqrt(covariance.diagonal(axis1=1, axis2=2))
    products = sds[:, :, None] * sds[:, None]
    return {keys.sds: sds, keys.correlation: covariance / np.where(products > 0, products, 1)}
