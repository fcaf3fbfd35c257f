"""What every group of a fit's methods can rely on."""

from __future__ import annotations

from inspect import getfullargspec, signature
from typing import Any

from brmspy.api.arguments import refuse_extras
from brmspy.errors import BrmspyError
from brmspy.posterior import Posterior

_MEANS = 'the result of emmeans() or emtrends(), as in {}(emmeans(fit, "condition"))'
_TAKES = {
    "pairs": _MEANS.format("pairs") + ". To plot draws against each other, use fit.as_draws_df()",
    "contrast": _MEANS.format("contrast"),
}


class FitBase:
    posterior: Posterior
    cache: dict[str, Any]
    """Criteria already computed, by a text key. They are saved with the fit."""
    _source: Any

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
