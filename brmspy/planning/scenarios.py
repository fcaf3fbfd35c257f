"""What a simulation starts from: a formula and a design with parameters or priors; or a fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from brmspy.design import as_frame
from brmspy.design.columns import find_column
from brmspy.design.recipe import predictor_columns, response_columns
from brmspy.errors import BrmspyError
from brmspy.fitting import FitSettings, derive_seed
from brmspy.formula import names_in
from brmspy.formula.latent import row_terms
from brmspy.model import Model, Specification
from brmspy.parameters.declarations import Arrays
from brmspy.planning.columns import assigned, repeated_by_weight
from brmspy.planning.simulation import Simulator, model_for_design, on_new_rows
from brmspy.planning.truth import changed_truth, fitted_truth, prior_truth, stated_truth
from brmspy.posterior.uncertainty import Estimated
from brmspy.storage import fit_inputs


@dataclass(frozen=True, eq=False)
class Source:
    specification: Specification
    """Of the model that the simulated data are fitted by."""
    model: Model
    frame: pd.DataFrame
    """The rows of the model, with any further columns of the user's."""
    stated: Mapping[str, float] | None
    """None draws the parameters from their priors."""
    fit: Estimated | None = None
    is_uncertain: bool = False
    """Whether each data set has a draw of the fit's posterior, in place of its estimates."""
    fit_name: str = "pilot"

    def __post_init__(self) -> None:
        if any("index" in row_terms(each.formulas["mu"]) for each in self.specification.responses):
            raise BrmspyError(
                "brmspy cannot simulate a model in which mi() reads other rows through index()."
            )

    @classmethod
    def of_design(
        cls, specification: Specification, design: Any, stated: Mapping[str, float] | None
    ) -> Source:
        frame = as_frame(design)
        specification = replace(specification, sample_prior="no").with_columns_for_dots(frame)
        model = model_for_design(specification, frame, stated or ())
        return cls(specification, model, frame.iloc[model.design.positions], stated)

    @classmethod
    def of_fit(cls, fit: Estimated, data: Any, changes: Mapping[str, float], is_uncertain: bool) -> Source:
        """`data` are those that it was fitted to, if it still has them."""
        if is_uncertain and not fit.uncertainty.has_draws:
            raise BrmspyError(
                "A fit from lmer() or glmer() has no posterior to draw from. Fit it with brm()."
            )
        if getattr(fit, "has_several_modes", False) and not is_uncertain:
            raise BrmspyError(
                "This posterior has several modes, so its means are no plausible parameters. Draw them from "
                "the posterior instead, with assurance=True."
            )
        design = fit.model.design
        frame = design.data if data is None else as_frame(data).iloc[design.positions]
        return cls(
            replace(fit.model.specification, sample_prior="no"), fit.model, frame, changes, fit, is_uncertain
        )

    def on(self, frame: pd.DataFrame) -> Source:
        """A fit's model, on the rows of another design."""
        fitted, responses = self.model.design.data, self.specification.responses
        # A response that predicts another is simulated before it is read, so any value can stand in.
        simulated = names_in(*(each.formulas["mu"].responses[0] for each in responses if len(responses) > 1))
        formulas = self.model.design.recipe.responses
        read = {*predictor_columns(formulas), *response_columns(formulas, observed=False)}
        for name in (name for name in simulated if name in read):
            if (column := find_column(frame, name)) is None or column.isna().all():
                frame = assigned(frame, {name: fitted[name].dropna().array[np.zeros(len(frame), np.int64)]})
        model = on_new_rows(self.model, frame)
        # A coefficient keeps its meaning only if its factor keeps the fit's order of levels.
        factors = {
            name: model.design.data[name].astype(object).astype(fitted[name].dtype).array
            for name in predictor_columns(formulas)
            if name in fitted and isinstance(fitted[name].dtype, pd.CategoricalDtype)
        }
        return replace(self, model=model, frame=assigned(frame, factors))

    def with_single_rows(self) -> Source:
        if (frame := repeated_by_weight(self.specification, self.frame)) is self.frame:
            return self
        return replace(self, model=on_new_rows(self.model, frame), frame=frame)

    @property
    def origin(self) -> str:
        """Of the parameters, in words."""
        if self.fit is None:
            return "drawn from their priors" if self.stated is None else "as stated"
        whose = f"the {self.fit_name}'s"
        return f"drawn from {whose} posterior" if self.is_uncertain else f"at {whose} estimates"

    def points(self, n: int, seed: int, changes: Mapping[str, float] | None = None) -> Arrays:
        rng, stated = (
            np.random.default_rng(derive_seed(seed, "truth")),
            {**(self.stated or {}), **(changes or {})},
        )
        if self.fit is not None:
            points = fitted_truth(self.fit, n if self.is_uncertain else None, rng)
        elif self.stated is None:
            points = prior_truth(self.model, n, rng)
        else:
            return stated_truth(self.model, stated)
        return changed_truth(self.model, points, stated)

    def simulator(self, points: Arrays) -> Simulator:
        return Simulator(self.specification, self.model, self.frame, points)

    def inputs(self) -> dict[str, Any]:
        """For `file=`."""
        own = fit_inputs(
            replace(self.model, specification=self.specification), FitSettings(backend="embedded")
        )
        return own | {
            "the source of the parameters": self.origin,
            "the parameters": dict(sorted((self.stated or {}).items())),
            "the pilot's estimates": self.fit
            and dict(fitted_truth(self.fit, None, np.random.default_rng(0))),
        }
