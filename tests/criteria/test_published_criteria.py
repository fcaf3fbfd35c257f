"""Gibson and Wu's reading times, as brms scores them."""

import pytest

import brmspy as bp
from tests.monte_carlo import assert_near
from tests.shared import BRMS_CASES, read_data

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")

MODELS = {
    "FE": ("gw_fixed", "so", 995.41, 49.72),
    "VarInt": ("gw_intercepts", "(1 | subj + item) + so", 881.79, 53.17),
    "VarIntSlo": ("gw_uncorrelated", "so + (1 + so || subj + item)", 883.00, 53.23),
    "MaxME": ("gw_maximal", "so + (1 + so | subj + item)", 882.02, 52.63),
}
DIFFERENCES = [(113.62, 21.56), (112.41, 21.60), (113.39, 21.82), (-1.21, 1.63), (-0.23, 4.03), (0.98, 3.53)]
LOOIC_ERROR = 1.2
"""The Monte Carlo error of the gap between two LOOICs from 4,000 draws, such as ours and a printed one."""


@pytest.fixture(scope="module")
def fits():
    data = read_data("gibsonwu_headnoun.csv", ["so"])
    return {
        name: bp.brm(f"log(rt) ~ {each[1]}", data, warmup=300, iter=3300, seed=1, progress=False)
        for name, each in MODELS.items()
    }


@pytest.mark.parametrize("name", MODELS)
def test_each_model(fits, name):
    case, _, looic, error = MODELS[name]
    assert_near(fits[name].loo(method="psis").ic, looic, LOOIC_ERROR)
    assert fits[name].loo(method="psis").se_ic == pytest.approx(error, abs=0.6)
    reference = BRMS_CASES[case]
    for result in (fits[name].loo(method="psis"), fits[name].waic()):
        expected = [reference[result.name][key] for key in ("elpd", "se", "p")]
        assert [result.elpd, result.se, result.p] == pytest.approx(expected, abs=1.5)


def test_pairwise_differences(fits):
    found = bp.loo_compare(fits, method="psis")
    assert_near(found.pairwise["ic_diff"], [each[0] for each in DIFFERENCES], LOOIC_ERROR * 2**0.5)
    assert list(found.pairwise["se_ic_diff"]) == pytest.approx([each[1] for each in DIFFERENCES], abs=0.6)
    assert found.winner is None and set(found.contenders) == {"VarInt", "VarIntSlo", "MaxME"}
