"""Made-up fits of every family, and their predictions worked out by hand from the named draws."""

from dataclasses import replace

import numpy as np
from scipy import special

import brmspy as bp
from brmspy.model import ResponseDraws
from tests.families.cases import CASES, INVERSE_LINKS, LATENT, TRIALS, categories
from tests.posterior.handmade import made_up_fit, study


def with_draws(fit, **changes):
    return bp.Fit(replace(fit.posterior, draws=replace(fit.posterior.draws, **changes)))


def with_coefficients(fit, values, position=0):
    predictors = list(fit.posterior.draws.predictors)
    shape = predictors[position].coefficients.shape
    predictors[position] = replace(predictors[position], coefficients=np.broadcast_to(values, shape).copy())
    return with_draws(fit, predictors=tuple(predictors))


def with_block(fit, position=0, **fields):
    blocks = list(fit.posterior.draws.blocks)
    old = blocks[position]
    new = {name: np.broadcast_to(value, getattr(old, name).shape) * 1.0 for name, value in fields.items()}
    blocks[position] = replace(old, **new)
    return with_draws(fit, blocks=tuple(blocks))


def family_fit(name, draws=8):
    """`y ~ x + (1 | g)`, with the family's other parameters near its test case's values."""
    case, data = CASES[name], study(groups=3, size=4)
    data["y"] = np.resize(case.points, len(data)) + (name == "cumulative")
    if name == "categorical":
        data["y"] = np.array(list("abcd"))[data["y"]]
    left = f"y | trials({TRIALS})" if "binomial" in name and "neg" not in name else "y"
    fit = made_up_fit(f"{left} ~ x + (1 | g)", data, family=name, chains=1, iter=2 * draws)
    old, wobble = fit.posterior.draws.responses[0], np.linspace(0.9, 1.1, fit.ndraws)
    scalars = {dpar: case.values[dpar] * wobble for dpar in old.scalars}
    return with_draws(fit, responses=(ResponseDraws(scalars, old.thresholds),)), data


def predictor(named, row, dpar=""):
    b, r = (f"b_{dpar}_", f"r_g__{dpar}") if dpar else ("b_", "r_g")
    effect = named[f"{r}[{row.g.replace(' ', '.')},Intercept]"]
    return named.get(f"{b}Intercept", 0) + named[f"{b}x"] * row.x + effect


def distribution(fit, named, row):
    """SciPy's distribution of one row under one draw."""
    family = fit.family
    if family.name == "categorical":
        return categories(special.softmax([0, *(predictor(named, row, f"mu{level}") for level in "bcd")]))
    eta, link = predictor(named, row), family.link("mu").name
    if family.name == "cumulative":
        below = LATENT[link].cdf([named[f"b_Intercept[{k}]"] - eta for k in (1, 2, 3)])
        return categories(np.diff([0, *below, 1]))
    others = {dpar: named[dpar] for dpar in CASES[family.name].values if dpar != "mu"}
    return CASES[family.name].truth(mu=INVERSE_LINKS[link](eta), **others)
