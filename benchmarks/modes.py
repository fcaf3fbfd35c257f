"""How often a default fit gets a posterior with several modes right, and whether it warns when it fails."""

import argparse
import time
import warnings
import zlib

import numpy as np
import pandas as pd

import brmspy as bp
from benchmarks.harness import log, print_table
from benchmarks.mode_problems import KINDS

RIGHT = 0.05
"""The largest error in a posterior probability. At an ESS of 1,000, chance gives more once in a hundred."""


def fit_problem(problem, **options):
    priors = [bp.set_prior(text, class_=class_) for class_, text in problem.priors.items()]
    return bp.brm(problem.formula, problem.data, problem.family, priors, progress=False, **options)


def generate(kind, number):
    rng = np.random.default_rng([zlib.crc32(kind.encode()), number])
    while len((problem := KINDS[kind](rng)).exact.shares()) < 2:
        pass
    return problem


def trial(kind, number, **options):
    problem = generate(kind, number)
    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        fit = fit_problem(problem, seed=number, **options)
    seconds, minor = time.perf_counter() - started, 1 - problem.exact.shares().max()
    distance = problem.exact.distance(fit.as_draws_df()[problem.exact.name])
    return {
        "kind": kind,
        "number": number,
        "minor": minor,
        "distance": distance,
        "warned": bool(fit.diagnostics.problems),
        "told": "separate modes" in str(fit.summary()),
        "seconds": seconds,
    }


def tally(rows):
    is_wrong, is_mixed = rows.distance > RIGHT, rows.minor > 0.02
    return [
        len(rows),
        sum(~is_wrong),
        sum(is_wrong & rows.warned),
        sum(is_wrong & ~rows.warned),
        f"{sum(is_mixed & rows.told)} of {sum(is_mixed)}",
        f"{rows.seconds.median():.1f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--each", type=int, default=30, help="problems of each kind")
    parser.add_argument("--first", type=int, default=0, help="the number of the first, which seeds it")
    parser.add_argument("--parameterization", default="auto")
    chosen = parser.parse_args()
    rows = []
    for kind in chosen.kinds:
        for number in range(chosen.first, chosen.first + chosen.each):
            rows.append(trial(kind, number, parameterization=chosen.parameterization))
            log(" ".join(f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in rows[-1].items()))
    frame = pd.DataFrame(rows)
    header = [
        "Kind",
        "Problems",
        "Right",
        "Wrong, with a warning",
        "Wrong, in silence",
        "Told of modes",
        "Seconds",
    ]
    lines = [[kind, *tally(own)] for kind, own in frame.groupby("kind", sort=False)]
    print_table("Several modes", header, [*lines, ["All", *tally(frame)]])


if __name__ == "__main__":
    main()
