"""Large crossed designs, beside point estimates in R and an earlier brmspy: python -m benchmarks.crossed"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.crossed_cases import CASES, PARTS, arguments
from benchmarks.harness import Results, middle, parser_for, print_table, print_targets

HERE = Path(__file__).resolve().parent
ESTIMATORS = {"bernoulli": "lme4::glmer", "negbinomial": "glmmTMB", "cumulative": "ordinal::clmm"}
GAINS = dict.fromkeys([*ESTIMATORS, "megastudy"], 2) | {"lognormal": 3}
"""The least ratio to the baseline that is aimed at."""
RUNS = {
    "estimate": ESTIMATORS,
    "until": ESTIMATORS,
    "default": CASES,
    "baseline": CASES,
    "apart": PARTS,
}
"""The cases that each kind of run applies to."""


def last_line(command, **environment):
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout.splitlines()[-1]


def estimate(name, options):
    call, path = arguments(name, options.share), options.work / f"crossed_{name}.csv"
    call["data"].to_csv(path, index=False)
    command = [*shlex.split(options.rscript), HERE / "crossed.R", path, call["formula"], call["family"]]
    return dict(zip(("seconds", "cpu"), map(float, last_line(command).split()), strict=True))


def sample(name, run, seed, options):
    chosen = {"until": {"until": {"ess": 1000}}, "apart": {"apart": True}}.get(run, {})
    chosen |= {"seed": seed, "cores": 2, "backend": "embedded"}
    command = [sys.executable, HERE / "crossed_cases.py", name, str(options.share), json.dumps(chosen)]
    return json.loads(last_line(command, PYTHONPATH=str(installed(run, options))))


def installed(run, options):
    """A folder to import brmspy from. A bare checkout would get the installed package's templates."""
    source, folder = options.baseline if run == "baseline" else HERE.parent, options.work / "crossed_package"
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(source / "brmspy", folder / "brmspy")
    shutil.copytree(source / "stan_templates", folder / "brmspy" / "stan_templates")
    return folder


def measure(results, name, run, options):
    if run == "estimate":
        results.measure((name, run, 1), estimate, name, options)
        return
    for seed in range(1, options.seeds + 1):
        row = results.measure((name, run, seed), sample, name, run, seed, options)
        if seed == 1 and (not row or row["seconds"] > options.long_run):
            break


def print_tables(results):
    def value(name, run, field):
        return middle(results.under(name, run), field)

    def ratios(names, above, below, field):
        return {name: value(name, above, field) / value(name, below, field) for name in names}

    fields = ("seconds", "cpu", "bulk", "rate", "divergences")
    rows = [
        [f"`{name}`", ESTIMATORS[name] if run == "estimate" else run, *(value(name, run, x) for x in fields)]
        for name in CASES
        for run in RUNS
        if results.under(name, run)
    ]
    print_table(
        "Each run", ["Case", "Run", "Seconds", "CPU seconds", "Bulk ESS", "ESS a second", "Divergences"], rows
    )
    print_targets(
        [
            ("Seconds, estimate / until", ratios(ESTIMATORS, "estimate", "until", "seconds"), 1, None),
            *(
                (
                    f"ESS a second, default / baseline: {name}",
                    ratios([name], "default", "baseline", "rate"),
                    gain,
                    None,
                )
                for name, gain in GAINS.items()
            ),
            ("CPU seconds, apart / together", ratios(PARTS, "apart", "default", "cpu"), 1, None),
        ]
    )


def main():
    parser = parser_for(__doc__)
    add = parser.add_argument
    add("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    add("--runs", nargs="+", choices=list(RUNS), default=list(RUNS))
    add("--rscript", default="Rscript", help="the command, which may have several words")
    add("--baseline", type=lambda text: Path(text).absolute(), help="a checkout of an earlier brmspy")
    add("--seeds", type=int, default=3)
    add("--long-run", type=float, default=15, help="a run of more seconds gets one seed")
    add("--share", type=float, default=1, help="of the subjects, for a quick trial")
    options = parser.parse_args()
    results = Results("crossed", options)
    try:
        for name in options.cases:
            for run in options.runs:
                if name in RUNS[run] and (options.baseline or run != "baseline"):
                    measure(results, name, run, options)
    finally:
        print_tables(results)


if __name__ == "__main__":
    main()
