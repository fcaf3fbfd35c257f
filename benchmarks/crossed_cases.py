"""Simulated experiments in which subjects are crossed with items.

As a script it times one of them, with whichever brmspy is on the path: crossed_cases.py NAME SHARE OPTIONS
"""

import json
import sys
import time
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

from brmspy import bf, brm

CROSSED = "y ~ cond + x + (1 + cond | subject) + (1 | item)"
EIGHT = "a + b + c + ab + ac + bc + x"
GROUPS = "cond + (1 + cond | subject) + (1 | item)"


def trials(rng, subjects, items, seen):
    """Each subject sees some of the items, in the conditions of a Latin square."""
    subject = np.arange(subjects).repeat(seen)
    item = np.concatenate([np.sort(rng.choice(items, seen, replace=False)) for _ in range(subjects)])
    cond = (subject + item) % 2 - 0.5
    return pd.DataFrame({"subject": subject, "item": item, "cond": cond, "x": rng.normal(size=len(item))})


def effects(rng, levels, sd):
    return rng.normal(0, sd, levels.max() + 1)[levels]


def predictor(rng, data):
    slopes = 0.4 + effects(rng, data["subject"], 0.3)
    return effects(rng, data["subject"], 0.7) + effects(rng, data["item"], 0.5) + slopes * data["cond"]


def crossed(family, subjects, items, seen, rng, scale):
    data = trials(rng, max(10, round(subjects * scale)), items, seen)
    eta = predictor(rng, data) + 0.3 * data["x"]
    data["y"] = {
        "bernoulli": lambda: rng.binomial(1, expit(0.5 + eta)),
        "negbinomial": lambda: rng.negative_binomial(3, 3 / (3 + np.exp(1 + eta))),
        "cumulative": lambda: 1 + np.searchsorted([-2, -0.7, 0.7, 2], rng.logistic(eta)),
    }[family]()
    return {"formula": CROSSED, "data": data, "family": family}


def reading_times(rng, scale):
    data = trials(rng, max(10, round(774 * scale)), 120, 60)
    condition = (data["subject"] + data["item"]) % 8
    a, b, c = (condition // bit % 2 - 0.5 for bit in (1, 2, 4))
    data = data.assign(a=a, b=b, c=c, ab=a * b, ac=a * c, bc=b * c)
    eta = 6 + effects(rng, data["subject"], 0.3) + effects(rng, data["item"], 0.1)
    for name, sd in zip(EIGHT.split(" + "), (0.08, 0.05, 0.03, 0.04, 0.02, 0.01, 0.05), strict=True):
        eta += data[name] * (0.03 + effects(rng, data["subject"], sd) + effects(rng, data["item"], sd / 2))
    formula = f"y ~ {EIGHT} + ({EIGHT} || subject) + ({EIGHT} || item)"
    return {"formula": formula, "data": data.assign(y=rng.lognormal(eta, 0.4)), "family": "lognormal"}


def sliders(rng, scale):
    """Ratings from 0 to 1, of which about a fifth are at an end."""
    data = trials(rng, max(10, round(48 * scale)), 40, 40)
    mu, log_phi, zoi, coi = (predictor(rng, data) for _ in range(4))
    phi = np.exp(1.5 + log_phi / 2)
    inside = rng.beta(expit(mu) * phi, expit(-mu) * phi).clip(1e-4, 1 - 1e-4)
    data["y"] = np.where(rng.random(len(data)) < expit(zoi - 1.5), rng.binomial(1, expit(coi)), inside)
    formula = bf(*(f"{name} ~ {GROUPS}" for name in ("y", "phi", "zoi", "coi")))
    return {"formula": formula, "data": data, "family": "zero_one_inflated_beta"}


def slider_parts(call):
    data = call["data"]
    at_end = data["y"].isin([0, 1])
    yield {"formula": bf(f"y ~ {GROUPS}", f"phi ~ {GROUPS}"), "data": data[~at_end], "family": "beta"}
    yield {"formula": f"y ~ {GROUPS}", "data": data.assign(y=1 * at_end), "family": "bernoulli"}
    yield {"formula": f"y ~ {GROUPS}", "data": data[at_end], "family": "bernoulli"}


def durations(rng, scale):
    """Reading times, which are zero where a word is skipped."""
    data = trials(rng, max(10, round(48 * scale)), 40, 40)
    is_read = rng.random(len(data)) < expit(1 + predictor(rng, data))
    data["y"] = is_read * rng.lognormal(5.5 + predictor(rng, data) / 3, 0.4)
    return {"formula": bf(f"y ~ {GROUPS}", f"hu ~ {GROUPS}"), "data": data, "family": "hurdle_lognormal"}


def duration_parts(call):
    data, formula = call["data"], f"y ~ {GROUPS}"
    yield {"formula": formula, "data": data[data["y"] > 0], "family": "lognormal"}
    yield {"formula": formula, "data": data.assign(y=1 * (data["y"] == 0)), "family": "bernoulli"}


CASES = {
    "bernoulli": partial(crossed, "bernoulli", 50, 400, 400),
    "negbinomial": partial(crossed, "negbinomial", 50, 400, 400),
    "cumulative": partial(crossed, "cumulative", 50, 400, 400),
    "megastudy": partial(crossed, "bernoulli", 800, 10_000, 125),
    "lognormal": reading_times,
    "sliders": sliders,
    "hurdle": durations,
}
"""Each takes a generator and a share of the subjects, and gives the arguments of `brm`."""
PARTS = {"sliders": slider_parts, "hurdle": duration_parts}
"""The same posterior as separate fits."""


def arguments(name, share):
    return CASES[name](np.random.default_rng(1), share)


def time_fits(calls, options):
    """Separate fits of a model's parts count as one, with the smallest ESS of any."""
    for call in calls:  # Imports and the program's translation are not timed.
        brm(**call | {"data": call["data"].sample(200, random_state=1)}, iter=20, chains=1, progress=False)
    wall, cpu = time.perf_counter(), time.process_time()
    fits = [brm(**call, **options, progress=False) for call in calls]
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    bulk = min(fit.diagnostics.min_ess_bulk for fit in fits)
    divergences = sum(int(fit.diagnostics.divergences) for fit in fits)
    return {"seconds": wall, "cpu": cpu, "bulk": bulk, "rate": bulk / wall, "divergences": divergences}


if __name__ == "__main__":
    whole, chosen = arguments(sys.argv[1], float(sys.argv[2])), json.loads(sys.argv[3])
    parts = list(PARTS[sys.argv[1]](whole)) if chosen.pop("apart", False) else [whole]
    print(json.dumps(time_fits(parts, chosen)))
