"""Both programs of a mixture have the density that SciPy gives, times the Jacobian of their coordinates."""

from math import lgamma

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import brmspy as bp
from brmspy.backends import get_backend
from brmspy.model import build_model, named_draws, specify
from brmspy.stan import translate
from tests.stan.probe import dimension, draws_at

STEP = 1e-5
rng = np.random.default_rng(0)
g = np.repeat(np.arange(9), 5)
DATA = pd.DataFrame({"g": g, "x": rng.normal(1, 1, 45), "age": np.sin(g), "w": rng.integers(0, 3, 45)})
DATA["y"] = rng.normal(DATA.x + 2 * (g % 3), 0.2 + g % 3)
DATA = DATA.sample(frac=1, random_state=0)


def log_joint(p, size, by_group, alpha):
    """Of one draw, by brms's names. Every prior is standard normal, but for the shares'."""
    numbers, total = range(1, size + 1), 0.0
    effects = [np.array([p.get(f"r_g__mu{k}[{level},Intercept]", 0) for level in range(9)]) for k in numbers]
    means = [p[f"b_mu{k}_Intercept"] + p[f"b_mu{k}_x"] * DATA.x + effects[k - 1][DATA.g] for k in numbers]
    densities = pd.DataFrame({k: stats.norm.logpdf(DATA.y, means[k - 1], p[f"sigma{k}"]) for k in numbers})
    if alpha:
        shares = np.array([p[f"theta{k}"] for k in numbers])
        total += stats.dirichlet(alpha).logpdf(shares / shares.sum())
        shares = np.tile(shares, (len(DATA), 1))
    else:
        second = special.expit(p["b_theta2_Intercept"] + p["b_theta2_age"] * DATA.age)
        shares = np.column_stack([1 - second, second])
    if by_group:
        sums = densities.mul(DATA.w.to_numpy(), axis=0).groupby(DATA.g.to_numpy()).sum()
        first = pd.DataFrame(shares).groupby(DATA.g.to_numpy()).first()
        total += special.logsumexp(sums, b=first, axis=1).sum()
    else:
        total += DATA.w @ special.logsumexp(densities, b=shares, axis=1)
    for name in free_names(p):
        if name.startswith("r_"):
            total += stats.norm.logpdf(p[name], 0, p[f"sd_g__{name[5:8]}_Intercept"])
        elif not name.startswith("theta"):
            total += stats.norm.logpdf(p[name]) + np.log(2) * name.startswith(("sd", "sigma"))
    return total


def free_names(draws):
    return [name for name in draws if not name.endswith("_Intercept") or name.startswith("sd_")
            if name not in ("lprior", "theta1")]  # fmt: skip


@pytest.mark.parametrize("parameterization", ["auto", "plain"])
@pytest.mark.parametrize(
    ("terms", "size", "options", "alpha", "copies"),
    [
        ("x + (1 | g)", 3, {}, (1, 2, 3), 1),
        ("x", 2, {"gr": "g"}, None, 1),
        ("x", 3, {"gr": "g", "order": "none"}, (2, 2, 2), 3),
        ("x", 2, {"order": "none"}, None, 2),
    ],
)
def test_the_density_is_scipys(terms, size, options, alpha, copies, parameterization):
    numbers, classes = range(1, size + 1), ["Intercept", "b", *["sd"] * ("|" in terms)]
    dpars = [f"mu{k}" for k in numbers] + ["theta2"] * (alpha is None)
    prior = [bp.set_prior("normal(0, 1)", class_=class_, dpar=dpar) for dpar in dpars for class_ in classes]
    prior += [bp.set_prior("normal(0, 1)", class_=f"sigma{k}") for k in numbers]
    prior += [bp.set_prior(f"dirichlet({alpha})".replace("((", "(c("), class_="theta")] if alpha else []
    formula = bp.bf(f"y | weights(w) ~ {terms}", *["theta2 ~ age"] * (alpha is None))
    model = build_model(specify(formula, bp.mixture("gaussian", nmix=size, **options), prior), DATA)
    program = translate(model, parameterization)
    n = dimension(program)
    for point in np.random.default_rng(1).normal(0, [[0.5], [3]], (2, n)):
        draws = named_draws(
            model, draws_at(program, point + STEP * np.vstack([0 * point, np.eye(n), -np.eye(n)]))
        )
        natural = np.column_stack([draws[name] for name in free_names(draws)])
        slopes = (natural[1 : n + 1] - natural[n + 1 :]) / (2 * STEP)
        at_point = {name: values[0] for name, values in draws.items()}
        expected = log_joint(at_point, size, "gr" in options, alpha) + np.linalg.slogdet(slopes)[1]
        # Of exchangeable components, the fast program keeps to one labelling, which stands for all.
        expected += lgamma(copies + 1) * (parameterization == "auto")
        found = get_backend("embedded").evaluate(program.code, program.data, point[None])[0]
        assert found == pytest.approx(expected, rel=1e-7, abs=1e-3)
        if "order" not in options:
            assert np.all(np.diff([at_point[f"Intercept_mu{k}"] for k in numbers]) > 0)
