"""What a fit says of a posterior with several modes, and of priors that the data contradict."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.model import Model, Quantity
from brmspy.model.mixtures import ordered_predictors
from brmspy.posterior.convergence import Convergence, convergence

NOTABLE_SHARE = 0.01
_PARAMETERS_SHOWN = 3
_APART = 1.5
"""The gap between modes, over the sum of their SDs, from which a parameter tells them apart."""
_FEWEST_DRAWS, _PARTS = 100, 4


@dataclass(frozen=True, eq=False)
class Modes:
    shares: FloatArray
    """Of the posterior's mass, the largest first; NaN where the modes could not be weighed."""
    errors: FloatArray
    """The shares' Monte Carlo standard errors."""
    of_draw: IntArray

    @classmethod
    def weighed(cls, shares: FloatArray, log_errors: FloatArray, of_draw: IntArray) -> Modes:
        slopes = np.diag(shares) - np.outer(shares, shares)  # Of each share in each log mass.
        return cls(shares, np.sqrt(np.square(slopes) @ np.square(log_errors)), of_draw)

    @classmethod
    def unweighed(cls, count: int) -> Modes:
        return cls(np.full(count, np.nan), np.full(count, np.nan), np.zeros(0, dtype=np.int64))

    @property
    def are_weighed(self) -> bool:
        return bool(np.isfinite(self.shares).all())

    @property
    def matter(self) -> bool:
        return bool(self.shares[1:].sum() >= NOTABLE_SHARE)

    def convergence(self, series: FloatArray) -> Convergence:
        """Of series x chains x draws. Shuffled draws would hide poor mixing in a mode, or a vague share."""
        rhat, *sizes = convergence(series)
        flat = series.reshape(len(series), -1)
        for mode, (share, error) in enumerate(zip(self.shares, self.errors, strict=True)):
            own = np.flatnonzero(self.of_draw == mode)
            if len(own) >= _FEWEST_DRAWS:
                parts = flat[:, own[: len(own) // _PARTS * _PARTS]].reshape(len(series), _PARTS, -1)
                own_rhat, *own_sizes = convergence(parts)
                rhat = np.maximum(rhat, 1 + share * (own_rhat - 1))
                sizes = list(np.minimum(sizes, np.divide(own_sizes, share)))
            if error > 1e-6:  # As many independent draws as would give the share this error.
                sizes = list(np.minimum(sizes, share * (1 - share) / error**2))
        return Convergence(rhat, *sizes)


def mode_notes(
    modes: Modes | None, conflicts: Mapping[str, float], has_own_priors: bool, printed: Sequence[Quantity]
) -> Iterator[str]:
    is_mixed = modes is not None and modes.matter
    if modes is not None and is_mixed:
        yield _several_modes(modes, printed)
    if conflicts and (is_mixed or has_own_priors):  # A default prior has heavy tails, and gives way.
        estimates = ", ".join(
            f"{name} near {value:.3g}" for name, value in islice(conflicts.items(), _PARAMETERS_SHOWN)
        )
        yield (
            f"The priors conflict with the data, which on their own put {estimates}, where the priors give "
            "very little probability. Other parameters, such as SDs, may be taking up the difference."
        )


def mixture_notes(model: Model, modes: Modes | None, places: Sequence[str]) -> Iterator[str]:
    """`places` are the tied values onto which a component collapsed."""
    if modes is not None and modes.matter and ordered_predictors(model):
        yield (
            "If those modes only swap the mixture's components, their intercepts are too close to tell them "
            'apart. With mixture(..., order="none"), a spread or a slope does so.'
        )
    if places:
        yield (
            f"A component of the mixture can collapse onto {' or '.join(places[:_PARAMETERS_SHOWN])}, where "
            "the likelihood is infinite. That is no mode, so it was discarded. If those values are a limit, "
            "such as a time-out, mark them with cens()."
        )


def _several_modes(modes: Modes, printed: Sequence[Quantity]) -> str:
    shown = [mode for mode, share in enumerate(modes.shares) if share >= NOTABLE_SHARE / len(modes.shares)]
    drawn = [mode for mode in shown if np.any(modes.of_draw == mode)]
    values = np.array([each.values for each in printed])
    means = np.array([values[:, modes.of_draw == mode].mean(axis=1) for mode in drawn])
    spreads = sum(values[:, modes.of_draw == mode].std(axis=1) for mode in drawn)
    distances = np.ptp(means, axis=0) / (spreads + 1e-12 * np.abs(means).max(axis=0) + 1e-300)
    telling = np.flatnonzero(distances >= min(distances.max(), _APART))[:_PARAMETERS_SHOWN]
    places = {
        mode: " at " + ", ".join(f"{printed[k].name} = {row[k]:.3g}" for k in telling)
        for mode, row in zip(drawn, means, strict=True)
    }
    parts = [f"{_percent(modes.shares[mode])} of its mass{places.get(mode, '')}" for mode in shown]
    return (
        f"The posterior has {len(shown)} separate modes, with {'; and '.join(parts)}. The draws hold each in "
        "that proportion, so a mean or an interval may span values that are improbable under every mode."
    )


def _percent(share: float) -> str:
    return f"{share:.0%}" if NOTABLE_SHARE <= share <= 1 - NOTABLE_SHARE else f"{share:.1%}"
