"""What surrounds a fit, beside brms: python -m benchmarks.workflow SHARED"""

import json
import math
import os
import re
import shlex
import subprocess
import tracemalloc
import warnings
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib
import numpy as np

import brmspy as bp
from benchmarks.calls import (
    BUDGET,
    REPEATS,
    SMOOTH_CALLS,
    SUBJECTS,
    draws_calls,
    median_seconds,
    own_calls,
    paired_calls,
    run_python,
)
from benchmarks.cases import KWDYZ, brm_arguments, read_data, reference_cases
from benchmarks.harness import Results, log, middle, print_table, print_targets, timed
from benchmarks.workers import HERE, Worker, parser_with_workers

PARTS = ["example", "kfold", "calls", "prune", "memory", "own"]
MORE_CASES = [
    KWDYZ | {"id": "large", "formula": "log(rt) ~ tar + (1 + tar | subj)"},
    {"id": "small", "data": "Machines.csv", "formula": "score ~ Machine + (Machine | Worker)"},
    {"id": "small_smooth", "data": "mcycle.csv", "formula": "accel ~ s(times)"},
    {
        "id": "large_smooth",
        "data": "dative.csv",
        "formula": "log(LengthOfRecipient) ~ s(LengthOfTheme) + (1 | Verb)",
    },
    {"id": "kb07", "data": "kb07.csv", "formula": "RTtrunc ~ S * P * C + (1 + S * P * C | subj + item)"},
    {"id": "lectures", "data": "InstEval.csv", "formula": "y ~ service + (1 | s) + (1 | d) + (1 | dept)"},
]


class Workflow:
    """A method for each part. Keys end in the side that ran, so `--redo brmspy` leaves brms's results."""

    def __init__(self, options, results, brms, scratch):
        self.options, self.results, self.brms, self.scratch = options, results, brms, scratch
        self.cases = reference_cases(options.shared, *({"family": "gaussian"} | case for case in MORE_CASES))
        self.fit, self.held = cache(self.sample_and_save), None

    def sample_and_save(self, name):
        fit = self.sample(name)
        fit.save(self.scratch / f"{name}.brmspy")
        return fit

    def sample(self, name):
        return bp.brm(**brm_arguments(self.cases[name]), seed=1, iter=self.options.iter)

    def time(self, key, call, name=None):
        row = self.results.measure((*key, "brmspy"), lambda: median_seconds(call, name and self.fit(name)))
        return row.get("seconds", math.nan)

    def brms_fit(self, name):
        if self.held is None or self.brms.warmed[0] != self.cases[name]:
            self.held = None
            self.held = self.brms.fit(self.cases[name], 1, self.options.iter)
        return self.held

    def saved_brms_fit(self, name):
        if not (saved := self.options.work / "brms" / name / "fit.rds").exists():
            self.brms_fit(name)
            self.brms.ask("call", code=f"saveRDS(fit, '{saved}')", repeats=1, budget=BUDGET)
        return str(saved)

    def brms_call(self, name, code, repeats=REPEATS):
        request = {"code": code, "repeats": repeats, "budget": BUDGET, "saved": self.saved_brms_fit(name)}
        self.held = None  # R now holds the saved fit.
        if self.options.rscript_saved and code.startswith(("modelsummary::", "marginaleffects::")):
            return self.call_in_other_r(request)
        return self.brms.ask("call", **request)

    def call_in_other_r(self, request):
        reply = self.scratch / "reply.json"
        line = json.dumps(request | {"task": "call", "reply": str(reply)})
        command = [*shlex.split(self.options.rscript_saved), HERE / "brms.R"]
        subprocess.run(command, input=line + "\n", text=True, capture_output=True, check=True)
        if "error" in (answer := json.loads(reply.read_text())):
            raise RuntimeError(answer["error"])
        return answer

    def example(self):
        def analyse(name):
            return self.brms_fit(name) | {"loo": self.brms_call(name, "loo(fit)", 1)["seconds"]}

        script, data = (
            HERE.parent / "examples" / "gibson_wu.py",
            self.options.shared / "data/gibsonwu2012data.txt",
        )
        empty = os.environ | {"BRMSPY_CACHE": str(self.scratch / "cache")}
        key = ("example", "first", "brmspy")
        first = self.results.measure(
            key, lambda: {"seconds": timed(run_python, script, data, env=empty, cwd=self.scratch)[0]}
        )
        later = self.time(
            ("example", "later"), lambda _: run_python(script, data, env=empty, cwd=self.scratch)
        )
        names = ["gw_fixed", "gw_intercepts", "gw_uncorrelated", "gw_maximal"]
        rows = [self.results.measure(("example", name, "brms"), analyse, name) for name in names]
        theirs = sum(middle([row], field) for row in rows for field in ("compile", "seconds", "loo"))
        runs = {"empty cache": middle([first], "seconds"), "later": later}
        rows = [[label, ours, theirs, theirs / ours, 15] for label, ours in runs.items()]
        header = ["Run", "Whole script", "brms: four compiles, fits and LOO", "Ratio", "Target"]
        print_table("Gibson and Wu, in seconds", header, rows)

    def kfold(self):
        folds = np.random.default_rng(1).permutation(len(read_data(self.cases["gw_maximal"]))) % 10 + 1

        def ours():
            runs = [timed(self.fit("gw_maximal").kfold, folds=folds, seed=seed) for seed in range(1, 5)]
            by_fold = np.array([np.bincount(folds, result.pointwise) for _, result in runs])
            error = np.sqrt(by_fold.var(axis=0, ddof=1).sum())
            return {"seconds": np.median([run[0] for run in runs]), "elpd": runs[0][1].elpd, "mcse": error}

        def theirs():
            self.brms_fit("gw_maximal")
            return self.brms.ask("kfold", folds=folds.tolist())

        rows = {
            side: self.results.measure(("kfold", side), run)
            for side, run in (("brmspy", ours), ("brms", theirs))
        }
        table = [
            [side, *(middle([row], f) for f in ("seconds", "elpd", "mcse"))] for side, row in rows.items()
        ]
        header = ["", "Seconds", "elpd", "Monte Carlo error", "Times as fast (target 10)"]
        print_table("10-fold of `gw_maximal`", header, [[*row, table[1][1] / row[1]] for row in table])

    def calls(self):
        table = []
        for name in (*SUBJECTS, "small_smooth", "large_smooth"):
            data, file = read_data(self.cases[name]), self.scratch / f"{name}.brmspy"
            pairs = (
                paired_calls(name, data, file) | draws_calls(name, data) if name in SUBJECTS else SMOOTH_CALLS
            )
            for label, (call, code) in pairs.items():
                if not re.search(self.options.calls, f"{name} {label}"):
                    continue
                ours = self.time(("calls", name, label), call, name)
                row = self.results.measure(("calls", name, label, "brms"), self.brms_call, name, code)
                theirs = middle([row], "seconds")
                table.append([f"`{name}`", label, ours, theirs, theirs / ours])
        print_table("After the fit, in seconds", ["Case", "Call", "brmspy", "brms", "Ratio"], table)
        print_targets([("brms / brmspy", {f"{row[0]} {row[1]}": row[-1] for row in table}, 2, None)])

    def prune(self):
        if self.options.kb07_stand_in:
            runs, label = (
                Results("sampling", self.options).under("kb07_maximal", "brms"),
                "brms, log response",
            )
        else:
            runs, label = [self.results.measure(("prune", "brms"), self.brms_fit, "kb07")], "brms"
        label += "".join({f", iter = {run['iter']}" for run in runs if "iter" in run})
        theirs, table = middle(runs, "seconds"), []
        for rule in ("cautious", "parsimonious"):
            ours = self.time(("prune", rule), lambda fit, rule=rule: bp.prune(fit, rule=rule, seed=1), "kb07")
            table.append([rule, ours, theirs, theirs / ours, 1])
        print_table(
            "kb07, in seconds", ["Rule", "`prune`", f"One compiled fit: {label}", "Ratio", "Target"], table
        )

    def memory(self):
        def measure():
            fit = self.sample("lectures")
            tracemalloc.start()
            try:
                seconds, _ = timed(fit.loo)
                return {"seconds": seconds, "megabytes": tracemalloc.get_traced_memory()[1] / 1e6}
            finally:
                tracemalloc.stop()

        row = self.results.measure(("memory", "brmspy"), measure)
        table = [[middle([row], "megabytes"), "under 500", middle([row], "seconds")]]
        print_table("LOO on InstEval", ["Peak MB beyond the fit", "Target", "Seconds while traced"], table)

    def own(self):
        table = [
            [f"`{code}`", self.time(("own", code), lambda _, code=code: run_python("-c", code))]
            for code in ("import pandas", "import brmspy", "from brmspy import brm")
        ]
        print_table("Starting Python", ["Statement", "Seconds"], table)
        columns = {}
        for name, predictor in (("small", "Machine"), ("large", "tar")):
            calls = own_calls(self.cases[name], predictor, self.scratch)
            columns[name] = [self.time(("own", name, label), call, name) for label, call in calls.items()]
        header = ["Call", "Machines, 54 rows", "KWDYZ, 28,710 rows"]
        print_table("brmspy alone, in seconds", header, zip(calls, *columns.values(), strict=True))


def main():
    parser = parser_with_workers(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument(
        "--kb07-stand-in", action="store_true", help="use brms's time from benchmarks.sampling"
    )
    parser.add_argument(
        "--rscript-saved", help="an R with modelsummary and marginaleffects, if that is another"
    )
    parser.add_argument("--calls", default="", help="a regular expression for a case's name, then a call's")
    options = parser.parse_args()
    os.environ["BRMSPY_BACKEND"] = "embedded"
    matplotlib.use("agg")
    warnings.simplefilter("ignore", bp.BrmspyWarning)
    results = Results("workflow", options)
    with Worker("brms", options) as brms, TemporaryDirectory() as scratch:
        workflow = Workflow(options, results, brms, Path(scratch))
        for part in options.parts:
            try:
                getattr(workflow, part)()
            except Exception as error:
                log(part, "failed:", repr(error))


if __name__ == "__main__":
    main()
