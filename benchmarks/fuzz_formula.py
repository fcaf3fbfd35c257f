"""Fuzz the formula parser and the design builder: the only outcomes are a result or a BrmspyError.

Run `python benchmarks/fuzz_formula.py --cases 100000 --seed 1`. It exits with 1 on any other outcome.
"""

import argparse
import random
import sys
import traceback
import warnings
from collections import Counter
from typing import get_args

import numpy as np
import pandas as pd

from brmspy.design import ResponseFormula, aliased_columns, build_design, groups_confounded_with_residual
from brmspy.design.encoded import ResponseKind
from brmspy.errors import BrmspyError
from brmspy.formula import parse_formula

COLUMNS = ["x", "z", "f", "g", "o", "flag", "n", "`a b`", "größe"]
ODD_VALUES = [
    "day",
    "one",
    "gap",
    "Intercept",
    ".",
    "0",
    "1",
    "2",
    "2.5",
    "1e308",
    "Inf",
    "TRUE",
    "'a'",
    "''",
]
FUNCTIONS = (
    "I log exp sqrt scale center poly factor ordered relevel offset mo s col gr c mean sd ifelse round twice"
)
KEYWORDS = "k by degree raw levels ref center scale dist cor id base digits sigma lb ub y2 x"
OPERATORS = [*"++++**::-/^|&<", "||", "==", "!=", "%in%", "%%"]
NOISE = [*"()[]{}~|,=`'\"\\$%!.;#@ \n\x00é²٣", "**", "//", "1e", "__"]


def make_data() -> pd.DataFrame:
    rng, rows = np.random.default_rng(0), 40
    numbers = {name: rng.gamma(2, size=rows) for name in ("y", "x", "a b", "größe")}
    others = {
        "z": rng.normal(size=rows),
        "f": rng.choice(["a", "b", "c d"], rows),
        "g": rng.integers(6, size=rows),
        "o": pd.Categorical.from_codes(rng.integers(3, size=rows), ["lo", "mid", "hi"], ordered=True),
        "flag": rng.random(rows) < 0.5,
        "n": rng.integers(1, 5, rows),
        "day": pd.date_range("2020-01-01", periods=rows),
        "one": 1,
        "gap": np.where(rng.random(rows) < 0.3, np.nan, 1.5),
    }
    return pd.DataFrame(numbers | others)


def call(rng: random.Random, functions: str, depth: int) -> str:
    arguments = [expression(rng, depth - 1) for _ in range(rng.choice([0, 1, 1, 1, 1, 1, 2, 2, 3]))]
    if rng.random() < 0.2:
        arguments.append(f"{rng.choice(KEYWORDS.split())} = {rng.choice(COLUMNS + ODD_VALUES)}")
    return f"{rng.choice(functions.split())}({', '.join(arguments)})"


def expression(rng: random.Random, depth: int) -> str:
    choice = rng.random()
    if depth <= 0 or choice < 0.3:
        return rng.choice(COLUMNS if rng.random() < 0.75 else ODD_VALUES)
    if choice < 0.55:
        return call(rng, FUNCTIONS, depth)
    if choice < 0.6:
        return rng.choice("-+!") + expression(rng, depth - 1)
    text = f"{expression(rng, depth - 1)} {rng.choice(OPERATORS)} {expression(rng, depth - 1)}"
    return f"({text})" if rng.random() < 0.4 else text


def formula(rng: random.Random) -> str:
    left = rng.choice(["y", "y", "n", "flag", "o", "mvbind(y, n)", expression(rng, 2)])
    if rng.random() < 0.2:
        left += " | " + call(rng, "trials weights se cens trunc", 2)
    text = f"{left} ~ {expression(rng, rng.randint(1, 3))}"
    if rng.random() < 0.4:
        text += f" + ({expression(rng, 1)} {rng.choice(['|', '||', '|p|'])} {expression(rng, 1)})"
    while rng.random() < 0.15:
        position = rng.randrange(len(text))
        text = text[:position] + rng.choice(NOISE) + text[position + rng.randint(0, 2) :]
    return text


def exercise(text: str, kind: ResponseKind, data: pd.DataFrame) -> None:
    parsed = parse_formula(text)
    assert parse_formula(str(parsed)) == parsed
    responses = [ResponseFormula({"mu": each}, kind) for each in parsed.split() or [parsed]]
    functions = {"twice": lambda x: x * 2}
    design = build_design(responses, data, functions=functions)
    predictor = design.responses[0].predictors["mu"]
    assert np.isfinite(predictor.matrix).all()
    aliased_columns(predictor.matrix)
    groups_confounded_with_residual(predictor.groups)
    design.log_jacobian(0)
    try:
        rebuilt = build_design(responses, design.data, functions=functions)
        subset = design.encode(data.iloc[design.positions[:3]], response=True)
        parsed.with_groups(parsed.groups).update(". ~ .")
    except BrmspyError as error:
        raise AssertionError("The training data were refused the second time") from error
    assert np.array_equal(rebuilt.responses[0].predictors["mu"].matrix, predictor.matrix)
    assert np.allclose(subset.responses[0].predictors["mu"].matrix, predictor.matrix[:3])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    rng, data = random.Random(options.seed), make_data()
    outcomes: Counter[str] = Counter()
    warnings.simplefilter("error")
    for _ in range(options.cases):
        text, kind = formula(rng), rng.choice(["real"] * 8 + list(get_args(ResponseKind)))
        try:
            exercise(text, kind, data)
            outcomes["built"] += 1
        except BrmspyError:
            outcomes["refused"] += 1
        except Exception as error:
            outcomes["crashed"] += 1
            place = traceback.extract_tb(error.__traceback__)[-1]
            print(f"{place.name}:{place.lineno} {error.__cause__ or error!r} | {kind} {text!r}")
    print(dict(outcomes))
    return int(outcomes["crashed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
