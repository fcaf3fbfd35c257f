"""PSIS-LOO, WAIC and DIC, from the log-likelihood of a few rows at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.criteria.psis import LeaveOut, leave_out, log_mean_exp
from brmspy.criteria.records import Dic, Loo, Waic
from brmspy.criteria.scored import Scored, describe
from brmspy.errors import BrmspyError
from brmspy.model import Draws, Model, pointwise_log_likelihood
from brmspy.posterior import Posterior

# Small enough for the processor's cache, which matters more than the calls saved by larger chunks.
CHUNK_VALUES = 2**17
DIC_PENALTIES = {
    "variance": "half the variance of the deviance",
    "mean": "the mean deviance less the deviance at the posterior mean",
}


def row_chunks(n_rows: int, n_draws: int) -> Iterator[slice]:
    step = max(1, CHUNK_VALUES // n_draws)
    return (slice(start, start + step) for start in range(0, n_rows, step))


def log_likelihoods(model: Model, draws: Draws, response: int | None = None) -> Iterator[FloatArray]:
    """Rows x draws, in chunks of rows."""
    for rows in row_chunks(model.n_rows, len(draws.log_prior)):
        yield np.ascontiguousarray(pointwise_log_likelihood(model, draws, rows, response).T)


def gather(chunks: Iterable[FloatArray], measure: Callable[[FloatArray], Sequence[FloatArray]]) -> FloatArray:
    """Measures x series."""
    return np.concatenate([np.array(measure(chunk)) for chunk in chunks], axis=1)


def formula_of(model: Model) -> str:
    return ", ".join(model.specification.formula_lines())


def loo(posterior: Posterior, response: int | None = None) -> Loo:
    """Leave out one row, given the group effects. `response` scores one of several on its own."""
    scored = describe(posterior.model, response)
    found = gather(_checked(posterior, response), lambda chunk: leave_out(chunk, posterior.n_chains))
    return loo_record(posterior, scored, LeaveOut(*found))


def loo_record(posterior: Posterior, scored: Scored, found: LeaveOut, notes: tuple[str, ...] = ()) -> Loo:
    pareto_k = scored.series(found.pareto_k, "pareto_k")
    return Loo(
        **shared_fields(posterior, scored, "loo", found.elpd, found.lpd - found.elpd),
        notes=notes,
        pareto_k=pareto_k,
        influence_pareto_k=pareto_k,
        pointwise_mcse=scored.series(np.sqrt(found.variance), "mcse_elpd_loo"),
        mended={},
    )


def waic(posterior: Posterior, response: int | None = None) -> Waic:
    scored = describe(posterior.model, response)
    lpd, p = gather(_checked(posterior, response), lambda chunk: (log_mean_exp(chunk), chunk.var(1, ddof=1)))
    return Waic(**shared_fields(posterior, scored, "waic", lpd - p, p), notes=())


def dic(posterior: Posterior, response: int | None = None, penalty: str = "variance") -> Dic:
    if not isinstance(penalty, str) or penalty not in DIC_PENALTIES:
        raise BrmspyError(f"penalty must be 'variance' or 'mean', not {penalty!r}.")
    model, scored = posterior.model, describe(posterior.model, response)
    at_mean = pointwise_log_likelihood(model, mean_draw(posterior.draws), response=response)[0]
    total = np.zeros(posterior.n_draws)
    for chunk in _checked(posterior, response):
        total += chunk.sum(axis=0)
    # A row's share of the total's variance is its covariance with the total.
    centred = (total - total.mean()) / (len(total) - 1)
    means, shares = gather(_checked(posterior, response), lambda chunk: (chunk.mean(axis=1), chunk @ centred))
    p = 2 * shares if penalty == "variance" else 2 * (at_mean - means)
    return Dic(
        **shared_fields(posterior, scored, "dic", at_mean - p, p),
        notes=(
            f"DIC is the deviance at the posterior mean plus twice p, which is {DIC_PENALTIES[penalty]}.",
        ),
        mean_deviance=float(-2 * total.mean()),
        deviance_at_mean=float(-2 * at_mean.sum()),
        p_variance=float(2 * shares.sum()),
    )


def mean_draw(value: Any) -> Any:
    """The posterior means, laid out as one draw."""
    if isinstance(value, np.ndarray):
        return value.mean(axis=0, keepdims=True)
    if isinstance(value, tuple):
        return tuple(map(mean_draw, value))
    if isinstance(value, Mapping):
        return {key: mean_draw(item) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{each.name: mean_draw(getattr(value, each.name)) for each in fields(value)})
    return value


def shared_fields(
    posterior: Posterior, scored: Scored, name: str, elpd: FloatArray, p: FloatArray
) -> dict[str, Any]:
    return {
        "scored": scored,
        "formula": formula_of(posterior.model),
        "n_draws": posterior.n_draws,
        "pointwise": scored.series(elpd, f"elpd_{name}"),
        "pointwise_p": scored.series(p, f"p_{name}"),
    }


def _checked(posterior: Posterior, response: int | None) -> Iterator[FloatArray]:
    if posterior.n_draws < 2:
        raise BrmspyError("A criterion needs many draws, and this fit has one. Raise iter.")
    start = 0
    for chunk in log_likelihoods(posterior.model, posterior.draws, response):
        if not (is_finite := np.isfinite(chunk).all(axis=1)).all():
            label = posterior.model.design.data.index[start + int(is_finite.argmin())]
            raise BrmspyError(
                f"The row with index {label} is impossible under some draws, so the sampler has failed. "
                "See fit.diagnostics."
            )
        start += len(chunk)
        yield chunk
