"""The models that are timed."""

import json

import pandas as pd

KWDYZ = {
    "id": "kwdyz_maximal",
    "data": "KWDYZ.csv",
    "formula": "rt ~ c1 + c2 + c3 + (1 + c1 + c2 + c3 | subj)",
    "family": "gaussian",
}


def reference_cases(shared, *more):
    cases = [*json.loads((shared / "reference" / "cases.json").read_text()), *more]
    return {case["id"]: case | {"path": str(shared / "data" / case["data"])} for case in cases}


def read_data(case):
    return pd.read_csv(case["path"]).astype(dict.fromkeys(case.get("factors", ()), "category"))


def brm_arguments(case):
    import brmspy as bp  # bambi's environment lacks it.

    formula = bp.bf(case["formula"], *case.get("more", ()), rescor=case.get("rescor"))
    family = bp.brmsfamily(case["family"], case.get("link"))
    return {"formula": formula, "data": read_data(case), "family": family, "cores": 2, "progress": False}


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
}
