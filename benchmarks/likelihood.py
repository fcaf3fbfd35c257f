"""Time lmer and glmer beside R's lme4 on every case of reference/lme4.json, and print a Markdown table.

    python benchmarks/likelihood.py ../shared

Each time is the median of whole calls, from formula and data frame to standard errors, after a warm-up.
The exit status is 1 if a case misses its target or ends at a lower likelihood than lme4's.
"""

from __future__ import annotations

import argparse
import json
import re
import shlex
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import brmspy as bp

TARGETS = {"kb07_maximal_ml": 10, "insteval_ml": 2, "kwdyz_ml": 2, "verbagg": 2, "dative": 2}
"""How many times as fast as lme4 a case must be. The others must be no slower."""
BUDGET = 1.0
"""Seconds for which each case is repeated."""

Case = dict[str, Any]


class Timing(NamedTuple):
    wall: float
    cpu: float
    loglik: float


def fit(case: Case, data: pd.DataFrame) -> float:
    if case["family"] == "gaussian":
        model = bp.lmer(case["formula"], data, REML=case["REML"])
    else:
        model = bp.glmer(case["formula"], data, family=case["family"])
    model.fixef()
    return model.loglik


def time_brmspy(case: Case, path: Path) -> Timing:
    data = pd.read_csv(path).astype(dict.fromkeys(case.get("factors", ()), "category"))
    loglik = fit(case, data)
    wall: list[float] = []
    cpu: list[float] = []
    while sum(wall) < BUDGET:
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        fit(case, data)
        wall.append(time.perf_counter() - wall_start)
        cpu.append(time.process_time() - cpu_start)
    return Timing(statistics.median(wall), statistics.median(cpu), loglik)


def lme4_formula(formula: str) -> str:
    formula = re.sub(r"^(\w+) \| trials\((\w+)\)", r"cbind(\1, \2 - \1)", formula)
    return re.sub(r"\(([^()|]+) \| (\w+) \+ (\w+)\)", r"(\1 | \2) + (\1 | \3)", formula)


def time_lme4(case: Case, path: Path, rscript: str) -> Timing:
    arguments = [
        path,
        lme4_formula(case["formula"]),
        case["family"].replace("bernoulli", "binomial"),
        case.get("REML", False),
        ",".join(case.get("factors", ())) or "-",
        BUDGET,
    ]
    command = [*shlex.split(rscript), str(Path(__file__).with_suffix(".R")), *map(str, arguments)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return Timing(*map(float, output.split()))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("shared", type=Path, help="the folder with data/ and reference/")
    parser.add_argument("--rscript", default="Rscript", help="the command that runs R with lme4")
    parser.add_argument("--clock", choices=("wall", "cpu"), default="wall")
    parser.add_argument("--cases", default="", help="a regular expression for the cases' names")
    options = parser.parse_args()
    print("| Case | brmspy (ms) | lme4 (ms) | Times as fast | Target | Log-likelihood over lme4's | Met |")
    print("|---|--:|--:|--:|--:|--:|---|")
    met = []
    for case in json.loads((options.shared / "reference" / "lme4.json").read_text()):
        if not re.search(options.cases, case["id"]):
            continue
        path, target = options.shared / "data" / case["data"], TARGETS.get(case["id"], 1)
        timings = time_brmspy(case, path), time_lme4(case, path, options.rscript)
        ours, theirs = (1000 * getattr(timing, options.clock) for timing in timings)
        gain = timings[0].loglik - timings[1].loglik
        met.append(theirs >= target * ours and gain > (-0.01 if case["family"] == "gaussian" else -0.05))
        print(
            f"| {case['id']} | {ours:,.1f} | {theirs:,.1f} | {theirs / ours:.1f} | {target} | {gain:z.3f} "
            f"| {'yes' if met[-1] else 'NO'} |",
            flush=True,
        )
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
