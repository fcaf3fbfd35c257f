"""The Savage-Dickey ratio: the posterior density of an expression at zero, over its prior density."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.inference.statements import Statement
from brmspy.model import Model, declarations, parameter_prior_draws
from brmspy.model.draws import stated_parameters
from brmspy.model.mixtures import ordered_parameters
from brmspy.model.names import is_centred
from brmspy.parameters.declarations import Correlations
from brmspy.parameters.naming import Owner
from brmspy.posterior.convergence import relative_efficiency
from brmspy.priors import Density

_SUM_DRAWS, _GENERAL_DRAWS, _LEAST_NEARBY = 10_000, 100_000, 400
Weights = dict[str, float]
PriorMass = Callable[[FloatArray], FloatArray]


class Ratio(NamedTuple):
    log: float
    error: float
    """The Monte Carlo standard error of `log`."""
    problems: tuple[str, ...] = ()


class Line(NamedTuple):
    """A statement that is a weighted sum of parameters, each under its name where its prior applies."""

    shift: float
    weights: Weights

    def at(self, values: Mapping[str, FloatArray]) -> FloatArray:
        return np.sum([weight * values[name] for name, weight in self.weights.items()], axis=0) + self.shift


class NoRatio(Exception):
    """Why a point hypothesis has no evidence ratio."""


def prior_mass(model: Model, statement: Statement, edges: FloatArray, rng: np.random.Generator) -> FloatArray:
    """The prior probability that the statement's value lies between each edge and the next."""
    sources = {name: _sources(model, name) for name in statement.names}
    needed = list(dict.fromkeys(source for weights in sources.values() for source in weights))
    priors, correlations = _independent_priors(model), _correlation_priors(model)
    line = as_line(model, statement, rng)
    dependent = [name for name in needed if name not in priors]
    if line is None or len(dependent) > 1 or not correlations.keys() >= set(dependent):
        draws = _prior_draws(model, needed, priors, rng)
        values = {name: sum(w * draws[each] for each, w in own.items()) for name, own in sources.items()}
        return _histogram(statement.at({name: np.asarray(each) for name, each in values.items()}), edges)
    shift, weights = line
    # A correlation is 2 B - 1 for a beta variable B.
    terms = [(2 * weights[name], correlations[name]) for name in dependent]
    terms += [(weight, priors[name]) for name, weight in weights.items() if name in priors]
    middles = (edges[1:] + edges[:-1]) / 2 - shift + sum(weights[name] for name in dependent)
    return np.diff(edges) * _density_of_sum([term for term in terms if term[0]], middles, rng)


def _sources(model: Model, name: str) -> Weights:
    """An intercept's prior is on the centred one, so `b_Intercept` inherits from every coefficient's."""
    for predictor in model.predictors:
        if is_centred(predictor) and predictor.coefficients[0].name == name:
            pairs = zip(predictor.coefficients, predictor.design.centres, strict=True)
            others = {each.name: -centre for each, centre in pairs if centre}
            return {f"Intercept{Owner(predictor.prefix).suffix}": 1.0, **others}
    return {name: 1.0}


def _is_ordered(model: Model, name: str) -> bool:
    """Thresholds, and what orders a mixture, do not follow the prior that is stated for each."""
    return (name.startswith("Intercept") and name.endswith("]")) or name in ordered_parameters(model)


def _independent_priors(model: Model) -> dict[str, Density]:
    members = (each for _, each in stated_parameters(model))
    return {
        each.name: each.prior
        for each in members
        if each.prior.is_proper and not (each.prior.is_shrunk or _is_ordered(model, each.name))
    }


def _correlation_priors(model: Model) -> dict[str, Density]:
    found: dict[str, Density] = {}
    for matrix in (each for each in declarations(model) if isinstance(each, Correlations)):
        for correlation, entries in zip(matrix.sets, matrix.entries, strict=True):
            if correlation.prior.name == "lkj":
                shape = correlation.prior.args[0] - 1 + len(correlation.members) / 2
                found |= {entry.name: Density("beta", (shape, shape), 0.0, 1.0) for entry in entries}
    return found


def as_line(model: Model, statement: Statement, rng: np.random.Generator) -> Line | None:
    """None unless the statement is linear at points of every size and sign."""
    count = len(statement.names)
    trials = rng.normal(size=(count, 48)) * np.logspace(-3, 8, 48)
    points = np.hstack([np.zeros((count, 1)), np.eye(count), trials])
    values = statement.at(dict(zip(statement.names, points, strict=True)))
    if not np.isfinite(values).all():
        return None
    shift, slopes = values[0], values[1 : count + 1] - values[0]
    slack = 1e-8 * (abs(shift) + np.abs(slopes) @ np.abs(trials))
    if np.any(np.abs(shift + slopes @ trials - values[count + 1 :]) > slack):
        return None
    weights: Weights = defaultdict(float)
    for name, slope in zip(statement.names, slopes, strict=True):
        for source, weight in _sources(model, name).items():
            weights[source] += slope * weight
    return Line(shift, weights)


def _density_of_sum(
    terms: list[tuple[float, Density]], x: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """The widest term's density is exact, and is averaged over draws of the rest."""
    x = x - sum(weight * prior.args[0] for weight, prior in terms if prior.is_constant)
    normals = [(weight, prior) for weight, prior in terms if prior.name == "normal" and prior.log_mass == 0]
    terms = [term for term in terms if not term[1].is_constant and term not in normals]
    if normals:
        means, sds = np.array([np.multiply(weight, prior.args) for weight, prior in normals]).T
        terms.append((1.0, Density("normal", (means.sum(), float(np.linalg.norm(sds))))))
    if not terms:
        raise NoRatio("its value is fixed by the prior")
    if len(terms) > 1:
        terms.sort(key=lambda term: term[1].normal_approximation()[1] / term[0] ** 2)
    (weight, widest), *others = terms
    rest = sum((each * prior.sample(rng, (_SUM_DRAWS, 1)) for each, prior in others), np.zeros((1, 1)))
    return np.exp(widest.log_density((x - rest) / weight)).mean(axis=0) / abs(weight)


def _prior_draws(
    model: Model, names: list[str], priors: Mapping[str, Density], rng: np.random.Generator
) -> Mapping[str, FloatArray]:
    if priors.keys() >= set(names):
        return {name: priors[name].sample(rng, _GENERAL_DRAWS) for name in names}
    available = parameter_prior_draws(model, rng, 0)
    stated = {each.name: each.prior for _, each in stated_parameters(model)}
    for name in names:
        if name in stated and stated[name].is_shrunk:
            raise NoRatio(f"{name} has a shrinkage prior, whose density has a spike at zero")
        if name in stated and name not in available:
            raise NoRatio(f"the prior of {name} is flat. Refit with a proper one, from set_prior()")
        if name not in available or _is_ordered(model, name):
            raise NoRatio(f"{name} has no prior density of its own")
    return parameter_prior_draws(model, rng, _GENERAL_DRAWS)


def _histogram(values: FloatArray, edges: FloatArray) -> FloatArray:
    if np.isnan(values).any():
        raise NoRatio("the prior allows values at which it is not defined")
    counts = np.histogram(values, edges)[0]
    if counts.sum() < _LEAST_NEARBY:
        raise NoRatio(
            "too few draws of the prior come near it. Write it as a sum of parameters, if it is one"
        )
    return counts / len(values)


# Zero is an edge, so that a bound there cuts no cell in two.
_EDGES = np.arange(-100, 101) / 20
_NEAR = 4
_BANDWIDTH, _BANDWIDTH_AT_BOUND = 0.6, 0.3
LEAST_DRAWS = 5


class Unresolved(NoRatio):
    """Zero lies where the posterior has too few draws for its density to be known."""


def density_ratio(draws: FloatArray, prior_mass: PriorMass, smoothing: float = 1.0) -> Ratio:
    """Near zero, the log of the ratio is fitted as a parabola, by local likelihood (Loader, 1996).

    That is exact for a normal likelihood whatever the bandwidth, cannot be negative, and is not disturbed by
    a bound or a peak of the prior.
    """
    quartiles = np.quantile(draws, (0.25, 0.75))
    scale = min(draws.std(), (quartiles[1] - quartiles[0]) / 1.349)
    if not scale > 1e-12 * np.abs(quartiles).max():
        raise NoRatio("its value is the same in most draws")
    width, centre = smoothing * _BANDWIDTH * scale, len(_EDGES) // 2
    mass = prior_mass(width * _EDGES)
    below, above = mass[centre - _NEAR : centre].any(), mass[centre : centre + _NEAR].any()
    if not (below or above):
        raise NoRatio("the prior rules that value out")
    if below and above:
        support = min(np.count_nonzero(draws <= 0), np.count_nonzero(draws >= 0))
    else:
        width = smoothing * _BANDWIDTH_AT_BOUND * scale
        mass, support = prior_mass(width * _EDGES), np.count_nonzero(np.abs(draws) < 0.05 * scale)
    if support < LEAST_DRAWS:
        raise Unresolved(
            f"it lies {abs(draws.mean()) / draws.std():.1f} posterior SDs from the estimate, beyond what "
            f"{len(draws):,} draws resolve. For a number, write it as a sum of parameters, as in 'a = 2 * b'"
        )
    return _local_fit(draws / width, mass)


def _basis(x: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The powers of a parabola, and the kernel's weights."""
    return np.stack([np.ones_like(x), x, x**2]), np.exp(-(x**2) / 2)


def _local_fit(draws: FloatArray, mass: FloatArray) -> Ratio:
    powers, kernel = _basis(draws)
    terms = powers * kernel * (np.abs(draws) < _EDGES[-1])
    moments = terms.mean(axis=1)
    powers, kernel = _basis((_EDGES[1:] + _EDGES[:-1]) / 2)
    base = mass * kernel
    parabola = np.array([np.log(moments[0] / base.sum()), 0.0, 0.0])
    for _ in range(200):
        weighted = powers * base * np.exp(parabola @ powers)
        gradient = moments - weighted.sum(axis=1)
        inverse = np.linalg.pinv(weighted @ powers.T)
        step = inverse @ gradient
        decrement = np.sqrt(abs(step @ gradient) / moments[0])
        if decrement < 1e-8:
            influence = inverse[:1] @ terms  # Of each draw on the log ratio.
            effective = len(draws) * relative_efficiency(influence, 1)[0]
            return Ratio(float(parabola[0]), float(influence.std() / np.sqrt(effective)))
        parabola += step / (1 + decrement)
    raise NoRatio("the posterior's density there could not be estimated")
