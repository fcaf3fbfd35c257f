"""Combinations of features against brms, whose own program and data are sampled by stanli.

python -m benchmarks.combinations_brms --rscript "micromamba run -n brms Rscript"
"""

import argparse
import shlex
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import stanli
from scipy import special, stats

import brmspy as bp
from tests.monte_carlo import log_spread_of, mean_of

CHAINS, DRAWS = 2, 1000
CHANCE = 0.001
"""That a right fit fails a case."""
PRIORS = {
    "b": 'set_prior("normal(0, 1)")',
    "curve": 'set_prior("normal(2, 1)", nlpar="a") + set_prior("normal(0.5, 0.5)", nlpar="b")',
    "means": 'set_prior("normal(0, 1)", "Intercept", dpar="mu1")'
    ' + set_prior("normal(4, 1)", "Intercept", dpar="mu2")'
    ' + set_prior("normal(0, 1)", dpar="mu1") + set_prior("normal(0, 1)", dpar="mu2")',
}
CASES = {
    "non-linear, mm()": 'bf("curved ~ a * exp(-b * w)", "a ~ 1 + (1 | mm(g, g2, weights = cbind(w, n)))", '
    '"b ~ z", nl=True), prior={curve}',
    "non-linear, ar(), sigma": 'bf("curved ~ a * exp(-b * w)", "a ~ 1 + (1 | g)", "b ~ 1", "sigma ~ z", '
    'autocor="~ ar(t, g)", nl=True), prior={curve}',
    "mixture, cens(), shares": 'bf("mixed | cens(code) ~ x", "theta2 ~ z"), '
    'family=mixture("gaussian", "gaussian"), prior={means}',
    "mixture, trunc(), weights()": 'bf("mixed | trunc(lb = -2) + weights(w) ~ x"), '
    'family=mixture("gaussian", "gaussian"), prior={means}',
    "gp() in sigma": 'bf("y ~ x + (1 | g)", "sigma ~ gp(t, k = 5, c = 1.5)"), '
    'prior=set_prior("normal(0, 0.3)", "sdgp", dpar="sigma")',
    "mi() in sigma, mo()": 'bf("y ~ mi(gappy) + mo(o)", "sigma ~ mi(gappy)") + bf("gappy | mi() ~ z") '
    "+ set_rescor(False)",
    "me(), cens(), lognormal": 'bf("positive | cens(code) ~ me(x, se) + (1 | g)"), family="lognormal"',
    "me(), non-linear": 'bf("curved ~ a * exp(-b * w)", "a ~ me(x, se)", "b ~ 1", nl=True), prior={curve}',
    "cs(), disc, weights()": 'bf("rating | weights(w) ~ x + cs(z) + (1 | g)") + lf("disc ~ 0 + z"), '
    'family=sratio(), prior={b} + set_prior("normal(0, 0.3)", dpar="disc")',
    "thres(gr =), mo(), cov": 'bf("rating | thres(gr = arm) ~ mo(o) + x + (1 | gr(g, cov = A))"), '
    'family=cumulative("probit")',
    "hurdle, offset(), gr(by =)": 'bf("count ~ x + offset(log(w)) + (1 |p| gr(g, by = arm))", '
    '"hu ~ z + (1 |p| gr(g, by = arm))"), family="hurdle_poisson", '
    'prior=set_prior("normal(0, 1)", "sd") + set_prior("normal(0, 1)", "sd", dpar="hu")',
    "rate(), trunc(), car()": 'bf("count | rate(w) + trunc(ub = 30) ~ x + car(W, gr = g)"), family="poisson"',
    "rescor, se(), mi()": 'bf("y | se(se, sigma = TRUE) ~ x + (1 |p| g)") + bf("gappy | mi() ~ z") '
    "+ set_rescor(True)",
    "student, cosy(), s()": 'bf("y ~ s(x, k = 4) + cosy(t, g)"), family="student"',
    "subset(), two families": 'bf("positive | subset(keep) ~ x + (1 |p| g)", family=weibull()) '
    '+ bf("hits | trials(n) ~ z + (1 |p| g)", family=beta_binomial()) + set_rescor(False)',
}
"""Arguments of `brm` that are both R and Python."""


def study():
    """Twelve groups at eight times, and two matrices over the groups."""
    rng, (g, t), size = np.random.default_rng(0), np.divmod(np.arange(96), 8), 96
    x, z, w = rng.normal(0.3, 1, size), rng.normal(-0.2, 1, size), rng.uniform(0.4, 2, size)
    labels, o, n = np.array(list("abcdefghijkl")), rng.integers(1, 5, size), rng.integers(5, 12, size)
    eta = 0.6 * x + 0.2 * o - 0.5 + rng.normal(0, 0.6, 12)[g]
    frame = pd.DataFrame({"g": labels[g], "g2": rng.choice(labels, size), "t": t + 1, "x": x, "z": z, "w": w})
    frame = frame.assign(
        o=o,
        n=n,
        arm=np.where(g % 2, "A", "B"),
        se=rng.uniform(0.2, 0.4, size),
        keep=(rng.random(size) < 0.75).astype(int),
        code=rng.choice([0, 0, 0, 0, 0, 1, -1], size),
        y=rng.normal(eta, np.exp(0.3 * np.sin(t) - 0.3)),
        gappy=np.where(rng.random(size) < 0.15, np.nan, rng.normal(x / 2 + z / 2, 0.5)),
        curved=rng.normal((2 + eta / 2) * np.exp(-w / 2), 0.3),
        mixed=np.maximum(rng.normal(x / 2 + 4 * (rng.logistic(z) > 0), 0.8), -1.9),
        positive=rng.lognormal(eta / 2, 0.5),
        rating=np.digitize(rng.logistic(eta), [-1, 0.2, 1.2]) + 1,
        count=rng.poisson(w * np.exp(eta / 2 + 0.5)),
        hits=rng.binomial(n, special.expit(rng.normal(eta / 2, 0.7))),
    )
    steps = abs(np.subtract.outer(*[np.arange(12)] * 2))
    matrices = {"A": 0.5**steps, "W": np.isin(steps, (1, 3)).astype(int)}
    return frame, {name: pd.DataFrame(each, labels, labels) for name, each in matrices.items()}


def sample_brms(folder):
    """Writes the draws as CmdStan would, so that brms can name them and predict from them."""
    program, data = ((folder / name).read_text() for name in ("program.txt", "data.json"))
    model = stanli.Model(mir=stanli.stan_to_mir(program), data=data)
    fit = model.sample(
        chains=CHAINS, seed=1, warmup=500, samples=DRAWS, delta=0.9, init_radius=0.5, refresh=0
    )
    names = [name.replace("[", ".").replace(",", ".").removesuffix("]") for name in fit.names]
    draws = pd.DataFrame(fit.draws().reshape(CHAINS * DRAWS, -1), columns=names)
    sampler = [
        "lp__",
        "accept_stat__",
        "stepsize__",
        "treedepth__",
        "n_leapfrog__",
        "divergent__",
        "energy__",
    ]
    draws = pd.concat(
        [pd.DataFrame(0, draws.index, sampler), draws.drop(columns=sampler, errors="ignore")], axis=1
    )
    settings = {"stan_version_major": 2, "stan_version_minor": 36, "stan_version_patch": 0, "model": "brms"}
    settings |= {"method": "sample", "num_samples": len(draws), "num_warmup": 0, "save_warmup": 0, "thin": 1}
    settings |= {"algorithm": "hmc", "engine": "nuts", "metric": "diag_e", "id": 1, "seed": 1}
    head = "".join(f"# {name} = {value}\n" for name, value in settings.items())
    tail = "#  Elapsed Time: 0 seconds (Warm-up)\n#  0 seconds (Sampling)\n#  0 seconds (Total)\n"
    (folder / "draws.csv").write_text(head + draws.to_csv(index=False) + tail)


def sample_own(arguments, frame, matrices):
    def brm(formula, **more):
        return bp.brm(
            formula,
            frame,
            **more,
            data2=matrices,
            chains=CHAINS,
            iter=500 + DRAWS,
            warmup=500,
            seed=1,
            cores=1,
        )

    fit = eval(f"brm({arguments})", {name: getattr(bp, name) for name in bp.__all__} | {"brm": brm})
    model = fit.posterior.model
    resp = model.responses[0].name if len(model.responses) > 1 else None
    # brms leaves ar() out of the means of a non-linear formula.
    means = fit.posterior_epred(resp=resp, incl_autocor=not model.has_curves)
    by_row = {"epred": means[..., 1] if means.ndim == 3 else means}
    # brms holds true values at their draws, and scores a row of a series given only its past.
    if not any(each in arguments for each in ("me(", "mi(", "~ ar(")):
        by_row["log_lik"] = fit.log_lik()
    columns = {f"{name}[{k + 1}]": column for name, each in by_row.items() for k, column in enumerate(each.T)}
    return pd.concat([fit.as_draws_df().reset_index(drop=True), pd.DataFrame(columns)], axis=1)


def compare(own, theirs):
    """The number of quantities, the largest gap in Monte Carlo errors with its name, and the gap allowed."""
    lacking = [name for name in theirs if name not in own and not name.startswith(("log_lik", "theta["))]
    assert not lacking, lacking
    # A smooth's linear part has an arbitrary sign.
    names = [name for name in theirs if name in own and np.ptp(own[name]) > 0 and not name.startswith("bs_")]
    gaps = {}
    for label, measure in {"mean": mean_of, "spread": lambda draws: log_spread_of(draws, power=1)}.items():
        values, errors, _ = zip(measure(own[names]), measure(theirs[names]), strict=True)
        found = abs(np.subtract(*values)) / np.hypot(*errors)
        gaps |= {f"{label} of `{name}`": gap for name, gap in zip(names, found, strict=True)}
    worst = max(gaps, key=gaps.get)
    return len(names), gaps[worst], worst, stats.norm.isf(CHANCE / 2 / len(gaps))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--work", type=Path, default=Path.home() / ".cache" / "brmspy-benchmarks")
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=CASES)
    options, (frame, matrices) = parser.parse_args(), study()
    warnings.simplefilter("ignore")
    cases = {name: CASES[name].format(**PRIORS) for name in options.cases}
    folders = {name: options.work / "combinations" / "".join(filter(str.isalnum, name)) for name in cases}

    def in_r(task, made):
        if lacking := [str(each) for each in folders.values() if not (each / made).exists()]:
            script = str(Path(__file__).with_suffix(".R"))
            subprocess.run([*shlex.split(options.rscript), script, task, *lacking], check=True)

    for name, folder in folders.items():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "arguments.txt").write_text(f"list({cases[name]})\n")
        for stem, table in {"data": frame, **matrices}.items():
            table.to_csv(folder / f"{stem}.csv", index=stem != "data")
    in_r("program", "program.txt")
    for folder in (each for each in folders.values() if not (each / "draws.csv").exists()):
        sample_brms(folder)
    in_r("results", "results.csv")
    print("| Features | Quantities | Largest gap, in Monte Carlo errors | Allowed |\n|---|--:|---|--:|")
    failed = False
    for name, folder in folders.items():
        own = sample_own(cases[name], frame, matrices)
        count, gap, worst, allowed = compare(own, pd.read_csv(folder / "results.csv"))
        print(f"| {name} | {count} | {gap:.1f}, the {worst} | {allowed:.1f} |", flush=True)
        failed |= gap > allowed
    raise SystemExit(int(failed))


if __name__ == "__main__":
    main()
