"""The Python contenders as workers: see workers.py. Each imports only its own library.

A contender has `sample(seed, iterations, small)`, which is timed, and `read(fit, pattern)`, which gives
parameters x chains x draws and the number of divergences.
"""

import hashlib
import json
import os
import re
import shutil
import sys
import traceback
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.cases import BAMBI, brm_arguments, read_data
from benchmarks.harness import timed

SMALL_ITERATIONS, SMALL_DEPTH = 20, 3


class Brmspy:
    def __init__(self, name, case, work):
        import brmspy as bp

        self.brm, self.arguments = bp.brm_multiple if case.get("imputed") else bp.brm, brm_arguments(case)
        self.arguments["backend"] = "cmdstan" if name == "cmdstan" else "embedded"
        self.arguments["parameterization"] = "plain" if name == "plain" else "auto"
        # A cache for each program: empty at first, and shared by the cases that have the same one.
        program = hashlib.sha256(bp.stancode(**self.arguments).encode()).hexdigest()[:16]
        self.cache = work / "brmspy" / name / program
        os.environ["BRMSPY_CACHE"] = str(self.cache)

    def warm(self):
        record = self.cache / "compile_seconds"
        if not record.exists():
            shutil.rmtree(self.cache, ignore_errors=True)
        first, _ = timed(self.sample, 1, SMALL_ITERATIONS, True)
        if not record.exists():
            self.cache.mkdir(parents=True, exist_ok=True)
            record.write_text(str(first - timed(self.sample, 1, SMALL_ITERATIONS, True)[0]))
        return {"compile": float(record.read_text())}

    def sample(self, seed, iterations, small=False):
        control = {"max_treedepth": SMALL_DEPTH} if small else None
        return self.brm(**self.arguments, seed=seed, iter=iterations, control=control)

    def read(self, fit, pattern):
        draws = fit.as_draws_df().filter(regex=pattern).to_numpy().T
        series = draws.reshape(len(draws), fit.nchains, -1)
        return series[:, :4], fit.diagnostics.divergences  # Of several imputations, the first.


class Peer:
    def warm(self):
        self.sample(1, SMALL_ITERATIONS, True)
        return {}


class Stanli(Peer):
    """brms's program and data, with the program already translated."""

    def __init__(self, name, case, work):
        import stanli

        folder = work / "brms" / case["id"]
        self.build, self.data = stanli.Model, (folder / "data.json").read_text()
        self.form = stanli.stan_to_mir((folder / "program.txt").read_text())
        self.delta = case.get("adapt_delta", 0.8)

    def sample(self, seed, iterations, small=False):
        half, depth = (iterations or 2000) // 2, SMALL_DEPTH if small else 10
        model = self.build(mir=self.form, data=self.data)
        return model.sample(
            seed=seed,
            warmup=half,
            samples=half,
            delta=self.delta,
            max_depth=depth,
            parallel_chains=2,
            refresh=0,
        )

    def read(self, fit, pattern):
        chosen = [position for position, name in enumerate(fit.names) if re.match(pattern, name)]
        return np.moveaxis(fit.draws()[:, :, chosen], 2, 0), fit.divergences.sum()


class Bambi(Peer):
    def __init__(self, name, case, work):
        import bambi

        self.bambi, self.data, self.formulas = bambi, read_data(case), BAMBI[case["id"]][0]
        renamed = {
            "negbinomial": "negativebinomial",
            "shifted_lognormal": "gaussian",
            "hurdle_negbinomial": "hurdle_negativebinomial",
            "von_mises": "vonmises",
            "asym_laplace": "asymmetriclaplace",
        }
        self.family = renamed.get(case["family"], case["family"])
        if self.family == "cumulative":
            self.data["rating"] = pd.Categorical(self.data["rating"], ordered=True)

    def sample(self, seed, iterations, small=False):
        half, functions = (iterations or 2000) // 2, {"not_given": lambda x: (x != "given").astype(float)}
        formula = self.bambi.Formula(*self.formulas)
        model = self.bambi.Model(formula, self.data, family=self.family, extra_namespace=functions)
        settings = {"chains": 4, "cores": 2, "random_seed": seed, "progressbar": False}
        return model.fit(draws=half, tune=half, inference_method="nutpie", **settings)

    def read(self, fit, pattern):
        chosen = [
            values.transpose(..., "chain", "draw").to_numpy().reshape(-1, 4, values.sizes["draw"])
            for name, values in fit.posterior.data_vars.items()
            if ("|" not in name or name.endswith("_sigma")) and "__obs__" not in values.dims
        ]
        return np.concatenate(chosen), fit.sample_stats["diverging"].sum()


def timed_fit(contender, request):
    seconds, fit = timed(contender.sample, request["seed"], request["iter"])
    series, divergences = contender.read(fit, request["pattern"])
    series.astype(float).tofile(request["draws"])
    reply = {"seconds": seconds, "shape": series.shape, "divergences": int(divergences)}
    if isinstance(contender, Brmspy):
        reply["gradients"] = float(fit.posterior.statistics["n_leapfrog__"][:4].sum())
    return reply


def serve(name):
    kind = {"stanli": Stanli, "bambi": Bambi}.get(name, Brmspy)
    for request in map(json.loads, sys.stdin):
        try:
            if request["task"] == "warm":
                contender = kind(name, request["case"], Path(request["work"]))
                reply = contender.warm()
            else:
                reply = timed_fit(contender, request)
        except Exception as error:
            traceback.print_exc()
            reply = {"error": repr(error)}
        part = Path(request["reply"] + ".part")
        part.write_text(json.dumps(reply))
        part.replace(request["reply"])


if __name__ == "__main__":
    serve(sys.argv[1])
