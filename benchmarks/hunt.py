"""A search for slow fits, slow calls and disagreements with the plain program: python -m benchmarks.hunt

Each model gets two chains on the default settings, with each parameterization. A fit that reaches its
limit is stopped. A stopped plain fit is credited with an effective draw for each draw that it was asked
for, so its ratio is a lower bound.
"""

import math
import signal
import time
import warnings
from contextlib import suppress
from itertools import chain

import numpy as np
from matplotlib import pyplot

import brmspy as bp
from benchmarks.hard_cases import BY_SUBJECT, MANY_COLUMNS
from benchmarks.harness import Results, parser_for, print_table, print_targets
from benchmarks.hunt_models import EDGES, MODELS
from benchmarks.workers import PARAMETERS
from brmspy.backends.embedded import _compile
from brmspy.posterior.convergence import convergence

CASES = BY_SUBJECT | EDGES | MANY_COLUMNS | MODELS
CHAINS, DRAWS = 2, 1000
CALLS = {
    "summary": lambda fit, _: repr(fit.summary()),
    "loo": lambda fit, _: fit.loo(),
    "fitted": lambda fit, _: fit.fitted(),
    "predict": lambda fit, _: fit.predict(seed=1),
    "bayes_R2": lambda fit, _: fit.bayes_R2(),
    "emmeans": lambda fit, predictor: repr(fit.emmeans(predictor)),
    "avg_comparisons": lambda fit, predictor: repr(fit.avg_comparisons(predictor)),
    "conditional_effects": lambda fit, predictor: fit.conditional_effects(predictor),
    "pp_check": lambda fit, _: fit.pp_check(),
}


class Overdue(BaseException):
    """Like Ctrl-C, which the product passes on."""


def stop(*_):
    raise Overdue


def attempt(call, limit, options):
    """The seconds that a call took, and its value, which is None if it was stopped."""
    clock, timer = (
        (time.process_time, signal.ITIMER_PROF) if options.cpu else (time.perf_counter, signal.ITIMER_REAL)
    )
    started, value = clock(), None
    signal.setitimer(timer, limit)
    try:
        with suppress(Overdue):
            value = call()
    finally:
        signal.setitimer(timer, 0)
    return clock() - started, value


def judged(fit):
    draws = fit.as_draws_df().filter(regex=PARAMETERS)
    draws = draws.loc[:, draws.std() > 0]
    measures = convergence(draws.to_numpy().T.reshape(draws.shape[1], CHAINS, -1))
    ess, steps = float(measures.ess_bulk.min()), fit.posterior.statistics["n_leapfrog__"].sum()
    # Medians, since some posteriors have no mean. Of a normal, the quartiles are 1.35 SDs apart.
    low, middle, high = np.quantile(draws, [0.25, 0.5, 0.75], axis=0)
    errors = 1.25 * (high - low) / 1.35 / np.sqrt(measures.ess_bulk)
    return {
        "ess": ess,
        "gradients": float(steps / ess),
        "divergences": int(fit.diagnostics.divergences),
        "rhat": float(measures.rhat.max()),
        "medians": list(zip(draws.columns, middle, errors, strict=True)),
    }


def call_times(fit, frame, options):
    """A call that does not apply to the model is left out."""
    words = str(fit.formula).partition("~")[2].replace("(", " ").replace(")", " ").replace(",", " ").split()
    predictor, times = next((word for word in words if word in frame), None), []
    for name, call in CALLS.items():
        try:
            times.append((name, attempt(lambda: call(fit, predictor), options.call_limit, options)[0]))  # noqa: B023
        except bp.BrmspyError:
            continue
    pyplot.close("all")
    return times


def run(name, side, limit, options):
    arguments = CASES[name]() | {"parameterization": side}
    _compile(bp.stancode(**arguments))
    settings = {"chains": CHAINS, "cores": 1 if options.cpu else 2, "progress": False, "seed": options.seed}
    seconds, fit = attempt(lambda: bp.brm(**arguments, **settings), limit, options)
    if fit is None:
        return {"seconds": seconds, "rate": CHAINS * DRAWS * (side == "plain") / seconds, "stopped": True}
    row = {"seconds": seconds} | judged(fit)
    calls = call_times(fit, arguments["data"], options) if side == "auto" and options.call_limit else []
    return row | {"rate": row["ess"] / seconds, "calls": calls}


def disagreement(default, plain):
    """The largest difference of medians in Monte Carlo errors, where both runs converged."""
    if max(row.get("rhat", math.inf) for row in (default, plain)) > 1.05:
        return math.nan
    pairs = zip(default["medians"], plain["medians"], strict=True)
    return max(abs(ours[1] - theirs[1]) / math.hypot(ours[2], theirs[2]) for ours, theirs in pairs)


def print_tables(results):
    table, ratios, calls = [], {}, []
    for name in CASES:
        if all(rows := [results.get(name, side) for side in ("auto", "plain")]):
            ratios[name] = rows[0]["rate"] / rows[1]["rate"] or math.nan
            fields = ("seconds", "ess", "gradients", "divergences")
            cells = [row.get(field, math.nan) for field in fields for row in rows]
            table.append([name, *cells, disagreement(*rows), ratios[name], "over" * ("stopped" in rows[1])])
            calls += [[name, *each] for each in rows[0].get("calls", ())]
    measures = chain(*((each, "plain") for each in ("Seconds", "ESS", "Gradients a draw", "Divergences")))
    header = ["Model", *measures, "Disagreement", "Ratio", ""]
    print_table("Slowest first", header, sorted(table, key=lambda row: np.nan_to_num(row[-2])))
    worst = [sorted((row for row in calls if row[1] == call), key=lambda row: -row[2])[:3] for call in CALLS]
    print_table("Each call's slowest models", ["Model", "Call", "Seconds"], [*chain(*worst)])
    groups = [("By subject", BY_SUBJECT, 3), ("Edges", EDGES | MANY_COLUMNS, 0.8), ("Models", MODELS, 0.8)]
    print_targets(
        [
            (label, {name: ratios.get(name, math.nan) for name in names}, least, None)
            for label, names, least in groups
        ]
    )


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES, metavar="NAME")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--limit", type=float, default=10, help="the most seconds for a fit")
    parser.add_argument("--least", type=float, default=1, help="seconds for plain, even once it has lost")
    parser.add_argument("--call-limit", type=float, default=1, help="seconds for a later call; 0 for none")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, on a busy machine")
    options = parser.parse_args()
    results = Results("hunt", options)
    warnings.simplefilter("ignore", bp.BrmspyWarning)
    for alarm in (signal.SIGALRM, signal.SIGPROF):
        signal.signal(alarm, stop)
    pyplot.switch_backend("agg")
    try:
        for name in options.cases:
            rate = results.measure((name, "auto"), run, name, "auto", options.limit, options).get("rate")
            enough = (3 if name in BY_SUBJECT else 1) * CHAINS * DRAWS / (rate or math.inf)
            limit = np.clip(enough, options.least, options.limit)
            results.measure((name, "plain"), run, name, "plain", limit, options)
    finally:
        print_tables(results)


if __name__ == "__main__":
    main()
