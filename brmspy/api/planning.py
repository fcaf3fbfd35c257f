"""Planning a study: `factorial`, `simulate`, `power`, `recovery` and a pruning's `error_rates`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from inspect import signature
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from brmspy.api.arguments import refuse_unknown
from brmspy.api.custom import with_stanvars
from brmspy.api.fit import Fit
from brmspy.api.formulas import stated_formula
from brmspy.api.likelihood import LikelihoodFit
from brmspy.design import as_frame
from brmspy.docstrings import documented
from brmspy.errors import BrmspyError, listing, warn
from brmspy.fitting import FitSettings, derive_seed
from brmspy.formula import Name
from brmspy.model import Model, specify
from brmspy.planning import wording
from brmspy.planning.analyses import FINDINGS, Analysis, ByLikelihood, BySampling, Criterion, read_tests
from brmspy.planning.designs import count_of, lay_out
from brmspy.planning.error_rates import ErrorRates, PruningTrial
from brmspy.planning.power import RESERVED, Observe, Power, PowerTrial, grid, replicate_table
from brmspy.planning.recovery import Recovery, RecoveryTrial
from brmspy.planning.replicates import Schedule
from brmspy.planning.scenarios import Source
from brmspy.planning.truth import read_parameters, recoverable, with_defaults_stated
from brmspy.posterior.options import check_choice, check_flag, listed
from brmspy.pruning import Pruning
from brmspy.pruning.result import RULES
from brmspy.storage import Checkpoint, FileName, reuse_or_compute
from brmspy.storage.reuse import ANY, Derived

Result = TypeVar("Result", Power, Recovery, ErrorRates)
_MODEL_ARGUMENTS = ("contrasts", "functions", "stanvars", "data2", "knots")

_simulates = documented(
    formula="A formula, as for `brm`. Or a fit from `brm`, `lmer` or `glmer`.",
    design="A frame with a row for each planned observation, such as one from `factorial`. It needs no "
    "response. With a fit, by default its own rows.",
    parameters='The true values, under brms\'s names, as in `{"b_condb": 0.05, "sigma": 0.5}`. With a fit, '
    "only those to change. With neither, they are drawn from the priors.",
    assurance="With a fit from `brm`, draw each data set's parameters from the posterior, in place of using "
    "its means.",
    n="How many data sets to simulate for each scenario.",
    seed="The same seed gives the same result, on any executor. If none is given, one is drawn.",
    cores="How many processes to use. By default, as many as there are cores.",
    executor="Runs the replicates: a `concurrent.futures` executor or a Dask client.",
    file="Keep the result here until something that affects it changes. An interrupted run resumes.",
    progress="Show a progress bar in terminals and notebooks.",
    options="`contrasts`, `functions`, `stanvars`, `data2` and `knots`, as for `brm`.",
)


def factorial(
    *,
    within: Mapping[str, Sequence[Any]] | None = None,
    between: Mapping[str, Mapping[str, Sequence[Any]]] | None = None,
    repeats: int = 1,
    counterbalance: bool = True,
    **units: int,
) -> pd.DataFrame:
    """Lay out an experiment, with a row for each observation. Every subject meets every item.

    Args:
        within: The levels of each factor that varies within every unit, as in `{"cond": ["a", "b"]}`.
        between: By unit, the factors that vary between those, as in `{"subj": {"group": ["L1", "L2"]}}`.
        repeats: How often each row occurs. Above 1, the column `repeat` counts them.
        counterbalance: With subjects and items, show each item to a subject in only one of the `within`
            conditions, by a Latin square whose lists are in the column `list`. If False, in all of them.
        **units: How many there are of each, under any names, as in `subj=40, item=16`.

    Returns:
        A DataFrame. Units are numbered from 1, and a factor's first level is its reference.

    Examples:
        >>> bp.factorial(subj=40, item=16, within={"cond": ["a", "b"]}, between={"subj": {"age": [5, 7]}})
    """
    return lay_out(units, within, between, repeats, check_flag("counterbalance", counterbalance))


@_simulates
def simulate(
    formula: Any,
    design: Any = None,
    parameters: Mapping[str, float] | None = None,
    *,
    family: Any = None,
    prior: Any = None,
    assurance: bool = False,
    seed: int | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Simulate one data set, with new group effects.

    Returns:
        A copy of the design with the response, ready for `brm`. For `log(rt)` that is the column `rt`.
        Nothing is censored, and a row that lacks a predictor gets no response.

    Examples:
        >>> design = bp.factorial(subj=20, within={"cond": ["a", "b"]}, repeats=5)
        >>> truth = {"b_Intercept": 6, "b_condb": 0.05, "sd_subj__Intercept": 0.3, "sigma": 0.5}
        >>> bp.simulate("log(rt) ~ cond + (1 | subj)", design, truth, seed=1)
        >>> bp.simulate(fit, parameters={"b_Days": 0})
    """
    source = _source("simulate", formula, design, parameters, family, prior, assurance, options)
    seed = FitSettings(seed=seed).seeded().seed
    assert seed is not None
    simulator = source.simulator(source.points(1, seed))
    return simulator.data(
        simulator.responses(0, np.random.default_rng(seed)), None if design is None else as_frame(design)
    )


@_simulates
def power(
    formula: Any,
    design: Any = None,
    parameters: Mapping[str, float] | None = None,
    *,
    test: str | Sequence[str] | Mapping[str, str],
    sizes: Mapping[str, int | Sequence[int]] | None = None,
    effects: Sequence[float] | Mapping[str, Sequence[float]] | None = None,
    n: int = 500,
    method: str | None = None,
    alpha: float = 0.05,
    rope: Sequence[float] | None = None,
    bayes_factor: float | None = None,
    width: float | None = None,
    family: Any = None,
    prior: Any = None,
    assurance: bool = False,
    observe: Observe | None = None,
    seed: int | None = None,
    cores: int | None = None,
    executor: Executor | None = None,
    file: FileName | None = None,
    progress: bool = True,
    **options: Any,
) -> Power:
    """Estimate a study's power, by simulating it many times and fitting the model to each data set.

    Args:
        test: A coefficient or an expression, such as `"condb"`, whose interval should exclude zero. Or a
            one-sided hypothesis, such as `"condb > 0"`. Or a list of these.
        sizes: The numbers of levels to try, by column, as in `{"subj": [20, 40], "item": 16}`. `"repeats"`
            counts how often each row occurs, and `"rows"` the rows. The design keeps its balance.
        effects: True values to try for the tested parameter; or by name, for any parameters.
        method: `"brm"`, or `"likelihood"` for `lmer` or `glmer`. By default that of the fit, or `"brm"`.
        alpha: The error rate of the test. Intervals have probability `1 - alpha`.
        rope: Succeed instead if the interval lies inside these limits; for `"x > 0"`, above them.
        bayes_factor: Succeed instead if the Bayes factor for the effect is above this, such as 10. A value
            below 1 asks for evidence against the effect.
        width: Succeed instead if the interval is narrower than this.
        prior: The priors of each fit. With a fit, they replace its own.
        observe: A function of a simulated frame and a NumPy generator that returns the data as you would
            get them: with censoring, dropout or exclusions.

    Returns:
        A `Power`. Its `.table` has a row for each scenario, `.required(0.8)` gives a size, and `.paragraph`
        is for a preregistration. A fit that fails counts against the power, and is listed in `.failures`.

    Examples:
        >>> plan = bp.power(reml, test="Days", effects=[3, 5], sizes={"Subject": [18, 36]}, n=50, seed=1)
        >>> plan.table
    """
    schedule, criterion = (
        Schedule(n, seed, cores, executor, progress),
        Criterion(alpha, rope, bayes_factor, width),
    )
    source = _source("power", formula, design, parameters, family, prior, assurance, options)
    source = source.with_single_rows()
    if not (observe is None or callable(observe)):
        raise BrmspyError(
            "observe takes a function, as in lambda data, rng: data.sample(frac=0.9, random_state=rng)."
        )
    if observe is None:
        _refuse_censoring(source.model, "Censor each data set with observe=.")
    counts, tests = _sizes(sizes), read_tests(source.model, test)
    values = _effects(effects, [name for each in tests.values() for name in each.names])
    if taken := [name for name in (*counts, *values) if name in (*RESERVED, *FINDINGS)]:
        raise BrmspyError(f"The results have a column {taken[0]!r} of their own. Rename the design's.")
    analysis = _analysis(formula, method, list(tests.values()), criterion)

    def trials(seed: int) -> list[PowerTrial]:
        points = [source.points(schedule.n, seed, changes) for changes in grid(values)]
        simulators = [(source.simulator(points[0]).resized(size), size) for size in grid(counts)]
        # Effects share their random numbers, which steadies their comparison.
        return [
            PowerTrial(replace(simulator, points=each), analysis, observe, derive_seed(seed, *size.items()))
            for simulator, size in simulators
            for each in points
        ]

    def compute(checkpoint: Checkpoint) -> Power:
        own = trials(seed := schedule.seed_for(checkpoint))
        for trial in own[:: len(grid(values))]:
            analysis.check(trial.example)
        truths = [trial.truth for trial in own]
        found = zip(grid(counts | values), truths, schedule.run(own, seed, checkpoint), strict=True)
        tables = [replicate_table(labels, list(tests), truth, each) for labels, truth, each in found]
        told = wording.simulated(source, own[0].simulator.points, values, schedule.n, seed)
        told += " before it was resized" * bool(counts) + ". "
        told += "Each data set was then altered as real data would be. " * bool(observe)
        told += f"We fitted that model to each {wording.fitted(source, analysis)}. "
        told += wording.judged(analysis, tests)
        return Power(
            pd.concat(tables, ignore_index=True), tuple(counts), tuple(values), schedule.n, seed, told
        )

    def inputs() -> dict[str, Any]:
        # A function is known only by what it does, and a size may name a column that the model does not use.
        examples = [each.example.design.responses for each in trials(0)]
        own = {
            "the tests": [[*tests], [each.label for each in tests.values()]],
            "the sizes": counts,
            "the effects": values,
        }
        return _inputs(source, schedule, analysis) | own | {"the design, or observe": Derived(examples)}

    return _announced(reuse_or_compute(file, Power, inputs, compute))


@_simulates
def recovery(
    formula: Any,
    design: Any = None,
    parameters: Mapping[str, float] | None = None,
    *,
    family: Any = None,
    prior: Any = None,
    n: int = 200,
    seed: int | None = None,
    cores: int | None = None,
    executor: Executor | None = None,
    file: FileName | None = None,
    progress: bool = True,
    **options: Any,
) -> Recovery:
    """Check that `brm` finds the parameters that data were simulated from, on your model and design.

    Without `parameters` or a fit, this is simulation-based calibration: each data set has its own draw from
    the priors, and the true values' ranks among the posterior draws should be uniform.

    Returns:
        A `Recovery`. Its `.table` has each parameter's bias, error and coverage, and tests of calibration.

    Examples:
        >>> priors = [bp.prior("normal(0, 1)", class_=each) for each in ("Intercept", "b", "sigma")]
        >>> bp.recovery("y ~ x", bp.factorial(subj=10, within={"x": [0, 1]}), prior=priors, n=10).table
    """
    schedule = Schedule(n, seed, cores, executor, progress)
    source = _source("recovery", formula, design, parameters, family, prior, False, options)
    source = source.with_single_rows()
    if source.model.noisy:
        raise BrmspyError(
            "The measurements in me() belong to the design and are not simulated, so the distribution of "
            "their true values cannot be recovered. For the coverage of a coefficient, use power()."
        )
    if from_priors := source.stated is None:
        source = replace(source, specification=with_defaults_stated(source.specification, source.model))
    analysis = BySampling((), Criterion())

    def compute(checkpoint: Checkpoint) -> Recovery:
        simulator = source.simulator(source.points(schedule.n, seed := schedule.seed_for(checkpoint)))
        analysis.check(example := PowerTrial(simulator, analysis, None, seed).example)
        named = simulator.truth_for(example)
        truth = {name: named[name] for name in recoverable(source.model)}
        (found,) = schedule.run([RecoveryTrial(simulator, truth, seed)], seed, checkpoint)
        told = wording.simulated(source, simulator.points, (), schedule.n, seed)
        told += f". We fitted that model to each {wording.fitted(source, analysis)}."
        return Recovery.of(list(truth), found, from_priors, seed, told)

    return _announced(reuse_or_compute(file, Recovery, lambda: _inputs(source, schedule, analysis), compute))


@_simulates
def error_rates(
    pruning: Pruning,
    n: int = 500,
    *,
    test: str | Sequence[str] | None = None,
    parameters: Mapping[str, float] | None = None,
    method: str | None = None,
    seed: int | None = None,
    cores: int | None = None,
    executor: Executor | None = None,
    file: FileName | None = None,
    progress: bool = True,
) -> ErrorRates:
    """Estimate the false positives and power of the maximal, the pruned and the intercepts-only analysis.

    Data sets are simulated from the maximal fit, `n` with the tested coefficients at zero and `n` with them
    at their estimates. Each is pruned again by the same rule, without the confirmation by LOO.

    Args:
        pruning: The result of `prune`. From now on, its report includes the rates.
        test: The coefficients to test. By default all but the intercepts.
        parameters: True values to use in place of the maximal fit's estimates, under brms's names.
        method: `"brm"` or `"likelihood"`. By default that of the pruned fit.

    Returns:
        An `ErrorRates`, whose `.table` has a row for each coefficient and analysis.

    Examples:
        >>> bp.prune(reml).error_rates(n=10, seed=1).table
    """
    if not isinstance(pruning, Pruning):
        raise BrmspyError(f"error_rates() takes the result of prune(), not a {type(pruning).__name__}.")
    schedule = Schedule(n, seed, cores, executor, progress)
    source = _source("error_rates", pruning.maximal, None, parameters, None, None, False, {})
    source = source.with_single_rows()
    _refuse_censoring(source.model, "So the error rates of this model are not known.")
    slopes = recoverable(source.model, only_slopes=True)
    if not slopes:
        raise BrmspyError("The model has no coefficient to test, beside its intercepts.")
    tests = read_tests(
        source.model, {name.partition("_")[2]: f"`{name}`" for name in slopes} if test is None else test
    )
    if wrong := [label for label, each in tests.items() if each.expression not in [*map(Name, slopes)]]:
        raise BrmspyError(f"test takes coefficients, among {listing(slopes)}; not {wrong[0]!r}.")
    analysis = _analysis(pruning.maximal, method, list(tests.values()), Criterion())
    keep, rule = pruning.method.keep, RULES[pruning.method.rule]

    def compute(checkpoint: Checkpoint) -> ErrorRates:
        seed, null = schedule.seed_for(checkpoint), {each.names[0]: 0.0 for each in tests.values()}
        simulators = [source.simulator(source.points(1, seed, changes)) for changes in (null, {})]
        own = [PruningTrial(each, analysis, keep, rule, seed) for each in simulators]
        analysis.check(PowerTrial(own[1].simulator, analysis, None, seed).example)
        told = wording.simulated(
            replace(source, fit_name="maximal fit"), own[1].simulator.points, (), schedule.n, seed
        )
        told += (
            ". For the false positives, the tested coefficients were set to zero. We pruned each data set by "
            f"the likelihood-ratio tests of the {rule.name} rule, and fitted the three models "
            f"{wording.fitted(source, analysis)}."
        )
        return ErrorRates.of(list(tests), schedule.run(own, seed, checkpoint), seed, told)

    def inputs() -> dict[str, Any]:
        return _inputs(source, schedule, analysis) | {
            "the tests": list(tests),
            "keep": keep,
            "the rule": rule.name,
        }

    found = _announced(reuse_or_compute(file, ErrorRates, inputs, compute))
    pruning._error_rates[:] = [found]
    return found


def _source(
    caller: str,
    formula: Any,
    design: Any,
    parameters: Any,
    family: Any,
    prior: Any,
    assurance: Any,
    options: Mapping[str, Any],
) -> Source:
    refuse_unknown(caller, options, [*_MODEL_ARGUMENTS, *signature(globals()[caller]).parameters])
    stated, assurance = read_parameters(parameters), check_flag("assurance", assurance)
    if not isinstance(formula, Fit | LikelihoodFit):
        if assurance:
            raise BrmspyError(
                "assurance= draws from a fit's posterior. For the priors, leave out parameters."
            )
        if design is None:
            raise BrmspyError(
                f"{caller}() needs a design as well as the formula, such as one from factorial()."
            )
        chosen = {name: value for name, value in options.items() if name != "stanvars"}
        specification = with_stanvars(
            specify(stated_formula(formula), family, prior, **chosen), options.get("stanvars")
        )
        return Source.of_design(specification, design, None if parameters is None else stated)
    if family is not None or options:
        raise BrmspyError(
            f"{caller}(fit) keeps the fit's model. For another, pass a formula and its parameters."
        )
    if isinstance(formula, LikelihoodFit) and formula.precisions is not None:
        raise BrmspyError(
            f"{caller}() does not take a fit with lmer's weights=. State them in a formula for sigma, "
            "as in bf(formula, 'sigma ~ 1 + offset(-log(w) / 2)')."
        )
    source = Source.of_fit(formula.estimated, formula._source, stated, assurance)
    if prior is not None:
        source = replace(source, specification=source.specification.updated(prior=prior))
    return source if design is None else source.on(as_frame(design))


def _refuse_censoring(model: Model, advice: str) -> None:
    if any(
        call.function == "cens"
        for each in model.specification.responses
        for call in each.formulas["mu"].additions
    ):
        raise BrmspyError(
            "The model does not say which responses will be censored, and complete ones would overstate "
            f"what the study can find. {advice}"
        )


def _sizes(sizes: Any) -> dict[str, list[Any]]:
    if not isinstance(sizes, Mapping | None):
        raise BrmspyError(
            f"sizes takes the numbers to try by column, as in {{'subj': [20, 40]}}, not {sizes!r:.80}."
        )
    return {
        str(name): sorted({count_of(f"A size of {name}", each) for each in listed(given) or [given]})
        for name, given in (sizes or {}).items()
    }


def _effects(effects: Any, tested: Sequence[str]) -> dict[str, list[Any]]:
    if effects is not None and not isinstance(effects, Mapping):
        if len(set(tested)) > 1:
            raise BrmspyError(
                f"Say which parameter effects is for, as in effects={{{tested[0]!r}: [0.1, 0.2]}}."
            )
        effects = {tested[0]: effects}
    return {
        str(name): list(
            dict.fromkeys(read_parameters({name: each})[str(name)] for each in listed(given) or [given])
        )
        for name, given in (effects or {}).items()
    }


def _analysis(fit: Any, method: Any, tests: Sequence[Any], criterion: Criterion) -> Analysis:
    is_likelihood = isinstance(fit, LikelihoodFit)
    method = ("likelihood" if is_likelihood else "brm") if method is None else method
    check_choice("method", method, ("brm", "likelihood"))
    if method == "brm":
        return BySampling(tests, criterion)
    return ByLikelihood(tests, criterion, fit.REML if is_likelihood else True)


def _inputs(source: Source, schedule: Schedule, analysis: Analysis) -> dict[str, Any]:
    method = {"the method": wording.fitted(source, analysis), **vars(analysis.criterion)}
    return (
        source.inputs()
        | method
        | {"n": schedule.n, "the seed": ANY if schedule.seed is None else schedule.seed}
    )


def _announced(result: Result) -> Result:
    if result.caution:
        warn(result.caution)
    return result
