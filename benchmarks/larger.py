"""Effective draws a second on simulated incomplete and related data: python -m benchmarks.larger SHARED"""

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import cophenet, linkage
from scipy.spatial.distance import squareform

from benchmarks.harness import Results, print_targets
from benchmarks.sampling import measure, parse_options, print_runs, rates_of

FRAMES, SPECIES = 20, 2000
MEASURED = {"formula": "y ~ me(x_seen, x_se) + z + (1 | g)"}
MISSING = {"formula": ["y ~ mi(x) + z + (1 | g)", "x | mi() ~ z"], "rescor": False}


def incomplete(rng, rows):
    """Groups of ten rows. x is seen with noise, and is missing in a fifth of the rows."""
    group, z, error = np.arange(rows) // 10, rng.normal(size=rows), rng.uniform(0.2, 0.6, rows)
    x = 0.5 * z + rng.normal(size=rows)
    y = 0.6 * x + 0.3 * z + rng.normal(0, 0.5, rows // 10)[group] + rng.normal(size=rows)
    seen = {"x": np.where(rng.random(rows) < 0.2, np.nan, x), "x_seen": rng.normal(x, error), "x_se": error}
    return pd.DataFrame({"y": y, "z": z, "g": group, **seen})


def imputed(rng):
    data = incomplete(rng, 500)
    guesses = (rng.normal(0.5 * data["z"]) for _ in range(FRAMES))
    frames = {number: data.fillna({"x": pd.Series(guess)}) for number, guess in enumerate(guesses, start=1)}
    return pd.concat(frames, names=[".imp"]).reset_index(".imp")


def phylogeny(rng):
    """One row a species, and the correlations of Brownian motion on a random tree."""
    distances = squareform(cophenet(linkage(rng.normal(size=(SPECIES, 2)), "average")))
    shared, names = 1 - distances / distances.max(), [f"s{number}" for number in range(SPECIES)]
    x, z, noise = rng.normal(size=(3, SPECIES))
    y = 0.5 * x + np.linalg.cholesky(shared) @ z + 0.5 * noise
    return pd.DataFrame({"y": y, "x": x, "species": names}), pd.DataFrame(shared, names, names)


def write_cases(folder):
    """Each case has the least ratio to brms that is aimed at."""
    rng = np.random.default_rng(1)
    species, relatedness = phylogeny(rng)
    relatedness.to_csv(folder / "relatedness.csv")
    related = {"formula": "y ~ x + (1 | gr(species, cov = A))", "data2": {"A": "relatedness.csv"}}
    cases = {
        f"{name}_{rows}": (incomplete(rng, rows), model, 10)
        for name, model in (("me", MEASURED), ("mi", MISSING))
        for rows in (200, 5000)
    }
    cases["imputed"] = imputed(rng), {"formula": "y ~ x + z + (1 | g)", "imputed": True}, 30
    cases["species"] = species, related, 100
    for name, (data, model, target) in cases.items():
        data.to_csv(path := folder / f"{name}.csv", index=False)
        yield name, model | {"id": name, "path": str(path), "family": "gaussian", "target": target}


def main():
    options = parse_options(__doc__, ["embedded", "brms"])
    results = Results("larger", options)
    cases = dict(write_cases(options.work))
    try:
        measure(results, cases, options)
    finally:
        print_runs(results, list(cases))
        rates = {name: rates_of(results, name) for name in cases}
        print_targets(
            (name, {name: own["embedded"] / own["brms"]}, cases[name]["target"], None)
            for name, own in rates.items()
        )


if __name__ == "__main__":
    main()
