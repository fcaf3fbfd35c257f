"""Average effects beside R's marginaleffects, on the same draws; and likelihood fits' means beside emmeans.

    python -m benchmarks.effects SHARED

R compiles and samples nothing. The last column compares the two sides' estimates.
"""

import argparse
import json
import pickle
import shlex
import subprocess
import time
from pathlib import Path
from statistics import median_low
from tempfile import TemporaryDirectory

import brmspy as bp
from benchmarks.calls import BUDGET, REPEATS
from benchmarks.cases import KWDYZ, brm_arguments, read_data, reference_cases
from benchmarks.harness import print_table, print_targets
from benchmarks.likelihood import lme4_formula

MORE_CASES = [
    {"id": "growth", "data": "Orthodont.csv", "formula": "distance ~ Sex * age + (age | Subject)"},
    KWDYZ | {"id": "kwdyz", "formula": "rt ~ tar + log(item) + (1 + tar | subj)"},
]
# How each case is fitted, a factor, and a number.
SUBJECTS = [
    ("brm", "growth", "Sex", "age"),
    ("brm", "verbagg", "btype", "Anger"),
    ("lmer", "growth", "Sex", "age"),
    ("lmer", "kwdyz", "tar", "item"),
    ("glmer", "verbagg", "btype", "Anger"),
]


def paired_calls(method, factor, number):
    """Each call as a function of our fit, and as R code."""
    calls = {
        "avg_predictions": (
            lambda fit: fit.avg_predictions(by=factor),
            f"avg_predictions(fit, by = '{factor}')",
        ),
        "avg_comparisons": (
            lambda fit: fit.avg_comparisons(factor),
            f"avg_comparisons(fit, variables = '{factor}')",
        ),
        "avg_slopes": (lambda fit: fit.avg_slopes(number), f"avg_slopes(fit, variables = '{number}')"),
    }
    if method == "brm":
        return calls
    return calls | {
        "emmeans": (lambda fit: fit.emmeans(factor), f"summary(emmeans(fit, '{factor}'))"),
        "pairs": (
            lambda fit: fit.emmeans(factor).pairs(),
            f"summary(pairs(emmeans(fit, '{factor}')), infer = TRUE)",
        ),
    }


def ours(call, fit, clock):
    """Each run has its own copy of the fit, with nothing cached."""
    times, frozen = [], pickle.dumps(fit)
    while len(times) < REPEATS and sum(times) < BUDGET:
        copy, started = pickle.loads(frozen), clock()
        table = call(copy).table
        times.append(clock() - started)
    return median_low(times), table["Estimate"].abs().sum()


def theirs(fit, case, calls, rscript):
    request = {"formula": lme4_formula(case["formula"]), "calls": calls, "repeats": REPEATS, "budget": BUDGET}
    with TemporaryDirectory() as folder:
        if isinstance(fit, bp.Fit):
            request["posterior"] = f"{folder}/draws.csv"
            fit.as_draws_df().filter(regex="^(b|sd|cor|r)_|^sigma$").to_csv(request["posterior"], index=False)
        (path := Path(folder, "request.json")).write_text(json.dumps(case | request))
        command = [*shlex.split(rscript), str(Path(__file__).with_suffix(".R")), str(path)]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [[*map(float, line.split())] for line in output.splitlines()]


def fitted(method, case, iterations):
    if method == "brm":
        return bp.brm(**brm_arguments(case), seed=1, iter=iterations)
    family = {"family": case["family"]} if method == "glmer" else {}
    fit = getattr(bp, method)(case["formula"], read_data(case), **family)
    fit.fixef()  # As in likelihood.py and in lme4, the standard errors are part of the fit.
    return fit


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("shared", type=Path, help="the folder with data/ and reference/")
    parser.add_argument("--rscript", default="Rscript", help="runs R with marginaleffects, brms and lmerTest")
    parser.add_argument("--clock", choices=("wall", "cpu"), default="wall")
    parser.add_argument("--iter", type=int, help="of each chain; by default brm's")
    parser.add_argument("--methods", nargs="+", default=["brm", "lmer", "glmer"])
    options = parser.parse_args()
    cases = reference_cases(options.shared, *({"family": "gaussian"} | case for case in MORE_CASES))
    is_cpu, rows = options.clock == "cpu", []
    for method, name, factor, number in (each for each in SUBJECTS if each[0] in options.methods):
        fit, calls = fitted(method, cases[name], options.iter), paired_calls(method, factor, number)
        in_r = theirs(fit, cases[name], [code for _, code in calls.values()], options.rscript)
        for (label, (call, _)), (*times, expected) in zip(calls.items(), in_r, strict=True):
            seconds, found = ours(call, fit, time.process_time if is_cpu else time.perf_counter)
            difference = f"{abs(found / expected - 1):.0e}"
            subject = f"`{method}`, `{name}`, {fit.nobs:,} rows"
            rows.append([subject, label, seconds, times[is_cpu], times[is_cpu] / seconds, difference])
    print_table("Effects, in seconds", ["Fit", "Call", "brmspy", "R", "Ratio", "Relative difference"], rows)
    print_targets([("R / brmspy", {f"{row[0]} {row[1]}": row[4] for row in rows}, 5, None)])


if __name__ == "__main__":
    main()
