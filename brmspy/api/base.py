"""What every group of a fit's methods can rely on, and what a fit's successor inherits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, replace
from inspect import getfullargspec, signature
from typing import Any

import pandas as pd

from brmspy.api.arguments import refuse_extras
from brmspy.backends.settings import FitSettings
from brmspy.design import as_frame
from brmspy.design.columns import has_index
from brmspy.errors import BrmspyError
from brmspy.posterior import Posterior

_MEANS = 'the result of emmeans() or emtrends(), as in {}(emmeans(fit, "condition"))'
_TAKES = {
    "pairs": _MEANS.format("pairs") + ", or a fit from brm()",
    "contrast": _MEANS.format("contrast"),
}


class FitBase:
    posterior: Posterior
    cache: dict[str, Any]
    """Criteria already computed, by a text key. They are saved with the fit."""
    _source: Any

    @property
    def estimated(self) -> Posterior:
        """The parameters with their uncertainty, in the form that a likelihood fit also gives."""
        return self.posterior

    def _remember(self, key: str, result: Any) -> None:
        """Cache a criterion, here and in the fit's `file=` if it has one."""
        self.cache[key] = result


def forward(fit: Any, method: str, /, *args: Any, **options: Any) -> Any:
    """Call a result's method for the top-level function of the same name."""
    # A DataFrame passed by mistake may have a method, or a column, of that name.
    is_ours = any(base.__module__.startswith("brmspy.") for base in type(fit).__mro__)
    if not (is_ours and callable(getattr(fit, method, None))):
        needed = _TAKES.get(method, "a fit from brm()")
        raise BrmspyError(f"{method}() does not apply to a {type(fit).__name__}. Pass it {needed}.")
    function = getattr(fit, method)
    if not getfullargspec(function).varkw:
        refuse_extras(function, options.keys() - signature(function).parameters.keys())
    return function(*args, **options)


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
