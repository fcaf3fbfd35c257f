"""The embedded engine: stanli, which is Stan's compiler, maths library and sampler in a wheel."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import lru_cache
from threading import Lock

import numpy as np
import stanli

from brmspy.arrays import FloatArray
from brmspy.backends.encoding import locate_variables, to_json
from brmspy.backends.failures import SamplingError, start_error
from brmspy.backends.interrupts import POLL_SECONDS, raise_if_stopped
from brmspy.backends.native import NativeRun
from brmspy.backends.progress import ProgressBar
from brmspy.backends.protocol import EngineDraws, Inits, SamplerSettings, StanValues

_compiling = Lock()


class EmbeddedBackend:
    name = "embedded"

    def version(self) -> str:
        return str(stanli.__version__)

    def sample(
        self, code: str, data: StanValues, inits: Inits, settings: SamplerSettings, keep: Sequence[str]
    ) -> EngineDraws:
        model = _bind(code, data, settings.seed)
        run = NativeRun(model, _unconstrain(model, inits), settings)
        try:
            _supervise(run, settings)
        except RuntimeError as error:
            raise _sampling_error(str(error)) from None
        spans = locate_variables(run.columns, keep)
        return EngineDraws(
            variables={name: span.extract(run.table) for name, span in spans.items()},
            statistics=dict(
                zip(stanli.SAMPLER_COLUMNS, np.moveaxis(run.statistics, 2, 0).copy(), strict=True)
            ),
        )

    def evaluate(self, code: str, data: StanValues, points: FloatArray) -> FloatArray:
        model = _bind(code, data, seed=1)
        densities = np.array([_log_density(model, point) for point in points], dtype=float)
        return np.where(np.isnan(densities), -np.inf, densities)


@lru_cache(maxsize=128)
def _intermediate_form(code: str) -> str:
    return str(stanli.stan_to_mir(code))


def _bind(code: str, data: StanValues, seed: int) -> stanli.Model:
    try:
        with _compiling:  # So that one compile serves every thread.
            form = _intermediate_form(code)
        return stanli.Model(mir=form, data=to_json(data).decode(), seed=seed)
    except RuntimeError as error:
        raise SamplingError(
            f"The embedded engine could not build this model; try backend='cmdstan'. Stan said: {error}"
        ) from None


def _unconstrain(model: stanli.Model, inits: Inits) -> FloatArray | float:
    if not isinstance(inits, Sequence):
        return inits
    try:
        return np.array([model.unconstrain(to_json(values).decode()) for values in inits])
    except ValueError as error:
        raise start_error(str(error)) from None


def _supervise(run: NativeRun, settings: SamplerSettings) -> None:
    total = settings.chains * (settings.warmup + settings.draws)
    with ProgressBar("Sampling", total, settings.progress) as bar, ThreadPoolExecutor(1) as thread:
        try:
            running = thread.submit(run.execute, bar.visible)
            while wait([running], POLL_SECONDS).not_done:
                raise_if_stopped()
                bar.show(sum(run.iterations))
        finally:
            run.stopped = True
    running.result()


def _sampling_error(reason: str) -> SamplingError:
    if "initialization failed" in reason.lower():
        return start_error(reason)
    return SamplingError(
        f"Sampling failed. Check that every parameter has data or a proper prior. Stan said: {reason}"
    )


def _log_density(model: stanli.Model, point: FloatArray) -> float:
    try:
        return float(model.log_prob_grad(point)[0])
    except RuntimeError:
        return -np.inf
