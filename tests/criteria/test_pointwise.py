"""Merging identical rows, chunks and threads change no score."""

import numpy as np
import pytest

import brmspy as bp
from brmspy.criteria import pointwise
from brmspy.criteria.psis import likelihood_efficiency, smooth, weighted_log_mean
from tests.posterior.handmade import made_up_fit, study

pytestmark = pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")

DATA = study(size=40).assign(
    **{
        name: np.random.default_rng(seed).integers(1, 3, 240)
        for seed, name in enumerate(["y", "y2", "x", "z"])
    }
)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x + (z | g)", "gaussian"),
        ("y | weights(z) ~ x", "gaussian"),
        ("y | cens(z == 1) ~ x", "gaussian"),
        ("y | se(z) ~ x", "gaussian"),
        ("y | trunc(ub = z + 2) ~ x", "gaussian"),
        ("y | trials(z + 1) ~ x", "binomial"),
        ("y ~ x + offset(z)", "poisson"),
        ("y ~ mo(rating)", "poisson"),
        (bp.bf("y ~ x", "sigma ~ z"), "gaussian"),
        (bp.bf("mvbind(y, y2) ~ x", rescor=True), "gaussian"),
    ],
)
def test_scores_equal_those_of_the_whole_matrix(formula, family, monkeypatch):
    monkeypatch.setattr(pointwise, "CHUNK_VALUES", 1)
    fit = made_up_fit(formula, DATA, family=family, iter=400)
    whole = np.ascontiguousarray(fit.log_lik().T)
    efficiency = likelihood_efficiency(whole, fit.posterior.n_chains)
    log_weights, pareto_k = smooth(-whole, efficiency)
    assert fit.loo(method="psis").pareto_k.to_numpy() == pytest.approx(pareto_k)
    assert fit.loo(method="psis").pointwise.to_numpy() == pytest.approx(
        weighted_log_mean(whole, log_weights, efficiency)[0]
    )
    assert fit.waic().pointwise_p.to_numpy() == pytest.approx(whole.var(axis=1, ddof=1))
    assert fit.dic().p == pytest.approx(np.var(-2 * whole.sum(axis=0), ddof=1) / 2)
