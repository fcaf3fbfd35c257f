"""The embedded engine: stanli, which is Stan's compiler, maths library and sampler in a wheel."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from threading import Lock

import numpy as np
import stanli

from brmspy.arrays import FloatArray
from brmspy.backends.encoding import locate_variables, to_json
from brmspy.backends.failures import SamplingError, start_error
from brmspy.backends.interrupts import supervise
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
        with ProgressBar("Sampling", settings.iterations, settings.progress) as bar:
            supervise([lambda: run.execute(bar.visible)], 1, run.stop, lambda: bar.show(sum(run.iterations)))
        spans = locate_variables(run.columns, keep)
        return EngineDraws(
            variables={name: span.extract(run.table) for name, span in spans.items()},
            statistics=dict(
                zip(stanli.SAMPLER_COLUMNS, np.moveaxis(run.statistics, 2, 0).copy(), strict=True)
            ),
        )

    def evaluate(self, code: str, data: StanValues, points: FloatArray) -> FloatArray:
        model = _bind(code, data, seed=1)
        return np.fmax([_log_density(model, point) for point in points], -np.inf)  # fmax drops NaN.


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


def _log_density(model: stanli.Model, point: FloatArray) -> float:
    try:
        return float(model.log_prob_grad(point)[0])
    except RuntimeError:
        return -np.inf
