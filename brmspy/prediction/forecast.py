"""What a prediction is about: its rows, draws, responses and group effects, new levels' among them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.random import SFC64, Generator

from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.design import ColumnSource, all_columns, as_frame
from brmspy.design.columns import find_column, match_name, read_column
from brmspy.design.encoded import Observations, is_category_specific
from brmspy.design.recipe import (
    gapped_columns,
    grouping_columns,
    measurement_columns,
    predictor_columns,
    response_columns,
)
from brmspy.errors import BrmspyError, listing
from brmspy.families import DparValues, Family, expected_value
from brmspy.families.quadrature import normal_rule
from brmspy.formula import Bar, names_in, parse_formula
from brmspy.formula.specific import split_bar
from brmspy.model import (
    BlockDraws,
    Draws,
    Model,
    linear_predictor,
    outcome,
    predictor_value,
    rebind,
    select_draws,
    take_observations,
    take_rows,
)
from brmspy.model.autocorrelation import Spatial
from brmspy.model.components import with_new_lots, without_lots
from brmspy.model.conditioning import Conditioner
from brmspy.model.imputation import lacks_draws, sources_of, with_new_measured_levels, with_new_rows
from brmspy.model.memberships import LOTS, membership_groups
from brmspy.model.residuals import Outcome
from brmspy.model.series import LatentRows, averages_latent, correlated_rows, series_of, with_independent_rows
from brmspy.posterior.options import Names, check_choice, check_flags, is_whole, listed, map_chunks
from brmspy.posterior.uncertainty import Estimated
from brmspy.prediction.new_levels import (
    METHODS,
    covariance_factor,
    effects_for_new_rows,
    with_new_curves,
    with_new_levels,
)

# Small enough that a family's temporary arrays stay in the processor's cache.
CHUNK_VALUES = 2**17
_DRAW_STREAM, _LEVEL_STREAM, _NOISE_STREAM, _LOT_STREAM, _LATENT_STREAM = range(5)
T = TypeVar("T")
_SPILLOVER = "spillover"
"""Among the draws of a grid, what a spatial lag multiplies the mean by."""
_LATENT_SD, _NOISE_RATIO = "latent SD", "noise ratio"
"""Likewise, the SD of a row's latent residual; or of its own residual, in units of sigma."""


@dataclass(frozen=True, eq=False)
class Chunk:
    """A few rows, with effects for every level among them."""

    model: Model
    draws: Draws
    rows: slice
    include: Sequence[BoolArray]
    rng: Generator
    conditioner: Conditioner | None = field(default=None, kw_only=True)

    @property
    def _series_rows(self) -> IntArray:
        return series_of(self.model).row[self.rows]

    def predictor(self, position: int) -> FloatArray:
        value, given = predictor_value(self.model, position, self.linear, self.rows), self.conditioner
        if self.model.predictors[position].dpar != "mu":
            return value
        return (
            value + given.shift(self._series_rows) if given and given.shifts_predictor else self._spilt(value)
        )

    def _spilt(self, mu: FloatArray) -> FloatArray:
        if _SPILLOVER not in self.draws.values:
            return mu
        link = self.model.responses[0].family.link("mu")
        return link.apply(link.inverse(mu) * self.draws[_SPILLOVER][:, None])

    def linear(self, position: int) -> FloatArray:
        return linear_predictor(self.model, self.draws, position, self.rows, self.include)

    def observations(self, response: int) -> Observations:
        return take_observations(self.model.responses[response].observations, self.rows)

    def outcome(self, response: int) -> Outcome:
        own = outcome(self.model, self.draws, response, self.rows, self.include)
        if _SPILLOVER in self.draws.values:
            predicted = {**own.values.predicted, "mu": self._spilt(own.values.predicted["mu"])}
            return own._replace(values=replace(own.values, predicted=predicted))
        return self.conditioner.shifted(own, self._series_rows) if self.conditioner else own

    def simulate(self, responses: Sequence[int]) -> FloatArray:
        """Draws x rows x responses."""
        if (given := self.conditioner) and not given.is_latent:
            mean = expected_value(*outcome(self.model, self.draws, 0, self.rows, self.include)[1:])
            return (mean + given.residual_draws(self._series_rows))[..., None]
        residuals = with_independent_rows(self.model).residuals
        outcomes = list(map(self.outcome, responses))
        if _LATENT_SD in self.draws.values:
            scores = self.rng.standard_normal((len(self.draws), len(outcomes[0].observations.y)))
            outcomes[0] = outcomes[0]._replace(values=self._with_latent(outcomes[0].values, scores))
        drawn = residuals.simulate(outcomes, self.draws.values, self.rng)
        if _NOISE_RATIO not in self.draws.values:
            return drawn
        mean = expected_value(*outcomes[0][1:])
        return (mean + self.noise_ratio * (drawn[..., 0] - mean))[..., None]

    @property
    def noise_ratio(self) -> FloatArray:
        return self.draws.values.get(_NOISE_RATIO, np.ones(1))[:, None]

    def mean(self, response: int) -> Callable[[DparValues], FloatArray]:
        """The response's mean on these rows, as a function of its parameters."""
        mean = partial(expected_value, self.model.responses[response].family, self.observations(response))
        if _LATENT_SD not in self.draws.values:
            return mean
        nodes = list(zip(*normal_rule(1, float(self.draws[_LATENT_SD].max())), strict=True))
        return lambda values: np.asarray(sum(w * mean(self._with_latent(values, z)) for z, w in nodes))

    def _with_latent(self, values: DparValues, scores: FloatArray) -> DparValues:
        mu = values.predicted["mu"] + self.draws[_LATENT_SD][:, None] * scores
        return replace(values, predicted={**values.predicted, "mu": mu})

    def log_likelihood(self, responses: Sequence[int]) -> FloatArray:
        """Of these responses jointly, given any rows that they are correlated with."""
        if self.conditioner:
            return self.conditioner.given_others(self._series_rows)
        return self.model.residuals.log_likelihood(list(map(self.outcome, responses)), self.draws.values)

    def arguments(self, response: int) -> tuple[Family, Observations, DparValues]:
        """What the families' functions take."""
        return self.outcome(response)[1:]


@dataclass(frozen=True, eq=False)
class Forecast:
    model: Model
    """Bound to the rows in question."""
    draws: Draws
    responses: tuple[int, ...]
    include: Sequence[BoolArray]
    sample_new_levels: str
    seed: int
    threads: int = 1
    conditioner: Conditioner | None = None
    """For correlated residuals."""

    @property
    def n_draws(self) -> int:
        return len(self.draws.log_prior)

    @property
    def stands_alone(self) -> bool:
        return _LATENT_SD in self.draws.values or _NOISE_RATIO in self.draws.values

    def map(self, function: Callable[[slice, Chunk], T]) -> Iterator[T]:
        """Over the rows in order, in chunks of bounded size.

        Each chunk has its own random numbers, which are the same in every pass, on any number of threads.
        """
        model = self.model
        width = sum(len(model.responses[each].observations.categories) or 1 for each in self.responses)
        step = max(1, CHUNK_VALUES // (self.n_draws * width))
        factors, is_new = self._new_factors(), lacks_draws(model, self.responses)

        def run(start: int) -> T:
            rows = slice(start, min(start + step, model.n_rows))
            rng = Generator(SFC64([self.seed, _NOISE_STREAM, start]))
            if not (factors or is_new):
                return function(
                    rows, Chunk(model, self.draws, rows, self.include, rng, conditioner=self.conditioner)
                )
            return function(
                rows,
                Chunk(
                    *self._with_new_levels(rows, factors),
                    slice(None),
                    self.include,
                    rng,
                    conditioner=self.conditioner,
                ),
            )

        return map_chunks(run, range(0, model.n_rows, step), self.threads)

    def whole(self) -> tuple[Model, Draws]:
        """All the rows at once, with effects for every level among them."""
        return self._with_new_levels(slice(0, self.model.n_rows), self._new_factors())

    def _new_factors(self) -> dict[int, FloatArray]:
        """By block that has new levels."""
        return {
            position: covariance_factor(values)
            for position, (block, values) in enumerate(zip(self.model.blocks, self.draws.blocks, strict=True))
            if len(block.levels) > values.effects.shape[1]
        }

    def _with_new_levels(self, rows: slice, factors: dict[int, FloatArray]) -> tuple[Model, Draws]:
        model = take_rows(self.model, np.arange(rows.start, rows.stop))
        blocks, effects = list(model.blocks), {}
        for at, factor in factors.items():
            seed = (self.seed, _LEVEL_STREAM, at)
            blocks[at], effects[BlockDraws.keys(at).effects] = with_new_levels(
                blocks[at], self.draws.blocks[at], factor, self.sample_new_levels, seed
            )
        model, draws = replace(model, blocks=tuple(blocks)), self.draws.replacing(effects)
        if not lacks_draws(model, self.responses):
            return model, draws
        rng = np.random.default_rng([self.seed, _LATENT_STREAM, rows.start])
        return with_new_rows(model, draws, np.arange(model.n_rows), self.responses, self.include, rng)


def forecast(
    posterior: Estimated,
    newdata: Any = None,
    re_formula: Any = None,
    allow_new_levels: bool = False,
    *,
    sample_new_levels: str = "gaussian",
    resp: Names = None,
    ndraws: int | None = None,
    draw_ids: Any = None,
    seed: int | Generator | None = None,
    incl_autocor: bool = True,
    needs_response: bool = False,
    groups: Collection[str] | None = None,
    is_exact: bool = False,
) -> Forecast:
    """`groups` narrows the grouping factors further than `re_formula` does.

    `is_exact` takes the new rows' values in `me()` and `mi()` for the true ones, as a grid means them.
    """
    check_flags(allow_new_levels=allow_new_levels, incl_autocor=incl_autocor)
    check_choice("sample_new_levels", sample_new_levels, METHODS)
    model, entropy = posterior.model, entropy_of(seed)
    responses = choose_responses(model, resp)
    needed = [*responses, *_needed_sources(model, newdata, responses, is_exact)]
    owned = np.array([predictor.response in needed for predictor in model.predictors])
    masks = zip(model.blocks, included_columns(model, re_formula), strict=True)
    include = [
        mask & owned[list(block.predictors)] & (groups is None or block.group in groups)
        for block, mask in masks
    ]
    members = membership_groups(model) if uses_components(model, re_formula) else None
    if newdata is not None:
        if len(set(needed)) < len(model.responses):
            newdata = _fill_for_others(model, newdata, needed, needs_response)
        model = bind_rows(
            model,
            newdata,
            include,
            allow_new_levels,
            responses if needs_response else (),
            [members.group] if members else [],
            is_exact,
        )
    draws = _choose_draws(posterior, ndraws, draw_ids, entropy)
    for at, block in enumerate(model.blocks if newdata is not None else ()):
        effects = effects_for_new_rows(
            block, draws.blocks[at], sample_new_levels, (entropy, _LEVEL_STREAM, at)
        )
        draws = draws.replacing({BlockDraws.keys(at).effects: effects})
    draws = with_new_curves(model, draws, sample_new_levels, (entropy, _LEVEL_STREAM, len(model.blocks)))
    draws = with_new_measured_levels(model, draws, np.random.default_rng([entropy, _LEVEL_STREAM]))
    if own := membership_groups(model):
        # A grid of marginal means stands for the population, unless it names known levels.
        is_averaged = members is None or (groups is not None and len(own.levels) > draws[LOTS].shape[1])
        draws = without_lots(draws) if is_averaged else with_new_lots(model, draws, (entropy, _LOT_STREAM))
    lag = (series := correlated_rows(model)) and series.structure
    if is_exact and not incl_autocor and isinstance(lag, Spatial) and lag.spills_over:
        # A grid's predictors hold for the neighbours too. Without their part, mu is no place's mean.
        draws = draws.replacing({_SPILLOVER: lag.multiplier(draws.values)})
    found = Forecast(model, draws, responses, include, sample_new_levels, entropy)
    if not (incl_autocor and correlated_rows(model)):
        return replace(found, model=with_independent_rows(model))
    new = None if newdata is None else found.whole()
    return replace(
        found, conditioner=Conditioner(posterior.model, draws, include, entropy, new, needs_response)
    )


def standing_alone(rows: Forecast, fitted: Model, needs_noise: bool) -> Forecast:
    """Rows of no known series, whose residuals vary as the fitted rows' do: more than one step's."""
    if not (own := correlated_rows(fitted)):
        return rows
    is_latent = isinstance(own, LatentRows)
    is_needed = (averages_latent(fitted) and rows.conditioner is None) if is_latent else needs_noise
    if not is_needed:
        return rows
    ratio = np.sqrt(own.structure.mean_variance(series_of(fitted), rows.draws.values)) * np.ones(rows.n_draws)
    found = {_LATENT_SD: ratio * rows.draws["sderr"]} if is_latent else {_NOISE_RATIO: ratio}
    return replace(rows, draws=rows.draws.replacing(found))


def _needed_sources(model: Model, newdata: Any, responses: Sequence[int], is_exact: bool) -> list[int]:
    """The responses whose models say what these ones' `mi()` predictors are, unless the new rows say it."""
    sources = sources_of(model, responses)
    if newdata is None or not sources:
        return sources
    frame, latent = as_frame(newdata, model.design.recipe.types), model.design.latent
    names = gapped_columns([model.design.recipe.responses[at] for at in sources])
    has_gaps = any(
        read_column(column, x)[1].any() for x in names if (column := find_column(frame, x)) is not None
    )
    is_noisy = any(each.has_noise for each in latent if each.response in sources)
    is_joint = not model.residuals.has_independent_responses
    return sources if has_gaps or ((is_noisy or is_joint) and not is_exact) else []


def choose_responses(model: Model, resp: Names) -> tuple[int, ...]:
    if resp is None:
        return tuple(range(len(model.responses)))
    names = listed(resp)
    if not names:
        raise BrmspyError("resp is empty. Name a response, or leave resp out for all of them.")
    return tuple(dict.fromkeys(model.response_position(str(name)) for name in names))


def entropy_of(seed: Any) -> int:
    if not (seed is None or isinstance(seed, Generator) or is_whole(seed, 0)):
        raise BrmspyError(f"seed must be a whole number, 0 or more, not {seed!r}.")
    return int(np.random.default_rng(seed).integers(2**63))


def _choose_draws(posterior: Estimated, ndraws: Any, draw_ids: Any, entropy: int) -> Draws:
    if ndraws is None and draw_ids is None:
        return posterior.draws
    return select_draws(posterior.draws, draw_positions(posterior, ndraws, draw_ids, entropy))


def draw_positions(posterior: Estimated, ndraws: Any, draw_ids: Any, entropy: int) -> IntArray:
    total = posterior.n_draws
    if draw_ids is not None:
        ids = np.atleast_1d(draw_ids)
        if ndraws is not None:
            raise BrmspyError("Pass ndraws or draw_ids, not both.")
        if ids.dtype.kind not in "iu" or ids.ndim > 1 or not ids.size or ids.min() < 0 or ids.max() >= total:
            raise BrmspyError(f"draw_ids must be positions of draws, whole numbers from 0 to {total - 1}.")
        return ids.astype(np.int64)
    if ndraws is None:
        return np.arange(total)
    if not (is_whole(ndraws, 1) and ndraws <= total):
        raise BrmspyError(f"ndraws must be a whole number from 1 to the fit's {total} draws, not {ndraws!r}.")
    ids = np.random.default_rng([entropy, _DRAW_STREAM]).choice(total, ndraws, replace=False)
    return np.sort(ids)


def _fill_for_others(model: Model, newdata: Any, responses: Sequence[int], are_scored: bool) -> Any:
    """Columns that only the other responses read may be absent or blank: their values are never used."""
    recipe = model.design.recipe
    chosen = [recipe.responses[each] for each in responses]
    needed = set(all_columns(chosen))
    if not are_scored:  # Their own columns may be there only as the others' predictors, as a mediator's is.
        read = (*predictor_columns(chosen), *grouping_columns(chosen), *measurement_columns(chosen))
        own = names_in(*(each.formulas["mu"].responses[0] for each in chosen))
        needed -= set(own).difference(read, response_columns(chosen, observed=False))
    frame = as_frame(newdata, recipe.types)
    keys = {name: match_name(name, frame.columns) for name in recipe.types}
    frame = frame.drop(columns=list({*keys.values()} - {None, *(keys[name] for name in needed)}))
    first = np.zeros(len(frame), dtype=np.int64)
    spare = [name for name in recipe.types if name not in needed and find_column(frame, name) is None]
    return frame.assign(**{name: model.design.data[name].array[first] for name in spare})


_NONE = ("na", "nan", "<na>", "false")
# A block's group, and the predictor and coefficient of one of its columns.
_Column = tuple[str, int, str]


def included_columns(model: Model, re_formula: Any) -> list[BoolArray]:
    """A mask for each block: every column for None, none for NA or `~0`, else the terms that are named.

    A named term is kept in every formula of the model that has it.
    """
    if re_formula is None:
        return [np.ones(len(block.coefs), dtype=bool) for block in model.blocks]
    parts = (pair for bar in _bars(re_formula) for pair in zip(split_bar(bar), (False, True), strict=True))
    chosen = {column for bar, is_specific in parts if bar for column in _named_by(model, bar, is_specific)}
    return [
        np.array([(block.group, *pair) in chosen for pair in zip(block.predictors, block.coefs, strict=True)])
        for block in model.blocks
    ]


def uses_components(model: Model, re_formula: Any) -> bool:
    """In a mixture by group, a level's component is one of its effects."""
    members = membership_groups(model)
    return members is not None and (
        re_formula is None or members.group in [bar.group for bar in _bars(re_formula)]
    )


def _bars(re_formula: Any) -> tuple[Bar, ...]:
    text = str(re_formula).strip()
    if text.lower() in _NONE:
        return ()
    formula = parse_formula(f"~ {text.split('~', 1)[-1]}") if text else None  # R ignores the left side too.
    if formula is None or formula.population.terms or formula.population.offsets:
        raise BrmspyError(
            f're_formula takes group terms, as in "~ (1 | subj)", or "NA" for none, not {text!r}.'
        )
    return formula.groups


def _named_by(model: Model, bar: Bar, is_specific: bool) -> Iterator[_Column]:
    twin, groups = replace(bar, is_twin=True).group, {block.group for block in model.blocks}
    factors = sorted((twin if twin in groups else bar.group).split(":"))
    columns = [
        ((term.group, position, coef), source)
        for position, predictor in enumerate(model.predictors)
        for term in predictor.design.groups
        if sorted(term.group.split(":")) == factors and is_category_specific(predictor.dpar) == is_specific
        for coef, source in zip(term.coefs, term.sources, strict=True)
    ]
    wanted = [[str(part) for part in term if str(part) != "Intercept"] for term in bar.terms.terms]
    for parts in [*wanted, []] if bar.terms.intercept else wanted:
        found = [column for column, source in columns if _is_term(source, parts)]
        if not found:
            formulas = (each for own in model.specification.responses for each in own.formulas.values())
            bars = dict.fromkeys(str(own) for formula in formulas for own in formula.groups)
            raise BrmspyError(
                f"re_formula's {bar} is not part of the model, which has {listing(bars) or 'no group terms'}."
            )
        yield from found


def _is_term(source: ColumnSource, parts: list[str]) -> bool:
    return set(parts) == set(source.variables) or ":".join(parts) in (source.term, source.text)


def bind_rows(
    model: Model,
    newdata: Any,
    include: Sequence[BoolArray],
    allow_new_levels: bool,
    scored: Sequence[int],
    others: Sequence[str] = (),
    is_exact: bool = False,
) -> Model:
    """The model over new rows, which need only the included groups, and responses only if any is `scored`."""
    groups = [block.group for block, mask in zip(model.blocks, include, strict=True) if mask.any()]
    design = model.design.encode(
        newdata,
        response=bool(scored),
        groups=[*groups, *others],
        allow_new_levels=allow_new_levels,
        is_exact=is_exact,
    )
    bound = rebind(model, design)
    for response in (bound.responses[each] for each in scored):
        response.family.check(response.observations, response.label)
    return bound
