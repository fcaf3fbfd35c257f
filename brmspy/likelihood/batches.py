"""REML fits of many responses on one small design, by Newton's method on all of them at once.

A single fit of a small design spends its time in Python and not in arithmetic; here they share it. Any
response without a clear optimum is left to `LinearProblem.fit`.

The lead factor's columns B are absorbed level by level, in V1 = I + B (I kron Sigma) B'. The other effects
and the coefficients, A, are then eliminated together. With S their covariance given the data, over sigma^2,

    P = V1^-1 - V1^-1 A S A' V1^-1,    W = Z'PZ,    s = Z'Py,    r = y'Py.

Along changes E and F of the effects' covariance, with nu the residual degrees of freedom, the deviance has
the slope tr(WE) - nu s'Es / r, and the curvature -tr(WEWF) + 2 nu s'EWFs / r - nu (s'Es) (s'Fs) / r^2.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement, pairwise

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.likelihood.linear import LinearProblem
from brmspy.likelihood.optimiser import FEW_LEVELS, FIRST_RADIUS, TOLERANCE
from brmspy.likelihood.submodels import Structure, Submodel, identify
from brmspy.solver.crossproducts import Effects

MOST_EFFECTS, MOST_VALUES = 400, 2**22
"""Beyond these, the dense W or the dense design costs more than is saved."""
CHUNK_VALUES = 2**19
SCORING_STEPS, NEWTON_STEPS = 2, 15
LEAST_CURVATURE = 0.1
"""Below this, it is in doubt whether a variance is zero, and the degrees of freedom turn on that."""
LARGEST_SD = 300.0
"""In errors of a level's estimate. Past this, the cross-products lose too many digits."""


@dataclass(frozen=True, eq=False)
class BatchEstimates:
    """Responses are on the first axis."""

    coefficients: FloatArray
    covariance: FloatArray
    shifts: FloatArray
    """Independent one-SE shifts of each `covariance`, as in `Satterthwaite`."""

    def freedom(self, contrasts: FloatArray) -> FloatArray:
        """Responses x contrasts, from responses x contrasts x coefficients."""
        variances = np.sum(contrasts @ self.covariance * contrasts, axis=-1)
        changes = np.sum(contrasts[:, None] @ self.shifts * contrasts[:, None], axis=-1)
        return 2 * variances**2 / np.square(changes).sum(axis=1)


class BatchProblem:
    """Effects are ordered column by column within a factor, and the lead comes first."""

    @classmethod
    def of(cls, problem: LinearProblem, structure: Structure) -> BatchProblem | None:
        """None unless the design is small, identifies every variance, and has levels enough for one peak."""
        submodel = Submodel(problem.columns.effect_triangles, structure)
        shapes = [each.matrix.shape[1:] + (each.n_levels,) for each in problem.columns.effects]
        size = sum(width * levels for width, levels in shapes)
        if (
            not 0 < size <= MOST_EFFECTS
            or size * len(problem.y) > MOST_VALUES
            or not problem.fixed_score.size
        ):
            return None
        if any(levels < FEW_LEVELS * width for width, levels in shapes):
            return None
        cross, to_user = problem.cross.project(submodel.projections), problem.columns.to_user
        if any(each.any() for each in identify(cross, submodel, to_user, problem.n_rows).unknown):
            return None
        return cls(problem, submodel)

    def __init__(self, problem: LinearProblem, submodel: Submodel) -> None:
        self.problem, self.space = problem, submodel.space
        effects = submodel.working_effects(problem.columns.effects)
        order = sorted(
            range(len(effects)), key=lambda at: -effects[at].n_levels * effects[at].matrix.shape[1]
        )
        self.parts = [self.space.factors[at] for at in order]
        self.shapes = [(effects[at].matrix.shape[1], effects[at].n_levels) for at in order]
        ends = np.cumsum([0, *(width * levels for width, levels in self.shapes)]).tolist()
        self.spans, self.n_lead, self.size = [slice(*each) for each in pairwise(ends)], ends[1], ends[-1]
        self.fixed = problem.rows.fixed / problem.columns.total**0.5
        self.columns = np.hstack([*(_indicators(effects[at]) for at in order), self.fixed])
        self.cross = self.columns.T * problem.weights @ self.columns
        self.freedom = problem.n_rows - self.fixed.shape[1]

    def fit(self, responses: FloatArray) -> tuple[IntArray, BatchEstimates]:
        """Of responses x rows: which have a clear optimum, and their estimates."""
        weights, step = self.problem.weights, max(1, CHUNK_VALUES // self.size**2)
        least_squares = responses * weights @ self.fixed
        residuals = responses - least_squares @ self.fixed.T
        scores, squares = residuals * weights @ self.columns, residuals**2 @ weights
        count, width = least_squares.shape
        shapes = (width,), (width, width), (len(self.space.rows) + 1, width, width)
        found = [np.full((count, *shape), np.nan) for shape in shapes]
        for start in range(0, count, step):
            with np.errstate(all="ignore"):
                chunk = slice(start, start + step)
                self._search(scores[chunk], squares[chunk], [each[chunk] for each in found])
        to_user = self.problem.columns.to_user / self.problem.columns.total**0.5
        clear = np.flatnonzero(np.isfinite(found[2]).all(axis=(1, 2, 3)))
        coefficients = (least_squares + found[0])[clear] @ to_user.T
        return clear, BatchEstimates(coefficients, *(to_user @ each[clear] @ to_user.T for each in found[1:]))

    def _search(self, scores: FloatArray, squares: FloatArray, found: list[FloatArray]) -> None:
        """The steps are those of `optimiser.py`: scoring, and then a box along the Hessian's eigenvectors."""
        space, active = self.space, np.arange(len(scores))
        matrix = np.tile(2 * np.eye(space.size), (len(active), 1, 1))
        for _ in range(SCORING_STEPS):
            matrix = _State(self, matrix, scores, squares, least=0.05).scored()
        best, lowest = np.zeros(matrix.shape), np.full(len(active), np.inf)
        move, radius = np.zeros(matrix.shape), np.full(len(active), FIRST_RADIUS)
        for number in range(NEWTON_STEPS):
            state = _State(self, matrix, scores[active], squares[active], least=0.05 * (number == 0))
            is_lower = state.deviance < lowest
            curvatures, vectors = np.linalg.eigh(np.nan_to_num(state.hessian))
            slopes = np.einsum("bi,bij->bj", state.slopes, vectors)
            radius = np.where(is_lower, radius, radius / 3)
            sizes = np.where(
                curvatures * radius[:, None] > abs(slopes), abs(slopes) / curvatures, radius[:, None]
            )
            is_settled = is_lower & (
                np.sum(sizes * (abs(slopes) - curvatures * sizes / 2), axis=1) < TOLERANCE
            )
            is_clear = (
                is_settled & (curvatures[:, 0] > LEAST_CURVATURE) & (state.sds.max(axis=1) < LARGEST_SD)
            )
            if is_clear.any():
                for target, values in zip(
                    found, state.estimates(vectors / curvatures[:, None] ** 0.5), strict=True
                ):
                    target[active[is_clear]] = values[is_clear]
            step = np.zeros(matrix.shape)
            step[:, space.rows, space.columns] = np.einsum("bij,bj->bi", vectors, np.copysign(sizes, -slopes))
            step = state.axes @ (state.units[..., None] * step)
            is_taken = is_lower[:, None, None]
            best, move = np.where(is_taken, state.root, best), np.where(is_taken, step, move / 3)
            goes_on = ~is_settled & np.isfinite(move).all(axis=(1, 2))
            lowest = np.fmin(lowest, state.deviance)
            active, best, move, lowest, radius = (
                each[goes_on] for each in (active, best, move, lowest, radius)
            )
            if not len(active):
                return
            matrix = (best + move) @ (best + move).mT


def _indicators(effects: Effects) -> FloatArray:
    (rows, width), columns = effects.matrix.shape, np.zeros((*effects.matrix.shape, effects.n_levels))
    columns[np.arange(rows), :, effects.index] = effects.matrix
    return columns.reshape(rows, width * effects.n_levels)


class _State:
    """At one relative covariance matrix for each response, with its variances raised to at least `least`."""

    def __init__(
        self, batch: BatchProblem, matrix: FloatArray, scores: FloatArray, squares: FloatArray, least: float
    ) -> None:
        self.batch, count, lead = batch, len(matrix), batch.n_lead
        self.axes, variances = (
            np.tile(np.eye(batch.space.size), (count, 1, 1)),
            matrix.diagonal(0, 1, 2).copy(),
        )
        for part in batch.space.correlated:
            values, vectors = np.linalg.eigh(matrix[:, part, part])
            self.axes[:, part, part], variances[:, part] = vectors[..., ::-1], values[:, ::-1]
        self.sds = np.sqrt(np.maximum(variances, least))
        self.root, self.units = self.axes * self.sds[:, None], np.sqrt(1 + self.sds**2)

        # Level by level, B'V1^-1 = (I - C K) B', with C = B'B and K = L (I + L'CL)^-1 L'.
        (width, levels), root = batch.shapes[0], self.root[:, batch.parts[0], batch.parts[0]]
        own = np.einsum("albl->abl", batch.cross[:lead, :lead].reshape(width, levels, width, levels))
        inverse, log_determinant = _inverted(np.eye(width)[..., None] + _sandwich(root.mT, own[None]))
        absorbed = _sandwich(root, inverse)
        kept = np.eye(width)[..., None] - np.einsum("acl,ncbl->nabl", own, absorbed)
        self._own = np.einsum("nacl,cbl->nabl", kept, own)
        mixed = np.empty((count, lead, len(batch.cross) - lead + 1))  # B'[A y]
        mixed[..., :-1], mixed[..., -1] = batch.cross[:lead, lead:], scores[:, :lead]

        def by_level(matrices: FloatArray) -> FloatArray:
            result = np.empty((count, width, levels, mixed.shape[2]))
            given = mixed.reshape(result.shape).swapaxes(1, 2)
            np.matmul(np.ascontiguousarray(matrices.transpose(0, 3, 1, 2)), given, out=result.swapaxes(1, 2))
            return result.reshape(mixed.shape)

        rest = -(mixed.mT @ by_level(absorbed))  # [A y]'V1^-1 [A y]
        rest[:, :-1, :-1] += batch.cross[lead:, lead:]
        rest[:, :-1, -1] += scores[:, lead:]
        rest[:, -1, -1] += squares

        others, size = batch.size - lead, rest.shape[1] - 1
        scale = np.tile(np.eye(size), (count, 1, 1))
        for part, span, (width_, levels_) in zip(
            batch.parts[1:], batch.spans[1:], batch.shapes[1:], strict=True
        ):
            places = span.start - lead + np.arange(width_ * levels_).reshape(width_, levels_)
            scale[:, places[:, None], places] = self.root[:, part, part, None]
        system = scale.mT @ rest[:, :-1, :-1] @ scale + np.diag(np.arange(size) < others)
        self._covariance = scale @ np.linalg.solve(system, scale.mT)
        self._solution = (self._covariance @ rest[:, :-1, -1:])[..., 0]
        self.squares = rest[:, -1, -1] - np.vecdot(self._solution, rest[:, :-1, -1])
        self.deviance = log_determinant + np.linalg.slogdet(system)[1] + batch.freedom * np.log(self.squares)

        reach = np.concatenate([by_level(kept), rest[:, :others]], axis=1)  # Z'V1^-1 [A y]
        self._reach, self._gain = reach[..., :-1], reach[..., :-1] @ self._covariance
        self._scores = reach[..., -1] - (self._reach @ self._solution[..., None])[..., 0]

    def _by_factor(self, stacked: FloatArray) -> list[FloatArray]:
        """Responses x effects x ..., as responses x columns x (levels ...) for each factor."""
        pairs = zip(self.batch.spans, self.batch.shapes, strict=True)
        return [stacked[:, span].reshape(len(stacked), width, -1) for span, (width, _) in pairs]

    @cached_property
    def _traces(self) -> FloatArray:
        """W's blocks for single levels, summed."""
        batch, traces = self.batch, np.zeros(self.root.shape)
        parts = zip(
            batch.parts, batch.spans, self._by_factor(self._gain), self._by_factor(self._reach), strict=True
        )
        for (part, span, gain, reach), shape in zip(parts, batch.shapes, strict=True):
            if span.start:
                square = self._reach[:, span, span.start - batch.n_lead : span.stop - batch.n_lead]
                own = np.einsum("nalbl->nab", square.reshape(-1, *shape, *shape))
            else:
                own = self._own.sum(axis=-1)
            traces[:, part, part] = own - gain @ reach.mT
        return traces

    @cached_property
    def _score_products(self) -> FloatArray:
        products = np.zeros(self.root.shape)
        for part, scores in zip(self.batch.parts, self._by_factor(self._scores), strict=True):
            products[:, part, part] = scores @ scores.mT
        return products

    @cached_property
    def _gradient(self) -> FloatArray:
        return self._traces - self._score_products * (self.batch.freedom / self.squares)[:, None, None]

    def scored(self) -> FloatArray:
        """The matrix after a scoring step that takes each factor's levels for alike."""
        mask, levels = self.batch.space.mask, np.zeros(self.batch.space.size)
        for part, (_, count) in zip(self.batch.parts, self.batch.shapes, strict=True):
            levels[part] = count
        inverse = np.linalg.inv(self._traces * mask)
        return np.nan_to_num(self.root @ self.root.mT - inverse @ (self._gradient * mask) @ inverse * levels)

    @cached_property
    def _changes(self) -> FloatArray:
        """Responses x coordinates x the matrix E, by which a unit step in the root's triangle moves it."""
        space = self.batch.space
        half = (self.axes * self.units[:, None]).mT[:, space.rows, :, None] * self.root.mT[
            :, space.columns, None
        ]
        return half + half.mT

    def _along(self, matrices: FloatArray) -> FloatArray:
        return np.einsum("niab,nab->ni", self._changes, matrices)

    @property
    def slopes(self) -> FloatArray:
        return self._along(self._gradient)

    @property
    def hessian(self) -> FloatArray:
        batch, space, changes = self.batch, self.batch.space, self._changes
        count, lead, others = len(changes), batch.n_lead, batch.size - batch.n_lead
        negated = self._gain @ self._reach.mT  # -W
        negated[:, :, lead:] -= self._reach[..., :others]
        negated[:, lead:, :lead] -= self._reach[:, :lead, :others].mT
        places = np.arange(lead).reshape(batch.shapes[0])
        negated[:, places[:, None], places] -= self._own

        hessian = np.zeros((count, len(space.rows), len(space.rows)))
        flat = [changes[..., part, part].reshape(count, len(space.rows), -1) for part in batch.parts]
        for f, g in combinations_with_replacement(range(len(flat)), 2):
            (j, _), (k, _) = shapes = batch.shapes[f], batch.shapes[g]
            block = negated[:, batch.spans[f], batch.spans[g]].reshape(count, *shapes[0], *shapes[1])
            block = block.swapaxes(2, 3).reshape(count, j * k, -1)
            products = np.vecdot(block[:, :, None], block[:, None]).reshape(count, j, k, j, k).swapaxes(2, 3)
            traces = flat[f] @ products.reshape(count, j * j, k * k) @ flat[g].mT
            hessian -= traces if f == g else traces + traces.mT

        pairs = zip(batch.parts, self._by_factor(self._scores), strict=True)
        moved = np.concatenate(
            [
                (changes[..., part, part] @ own[:, None]).reshape(*hessian.shape[:2], -1)
                for part, own in pairs
            ],
            axis=2,
        )
        falls, precision = self._along(self._score_products), (batch.freedom / self.squares)[:, None, None]
        hessian -= precision * 2 * (moved @ negated @ moved.mT)
        hessian -= precision**2 / batch.freedom * falls[:, None] * falls[..., None]
        axes = self.axes * self.units[:, None]
        bending = (axes.mT @ self._gradient @ axes)[:, space.rows[:, None], space.rows]
        return hessian + 2 * bending * space.same_column

    def estimates(self, inverse_root: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The fields of `BatchEstimates` in the working columns, given R with R R' the inverse Hessian."""
        batch, fixed = self.batch, slice(self.batch.size - self.batch.n_lead, None)
        relative, variance = self._covariance[:, fixed, fixed], (self.squares / batch.freedom)[:, None, None]
        # Along E, the relative covariance changes by Q'EQ, with Q = Z'V^-1 X (X'V^-1 X)^-1.
        changes = -(self._along(self._score_products) / batch.freedom)[..., None, None] * relative[:, None]
        for part, span, shape in zip(batch.parts, batch.spans, batch.shapes, strict=True):
            gain = self._gain[:, span, fixed].reshape(len(relative), *shape, -1)
            products = gain.mT[:, :, None] @ gain[:, None]
            changes += variance[..., None] * np.einsum(
                "niab,nabpq->nipq", self._changes[..., part, part], products
            )
        shifts = np.einsum("nij,nipq->njpq", inverse_root, changes)
        scaling = (variance * relative / batch.freedom**0.5)[:, None]
        return (
            self._solution[:, fixed],
            variance * relative,
            2**0.5 * np.concatenate([shifts, scaling], axis=1),
        )


def _sandwich(matrices: FloatArray, blocks: FloatArray) -> FloatArray:
    """M X M' for each response's M and each of its levels' X, which are on the last axis."""
    half = matrices @ blocks.reshape(len(blocks), matrices.shape[1], -1)
    return matrices[:, None] @ half.reshape(len(matrices), *blocks.shape[1:])


def _inverted(blocks: FloatArray) -> tuple[FloatArray, FloatArray]:
    """With their summed log determinants. It sweeps, since a call of LAPACK costs more than such a block."""
    log_determinant = np.zeros(len(blocks))
    for k in range(blocks.shape[1]):
        pivot, column = blocks[:, k, k].copy(), blocks[:, k].copy()
        blocks -= column[:, :, None] * (column / pivot[:, None])[:, None]
        blocks[:, k] = blocks[:, :, k] = column / pivot[:, None]
        blocks[:, k, k] = -1 / pivot
        log_determinant += np.log(pivot).sum(axis=1)
    return -blocks, log_determinant
