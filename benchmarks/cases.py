"""The models that are timed."""

import json
from pathlib import Path

import pandas as pd

KWDYZ = {
    "id": "kwdyz_maximal",
    "data": "KWDYZ.csv",
    "formula": "rt ~ c1 + c2 + c3 + (1 + c1 + c2 + c3 | subj)",
    "family": "gaussian",
}


def reference_cases(shared, *more, catalogue="cases.json"):
    cases = [*json.loads((shared / "reference" / catalogue).read_text()), *more]
    return {case["id"]: case | {"path": str(shared / "data" / case["data"])} for case in cases}


def read_data(case):
    return pd.read_csv(case["path"]).astype(dict.fromkeys(case.get("factors", ()), "category"))


def model_arguments(case):
    """Of `brm`. What brms needed beyond its defaults, such as `init`, is left out."""
    import brmspy as bp  # bambi's environment lacks it.

    options = case.get("fixed", {}) | {name: case[name] for name in ("nl", "rescor") if name in case}
    if isinstance(case["formula"], list):
        first, *others = map(bp.bf, case["formula"])
        formula = sum(others, first) + bp.set_rescor(case["rescor"])
    else:
        formula = bp.bf(case["formula"], *case.get("more", ()), **options)
    if isinstance(case["family"], list):
        family = bp.mixture(*case["family"])
    else:
        family = bp.brmsfamily(case["family"], **{"link": case.get("link")} | case.get("family_args", {}))
    priors = [
        bp.set_prior(**{"class_" if key == "class" else key: value for key, value in each.items()})
        for each in case.get("priors", ())
    ]
    folder = Path(case["path"]).parent
    matrices = {name: pd.read_csv(folder / file, index_col=0) for name, file in case.get("data2", {}).items()}
    given = {"formula": formula, "data": read_data(case), "family": family}
    return given | ({"prior": priors} if priors else {}) | ({"data2": matrices} if matrices else {})


def brm_arguments(case):
    return model_arguments(case) | {"cores": 2, "progress": False}


UNCORRELATED = "no correlations"
# bambi's formulas, and how the model differs beyond its priors. It has no multivariate normal model.
BAMBI = {
    "sleepstudy": (["Reaction ~ Days + (Days | Subject)"], UNCORRELATED),
    "gw_maximal": (["log(rt) ~ so + (so | subj) + (so | item)"], UNCORRELATED),
    "verbagg": (["r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)"], ""),
    "kb07_maximal": (["log(RTtrunc) ~ S * P * C + (S * P * C | subj) + (S * P * C | item)"], UNCORRELATED),
    "gw_shifted_lognormal": (["log(rt) ~ so + (1 | subj) + (1 | item)"], "no shift"),
    "gw_sigma_by_subject": (
        ["log(rt) ~ so + (1 | subj) + (1 | item)", "sigma ~ so + (1 | subj)"],
        UNCORRELATED,
    ),
    "radon_unbalanced": (["log_radon ~ floor + log_uranium + (floor | county)"], UNCORRELATED),
    "pastes_nested": (["strength ~ 1 + (1 | batch) + (1 | batch:cask)"], ""),
    "dative": (
        [
            "RealizationOfRecipient ~ log(LengthOfRecipient) + log(LengthOfTheme) + AnimacyOfRec"
            " + AnimacyOfTheme + not_given(AccessOfRec) + not_given(AccessOfTheme) + PronomOfRec"
            " + PronomOfTheme + DefinOfRec + DefinOfTheme + (1 | Verb)"
        ],
        "",
    ),
    "epilepsy_negbinomial": (["count ~ zAge + zBase * Trt + (1 | patient)"], ""),
    "inhaler_cumulative": (["rating ~ treat + period + carry + (1 | subject)"], ""),
    "kwdyz_maximal": (["rt ~ c1 + c2 + c3 + (c1 + c2 + c3 | subj)"], UNCORRELATED),
    "salamanders_hurdle": (["count ~ mined + (1 | site)", "psi ~ mined + (1 | site)"], ""),
    "mass_hurdle_gamma": (["mass ~ x + (1 | g)", "psi ~ x"], ""),
    "angle_von_mises": (["angle ~ x + (1 | g)"], ""),
    "sleep_quantile": (["Reaction ~ Days + (1 | Subject)"], "the quantile is estimated"),
}
