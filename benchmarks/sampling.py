"""Effective draws a second, for brmspy and its peers: python -m benchmarks.sampling SHARED"""

import math
from functools import partial

from benchmarks.cases import BAMBI, KWDYZ, reference_cases
from benchmarks.harness import Results, middle, print_table, print_targets
from benchmarks.workers import PATIENCE, Worker, parser_with_workers, run_seeds

HEADLINE = ["sleepstudy", "gw_maximal", "verbagg", "kb07_maximal"]
CASES = [
    *HEADLINE,
    *("gw_shifted_lognormal", "gw_sigma_by_subject", "radon_unbalanced", "pastes_nested", "dative"),
    *("epilepsy_negbinomial", "inhaler_cumulative", "vowel_multivariate", "kwdyz_maximal"),
]
CONTENDERS = {
    "embedded": "brmspy, embedded",
    "cmdstan": "brmspy, CmdStan",
    "brms": "brms, compiled",
    "stanli": "brms's program on stanli",
    "bambi": "bambi with nutpie",
}
PEERS = ["brms", "stanli", "bambi"]


def parse_options(description, contenders):
    parser = parser_with_workers(description)
    add = parser.add_argument
    add("--cases", nargs="+", help="by default all")
    add("--contenders", nargs="+", choices=list(CONTENDERS), default=list(contenders))
    add("--seeds", type=int, default=3)
    add("--long-run", type=float, default=120, help="a run of more seconds gets one seed")
    add("--limit", type=float, default=300, help="stop a peer after these seconds, and try --short-iter")
    add("--short-iter", type=int, default=300)
    add("--peer-iter", nargs="+", default=[], metavar="CASE=ITER", help="a smaller iter from the start")
    options = parser.parse_args()
    options.peer_iter = {name: int(value) for name, value in (each.split("=") for each in options.peer_iter)}
    if not options.cmdstan and not options.tables and {"cmdstan", "brms", "stanli"} & set(options.contenders):
        parser.error("give --cmdstan")
    return options


def fit(worker, case, options, seed):
    if worker.contender not in PEERS:
        return worker.fit(case, seed, options.iter, PATIENCE)
    if worker.contender == "stanli" and not (options.work / "brms" / case["id"] / "program.txt").exists():
        with Worker("brms", options) as writer:
            writer.ask("program", case=case)
    iterations, stopped = options.peer_iter.get(case["id"], options.iter), {"limit": options.limit}
    try:
        return worker.fit(case, seed, iterations, options.limit)
    except TimeoutError:
        if seed > 1 or (iterations or math.inf) <= options.short_iter:
            return stopped
    try:
        return worker.fit(case, seed, options.short_iter, options.limit) | stopped
    except TimeoutError:
        return stopped


def remarks(name, contender, rows):
    notes = {f"iter = {row['iter']}" for row in rows if "iter" in row}
    notes |= {f"a run was stopped at {row['limit']:g} s" for row in rows if "limit" in row}
    return "; ".join(filter(None, [*sorted(notes), BAMBI[name][1] if contender == "bambi" else ""]))


def detail_rows(results, name):
    for contender, label in CONTENDERS.items():
        if rows := results.under(name, contender):
            fields = [
                middle(rows, field) for field in ("seconds", "bulk", "tail", "rate", "megabytes", "compile")
            ]
            finished = [row for row in rows if "rate" in row]
            divergences = ", ".join(str(row["divergences"]) for row in finished)
            yield [f"`{name}`", label, *fields, divergences, remarks(name, contender, rows)]
        elif (name, contender, 1) in results.rows:
            yield [f"`{name}`", label, *[math.nan] * 7, "failed"]


def rates_of(results, name):
    rates = {contender: middle(results.under(name, contender), "rate") for contender in CONTENDERS}
    brms = [row for row in results.under(name, "brms") if "rate" in row]
    cold = middle([{"rate": row["bulk"] / (row["seconds"] + row["compile"])} for row in brms], "rate")
    best = max((rates[peer] for peer in PEERS if not math.isnan(rates[peer])), default=math.nan)
    return rates | {"cold": cold, "best": best}


def print_runs(results, names):
    header = ["Case", "Contender", "Seconds", "Bulk ESS", "Tail ESS", "ESS a second", "Peak MB"]
    header += ["Compile seconds", "Divergences by seed", "Remarks"]
    print_table("Each run", header, [row for name in names for row in detail_rows(results, name)])


def print_tables(results):
    names = [name for name in CASES if results.under(name)]
    print_runs(results, names)
    rates = {name: rates_of(results, name) for name in CASES}

    def ratios(ours, theirs, chosen=CASES):
        return {name: rates[name][ours] / rates[name][theirs] for name in chosen}

    def label(name):
        is_short = any("iter" in row or "limit" in row for row in results.under(name))
        return f"`{name}`" + " (shortened runs)" * is_short

    pairs = [("embedded", "best"), ("embedded", "brms"), ("cmdstan", "brms")]
    titles = ["Embedded / fastest peer", "Embedded / brms, compiled", "CmdStan / brms, compiled"]
    rows = [
        [
            label(name),
            *(rates[name][each] for each in (*CONTENDERS, "cold")),
            *(ratios(*p)[name] for p in pairs),
        ]
        for name in names
    ]
    print_table("Smallest bulk ESS a second", ["Case", *CONTENDERS.values(), "brms, cold", *titles], rows)
    print_targets(
        [
            (titles[0], ratios(*pairs[0]), 2, 10),
            (titles[1], ratios(*pairs[1]), None, 30),
            (titles[2], ratios(*pairs[2]), 2, 15),
            (f"{titles[1]}: first four", ratios(*pairs[1], HEADLINE), 15, None),
            (f"{titles[2]}: first four", ratios(*pairs[2], HEADLINE), 15, None),
            ("Embedded / brms, cold", ratios("embedded", "cold"), None, None),
        ]
    )


def measure(results, cases, options):
    for name in options.cases or cases:
        for contender in (each for each in options.contenders if each != "bambi" or name in BAMBI):
            with Worker(contender, options) as worker:
                run = partial(fit, worker, cases[name], options)
                run_seeds(results, (name, contender), run, options.seeds, options.long_run)


def main():
    options = parse_options(__doc__, CONTENDERS)
    results, cases = Results("sampling", options), reference_cases(options.shared, KWDYZ)
    try:
        measure(results, {name: cases[name] for name in CASES}, options)
    finally:
        print_tables(results)


if __name__ == "__main__":
    main()
