"""The methods paragraph. Every statement in it is read from the result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from brmspy.criteria import Comparison, KFold
from brmspy.display import counted, joined
from brmspy.model import Model, Response
from brmspy.posterior import Posterior
from brmspy.posterior.diagnostics import Diagnostics
from brmspy.posterior.heading import model_fields
from brmspy.pruning import Pruning
from brmspy.reports.prior_text import prior_sentence
from brmspy.reports.wording import by_text

Fits = Mapping[str, Any]

_SUMMARIES = "Estimates are posterior means with 95% equal-tailed credible intervals."
_CRITERIA = {
    "loo": "leave-one-out cross-validation with Pareto-smoothed importance sampling (Vehtari et al., 2017)",
    "waic": "the widely applicable information criterion (Watanabe, 2010)",
    "dic": "the deviance information criterion (Spiegelhalter et al., 2002)",
}


def fit_methods(fit: Any) -> str:
    posterior, fits = fit.posterior, {"": fit}
    model = posterior.model
    verb = "specified" if model.sample_prior == "only" else "fitted"
    opening = (
        f"We {verb} the Bayesian {'multilevel ' * bool(model.blocks)}regression model {_formulas(model)}."
    )
    return " ".join([opening, *_shared_account(fits), _SUMMARIES])


def comparison_methods(comparison: Comparison, fits: Fits) -> str:
    models = joined((f"{name}, {each.formula}" for name, each in comparison.criteria.items()), "; ")
    opening = f"We compared {len(comparison.criteria)} Bayesian regression models: {models}."
    account = [*_shared_account(fits), _SUMMARIES] if len(fits) == len(comparison.criteria) else []
    # The verdict already tells of any problem, without the advice.
    problems = [problem for each in comparison.criteria.values() for problem in each.problems]
    notes = [note for note in comparison.notes if not any(problem in note for problem in problems)]
    return " ".join([opening, *account, _comparison_sentence(comparison), *notes, comparison.verdict])


def pruning_methods(pruning: Pruning) -> str:
    fits = {f"the {name} model": pruning.fits[name] for name in dict.fromkeys(("maximal", pruning.chosen))}
    maximal, final = (_formulas(fit.posterior.model) for fit in (pruning.maximal, pruning.fit))
    opening = f"We began with the Bayesian multilevel regression model {maximal}."
    outcome = "No term was removed." if maximal == final else f"The final model was {final}."
    return " ".join([opening, pruning.method.description, outcome, *_shared_account(fits), _SUMMARIES])


def _formulas(model: Model) -> str:
    return joined(model.specification.formula_lines())


def _shared_account(fits: Fits) -> Iterator[str]:
    models = {name: fit.posterior.model for name, fit in fits.items()}
    for describe in (_data, _families, _coding, prior_sentence):
        yield from _once_or_each({name: describe(model) for name, model in models.items()})
    yield from _once_or_each({name: _sampling(fit.posterior) for name, fit in fits.items()})
    yield from _convergence({name: fit.diagnostics for name, fit in fits.items()})
    yield from _once_or_each({name: _modes(fit) for name, fit in fits.items()})


def _once_or_each(texts: Mapping[str, str]) -> Iterator[str]:
    """What holds for every model is said once, and anything else with the models that it holds for."""
    owners = by_text(texts)
    for text, names in owners.items():
        if text:
            yield text if len(owners) == 1 else f"For {joined(names)}, {text[0].lower()}{text[1:]}"


def _data(model: Model) -> str:
    text = f"The data were {counted(model.n_rows, 'observation')}"
    if levels := model.level_counts:
        text += " from " + joined(f"{counted(count, 'level')} of {group}" for group, count in levels.items())
    if dropped := model.design.dropped.count:
        text += f", after dropping {counted(dropped, 'row')} with missing values"
    ignored = "; the likelihood was ignored, so the draws are from the prior alone"
    return text + ignored * (model.sample_prior == "only") + "."


def _families(model: Model) -> str:
    clauses = [_family(response, len(model.responses) > 1) for response in model.responses]
    if len(model.responses) > 1:
        clauses.append(
            f"residual correlations were {'not ' * model.residuals.has_independent_responses}estimated"
        )
    names = {"student": "Student-t", "lognormal": "standardised lognormal"}
    clauses += [
        f"effects by {block.group} in gr() had a {names[block.dist]} distribution"
        for block in model.blocks
        if block.dist != "gaussian"
    ]
    return f"The {joined(clauses, '; ').removeprefix('the ')}."


def _family(response: Response, is_one_of_several: bool) -> str:
    family = response.family
    links = [f"the {family.links[0]} link"]
    links += [
        f"the {family.link(dpar).name} link for {dpar}"
        for dpar in response.predictors
        if not dpar.startswith("mu")
    ]
    owner = f" of {response.label}" * is_one_of_several
    return f"the response distribution{owner} was {family.name.replace('_', ' ')}, with {joined(links)}"


def _coding(model: Model) -> str:
    """In the summary's own words."""
    fields = dict(model_fields(model))
    clauses = [f"the factor {line.replace(': ', ' had ', 1)}" for line in model.design.coding]
    clauses += [f"the term {line.replace(': ', ' had ', 1)}" for line in model.design.recipe.describe_terms()]
    openings = {"Event": "the event was", "Order": "the categories were ordered as", "Base": "the outcome"}
    for name, opening in openings.items():
        clauses += [f"{opening} {line}" for line in fields.get(name, "").splitlines()]
    return f"T{joined(clauses, '; ')[1:]}." if clauses else ""


def _sampling(posterior: Posterior) -> str:
    sampler = posterior.sampler
    engine = f"{'CmdStan' if posterior.engine == 'cmdstan' else 'stanli'} {posterior.engine_version}"
    thinning = f", thinned by {sampler.thin}" * (sampler.thin > 1)
    return (
        "Sampling used the Python package brmspy, which follows the model syntax of brms (Bürkner, 2017), "
        f"and the No-U-Turn sampler (Hoffman & Gelman, 2014) of Stan (Carpenter et al., 2017) in {engine}, "
        f"with {counted(posterior.n_chains, 'chain')} of {counted(sampler.draws, 'iteration')} after a "
        f"warm-up of {sampler.warmup:,}{thinning} ({counted(posterior.n_draws, 'draw')} in all) and a target "
        f"acceptance rate of {sampler.adapt_delta:g}."
    )


def _modes(fit: Any) -> str:
    method = "Each mode was sampled on its own, and weighted by bridge sampling (Meng & Wong, 1996)."
    return " ".join([*fit.diagnostics.notes, *[method] * fit.posterior.has_several_modes])


def _convergence(found: Mapping[str, Diagnostics]) -> Iterator[str]:
    measures = np.array([(each.max_rhat, each.min_ess_bulk, each.min_ess_tail) for each in found.values()])
    rhat, (bulk, tail) = measures[:, 0].max(), measures[:, 1:].min(axis=0)
    scope = f" of {joined(found)}" if any(found) else ""
    if not np.isnan(measures).any():
        yield (
            f"Over the summarised parameters{scope}, the largest R-hat (Vehtari et al., 2021) was "
            f"{rhat:.3f}, and the smallest bulk and tail effective sample sizes were "
            f"{bulk:,.0f} and {tail:,.0f}."
        )
    count = sum(each.divergences for each in found.values())
    divergences = counted(count, "divergent transition") if count else "no divergent transitions"
    yield f"{'These fits' if len(found) > 1 else 'The fit'} had {divergences}."
    if troubled := [name for name, each in found.items() if each.problems]:
        whose = f" for {joined(troubled)}" * (len(found) > 1)
        yield f"The sampler's diagnostics raised warnings{whose}, so these results are provisional."


def _comparison_sentence(comparison: Comparison) -> str:
    first = next(iter(comparison.criteria.values()))
    method = (
        f"{first.K}-fold cross-validation on shared folds"
        if isinstance(first, KFold)
        else _CRITERIA[first.name]
    )
    if first.name == "loo" and first.scored.grouping is not None:
        method = "leave-one-group-out cross-validation"
    return (
        "The models' expected log predictive density (elpd) was estimated by "
        f"{method}, over {len(comparison.pointwise):,} {first.scored.noun}."
    )
