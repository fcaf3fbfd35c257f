"""Time and peak memory of `brm` as rows and groups grow. Each size runs in a process of its own.

python benchmarks/scale.py [SHARED]    # with the shared folder, InstEval too
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

import brmspy as bp

FACTORIAL, CONTINUOUS = "y ~ a * b + (1 + a + b | subj)", "y ~ x + (1 + x | subj)"
SIZES = [
    ("gaussian", FACTORIAL, [(10_000, 200), (1_000_000, 200)]),
    ("gaussian", CONTINUOUS, [(10_000, 200), (100_000, 200), (1_000_000, 200), (100_000, 2000)]),
    ("bernoulli", FACTORIAL, [(10_000, 200), (100_000, 200), (1_000_000, 200)]),
    ("bernoulli", "y ~ x + (1 | subj)", [(2000, 100), (20_000, 100), (20_000, 1000)]),
]


def simulate(family, rows, subjects):
    rng = np.random.default_rng(1)
    subj, x = rng.integers(subjects, size=rows), rng.normal(size=rows)
    a, b = rng.choice([-0.5, 0.5], (2, rows))
    u = rng.normal(size=(subjects, 4)) * [0.8, 0.4, 0.3, 0.3]
    eta = u[subj, 0] + (0.3 + u[subj, 1]) * a + u[subj, 2] * b + (0.2 + u[subj, 3]) * x
    y = (
        eta + rng.normal(size=rows)
        if family == "gaussian"
        else (eta + rng.logistic(size=rows) > 0).astype(int)
    )
    return pd.DataFrame({"y": y, "a": a, "b": b, "x": x, "subj": subj})


def measure(formula, family, source, **settings):
    data = pd.read_csv(source) if isinstance(source, Path) else simulate(family, *source)
    bp.brm(formula, data.head(300), family=family, iter=20, chains=1, backend="embedded", seed=1)
    start = time.perf_counter()
    fit = bp.brm(formula, data, family=family, seed=1, cores=2, backend="embedded", **settings)
    seconds, megabytes = time.perf_counter() - start, peak_megabytes()
    groups = max(len(effects) for effects in fit.ranef().values())
    cells = [family, f"`{formula}`".replace("|", "\\|"), f"{len(data):,}", f"{groups:,}", f"{seconds:.1f}"]
    return "| " + " | ".join([*cells, f"{megabytes:.0f}", f"{fit.diagnostics.min_ess_bulk:.0f}"]) + " |"


def main():
    runs = [(formula, family, size, {}) for family, formula, sizes in SIZES for size in sizes]
    if len(sys.argv) > 1:
        lectures = (
            "y ~ service + (1 | s) + (1 | d) + (1 | dept)",
            "gaussian",
            Path(sys.argv[1], "data", "InstEval.csv"),
        )
        runs += [(*lectures, {}), (*lectures, {"warmup": 100, "iter": 250})]
    print("| Family | Formula | Rows | Levels | Seconds | Peak MB | Smallest ESS |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for *arguments, settings in runs:
        print(in_own_process(measure, *arguments, **settings), settings or "", flush=True)


def in_own_process(function, *arguments, **settings):
    """A process's peak memory never falls, so each measurement needs a new one."""
    with ProcessPoolExecutor(1, get_context("spawn"), initializer=quieten) as pool:
        return pool.submit(function, *arguments, **settings).result()


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def quieten():
    import warnings

    warnings.simplefilter("ignore", bp.BrmspyWarning)


if __name__ == "__main__":
    main()
