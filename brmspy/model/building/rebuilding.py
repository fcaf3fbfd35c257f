"""A model with some of its specification or its data changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from brmspy.design import Design, Dropped, ResponseFormula, all_columns, as_frame
from brmspy.design.data.factors import label_of
from brmspy.design.data.frames import find_column, match_name, missing_column
from brmspy.design.validation import contrast_names
from brmspy.errors import BrmspyError, did_you_mean, warn
from brmspy.model.building.build import build_model
from brmspy.model.records import Model
from brmspy.model.specification.records import Specification
from brmspy.priors import collect_priors


def updated_model(old: Model, changes: Mapping[str, Any], data: pd.DataFrame | None, source: Any) -> Model:
    """Without `data` the rows stay those of the old fit, and `source` supplies the columns that it lacks."""
    stated = collect_priors(changes.get("prior"))
    specification = _specification(old.specification, changes)
    frame = _own_rows(old.design, specification, source) if data is None else data
    earlier = old.design.recipe if data is None else None
    model = build_model(specification, frame, drop_unmatched=True, earlier=earlier)
    unmatched = [prior for prior in specification.priors if prior not in model.specification.priors]
    if mistaken := tuple(prior for prior in unmatched if prior in stated):
        # Built again for its error, which names the prior and the nearest match.
        build_model(
            replace(specification, priors=model.specification.priors + mistaken), frame, earlier=earlier
        )
    if listed := "; ".join(map(str, unmatched)):
        warn(f"The new model has no parameter for these priors, so they are dropped: {listed}.")
    if data is not None:
        return model
    return replace(model, design=_located(model.design, old.design))


def _specification(old: Specification, changes: Mapping[str, Any]) -> Specification:
    new = old.updated(**changes)
    priors = new.priors
    if changes.get("prior") is not None and priors:
        restated = {prior.target for prior in priors}
        priors = (*(prior for prior in old.priors if prior.target not in restated), *priors)
    respelled = {label_of(key) for key in new.contrasts if key not in old.contrasts}
    kept = {key: coding for key, coding in old.contrasts.items() if label_of(key) not in respelled}
    return replace(new, priors=priors, contrasts={**kept, **new.contrasts})


def _own_rows(old: Design, specification: Specification, source: Any) -> pd.DataFrame:
    asked = [ResponseFormula(response.formulas) for response in specification.responses]
    needed = all_columns(asked)
    others = [name for name in (*needed, *contrast_names(specification.contrasts)) if name not in old.data]
    frame = old.data if source is None else as_frame(source, others)
    # The fit may hold a column under a name that differs in stray spaces.
    held = {match_name(name, frame.columns) for name in old.data.columns} - {None}
    others = [name for name in others if match_name(name, frame.columns) not in held]
    lacking = [name for name in others if name in needed]
    if source is None:
        if lacking:
            raise BrmspyError(
                f"The fit has no column {lacking[0]!r}: a saved or copied fit holds only the columns "
                "that its model uses. Pass the data again, as in fit.update(formula, data)."
                + did_you_mean(lacking[0], old.data.columns)
            )
        return old.data
    added = {}
    for name in others:
        if (column := find_column(frame, name)) is not None:
            added[column.name] = column.iloc[old.positions].set_axis(old.data.index)
        elif name in lacking:
            raise BrmspyError(
                f"{missing_column(frame, name)} If you added it after fitting, pass the data again, as in "
                "fit.update(formula, newdata=data)."
            )
    rows = old.data.copy(deep=False)
    for key, column in added.items():
        rows[key] = column
    return rows


def _located(new: Design, old: Design) -> Design:
    """A design on the rows of `old`, with its rows and losses counted in the user's own frame."""
    by_column = Counter(old.dropped.by_column) + Counter(new.dropped.by_column)
    dropped = Dropped(old.dropped.count + new.dropped.count, dict(by_column))
    recipe = replace(new.recipe, lost_levels={**old.recipe.lost_levels, **new.recipe.lost_levels})
    return replace(new, positions=old.positions[new.positions], dropped=dropped, recipe=recipe)
