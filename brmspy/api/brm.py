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
from brmspy.api.custom import with_stanvars
from brmspy.api.fit import Fit, obtain_fit
from brmspy.api.formulas import stated_formula
from brmspy.backends.settings import FitSettings, Init, Parameterization
from brmspy.docstrings import documented
from brmspy.errors import BrmspyError, warn
from brmspy.formula import Functions
from brmspy.model import Model, build_model, specify
from brmspy.priors import PriorFrame
from brmspy.storage import FileName


@documented()
def brm(
    formula: Any,
    data: pd.DataFrame,
    family: Any = None,
    prior: Any = None,
    *,
    contrasts: Mapping[str, Any] | None = None,
    functions: Functions | None = None,
    sample_prior: str | bool = "no",
    stanvars: Any = None,
    data2: Mapping[str, Any] | None = None,
    knots: Mapping[str, Any] | None = None,
    chains: int = 4,
    iter: int | None = None,
    warmup: int | None = None,
    thin: int = 1,
    until: Mapping[str, int] | None = None,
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
        sample_prior: `"yes"` adds draws from the priors; `"only"` ignores the likelihood.
        stanvars: Stan functions and data for a `custom_family`, from `stanvar`.
        chains: The number of Markov chains.
        iter: Iterations a chain, warm-up included. By default a chain keeps 1,000 draws.
        warmup: Half of `iter` if that is given; otherwise the library chooses.
        thin: Keep one draw in this many.
        until: With `{"ess": 1000}`, sample only until each parameter of the summary has that bulk ESS, and
            half that tail ESS. `iter` is then only a limit.
        cores: How many chains run at once. By default, as many as there are cores.
        seed: The same seed gives the same draws. If none is given, one is drawn and recorded.
        init: `"random"`, 0, or values for the Stan program's parameters: one dict, or one a chain.
        control: The sampler's `adapt_delta` and `max_treedepth`.
        parameterization: `"plain"` samples the textbook program in place of the fast one.
        backend: `"cmdstan"` or `"embedded"`. By default BRMSPY_BACKEND, else the embedded engine.
        file: Save the fit here, and reuse it for as long as nothing that affects it changes.
        progress: Show a progress bar in terminals and notebooks.

    Returns:
        A `Fit`, which prints as its summary. Any trouble in sampling comes as a warning.

    Examples:
        >>> bp.brm("Reaction ~ Days + (1 | Subject)", sleep, family="lognormal", seed=1)
    """
    refuse_unknown("brm", lacking, _ARGUMENTS)
    settings = FitSettings(
        chains=chains,
        iter=iter,
        warmup=warmup,
        thin=thin,
        until={} if until is None else until,
        cores=cores,
        seed=seed,
        init=init,
        control={} if control is None else control,
        parameterization=parameterization,
        backend=backend,
        progress=progress,
    )
    specification = specify(
        stated_formula(formula), family, prior, contrasts, functions, sample_prior, data2, knots
    )
    specification, source = with_stanvars(specification, stanvars), snapshot(data)
    return obtain_fit(build_model(specification, source), settings, file, source)


_ARGUMENTS = [name for name in signature(brm).parameters if name != "lacking"]
_MODEL_ARGUMENTS = ("contrasts", "functions", "sample_prior", "stanvars", "data2", "knots")
_takes_fit_or_model = documented(
    formula="A formula, as for `brm`. Or a fit, and then no data, family or prior.",
    options="Any other arguments of `brm`, such as `contrasts` and `parameterization`.",
)


@_takes_fit_or_model
def get_prior(
    formula: Any, data: pd.DataFrame | None = None, family: Any = None, prior: Any = None, **options: Any
) -> pd.DataFrame:
    """List every parameter that can take a prior, with its present one. Nothing is sampled.

    Returns:
        A table with a row for each class, group and coefficient. You can edit it and pass it as `prior=`.

    Examples:
        >>> bp.get_prior("Reaction ~ Days + (Days | Subject)", sleep)
    """
    return PriorFrame.of(model_of_call("get_prior", formula, data, family, prior, options).priors)


default_prior = get_prior


@_takes_fit_or_model
def stancode(
    formula: Any, data: pd.DataFrame | None = None, family: Any = None, prior: Any = None, **options: Any
) -> str:
    """Write a model's Stan program. Nothing is sampled.

    Returns:
        The program, as text. For a fit with no other argument, the one that ran; or that of the whole
        model, if its independent parts were sampled apart.

    Examples:
        >>> print(bp.stancode(fit, parameterization="plain"))
    """
    model = model_of_call("stancode", formula, data, family, prior, options)
    if isinstance(formula, Fit) and not options and formula.posterior.code:
        return formula.posterior.code
    return stan.translate(model, _parameterization(formula, options)).code


@_takes_fit_or_model
def standata(
    formula: Any, data: pd.DataFrame | None = None, family: Any = None, prior: Any = None, **options: Any
) -> dict[str, Any]:
    """Make the data for the program that `stancode` writes.

    Returns:
        A dict of numbers and arrays, by their names in the program.

    Examples:
        >>> bp.standata("Reaction ~ Days", sleep)
    """
    model = model_of_call("standata", formula, data, family, prior, options)
    program = stan.translate(model, _parameterization(formula, options))
    if isinstance(formula, Fit) and not options and formula.posterior.code not in ("", program.code):
        warn(
            "Another release of brmspy made this fit, with another Stan program. These data are for the "
            f"program of stancode(fit, parameterization={_parameterization(formula, options)!r})."
        )
    return deepcopy(dict(program.data))


def model_of_call(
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
    stanvars = chosen.pop("stanvars", None)
    specification = with_stanvars(specify(stated_formula(formula), family, prior, **chosen), stanvars)
    if data is None:
        raise BrmspyError(f"{caller}() needs the data as well as the formula: {caller}(formula, data).")
    return build_model(specification, data, check=caller != "get_prior")


def _parameterization(formula: Any, options: Mapping[str, Any]) -> Parameterization:
    settings = formula.posterior.settings if isinstance(formula, Fit) else FitSettings()
    chosen = options.get("parameterization", settings.parameterization)
    return FitSettings(parameterization=chosen).parameterization
