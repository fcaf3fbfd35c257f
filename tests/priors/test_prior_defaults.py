import numpy as np
import pytest

from brmspy.design.encoded import Observations
from brmspy.families import brmsfamily
from brmspy.priors.scope import ResponseDefaults


@pytest.mark.parametrize(
    ("name", "link", "expected"),
    [
        ("gaussian", None, "student_t(3, 100, 148.3)"),
        ("hurdle_lognormal", None, "student_t(3, 4.6, 6.8)"),
        ("poisson", None, "student_t(3, 4.6, 6.8)"),
        ("poisson", "sqrt", "student_t(3, 10, 14.8)"),
        ("poisson", "softplus", "student_t(3, 0, 2.5)"),
        ("binomial", None, "student_t(3, 0, 2.5)"),
        ("cumulative", None, "student_t(3, 0, 2.5)"),
    ],
)
def test_the_intercepts_prior_follows_the_response_on_the_links_scale(name, link, expected):
    defaults = ResponseDefaults(brmsfamily(name, link), Observations(np.array([0.0, 100.0, 10_000.0])))
    assert defaults.intercept("mu", np.zeros(3)) == expected
