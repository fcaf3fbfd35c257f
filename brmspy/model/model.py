"""A model: designs, families and priors, checked against each other."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.design.encoded import GroupDistribution, Observations, PredictorDesign, Strata
from brmspy.design.labelled import LabelledMatrix
from brmspy.errors import BrmspyError, did_you_mean
from brmspy.model.relatedness import Relatedness, relatedness
from brmspy.model.specification import SamplePrior
from brmspy.priors.scope import Correlation, Parameter

if TYPE_CHECKING:
    from brmspy.design import Design
    from brmspy.families import Family
    from brmspy.model.residuals import Residuals
    from brmspy.model.specification import Specification
    from brmspy.priors import Density, PriorTable


@dataclass(frozen=True, eq=False)
class Predictor:
    """One formula of one response: that of a distributional parameter, or of a non-linear one."""

    response: int
    dpar: str
    """Empty for a non-linear parameter."""
    prefix: str
    """What brms puts in its names: empty, `sigma_`, `y1_`, `sigma_y1_` or `muB_`."""
    design: PredictorDesign
    """An ordinal `mu` has no intercept column, and its `centres` apply to the thresholds."""
    coefficients: tuple[Parameter, ...]
    """One a column. An `Intercept` class prior is on the centred intercept."""
    term_parameters: tuple[tuple[Parameter, ...], ...] = ()
    """For each of the design's terms."""
    nlpar: str = ""

    @property
    def name(self) -> str:
        return self.nlpar or self.dpar

    @property
    def free_columns(self) -> FloatArray:
        """The population columns whose coefficients are estimated."""
        is_free = [k for k, each in enumerate(self.coefficients) if not each.prior.is_constant]
        return self.design.matrix[:, is_free]


@dataclass(frozen=True, eq=False)
class GroupBlock:
    """Every effect of one grouping factor with one distribution, across terms and predictors.

    A level's effects are `diag(sd) L u`, with `L L'` zero outside `correlations`. `u` is standard normal;
    or multivariate t with `shape` degrees of freedom; or, for `lognormal`, independent lognormals with
    log-scale SD `shape`, standardised to mean 0 and variance 1. With a `covariance`, `u` is correlated
    between levels. `index` and `matrix` are as in a `GroupTerm`.
    """

    group: str
    levels: tuple[str, ...]
    index: IntArray
    matrix: FloatArray
    coefs: tuple[str, ...]
    """Without their predictors' prefixes."""
    predictors: tuple[int, ...]
    """The position in `Model.predictors` of each column's predictor."""
    sds: tuple[Parameter, ...]
    correlations: tuple[Correlation, ...]
    """Disjoint sets of two or more columns."""
    dist: GroupDistribution = "gaussian"
    shape: Parameter | None = None
    covariance: LabelledMatrix | None = None
    strata: Strata | None = None
    sd_runs: tuple[int, ...] = ()
    """The lengths of the stretches of uncorrelated columns that share their first one's SD, if any do."""
    mean_diagonal: float | None = None
    """Of the `covariance`, over the fitted levels. Its other labels are no part of the model."""

    @property
    def sd_columns(self) -> list[IntArray]:
        """For each of its different SDs, the columns that have it."""
        return np.split(np.arange(len(self.sds)), np.cumsum(self.sd_runs or [1] * len(self.sds))[:-1])

    @property
    def is_simple(self) -> bool:
        """Whether its levels are independent and each row has one. A shortcut that needs that must ask."""
        return self.covariance is None and self.index.ndim == 1

    @property
    def related(self) -> Relatedness | None:
        """Only of a block whose levels are the fitted ones."""
        return None if self.covariance is None else relatedness(self.covariance, self.levels)

    @property
    def level_variance(self) -> float:
        """Of a typical level, in units of the SDs' squares."""
        return self.mean_diagonal or 1.0

    def own_effects(self, effects: FloatArray) -> FloatArray:
        """Draws x levels x columns, with a level's effects in its own stratum repeated in the others."""
        if self.strata is None:
            return effects
        own, parts = np.empty_like(effects), self.strata.parts(self.coefs)
        for (levels, source), (_, columns) in product(parts, parts):
            own[:, levels[:, None], columns] = effects[:, levels[:, None], source]
        return own

    def named_effects(self, effects: FloatArray) -> Iterator[tuple[int, str, FloatArray]]:
        """As users see them, once whatever the strata: a column, its name, and draws x levels."""
        own = self.own_effects(effects)
        for k, name in enumerate(self.coefs):
            coef, stratum = self.strata.split(name) if self.strata else (name, 0)
            if not stratum:
                yield k, coef, own[..., k]


@dataclass(frozen=True, eq=False)
class Response:
    name: str
    label: str
    family: Family
    observations: Observations
    predictors: Mapping[str, int]
    """Each predicted parameter's position in `Model.predictors`. A categorical has `mu<category>` for each
    category but the reference, in their order."""
    scalars: Mapping[str, Parameter]
    """The family's parameters that have no formula. With `se()` alone, sigma is not among them."""
    thresholds: tuple[Parameter, ...] = ()
    """Their priors are on the centred thresholds. Of equidistant ones, only each group's first is here."""
    deltas: tuple[Parameter, ...] = ()
    """For each group of equidistant thresholds, the distance between them."""
    correlation: Correlation | None = None
    """Of a logistic normal's log ratios."""
    baselines: tuple[Parameter, ...] = field(default=(), kw_only=True)
    """For each stratum of a Cox model, the shares of its splines."""
    shares: Parameter | None = None
    """Of a mixture's components, unless they are predicted or fixed."""
    nlpars: Mapping[str, int] = field(default_factory=dict)
    """The position in `Model.predictors` of each parameter of its non-linear formulas."""

    @property
    def equated(self) -> dict[str, str]:
        """For each of the `scalars` that is an earlier one's parameter, that one."""
        firsts = {each.name: dpar for dpar, each in reversed(list(self.scalars.items()))}
        return {dpar: firsts[each.name] for dpar, each in self.scalars.items() if firsts[each.name] != dpar}


@dataclass(frozen=True, eq=False)
class NoisySet:
    """The variables of `me()` that share a `gr`, or have none. Their true values are multivariate normal."""

    number: int
    members: tuple[int, ...]
    """Their places among the design's latent variables."""
    means: tuple[Parameter, ...]
    sds: tuple[Parameter, ...]
    correlation: Correlation | None

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(f"{stem}_{self.number}" for stem in ("meanme", "sdme", "corme"))


@dataclass(frozen=True, eq=False)
class Model:
    specification: Specification
    """What the user asked for: with `design.data` it rebuilds this model."""
    design: Design
    responses: tuple[Response, ...]
    predictors: tuple[Predictor, ...]
    blocks: tuple[GroupBlock, ...]
    residuals: Residuals
    priors: PriorTable
    sample_prior: SamplePrior = "no"
    imputations: int = 0
    """How many frames the draws are pooled over, if several. The rows here are those of the first."""
    noisy: tuple[NoisySet, ...] = field(default=(), kw_only=True)

    @property
    def n_rows(self) -> int:
        return len(self.responses[0].observations.y)

    @property
    def level_counts(self) -> dict[str, int]:
        return {block.group: len(block.levels) for block in self.blocks}

    @property
    def has_curves(self) -> bool:
        """Whether any formula is non-linear."""
        return any(each.design.curve is not None for each in self.predictors)

    def inputs_of(self, position: int) -> set[int]:
        """The predictors whose linear parts decide this one's value: itself, and what its curve reads."""
        predictor = self.predictors[position]
        curve, nlpars = predictor.design.curve, self.responses[predictor.response].nlpars
        read = () if curve is None else curve.formula.nlpars or ()
        return {position}.union(*(self.inputs_of(nlpars[name]) for name in read))

    def has_thresholds(self, predictor: Predictor) -> bool:
        """Whether it is an ordinal mean, whose thresholds stand in for an intercept."""
        response = self.responses[predictor.response]
        is_pinned = response.family.distribution.chosen_options.get("threshold") == "sum_to_zero"
        return predictor.dpar == "mu" and bool(response.thresholds) and not is_pinned

    def row_weights(self, response: int) -> FloatArray | None:
        """Responses that depend on each other share the weights that any of them has."""
        sharing = [self.responses[response]] if self.residuals.has_independent_responses else self.responses
        stated = (each.observations.weights for each in sharing)
        return next((weights for weights in stated if weights is not None), None)

    def response_position(self, resp: str) -> int:
        """`resp` is a response as the user wrote it, or as the draws name it."""
        for position, response in enumerate(self.responses):
            if resp in (response.name, response.label):
                return position
        labels = [response.label for response in self.responses]
        raise BrmspyError(
            f"The model has no response {resp!r}, only {labels}.{did_you_mean(str(resp), labels)}"
        )


def coefficients_and_sds(model: Model) -> Iterator[Parameter]:
    for predictor in model.predictors:
        yield from predictor.coefficients
        yield from (
            each for own in predictor.term_parameters for each in own if each.prior.name != "dirichlet"
        )
    for block in model.blocks:
        yield from block.sds


def with_priors(model: Model, priors: Mapping[str, Density]) -> Model:
    """With other priors for some of its `coefficients_and_sds`, by name."""

    def change(parameters: tuple[Parameter, ...]) -> tuple[Parameter, ...]:
        return tuple(replace(each, prior=priors.get(each.name, each.prior)) for each in parameters)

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
