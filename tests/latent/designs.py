"""Small models with `me()` and `mi()`, each with its joint log density in SciPy, by brms's names."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import brmspy as bp

normal = stats.norm.logpdf


def frame(size=12):
    rng, g = np.random.default_rng(0), np.arange(size) % 4
    x, z, w = rng.normal(1, 1, size), rng.normal(0, 1, size), rng.normal(0, 1, 4)[g]
    y = rng.normal(x + z, 0.7)
    data = pd.DataFrame({"x": x, "z": z, "w": w, "g": g, "y": y, "a": rng.normal(size=size)})
    data = data.assign(s=rng.uniform(0.2, 0.6, size), hit=1 * (y > 1), count=rng.poisson(np.exp(x / 2)))
    return data.assign(
        xm=data["x"].mask(np.arange(size) % 3 == 0),
        zm=data["z"].mask(np.arange(size) % 4 == 3),
        ym=data["y"].mask(np.arange(size) % 5 == 1),
        wm=data["w"].mask(g == 1),
        is_first=np.arange(size) < 4,
        pm=np.exp(data["x"] / 2).mask(np.arange(size) % 3 == 0),
    )


class Named(dict):
    """One draw."""

    def vector(self, stem):
        return np.array([value for name, value in self.items() if name.startswith(f"{stem}[")])

    def filled(self, data, name):
        values = data[name].to_numpy(copy=True)
        values[np.isnan(values)] = self.vector(f"Ymi_{name}")
        return values

    def true(self, name, measured, sd):
        """The values, with the log density of the measurements and their own, as if uncorrelated."""
        x = self.vector(f"Xme_me{name}")
        own = normal(x, self[f"meanme_me{name}"], self[f"sdme_me{name}"])
        return x, normal(measured, x, sd).sum(), own.sum()

    def effects(self, *coefs):
        columns = [np.array([self[f"r_g[{level},{coef}]"] for level in range(4)]) for coef in coefs]
        density = sum(
            normal(r, 0, self[f"sd_g__{coef}"]).sum() for r, coef in zip(columns, coefs, strict=True)
        )
        return *columns, density


def pair(first, second, means, sds, correlation):
    scores = np.column_stack([first - means[0], second - means[1]]) / sds
    return (
        stats.multivariate_normal.logpdf(scores, cov=[[1, correlation], [correlation, 1]]) - np.log(sds).sum()
    )


def correlated(p, d):
    (x, one, _), (z, other, _) = p.true("x", d.x, d.s), p.true("z", d.z, 0.3)
    moments = ([p[f"{stem}_me{name}"] for name in "xz"] for stem in ("meanme", "sdme"))
    mu = p["b_Intercept"] + p["b_a"] * d.a + (p["bsp_mexs"] + p["bsp_mexs:a"] * d.a) * x + p["bsp_mez0.3"] * z
    sigma = np.exp(p["b_sigma_Intercept"] + p["b_sigma_a"] * d.a)
    return one + other + pair(x, z, *moments, p["corme__mex__mez"]).sum() + normal(d.y, mu, sigma).sum()


def varying(p, d):
    (x, *of_x), (intercept, slope, of_g) = p.true("x", d.x, d.s), p.effects("Intercept", "mexs")
    eta = p["b_Intercept"] + intercept[d.g] + (p["bsp_mexs"] + slope[d.g]) * x
    return sum(of_x) + of_g + stats.bernoulli.logpmf(d.hit, expit(eta)).sum()


def by_level(p, d):
    (x, *of_x), (w, *of_w) = p.true("x", d.x, d.s), p.true("w", d.w[:4], 0.4)
    mu = p["b_Intercept"] + p["bsp_mew0.4grEQg"] * w[d.g] + p["bsp_mew0.4grEQg:mexs"] * w[d.g] * x
    return sum(of_x) + sum(of_w) + (d.s * normal(d.y, mu, p["sigma"])).sum()


def product(p, d):
    (x, *of_x), (z, *of_z) = p.true("x", d.x, d.s), p.true("z", d.z, d.s)
    mu, sigma = (
        p["b_Intercept"] + p["bsp_mexs:mezs"] * x * z,
        np.exp(p["b_sigma_Intercept"] + p["bsp_sigma_mezs"] * z),
    )
    return sum(of_x) + sum(of_z) + normal(d.y, mu, sigma).sum()


def chain(p, d):
    x, z, seen = p.filled(d, "xm"), p.filled(d, "zm"), d.ym.notna()
    mu = p["b_ym_Intercept"] + p["bsp_ym_mixm"] * x + p["bsp_ym_mizm"] * z
    total = normal(x, p["b_xm_Intercept"] + p["bsp_xm_mizm"] * z, p["sigma_xm"]).sum()
    total += normal(z, p["b_zm_Intercept"] + p["b_zm_a"] * d.a, p["sigma_zm"]).sum()
    return total + normal(d.ym[seen], mu[seen], p["sigma_ym"]).sum()


def residual(p, d):
    means = [p[f"b_{name}_Intercept"] + p[f"b_{name}_a"] * d.a for name in ("ym", "xm")]
    return pair(
        p.filled(d, "ym"), p.filled(d, "xm"), means, [p["sigma_ym"], p["sigma_xm"]], p["rescor__ym__xm"]
    ).sum()


def noisy(p, d):
    x, seen = p.vector("Yl_xm"), d.xm.notna()
    total = normal(d.xm[seen], x[seen], d.s[seen]).sum()
    total += stats.t.logpdf(x, p["nu_xm"], p["b_xm_Intercept"], p["sigma_xm"]).sum()
    return total + normal(d.y, p["b_y_Intercept"] + p["bsp_y_mixm"] * x, p["sigma_y"]).sum()


def positive(p, d):
    x, mean, shape = p.filled(d, "pm"), np.exp(p["b_pm_Intercept"] + p["b_pm_a"] * d.a), p["shape_pm"]
    rate = np.exp(p["b_count_Intercept"] + p["bsp_count_mipm"] * x)
    return (
        stats.gamma.logpdf(x, shape, scale=mean / shape).sum() + stats.poisson.logpmf(d["count"], rate).sum()
    )


def indexed(p, d):
    w = p.filled(d[:4], "wm")
    total = normal(w, p["b_wm_Intercept"], p["sigma_wm"]).sum()
    return total + normal(d.y, p["b_y_Intercept"] + p["bsp_y_miwmidxEQg"] * w[d.g], p["sigma_y"]).sum()


def curve(p, d):
    x, *of_x = p.true("x", d.x, d.s)
    mu = p["b_top_Intercept"] * expit(p["bsp_rate_mexs"] * x)
    return sum(of_x) + normal(d.y, mu, p["sigma"]).sum()


class Design(NamedTuple):
    formula: Any
    density: Callable
    family: Any = None
    prior: Any = None


APART = bp.set_rescor(False)
DESIGNS = {
    "correlated": Design(
        bp.bf("y ~ me(x, s) * a + me(z, 0.3)", "sigma ~ a"),
        correlated,
        prior=[bp.prior("normal(0, 2)", "meanme", lb=-1), bp.prior("constant(0.8)", "sdme", coef="mez")],
    ),
    "varying": Design("hit ~ me(x, s) + (me(x, s) || g)", varying, "bernoulli"),
    "by_level": Design("y | weights(s) ~ me(w, 0.4, gr = g) + me(w, 0.4, gr = g):me(x, s)", by_level),
    "product": Design(bp.bf("y ~ me(x, s):me(z, s)", "sigma ~ me(z, s)") + bp.set_mecor(False), product),
    "chain": Design(
        bp.bf("ym | mi() ~ mi(xm) + mi(zm)") + bp.bf("xm | mi() ~ mi(zm)") + bp.bf("zm | mi() ~ a") + APART,
        chain,
    ),
    "residual": Design("mvbind(ym, xm) | mi() ~ a", residual),
    "noisy": Design(bp.bf("y ~ mi(xm)") + bp.bf("xm | mi(s) ~ 1"), noisy, ["gaussian", "student"]),
    "positive": Design(
        bp.bf("count ~ mi(pm)") + bp.bf("pm | mi() ~ a"), positive, ["poisson", bp.Gamma("log")]
    ),
    "indexed": Design(
        bp.bf("y ~ mi(wm, idx = g)") + bp.bf("wm | mi() + subset(is_first) + index(g) ~ 1"), indexed
    ),
    "curve": Design(
        bp.bf("y ~ top * inv_logit(rate)", "top ~ 1", "rate ~ 0 + me(x, s)", nl=True),
        curve,
        prior=[bp.prior("normal(3, 1)", nlpar="top"), bp.prior("normal(1, 1)", nlpar="rate")],
    ),
}
