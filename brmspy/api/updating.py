"""What a fit's successor inherits: the settings, and the user's data as they were."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import pandas as pd

from brmspy.backends.settings import FitSettings
from brmspy.design import as_frame
from brmspy.design.columns import has_index

SETTINGS = tuple(field.name for field in fields(FitSettings))
# From pandas 3, a shallow copy shares its memory only until either frame is edited.
_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


def updated_settings(old: FitSettings, changes: Mapping[str, Any], same_model: bool) -> FitSettings:
    merged = dict(changes)
    if "iter" in changes:
        # As in brms: the old warm-up might leave the new length no draws.
        merged.setdefault("warmup", None)
    if isinstance(changes.get("control"), Mapping):
        merged["control"] = {**old.control, **changes["control"]}
    is_one_a_chain = isinstance(old.init, list)
    if is_one_a_chain and changes.get("chains", old.chains) != old.chains:
        merged.setdefault("init", None)
    if (is_one_a_chain or isinstance(old.init, Mapping)) and not same_model:
        merged.setdefault("init", None)
    return replace(old, **merged)


def snapshot(data: Any) -> Any:
    """The data as they are now, whatever the user does to them later, and where possible with no copy."""
    if isinstance(data, pd.DataFrame | Mapping):
        frame = as_frame(data).copy(deep=not _COPIES_ON_WRITE)
        # A frame would pass for data whose rows the user labelled.
        return frame if has_index(data) else {name: column.array for name, column in frame.items()}
    return data.lazy().collect() if hasattr(data, "lazy") else data
