"""Residuals that are correlated between rows: which rows belong together, and what a model of them needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, NoReturn

import numpy as np
from scipy import sparse

from brmspy.arrays import FloatArray, IntArray
from brmspy.design import Design
from brmspy.design.encoded import SeriesRows
from brmspy.design.labelled import LabelledMatrix, named_matrix
from brmspy.design.series import time_labels
from brmspy.display import counted
from brmspy.errors import BrmspyError, listing
from brmspy.families import Mixture
from brmspy.families.special import log_normal_density
from brmspy.formula.autocor import Autocor
from brmspy.model.autocorrelation import (
    Arma,
    CompoundSymmetry,
    KnownCovariance,
    Spatial,
    StationaryArma,
    Structure,
    Unstructured,
    entry_of,
)
from brmspy.model.model import GroupBlock, Model, Response
from brmspy.model.residuals import Independent, Residuals
from brmspy.parameters.declarations import Arrays, Declaration, Scalars, Unobserved
from brmspy.parameters.naming import Entry, ParameterClass, Quantity
from brmspy.priors.matching import POSITIVE, UNBOUNDED, Limits
from brmspy.priors.scope import CORRELATION, Correlation, MatrixPrior, Parameter, Scope

MOST_TIMES, MOST_KNOWN_ROWS, MOST_PLACES = 40, 3000, 5000
"""For `unstr`, `fcor` and `sar`, whose costs grow as a power of these."""
GAP = 1.5
"""Usual steps."""
ERR, MISSING = "err", "missing"


class Batch(NamedTuple):
    """Series that one `W` serves."""

    rows: IntArray
    """Series x times."""
    times: FloatArray


def batches_of(series: IntArray, times: FloatArray, *keys: np.ndarray, by_times: bool) -> list[Batch]:
    """The series that agree in their lengths and all `keys`, with their rows in the order of the keys."""
    order = np.lexsort((times, *keys[:1], series))
    _, starts, lengths = np.unique(series[order], return_index=True, return_counts=True)
    found = []
    for length in np.unique(lengths):
        rows = order[starts[lengths == length, None] + np.arange(length)]
        columns = [
            key[rows] for key in (*keys, np.nan_to_num(times, nan=-np.inf) * 1.0 if by_times else 0 * series)
        ]
        _, kinds = np.unique(np.hstack(columns), axis=0, return_inverse=True)
        parts = np.split(rows[np.argsort(kinds, kind="stable")], np.bincount(kinds).cumsum()[:-1])
        found += [Batch(part, times[part[0]]) for part in parts]
    return found


@dataclass(frozen=True, eq=False)
class CorrelatedRows(Residuals):
    """The rows of a series have a density only together, which `model/conditioning.py` takes apart."""

    structure: Structure
    missing: IntArray | None = None
    """In a refit, the held-out rows that link others. Their responses are parameters."""
    missing_scale: tuple[float, float] = (0.0, 1.0)

    template = "likelihood/series"

    @property
    def template_arguments(self) -> tuple[object, ...]:
        own = self.structure
        keys = tuple(each.key for each in own.declare())
        return own.kind, keys, own.scales_innovations, own.spills_over, self.missing is not None

    def batches(self, rows: SeriesRows) -> list[Batch]:
        return batches_of(rows.series, rows.time, by_times=self.structure.reads_times)

    def declare(self, names: Sequence[str], sds: Sequence[Scalars]) -> Sequence[Declaration]:
        missing = [] if self.missing is None else [Unobserved(MISSING, "held-out rows", len(self.missing))]
        return [*self.structure.declare(), *missing]

    def log_likelihood(self, *_: object, **__: object) -> NoReturn:
        raise BrmspyError("This needs rows that are independent, but the model correlates their residuals.")

    simulate = log_likelihood


@dataclass(frozen=True, eq=False, kw_only=True)
class LatentRows(CorrelatedRows):
    """For a family with no residual of its own: each row's predictor gets one, and those are correlated."""

    sderr: Parameter
    rows: SeriesRows
    is_block: bool = False
    """Whether the model's last block stands for the latent residuals, as it does in a program."""

    template = Independent.template
    template_arguments = ()

    def declare(self, names: Sequence[str], sds: Sequence[Scalars]) -> Sequence[Declaration]:
        own = self.structure.declare()
        if self.is_block:
            return own
        sd = Scalars.single("sderr", "the SD of latent residuals", self.sderr, entry_of("sderr", "sderr", 16))
        return [*own, sd, LatentResiduals(ERR, "latent residuals", len(self.rows.row), self)]


@dataclass(frozen=True, eq=False)
class LatentResiduals(Unobserved):
    owner: LatentRows

    def quantities(self, draws: Arrays) -> Iterator[Quantity]:
        kind = ParameterClass(ERR, 81)
        for row, values in enumerate(draws[self.key].T, start=1):
            yield Entry(f"err[{row}]", kind, f"err[{row}]").drawn(values)

    def log_prior(self, draws: Arrays) -> FloatArray:
        sd = draws["sderr"]
        total = -self.size * np.log(sd)
        for rows, times in self.owner.batches(self.owner.rows):
            e, log_slopes = self.owner.structure.whiten(draws[ERR][:, rows] / sd[:, None, None], times, draws)
            total += (log_normal_density(e) + log_slopes).sum(axis=(1, 2))
        return total


def correlated_rows(model: Model) -> CorrelatedRows | None:
    return model.residuals if isinstance(model.residuals, CorrelatedRows) else None


def series_of(model: Model) -> SeriesRows:
    rows = model.design.responses[0].series
    assert rows is not None
    return rows


def term_of(design: Design) -> Autocor | None:
    found = [(name, each.autocor) for own in design.recipe.responses for name, each in own.formulas.items()]
    for name, term in found:
        if term and name != "mu":
            raise BrmspyError(f"{term.call} goes in the response's own formula, not in that of {name}.")
        if term and len(design.responses) > 1:
            raise BrmspyError(f"{term.call} needs a model of one response. Fit each on its own.")
    return found[0][1]


def with_independent_rows(model: Model) -> Model:
    return replace(model, residuals=Independent()) if correlated_rows(model) else model


def with_latent_block(model: Model) -> Model:
    """With any latent residuals as a last block of one level a row, whose prior the program corrects."""
    own = model.residuals
    if not isinstance(own, LatentRows) or own.is_block:
        return model
    size, mean = model.n_rows, model.responses[0].predictors["mu"]
    levels, ones = tuple(map(str, range(size))), np.ones((size, 1))
    block = GroupBlock(ERR, levels, np.arange(size), ones, ("Intercept",), (mean,), (own.sderr,), ())
    return replace(model, blocks=(*model.blocks, block), residuals=replace(own, is_block=True))


def refuse_correlated(model: Model, what: str, advice: str) -> None:
    if correlated_rows(model) and (term := term_of(model.design)):
        raise BrmspyError(f"{what} needs independent residuals, but {term.call} correlates them. {advice}")


def averages_latent(model: Model) -> bool:
    """Whether a new row's mean is over its latent residual. Under these links, some give mu no value."""
    if not isinstance(model.residuals, LatentRows):
        return False
    family = model.responses[0].family
    is_bounded = np.isfinite(family.bounds("mu", model.responses[0].observations)).any()
    return family.links[0] not in ("inverse", "1/mu^2", *["identity"] * int(is_bounded))


def steps_in_time(rows: SeriesRows) -> FloatArray:
    order = np.lexsort((rows.time, rows.series))
    return np.diff(rows.time[order])[np.diff(rows.series[order]) == 0]


def describe_series(model: Model) -> str:
    """For the head of the summary."""
    own, term = correlated_rows(model), term_of(model.design)
    if own is None or term is None:
        return ""
    text = f"{'latent, with ' * isinstance(own, LatentRows)}{own.structure.describe()}"
    if term.matrix is not None:
        return text
    rows = series_of(model)
    text += f", in {len(np.unique(rows.series))} series"
    steps = steps_in_time(rows) if term.is_sequence and term.time is not None else ()
    if len(steps) and (gaps := int(np.sum(steps > GAP * np.median(steps)))):
        text += f";\nrows count as one step apart, also across {counted(gaps, 'longer gap')} in {term.time}"
    return text


def build_series(
    design: Design, response: Response, blocks: Sequence[GroupBlock], scope: Scope
) -> CorrelatedRows | None:
    if (term := term_of(design)) is None:
        return None
    rows, family = design.responses[0].series, response.family
    assert rows is not None
    if isinstance(family, Mixture) or "mu" not in response.predictors:
        raise BrmspyError(f"{term.call} needs a family with one mean, which {family.name} is not.")
    is_latent = not family.allows_rescor
    _check_response(term, response, is_latent)
    structure = _structure(term, design, rows, scope, is_latent)
    if not is_latent:
        return CorrelatedRows(structure)
    if design.responses[0].predictors["mu"].curve is not None:
        raise BrmspyError(f"With a non-linear formula, {term.call} needs the gaussian or student family.")
    if any(not block.is_simple for block in blocks):
        raise BrmspyError(
            f"Beside mm() or a known covariance, {term.call} needs the gaussian or student family."
        )
    sderr = scope.parameter("sderr", scope.target("sderr"), scope.defaults.sd(), POSITIVE)
    if sderr.prior.upper == 0:
        raise BrmspyError(f"sderr cannot be constant at 0. For no latent residuals, remove {term.call}.")
    return LatentRows(structure, sderr=sderr, rows=rows)


def _check_response(term: Autocor, response: Response, is_latent: bool) -> None:
    if is_latent:
        if term.matrix is not None:
            raise BrmspyError(
                f"{term.call} needs the gaussian or student family, not {response.family.name}. Use car(), "
                "or a group term with gr(g, cov = ...)."
            )
        return
    if not response.observations.has_only():
        raise BrmspyError(
            f"{term.call} makes one density of a whole series, so its rows cannot have weights(), se(), "
            "cens() or trunc(). Remove those, or link the rows by a group term such as (1 | g)."
        )
    allowed = ("mu",) if term.call.function == "sar" else ("mu", "sigma")
    if others := [dpar for dpar in response.predictors if dpar not in allowed]:
        raise BrmspyError(f"With {term.call}, {others[0]} is one number for all rows. Remove its formula.")


def _structure(term: Autocor, design: Design, rows: SeriesRows, scope: Scope, is_latent: bool) -> Structure:
    def parameter(name: str, limits: Limits) -> Parameter:
        return scope.parameter(name, scope.target(name.partition("[")[0]), limits=limits)

    if term.matrix is not None:
        matrix = named_matrix(design.recipe.data2, term.matrix, term.call)
        if term.call.function == "fcor":
            return _known_covariance(term, matrix, rows)
        eigenvalues = _eigenvalues(term, matrix, rows)
        real = eigenvalues[0, np.abs(eigenvalues[1]) < 1e-9]
        # Beyond the reciprocal of an eigenvalue, I - rho M has passed through a singular matrix.
        ends = 1 / (real.min() if real.min() < -1e-9 else -real.max()), 1 / real.max()
        rho = parameter("lagsar" if term.is_lag else "errorsar", Limits(*np.round(ends, 12).tolist()))
        return Spatial(rho, matrix, eigenvalues)
    if np.bincount(rows.series).max() < 2:
        raise BrmspyError(f"In {term.call}, every series has one row, so there is nothing to correlate.")
    if term.call.function == "cosy":
        cosy = parameter("cosy", Limits(0.0, 1.0))
        _require_inside([cosy], -1.0)
        return CompoundSymmetry(cosy)
    if term.call.function == "unstr":
        return _unstructured(term, design, scope)
    limits = Limits(-1.0, 1.0) if term.is_stationary or is_latent else UNBOUNDED
    ar, ma = (
        tuple(parameter(f"{name}[{k + 1}]", limits) for k in range(order))
        for name, order in zip(("ar", "ma"), term.lags, strict=True)
    )
    if max(term.lags) >= (longest := np.bincount(rows.series).max()):
        raise BrmspyError(f"{term.call} has too many lags for series of at most {longest} rows.")
    _require_inside(ar if term.is_stationary else (), -1.0)
    return StationaryArma(ar, ma) if term.is_stationary else Arma(ar, ma)


def _require_inside(parameters: Sequence[Parameter], least: float) -> None:
    for each in parameters:
        if each.prior.is_constant and not least < each.prior.lower < 1:
            raise BrmspyError(
                f"{each.name} cannot be constant at {each.prior.lower:g}, a perfect correlation."
            )


def _unstructured(term: Autocor, design: Design, scope: Scope) -> Unstructured:
    if term.time is None or term.bar is None:
        raise BrmspyError(f"{term.call} needs both time and gr, as in unstr(time = visit, gr = patient).")
    labels = time_labels(design.recipe, term)
    if len(labels) > MOST_TIMES:
        raise BrmspyError(
            f"{term.call} estimates a correlation for each pair of times, which works for at most "
            f"{MOST_TIMES}, and {term.time} has {len(labels)}. Use ar() or cosy(), or number the visits."
        )
    prior = MatrixPrior("lkj", scope.matcher.joint(scope.target("cortime"), CORRELATION, ("lkj",)).args)
    return Unstructured(tuple(labels), tuple(labels.values()), Correlation(tuple(range(len(labels))), prior))


def _known_covariance(term: Autocor, matrix: LabelledMatrix, rows: SeriesRows) -> KnownCovariance:
    if len(rows.time) > MOST_KNOWN_ROWS:
        raise BrmspyError(
            f"{term.call} works with a dense matrix, for at most {MOST_KNOWN_ROWS:,} rows, and the data have "
            f"{len(rows.time):,}. Use ar() in time, or an approximate gp(..., k = ) in space."
        )
    matrix.require_symmetric()
    structure = KnownCovariance(matrix)
    structure.factors(np.sort(rows.time), {})
    return structure


def _eigenvalues(term: Autocor, matrix: LabelledMatrix, rows: SeriesRows) -> FloatArray:
    if len(matrix.labels) > MOST_PLACES:
        raise BrmspyError(
            f"{term.call} needs the eigenvalues of {matrix.name}, for at most {MOST_PLACES:,} places, and "
            f"it has {len(matrix.labels):,}. Use car(), or an approximate gp(..., k = )."
        )
    if lacking := [matrix.labels[k] for k in np.setdiff1d(np.arange(len(matrix.labels)), rows.time)]:
        raise BrmspyError(
            f"{term.call} needs a complete data row for every place in {matrix.name}, and these have none: "
            f"{listing(lacking)}. Remove them from the matrix, and standardise its rows again if they were."
        )
    weights = matrix.sparse()
    if not weights.nnz or weights.data.min() < 0:
        raise BrmspyError(f"The spatial weights {matrix.name} must be zero or more, and not all zero.")
    # Equal weights in each row of a symmetric pattern: the eigenvalues are those of a symmetric matrix.
    scaled = sparse.diags_array(1 / np.maximum(weights.max(axis=1).toarray().ravel(), 1e-300)) @ weights
    if any(abs(each - each.T).max() < 1e-12 * each.max() for each in (weights, scaled)):
        values = np.linalg.eigvalsh(np.sqrt((weights * weights.T).toarray()))
    else:
        values = np.linalg.eigvals(weights.toarray())
    if values.real.max() < 1e-9:
        raise BrmspyError(f"In the spatial weights {matrix.name}, no place is a neighbour of its neighbours.")
    return np.array([values.real, values.imag], dtype=float)
