import pytest

from brmspy.api.formulas import bf
from brmspy.families import brmsfamily
from brmspy.model import named_draws
from tests.model.examples import model_of, random_draws
from tests.shared import BRMS_CASES, read_data


@pytest.mark.filterwarnings("ignore::brmspy.errors.BrmspyWarning")
@pytest.mark.parametrize("name", BRMS_CASES.names)
def test_default_priors_and_names_are_brmss(name):
    case = BRMS_CASES[name]
    model = model_of(
        bf(case["formula"], *case.get("more", ()), rescor=case.get("rescor")),
        read_data(case["data"], case.get("factors", ())),
        family=brmsfamily(case["family"], case.get("link")),
    )
    expected = case["priors"]
    if case["family"] == "exgaussian":
        sigma = next(row["prior"] for row in expected if row["class"] == "sigma")
        expected = [row | {"prior": sigma} if row["class"] == "beta" else row for row in expected]
    table = model.priors.to_frame().query("source == 'default' and prior != '(flat)'")
    assert table[["prior", "class", "dpar", "resp"]].to_dict("records") == expected
    names = [name for name in named_draws(model, random_draws(model), effects=False) if name != "lprior"]
    assert [name for name in names if not name.startswith("Intercept")] == list(case["parameters"])
