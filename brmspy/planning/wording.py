"""How a simulation was done, in sentences for a preregistration."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from importlib.metadata import version

import numpy as np

from brmspy.display import counted, joined
from brmspy.families import Family
from brmspy.inference.statements import Statement
from brmspy.parameters.declarations import Arrays
from brmspy.planning.analyses import Analysis, ByLikelihood, Criterion
from brmspy.planning.scenarios import Source
from brmspy.planning.truth import settable
from brmspy.posterior.estimates import percent

MOST_LISTED = 30


def simulated(source: Source, points: Arrays, varied: Collection[str], n: int, seed: int) -> str:
    model, stated = source.model, source.stated or {}
    families = joined(dict.fromkeys(_family(each.family) for each in model.responses))
    levels = dict.fromkeys(f"{len(np.unique(each.index)):,} levels of {each.group}" for each in model.blocks)
    values = {name: value for name, value in settable(model, points).items() if name not in varied}
    is_fixed = source.stated is not None and not source.is_uncertain
    listed = [
        f"{name} = {value if name in stated else float(f'{value:.3g}'):.12g}"
        for name, value in values.items()
        if is_fixed or name in stated
    ]
    changes = " with our changes" * bool(source.fit and stated)
    told = f" ({', '.join(listed)})" if 0 < len(listed) <= MOST_LISTED else ""
    coding = "".join(f"{_coded(line)} " for line in model.design.coding)
    return (
        f"With brmspy {version('brmspy-stan')} (seed {seed}), we simulated {counted(n, 'data set')} for each "
        f"scenario from the {families} model {'; '.join(source.specification.formula_lines())}, with the "
        f"parameters {source.origin}{changes}{told}. {coding}"
        f"The design had {joined([counted(model.n_rows, 'row'), *levels])}"
    )


def _coded(line: str) -> str:
    """A coefficient's value means nothing without its contrast."""
    name, is_factor, coding = line.partition(": ")
    return f"The factor {name} had {coding}." if is_factor else f"{line[0].upper()}{line[1:]}."


def _family(family: Family) -> str:
    """The parameters are on the scale of the link."""
    links = [family.link(each.name).name for each in family.dpars if each.name == "mu"]
    return family.name + "".join(f" ({link} link)" for link in links if link != "identity")


def fitted(source: Source, analysis: Analysis | None) -> str:
    if isinstance(analysis, ByLikelihood):
        if source.model.responses[0].family.normal_scale is None:
            return "by maximum likelihood, with Laplace's approximation and Wald's z"
        return f"by {'REML' if analysis.reml else 'maximum likelihood'}, with Satterthwaite's t"
    priors = [
        f"{each.text} for {' '.join(filter(None, each.target))}"
        for each in source.specification.priors
        if each.text
    ]
    return (
        f"by MCMC, with {f'the priors {joined(priors)}, and otherwise ' if priors else ''}the default priors"
    )


def judged(analysis: Analysis, labels: Mapping[str, Statement]) -> str:
    kind = "confidence" if isinstance(analysis, ByLikelihood) else "credible"
    goals = [_goal(analysis.criterion, test, label, kind) for label, test in labels.items()]
    return f"A study succeeded if {joined(goals, '; ')}{', each counted apart' * (len(goals) > 1)}."


def _goal(criterion: Criterion, test: Statement, label: str, kind: str) -> str:
    subject = test.label.removesuffix(f" {test.sign} 0") if test.sign else label
    interval = f"the {percent(1 - criterion.alpha)}% {kind} interval of {subject}"
    if criterion.width is not None:
        return f"{interval} was narrower than {criterion.width:g}"
    if criterion.rope is not None:
        side = {">": "above", "<": "below"}.get(test.sign, "inside")
        return f"{interval} lay {side} the region from {criterion.rope[0]:g} to {criterion.rope[1]:g}"
    if (ratio := criterion.bayes_factor) is not None:
        side, size = ("against", ratio) if ratio > 1 else ("for", 1 / ratio)
        return f"the Bayes factor {side} {subject} = 0 was above {size:.3g}"
    if test.sign not in ("<", ">"):
        return f"{interval} excluded zero"
    if kind == "confidence":
        return f"the one-sided test of {test.label} had p < {criterion.alpha:g}"
    return f"the posterior probability of {test.label} was above {1 - criterion.alpha:g}"
