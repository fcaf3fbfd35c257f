"""A non-linear formula means the same in Stan, in NumPy and in Python written by hand."""

import math
import re

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import brmspy as bp
from brmspy.backends import get_backend
from brmspy.formula.curves import FUNCTIONS
from brmspy.model import build_model, pointwise_log_likelihood, specify
from brmspy.stan import translate
from tests.stan.probe import draws_at, gradient_at
from tests.stan.test_exactness import assert_gradient_is_the_slope

DATA = pd.DataFrame({"x": [0.2, 0.4, 0.4, 0.9, 0.6], "z": [0.0, 1, 1, 3, 2], "f": list("abbab"), "y": 0.5})
SHARED = "exp expm1 log log2 log10 log1p sqrt erf lgamma fabs"
SHARED += " sin cos tan asin acos atan sinh cosh tanh asinh atanh"
OF_ONE = {name: getattr(math, name) for name in SHARED.split()} | {
    "abs": abs,
    "I": float,
    "exp2": lambda x: 2**x,
    "square": lambda x: x * x,
    "inv": lambda x: 1 / x,
    "inv_sqrt": lambda x: x**-0.5,
    "inv_square": lambda x: x**-2,
    "log1m": lambda x: math.log(1 - x),
    "step": lambda x: float(x >= 0),
    "inv_cloglog": lambda x: 1 - math.exp(-math.exp(x)),
    "log_inv_logit": stats.logistic.logcdf,
    "Phi_approx": lambda x: special.expit(0.07056 * x**3 + 1.5976 * x),
    **dict.fromkeys(("log1p_exp", "softplus"), lambda x: math.log(1 + math.exp(x))),
    **dict.fromkeys(("inv_logit", "plogis"), stats.logistic.cdf),
    **dict.fromkeys(("logit", "qlogis"), stats.logistic.ppf),
    **dict.fromkeys(("Phi", "pnorm"), stats.norm.cdf),
    **dict.fromkeys(("inv_Phi", "qnorm"), stats.norm.ppf),
}
OF_TWO = {
    "pow": pow, "fmin": min, "pmin": min, "fmax": max, "pmax": max,
    "log_sum_exp": lambda x, y: math.log(math.exp(x) + math.exp(y)),
}  # fmt: skip
OTHERS = {
    "pi": lambda: math.pi,
    **dict.fromkeys(("ifelse", "if_else"), lambda test, yes, no: yes if test else no),
}


def assert_means_what_python_does(text):
    """`a` is one number, and `b` differs by row."""
    formula = bp.bf(f"y ~ {text} + 0 * a * b", "a ~ 1", "b ~ x", nl=True, sigma=3)
    model = build_model(specify(formula, prior=bp.prior("normal(0, 1)", nlpar=["a", "b"])), DATA, check=False)
    program, point = translate(model, "plain"), np.array([0.3, 0.25, 0.5, 0.0])
    code, known = re.sub(r"!(\(.*?\))", r"(not \1)", text.replace("^", "**")), OF_ONE | OF_TWO | OTHERS
    rows = DATA.assign(a=0.3, b=0.25 + 0.5 * DATA.x).to_dict("records")
    expected = stats.norm([eval(code, known | row) for row in rows], 3).logpdf(DATA.y)
    np.testing.assert_allclose(pointwise_log_likelihood(model, draws_at(program, point[None]))[0], expected)
    found = get_backend("embedded").evaluate(program.code, program.data, point[None])[0]
    assert found == pytest.approx(expected.sum() + stats.norm.logpdf(point).sum(), rel=1e-9)
    assert np.isfinite(gradient_at(program, point)).all()
    return program


def test_every_function():
    assert set(FUNCTIONS) == {*OF_ONE, *OF_TWO, *OTHERS}
    calls = [f"{name}({x})" for name in OF_ONE for x in "ab"]
    calls += [f"{name}({x}, {y})" for name in OF_TWO for x, y in ("ab", "ba", "bx", "a2")]
    calls += [
        "pi()",
        "log(b, 2)",
        "ifelse(x > 0.3, a, b)",
        "if_else(b > 0.5, a, z)",
        "step(z - 1)",
        "square(x)",
    ]
    assert_means_what_python_does(" + ".join(f"{1 + k / 50} * {call}" for k, call in enumerate(calls)))


@pytest.mark.parametrize(
    "text",
    [
        "-a^2 - -b - (x - a) / (b / 2) / (z + 1) * 2^-a^b + 1/2",
        '(f == "b") * a + (b >= 0.5) + (a < x) * 2 + (z <= a) - (x > b) + (!(z * a))',
        "b / (1 + (z / b)^a) + z^b + (z * a)^2",
        "exp(a)",
    ],
    ids=["precedence", "conditions", "powers of zero", "no vector"],
)
def test_operators(text):
    assert_means_what_python_does(text)


@pytest.mark.parametrize("seed", range(5))
def test_random_expressions(seed):
    rng = np.random.default_rng(seed)

    def expression(depth):
        if not depth:
            return rng.choice(["a", "b", "x", "2", "0.5"])
        one, other = expression(depth - 1), expression(rng.integers(depth))
        forms = ["{} + {}", "{} - {}", "({} - {})", "{} * {}", "{} / (2 + sin({}))", "-{} * cos({})"]
        return rng.choice(forms).format(one, other)

    assert_gradient_is_the_slope(assert_means_what_python_does(expression(5)))


@pytest.mark.parametrize("parameterization", ["auto", "plain"])
def test_no_name_of_the_users_enters_the_text(parameterization):
    formula = bp.bf("y ~ `top*/` * exp(real * `a b`)", "`top*/` + real ~ 1", nl=True)
    data, prior = DATA.assign(y=DATA.z, **{"a b": DATA.x}), bp.prior("normal(0, 1)", nlpar=["top*/", "real"])
    code = bp.stancode(formula, data, prior=prior, parameterization=parameterization)
    assert "top" not in code and "a b)" not in code and "eta_nl1 * exp(eta_nl2 * x1_mu)" in code
