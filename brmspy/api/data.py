"""Rows of the user's data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from brmspy.design import as_frame
from brmspy.design.table import read_columns
from brmspy.errors import BrmspyError
from brmspy.posterior.options import listed


def drop_na(data: Any, columns: str | Sequence[str]) -> pd.DataFrame:
    """The rows that a model of these columns would keep. Unlike for pandas's `dropna`, blank text is missing.

    Args:
        data: As for `brm`.
        columns: The names of the columns that must have a value.
    """
    names = listed(columns)
    if not names or not all(isinstance(name, str) for name in names):
        raise BrmspyError(f'columns must name columns, as in drop_na(data, ["x", "z"]), not {columns!r:.80}.')
    frame = as_frame(data)
    gaps = [missing for _, missing in read_columns(frame, names, {}).values()]
    return frame.loc[~np.logical_or.reduce(gaps)]
