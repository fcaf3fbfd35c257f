"""The default parameterization against the plain one: python -m benchmarks.parameterization SHARED"""

import re
from functools import partial

import numpy as np

from benchmarks.cases import read_data, reference_cases
from benchmarks.hard_cases import HARD_CASES
from benchmarks.harness import Results, middle, print_table, print_targets
from benchmarks.workers import Worker, parser_with_workers, run_seeds

SIDES = ("embedded", "plain")
BASIC_FAMILIES = {"gaussian", "lognormal", "bernoulli", "binomial", "poisson"}
ONE_PLAIN_SEED = {"kb07_maximal", "verbagg"}


def hard_cases(folder):
    folder.mkdir(exist_ok=True)
    for number, (name, (formula, family, simulate)) in enumerate(HARD_CASES.items()):
        path = folder / f"{number}.csv"
        simulate(np.random.default_rng(number)).to_csv(path, index=False)
        yield name, {"id": name, "path": str(path), "formula": formula, "family": family}


def is_extended(case):
    """Whether it goes beyond the basic families with one formula and normal group effects."""
    has_term = re.search(r"\b(cens|trunc|se|gr|mvbind)\(", case["formula"])
    return bool(case["family"] not in BASIC_FAMILIES or "more" in case or has_term)


def count_rows(case):
    return len(read_data(case))


def print_tables(results, cases):
    table, ratios, prone = [], {}, []
    for name in cases:
        runs = [results.under(name, side) for side in SIDES]
        seconds, sizes, rates = (
            [middle(rows, field) for rows in runs] for field in ("seconds", "bulk", "rate")
        )
        divergences = [[row["divergences"] for row in rows] for rows in runs]
        ratios[name] = rates[0] / rates[1]
        if all(runs) and np.mean(divergences[0]) > np.mean(divergences[1]):
            prone.append(name)
        if (name, SIDES[0], 1) in results.rows:
            counts = [", ".join(map(str, each)) or "failed" for each in divergences]
            table.append([name, *seconds, *sizes, *rates, ratios[name], *counts])
    header = ["Case", "Seconds", "plain", "Bulk ESS", "plain", "ESS a second", "plain", "Ratio"]
    print_table("Default against plain", [*header, "Divergences by seed", "plain"], table)
    extended = [name for name, case in cases.items() if is_extended(case)]
    large = [name for name in extended if count_rows(cases[name]) > 100]
    groups = [
        ("Reference cases", [name for name in cases if name not in HARD_CASES], 0.8, None),
        ("Hard cases", HARD_CASES, 0.8, None),
        ("Further families and model kinds, over 100 rows", large, 2, 5),
        ("The same, up to 100 rows", [name for name in extended if name not in large], 0.8, None),
    ]
    print_targets(
        [(label, {name: ratios[name] for name in names}, *goals) for label, names, *goals in groups]
    )
    print("\nMore divergences a run than plain:", "; ".join(prone) or "none")


def main():
    parser = parser_with_workers(__doc__)
    parser.add_argument("--cases", nargs="+", help="names; 'hard' and 'reference' stand for all of a kind")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--long-run", type=float, default=120, help="a run of more seconds gets one seed")
    options = parser.parse_args()
    results = Results("parameterization", options)
    kinds = {"hard": dict(hard_cases(options.work / "hard")), "reference": reference_cases(options.shared)}
    cases = kinds["hard"] | kinds["reference"]
    chosen = [name for each in options.cases or kinds for name in kinds.get(each, [each])]
    if unknown := set(chosen) - set(cases):
        parser.error(f"unknown cases: {unknown}")
    try:
        with Worker("embedded", options) as default, Worker("plain", options) as plain:
            for name in chosen:
                for worker in (default, plain):
                    seeds = 1 if worker is plain and name in ONE_PLAIN_SEED else options.seeds
                    run = partial(worker.fit, cases[name], iterations=options.iter)
                    run_seeds(results, (name, worker.contender), run, seeds, options.long_run)
    finally:
        print_tables(results, cases)


if __name__ == "__main__":
    main()
