"""stanli's sampler and log density, through its C interface.

`stanli.Model` can only print its progress, and can only be stopped on the main thread. Worse, Stan's
autodiff needs a tape on each thread, and where stanli computes on its caller's thread it makes none:
`log_prob_grad`, and `sample` with one chain or core, crash on all but the thread that imported it.
stanli is pinned to one version, and every private name that we use is in this file.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import orjson
import stanli
from stanli import _dptr, _lib

from brmspy.arrays import FloatArray
from brmspy.backends.failures import sampling_error
from brmspy.backends.progress import REFRESH_ITERATIONS
from brmspy.backends.protocol import SamplerSettings

_construct = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_uint, ctypes.c_void_p)(
    ("bs_model_construct", _lib)
)
_parameter_names = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_void_p, ctypes.c_bool, ctypes.c_bool)(
    ("bs_param_names", _lib)
)
_unconstrained_names = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_void_p)(("bs_param_unc_names", _lib))


START_ATTEMPTS = 100
"""For each chain, as in Stan."""


class LogDensity:
    """Of a program with its data, at rows of unconstrained values. Only for the thread that made it."""

    def __init__(self, model: ctypes.c_void_p) -> None:
        self._model = model

    @property
    def names(self) -> list[str]:
        return str(_unconstrained_names(self._model).decode()).split(",")

    def values(self, points: FloatArray) -> FloatArray:
        """-inf where the density fails."""
        densities = [_log_density(self._model, point) for point in self._checked(points)]
        return np.fmax(densities, -np.inf)  # fmax drops NaN.

    def gradients(self, points: FloatArray) -> FloatArray:
        """NaN where the density fails."""
        return np.array([_gradient(self._model, point) for point in self._checked(points)])

    def _checked(self, points: FloatArray) -> FloatArray:
        if points.shape[1:] != (size := _lib.bs_param_unc_num(self._model),):
            raise ValueError(f"Points of shape {points.shape} do not suit a program of {size} parameters.")
        return np.ascontiguousarray(points, dtype=float)


@contextmanager
def log_density_of(form: str, data: bytes) -> Iterator[LogDensity]:
    with _bridgestan_model(form, data) as model:
        yield LogDensity(model)


def constrained_values(form: str, data: bytes, points: FloatArray) -> tuple[list[str], FloatArray]:
    """The names of the parameters and transformed parameters, and their values; NaN where they fail."""
    with _bridgestan_model(form, data) as model:
        columns = _parameter_names(model, True, False).decode().split(",")
        table = np.empty((len(points), len(columns)))
        for point, row in zip(np.ascontiguousarray(points, dtype=float), table, strict=True):
            if _lib.bs_param_constrain(model, True, False, _dptr(point), _dptr(row), None, None):
                row[:] = np.nan
    return columns, table


def random_starts(form: str, data: bytes, radius: float, settings: SamplerSettings) -> FloatArray:
    """Stan's rule: for each chain, the first uniform point that has a finite density and gradient.

    stanli would apply it to a decoy chain as well, which would then sample in full.
    """
    rng = np.random.default_rng(settings.seed)
    with _bridgestan_model(form, data) as model:
        size = _lib.bs_param_unc_num(model)
        return np.array(
            [
                _first_usable(model, (rng.uniform(-radius, radius, size) for _ in range(START_ATTEMPTS)))
                for _ in range(settings.chains)
            ]
        )


def _first_usable(model: ctypes.c_void_p, points: Iterable[FloatArray]) -> FloatArray:
    """The last point if none will do, so that the sampler says what is wrong with it."""
    for point in points:
        if np.isfinite(_gradient(model, point)).all():
            break
    return point


@contextmanager
def _bridgestan_model(form: str, data: bytes) -> Iterator[ctypes.c_void_p]:
    """The BridgeStan interface does make a tape."""
    manifest = orjson.dumps({"build_id": stanli.build_id(), "mir": form, "name": "model"})
    members = filter(None, (b'"__stanli":' + manifest, data[1:-1]))
    message = ctypes.c_char_p()
    model = ctypes.c_void_p(_construct(b"{%b}" % b",".join(members), 1, ctypes.byref(message)))
    if not model:
        reason = (message.value or b"").decode(errors="replace")
        _lib.bs_free_error_msg(message)
        raise RuntimeError(reason)
    try:
        yield model
    finally:
        _lib.bs_model_destruct(model)


def _log_density(model: ctypes.c_void_p, point: FloatArray) -> float:
    density = ctypes.c_double()
    failed = _lib.bs_log_density(model, True, True, _dptr(point), ctypes.byref(density), None)
    return np.nan if failed else density.value


def _gradient(model: ctypes.c_void_p, point: FloatArray) -> FloatArray:
    density, gradient = ctypes.c_double(), np.empty_like(point)
    failed = _lib.bs_log_density_gradient(
        model, True, True, _dptr(point), ctypes.byref(density), _dptr(gradient), None
    )
    return np.full_like(point, np.nan) if failed or not np.isfinite(density.value) else gradient


def column_names(model: stanli.Model) -> list[str]:
    """The columns of a draw, named as `z.2.1`."""
    count, name = _lib.stanli_wa_n_columns(model._m), _lib.stanli_wa_column_name
    if count <= 0:
        count, name = _lib.stanli_n_constrained(model._m), _lib.stanli_constrained_name
    return [name(model._m, position).decode() for position in range(count)]


class NativeRun:
    """One run of every chain. Any thread may read `iterations`, or call `stop`."""

    def __init__(self, model: stanli.Model, start: FloatArray, settings: SamplerSettings) -> None:
        self._model, self._start, self._settings = model, start, settings
        self.columns = column_names(model)
        # The last chain's decoy needs room too.
        size = (settings.chains + 1, -(-settings.draws // settings.thin))
        self._table = np.empty((*size, len(self.columns)))
        self._statistics = np.empty((*size, len(stanli.SAMPLER_COLUMNS)))
        self._points = np.empty((*size, model.n_unconstrained))
        self.table, self.statistics, self.points = self._table[:-1], self._statistics[:-1], self._points[:-1]
        self._metrics = np.ones((settings.chains + 1, model.n_unconstrained))
        self.inverse_metric = self._metrics[:-1]
        self.iterations = [0] * settings.chains
        self._stopped = False

    def execute(self, count_iterations: bool) -> None:
        """Fill `table` and `statistics`. Not for the main thread, where a callback would swallow Ctrl-C."""
        refresh = REFRESH_ITERATIONS if count_iterations else 0
        chains, cores = self._settings.chains, self._settings.cores
        if min(chains, cores) > 1:
            if failure := self._call(0, chains, self._start, refresh):
                raise sampling_error(failure)
        else:
            for chain in range(chains):
                self._run_with_decoy(chain, refresh)

    def _run_with_decoy(self, chain: int, refresh: int) -> None:
        """A second chain makes stanli start threads of its own, with tapes. From NaN, it ends at once."""
        start = np.stack([self._start[chain], np.full_like(self._start[chain], np.nan)])
        failure = "" if self._stopped else self._call(chain, 2, start, refresh)
        if failure and not failure.startswith(f"chain {chain + 2}:"):
            raise sampling_error(failure)

    def _call(self, first: int, chains: int, start: FloatArray, refresh: int) -> str:
        """The first failure among these chains, if any."""
        options = _options(first, chains, start, self._settings)
        metric = stanli._MetricOpts()
        _lib.stanli_metric_opts_init(ctypes.byref(metric))
        metric.adapt_engaged = self._settings.warmup > 0
        metric.adapted_inv_metric = _dptr(self._metrics[first:])
        metric.step_size = self._settings.step_size or metric.step_size
        if (given := np.tile(self._settings.inverse_metric, (chains, 1))).size:
            metric.inv_metric = _dptr(given)
        message = ctypes.create_string_buffer(4096)
        failed = _lib.stanli_sample_multi_metric(
            self._model._m,
            ctypes.byref(options),
            ctypes.byref(metric),
            refresh,
            _dptr(self._points[first:]),
            _dptr(self._statistics[first:]),
            _dptr(self._table[first:]),
            stanli._SampleProgressCallback(self._count),
            None,
            stanli._SamplePollCallback(lambda _: self._stopped),
            None,
            ctypes.byref(ctypes.c_int()),
            (stanli._SampleReport * chains)(),
            message,
            len(message),
        )
        return (message.value.decode(errors="replace") or "nothing") if failed else ""

    def stop(self) -> None:
        self._stopped = True

    def _count(self, chain: int, iteration: int, *_: object) -> None:
        if chain <= len(self.iterations):
            self.iterations[chain - 1] = iteration


def _options(first: int, chains: int, start: FloatArray, settings: SamplerSettings) -> ctypes.Structure:
    options = stanli._SampleOpts()
    _lib.stanli_sample_opts_init(ctypes.byref(options))
    options.seed, options.chain_id, options.chains = settings.seed, first + 1, chains
    options.warmup, options.samples, options.thin = settings.warmup, settings.draws, settings.thin
    options.delta, options.max_depth = settings.adapt_delta, settings.max_treedepth
    options.num_threads = max(2, settings.cores)
    options.inits = _dptr(start)
    return options
