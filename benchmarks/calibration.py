"""Simulation-based calibration of `brm` with its default sampler settings: python -m benchmarks.calibration

Each true value is ranked among 99 evenly spaced draws, and the ranks get a chi-square test in ten bins.
Coverage of the 95% intervals gets an exact binomial test. A design fails if either test, after Bonferroni's
correction over its parameters, has p < 0.005: so a correct sampler fails a design at most 1% of
the time. The control, which lacks one term of the log Jacobian, must fail.
"""

import time
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from multiprocessing import get_context
from unittest.mock import patch

import numpy as np
import pandas as pd

import brmspy as bp
from benchmarks.calibration_designs import DESIGNS
from benchmarks.harness import Results, log, parser_for, print_table
from brmspy.planning.recovery import LEVEL, calibration_tests, measured
from brmspy.stan.fast import program_for

CONTROL, CONTROL_DESIGN = "without_jacobian", "gaussian_crossed"
JACOBIAN = "dot_product(to_vector(n_swept) - J, log(diagonal(C)))"
LOW_ESS = 400


def without_jacobian(*arguments):
    program = program_for(*arguments)
    if program.code.count(JACOBIAN) != 1:
        raise LookupError(f"The program no longer has the term {JACOBIAN}")
    return replace(program, code=program.code.replace(JACOBIAN, "0"))


def fit_one(name, number):
    simulate, values, formulas, family, priors = DESIGNS[CONTROL_DESIGN if name == CONTROL else name]
    rng = np.random.default_rng([zlib.crc32(name.encode()), number])
    data, truth = simulate(rng)
    while data.y.nunique() < values:  # Selecting on the data alone leaves the ranks uniform.
        data, truth = simulate(rng)
    if isinstance(priors, dict):
        priors = [
            bp.set_prior(density, **dict(zip(("class_", "dpar"), where.split(), strict=False)))
            for where, density in priors.items()
        ]
    formula = bp.bf(*formulas) if isinstance(formulas, list) else formulas
    warnings.simplefilter("ignore", bp.BrmspyWarning)
    started, settings = time.process_time(), {"cores": 1, "backend": "embedded", "progress": False}
    with patch("brmspy.stan.program_for", without_jacobian) if name == CONTROL else nullcontext():
        fit = bp.brm(
            formula, data, family, priors, data2=data.attrs.pop("data2", None), seed=number + 1, **settings
        )
    draws, true = fit.as_draws_df()[list(truth)].to_numpy(), np.array(list(truth.values()))
    *_, lower, upper, ranks = measured(draws, true).T
    return {
        "ranks": dict(zip(truth, ranks.astype(int).tolist(), strict=True)),
        "covered": dict(zip(truth, ((lower <= true) & (true <= upper)).tolist(), strict=True)),
        "divergences": int(fit.diagnostics.divergences),
        "ess": float(fit.diagnostics.min_ess_bulk),
        "cpu": time.process_time() - started,
    }


def run(name, results, options):
    due = [number for number in range(options.sets) if results.is_due(name, number)]
    with ProcessPoolExecutor(options.processes, get_context("spawn")) as pool:
        try:
            for number, job in [(number, pool.submit(fit_one, name, number)) for number in due]:
                if error := job.exception():
                    log(name, number, repr(error))
                results.add((name, number), {"error": repr(error)} if error else job.result())
                if (number + 1) % 100 == 0:
                    log(name, number + 1, "of", options.sets)
        finally:
            pool.shutdown(cancel_futures=True)


def summarise(name, rows, wanted):
    fits = pd.DataFrame(rows)
    ranks, covered = pd.DataFrame(list(fits.ranks)), pd.DataFrame(list(fits.covered))
    tests = pd.DataFrame({each: calibration_tests(ranks[each], covered[each]) for each in ranks}).T
    uniform, covering = tests["p_ranks"], tests["p_coverage"]
    corrected = [min(1.0, float(p.min()) * len(p)) for p in (uniform, covering)]
    coverage = covered.mean()
    return [
        name,
        f"{len(fits)} of {wanted}",
        len(uniform),
        f"{corrected[0]:.2g} (`{uniform.idxmin()}`)",
        f"{coverage.mean():.1%} ({coverage.min():.1%} to {coverage.max():.1%})",
        f"{corrected[1]:.2g}",
        f"{(fits.divergences > 0).mean():.1%}",
        f"{(fits.ess < LOW_ESS).mean():.1%}",
        float(fits.cpu.median()),
        "fails" if min(corrected) < LEVEL else "passes",
    ]


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--designs", nargs="+", choices=[*DESIGNS, CONTROL], default=[*DESIGNS, CONTROL])
    parser.add_argument("--sets", type=int, default=500, help="data sets a design")
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()
    results, table = Results("calibration", options), []
    for name in options.designs:
        run(name, results, options)
        if rows := [row for number in range(options.sets) if (row := results.get(name, number))]:
            table.append(summarise(name, rows, options.sets))
            log(*table[-1])
    header = ["Design", "Fits", "Parameters", "Ranks: corrected p (worst)", "95% coverage (range)"]
    header += [
        "Coverage: corrected p",
        "Any divergence",
        f"ESS under {LOW_ESS}",
        "CPU seconds a fit",
        "Verdict",
    ]
    print_table("Simulation-based calibration", header, table)


if __name__ == "__main__":
    main()
