"""The methods section, with its priors and references. Every statement in it is read from the result."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from brmspy.criteria import Comparison, Criterion, KFold, Loo
from brmspy.criteria.left_out import INTEGRATION, MATCHING, PROCESS, PSIS, REFIT
from brmspy.design.encoded import is_category_specific
from brmspy.display import counted, joined
from brmspy.model import Correlation, Model, Parameter, Predictor, Response, declarations
from brmspy.model.copula import Copula
from brmspy.model.draws import covered_sds, stated_parameters
from brmspy.model.mixtures import describe_mixtures
from brmspy.model.names import is_centred
from brmspy.model.readable import ReadableNames
from brmspy.model.series import describe_series
from brmspy.parameters.declarations import Correlations, Simplex
from brmspy.parameters.naming import CENTRED, SD, B
from brmspy.posterior import Posterior
from brmspy.posterior.diagnostics import Diagnostics
from brmspy.posterior.summary import model_fields
from brmspy.priors import Density
from brmspy.priors.distributions import DISTRIBUTIONS
from brmspy.priors.shrinkage import shrinkage_text
from brmspy.pruning import Pruning
from brmspy.pruning.wording import FINAL, MAXIMAL
from brmspy.reports.document import by_text, has_draws

Fits = Mapping[str, Any]

_SUMMARIES = "Estimates are posterior means with 95% equal-tailed credible intervals."
_CRITERIA = {
    "loo": "leave-one-out cross-validation with Pareto-smoothed importance sampling (Vehtari et al., 2017)",
    "waic": "the widely applicable information criterion (Watanabe, 2010)",
    "dic": "the deviance information criterion (Spiegelhalter et al., 2002)",
}


def methods_of(result: Any) -> str:
    """Paragraphs, with a blank line between them."""
    if isinstance(result, Pruning):
        return pruning_methods(result)
    return comparison_methods(result, result.fits) if isinstance(result, Comparison) else fit_methods(result)


def _paragraphs(*sentences: Iterable[str]) -> str:
    return "\n\n".join(filter(None, (" ".join(filter(None, each)) for each in sentences)))


def _kind(fit: Any) -> str:
    model = fit.estimated.model
    if has_draws(fit):
        return (
            f"Bayesian {'non-linear ' * model.has_curves}{'multilevel ' * bool(model.blocks)}regression model"
        )
    return f"{'generalised ' * (not fit.estimates.has_sigma)}linear {'mixed ' * bool(model.blocks)}model"


def fit_methods(fit: Any) -> str:
    model, fits = fit.estimated.model, {"": fit}
    opening = (
        f"We {'specified' if model.sample_prior == 'only' else 'fitted'} the {_kind(fit)} {_formulas(model)}."
    )
    return _paragraphs([opening, *_models(fits)], _priors(fits), _estimation(fits))


def comparison_methods(comparison: Comparison, fits: Fits) -> str:
    models = joined((f"{name}, {each.formula}" for name, each in comparison.criteria.items()), "; ")
    opening = f"We compared {len(comparison.criteria)} Bayesian regression models: {models}."
    known = fits if len(fits) == len(comparison.criteria) else {}
    # The verdict tells of any problem, without the advice; and `_scoring` how rows were scored.
    told = [text for each in comparison.criteria.values() for text in each.problems]
    told += ["LOO scored"]
    notes = [note for note in comparison.notes if not any(text in note for text in told)]
    finding = [_comparison_sentence(comparison), *_scoring(comparison.criteria), *notes, comparison.verdict]
    return _paragraphs(
        [opening, *_models(known)], _priors(known), _estimation(known) if known else (), finding
    )


def pruning_methods(pruning: Pruning) -> str:
    chosen = dict.fromkeys((MAXIMAL, pruning.chosen))
    fits, first = {f"the {name} model": pruning.fits[name] for name in chosen}, {"": pruning.maximal}
    model = pruning.maximal.estimated.model
    opening = f"We began with the maximal {_kind(pruning.maximal)}, {_formulas(model)}."
    *screen, confirmation = pruning.method.description.split("\n\n")
    criteria = pruning.comparison.criteria if pruning.comparison and FINAL in chosen else {}
    scoring = _scoring({f"the {name} model": criteria[name] for name in chosen if name in criteria})
    outcome = f"The final model was {_formulas(pruning.fit.estimated.model)}." * (FINAL in chosen)
    text = _paragraphs(
        [opening, *_models(first)],
        _priors(first),
        screen,
        [confirmation, *scoring, outcome],
        _estimation(fits),
    )
    return _in_words(pruning.names.formula(text), model, pruning.names)


def _in_words(text: str, model: Model, names: ReadableNames) -> str:
    """With words for the names of coefficients and SDs, such as `b_fb`."""
    words = {}
    for entry, _ in stated_parameters(model):
        if entry.kind == B and not entry.is_intercept:
            words[entry.name] = f"the coefficient of {names.coefficient(entry.label)}"
        elif entry.kind == SD:
            words[entry.name] = (
                f"the SD of {names.coefficient(entry.label[3:-1], entry.group)} by {entry.group}"
            )
    known = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    return re.sub(rf"(?<!\w)(?:{known})(?!\w)", lambda found: words[found[0]], text) if words else text


def _formulas(model: Model) -> str:
    return joined(model.specification.formula_lines())


def _models(fits: Fits) -> Iterator[str]:
    for describe in (_data, _families, _coding):
        yield from _once_or_each({name: describe(fit.estimated.model) for name, fit in fits.items()})


def _priors(fits: Fits) -> Iterator[str]:
    return _once_or_each(
        {name: prior_sentence(fit.posterior.model) for name, fit in fits.items() if has_draws(fit)}
    )


def _pooling(posterior: Posterior) -> str:
    frames = posterior.model.imputations
    sentence = (
        f"These chains were pooled from {frames} imputed data sets, and convergence was judged within each."
    )
    return sentence * bool(frames)


def _estimation(fits: Fits) -> Iterator[str]:
    if not all(map(has_draws, fits.values())):
        for describe in (_likelihood, _tests, _faults):
            yield from _once_or_each({name: describe(fit) for name, fit in fits.items()})
        return
    for told in (_software, _sampling, _pooling, _acceptance):
        yield from _once_or_each({name: told(fit.posterior) for name, fit in fits.items()})
    yield from _convergence({name: fit.diagnostics for name, fit in fits.items()})
    yield from _once_or_each({name: _modes(fit) for name, fit in fits.items()})
    yield _SUMMARIES


def _likelihood(fit: Any) -> str:
    method = f"{'restricted ' * fit.REML}maximum likelihood"
    method += ", with the Laplace approximation" * (not fit.estimates.has_sigma and bool(fit.ngrps))
    weights = " Each row's residual variance was divided by its weight." * (fit.precisions is not None)
    software = "the Python package brmspy, which follows lme4 (Bates, Mächler, et al., 2015)"
    return f"Estimation was by {method}, in {software}.{weights}"


def _tests(fit: Any) -> str:
    tests = (
        "t tests with Satterthwaite's degrees of freedom (Kuznetsova et al., 2017)"
        if fit.estimates.has_sigma
        else "Wald z tests"
    )
    return f"Coefficients have 95% confidence intervals and p-values from {tests}."


def _faults(fit: Any) -> str:
    if not fit.converged:
        return "The fit did not converge, so these results are provisional."
    return "The fit was singular: some group-level variance was estimated as zero." * fit.is_singular


_RESCORING = {
    INTEGRATION: "by integrating out the row's own group-level effects",
    PROCESS: "by integrating out the Gaussian process",
    MATCHING: "by moment matching (Paananen et al., 2021)",
    REFIT: "by a refit",
}


def _scoring(criteria: Mapping[str, Criterion]) -> Iterator[str]:
    """How each row got its leave-one-out score."""
    return _once_or_each({name: _rescored(each) for name, each in criteria.items() if isinstance(each, Loo)})


def _rescored(loo: Loo) -> str:
    counts, noun = loo.scored_by.value_counts(), loo.scored.noun
    ways = {PSIS: "by importance sampling", **_RESCORING}
    (count, how), *rest = ((counts[method], words) for method, words in ways.items() if method in counts)
    others = [f"{number:,} {words}" for number, words in rest]
    first = f"{'' if others else 'All '}{count:,} {noun} were scored {how}"
    left = f"; for {loo.is_high.sum():,} of them the Pareto k stayed above {loo.k_threshold:.2g}" * bool(
        loo.is_high.any()
    )
    return f"{joined([first, *others])}{left}."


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
    if gaps := [f"{count} of {label}" for label, count in model.design.imputed_counts.items()]:
        text += f"; missing values ({joined(gaps)}) were imputed in the model, as missing at random"
    if noisy := [each.label for each in model.design.latent if each.has_noise]:
        text += f"; the true values of {joined(noisy)} were estimated, given errors of known SD"
    ignored = "; the likelihood was ignored, so the draws are from the prior alone"
    return text + ignored * (model.sample_prior == "only") + "."


def _families(model: Model) -> str:
    clauses = [_family(response, len(model.responses) > 1) for response in model.responses]
    if len(model.responses) > 1:
        clauses.append(
            f"residual correlations were {'not ' * model.residuals.has_independent_responses}estimated"
            + " through a Gaussian copula" * isinstance(model.residuals, Copula)
        )
    if series := describe_series(model):
        clauses.append(f"residuals were modelled as {' '.join(series.split())}")
    names = {"student": "Student-t", "lognormal": "standardised lognormal"}
    clauses += [
        line.replace(" is ", " was ").replace(
            "; their intercepts ascend", ", in the order of their intercepts"
        )
        for line in describe_mixtures(model)
    ]
    clauses += [
        f"effects by {block.group} in gr() had a {names[block.dist]} distribution"
        for block in model.blocks
        if block.dist != "gaussian"
    ]
    clauses += [
        f"effects by {block.group} covaried between levels in proportion to the known matrix {matrix.name}"
        for block in model.blocks
        if (matrix := block.covariance)
    ]
    return f"The {joined(clauses, '; ').removeprefix('the ')}."


def _family(response: Response, is_one_of_several: bool) -> str:
    family = response.family
    means = [
        dpar for dpar in response.predictors if family.owner(dpar)[0] is not family and dpar.startswith("mu")
    ]
    links = [f"the {family.link(dpar).name} link for {dpar}" for dpar in means] or [
        f"the {family.links[0]} link"
    ]
    links += [
        f"the {family.link(dpar).name} link for {dpar}"
        for dpar in response.predictors
        if not (dpar.startswith("mu") or is_category_specific(dpar))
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


def _software(posterior: Posterior) -> str:
    engine = f"{'CmdStan' if posterior.engine == 'cmdstan' else 'stanli'} {posterior.engine_version}"
    return (
        "Sampling used the Python package brmspy, which follows the model syntax of brms (Bürkner, 2017), "
        f"and the No-U-Turn sampler (Hoffman & Gelman, 2014) of Stan (Carpenter et al., 2017) in {engine}."
    )


def _sampling(posterior: Posterior) -> str:
    sampler = posterior.sampler
    thinning = f", thinned by {sampler.thin}" * (sampler.thin > 1)
    opening = "The"
    if count := len(posterior.part_codes):
        opening = f"The model's {count} parts share no parameter, and were sampled apart. For each, the"
    return (
        f"{opening} sampler ran {counted(posterior.n_chains, 'chain')} of "
        f"{counted(sampler.draws, 'iteration')} after a warm-up of {_up_to(posterior)}{sampler.warmup:,}"
        f"{thinning} ({counted(posterior.n_draws, 'draw')} in all)."
    )


def _up_to(posterior: Posterior) -> str:
    """A fit in parts has the settings of the part that needed most care."""
    return "up to " * (bool(posterior.part_codes) and not posterior.sampler.has_short_warmup)


def _acceptance(posterior: Posterior) -> str:
    if posterior.sampler.has_short_warmup:
        return f"The mean acceptance rate was {posterior.statistics['accept_stat__'].mean():.2f}."
    return f"The target acceptance rate was {_up_to(posterior)}{posterior.sampler.adapt_delta:g}."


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
    if density.is_shrunk:
        return shrinkage_text(density.name, density.args)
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
            yield (
                each.meaning if each.entries[0].is_family_parameter else f"the simplex of {name}",
                _call("Dirichlet", each.concentrations),
            )
        elif isinstance(each, Correlations):
            for correlation, (entry, *_) in zip(each.sets, each.entries, strict=True):
                kind = "correlation" if correlation.prior.name == "lkj" else "covariance"
                yield (
                    f"the {kind}s by {entry.group}" if entry.group else f"the residual {kind} matrix",
                    _matrix(correlation),
                )


_WORKS = {
    "Bates et al., 2015": (
        "Bates, D., Kliegl, R., Vasishth, S., & Baayen, H. (2015). Parsimonious mixed models. "
        "arXiv:1506.04967."
    ),
    "Bates, Mächler, et al., 2015": (
        "Bates, D., Mächler, M., Bolker, B., & Walker, S. (2015). Fitting linear mixed-effects models using "
        "lme4. Journal of Statistical Software, 67(1), 1–48."
    ),
    "Bürkner, 2017": (
        "Bürkner, P.-C. (2017). brms: An R package for Bayesian multilevel models using Stan. Journal of "
        "Statistical Software, 80(1), 1–28."
    ),
    "Carpenter et al., 2017": (
        "Carpenter, B., Gelman, A., Hoffman, M. D., Lee, D., Goodrich, B., Betancourt, M., Brubaker, M., "
        "Guo, J., Li, P., & Riddell, A. (2017). Stan: A probabilistic programming language. Journal of "
        "Statistical Software, 76(1), 1–32."
    ),
    "Hoffman & Gelman, 2014": (
        "Hoffman, M. D., & Gelman, A. (2014). The No-U-Turn sampler: Adaptively setting path lengths in "
        "Hamiltonian Monte Carlo. Journal of Machine Learning Research, 15, 1593–1623."
    ),
    "Kuznetsova et al., 2017": (
        "Kuznetsova, A., Brockhoff, P. B., & Christensen, R. H. B. (2017). lmerTest package: Tests in linear "
        "mixed effects models. Journal of Statistical Software, 82(13), 1–26."
    ),
    "Matuschek et al., 2017": (
        "Matuschek, H., Kliegl, R., Vasishth, S., Baayen, H., & Bates, D. (2017). Balancing Type I error and "
        "power in linear mixed models. Journal of Memory and Language, 94, 305–315."
    ),
    "Meng & Wong, 1996": (
        "Meng, X.-L., & Wong, W. H. (1996). Simulating ratios of normalizing constants via a simple "
        "identity: A theoretical exploration. Statistica Sinica, 6(4), 831–860."
    ),
    "Paananen et al., 2021": (
        "Paananen, T., Piironen, J., Bürkner, P.-C., & Vehtari, A. (2021). Implicitly adaptive importance "
        "sampling. Statistics and Computing, 31, Article 16."
    ),
    "Spiegelhalter et al., 2002": (
        "Spiegelhalter, D. J., Best, N. G., Carlin, B. P., & van der Linde, A. (2002). Bayesian measures of"
        " model complexity and fit. Journal of the Royal Statistical Society B, 64(4), 583–639."
    ),
    "Stram & Lee, 1994": (
        "Stram, D. O., & Lee, J. W. (1994). Variance components testing in the longitudinal mixed effects "
        "model. Biometrics, 50(4), 1171–1177."
    ),
    "Vehtari et al., 2017": (
        "Vehtari, A., Gelman, A., & Gabry, J. (2017). Practical Bayesian model evaluation using "
        "leave-one-out cross-validation and WAIC. Statistics and Computing, 27(5), 1413–1432."
    ),
    "Vehtari et al., 2021": (
        "Vehtari, A., Gelman, A., Simpson, D., Carpenter, B., & Bürkner, P.-C. (2021). Rank-normalization, "
        "folding, and localization: An improved R-hat for assessing convergence of MCMC. Bayesian Analysis,"
        " 16(2), 667–718."
    ),
    "Watanabe, 2010": (
        "Watanabe, S. (2010). Asymptotic equivalence of Bayes cross validation and widely applicable "
        "information criterion in singular learning theory. Journal of Machine Learning Research, 11, "
        "3571–3594."
    ),
}


def cited_in(text: str) -> list[str]:
    return [work for citation, work in _WORKS.items() if citation in text]
