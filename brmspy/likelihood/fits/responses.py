"""Binomial and Poisson log-likelihoods and their derivatives in the linear predictor."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import gammaln, log_ndtr

from brmspy.arrays import FloatArray
from brmspy.families.special import log_choose, log_normal_density


@dataclass(frozen=True, eq=False)
class Terms:
    log_likelihood: float
    score: FloatArray
    curvature: FloatArray
    weights: FloatArray
    """The expected curvature. Under a canonical link it is the same object as `curvature`."""
    weight_slopes: FloatArray


class CountResponse(Protocol):
    @property
    def is_binary(self) -> bool:
        """Whether no row has more than one trial."""

    def terms(self, predictor: FloatArray) -> Terms: ...

    def rough_predictor(self) -> FloatArray:
        """Each row's own estimate of the linear predictor, kept finite."""

    def open_ends(self) -> FloatArray:
        """1 or -1 where a row's likelihood rises for ever that way, 0 where it peaks, NaN if it is flat."""


class Poisson:
    is_binary = False

    def __init__(self, counts: FloatArray, weights: FloatArray) -> None:
        self._counts, self._weights, self._weighted = counts, weights, weights * counts
        self._constant = -float(weights @ gammaln(counts + 1))

    def terms(self, predictor: FloatArray) -> Terms:
        mean = self._weights * np.exp(np.minimum(predictor, 100))
        total = self._constant + float(self._weighted @ predictor - mean.sum())
        return Terms(total, self._weighted - mean, mean, mean, mean)

    def rough_predictor(self) -> FloatArray:
        return np.log(self._counts + 0.5)

    def open_ends(self) -> FloatArray:
        return np.where(self._weights > 0, -1.0 * (self._counts == 0), np.nan)


class Binomial:
    def __init__(self, successes: FloatArray, trials: FloatArray, weights: FloatArray, link: str) -> None:
        self._successes, self._failures, self._link = (
            weights * successes,
            weights * (trials - successes),
            link,
        )
        self._trials, self._shares = weights * trials, (successes + 0.5) / (trials + 1)
        self._constant = float(weights @ log_choose(trials, successes))

    @property
    def is_binary(self) -> bool:
        return bool(self._trials.max() <= 1)

    def terms(self, predictor: FloatArray) -> Terms:
        if self._link == "logit":
            return self._logit_terms(predictor)
        log_event, log_other, log_density, bend = _TAILS[self._link](predictor)
        rise, fall = np.exp(log_density - log_event), np.exp(log_density - log_other)
        curvature = self._successes * rise * (rise - bend) + self._failures * fall * (fall + bend)
        weights = self._trials * rise * fall
        total = self._constant + float(self._successes @ log_event + self._failures @ log_other)
        score = self._successes * rise - self._failures * fall
        return Terms(total, score, np.maximum(curvature, 0), weights, weights * (2 * bend - rise + fall))

    def _logit_terms(self, predictor: FloatArray) -> Terms:
        odds = np.exp(-abs(predictor))
        larger = 1 / (1 + odds)
        smaller = odds * larger
        lean = np.copysign(larger - smaller, predictor)
        weights = self._trials * larger * smaller
        total = self._successes @ predictor - self._trials @ (np.maximum(predictor, 0) + np.log1p(odds))
        score = self._successes - self._trials * (1 + lean) / 2
        return Terms(self._constant + float(total), score, weights, weights, -weights * lean)

    def rough_predictor(self) -> FloatArray:
        logit = np.log(self._shares / (1 - self._shares))
        return {"logit": logit, "probit": logit / 1.7, "cloglog": np.log(-np.log1p(-self._shares))}[
            self._link
        ]

    def open_ends(self) -> FloatArray:
        return np.where(self._trials > 0, 1.0 * (self._failures == 0) - (self._successes == 0), np.nan)


Tails = tuple[FloatArray, FloatArray, FloatArray, FloatArray]
"""log F, log (1 - F), log F', and the slope of log F'."""


def _probit(predictor: FloatArray) -> Tails:
    bounded = np.clip(predictor, -1e3, 1e3)
    return log_ndtr(bounded), log_ndtr(-bounded), log_normal_density(bounded), -bounded


def _cloglog(predictor: FloatArray) -> Tails:
    bounded = np.clip(predictor, -500, 15)
    rate = np.exp(bounded)
    return np.log(-np.expm1(-rate)), -rate, bounded - rate, 1 - rate


_TAILS: dict[str, Callable[[FloatArray], Tails]] = {"probit": _probit, "cloglog": _cloglog}
BINOMIAL_LINKS = ("logit", *_TAILS)
