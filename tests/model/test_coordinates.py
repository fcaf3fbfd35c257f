import numpy as np
import pytest

import brmspy as bp
from brmspy.model import named_draws, pointwise_log_likelihood, select_draws
from brmspy.model.draws import from_coordinates, to_coordinates
from tests.posterior.handmade import made_up_fit, study

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("rating ~ x + (1 | gr(g, dist = 'student'))", "cumulative"),
        ("y ~ z + s(x, k = 5) + (z || g)", "gaussian"),
    ],
)
def test_unbounded_coordinates_return_the_draws_and_their_jacobian(formula, family):
    prior = bp.set_prior("uniform(-1, 1)", class_="b")
    posterior = made_up_fit(formula, study(), iter=20, family=family, prior=prior).posterior
    model, draws = posterior.model, posterior.draws
    points = to_coordinates(model, draws)
    restored, log_jacobian = from_coordinates(model, draws, points)
    assert to_coordinates(model, restored) == pytest.approx(points)
    assert pointwise_log_likelihood(model, restored) == pytest.approx(pointwise_log_likelihood(model, draws))

    def natural(at):
        moved = from_coordinates(model, select_draws(draws, np.zeros(len(at), int)), at)[0]
        named = named_draws(model, moved)
        return np.array([v for name, v in named.items() if not name.startswith(("Intercept", "lprior"))])

    steps = 1e-6 * np.eye(points.shape[1])
    jacobian = (natural(points[0] + steps) - natural(points[0] - steps)) / 2e-6
    assert np.linalg.slogdet(jacobian)[1] == pytest.approx(log_jacobian[0], abs=1e-5)
