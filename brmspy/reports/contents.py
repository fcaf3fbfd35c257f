"""The sections of each kind of report, made of the blocks by which results print themselves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from brmspy import plots
from brmspy.criteria import Comparison, KFold
from brmspy.display import Block, Heading, Paragraph, Table
from brmspy.errors import BrmspyError
from brmspy.posterior.diagnostics import printed_quantities
from brmspy.pruning import Pruning
from brmspy.reports import methods
from brmspy.reports.document import Document, Part, Picture, Section
from brmspy.reports.provenance import brm_call, programs, provenance
from brmspy.reports.references import cited_in

Fits = Mapping[str, Any]


def fit_report(fit: Any) -> Document:
    head, *results = _summary(fit)
    sections = [
        Section("Model", [head, *_warnings({"": fit})]),
        Section("Estimates", [*results, *_estimates(fit)]),
        Section("Priors", _priors(fit)),
        Section("Diagnostics", [*fit.diagnostics.blocks(), *_checks(fit)]),
        _methods(methods.fit_methods(fit)),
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
        Section("Comparison", [*comparison.blocks(), *_warnings(fits), *lacking, _differences(comparison)]),
        _methods(methods.comparison_methods(comparison, fits)),
        *(_model_section(name, fit, _estimates(fit)) for name, fit in fits.items()),
    ]
    return Document("Model comparison", [*sections, *_repetition(fits, calls, _fold_seed(comparison))])


def pruning_report(pruning: Pruning) -> Document:
    fits, method = pruning.fits, pruning.method
    path = Picture(plots.path_plot(pruning), "The size of the group-level structure after each step.")
    sections = [Section("Result", [*pruning.head_blocks(), *_warnings(fits), path])]
    if not pruning.fixed.empty:
        caption = "The coefficients under the maximal and the final model."
        sections.append(
            _section(
                [*map(_by_model, pruning.fixed_blocks())], Picture(plots.side_by_side_plot(pruning), caption)
            )
        )
    if pruning.path:
        sections.append(_section(pruning.step_blocks()))
    if pruning.comparison is not None:
        sections.append(_section(pruning.comparison_blocks(), _differences(pruning.comparison)))
    sections += [
        _methods(methods.pruning_methods(pruning)),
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


def _section(blocks: Sequence[Block], *pictures: Picture) -> Section:
    """Blocks that open with a heading, as a section of that name."""
    assert isinstance(blocks[0], Heading)
    return Section(blocks[0].text, [*map(_legible, blocks[1:]), *pictures])


def _by_model(block: Block) -> Block:
    """Columns such as `Estimate_final` go under their model's name, which makes the table narrow enough."""
    if not isinstance(block, Table):
        return block
    names = [(model, name) for name, _, model in (column.partition("_") for column in block.frame.columns)]
    return replace(block, frame=block.frame.set_axis(pd.MultiIndex.from_tuples(names), axis=1))


def _model_section(name: str, fit: Any, pictures: Sequence[Part]) -> Section:
    details = [Heading("Priors"), *_priors(fit), Heading("Diagnostics"), *fit.diagnostics.blocks()]
    return Section(f"Model: {name}", [*_summary(fit), *pictures, *details])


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


def _methods(paragraph: str) -> Section:
    works = [Paragraph(work) for work in cited_in(paragraph)]
    return Section("Methods", [Paragraph(paragraph), *([Heading("References")] if works else []), *works])


def _repetition(fits: Fits, calls: Sequence[str], seeds: Sequence[tuple[str, str]] = ()) -> list[Section]:
    posteriors = {name: fit.posterior for name, fit in fits.items()}
    code = [Section("Stan code", programs(posteriors))] if fits else []
    return [Section("Reproducibility", provenance(posteriors, calls, seeds)), *code]
