"""A term with two vectors of coefficients under one SD, of which the pilot may whiten one."""

from dataclasses import dataclass

import numpy as np
import pytest
from jinja2 import ChoiceLoader, DictLoader

from brmspy.design.encoded import KINDS, Encoded
from brmspy.formula import bind
from brmspy.model import build_model, specify
from brmspy.parameters.declarations import Normals, Scalars
from brmspy.parameters.naming import B
from brmspy.priors.matching import POSITIVE
from brmspy.stan import translate
from brmspy.stan.templates import environment
from brmspy.terms.protocol import SpecialTerm
from tests.stan.test_exactness import density_error
from tests.terms.test_contract import repeated_rows

TEMPLATE = """
{% macro data(t) %}matrix[N, 3] angles_{{ t }};{% endmacro %}
{% macro value(t) %}cos(angles_{{ t }}) * even_{{ t }} + sin(angles_{{ t }}) * odd_{{ t }}{% endmacro %}
"""


@pytest.fixture
def waves(monkeypatch):
    added = DictLoader({"terms/waves.stan.j2": TEMPLATE})
    monkeypatch.setattr(environment(), "loader", ChoiceLoader([environment().loader, added]))

    @dataclass(frozen=True, eq=False)
    class Waves(SpecialTerm):
        angles: np.ndarray

        function = "waves"
        template = "terms/waves"

        @classmethod
        def encode(cls, builder, own, every):
            time = builder.coder.variables.vector(bind(own[0][0], ("x",))["x"])
            return Encoded([cls("waves", np.outer(time, [0.5, 1, 2]))])

        def priors(self, scope):
            return [scope.parameter("b_waves", scope.target("b", "waves"), "normal(0, 1)", POSITIVE)]

        def declare(self, parameters, owner, tag):
            sd = Scalars.single(f"size_{tag}", "their SD", parameters[0], owner.entry(B, "waves"))
            return sd, *(
                Normals(f"{role}_{tag}", "amplitudes", sd, [owner.entry(B, f"{role}[{k}]") for k in "123"])
                for role in ("even", "odd")
            )

        def value(self, draws):
            return draws["even"] @ np.cos(self.angles).T + draws["odd"] @ np.sin(self.angles).T

        def stan_data(self):
            return {"angles": self.angles}

        def columns(self, others):
            return np.cos(self.angles)

    yield Waves
    del KINDS["waves"]


def program():
    return translate(build_model(specify("y ~ f + waves(time) + (1 | g)"), repeated_rows()))


@pytest.mark.parametrize("linear_in", [None, "even"])
def test_stan_equals_numpy(waves, linear_in):
    waves.linear_in = linear_in
    assert abs(density_error(program(), 0)) < 1e-4


@pytest.mark.parametrize("claim", [{"linear_in": "absent"}, {"is_linear": True}])
def test_a_linear_term_must_name_its_coefficients(waves, claim):
    for name, value in claim.items():
        setattr(waves, name, value)
    with pytest.raises(TypeError, match="linear_in of waves"):
        program()
