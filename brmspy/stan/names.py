"""The Stan names of a model's parts. They come from positions, so no label enters a program."""

from brmspy.model.records import Model
from brmspy.stan.likelihood import predictor_variable, response_suffix

SHAPE_NAMES = {"student": "df", "lognormal": "sdlog"}


def predictor_tag(model: Model, position: int) -> str:
    return predictor_variable(model, position).removeprefix("eta_")


def smooth_names(model: Model, position: int) -> list[str]:
    count = len(model.predictors[position].design.smooths)
    return [f"smooth{i + 1}_{predictor_tag(model, position)}" for i in range(count)]


def monotonic_names(model: Model, position: int) -> list[str]:
    count = len(model.predictors[position].design.monotonics)
    return [f"mo{i + 1}_{predictor_tag(model, position)}" for i in range(count)]


def scalar_names(model: Model) -> dict[tuple[int, str], str]:
    """By response and parameter. One that responses share is named after the first."""
    first: dict[str, str] = {}
    return {
        (position, dpar): first.setdefault(parameter.name, dpar + response_suffix(model, position))
        for position, response in enumerate(model.responses)
        for dpar, parameter in response.scalars.items()
    }


def threshold_name(model: Model, position: int) -> str:
    return f"thresholds{response_suffix(model, position)}"


def all_smooth_names(model: Model) -> list[str]:
    return [name for position in range(len(model.predictors)) for name in smooth_names(model, position)]


def simplex_names(model: Model) -> list[str]:
    return [f"simo_{name}" for at in range(len(model.predictors)) for name in monotonic_names(model, at)]
