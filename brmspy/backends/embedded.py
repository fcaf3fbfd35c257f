"""The embedded engine: stanli, which is Stan's compiler, maths library and sampler in a wheel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from threading import Lock, get_ident

import numpy as np
import stanli

from brmspy.arrays import FloatArray
from brmspy.backends.encoding import locate_variables, to_json
from brmspy.backends.failures import BuildError, start_error
from brmspy.backends.interrupts import supervise
from brmspy.backends.native import LogDensity, NativeRun, constrained_values, log_density_of, random_starts
from brmspy.backends.progress import ProgressBar
from brmspy.backends.protocol import POINT, EngineDraws, Inits, SamplerSettings, StanValues
from brmspy.backends.store import CacheEntry, cache_folder, key_of
from brmspy.backends.warmup import BURN_IN, burn_in, warm_up

_compiling = Lock()


class EmbeddedBackend:
    name = "embedded"

    def __init__(self) -> None:
        self._latest: dict[tuple[str, bytes, int], stanli.Model] = {}
        """For a further run on the same thread: building a model costs as much as a hundred draws."""

    def version(self) -> str:
        return str(stanli.__version__)

    def sample(
        self, code: str, data: StanValues, inits: Inits, settings: SamplerSettings, keep: Sequence[str]
    ) -> EngineDraws:
        key = code, to_json(data), get_ident()
        model = self._latest.get(key) or _bind(*key[:2], settings.seed)
        self._latest = {key: model}
        if isinstance(inits, Sequence):
            starts = _unconstrain(model, inits)
        else:
            starts = random_starts(_compile(code), to_json(data), inits, settings)
        with ProgressBar("Sampling", settings.iterations, settings.progress) as bar:
            chains = _Chains(model, bar)
            if settings.has_short_warmup and settings.warmup == BURN_IN:
                starts, settings = burn_in(chains.advance, starts, settings)
            elif settings.has_short_warmup and settings.warmup:
                with self.log_density(code, data) as density:
                    names = density.names
                    starts, settings = warm_up(chains.advance, density.gradients, names, starts, settings)
            return chains.advance(starts, settings, keep)

    def evaluate(self, code: str, data: StanValues, points: FloatArray) -> FloatArray:
        with self.log_density(code, data) as density:
            return density.values(points)

    @contextmanager
    def log_density(self, code: str, data: StanValues) -> Iterator[LogDensity]:
        """For many evaluations, since reading the data costs as much as thousands of them."""
        with _building(), log_density_of(_compile(code), to_json(data)) as density:
            yield density

    def constrain(
        self, code: str, data: StanValues, points: FloatArray, keep: Sequence[str]
    ) -> dict[str, FloatArray]:
        """The variables in `keep` at rows of unconstrained values, as the draws of one chain."""
        columns, table = constrained_values(_compile(code), to_json(data), points)
        return {name: span.extract(table[None]) for name, span in locate_variables(columns, keep).items()}

    def unconstrain(self, code: str, data: StanValues, draws: Sequence[StanValues]) -> FloatArray:
        """Draws x unconstrained values, as `evaluate` takes them. Each draw names every parameter."""
        return _unconstrain(_bind(code, to_json(data), seed=1), draws)


@dataclass
class _Chains:
    """Runs of one model, which share a progress bar."""

    model: stanli.Model
    bar: ProgressBar
    done: int = 0

    def advance(
        self, starts: FloatArray, settings: SamplerSettings, keep: Sequence[str] = (POINT,)
    ) -> EngineDraws:
        run, bar = NativeRun(self.model, starts, settings), self.bar
        supervise(
            lambda: run.execute(bar.visible), run.stop, lambda: bar.show(self.done + sum(run.iterations))
        )
        self.done += settings.iterations
        spans = locate_variables(run.columns, keep)
        variables = {name: span.extract(run.table) for name, span in spans.items()}
        return EngineDraws(
            variables=variables | ({POINT: run.points} if POINT in keep else {}),
            statistics=dict(
                zip(stanli.SAMPLER_COLUMNS, np.moveaxis(run.statistics, 2, 0).copy(), strict=True)
            ),
            inverse_metric=run.inverse_metric,
        )


def _bind(code: str, data: bytes, seed: int) -> stanli.Model:
    with _building():
        return stanli.Model(mir=_compile(code), data=data.decode(), seed=seed)


def _compile(code: str) -> str:
    with _compiling:  # So that one compile serves every thread.
        return _intermediate_form(code)


@lru_cache(maxsize=128)
def _intermediate_form(code: str) -> str:
    """Making this takes as long as sampling a small model, so it is kept on disk where that is possible."""
    entry = CacheEntry(cache_folder(), key_of(code, stanli.__version__, stanli.build_id()), ".mir")
    with suppress(OSError):
        if path := entry.find():
            return path.read_bytes().decode()
    form = str(stanli.stan_to_mir(code))
    with suppress(OSError):
        entry.write(form.encode())
    return form


@contextmanager
def _building() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise BuildError(f"Stan said: {error}") from None


def _unconstrain(model: stanli.Model, inits: Sequence[StanValues]) -> FloatArray:
    try:
        return np.array([model.unconstrain(to_json(values).decode()) for values in inits])
    except ValueError as error:
        raise start_error(str(error)) from None
