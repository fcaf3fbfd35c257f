"""The pilot of a model with non-linear formulas, by Gauss-Newton steps: (20).

The family's parameters are the direct inputs of the likelihood. A non-linear parameter moves them along the
slopes `J` of the formulas, so the information `W` on the direct inputs becomes `J' W J` on all.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from brmspy.arrays import FloatArray, IntArray, by_member
from brmspy.model import Model, predictor_value
from brmspy.pilot.covariances import level_covariances
from brmspy.pilot.curvature import Point
from brmspy.pilot.estimate import GeneralEstimator, working_weights
from brmspy.pilot.population import Population
from brmspy.pilot.rows import RowDesign
from brmspy.solver.crossproducts import CrossProducts, MixedDesign
from brmspy.solver.structured import design_of, spread

SLOPE_STEP = 1e-5
"""Of a finite difference of a formula, in units of the parameter's scale."""
SHORT = 0.03
"""Shortens the steps in a formula's value, which may lie just inside what its link allows."""


def direct_predictors(model: Model) -> IntArray:
    return np.flatnonzero([not each.nlpar for each in model.predictors])


def formula_slopes(model: Model, eta: FloatArray, scales: FloatArray) -> FloatArray:
    """`J`, as (..., direct predictors, predictors, rows), from `eta` of (..., predictors, rows)."""
    direct = direct_predictors(model)
    slopes = np.zeros((*eta.shape[:-2], len(direct), *eta.shape[-2:]))
    for place, position in enumerate(direct):
        slopes[..., place, position, :] = 1
        for k in model.inputs_of(position) - {position}:
            step = SLOPE_STEP * (scales[k] + 1e-3 * np.abs(eta[..., k, :]))
            moved = {k: np.stack([eta[..., k, :] + step, eta[..., k, :] - step])}
            up, down = predictor_value(model, position, lambda at: moved.get(at, eta[..., at, :]))  # noqa: B023
            slopes[..., place, k, :] = (up - down) / (2 * step)
    return np.nan_to_num(slopes, copy=False, posinf=0, neginf=0)


def linear_predictors(population: Population, design: RowDesign, values: FloatArray) -> FloatArray:
    """(..., predictors, rows), from population vectors, with no group effects."""
    parts = zip(population.of_predictor, design.fixed, design.offsets, strict=True)
    return np.stack([values[..., span] @ columns.T + offset for span, columns, offset in parts], axis=-2)


def curve_scales(
    model: Model, population: Population, design: RowDesign, values: FloatArray, scales: FloatArray
) -> FloatArray:
    """A non-linear parameter's large move makes one of a direct input, unless its own size is less."""
    precisions = np.array([prior.normal_approximation()[1] for prior in population.priors])
    spread = linear_predictors(population, design, np.where(precisions > 0, precisions, np.inf) ** -0.5)
    eta, scales, direct = (
        linear_predictors(population, design, values),
        scales.copy(),
        direct_predictors(model),
    )
    inner = np.setdiff1d(np.arange(len(eta)), direct)
    sizes = np.sqrt(np.mean(eta**2 + spread**2, axis=1))[inner]
    scales[inner] = np.where(sizes > 0, sizes, 1)
    slopes = formula_slopes(model, eta, scales)[:, inner] / scales[direct, None, None]
    scales[inner] = 1 / np.maximum(1 / scales[inner], np.sqrt(np.mean(slopes**2, axis=2)).max(axis=0))
    return scales


class CurveEstimator(GeneralEstimator):
    most_rounds = 50

    def __init__(
        self, model: Model, population: Population, design: RowDesign, values: FloatArray, scales: FloatArray
    ) -> None:
        super().__init__(
            model, population, design, values, curve_scales(model, population, design, values, scales)
        )
        self.direct = direct_predictors(model)

    def _derivatives(self, inputs: IntArray, crossed: bool) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The score on `inputs`; `W` on the direct ones among them; and `J`."""
        point, units = self.point(), self._units()
        short = direct_units(self.model, units)
        direct = np.r_[self.direct, inputs[len(point.eta) :]]
        central = replace(point, variance=0 * point.variance)
        return (
            self.likelihood.derivatives(point, inputs, short, crossed=False)[0],
            self.likelihood.derivatives(central, direct, short, crossed)[1],
            formula_slopes(self.model, point.eta, self.scales),
        )

    def _units(self) -> FloatArray:
        """Where the noise is fine beside the response's range, so is a parameter's unit."""
        units = super()._units()
        for position in self.direct:
            for k in self.model.inputs_of(position) - {position}:
                units[k] = self.scales[k] * units[position] / self.scales[position]
        return units

    def weighted_response(self) -> tuple[CrossProducts, FloatArray]:
        score, information, self.slopes = self._derivatives(np.arange(len(self.offsets)), crossed=False)
        weights = working_weights(information, score[:, self.direct])
        linearised = np.einsum("dpn,pn->dn", self.slopes, self.eta() - self.offsets)
        response = np.einsum("dpn,dn->pn", self.slopes, weights * linearised) + score.T
        return self._linearised_rows().cross(weights.ravel()), response.ravel()

    def _linearised_rows(self) -> MixedDesign:
        """`J X` and `J Z`, with a copy of the rows for each direct predictor."""
        slopes = np.concatenate(self.slopes, axis=1)
        copies = len(self.direct)
        fixed = [
            np.tile(columns, (copies, 1)) * slopes[p, :, None] for p, columns in enumerate(self.design.fixed)
        ]
        effects = [
            replace(
                rows,
                index=np.concatenate([rows.index] * copies),
                matrix=np.einsum(
                    "n...k,kn->n...k", np.vstack([rows.matrix] * copies), slopes[list(block.predictors)]
                ),
            )
            for block, rows in zip(self.model.blocks, self.design.effects, strict=True)
        ]
        return design_of(np.hstack(fixed), effects)

    def move(
        self, coefficients: FloatArray, effects: list[FloatArray], ridge: FloatArray, mean: FloatArray
    ) -> None:
        """Gauss-Newton lacks the formula's own curvature, so a step that gains may still overshoot."""
        start = self.values[self.linear].copy(), self.effects
        super().move(coefficients, effects, ridge, mean)
        gain = self.gain
        self.step_towards(*start, ridge, mean, lengths=(0.5,))
        self.gain += gain

    def _update_sds(self, cross: CrossProducts) -> None:
        """Parameters that the data see only together vary together, so their formula varies less."""
        cross, _ = self.weighted_response()  # The step changed the slopes, and old ones would make it swing.
        joint = np.zeros((len(self.direct), self.design.size))
        for block, rows, information, covariance in zip(
            self.model.blocks, self.design.effects, cross.level_information, self.covariances, strict=True
        ):
            conditional = spread(rows, level_covariances(information, covariance), squared=True)
            for index, matrix in by_member(rows):
                moves = self.slopes[:, list(block.predictors)] * matrix.T
                joint += np.einsum("dan,nab,dbn->dn", moves, conditional[index], moves)
        super()._update_sds(cross)
        apart = np.einsum("dpn,pn->dn", self.slopes**2, self.variance)
        shares = np.divide(joint, apart, out=np.ones(joint.shape), where=apart > 0)
        for position, share in zip(self.direct, np.clip(shares, 0, 1), strict=True):
            self.variance[list(self.model.inputs_of(position))] *= share

    def point(self) -> Point:
        """A row whose formula has no likelihood nearby is not averaged."""
        point = super().point()
        is_finite = np.isfinite(self.likelihood.at(point, np.zeros((1, self.likelihood.n_inputs)))[0])
        return replace(point, variance=point.variance * is_finite)

    def curvature(self) -> tuple[FloatArray, FloatArray, tuple[FloatArray, ...]]:
        n_inputs, point = self.likelihood.n_inputs, self.point()
        score, information, slopes = self._derivatives(np.arange(n_inputs), crossed=True)
        n_direct, n_predictors = slopes.shape[:2]
        chain = np.zeros((*information.shape[:2], n_inputs))
        chain[:, :n_direct, :n_predictors] = slopes.transpose(2, 0, 1)
        chain[:, n_direct:, n_predictors:] = np.eye(n_inputs - n_predictors)
        level_weights = self._level_weights(replace(point, variance=0 * point.variance))
        return score, chain.mT @ information @ chain, level_weights


def direct_units(model: Model, units: FloatArray) -> FloatArray:
    has_curve = [each.design.curve is not None and not each.nlpar for each in model.predictors]
    return units * np.where(np.pad(has_curve, (0, len(units) - len(has_curve))), SHORT, 1)
