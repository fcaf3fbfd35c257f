"""What a simulated study costs, and whether `error_rates` agrees with the manual's table of pruning.

python -m benchmarks.planning speed SHARED    replicates of gw_maximal against lme4 and brms; and their memory
python -m benchmarks.planning table           two cells of the table in docs/pruning.md
"""

import shlex
import subprocess
import time
import tracemalloc
import warnings
from pathlib import Path

import pandas as pd

import brmspy as bp
from benchmarks import pruning_simulation as study
from benchmarks.harness import Results, middle, parser_for, print_table, timed

FORMULA = "log(rt) ~ so + (1 + so | subj) + (1 + so | item)"
CELLS = (study.Cell(30, 10, 0.6, 0), study.Cell(30, 10, 0.6, 60))
ROWS = {"maximal": "maximal", "pruned": "cautious", "intercepts only": "intercepts only"}


def peak_megabytes(pilot, n):
    tracemalloc.start()
    bp.power(pilot, test="so1", n=n, seed=1, cores=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def speed(options):
    path = options.shared / "data" / "gibsonwu_headnoun.csv"
    pilot = bp.lmer(FORMULA, pd.read_csv(path, dtype={"so": "category"}))
    command = [*shlex.split(options.rscript), Path(__file__).with_suffix(".R"), path, FORMULA, "so", "100"]
    refit, tested = map(
        float, subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    )
    # brms's time is the one that benchmarks.sampling left in the same folder.
    brms, rows = middle(Results("sampling", options).under("gw_maximal", "brms"), "seconds"), []
    for method, n, peers in (
        (
            "likelihood",
            10 * options.n,
            {"lme4's simulate and refit": refit, "the same with lmerTest": tested},
        ),
        ("brm", options.n, {"a compiled brms fit": brms}),
    ):
        given = {"test": "so1", "method": method, "seed": 1}
        bp.power(pilot, n=1, **given)  # Imports, and the Stan program.
        started = time.process_time()
        bp.power(pilot, n=n // 4, cores=1, **given)
        cpu = (time.process_time() - started) / (n // 4)
        first, _ = timed(bp.power, pilot, n=n, **given)  # With the start of any workers, and their imports.
        seconds, plan = timed(bp.power, pilot, n=n, **given)
        found = [plan.table.power[0], plan.table.failed[0], 1000 * cpu, 1000 * first / n, 1000 * seconds / n]
        rows += [[method, n, *found, peer, 1000 * cost, cost * n / seconds] for peer, cost in peers.items()]
    header = [
        "Method",
        "Replicates",
        "Power",
        "Failed",
        "CPU ms",
        "Wall ms, first call",
        "Wall ms",
        "Peer",
        "Its ms",
        "Times as fast",
    ]
    print_table("One replicate of gw_maximal", header, rows)
    print_table("Memory", ["Replicates", "Peak MB"], [[n, peak_megabytes(pilot, n)] for n in (200, 2000)])


def table(options):
    manual, rows = study.rates({"cautious": study.RULES["cautious"]}, study.REPORTED_SEED, CELLS), []
    for cell in CELLS:
        truth = {"b_Intercept": study.MEAN, "b_x": cell.effect, "sigma": study.RESIDUAL_SD}
        for group in ("subj", "item"):
            truth |= {f"sd_{group}__Intercept": study.INTERCEPT_SD, f"sd_{group}__x": cell.slope_sd}
            truth[f"cor_{group}__Intercept__x"] = cell.correlation
        data = study.as_frame(cell.simulate(1, 1)[0], cell.effect)
        pruning = bp.prune(bp.lmer(study.FORMULA, data))
        found = pruning.error_rates(options.n, parameters=truth, method="brm", seed=1).table.set_index(
            "analysis"
        )
        for analysis, name in ROWS.items():
            for measure in ("false_positives", "power"):
                label = measure.replace("_", " ")
                stated = manual.xs((label, name), level=["measure", "model"])[cell.slope_sd].item() / 100
                error = (stated * (1 - stated) * (1 / options.n + 1 / study.DATA_SETS)) ** 0.5
                ours = found.loc[analysis, measure]
                rows.append(
                    [cell.slope_sd, analysis, label, 100 * ours, 100 * stated, (ours - stated) / error]
                )
    header = ["Slopes' SD", "Analysis", "Measure", "error_rates, %", "The table, %", "Difference, in errors"]
    print_table("30 subjects and 10 items, with a correlation of 0.6", header, rows)


def main():
    parser = parser_for(__doc__)
    parser.add_argument("command", choices=["speed", "table"])
    parser.add_argument("shared", type=Path, nargs="?", default=Path("../shared"), help="the shared folder")
    parser.add_argument("--n", type=int, default=400, help="Bayesian replicates in each scenario")
    parser.add_argument("--rscript", default="Rscript", help="one with lme4 and lmerTest")
    options = parser.parse_args()
    warnings.simplefilter("ignore", bp.BrmspyWarning)
    {"speed": speed, "table": table}[options.command](options)


if __name__ == "__main__":
    main()
