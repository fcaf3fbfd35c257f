"""One vector for all that the levels share: the predictors' coefficients, then the families' scalars."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.model.declarations import declarations, family_simplexes
from brmspy.model.model import Model
from brmspy.model.names import bound_terms, is_centred, predictor_tag, scalar_key
from brmspy.model.shrinkage import Shrunk
from brmspy.model.thresholds import Thresholds
from brmspy.parameters.declarations import Normals, Scalars, ScaledNormals
from brmspy.pilot.thresholds import ThresholdMap, first_group, intercept_prior, threshold_contrasts
from brmspy.priors import Density
from brmspy.priors.density import constrain, inside, unconstrain

_FLAT = Density("flat")


@dataclass(frozen=True, eq=False)
class Population:
    """Where each parameter sits. Scalars are held on the real line, as `bounds.unconstrain` maps them.

    Ordinal thresholds are an intercept and the gaps between them, so they need no case of their own.
    """

    priors: tuple[Density, ...]
    n_linear: int
    of_predictor: tuple[slice, ...]
    intercepts: Mapping[int, int]
    """By predictor, for those that have one."""
    of_key: Mapping[str, IntArray]
    """Each predictor's coefficients, and the parameter in which each of its terms is linear."""
    penalised: tuple[Normals, ...]
    """Those of these whose prior has an SD to estimate."""
    scaled: tuple[ScaledNormals, ...]
    """And those whose prior gives each entry an SD of its own."""
    scalars: Mapping[tuple[int, str], int]
    """By response and name, counted from the first scalar."""
    thresholds: Mapping[int, ThresholdMap]
    """By ordinal response."""
    sticks: Mapping[str, IntArray]
    """By a family's simplex, counted from the first scalar: each share's part of what earlier ones leave."""

    @property
    def size(self) -> int:
        return len(self.priors)

    @property
    def scalar_priors(self) -> tuple[Density, ...]:
        return self.priors[self.n_linear :]

    @property
    def penalised_places(self) -> list[IntArray]:
        return [self.of_key[each.key] for each in self.penalised]

    @property
    def scaled_places(self) -> list[IntArray]:
        return [self.of_key[each.key] for each in self.scaled]

    @cached_property
    def threshold_weights(self) -> dict[str, FloatArray]:
        """By key, the matrix that gives thresholds' parameters from the scalars, at an intercept of zero."""
        found = (each.weights(len(self.scalar_priors)) for each in self.thresholds.values())
        return {key: weights for each in found for key, weights in each.items()}

    def scalar_places(self, model: Model) -> dict[str, int]:
        """`scalars`, by the keys of their declarations."""
        return {scalar_key(model, *key): place for key, place in self.scalars.items()}

    def noise_places(self, model: Model) -> dict[int, int]:
        """By predictor of a mean, the scalar that alone sets its noise, counted from the first scalar."""
        places: dict[int, int] = {}
        for position, response in enumerate(model.responses):
            for dpar, predictor in response.predictors.items():
                family, name = response.family.owner(dpar)
                noise = f"{family.noise}{dpar.removeprefix(name)}"  # With a component's number.
                if name == "mu" and noise in response.scalars and response.observations.se is None:
                    places |= dict.fromkeys(model.inputs_of(predictor), self.scalars[position, noise])
        return places

    def adopt(self, values: FloatArray, other: Population) -> FloatArray:
        """The vector of a population with other priors, whose bounds may map its scalars otherwise."""
        adopted = values.copy()
        for place in range(self.n_linear, self.size):
            if (prior := self.priors[place]) != other.priors[place]:
                value = float(constrain(values[place], other.priors[place]))
                adopted[place] = unconstrain(inside(value, prior, 0.01 * abs(value) or 0.01), prior)
        return adopted


def lay_out(model: Model) -> Population:
    priors: list[Density] = []

    def append(more: Iterable[Density]) -> IntArray:
        start = len(priors)
        priors.extend(more)
        return np.arange(start, len(priors))

    spans, intercepts, of_key, latent = [], {}, dict[str, IntArray](), list[Normals | ScaledNormals]()
    for position, predictor in enumerate(model.predictors):
        start = len(priors)
        if model.has_thresholds(predictor):
            append([intercept_prior(first_group(model, predictor.response))])
        if len(priors) > start or is_centred(predictor):
            intercepts[position] = start
        of_key[f"b_{predictor_tag(model, position)}"] = append(p.prior for p in predictor.coefficients)
        for shrunk in (each for each in declarations(model) if isinstance(each, Shrunk)):
            if shrunk.tag == predictor_tag(model, position):
                latent.append(shrunk)
                of_key[shrunk.key] = of_key[shrunk.within][list(shrunk.at)]
        for linear in (each.linear for each in bound_terms(model, position)):
            if isinstance(linear, Normals | ScaledNormals):
                latent.append(linear)
                of_key[linear.key] = append([_FLAT] * linear.shape[0])
            elif isinstance(linear, Scalars):
                of_key[linear.key] = append(p.prior for p in linear.parameters)
        spans.append(slice(start, len(priors)))
    n_linear = len(priors)

    by_name: dict[str, int] = {}  # Responses may share a parameter.
    scalars, thresholds = {}, {}
    for position, response in enumerate(model.responses):
        for dpar, parameter in response.scalars.items():
            if parameter.name not in by_name:
                by_name[parameter.name] = int(append([parameter.prior])[0]) - n_linear
            scalars[position, dpar] = by_name[parameter.name]
        if own := Thresholds.of(model, position):
            contrasts, stand_ins = threshold_contrasts(own, response)
            thresholds[position] = ThresholdMap(own, contrasts, append(stand_ins) - n_linear)
    sticks = {
        each.key: append(_stick_priors(each.concentrations)) - n_linear for each in family_simplexes(model)
    }
    return Population(
        tuple(priors),
        n_linear,
        tuple(spans),
        intercepts,
        of_key,
        tuple(each for each in latent if isinstance(each, Normals)),
        tuple(each for each in latent if isinstance(each, ScaledNormals)),
        scalars,
        thresholds,
        sticks,
    )


def _stick_priors(concentrations: Sequence[float]) -> list[Density]:
    """Under a Dirichlet prior, these are independent betas."""
    leading = enumerate(concentrations[:-1], start=1)
    return [Density("beta", (own, sum(concentrations[k:])), 0.0, 1.0) for k, own in leading]


def broken_stick(parts: FloatArray) -> FloatArray:
    """Shares on the last axis, from each one's part of what the earlier ones leave."""
    whole = np.ones((*parts.shape[:-1], 1))
    return np.concatenate([parts, whole], axis=-1) * np.concatenate([whole, 1 - parts], axis=-1).cumprod(
        axis=-1
    )
