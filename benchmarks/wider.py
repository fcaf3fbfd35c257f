"""Effective draws a second on the wider catalogue of models: python -m benchmarks.wider SHARED"""

from benchmarks.cases import reference_cases
from benchmarks.harness import Results, middle, print_table, print_targets
from benchmarks.sampling import PEERS, measure, parse_options, print_runs, rates_of

# Each part of the catalogue, with the least ratio to the fastest peer and the least mean ratio to brms.
PARTS = {
    "Families, mixtures and non-linear formulas": (slice(20), 2, 25),
    "Structure and shrinkage": (slice(20, 37), 2, 25),
    "Incomplete data": (slice(37, None), None, 10),
}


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
    targets = []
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
