"""The arguments that several public calls share, described once. `documented` adds them to docstrings."""

import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar

_SHARED = """
    formula: Text such as `"y ~ x + (1 + x | subj)"`, or the result of `bf`.
    data: A frame with a row for each observation. Rows that lack a value which the formula uses are dropped.
    family: A name, or the result of `gaussian()`, `brmsfamily(...)` and the like. Gaussian by default.
    prior: The results of `set_prior`. Parameters without one get brms's default; `get_prior` lists them.
    contrasts: Each factor's coding, as in `{"condition": "sum"}`. Treatment coding by default.
    functions: Your own functions, by the names that the formula calls them.
    knots: The knots of smooths, by variable, as in `{"hour": [0, 24]}` for the ends of a cycle.
    data2: The matrices that the formula names, as in `{"A": relatedness}`. Each is a DataFrame whose index
        and columns are labels, or a pair of a matrix, which may be sparse, and its labels.

    summary: If False, give the draws in place of their summary.
    robust: Give medians and scaled MADs in place of means and SDs.
    probs: The quantiles to give. By default, the limits of a 95% interval.
    prob: The probability of each interval.
    interval: `"eti"` for equal tails, or `"hdi"` for the shortest interval.
    point: The estimate to give: `"mean"`, `"median"` or `"mode"`.
    digits: The decimals to print. By default two, or more where small effects need them.
    pars: The coefficients to keep, by name. By default all.
    groups: The grouping factors to keep, by name. By default all.
    labels: What to show in place of names and levels, as in `{"so1": "Object relative"}`.
    variable: A name from `fit.variables()`, or a list of them. `"r_subj"` selects every `r_subj[...]`.
    regex: Read `variable` as regular expressions.

    newdata: The rows to predict. By default the fitted ones.
    re_formula: The group effects to include: None for all, `"NA"` for none, or some, as in `"~ (1 | subj)"`.
    allow_new_levels: Accept groups that the model has not seen, and draw effects for them.
    incl_autocor: If False, ignore a term that correlates the residuals, such as `ar()`.
    sample_new_levels: Where a new group's effects come from. `"gaussian"`, the default, is their fitted
        distribution. `"uncertainty"` borrows a fitted group's in each draw, and `"old_levels"` one group's
        in all draws.
    dpar: One of the family's parameters, such as `"sigma"`, in place of the mean.
    nlpar: One of a non-linear formula's parameters, in place of the mean.
    resp: In a model of several responses, the one to use. By default all.
    ndraws: Use a random subset of this many draws. By default all.
    draw_ids: Use the draws at these positions, counted from 0.
    seed: Makes the result repeatable where it is random: subsets of draws, new effects and new responses.

    *fits: Fits from `brm`, one by one or as a dict by name.
    model_names: A name for each model. By default the dict's keys, or else your variables' names.
    executor: Runs the refits: a `concurrent.futures` executor or a Dask client. By default, threads do.

    structure: For each factor, its sets of correlated columns: `[[[0], [1]]]` is one factor with two
        uncorrelated effects. By default, every column of every factor with all correlations.
    start: Any fit of the same factors and columns, to start the search from.
    thorough: Try further starts where the likelihood may have several peaks.
"""
_ENTRY = re.compile(r"^    \**(\w+): .*\n(?:        .*\n)*", re.MULTILINE)
_ARGS = re.compile(r"(?:^Args:\n(.*?\n)\n)?(?=^Returns:)", re.MULTILINE | re.DOTALL)

T = TypeVar("T")


def _entries(text: str) -> dict[str, str]:
    return {entry[1]: entry[0] for entry in _ENTRY.finditer(text)}


_SHARED_ENTRIES = _entries(_SHARED)


def documented(*keywords: str, **described: str) -> Callable[[T], T]:
    """Complete the Args of a function, or of a class's methods, with the shared ones that it leaves out.

    `keywords` are the shared arguments that it takes through `**`. `described` adds or rewords some.
    """
    known = _SHARED_ENTRIES | {name: f"    {name}: {text}\n" for name, text in described.items()}

    def complete(target: Any) -> Any:
        for function in filter(inspect.isfunction, [target, *vars(target).values()]):
            text = inspect.cleandoc(function.__doc__ or "")
            if section := _ARGS.search(text):
                own = _entries(section[1] or "")
                more = keywords if inspect.getfullargspec(function).varkw else ()
                names = dict.fromkeys([*inspect.signature(function).parameters, *own, *more])
                if lines := "".join(own.get(name) or known.get(name, "") for name in names):
                    function.__doc__ = f"{text[: section.start()]}Args:\n{lines}\n{text[section.end() :]}"
        return target

    return complete
