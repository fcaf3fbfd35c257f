"""How much a posterior depends on its priors, by power-scaling (Kallioinen et al. 2024).

The prior, or the likelihood, is raised to a power near 1 by reweighting the draws. A sensitivity is the
cumulative Jensen-Shannon distance that this moves a parameter's posterior, per doubling of the power.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd

from brmspy.arrays import FloatArray
from brmspy.criteria.pointwise import Pointwise
from brmspy.criteria.scored import require_data
from brmspy.display import Block, Displayable, Paragraph, Table, joined
from brmspy.errors import BrmspyError
from brmspy.model import declarations, quantities
from brmspy.model.draws import log_prior
from brmspy.parameters.declarations import Scalars
from brmspy.parameters.naming import CENTRED, LPRIOR
from brmspy.posterior import Posterior
from brmspy.posterior.extractors import draws_table
from brmspy.posterior.options import Names, select
from brmspy.storage import Saveable, storable

POWERS = (1 / 1.01, 1.01)
CONFLICT, STRONG, ROBUST = "prior and data conflict", "prior outweighs data", "-"
_MEANINGS = {
    CONFLICT: "The priors and the data pull in different directions on {}. Check that the priors are on the "
    "scale of the data, and report the result under wider ones too.",
    STRONG: "The priors say more than the data about {}. Justify them, or try others too.",
}


@storable("prior_sensitivity")
@dataclass(frozen=True, eq=False, repr=False)
class PriorSensitivity(Displayable, Saveable):
    """The result of `prior_sensitivity`."""

    table: pd.DataFrame
    """Each parameter's sensitivity to the `prior` and to the `likelihood`, and its `diagnosis`."""
    threshold: float
    draws: FloatArray
    """Chains x draws x the table's rows."""
    log_prior: FloatArray
    log_likelihood: FloatArray

    @property
    def verdict(self) -> str:
        """What the table says, in plain words."""
        if not np.ptp(self.log_prior):
            return "These priors are flat, so scaling them changes nothing."
        found = {key: self.table.index[self.table["diagnosis"] == key] for key in _MEANINGS}
        sentences = [_MEANINGS[key].format(joined(names)) for key, names in found.items() if len(names)]
        return " ".join(sentences) or "No estimate depends much on the strength of the priors."

    def blocks(self) -> Sequence[Block]:
        legend = (
            "Each number says how far a posterior moves when the prior, or the likelihood, is made a little "
            f"stronger or weaker. From {self.threshold:g} up, it counts as sensitive."
        )
        table = Table(self.table, "Sensitivity by power-scaling", float_format=".3f")
        return [Paragraph(self.verdict), table, Paragraph(legend)]


def power_scale(
    posterior: Posterior, variable: Names, regex: bool, priors: Names, threshold: float
) -> PriorSensitivity:
    from arviz_stats.base import array_stats

    require_data(posterior.model)
    if not (isinstance(threshold, Real) and 0 < threshold < 1):
        raise BrmspyError(f"threshold must lie between 0 and 1, such as 0.05, not {threshold!r}.")
    if variable is None:
        found = quantities(posterior.model, posterior.draws, effects=False)
        variable = [each.name for each in found if each.kind not in (CENTRED, LPRIOR) and np.ptp(each.values)]
    draws = draws_table(posterior, variable, regex).drop(columns=[".chain", ".iteration", ".draw"])
    series = draws.to_numpy().T[:, None]
    parts = {
        "prior": _log_prior(posterior, priors),
        "likelihood": Pointwise(posterior).total(posterior.draws),
    }
    table = pd.DataFrame(0.0, draws.columns, list(parts))
    varies = np.ptp(series, axis=2)[:, 0] > 0
    for name, values in parts.items():
        if np.ptp(values) and varies.any():
            weights = (np.exp((power - 1) * (values - values.mean())) for power in POWERS)
            lower, upper = (np.broadcast_to(each, series[varies].shape) for each in weights)
            table.loc[varies, name] = array_stats.power_scale_sense(series[varies], lower, upper, *POWERS)
    is_high = table >= threshold
    table["diagnosis"] = np.where(is_high["prior"], np.where(is_high["likelihood"], CONFLICT, STRONG), ROBUST)
    return PriorSensitivity(table, threshold, *map(posterior.by_chain, (draws.to_numpy(), *parts.values())))


def _log_prior(posterior: Posterior, chosen: Names) -> FloatArray:
    """Of all the priors but the group effects' own distribution, or of the named parameters."""
    if chosen is None:
        return log_prior(posterior.model, posterior.draws.values)
    known = {}
    for each in (each for each in declarations(posterior.model) if isinstance(each, Scalars)):
        for (_, parameter), values in zip(each.stated(), each.centred(posterior.draws.values).T, strict=True):
            if not parameter.prior.is_shrunk:
                known[parameter.name] = parameter.prior.log_density(values)
    return np.sum([*select(known, chosen, "prior of a single parameter").values()], axis=0)
