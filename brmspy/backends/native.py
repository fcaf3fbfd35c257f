"""stanli's sampler, through its C interface.

`stanli.Model.sample` can only print its progress, and can only be stopped on the main thread. The call
beneath it takes callbacks for both. stanli is pinned to one version, and every private name that we use
is in this file.
"""

from __future__ import annotations

import ctypes

import numpy as np
import stanli
from stanli import _dptr, _lib

from brmspy.arrays import FloatArray
from brmspy.backends.failures import sampling_error
from brmspy.backends.progress import REFRESH_ITERATIONS
from brmspy.backends.protocol import SamplerSettings


def column_names(model: stanli.Model) -> list[str]:
    """The columns of a draw, named as `z.2.1`."""
    count, name = _lib.stanli_wa_n_columns(model._m), _lib.stanli_wa_column_name
    if count <= 0:
        count, name = _lib.stanli_n_constrained(model._m), _lib.stanli_constrained_name
    return [name(model._m, position).decode() for position in range(count)]


class NativeRun:
    """One run of every chain. Any thread may read `iterations`, or call `stop`."""

    def __init__(self, model: stanli.Model, start: FloatArray | float, settings: SamplerSettings) -> None:
        self._model, self._start = model, start
        self._options = _options(start, settings)
        self.columns = column_names(model)
        size = (settings.chains, _lib.stanli_n_stored_draws(ctypes.byref(self._options)))
        self.table = np.empty((*size, len(self.columns)))
        self.statistics = np.empty((*size, len(stanli.SAMPLER_COLUMNS)))
        self.iterations = [0] * settings.chains
        self._stopped = False

    def execute(self, count_iterations: bool) -> None:
        """Fill `table` and `statistics`. Not for the main thread, where a callback would swallow Ctrl-C."""
        metric = stanli._MetricOpts()
        _lib.stanli_metric_opts_init(ctypes.byref(metric))
        metric.adapt_engaged = self._options.warmup > 0
        unconstrained = np.empty((*self.table.shape[:2], self._model.n_unconstrained))
        message = ctypes.create_string_buffer(4096)
        failed = _lib.stanli_sample_multi_metric(
            self._model._m,
            ctypes.byref(self._options),
            ctypes.byref(metric),
            REFRESH_ITERATIONS if count_iterations else 0,
            _dptr(unconstrained),
            _dptr(self.statistics),
            _dptr(self.table),
            stanli._SampleProgressCallback(self._count),
            None,
            stanli._SamplePollCallback(lambda _: self._stopped),
            None,
            ctypes.byref(ctypes.c_int()),
            (stanli._SampleReport * len(self.iterations))(),
            message,
            len(message),
        )
        if failed:
            raise sampling_error(message.value.decode(errors="replace"))

    def stop(self) -> None:
        self._stopped = True

    def _count(self, chain: int, iteration: int, *_: object) -> None:
        self.iterations[chain - 1] = iteration


def _options(start: FloatArray | float, settings: SamplerSettings) -> ctypes.Structure:
    options = stanli._SampleOpts()
    _lib.stanli_sample_opts_init(ctypes.byref(options))
    options.seed, options.chains = settings.seed, settings.chains
    options.warmup, options.samples, options.thin = settings.warmup, settings.draws, settings.thin
    options.delta, options.max_depth = settings.adapt_delta, settings.max_treedepth
    options.num_threads = min(settings.cores, settings.chains)
    if isinstance(start, np.ndarray):
        options.inits = _dptr(start)
    else:
        options.init_radius = start
    return options
