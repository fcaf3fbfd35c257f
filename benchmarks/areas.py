"""CPU time and peak memory of `car()` on two maps, one ten times the other: python -m benchmarks.areas"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
from scipy import sparse

import brmspy as bp
from benchmarks.harness import print_table
from benchmarks.scale import quieten

KINDS, MAPS = ("bym2", "escar", "icar"), ((14, 14), (40, 49))


def lattice(height, width):
    """Counts in a grid of areas, with a smooth trend and some noise in their risks."""
    rng, size = np.random.default_rng(1), height * width
    paths = [sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(n, n)) for n in (width, height)]
    north, east = np.divmod(np.arange(size), width)
    x = rng.normal(size=size)
    risk = 0.2 * x + 0.4 * np.sin(east / 3) * np.cos(north / 4) + rng.normal(0, 0.15, size)
    frame = pd.DataFrame({"area": np.arange(size), "x": x, "y": rng.poisson(20 * np.exp(risk))})
    return frame, {"W": (sparse.kronsum(*paths), frame.area)}


def measure(kind, shape, chains):
    formula = f'y ~ x + car(W, gr = area, type = "{kind}")'
    frame, data2 = lattice(4, 4)
    bp.brm(formula, frame, family="poisson", data2=data2, chains=1, iter=20, seed=1, progress=False)
    frame, data2 = lattice(*shape)
    started = time.process_time()
    fit = bp.brm(formula, frame, family="poisson", data2=data2, chains=chains, seed=1, progress=False)
    seconds, megabytes = (
        time.process_time() - started,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    )
    steps = float(fit.posterior.statistics["n_leapfrog__"].mean())
    return seconds, megabytes, float(fit.diagnostics.min_ess_bulk), steps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--chains", type=int, default=4)
    options, rows = parser.parse_args(), []
    for kind in options.kinds:
        found = []
        for shape in MAPS:
            with ProcessPoolExecutor(1, get_context("spawn"), initializer=quieten) as pool:
                found.append(pool.submit(measure, kind, shape, options.chains).result())
            rows.append([kind, shape[0] * shape[1], *found[-1], *np.divide(found[-1], found[0])[:2].tolist()])
    header = [
        "Type",
        "Areas",
        "CPU seconds",
        "Peak MB",
        "Smallest ESS",
        "Steps",
        "Time ratio",
        "Memory ratio",
    ]
    print_table("Ten times the areas", header, rows)


if __name__ == "__main__":
    main()
