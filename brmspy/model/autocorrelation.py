"""How the residuals `u` of one series can be correlated, each as a map `e = W u` to white noise.

Arrays are draws x series x times, for series with the same `times`. Except in `Spatial`, `W` is triangular:
a row's `e` is its surprise given the earlier rows, and the first rows of a series are a series too.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from brmspy.arrays import FloatArray
from brmspy.design.encoded import SeriesRows
from brmspy.design.labelled import LabelledMatrix
from brmspy.errors import BrmspyError
from brmspy.parameters.declarations import Arrays, Correlations, Declaration, Scalars, cholesky_factors
from brmspy.parameters.naming import AUTOCOR, Entry, ParameterClass
from brmspy.priors.scope import Correlation, Parameter

_NOUNS = {"ar": "autoregressive coefficient(s)", "ma": "moving-average coefficient(s)"}
MEMORY = 500
"""Steps, after which a residual's variance is taken to grow no more."""
MOST_PROBES, RHO_NODES = 300, 17


def entry_of(name: str, class_: str, place: int = 15) -> Entry:
    kind = ParameterClass(class_, place, AUTOCOR, _NOUNS.get(class_, ""))
    return Entry(name, kind, name.replace("__", "(", 1).replace("__", ",") + ")" * ("__" in name), class_)


class Structure(ABC):
    kind: ClassVar[str]
    """Its case in `likelihood/series.stan.j2`."""
    is_sequence: ClassVar[bool] = False
    """Whether its rows must stay in the order of time, with none left out."""
    reads_times: ClassVar[bool] = False
    """Whether `W` depends on more than the number of times."""
    scales_innovations: ClassVar[bool] = False
    """Whether sigma is the SD of each `e`. Otherwise it scales each `u`, and a series is one draw."""

    @abstractmethod
    def declare(self) -> Sequence[Declaration]: ...

    @abstractmethod
    def whiten(self, u: FloatArray, times: FloatArray, draws: Arrays) -> tuple[FloatArray, Any]:
        """`W u`; and one term of `log det W` for each time."""

    @abstractmethod
    def colour(self, e: FloatArray, times: FloatArray, draws: Arrays) -> FloatArray:
        """The reverse."""

    @abstractmethod
    def precision(self, u: FloatArray, times: FloatArray, draws: Arrays) -> tuple[FloatArray, FloatArray]:
        """`W' W u`, and the diagonal of `W' W`."""

    @abstractmethod
    def describe(self) -> str:
        """For a methods section."""

    def mean_variance(self, rows: SeriesRows, draws: Arrays) -> FloatArray:
        """Of `u` over these rows, when nothing is known of the others and `e` has a variance of one."""
        return np.ones(1)

    @property
    def spills_over(self) -> bool:
        """Whether `W` applies to the response itself, so that a row's predictor moves others' means."""
        return False


def lagged(x: FloatArray, coefficients: FloatArray, stride: int = 1) -> FloatArray:
    """`x[t] + sum_k coefficients[k] x[t - k stride]`, for k from 1, with zeros before the start."""
    total = x * np.ones((len(coefficients), 1, 1))
    for k, each in enumerate(coefficients.T[: (x.shape[-1] - 1) // stride], start=1):
        total[..., k * stride :] += each[:, None, None] * x[..., : -k * stride]
    return total


def unlagged(x: FloatArray, coefficients: FloatArray) -> FloatArray:
    """The reverse, in log2(times) passes: 1 / a(B) = a(-B) / b(B^2), and so on for b."""
    order, stride = coefficients.shape[1], 1
    while stride < x.shape[-1] and np.abs(coefficients).max(initial=0) > 1e-17:
        mirrored = coefficients * (-1.0) ** np.arange(1, order + 1)
        x = lagged(x, mirrored, stride)
        padded = np.hstack([np.ones((len(coefficients), 1)), coefficients, 0 * coefficients])
        coefficients, stride = lagged(padded[:, None], mirrored)[:, 0, 2::2], 2 * stride
    return x


def _before(x: FloatArray) -> FloatArray:
    """The sum over earlier times."""
    return x.cumsum(axis=-1) - x


class SharedShock(Structure):
    """Once filtered, the residuals are white noise plus `h s`, for one `s` a series with variance `c`."""

    @abstractmethod
    def filtered(self, u: FloatArray, draws: Arrays) -> FloatArray: ...

    @abstractmethod
    def unfiltered(self, x: FloatArray, draws: Arrays) -> FloatArray: ...

    @abstractmethod
    def shock(self, length: int, draws: Arrays) -> tuple[FloatArray, FloatArray]:
        """`h` and `c`."""

    def weights(self, length: int, draws: Arrays) -> FloatArray:
        """The filter's, by lag."""
        return self.filtered(np.eye(1, length)[None], draws)

    def _gains(self, length: int, draws: Arrays) -> tuple[FloatArray, FloatArray, FloatArray]:
        """`h`; the variance of `s` given the earlier rows; and the SD of each row's surprise."""
        h, c = self.shock(length, draws)
        variance = c / (1 + c * _before(h**2))
        return h, variance, np.sqrt(1 + variance * h**2)

    def whiten(self, u: FloatArray, times: FloatArray, draws: Arrays) -> tuple[FloatArray, Any]:
        x, (h, variance, sd) = self.filtered(u, draws), self._gains(len(times), draws)
        return (x - variance * h * _before(h * x)) / sd, np.log(self.weights(1, draws) / sd)

    def colour(self, e: FloatArray, times: FloatArray, draws: Arrays) -> FloatArray:
        h, variance, sd = self._gains(len(times), draws)
        return self.unfiltered(sd * e + h * _before(variance * h / sd * e), draws)

    def precision(self, u: FloatArray, times: FloatArray, draws: Arrays) -> tuple[FloatArray, FloatArray]:
        x, (h, c) = self.filtered(u, draws), self.shock(len(times), draws)
        share = c / (1 + c * (h**2).sum(axis=-1, keepdims=True))

        def transposed(values: FloatArray) -> FloatArray:
            return self.filtered(values[..., ::-1], draws)[..., ::-1]

        diagonal = (self.weights(len(times), draws) ** 2).cumsum(axis=-1)[..., ::-1]
        pull = transposed(x - share * h * (h * x).sum(axis=-1, keepdims=True))
        return pull, diagonal - share * transposed(h) ** 2


@dataclass(frozen=True, eq=False)
class Arma(SharedShock):
    """`u[t] = sum ar[k] u[t - k] + sum ma[k] e[t - k] + e[t]`, with zeros before a series starts."""

    ar: tuple[Parameter, ...]
    ma: tuple[Parameter, ...]

    kind = "arma"
    is_sequence = scales_innovations = True

    def declare(self) -> Sequence[Declaration]:
        return [
            Scalars(key, _NOUNS[key].replace("(s)", "s"), own, [entry_of(each.name, key) for each in own])
            for key, own in (("ar", self.ar), ("ma", self.ma))
            if own
        ]

    def coefficients(self, draws: Arrays) -> tuple[FloatArray, FloatArray]:
        none = draws["ar" if self.ar else "ma"][:, :0]
        return draws["ar"] if self.ar else none, draws["ma"] if self.ma else none

    def filtered(self, u: FloatArray, draws: Arrays) -> FloatArray:
        ar, ma = self.coefficients(draws)
        return unlagged(lagged(u, -ar), ma)

    def unfiltered(self, x: FloatArray, draws: Arrays) -> FloatArray:
        ar, ma = self.coefficients(draws)
        return unlagged(lagged(x, ma), -ar)

    def shock(self, length: int, draws: Arrays) -> tuple[FloatArray, FloatArray]:
        return np.zeros((1, 1, length)), np.zeros((1, 1, 1))

    def whiten(self, u: FloatArray, times: FloatArray, draws: Arrays) -> tuple[FloatArray, Any]:
        return (self.filtered(u, draws), 0.0) if self.scales_innovations else super().whiten(u, times, draws)

    def mean_variance(self, rows: SeriesRows, draws: Arrays) -> FloatArray:
        lengths = np.bincount(rows.series)
        size = min(lengths.max(), MEMORY)
        # The shock of k steps ago adds its squared weight to each row that has k rows before it.
        reached = np.maximum(lengths[:, None] - np.arange(size), 0).sum(axis=0) / lengths.sum()
        return self.unfiltered(np.eye(1, size)[None], draws)[:, 0] ** 2 @ reached

    def describe(self) -> str:
        orders = ", ".join(str(len(own)) for own in (self.ar, self.ma) if own)
        name = f"{'AR' * bool(self.ar)}{'MA' * bool(self.ma)}({orders})"
        return f"an {name} process" if self.scales_innovations else f"a stationary {name} process"


@dataclass(frozen=True, eq=False)
class StationaryArma(Arma):
    """Of order one, and under way for ever: the shock is what the unseen past adds to the first row."""

    kind = "stationary"
    scales_innovations = False

    def shock(self, length: int, draws: Arrays) -> tuple[FloatArray, FloatArray]:
        ar, ma = (each.sum(axis=1)[:, None, None] for each in self.coefficients(draws))
        return (-ma) ** np.arange(length), (ar + ma) ** 2 / (1 - ar**2)

    def mean_variance(self, rows: SeriesRows, draws: Arrays) -> FloatArray:
        return 1 + self.shock(1, draws)[1].ravel()


@dataclass(frozen=True, eq=False)
class CompoundSymmetry(SharedShock):
    cosy: Parameter

    kind = "cosy"

    def declare(self) -> Sequence[Declaration]:
        return [
            Scalars.single("cosy", "the correlation within a series", self.cosy, entry_of("cosy", "cosy"))
        ]

    def filtered(self, u: FloatArray, draws: Arrays) -> FloatArray:
        return u / np.sqrt(1 - draws["cosy"])[:, None, None]

    def unfiltered(self, x: FloatArray, draws: Arrays) -> FloatArray:
        return x * np.sqrt(1 - draws["cosy"])[:, None, None]

    def shock(self, length: int, draws: Arrays) -> tuple[FloatArray, FloatArray]:
        return np.ones((1, 1, length)), (draws["cosy"] / (1 - draws["cosy"]))[:, None, None]

    def describe(self) -> str:
        return "compound symmetry"


class Dense(Structure):
    """`W` is the inverse of a Cholesky factor of the covariance."""

    reads_times = True

    @abstractmethod
    def factors(self, times: FloatArray, draws: Arrays) -> tuple[FloatArray, FloatArray]:
        """That factor and `W`, for each draw or for all."""

    def whiten(self, u: FloatArray, times: FloatArray, draws: Arrays) -> tuple[FloatArray, Any]:
        inverse = self.factors(times, draws)[1]
        return _applied(inverse, u), np.log(inverse.diagonal(axis1=-2, axis2=-1))[..., None, :]

    def colour(self, e: FloatArray, times: FloatArray, draws: Arrays) -> FloatArray:
        return _applied(self.factors(times, draws)[0], e)

    def precision(self, u: FloatArray, times: FloatArray, draws: Arrays) -> tuple[FloatArray, FloatArray]:
        inverse = self.factors(times, draws)[1]
        diagonal = np.einsum("...ij,...ij->...j", inverse, inverse)[..., None, :]
        return _applied(inverse.mT, _applied(inverse, u)), diagonal


def _applied(matrix: Any, x: FloatArray) -> FloatArray:
    """Along the times. One matrix for all draws is one large product."""
    return x @ matrix.mT if matrix.ndim > 2 else (matrix @ x.reshape(-1, x.shape[-1]).T).T.reshape(x.shape)


@dataclass(frozen=True, eq=False)
class Unstructured(Dense):
    times: tuple[float, ...]
    labels: tuple[str, ...]
    correlation: Correlation

    kind = "unstr"

    def declare(self) -> Sequence[Declaration]:
        pairs = ((self.labels[i], self.labels[j]) for i, j in self.correlation.pairs)
        entries = [entry_of(f"cortime__{first}__{second}", "cortime") for first, second in pairs]
        meaning = "correlations between times"
        return [Correlations("cortime", meaning, [self.correlation], [entries], len(self.times), ())]

    def places(self, times: FloatArray) -> np.ndarray:
        if len(times) > 1 and not np.isin(times, self.times).all():
            raise BrmspyError(
                f"unstr() has correlations only for the times {', '.join(self.labels)}, and the new data "
                "have others. Keep to those, or pass incl_autocor=False to predict each row on its own."
            )
        return np.searchsorted(self.times, times).clip(max=len(self.times) - 1)

    def factors(self, times: FloatArray, draws: Arrays) -> tuple[FloatArray, FloatArray]:
        factor = cholesky_factors(draws["cortime"], self.places(times))
        return factor, np.asarray(np.linalg.inv(factor), float)

    def describe(self) -> str:
        return "an unstructured correlation matrix over the times"


@dataclass(frozen=True, eq=False)
class KnownCovariance(Dense):
    matrix: LabelledMatrix

    kind = "fcor"

    def declare(self) -> Sequence[Declaration]:
        return ()

    @cached_property
    def _recent(self) -> dict[bytes, tuple[FloatArray, FloatArray]]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {"matrix": self.matrix}

    def factors(self, times: FloatArray, draws: Arrays) -> tuple[FloatArray, FloatArray]:
        if np.isnan(times).any():  # A row with no label has the usual variance.
            sd = np.sqrt([[self.matrix.sparse().diagonal().mean()]])
            return sd, 1 / sd
        if (found := self._recent.get(key := times.tobytes())) is None:
            try:
                factor = np.asarray(np.linalg.cholesky(self.matrix.dense(times.astype(np.int64))), float)
            except np.linalg.LinAlgError:
                raise BrmspyError(
                    f"The matrix {self.matrix.name} is not positive definite, so it is no covariance matrix "
                    "of these rows."
                ) from None
            found = factor, solve_triangular(factor, np.eye(len(factor)), lower=True)
            if len(self._recent) > 2:
                self._recent.clear()
            self._recent[key] = found
        return found

    def mean_variance(self, rows: SeriesRows, draws: Arrays) -> FloatArray:
        return np.mean(self.matrix.sparse().diagonal()[rows.time.astype(np.int64)], keepdims=True)

    def describe(self) -> str:
        return f"the known covariance matrix {self.matrix.name}, times the residual variance"


@dataclass(frozen=True, eq=False)
class Spatial(Structure):
    """`W = I - rho M` for spatial weights `M`, on the residuals or, with a lag, on the response."""

    rho: Parameter
    matrix: LabelledMatrix
    eigenvalues: FloatArray
    """Of `M`: their real and their imaginary parts."""

    kind = "sar"
    is_sequence = reads_times = True

    @property
    def spills_over(self) -> bool:
        return self.rho.name == "lagsar"

    def declare(self) -> Sequence[Declaration]:
        name = self.rho.name
        return [Scalars.single(name, "the spatial autocorrelation", self.rho, entry_of(name, name))]

    def _parts(self, times: FloatArray, draws: Arrays) -> tuple[sparse.csr_array, FloatArray]:
        if np.isnan(times).any():
            raise BrmspyError(
                f"sar() predicts only the places of the matrix {self.matrix.name}, and the new data do not "
                "say which they are. Give their labels, or pass incl_autocor=False to ignore neighbours."
            )
        return self.matrix.sparse(), draws[self.rho.name][:, None, None]

    def whiten(self, u: FloatArray, times: FloatArray, draws: Arrays) -> tuple[FloatArray, Any]:
        (weights, rho), (real, imaginary) = self._parts(times, draws), self.eigenvalues
        return u - rho * _applied(weights, u), np.log(np.hypot(1 - rho * real, rho * imaginary))

    def colour(self, e: FloatArray, times: FloatArray, draws: Arrays) -> FloatArray:
        from scipy.sparse.linalg import splu

        (weights, rho), identity = self._parts(times, draws), sparse.eye_array(len(times), format="csc")
        if len(times) <= 150:
            systems = (identity.toarray() - each * weights.toarray() for each in rho.ravel())
            return np.array([np.linalg.solve(a, b.T).T for a, b in zip(systems, e, strict=True)])
        factors = (splu((identity - each * weights).tocsc()) for each in rho.ravel())
        return np.array([a.solve(b.T).T for a, b in zip(factors, e, strict=True)])

    def mean_variance(self, rows: SeriesRows, draws: Arrays) -> FloatArray:
        """A trace, by random signs on a large map. Its inverse root is nearly linear between a few rhos."""
        size, rho = len(self.eigenvalues[0]), draws[self.rho.name]
        if size > MOST_PROBES:
            probes = np.random.default_rng(0).choice([-1.0, 1.0], (1, MOST_PROBES, size))
        else:
            probes = np.sqrt(size) * np.eye(size)[None]
        nodes, places = np.linspace(rho.min(), rho.max(), RHO_NODES), np.arange(size, dtype=float)
        variances = [np.mean(self.colour(probes, places, {self.rho.name: x}) ** 2) for x in nodes[:, None]]
        return np.interp(rho, nodes, np.power(variances, -0.5)) ** -2

    def multiplier(self, draws: Arrays) -> FloatArray:
        """For each draw, the places' mean response if mu is one in all of them."""
        sums, rho = self.matrix.sparse().sum(axis=1), draws[self.rho.name]
        if np.allclose(sums, sums[0]):
            return 1 / (1 - rho * sums[0])
        return self.colour(np.ones((len(rho), 1, len(sums))), np.arange(len(sums), dtype=float), draws).mean(
            axis=(1, 2)
        )

    def precision(self, u: FloatArray, times: FloatArray, draws: Arrays) -> tuple[FloatArray, FloatArray]:
        (weights, rho), e = self._parts(times, draws), self.whiten(u, times, draws)[0]
        diagonal = 1 - 2 * rho * weights.diagonal() + rho**2 * (weights**2).sum(axis=0)
        return e - rho * _applied(weights.T, e), diagonal

    def describe(self) -> str:
        kind = "lag" if self.spills_over else "error"
        return f"a simultaneous autoregressive {kind} model with the spatial weights {self.matrix.name}"
