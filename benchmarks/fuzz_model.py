"""Fuzz non-linear formulas, special terms and custom families: python -m benchmarks.fuzz_model.

A case must end in a BrmspyError, or in a model. A share of those also go to Stan, where
both programs must compile and run. A non-linear formula must have the value that Python gives its text.
"""

import argparse
import random
import traceback
import warnings
from collections import Counter

import numpy as np
import pandas as pd
from scipy import special, stats

import brmspy as bp
from benchmarks.fuzz_formula import NOISE, ODD_VALUES, make_data
from brmspy.backends import get_backend
from brmspy.model import Draws, build_model, dpar_values, specify
from brmspy.model.draws import first_guess
from brmspy.stan import translate

OF_ONE = {
    name: getattr(np, name)
    for name in ["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "square"]
}
OF_ONE |= {name: getattr(np, name) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh", "abs", "fabs"]}
OF_ONE |= {f"a{name}": getattr(np, f"arc{name}") for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]}
OF_ONE |= {
    **dict.fromkeys(("inv_logit", "plogis"), special.expit),
    **dict.fromkeys(("logit", "qlogis"), special.logit),
    **dict.fromkeys(("Phi", "pnorm"), stats.norm.cdf),
    **dict.fromkeys(("inv_Phi", "qnorm"), stats.norm.ppf),
    **dict.fromkeys(("log1p_exp", "softplus"), lambda x: np.log1p(np.exp(x))),
    "log1m": lambda x: np.log(1 - x),
    "inv": lambda x: np.power(x, -1.0),
    "inv_sqrt": lambda x: np.power(x, -0.5),
    "inv_square": lambda x: np.power(x, -2.0),
    "log_inv_logit": stats.logistic.logcdf,
    "inv_cloglog": stats.gumbel_l.cdf,
    "Phi_approx": lambda x: special.expit(0.07056 * x**3 + 1.5976 * x),
    "lgamma": special.gammaln,
    "erf": special.erf,
    "step": lambda x: np.heaviside(x, 1),
}
OF_TWO = {"pow": np.power, "log_sum_exp": np.logaddexp}
OF_TWO |= dict.fromkeys(("fmin", "pmin"), np.minimum) | dict.fromkeys(("fmax", "pmax"), np.maximum)
IN_PYTHON = OF_ONE | OF_TWO | {"ifelse": np.where, "pi": lambda: np.pi}

TERMS = {
    "s": [
        "x",
        "k = 4",
        'bs = "cr"',
        'bs = "cc"',
        'bs = "ps"',
        'bs = "re"',
        'bs = "fs"',
        "by = f",
        "z",
        "g",
        "m = 1",
    ],
    "t2": ["x, z", "k = 3", "k = c(3, 4)", 'bs = c("cr", "ps")', "by = f", "full = TRUE"],
    "gp": [
        "x",
        "z",
        "k = 4",
        "c = 1.5",
        "by = f",
        "by = z",
        'cov = "matern32"',
        "iso = FALSE",
        "scale = FALSE",
        "gr = FALSE",
        "cmc = FALSE",
    ],
    "mo": ["o"],
    "me": ["z, x", "gr = row"],
    "mi": ["gap"],
    "cs": ["x"],
    "car": ["W, gr = g", 'type = "icar"', 'type = "bym2"', 'type = "esicar"'],
    "ar": ["time = day", "gr = g", "p = 2", "cov = TRUE"],
    "arma": ["time = day", "gr = g:f", "p = 0", "q = 2", "cov = TRUE"],
    "cosy": ["gr = g", "time = day"],
    "unstr": ["visit, subject"],
    "fcor": ["M"],
    "sar": ["M", 'type = "error"', "gr = row"],
}
GROUPS = {
    "gr": ["g", "by = half", "cov = A", 'dist = "student"', "cor = FALSE", 'id = "p"'],
    "mm": ["g, n", "weights = cbind(x, x)", "scale = FALSE", "cov = A", "by = cbind(half, half)"],
}
ADDITIONS = {
    "mi": ["x"],
    "subset": ["flag"],
    "index": ["row"],
    "thres": ["2", "gr = f"],
    "rate": ["x"],
    "dec": ["flag"],
    "bhaz": ["df = 5", "gr = f", "knots = c(1, 2)", "Boundary.knots = c(0, 20)", "intercept = FALSE"],
    "cens": ["flag"],
    "trunc": ["lb = 0", "ub = 30"],
    "weights": ["x", "scale = TRUE"],
}
"""For each function, a first argument and further ones that are usual."""
ODD = [
    *ODD_VALUES,
    "-1",
    "NA",
    "NULL",
    "c(1, 2)",
    "c()",
    "1e9",
    "x",
    "f",
    "flag",
    "o",
    "W",
    "x + z",
    "mo(o)",
    "f:g",
]
RESPONSES = [("y", "gaussian")] * 4 + [("y", "cox"), ("y", "wiener"), ("n", "poisson"), ("o", "sratio")]
RESPONSES += [("y", bp.mixture("lognormal", "gamma")), ("f", "categorical")]
CODE = """// a density {
real own_lpdf(real y, real mu, real sigma, int size) { return normal_lpdf(y | mu, sigma * size); }"""
FAMILY = {
    "name": ["own", "own_lpdf", "normal", "", "a b", "é", None, 3],
    "dpars": [
        ["mu", "sigma"],
        ["sigma", "mu"],
        "mu",
        [],
        None,
        ["mu", 1],
        ["mu", ["a"]],
        {"mu": 1},
        [{}, "mu"],
    ]
    + [
        ["mu", name]
        for name in [
            "N",
            "y",
            "real",
            "target",
            "eta",
            "ndt",
            "nu",
            "disc",
            "hu",
            "theta1",
            "mu2",
            "se",
            "weights",
            "log",
            "ar",
            "z",
        ]
    ],
    "links": [["identity", "log"], "log", "logit", "inverse", "tan_half", [], None, ["log", None], 1],
    "type": ["real", "int", "vector", None, ["real"]],
    "lb": [None, 0, [None, 0], [1, 2], np.nan, np.inf, -1e308, 10**400, "0", "min_Y", [[0], 1], True],
    "ub": [None, 0, [None, 5], "min_Y", [None, "min_Y"], -np.inf, 1e308, [1, 2, 3], {}],
    "vars": [
        "vint1[n]",
        "vint1",
        "vint2[n]",
        "vreal1[n]",
        "trials[n]",
        "dec[n]",
        "k",
        "k[n]",
        "2",
        "2.5",
        "9" * 30,
        None,
        [None],
        "",
    ],
    "data": [
        None,
        {"k": 2},
        {"k": [1, 2]},
        {"k": [[1], [2, 3]]},
        {"k": "a"},
        {1: 2},
        {"k": 1e30},
        {"N": 1},
        [],
    ],
    "code": [
        CODE,
        "",
        None,
        CODE * 2,
        CODE.replace("int size", "real size"),
        CODE.replace("real y", "vector y"),
    ],
}
"""The first of each is right."""


def damaged(rng, text, chance):
    while rng.random() < chance:
        position = rng.randrange(len(text) + 1)
        text = text[:position] + rng.choice([*NOISE, "", ""]) + text[position + rng.randint(0, 2) :]
    return text


def arithmetic(rng, depth):
    choice = rng.random()
    if depth == 0 or choice < 0.15:
        return rng.choice(["a", "a", "b", "b", "x", "z", "2.0", "0.5", "3.0", "1e-1", "pi()"])
    first, second, third = (arithmetic(rng, depth - 1) for _ in range(3))
    if choice < 0.4:
        return f"{rng.choice(list(OF_ONE))}({first})"
    if choice < 0.55:
        test = f"({first} {rng.choice(['<', '<=', '>', '>='])} {second})"
        pair = f"{rng.choice(list(OF_TWO))}({first}, {second})"
        return rng.choice([f"-{first}", f"({test} * 1.0)", f"ifelse({test}, {third}, a)", pair, pair])
    return rng.choice(["{}", "({})"]).format(f"{first} {rng.choice('+-*/^')} {second}")


def curve(rng):
    whole = f"a * x + b + {arithmetic(rng, rng.randint(1, 3))}"
    text = damaged(rng, whole, 0.2)
    if rng.random() < 0.1:
        text = text.replace(rng.choice(["x", "2.0", "a"]), rng.choice(ODD), 1)
    return {"formulas": [f"y ~ {text}", "a + b ~ 1"], "python": text == whole and whole.replace("^", "**")}


def special_call(rng, table):
    name = rng.choice(list(table))
    first, *others = table[name]
    arguments = [first, *rng.sample(others, min(len(others), rng.choice([0, 1, 1, 2, 3])))]
    if rng.random() < 0.3:
        keyword, sign, _ = arguments[at := rng.randrange(len(arguments))].rpartition("=")
        arguments[at] = keyword + sign + rng.choice(ODD)
    return f"{name}({', '.join(arguments[rng.random() < 0.03 :])})"


def terms(rng):
    def term():
        call = special_call(rng, TERMS)
        slope = rng.choice(["1", "1", "x", "mmc(x, z)", call])
        group = f"({slope} | {special_call(rng, GROUPS)})"
        return rng.choice([call] * 12 + [group, group, f"{call}:z", f"f * {call}", f"{call} + ({call} | g)"])

    left, family = rng.choice(RESPONSES)
    added = ["dec(flag)"] * (family == "wiener") + [special_call(rng, ADDITIONS)] * (rng.random() < 0.3)
    right = " + ".join(term() for _ in range(rng.choice([1, 1, 2])))
    formulas = [damaged(rng, f"{left}{' | ' * bool(added)}{' + '.join(added)} ~ {right}", 0.05)]
    return {
        "formulas": formulas + [f"sigma ~ {term()}"] * (family == "gaussian" and rng.random() < 0.2),
        "family": family,
    }


def family(rng):
    arguments = {name: options[0] for name, options in FAMILY.items()}
    arguments |= {name: rng.choice(FAMILY[name]) for name in rng.sample(list(FAMILY), rng.choice([1, 1, 2]))}
    if arguments["code"]:
        arguments["code"] = damaged(rng, arguments["code"], 0.2)
    left = rng.choice(
        ["y | vint(n)"] * 6
        + ["y", "y | vreal(x)", "y | vint(x)", "y | vint(n) + cens(flag)", "y | trials(n)"]
    )
    return {"formulas": [f"{left} ~ x"], "custom": arguments}


def model_of(data, formulas, family=None, python=None, custom=None):
    formula = bp.bf(*formulas, nl=python is not None, family=bp.custom_family(**custom) if custom else family)
    if "mi(gap" in " ".join(formulas):
        formula += bp.bf("gap | mi() ~ 1") + bp.set_rescor(False)
    prior = None if python is None else bp.set_prior("normal(0.7, 0.2)", nlpar=["a", "b"])
    near = {size: np.eye(size, k=1) + np.eye(size, k=-1) for size in (6, len(data))}
    matrices = {"W": near[6], "A": near[6] / 3 + np.eye(6), "M": near[len(data)] / 3 + np.eye(len(data))}
    data2 = {name: pd.DataFrame(each) for name, each in matrices.items()}
    return build_model(specify(formula, prior=prior, data2=data2), data)


def check_curve(model, data, python):
    values = {"b_nl1": np.array([0.6]), "b_nl2": np.array([0.9])}
    draws = Draws({key: each[None] for key, each in (first_guess(model) | values).items()}, np.zeros(1))
    known = {"a": np.float64(0.6), "b": np.float64(0.9), "x": data.x.to_numpy(), "z": data.z.to_numpy()}
    try:
        with np.errstate(all="raise"):
            expected = eval(python, IN_PYTHON | known)
    except (ArithmeticError, TypeError):
        return
    if np.isrealobj(expected) and np.isfinite(expected).all():
        np.testing.assert_allclose(
            dpar_values(model, draws, 0).predicted["mu"][0], expected, rtol=1e-6, atol=1e-9
        )


def check_programs(model):
    engine, rng = get_backend("embedded"), np.random.default_rng(0)
    for program in (translate(model, "plain"), translate(model)):
        points = engine.unconstrain(program.code, program.data, program.initial_values(rng, 1))
        engine.evaluate(program.code, program.data, points)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=6000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--stan", type=float, default=0.05, help="the share of models that go to Stan")
    options, outcomes, data = parser.parse_args(), Counter(), make_data()
    data = data.assign(row=data.index, half=data.g % 2, visit=data.index % 4, subject=data.index // 4)
    data["gap"] *= data.z
    warnings.simplefilter("ignore")
    for number in range(options.cases):
        rng = random.Random(f"{options.seed} {number}")
        case, outcome = (kind := rng.choice([curve, terms, terms, terms, family]))(rng), "refused"
        try:
            model = model_of(data, **case)
            outcome = "built"
            if case.get("python"):
                check_curve(model, data, case["python"])
            if rng.random() < options.stan:
                check_programs(model)
                outcome = "compiled"
        except Exception as error:
            # Only a user's own Stan code may be refused once the model is built.
            if not isinstance(error, bp.BrmspyError) or (outcome == "built" and kind is not family):
                outcome, place = "failed", traceback.extract_tb(error.__traceback__)[-1]
                print(f"{number} {place.name}:{place.lineno} {error!r:.300}\n    {case}", flush=True)
        outcomes[kind.__name__, outcome] += 1
    print(*(f"{kind} {outcome}: {count}" for (kind, outcome), count in sorted(outcomes.items())), sep="\n")
    return int(any(outcome == "failed" for _, outcome in outcomes))


if __name__ == "__main__":
    raise SystemExit(main())
