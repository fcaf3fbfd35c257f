"""Confidence limits and p-values for likelihood fits, adjusted for a family of tests as in R's emmeans."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from brmspy.arrays import FloatArray, IntArray
from brmspy.posterior.uncertainty import Wald, t_quantile

ADJUSTMENTS = ("none", "tukey", "mvt", "sidak", "bonferroni", "holm", "fdr")
P_FORMAT = ".3g"
TEST_FORMATS = {"df": ".1f", "Pr(>|t|)": P_FORMAT, "Pr(>|z|)": P_FORMAT}


class Adjustment(NamedTuple):
    method: str
    families: Sequence[IntArray]
    """The rows that are tested together."""

    def describe(self) -> str:
        limits = " (bonferroni for the intervals)" if self.method in ("holm", "fdr") else ""
        return f"{self.method}{limits}, within each family of up to {max(map(len, self.families))} contrasts"


UNADJUSTED = Adjustment("none", ())


def wald_tests(
    wald: Wald, values: FloatArray, prob: float, adjustment: Adjustment = UNADJUSTED
) -> tuple[FloatArray, dict[str, FloatArray]]:
    """2 x quantities of limits; and the columns of each quantity's two-sided test against zero."""
    errors, freedom = wald.errors(values), wald.freedom(values)
    ratios = values[0] / np.where(errors > 0, errors, np.nan)
    p, critical = 2 * special.stdtr(freedom, -abs(ratios)), t_quantile(freedom, (1 + prob) / 2)
    for family in adjustment.families if adjustment.method != "none" else ():
        rows, count = family[np.isfinite(ratios[family])], len(family)
        if count == 1 or not len(rows):
            continue
        if adjustment.method in ("tukey", "mvt"):
            is_tukey = adjustment.method == "tukey"
            log_tail = _range_tail(count) if is_tukey else _maximum_tail(wald.derivatives(values[:, rows]))
            tail = _studentised(log_tail, freedom[rows])
            p[rows], critical[rows] = tail(abs(ratios[rows])), _critical(tail, 1 - prob, len(rows))
        else:
            alpha = 1 - prob ** (1 / count) if adjustment.method == "sidak" else (1 - prob) / count
            p[rows] = _by_rule(adjustment.method, p[rows], count)
            critical[rows] = t_quantile(freedom[rows], 1 - alpha / 2)
    limits = values[0] + np.outer([-1, 1], critical * errors)
    if wald.shifts is None:
        return limits, {"z value": ratios, "Pr(>|z|)": p}
    return limits, {"df": freedom, "t value": ratios, "Pr(>|t|)": p}


def _by_rule(method: str, p: FloatArray, count: int) -> FloatArray:
    if method == "sidak":
        return -np.expm1(count * special.log1p(-p))
    order, ranks = np.argsort(p), np.arange(len(p))
    adjusted = {
        "bonferroni": count * p[order],
        "holm": np.maximum.accumulate((count - ranks) * p[order]),
        "fdr": np.minimum.accumulate((count / (ranks + 1) * p[order])[::-1])[::-1],
    }[method]
    return np.minimum(1, adjusted[np.argsort(order)])


_BOUNDS = np.linspace(0, 15, 601)
"""Where the log of P(the largest |z| of a family exceeds the bound) is tabulated."""
_DIRECTIONS = 2**14


@cache
def _range_tail(n_pairs: int) -> FloatArray:
    """For all pairs of k means, P(range > w) = k int phi(z) (Phi(z)^(k-1) - (Phi(z) - Phi(z - w))^(k-1)) dz.

    SciPy's studentized_range takes a fifth of a second for one critical value.
    """
    k, ranges = (1 + np.sqrt(1 + 8 * n_pairs)) / 2, np.sqrt(2) * _BOUNDS[:, None]
    offsets, width = np.linspace(-8, 8, 81, retstep=True)
    z = ranges / 2 + offsets
    below = special.ndtr(z)
    beyond = -np.expm1(special.xlog1py(k - 1, -special.ndtr(z - ranges) / below))
    density = k * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) * below ** (k - 1)
    return np.log(width * (density * beyond).sum(axis=1))


def _maximum_tail(derivatives: FloatArray) -> FloatArray:
    """z = R A u, with u a uniform direction and R^2 chi-squared. Only u is simulated."""
    axes, sizes, _ = np.linalg.svd((derivatives / np.linalg.norm(derivatives, axis=0)).T, full_matrices=False)
    loadings = (axes * sizes)[:, sizes > 1e-6]
    rank = loadings.shape[1]
    directions = np.random.default_rng(0).standard_normal((_DIRECTIONS, rank))
    largest = np.max([abs(directions @ row) for row in loadings], axis=0) / np.linalg.norm(directions, axis=1)
    bins = np.digitize(largest, np.linspace(0, 1, 65))
    counts = np.bincount(bins)
    centres = np.bincount(bins, largest)[counts > 0] / counts[counts > 0]
    tail = special.chdtrc(rank, (_BOUNDS[:, None] / centres) ** 2) @ counts[counts > 0] / _DIRECTIONS
    # A family's tail is at least one test's, which rare directions would understate.
    return np.log(np.maximum(tail, 2 * special.ndtr(-_BOUNDS)))


def _studentised(log_tail: FloatArray, freedom: FloatArray) -> Callable[[FloatArray], FloatArray]:
    """The tail for t in place of z: averaged over s = sqrt(chi-squared / df), at even normal scores."""
    scores = np.zeros(1) if np.isinf(freedom).all() else np.linspace(-12, 6, 73)
    weights = np.exp(-(scores**2) / 2)
    half = np.minimum(freedom, 1e8)[:, None] / 2
    scales = np.sqrt(special.gammaincinv(half, special.ndtr(scores)) / half)
    return lambda t: np.minimum(
        1, np.exp(np.interp(t[:, None] * scales, _BOUNDS, log_tail)) @ weights / weights.sum()
    )


def _critical(tail: Callable[[FloatArray], FloatArray], alpha: float, count: int) -> FloatArray:
    """By bisection on the log scale."""
    logs = np.full(count, 2.0)
    for step in 8 * 0.5 ** np.arange(28):
        logs += np.where(tail(np.exp(logs)) > alpha, step, -step)
    return np.exp(logs)
