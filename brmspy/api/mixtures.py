"""The components of a mixture that rows belong to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from brmspy.api.base import FitBase
from brmspy.api.prediction import PREDICTION_OPTIONS, forecast_for
from brmspy.docstrings import documented
from brmspy.posterior.estimates import DEFAULT_PROBS, estimate_names, estimates
from brmspy.posterior.options import check_flags
from brmspy.prediction import collect
from brmspy.prediction.mixtures import group_memberships, mixture_of, row_memberships


@documented(*PREDICTION_OPTIONS, resp="Which response, if several are mixtures.")
class MixtureMethods(FitBase):
    def pp_mixture(
        self,
        newdata: Any = None,
        re_formula: Any = None,
        allow_new_levels: bool = False,
        *,
        log: bool = False,
        summary: bool = True,
        robust: bool = False,
        probs: Sequence[float] = DEFAULT_PROBS,
        **options: Any,
    ) -> Any:
        """Give the probability that each row came from each component of a mixture, given its response.

        With `mixture(..., gr=)`, it is the probability for each level, given its rows among these data.

        Args:
            newdata: Other rows, with their responses. By default the fitted ones.
            log: Give the probabilities' logarithms.

        Returns:
            A table with the `Estimate`, `Est.Error` and quantiles of each component's probability. With
            `summary=False`, an array of draws x rows x components.

        Examples:
            >>> two = bp.brm("Reaction ~ Days", sleep, bp.mixture("gaussian", nmix=2, gr="Subject"), seed=1)
            >>> two.pp_mixture()["P(K = 2 | Y)"]
        """
        check_flags(log=log, summary=summary, robust=robust)
        with forecast_for(
            self.pp_mixture, self, newdata, re_formula, allow_new_levels, options, needs_response=True
        ) as rows:
            if mixture_of(rows)[1].gr:
                values, index, labels = group_memberships(rows)
            else:
                output = row_memberships(rows)
                values, index, labels = collect(rows, output), rows.model.design.data.index, output.layers
        values = values if log else np.exp(values, out=values)
        if not summary:
            return values
        table = np.hstack([estimates(each, probs, robust) for each in np.moveaxis(values, -1, 0)])
        return pd.DataFrame(table, index, pd.MultiIndex.from_product([labels, estimate_names(probs)]))
