"""Likelihood-ratio tests between structures. A family with no likelihood fit uses working responses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import isnan, nan
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from brmspy.arrays import FloatArray, by_member, map_arrays
from brmspy.design import aliased_columns
from brmspy.errors import BrmspyError
from brmspy.likelihood.estimates import Estimates
from brmspy.likelihood.linear import LinearProblem
from brmspy.likelihood.nesting import boundary_p_value
from brmspy.likelihood.problems import Problem, likelihood_problem, unsupported_features
from brmspy.model import (
    Draws,
    GroupBlock,
    Model,
    Predictor,
    bound_terms,
    linear_predictor,
    outcome,
    select_draws,
    take_rows,
)
from brmspy.model.latent import filled
from brmspy.model.residuals import Outcome
from brmspy.model.series import LatentRows
from brmspy.model.thresholds import threshold_columns
from brmspy.parameters.declarations import Scalars
from brmspy.pilot.curves import direct_predictors, formula_slopes
from brmspy.pilot.series import WhitenedProblem
from brmspy.posterior import Posterior
from brmspy.pruning.related import RelatedFit, RelatedProblem
from brmspy.pruning.structure import Structure, group_columns
from brmspy.solver.crossproducts import Effects

NEGLIGIBLE = 1e-3
"""A smaller rise in deviance is the optimiser's error."""
FEW_EFFECTS = 200
"""Up to this many, rival peaks are likelier and further starts are cheap, so every fit tries them."""


class RatioTest(NamedTuple):
    """A test of a smaller structure against a larger one. `p` is NaN if there is no test."""

    chisq: float = nan
    df: float = nan
    p: float = nan

    @property
    def is_missing(self) -> bool:
        return isnan(self.p)

    @property
    def why_missing(self) -> str:
        if self.df == 0:
            return "The design does not identify it, so the data are no evidence of a zero, and it stays."
        return "A likelihood fit did not converge, which is no evidence of a zero, so it stays."

    def __str__(self) -> str:
        return f"chi-square {self.chisq:.2f} on {self.df:.0f} df, p = {self.p:.2g}"


class RatioTests:
    """Fits each structure of one problem once."""

    def __init__(self, problem: Problem | RelatedProblem) -> None:
        self.problem = problem
        self.fits: dict[Structure, Any] = {}

    def compare(self, larger: Structure, smaller: Structure) -> RatioTest:
        large = self.fit(larger, self.fits.get(smaller))
        small = self.fit(smaller, large)
        if small.deviance < large.deviance - NEGLIGIBLE:
            # The larger structure stopped at a lesser peak.
            large = self.fits[larger] = self._search(larger, small)
        df = larger.n_parameters - smaller.n_parameters
        if not (large.converged and small.converged):
            return RatioTest(df=df)
        if (df := _n_identified(large) - _n_identified(small)) <= 0:
            return RatioTest(df=0)
        rise = small.deviance - large.deviance
        rise = rise if rise > NEGLIGIBLE else 0.0
        return RatioTest(rise, df, boundary_p_value(rise, df, larger.n_sds - smaller.n_sds))

    def fit(self, structure: Structure, start: Any = None) -> Any:
        if structure not in self.fits:
            found = self._search(structure, start)
            self.fits[structure] = found if found.converged or not start else self._search(structure, None)
        return self.fits[structure]

    def _search(self, structure: Structure, start: Any) -> Estimates | RelatedFit:
        """REML does not shrink the SDs of few levels, and is valid since the fixed columns never change."""
        if isinstance(self.problem, RelatedProblem):
            return self.problem.fit(structure.blocks, start)
        sizes = (each.n_levels * each.matrix.shape[1] for each in self.problem.columns.effects)
        thorough = start is None or sum(sizes) <= FEW_EFFECTS
        if isinstance(self.problem, LinearProblem):
            return self.problem.fit(structure.blocks, start=start, thorough=thorough, reml=True)
        return self.problem.fit(structure.blocks, start=start, thorough=thorough)


def _n_identified(fit: Estimates | RelatedFit) -> int:
    return fit.n_identified if isinstance(fit, RelatedFit) else fit.identification.n_parameters


class Screen:
    def __init__(
        self, model: Model, problem_of: Callable[[Sequence[GroupBlock]], Problem | RelatedProblem], name: str
    ) -> None:
        self.name = name
        self.as_coded = RatioTests(problem_of(model.blocks))
        centred = tuple(_centred(model, block) for block in model.blocks)
        self.centred = self.as_coded if centred == model.blocks else RatioTests(problem_of(centred))
        """On columns freed of their margins, so that no slope's evidence hangs on an origin."""

    @property
    def n_fitted(self) -> int:
        return len(self.as_coded.fits.keys() | self.centred.fits.keys())


def likelihood_screen(
    model: Model, structure: Structure, precisions: FloatArray | None = None
) -> Screen | None:
    """None if the model has no likelihood fit, or needs its priors to be identified."""
    scalars = model.responses[0].scalars.values()
    is_simple, is_normal = (
        all(block.is_simple for block in model.blocks),
        model.responses[0].family.normal_scale,
    )
    if unsupported_features(model, any_groups=bool(is_simple or is_normal)) or any(
        each.prior.is_constant for each in scalars
    ):
        return None
    name = "restricted likelihood" if is_normal else "Laplace likelihood"

    def problem(blocks: Sequence[GroupBlock]) -> Problem | RelatedProblem:
        found = likelihood_problem(replace(model, blocks=tuple(blocks) if is_simple else ()), precisions)
        return RelatedProblem(found, blocks) if isinstance(found, LinearProblem) and not is_simple else found

    try:
        screen = Screen(model, problem, name)
    except BrmspyError:
        return None
    return screen if screen.centred.fit(structure.uncorrelated()).converged else None


@np.errstate(all="ignore")
def whitened_screen(model: Model) -> Screen | None:
    """With correlated residuals, on the rows as the pilot whitens them; None where that is not exact."""
    if isinstance(model.residuals, LatentRows) or not all(block.is_simple for block in model.blocks):
        return None
    pilot = WhitenedProblem(model)
    if pilot.normal is None or not (pilot.is_linear and all(pilot.is_nested.values())):
        return None
    pilot.settle()
    fixed, y = pilot.normal.design.fixed[0], pilot.normal.y
    fixed = np.delete(fixed, [columns[-1] for columns in aliased_columns(fixed)], axis=1)

    def problem(blocks: Sequence[GroupBlock]) -> LinearProblem:
        effects = [Effects(each.index, pilot.whitened(each.matrix), len(each.levels)) for each in blocks]
        return LinearProblem(fixed, effects, y, np.ones(len(y)))

    return Screen(model, problem, "whitened restricted likelihood")


def working_screen(model: Model, posterior: Posterior) -> Screen:
    """`posterior` is of `model`, or of one with fewer group terms."""
    return Screen(model, working_response(posterior).problem, "working-response likelihood")


def _centred(model: Model, block: GroupBlock) -> GroupBlock:
    """Each uncentred column less its regression on its margins and on the earlier columns of its term."""
    columns, matrix = group_columns(model, block), block.matrix
    for k, (predictor, _, source, _) in enumerate(columns):
        margins = [
            j
            for j, other in enumerate(columns)
            if other.predictor == predictor
            and (
                set(other.source.variables) < set(source.variables)
                or (other.source.term == source.term and j < k)
            )
        ]
        if margins and not source.centred:
            matrix = matrix.copy() if matrix is block.matrix else matrix
            basis = block.matrix[..., margins].reshape(-1, len(margins))
            basis = basis / np.maximum(np.abs(basis).max(axis=0), np.finfo(float).tiny)
            counts = model.row_weights(model.predictors[predictor].response)
            roots = np.ones(model.n_rows) if counts is None else np.sqrt(counts)
            roots = roots.repeat(len(basis) // model.n_rows)  # For each member of mm().
            fitted = basis @ np.linalg.lstsq(basis * roots[:, None], matrix[..., k].ravel() * roots)[0]
            matrix[..., k] -= fitted.reshape(block.index.shape)
    return block if matrix is block.matrix else replace(block, matrix=matrix)


DRAWS = 400
ANCHOR_WEIGHT = 1e7
"""The working residual SD is known to be 1. One row of this weight, with no effects, holds it there."""


@dataclass(frozen=True, eq=False)
class WorkingResponse:
    roots: FloatArray
    """Rows x predictors x predictors: `root.T @ root` is a row's information."""
    y: FloatArray
    """Rows x predictors, multiplied by the roots."""
    fixed: FloatArray

    def problem(self, blocks: Sequence[GroupBlock]) -> LinearProblem | RelatedProblem:
        blocks, is_simple = list(map(self._whitened, blocks)), all(block.is_simple for block in blocks)
        effects = [Effects(each.index, each.matrix, len(each.levels)) for each in blocks if is_simple]
        weights = np.append(np.ones(self.y.size), ANCHOR_WEIGHT)
        rows = LinearProblem(_anchored(self.fixed), effects, np.append(self.y, 1.0), weights)
        return rows if is_simple else RelatedProblem(rows, blocks)

    def _whitened(self, block: GroupBlock) -> GroupBlock:
        index = np.concatenate([np.repeat(block.index, self.y.shape[1], axis=0), 0 * block.index[:1]])
        members = [_anchored(_whiten(self.roots, each, block.predictors)) for _, each in by_member(block)]
        return replace(block, index=index, matrix=np.stack(members, axis=1).reshape(*index.shape, -1))


def working_response(posterior: Posterior) -> WorkingResponse:
    model = filled(posterior.model)
    spaced = np.linspace(0, posterior.n_draws - 1, DRAWS).astype(np.int64)
    scores, information = scores_and_information(model, select_draws(posterior.draws, spaced))
    typical = information.mean(axis=0).diagonal()
    lower = np.linalg.cholesky(information + 1e-9 * np.diag(np.where(typical > 0, typical, 1)))
    y = lower.mT @ _group_effects(posterior)[..., None] + np.linalg.solve(lower, scores[..., None])
    fixed = _whiten(lower.mT, *_population_columns(posterior))
    aliased = [columns[-1] for columns in aliased_columns(fixed)]
    return WorkingResponse(lower.mT, y[..., 0], np.delete(fixed, aliased, axis=1))


def _group_effects(posterior: Posterior) -> FloatArray:
    """Rows x predictors: the posterior mean of what the groups add. The rest acts as an offset."""
    model = posterior.model
    total = np.zeros((model.n_rows, len(model.predictors)))
    for block, draws in zip(model.blocks, posterior.draws.blocks, strict=True):
        parts = sum(matrix * draws.effects.mean(axis=0)[index] for index, matrix in by_member(block))
        total += parts @ np.eye(len(model.predictors))[list(block.predictors)]
    return total


def _population_columns(posterior: Posterior) -> tuple[FloatArray, list[int]]:
    """The directions that stay free, and each one's predictor. Thresholds act as an intercept."""
    model, matrices, owners = posterior.model, [], []
    for position, predictor in enumerate(model.predictors):
        columns = [threshold_columns(model, predictor), predictor.design.matrix]
        for term in bound_terms(model, position):
            if isinstance(term.linear, Scalars):
                columns.append(
                    term.columns({d.key: posterior.draws[d.key].mean(axis=0) for d in term.declared.values()})
                )
        matrices.append(np.hstack(columns))
        owners += [position] * matrices[-1].shape[1]
    return np.hstack(matrices), owners


def _whiten(roots: FloatArray, matrix: FloatArray, predictors: Sequence[int]) -> FloatArray:
    whitened = roots[:, :, list(predictors)] * matrix[:, None, :]
    return whitened.reshape(len(roots) * roots.shape[1], matrix.shape[1])


def _anchored(matrix: FloatArray) -> FloatArray:
    return np.pad(matrix, ((0, 1), (0, 0)))


CHUNK_ROWS = 2500
STEP = 1e-3
"""Of a finite difference, in posterior SDs of the linear predictor."""


def scores_and_information(model: Model, draws: Draws) -> tuple[FloatArray, FloatArray]:
    """Rows x predictors, and rows x predictors x predictors: the score's covariance in simulations."""
    rng = np.random.default_rng(0)
    chunks = [slice(start, start + CHUNK_ROWS) for start in range(0, model.n_rows, CHUNK_ROWS)]
    parts = zip(*(_chunk_moments(model, draws, rows, rng) for rows in chunks), strict=True)
    scores, squares, information = map(np.concatenate, parts)
    # Simulated responses are uncensored; the observed scores tell what share of the information is left.
    is_censored = [
        model.responses[each.response].observations.censoring is not None for each in _direct(model)
    ]
    shares = np.where(is_censored, squares.sum(axis=0) / information.sum(axis=0).diagonal(), 1)
    weights = (model.row_weights(each.response) for each in _direct(model))
    roots = np.sqrt(np.column_stack([np.ones(model.n_rows) if each is None else each for each in weights]))
    scales = roots * np.sqrt(np.minimum(shares, 1))
    scores, information = scores * roots**2, information * scales[:, :, None] * scales[:, None, :]
    if not model.has_curves:
        return scores, information
    slopes = np.concatenate([_mean_slopes(model, draws, rows) for rows in chunks])
    return np.einsum("nd,ndp->np", scores, slopes), slopes.mT @ information @ slopes


def _direct(model: Model) -> list[Predictor]:
    return [model.predictors[position] for position in direct_predictors(model)]


def _mean_slopes(model: Model, draws: Draws, rows: slice) -> FloatArray:
    """Rows x the family's predictors x all: the slopes that make the non-linear formulas linear."""
    model = take_rows(model, np.arange(model.n_rows)[rows])
    eta = np.stack([linear_predictor(model, draws, at) for at in range(len(model.predictors))], axis=1)
    spreads = eta.std(axis=0).mean(axis=1)
    return formula_slopes(model, eta, np.where(spreads > 0, spreads, 1)).mean(axis=0).transpose(2, 0, 1)


def _chunk_moments(
    model: Model, draws: Draws, rows: slice, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The mean score, its mean square and the information, each for rows of unit weight."""
    outcomes = [outcome(model, draws, position, rows) for position in range(len(model.responses))]
    observed = [each._replace(observations=replace(each.observations, weights=None)) for each in outcomes]
    spreads = [observed[p.response].values.predicted[p.dpar].std(axis=0).mean() for p in _direct(model)]
    steps = [STEP * (spread or 1.0) for spread in spreads]
    actual = _scores(model, observed, draws, steps)
    # Counting the observed row keeps a rare event, which no simulation had, from seeming impossible.
    pooled = [actual.mean(axis=0, keepdims=True)]
    # A new time needs a new choice beside it, and a Cox model has none: there the observed rows must do.
    can_simulate = not any({"dec", "bhaz"} & set(each.family.distribution.terms) for each in observed)
    for k, ys in enumerate(model.residuals.simulate(observed, draws.values, rng) if can_simulate else ()):
        simulated = [
            each._replace(
                observations=replace(each.observations, y=y, censoring=None, interval_end=None),
                values=map_arrays(itemgetter(slice(k, k + 1)), each.values),
            )
            for each, y in zip(observed, np.moveaxis(ys, -1, 0), strict=True)
        ]
        pooled.append(_scores(model, simulated, select_draws(draws, slice(k, k + 1)), steps))
    scores = np.concatenate(pooled).transpose(1, 0, 2)
    return pooled[0][0], np.square(actual).mean(axis=0), scores.mT @ scores / len(pooled)


def _scores(model: Model, outcomes: Sequence[Outcome], draws: Draws, steps: Sequence[float]) -> FloatArray:
    """Draws x rows x predictors. Zero where a step leaves the support."""

    def density(response: int, dpar: str, step: float) -> FloatArray:
        own = outcomes[response].values
        moved = replace(own, predicted={**own.predicted, dpar: own.predicted[dpar] + step})
        others = (
            []
            if model.residuals.has_independent_responses
            else [*outcomes[:response], *outcomes[response + 1 :]]
        )
        return model.residuals.log_likelihood(
            [outcomes[response]._replace(values=moved), *others], draws.values
        )

    scores = []
    for each, step in zip(_direct(model), steps, strict=True):
        with np.errstate(invalid="ignore"):
            rise = density(each.response, each.dpar, step) - density(each.response, each.dpar, -step)
        scores.append(np.where(np.isfinite(rise), rise, 0) / (2 * step))
    return np.stack(scores, axis=-1)
