"""Pruning group terms with `cov`, `by`, `mm()` and `cs()`."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

from brmspy.model import build_model, specify
from brmspy.pruning.elimination import SearchPath
from brmspy.pruning.result import RULES
from brmspy.pruning.screen import likelihood_screen
from brmspy.pruning.search import run_screen
from brmspy.pruning.structure import Structure

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")

rng, g = np.random.default_rng(0), np.repeat(np.arange(24), 6)
A = pd.DataFrame(0.8 ** np.abs(np.subtract.outer(range(24), range(24))))
DATA = pd.DataFrame({"g": g, "h": rng.permutation(g), "arm": g % 2 == 0, "x": np.tile([-1.0, 1.0], 72)})
inherited = np.linalg.cholesky(A) @ rng.normal(size=(24, 2))
DATA["y"] = 2 * inherited[g, 0] + inherited[g, 1] * DATA["x"] + rng.normal(size=144)
DATA["z"] = np.tile([-1.0, -1, 0, 0, 1, 1], 24)
DATA["rating"] = np.digitize(DATA["y"], np.quantile(DATA["y"], [0.3, 0.7])) + 1


def model_of(formula, data=DATA, **more):
    return build_model(specify(formula, **more, **({"data2": {"A": A}} if "cov" in formula else {})), data)


def restricted_deviance(matrices):
    """The least over the variances of these matrices, with all the rows' covariance written out."""
    fixed, y = np.c_[np.ones(144), DATA["x"]], DATA["y"].to_numpy()

    def deviance(sds):
        inverse = np.linalg.inv(np.eye(144) + sum(sd**2 * m for sd, m in zip(sds, matrices, strict=True)))
        information = fixed.T @ inverse @ fixed
        rest = y - fixed @ np.linalg.solve(information, fixed.T @ inverse @ y)
        determinants = np.linalg.slogdet(information)[1] - np.linalg.slogdet(inverse)[1]
        return determinants + 142 * np.log(rest @ inverse @ rest)

    return optimize.minimize(deviance, np.ones(len(matrices))).fun


MEMBERS = (np.eye(24)[g] + np.eye(24)[DATA["h"]]) / 2


@pytest.mark.parametrize(
    ("group", "alike"), [("gr(g, cov = A)", A.to_numpy()[np.ix_(g, g)]), ("mm(g, h)", MEMBERS @ MEMBERS.T)]
)
def test_the_ratio_is_that_of_the_dense_likelihood(group, alike):
    model = model_of(f"y ~ x + (1 + x || {group})")
    whole = Structure.of(model)
    found = likelihood_screen(model, whole).as_coded.compare(whole, whole.without(0, [1]))
    slopes = alike * np.outer(DATA["x"], DATA["x"])
    assert found.df == 1
    assert found.chisq == pytest.approx(
        restricted_deviance([alike]) - restricted_deviance([alike, slopes]), abs=1e-3
    )


def test_one_row_a_level_identifies_only_the_related_term():
    model = model_of("y ~ 1 + (1 | gr(g, cov = A)) + (1 | g)", DATA[::6])
    whole = Structure.of(model)
    tests = likelihood_screen(model, whole).as_coded
    found = {
        block.group: tests.compare(whole, whole.without(k, [0])).df for k, block in enumerate(model.blocks)
    }
    assert found == {"g": 0, "g_A": 1}


@pytest.mark.parametrize("group", ["gr(g, cov = A)", "gr(g, by = arm)"])
def test_a_real_slope_stays_and_the_formula_states_what_is_left(group):
    trail = SearchPath(model := model_of(f"y ~ x + z + (1 + x + z | {group})"))
    run_screen(trail, likelihood_screen(model, trail.structure), next(iter(RULES.values())))
    assert {"1 | g", "x | g"} <= {term.label for term in trail.terms if term.is_in(trail.structure)}
    assert group in trail.writer.text(trail.structure)
    assert Structure.of(trail.writer.build(trail.structure)).n_parameters == trail.structure.n_parameters


@pytest.mark.parametrize(
    "bars",
    ["(cs(x) + z | g)", "(cs(1) + x || g)", "(1 | g) + (0 + cs(x + z) | g)", "(1 + x + z | gr(g, by = arm))"],
)
def test_each_smaller_structure_is_written_with_just_its_effects(bars):
    trail = SearchPath(model_of(f"rating ~ x + z + {bars}", family="sratio"))
    names = [each.name for each in trail.model.blocks[0].sds]
    for term in (term for term in trail.terms if term.order and not trail.obstacle(term)):
        for start in trail.maximal, trail.maximal.uncorrelated():
            smaller = start.without(0, term.columns)
            built = trail.writer.build(smaller)
            assert {each.name for each in built.blocks[0].sds} == {names[k] for k in smaller.columns(0)}
            assert Structure.of(built).n_parameters == smaller.n_parameters
        assert term in SearchPath(trail.model, (term.label,)).protection.terms
