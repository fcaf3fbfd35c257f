"""The shared catalogue of further families and non-linear models, against long runs of R's brms."""

import pytest

import brmspy as bp
from tests.monte_carlo import assert_mixes
from tests.reference.test_brms_agreement import assert_agrees
from tests.shared import WIDER_CASES, read_data

SLOW_GRADIENTS = ("diffusion_wiener", "verbagg_2pl")
every_case = pytest.mark.parametrize("name", WIDER_CASES.names)


def arguments(name):
    """Of `brm`. What brms needed beyond its defaults, such as `init`, is left out."""
    case = WIDER_CASES[name]
    options = case.get("fixed", {}) | ({"nl": True} if case.get("nl") else {})
    is_mixture = isinstance(case["family"], list)
    family = bp.mixture(*case["family"]) if is_mixture else case["family"]
    return {
        "formula": bp.bf(case["formula"], *case.get("more", ()), **options),
        "data": read_data(case["data"], case.get("factors", ())),
        "family": bp.brmsfamily(family, **case["family_args"]) if "family_args" in case else family,
        "prior": [
            bp.set_prior(**{"class_" if key == "class" else key: value for key, value in each.items()})
            for each in case["stated_priors"]
        ],
    }


@every_case
def test_default_priors_are_brmss(name):
    given = arguments(name)
    table = bp.get_prior(given["formula"], given["data"], given["family"])
    table = table.query("source == 'default' and prior != '(flat)'").assign(nlpar=table.get("nlpar", ""))
    columns = ["prior", "class", "coef", "dpar", "nlpar", "resp"]
    found = set(table[columns].itertuples(index=False, name=None))
    assert {tuple(row[column] for column in columns) for row in WIDER_CASES[name]["priors"]} <= found


@every_case
def test_the_default_agrees_with_brms(name):
    draws = 1000 if name in SLOW_GRADIENTS else 4000
    fit = bp.brm(**arguments(name), seed=1, warmup=300, iter=300 + draws)
    assert_agrees(fit, name, WIDER_CASES)
    assert_mixes(fit, divergent=0.02)
