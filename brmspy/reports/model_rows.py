"""The numbers of a table of fits, with their sections and labels: parameters, and measures of fit."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from brmspy.design.encoded import is_category_specific
from brmspy.errors import BrmspyError, BrmspyWarning, did_you_mean, listing, warn
from brmspy.formula import Call
from brmspy.inference.scales import back_transform
from brmspy.model import Model
from brmspy.model.draws import quantities
from brmspy.model.readable import ReadableNames
from brmspy.parameters.naming import COEFFICIENTS, FAMILY, GROUP_LEVEL, Entry, Quantity
from brmspy.posterior.estimability import prior_only_parameters
from brmspy.posterior.estimates import Interval, Point, centre_and_error, interval_bounds, percent, tails
from brmspy.posterior.uncertainty import t_quantile
from brmspy.reports.document import has_draws
from brmspy.reports.tables import Labels

Fits = Mapping[str, Any]

_SLOPES = ("b", "bsp", "bcs")
"""The classes whose coefficients are changes of the linear predictor. A smooth's are not."""
_RATIOS = {"logit": "odds ratios", "log": "ratios"}
_WRAPPED = re.compile(r"(\w+)\((.*)\)")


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


def parameter_rows(fits: Fits, settings: TableSettings) -> pd.DataFrame:
    """A row for each chosen parameter of each model, in the table's order."""
    rows = pd.concat([_parameters(name, fit, settings) for name, fit in fits.items()], ignore_index=True)
    if settings.exponentiate and not rows["scale"].any():
        warn("No coefficient is on a log or logit scale, so none is exponentiated.")
    rows = _chosen(rows, settings).sort_values("place", kind="stable").drop(columns="place")
    if (repeated := rows[rows.duplicated(["model", "section", "label"])]).size:
        raise BrmspyError(f"labels gives two parameters of one model the name {repeated['label'].iloc[0]!r}.")
    return rows.reset_index(drop=True)


def measure_rows(fits: Fits, settings: TableSettings) -> pd.DataFrame:
    """Measures x models."""
    found = {name: dict(_measures(fit, settings)) for name, fit in fits.items()}
    order = sorted(dict.fromkeys(name for own in found.values() for name in own), key=_measure_place)
    return pd.DataFrame(found, pd.Index(order, dtype=object), dtype=float)


def printed_entries(fit: Any) -> list[Quantity]:
    found = quantities(fit.estimated.model, fit.estimated.draws, effects=False)
    return [each for each in found if each.kind.section is not None]


def _parameters(name: str, fit: Any, settings: TableSettings) -> pd.DataFrame:
    """A row for each parameter that the summary prints."""
    model, found = fit.estimated.model, printed_entries(fit)
    scales = np.array([_ratio(model, each) if settings.exponentiate else "" for each in found], dtype=object)
    names = ReadableNames(model) if settings.readable else None
    with_ratios = {_prefix(each) for each, scale in zip(found, scales, strict=True) if scale}
    sections = [
        _section(each, settings.labels, not scale and _prefix(each) in with_ratios)
        for each, scale in zip(found, scales, strict=True)
    ]
    about = pd.DataFrame(
        {
            "model": name,
            "place": [place for place, _ in sections],
            "section": [title for _, title in sections],
            "parameter": [each.name for each in found],
            "term": [each.label for each in found],
            "label": [_label(model, each, settings.labels, names) for each in found],
            "scale": scales,
        }
    )
    numbers = (_from_draws if has_draws(fit) else _from_likelihood)(fit, found, scales != "", settings)
    return pd.concat([about, numbers], axis=1)


def limit_names(settings: TableSettings) -> list[str]:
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
    table = pd.DataFrame(dict(zip(["Estimate", "Est.Error", *limit_names(settings)], numbers, strict=True)))
    prior_only = prior_only_parameters(fit.posterior)
    return table.assign(
        pd=np.where(is_tested, direction, np.nan), prior_only=[each.name in prior_only for each in found]
    )


def _from_likelihood(
    fit: Any, found: Sequence[Quantity], is_ratio: Any, settings: TableSettings
) -> pd.DataFrame:
    """From the summary. A ratio's limits are transformed, and its error is the delta method's."""
    if (settings.interval, settings.point) != ("eti", "mean"):
        raise BrmspyError("interval and point summarise draws, which only a fit from brm() has.")
    summary = fit.summary(settings.prob)
    tables = (
        summary.random.get(each.group, summary.fixed if each.is_coefficient else summary.spec_pars)
        for each in found
    )
    own = [table.loc[each.label] for table, each in zip(tables, found, strict=True)]
    numbers = np.array([row.iloc[:4] for row in own]).reshape(len(own), 4)
    freedom = np.array([row.get("df", np.inf) for row in own])
    if (has_t := np.isfinite(freedom)).any():  # So that an interval agrees with the test beside it.
        reach = numbers[has_t, 1] * t_quantile(freedom[has_t], (1 + settings.prob) / 2)
        numbers[has_t, 2:] = numbers[has_t, :1] + np.outer(reach, [-1, 1])
    numbers[np.ix_(is_ratio, [0, 2, 3])] = np.exp(numbers[np.ix_(is_ratio, [0, 2, 3])])
    numbers[is_ratio, 1] *= numbers[is_ratio, 0]
    test = "t" if "t value" in summary.fixed else "z"
    columns = {"statistic": f"{test} value", "df": "df", "p": f"Pr(>|{test}|)"}
    tests = {name: [row.get(column, np.nan) for row in own] for name, column in columns.items()}
    return pd.DataFrame(numbers, columns=["Estimate", "Est.Error", *limit_names(settings)]).assign(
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
    family, dpar = response.family.owner("mu" if is_category_specific(entry.dpar) else entry.dpar)
    if family.kind == "categorical":
        return _RATIOS.get(family.links[0], "") if dpar.startswith("mu") else ""
    if dpar not in (each.name for each in family.dpars):
        return ""  # A non-linear parameter has no link.
    link = family.link(dpar).name
    if dpar == "mu" and "disc" in (*response.predictors, *response.scalars):
        return ""  # The log odds change by disc times the coefficient.
    own = family.distribution
    if dpar == "mu" and family.kind == "count" and not (own.mu_is_mean or own.point_masses):
        return ""  # As in com_poisson, it is the mean of no counts.
    if dpar == "mu" and link == "identity":
        outcome = model.specification.responses[position].formulas["mu"].responses[0]
        is_logged = isinstance(outcome, Call) and str(outcome) == f"log({outcome.arguments[0]})"
        undo = back_transform(model.design, position)
        is_shifted = is_logged and undo is not None and undo.mean_name != "geometric mean"  # log(y + 1)
        link = "log" if is_logged != own.models_log and not is_shifted else link
    return _RATIOS.get(link, "")


def _split(model: Model, label: str) -> tuple[str, str]:
    """`sigma_x` as its predictor's prefix, `sigma_`, and its coefficient."""
    prefixes = (each.prefix for each in model.predictors if label.startswith(each.prefix))
    return (prefix := max(prefixes, key=len, default="")), label.removeprefix(prefix)


def _prefix(entry: Entry) -> str:
    is_prefixed = entry.is_coefficient and entry.label.endswith(entry.coef)
    return entry.label.removesuffix(entry.coef) if is_prefixed else ""


def _section(entry: Entry, labels: Labels, is_apart: bool) -> tuple[int, str]:
    """Its place in the table, and its heading. Among ratios, any other coefficient is set apart."""
    section = entry.kind.section
    assert section is not None
    if section == COEFFICIENTS:
        owner = f": {labels(prefix[:-1])}" if (prefix := _prefix(entry)) else ""
        if _is_threshold(entry):
            return 1, f"Thresholds{owner}"
        return (1, f"Other coefficients{owner}") if is_apart else (0, f"Population-level effects{owner}")
    if section == GROUP_LEVEL:
        return 2, f"Group-level effects: {labels(entry.group)}"
    return 2 + section.place, "Further parameters" if section == FAMILY else section.title.capitalize()


def _label(model: Model, entry: Entry, labels: Labels, names: ReadableNames | None) -> str:
    """A label for `x` also serves `x:z`, `sd(x)`, `sigma_x` and `x[b vs a]`."""

    def of_factor(contrast: str) -> str | None:
        factor, bracket, compared = contrast.partition("[")
        return f"{label}[{compared}" if names and bracket and (label := labels.get(factor)) else None

    def coefficient(prefix: str, text: str) -> str:
        whole, parts = labels.get(prefix + text, text), text.split(":")
        usual = names.coefficient(prefix + text, entry.group).removeprefix(prefix) if names else text
        usuals = usual.split(":") if usual.count(":") == len(parts) - 1 else parts
        own = [labels.get(part) or of_factor(each) for part, each in zip(parts, usuals, strict=True)]
        if whole is not None or not any(own):
            return usual if whole is None else whole
        return " × ".join(label or part for label, part in zip(own, usuals, strict=True))

    def argument(label: str) -> str:
        prefix, text = _split(model, label) if entry.group else ("", label)
        return (f"{labels(prefix[:-1])}: " if prefix else "") + coefficient(prefix, text)

    if not entry.is_coefficient and (wrapped := _WRAPPED.fullmatch(entry.label)):
        function = {"sd": "SD", "cor": "Cor", "rescor": "Cor"}.get(wrapped[1], wrapped[1])
        text = f"{function}({', '.join(map(argument, wrapped[2].split(',')))})"
    elif _is_threshold(entry):
        text = entry.coef.replace("Intercept[", "Threshold ").rstrip("]")
    else:
        text = coefficient(_prefix(entry), entry.label.removeprefix(_prefix(entry)))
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
COUNTS, SHARES = ("Observations", "Levels"), ("R²", "ICC")


def _measure_place(name: str) -> int:
    return (
        0 if name == "Observations" else 1 if name.startswith(COUNTS) else 2 if name.startswith(SHARES) else 3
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
