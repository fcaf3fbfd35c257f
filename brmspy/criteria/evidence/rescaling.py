"""The same model under wider or narrower priors on the parameters that a Bayes factor tests."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from brmspy.errors import BrmspyError, did_you_mean
from brmspy.model import Model, Parameter, improper_parameters
from brmspy.priors import Density

_SCALE_POSITION = {"normal": 1, "cauchy": 1, "logistic": 1, "double_exponential": 1, "student_t": 2}


def free_parameters(model: Model) -> dict[str, Parameter]:
    """The coefficients and SDs that are not constant."""
    return {each.name: each for each in _parameters(model) if not each.prior.is_constant}


def tested_parameters(first: Model, second: Model, chosen: Sequence[str] | None = None) -> list[str]:
    """By default, what only one of the models estimates."""
    own, other = free_parameters(first), free_parameters(second)
    known = list(own | other)
    for name in chosen or ():
        if name not in known:
            raise BrmspyError(
                f"Neither model has a coefficient or SD {name!r}.{did_you_mean(str(name), known)}"
            )
    return list(chosen or [name for name in known if (name in own) != (name in other)])


def rescaled(model: Model, names: Collection[str], scale: float) -> Model:
    """Each named prior keeps its distribution, location and bounds. A flat one becomes normal around zero."""
    flat = improper_parameters(model)

    def change(parameters: tuple[Parameter, ...]) -> tuple[Parameter, ...]:
        return tuple(
            replace(each, prior=_with_scale(each, scale, each.name in flat))
            if each.name in names and not each.prior.is_constant
            else each
            for each in parameters
        )

    predictors = tuple(
        replace(
            each,
            coefficients=change(each.coefficients),
            term_parameters=tuple(map(change, each.term_parameters)),
        )
        for each in model.predictors
    )
    return replace(
        model, predictors=predictors, blocks=tuple(replace(b, sds=change(b.sds)) for b in model.blocks)
    )


def prior_text(model: Model, names: Collection[str]) -> list[str]:
    priors = (each.prior for name, each in free_parameters(model).items() if name in names)
    return [f"{prior.name}({', '.join(f'{value:g}' for value in prior.args)})" for prior in priors]


def _parameters(model: Model) -> Iterator[Parameter]:
    for predictor in model.predictors:
        yield from predictor.coefficients
        yield from (
            each for own in predictor.term_parameters for each in own if each.prior.name != "dirichlet"
        )
    for block in model.blocks:
        yield from block.sds


def _with_scale(parameter: Parameter, scale: float, is_flat: bool) -> Density:
    prior = parameter.prior
    if is_flat and prior.name == "flat":
        return replace(prior, name="normal", args=(0.0, scale))
    if prior.name == "exponential":
        return replace(prior, args=(1 / scale,))
    if prior.name not in _SCALE_POSITION:
        raise BrmspyError(
            f"The prior of {parameter.name} has no scale to vary. Give it one of "
            f"{', '.join(_SCALE_POSITION)} or exponential, or choose others with parameters=."
        )
    return replace(prior, args=(*prior.args[: _SCALE_POSITION[prior.name]], scale))
