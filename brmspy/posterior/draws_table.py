"""Every draw of every parameter, as brms's `as_draws_df` lays them out."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError, did_you_mean
from brmspy.model import named_draws
from brmspy.posterior.options import check_flags, listed
from brmspy.posterior.record import Posterior


def draws_columns(posterior: Posterior) -> dict[str, FloatArray]:
    """Views of the draws, by brms's names."""
    columns = named_draws(posterior.model, posterior.draws)
    log_densities = {"lprior": columns.pop("lprior"), "lp__": posterior.statistics["lp__"].ravel()}
    return {**columns, **(posterior.prior_draws or {}), **log_densities}


def draws_table(
    posterior: Posterior, variable: str | Collection[str] | None = None, regex: bool = False
) -> pd.DataFrame:
    columns = draws_columns(posterior)
    check_flags(regex=regex)
    if variable is not None:
        columns = select_columns(columns, variable, regex)
    values = np.array(list(columns.values())).reshape(len(columns), posterior.n_draws)
    chain, iteration = np.indices(posterior.statistics["lp__"].shape).reshape(2, -1) + 1
    places = pd.DataFrame({".chain": chain, ".iteration": iteration, ".draw": np.arange(len(chain)) + 1})
    return pd.concat([pd.DataFrame(values.T, columns=list(columns), copy=False), places], axis=1)


def select_columns(
    columns: Mapping[str, FloatArray], variable: str | Collection[str], regex: bool = False
) -> dict[str, FloatArray]:
    """A name without its brackets, such as `r_subj`, selects all of its elements."""
    chosen: dict[str, FloatArray] = {}
    for wanted in map(str, listed(variable)):
        try:
            pattern = re.compile(wanted if regex else rf"\A{re.escape(wanted)}(\[|\Z)")
        except re.error as error:
            raise BrmspyError(f"{wanted!r} is not a valid regular expression: {error}.") from None
        matches = {name: values for name, values in columns.items() if pattern.search(name)}
        if not matches:
            hint = did_you_mean(wanted, columns) or " fit.variables() lists them."
            raise BrmspyError(f"No parameter matches {wanted!r}.{hint}")
        chosen |= matches
    return chosen
