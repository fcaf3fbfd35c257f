"""The shared catalogue of further families and non-linear models, against long runs of R's brms."""

import pytest

import brmspy as bp
from benchmarks.cases import model_arguments
from tests.monte_carlo import assert_mixes
from tests.reference.test_brms_agreement import assert_agrees
from tests.shared import WIDER_CASES, shared_path

SLOW_GRADIENTS = ("diffusion_wiener", "verbagg_2pl")
every_case = pytest.mark.parametrize("name", WIDER_CASES.names)


def arguments(name):
    case = WIDER_CASES[name]
    if name == "nhanes_missing":  # Its results are of brms's default priors, and not of those that it states.
        case = case | {"stated_priors": [{k: v for k, v in row.items() if v} for row in case["priors"]]}
    return model_arguments(
        case | {"priors": case["stated_priors"], "path": shared_path("data", case["data"])}
    )


# Where a response has gaps, brms ignores its scale, and brmspy uses the observed values.
@pytest.mark.parametrize("name", [name for name in WIDER_CASES.names if name != "nhanes_missing"])
def test_default_priors_are_brmss(name):
    table = bp.get_prior(**{key: value for key, value in arguments(name).items() if key != "prior"})
    table = table.query("source == 'default' and prior != '(flat)'").assign(nlpar=table.get("nlpar", ""))
    columns = ["prior", "class", "coef", "dpar", "nlpar", "resp"]
    found = set(table[columns].itertuples(index=False, name=None))
    assert {tuple(row[column] for column in columns) for row in WIDER_CASES[name]["priors"]} <= found


@every_case
def test_the_default_agrees_with_brms(name):
    fit = bp.brm(**arguments(name), seed=1, chains=4 if name in SLOW_GRADIENTS else 16)
    assert_agrees(fit, name, WIDER_CASES)
    assert_mixes(fit, divergent=0.02)
