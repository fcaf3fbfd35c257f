"""The dative alternation (Bresnan, Cueni, Nikitina and Baayen, 2007), by maximum likelihood and by MCMC.

python examples/dative.py path/to/dative.csv

R's languageR has the data as dative.
"""

import sys

import pandas as pd

import brmspy as bp

FORMULA = """RealizationOfRecipient ~ log(LengthOfRecipient) + log(LengthOfTheme)
    + AnimacyOfRec + AnimacyOfTheme + I(AccessOfRec != "given") + I(AccessOfTheme != "given")
    + PronomOfRec + PronomOfTheme + DefinOfRec + DefinOfTheme + (1 | Verb)"""


def main(path):
    data = pd.read_csv(path)
    laplace = bp.glmer(FORMULA, data, family="bernoulli")
    print("== Maximum likelihood", laplace.summary(), sep="\n", end="\n\n")
    fit = bp.brm(FORMULA, data, family="bernoulli", seed=1)
    print("== Posterior", fit.summary(), sep="\n")
    return laplace, fit


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
