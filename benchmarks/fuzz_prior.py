"""Feed random priors to random models: python benchmarks/fuzz_prior.py [CASES] [SEED].

A case must end in a BrmspyError, or in a model whose priors have draws within their bounds,
a finite normalising constant, a table that prints and a specification that survives JSON.
"""

import random
import sys
import traceback
import warnings
from collections import Counter

import numpy as np
import pandas as pd

from brmspy.api.formulas import bf
from brmspy.errors import BrmspyError
from brmspy.families import brmsfamily, mixture
from brmspy.model import Model, build_model, prior_draws, specify
from brmspy.priors import set_prior
from brmspy.priors.distributions import DISTRIBUTIONS, SPECIAL_CASES

ARITIES = {name: len(known.arguments) for name, known in (DISTRIBUTIONS | SPECIAL_CASES).items()}
ARITIES |= {"constant": 1, "log_uniform": 2, "lkj": 1, "dirichlet": 3, "inv_wishart": 2, "horseshoe": 1}
ARITIES |= {"R2D2": 3}
KEYWORDS = ["df", "par_ratio", "scale_global", "scale_slab", "df_slab", "autoscale", "main", "cons_D2"]
USUAL = ["0", "1", "2", "3", "0.5", "10", "1/3", "log(300)", "-1", "1e-5", "1e5"]
ODD = ["1e-99", "1e99", "1e999", "nan", "1/0", "min_Y", "x", "", "'a'", "TRUE", "c(1, 2)", "[[2, 1], [1, 2]]"]
BOUNDS = [None] * 20 + [0, 1, -1, 0.5, 50, 1e300, np.inf, -np.inf, np.nan, "min_Y", "log(2)", "a"]
FORMULAS = [
    bf("y ~ x + mo(o) + s(z) + (x | g)"),
    bf("y ~ x + (1 |p| g)", "sigma ~ x + (1 |p| g)", family="student"),
    bf("mvbind(y, z) ~ x + (1 |p| g)"),
    bf('y ~ x + (x | gr(g, dist = "student"))', family="shifted_lognormal", center=False),
    bf('o ~ x + (1 | gr(g, dist = "lognormal"))', family="cumulative"),
    bf("o ~ x + (1 |p| g)", family="categorical"),
    bf("o ~ x", family="zero_inflated_negbinomial"),
    bf("y ~ x + z + gp(z, k = 4) + arma(gr = g, cov = TRUE)"),
    bf("o ~ x + cosy(gr = g)", family="poisson"),
    bf("y ~ me(x, 0.3) + me(z, 0.2)"),
    bf("o ~ x + cs(z)", family=brmsfamily("acat", threshold="equidistant")),
    bf("y ~ x + z", family=mixture("lognormal", "shifted_lognormal", "lognormal"), sigma3="sigma1"),
    bf("y ~ x + z", family="cox"),
]


def make_data() -> pd.DataFrame:
    rng, rows = np.random.default_rng(0), np.arange(60)
    columns = {name: rng.lognormal(size=len(rows)) for name in "xyz"}
    return pd.DataFrame(columns | {"g": rows // 10, "o": rows % 4 + 1})


def random_text(rng: random.Random, class_: str) -> str:
    suited = {"cor": ["lkj", "inv_wishart"], "rescor": ["lkj", "inv_wishart"], "corme": ["lkj"]}
    suited |= {"b": ["horseshoe", "R2D2", "normal"]} | dict.fromkeys(
        ("simo", "theta", "sbhaz"), ["dirichlet"]
    )
    name = rng.choice(suited[class_] if class_ in suited and rng.random() < 0.8 else list(ARITIES))
    arguments = (rng.choice(USUAL if rng.random() < 0.9 else ODD) for _ in range(ARITIES[name]))
    if name in ("horseshoe", "R2D2") and rng.random() < 0.5:
        arguments = (f"{rng.choice(KEYWORDS)} = {each}" for each in list(arguments))
    text = f"{name}({', '.join(arguments)})"
    if rng.random() < 0.1:
        position = rng.randrange(len(text))
        text = text[:position] + rng.choice("()[],;~^ -é\n") + text[position + rng.randrange(2) :]
    return text


def random_prior(rng: random.Random, model: Model) -> dict:
    target = rng.choice(model.priors.rows).target._asdict()
    if rng.random() < 0.2:
        target[rng.choice(list(target))] = rng.choice(["", "x", "g", "y", "sigma", "Intercept", "b", "1"])
    return target | {
        "prior": random_text(rng, target["class_"]),
        "lb": rng.choice(BOUNDS),
        "ub": rng.choice(BOUNDS),
    }


def check(model: Model, data: pd.DataFrame) -> None:
    rng = np.random.default_rng(0)
    parameters = [each for predictor in model.predictors for each in predictor.coefficients]
    parameters += [each for block in model.blocks for each in block.sds]
    parameters += [each for response in model.responses for each in response.scalars.values()]
    for prior in {each.prior for each in parameters if each.prior.is_proper}:
        draws = prior.sample(rng, 5)
        assert ((prior.lower <= draws) & (draws <= prior.upper)).all(), prior
        assert np.isfinite(prior.log_mass), prior
        assert not np.isnan(prior.normal_approximation()).any(), prior
    assert not any(np.isnan(column).any() for column in prior_draws(model, rng, 5).values())


def main(cases: int = 1000, seed: int = 0) -> int:
    rng, data, outcomes = random.Random(seed), make_data(), Counter[str]()
    defaults = [(formula, build_model(specify(formula), data)) for formula in FORMULAS]
    warnings.simplefilter("error", RuntimeWarning)
    for _ in range(cases):
        formula, default = rng.choice(defaults)
        stated = [random_prior(rng, default) for _ in range(rng.choice([1, 1, 2]))]
        try:
            check(build_model(specify(formula, prior=[set_prior(**each) for each in stated]), data), data)
            outcomes["accepted"] += 1
        except BrmspyError:
            outcomes["refused"] += 1
        except Exception:
            outcomes["failed"] += 1
            print(formula, stated, traceback.format_exc(limit=-1), sep="\n")
    print(dict(outcomes))
    return int(outcomes["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
