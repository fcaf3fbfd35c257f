"""Effective draws a second on the wider catalogue of models: python -m benchmarks.wider SHARED"""

import json
import math
import re

from benchmarks.cases import reference_cases
from benchmarks.harness import Results, middle, print_table, print_targets
from benchmarks.sampling import PEERS, measure, parse_options, print_runs, rates_of
from benchmarks.workers import PARAMETERS

# Each part of the catalogue, with the least ratio to the fastest peer and the least mean ratio to brms.
PARTS = {
    "Families, mixtures and non-linear formulas": (slice(20), 2, 25),
    "Structure and shrinkage": (slice(20, 37), 2, 25),
    "Incomplete data": (slice(37, None), None, 10),
}


def gradient_costs(results, name):
    """Gradients after warm-up for each effective draw: ours, and those of brms's reference run."""
    rows = [row for row in results.under(name, "embedded") if "gradients" in row]
    ours = middle([{"cost": row["gradients"] / row["bulk"]} for row in rows], "cost")
    path = results.options.shared / "reference" / "brms" / f"{name}.json"
    if not path.exists():
        return ours, math.nan
    brms = json.loads(path.read_text())
    sizes = [each["ess_bulk"] for key, each in brms["parameters"].items() if re.match(PARAMETERS, key)]
    least = min(size for size in sizes if isinstance(size, int | float))  # A constant has none.
    return ours, brms["gradients_per_draw"] * brms["draws"] / least


def print_tables(results, names):
    done = [name for name in names if results.under(name)]
    print_runs(results, done)
    rates = {name: rates_of(results, name) for name in names}
    ratios = {
        peer: {name: own["embedded"] / own[peer] for name, own in rates.items()} for peer in ("best", "brms")
    }
    rows = [
        [
            f"`{name}`",
            middle(results.under(name, "embedded"), "seconds"),
            *(each[name] for each in ratios.values()),
        ]
        for name in done
    ]
    print_table("Smallest bulk ESS a second", ["Case", "Seconds", "Over the fastest peer", "Over brms"], rows)
    costs = {name: gradient_costs(results, name) for name in names}
    savings = {name: theirs / ours for name, (ours, theirs) in costs.items()}
    rows = [[f"`{name}`", *costs[name], savings[name]] for name in done]
    print_table("Gradients for each effective draw", ["Case", "brmspy", "brms", "brms over brmspy"], rows)
    targets = [("Gradients: brms over brmspy", savings, 1, 8)]
    for label, (part, each, overall) in PARTS.items():
        best, brms = ({name: own[name] for name in names[part]} for own in ratios.values())
        targets += [(f"{label}: fastest peer", best, each, None), (f"{label}: brms", brms, None, overall)]
    print_targets(targets)


def main():
    options = parse_options(__doc__, ["embedded", *PEERS])
    results, cases = Results("wider", options), reference_cases(options.shared, catalogue="wider.json")
    try:
        measure(results, cases, options)
    finally:
        print_tables(results, list(cases))


if __name__ == "__main__":
    main()
