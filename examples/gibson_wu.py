"""Gibson and Wu (2013): are Chinese object relatives read faster than subject relatives?

python examples/gibson_wu.py path/to/gibsonwu2012data.txt

The data are in the repository vasishth/BayesLMMTutorial on GitHub.
"""

import sys

import pandas as pd

import brmspy as bp

FORMULAS = {
    "FE": "log(rt) ~ so",
    "VarInt": "log(rt) ~ (1 | subj + item) + so",
    "VarIntSlo": "log(rt) ~ so + (1 + so || subj + item)",
    "MaxME": "log(rt) ~ so + (1 + so | subj + item)",
}


def read_head_nouns(path):
    words = pd.read_csv(path, sep=r"\s+")
    nouns = words[words["region"] == "headnoun"]
    return nouns.assign(so=pd.Categorical(nouns["type"].map({"subj-ext": -1, "obj-ext": 1})))


def main(path):
    data = read_head_nouns(path)
    fits = {name: bp.brm(formula, data, seed=1) for name, formula in FORMULAS.items()}
    for name, fit in fits.items():
        print(f"== {name}", fit.summary(), sep="\n", end="\n\n")
    comparison = bp.loo_compare(fits)
    print("== Comparison", comparison, sep="\n", end="\n\n")
    pruning = bp.prune(fits["MaxME"])
    print("== Pruning", pruning, sep="\n")
    return fits, comparison, pruning


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
