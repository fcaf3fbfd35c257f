"""Fits of either kind side by side: the layout of their table, and its note."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from brmspy.criteria.alignment import align
from brmspy.criteria.scored import describe
from brmspy.display import Table, fixed_format, joined, p_text
from brmspy.errors import BrmspyError, BrmspyWarning
from brmspy.families import Mixture
from brmspy.model import Model, Response
from brmspy.posterior.estimates import percent
from brmspy.reports.document import by_text, has_draws
from brmspy.reports.model_rows import (
    COUNTS,
    SHARES,
    Fits,
    TableSettings,
    limit_names,
    measure_rows,
    parameter_rows,
)
from brmspy.reports.tables import Labels, PaperTable

STATISTICS = ("SE", "CI", "statistic", "df", "p", "pd")
MOST_ABREAST = 3
"""With more models, each estimate's statistics go under it."""
_MEASURES_TITLE = "Data and fit"


def tabulate_fits(fits: Fits, settings: TableSettings) -> PaperTable:
    rows, measures = parameter_rows(fits, settings), measure_rows(fits, settings)
    shown = _laid_out(fits, rows, measures, settings)
    settings.labels.warn_of_unused()
    return PaperTable(rows, (shown,), measures)


def _laid_out(fits: Fits, rows: pd.DataFrame, measures: pd.DataFrame, settings: TableSettings) -> Table:
    is_stacked = len(fits) > MOST_ABREAST if settings.stacked is None else settings.stacked
    usual = ("SE", "CI", "statistic", "df", "p") if len(fits) == 1 else ("CI", "p")
    wanted = settings.statistics if settings.statistics is not None else ("CI",) if is_stacked else usual
    cells = {name: _cells(fit, rows[rows["model"] == name], wanted, settings) for name, fit in fits.items()}
    sections = {title: place for place, title in enumerate(dict.fromkeys(rows["section"]))}
    keys = sorted(
        dict.fromkeys(zip(rows["section"], rows["label"], strict=True)), key=lambda key: sections[key[0]]
    )
    for name in measures.index:
        kind, colon, owner = name.partition(": ")
        key = _MEASURES_TITLE, settings.labels.get(name) or kind + colon + settings.labels(owner)
        keys.append(key)
        spec = ",.0f" if name.startswith(COUNTS) else ".2f" if name.startswith(SHARES) else ".1f"
        for model, value in measures.loc[name].dropna().items():
            cells[str(model)]["Estimate"][key] = format(value, spec)
    if not keys:
        raise BrmspyError("The table would have no rows. Ask for some parameters or measures.")
    if is_stacked:
        frame, places = _stacked(cells, keys)
    else:
        columns = {
            (name, head) if len(fits) > 1 else head: [texts.get(key, "") for key in keys]
            for name, own in cells.items()
            for head, texts in own.items()
        }
        frame, places = pd.DataFrame(columns, [label for _, label in keys], dtype=object), keys
    headings = {title: f"{title}{_scale_of(part)}" for title, part in rows.groupby("section")}
    heads = [head for own in cells.values() for head in own]
    explanation = _note(fits, rows, measures, heads, is_stacked, settings)
    return Table(
        frame.rename_axis("Parameter"),
        settings.title,
        note=" ".join(explanation) if settings.note is None else settings.note,
        sections=[headings.get(title, title) for title, _ in places],
        as_numbers=list(frame.columns),
    )


Key = tuple[str, str]
"""A row's section and label."""
Cells = dict[str, dict[Key, str]]
"""By the column's head."""


def _cells(fit: Any, rows: pd.DataFrame, wanted: Sequence[str], settings: TableSettings) -> Cells:
    """A section's numbers share their decimals."""
    limits = limit_names(settings)
    kind = "HDI" if settings.interval == "hdi" else "CrI" if has_draws(fit) else "CI"
    test = "z" if "df" not in rows or rows["df"].isna().all() else "t"
    heads = {"CI": f"{percent(settings.prob)}% {kind}", "statistic": test}
    cells: Cells = {"Estimate": {}}
    for section, part in rows.groupby("section", sort=False):
        numbers = Table(part[["Estimate", "Est.Error", *limits]], float_format=fixed_format(settings.digits))
        estimate, error, interval = numbers.with_intervals().frame.to_numpy().T
        texts = {"SE": error, "CI": interval}
        if has_draws(fit):
            texts["pd"] = part["pd"].map(p_text)
        else:
            texts["p"] = part["p"].map(p_text)
            tests = Table(part[["statistic", "df"]], formats={"df": ".1f"}, float_format=".2f").formatted()
            texts |= {name: tests[name] for name in ("statistic", "df")}
        keys = [(str(section), label) for label in part["label"]]
        marks = np.where(part["prior_only"], "†", "")
        cells["Estimate"] |= {key: text + mark for key, text, mark in zip(keys, estimate, marks, strict=True)}
        for name in (name for name in wanted if name in texts):
            cells.setdefault(heads.get(name, name), {}).update(zip(keys, texts[name], strict=True))
    return {head: texts for head, texts in cells.items() if head == "Estimate" or any(texts.values())}


def _stacked(cells: Mapping[str, Cells], keys: Sequence[Key]) -> tuple[pd.DataFrame, list[Key]]:
    """A column a model, in which each estimate has its statistics under it."""
    lines, index, places = [], [], []
    for key in keys:
        own = [
            [_beneath(head, texts[key]) for head, texts in each.items() if texts.get(key)]
            for each in cells.values()
        ]
        for depth in range(max(1, *map(len, own))):
            lines.append([texts[depth] if depth < len(texts) else "" for texts in own])
            index.append("" if depth else key[1])
            places.append(key)
    return pd.DataFrame(lines, index, list(cells), dtype=object), places


def _beneath(head: str, text: str) -> str:
    if head == "Estimate" or text.startswith("["):
        return text
    return f"({text})" if head == "SE" else f"{head} {'= ' * (text[0] not in '<>')}{text}"


def _scale_of(section: pd.DataFrame) -> str:
    """What ends the heading of a section that has ratios."""
    ratios = section[section["scale"] != ""]
    owners = by_text(dict(zip(ratios["model"], ratios["scale"], strict=True)))
    is_shared = len(owners) == 1 and set(ratios["model"]) == set(section["model"])
    texts = [scale + f" for {joined(names)}" * (not is_shared) for scale, names in owners.items()]
    return f" ({'; '.join(texts)})" if texts else ""


def _note(
    fits: Fits,
    rows: pd.DataFrame,
    measures: pd.DataFrame,
    heads: Sequence[str],
    is_stacked: bool,
    settings: TableSettings,
) -> Iterator[str]:
    def each(phrase: Callable[[Any], str]) -> Iterator[str]:
        owners = by_text({name: phrase(fit) for name, fit in fits.items()})
        for text, names in owners.items():
            if text:
                yield f"{text[0].upper()}{text[1:]}." if len(owners) == 1 else f"{joined(names)}: {text}."

    yield from each(lambda fit: _responses(fit.estimated.model, settings.labels))
    yield from each(lambda fit: _estimation(fit, heads, is_stacked, settings))
    if rows["scale"].any():
        yield "Only the sections marked as ratios are exponentiated; their intercepts are baselines."
    if any("(marginal)" in name for name in measures.index):
        yield "Conditional R² includes the group-level effects, and marginal R² does not."
    if rows["prior_only"].any():
        yield "† The data cannot estimate this parameter, so the prior alone sets it."
    yield from _incomparable(fits, measures)
    yield from each(lambda fit: _caveat(fit, settings))


def _responses(model: Model, labels: Labels) -> str:
    def phrase(response: Response) -> str:
        family, categories = response.family, response.observations.categories
        event = f" = {categories[1]}" if family.kind == "binary" and categories else ""
        parts = family.components if isinstance(family, Mixture) else [family]
        links = list(dict.fromkeys(each.links[0] for each in parts))
        described = f"{family.name.replace('_', ' ')}, {joined(links)} link{'s' * (len(links) > 1)}"
        return f"{labels(response.label)}{event} ({described})"

    described = map(phrase, model.responses)
    return f"the response{'s are' if len(model.responses) > 1 else ' is'} {joined(described)}"


def _estimation(fit: Any, heads: Sequence[str], is_stacked: bool, settings: TableSettings) -> str:
    share, has_interval = f"{percent(settings.prob)}%", any("% " in head for head in heads)
    if has_draws(fit):
        source = "prior" if fit.posterior.model.sample_prior == "only" else "posterior"
        kind = "highest-density" if settings.interval == "hdi" else "equal-tailed credible"
        opening, error = f"estimates are {source} {settings.point}s", f"{source} SDs"
        error = "scaled MADs" if settings.point == "median" else error
        tests = ["pd is the probability of the likelier sign"] * ("pd" in heads)
    else:
        opening = f"estimates are by {'restricted ' * fit.REML}maximum likelihood"
        kind, error = "confidence" if fit.estimates.has_sigma else "Wald confidence", "standard errors"
        how = "t tests with Satterthwaite's df" if fit.estimates.has_sigma else "Wald z tests"
        tests = [f"p-values are from {how}"] * ("p" in heads)
    extras = [f"{error} ({'in parentheses' if is_stacked else 'SE'})"] * ("SE" in heads)
    extras += [f"{share} {kind} intervals" + " (in brackets)" * is_stacked] * has_interval
    return "; ".join([opening + f", with {joined(extras)}" if extras else opening, *tests])


def _incomparable(fits: Fits, measures: pd.DataFrame) -> Iterator[str]:
    scores = measures.loc[[not name.startswith(COUNTS + SHARES) for name in measures.index]]
    groups = {tuple(row.dropna().index) for _, row in scores.iterrows()}
    for names in sorted(groups):
        sets: list[list[str]] = []
        for name in names:
            if alike := [each for each in sets if _score_alike(fits[each[0]], fits[name])]:
                alike[0].append(name)
            else:
                sets.append([name])
        shared = [each for each in sets if len(each) > 1]
        if len(sets) > 1:
            but = f", except among {', and among '.join(map(joined, shared))}" if shared else ""
            yield (
                f"{joined(names)} differ in their rows, responses or kinds of likelihood, so their criteria "
                f"cannot be compared{but}."
            )
        if any(len({_restriction(fits[name]) for name in each}) > 1 for each in shared):
            yield "Criteria from REML compare only REML fits with the same population-level terms."


def _score_alike(first: Any, second: Any) -> bool:
    """By the rules of `loo_compare`, but the table adds no Jacobian."""
    try:
        found = align({"first": describe(first.estimated.model), "second": describe(second.estimated.model)})
    except BrmspyError:
        return False
    return np.allclose(found.log_jacobians["first"], found.log_jacobians["second"])


def _restriction(fit: Any) -> bytes:
    return b"" if has_draws(fit) or not fit.REML else fit.model.predictors[0].design.matrix.tobytes()


def _caveat(fit: Any, settings: TableSettings) -> str:
    if has_draws(fit):
        faults = ["the sampler's diagnostics raised warnings"] * bool(fit.diagnostics.problems)
        for name in (name for name in ("loo", "waic") if name in (settings.measures or ())):
            with warnings.catch_warnings(action="ignore", category=BrmspyWarning):
                faults += ["the elpd is unreliable"] * bool(getattr(fit, name)().problems)
        return "; ".join(dict.fromkeys(faults))
    return "the fit did not converge" if not fit.converged else "the fit is singular" * fit.is_singular
