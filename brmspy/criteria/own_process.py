"""A normal row's likelihood with an exact Gaussian process integrated out, given all the other rows.

Given the other parameters the process is a linear smoother. So a row with the residual e and the leverage h
has the residual e / (1 - h) when it is left out, with the variance sigma^2 / (1 - h).
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from brmspy.arrays import FloatArray, IntArray
from brmspy.criteria.left_out import PROCESS, LeftOut, with_own_levels
from brmspy.criteria.pointwise import row_chunks
from brmspy.criteria.psis import likelihood_efficiency, smooth
from brmspy.families.evaluate import bind_parameters
from brmspy.fitting import derive_seed
from brmspy.model import Draws, Model, bound_terms, outcome, pointwise_log_likelihood
from brmspy.model.draws import select_draws
from brmspy.posterior import Posterior
from brmspy.terms.gaussian_process import GaussianProcess
from brmspy.terms.protocol import BoundTerm


def integrable_processes(model: Model, response: int | None) -> Iterator[tuple[int, BoundTerm]]:
    """Each with the position of its response."""
    if model.design.latent or not model.residuals.has_independent_responses:
        return
    for at, own in enumerate(model.responses):
        is_normal = own.family.normal_scale is not None and own.family.link("mu").name == "identity"
        if response in (None, at) and is_normal and own.observations.has_only():
            for each in bound_terms(model, own.predictors["mu"]):
                if isinstance(each.term, GaussianProcess) and not each.term.process.k:
                    yield at, each


def integrate_process(
    posterior: Posterior, response: int | None, owner: int, bound: BoundTerm, rows: IntArray
) -> Iterator[tuple[int, LeftOut]]:
    """For those of the rows that the process reaches."""
    model, draws, term = posterior.model, posterior.draws, bound.term
    assert isinstance(term, GaussianProcess)
    if not len(rows := rows[term.multiplier[rows] != 0]):
        return
    chunks = row_chunks(len(draws), max(model.n_rows, term.process.size**2))
    parts = [_left_out(model, select_draws(draws, some), owner, bound, rows) for some in chunks]
    key = bound.declared["f"].key
    for row, (own, sigma, residual, rest) in zip(rows.tolist(), np.concatenate(parts, axis=2), strict=True):
        scores = pointwise_log_likelihood(model, draws, np.array([row]), response)[:, 0]
        scores += (np.log(rest) + (own**2 - rest * residual**2) / sigma**2) / 2
        if not np.isfinite(scores).all():
            continue
        rng = np.random.default_rng(derive_seed(posterior.sampler.seed, "own process", str(row)))
        spread, values = sigma * np.sqrt(np.maximum(1 / rest - 1, 0)), draws[key].copy()
        values[:, term.site[row]] += rng.normal(own - residual, spread) / term.multiplier[row]
        unseen = with_own_levels(model, draws, row).replacing({key: values})
        efficiency = likelihood_efficiency(scores[None], posterior.n_chains)
        yield row, LeftOut.weighted(PROCESS, unseen, scores, smooth(-scores[None], efficiency), efficiency)


def _left_out(model: Model, draws: Draws, owner: int, bound: BoundTerm, rows: IntArray) -> FloatArray:
    """Rows x (the draw's own residual, sigma, the residual when left out, 1 - h) x draws."""
    term, given = bound.term, bound.by_role(draws.values)
    _, family, observations, values = outcome(model, draws, owner)
    assert isinstance(term, GaussianProcess) and family.normal_scale is not None
    p = bind_parameters(family, observations, values)
    own, sigma = np.broadcast_arrays(family.normal_scale(observations.y) - p["mu"], p["sigma"])
    whole, size = own + term.value(given), term.process.size
    columns = sparse.csr_array((term.multiplier, (np.arange(model.n_rows), term.site)), (model.n_rows, size))
    factor = term.process.covariance().factors(given["sdgp"], given["lscale"])
    information = factor.mT * (sigma**-2 @ columns**2)[:, None] @ factor + np.eye(size)
    covariance = factor @ np.linalg.solve(information, factor.mT)
    mean = np.einsum("dij,dj->di", covariance, whole / sigma**2 @ columns)
    rest = 1 - covariance.diagonal(axis1=1, axis2=2) @ (columns**2).T / sigma**2
    return np.array([own, sigma, (whole - mean @ columns.T) / rest, rest])[:, :, rows].transpose(2, 0, 1)
