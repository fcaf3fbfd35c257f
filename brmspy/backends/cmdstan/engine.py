"""The CmdStan engine, run through cmdstanpy."""

from __future__ import annotations

import logging
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import cmdstanpy
import numpy as np
import pandas as pd

from brmspy.arrays import FloatArray
from brmspy.backends.cmdstan.cache import executable_for
from brmspy.backends.cmdstan.installation import OTHER_ENGINE, Installation
from brmspy.backends.cmdstan.scratch import run_interruptibly, scratch_folder
from brmspy.backends.encoding import to_json
from brmspy.backends.failures import SamplingError, ShortWarmupError, sampling_error
from brmspy.backends.progress import REFRESH_ITERATIONS, watched_stream
from brmspy.backends.protocol import EngineDraws, Inits, SamplerSettings, StanValues

SIGNIFICANT_DIGITS = 15
"""CmdStan's own 8 would lose a posterior that is narrow beside its mean. More than 15 are slow to parse."""
_ROUTINE_LINE = re.compile(r"\s*(\w+( = .*)?|Iteration:.*)?\s*")
"""CmdStan echoes its arguments, and counts its iterations."""


class CmdStanBackend:
    name = "cmdstan"

    def __init__(self, installation: Installation) -> None:
        self.installation = installation

    def version(self) -> str:
        return self.installation.version

    def sample(
        self, code: str, data: StanValues, inits: Inits, settings: SamplerSettings, keep: Sequence[str]
    ) -> EngineDraws:
        if settings.has_short_warmup:  # It needs the gradients at the draws, which CmdStan does not write.
            raise ShortWarmupError
        with self._workspace(code, data) as (model, folder):
            run = run_interruptibly(partial(_sample, model, folder, inits, settings), folder)
            table, inverse_metric = run.draws().swapaxes(0, 1), run.inv_metric if settings.warmup else None
        variables, statistics = run.metadata.stan_vars, run.metadata.method_vars
        return EngineDraws(
            variables={
                name: variables[name].extract_reshape(table).copy() for name in keep if name in variables
            },
            statistics={name: column.extract_reshape(table).copy() for name, column in statistics.items()},
            inverse_metric=inverse_metric,
        )

    def evaluate(self, code: str, data: StanValues, points: FloatArray) -> FloatArray:
        with self._workspace(code, data) as (model, folder):
            densities = run_interruptibly(partial(_evaluate, model, folder, points), folder)
        return np.fmax(densities, -np.inf)  # fmax drops NaN.

    @contextmanager
    def _workspace(self, code: str, data: StanValues) -> Iterator[tuple[cmdstanpy.CmdStanModel, Path]]:
        try:
            executable = executable_for(self.installation, code)
            cmdstanpy.set_cmdstan_path(str(self.installation.folder))  # For tbb.dll, on Windows.
            with _silenced_log(), scratch_folder() as folder:
                (folder / "data.json").write_bytes(to_json(data))
                yield cmdstanpy.CmdStanModel(exe_file=executable), folder
        except OSError as error:
            raise _file_error(error) from error


@contextmanager
def _silenced_log() -> Iterator[None]:
    """We report failures and divergences ourselves. Overlapping runs would undo `disable_logging`."""
    logger, refusal = logging.getLogger("cmdstanpy"), logging.Filter("nothing")
    logger.addFilter(refusal)
    try:
        yield
    finally:
        logger.removeFilter(refusal)


def _sample(
    model: cmdstanpy.CmdStanModel, folder: Path, inits: Inits, settings: SamplerSettings
) -> cmdstanpy.CmdStanMCMC:
    if isinstance(inits, Sequence):
        # JSON cannot state the shape of an empty matrix, and CmdStan wants it unless the value is left out.
        inits = [{name: value for name, value in values.items() if np.size(value)} for values in inits]
    adapts = settings.warmup > 0
    try:
        return model.sample(
            folder / "data.json",
            chains=settings.chains,
            parallel_chains=settings.cores,
            seed=settings.seed,
            inits=inits,
            iter_warmup=settings.warmup,
            iter_sampling=settings.draws,
            thin=settings.thin,
            max_treedepth=settings.max_treedepth,
            adapt_engaged=adapts,
            adapt_delta=settings.adapt_delta if adapts else None,
            step_size=settings.step_size,
            inv_metric=np.array(settings.inverse_metric) if settings.inverse_metric else None,
            output_dir=folder,
            sig_figs=SIGNIFICANT_DIGITS,
            show_progress=settings.progress and watched_stream() is not None,
            refresh=REFRESH_ITERATIONS,
            force_one_process_per_chain=True,
        )
    except RuntimeError:
        # cmdstanpy's message leaves out why a chain could not start.
        consoles = (path.read_text(errors="replace") for path in sorted(folder.glob("*stdout*")))
        raise _failure([console for console in consoles if "Elapsed Time" not in console]) from None
    except ValueError as error:  # The draws were cut short.
        raise _file_error(error) from error


def _evaluate(model: cmdstanpy.CmdStanModel, folder: Path, points: FloatArray) -> list[float]:
    """cmdstanpy's `log_prob` takes one constrained point, so this calls the executable with many.

    CmdStan stops at the first point that fails, and is started again after it.
    """
    given, output = folder / "points.json", folder / "densities.csv"
    command = [str(model.exe_file), "log_prob", f"unconstrained_params={given}", "jacobian=1"]
    command += ["data", f"file={folder / 'data.json'}", "output", f"file={output}", "sig_figs=17"]
    densities: list[float] = []
    batch = len(points)
    while len(densities) < len(points):
        given.write_bytes(to_json({"params_r": points[len(densities) :][:batch]}))
        finished = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if finished.returncode and "Error during log_prob" not in finished.stderr:
            raise _failure([finished.stdout + finished.stderr])
        found = pd.read_csv(output, comment="#", usecols=["lp__"])["lp__"]
        densities += [*found, -np.inf] if finished.returncode else [*found]
        batch = 4 * (len(found) + 1)  # Where many fail, writing all the rest each time would be quadratic.
    return densities


def _failure(consoles: Sequence[str]) -> SamplingError:
    """From what the failed processes printed after they last made progress."""
    for console in consoles:
        since_progress = console[max(console.rfind("Iteration:"), 0) :].splitlines()
        if lines := [line for line in since_progress if not _ROUTINE_LINE.fullmatch(line)]:
            return sampling_error("\n".join(lines[-8:]))
    return SamplingError(
        "CmdStan was ended before it finished. If memory ran out, pass fewer cores, so that fewer chains "
        "run at once."
    )


def _file_error(error: Exception) -> SamplingError:
    return SamplingError(
        f"CmdStan could not work with its files ({error}). Set TMPDIR to a writable folder with free space. "
        f"{OTHER_ENGINE}"
    )
