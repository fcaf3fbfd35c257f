"""What goes into a paper: tables of models and of other results, and the methods section."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from brmspy.api.arguments import refuse_extras
from brmspy.api.criteria import name_models
from brmspy.criteria import Comparison
from brmspy.docstrings import documented
from brmspy.errors import BrmspyError
from brmspy.posterior.estimates import Interval, Point, check_prob
from brmspy.posterior.options import Names, check_choice, check_digits, check_flags, listed
from brmspy.pruning import Pruning
from brmspy.reports.document import is_fit
from brmspy.reports.methods import cited_in, methods_of
from brmspy.reports.model_rows import MEASURES, TableSettings
from brmspy.reports.model_table import STATISTICS, tabulate_fits
from brmspy.reports.tables import Labels, PaperTable, tabulate

_SHARED = {
    "title": "Printed above the table; in LaTeX, its caption.",
    "note": 'Printed under the table, in place of the one that explains it. `""` gives none.',
}
_ADVICE = {
    **dict.fromkeys(
        ("coef_map", "coef_rename", "pred_labels"), "Rename with labels=, and select with pars=."
    ),
    **dict.fromkeys(("output", "file"), 'Save the result: model_table(...).save("table.docx").'),
    "gof_map": "Pass measures=.",
    "conf_level": "Pass prob=.",
    "caption": "Pass title=.",
}


@documented(**_SHARED)
def model_table(
    *fits: Any,
    model_names: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    exponentiate: bool = False,
    readable: bool = False,
    pars: Names = None,
    group_level: bool = True,
    statistics: Names = None,
    measures: Names = None,
    stacked: bool | None = None,
    prob: float = 0.95,
    interval: Interval = "eti",
    point: Point = "mean",
    digits: int | None = None,
    title: str = "",
    note: str | None = None,
    **lacking: Any,
) -> PaperTable:
    """Set one or several fits side by side, as a table for a paper.

    Args:
        *fits: Fits from `brm`, `lmer` or `glmer`, one by one or as a dict by name.
        labels: Your words for coefficients, other parameters, grouping factors and responses. A label for `x`
            also serves `x:z` and `sd(x)`. Two models' coefficients with one label share a row.
        exponentiate: Give odds ratios under a logit link, and ratios under a log link or for a logged
            response. Each draw is exponentiated. Other parameters stay as they are.
        readable: Name a contrast by what it compares, such as `f[b vs a]` for `fb`.
        pars: The coefficients to keep, in this order. By default all.
        group_level: Include the group-level SDs and correlations.
        statistics: What follows each estimate: `"SE"` and `"CI"`; for `brm`, `"pd"`, the probability of
            direction; for `lmer` and `glmer`, `"statistic"`, `"df"` and `"p"`. By default, fewer for several.
        measures: Of `"nobs"`, `"ngrps"` and `"icc"`; for `brm`, `"R2"`, `"loo"` and `"waic"`; for `lmer` and
            `glmer`, `"loglik"`, `"aic"` and `"bic"`. By default all but `"icc"`, `"loo"` and `"waic"`.
        stacked: Put the statistics under each estimate. By default, only with more than three models.

    Returns:
        A `PaperTable` to print or `save`. Its `.table` has a row for each parameter of each model.

    Examples:
        >>> bp.model_table({"Bayes": fit, "REML": reml}, labels={"Days": "Days awake"}).save("table.docx")
    """
    refuse_extras(model_table, lacking, advice=_ADVICE)
    check_flags(exponentiate=exponentiate, readable=readable, group_level=group_level)
    check_flags(stacked=False if stacked is None else stacked)
    settings = TableSettings(
        labels=Labels(labels),
        readable=readable,
        exponentiate=exponentiate,
        pars=None if pars is None else [str(name) for name in listed(pars)],
        group_level=group_level,
        statistics=_choices("statistics", statistics, STATISTICS),
        measures=_choices("measures", measures, MEASURES),
        stacked=stacked,
        prob=check_prob(prob),
        interval=interval,
        point=point,
        digits=check_digits(digits),
        title=str(title or ""),
        note=None if note is None else str(note),
    )
    named = name_models(fits, model_names)
    strangers = [each for each in named.values() if not is_fit(each)]
    if strangers or not named:
        given = f", not a {type(strangers[0]).__name__}" if strangers else ""
        raise BrmspyError(
            f"model_table() takes fits from brm(), lmer() or glmer(){given}. For another result, use "
            "result_table()."
        )
    return tabulate_fits(named, settings)


def _choices(argument: str, given: Names, known: Collection[str]) -> list[str] | None:
    if given is None:
        return None
    for name in listed(given):
        check_choice(argument, name, known)
    return list(dict.fromkeys(listed(given)))


@documented(**_SHARED)
def result_table(
    x: Any,
    *,
    labels: Mapping[Any, str] | None = None,
    digits: int | None = None,
    title: str = "",
    note: str | None = None,
) -> PaperTable:
    """Set any result as a table for a paper, with each interval in one column.

    Args:
        x: A result, such as that of `emmeans`, `hypothesis`, `loo_compare` or `anova`; or a DataFrame.
        labels: Your words for the names of columns and rows, and for cells of text.

    Returns:
        A `PaperTable` to print or `save`.

    Examples:
        >>> bp.result_table(fit.hypothesis("Days > 5"), labels={"Post.Prob": "Probability"}).save("test.docx")
    """
    if is_fit(x):
        return model_table({"fit": x}, labels=labels, digits=digits, title=title, note=note)
    names = Labels(labels)
    table = tabulate(x, names, check_digits(digits), str(title or ""), None if note is None else str(note))
    names.warn_of_unused()
    return table


def methods_text(x: Any, *, references: bool = True) -> str:
    """Write the methods section of an analysis. Every statement in it is read from the result.

    Args:
        x: A fit from `brm`, `lmer` or `glmer`, or the result of `loo_compare` or `prune`.
        references: End with the works that it cites.

    Returns:
        Paragraphs, with a blank line between them.

    Examples:
        >>> print(bp.methods_text(fit))
    """
    check_flags(references=references)
    if not (is_fit(x) or isinstance(x, Comparison | Pruning)):
        raise BrmspyError(
            "methods_text() takes a fit, or the result of loo_compare() or prune(), "
            f"not a {type(x).__name__}."
        )
    text = methods_of(x)
    return "\n\n".join([text, "References", *cited_in(text)]) if references and cited_in(text) else text
