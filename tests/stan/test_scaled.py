"""A term whose coefficients each have a prior scale of their own."""

from dataclasses import dataclass

import numpy as np
import pytest
from jinja2 import ChoiceLoader, DictLoader
from scipy import stats

from brmspy.design.encoded import KINDS, Encoded
from brmspy.formula import bind
from brmspy.model import build_model, specify
from brmspy.parameters.declarations import Scalars, ScaledNormals
from brmspy.parameters.naming import B
from brmspy.pilot import make_plan, scaled
from brmspy.priors.matching import POSITIVE
from brmspy.stan import translate
from brmspy.stan.fast import program_for
from brmspy.stan.templates import environment
from brmspy.terms.protocol import SpecialTerm
from tests.stan.test_exactness import assert_gradient_is_the_slope, density_error, misled
from tests.terms.test_contract import repeated_rows

TEMPLATE = """
{% macro data(t) %}matrix[N, n_a_{{ t }}] Z_{{ t }};{% endmacro %}
{% macro value(t) %}Z_{{ t }} * a_{{ t }}{% endmacro %}
{% macro scale_data(t) %}vector[n_a_{{ t }}] pitch_{{ t }};{% endmacro %}
{% macro scales(t) %}size_{{ t }}[1] * inv_sqrt(1 + size_{{ t }}[2] * pitch_{{ t }}){% endmacro %}
"""
PITCH = np.array([0.5, 1, 2])


@pytest.fixture
def _tones(monkeypatch):
    added = DictLoader({"terms/tones.stan.j2": TEMPLATE})
    monkeypatch.setattr(environment(), "loader", ChoiceLoader([environment().loader, added]))

    @dataclass(frozen=True, eq=False)
    class Tones(SpecialTerm):
        matrix: np.ndarray

        function, template = "tones", "terms/tones"
        linear_in, is_linear = "a", True

        @classmethod
        def encode(cls, builder, own, every):
            names = [bind(call, ("x",))["x"] for (call,) in own]
            vector = builder.coder.variables.vector
            return Encoded([cls(str(x), np.cos(np.outer(vector(x), PITCH))) for x in names])

        def priors(self, scope):
            names = [f"{self.name}{k}" for k in "12"]
            return [scope.parameter(f"b_{n}", scope.target("b", n), "gamma(2, 1)", POSITIVE) for n in names]

        def declare(self, parameters, owner, tag):
            size = Scalars(f"size_{tag}", "", parameters, [owner.entry(B, self.name + k) for k in "12"])
            entries = [owner.entry(B, f"{self.name}[{k}]") for k in "123"]

            def scales(size):
                return size[:, :1] / np.sqrt(1 + size[:, 1:] * PITCH)

            data = {"pitch": PITCH}
            return size, ScaledNormals(f"a_{tag}", "", [size], scales, entries, self.template, tag, data)

        def value(self, draws):
            return draws["a"] @ self.matrix.T

        def stan_data(self):
            return {"Z": self.matrix}

        def columns(self, others):
            return self.matrix

    yield
    del KINDS["tones"]


@pytest.mark.usefixtures("_tones")
@pytest.mark.parametrize("is_dense", [True, False])
@pytest.mark.parametrize(("y", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_both_programs_are_exact_under_a_wrong_pilot(y, family, is_dense, monkeypatch):
    monkeypatch.setattr(scaled.Evidence, "needs_all", lambda *_: is_dense)
    formula = f"{y} ~ f + tones(time) + tones(dose) + s(time, k = 4) + (1 | g)"
    model = build_model(specify(formula, family=family), repeated_rows())
    plan = make_plan(model)
    assert plan.coordinates.scaled[0].information.max() > 1
    programs = translate(model, "plain"), program_for(model, misled(plan, np.random.default_rng(2)))
    np.testing.assert_allclose([density_error(each, 0) for each in programs], 0, atol=1e-4)
    assert_gradient_is_the_slope(programs[1])


def test_the_marginal_likelihood_is_that_of_a_normal_with_the_coefficients_integrated_out():
    rng = np.random.default_rng(0)
    columns, y, scales = rng.normal(size=(9, 4)), rng.normal(size=9), rng.uniform(0.1, 2, 4)
    evidence = scaled.Evidence(columns.T @ columns, columns.T @ y)
    law = stats.multivariate_normal(cov=np.eye(9) + columns * scales**2 @ columns.T)
    assert evidence.log_marginal(scales[None]) == pytest.approx(law.logpdf(y) - stats.norm.logpdf(y).sum())
    one_changed = np.array([scales, scales * [1, 3, 1, 1]])
    alone = evidence.separated(scales).log_marginal(one_changed)
    assert np.diff(alone) == pytest.approx(np.diff(evidence.log_marginal(one_changed)))
