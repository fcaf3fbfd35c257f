"""The sections of each kind of report."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from brmspy import plots
from brmspy.criteria import Comparison
from brmspy.display import Block, Displayable, Heading, Paragraph, Table
from brmspy.errors import BrmspyError
from brmspy.planning.error_rates import ErrorRates
from brmspy.planning.power import Power
from brmspy.planning.recovery import Recovery
from brmspy.pruning import Pruning
from brmspy.pruning.wording import FINAL, MAXIMAL, models
from brmspy.reports.document import Document, Part, Picture, ReportSection, has_draws, is_fit
from brmspy.reports.formats import write_document
from brmspy.reports.methods import cited_in, methods_of
from brmspy.reports.model_rows import TableSettings, printed_entries
from brmspy.reports.model_table import tabulate_fits
from brmspy.reports.repetition import fit_call, fold_seed, pruning_calls, repetition
from brmspy.reports.tables import Labels, PaperTable, blocks_of, for_paper
from brmspy.storage import FileName

Fits = Mapping[str, Any]

# The user's own style must not change the bytes, and SVG's identifiers are random without a salt.
_STYLE = ["default", {"svg.hashsalt": "brmspy", "svg.fonttype": "none"}]


def write_report(content: Any, path: FileName, title: str | None = None) -> Path:
    def build() -> Document:
        document = _report_of(content)
        return document if title is None else replace(document, title=str(title))

    with matplotlib.style.context(_STYLE):  # type: ignore[arg-type]
        return write_document(build, path)


def _is_collection(content: Any) -> bool:
    return isinstance(content, list | tuple | Mapping) and not isinstance(content, Displayable)


def _report_of(content: Any) -> Document:
    if _is_collection(content):
        return _collected(content)
    if isinstance(content, Pruning):
        return pruning_report(content)
    if isinstance(content, Comparison):
        return comparison_report(content)
    if isinstance(content, Power | Recovery | ErrorRates):
        return Document("Simulation report", [_simulation_section(content)])
    if is_fit(content):
        return fit_report(content)
    return Document("Results", [ReportSection("", _parts(content))])


def _parts(result: Any) -> list[Part]:
    """Of what has no sections of its own."""
    if isinstance(result, Figure | Axes):
        return [Picture(result.figure, "", is_borrowed=True)]  # type: ignore[arg-type]
    if isinstance(result, PaperTable):
        return list(result.blocks())
    if isinstance(result, str) and not isinstance(result, Displayable):
        return [Paragraph(text) for text in result.split("\n\n")]
    try:
        blocks = blocks_of(result)
    except BrmspyError as error:
        raise BrmspyError(f"report() takes results, figures, DataFrames and text. {error}") from None
    return [for_paper(result, block, Labels(None)) if isinstance(block, Table) else block for block in blocks]


def _collected(content: Sequence[Any] | Mapping[Any, Any]) -> Document:
    """In the order given, with the appendices at the end."""
    items = list(_named(content, ""))
    if not items:
        raise BrmspyError("report() was given no result.")
    reports = [_report_of(item) for _, item in items]
    wholes = [place for place, report in enumerate(reports) if len(report.sections) > 1]
    sections: list[ReportSection] = []
    current = ""
    for place, ((name, _), report) in enumerate(zip(items, reports, strict=True)):
        if place not in wholes:
            is_first = name != current or place - 1 in wholes
            sections.append(replace(report.sections[0], title=(name or "Results") * is_first))
        else:
            owner = name or f"{report.title} {wholes.index(place) + 1}" * (len(wholes) > 1)
            sections += [
                replace(each, title=f"{owner}: {each.title}" if owner else each.title)
                for each in report.sections
            ]
        current = name
    return Document("Results", sorted(sections, key=lambda section: section.is_appendix))


def _named(content: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Each result, with the key that it stands under."""
    if not _is_collection(content):
        yield name, content
    elif isinstance(content, Mapping):
        for key, item in content.items():
            yield from _named(item, f"{name}: {key}" if name else str(key))
    else:
        for item in content:
            yield from _named(item, name)


def fit_report(fit: Any) -> Document:
    sections = _bayesian_sections(fit) if has_draws(fit) else _likelihood_sections(fit)
    return Document(
        "Model report", [*sections, _methods(fit), *repetition({"": fit}, [fit_call(fit, "fit")])]
    )


def _bayesian_sections(fit: Any) -> list[ReportSection]:
    head, *results = _summary(fit)
    return [
        ReportSection("Model", [head, *_warnings({"": fit})]),
        ReportSection("Estimates", [*results, *_estimates(fit)]),
        ReportSection("Priors", _priors(fit)),
        ReportSection("Diagnostics", [*fit.diagnostics.blocks(), *_checks(fit)]),
    ]


def _likelihood_sections(fit: Any) -> list[ReportSection]:
    summary = fit.summary()
    table = tabulate_fits({"": fit}, TableSettings(Labels(None), measures=()))
    return [
        ReportSection(
            "Model", [summary.blocks()[0], *(Paragraph(f"Warning: {each}") for each in summary.problems)]
        ),
        ReportSection("Estimates", [*table.blocks(), *_estimates(fit)]),
    ]


def comparison_report(comparison: Comparison) -> Document:
    fits: Fits = comparison.fits
    lacking = [
        Paragraph(f"{name} was compared as a criterion, without its fit, so its model is not described here.")
        for name in comparison.criteria
        if name not in fits
    ]
    calls = [fit_call(fit, f"fit_{number}") for number, fit in enumerate(fits.values(), start=1)]
    sections = [
        ReportSection(
            "Comparison", [*comparison.blocks(), *_warnings(fits), *lacking, _differences(comparison)]
        ),
        _methods(comparison),
        *(_model_section(name, fit) for name, fit in fits.items()),
    ]
    return Document("Model comparison", [*sections, *repetition(fits, calls, fold_seed(comparison))])


def pruning_report(pruning: Pruning) -> Document:
    """For a reader of the paper, so with no advice to the analyst."""
    fits = {name: pruning.fits[name] for name in dict.fromkeys((MAXIMAL, pruning.chosen))}
    troubled = [name for name, fit in fits.items() if has_draws(fit) and fit.diagnostics.problems]
    doubts = (
        [Paragraph(f"The sampler's diagnostics raised warnings for the {models(troubled)}.")]
        if troubled
        else []
    )
    *finding, formulas = pruning.head_blocks()
    sections = [ReportSection("Result", [*finding, *doubts, formulas])]
    if not pruning.fixed.empty:
        caption = "The coefficients under the maximal and the final model."
        sections.append(_section(pruning.fixed_blocks(), Picture(plots.side_by_side_plot(pruning), caption)))
    sections.append(ReportSection("Other parameters", _other_parameters(fits)))
    if pruning.path:
        caption = "The size of the group-level structure after each step."
        sections.append(_section(pruning.step_blocks(), Picture(plots.path_plot(pruning), caption)))
    if pruning.comparison is not None:
        sections.append(_section(pruning.comparison_blocks(), _differences(pruning.comparison)))
    sections += map(_simulation_section, pruning._error_rates)
    seeds = [("Seed of the search", str(pruning.method.seed))] * has_draws(pruning.maximal)
    sections = [section for section in sections if section.parts]
    return Document(
        "Pruning report", [*sections, _methods(pruning), *repetition(fits, pruning_calls(pruning), seeds)]
    )


def _simulation_section(result: Any) -> ReportSection:
    figures: dict[type, tuple[Any, str]] = {
        Power: (plots.power_plot, "Power in the simulated studies."),
        Recovery: (plots.recovery_plot, "The estimates, against the true values."),
        ErrorRates: (plots.error_rate_plot, "False positives and power of each analysis."),
    }
    plot, caption = figures[type(result)]
    return _section(result.blocks(), Picture(plot(result), caption))


def _other_parameters(fits: Fits) -> Sequence[Block]:
    """All but the coefficients. Of the correlations, only those that stayed: there can be hundreds."""
    settings = TableSettings(Labels(None), readable=True, pars=(), measures=(), statistics=("CI",), note="")
    if all(entry.is_coefficient for entry in printed_entries(fits[MAXIMAL])):
        return []
    (table,) = tabulate_fits(
        {f"{name.capitalize()} model": fit for name, fit in fits.items()}, settings
    ).shown
    is_removed = (
        (table.frame[f"{FINAL.capitalize()} model", "Estimate"] == "").to_numpy()
        if FINAL in fits
        else np.zeros(len(table.frame), bool)
    )
    is_shown = ~(is_removed & table.frame.index.str.startswith("Cor("))
    note = "Empty cells are parameters that were removed." * bool((is_removed & is_shown).any())
    note += " Correlations that were removed are not listed." * (not is_shown.all())
    sections = [title for title, is_kept in zip(table.sections, is_shown, strict=True) if is_kept]
    return [replace(table, frame=table.frame[is_shown], sections=sections, note=note.strip())]


def _section(blocks: Sequence[Block], *pictures: Picture) -> ReportSection:
    """Blocks that open with a heading, as a section of that name."""
    assert isinstance(blocks[0], Heading)
    return ReportSection(blocks[0].text, [*blocks[1:], *pictures])


def _model_section(name: str, fit: Any) -> ReportSection:
    details = [Heading("Priors"), *_priors(fit), Heading("Diagnostics"), *fit.diagnostics.blocks()]
    return ReportSection(f"Model: {name}", [*_summary(fit), *_estimates(fit), *details])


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
    if not printed_entries(fit):
        return []
    summary = None if has_draws(fit) else fit.summary
    return [Picture(plots.estimates_plot(fit.estimated, summary=summary), "The model's parameters.")]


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


def _methods(result: Any) -> ReportSection:
    text = methods_of(result)
    works = [Paragraph(work) for work in cited_in(text)]
    return ReportSection(
        "Methods", [*map(Paragraph, text.split("\n\n")), *[Heading("References")] * bool(works), *works]
    )
