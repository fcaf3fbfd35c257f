"""CPU time and peak memory of maps, series and processes at two sizes: python -m benchmarks.growth"""

import argparse
import time
from functools import partial

import numpy as np
import pandas as pd
from scipy import signal, sparse

import brmspy as bp
from benchmarks.harness import print_table
from benchmarks.scale import in_own_process, peak_megabytes

SIZES = (1, 10)


def lattice(kind, rng, size):
    """Counts in a grid of areas, with a smooth trend and some noise in their risks."""
    height, width = {1: (14, 14), 10: (40, 49)}[size]
    paths = [sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(n, n)) for n in (width, height)]
    area = np.arange(height * width)
    north, east = np.divmod(area, width)
    x = rng.normal(size=len(area))
    risk = 0.2 * x + 0.4 * np.sin(east / 3) * np.cos(north / 4) + rng.normal(0, 0.15, len(area))
    data = pd.DataFrame({"area": area, "x": x, "y": rng.poisson(20 * np.exp(risk))})
    formula = f'y ~ x + car(W, gr = area, type = "{kind}")'
    return {
        "formula": formula,
        "data": data,
        "family": "poisson",
        "data2": {"W": (sparse.kronsum(*paths), area)},
    }


def series(term, rng, size):
    """Twenty series, which grow in length."""
    x, shocks = rng.normal(size=(2, 20, 50 * size))
    y = 0.5 * x + rng.normal(size=(20, 1)) + signal.lfilter([1, 0.3], [1, -0.6], shocks)
    g, t = np.indices(x.shape).reshape(2, -1)
    data = pd.DataFrame({"y": y.ravel(), "x": x.ravel(), "g": g, "t": t})
    return {"formula": f"y ~ x + (1 | g) + {term}(t, g)", "data": data}


def curve(family, rng, size):
    x = rng.uniform(0, 10, 500 * size)
    y = rng.normal(np.sin(x)) if family == "gaussian" else rng.poisson(np.exp(np.sin(x)))
    return {"formula": "y ~ gp(x, k = 25, c = 1.5)", "data": pd.DataFrame({"x": x, "y": y}), "family": family}


KINDS = (
    {kind: partial(lattice, kind) for kind in ("bym2", "escar", "icar")}
    | {term: partial(series, term) for term in ("ar", "arma")}
    | {f"gp_{family}": partial(curve, family) for family in ("gaussian", "poisson")}
)


def measure(kind, size, chains):
    small, call = (KINDS[kind](np.random.default_rng(1), each) for each in (1, size))
    bp.brm(**small, chains=1, iter=20, seed=1, progress=False)  # Imports, and the Stan program.
    started = time.process_time()
    fit = bp.brm(**call, chains=chains, seed=1, progress=False)
    seconds, megabytes = time.process_time() - started, peak_megabytes()
    steps = float(fit.posterior.statistics["n_leapfrog__"].mean())
    return len(call["data"]), seconds, megabytes, float(fit.diagnostics.min_ess_bulk), steps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--chains", type=int, default=4)
    options, rows = parser.parse_args(), []
    for kind in options.kinds:
        found = []
        for size in SIZES:
            found.append(in_own_process(measure, kind, size, options.chains))
            rows.append([kind, *found[-1], *np.divide(found[-1], found[0])[1:3].tolist()])
    header = [
        "Model",
        "Rows",
        "CPU seconds",
        "Peak MB",
        "Smallest ESS",
        "Steps",
        "Time ratio",
        "Memory ratio",
    ]
    print_table("Ten times the size", header, rows)


if __name__ == "__main__":
    main()
