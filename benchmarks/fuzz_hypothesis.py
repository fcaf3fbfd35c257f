"""Feed random hypotheses to a small fit: python benchmarks/fuzz_hypothesis.py [CASES] [SEED].

A case must end in a BrmspyError, or in a table that prints, with finite estimates, an ordered interval,
an evidence ratio that is not negative, and a note wherever that ratio is missing.
"""

import random
import sys
import traceback
import warnings
from collections import Counter

import numpy as np
import pandas as pd

import brmspy as bp

NAMES = ["Intercept", "x", "fb", "x:fb", "`x:fb`", "b_x", "sigma", "sd_g__x", "cor_g__Intercept__x"]
NAMES += ["r_g[1,x]", "lprior"]
NUMBERS = ["0", "1", "2", "0.5", ".1", "1e-3", "10"]
ODD = ["1e999", "1e200", "1e-300", "Inf", "TRUE", "nan", "y", "'x'", "", "x[1]", "é", "x.y", "2x", "``"]
FUNCTIONS = ["exp", "log", "abs", "sqrt", "plogis", "round", "I", "", "-", "mean"]
OPERATORS = ["+", "+", "-", "-", "*", "/", "^", "**", ">", "%%", ":"]
SIGNS = ["=", "=", "=", "<", ">", "==", "<=", ">=", "!=", ""]
OPTIONS = [{}] * 8 + [{"class_": None}, {"class_": "sd", "group": "g"}, {"scope": "coef"}, {"scope": "ranef"}]


def make_fit() -> bp.Fit:
    rng, rows = np.random.default_rng(0), np.arange(80)
    data = pd.DataFrame({"y": rng.normal(size=80), "x": rng.normal(1, 1, 80), "g": rows // 10})
    data["f"] = np.resize(["a", "b"], 80)
    priors = [bp.set_prior("normal(0, 1)"), bp.set_prior("normal(0, 1)", class_="sd")]
    return bp.brm("y ~ x * f + (x | g)", data, prior=priors, chains=2, seed=1, progress=False)


def random_expression(rng: random.Random, depth: int) -> str:
    kind = rng.random()
    if depth == 0 or kind < 0.4:
        return rng.choice(rng.choices([NAMES, NUMBERS, ODD], [12, 5, 1])[0])
    if kind < 0.6:
        return f"{rng.choice(FUNCTIONS)}({random_expression(rng, depth - 1)})"
    return f" {rng.choice(OPERATORS)} ".join(random_expression(rng, depth - 1) for _ in range(2))


def random_hypothesis(rng: random.Random) -> str:
    text = f"{random_expression(rng, 2)} {rng.choice(SIGNS)} {random_expression(rng, 1)}"
    if rng.random() < 0.15:
        position = rng.randrange(len(text))
        text = text[:position] + rng.choice('()[],;~`"$ −\n') + text[position + rng.randrange(2) :]
    return text


def check(fit: bp.Fit, text: str, options: dict) -> None:
    result = fit.hypothesis(text, **options)
    table = result.table
    assert np.isfinite(table[["Estimate", "Est.Error"]]).all(axis=None)
    assert (table["CI.Lower"] <= table["CI.Upper"]).all()
    assert not (table["Evid.Ratio"] < 0).any()
    assert table["Post.Prob"].dropna().between(0, 1).all()
    assert result.notes or table["Evid.Ratio"].notna().all()
    assert repr(result) and result._repr_html_()


def main(cases: int = 1000, seed: int = 0) -> int:
    warnings.simplefilter("ignore", bp.BrmspyWarning)
    rng, fit, outcomes = random.Random(seed), make_fit(), Counter[str]()
    warnings.simplefilter("error", RuntimeWarning)
    for _ in range(cases):
        text, options = random_hypothesis(rng), rng.choice(OPTIONS)
        try:
            check(fit, text, options)
            outcomes["accepted"] += 1
        except bp.BrmspyError:
            outcomes["refused"] += 1
        except Exception:
            outcomes["failed"] += 1
            print(repr(text), options, traceback.format_exc(limit=-1), sep="\n")
    print(dict(outcomes))
    return int(outcomes["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
