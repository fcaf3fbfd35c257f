"""What is needed to repeat an analysis: its calls, seeds, data, versions and Stan programs."""

from __future__ import annotations

import hashlib
import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from brmspy.arrays import is_counter
from brmspy.backends import FitSettings
from brmspy.criteria import Comparison, KFold
from brmspy.display import Fields, Paragraph, joined
from brmspy.model import BrmsFormula, Model
from brmspy.posterior import Posterior
from brmspy.pruning import Pruning
from brmspy.reports.document import Attachment, Code, Part, ReportSection, by_text, has_draws
from brmspy.stan import translate

Fits = Mapping[str, Any]


def repetition(
    fits: Fits, calls: Sequence[str], seeds: Sequence[tuple[str, str]] = ()
) -> list[ReportSection]:
    posteriors = {name: fit.posterior for name, fit in fits.items() if has_draws(fit)}
    code = [ReportSection("Stan code", programs(posteriors), is_appendix=True)] if posteriors else []
    return [ReportSection("Reproducibility", _provenance(fits, calls, seeds), is_appendix=True), *code]


_PACKAGES = {
    "brmspy": "brmspy-stan",
    "NumPy": "numpy",
    "SciPy": "scipy",
    "pandas": "pandas",
    "matplotlib": "matplotlib",
}
_HASHED = 'fit.data.sort_index(axis=1).to_csv(index=False, lineterminator="\\n")'
_SETTINGS = (
    "chains",
    "iter",
    "warmup",
    "thin",
    "until",
    "init",
    "control",
    "parameterization",
    "backend",
    "seed",
)


def data_hash(model: Model) -> str:
    text = model.design.data.sort_index(axis=1).to_csv(index=False, lineterminator="\n")
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def _provenance(fits: Fits, calls: Sequence[str], seeds: Sequence[tuple[str, str]]) -> list[Part]:
    sampling: dict[str, Callable[[Any], str]] = {
        "Seed": lambda fit: str(fit.posterior.sampler.seed),
        "Engine": lambda fit: f"{fit.posterior.engine} {fit.posterior.engine_version}",
        "Sampler": lambda fit: _sampler(fit.posterior),
    }
    facts = sampling if all(map(has_draws, fits.values())) else {}
    facts["Data (SHA-256)"] = lambda fit: data_hash(fit.estimated.model)
    versions = [
        f"Python {platform.python_version()}",
        *(f"{name} {version(package)}" for name, package in _PACKAGES.items()),
    ]
    items = [(name, _for_each_model(fits, fact)) for name, fact in facts.items() if fits]
    parts: list[Part] = [Fields([*items, *seeds, ("Report written with", ", ".join(versions))])]
    if fits:
        parts.append(
            Paragraph(f"The hash covers the rows and columns that a model uses, as the UTF-8 of {_HASHED}.")
        )
    if calls:
        parts.append(Code("\n".join(["import brmspy as bp", "", *calls]), "python"))
    return parts


def programs(posteriors: Mapping[str, Posterior]) -> list[Part]:
    """Print the textbook program, and attach the one that ran. Models of the same shape share theirs."""
    textbook = {name: translate(each.model, "plain").code for name, each in posteriors.items()}
    ran = {name: each.code or _in_parts(each.part_codes) for name, each in posteriors.items()}
    sampled = {name: code for name, code in ran.items() if code != textbook[name]}

    def whose(names: Sequence[str]) -> str:
        return f" for {joined(names)}" * any(names)

    return [
        *(
            Code(code, "stan", f"The model in Stan{whose(names)}")
            for code, names in by_text(textbook).items()
        ),
        *[Paragraph("The sampler ran the same model in other coordinates.")] * bool(sampled),
        *(
            Attachment(code, f"The program that ran{whose(names)}")
            for code, names in by_text(sampled).items()
        ),
    ]


def _in_parts(codes: Sequence[str]) -> str:
    return "\n".join(
        f"// Part {k} of {len(codes)}, which share no parameter. Each is a program of its own.\n{code}"
        for k, code in enumerate(codes, start=1)
    )


def _for_each_model(fits: Fits, fact: Callable[[Any], str]) -> str:
    owners = by_text({name: fact(fit) for name, fit in fits.items()})
    return "\n".join(text + f" ({', '.join(names)})" * (len(owners) > 1) for text, names in owners.items())


def _sampler(posterior: Posterior) -> str:
    sampler = posterior.sampler
    steps = "brmspy's short warm-up" if sampler.has_short_warmup else f"adapt_delta = {sampler.adapt_delta:g}"
    return f"{steps}, max_treedepth = {sampler.max_treedepth}"


def brm_call(posterior: Posterior, variable: str) -> str:
    """Python that gives these draws again, from a frame named `data`."""
    settings, defaults = posterior.settings, FitSettings()
    options = [
        f"{name}={getattr(settings, name)!r}"
        for name in _SETTINGS
        if getattr(settings, name) != getattr(defaults, name)
    ]
    function = "brm_multiple" if posterior.model.imputations else "brm"
    return _call(variable, function, [*_model_arguments(posterior.model), ", ".join(options)])


def fit_call(fit: Any, variable: str) -> str:
    if has_draws(fit):
        return brm_call(fit.posterior, variable)
    if not fit.estimates.has_sigma:
        return _call(variable, "glmer", list(_model_arguments(fit.model)))
    arguments = [each for each in _model_arguments(fit.model) if not each.startswith("family=")]
    if fit.precisions is not None:
        arguments.append(f"weights={fit._weights_column!r}" if fit._weights_column else "weights=weights")
    return _call(variable, "lmer", [*arguments, f"REML={fit.REML}"])


def _call(variable: str, function: str, arguments: Sequence[str]) -> str:
    return "\n".join([f"{variable} = bp.{function}(", *(f"    {each}," for each in arguments), ")"])


def _model_arguments(model: Model) -> Iterator[str]:
    specification, gaps = model.specification, model.design.inherited_gaps
    formula = specification.formula
    yield _formula(formula) if isinstance(formula, BrmsFormula) else repr(formula)
    yield f"bp.drop_na(data, {gaps!r})" if gaps else "data"
    if len(families := {response.family for response in specification.responses}) == 1:
        yield f"family=bp.{families.pop()!r}"
    if specification.priors:
        yield "prior=[\n" + "".join(f"        bp.{prior},\n" for prior in specification.priors) + "    ]"
    if specification.contrasts:
        yield f"contrasts={_literal(specification.contrasts)}"
    if specification.knots:
        yield f"knots={dict(specification.knots)!r}"
    for argument, names in ("functions", specification.functions), ("data2", specification.data2):
        if names:
            yield f"{argument}={{" + ", ".join(f"{name!r}: {name}" for name in sorted(names)) + "}"
    if specification.sample_prior != "no":
        yield f"sample_prior={specification.sample_prior!r}"


def _formula(formula: BrmsFormula) -> str:
    calls = [
        "bp.bf("
        + ", ".join(
            [
                *replace(part, family=None).arguments("bp."),
                *[f"family=bp.{part.family!r}"] * (part.family is not None),
            ]
        )
        + ")"
        for part in formula.parts
    ]
    return " + ".join([*calls, *formula.settings("bp.")])


def _literal(value: Any) -> str:
    if isinstance(value, pd.DataFrame):
        named = value.set_axis(value.columns + 1, axis=1) if is_counter(value.columns) else value
        return repr(named.to_dict("list" if is_counter(value.index) else "dict"))
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_literal(key)}: {_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, pd.Series):
        return _literal(value.to_frame())
    return repr(np.asarray(value).tolist())


def pruning_calls(pruning: Pruning) -> list[str]:
    return [_maximal_call(pruning), _prune_call(pruning)]


def _maximal_call(pruning: Pruning) -> str:
    """The fit as it was given: the candidates inherit its settings, and not those of its refit."""
    if not has_draws(pruning.maximal):
        return fit_call(pruning.maximal, "maximal")
    posterior, given = pruning.maximal.posterior, pruning._given_settings
    call = brm_call(replace(posterior, settings=given or posterior.settings), "maximal")
    if given is None and "The maximal model sampled badly" in pruning.verdict:
        return f"# These are a refit's settings. To repeat the pruning, use the first fit's.\n{call}"
    return call


def _prune_call(pruning: Pruning) -> str:
    method = pruning.method
    options = [f"keep={list(method.keep)!r}"] * bool(method.keep)
    options.append(f"rule={method.rule!r}")
    options += [f"criterion={method.criterion!r}", f"seed={method.seed}"] * has_draws(pruning.maximal)
    options += [f"K={each.K}" for each in _k_folds(pruning.comparison)[:1]]
    return f"result = bp.prune(maximal, {', '.join(options)})"


def _k_folds(comparison: Comparison | None) -> list[KFold]:
    return [each for each in comparison.criteria.values() if isinstance(each, KFold)] if comparison else []


def fold_seed(comparison: Comparison) -> list[tuple[str, str]]:
    seeds = dict.fromkeys(str(each.seed) for each in _k_folds(comparison))
    return [("Seed of the cross-validation", ", ".join(seeds))] if seeds else []
