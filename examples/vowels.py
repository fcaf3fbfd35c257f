"""Vowel formants of 33 men (Peterson and Barney, 1952), as in chapter 8 of Levy's
Probabilistic Models in the Study of Language.

python examples/vowels.py path/to/formants.csv

The file has a row a token, with the columns speaker, f1 and f2. R's phonTools has the data as pb52.
"""

import sys

import pandas as pd

import brmspy as bp


def main(path):
    data = pd.read_csv(path)
    vague = [
        bp.set_prior("normal(0, sqrt(1e5))", class_="Intercept"),
        bp.set_prior("log_uniform(-100, 100)", class_=["sd", "sigma"]),
    ]
    first = bp.brm("f1 ~ 1 + (1 | speaker)", data, prior=vague, seed=1).summary(interval="hdi")
    print("== The first formant, with uniform priors on the log SDs", first, sep="\n", end="\n\n")

    joint = bp.brm(
        bp.bf("mvbind(f1, f2) ~ 1 + (1 |p| speaker)", rescor=True),
        data,
        prior=[bp.set_prior("inv_wishart(2, 1e-5)", class_=name) for name in ("cor", "rescor")],
        iter=4000,
        warmup=500,  # A mode needs more draws than a mean.
        seed=1,
    ).summary(point="mode")
    print("== Both formants, with inverse-Wishart priors", joint, sep="\n")
    return first, joint


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
