"""`brm`, and the views of a model that need no sampling."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from inspect import signature
from typing import Any

import pandas as pd

from brmspy import stan
from brmspy.api.arguments import refuse_unknown
from brmspy.api.base import snapshot
from brmspy.api.fit import Fit, obtain_fit
from brmspy.api.formulas import stated_formula
from brmspy.backends.settings import FitSettings, Init, Parameterization
from brmspy.errors import BrmspyError, warn
from brmspy.formula import Functions
from brmspy.model import Model, build_model, specify
from brmspy.priors import PriorFrame
from brmspy.storage import FileName


def brm(
    formula: Any,
    data: pd.DataFrame,
    family: Any = None,
    prior: Any = None,
    *,
    contrasts: Mapping[str, Any] | None = None,
    functions: Functions | None = None,
    sample_prior: str | bool = "no",
    chains: int = 4,
    iter: int | None = None,
    warmup: int | None = None,
    thin: int = 1,
    cores: int | None = None,
    seed: int | None = None,
    init: Init = None,
    control: Mapping[str, Any] | None = None,
    parameterization: Parameterization = "auto",
    backend: str | None = None,
    file: FileName | None = None,
    progress: bool = True,
    **lacking: Any,
) -> Fit:
    """Fit a Bayesian multilevel regression.

    Args:
        formula: Text such as `"y ~ x + (1 + x | subj)"`, or the result of `bf`.
        data: Rows with a missing value in a column that the formula uses are dropped, and counted.
        family: A name, or the result of `gaussian()`, `brmsfamily(...)` and the like. Gaussian by default.
        prior: The results of `set_prior`. Parameters without one get brms's default; `get_prior` lists them.
        contrasts: Each factor's coding, as in `{"condition": "sum"}`. Treatment coding by default.
        functions: Your own functions, by the names that the formula calls them.
        sample_prior: `"yes"` adds draws from the priors; `"only"` ignores the likelihood.
        chains: The number of Markov chains.
        iter: Iterations a chain, warm-up included. By default a chain keeps 1,000 draws.
        warmup: Half of `iter` if that is given; otherwise the library chooses.
        thin: Keep one draw in this many.
        cores: How many chains run at once. By default, as many as there are cores.
        seed: The same seed gives the same draws. If none is given, one is drawn and recorded.
        init: `"random"`, 0, or values for the Stan program's parameters: one dict, or one a chain.
        control: The sampler's `adapt_delta` and `max_treedepth`.
        parameterization: `"plain"` samples the textbook program in place of the fast one.
        backend: `"cmdstan"` or `"embedded"`. By default BRMSPY_BACKEND, else CmdStan where it is found.
        file: Save the fit here, and reuse it for as long as nothing that affects it changes.
        progress: Show a progress bar in terminals and notebooks.
    """
    refuse_unknown("brm", lacking, _ARGUMENTS)
    settings = FitSettings(
        chains=chains,
        iter=iter,
        warmup=warmup,
        thin=thin,
        cores=cores,
        seed=seed,
        init=init,
        control={} if control is None else control,
        parameterization=parameterization,
        backend=backend,
        progress=progress,
    )
    specification = specify(stated_formula(formula), family, prior, contrasts, functions, sample_prior)
    source = snapshot(data)
    return obtain_fit(build_model(specification, source), settings, file, source)


_ARGUMENTS = [name for name in signature(brm).parameters if name != "lacking"]
_MODEL_ARGUMENTS = ("contrasts", "functions", "sample_prior")


def get_prior(
    formula: Any, data: pd.DataFrame | None = None, family: Any = None, prior: Any = None, **options: Any
) -> pd.DataFrame:
    """Every parameter that can take a prior, with its present one. Takes a fit, or `brm`'s arguments."""
    return PriorFrame.of(_model("get_prior", formula, data, family, prior, options).priors)


default_prior = get_prior


def stancode(
    formula: Any, data: pd.DataFrame | None = None, family: Any = None, prior: Any = None, **options: Any
) -> str:
    """The Stan program. Takes a fit, or `brm`'s arguments."""
    model = _model("stancode", formula, data, family, prior, options)
    if isinstance(formula, Fit) and not options:
        return formula.posterior.code
    return stan.translate(model, _parameterization(formula, options)).code


def standata(
    formula: Any, data: pd.DataFrame | None = None, family: Any = None, prior: Any = None, **options: Any
) -> dict[str, Any]:
    """The data of the Stan program. Takes a fit, or `brm`'s arguments."""
    model = _model("standata", formula, data, family, prior, options)
    program = stan.translate(model, _parameterization(formula, options))
    if isinstance(formula, Fit) and not options and program.code != formula.posterior.code:
        warn(
            "Another release of brmspy made this fit, with another Stan program. These data are for the "
            f"program of stancode(fit, parameterization={_parameterization(formula, options)!r})."
        )
    return deepcopy(dict(program.data))


def _model(
    caller: str, formula: Any, data: Any, family: Any, prior: Any, options: Mapping[str, Any]
) -> Model:
    """The sampler's arguments are let through, so that renaming a call of `brm` inspects it."""
    refuse_unknown(caller, options, _ARGUMENTS)
    chosen = {name: options[name] for name in _MODEL_ARGUMENTS if name in options}
    if isinstance(formula, Fit):
        if chosen or any(argument is not None for argument in (data, family, prior)):
            raise BrmspyError(
                f"{caller}(fit) describes the model that was fitted. For another, call "
                f"{caller}(fit.formula, data, ...)."
            )
        return formula.posterior.model
    specification = specify(stated_formula(formula), family, prior, **chosen)
    if data is None:
        raise BrmspyError(f"{caller}() needs the data as well as the formula: {caller}(formula, data).")
    return build_model(specification, data, check=caller != "get_prior")


def _parameterization(formula: Any, options: Mapping[str, Any]) -> Parameterization:
    settings = formula.posterior.settings if isinstance(formula, Fit) else FitSettings()
    chosen = options.get("parameterization", settings.parameterization)
    return FitSettings(parameterization=chosen).parameterization
