"""What a criterion is called with: one fit or several, with or without names, and options."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from brmspy.api.arguments import refuse_unknown
from brmspy.api.base import FitBase
from brmspy.backends import FitSettings
from brmspy.backends.settings import CONTROLS
from brmspy.errors import BrmspyError
from brmspy.posterior.options import listed

REFIT_ADVICE = dict.fromkeys(
    ("chains", "iter", "warmup", "thin", "control", "cores", "backend", "progress", *CONTROLS),
    "Refits inherit the fit's sampler settings: change them with fit.update(...) first.",
)
_ADVICE = {
    **REFIT_ADVICE,
    "compare": "Leave it out: several fits are always compared, and .criteria holds each one's result.",
    "k": "Pass K=.",
    "k_threshold": "Leave it out: the threshold follows from the number of draws.",
    "log": "Leave it out: the result has both .bf and .log_bf.",
    "newdata": "To score new rows, use fit.log_lik(newdata).",
    "pointwise": "Leave it out: rows are always taken a few at a time, and .pointwise holds their scores.",
    "save_fits": "Leave it out: the result's .fitted() gives the held-out predictions.",
    "save_psis": "Leave it out: the result holds .pareto_k.",
}


def refuse_options(caller: str, given: Iterable[str], known: Collection[str]) -> None:
    refuse_unknown(caller, given, known, _ADVICE)


def checked_seed(seed: Any, default: int) -> int:
    checked = FitSettings(seed=seed).seed
    return default if checked is None else checked


def name_models(given: Sequence[Any], names: Sequence[str] | None = None) -> dict[str, Any]:
    """By the keys of a dict, by `names`, by the caller's variables as in R, or else by number."""
    if len(given) == 1 and isinstance(given[0], Mapping):
        given, names = list(given[0].values()), list(given[0]) if names is None else names
    elif len(given) == 1 and isinstance(given[0], list | tuple):
        given = given[0]
    if names is None:
        names = _variable_names(given) or [f"model{number}" for number in range(1, len(given) + 1)]
    texts = [str(name) for name in listed(names)]
    if not len(texts) == len(set(texts)) == len(given):
        raise BrmspyError(f"The {len(given)} models need {len(given)} different names, not {texts!r}.")
    return dict(zip(texts, given, strict=True))


def _variable_names(given: Sequence[Any]) -> list[str] | None:
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("brmspy."):
        frame = frame.f_back
    variables = [*frame.f_locals.items(), *frame.f_globals.items()] if frame else []
    by_identity = {id(value): name for name, value in reversed(variables) if name[:1].isalpha()}
    names = [by_identity[id(each)] for each in given if id(each) in by_identity]
    return names if len(set(names)) == len(given) else None


def require_fits(caller: str, models: Mapping[str, Any]) -> None:
    if not models:
        raise BrmspyError(f"{caller}() needs a fit from brm().")
    for each in models.values():
        if not isinstance(each, FitBase):
            raise BrmspyError(
                f"{caller}() does not apply to type {type(each).__name__}. Pass it fits from brm(), and "
                "give options by name. Fits from lmer() and glmer() are compared by anova()."
            )
