"""Whether `bridge_sampler` states its error honestly, and what it costs beside the fit.

python -m benchmarks.evidence honesty        many seeds, against marginal likelihoods by quadrature
python -m benchmarks.evidence speed SHARED   on the reference models, with normal priors on the coefficients
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats

import brmspy as bp
from benchmarks.cases import model_arguments, reference_cases
from benchmarks.harness import print_table

QUIET = {"seed": 1, "cores": 1, "progress": False}
PRIORS = [bp.set_prior("normal(0, 1)", class_=each) for each in ("Intercept", "sd")]
FAMILIES = {
    "gaussian": lambda eta: stats.norm(eta),
    "poisson": lambda eta: stats.poisson(np.exp(eta)),
    "bernoulli": lambda eta: stats.bernoulli(special.expit(eta)),
}
DESIGNS = [
    ("gaussian", 4, 3, 0.0),
    ("gaussian", 300, 3, 0.7),
    ("bernoulli", 8, 6, 1.5),
    ("bernoulli", 150, 4, 1.5),
    ("poisson", 100, 2, 1.0),
]
"""The family, the groups, the rows of each, and their SD."""
TIMED = ["sleepstudy", "gw_maximal", "radon_unbalanced", "epilepsy_negbinomial", "inhaler_cumulative"]


def one_way(family, groups, rows, sd):
    """A fit of random intercepts, and its log marginal likelihood on a grid."""
    rng, distribution = np.random.default_rng(1), FAMILIES[family]
    y = distribution(rng.normal(0.3, sd, (groups, 1))).rvs((groups, rows), rng)
    effects, intercepts, sds = np.arange(-20, 20, 0.02), np.arange(-5, 5, 0.02), np.arange(0.01, 5, 0.02)
    given = distribution(effects[:, None, None])
    likelihoods = np.exp((given.logpdf if family == "gaussian" else given.logpmf)(y).sum(axis=2))
    heights = []
    for each in sds:
        weights = special.softmax(-(((effects - intercepts[:, None]) / each) ** 2) / 2, axis=1)
        heights.append(np.log(weights @ likelihoods + 1e-300).sum(axis=1) + stats.halfnorm.logpdf(each))
    exact = special.logsumexp(heights + stats.norm.logpdf(intercepts)) + 2 * np.log(0.02)
    known = [bp.set_prior("constant(1)", class_="sigma")] * (family == "gaussian")
    data = pd.DataFrame({"y": y.ravel(), "g": np.repeat(np.arange(groups), rows)})
    return bp.brm("y ~ 1 + (1 | g)", data, family, PRIORS + known, **QUIET), exact


def honesty(options):
    rows = []
    for design in DESIGNS:
        fit, exact = one_way(*design)
        found = [fit.bridge_sampler(seed=seed) for seed in range(options.seeds)]
        misses, errors = np.transpose([(each.logml - exact, each.error) for each in found])
        spreads = np.sqrt(np.mean([errors**2, misses**2], axis=1))
        draws = int(np.median([each.n_draws for each in found]))
        rows.append([*design[:2], draws, *spreads, misses.mean(), np.mean(abs(misses) < 1.96 * errors)])
    header = ["Family", "Groups", "Draws", "Stated error", "True error", "Bias", "Within 1.96 errors"]
    print_table(f"{options.seeds} seeds", header, rows)


def speed(options):
    rows, cases = [], reference_cases(options.shared)
    for name in options.cases:
        given = model_arguments(cases[name]) | QUIET
        scale = 50 if name == "sleepstudy" else 1
        given["prior"] = [*given.get("prior", ()), bp.set_prior(f"normal(0, {scale})", class_="b")]
        bp.brm(**given, iter=20)  # Imports, and the Stan program.
        started = time.process_time()
        fit = bp.brm(**given)
        fitted = time.process_time()
        found = fit.bridge_sampler()
        seconds = time.process_time() - fitted
        rows.append(
            [name, fitted - started, seconds, seconds / (fitted - started), found.n_draws, found.error]
        )
    print_table("CPU seconds", ["Case", "Fit", "Bridge", "Ratio", "Draws", "Error"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=["honesty", "speed"])
    parser.add_argument("shared", type=Path, nargs="?", default=Path("../shared"), help="the shared folder")
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--cases", nargs="+", default=TIMED)
    options = parser.parse_args()
    warnings.simplefilter("ignore", bp.BrmspyWarning)
    {"honesty": honesty, "speed": speed}[options.command](options)


if __name__ == "__main__":
    main()
