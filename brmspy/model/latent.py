"""The true values behind `me()` and `mi()`: their priors and parameters, and what they add to a predictor."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.design import Design
from brmspy.design.encoded import Observations, Product
from brmspy.design.latent import Latent
from brmspy.errors import BrmspyError
from brmspy.families import Family, Mixture
from brmspy.families.censoring import is_truncated
from brmspy.families.special import LOG_ROOT_TWO_PI, log_normal_density
from brmspy.model.model import Model, NoisySet, Response
from brmspy.model.names import level_names, predictor_tag
from brmspy.model.residuals import CorrelatedResponses, Independent
from brmspy.model.specification import Specification
from brmspy.parameters.declarations import Arrays, Correlations, Declaration, Move, Scalars
from brmspy.parameters.naming import LATENT_PREDICTORS, Entry, ParameterClass, Quantity
from brmspy.priors import Target
from brmspy.priors.matching import POSITIVE, PriorMatcher
from brmspy.priors.parsing import FLAT
from brmspy.priors.scope import CORRELATION, Correlation, MatrixPrior, Parameter

Rows = slice | IntArray

_MEANME = ParameterClass("meanme", 64, LATENT_PREDICTORS, "mean(s) of true values")
_SDME = ParameterClass("sdme", 65, LATENT_PREDICTORS, "SD(s) of true values")
_CORME = ParameterClass("corme", 66, LATENT_PREDICTORS, caption="Correlations")
_VALUES_PLACE = 85

_OF_LOCATION = ("gaussian", "student", "skew_normal", "exgaussian", "asym_laplace")
_OF_SCALE = ("gamma", "weibull", "exponential", "frechet")


def build_noisy_sets(
    specification: Specification, design: Design, matcher: PriorMatcher
) -> Iterator[NoisySet]:
    """As in brms, the variables that share a `gr` are correlated by default, and the priors are flat."""
    measured = {k: each for k, each in enumerate(design.latent) if each.is_predictor}
    for group in dict.fromkeys(each.group for each in measured.values()):
        names = {k: each.name for k, each in measured.items() if each.group == group}
        means = (Parameter(f"meanme_{x}", matcher.density(Target("meanme", x), FLAT)) for x in names.values())
        sds = tuple(
            Parameter(f"sdme_{x}", matcher.density(Target("sdme", x), FLAT, POSITIVE)) for x in names.values()
        )
        size = len(design.positions if not group else measured[min(names)].levels)
        for sd in sds:
            if sd.prior.upper == 0:
                raise BrmspyError(f"{sd.name} cannot be constant at 0: the predictor would not vary.")
            if size < 3 and not sd.prior.is_proper:
                raise BrmspyError(f'{sd.name} rests on {size} values. Give class_="sdme" a proper prior.')
        correlation = None
        if len(names) > 1 and specification.mecor is not False:
            prior = matcher.joint(Target("corme", group=group), CORRELATION, ("lkj",))
            correlation = Correlation(tuple(range(len(names))), MatrixPrior("lkj", prior.args))
        yield NoisySet(min(names) + 1, tuple(names), tuple(means), sds, correlation)


def is_on_logs(family: Family) -> bool | None:
    """Whether mu's linear predictor shifts log(y), or y itself; None if neither.

    Then the density at y + d is that at y with the predictor less d, so the likelihood's data can stay data.
    """
    name, link = family.name, family.links[0]
    if (name, link) == ("lognormal", "identity") or (name in _OF_SCALE and link == "log"):
        return True
    return False if name in _OF_LOCATION and link == "identity" else None


def moves_on_logs(model: Model, k: int) -> bool:
    variable = model.design.latent[k]
    response = (variable if variable.source is None else model.design.latent[variable.source]).response
    return response is not None and bool(is_on_logs(model.responses[response].family))


def products_of(model: Model, responses: Collection[int] | None = None) -> Iterator[tuple[int, Product]]:
    """Each with its predictor's position."""
    for position, predictor in enumerate(model.predictors):
        if responses is None or predictor.response in responses:
            yield from ((position, product) for product in predictor.design.products)


def read_by(model: Model, responses: Collection[int] | None = None) -> set[int]:
    """The places, among the design's latent variables, of those that are predictors of these responses."""
    return {k for _, product in products_of(model, responses) for k in product.variables}


def with_sources(model: Model, responses: Collection[int]) -> list[int]:
    """These responses, those that they read through `mi()`, and so on."""
    found = set(responses)
    for _ in model.responses:
        found |= {at for k in read_by(model, found) if (at := model.design.latent[k].response) is not None}
    return sorted(found)


def entangled(model: Model) -> list[int]:
    """The variables whose unknown values bear on something observed. A gap in any other only drops a term."""
    read, is_joint = read_by(model), not model.residuals.has_independent_responses
    own = {k: each for k, each in enumerate(model.design.latent) if each.source is None}
    read |= {each.source for each in model.design.latent if each.source is not None}
    return [k for k, each in own.items() if k in read or each.has_noise or is_joint]


def is_normal(response: Response) -> bool:
    observations, family = response.observations, response.family
    is_whole = observations.censoring is None and not is_truncated(observations)
    return family.normal_scale is not None and family.noise == "sigma" and is_whole


def is_quadratic(model: Model, responses: Collection[int], variables: Collection[int]) -> bool:
    """Whether the log density of these responses is quadratic in these variables, on their own scales."""
    if any(each.source in variables for each in model.design.latent):
        return False
    touched = {at for k in variables if (at := model.design.latent[k].response) is not None}
    for position, product in products_of(model, responses):
        if moved := [k for k in product.variables if k in variables]:
            predictor = model.predictors[position]
            if len(moved) > 1 or predictor.dpar != "mu" or moves_on_logs(model, moved[0]):
                return False
            touched.add(predictor.response)
    if not model.residuals.has_independent_responses:
        touched |= set(responses)
    return all(is_normal(model.responses[at]) for at in touched)


def check_latent(model: Model) -> None:
    latent = model.design.latent
    if latent and type(model.residuals) not in (Independent, CorrelatedResponses):
        raise BrmspyError(
            "me(), mi() and subset() need rows that are independent given their effects, and residuals "
            "that are uncorrelated, normal or Student t. Remove one or the other."
        )
    if latent and any(isinstance(each.family, Mixture) for each in model.responses):
        raise BrmspyError(
            "A mixture cannot have me(), mi() or subset(). Impute first, and use brm_multiple()."
        )
    needed = entangled(model)
    for k, each in enumerate(latent):
        if each.response is None:
            continue
        response = model.responses[each.response]
        observations, family = response.observations, response.family
        if observations.decisions is not None or observations.knots:
            raise BrmspyError(f"{each.label} cannot have mi() or subset() with dec() or a Cox model.")
        if observations.censoring is not None and (each.outside is None or each.is_unknown.any()):
            raise BrmspyError(f"{each.label} cannot have both mi() and cens(). Remove one.")
        if k not in needed:
            continue
        why = f"The true values of {each.label} bear on other observations"
        if is_on_logs(family) is None or (each.has_noise and is_on_logs(family)):
            logs = f"; lognormal; or {', '.join(_OF_SCALE)} with a log link" * (not each.has_noise)
            raise BrmspyError(
                f"{why}, so it cannot have the family {family!r}. Use one of {', '.join(_OF_LOCATION)} with "
                f"an identity link{logs}. You can also transform it, as in log(x) | mi()."
            )
        is_curved = model.predictors[response.predictors["mu"]].design.curve is not None
        if is_curved or is_truncated(observations) or model.row_weights(each.response) is not None:
            raise BrmspyError(
                f"{why}, so it cannot have trunc(), weights() or a non-linear formula. Remove that. To keep "
                "it positive, use the lognormal family."
            )


def has_views(model: Model) -> bool:
    """Whether some rows read the unknown values of others."""
    return any(each.source is not None and each.is_unknown.any() for each in model.design.latent)


def refuse_views(model: Model, what: str, advice: str) -> None:
    if any(each.source is not None for each in model.design.latent):
        raise BrmspyError(f"{what} needs rows that stand alone, but with mi(idx=) they read others. {advice}")


def refuse_latent_slopes(model: Model, what: str) -> None:
    if any(product.group for _, product in products_of(model)):
        raise BrmspyError(f"{what} needs the group slopes' predictors to be known, unlike me() and mi().")


def filled_observations(observations: Observations, variable: Latent, is_counted: bool) -> Observations:
    """With the stand-ins for the gaps, which have no weight unless they are counted."""
    weights = observations.weights
    if (is_idle := variable.is_absent & ~(variable.is_missing & is_counted)).any():
        weights = np.where(is_idle, 0.0, 1.0 if weights is None else weights)
    y, end = variable.value, observations.interval_end
    y = y if observations.trials is None else np.minimum(y, observations.trials)
    return replace(
        observations,
        y=y,
        weights=weights,
        interval_end=None if end is None else np.where(is_idle, y + 1, end),
    )


def with_observations(model: Model, changed: Mapping[int, Observations]) -> Model:
    responses, designs = list(model.responses), list(model.design.responses)
    for at, observations in changed.items():
        responses[at] = replace(responses[at], observations=observations)
        designs[at] = replace(designs[at], observations=observations)
    return replace(model, responses=tuple(responses), design=replace(model.design, responses=tuple(designs)))


def filled(model: Model, counted: Collection[int] = ()) -> Model:
    """Without gaps in the responses. Those of the variables that are not `counted` have no weight."""
    changed = {
        each.response: filled_observations(model.responses[each.response].observations, each, k in counted)
        for k, each in enumerate(model.design.latent)
        if each.response is not None
    }
    return with_observations(model, changed) if changed else model


def without_latent(model: Model) -> Model:
    """The plain model with the same likelihood, where no unknown value bears on it."""
    model = filled(model)
    if not model.design.latent or read_by(model):
        return model
    return replace(model, design=replace(model.design, latent=()))


def with_variables(model: Model, change: Callable[[Latent], Latent]) -> Model:
    if not model.design.latent:
        return model
    return replace(model, design=replace(model.design, latent=tuple(map(change, model.design.latent))))


def true_values(variable: Latent, draws: Arrays, rows: Rows) -> FloatArray:
    """Draws x rows; or only rows, if all of them are known."""
    is_unknown, slot, value = variable.is_unknown[rows], variable.slot[rows], variable.value[rows]
    if not is_unknown.any():
        return value
    assert slot[is_unknown].min() >= 0, "The values of new rows must be drawn first."
    drawn = draws[variable.key][:, slot] + (0.0 if variable.shift is None else variable.shift[rows])
    return np.where(is_unknown, drawn, value)


def place_of(model: Model, position: int, product: Product) -> tuple[int | None, int]:
    """The block, if any, and the column there or among the predictor's."""
    for at, block in enumerate(model.blocks):
        columns = list(zip(block.predictors, block.coefs, strict=True))
        if block.group == product.group and (position, product.coef) in columns:
            return at, columns.index((position, product.coef))
    return None, model.predictors[position].design.coefs.index(product.coef)


Include = Sequence[BoolArray | Sequence[int] | None] | None


def slopes(
    model: Model, draws: Arrays, position: int, rows: Rows, include: Include = None
) -> Iterator[tuple[tuple[int, ...], FloatArray]]:
    """Some variables, and the predictor's slope in their product: draws x rows."""
    for product in model.predictors[position].design.products:
        at, column = place_of(model, position, product)
        if at is None:
            coefficient = draws[f"b_{predictor_tag(model, position)}"][:, [column]]
        else:
            block, chosen = model.blocks[at], None if include is None else include[at]
            if chosen is not None and not (len(chosen) and column in np.arange(len(block.coefs))[chosen]):
                continue
            coefficient = draws[f"r_{at + 1}"][:, block.index[rows], column]
        yield product.variables, coefficient * product.multiplier[rows]


def latent_part(
    model: Model, draws: Arrays, position: int, rows: Rows, include: Include
) -> Iterator[FloatArray]:
    """What the true values add to a predictor that has their stand-ins."""
    for variables, slope in slopes(model, draws, position, rows, include):
        own = [model.design.latent[k] for k in variables]
        yield slope * (prod(true_values(x, draws, rows) for x in own) - prod(x.value[rows] for x in own))


def measurements(members: Sequence[Latent]) -> tuple[FloatArray, FloatArray]:
    """The values and their noise: rows or levels, x variables."""
    values, noise = np.stack([(x.value, x.noise) if x.by_level is None else x.by_level for x in members], -1)
    return values, noise


def distribution_of(noisy: NoisySet, draws: Arrays) -> tuple[FloatArray, FloatArray]:
    """The true values' means and their covariance matrix, in each draw."""
    means, sds, correlation = noisy.keys
    correlations = draws[correlation] if noisy.correlation else np.eye(len(noisy.members))
    return draws[means], draws[sds][:, :, None] * correlations * draws[sds][:, None, :]


def given_measurements(
    mean: FloatArray, covariance: FloatArray, values: FloatArray, noise: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The true values' mean and covariance, x + V S^-1 (mean - x) and V = (S^-1 + diag(noise^-2))^-1."""
    precision = np.linalg.inv(covariance)
    variance = np.linalg.inv(precision + np.eye(values.shape[-1]) / noise[..., None] ** 2)
    return values + (variance @ precision @ (mean - values)[..., None])[..., 0], variance


def _log_normal(deviations: FloatArray, covariance: FloatArray) -> FloatArray:
    if deviations.shape[-1] == 1:
        return (
            log_normal_density(deviations / np.sqrt(covariance[..., 0]))[..., 0]
            - np.log(covariance[..., 0, 0]) / 2
        )
    distance = (deviations * np.linalg.solve(covariance, deviations[..., None])[..., 0]).sum(axis=-1)
    return -(distance + np.linalg.slogdet(covariance)[1]) / 2 - deviations.shape[-1] * LOG_ROOT_TWO_PI


@dataclass(frozen=True, eq=False)
class TrueValues(Declaration):
    """Those of rows have no coordinates: the likelihood of the criteria has them integrated out."""

    variable: Latent
    noisy: NoisySet | None
    """For the first variable of a set, which answers for the density of all."""
    members: Sequence[Latent] = ()

    is_latent = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.typical().shape

    @property
    def stem(self) -> str:
        variable = self.variable
        return (
            f"{'Xme' if variable.response is None else 'Yl' if variable.has_noise else 'Ymi'}_{variable.name}"
        )

    @property
    def labels(self) -> list[str] | list[int]:
        """As in brms, rows are counted from 1."""
        return level_names(self.variable.levels) or (np.flatnonzero(self.variable.is_unknown) + 1).tolist()

    def quantities(self, draws: Arrays) -> Iterator[Quantity]:
        stem = self.stem
        kind = ParameterClass(stem.partition("_")[0], _VALUES_PLACE)
        for label, column in zip(self.labels, draws[self.key].T, strict=True):
            yield Quantity(f"{stem}[{label}]", kind, f"{stem}[{label}]", values=column)

    def log_prior(self, draws: Arrays) -> FloatArray:
        """With the density of the measurements."""
        if self.noisy is None:
            return np.zeros(len(draws[self.key]))
        mean, covariance = (each[:, None] for each in distribution_of(self.noisy, draws))
        values, noise = measurements(self.members)
        if not self.variable.group:
            return _log_normal(
                values - mean, covariance + np.eye(len(self.members)) * noise[..., None] ** 2
            ).sum(1)
        true = np.stack([draws[each.key] for each in self.members], axis=-1)
        errors = log_normal_density((values - true) / noise) - np.log(noise)
        return _log_normal(true - mean, covariance).sum(axis=1) + errors.sum(axis=(1, 2))

    def typical(self) -> FloatArray:
        variable = self.variable
        return variable.value[variable.is_unknown] if variable.by_level is None else variable.by_level[0]

    def moved(self, move: Move) -> FloatArray:
        return move.exchange(move.old[self.key]) if self.variable.group else move.old[self.key]


def noisy_correlations(model: Model) -> Iterator[Correlations]:
    for noisy in model.noisy:
        if noisy.correlation:
            members = [model.design.latent[k] for k in noisy.members]
            stem = "corme" + f"_{members[0].group}" * bool(members[0].group)
            names = (f"{stem}__{members[i].name}__{members[j].name}" for i, j in noisy.correlation.pairs)
            entries = [Entry(name, _CORME, name, stem) for name in names]
            meaning = "correlations of the true values"
            yield Correlations(noisy.keys[2], meaning, [noisy.correlation], [entries], len(members), ())


def declare_latent(model: Model) -> Iterator[Declaration]:
    latent = model.design.latent
    for noisy in model.noisy:
        for key, meaning, kind, own in zip(
            noisy.keys, ("means", "SDs"), (_MEANME, _SDME), (noisy.means, noisy.sds), strict=False
        ):
            pairs = zip(own, noisy.members, strict=True)
            entries = [Entry(each.name, kind, each.name, kind.name, coef=latent[k].name) for each, k in pairs]
            yield Scalars(key, f"{meaning} of the true values", own, entries)
    yield from noisy_correlations(model)
    led = {noisy.members[0]: noisy for noisy in model.noisy}
    for k, each in (pair for pair in enumerate(latent) if pair[1].source is None):
        members = [latent[j] for j in led[k].members] if k in led else []
        yield TrueValues(each.key, "true values", each, led.get(k), members)
