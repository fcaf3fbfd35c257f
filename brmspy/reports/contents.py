"""The sections of each kind of report, and what is needed to repeat a fit: its call, data and versions."""

from __future__ import annotations

import hashlib
import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from brmspy import plots
from brmspy.arrays import is_counter
from brmspy.backends import FitSettings
from brmspy.criteria import Comparison, KFold
from brmspy.display import Block, Fields, Heading, Paragraph, Table, joined
from brmspy.errors import BrmspyError
from brmspy.model import BrmsFormula, Model
from brmspy.posterior import Posterior
from brmspy.posterior.diagnostics import printed_quantities
from brmspy.pruning import Pruning
from brmspy.reports.document import Attachment, Code, Document, Part, Picture, ReportSection, by_text
from brmspy.reports.methods import cited_in, comparison_methods, fit_methods, pruning_methods
from brmspy.stan import translate

Fits = Mapping[str, Any]


def fit_report(fit: Any) -> Document:
    head, *results = _summary(fit)
    sections = [
        ReportSection("Model", [head, *_warnings({"": fit})]),
        ReportSection("Estimates", [*results, *_estimates(fit)]),
        ReportSection("Priors", _priors(fit)),
        ReportSection("Diagnostics", [*fit.diagnostics.blocks(), *_checks(fit)]),
        _methods(fit_methods(fit)),
    ]
    return Document("Model report", [*sections, *_repetition({"": fit}, [brm_call(fit.posterior, "fit")])])


def comparison_report(comparison: Comparison) -> Document:
    fits: Fits = comparison.fits
    lacking = [
        Paragraph(f"{name} was compared as a criterion, without its fit, so its model is not described here.")
        for name in comparison.criteria
        if name not in fits
    ]
    calls = [brm_call(fit.posterior, f"fit_{number}") for number, fit in enumerate(fits.values(), start=1)]
    sections = [
        ReportSection(
            "Comparison", [*comparison.blocks(), *_warnings(fits), *lacking, _differences(comparison)]
        ),
        _methods(comparison_methods(comparison, fits)),
        *(_model_section(name, fit, _estimates(fit)) for name, fit in fits.items()),
    ]
    return Document("Model comparison", [*sections, *_repetition(fits, calls, _fold_seed(comparison))])


def pruning_report(pruning: Pruning) -> Document:
    fits, method = pruning.fits, pruning.method
    path = Picture(plots.path_plot(pruning), "The size of the group-level structure after each step.")
    sections = [ReportSection("Result", [*pruning.head_blocks(), *_warnings(fits), path])]
    if not pruning.fixed.empty:
        caption = "The coefficients under the maximal and the final model."
        sections.append(_section(pruning.fixed_blocks(), Picture(plots.side_by_side_plot(pruning), caption)))
    if pruning.path:
        sections.append(_section(pruning.step_blocks()))
    if pruning.comparison is not None:
        sections.append(_section(pruning.comparison_blocks(), _differences(pruning.comparison)))
    sections += [
        _methods(pruning_methods(pruning)),
        *(
            _model_section(name, fit, _estimates(fit) if name == pruning.chosen else [])
            for name, fit in fits.items()
        ),
    ]
    calls = [_maximal_call(pruning), _prune_call(pruning)]
    repetition = _repetition(fits, calls, [("Seed of the search", str(method.seed))])
    return Document("Pruning report", [*sections, *repetition])


def _maximal_call(pruning: Pruning) -> str:
    """The fit as it was given: the candidates inherit its settings, and not those of its refit."""
    posterior, given = pruning.maximal.posterior, pruning._given_settings
    call = brm_call(replace(posterior, settings=given or posterior.settings), "maximal")
    if given is None and "The maximal model sampled badly" in pruning.verdict:
        return f"# These are a refit's settings. To repeat the pruning, use the first fit's.\n{call}"
    return call


def _prune_call(pruning: Pruning) -> str:
    method = pruning.method
    options = [f"keep={list(method.keep)!r}"] * bool(method.keep)
    options += [f"rule={method.rule!r}", f"criterion={method.criterion!r}", f"seed={method.seed}"]
    options += [f"K={each.K}" for each in _k_folds(pruning.comparison)[:1]]
    return f"result = bp.prune(maximal, {', '.join(options)})"


def _k_folds(comparison: Comparison | None) -> list[KFold]:
    return [each for each in comparison.criteria.values() if isinstance(each, KFold)] if comparison else []


def _fold_seed(comparison: Comparison) -> list[tuple[str, str]]:
    seeds = dict.fromkeys(str(each.seed) for each in _k_folds(comparison))
    return [("Seed of the cross-validation", ", ".join(seeds))] if seeds else []


def _section(blocks: Sequence[Block], *pictures: Picture) -> ReportSection:
    """Blocks that open with a heading, as a section of that name."""
    assert isinstance(blocks[0], Heading)
    return ReportSection(blocks[0].text, [*map(_legible, blocks[1:]), *pictures])


def _by_model(block: Block) -> Block:
    """Columns such as `Estimate_final` go under their model's name, which makes the table narrow enough."""
    if not isinstance(block, Table):
        return block
    names = [(model, name) for name, _, model in (column.partition("_") for column in block.frame.columns)]
    return replace(block, frame=block.frame.set_axis(pd.MultiIndex.from_tuples(names), axis=1))


def _model_section(name: str, fit: Any, pictures: Sequence[Part]) -> ReportSection:
    details = [Heading("Priors"), *_priors(fit), Heading("Diagnostics"), *fit.diagnostics.blocks()]
    return ReportSection(f"Model: {name}", [*_summary(fit), *pictures, *details])


def _summary(fit: Any) -> list[Block]:
    """Its warnings are left to the diagnostics."""
    return [_legible(block) for block in replace(fit.summary(), problems=(), notes=()).blocks()]


def _legible(block: Block) -> Block:
    """A table of estimates gets the decimals that show its smallest error to two digits."""
    if not isinstance(block, Table):
        return block
    return replace(block, formats={"Rhat": ".3f", **block.formats}, is_precise=True)


def _priors(fit: Any) -> list[Block]:
    """Without the columns that are empty in every row."""
    table, *notes = fit.posterior.model.priors.blocks()
    is_used = (table.frame.notna() & (table.frame != "")).any()
    return [replace(table, frame=table.frame.loc[:, is_used]), *notes] if is_used.any() else notes


def _warnings(fits: Fits) -> list[Block]:
    return [
        Paragraph(f"{kind}{f' ({name})' * bool(name)}: {text}")
        for name, fit in fits.items()
        for kind, texts in (("Warning", fit.diagnostics.problems), ("Note", fit.diagnostics.notes))
        for text in texts
    ]


def _estimates(fit: Any) -> list[Part]:
    if not printed_quantities(fit.posterior):
        return []
    return [Picture(plots.estimates_plot(fit.posterior), "The model's parameters.")]


def _checks(fit: Any) -> list[Part]:
    model, parts = fit.posterior.model, list[Part]()
    kind = "Prior" if model.sample_prior == "only" else "Posterior"
    for response in model.responses:
        try:
            check = plots.predictive_check(fit.posterior, resp=response.name)
        except BrmspyError as error:
            parts.append(Paragraph(f"There is no predictive check of {response.label}. {error}"))
        else:
            parts.append(Picture(check, f"{kind} predictive check of {response.label}."))
    return parts


def _differences(comparison: Comparison) -> Picture:
    return Picture(plots.comparison_plot(comparison), "Differences in expected log predictive density.")


def _methods(paragraph: str) -> ReportSection:
    works = [Paragraph(work) for work in cited_in(paragraph)]
    return ReportSection(
        "Methods", [Paragraph(paragraph), *([Heading("References")] if works else []), *works]
    )


def _repetition(
    fits: Fits, calls: Sequence[str], seeds: Sequence[tuple[str, str]] = ()
) -> list[ReportSection]:
    posteriors = {name: fit.posterior for name, fit in fits.items()}
    code = [ReportSection("Stan code", programs(posteriors))] if fits else []
    return [ReportSection("Reproducibility", provenance(posteriors, calls, seeds)), *code]


_PACKAGES = {
    "brmspy": "brmspy-stan",
    "NumPy": "numpy",
    "SciPy": "scipy",
    "pandas": "pandas",
    "matplotlib": "matplotlib",
}
_HASHED = 'fit.data.sort_index(axis=1).to_csv(index=False, lineterminator="\\n")'
_SETTINGS = ("chains", "iter", "warmup", "thin", "init", "control", "parameterization", "backend", "seed")


def data_hash(posterior: Posterior) -> str:
    text = posterior.model.design.data.sort_index(axis=1).to_csv(index=False, lineterminator="\n")
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def provenance(
    posteriors: Mapping[str, Posterior], calls: Sequence[str], seeds: Sequence[tuple[str, str]] = ()
) -> list[Part]:
    facts: dict[str, Callable[[Posterior], str]] = {
        "Seed": lambda posterior: str(posterior.sampler.seed),
        "Engine": lambda posterior: f"{posterior.engine} {posterior.engine_version}",
        "Sampler": _sampler,
        "Data (SHA-256)": data_hash,
    }
    versions = [
        f"Python {platform.python_version()}",
        *(f"{name} {version(package)}" for name, package in _PACKAGES.items()),
    ]
    items = [(name, _for_each_model(posteriors, fact)) for name, fact in facts.items() if posteriors]
    parts: list[Part] = [Fields([*items, *seeds, ("Report written with", ", ".join(versions))])]
    if posteriors:
        parts.append(
            Paragraph(f"The hash covers the rows and columns that a model uses, as the UTF-8 of {_HASHED}.")
        )
    if calls:
        parts.append(Code("\n".join(["import brmspy as bp", "", *calls]), "python"))
    return parts


def programs(posteriors: Mapping[str, Posterior]) -> list[Part]:
    """Print the textbook program, and attach the one that ran. Models of the same shape share theirs."""
    textbook = {name: translate(each.model, "plain").code for name, each in posteriors.items()}
    sampled = {name: each.code for name, each in posteriors.items() if each.code != textbook[name]}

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


def _for_each_model(posteriors: Mapping[str, Posterior], fact: Callable[[Posterior], str]) -> str:
    owners = by_text({name: fact(posterior) for name, posterior in posteriors.items()})
    return "\n".join(text + f" ({', '.join(names)})" * (len(owners) > 1) for text, names in owners.items())


def _sampler(posterior: Posterior) -> str:
    sampler = posterior.sampler
    return f"adapt_delta = {sampler.adapt_delta:g}, max_treedepth = {sampler.max_treedepth}"


def brm_call(posterior: Posterior, variable: str) -> str:
    """Python that gives these draws again, from a frame named `data`."""
    settings, defaults = posterior.settings, FitSettings()
    options = [
        f"{name}={getattr(settings, name)!r}"
        for name in _SETTINGS
        if getattr(settings, name) != getattr(defaults, name)
    ]
    arguments = [*_model_arguments(posterior.model), ", ".join(options)]
    return "\n".join([f"{variable} = bp.brm(", *(f"    {each}," for each in arguments), ")"])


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
    if specification.functions:
        yield "functions={" + ", ".join(f"{name!r}: {name}" for name in sorted(specification.functions)) + "}"
    if specification.sample_prior != "no":
        yield f"sample_prior={specification.sample_prior!r}"


def _formula(formula: BrmsFormula) -> str:
    calls = [
        "bp.bf("
        + ", ".join(
            [
                *replace(part, family=None).arguments(),
                *[f"family=bp.{part.family!r}"] * (part.family is not None),
            ]
        )
        + ")"
        for part in formula.parts
    ]
    return " + ".join([*calls, *[f"bp.set_rescor({formula.rescor})"] * (formula.rescor is not None)])


def _literal(value: Any) -> str:
    if isinstance(value, pd.DataFrame):
        named = value.set_axis(value.columns + 1, axis=1) if is_counter(value.columns) else value
        return repr(named.to_dict("list" if is_counter(value.index) else "dict"))
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_literal(key)}: {_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, pd.Series):
        return _literal(value.to_frame())
    return repr(np.asarray(value).tolist())
