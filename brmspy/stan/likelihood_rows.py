"""The vocabulary of the family templates.

A template writes its log density once, as sums over `ResponseRows`. Whether those are all rows or the
uncensored ones, weighted or not, merged into cells or not, is settled here, and the data that the text
mentions are noted as it is written.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from brmspy.families import Family
from brmspy.stan.likelihood_data import Request, Subset, Summary
from brmspy.stan.templates import macros

_VARIABLE = re.compile(r"\b[A-Za-z]\w*\b(?!\()")


@dataclass(frozen=True)
class ResponseShape:
    """All that a response's text depends on."""

    family: Family
    suffix: str
    predicted: tuple[str, ...]
    scalars: tuple[str, ...]
    merged: bool
    weighted: bool
    has_se: bool
    censoring: tuple[str, ...]
    truncation: tuple[str, ...]
    """These two hold the kinds of interval that may occur: `above`, `below` or `between` finite ends."""
    has_threshold_groups: bool = False
    has_reference: bool = True
    """Among unordered categories."""
    has_exposure: bool = False
    baselines: tuple[str, ...] = ()
    """The keys of a Cox model's simplexes."""


@dataclass(frozen=True, eq=False)
class ResponseRows:
    response: ResponseShape
    subset: Subset
    requests: dict[str, Request] = field(default_factory=dict)
    """By Stan name, in the order in which they must be declared."""
    scalars: set[str] = field(default_factory=set)
    """The local variables and data that are not vectors."""
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    """Statistics that are read in place of others."""
    bundled_by: tuple[str, ...] = ()

    @classmethod
    def of(cls, shape: ResponseShape) -> ResponseRows:
        return cls(shape, Subset((), "cell" if shape.merged else "row"))

    def declarations(self) -> str:
        """Of the data that have been asked for."""
        declare = macros("likelihood/data").declaration
        asked = self.requests.items()
        return "".join(
            declare(name, request, replace(self, subset=request.subset, bundled_by=request.bundled_by))
            for name, request in asked
        )

    def where(self, *filters: str) -> ResponseRows:
        return replace(self, subset=self.subset._replace(filters=self.subset.filters + filters))

    def by_outcome(self) -> ResponseRows:
        """These rows, merged no further than leaves each element one `value` of the response."""
        return replace(self, subset=self.subset._replace(unit="outcome")) if self.response.merged else self

    def distinct(self) -> ResponseRows:
        """One element for each value of the response, for terms that involve no predictor."""
        return replace(self, subset=self.subset._replace(unit="distinct"))

    def bundles(self, *statistics: str) -> ResponseRows:
        """These rows, for a sum of logarithms by these statistics. Cells that agree in them share one."""
        self.size  # noqa: B018 (a size is declared before the vectors that have it)
        return replace(self, bundled_by=statistics) if self.response.merged else self

    def unbundled(self) -> ResponseRows:
        return replace(self, bundled_by=())

    def combined(self, function: str, variable: str) -> str:
        """One value a bundle, from one a row. `function` is `products` or `compounded`."""
        if not self.bundled_by:
            return variable
        members = self._request("members", "index")
        return f"{function}({self.unbundled().vector(variable)}, {members}, {self.size})"

    def ending_at(self, statistic: str) -> ResponseRows:
        """These rows, with tails taken at a statistic. A row with no trials is lent one, to have tails."""
        return replace(self, stand_ins={"lower": statistic, "upper": statistic, "trials": "some_trials"})

    def _request(self, stem: str, summary: Summary, statistic: str = "one") -> str:
        filters, unit = self.subset
        words = [word for word in filters if word != "observed" or len(filters) == 1]
        if unit == "distinct" or (unit == "outcome" and not {"censored", "truncated"} & set(filters)):
            words.append(unit)
        if self.bundled_by:
            words += ["bundled_by", *self.bundled_by]
        name = "_".join([stem, *words]) + self.response.suffix
        if summary not in ("size", "total"):
            self.size  # noqa: B018 (a size is declared before the vectors that have it)
        request = Request(self.subset, summary, statistic, self.bundled_by)
        assert self.requests.setdefault(name, request) == request, f"{name} has two meanings"
        return name

    @property
    def _is_whole(self) -> bool:
        return not (self.subset.filters or self.bundled_by) and self.subset.unit in ("row", "cell")

    @property
    def _is_plain(self) -> bool:
        return self.subset.unit == "row" and not self.response.weighted

    @property
    def size(self) -> str:
        return "N" if self._is_whole else self._request("N", "size")

    def value(self, statistic: str) -> str:
        assert self.subset.unit != "cell", "The rows of a cell differ: use by_outcome()."
        statistic = self.stand_ins.get(statistic, statistic)
        return self._request(statistic, "value", statistic)

    def matrix(self, statistic: str) -> str:
        """With a column for each spline of the baseline hazard."""
        return self._request(statistic, "matrix", statistic)

    def integers(self, statistic: str) -> str:
        statistic = self.stand_ins.get(statistic, statistic)
        return self._request(statistic, "integer", statistic)

    def sums(self, statistic: str = "one") -> str:
        """A vector of each element's weighted sum of a statistic."""
        if statistic == "one":
            return self._request("weight" if self.response.weighted else "count", "sum")
        return (
            self.value(statistic) if self._is_plain else self._request(f"sum_{statistic}", "sum", statistic)
        )

    def mean(self, statistic: str) -> str:
        if self.subset.unit != "cell":
            return self.value(statistic)
        return self._request(f"mean_{statistic}", "mean", statistic)

    def scatter(self, statistic: str) -> str:
        """Each cell's sum of squares around its `mean`."""
        return self._request(f"scatter_{statistic}", "scatter", statistic)

    def total(self, statistic: str = "one") -> str:
        if statistic == "one" and self._is_plain:
            return self.size
        stem = "total_weight" if self.response.weighted else "total_count"
        name = self._request(stem if statistic == "one" else f"total_{statistic}", "total", statistic)
        self.scalars.add(name)
        return name

    def _symbol(self, dpar: str) -> str:
        return self.response.family.symbol(dpar) + self.response.suffix

    def varies(self, expression: str) -> bool:
        fixed = self.scalars | set(map(self._symbol, self.response.scalars))
        return not fixed.issuperset(_VARIABLE.findall(expression))

    def sum(self, expression: str, by: str = "one") -> str:
        """The weighted sum over the rows of the expression times a statistic."""
        expression = expression.strip()
        if not self.varies(expression):
            return f"{self.total(by)} * {bracket(expression)}"
        if by == "one" and self._is_plain:
            return f"sum({expression})"
        return f"dot_product({self.sums(by)}, {expression})"

    def vector(self, expression: str) -> str:
        return expression if self.varies(expression) else f"rep_vector({expression}, {self.size})"

    def declare(self, name: str, expression: str) -> str:
        if self.varies(expression):
            self.scalars.discard(name)
            return f"vector[{self.size}] {name} = {expression};"
        self.scalars.add(name)
        return f"real {name} = {expression};"

    @property
    def categories(self) -> range:
        """Unordered ones, by the numbers of their predictors. The reference is 0."""
        count = sum(dpar.startswith("mu") for dpar in self.response.predicted)
        return range(not self.response.has_reference, count + 1)

    def has(self, dpar: str) -> bool:
        return dpar in self.response.predicted + self.response.scalars

    def link(self, dpar: str) -> str | None:
        """None for a parameter that has no formula."""
        return self.response.family.link(dpar).name if dpar in self.response.predicted else None

    def eta(self, dpar: str) -> str:
        name = f"eta_{dpar}{self.response.suffix}"
        return name if self._is_whole else f"{name}[{self._request('index', 'index')}]"

    def transform(self, form: str, link: str, argument: str) -> str:
        """The inverse link's `value`, `log`, `log1m` or `complement` at the argument."""
        return macros("likelihood/links").forms[link][form].format(x=argument, bracketed=bracket(argument))

    def _parameter(self, form: str, dpar: str) -> str:
        link = self.link(dpar)
        argument = self.eta(dpar) if link else self._symbol(dpar)
        if dpar == "sigma" and self.response.has_se:
            sigma = self.transform("value", link or "identity", argument) if self.has(dpar) else None
            link, argument = None, macros("likelihood/links").with_known_error(sigma, self.value("se"))
        return self.transform(form, link or "identity", argument)

    def __getitem__(self, dpar: str) -> str:
        """The parameter on its natural scale. Templates write `r.mu`."""
        if dpar not in [known.name for known in self.response.family.dpars]:
            raise KeyError(dpar)
        return self._parameter("value", dpar)

    def log(self, dpar: str) -> str:
        return self._parameter("log", dpar)

    def log1m(self, dpar: str) -> str:
        return self._parameter("log1m", dpar)

    def complement(self, dpar: str) -> str:
        return self._parameter("complement", dpar)


def bracket(expression: str) -> str:
    """The expression, fit to be a factor in a product."""
    outside, changed = expression, 1
    while changed:
        outside, changed = re.subn(r"\([^()]*\)", "", outside)
    return f"({expression})" if re.search(r"[-+*/]", outside) else expression
