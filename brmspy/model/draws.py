"""A model's draws, and what follows from them by way of its declarations."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, count, pairwise, takewhile
from operator import itemgetter

import numpy as np

from brmspy.arrays import FloatArray, IntArray, map_arrays
from brmspy.design.encoded import is_category_specific
from brmspy.model.declarations import BlockDraws, declarations
from brmspy.model.mixtures import ordered_predictors
from brmspy.model.model import Model
from brmspy.model.names import is_centred, predictor_tag, scalar_key
from brmspy.model.thresholds import Thresholds
from brmspy.parameters.declarations import Arrays, Correlations, Move, Ordered, Scalars, Simplex
from brmspy.parameters.naming import LPRIOR, Entry, Quantity, R
from brmspy.priors.density import inside
from brmspy.priors.scope import Parameter


@dataclass(frozen=True, eq=False)
class Draws:
    """Draws are on the first axis, chain by chain. Constants are included, repeated in every draw."""

    values: Arrays
    """By the key of each declaration. Intercepts and thresholds are those of the uncentred columns."""
    log_prior: FloatArray
    """brms's `lprior`: every prior but the latent values' own density."""

    @classmethod
    def of(cls, model: Model, values: Arrays) -> Draws:
        return cls(values, log_prior(model, values))

    def __len__(self) -> int:
        return len(self.log_prior)

    def __getitem__(self, key: str) -> FloatArray:
        return self.values[key]

    @cached_property
    def blocks(self) -> tuple[BlockDraws, ...]:
        found = takewhile(lambda position: BlockDraws.keys(position).sds in self.values, count())
        return tuple(BlockDraws.of(self.values, position) for position in found)

    def replacing(self, changed: Arrays) -> Draws:
        return replace(self, values={**self.values, **changed})


def select_draws(draws: Draws, indices: slice | IntArray) -> Draws:
    return map_arrays(itemgetter(indices), draws)


def quantities(model: Model, draws: Draws, effects: bool = True) -> list[Quantity]:
    """Every scalar, in brms's order. `effects=False` leaves out what is latent, such as the group effects."""
    chosen = (each for each in declarations(model) if effects or not each.is_latent)
    found = [quantity for each in chosen for quantity in each.quantities(draws.values)]
    found.append(Entry("lprior", LPRIOR, "lprior").drawn(draws.log_prior))
    nlpars = {(response.name, name) for response in model.responses for name in response.nlpars}

    firsts: dict[str, int] = {}

    def place(at: int) -> tuple[int, bool, bool, int]:
        quantity = found[at]
        leads = quantity.is_intercept and (quantity.resp, quantity.dpar) not in nlpars
        # What cs() gives is declared threshold by threshold, but listed coefficient by coefficient.
        if is_category_specific(quantity.dpar) and quantity.kind != R:
            at = firsts.setdefault(quantity.name.rpartition("[")[0], at)
        return quantity.kind.place, not leads, leads and "[" not in quantity.coef, at

    return [found[at] for at in sorted(range(len(found)), key=place)]


def named_draws(model: Model, draws: Draws, effects: bool = True) -> dict[str, FloatArray]:
    return {quantity.name: quantity.values for quantity in quantities(model, draws, effects)}


def log_prior(model: Model, values: Arrays, with_latent: bool = False) -> FloatArray:
    """One value a draw, with every normalising constant."""
    chosen = (each for each in declarations(model) if with_latent or not each.is_latent)
    total = np.sum(
        [(each.log_prior if with_latent else each.shown_log_prior)(values) for each in chosen], axis=0
    )
    for chain in ordered_predictors(model) if with_latent else ():
        centres = (model.predictors[at].design.centres for at in chain)
        coefficients = (values[f"b_{predictor_tag(model, at)}"] for at in chain)
        intercepts = [b[:, 0] + b @ own for b, own in zip(coefficients, centres, strict=True)]
        total[(np.diff(intercepts, axis=0) < 0).any(axis=0)] = -np.inf
    return total


def stated_parameters(model: Model) -> Iterator[tuple[Entry, Parameter]]:
    """Every scalar that has a density of its own. Intercepts and thresholds are the centred ones."""
    return (pair for each in declarations(model) if isinstance(each, Scalars) for pair in each.stated())


def ascending_runs(model: Model) -> Iterator[Sequence[Parameter]]:
    """The parameters that must ascend, whose priors therefore do not integrate to one."""
    for each in declarations(model):
        if isinstance(each, Ordered):
            ends = accumulate(each.runs or each.shape, initial=0)
            yield from (each.parameters[start:end] for start, end in pairwise(ends))


def covered_sds(model: Model) -> set[str]:
    """The names of the SDs whose prior is an inverse-Wishart, and whose own is a placeholder."""
    matrices = (each for each in declarations(model) if isinstance(each, Correlations))
    return {name for matrix in matrices for each in matrix.sets for name in matrix.covered_sds(each)}


def improper_parameters(model: Model) -> list[str]:
    """The names of the parameters with flat priors."""
    covered = covered_sds(model)
    return [p.name for _, p in stated_parameters(model) if not (p.prior.is_proper or p.name in covered)]


def count_parameters(model: Model) -> int:
    declared = declarations(model)
    pairs = sum(len(own) for each in declared if isinstance(each, Correlations) for own in each.entries)
    return pairs + sum(math.prod(each.shape) for each in declared if not isinstance(each, Correlations))


def parameter_prior_draws(model: Model, rng: np.random.Generator, size: int) -> dict[str, FloatArray]:
    """Under the names of `named_draws`, for each parameter that has a proper prior.

    A centred intercept's prior is that of `Intercept`, so `b_Intercept` is not among them.
    """
    ordered = sorted(
        declarations(model), key=lambda each: (isinstance(each, Simplex), isinstance(each, Correlations))
    )
    return {name: column for each in ordered for name, column in each.prior_draws(rng, size).items()}


def prior_draws(model: Model, rng: np.random.Generator, size: int) -> dict[str, FloatArray]:
    """brms's `prior_*` columns: one for a class that shares one prior, else one for each member."""
    stated = list(stated_parameters(model))
    first = {entry.stem: each.prior for entry, each in reversed(stated)}
    differing = {
        entry.stem
        for entry, each in stated
        if each.has_own_prior or each.prior != first[entry.stem] or not each.prior.is_proper
    }
    matrices = (each for each in declarations(model) if isinstance(each, Correlations))
    sets = [pair for matrix in matrices for pair in zip(matrix.sets, matrix.entries, strict=True)]
    counts = Counter(entries[0].stem for _, entries in sets)
    differing |= {own[0].stem for each, own in sets if counts[own[0].stem] > 1 or each.prior.name != "lkj"}
    entries = [*(entry for entry, _ in stated), *(entry for _, own in sets for entry in own)]
    stems = {entry.name: entry.stem for entry in entries if entry.stem not in differing}
    found: dict[str, FloatArray] = {}
    for name, column in parameter_prior_draws(model, rng, size).items():
        found.setdefault(f"prior_{stems.get(name, name)}", column)
    return found


def to_coordinates(model: Model, draws: Draws) -> FloatArray:
    """Draws x unbounded coordinates. Correlations and simplexes have none."""
    found: list[FloatArray] = []

    def record(values: FloatArray) -> FloatArray:
        found.append(values)
        return values

    _move(model, draws, record)
    return np.hstack(found)


def from_coordinates(model: Model, draws: Draws, points: FloatArray) -> tuple[Draws, FloatArray]:
    """`draws` moved to `points`, and the log Jacobian of the natural parameters there."""
    end = 0

    def supply(values: FloatArray) -> FloatArray:
        nonlocal end
        end += values.shape[1]
        return points[:, end - values.shape[1] : end]

    move = _move(model, draws, supply)
    return draws.replacing(move.new), move.log_jacobian


def _move(model: Model, draws: Draws, exchange: Callable[[FloatArray], FloatArray]) -> Move:
    move = Move(exchange, draws.values, np.zeros(len(draws)))
    for each in declarations(model):
        move.new[each.key] = each.moved(move)
    return move


def first_guess(model: Model) -> dict[str, FloatArray]:
    """One value of each declaration, by key, with intercepts and thresholds at the columns' means."""
    values = {each.key: each.typical() for each in declarations(model)}
    for position, response in enumerate(model.responses):
        family, start = response.family, response.family.start(response.observations)
        for dpar, each in response.scalars.items():
            allowed = inside(start[dpar], each.prior, margin=0.1 * (abs(start[dpar]) or 1))
            values[scalar_key(model, position, dpar)] = np.asarray(allowed)
        if thresholds := Thresholds.of(model, position):
            offset = model.predictors[response.predictors["mu"]].design.offset
            values |= thresholds.first_guess(family, offset.mean())
            for k, each in enumerate(response.deltas):
                guess = values[thresholds.delta_key]
                guess[k] = inside(guess[k], each.prior, margin=0.1 * (abs(guess[k]) or 1))
        for dpar, at in response.predictors.items():
            level = float(family.link(dpar).apply(start[dpar])) if dpar in start else 0.0
            design = model.predictors[at].design
            if is_centred(model.predictors[at]):
                coefficients = (level - design.offset.mean()) * np.eye(1, len(design.coefs))[0]
            elif model.has_thresholds(model.predictors[at]):
                coefficients = np.zeros(len(design.coefs))
            else:
                coefficients = np.linalg.lstsq(design.matrix, level - design.offset)[0].astype(float)
            values[f"b_{predictor_tag(model, at)}"] = coefficients
    return values
