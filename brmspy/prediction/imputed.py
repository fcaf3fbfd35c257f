"""The table of the true values that a fit found behind `mi()` and `me()`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from brmspy.errors import BrmspyError, did_you_mean, listing
from brmspy.model.latent import true_values
from brmspy.posterior import Posterior
from brmspy.posterior.options import check_flags


def imputed_table(
    posterior: Posterior, name: str | None, probs: Sequence[float], robust: bool
) -> pd.DataFrame:
    check_flags(robust=robust)
    design, tables = posterior.model.design, []
    if not design.latent:
        raise BrmspyError('The model imputes nothing. To keep rows with gaps, write "y | mi() ~ ...".')
    for each in (
        each for each in design.latent if each.source is None and name in (None, each.label, each.name)
    ):
        rows = np.flatnonzero(each.is_unknown)
        values = true_values(each, posterior.draws.values, rows) * np.ones((posterior.n_draws, 1))
        tables.append(posterior.uncertainty.table(values, design.data.index[rows], probs, robust))
        tables[-1].insert(0, "variable", each.label)
    if not tables:
        labels = [each.label for each in design.latent]
        raise BrmspyError(
            f"The model imputes {listing(labels)}, not {name!r}.{did_you_mean(str(name), labels)}"
        )
    return pd.concat([each for each in tables if len(each)] or tables)
