"""The things that can be predicted, each as a function of a chunk of rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import cast

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design.encoded import is_category_specific, specific_dpar
from brmspy.errors import BrmspyError, did_you_mean
from brmspy.families import Mixture
from brmspy.families.catalogue.categories import Categorical
from brmspy.families.catalogue.ordinal import Ordinal
from brmspy.families.censoring import censored_rows
from brmspy.families.evaluate import bind_parameters
from brmspy.model import Response
from brmspy.model.names import scalar_key
from brmspy.model.predictors import marginal
from brmspy.posterior.options import check_names
from brmspy.prediction.forecast import Chunk, Forecast


@dataclass(frozen=True, eq=False)
class Output:
    compute: Callable[[Chunk], FloatArray]
    """Draws x rows, and x `layers` if it has any."""
    layers: tuple[str, ...] = ()
    """Responses, categories or thresholds."""


def has_categories(response: Response) -> bool:
    return response.family.kind in ("ordinal", "categorical")


def has_labels(response: Response) -> bool:
    """Whether each row is one category, and not a count or a share of each."""
    return has_categories(response) and not response.family.distribution.columns


def censored_count(response: Response) -> int:
    return int(censored_rows(response.observations).sum())


def row_weights(response: Response) -> FloatArray:
    """How many observations each row stands for."""
    weights = response.observations.weights
    y = response.observations.y
    return (1.0 if weights is None else weights) * ~np.isnan(y).reshape(len(y), -1)[:, 0]


def probability_labels(response: Response) -> tuple[str, ...]:
    return tuple(f"P(Y = {category})" for category in response.observations.categories)


def categories_of_layers(response: Response, layers: Sequence[str]) -> Sequence[str] | None:
    """None unless each layer is of one category. Log odds leave out the reference."""
    own, categories = response.family.distribution, response.observations.categories
    if isinstance(own, Categorical) and len(layers) == len(categories) - 1:
        return list(own.predicted(categories).values())
    return categories if has_categories(response) and len(layers) == len(categories) else None


def has_specific_effects(response: Response) -> bool:
    return specific_dpar(0) in response.predictors


def category_values(response: Response) -> FloatArray:
    """The number that stands for each category: its label if all are whole numbers, else its place from 1."""
    labels = response.observations.categories
    if all(label.removeprefix("-").isdecimal() and str(int(label)) == label for label in labels):
        return np.array(labels, dtype=float)
    has_hurdle = "hu" in (*response.predictors, *response.scalars)  # As in brms, the hurdle is then 0.
    return np.arange(1.0, len(labels) + 1) - has_hurdle


def observed(response: Response) -> FloatArray:
    """The response, coded as its simulations are."""
    y = response.observations.y
    return np.where(np.isnan(y), y, _decode(response, np.nan_to_num(y)))


def _decode(response: Response, codes: FloatArray) -> FloatArray:
    return category_values(response)[codes.astype(np.int64)] if has_labels(response) else codes


def side_by_side(forecast: Forecast, outputs: Sequence[Output]) -> Output:
    """One output for each of the forecast's responses, as the layers of one."""
    if len(outputs) == 1:
        return outputs[0]
    names = [forecast.model.responses[position].name for position in forecast.responses]
    layers = [
        f"{name}: {layer}" if layer else name
        for name, output in zip(names, outputs, strict=True)
        for layer in output.layers or ("",)
    ]
    return Output(lambda piece: np.dstack([output.compute(piece) for output in outputs]), tuple(layers))


def expected(forecast: Forecast, dpar: str | None = None) -> Output:
    """The response's mean, or each category's probability; or one parameter on its natural scale."""
    if dpar is not None:
        return linear(forecast, dpar, transform=True)
    return side_by_side(forecast, [mean_of(forecast, position) for position in forecast.responses])


def mean_of(forecast: Forecast, position: int) -> Output:
    response = forecast.model.responses[position]
    layers = probability_labels(response) if has_categories(response) else ()
    return Output(lambda piece: piece.mean(position)(piece.arguments(position)[2]), layers)


def mean_rating(forecast: Forecast, position: int) -> Output:
    """The mean as one number, which for an ordinal response treats its categories as numbers."""
    response, means = forecast.model.responses[position], mean_of(forecast, position)
    if response.family.kind == "categorical":
        raise BrmspyError(f"The categories of {response.label} have no order, so it has no mean or variance.")
    return Output(lambda piece: means.compute(piece) @ category_values(response)) if means.layers else means


def linear(
    forecast: Forecast, dpar: str | None = None, transform: bool = False, incl_thres: bool = False
) -> Output:
    """A parameter that has no formula has no link either, and comes on its natural scale."""
    check_names(dpar=dpar)
    outputs = []
    for position in forecast.responses:
        response = forecast.model.responses[position]
        if incl_thres and response.family.kind == "ordinal" and dpar in (None, "mu"):
            outputs.append(_with_thresholds(response, position, transform))
        elif has_specific_effects(response) and dpar in (None, "mu"):
            outputs.append(_by_threshold(response, transform))
        elif response.family.kind == "categorical" and dpar in (None, "mu"):
            outputs.append(mean_of(forecast, position) if transform else _log_odds(response))
        elif isinstance(family := response.family, Mixture) and dpar in (None, "mu"):
            raise BrmspyError(
                f"Each component of the mixture has its own linear predictor. Choose a dpar among "
                f"{', '.join(family.means)}; or for the response's mean, use the response scale."
            )
        elif isinstance(family, Mixture) and dpar in family.shares:
            outputs.append(_share(response, position, dpar, transform))
        else:
            outputs.append(_parameter(response, position, dpar or "mu", transform))
    return side_by_side(forecast, outputs)


def parameter_names(response: Response) -> list[str]:
    """All that `dpar` may name."""
    shares = response.family.shares if isinstance(response.family, Mixture) else []
    return list(dict.fromkeys([*response.predictors, *response.scalars, *shares, *response.nlpars]))


def check_dpar(response: Response, dpar: str) -> None:
    if dpar not in (known := parameter_names(response)):
        raise BrmspyError(
            f"The model of {response.label} has no parameter {dpar!r}, only {', '.join(known)}."
            + did_you_mean(str(dpar), known)
        )


def _parameter(response: Response, position: int, dpar: str, transform: bool) -> Output:
    check_dpar(response, dpar)

    def compute(piece: Chunk) -> FloatArray:
        if dpar in response.scalars:
            values = piece.draws[scalar_key(piece.model, position, dpar)]
            return np.repeat(values[:, None], len(piece.observations(position).y), axis=1)
        if dpar in response.nlpars:
            return piece.predictor(response.nlpars[dpar])
        values = piece.predictor(response.predictors[dpar])
        return response.family.link(dpar).inverse(values) if transform else values

    return Output(compute)


def _share(response: Response, position: int, dpar: str, transform: bool) -> Output:
    """Of a mixture's component. On the linear scale, one that has a formula is log odds."""
    if dpar in response.predictors and not transform:
        return _parameter(response, position, dpar, transform)

    def compute(piece: Chunk) -> FloatArray:
        family, observations, values = piece.arguments(position)
        assert isinstance(family, Mixture)
        return family.share(dpar, values) * np.ones(len(observations.y))

    return Output(compute)


def _log_odds(response: Response) -> Output:
    means = {dpar: at for dpar, at in response.predictors.items() if dpar.startswith("mu")}
    return Output(lambda piece: np.dstack([piece.predictor(at) for at in means.values()]), tuple(means))


def _by_threshold(response: Response, transform: bool) -> Output:
    """With `cs()`, mu differs by threshold. Each is named by the categories that it parts, as in `1|2`."""
    specific = [at for dpar, at in response.predictors.items() if is_category_specific(dpar)]

    def compute(piece: Chunk) -> FloatArray:
        values = (
            np.dstack(list(map(piece.predictor, specific)))
            + piece.predictor(response.predictors["mu"])[..., None]
        )
        return response.family.link().inverse(values) if transform else values

    return Output(compute, tuple(map("|".join, pairwise(response.observations.categories)))[-len(specific) :])


def _with_thresholds(response: Response, position: int, transform: bool) -> Output:
    """What the inverse link takes to the probability of each threshold's event. NaN where a row has none."""
    family, own = response.family, cast(Ordinal, response.family.distribution)
    categories = response.observations.categories

    def compute(piece: Chunk) -> FloatArray:
        edges = np.moveaxis(own.sign * own.edges(bind_parameters(*piece.arguments(position))), 0, -1)
        edges = np.where(np.isinf(edges), np.nan, edges)
        return family.link("mu").inverse(edges) if transform else edges

    steps = pairwise(categories[own.has_hurdle :])
    return Output(compute, tuple(own.event.format(below=a, above=b, first=categories[0]) for a, b in steps))


def simulated(forecast: Forecast, as_measured: bool = False) -> Output:
    """New responses: truncated, but not censored. `as_measured` adds the error of `mi(sdy)`."""
    responses = [forecast.model.responses[position] for position in forecast.responses]

    def compute(piece: Chunk) -> FloatArray:
        values = piece.simulate(forecast.responses)
        for layer, response in enumerate(responses):
            values[..., layer] = _decode(response, values[..., layer])
        for each in (
            x for x in piece.model.design.latent if as_measured and x.response in forecast.responses
        ):
            noise = np.where(each.is_missing, 0.0, each.noise)[piece.rows]
            values[..., forecast.responses.index(each.response)] += piece.rng.normal(
                0, noise, values.shape[:-1]
            )
        return values if len(responses) > 1 else values[..., 0]

    if responses[0].family.distribution.columns:
        return Output(compute, responses[0].observations.categories)
    return Output(compute, tuple(each.name for each in responses) if len(responses) > 1 else ())


def log_likelihoods(forecast: Forecast, combine: bool = True) -> Output:
    """Of the forecast's responses jointly; or of each on its own."""

    def of(*positions: int) -> Output:
        if forecast.model.design.latent:
            return Output(lambda x: marginal(x.model, x.draws, x.rows, x.include).log_likelihood(positions))
        return Output(lambda piece: piece.log_likelihood(positions))

    return of(*forecast.responses) if combine else side_by_side(forecast, list(map(of, forecast.responses)))
