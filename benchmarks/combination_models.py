"""Random models, each with its data, its arguments for `brm`, and its density as the manual defines it.

Functions of `p` take draws by brms's names. Of brmspy they use only the basis of `s()`, which the tests hold
to mgcv's, and the lists of links and response terms that each family allows.
"""

from functools import reduce
from itertools import combinations, product
from operator import add

import numpy as np
import pandas as pd
from scipy import special, stats

import brmspy as bp
from benchmarks import combination_laws as laws
from brmspy.families import DISTRIBUTIONS
from brmspy.model import build_model, specify
from tests.families.cases import CASES, INVERSE_LINKS

INF = np.inf
PRIORS = {
    "normal(0.2, 0.7)": stats.norm(0.2, 0.7),
    "normal(0, 2)": stats.norm(0, 2),
    "student_t(3, 0, 2.5)": stats.t(3, 0, 2.5),
    "cauchy(0.1, 1.5)": stats.cauchy(0.1, 1.5),
    "double_exponential(0, 0.8)": stats.laplace(0, 0.8),
    "logistic(-0.3, 1)": stats.logistic(-0.3, 1),
}
POSITIVE_PRIORS = {
    "exponential(2)": stats.expon(0, 0.5),
    "gamma(3, 2)": stats.gamma(3, 0, 0.5),
    "lognormal(-0.5, 0.6)": stats.lognorm(0.6, 0, np.exp(-0.5)),
    "inv_gamma(4, 3)": stats.invgamma(4, 0, 3),
}
RANGES = dict.fromkeys(["sigma", "beta", "shape", "phi", "kappa", "bs", "disc"], (0, INF)) | {"nu": (1, INF)}
RANGES |= dict.fromkeys(["zi", "hu", "zoi", "coi", "bias", "quantile"], (0, 1))
ORDINAL = ("cumulative", "sratio", "cratio", "acat", "hurdle_cumulative")
COLUMNS = ("multinomial", "dirichlet", "dirichlet_multinomial")
MIXABLE = (
    ("gaussian", "student", "skew_normal", "exgaussian", "asym_laplace"),
    ("lognormal", "gamma", "weibull", "exponential", "shifted_lognormal", "frechet", "inverse.gaussian"),
    ("poisson", "negbinomial", "geometric", "zero_inflated_poisson", "hurdle_negbinomial"),
    ("binomial", "beta_binomial"),
    ("beta",),
)
COMMON = ("gaussian",) * 5 + ("student", "lognormal", "bernoulli", "poisson", "cumulative", "negbinomial")
FAMILIES = (*CASES, "cox", *COLUMNS)
CURVES = {
    "a + b * x": lambda a, b, d: a + b * d.x.to_numpy(),
    "a * exp(-b * w / 2)": lambda a, b, d: a * np.exp(-b * d.w.to_numpy() / 2),
    "inv_logit(b + z) - a / w^2": lambda a, b, d: special.expit(b + d.z.to_numpy()) - a / d.w.to_numpy() ** 2,
    'a + exp(b) * (f == "b")': lambda a, b, d: a + np.exp(b) * (d.f == "b").to_numpy(),
}
KERNELS = {
    "exp_quad": (lambda r: np.exp(-(r**2) / 2), lambda w: np.sqrt(2 * np.pi) * np.exp(-(w**2) / 2)),
    "matern32": (lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r), lambda w: 4 * 3**1.5 / (3 + w**2) ** 2),
}
CUSTOM = {
    "gaussian": ("real", "lpdf", "normal"),
    "lognormal": ("real", "lpdf", "lognormal"),
    "poisson": ("int", "lpmf", "poisson"),
}
GRID = np.linspace(-5.4, 5.4, 361)
NODES, LOG_WEIGHTS = np.sinh(GRID), np.log(np.cosh(GRID) * (GRID[1] - GRID[0]))
"""A rule over the whole line."""


def stacked(p, names):
    return np.stack([p[name] for name in names], axis=-1)


def joined(*parts):
    return "_".join(filter(None, parts))


def custom(name, links):
    """A built-in family, as a user would write it."""
    kind, density, known = CUSTOM[name]
    arguments = ", ".join(f"real {dpar}" for dpar in links)
    code = "\n".join(
        f"real own_{name}_{end}({kind} y, {arguments}) {{ return {known}_{end}(y | {', '.join(links)}); }}"
        for end in (density, "lcdf", "lccdf")
    )
    least = [0 if dpar == "sigma" or kind == "int" else None for dpar in links]
    return bp.custom_family(f"own_{name}", list(links), list(links.values()), kind, lb=least, code=code)


def study(rng):
    """Five groups at five times. Predictors with few values let rows merge."""
    g, t = np.divmod(np.arange(25), 5)
    n, is_coarse = len(g), rng.random() < 0.4

    def spread(*values):
        return rng.permutation(np.resize(values, n))

    frame = pd.DataFrame({"g": np.array(list("pqrst"))[g], "t": t + 1, "arm": np.where(g % 2, "A", "B")})
    frame = frame.assign(
        g2=spread(*"pqrst"),
        h=spread(*"ijk"),
        f=spread(*"abc"),
        o=spread(1, 2, 3, 4),
        place=spread(0.0, 0.7, 1.1, 2.4),
        x=spread(-0.5, 1.0) if is_coarse else rng.normal(0.4, 0.7, n),
        z=spread(0.0, 0.6) if is_coarse else rng.normal(-0.3, 0.7, n),
        v=rng.uniform(0, 2, n),
        w=spread(1.0, 2.0) if is_coarse else rng.uniform(0.8, 2, n),
        wt=spread(0.5, 1, 1.5, 0.7, 1, 0 if rng.random() < 0.3 else 1),
        se=rng.uniform(0.3, 0.6, n),
        n=spread(6, 9, 12),
        dec=spread(0, 1),
        keep=spread(True, True, True, False),
        u=rng.normal(0.3, 0.8, n),
        ug=rng.normal(0.3, 0.8, 5)[g],
    )
    frame = frame.sample(n - 3 * (rng.random() < 0.6), random_state=rng)
    return frame.set_axis([f"r{k}" for k in rng.permutation(len(frame))])


class Combination:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.frame = study(rng)
        self.priors, self.free, self.densities, self.data2, self.blocks = [], [], [], {}, {}
        self.groupings, self.has_r2d2, self.reads_latent = {}, False, False
        self.richness = self.pick([0.6, 1, 1, 1.5])
        self.latent = self.pick(["me", "me", "me by level", "mi", "mi", "mi with se"]) * self.chance(0.22)
        self.series = Series(self) if self.chance(0.2) else None
        count = 1 + self.chance(0.22)
        self.is_joint, self.has_weights = count > 1 and self.chance(0.5), self.chance(0.2)
        self.is_multivariate = count > 1 or self.latent.startswith("mi")
        same = self.pick(["gaussian", "student", None, None]) if self.is_joint else None
        same = self.pick(["gaussian", "student", None]) if self.series else same
        self.shares_nu = self.is_joint and same == "student"
        self.responses = [Response(self, name, same) for name in ("y", "yb")[:count]]
        if self.latent.startswith("mi"):
            self.responses.append(Response(self, "u", self.pick(["gaussian", "gaussian", "student"])))
        elif self.latent and self.reads_latent:
            self.add_measurement()
        else:
            self.latent = ""
        self.rescor = self.correlation("rescor", lambda *_: ["rescor__y__yb"], 2) if self.is_joint else None
        for group, blocks in self.blocks.items():
            self.add_effects(group, blocks)
        formula = reduce(add, (each.formula for each in self.responses))
        self.formula = formula + bp.set_rescor(self.is_joint) if self.is_multivariate else formula
        self.data, self.counted = self.frame, np.ones(len(self.frame), bool)
        if not self.responses[0].has_gaps and "y" in self.frame and self.chance(0.3):
            lost = self.frame[:1].assign(y=np.nan, t=9, x=5.0).set_axis(["lost"])
            self.data = pd.concat([self.frame[:4], lost, self.frame[4:]])

    def __str__(self):
        return f"{self.formula}\n    {'; '.join(map(str, self.priors))}"

    def pick(self, options):
        return list(options)[self.rng.integers(len(options))]

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def column(self, name):
        return self.frame[name].to_numpy()

    def state(self, names, limits=(-INF, INF), value=None, may_fix=False, may_bound=False, flat=0, **target):
        """Choose one prior for these parameters. `value(p, name)` is what it applies to."""
        if may_fix and self.chance(0.1):
            self.priors.append(bp.set_prior("constant(0.4)", **target))
            self.densities.append(lambda p: np.where((abs(stacked(p, names) - 0.4) < 1e-9).all(1), 0, np.nan))
            return
        self.free += names
        if self.chance(flat):
            self.priors.append(bp.set_prior("flat", **target))
            if np.isfinite(width := limits[1] - limits[0]):
                self.densities.append(lambda p: -len(names) * np.log(width))
            return
        options = PRIORS | (POSITIVE_PRIORS if limits == (0, INF) else {})
        text, bounds = self.pick(options), {}
        if may_bound and self.chance(0.12):
            bounds = self.pick([{"ub": 3.0}, {"lb": max(limits[0], -2.5), "ub": 2.0}])
        lower, upper, law = bounds.get("lb", limits[0]), bounds.get("ub", limits[1]), options[text]
        self.priors.append(bp.set_prior(text, **target, **bounds))

        def density(p):
            at = np.stack([value(p, name) if value else p[name] for name in names], axis=1)
            inside = law.logpdf(at) - np.log(law.cdf(upper) - law.cdf(lower))
            return np.where((at >= lower) & (at <= upper), inside, -INF).sum(axis=1)

        self.densities.append(density)

    def normals(self, names, sds=lambda p: 1.0):
        self.free += names
        self.densities.append(lambda p: stats.norm.logpdf(stacked(p, names), 0, sds(p)).sum(axis=1))

    def simplex(self, names, alpha=None, **target):
        if alpha is None:
            alpha = self.rng.integers(1, 4, len(names))
            self.priors.append(bp.set_prior(f"dirichlet(c({', '.join(map(str, alpha))}))", **target))
        self.free += names[1:]
        constant = special.gammaln(sum(alpha)) - special.gammaln(alpha).sum()
        self.densities.append(lambda p: constant + np.log(stacked(p, names)) @ (np.array(alpha) - 1))

    def correlation(self, class_, spellings, size, eta=None):
        """A function from the draws to the matrix. `spellings(i, j)` are the names that a pair may have."""
        if eta is None:
            self.priors.append(bp.set_prior(f"lkj({(eta := self.pick([1, 2.5]))})", class_=class_))
        pairs = {pair: spellings(*pair) for pair in combinations(range(size), 2)}
        self.free += map(tuple, pairs.values())

        def matrix(p):
            found = np.tile(np.eye(size), (len(p["lprior"]), 1, 1))
            for (i, j), names in pairs.items():
                found[:, i, j] = found[:, j, i] = p[next((n for n in names if n in p), names[0])]
            return found

        self.densities.append(lambda p: laws.log_lkj(matrix(p), eta))
        return matrix

    def labelled(self, name, matrix, labels):
        order = self.rng.permutation(len(labels))
        self.data2[name] = pd.DataFrame(matrix, labels, labels).iloc[order, order]

    def grouping(self, factor):
        """Its text, its name, each member's column with its weights, and its option."""
        if factor not in self.groupings:
            option = self.pick(["", "", "", "student", *["by", "cov", "mm", "mm"] * (factor == "g")])
            texts = {"student": f'gr({factor}, dist = "student")', "by": "gr(g, by = arm)", "": factor}
            texts |= {"cov": "gr(g, cov = A)", "mm": "mm(g, g2, weights = cbind(w, n))"}
            share = self.column("w") / (self.column("w") + self.column("n"))
            members = {"g": share, "g2": 1 - share} if option == "mm" else {factor: 1.0}
            self.groupings[factor] = texts[option], "mmgg2" if option == "mm" else factor, members, option
        return self.groupings[factor]

    def add_effects(self, factor, blocks):
        """`blocks` has lists of correlated effects, each a prefix and a coefficient."""
        _, group, _, option = self.groupings[factor]
        levels, eta = sorted(set(self.frame[factor])), self.pick([1, 3])
        effects = [each for block in blocks.values() for each in block]
        arms = self.frame.groupby("g").arm.first() if option == "by" else None
        suffixes = [":armA", ":armB"] if option == "by" else [""]
        if any(len(block) > 1 for block in blocks.values()):
            self.priors.append(bp.set_prior(f"lkj({eta})", class_="cor", group=group))
        parts = {suffix: [] for suffix in suffixes}
        for suffix, block in product(suffixes, blocks.values()):
            own = [joined(*each) + suffix for each in block]

            def spellings(i, j, own=own):
                return [f"cor_{group}__{own[i]}__{own[j]}", f"cor_{group}__{own[j]}__{own[i]}"]

            parts[suffix].append((own, self.correlation("cor", spellings, len(own), eta)))
        names = [[effect_name(group, level, *each) for each in effects] for level in levels]
        self.free += sum(names, [])
        if option == "student":
            self.state([f"df_{group}"], (1, INF), class_="df", group=group)
        root = self.rng.normal(size=(len(levels) + 1, 12)) / 3
        if option == "cov":
            self.labelled("A", root @ root.T, [*levels, "unseen"])

        def covariance(p, suffix):
            found, at = np.zeros((len(p["lprior"]), len(effects), len(effects))), 0
            for own, matrix in parts[suffix]:
                sds, span = (
                    stacked(p, [f"sd_{group}__{each}" for each in own]),
                    slice(at, at := at + len(own)),
                )
                found[:, span, span] = sds[:, :, None] * matrix(p) * sds[:, None]
            return found

        def density(p):
            values = [stacked(p, own) for own in names]
            if option == "cov":
                scale = np.kron((root @ root.T)[None, :-1, :-1], covariance(p, ""))
                return laws.log_elliptical(np.hstack(values), scale)
            scales = (covariance(p, "" if arms is None else f":arm{arms[level]}") for level in levels)
            return sum(map(laws.log_elliptical, values, scales, [p.get(f"df_{group}")] * len(levels)))

        self.densities.append(density)

    @property
    def measured(self):
        """The text of the latent predictor, and its part in a coefficient's name."""
        if self.latent.startswith("mi"):
            return "mi(u)", "miu"
        return ("me(u, se)", "meuse") if self.latent == "me" else ("me(ug, 0.4, gr = g)", "meug0.4grEQg")

    def add_measurement(self):
        name = "meu" if self.latent == "me" else "meug"
        self.state([f"meanme_{name}"], class_="meanme", flat=0.3)
        self.state([f"sdme_{name}"], (0, INF), class_="sdme", flat=0.3)
        if self.latent == "me":
            self.free += [f"Xme_meu[{k + 1}]" for k in range(len(self.frame))]
            return
        seen = self.frame.groupby("g").ug.first()
        self.free += (names := [f"Xme_meug[{level}]" for level in seen.index])
        self.densities.append(lambda p: log_measured(p, name, stacked(p, names), seen.to_numpy(), 0.4).sum(1))

    def true_values(self, p):
        """Of the latent predictor. `p["true"]` overrides the draws' own."""
        rows = range(1, len(self.frame) + 1)
        if "true" in p:
            return p["true"]
        if self.latent == "me by level":
            return stacked(p, [f"Xme_meug[{level}]" for level in self.frame.g])
        if self.latent != "mi":
            return stacked(p, [f"{'Xme_meu' if self.latent == 'me' else 'Yl_u'}[{k}]" for k in rows])
        seen = zip(rows, self.frame.u, strict=True)
        return np.column_stack([p[f"Ymi_u[{k}]"] if np.isnan(u) else u + 0 * p["lprior"] for k, u in seen])

    def rows(self, p):
        """Each row's log density, with that of its own true value."""
        if self.is_joint:
            return self.joint_rows(p)
        total = sum(each.rows(p) for each in self.responses)
        if self.latent == "me":
            total = total + log_measured(p, "meu", self.true_values(p), self.column("u"), self.column("se"))
        return total

    def joint_rows(self, p):
        both, rho = self.responses, p["rescor__y__yb"][:, None]
        if self.shares_nu:
            values = [each.components[0].values(p) for each in both]
            scales = np.stack([each["sigma"] + 0 * each["mu"] for each in values], axis=-1)
            errors = np.stack([y.y - own["mu"] for y, own in zip(both, values, strict=True)], axis=-1)
            scale = scales[..., None] * self.rescor(p)[:, None] * scales[..., None, :]
            found = laws.log_elliptical(errors, scale, p["nu"][:, None])
        else:
            own, scores = [each.components[0].law(p) for each in both], []
            for each, law in zip(both, own, strict=True):
                below = law.cdf(each.y)
                is_lost = (1 - law.cdf(each.y - each.is_discrete) < 1e-9) | (below < 1e-9)
                upper = special.ndtri(np.where(is_lost, np.nan, np.minimum(below, 1)))
                scores.append((special.ndtri(law.cdf(each.y - 1)) if each.is_discrete else upper, upper))
            found = laws.log_copula(scores, rho) + own[0].logpdf(both[0].y) + own[1].logpdf(both[1].y)
        found = found * both[0].weights
        if self.latent == "me":
            found = found + log_measured(p, "meu", self.true_values(p), self.column("u"), self.column("se"))
        return found

    def log_joint(self, p):
        total = sum(density(p) for density in self.densities)
        if self.series and not self.series.is_latent:
            return total + self.series.log_density(p, *self.series.residuals(p))
        return total + self.rows(p)[:, self.counted].sum(axis=1)

    def log_lik(self, p):
        """Of one draw. A row's own latent values are integrated out."""
        if self.series and not self.series.is_latent:
            return self.series.given_others(p)
        many = {name: np.repeat(each, len(NODES), axis=0) for name, each in p.items()}
        if self.series:
            mean, sd = self.series.latent_given_others(p)
            rows = self.rows(many | {"err": mean + sd * NODES[:, None] / 3})
            return integral(rows + stats.norm.logpdf(NODES[:, None] / 3) - np.log(3))
        if self.latent in ("", "me by level") or (self.latent == "mi" and not self.reads_latent):
            return self.rows(p)[0]
        u = self.column("u")
        is_known = ~np.isnan(u) & (self.latent == "mi")
        true = np.where(is_known, u, np.nan_to_num(u) + NODES[:, None] / 2)
        rows = self.rows(many | {"true": true})
        found = np.where(is_known, rows[0], integral(rows) - np.log(2))
        if self.latent == "me":
            found -= stats.norm.logpdf(u, p["meanme_meu"], np.hypot(p["sdme_meu"], self.column("se")))
        return found


def integral(logs):
    """NaN where the definition gives no number at a node beside one that counts."""
    terms = np.nan_to_num(logs, nan=-INF) + LOG_WEIGHTS[:, None]
    total, is_edge = special.logsumexp(terms, axis=0), np.diff(np.isnan(logs), axis=0)
    return np.where((is_edge & (np.maximum(terms[1:], terms[:-1]) > total - 12)).any(axis=0), np.nan, total)


def log_mass(difference):
    """Of two probabilities. NaN where rounding leaves too few digits."""
    return np.log(np.where(difference > 1e-9, difference, np.nan))


def log_measured(p, name, true, seen, noise):
    prior = stats.norm.logpdf(true, p[f"meanme_{name}"][:, None], p[f"sdme_{name}"][:, None])
    return prior + stats.norm.logpdf(seen, true, noise)


def effect_name(group, level, prefix, coef):
    return f"r_{group}{'__' * bool(prefix)}{prefix}[{level},{coef}]"


class Predictor:
    """One linear formula. `rows` are those whose means centre its columns."""

    def __init__(self, model, response, dpar="", nlpar="", size=1.0, thresholds=0):
        self.model, self.response, self.thresholds = model, response, thresholds
        self.prefix = joined(dpar, response.resp, nlpar)
        self.target = {k: v for k, v in {"resp": response.resp, "dpar": dpar, "nlpar": nlpar}.items() if v}
        self.center = model.pick([None] * 4 + [True, False]) if dpar or nlpar else None
        self.is_nonlinear_parameter, self.is_mean = bool(nlpar), not dpar or dpar.startswith("mu")
        self.terms, self.parts, self.slopes, self.others, self.specific = [], [], {}, [], []
        self.size, self.shared = size * model.richness, {}
        self.add_population()
        for probability, term in (
            (0.12, self.add_offset),
            (0.15, self.add_monotonic),
            (0.1, self.add_smooth),
            (0.12, self.add_process),
            (0.07, self.add_map),
            (0.7 * bool(model.latent and response.name != "u"), self.add_latent),
            (0.3 * bool(thresholds), self.add_specific),
            (0.5, lambda: self.add_group("g")),
            (0.2, lambda: self.add_group("h")),
        ):
            if model.chance(probability * self.size):
                term()
        self.state_coefficients()

    def __str__(self):
        return " + ".join(self.terms)

    def __call__(self, p):
        return sum((part(p) for part in self.parts), np.zeros((len(p["lprior"]), len(self.model.frame))))

    def name(self, class_, coef=""):
        return joined(class_, self.prefix, coef)

    def add_part(self, name, column):
        self.parts.append(lambda p: p[name][:, None] * (column(p) if callable(column) else column))

    def add_population(self):
        x, z, f = map(self.model.column, "xzf")
        options = {"1": {}, "x": {"x": x}, "x + z": {"x": x, "z": z}, "x * z": {"x": x, "z": z, "x:z": x * z}}
        options |= {"f + x": {"fb": f == "b", "fc": f == "c", "x": x}}
        options |= {} if self.thresholds else {"0 + f": {f"f{level}": f == level for level in "abc"}}
        self.terms.append(text := self.model.pick(options))
        self.slopes, self.has_intercept = options[text], not (self.thresholds or text.startswith("0"))
        for coef, column in (self.slopes | ({"Intercept": 1.0} if self.has_intercept else {})).items():
            self.add_part(self.name("b", coef), column)

    def at_means(self, p):
        rows = self.response.is_in
        return sum(p[self.name("b", coef)] * column[rows].mean() for coef, column in self.slopes.items())

    def state_coefficients(self):
        model, target, coefs = self.model, self.target, list(self.slopes)
        if self.has_intercept:
            name = [self.name("b", "Intercept")]
            if self.center is False or (self.is_nonlinear_parameter and not self.center):
                model.state(name, may_bound=True, class_="b", coef="Intercept", **target)
            else:
                model.state(name, value=lambda p, n: p[n] + self.at_means(p), class_="Intercept", **target)
        if len(coefs) > 1 and not self.others and model.chance(0.2):
            self.add_shrinkage([self.name("b", coef) for coef in coefs])
            return
        names = [*(self.name("b", coef) for coef in coefs), *self.others]
        if len(names) > 1 and coefs and model.chance(0.3):
            model.state([names.pop(0)], may_fix=True, may_bound=True, class_="b", coef=coefs[0], **target)
        if names:
            model.state(names, flat=0.3 * (not self.is_nonlinear_parameter), class_="b", **target)

    def add_shrinkage(self, names):
        model, response = self.model, self.response
        is_scaled = model.chance(0.7) and self.is_mean and len(response.families) == 1
        scale = f"autoscale = {str(is_scaled).upper()}"

        def sigma(p):
            return p.get(joined("sigma", response.resp), 1.0) if is_scaled else 1.0

        def indexed(stem):
            return [f"{self.name(stem)}[{k + 1}]" for k in range(len(names))]

        if model.has_r2d2 or model.chance(0.5):
            model.priors.append(bp.set_prior(f"horseshoe(df = 3, par_ratio = 2, {scale})", **self.target))
            whole, slab, local = self.name("hs_global"), self.name("hs_slab"), indexed("hs_local")
            unit = 2 / np.sqrt(response.is_in.sum())
            model.free += [whole, slab, *local]
            model.densities.append(
                lambda p: (
                    stats.halfcauchy.logpdf(p[whole], 0, unit * sigma(p))
                    + stats.invgamma.logpdf(p[slab], 2, 0, 2)
                    + np.sum(stats.t.logpdf(stacked(p, local), 3) + np.log(2), axis=1)
                )
            )
            model.normals(
                names,
                lambda p: ((p[whole][:, None] * stacked(p, local)) ** -2 + 1 / p[slab][:, None] / 4) ** -0.5,
            )
            return
        model.priors.append(bp.set_prior(f"R2D2(0.4, 5, 1.5, {scale})", **self.target))
        r2, shares, model.has_r2d2 = self.name("R2D2_R2"), indexed("R2D2_phi"), True
        model.free += [r2, "R2D2_total"]
        model.simplex(shares, [1.5] * len(shares))
        model.densities.append(
            lambda p: stats.beta.logpdf(p[r2], 2, 3) + stats.gamma.logpdf(p["R2D2_total"], 1.5 * len(shares))
        )
        model.normals(
            names, lambda p: np.sqrt(stacked(p, shares) * (sigma(p) ** 2 / (1 / p[r2] - 1))[:, None])
        )

    def add_offset(self):
        self.terms.append("offset(log(w) / 2)")
        self.parts.append(lambda p: np.log(self.model.column("w")) / 2)

    def add_monotonic(self):
        model = self.model
        text, coef, by = model.pick([("mo(o)", "moo", 1.0), ("mo(o):w", "moo:w", model.column("w"))])
        steps = [f"{self.name('simo', coef)}1[{k}]" for k in (1, 2, 3)]
        model.simplex(steps, class_="simo", coef=f"{coef}1", **self.target)

        def column(p):
            return 3 * (stacked(p, steps) @ np.less.outer([1, 2, 3], model.column("o"))) * by

        self.add_special(text, coef, column)

    def add_special(self, text, coef, column):
        self.terms.append(text)
        self.others.append(self.name("bsp", coef))
        self.add_part(self.others[-1], column)
        self.shared[text] = {coef: column}

    def add_latent(self):
        model = self.model
        (text, coef), model.reads_latent = model.measured, True
        self.add_special(text, coef, model.true_values)
        if model.chance(0.3):
            self.add_special(f"{text}:w", f"{coef}:w", lambda p: model.true_values(p) * model.column("w"))

    def add_smooth(self):
        model = self.model
        self.terms.append(text := model.pick(["s(v, k = 4)", 's(v, bs = "cr", k = 4)']))
        design = build_model(specify(f"x ~ {text}"), model.frame, check=False).predictors[0].design
        self.others.append(self.name("bs", "sv_1"))
        self.add_part(self.others[-1], design.matrix[:, 1])
        sd, basis = self.name("sds", "sv_1"), design.terms[0].matrix
        names = [f"{self.name('s', 'sv_1')}[{k + 1}]" for k in range(basis.shape[1])]
        model.state([sd], (0, INF), may_fix=True, class_="sds", **self.target)
        model.normals(names, lambda p: p[sd][:, None])
        self.parts.append(lambda p: stacked(p, names) @ basis.T)

    def add_process(self):
        model = self.model
        k, kernel, by = model.pick([0, 3]), model.pick(KERNELS), model.pick(["", "", "w", "arm"])
        self.terms.append(f'gp(place, cov = "{kernel}"{", k = 3" * bool(k)}{f", by = {by}" * bool(by)})')
        if by == "arm":
            multipliers = {f"gpplacearm{level}": 1.0 * (model.column(by) == level) for level in "AB"}
        else:
            multipliers = {f"gpplace{by}": model.column(by) if by else np.ones(len(model.frame))}
        for class_ in ("sdgp", "lscale"):
            names = [self.name(class_, coef) for coef in multipliers]
            model.state(names, (0, INF), may_fix=True, class_=class_, **self.target)
        for coef, multiplier in multipliers.items():
            self.add_one_process(coef, multiplier, k, *KERNELS[kernel])

    def add_one_process(self, coef, multiplier, k, correlation, spectrum):
        place = self.model.column("place")
        sites = pd.unique(place[multiplier != 0])
        names = [f"{self.name('zgp', coef)}[{j + 1}]" for j in range(k or len(sites))]
        self.model.normals(names)
        frequencies = np.arange(1, k + 1) * np.pi / 2.5
        waves = np.sin(np.outer(frequencies, (place - sites.mean()) / np.ptp(sites) + 1.25)) / np.sqrt(1.25)
        distances = abs(np.subtract.outer(sites, sites)) / np.ptp(sites)

        def part(p):
            sd, length, z = (
                p[self.name("sdgp", coef)][:, None],
                p[self.name("lscale", coef)][:, None],
                stacked(p, names),
            )
            if k:
                return sd * (np.sqrt(length * spectrum(length * frequencies)) * z) @ waves * multiplier
            root = np.linalg.cholesky(correlation(distances / length[..., None]) + 1e-8 * np.eye(len(sites)))
            return sd * (root @ z[..., None])[..., 0] @ np.equal.outer(sites, place) * multiplier

        self.parts.append(part)

    def add_map(self):
        model, areas = self.model, list("pqrst")
        links = np.eye(5, k=1) + np.eye(5, k=3)
        model.labelled("W", links := links + links.T, areas)
        self.terms.append("car(W, gr = g)")
        sd, share, names = self.name("sdcar"), self.name("car"), [f"{self.name('rcar')}[{a}]" for a in areas]
        model.state([sd], (0, INF), class_="sdcar", **self.target)
        model.state([share], (0, 1), class_="car", **self.target)
        model.free += names

        def density(p):
            precision = (np.diag(links.sum(axis=1)) - p[share][:, None, None] * links) / p[sd][
                :, None, None
            ] ** 2
            return laws.log_elliptical(stacked(p, names), np.linalg.inv(precision))

        model.densities.append(density)
        self.parts.append(lambda p: stacked(p, [f"{self.name('rcar')}[{area}]" for area in model.frame.g]))

    def add_specific(self):
        names = [f"{self.name('bcs', 'w')}[{k + 1}]" for k in range(self.thresholds)]
        self.terms.append("cs(w)")
        self.others += names
        self.specific.append(lambda p: stacked(p, names)[:, None] * self.model.column("w")[:, None])

    def add_group(self, factor):
        model = self.model
        text, group, members, option = model.grouping(factor)
        x, one = model.column("x"), {"Intercept": 1.0}
        options = [("1", one), ("1", one), ("1 + x", one | {"x": x}), ("0 + x", {"x": x})]
        options += [(f"1 + {each}", one | columns) for each, columns in self.shared.items()]
        options += [("1 + mmc(x, z)", one | {"mmcxz": {"g": x, "g2": model.column("z")}})] * (option == "mm")
        options += [("cs(1)", {f"Intercept[{k + 1}]": 1.0 for k in range(self.thresholds)})] * len(
            self.specific
        )
        (slopes, columns), bar = (
            model.pick(options),
            model.pick(["|", "||", f"|{factor}id|", f"|{factor}id|"]),
        )
        self.terms.append(f"({slopes} {bar} {text})")
        for coef in columns:
            key = {"|": self.prefix, "||": (self.prefix, coef)}.get(bar, 0)
            model.blocks.setdefault(factor, {}).setdefault(key, []).append((self.prefix, coef))
        arms = [":armA", ":armB"] if option == "by" else [""]
        sds = [f"sd_{group}__{joined(self.prefix, coef)}{arm}" for coef in columns for arm in arms]
        model.state(sds, (0, INF), may_fix=True, may_bound=True, class_="sd", group=group, **self.target)

        def value(p, coef):
            column, total = columns[coef], 0
            for member, weight in members.items():
                own = (
                    column[member] if isinstance(column, dict) else column(p) if callable(column) else column
                )
                names = [effect_name(group, level, self.prefix, coef) for level in model.frame[member]]
                total = total + weight * own * stacked(p, names)
            return total

        if slopes == "cs(1)":
            self.specific.append(lambda p: np.dstack([value(p, coef) for coef in columns]))
        else:
            self.parts.append(lambda p: sum(value(p, coef) for coef in columns))


class Component:
    """One family's parameters, each a function of the draws. `number` is its place in a mixture."""

    def __init__(self, response, name, number=""):
        self.response, self.model, self.name, self.number = response, response.model, name, number
        self.arguments, self.parameters, self.links = {}, {}, {}
        model, dpars = self.model, {each.name: each.links for each in DISTRIBUTIONS[name].dpars}
        if name in ("categorical", *COLUMNS):
            dpars = {"mub": ["identity"], "muc": ["identity"]} | {
                k: v for k, v in dpars.items() if k == "phi"
            }
        for dpar, links in dpars.items():
            is_odd = model.chance(0.3) and response.name != "u"
            self.links[dpar] = model.pick(links) if is_odd else links[0]
            if dpar.startswith("mu") or self.has_formula(dpar):
                self.add_formula(dpar)
            elif dpar != "disc" and not (dpar == "sigma" and response.se_alone):
                self.add_scalar(dpar)
        if name == "cox":
            self.shares = [f"{joined('sbhaz', response.resp)}[{k + 1}]" for k in range(5)]
            model.simplex(self.shares, class_="sbhaz", **response.target)
        self.family = bp.brmsfamily(name, **self.arguments)
        is_apart = not (model.is_joint or model.series or response.known or response.name == "u")
        if name in CUSTOM and is_apart and model.chance(0.25):
            self.family = custom(name, self.links)

    def has_formula(self, dpar):
        is_barred = (dpar == "sigma" and self.response.se_alone) or (dpar == "nu" and self.model.shares_nu)
        return not is_barred and self.model.chance(0.3 / (1 + bool(self.number)))

    def add_formula(self, dpar):
        model, response, label = self.model, self.response, dpar + self.number
        size = (1 if label == "mu" else 0.45) / (
            1 + len(model.latent) * (response.name == "u") + model.is_multivariate / 2
        )
        count = response.most_thresholds if label == "mu" else 0
        if (
            not (count or response.is_curved or response.name == "u")
            and label in ("mu", "sigma", "mu2")
            and model.chance(0.17)
        ):
            text, response.is_curved = model.pick(CURVES), True
            a, b = (Predictor(model, response, nlpar=each, size=0.6) for each in "ab")
            response.formulas |= {label: text, "a": a, "b": b}
            response.curves.append(label)

            def linear(p):
                return CURVES[text](a(p), b(p), model.frame)

        else:
            linear = Predictor(model, response, "" if label == "mu" else label, size=size, thresholds=count)
            response.formulas[label] = linear
        if dpar not in ("mub", "muc"):
            self.arguments["link" if dpar == "mu" else f"link_{dpar}"] = self.links[dpar]
        inverse = INVERSE_LINKS["identity" if count else self.links[dpar]]
        if count:
            self.add_thresholds(linear)
        has_error = label == "mu" and model.series and model.series.is_latent
        self.parameters[dpar] = lambda p: inverse(linear(p) + (model.series.errors(p) if has_error else 0))

    def add_scalar(self, dpar):
        model, response, label = self.model, self.response, dpar + self.number
        is_shared = dpar == "nu" and model.shares_nu and response.name != "u"
        name = label if is_shared else joined(label, response.resp)
        if dpar in RANGES and not is_shared and model.chance(0.12):
            response.fixed[label] = value = 0.3 if RANGES[dpar][1] == 1 else 2.5
            self.parameters[dpar] = lambda p: np.full((len(p["lprior"]), 1), value)
            return
        if self.number and (first := joined(f"{dpar}1", response.resp)) in model.free and model.chance(0.3):
            name, response.fixed[label] = first, f"{dpar}1"
        self.parameters[dpar] = lambda p: p[name][:, None]
        limits = (
            (0, np.nanmin(response.y[response.is_in])) if dpar == "ndt" else RANGES.get(dpar, (-INF, INF))
        )
        if name not in model.free:
            model.state([name], limits, class_=label, **({} if is_shared else response.target))

    def add_thresholds(self, predictor):
        model, response = self.model, self.response
        self.arguments["threshold"] = kind = model.pick(
            ["flexible", "flexible", "equidistant", "sum_to_zero"]
        )
        by_level, is_grouped, sets, stated = response.thresholds, len(response.thresholds) > 1, [], []
        deltas = [joined("delta", response.resp, str(k + 1) * is_grouped) for k in range(len(by_level))]
        for at, (level, count) in enumerate(by_level.items()):
            stem = joined("Intercept", response.resp, str(at + 1) * is_grouped)
            shown = [
                f"{predictor.name('b', 'Intercept')}[{level}{',' * is_grouped}{k + 1}]" for k in range(count)
            ]
            sets.append([f"{stem}[{k + 1}]" for k in range(count)] if kind == "sum_to_zero" else shown)
            stated += sets[-1][: 1 if kind == "equidistant" else None]
        is_centred = not is_grouped and kind != "sum_to_zero"
        value = (lambda p, name: p[name] - predictor.at_means(p)) if is_centred else None
        model.state(stated, value=value, class_="Intercept", **response.target)
        if kind == "equidistant":
            least = 0 if self.name.endswith("cumulative") else -INF
            model.state(deltas, (least, INF), flat=0.3, class_="delta", **response.target)

        def edges(p):
            found = np.full((len(p["lprior"]), len(model.frame), response.most_thresholds), np.nan)
            for level, names, delta in zip(by_level, sets, deltas, strict=True):
                own = stacked(p, names)
                if kind == "equidistant":
                    own = own[:, :1] + np.outer(p[delta], np.arange(len(names)))
                own = own - (kind == "sum_to_zero") * own.mean(axis=1, keepdims=True)
                found[:, model.column("arm") == level if level else slice(None), : len(names)] = own[:, None]
            return found - sum(part(p) for part in predictor.specific)

        self.edges = edges

    def values(self, p):
        found = {dpar: each(p) for dpar, each in self.parameters.items()} | self.response.known
        if "se" in found:
            found["sigma"] = np.hypot(found.get("sigma", 0), found.pop("se"))
        return found | ({"sbhaz": stacked(p, self.shares)} if self.name == "cox" else {})

    def law(self, p):
        values = self.values(p)
        if self.name in ORDINAL:
            edges = np.asarray(values.get("disc", 1))[..., None] * (self.edges(p) - values["mu"][..., None])
            found = laws.ordinal_probabilities(self.name, INVERSE_LINKS[self.links["mu"]], edges)
            found = np.where((found < -1e-12).any(axis=-1, keepdims=True), np.nan, found)
            if "hu" not in values:
                return laws.of_categories(found)
            hurdle = (values["hu"] + 0 * values["mu"])[..., None]
            return laws.of_categories(np.dstack([hurdle, (1 - hurdle) * found]), first=0)
        if "mub" in values:
            shares = special.softmax(np.dstack([0 * (b := values.pop("mub")), b, values.pop("muc")]), axis=-1)
            is_single = self.name == "categorical"
            return laws.of_categories(shares) if is_single else laws.of_columns(self.name, shares, **values)
        return laws.law_of(self.name, values)


class Response:
    def __init__(self, model, name, family=None):
        self.model, self.name, self.resp = model, name, name * model.is_multivariate
        self.target = {"resp": self.resp} if self.resp else {}
        if not family and model.chance(0.14):
            kinds = model.pick(MIXABLE)
            self.families = [model.pick(kinds) for _ in range(2 + model.chance(0.15))]
        else:
            self.families = [family or model.pick(COMMON if model.chance(0.35) else FAMILIES)]
        if model.series and name == "y":
            model.series.complete(self)
        self.formulas, self.fixed, self.curves, self.is_curved = {}, {}, [], False
        self.terms, self.known, self.thresholds, self.most_thresholds = [], {}, {}, 0
        self.simulate()
        self.add_terms()
        numbers = [""] if len(self.families) == 1 else map(str, range(1, 9))
        self.components = [Component(self, *pair) for pair in zip(self.families, numbers, strict=False)]
        family = self.components[0].family if len(self.families) == 1 else self.add_mixture()
        main = f"{self.formulas.pop('mu', 1)}{f' + {model.series.text}' if self.has_own_term else ''}"
        left = f"{self.left} | {' + '.join(self.terms)}" if self.terms else self.left
        more = (
            {"autocor": f"~ {model.series.text}"}
            if model.series and name == "y" and not self.has_own_term
            else {}
        )
        self.formula = bp.bf(f"{left} ~ {main}", family=family, nl="mu" in self.curves, **self.fixed, **more)
        for label, text in self.formulas.items():
            stated = f"{label} ~ {text}"
            self.formula += bp.nlf(stated) if label in self.curves else bp.lf(stated, center=text.center)

    @property
    def has_own_term(self):
        return self.model.series and self.name == "y" and "mu" not in self.curves

    def simulate(self):
        """Any values that the family allows will do for a density."""
        model, family, rng = self.model, self.families[0], self.model.rng
        size, kind, self.left = len(model.frame), DISTRIBUTIONS[family].kind, self.name
        self.is_discrete, y = kind != "real", rng.normal(0.5 + model.column("x") / 2, 0.8)
        if self.name == "u":
            y = model.column("u")
        elif family in COLUMNS:
            y = rng.dirichlet([3, 3, 3], size)
            y = y if family == "dirichlet" else rng.multinomial(model.column("n"), y)
            model.frame[list("abc")], self.left, self.y = y, "cbind(a, b, c)", y
            return
        elif kind in ("ordinal", "categorical"):
            top = 3 if kind == "categorical" else 4
            y = rng.permutation(np.resize(np.arange(family != "hurdle_cumulative", top + 1), size))
            if kind == "ordinal" and model.chance(0.3):
                self.terms.append("thres(gr = arm)")
                y = np.where(model.column("arm") == "A", np.minimum(y, 3), y)
                self.thresholds = {arm: y[model.column("arm") == arm].max() - 1 for arm in "AB"}
            elif kind == "ordinal":
                self.thresholds = {"": 3 + (is_longer := model.chance(0.15))}
                self.terms += ["thres(4)"] * is_longer
            self.most_thresholds = max(self.thresholds.values(), default=0)
        elif kind != "real":
            y = rng.permutation(np.resize([0, 1] if kind == "binary" else [0, 1, 2, 3, 1, 5, 0, 2], size))
        elif "beta" in family:
            y = special.expit(y - 0.5)
        elif family == "von_mises":
            y = np.clip(y, -3, 3)
        elif not family.endswith((*MIXABLE[0], "value")) or family == "inverse.gaussian":
            y = 0.4 + np.exp(y / 2 - 0.3)
        if kind == "real" and family.startswith(("zero", "hurdle", "xbeta", "ordbeta")):
            y[rng.permutation(size)[:6]] = [0, 0, 0, 0, *[family.startswith(("zero_one", "x", "ord"))] * 2]
        self.y = y
        model.frame[self.name] = np.array(list("abc"))[y - 1] if family == "categorical" else y

    def add_terms(self):
        model, name, frame = self.model, self.name, self.model.frame
        allowed = set.intersection(*(set(DISTRIBUTIONS[each].terms) for each in self.families))
        self.weights, self.is_in, self.code = 1.0, np.ones(len(frame), bool), None
        self.bounds, self.se_alone, self.has_gaps = None, False, name == "u"
        if name == "u":
            self.terms.append("mi()" if model.latent == "mi" else "mi(se)")
            frame["u"] = frame.u.mask(np.arange(len(frame)) % 6 == 2)
            unknown = np.flatnonzero(frame.u.isna() | (model.latent != "mi"))
            self.has_unknowns = model.reads_latent or model.latent != "mi"
            model.free += [
                f"Y{'mi' if model.latent == 'mi' else 'l'}_u[{k + 1}]" for k in unknown if self.has_unknowns
            ]
            return
        for term, text, key, column in (
            ("trials", "trials(n)", "trials", "n"),
            ("dec", "dec(dec)", "decision", "dec"),
            ("rate", "rate(w)", "exposure", "w"),
            ("se", model.pick(["se(se)", "se(se, sigma = TRUE)"]), "se", "se"),
        ):
            if term in allowed and (
                term in ("trials", "dec") or model.chance(0.4 if term == "rate" else 0.12)
            ):
                self.terms.append(text)
                self.known[key], self.se_alone = model.column(column), text == "se(se)"
        if "bhaz" in allowed:
            first, inner, last = laws.HAZARD_KNOTS
            self.terms.append(f"bhaz(knots = c({inner}), Boundary.knots = c({first}, {last}))")
        if model.has_weights:
            self.terms.append("weights(wt)")
            self.weights = model.column("wt")
        step = 1 if self.is_discrete else 0.1 * (1 - self.y) if "beta" in self.families[0] else 0.1
        if "cens" in allowed and model.chance(0.25):
            self.code = model.rng.permutation(np.resize([0, 0, 0, 1, -1, model.pick([1, 2])], len(frame)))
            frame[f"c{name}"], frame[f"end{name}"], self.end = self.code, self.y + step, self.y + step
            self.terms.append(f"cens(c{name}{f', end{name}' * (2 in self.code)})")
        if "trunc" in allowed and model.chance(0.22):
            lower = (
                np.maximum(self.y - 1, 0)
                if self.is_discrete
                else self.y - 0.1 * abs(self.y) - 0.1 * (self.y.min() < 0)
            )
            sides = model.pick(
                [{"lb": lower}, {"ub": self.y + 2 * step}, {"lb": lower, "ub": self.y + 2 * step}]
            )
            for side, values in sides.items():
                frame[side + name] = values
            self.terms.append(f"trunc({', '.join(f'{side} = {side}{name}' for side in sides)})")
            infinite = np.full(len(frame), INF)
            self.bounds = np.nextafter(sides.get("lb", -infinite), -INF), sides.get("ub", infinite)
        if model.is_multivariate and not model.is_joint and model.chance(0.25):
            self.terms.append("subset(keep)")
            self.is_in, self.has_gaps = model.column("keep"), True
        elif not self.is_discrete and not model.is_joint and model.chance(0.08):
            self.terms.append("mi()")
            self.has_gaps, frame[name] = True, frame[name].mask(np.arange(len(frame)) % 7 == 2)

    def add_mixture(self):
        model, numbers = self.model, range(1, len(self.families) + 1)
        if model.chance(0.4):
            odds = {f"theta{k}": Predictor(model, self, f"theta{k}", size=0.4) for k in numbers[1:]}
            self.formulas |= odds
            self.shares = lambda p: special.softmax(
                [0 * odds["theta2"](p), *(f(p) for f in odds.values())], axis=0
            )
        else:
            names = [joined(f"theta{k}", self.resp) for k in numbers]
            model.simplex(names, class_="theta", **self.target)
            self.shares = lambda p: [p[name][:, None] for name in names]
        return bp.mixture(
            *(each.family for each in self.components), order=model.pick(["none", "none", "mu"])
        )

    def rows(self, p):
        model, found = self.model, []
        is_seen = self.is_in & (model.frame[self.name].notna().to_numpy() if self.y.ndim == 1 else True)
        if self.name == "u" and self.has_unknowns:
            true = model.true_values(p)
            noise = stats.norm.logpdf(self.y, true, model.column("se")) * (model.latent != "mi")
            return self.components[0].law(p).logpdf(true) + np.where(is_seen, noise, 0)
        for law in (each.law(p) for each in self.components):
            value = law.logpdf(self.y)
            least, most = (0.0, 1.0) if self.bounds is None else map(law.cdf, self.bounds)
            if self.code is not None:
                at = law.cdf(self.y)
                tails = log_mass(np.array([most - at, at - least, law.cdf(self.end) - at]))
                value = np.select([self.code == code for code in (1, -1, 2)], tails, value)
            found.append(value - log_mass(most - least))
        if len(found) > 1:
            found = [reduce(np.logaddexp, map(add, found, np.log(self.shares(p))))]
        return np.where(is_seen & (self.weights != 0), found[0] * self.weights, 0)

    def mean(self, p):
        """None where this file has no definition of it."""
        found, series = [], self.model.series
        for law in (each.law(p) for each in self.components):
            if law.mean is None:
                return None
            mass = None if self.bounds is None else law.cdf(self.bounds[1]) - law.cdf(self.bounds[0])
            found.append(
                law.mean()
                if mass is None
                else law.between(*self.bounds) / np.where(mass > 1e-5, mass, np.nan)
            )
        if len(found) > 1:
            return sum(share * each for share, each in zip(self.shares(p), found, strict=True))
        if self.families[0] == "student" and self.bounds is None:
            found = [self.components[0].values(p)["mu"]]
        return (
            series.expected(p, found[0]) if series and not series.is_latent and self.name == "y" else found[0]
        )

    def parameters(self, p):
        """By name, those of the family that have a formula beside the main one."""
        own = {
            dpar + each.number: value for each in self.components for dpar, value in each.parameters.items()
        }
        return {dpar: value(p) for dpar, value in own.items() if dpar in self.formulas}

    def cdf(self, p, y):
        """Of new values on the fitted rows. None where this file has no definition of it."""
        found, series = [], self.model.series
        if series and not series.is_latent:
            return series.cdf(p, y)
        for law in (each.law(p) for each in self.components):
            if law.cdf is None:
                return None
            least, most = (0.0, 1.0) if self.bounds is None else map(law.cdf, self.bounds)
            found.append(np.clip((law.cdf(y) - least) / np.exp(log_mass(most - least)), 0, 1))
        return sum(map(np.multiply, self.shares(p), found)) if len(found) > 1 else found[0]


class Series:
    """Residuals that are correlated between rows, as dense matrices."""

    TERMS = (
        *("ar(t, g)", "ar(t, g, p = 2)", "ma(t, g)", "arma(t, g)", "ar(t, g, cov = TRUE)", "cosy(t, g)"),
        *(
            "arma(t, g, cov = TRUE)",
            "unstr(t, g)",
            "fcor(M)",
            'sar(S, type = "lag")',
            'sar(S, type = "error")',
        ),
    )

    def __init__(self, model):
        self.model, self.text = model, model.pick(self.TERMS)
        self.kind = self.text.partition("(")[0]
        self.is_recursive = self.kind in ("ar", "ma", "arma") and "cov" not in self.text
        frame = model.frame
        self.is_same = np.equal.outer(*[frame.g.to_numpy(str)] * 2) | (self.kind in ("fcor", "sar"))
        self.lags = np.subtract.outer(*[frame.groupby("g").t.rank().to_numpy()] * 2)

    def complete(self, response):
        model, self.response, size = self.model, response, len(self.model.frame)
        self.is_latent = response.families[0] not in ("gaussian", "student")
        self.names = {
            "ar": ["ar[1]", *["ar[2]"] * ("p = 2" in self.text)] * self.kind.startswith("ar"),
            "ma": ["ma[1]"] * self.kind.endswith("ma"),
        }
        limits = (-INF, INF) if self.is_recursive and not self.is_latent else (-1, 1)
        for class_, names in self.names.items():
            if names:
                model.state(names, limits, flat=0.3, may_fix=True, class_=class_)
        if self.kind == "cosy":
            model.state(["cosy"], (0, 1), class_="cosy")
        elif self.kind == "unstr":
            self.times = model.correlation("cortime", lambda i, j: [f"cortime__{i + 1}__{j + 1}"], 5)
        elif self.kind == "fcor":
            root = model.rng.normal(size=(size, 2 * size))
            self.matrix = root @ root.T / size
            model.labelled("M", self.matrix, list(model.frame.index))
        elif self.kind == "sar":
            links = np.triu(model.rng.random((size, size)) < 0.1, 2) + np.eye(size, k=1)
            self.matrix = (links + links.T) / (links + links.T).sum(axis=1, keepdims=True)
            model.labelled("S", self.matrix, list(model.frame.index))
            self.rho = "lagsar" if "lag" in self.text else "errorsar"
            model.state([self.rho], (1 / np.linalg.eigvals(self.matrix).real.min(), 1), class_=self.rho)
        if self.is_latent:
            model.state(["sderr"], (0, INF), class_="sderr")
            model.free += [f"err[{k + 1}]" for k in range(size)]
            model.densities.append(lambda p: self.log_density(p, self.errors(p), p["sderr"][:, None], None))

    def errors(self, p):
        return p["err"] if "err" in p else stacked(p, [f"err[{k + 1}]" for k in range(len(self.lags))])

    def whitening(self, p):
        """From the residuals to the surprises."""
        one = np.eye(len(self.lags)) + 0 * p["lprior"][:, None, None]
        if self.kind == "sar":
            return one - p[self.rho][:, None, None] * self.matrix
        ar, ma = (
            sum(p[name][:, None, None] * self.is_same * (self.lags == k + 1) for k, name in enumerate(names))
            for names in self.names.values()
        )
        return np.linalg.solve(one + ma, one - ar)

    def covariance(self, p, sigma):
        sigma, lags, zero = sigma * np.ones(len(self.lags)), abs(self.lags), 0 * p["lprior"]
        if self.is_recursive or self.kind == "sar":
            root = np.linalg.inv(self.whitening(p)) * sigma[:, None]
            return root @ root.mT
        if self.kind == "cosy":
            matrix = np.where(lags == 0, 1, p["cosy"][:, None, None])
        elif self.kind == "unstr":
            matrix = self.times(p)[:, *np.ix_(*[self.model.column("t") - 1] * 2)]
        elif self.kind == "fcor":
            matrix = self.matrix
        else:
            ar, ma = (p.get(name, zero)[:, None, None] for name in ("ar[1]", "ma[1]"))
            later = (1 + ar * ma) * (ar + ma) * ar ** np.maximum(lags - 1, 0)
            matrix = np.where(lags == 0, 1 + ma**2 + 2 * ar * ma, later) / (1 - ar**2)
        return self.is_same * matrix * sigma[:, :, None] * sigma[:, None]

    def centre(self, p, mu):
        return np.linalg.solve(self.whitening(p), mu[..., None])[..., 0] if "lag" in self.text else mu

    def residuals(self, p):
        values = self.response.components[0].values(p)
        return self.response.y - self.centre(p, values["mu"]), values["sigma"], values.get("nu")

    def expected(self, p, mu):
        if not self.is_recursive:
            return self.centre(p, mu)
        return self.response.y - (self.whitening(p) @ (self.response.y - mu)[..., None])[..., 0]

    def cdf(self, p, y):
        """One step ahead, or else of a row alone."""
        values = self.response.components[0].values(p)
        scale = values["sigma"]
        if not self.is_recursive:
            scale = np.sqrt(self.covariance(p, scale)[0].diagonal())
        return stats.t.cdf((y - self.expected(p, values["mu"])) / scale, values.get("nu", INF))

    def log_density(self, p, residuals, sigma, nu):
        if self.is_recursive and nu is not None:
            return stats.t.logpdf((self.whitening(p) @ residuals[..., None])[..., 0], nu, 0, sigma).sum(
                axis=-1
            )
        scale, nu = self.covariance(p, sigma), None if nu is None else nu[:, 0]
        series = map(np.flatnonzero, np.unique(self.is_same, axis=0))
        return sum(laws.log_elliptical(residuals[..., at], scale[:, *np.ix_(at, at)], nu) for at in series)

    def given_others(self, p):
        residuals, sigma, nu = self.residuals(p)
        moved = residuals + NODES[:, None, None] * np.eye(len(self.lags))
        whole = self.log_density(p, residuals, sigma, nu)
        if nu is None or self.is_recursive:
            return whole - integral(self.log_density(p, moved, sigma, nu))
        scale, found = self.covariance(p, sigma)[0], []
        for row, same in enumerate(self.is_same):
            both = np.flatnonzero(same), np.setdiff1d(np.flatnonzero(same), row)
            own, rest = (
                laws.log_elliptical(residuals[0, at], scale[np.ix_(at, at)], nu[0, 0]) for at in both
            )
            found.append(own - rest)
        return np.array(found)

    def latent_given_others(self, p):
        precision, errors = np.linalg.inv(self.covariance(p, p["sderr"][:, None])[0]), self.errors(p)[0]
        return errors - precision @ errors / precision.diagonal(), precision.diagonal() ** -0.5
