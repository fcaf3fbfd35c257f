"""LOO beside brute force: a refit without each row, whose draws score it with no reweighting.

python -m benchmarks.loo_refits SHARED [--rows 20] [--seed 1] [--cases kidney ...]
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import brmspy as bp
from benchmarks.harness import print_table
from brmspy.criteria.refits import hold_out, refit_all, score_fold

CASES = {
    "sleepstudy": ("sleepstudy.csv", "Reaction ~ Days + (Days | Subject)", "gaussian"),
    "kidney": ("kidney.csv", "time | cens(censored) ~ age * sex + disease + (1 | patient)", "lognormal"),
    "poisson": ("epilepsy.csv", "count ~ zAge + zBase * Trt + (1 | patient) + (1 | row)", "poisson"),
}


def brute_force(fit, rows, seed):
    """Each row's score and its Monte Carlo error."""
    held_out = hold_out(fit.loo().scored, {f"row {row}": np.array([row]) for row in rows})
    refits = refit_all(fit.posterior, held_out, partial(score_fold, None), seed).values()
    scores, variances = np.hstack([(each.elpd, each.variance) for each in refits])
    return scores, np.sqrt(variances)


def compare(name, options):
    file, formula, family = CASES[name]
    data = pd.read_csv(options.shared / "data" / file).rename_axis("row").reset_index()
    fit = bp.brm(formula, data, family, seed=options.seed, progress=False)
    results = {"default": fit.loo(), "psis": fit.loo(method="psis")}
    rows = np.argsort(-results["psis"].pareto_k.to_numpy())[: options.rows]
    scores, errors = brute_force(fit, rows, options.seed)
    for method, result in results.items():
        gaps = result.pointwise.to_numpy()[rows] - scores
        ratios = gaps / np.hypot(result.pointwise_mcse.to_numpy()[rows], errors)
        yield [
            name,
            method,
            len(rows),
            len(result.high_k),
            gaps.sum(),
            *(abs(x).max() for x in (gaps, ratios)),
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--rows", type=int, help="Only this many, with the highest Pareto k. By default all.")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    warnings.simplefilter("ignore", bp.BrmspyWarning)
    header = ["Case", "LOO", "Rows", "High k", "Total gap", "Largest gap", "Largest, in Monte Carlo errors"]
    print_table(
        "LOO less brute force", header, [row for name in options.cases for row in compare(name, options)]
    )


if __name__ == "__main__":
    main()
