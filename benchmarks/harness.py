"""What the benchmarks share: results that survive an interruption, timing and Markdown tables."""

import argparse
import json
import math
import sys
import time
import traceback
from pathlib import Path
from statistics import geometric_mean, median


def parser_for(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--work",
        type=lambda text: Path(text).absolute(),
        default=Path.home() / ".cache" / "brmspy-benchmarks",
        help="the folder for results and compiled models",
    )
    parser.add_argument("--redo", nargs="+", default=[], help="forget results whose keys have such a part")
    parser.add_argument("--tables", action="store_true", help="run nothing; print the results so far")
    return parser


class Results:
    """A file with a line of JSON for each finished measurement. The last line with a key counts."""

    def __init__(self, name, options):
        options.work.mkdir(parents=True, exist_ok=True)
        self.path, self.options, self.fresh = options.work / f"{name}.jsonl", options, set()
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        self.rows = {tuple(key): row for key, row in map(json.loads, lines)}

    def get(self, *key):
        """The result, or an empty one if it is missing or failed."""
        row = self.rows.get(key, {})
        return {} if "error" in row else row

    def under(self, *start):
        return [row for key in self.rows if key[: len(start)] == start and (row := self.get(*key))]

    def is_due(self, *key):
        is_stale = any(str(part) in self.options.redo for part in key)
        return not self.options.tables and key not in self.fresh and (is_stale or not self.get(*key))

    def add(self, key, row):
        self.rows[key] = row
        self.fresh.add(key)
        with self.path.open("a") as file:
            file.write(json.dumps([key, row], default=float) + "\n")

    def measure(self, key, function, *arguments):
        """Call the function unless its result is known. A failure is printed, and tried again next run."""
        if self.is_due(*key):
            try:
                row = function(*arguments)
            except Exception:
                row = {"error": traceback.format_exc(limit=-2)}
            self.add(key, row)
            log(*key, *(f"{name}={text(value)}" for name, value in row.items() if type(value) is not list))
        return self.get(*key)


def log(*words):
    print(time.strftime("%H:%M:%S"), *words, file=sys.stderr, flush=True)


def timed(function, *arguments, **options):
    started = time.perf_counter()
    value = function(*arguments, **options)
    return time.perf_counter() - started, value


def middle(rows, name):
    """The median of a field. What is missing is NaN, which passes through ratios and prints as a dash."""
    values = [row[name] for row in rows if name in row]
    return median(values) if values else math.nan


def text(value):
    if not isinstance(value, float):
        return str(value)
    if math.isnan(value):
        return "–"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def print_table(title, header, rows):
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(text(cell).replace("|", "\\|") for cell in row) + " |", flush=True)


def print_targets(targets):
    """Each target is a label, the ratios by case, and the least allowed for each and for their mean."""
    rows = []
    for label, ratios, each, overall in targets:
        known = {case: ratio for case, ratio in ratios.items() if not math.isnan(ratio)}
        if known:
            worst, mean = min(known, key=known.get), geometric_mean(known.values())
            misses = [case for case, ratio in known.items() if ratio < (each or 0)]
            misses += ["the mean"] if mean < (overall or 0) else []
            counted, smallest = f"{len(known)} of {len(ratios)}", f"{text(known[worst])} ({worst})"
            rows.append(
                [label, counted, smallest, each or "", mean, overall or "", ", ".join(misses) or "none"]
            )
    print_table(
        "Targets", ["Ratio", "Cases", "Smallest", "Target", "Geometric mean", "Target", "Missed"], rows
    )
