"""The rows that an average effect is taken over, and the mean prediction in each group of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from brmspy import prediction
from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.design import as_frame, grouping_columns, read_as_numbers, row_values, source_column
from brmspy.design.columns import find_column
from brmspy.display import counted, joined
from brmspy.errors import BrmspyError, did_you_mean, listing
from brmspy.inference.conditional_effects import short
from brmspy.inference.emmeans import averaged, one_response
from brmspy.inference.grids import GridVariable, by_variable, cross, grid_column, per_trial, variables_of
from brmspy.inference.scales import Measure, describe_latent, row_measure
from brmspy.inference.term_groups import TermGroups
from brmspy.model import BlockDraws
from brmspy.model.components import without_lots
from brmspy.model.imputation import lacks_draws, with_own_values
from brmspy.model.latent import refuse_latent_slopes, refuse_views
from brmspy.model.series import LatentRows, correlated_rows
from brmspy.posterior.estimability import prior_notes, probe_of
from brmspy.posterior.options import check_choice, check_flag, check_names, listed, thread_count
from brmspy.posterior.posterior import Posterior
from brmspy.posterior.uncertainty import Estimated, Uncertainty, Wald
from brmspy.prediction import Forecast, Output
from brmspy.prediction.forecast import entropy_of, included_columns, uses_components

GRID_TYPES = ("mean", "median", "balanced")

_GAPS = "newdata lacks some values of a predictor. Fill them in, or leave it out to use the imputed ones."


@dataclass(frozen=True)
class Options:
    """What every average effect takes. `api/average_effects.py` describes each."""

    newdata: Any = None
    wts: Any = None
    scale: str = "response"
    re_formula: Any = None
    average: str = "observed"
    allow_new_levels: bool = False
    dpar: str | None = None
    resp: str | None = None
    per_trial: bool | None = None
    df: str | None = None
    sample_new_levels: str | None = None
    ndraws: int | None = None
    draw_ids: Any = None
    seed: int | None = None


class Averages(NamedTuple):
    measure: Measure
    values: FloatArray
    """Points x groups, with any layers one after another. The draws of `probe_of` follow the fit's own."""
    n_points: int


@dataclass(frozen=True, eq=False)
class Averaging:
    source: Estimated
    data: Any
    """The user's whole frame, which may have more columns than the model."""
    options: Options
    by: Sequence[str]
    changed: Sequence[str] = ()
    """The variables that the caller will set."""
    counterfactual: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """Every row is repeated at each combination of these values."""

    def __post_init__(self) -> None:
        options = self.options
        check_choice("average", options.average, ("observed", "typical", "population"))
        check_names(dpar=options.dpar)
        if self.source.uncertainty.has_draws:
            wrong, kind = ["df"], "lmer() or glmer()"
        else:
            wrong, kind = ["sample_new_levels", "ndraws", "draw_ids", "seed"], "brm()"
        if given := [name for name in wrong if getattr(options, name) is not None]:
            raise BrmspyError(f"Leave out {given[0]}, which applies only to a fit from {kind}.")

    @cached_property
    def position(self) -> int:
        return one_response(self.source.model, self.options.resp)

    @cached_property
    def variables(self) -> dict[str, GridVariable]:
        return variables_of(self.source.model, self.position)

    @cached_property
    def _given(self) -> pd.DataFrame:
        newdata, design = self.options.newdata, self.source.model.design
        if isinstance(newdata, str):
            check_choice("newdata, if it is not a frame,", newdata, GRID_TYPES)
            return data_grid(self.variables, {}, newdata)
        frame = design.data if newdata is None else as_frame(newdata)
        if not len(frame):
            raise BrmspyError("The new data have no rows.")
        return frame

    @cached_property
    def _copies(self) -> tuple[IntArray, dict[str, Any]]:
        """Which of the given rows each row is, and the counterfactual columns."""
        sizes = {name: len(values) for name, values in self.counterfactual.items()}
        count, places = len(self._given), cross(sizes)
        columns = {
            name: grid_column(self.variables[name], values, places[name].repeat(count))
            for name, values in self.counterfactual.items()
        }
        return np.tile(np.arange(count), int(np.prod([*sizes.values()]))), columns

    def column(self, name: str) -> pd.Series:
        """From the new data, or else from all that the fit was given."""
        rows, columns = self._copies
        if name in columns:
            return pd.Series(columns[name])
        found = find_column(self._given, name) if isinstance(name, str) else None
        if found is None and self.options.newdata is None and isinstance(name, str):
            found = source_column(self.source.model.design, self.data, name)
        if found is None:
            raise BrmspyError(
                f"The rows have no column {name!r:.80}.{did_you_mean(str(name), map(str, self._given))} "
                "To use one that the fit lacks, pass a frame that has it as newdata."
            )
        return found.iloc[rows].reset_index(drop=True)

    def numbers(self, name: str) -> FloatArray:
        """A predictor to move. In the fitted rows, a gap has the value that stands in for it."""
        column = self.column(name)
        for each in (x for x in self.source.model.design.latent if name in x.columns and column.hasnans):
            if self.options.newdata is not None:
                raise BrmspyError(_GAPS)
            typical = ~each.is_absent & (each.value == each.value[each.is_absent.argmax()])
            column = column.fillna(self._given[name].iloc[typical.argmax()])
        return read_as_numbers(column, name)

    @cached_property
    def _groups(self) -> tuple[pd.DataFrame, IntArray]:
        """The combinations of `by` that occur, in order, and each row's."""
        if not self.by:
            return pd.DataFrame(index=pd.RangeIndex(1)), np.zeros(len(self._copies[0]), dtype=np.int64)
        labels = pd.DataFrame({name: self.column(name) for name in self.by})
        if missing := labels.columns[labels.isna().any()].tolist():
            raise BrmspyError(f"{listing(missing)} is missing in some rows. Fill it in, or drop those rows.")
        places = np.asarray(labels.groupby(list(labels), observed=True).ngroup(), dtype=np.int64)
        return labels.iloc[np.unique(places, return_index=True)[1]].reset_index(drop=True), places

    @property
    def groups(self) -> pd.DataFrame:
        return self._groups[0]

    @cached_property
    def _is_inside(self) -> BoolArray:
        """Of the given rows, all but the fitted ones that `subset()` leaves out."""
        for each in self.source.model.design.latent if self.options.newdata is None else ():
            if each.response == self.position and each.outside is not None:
                return ~each.outside
        return np.ones(len(self._given), dtype=bool)

    @cached_property
    def _shares(self) -> FloatArray:
        """Each row's weight within its group."""
        weights, places = self._weights() * self._is_inside[self._copies[0]], self._groups[1]
        if not np.all(np.isfinite(weights) & (weights >= 0)):
            raise BrmspyError("wts must be numbers, none of them negative or missing.")
        if not (totals := np.bincount(places, weights)).all():
            raise BrmspyError("wts is zero in every row of some average. Drop those rows from newdata.")
        return weights / totals[places]

    def _weights(self) -> FloatArray:
        wts, rows, model = self.options.wts, self._copies[0], self.source.model
        if wts is None or wts is False:
            return np.ones(len(rows))
        if isinstance(wts, str):
            return read_as_numbers(self.column(wts), "wts")
        if wts is True:
            if (stated := model.row_weights(self.position)) is None or self.options.newdata is not None:
                raise BrmspyError(
                    "wts=True needs the fitted rows and weights() in the formula. Name a column."
                )
            return stated[rows]
        if self.options.newdata is None:
            return read_as_numbers(row_values(model.design, self.data, "wts", wts), "wts")[rows]
        index = self._given.index
        if np.shape(wts) != (len(index),) or (isinstance(wts, pd.Series) and not wts.index.equals(index)):
            raise BrmspyError(
                "wts must name a column, or have a value for each row of newdata, in its order."
            )
        return read_as_numbers(pd.Series(wts), "wts")[rows]

    @cached_property
    def _re_formula(self) -> Any:
        options = self.options
        return "NA" if options.re_formula is None and options.average != "observed" else options.re_formula

    @cached_property
    def _effects(self) -> tuple[list[BoolArray], list[BoolArray]]:
        """For each block, the response's effects that the rows keep, and those that they leave out."""
        model = self.source.model
        is_own = np.array([predictor.response == self.position for predictor in model.predictors])
        owned = [is_own[list(block.predictors)] for block in model.blocks]
        pairs = list(zip(owned, included_columns(model, self._re_formula), strict=True))
        return [own & mask for own, mask in pairs], [own & ~mask for own, mask in pairs]

    @cached_property
    def _term_groups(self) -> TermGroups:
        is_observed = self.options.average == "observed"
        named = set(self.variables) if is_observed else {*self.by, *self.changed, *self.counterfactual}
        return TermGroups.of(self.source.model, self.position, self.variables, named)

    def _group_names(self, masks: Sequence[BoolArray]) -> list[str]:
        pairs = zip(self.source.model.blocks, masks, strict=True)
        return [*dict.fromkeys(block.group for block, mask in pairs if mask.any())]

    @cached_property
    def kept_factors(self) -> set[str]:
        """The columns whose labels pick the group effects that the rows keep."""
        own = self.source.model.design.recipe.responses[self.position]
        return set(grouping_columns([own], self._group_names(self._effects[0])))

    @cached_property
    def _is_about_levels(self) -> bool:
        own, named = self.source.model.design.recipe.responses[self.position], {*self.by, *self.changed}
        return any(
            named.issuperset(grouping_columns([own], [group]))
            for group in self._group_names(self._effects[0])
        )

    @cached_property
    def _fit(self) -> Estimated:
        return self.source.for_levels() if self._is_about_levels else self.source

    @cached_property
    def uncertainty(self) -> Uncertainty:
        found, df = self._fit.uncertainty, self.options.df
        if not isinstance(found, Wald):
            return found
        check_choice("df", "normal" if df is None else df, ("normal", "satterthwaite"))
        if df == "satterthwaite" and found.shifts is None:
            raise BrmspyError("Satterthwaite's df are for lmer(), and not for a group's own levels.")
        return found if df == "satterthwaite" else replace(found, shifts=None)

    @cached_property
    def _seed(self) -> int:
        """One for all predictions, so that a new level has the same effects on both sides of a comparison."""
        return entropy_of(0 if self.options.seed is None else self.options.seed)

    @cached_property
    def _probe(self) -> Posterior | None:
        return probe_of(self.source)

    @property
    def _keeps_residuals(self) -> bool:
        """Whether the rows have latent residuals of their own."""
        is_own = self.options.average == "observed" and self.options.newdata is None
        return is_own and isinstance(self.source.model.residuals, LatentRows)

    def _bound_to(self, frame: pd.DataFrame | None) -> Forecast:
        options, own = self.options, correlated_rows(self._fit.model)
        return prediction.forecast(
            self._fit,
            frame,
            None if options.average == "population" and frame is None else self._re_formula,
            options.allow_new_levels,
            sample_new_levels=options.sample_new_levels or "gaussian",
            resp=self._fit.model.responses[self.position].name,
            ndraws=options.ndraws,
            draw_ids=options.draw_ids,
            seed=self._seed,
            is_exact=True,
            incl_autocor=self._keeps_residuals or bool(own and own.structure.spills_over),
        )

    def _forecast(self, changes: Mapping[str, Any]) -> Forecast:
        options, fit, (copied, columns) = self.options, self._fit, self._copies
        frame = None
        if changes or columns or options.newdata is not None:
            frame = (self._given.iloc[copied] if columns else self._given).copy(deep=False)
            for name, values in {**columns, **changes}.items():
                old = find_column(frame, name)
                frame[name if old is None else old.name] = values
        rows = self._bound_to(frame)
        if self._keeps_residuals and frame is not None:  # Even where a row's time is changed.
            own = self._bound_to(self._given.iloc[copied] if columns else None)
            rows = replace(rows, conditioner=own.conditioner)
        rows = prediction.standing_alone(rows, fit.model, needs_noise=options.scale == "mean")
        if options.average == "population" and frame is not None and self._group_names(self._effects[1]):
            rows = self._with_slopes(rows, frame)
        if options.newdata is None and options.average == "population":
            refuse_latent_slopes(fit.model, "A population average over the fitted rows")
        if options.newdata is None and frame is not None:
            refuse_views(fit.model, "Changing the fitted rows", "Pass newdata, with the true values.")
            moved = [name for name, values in changes.items() if np.ndim(values)]
            fixed = {*columns, *changes}.difference(moved)
            rows = replace(rows, model=with_own_values(rows.model, fit.model, copied, fixed, moved))
        if lacks_draws(rows.model, rows.responses):
            raise BrmspyError(_GAPS)
        rows = replace(rows, include=self._effects[0])
        if not uses_components(fit.model, self._re_formula):
            rows = replace(rows, draws=without_lots(rows.draws))
        is_per_trial = not fit.uncertainty.has_draws if options.per_trial is None else options.per_trial
        if check_flag("per_trial", is_per_trial):
            rows = per_trial(rows, self.variables, ()) or rows
        if isinstance(fit, Posterior):
            return replace(rows, threads=thread_count(fit.settings))
        return _with_typical_new_levels(rows)

    def _with_slopes(self, rows: Forecast, frame: pd.DataFrame) -> Forecast:
        """A population average reads the columns of the groups that it integrates out, not their labels.

        Those of `mm()` stay, since they say which of a row's members are the same group.
        """
        name = rows.model.responses[self.position].name
        members = grouping_columns(
            rows.model.design.recipe.responses, [b.group for b in rows.model.blocks if b.index.ndim > 1]
        )
        labels = [
            column.name
            for each in self.variables.values()
            if each.is_group and not each.is_predictor and each.name not in (*self.kept_factors, *members)
            if (column := find_column(frame, each.name)) is not None
        ]
        whole = prediction.forecast(
            self._fit, frame.drop(columns=labels), None, True, resp=name, seed=0, is_exact=True
        )
        return replace(rows, model=whole.model)

    def averages(
        self, changes: Mapping[str, Any], factors: FloatArray | float = 1.0, of_logs: bool = False
    ) -> Averages:
        """The mean, in each group, of `factors` times the predictions with some columns changed."""
        options, rows, places = self.options, self._forecast(changes), self._groups[1]
        integrated = [mask & (options.average == "population") for mask in self._effects[1]]
        grouped, effects = self._term_groups.applied(rows, integrated, options.average)
        chosen = row_measure(grouped, options.scale, options.dpar, effects)
        weights = sparse.csr_array((self._shares * factors, (np.arange(len(places)), places)))

        def compute(piece: prediction.Chunk) -> FloatArray:
            values = chosen.finish(chosen.cell.compute(piece))
            return np.log(abs(values)) if of_logs else values

        output = Output(compute, chosen.cell.layers)
        parts = [averaged(grouped, output, weights)]
        if self._probe is not None:
            # A new level's effects differ from draw to draw, which would pass for a change.
            none = [np.zeros_like(mask) for mask in rows.include]
            probed = replace(rows, draws=without_lots(self._probe.draws), include=none)
            probed = self._term_groups.applied(probed, integrated, options.average)[0]
            parts.append(averaged(probed, output, weights))
        return Averages(chosen, np.vstack(parts), rows.n_draws)

    def _new_levels(self) -> list[str]:
        if not self.options.allow_new_levels:
            return []
        blocks = zip(self.source.model.blocks, self._forecast({}).model.blocks, self._effects[0], strict=True)
        counts = {old.group: len(new.levels) - len(old.levels) for old, new, kept in blocks if kept.any()}
        new = [f"{counted(count, 'new level')} of {group}" for group, count in counts.items() if count > 0]
        how = "drawn" if self.source.uncertainty.has_draws else "zero"
        return [f"the effects of {joined(new)} are {how}"] * bool(new)

    def describe(self) -> list[tuple[str, str]]:
        options, count = self.options, int(self._is_inside.sum())
        kept, rest = (", ".join(self._group_names(masks)) for masks in self._effects)
        rest = ", ".join(filter(None, [rest, *self._term_groups.left_out]))
        groups = [f"with each row's own effects of {kept}"] if kept else []
        if kept and not self.source.uncertainty.has_draws and not self._is_about_levels:
            groups[0] += ", which the errors take as known"
        groups += self._new_levels()
        if rest and options.average == "population":
            groups.append(f"averaged over the distribution of the {'other ' * bool(kept)}effects of {rest}")
        elif rest:
            groups.append(f"the {'other ' * bool(kept)}effects of {rest} are zero")
        is_grid, moved = isinstance(options.newdata, str), {*self.changed, *self.counterfactual}
        constants = [name for name in self._given if is_grid and self._given[name].nunique() == 1]
        held = [f"{name} = {short(self._given[name].tolist()[0])}" for name in constants if name not in moved]
        kind = "fitted" if options.newdata is None else "given"
        weighted = "equally weighted" if options.wts is None or options.wts is False else "weighted"
        return [
            *[("Groups", "; ".join(groups))] * bool(groups),
            *describe_latent(self.source.model, options.scale, options.dpar) * (not self._keeps_residuals),
            ("Averaged over", f"the {count:,} {kind} row{'s' * (count != 1)}, {weighted}"),
            *[("Held at", ", ".join(held))] * bool(held),
            *(("Note", note) for note in prior_notes(self.source.model)),
        ]


def _with_typical_new_levels(rows: Forecast) -> Forecast:
    """As in lme4, a level that a likelihood fit has not seen has effects of zero."""
    padded = {
        BlockDraws.keys(position).effects: np.pad(values.effects, ((0, 0), (0, extra), (0, 0)))
        for position, (block, values) in enumerate(zip(rows.model.blocks, rows.draws.blocks, strict=True))
        if (extra := len(block.levels) - values.effects.shape[1]) > 0
    }
    return replace(rows, draws=rows.draws.replacing(padded))


def is_binary(variable: GridVariable) -> bool:
    return not variable.is_factor and variable.levels == [0, 1]


def data_grid(
    variables: Mapping[str, GridVariable], given: Mapping[str, Any], grid_type: str
) -> pd.DataFrame:
    """Every combination of the given values, with the other variables at typical ones."""
    check_choice("grid_type", grid_type, GRID_TYPES)
    values = {
        name: variables[name].read(each(variables[name].column) if callable(each) else each)
        for name, each in by_variable(variables, given).items()
    }
    values |= {name: _typical(each, grid_type) for name, each in variables.items() if name not in values}
    places = cross({name: len(values[name]) for name in reversed(values)})
    columns = {name: grid_column(variables[name], each, places[name]) for name, each in values.items()}
    return pd.DataFrame(columns) if columns else pd.DataFrame(index=pd.RangeIndex(1))


def _typical(variable: GridVariable, grid_type: str) -> list[Any]:
    if variable.is_discrete or is_binary(variable):
        return (
            variable.levels
            if grid_type == "balanced"
            else [variable.levels[np.bincount(variable.codes).argmax()]]
        )
    centre = float(variable.column.median() if grid_type == "median" else variable.column.mean())
    # As in marginaleffects, a column of whole numbers stays at one.
    return [round(centre) if (variable.column % 1 == 0).all() else centre]


def names_of(by: Any) -> list[Any]:
    return [] if by is None or isinstance(by, bool) else list(dict.fromkeys(listed(by)))
