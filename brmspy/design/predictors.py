"""The right-hand side of one formula as arrays, with each row's level of every grouping factor."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import cast

import numpy as np
import pandas as pd

from brmspy.arrays import FloatArray, IntArray
from brmspy.design.encoded import (
    KINDS,
    Columns,
    Curve,
    EncodedTerm,
    GroupDistribution,
    GroupTerm,
    PredictorDesign,
    Product,
    kind_of_term,
    special_call,
)
from brmspy.design.factors import Factor
from brmspy.design.group_options import by_stratum, member_columns, merge_repeats, stacked, strata_of
from brmspy.design.labelled import LabelledMatrix, named_matrix
from brmspy.design.latent import Latent
from brmspy.design.matrices import Coder, MatrixBuilder
from brmspy.design.newdata import refuse_respelled, why_unknown
from brmspy.design.recipe import INTERCEPT
from brmspy.design.variables import Variables
from brmspy.errors import BrmspyError, listing
from brmspy.formula import (
    Bar,
    Call,
    Constant,
    Expression,
    Formula,
    Term,
    Terms,
    bind,
    is_call,
    term_text,
    walk,
)
from brmspy.formula.terms import AUTOCOR_TERMS

_CONTRASTED = " with cmc=False"


class PredictorBuilder:
    def __init__(
        self,
        builder: MatrixBuilder,
        groups: Collection[str] | None = None,
        allow_new_levels: bool = False,
        latent: Mapping[str, Latent] | None = None,
    ) -> None:
        self.latent, self._products = latent or {}, list[Product]()
        self.builder, self.variables = builder, builder.coder.variables
        self.groups, self.allow_new_levels = groups, allow_new_levels
        builder.allow_new_levels = allow_new_levels
        self._indices: dict[Hashable, tuple[tuple[str, ...], IntArray]] = {}

    def build(self, formula: Formula, cell_means: bool = True) -> PredictorDesign:
        """Without `cell_means`, a factor keeps its contrasts even where there is no intercept."""
        if formula.is_nonlinear:
            empty = np.zeros((self.builder.rows, 0))
            curve = Curve(formula, np.column_stack([empty, *map(self._covariate, formula.steps.covariates)]))
            return PredictorDesign(empty, (), (), np.zeros(0), np.zeros(len(empty)), curve=curve)
        population = _with_reserved_intercept(formula.population)
        _check_special_terms(formula)
        plain = tuple(term for term in population.terms if kind_of_term(term) is None)
        self._products = []
        columns = self._columns(plain, population.intercept, cell_means)
        is_centred = formula.population.intercept and self.variables.recipe.center
        classes = ["Intercept" if is_centred and not source.order else "b" for source in columns.sources]
        for product in self._products:
            classes[columns.coefs.index(product.coef)] = "bsp"
        special: list[EncodedTerm] = []
        for _, kind in sorted(KINDS.items()):
            if own := [term for term in population.terms if kind_of_term(term) is kind]:
                encoded = kind.encode(self.builder, own, population.terms)
                special += encoded.terms
                if encoded.columns is not None:
                    columns = columns.beside(encoded.columns)
                    classes += [encoded.class_] * len(encoded.columns.coefs)
        centres = self.variables.remember(
            f"centres of {formula.right}" + _CONTRASTED * (not cell_means),
            lambda: columns.matrix.mean(axis=0) * [is_centred and class_ == "b" for class_ in classes],
        )
        offsets = (self.variables.vector(bind(call, ("x",))["x"]) for call in population.offsets)
        return PredictorDesign(
            matrix=columns.matrix,
            coefs=columns.coefs,
            classes=tuple(classes),
            centres=centres,
            offset=sum(offsets, np.zeros(self.builder.rows)),
            groups=tuple(self._group_term(formula, bar, cell_means) for bar in formula.groups),
            terms=tuple(special),
            sources=columns.sources,
            products=tuple(self._products),
        )

    def _covariate(self, node: Expression) -> FloatArray:
        """As in brms, a factor is its contrast."""
        if not isinstance(self.variables.value(node), Factor):
            return self.variables.vector(node)
        columns = self.builder.build(((node,),), True).matrix[:, 1:]
        if columns.shape[1] != 1:
            raise BrmspyError(
                f"{node} is a factor with more than two levels, so it is not one number in a non-linear "
                f'formula. Put it in the formula of a parameter, as in "a ~ {node}", or pick out a level, as '
                f"in ({node} == {Constant(self.variables.factor(node).levels[-1])})."
            )
        return columns[:, 0]

    def _columns(
        self, terms: tuple[Term, ...], intercept: bool, cell_means: bool, group: str = ""
    ) -> Columns:
        """Those with latent variables are noted as products."""
        has_constant, calls = intercept or not cell_means, list(self.latent)
        whole = self.builder.build(terms, has_constant)
        for k, source in enumerate(whole.sources):
            if variables := tuple(calls.index(each) for each in source.variables if each in calls):
                multiplier = self._multipliers.build(terms, has_constant).matrix[:, k].copy()
                self._products.append(Product(variables, multiplier, whole.coefs[k], group))
        return (
            whole
            if has_constant == intercept
            else Columns(whole.matrix[:, 1:], whole.coefs[1:], whole.sources[1:])
        )

    @cached_property
    def _multipliers(self) -> MatrixBuilder:
        """Builds the same columns with each latent variable at one."""
        ones = dict.fromkeys(self.latent, np.ones(self.builder.rows))
        return MatrixBuilder(Coder(self.variables.given(ones), self.builder.coder.requested))

    def _group_term(self, formula: Formula, bar: Bar, cell_means: bool) -> GroupTerm:
        key = f"columns of {bar} in {formula.right}" + _CONTRASTED * (not cell_means)
        covariance = named_matrix(self.variables.recipe.data2, bar.cov, bar) if bar.cov else None
        if self.groups is None or bar.group in self.groups:
            columns, levels, index = self._group_columns(formula, bar, cell_means, covariance)
            self.variables.remember(key, lambda: (columns.coefs, columns.sources))
        else:
            coefs, sources = self.variables.recipe.learned[key]
            shape = (self.builder.rows, *[len(bar.factors)] * bar.has_members)
            columns = Columns(np.zeros((*shape, len(coefs))), coefs, sources)
            levels, index = trained_levels(self.variables, bar), np.zeros(shape, dtype=np.int64)
        dist = cast(GroupDistribution, bar.dist)
        return GroupTerm(
            bar.group,
            levels,
            index,
            columns.matrix,
            columns.coefs,
            bar.correlated,
            bar.link_id,
            dist,
            columns.sources,
            covariance,
            strata_of(self.variables, bar),
        )

    def _group_columns(
        self, formula: Formula, bar: Bar, cell_means: bool, covariance: LabelledMatrix | None
    ) -> tuple[Columns, tuple[str, ...], IntArray]:
        terms = _with_reserved_intercept(formula.group_terms(bar))
        plain = tuple(term for term in terms.terms if kind_of_term(term) is None)
        build = partial(self._columns, plain, terms.intercept, cell_means, bar.group)
        columns = member_columns(self.variables, bar, build) if bar.has_members else build()
        if shaped := tuple(term for term in terms.terms if term not in plain):
            columns = columns.beside(self._shaped_slopes(formula, bar, shaped))
        levels, index = self._index(bar, covariance.labels if covariance else ())
        if bar.by:
            columns = by_stratum(self.variables, bar, columns, levels, index)
        if bar.has_members:
            merge_repeats(index, columns.matrix)
        return columns, levels, index

    def _shaped_slopes(self, formula: Formula, bar: Bar, terms: tuple[Term, ...]) -> Columns:
        """The columns of special terms, each of which takes its shape from a population-level term."""
        (kind,) = set(filter(None, map(kind_of_term, terms)))
        if any(str(variable) in self.latent for term in terms for variable in term):
            raise BrmspyError(f"In {bar}, {kind.function}() cannot interact with me() or mi().")
        shapes = [term for term in formula.population.terms if kind_of_term(term) is kind]
        known = [each.name for each in kind.encode(self.builder, shapes, shapes).terms]
        calls = {call for term in terms for call in filter(None, map(special_call, term))}
        codes = {str(c): kind.encode(self.builder, [(c,)], ()).terms[0].slope_column() for c in calls}
        coder = Coder(self.variables.given(codes), self.builder.coder.requested)
        whole = MatrixBuilder(coder).build(terms, True)
        for coef, source in zip(whole.coefs[1:], whole.sources[1:], strict=True):
            if coef not in known:
                raise BrmspyError(
                    f"The slopes of {source.term} in {bar} take their shape from the population-level term, "
                    f"but the formula has no coefficient {coef!r}. Add {source.term} there too."
                )
        return Columns(whole.matrix[:, 1:], whole.coefs[1:], whole.sources[1:])

    def _index(self, bar: Bar, relatives: tuple[str, ...]) -> tuple[tuple[str, ...], IntArray]:
        if (key := (bar.group, bar.cov)) not in self._indices:
            levels, index = (
                learn_groups(self.variables, bar)
                if self.variables.learning
                else match_groups(self.variables, bar, self.allow_new_levels, relatives)
            )
            self._indices[key] = levels, index.reshape(len(bar.factors), -1).T if bar.has_members else index
        return self._indices[key]


def _check_special_terms(formula: Formula) -> None:
    for term in formula.population.terms:
        for call in filter(None, map(special_call, term)):
            if len(term) > 1 and not (kind := KINDS[call.function]).interacts:
                raise BrmspyError(
                    f"{call} cannot be part of the interaction {term_text(term)}. {kind.advice}".strip()
                )
    for bar in formula.groups:
        for part in walk(bar.effects):
            if is_call(part, "s", "t2"):
                raise BrmspyError(
                    f"As in brms, {part} cannot be inside the group term {bar}. For a curve at each level, "
                    f'add a factor smooth, as in s(x, {bar.group}, bs = "fs", m = 1).'
                )
            slopes = {name for name, kind in KINDS.items() if kind.can_be_slope}
            if is_call(part, *slopes) and not bar.is_ordinary:
                raise BrmspyError(f"{part} cannot be a slope of a group with cov, by or mm(), as in {bar}.")
            if is_call(part, "offset", *AUTOCOR_TERMS, *KINDS.keys() - slopes):
                raise BrmspyError(
                    f"{part} is not supported inside the group term {bar}. "
                    "Keep it among the population terms, and let a plain predictor vary by group."
                )


def _with_reserved_intercept(terms: Terms) -> Terms:
    """In `0 + Intercept + f`, `Intercept` is the column of ones, and factors keep their contrasts."""
    if (INTERCEPT,) not in terms.terms:
        return terms
    if terms.intercept:
        raise BrmspyError(
            "'Intercept' is reserved for the uncentred intercept: write 0 + Intercept + ..., "
            "or rename the column if you meant one."
        )
    return replace(terms, intercept=True, terms=tuple(term for term in terms.terms if term != (INTERCEPT,)))


Keys = tuple[tuple[str, ...], ...]
"""For each of a group's factors, its label in every level."""

_UNNAMED = "NA"


def learn_groups(variables: Variables, bar: Bar) -> tuple[tuple[str, ...], IntArray]:
    keys, index = _combine(_factors(variables, bar))
    return variables.remember(f"levels of {bar.group}", lambda: (keys, _labels(keys)))[1], index


def trained_levels(variables: Variables, bar: Bar) -> tuple[str, ...]:
    return variables.recipe.learned[f"levels of {bar.group}"][1]


def match_groups(
    variables: Variables, bar: Bar, allow_new_levels: bool, relatives: tuple[str, ...] = ()
) -> tuple[tuple[str, ...], IntArray]:
    """`relatives` are the labels of a known covariance, which the model knows of even without their rows."""
    known, levels = variables.recipe.learned[f"levels of {bar.group}"]
    keys, index = _combine(_factors(variables, bar, allow_new_levels))
    position = {key: i for i, key in enumerate(zip(*known, strict=True))}
    found = list(zip(*keys, strict=True))
    unseen = [key for key in found if key not in position]
    related = set(relatives if unseen else ())
    strangers = [key for key in unseen if "_".join(key) not in related]
    for node, labels, own in zip(bar.factors, keys, known, strict=False) if strangers else ():
        refuse_respelled(variables.table, node, labels, own + relatives)
    if strangers and not allow_new_levels:
        reasons = (
            why_unknown(variables.recipe, node, label, own)
            for node, label, own in zip(bar.factors, strangers[0], known, strict=False)
            if label not in own
        )
        raise BrmspyError(
            f"The grouping factor {bar.group} has the level {listing(map('_'.join, strangers))}, "
            f"which the model has not seen.{next(reasons, '')} The known levels are {listing(levels)}. "
            "Pass allow_new_levels=True to predict for new groups."
        )
    position.update({key: len(levels) + i for i, key in enumerate(unseen)})
    added = _distinct(["_".join(part or _UNNAMED for part in key) for key in unseen], set(levels))
    return levels + added, np.array([position[key] for key in found])[index]


def _factors(variables: Variables, bar: Bar, allow_new_levels: bool = False) -> list[Factor]:
    factors = [variables.factor(_column(node)) for node in bar.factors]
    if bar.has_members and allow_new_levels:
        factors = [_with_blanks_named(*pair) for pair in zip(factors, bar.factors, strict=True)]
    return [stacked(factors)] if bar.has_members else factors


def _with_blanks_named(factor: Factor, node: Expression) -> Factor:
    """So that the members of a row that have no label are different new levels."""
    codes = np.where(factor.codes < 0, len(factor.levels), factor.codes)
    return Factor(codes, (*factor.levels, f"{_UNNAMED} {node}"))


def _column(node: Expression) -> Expression:
    """`factor(g)` is the same grouping as `g`."""
    return bind(node, ("x",))["x"] if isinstance(node, Call) else node


def _combine(factors: Sequence[Factor]) -> tuple[Keys, IntArray]:
    """The combinations that occur, in the order of the factors' levels. A missing label is blank."""
    if len(factors) == 1 and factors[0].codes.min() >= 0:
        levels = factors[0].present()
        return (levels,), factors[0].codes_in(levels)
    index = np.zeros(len(factors[0]), dtype=np.int64)
    for factor in factors:
        index, distinct = pd.factorize(index * (len(factor.levels) + 1) + factor.codes + 1, sort=True)
    example = np.empty(len(distinct), dtype=np.int64)
    example[index] = np.arange(len(index))
    return tuple(tuple(label or "" for label in factor[example].labels()) for factor in factors), index


def _labels(keys: Keys) -> tuple[str, ...]:
    """Joined by `_`, or by `:` where that would confuse ("a_b", "c") with ("a", "b_c")."""
    if len(keys) == 1:
        return keys[0]
    parts = list(zip(*keys, strict=True))
    joined = list(map("_".join, parts))
    counts = Counter(joined)
    if len(counts) == len(joined):
        return tuple(joined)
    return _distinct(
        [label if counts[label] == 1 else ":".join(key) for label, key in zip(joined, parts, strict=True)],
        set(),
    )


def _distinct(labels: Sequence[str], taken: set[str]) -> tuple[str, ...]:
    result = []
    for label in labels:
        while label in taken:
            label += "'"
        taken.add(label)
        result.append(label)
    return tuple(result)
