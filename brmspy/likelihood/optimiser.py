"""Minimise a deviance by trust-region steps on quadratic models of it, from one start or several."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.likelihood.covariance import Covariance, CovarianceSpace, Evaluation, State
from brmspy.solver.crossproducts import EffectLayout

FLAT = 1e-3
"""A curvature below this is none: one informative level gives about one."""


@dataclass(frozen=True, eq=False)
class Secant:
    """A past step and the change in gradient over it, free of any point's axes."""

    matrices: FloatArray
    coefficients: FloatArray

    @classmethod
    def between(cls, old: Evaluation, new: Evaluation) -> Secant:
        matrices = [new.point.matrix - old.point.matrix, _unrotated(new) - _unrotated(old)]
        steps = new.point.coefficients - old.point.coefficients
        return cls(
            np.array(matrices), np.array([steps, new.gradient.coefficients - old.gradient.coefficients])
        )


class Quadratic:
    """The trust region is a box along the Hessian's eigenvectors, where the best step has a closed form."""

    def __init__(self, state: Evaluation, hessian: FloatArray) -> None:
        point, units = state.point, _units(state)
        self._curvatures, vectors = np.linalg.eigh(hessian)
        self._slopes = (_slopes(state, point, np.diag(point.sds)) * units) @ vectors
        self._directions = units[:, None] * vectors
        self.length = 0.0
        """That of the latest step."""

    def step(self, radius: float) -> tuple[FloatArray, float]:
        """The best step within `radius`, and the fall in deviance that it promises."""
        sizes = np.full(len(self._slopes), radius)
        slopes = abs(self._slopes)
        np.divide(slopes, self._curvatures, out=sizes, where=self._curvatures * radius > slopes)
        falls = sizes * (slopes - self._curvatures * sizes / 2)
        sizes[(falls < 1e-9) & (sizes > 1e-3)] = 0  # Do not wander along a flat ridge.
        self.length = float(sizes.max(initial=0))
        return self._directions @ np.copysign(sizes, -self._slopes), float(falls @ (sizes > 0))


def approximate_hessian(state: Evaluation, secants: Sequence[Secant]) -> FloatArray:
    """In steps of `_units`, as every Hessian here is."""
    point, space, units = state.point, state.point.space, _units(state)
    chain = np.concatenate([point.sds[space.columns], np.ones(len(point.coefficients))])
    hessian = _corrected(state.information, point, secants) * chain * chain[:, None]
    bending = 2 * state.gradient.covariance[space.rows[:, None], space.rows] * space.same_column
    hessian[: len(bending), : len(bending)] += bending
    return hessian * units * units[:, None]


def exact_hessian(state: Evaluation) -> FloatArray:
    """It costs a gradient for each coordinate that is not held at zero."""
    hessian, free = approximate_hessian(state, ()), _free(state.point)
    hessian[np.ix_(free, free)] = differences(state, lambda _: np.empty(0), central=False)[0]
    return hessian


def differences(
    state: State, measure: Callable[[State], FloatArray], central: bool
) -> tuple[FloatArray, FloatArray]:
    """The Hessian and the derivatives of `measure`, by differences. Zero variances stay zero.

    The coefficients' coordinates come last, in their own units.
    """
    point, units, free = state.point, _units(state), _free(state.point)
    rounding = 1e-16 * point.sds.max(initial=0) ** 2
    step = max(1e-4, rounding ** (1 / 3)) if central else max(1e-6, rounding**0.5)

    def values(move: FloatArray) -> FloatArray:
        moved = state.at(point.moved(move)) if move.any() else state
        return np.append((_slopes(moved, point, point.root_after(move)) * units)[free], measure(moved))

    centre = values(0 * units)
    moves = step * np.diag(units)[free]
    rows = [(values(move) - values(-move)) / 2 if central else values(move) - centre for move in moves]
    hessian, jacobian = np.split(np.reshape(rows, (len(free), len(centre))) / step, [len(free)], axis=1)
    return (hessian + hessian.T) / 2, jacobian


def inverse_root(hessian: FloatArray) -> FloatArray:
    """R such that R'R is the inverse, over the directions that the data identify."""
    values, vectors = np.linalg.eigh(hessian)
    return (vectors[:, values > FLAT] / np.sqrt(values[values > FLAT])).T


def flat_directions(hessian: FloatArray) -> FloatArray:
    values, vectors = np.linalg.eigh(hessian)
    return vectors[:, values <= FLAT].T


def _free(point: Covariance) -> IntArray:
    return np.flatnonzero(np.append(point.sds[point.space.columns], np.ones(len(point.coefficients))))


def _unrotated(state: Evaluation) -> FloatArray:
    return state.point.axes @ state.gradient.covariance @ state.point.axes.T


def _slopes(state: Evaluation, origin: Covariance, root: FloatArray) -> FloatArray:
    """The gradient at `state` in the coordinates of `origin`, along whose axes its matrix has this root."""
    matrix = state.gradient.covariance
    if state.point is not origin:
        turn = origin.axes.T @ state.point.axes
        matrix = turn @ matrix @ turn.T
    return np.concatenate(
        [2 * (matrix @ root)[origin.space.rows, origin.space.columns], state.gradient.coefficients]
    )


def _units(state: Evaluation) -> FloatArray:
    """A large step in each coordinate: the SD of a level's estimate, and one on the link scale."""
    spreads = np.maximum(state.gradient.precision.diagonal(), 1e-16) ** -0.5
    return np.concatenate([spreads[state.point.space.rows], np.ones(len(state.point.coefficients))])


def _corrected(information: FloatArray, point: Covariance, secants: Sequence[Secant]) -> FloatArray:
    """The least changes to the information, in its own metric, that agree with each recent step.

    Unlike BFGS's, they can show the negative curvature that factors with few levels have.
    """
    if not secants:
        return information
    space = point.space
    entries = (point.axes.T @ np.array([secant.matrices for secant in secants]) @ point.axes)[
        ..., space.rows, space.columns
    ]
    entries[:, 0, space.on_diagonal] /= 2
    entries[:, 1] *= 2
    hessian = information
    for step, change in np.concatenate([entries, [secant.coefficients for secant in secants]], axis=2):
        along = information @ step
        if (length := along @ step) > 0:
            miss = change - hessian @ step
            update = (miss - (miss @ step) / (2 * length) * along)[:, None] * (along / length)
            hessian = hessian + update + update.T
    return hessian


TOLERANCE = 1e-7
"""The search stops when a step promises a smaller fall in deviance than this."""
NEGLIGIBLE = 1e-3
"""A fall in deviance that no user would miss."""
CHEAP_STEPS, EXACT_STEPS = 20, 80
FIRST_RADIUS, LARGEST_RADIUS = 0.7, 3.0
LARGEST_SD = 1e7
"""Past this, in errors of a level's estimate, rounding swamps the derivatives."""
SECANTS = 5
NEARBY = 1.0
"""A step that lowers the deviance by more than this is too long to tell the curvature at its end."""


@dataclass(frozen=True, eq=False)
class Optimum(Generic[State]):
    state: State
    converged: bool


def approach(state: State) -> State:
    """Get near an optimum by scoring steps, which for one balanced factor go straight to it from afar."""
    for _ in range(20):
        point, gradient = state.point, state.gradient
        precision = gradient.precision * point.space.mask + 1e-15 * np.eye(point.space.size)
        half = np.linalg.solve(precision, gradient.covariance * point.space.mask / gradient.levels)
        change = point.axes @ np.linalg.solve(precision, half.T) @ point.axes.T
        trial = attempt(state, point.space.from_matrix(point.matrix - change, point.coefficients, least=0.05))
        if trial is None or not trial.deviance < state.deviance:
            break
        state, fall = trial, state.deviance - trial.deviance
        if fall < 10:
            break
    return state


def descend(state: State, known: Optimum[State] | None = None) -> Optimum[State]:
    """Go down to a local optimum; or to `known`, as soon as it is plain that the path ends there.

    The approximate Hessian nearly always serves. Where it is slow or misleads, the exact one takes over.
    """
    secants: deque[Secant] = deque(maxlen=SECANTS)
    radius, is_stuck, n_cheap = FIRST_RADIUS, False, CHEAP_STEPS + len(state.point.space.rows)
    for count in range(n_cheap + EXACT_STEPS):
        is_exact = count >= n_cheap or is_stuck
        try:
            model = Quadratic(
                state, exact_hessian(state) if is_exact else approximate_hessian(state, secants)
            )
        except np.linalg.LinAlgError:
            break
        trial, radius = _improve(state, model, radius)
        if trial is None:
            is_settled = model.step(max(radius, 0.01))[1] < NEGLIGIBLE
            if is_settled or is_exact:
                is_computable = bool(state.point.sds.max(initial=0) < LARGEST_SD)
                return Optimum(_finish(state, model.step(radius)[0]), is_settled and is_computable)
            radius, is_stuck = FIRST_RADIUS, True
            continue
        if known and _is_near(trial, known.state):
            return known
        if state.deviance - trial.deviance < NEARBY:
            secants.append(Secant.between(state, trial))
        else:
            secants.clear()
        state = trial
    return Optimum(state, False)


def _improve(state: State, model: Quadratic, radius: float) -> tuple[State | None, float]:
    """A lower point, unless no step promises enough; and the next radius."""
    while True:
        step, promise = model.step(radius)
        if not promise >= TOLERANCE:
            return None, radius
        trial = attempt(state, state.point.moved(step))
        fall = -np.inf if trial is None else state.deviance - trial.deviance
        if not fall > 0.25 * promise:
            radius = model.length / 3
        elif fall > 0.6 * promise:
            radius = min(max(radius, 2 * model.length), LARGEST_RADIUS)
        if fall > 0:
            return trial, radius


def attempt(state: State, point: Covariance) -> State | None:
    try:
        return state.at(point)
    except np.linalg.LinAlgError:
        return None


def _is_near(state: Evaluation, known: Evaluation) -> bool:
    if not 0 <= state.deviance - known.deviance < 0.5:
        return False
    point = state.point
    gap = state.gradient.precision @ point.axes.T @ (known.point.matrix - point.matrix) @ point.axes
    return bool(np.sum(gap * gap.T * state.gradient.levels) < 0.5)


def _finish(state: State, step: FloatArray) -> State:
    """Take the last step, and set to zero each variance that is heading there or that the data ignore."""
    point, space = state.point, state.point.space
    variances, slopes = point.sds**2, state.gradient.covariance.diagonal()
    curvatures = state.information.diagonal()[space.on_diagonal] / 4
    vanishing = (slopes > variances * curvatures) | (variances**2 * curvatures < 1e-13)
    root = point.root_after(step) * ~vanishing
    final = attempt(state, space.from_root(point.axes @ root, point.coefficients + step[len(space.rows) :]))
    return final if final is not None and final.deviance < state.deviance + NEGLIGIBLE / 10 else state


CHEAP = 1500
"""Up to this many effects, further starts cost little."""
FEW_LEVELS = 5
"""With fewer levels than this for each column, a factor's likelihood is far from quadratic."""


def minimise(
    evaluate: Callable[[Covariance], State],
    layout: EffectLayout,
    space: CovarianceSpace,
    matrix: FloatArray | None,
    coefficients: FloatArray,
    thorough: bool,
) -> Optimum[State]:
    """Search from a given covariance `matrix`, or from scratch."""
    state = evaluate(space.from_matrix(2 * np.eye(space.size) if matrix is None else matrix, coefficients))
    if not space.size and not len(coefficients):
        return Optimum(state, True)
    best = descend(approach(state) if matrix is None else state)
    if not (thorough and space.size):
        return best
    for other in _further_starts(layout, best.state.point):
        if start := attempt(best.state, space.from_matrix(other, best.state.point.coefficients)):
            found = descend(start, known=best if best.converged else None)
            margin = NEGLIGIBLE / 100 if best.converged else -NEGLIGIBLE
            if found.converged and found.state.deviance < best.state.deviance - margin:
                best = found
        if not best.converged:
            break
    return best


def _further_starts(layout: EffectLayout, found: Covariance) -> Iterator[FloatArray]:
    """Rival peaks differ in which variances are zero, so start high, at zero and, in small data, anywhere."""
    size, is_singular = found.space.size, not found.sds.all()
    if is_singular or layout.size <= CHEAP:
        yield 30 * np.eye(size)
    if layout.size > CHEAP:
        return
    if found.sds.any():
        yield np.zeros((size, size))
    has_few_levels = any(levels < FEW_LEVELS * width for levels, width in layout.shapes)
    if is_singular and has_few_levels and size > 1 and layout.size <= CHEAP / 10:
        rng = np.random.default_rng(0)
        for _ in range(4):
            root = rng.normal(size=(size, size)) * rng.lognormal(0, 2, size=(size, 1))
            yield root @ root.T
