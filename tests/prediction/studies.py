"""Made-up fits of every family, and their predictions worked out by hand from the named draws."""

from dataclasses import replace

import numpy as np
from scipy import special

import brmspy as bp
from brmspy.model import BlockDraws
from brmspy.model.declarations import shape_key
from brmspy.model.names import predictor_tag
from tests.families.cases import CASES, INVERSE_LINKS, LATENT, TRIALS, categories, ordinal_probabilities
from tests.posterior.handmade import made_up_fit, study


def with_draws(fit, **changes):
    """By key. Each value is broadcast to the shape of the old ones."""
    draws = fit.posterior.draws
    changed = {key: np.broadcast_to(value, draws[key].shape) * 1.0 for key, value in changes.items()}
    return bp.Fit(replace(fit.posterior, draws=draws.replacing(changed)))


def with_coefficients(fit, values, position=0):
    return with_draws(fit, **{f"b_{predictor_tag(fit.posterior.model, position)}": values})


def with_block(fit, position=0, **fields):
    keys = BlockDraws.keys(position)._asdict()
    if "shape" in fields:
        keys["shape"] = shape_key(fit.posterior.model.blocks[position], position)
    return with_draws(fit, **{keys[name]: value for name, value in fields.items()})


def family_fit(name, draws=8):
    """`y ~ x + (1 | g)`, with the family's other parameters near its test case's values."""
    case, data = CASES[name], study(groups=3, size=4)
    data["y"] = np.resize(case.points, len(data)) + (name in ("cumulative", "sratio", "cratio", "acat"))
    if name == "categorical":
        data["y"] = np.array(list("abcd"))[data["y"]]
    left = f"y | trials({TRIALS})" if "binomial" in name and "neg" not in name else "y"
    left += " | dec(upper)" * (name == "wiener")
    data["upper"] = 1
    # Made-up draws would leave the range of its default link.
    family = bp.brmsfamily(name, "log") if name == "inverse.gaussian" else name
    fit = made_up_fit(f"{left} ~ x + (1 | g)", data, family=family, chains=1, iter=2 * draws)
    wobble = np.linspace(0.9, 1.1, fit.ndraws)
    return with_draws(fit, **{dpar: case.values[dpar] * wobble for dpar in fit.posterior.scalars(0)}), data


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
    if family.kind == "ordinal":
        edges = named.filter(regex="^b_Intercept").to_numpy(float) - eta
        return categories(ordinal_probabilities(family.name, LATENT[link].cdf, edges, named.get("hu")))
    others = {dpar: named[dpar] for dpar in CASES[family.name].values if dpar != "mu"}
    return CASES[family.name].truth(mu=INVERSE_LINKS[link](eta), **others)
