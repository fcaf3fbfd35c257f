"""A mixture's component that has shrunk onto tied values, where the likelihood has no upper limit."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from brmspy.arrays import BoolArray, FloatArray
from brmspy.errors import BrmspyError
from brmspy.families import DparValues
from brmspy.families.censoring import censored_rows
from brmspy.families.evaluate import quietly
from brmspy.families.mixtures import Mixture, log_total
from brmspy.model.mixtures import mixtures_of
from brmspy.model.model import Model, Response

SPIKE = 4.0
"""A density times the gap to the nearest other value. A normal has this when its SD is a tenth of the gap."""
MOSTLY = 0.9
NEIGHBOURS, CHANCE = 10, 1e-4


class CollapseError(BrmspyError):
    def __init__(self, place: str) -> None:
        super().__init__(place)
        self.place = place

    def __str__(self) -> str:
        return (
            f"A component of the mixture collapses onto {self.place}, where the likelihood is infinite. "
            "That is no mode, and with it discarded none is left. If those values are a limit, such as a "
            "time-out, mark them with cens(). Otherwise use fewer components, or give each one's spread a "
            'lower bound, as in set_prior("normal(0, 1)", class_="sigma1", lb=0.1).'
        )


class Ties:
    """Those of one mixture's response."""

    def __init__(self, model: Model, position: int) -> None:
        self.position, self._response = position, model.responses[position]
        observations, masses = self._response.observations, self._response.family.distribution.point_masses
        self._weights = np.ones(model.n_rows) if observations.weights is None else observations.weights
        # Censored rows and the ends of a hurdle have probabilities, which stay below one.
        is_sharp = ~censored_rows(observations) & ~np.isin(observations.y, masses)
        self._values, self._of_row = np.unique(observations.y, return_inverse=True)
        self._counts = np.bincount(self._of_row, self._weights * is_sharp)
        gaps = np.diff(self._values, prepend=-np.inf, append=np.inf)
        self._gaps = np.where(is_sharp, np.minimum(gaps[:-1], gaps[1:])[self._of_row], 0)

    @classmethod
    def of(cls, model: Model) -> list[Ties]:
        """For each mixture of densities that has any."""
        if model.sample_prior == "only":
            return []
        found = [cls(model, position) for position, _, family in mixtures_of(model) if not family.is_discrete]
        return [each for each in found if each._counts.max() >= 2]

    def heaps(self) -> list[str]:
        """Values with far more ties than rounding explains. A component may collapse onto any of them."""
        family, counts = self._response.family, self._counts
        assert isinstance(family, Mixture)
        around = sliding_window_view(np.pad(counts, NEIGHBOURS // 2, constant_values=np.nan), NEIGHBOURS + 1)
        others = np.maximum(np.isfinite(around).sum(axis=1) - 1, 1)
        expected = np.maximum((np.nansum(around, axis=1) - counts) / others, 1)
        is_heap = special.gammainc(counts, expected) * len(counts) < CHANCE  # A Poisson's upper tail.
        rows = np.unique(self._of_row, return_index=True)[1][is_heap & (counts >= 2)]
        return [self._describe(row) for row in rows] if _can_shrink(self._response, family).any() else []

    @quietly
    def collapsed(self, values: DparValues) -> list[str]:
        """For each draw of the values, the ties that a component has collapsed onto, in words; or nothing."""
        family, observations = self._response.family, self._response.observations
        assert isinstance(family, Mixture)
        densities, joint = family.log_densities(observations, values), family.log_joint(observations, values)
        held: FloatArray = np.exp(joint - log_total(joint)) * self._weights
        on_spikes = held * (densities + np.log(self._gaps) > np.log(SPIKE))
        on_ties = on_spikes * (self._counts[self._of_row] >= 2)
        has_collapsed = (on_ties.sum(axis=-1) > 1.5) & (on_spikes.sum(axis=-1) > MOSTLY * held.sum(axis=-1))
        has_collapsed &= _can_shrink(self._response, family)[:, None]
        worst = (on_ties * has_collapsed[..., None]).sum(axis=0).argmax(axis=-1)
        return [
            self._describe(row) if any(found) else ""
            for row, found in zip(worst, has_collapsed.T, strict=True)
        ]

    def _describe(self, row: int) -> str:
        at = self._of_row[row]
        return f"the {self._counts[at]:g} tied values {self._response.label} = {self._values[at]:.6g}"


def _can_shrink(response: Response, family: Mixture) -> BoolArray:
    """By component. One whose spread the user has fixed or bounded is as narrow as was meant."""
    is_limited = np.zeros(len(family.components), dtype=bool)
    for dpar in family.dpars:
        if dpar.name in family.places and dpar.name in response.scalars:
            k, name = family.places[dpar.name]
            prior = response.scalars[dpar.name].prior
            is_limited[k] |= (
                prior.lower > 0 if name == "sigma" else name in ("shape", "phi") and prior.upper < np.inf
            )
    return ~is_limited
