"""The fit that users hold."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from brmspy.api.arguments import refuse_extras
from brmspy.api.base import SETTINGS, snapshot, updated_settings
from brmspy.api.criteria_methods import CriteriaMethods
from brmspy.api.custom import own_functions_of
from brmspy.api.descriptions import DescriptionMethods
from brmspy.api.formulas import formula_text, stated_formula
from brmspy.api.inference import InferenceMethods
from brmspy.api.loo_predictions import LooPredictionMethods
from brmspy.api.mixtures import MixtureMethods
from brmspy.api.plots import PlotMethods
from brmspy.api.prediction import PredictionMethods
from brmspy.api.summaries import SummaryMethods
from brmspy.api.tidy import LongParameterMethods, LongPredictionMethods
from brmspy.backends.settings import FitSettings
from brmspy.display import Block, Displayable
from brmspy.docstrings import documented
from brmspy.errors import BrmspyError, warn
from brmspy.families import Family
from brmspy.fitting import fit_model
from brmspy.formula import Functions
from brmspy.model import Model
from brmspy.model.build import updated_model
from brmspy.model.draws import count_parameters
from brmspy.model.imputations import require_one_frame
from brmspy.posterior import Posterior
from brmspy.storage import FileName, Saveable, digest, fit_inputs, resolve, reuse_or_compute, revise
from brmspy.storage.registry import Converter, register

if TYPE_CHECKING:
    from brmspy.likelihood.pca import RePCA


@documented()
class Fit(
    SummaryMethods,
    CriteriaMethods,
    LooPredictionMethods,
    PredictionMethods,
    MixtureMethods,
    InferenceMethods,
    LongPredictionMethods,
    LongParameterMethods,
    DescriptionMethods,
    PlotMethods,
    Saveable,
    Displayable,
):
    """A fitted model, from `brm`. It prints as its summary.

    Examples:
        >>> print(fit)
        >>> fit.nobs, fit.ngrps
    """

    _source: Any = None
    """The user's whole frame, for an update's new columns. It may be private: never save or pickle it."""
    _file: Path | None = None

    def __init__(self, posterior: Posterior, cache: Mapping[str, Any] | None = None) -> None:
        self.posterior = posterior
        self.cache = dict(cache or {})

    def __getstate__(self) -> dict[str, Any]:
        return {"posterior": self.posterior, "cache": self.cache}

    def blocks(self) -> Sequence[Block]:
        return self.summary().blocks()

    @property
    def formula(self) -> str:
        """As text, which `brm` takes. Several formulas are on a line each."""
        return formula_text(self.posterior.model.specification)

    @property
    def family(self) -> Family | list[Family]:
        """A list where there are several responses."""
        families = [response.family for response in self.posterior.model.responses]
        return families[0] if len(families) == 1 else families

    @property
    def data(self) -> pd.DataFrame:
        """The columns and rows that the model uses."""
        return self.posterior.model.design.data.copy()

    @property
    def nobs(self) -> int:
        """The number of rows that the model uses."""
        return self.posterior.model.n_rows

    @property
    def ngrps(self) -> dict[str, int]:
        """The number of levels of each grouping factor."""
        return self.posterior.model.level_counts

    @property
    def nchains(self) -> int:
        return self.posterior.n_chains

    @property
    def ndraws(self) -> int:
        """The number of draws, over all chains."""
        return self.posterior.n_draws

    @property
    def backend(self) -> str:
        """The engine that sampled it."""
        return self.posterior.engine

    @property
    def seed(self) -> int:
        """The seed that you gave, or else the one that was drawn."""
        return self.posterior.sampler.seed

    def rePCA(self, prob: float = 0.95) -> RePCA:
        """Find the principal components of each grouping factor's covariance matrix.

        Returns:
            A dict with a table for each factor: each component's SD and share of the variance, with
            intervals. `.units` says whether the SDs are relative to the residual SD.

        Examples:
            >>> fit.rePCA()["Subject"]
        """
        from brmspy.likelihood.pca import components_of_draws

        return components_of_draws(self.posterior, prob)

    def update(
        self,
        formula: Any = None,
        data: pd.DataFrame | None = None,
        *,
        newdata: pd.DataFrame | None = None,
        family: Any = None,
        prior: Any = None,
        contrasts: Mapping[str, Any] | None = None,
        functions: Functions | None = None,
        sample_prior: str | bool | None = None,
        data2: Mapping[str, Any] | None = None,
        knots: Mapping[str, Any] | None = None,
        file: FileName | None = None,
        **settings: Any,
    ) -> Fit:
        """Fit again, with any of `brm`'s arguments changed. The rest are inherited, the seed too.

        Args:
            formula: A new formula. A dot stands for the old side, as in `". ~ . + x"`.
            data: New data. Without it the rows stay the same, less any that lack a value in a new column.
            newdata: brms's name for `data`.
            family: A new family.
            prior: More priors. Your old ones stay unless these restate them, and `[]` removes them all.
                Default priors are derived again.
            contrasts: Codings of factors, which are merged with the old ones.
            functions: Your own functions, which are merged with the old ones.
            sample_prior: `"no"`, `"yes"` or `"only"`, as for `brm`.
            knots: The knots of smooths, in place of the old ones.
            data2: Labelled matrices, which are merged with the old ones.
            file: Where to keep the new fit. It is not inherited.
            **settings: The sampler's, as for `brm`, such as `iter`, `seed` and `control`. A new `iter` resets
                `warmup`.

        Returns:
            A new `Fit`. The old one is unchanged.

        Examples:
            >>> fit.update(". ~ Days + (1 | Subject)", chains=2)
        """
        refuse_extras(self.update, settings, SETTINGS)
        require_one_frame(self.posterior.model)
        if data is not None and newdata is not None:
            raise BrmspyError("data and newdata are two names for one argument. Pass only one.")
        data = snapshot(newdata if data is None else data)
        given = {
            "formula": stated_formula(formula),
            "family": family,
            "prior": prior,
            "contrasts": contrasts,
            "functions": functions,
            "sample_prior": sample_prior,
            "data2": data2,
            "knots": knots,
        }
        changes = {name: value for name, value in given.items() if value is not None}
        model, same_model = self.posterior.model, data is None and not changes
        inherited = self.posterior.settings if "backend" in settings else self.posterior.refit_settings()
        chosen = updated_settings(inherited, settings, same_model)
        if not same_model:
            model = updated_model(model, changes, data, self._source)
        return obtain_fit(model, chosen, file, self._source if data is None else data)

    def _remember(self, key: str, result: Any) -> None:
        super()._remember(key, result)
        if self._file is not None:
            revise(self._file, Fit, self._with_cache_of)

    def _with_cache_of(self, saved: Fit) -> Fit | None:
        """None if the file has since been given to another fit."""
        is_same = len({digest((fit.posterior.model, fit.posterior.draws)) for fit in (saved, self)}) == 1
        return Fit(saved.posterior, saved.cache | self.cache) if is_same else None


register(Fit, Converter("fit", Fit.__getstate__, Fit, shared=True))


def obtain_fit(model: Model, settings: FitSettings, file: FileName | None, source: Any) -> Fit:
    """Sample, or take from `file` the fit that sampling would give; and warn of any trouble in its draws."""
    settings.check_size(count_parameters(model))
    if file is not None:
        import brmspy.criteria  # noqa: F401 (the file may hold cached criteria, whose types register there)
    fit = reuse_or_compute(
        file,
        Fit,
        lambda: fit_inputs(model, settings),
        lambda _: Fit(fit_model(model, settings)),
        functions=own_functions_of(model.specification),
        inputs_of=lambda saved: fit_inputs(saved.posterior.model, saved.posterior.settings),
    )
    # Refits follow this call, not the one that wrote the file.
    local = replace(fit.posterior.settings, cores=settings.cores, progress=settings.progress)
    if local != fit.posterior.settings:
        fit.posterior = replace(fit.posterior, settings=local)
    fit._source = source
    fit._file = None if file is None else resolve(file)
    for problem in fit.diagnostics.problems:
        warn(problem)
    if fit.posterior.has_several_modes or fit.posterior.collapses:
        warn(" ".join(fit.diagnostics.notes))
    return fit
