import numpy as np
import pandas as pd
import pytest

import brmspy as bp
from tests.pruning.studies import crossed


def left_out(formula, data, groups, **options):
    with pytest.warns(bp.BrmspyWarning, match="leaves out"):
        found = bp.maximal(formula, data, groups, **options)
    return found, {(row.term, row.group): row.reason for row in found.left_out.itertuples()}


def test_every_term_that_varies_within_a_group_gets_a_slope():
    subj, item = np.indices((16, 16)).reshape(2, -1)
    latin_square = {name: ((subj + item) >> bit & 1) * 2 - 1 for bit, name in enumerate("SPC")}
    data = {"rt": np.random.default_rng(0).normal(size=256), "subj": subj, "item": item, **latin_square}
    found = bp.maximal("rt ~ S * P * C", data, groups=["subj", "item"])
    effects = "1 + S + P + C + S:P + S:C + P:C + S:P:C"
    assert found == f"rt ~ S * P * C + ({effects} | subj) + ({effects} | item)"
    assert found.left_out.empty


def test_terms_between_groups_are_left_out_with_their_interactions():
    found, reasons = left_out("y ~ a * group + age", crossed(), ["subj", "item"])
    assert found == "y ~ a * group + age + (1 + a | subj) + (1 + a + group + age + a:group | item)"
    assert reasons.keys() == {("group", "subj"), ("age", "subj"), ("a:group", "subj")}
    assert all("does not vary within subj" in reason for reason in reasons.values())
    assert reasons["age", "subj"] in repr(found)
    assert "sd" in set(bp.get_prior(found, crossed())["class"])


def one_row_a_cell():
    subj, a, b = np.indices((10, 2, 3)).reshape(3, -1)
    y = np.random.default_rng(0).poisson(3, len(subj))
    return pd.DataFrame({"subj": subj, "a": a.astype(str), "b": b.astype(str), "y": y, "n": 20, "w": 2})


def test_the_highest_term_needs_replication():
    found, reasons = left_out("y ~ a * b", one_row_a_cell(), "subj")
    assert found == "y ~ a * b + (1 + a + b | subj)"
    assert "replication" in reasons["a:b", "subj"]


@pytest.mark.parametrize(
    ("left", "family"),
    [("y", "poisson"), ("y | trials(n)", None), ("y | se(w)", None), ("I(y > 2) | weights(w)", "bernoulli")],
)
def test_rows_with_a_known_error_or_a_count_are_replication(left, family):
    found = bp.maximal(f"{left} ~ a * b", one_row_a_cell(), "subj", family=family)
    assert found.endswith("(1 + a + b + a:b | subj)")


@pytest.mark.parametrize("family", [None, "gaussian", "negbinomial"])
def test_weights_are_no_replication_beside_a_free_dispersion(family):
    found, _ = left_out("y | weights(w) ~ a * b", one_row_a_cell(), "subj", family=family)
    assert found.endswith("(1 + a + b | subj)")


def test_rows_with_missing_values_are_no_replication():
    data = pd.concat([one_row_a_cell(), one_row_a_cell().assign(y=np.nan)])
    assert left_out("y ~ a * b", data, "subj")[0].endswith("(1 + a + b | subj)")


@pytest.mark.parametrize(("origin", "unit"), [(0, 1e-9), (1.7e9, 1e3), (0, 1e9)])
def test_units_and_origins_do_not_matter(origin, unit):
    data = crossed()
    data = data.assign(x=origin + unit * data.x, age=origin + unit * data.age)
    assert left_out("y ~ x + age", data, "subj")[0] == "y ~ x + age + (1 + x | subj)"


def test_one_varying_level_is_not_enough():
    data = crossed()
    data.loc[0, "group"] = "old"
    assert "only one level" in left_out("y ~ group", data, "subj")[1]["group", "subj"]


def test_smooths_labels_and_awkward_names():
    data = crossed().rename(columns={"subj": "subject id"})
    found, reasons = left_out("f ~ a + s(x)", data, ["subject id"])
    assert found == "f ~ a + s(x) + (1 + a | `subject id`)"
    assert list(reasons) == [("s(x)", "subject id")]


def test_groups_default_to_those_of_the_formula():
    assert bp.maximal("y ~ a + (1 | subj)", crossed()) == "y ~ a + (1 + a | subj)"
    assert bp.maximal("y ~ a + (1 | item)", crossed(), "subj") == "y ~ a + (1 + a | subj) + (1 | item)"


@pytest.mark.parametrize(
    ("formula", "groups", "message"),
    [
        ("y ~ a", ["sbj"], "subj"),
        ("y ~ a", None, "groups"),
        ("y ~ a", [], "groups"),
        ("y ~ a", [1], "groups"),
        ("~ a", "subj", "response"),
        (bp.bf("y ~ a", "sigma ~ a"), "subj", "text"),
    ],
)
def test_bad_input_is_named(formula, groups, message):
    with pytest.raises(bp.BrmspyError, match=message):
        bp.maximal(formula, crossed(), groups)
