"""CmdStan's CSV files, read for the columns that are wanted and no others."""

from __future__ import annotations

from collections.abc import Collection, Generator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.backends.encoding import locate_variables
from brmspy.backends.failures import SamplingError
from brmspy.backends.protocol import EngineDraws


def _lines(path: Path) -> Generator[str, None, None]:
    """The header and the whole rows: a full disk leaves the last one cut short."""
    with path.open(encoding="latin-1") as file:
        yield from (line for line in file if line[0] not in "#\n" and line[-1] == "\n")


def read_chain(path: Path, keep: Collection[str], n_draws: int) -> dict[str, FloatArray]:
    """The variables in `keep` and the sampler's statistics, each as 1 x draws x its shape."""
    with closing(_lines(path)) as lines:
        columns = next(lines, "").rstrip().split(",")
        wanted = {*keep, *(name for name in columns if name.endswith("__"))}
        positions = [position for position, name in enumerate(columns) if name.partition(".")[0] in wanted]
        table = np.loadtxt(lines, delimiter=",", usecols=positions, ndmin=2, comments=None)
    if len(table) != n_draws:
        raise SamplingError(
            f"CmdStan wrote {len(table)} of {n_draws} draws to {path.parent.parent}. Free some space there, "
            "set TMPDIR to a folder that has more, or pass backend='embedded', which writes no files."
        )
    spans = locate_variables([columns[position] for position in positions], wanted)
    return {name: span.extract(table[np.newaxis]) for name, span in spans.items()}


def join_chains(chains: Sequence[dict[str, FloatArray]]) -> EngineDraws:
    joined = {name: np.concatenate([chain.pop(name) for chain in chains]) for name in list(chains[0])}
    return EngineDraws(
        variables={name: values for name, values in joined.items() if not name.endswith("__")},
        statistics={name: values for name, values in joined.items() if name.endswith("__")},
    )


def read_densities(path: Path) -> list[float]:
    return [float(line.partition(",")[0]) for line in _lines(path) if not line.startswith("lp__")]
