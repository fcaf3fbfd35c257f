"""Coefficients' names for a reader: `f[b vs a]` for brms's `fb`, or for a formula's `col(f, 1)`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle

from brmspy.design import ColumnSource
from brmspy.design.contrasts import Contrast
from brmspy.design.encoded import is_category_specific
from brmspy.formula import Call, Constant, Expression, bind, parse_expression, walk
from brmspy.formula.terms import expand
from brmspy.model.model import Model


class ReadableNames:
    def __init__(self, model: Model) -> None:
        self._contrasts = model.design.recipe.contrasts
        self._coefficients: dict[tuple[str, str], str] = {}
        for predictor in model.predictors:
            design = predictor.design
            threshold = predictor.dpar.removeprefix("cs") * is_category_specific(predictor.dpar)
            for coef, class_, source in zip(design.coefs, design.classes, design.sources, strict=False):
                if class_ == "b":  # A smooth's columns, for one, share their text.
                    self._add("", predictor.prefix, [coef], [source], threshold)
            for term in design.groups:
                self._add(term.group, predictor.prefix, term.plain_coefs, term.sources, threshold)
                for coef, plain in zip(term.coefs, cycle(term.plain_coefs)):
                    name = self.coefficient(predictor.prefix + plain, term.group) + coef.removeprefix(plain)
                    self._coefficients[term.group, predictor.prefix + coef] = name
        self._columns = {
            str(node): name
            for source in _sources(model)
            for node in walk(parse_expression(source.text))
            if (name := self._variable(node)) != str(node) and isinstance(node, Call)
        }

    def coefficient(self, label: str, group: str = "") -> str:
        """From its label in a summary, such as `fb` or `sigma_fb`. A group may code a factor its own way."""
        return self._coefficients.get((group, label), label)

    def column(self, source: ColumnSource) -> str:
        if not source.order:
            return "Intercept"
        return ":".join(map(self._variable, expand(parse_expression(source.text)).terms[0]))

    def formula(self, text: str) -> str:
        for call, name in self._columns.items():
            text = text.replace(call, name)
        return text

    def _add(
        self, group: str, prefix: str, coefs: Sequence[str], sources: Sequence[ColumnSource], suffix: str
    ) -> None:
        for coef, source in zip(coefs, sources, strict=False):
            self._coefficients[group, prefix + coef] = prefix + self.column(source) + suffix

    def _variable(self, node: Expression) -> str:
        if not (isinstance(node, Call) and node.function == "col"):
            return str(node)
        arguments = bind(node, ("x", "column"), required=2)
        variable, column = str(arguments["x"]), arguments["column"]
        if isinstance(column, Constant) and isinstance(column.value, str):
            return f"{variable}[{column.value}]"
        if variable in self._contrasts and str(column).isdigit():
            return f"{variable}[{_comparison(self._contrasts[variable], int(str(column)) - 1)}]"
        return f"{variable}[{column}]"


def _sources(model: Model) -> list[ColumnSource]:
    designs = [predictor.design for predictor in model.predictors]
    groups = [source for design in designs for term in design.groups for source in term.sources]
    return [*(source for design in designs for source in design.sources), *groups]


def _comparison(contrast: Contrast, k: int) -> str:
    """What the coefficient of a contrast's column compares, with any factor that scales the difference."""
    levels = contrast.levels
    match contrast.scheme:
        case "treatment":
            return f"{levels[k + 1]} vs {levels[0]}"
        case "deviation" if len(levels) == 2:
            return f"{levels[0]} vs {levels[1]}"
        case "sum":
            return f"{levels[k]} vs mean"
        case "deviation":
            return f"({levels[k]} vs mean) × 2"
        case "helmert":
            return f"({levels[k + 1]} vs {'earlier levels' if k else levels[0]}) / {k + 2}"
        case "sdif":
            return f"{levels[k + 1]} vs {levels[k]}"
        case "poly":
            return ("linear", "quadratic", "cubic")[k] if k < 3 else f"degree {k + 1}"
    suffix = contrast.suffixes[k]
    return f"contrast {suffix}" if suffix.isdigit() else suffix
