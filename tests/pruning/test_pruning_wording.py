"""What a pruning says: its names, its counts and its verdict."""

import numpy as np
import pandas as pd
import pytest

from brmspy.model.readable import ReadableNames
from brmspy.pruning import wording
from tests.pruning.studies import crossed, effects, model_of, screened

NAMED = pd.DataFrame({"r vs p+q": [-1, -1, 2], "q-p": [-1, 1, 0]}, ["p", "q", "r"])


@pytest.mark.parametrize(
    ("coding", "names"),
    [
        ("treatment", ["q vs p", "r vs p"]),
        ("sum", ["p vs mean", "q vs mean"]),
        ("helmert", ["(q vs p) / 2", "(r vs earlier levels) / 3"]),
        ("deviation", ["(p vs mean) × 2", "(q vs mean) × 2"]),
        ("sdif", ["q vs p", "r vs q"]),
        ("poly", ["linear", "quadratic"]),
        (NAMED, ["r vs p+q", "q-p"]),
        (NAMED.to_numpy(), ["contrast 1", "contrast 2"]),
    ],
)
def test_a_contrast_has_one_name_as_a_coefficient_and_in_a_formula(coding, names):
    model = model_of("y ~ f * I(x^2) + (0 + col(f, 2) | subj)", crossed(), contrasts={"f": coding})
    readable, own = ReadableNames(model), [f"f[{name}]" for name in names]
    found = list(map(readable.coefficient, model.predictors[0].design.coefs))
    assert found == ["Intercept", *own, "I(x^2)", *(f"{name}:I(x^2)" for name in own)]
    assert readable.formula("(0 + col(f, 2) | subj)") == f"(0 + {own[1]} | subj)"


def test_a_level_is_not_called_a_contrast():
    names = ReadableNames(model_of("y ~ f + (0 + f | subj)", crossed()))
    assert (names.coefficient("fq"), names.coefficient("fq", "subj")) == ("f[q vs p]", "f[q]")


@pytest.mark.parametrize("seed", range(4))
def test_each_removal_has_as_many_df_as_parameters_went(seed):
    data = crossed(seed, 30, 12)
    data["y"] += effects(data, "subj", ["1", "a"], [1, 1], 0.9, seed)
    trail = screened("y ~ a + f + group + (a + f + group | subj) + (a | item)", data, contrasts={"f": NAMED})
    sizes = [trail.maximal.n_parameters, *(step.parameters for step in trail.steps)]
    for step, fall in zip(trail.steps, -np.diff(sizes), strict=True):
        assert fall == {"removed": step.df, "restored": -step.df}.get(step.outcome, 0)
        assert not any(raw in trail.names.term(step.term) + step.reason for raw in ("col(", "frvs", "fqMp"))
    assert {"design", "correlations", "slopes"} <= {
        step.stage for step in trail.steps if step.outcome == "removed"
    }


def side_by_side(widths, changed=()):
    limits = {"Q2.5_maximal": 1.0, "Q97.5_maximal": 2.0, "Q2.5_final": 1.0}
    table = pd.DataFrame(limits | {"Q97.5_final": 1 + pd.Series(widths)})
    return table.assign(changed=table.index.isin(changed))


def test_the_verdict_gives_each_intervals_change():
    names = ReadableNames(model_of("y ~ f + x", crossed()))
    widths = {"Intercept": 1.001, "fq": 0.61, "fr": 0.9, "x": 1.04}
    assert wording.intervals(side_by_side(widths, ["fq"]), names) == (
        "The 95% interval narrowed by 39% for f[q vs p] and 10% for f[r vs p]; widened by 4% for x; and kept "
        "its width for the intercept; the conclusion changed for f[q vs p], where it excludes zero under "
        "only one of the two models."
    )
    many = wording.intervals(side_by_side({f"x{k}": 1 - k / 128 for k in range(1, 71)}), names)
    assert "55% for x70" in many
    assert "at most 47% for 60 others" in many
