"""Small models with proper priors, and data drawn from them by NumPy alone.

Each function returns a data frame and the true parameters, under the names of `as_draws_df`.
"""

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

import brmspy as bp


def coefficients(rng, truth, x, mean, sd, slope_sd, prefix="b_"):
    """The intercept's prior holds at the mean of `x`."""
    centre, slope = rng.normal(mean, sd), rng.normal(0, slope_sd)
    truth |= {f"{prefix}Intercept": centre - slope * x.mean(), f"{prefix}x": slope}
    return centre + slope * (x - x.mean())


def intercepts(rng, truth, name, index, scale):
    sd = abs(rng.normal(0, scale))
    effects = rng.normal(0, sd, index.max() + 1)
    truth[f"sd_{name}__Intercept"] = sd
    if ":" not in name:
        truth[f"r_{name}[0,Intercept]"] = effects[0]
    return effects[index]


def pairs(rng, truth, name, index, scales, second):
    """Two effects a level. Under lkj(2), their correlation is a stretched Beta(2, 2)."""
    sds, cor = np.abs(rng.normal(0, scales)), 2 * rng.beta(2, 2) - 1
    first, other = rng.normal(size=(2, index.max() + 1))
    effects = sds[:, None] * np.array([first, cor * first + np.sqrt(1 - cor**2) * other])
    truth |= {f"sd_{name}__Intercept": sds[0], f"sd_{name}__{second}": sds[1]}
    truth |= {f"cor_{name}__Intercept__{second}": cor, f"r_{name}[0,Intercept]": effects[0, 0]}
    return effects[:, index]


def gaussian_crossed(rng):
    subj, item = np.divmod(np.arange(72), 6)
    x, truth = (subj + item) % 2, {"sigma": rng.lognormal(0, 0.3)}
    mu = coefficients(rng, truth, x, 0, 1, 1)
    for name, index in (("subj", subj), ("item", item)):
        intercept, slope = pairs(rng, truth, name, index, [1, 1], "x")
        mu = mu + intercept + slope * x
    return pd.DataFrame({"subj": subj, "item": item, "x": x, "y": rng.normal(mu, truth["sigma"])}), truth


def gaussian_many_levels(rng):
    """Enough levels that their effects are integrated out."""
    g = np.repeat(np.arange(250), rng.integers(1, 5, 250))
    x, truth = rng.normal(1, 1, len(g)), {"sigma": rng.lognormal(0, 0.3)}
    intercept, slope = pairs(rng, truth, "g", g, [1, 1], "x")
    mu = coefficients(rng, truth, x, 0, 1, 1) + intercept + slope * x
    return pd.DataFrame({"g": g, "x": x, "y": rng.normal(mu, truth["sigma"])}), truth


def measurement_error(rng):
    """A binary response, so that the true values are sampled."""
    g, se = np.arange(90) % 10, rng.uniform(0.2, 0.8, 90)
    truth = {"meanme_mex": rng.normal(0, 1), "sdme_mex": rng.lognormal(0, 0.3)}
    truth |= {"b_Intercept": rng.normal(0, 1), "bsp_mexse": rng.normal(0, 1)}
    x = rng.normal(truth["meanme_mex"], truth["sdme_mex"], len(g))
    eta = truth["b_Intercept"] + truth["bsp_mexse"] * x + intercepts(rng, truth, "g", g, 0.7)
    data = pd.DataFrame({"g": g, "se": se, "x": rng.normal(x, se), "y": rng.binomial(1, expit(eta))})
    return data, truth | {"Xme_mex[1]": x[0]}


def missing_predictor(rng):
    """Gaussian, so that the gaps are integrated out. Where they fall depends on an observed predictor."""
    x, truth = rng.normal(1, 1, 60), {f"sigma_{name}": rng.lognormal(0, 0.3) for name in "yz"}
    z = rng.normal(coefficients(rng, truth, x, 0, 1, 1, "b_z_"), truth["sigma_z"])
    truth["bsp_y_miz"] = rng.normal(0, 1)
    y = rng.normal(coefficients(rng, truth, x, 0, 1, 1, "b_y_") + truth["bsp_y_miz"] * z, truth["sigma_y"])
    truth |= {"Ymi_z[1]": z[0], "Ymi_y[2]": y[1]}
    z[0], y[1] = np.nan, np.nan
    z[rng.random(len(x)) < expit(x - 2)], y[2:][rng.random(len(x) - 2) < 0.1] = np.nan, np.nan
    return pd.DataFrame({"x": x, "y": y, "z": z}), truth


def random_tree(rng, size):
    """The correlations of a coalescent tree's tips: the share of their history that they have in common."""
    parted, clades, time = np.zeros((size, size)), [[tip] for tip in range(size)], 0.0
    while len(clades) > 1:
        time += rng.exponential(1 / len(clades))
        first, second = sorted(rng.choice(len(clades), 2, replace=False))
        parted[np.ix_(clades[first], clades[second])] = time
        clades[first] += clades.pop(second)
    return 1 - (parted + parted.T) / time


def with_tree(frame, tree):
    frame.attrs["data2"] = {"A": (tree.tolist(), range(len(tree)))}
    return frame


def phylogeny(rng):
    """One row a species, so only the tree tells their SD from sigma."""
    tree, x, truth = random_tree(rng, 50), rng.normal(1, 1, 50), {"sigma": abs(rng.normal())}
    truth["sd_g__Intercept"] = abs(rng.normal())
    effects = truth["sd_g__Intercept"] * np.linalg.cholesky(tree) @ rng.normal(size=50)
    truth["r_g[0,Intercept]"] = effects[0]
    y = rng.normal(coefficients(rng, truth, x, 0, 1, 1) + effects, truth["sigma"])
    return with_tree(pd.DataFrame({"g": range(50), "x": x, "y": y}), tree), truth


def phylogenetic_slopes(rng):
    tree, g = random_tree(rng, 25), np.repeat(np.arange(25), rng.integers(1, 5, 25))
    x, truth = rng.normal(1, 1, len(g)), {}
    # The root is lower triangular and starts with a one, so the first species keeps its effects.
    intercept, slope = (pairs(rng, truth, "g", np.arange(25), [0.5, 0.5], "x") @ np.linalg.cholesky(tree).T)[
        :, g
    ]
    eta = coefficients(rng, truth, x, 1, 0.5, 0.3) + intercept + slope * x
    return with_tree(pd.DataFrame({"g": g, "x": x, "y": rng.poisson(np.exp(eta))}), tree), truth


def sparse_bernoulli(rng):
    g = np.repeat(np.arange(25), rng.integers(1, 6, 25))
    x, truth = rng.normal(1, 1, len(g)), {}
    eta = coefficients(rng, truth, x, -1.5, 1, 1) + intercepts(rng, truth, "g", g, 1.5)
    return pd.DataFrame({"g": g, "x": x, "y": rng.binomial(1, expit(eta))}), truth


def poisson_nested(rng):
    plot = np.repeat(np.arange(18), rng.integers(2, 5, 18))
    x, truth = rng.normal(1, 1, len(plot)), {}
    eta = coefficients(rng, truth, x, 1, 0.5, 0.3)
    eta += intercepts(rng, truth, "site", plot // 3, 0.5) + intercepts(rng, truth, "site:plot", plot, 0.5)
    return pd.DataFrame({"site": plot // 3, "plot": plot % 3, "x": x, "y": rng.poisson(np.exp(eta))}), truth


def poisson_unbalanced(rng):
    """Few groups, of which some are measured sharply and some hardly at all."""
    g = np.repeat(np.arange(6), [1, 1, 2, 4, 12, 30])
    x, truth = rng.normal(1, 1, len(g)), {}
    intercept, slope = pairs(rng, truth, "g", g, [0.5, 0.5], "x")
    eta = coefficients(rng, truth, x, 1, 0.5, 0.3) + intercept + slope * x
    return pd.DataFrame({"g": g, "x": x, "y": rng.poisson(np.exp(eta))}), truth


def cumulative(rng):
    g = np.repeat(np.arange(12), 5)
    x, slope, thresholds = rng.normal(1, 1, 60), rng.normal(), np.sort(rng.normal(0, 1.5, 3))
    truth = {"b_x": slope} | {f"b_Intercept[{k + 1}]": thresholds[k] + slope * x.mean() for k in range(3)}
    latent = slope * (x - x.mean()) + intercepts(rng, truth, "g", g, 1) + rng.logistic(size=60)
    return pd.DataFrame({"g": g, "x": x, "y": 1 + np.searchsorted(thresholds, latent)}), truth


def copula(rng):
    """Times and accuracies, whose normal scores are correlated."""
    g, x = np.repeat(np.arange(10), 6), rng.normal(1, 1, 60)
    sigma, rho = rng.lognormal(-0.5, 0.3), 2 * rng.beta(2, 2) - 1
    truth = {"sigma_y": sigma, "rescor__y__hit": rho, "sd_g__y_Intercept": abs(rng.normal(0, 0.5))}
    mu = coefficients(rng, truth, x, 0, 1, 1, "b_y_") + rng.normal(0, truth["sd_g__y_Intercept"], 10)[g]
    eta = coefficients(rng, truth, x, 1, 1, 1, "b_hit_")
    first, second = rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], 60).T
    hit = (ndtr(second) > expit(-eta)).astype(int)
    return pd.DataFrame({"g": g, "x": x, "y": np.exp(mu + sigma * first), "hit": hit}), truth


def predicted_sigma(rng):
    g = np.repeat(np.arange(10), 8)
    x, truth = np.arange(80) % 2, {}
    location, spread = pairs(rng, truth, "g", g, [0.5, 0.5], "sigma_Intercept")
    mu = coefficients(rng, truth, x, 0, 1, 1) + location
    sigma = np.exp(coefficients(rng, truth, x, 0, 0.3, 0.3, "b_sigma_") + spread)
    return pd.DataFrame({"g": g, "x": x, "y": rng.normal(mu, sigma)}), truth


def diffusion(rng):
    """Choices and times are drawn together, from their density on a fine grid of times."""
    g = np.repeat(np.arange(8), 15)
    x, truth = np.arange(120) % 2, {"ndt": rng.gamma(10, 1 / 40), "bias": rng.beta(10, 10)}
    drift = coefficients(rng, truth, x, 1, 0.5, 0.5) + intercepts(rng, truth, "g", g, 0.5)
    width = np.exp(coefficients(rng, truth, x, 0.4, 0.2, 0.2, "b_bs_"))
    log_times, step = np.linspace(np.log(1e-4), np.log(10), 4000, retstep=True)  # In units of width^2.
    times, waves = np.exp(log_times), np.pi * np.arange(1, 301)
    decays, pull = np.exp(-np.outer(times, waves**2) / 2), (drift * width)[:, None]
    masses = [
        np.maximum(decays @ (waves * np.sin(waves * gap)), 0)
        * times
        * np.exp(side * pull * gap - pull**2 * times / 2)
        for side, gap in ((-1, truth["bias"]), (1, 1 - truth["bias"]))
    ]
    reached = np.hstack(masses).cumsum(axis=1)
    upper, place = np.divmod((reached < rng.random((120, 1)) * reached[:, -1:]).sum(axis=1), len(times))
    y = truth["ndt"] + width**2 * times[place] * np.exp(step * rng.uniform(-0.5, 0.5, 120))
    return pd.DataFrame({"g": g, "x": x, "y": y, "upper": upper}), truth


def saturating_curve(rng):
    """The prior of `half` is a half-normal, whose bound often binds."""
    g, x = np.repeat(np.arange(8), 6), np.tile([0.25, 0.5, 1, 2, 4, 8], 8)
    truth = {"b_top_Intercept": rng.normal(3, 0.5), "b_half_Intercept": abs(rng.normal(0, 1.5))}
    truth |= {"sd_g__top_Intercept": abs(rng.normal(0, 0.5)), "sigma": rng.lognormal(-1, 0.3)}
    effects = rng.normal(0, truth["sd_g__top_Intercept"], 8)
    truth["r_g__top[0,Intercept]"] = effects[0]
    mu = (truth["b_top_Intercept"] + effects[g]) * x / (truth["b_half_Intercept"] + x)
    return pd.DataFrame({"g": g, "x": x, "y": rng.normal(mu, truth["sigma"])}), truth


def autoregressive(rng):
    """Series of unequal lengths, in shuffled rows."""
    lengths = [3, 5, 6, 8, 8, 10, 14, 20]
    g, t = np.repeat(np.arange(len(lengths)), lengths), np.concatenate(list(map(np.arange, lengths)))
    x, truth = rng.normal(1, 1, len(g)), {"sigma": rng.lognormal(0, 0.3), "ar[1]": rng.normal(0.4, 0.25)}
    noise = rng.normal(0, truth["sigma"], len(g))
    for row in np.flatnonzero(t):
        noise[row] += truth["ar[1]"] * noise[row - 1]
    y = coefficients(rng, truth, x, 0, 1, 1) + intercepts(rng, truth, "g", g, 1) + noise
    return pd.DataFrame({"g": g, "t": t, "x": x, "y": y}).iloc[rng.permutation(len(g))], truth


def approximate_gp(rng):
    """Ten sine waves on a box that reaches 1.25 ranges from the mean place."""
    x, truth = np.linspace(0, 1, 50), {"b_Intercept": rng.normal(1, 0.5)}
    sd, lscale = abs(rng.normal(0, 1)), rng.lognormal(-1.3, 0.4)
    truth |= {"sdgp_gpx": sd, "lscale_gpx": lscale}
    frequencies, standard = np.arange(1, 11) * np.pi / 2.5, rng.normal(size=10)
    truth |= {f"zgp_gpx[{k}]": standard[k - 1] for k in (1, 4)}
    spectrum = sd**2 * np.sqrt(2 * np.pi) * lscale * np.exp(-((lscale * frequencies) ** 2) / 2)
    process = np.sin(np.outer(x + 0.75, frequencies)) @ (np.sqrt(spectrum / 1.25) * standard)
    return pd.DataFrame({"x": x, "y": rng.poisson(np.exp(truth["b_Intercept"] + process))}), truth


def ordered_means(rng):
    while np.diff(means := rng.normal([0, 2], 0.7)) < 0:
        pass
    return means


def mixture(rng):
    """Components that often overlap, in shares that depend on x."""
    x, truth = rng.normal(1, 1, 80), {}
    means, sds = ordered_means(rng), rng.lognormal(-0.7, 0.3, 2)
    second = rng.binomial(1, expit(coefficients(rng, truth, x, 0, 0.7, 0.7, "b_theta2_")))
    for k in (1, 2):
        truth |= {f"b_mu{k}_Intercept": means[k - 1], f"sigma{k}": sds[k - 1]}
    return pd.DataFrame({"x": x, "y": rng.normal(means[second], sds[second])}), truth


def mixture_by_group(rng):
    """Each group is of one component, and has an effect of its own in it."""
    g, truth = np.repeat(np.arange(16), 5), {"theta1": rng.beta(4, 4)}
    means, sds = ordered_means(rng), rng.lognormal(-0.7, 0.3, 2)
    spreads, second = np.abs(rng.normal(0, 0.4, 2)), rng.binomial(1, 1 - truth["theta1"], 16)
    effects = rng.normal(0, spreads, (16, 2))
    for k in (1, 2):
        truth |= {f"b_mu{k}_Intercept": means[k - 1], f"sigma{k}": sds[k - 1]}
        truth |= {f"sd_g__mu{k}_Intercept": spreads[k - 1], f"r_g__mu{k}[0,Intercept]": effects[0, k - 1]}
    y = rng.normal(means[second[g]] + effects[g, second[g]], sds[second[g]])
    return pd.DataFrame({"g": g, "y": y}), truth


COMPONENTS = {"Intercept mu1": "normal(0, 0.7)", "Intercept mu2": "normal(2, 0.7)"}
COMPONENTS |= dict.fromkeys(("sigma1", "sigma2"), "lognormal(-0.7, 0.3)")

# Name: the simulator, how many values the response must show, formulas, family, priors by "class dpar".
# The formulas and the priors may also be as `brm` takes them.
DESIGNS = {
    "phylogeny": (
        phylogeny, 2, ["y ~ x + (1 | gr(g, cov = A))"], "gaussian",
        {"Intercept": "normal(0, 1)", "b": "normal(0, 1)", "sd": "normal(0, 1)", "sigma": "normal(0, 1)"},
    ),
    "phylogenetic_slopes": (
        phylogenetic_slopes, 2, ["y ~ x + (1 + x | gr(g, cov = A))"], "poisson",
        {"Intercept": "normal(1, 0.5)", "b": "normal(0, 0.3)", "sd": "normal(0, 0.5)", "cor": "lkj(2)"},
    ),
    "gaussian_crossed": (
        gaussian_crossed, 2, ["y ~ x + (1 + x | subj) + (1 + x | item)"], "gaussian",
        {"Intercept": "normal(0, 1)", "b": "normal(0, 1)", "sd": "normal(0, 1)", "cor": "lkj(2)",
         "sigma": "lognormal(0, 0.3)"},
    ),
    "gaussian_many_levels": (
        gaussian_many_levels, 2, ["y ~ x + (1 + x | g)"], "gaussian",
        {"Intercept": "normal(0, 1)", "b": "normal(0, 1)", "sd": "normal(0, 1)", "cor": "lkj(2)",
         "sigma": "lognormal(0, 0.3)"},
    ),
    "measurement_error": (
        measurement_error, 2, ["y ~ me(x, se) + (1 | g)"], "bernoulli",
        {"Intercept": "normal(0, 1)", "b": "normal(0, 1)", "sd": "normal(0, 0.7)", "meanme": "normal(0, 1)",
         "sdme": "lognormal(0, 0.3)"},
    ),
    "missing_predictor": (
        missing_predictor, 2, bp.bf("y | mi() ~ x + mi(z)") + bp.bf("z | mi() ~ x") + bp.set_rescor(False),
        "gaussian",
        [bp.prior("lognormal(0, 0.3)" if class_ == "sigma" else "normal(0, 1)", class_, resp=name)
         for name in "yz" for class_ in ("Intercept", "b", "sigma")],
    ),
    "sparse_bernoulli": (
        sparse_bernoulli, 2, ["y ~ x + (1 | g)"], "bernoulli",
        {"Intercept": "normal(-1.5, 1)", "b": "normal(0, 1)", "sd": "normal(0, 1.5)"},
    ),
    "poisson_nested": (
        poisson_nested, 2, ["y ~ x + (1 | site/plot)"], "poisson",
        {"Intercept": "normal(1, 0.5)", "b": "normal(0, 0.3)", "sd": "normal(0, 0.5)"},
    ),
    "poisson_unbalanced": (
        poisson_unbalanced, 2, ["y ~ x + (1 + x | g)"], "poisson",
        {"Intercept": "normal(1, 0.5)", "b": "normal(0, 0.3)", "sd": "normal(0, 0.5)", "cor": "lkj(2)"},
    ),
    "cumulative": (
        cumulative, 4, ["y ~ x + (1 | g)"], "cumulative",
        {"Intercept": "normal(0, 1.5)", "b": "normal(0, 1)", "sd": "normal(0, 1)"},
    ),
    "predicted_sigma": (
        predicted_sigma, 2, ["y ~ x + (1 |p| g)", "sigma ~ x + (1 |p| g)"], "gaussian",
        {"Intercept": "normal(0, 1)", "b": "normal(0, 1)", "sd": "normal(0, 0.5)", "cor": "lkj(2)",
         "Intercept sigma": "normal(0, 0.3)", "b sigma": "normal(0, 0.3)", "sd sigma": "normal(0, 0.5)"},
    ),
    "diffusion": (
        diffusion, 2, ["y | dec(upper) ~ x + (1 | g)", "bs ~ x"], "wiener",
        {"Intercept": "normal(1, 0.5)", "b": "normal(0, 0.5)", "sd": "normal(0, 0.5)", "ndt": "gamma(10, 40)",
         "bias": "beta(10, 10)", "Intercept bs": "normal(0.4, 0.2)", "b bs": "normal(0, 0.2)"},
    ),
    "saturating_curve": (
        saturating_curve, 2, bp.bf("y ~ top * x / (half + x)", "top ~ 1 + (1 | g)", "half ~ 1", nl=True),
        "gaussian",
        bp.prior("normal(3, 0.5)", nlpar="top") + bp.prior("normal(0, 1.5)", nlpar="half", lb=0)
        + bp.prior("normal(0, 0.5)", "sd", nlpar="top") + bp.prior("lognormal(-1, 0.3)", "sigma"),
    ),
    "autoregressive": (
        autoregressive, 2, ["y ~ x + (1 | g) + ar(t, g)"], "gaussian",
        {"Intercept": "normal(0, 1)", "b": "normal(0, 1)", "sd": "normal(0, 1)", "ar": "normal(0.4, 0.25)",
         "sigma": "lognormal(0, 0.3)"},
    ),
    "approximate_gp": (
        approximate_gp, 2, ["y ~ gp(x, k = 10)"], "poisson",
        {"Intercept": "normal(1, 0.5)", "sdgp": "normal(0, 1)", "lscale": "lognormal(-1.3, 0.4)"},
    ),
    "copula": (
        copula, 2,
        bp.bf("y ~ x + (1 | g)", family="lognormal") + bp.bf("hit ~ x", family="bernoulli", rescor=True),
        None,
        bp.prior("normal(0, 1)", "Intercept", resp="y") + bp.prior("normal(1, 1)", "Intercept", resp="hit")
        + bp.prior("normal(0, 1)", resp="y") + bp.prior("normal(0, 1)", resp="hit")
        + bp.prior("normal(0, 0.5)", "sd", resp="y") + bp.prior("lognormal(-0.5, 0.3)", "sigma", resp="y")
        + bp.prior("lkj(2)", "rescor"),
    ),
    "mixture": (
        mixture, 2, ["y ~ 1", "theta2 ~ x"], bp.mixture("gaussian", nmix=2),
        COMPONENTS | {"Intercept theta2": "normal(0, 0.7)", "b theta2": "normal(0, 0.7)"},
    ),
    "mixture_by_group": (
        mixture_by_group, 2, ["y ~ 1 + (1 | g)"], bp.mixture("gaussian", nmix=2, gr="g"),
        COMPONENTS | {"theta": "dirichlet(4)", "sd mu1": "normal(0, 0.4)", "sd mu2": "normal(0, 0.4)"},
    ),
}  # fmt: skip
