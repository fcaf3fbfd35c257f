"""Faults that no prior or family can fix, which are refused; and what the data cannot identify."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.design.columns import find_column, match_name, missing_column
from brmspy.design.encoded import GroupTerm, PredictorDesign, ResponseDesign
from brmspy.design.matrices import Coder
from brmspy.design.recipe import INTERCEPT, ResponseFormula, formulas_of, grouping_columns, predictor_columns
from brmspy.errors import BrmspyError, did_you_mean
from brmspy.formula import Functions, Name, names_in, parse_expression

MAX_GROUP_COLUMNS = 200


def read_functions(functions: Functions | None) -> Functions:
    if functions is not None and not (
        isinstance(functions, Mapping) and all(map(callable, functions.values()))
    ):
        raise BrmspyError("functions= must map names to functions, as in functions={'cube': lambda x: x**3}.")
    return dict(functions or {})


def check_formulas(responses: Sequence[ResponseFormula]) -> None:
    for response in responses:
        formula = response.formulas["mu"]
        if len(formula.responses) != 1:
            raise BrmspyError(f"The formula {formula} needs one response before the '~'.")
        for each in response.formulas.values():
            if formula.responses in each.population.terms:
                raise BrmspyError(
                    f"The response {formula.responses[0]} is also its own predictor. Remove that term."
                )
    for name in (*predictor_columns(responses), *grouping_columns(responses)):
        if "__" in name:
            raise BrmspyError(
                f"The name {name!r} has '__', which separates the parts of parameter names. Rename it."
            )


def check_reserved_intercept(responses: Sequence[ResponseFormula], frame: pd.DataFrame) -> None:
    if any((INTERCEPT,) in formula.population.terms for formula in formulas_of(responses)):
        column = find_column(frame, INTERCEPT.name)
        if column is not None and not column.dropna().isin([1]).all():
            raise BrmspyError("'Intercept' is reserved for a column of ones. Rename your column 'Intercept'.")


def check_nonlinear_names(responses: Sequence[ResponseFormula], frame: pd.DataFrame) -> None:
    """Each is a parameter or a column, and not both."""
    for formula in (each for each in formulas_of(responses) if each.is_nonlinear):
        for name in names_in(formula.arithmetic):
            is_parameter, is_column = name in (formula.nlpars or ()), find_column(frame, name) is not None
            if is_parameter and is_column:
                raise BrmspyError(
                    f"In {formula}, {name!r} is both a column of the data and a parameter with a formula. "
                    "Rename one of them."
                )
            if not (is_parameter or is_column):
                raise BrmspyError(
                    f"In {formula}, {name!r} is neither a column nor a parameter with a formula. For a "
                    f'parameter, add "{Name(name)} ~ 1" to bf(). {missing_column(frame, name)}'
                )


def read_contrasts(contrasts: Mapping[str, Any] | None) -> dict[str, Any]:
    if contrasts is not None and not (
        isinstance(contrasts, Mapping) and all(isinstance(key, str) for key in contrasts)
    ):
        raise BrmspyError(
            "contrasts= must map factors to their coding, as in contrasts={'condition': 'sum'}."
        )
    return dict(contrasts or {})


def contrast_names(requested: Collection[str]) -> list[str]:
    """Whatever in the keys may be a column's name."""
    names = list(requested)
    for key in requested:
        with suppress(BrmspyError):
            names += names_in(parse_expression(key))
    return names


def spelled_as_in_formula(
    requested: Mapping[str, Any], frame: pd.DataFrame, used: Iterable[str]
) -> dict[str, Any]:
    """A formula and a key may reach one column by names that differ in stray spaces."""
    columns = {name: match_name(name, frame.columns) for name in used} if requested else {}
    spelled: dict[str, Any] = {}
    for key, coding in requested.items():
        column = match_name(key, frame.columns)
        for name in [name for name in columns if column is not None and columns[name] == column] or [key]:
            if name in spelled:
                raise BrmspyError(f"contrasts= names the column {name!r} twice, once as {key!r}. Keep one.")
            spelled[name] = coding
    return spelled


def contrast_columns(frame: pd.DataFrame, requested: Iterable[str]) -> tuple[str, ...]:
    """These stay in the design's data even if unused, so that the same contrasts can be applied to it."""
    return tuple(name for key in requested for name in _columns_of(frame, key))


def _columns_of(frame: pd.DataFrame, key: str) -> tuple[str, ...]:
    if find_column(frame, key) is not None:
        return (key,)
    names = names_in(parse_expression(key)) if "(" in key or "`" in key else ()
    if not names or any(find_column(frame, name) is None for name in names):
        suggestion = did_you_mean(key, map(str, frame.columns))
        raise BrmspyError(f"contrasts= names {key!r}, which is not a column of the data.{suggestion}")
    return names


def check_contrasts_used(coder: Coder, predictors: Collection[str]) -> None:
    """Contrasts for a column that the formula lacks are harmless, so that several models can share them."""
    for key in coder.requested.keys() - coder.used_requests:
        if key in predictors and coder.variables.recipe.types[key].kind == "number":
            raise BrmspyError(
                f"contrasts= names {key!r}, which is numeric. Write factor({Name(key)}) in the formula, "
                f"or use data[{key!r}].astype('category')."
            )
        if key not in coder.variables.recipe.types and (
            near := did_you_mean(key, coder.contrasted - coder.requested.keys())
        ):
            raise BrmspyError(f"contrasts= names {key!r}, which is not a factor of the formula.{near}")


def check_structure(responses: Sequence[ResponseDesign]) -> None:
    check_name_collisions((response.name, response.label) for response in responses)
    for response in responses:
        for predictor in response.every_predictor.values():
            check_coefficient_names(predictor)
            check_duplicated_group_coefficients(predictor.groups)
            for term in predictor.groups:
                check_group_size(term)


def check_name_collisions(named: Iterable[tuple[str, str]]) -> None:
    """Each pair is a name and what it stands for."""
    seen: dict[str, str] = {}
    for name, source in named:
        if name in seen:
            raise BrmspyError(
                f"The names clash: {seen[name]} and {source} would both be named {name!r}. "
                "Rename a column or a level, or remove one of the two if they are the same."
            )
        seen[name] = source


def _named_columns(part: PredictorDesign | GroupTerm) -> list[tuple[str, str]]:
    return [
        (coef, source.term if source.text == source.term else f"a coefficient of {source.term}")
        for coef, source in zip(part.coefs, part.sources, strict=True)
    ]


def check_coefficient_names(predictor: PredictorDesign) -> None:
    check_name_collisions(_named_columns(predictor))
    for term in predictor.groups:
        check_name_collisions(_named_columns(term))


def check_duplicated_group_coefficients(terms: Sequence[GroupTerm]) -> None:
    seen: set[tuple[frozenset[str], str]] = set()
    for term in terms:
        for coef in term.plain_coefs:
            if (key := (frozenset(term.group.split(":")), coef)) in seen:
                raise BrmspyError(
                    f"The group effect {coef!r} of {term.group} is duplicated: it is in two group terms. "
                    "Keep it in one. A term has an intercept unless it starts with 0, as in (0 + x | g)."
                )
            seen.add(key)


def check_group_size(term: GroupTerm) -> None:
    if len(term.levels) < 2:
        raise BrmspyError(
            f"The grouping factor {term.group} has only one level, {term.levels[0]!r}, "
            "so variation between its levels cannot be estimated. Remove its group term."
        )
    if len(term.coefs) > MAX_GROUP_COLUMNS:
        raise BrmspyError(
            f"A term of {term.group} has {len(term.coefs):,} effects; the limit is {MAX_GROUP_COLUMNS}. "
            f"For a factor f with many levels, write (1 | {term.group}:f) instead."
        )


_TOLERANCE = 1e-7
"""The share of a column's length that must be its own, as in R's `lm`."""
_ROUNDING = 1e-13
_MOST_CELLS = 4_000_000
"""The largest matrix whose rank is worth a dense decomposition."""


def aliased_columns(matrix: FloatArray, *, with_constant: bool = False) -> list[tuple[int, ...]]:
    """For each column that earlier ones determine: the positions of those it depends on, then its own.

    A column of zeros is alone in its set. `with_constant` is for a constant outside the matrix, such as
    ordinal thresholds. The answer does not depend on any column's units, nor, given a constant, its origin.
    """
    if not matrix.size:
        return []
    has_intercept = not with_constant and bool(np.all(matrix[:, 0] == 1))
    sizes = np.maximum(matrix.max(axis=0), -matrix.min(axis=0))
    columns = matrix / np.where(sizes > 0, sizes, 1)
    means = columns.mean(axis=0) * (with_constant or has_intercept)
    means[0] *= not has_intercept
    columns -= means
    gram = columns.T @ columns
    lengths = np.sqrt(np.diag(gram))
    lengths = np.where(lengths > _ROUNDING * np.sqrt(len(matrix)), lengths, np.inf)
    if np.linalg.eigvalsh(gram / np.outer(lengths, lengths))[0] > 1e-8:
        return []
    aliased = []
    for position, weights in _dependencies(np.asarray(np.linalg.qr(columns / lengths, mode="r"))):
        partners = np.abs(weights) > 1e-5
        if has_intercept:
            scale = lengths[position] if np.isfinite(lengths[position]) else 0.0
            partners[0] = abs(means[position] - scale * weights @ (means / lengths)) > _TOLERANCE
        aliased.append((*np.flatnonzero(partners).tolist(), position))
    return aliased


def _dependencies(columns: FloatArray) -> list[tuple[int, FloatArray]]:
    """Each dependent column, with its weights on the independent ones before it."""
    count = columns.shape[1]
    basis, triangle = np.zeros((count, len(columns))), np.zeros((count, count))
    kept: list[int] = []
    found = []
    for position, column in enumerate(columns.T):
        rank = len(kept)
        shares = basis[:rank] @ column
        rest = column - shares @ basis[:rank]
        rest -= (basis[:rank] @ rest) @ basis[:rank]
        if (length := np.linalg.norm(rest)) > _TOLERANCE:
            basis[rank], triangle[:rank, rank], triangle[rank, rank] = rest / length, shares, length
            kept.append(position)
        else:
            weights = np.zeros(count)
            weights[kept] = solve_triangular(triangle[:rank, :rank], shares) if rank else []
            found.append((position, weights))
    return found


def _is_confounded_with_residual(index: IntArray, matrix: FloatArray) -> bool:
    """Whether each level's effects can fit its rows exactly, which leaves nothing to tell the residual SD."""
    counts = np.bincount(index)
    if counts.max() > matrix.shape[1]:
        return False
    order = np.argsort(index, kind="stable")
    within = np.arange(len(index)) - (np.cumsum(counts) - counts)[index[order]]
    blocks = np.zeros((len(counts), counts.max(), matrix.shape[1]))
    blocks[index[order], within] = matrix[order] / np.maximum(
        np.abs(matrix).max(axis=0), np.finfo(float).tiny
    )
    return bool(np.linalg.matrix_rank(blocks).sum() == len(index))


def groups_confounded_with_residual(
    terms: Sequence[GroupTerm], weights: FloatArray | None = None
) -> list[str]:
    """The grouping factors of one predictor whose terms, taken together, are confounded with the residual."""
    confounded, rows = [], slice(None) if weights is None else weights > 0
    terms = [term for term in terms if term.covariance is None and term.index.ndim == 1]
    for group in dict.fromkeys(term.group for term in terms):
        own = [term for term in terms if term.group == group]
        index = own[0].index[rows]
        could_be = 0 < len(index) <= len(own[0].levels) * sum(len(term.coefs) for term in own)
        if could_be and _is_confounded_with_residual(index, np.hstack([term.matrix[rows] for term in own])):
            confounded.append(group)
    return confounded


def fits_every_row(fixed: FloatArray, effects: Sequence[tuple[IntArray, FloatArray]]) -> bool:
    """Whether these columns and these factors' effects, each an index and a matrix, can fit any response."""
    if any(_is_confounded_with_residual(index, matrix) for index, matrix in effects):
        return True
    size, width = (
        len(fixed),
        fixed.shape[1] + sum((index.max() + 1) * each.shape[1] for index, each in effects),
    )
    if width < size or size * width > _MOST_CELLS:
        return False
    spread = [
        (index[:, None] == np.unique(index)) * column[:, None] for index, each in effects for column in each.T
    ]
    return _column_basis(np.hstack([fixed, *spread])).shape[1] == size


def sole_sources(matrix: FloatArray, groups: Sequence[IntArray]) -> BoolArray:
    """For each set of rows, whether some combination of the columns is zero in all the others."""
    basis = _column_basis(matrix)
    shares = [np.linalg.norm(basis[rows], 2) if basis.size else 0.0 for rows in groups]
    return np.array(shares) > 1 - 1e-10


def _column_basis(matrix: FloatArray) -> FloatArray:
    lengths = np.linalg.norm(matrix, axis=0)
    basis, values, _ = np.linalg.svd(matrix / np.where(lengths > 0, lengths, 1), full_matrices=False)
    return basis[:, values > _TOLERANCE]
