"""The CmdStan engine: one process a chain, in a scratch folder."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import ceil
from pathlib import Path

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.backends.cmdstan.cache import executable_for
from brmspy.backends.cmdstan.installation import OTHER_ENGINE, Installation
from brmspy.backends.cmdstan.output import join_chains, read_chain, read_densities
from brmspy.backends.cmdstan.processes import Processes
from brmspy.backends.cmdstan.scratch import scratch_folder
from brmspy.backends.encoding import to_json
from brmspy.backends.failures import SamplingError, sampling_error
from brmspy.backends.interrupts import supervise
from brmspy.backends.progress import REFRESH_ITERATIONS, ProgressBar
from brmspy.backends.protocol import EngineDraws, Inits, SamplerSettings, StanValues

SIGNIFICANT_DIGITS = 15
"""CmdStan's own 8 would lose a posterior that is narrow beside its mean. More than 15 are slow to parse."""


class CmdStanBackend:
    name = "cmdstan"

    def __init__(self, installation: Installation) -> None:
        self.installation = installation

    def version(self) -> str:
        return self.installation.version

    def sample(
        self, code: str, data: StanValues, inits: Inits, settings: SamplerSettings, keep: Sequence[str]
    ) -> EngineDraws:
        with (
            self._workspace(code, data) as (processes, folder),
            ProgressBar("Sampling", settings.iterations, settings.progress) as bar,
        ):
            run = partial(_run_chain, processes, folder, inits, settings, keep)
            chains = [partial(run, chain) for chain in range(1, settings.chains + 1)]
            results = supervise(
                chains, settings.cores, processes.stop, lambda: bar.show(processes.iterations())
            )
        return join_chains(results)

    def evaluate(self, code: str, data: StanValues, points: FloatArray) -> FloatArray:
        with self._workspace(code, data) as (processes, folder):
            (densities,) = supervise([partial(_evaluate, processes, folder, points)], 1, processes.stop)
        return np.fmax(densities, -np.inf)

    @contextmanager
    def _workspace(self, code: str, data: StanValues) -> Iterator[tuple[Processes, Path]]:
        try:
            executable = executable_for(self.installation, code)
            with scratch_folder() as folder:
                (folder / "data.json").write_bytes(to_json(data))
                yield Processes(executable, folder), folder
        except OSError as error:
            raise SamplingError(
                f"CmdStan could not work with its files ({error}). Set TMPDIR to a writable folder with free "
                f"space. {OTHER_ENGINE}"
            ) from error


def _run_chain(
    processes: Processes,
    folder: Path,
    inits: Inits,
    settings: SamplerSettings,
    keep: Sequence[str],
    chain: int,
) -> dict[str, FloatArray]:
    if isinstance(inits, Sequence):
        start = f"start{chain}.json"
        # JSON cannot state the shape of an empty matrix, and CmdStan wants it unless the value is left out.
        values = {name: value for name, value in inits[chain - 1].items() if np.size(value)}
        (folder / start).write_bytes(to_json(values))
    else:
        start = str(inits)
    output = folder / f"chain{chain}.csv"
    arguments = f"""
        id={chain} init={start} random seed={settings.seed} data file=data.json
        output file={output.name} refresh={REFRESH_ITERATIONS} sig_figs={SIGNIFICANT_DIGITS}
        method=sample num_warmup={settings.warmup} num_samples={settings.draws} thin={settings.thin}
        algorithm=hmc engine=nuts max_depth={settings.max_treedepth}
        adapt engaged={int(settings.warmup > 0)} delta={settings.adapt_delta}
    """
    if (failure := processes.run(arguments.split())) is not None:
        raise sampling_error(failure)
    draws = read_chain(output, keep, ceil(settings.draws / settings.thin))
    output.unlink()
    return draws


def _evaluate(processes: Processes, folder: Path, points: FloatArray) -> list[float]:
    """CmdStan stops at the first point that fails, so it is started again after each."""
    arguments = """
        data file=data.json output file=densities.csv sig_figs=17
        method=log_prob unconstrained_params=points.json jacobian=1
    """
    densities: list[float] = []
    batch = len(points)
    while len(densities) < len(points):
        (folder / "points.json").write_bytes(to_json({"params_r": points[len(densities) :][:batch]}))
        failure = processes.run(arguments.split())
        if failure is not None and "Error during log_prob" not in failure:
            raise sampling_error(failure)
        found = read_densities(folder / "densities.csv") + ([] if failure is None else [-np.inf])
        if not found:
            raise OSError("no log density was written")
        densities += found
        batch = 4 * len(found)  # Where many fail, writing all the rest each time would take quadratic time.
    return densities
