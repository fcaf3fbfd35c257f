"""Fits of either kind side by side: their parameters, section by section, and measures of fit."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from brmspy.display import Table, fixed_format, joined, p_text
from brmspy.errors import BrmspyError, BrmspyWarning, did_you_mean, listing, warn
from brmspy.formula import Call
from brmspy.model import Model
from brmspy.model.draws import quantities
from brmspy.model.readable import ReadableNames
from brmspy.parameters.naming import COEFFICIENTS, FAMILY, GROUP_LEVEL, Entry, Quantity
from brmspy.posterior.estimability import prior_only_parameters
from brmspy.posterior.estimates import Interval, Point, centre_and_error, interval_bounds, percent, tails
from brmspy.reports.document import by_text, has_draws
from brmspy.reports.tables import Labels, PaperTable

Fits = Mapping[str, Any]

STATISTICS = ("SE", "CI", "statistic", "df", "p", "pd")
MOST_ABREAST = 3
"""With more models, each estimate's statistics go under it."""
_SLOPES = ("b", "bsp", "bcs")
"""The classes whose coefficients are changes of the linear predictor. A smooth's are not."""
_RATIOS = {"logit": "odds ratios", "log": "ratios"}
_WRAPPED = re.compile(r"(\w+)\((.*)\)")
_MEASURES_TITLE = "Data and fit"


@dataclass(frozen=True)
class TableSettings:
    labels: Labels
    readable: bool = False
    exponentiate: bool = False
    pars: Sequence[str] | None = None
    group_level: bool = True
    statistics: Sequence[str] | None = None
    measures: Sequence[str] | None = None
    stacked: bool | None = None
    prob: float = 0.95
    interval: Interval = "eti"
    point: Point = "mean"
    digits: int | None = None
    title: str = ""
    note: str | None = None


def tabulate_fits(fits: Fits, settings: TableSettings) -> PaperTable:
    rows = pd.concat([_parameters(name, fit, settings) for name, fit in fits.items()], ignore_index=True)
    if settings.exponentiate and not rows["scale"].any():
        warn("No coefficient is on a log or logit scale, so none is exponentiated.")
    rows = _chosen(rows, settings).sort_values("place", kind="stable").drop(columns="place")
    if (repeated := rows[rows.duplicated(["model", "section", "label"])]).size:
        raise BrmspyError(f"labels gives two parameters of one model the name {repeated['label'].iloc[0]!r}.")
    found = {name: dict(_measures(fit, settings)) for name, fit in fits.items()}
    order = sorted(dict.fromkeys(name for own in found.values() for name in own), key=_measure_place)
    measures = pd.DataFrame(found, pd.Index(order, dtype=object), dtype=float)
    shown = _laid_out(fits, rows, measures, settings)
    settings.labels.warn_of_unused()
    return PaperTable(rows.reset_index(drop=True), (shown,), measures)


def printed_entries(fit: Any) -> list[Quantity]:
    found = quantities(fit.estimated.model, fit.estimated.draws, effects=False)
    return [each for each in found if each.kind.section is not None]


def _parameters(name: str, fit: Any, settings: TableSettings) -> pd.DataFrame:
    """A row for each parameter that the summary prints."""
    model, found = fit.estimated.model, printed_entries(fit)
    scales = np.array([_ratio(model, each) if settings.exponentiate else "" for each in found], dtype=object)
    names = ReadableNames(model) if settings.readable else None
    sections = [_section(each, settings.labels) for each in found]
    about = pd.DataFrame(
        {
            "model": name,
            "place": [place for place, _ in sections],
            "section": [title for _, title in sections],
            "parameter": [each.name for each in found],
            "term": [each.label for each in found],
            "label": [_label(each, settings.labels, names) for each in found],
            "scale": scales,
        }
    )
    numbers = (_from_draws if has_draws(fit) else _from_likelihood)(fit, found, scales != "", settings)
    return pd.concat([about, numbers], axis=1)


def _limit_names(settings: TableSettings) -> list[str]:
    if settings.interval == "hdi":
        return [f"{side}-{percent(settings.prob)}% HDI" for side in "lu"]
    return [f"Q{percent(tail)}" for tail in tails(settings.prob)]


def _from_draws(fit: Any, found: Sequence[Quantity], is_ratio: Any, settings: TableSettings) -> pd.DataFrame:
    values = np.array([each.values for each in found]).reshape(len(found), fit.posterior.n_draws).T
    direction = np.maximum((values > 0).mean(axis=0), (values < 0).mean(axis=0))
    is_tested = np.array([each.is_coefficient for each in found], dtype=bool) & (np.ptp(values, axis=0) > 0)
    values[:, is_ratio] = np.exp(values[:, is_ratio])
    numbers = [
        *centre_and_error(values, settings.point),
        *interval_bounds(values, settings.prob, settings.interval),
    ]
    table = pd.DataFrame(dict(zip(["Estimate", "Est.Error", *_limit_names(settings)], numbers, strict=True)))
    prior_only = prior_only_parameters(fit.posterior)
    return table.assign(
        pd=np.where(is_tested, direction, np.nan), prior_only=[each.name in prior_only for each in found]
    )


def _from_likelihood(
    fit: Any, found: Sequence[Quantity], is_ratio: Any, settings: TableSettings
) -> pd.DataFrame:
    """The summary's own numbers. A ratio's limits are transformed, and its error is the delta method's."""
    if (settings.interval, settings.point) != ("eti", "mean"):
        raise BrmspyError("interval and point summarise draws, which only a fit from brm() has.")
    summary = fit.summary(settings.prob)
    tables = {COEFFICIENTS: summary.fixed, FAMILY: summary.spec_pars}
    own = [
        (summary.random[each.group] if each.group else tables[each.kind.section]).loc[each.label]
        for each in found
    ]  # type: ignore[index]
    numbers = np.array([row.iloc[:4] for row in own]).reshape(len(own), 4)
    numbers[np.ix_(is_ratio, [0, 2, 3])] = np.exp(numbers[np.ix_(is_ratio, [0, 2, 3])])
    numbers[is_ratio, 1] *= numbers[is_ratio, 0]
    test = "t" if "t value" in summary.fixed else "z"
    columns = {"statistic": f"{test} value", "df": "df", "p": f"Pr(>|{test}|)"}
    tests = {name: [row.get(column, np.nan) for row in own] for name, column in columns.items()}
    return pd.DataFrame(numbers, columns=["Estimate", "Est.Error", *_limit_names(settings)]).assign(
        **tests, prior_only=False
    )


def _is_threshold(entry: Entry) -> bool:
    return entry.is_intercept and "[" in entry.coef


def _ratio(model: Model, entry: Entry) -> str:
    """What the exponential of a parameter is, or nothing if it has no plain meaning."""
    if entry.class_ not in _SLOPES or _is_threshold(entry):
        return ""
    position = next(at for at, each in enumerate(model.responses) if each.name == entry.resp)
    response = model.responses[position]
    family, dpar = response.family.owner(entry.dpar)
    if family.kind == "categorical":
        return _RATIOS.get(family.links[0], "") if dpar.startswith("mu") else ""
    if dpar not in (each.name for each in family.dpars):
        return ""  # A non-linear parameter has no link.
    link = family.link(dpar).name
    if dpar == "mu" and "disc" in (*response.predictors, *response.scalars):
        return ""  # The log odds change by disc times the coefficient.
    if dpar == "mu" and link == "identity":
        outcome = model.specification.responses[position].formulas["mu"].responses[0]
        is_logged = isinstance(outcome, Call) and str(outcome) == f"log({outcome.arguments[0]})"
        link = "log" if is_logged != family.distribution.models_log else link
    return _RATIOS.get(link, "")


def _prefix(entry: Entry) -> str:
    """Whose coefficient it is, such as `sigma_`."""
    return (
        entry.label.removesuffix(entry.coef)
        if entry.is_coefficient and entry.label.endswith(entry.coef)
        else ""
    )


def _section(entry: Entry, labels: Labels) -> tuple[int, str]:
    """Its place in the table, and its heading."""
    section = entry.kind.section
    assert section is not None
    if section == COEFFICIENTS:
        owner = f": {labels(prefix[:-1])}" if (prefix := _prefix(entry)) else ""
        return (1, f"Thresholds{owner}") if _is_threshold(entry) else (0, f"Population-level effects{owner}")
    if section == GROUP_LEVEL:
        return 2, f"Group-level effects: {labels(entry.group)}"
    return 2 + section.place, "Further parameters" if section == FAMILY else section.title.capitalize()


def _label(entry: Entry, labels: Labels, names: ReadableNames | None) -> str:
    """A label for `x` also serves `x:z`, `sd(x)` and `sigma_x`."""

    def coefficient(text: str, prefix: str = "") -> str:
        whole, parts = labels.get(prefix + text, text), text.split(":")
        usual = names.coefficient(prefix + text, entry.group).removeprefix(prefix) if names else text
        usuals = usual.split(":") if usual.count(":") == len(parts) - 1 else parts
        own = [labels.get(part) for part in parts]
        if whole is not None or not any(own):
            return usual if whole is None else whole
        return " × ".join(label or part for label, part in zip(own, usuals, strict=True))

    if wrapped := None if entry.is_coefficient else _WRAPPED.fullmatch(entry.label):
        function = {"sd": "SD", "cor": "Cor", "rescor": "Cor"}.get(wrapped[1], wrapped[1])
        text = f"{function}({', '.join(map(coefficient, wrapped[2].split(',')))})"
    elif _is_threshold(entry):
        text = entry.coef.replace("Intercept[", "Threshold ").rstrip("]")
    else:
        text = coefficient(entry.label.removeprefix(_prefix(entry)), _prefix(entry))
    return labels.get(entry.name, entry.label) or text


def _chosen(rows: pd.DataFrame, settings: TableSettings) -> pd.DataFrame:
    is_coefficient = rows["place"] <= 1
    if settings.pars is not None:
        known = [*rows["term"][is_coefficient], *rows["parameter"][is_coefficient]]
        for name in settings.pars:
            if name not in known:
                raise BrmspyError(
                    f"pars names {name!r}, which is no model's coefficient.{did_you_mean(name, known)} They "
                    f"have {listing(dict.fromkeys(rows['term'][is_coefficient]), 20)}."
                )
        places = {name: place for place, name in enumerate(settings.pars)}
        ranks = rows["term"].map(places).fillna(rows["parameter"].map(places))
        rows = pd.concat(
            [rows.loc[ranks[is_coefficient].dropna().sort_values(kind="stable").index], rows[~is_coefficient]]
        )
    return rows if settings.group_level else rows[rows["place"] != 2]


def _r_squared(fit: Any) -> Iterator[tuple[str, float]]:
    kinds = {" (conditional)": None, " (marginal)": "NA"} if fit.posterior.model.blocks else {"": None}
    for kind, groups in kinds.items():
        for name, value in fit.bayes_R2(re_formula=groups)["Estimate"].items():
            yield f"R²{kind}{f': {name[2:]}' * (name != 'R2')}", value


def _icc(fit: Any) -> Iterator[tuple[str, float]]:
    if fit.estimated.model.blocks:
        yield from ((f"ICC: {name}", value) for name, value in fit.icc()["Estimate"].items())


def _criterion(name: str) -> Callable[[Any], Iterator[tuple[str, float]]]:
    def measure(fit: Any) -> Iterator[tuple[str, float]]:
        found = getattr(fit, name)()
        yield from {f"elpd ({name.upper()})": found.elpd, f"SE of elpd ({name.upper()})": found.se}.items()

    return measure


MEASURES: Mapping[str, tuple[tuple[bool, ...], Callable[[Any], Any]]] = {
    "nobs": ((True, False), lambda fit: [("Observations", fit.nobs)]),
    "ngrps": (
        (True, False),
        lambda fit: [(f"Levels: {g}", n) for g, n in fit.estimated.model.level_counts.items()],
    ),
    "R2": ((True,), _r_squared),
    "icc": ((True, False), _icc),
    "loo": ((True,), _criterion("loo")),
    "waic": ((True,), _criterion("waic")),
    "loglik": ((False,), lambda fit: [("Log-likelihood", fit.loglik)]),
    "aic": ((False,), lambda fit: [("AIC", fit.aic)]),
    "bic": ((False,), lambda fit: [("BIC", fit.bic)]),
}
"""For each, whether it is for fits with draws, without or both; and its rows."""
_USUAL_MEASURES = ("nobs", "ngrps", "R2", "loglik", "aic", "bic")
_COUNTS, _SHARES = ("Observations", "Levels"), ("R²", "ICC")


def _measure_place(name: str) -> int:
    return (
        0
        if name == "Observations"
        else 1
        if name.startswith(_COUNTS)
        else 2
        if name.startswith(_SHARES)
        else 3
    )


def _measures(fit: Any, settings: TableSettings) -> Iterator[tuple[str, float]]:
    for name in _USUAL_MEASURES if settings.measures is None else settings.measures:
        kinds, compute = MEASURES[name]
        if has_draws(fit) not in kinds:
            continue
        if settings.measures is not None or name != "R2":
            yield from compute(fit)
        elif fit.posterior.model.sample_prior != "only":
            # Unasked, R-squared is given only where it needs no caveat: not for categories or censored rows.
            with warnings.catch_warnings(action="error", category=BrmspyWarning), np.errstate(all="ignore"):
                try:
                    found = [(label, value) for label, value in compute(fit) if np.isfinite(value)]
                except (BrmspyError, BrmspyWarning):
                    found = []
            yield from found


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
        keys.append(
            key := (_MEASURES_TITLE, settings.labels.get(name) or kind + colon + settings.labels(owner))
        )
        spec = ",.0f" if name.startswith(_COUNTS) else ".2f" if name.startswith(_SHARES) else ".1f"
        for model, value in measures.loc[name].dropna().items():
            cells[str(model)]["Estimate"][key] = format(value, spec)
    if not keys:
        raise BrmspyError("The table would have no rows. Ask for some parameters or measures.")
    names = {name: settings.labels(name) for name in fits}
    if is_stacked:
        frame, places = _stacked({names[name]: own for name, own in cells.items()}, keys)
    else:
        columns = {
            (names[name], head) if len(fits) > 1 else head: [texts.get(key, "") for key in keys]
            for name, own in cells.items()
            for head, texts in own.items()
        }
        frame, places = pd.DataFrame(columns, [label for _, label in keys], dtype=object), keys
    headings = {title: title + _scale_of(part, len(fits)) for title, part in rows.groupby("section")}
    heads = dict.fromkeys(head for own in cells.values() for head in own)
    return Table(
        frame.rename_axis("Parameter"),
        settings.title,
        note=" ".join(_note(fits, rows, measures, list(heads), is_stacked, settings))
        if settings.note is None
        else settings.note,
        sections=[headings.get(title, title) for title, _ in places],
        as_numbers=list(frame.columns),
    )


Key = tuple[str, str]
"""A row's section and label."""
Cells = dict[str, dict[Key, str]]
"""By the column's head."""


def _cells(fit: Any, rows: pd.DataFrame, wanted: Sequence[str], settings: TableSettings) -> Cells:
    """A section's numbers share their decimals."""
    limits = _limit_names(settings)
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
            texts |= {name: tests[name] for name in tests}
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


def _scale_of(section: pd.DataFrame, n_models: int) -> str:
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
    def each(describe: Callable[[Any], str]) -> Iterator[str]:
        owners = by_text({settings.labels(name): describe(fit) for name, fit in fits.items()})
        for text, names in owners.items():
            if text:
                yield f"{text[0].upper()}{text[1:]}." if len(owners) == 1 else f"{joined(names)}: {text}."

    yield from each(lambda fit: _responses(fit.estimated.model, settings.labels))
    yield from each(lambda fit: _estimation(fit, heads, is_stacked, settings))
    if rows["scale"].any():
        yield "Only the sections marked as ratios are exponentiated; their intercepts are baselines."
        is_left = (rows["scale"] == "") & rows.assign(any=rows["scale"] != "").groupby(["model", "section"])[
            "any"
        ].transform("any")
        if is_left.any():
            yield f"Not exponentiated: {joined(dict.fromkeys(rows['label'][is_left]))}."
    if any("(marginal)" in name for name in measures.index):
        yield "Conditional R² includes the group-level effects, and marginal R² does not."
    if rows["prior_only"].any():
        yield "† The data cannot estimate this parameter, so the prior alone sets it."
    yield from _incomparable(fits, measures)
    yield from each(lambda fit: _caveat(fit, settings))


def _responses(model: Model, labels: Labels) -> str:
    described = (
        f"{labels(each.label)}"
        + (
            f" = {each.observations.categories[1]}"
            if each.family.kind == "binary" and each.observations.categories
            else ""
        )
        + f" ({each.family.name.replace('_', ' ')}, {each.family.links[0]} link)"
        for each in model.responses
    )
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
        kind, error = "Wald confidence", "standard errors"
        how = "t tests with Satterthwaite's df" if fit.estimates.has_sigma else "Wald z tests"
        tests = [f"p-values are from {how}"] * ("p" in heads)
    extras = [f"{error} ({'in parentheses' if is_stacked else 'SE'})"] * ("SE" in heads)
    extras += [f"{share} {kind} intervals" + " (in brackets)" * is_stacked] * has_interval
    return "; ".join([opening + f", with {joined(extras)}" if extras else opening, *tests])


def _incomparable(fits: Fits, measures: pd.DataFrame) -> Iterator[str]:
    scores = measures.loc[[_measure_place(name) == 3 for name in measures.index]]
    groups = {tuple(row.dropna().index) for _, row in scores.iterrows()}
    for names in sorted(groups):
        own = [fits[name] for name in names]
        models = [fit.estimated.model for fit in own]
        if len({(m.n_rows, *(each.label for each in m.responses)) for m in models}) > 1:
            yield f"{joined(names)} differ in their rows or responses, so their criteria cannot be compared."
        elif (
            len(
                {
                    fit.REML and fit.model.predictors[0].design.matrix.tobytes()
                    for fit in own
                    if not has_draws(fit)
                }
            )
            > 1
        ):
            yield "Criteria from REML compare only REML fits with the same population-level terms."


def _caveat(fit: Any, settings: TableSettings) -> str:
    if has_draws(fit):
        faults = ["the sampler's diagnostics raised warnings"] * bool(fit.diagnostics.problems)
        for name in (name for name in ("loo", "waic") if name in (settings.measures or ())):
            with warnings.catch_warnings(action="ignore", category=BrmspyWarning):
                faults += ["the elpd is unreliable"] * bool(getattr(fit, name)().problems)
        return "; ".join(dict.fromkeys(faults))
    return "the fit did not converge" if not fit.converged else "the fit is singular" * fit.is_singular
