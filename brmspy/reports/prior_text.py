"""A model's priors in words, read from the densities that were sampled."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from brmspy.display import joined
from brmspy.model import Correlation, Model, Parameter, Predictor, declarations
from brmspy.model.draws import covered_sds, stated_parameters
from brmspy.model.names import is_centred
from brmspy.parameters.declarations import Correlations, Simplex
from brmspy.parameters.naming import CENTRED, B
from brmspy.priors import Density
from brmspy.priors.distributions import DISTRIBUTIONS

_Assigned = Sequence[tuple[str, str]]


def prior_sentence(model: Model) -> str:
    """Parameters that share a prior are named together."""
    targets: dict[str, list[str]] = {}
    for noun, assigned in _kinds(model):
        for text, target in _named(noun, assigned):
            targets.setdefault(text, []).append(target)
    clauses = [f"{text} for {joined(names)}" for text, names in targets.items()]
    return f"The priors were {joined(clauses, '; ')}." if clauses else ""


def density_text(density: Density) -> str:
    if density.is_constant:
        return f"a fixed value of {density.args[0]:.6g}"
    text, least, most = _call(density.name, density.args), density.lower, density.upper
    if not density.is_proper:
        text, least, most = "flat", -math.inf, math.inf
    elif density.name == "log_uniform":
        return f"log-uniform from {least:.6g} to {most:.6g}"
    else:
        least, most = DISTRIBUTIONS[density.name].support(*density.args)
    limits = [f"above {density.lower:.6g}"] * (density.lower > least)
    limits += [f"below {density.upper:.6g}"] * (density.upper < most)
    return f"{text} restricted to values {joined(limits)}" if limits else text


def _call(name: str, arguments: Sequence[float]) -> str:
    return f"{name}({', '.join(f'{value:.6g}' for value in arguments)})"


def _named(noun: str, assigned: _Assigned) -> Iterator[tuple[str, str]]:
    """The commonest prior of a kind goes to its noun, and the exceptions by name."""
    if not assigned:
        return
    common, count = Counter(text for _, text in assigned).most_common(1)[0]
    is_shared = bool(noun) and (count > 1 or len(assigned) == 1)
    yield from ((text, name) for name, text in assigned if text != common or not is_shared)
    if is_shared:
        plural = noun.replace("(s)", "s" * (count > 1))
        yield common, f"the {'other ' * (count < len(assigned))}{plural}"


def _own(parameters: Sequence[Parameter]) -> _Assigned:
    return list({each.name: density_text(each.prior) for each in parameters}.items())


def _matrix(correlation: Correlation) -> str:
    prior = correlation.prior
    if prior.name == "lkj":
        return _call("LKJ", prior.args)
    rows = ", ".join(_call("", row) for row in prior.scale)
    return f"inverse-Wishart with {prior.args[0]:g} degrees of freedom and scale matrix ({rows})"


def _where(predictors: Iterable[Predictor]) -> str:
    return " at the predictors' means" * any(each.design.centres.any() for each in predictors)


def _kinds(model: Model) -> Iterator[tuple[str, _Assigned]]:
    centred = [each for each in model.predictors if is_centred(each)]
    intercepts = [
        (
            f"the {each.prefix.replace('_', ' ')}intercept{_where([each])}",
            density_text(each.coefficients[0].prior),
        )
        for each in centred
    ]
    # Without the mean's among them, "the intercept" would be taken for one that has another prior, or none.
    has_mean = all(is_centred(each) for each in model.predictors if each.dpar.startswith("mu"))
    yield f"intercept(s){_where(centred)}" * has_mean, intercepts
    nouns: dict[str, list[Parameter]] = {}
    covered, others = covered_sds(model), list[Parameter]()
    for entry, parameter in stated_parameters(model):
        if entry.kind != CENTRED and parameter.name not in covered:
            (nouns.setdefault(entry.kind.noun, []) if entry.kind.noun else others).append(parameter)
    yield B.noun, _own(nouns.pop(B.noun, []))
    ordinal = [each for each in model.responses if each.thresholds]
    where = _where(model.predictors[each.predictors["mu"]] for each in ordinal)
    thresholds = _own([p for each in ordinal for p in each.thresholds])
    yield f"threshold(s){where}", [(name + where, text) for name, text in thresholds]
    yield from ((noun, _own(parameters)) for noun, parameters in nouns.items())
    yield "", list(dict.fromkeys(_joint_priors(model)))
    yield "", _own(others)


def _joint_priors(model: Model) -> Iterator[tuple[str, str]]:
    for each in declarations(model):
        if isinstance(each, Simplex):
            name = each.entries[0].label.rpartition("1[")[0]
            yield f"the simplex of {name}", _call("Dirichlet", each.concentrations)
        elif isinstance(each, Correlations):
            for correlation, (entry, *_) in zip(each.sets, each.entries, strict=True):
                kind = "correlation" if correlation.prior.name == "lkj" else "covariance"
                yield (
                    f"the {kind}s by {entry.group}" if entry.group else f"the residual {kind} matrix",
                    _matrix(correlation),
                )
