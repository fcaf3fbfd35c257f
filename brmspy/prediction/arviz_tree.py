"""A posterior in the installed ArviZ's container, with brms's names and labelled coordinates."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np

from brmspy import prediction
from brmspy.arrays import FloatArray
from brmspy.model import declarations, named_draws
from brmspy.model.latent import TrueValues
from brmspy.model.model import Model
from brmspy.parameters.declarations import Normals, ScaledNormals
from brmspy.posterior.extractors import EffectDraws, group_effects
from brmspy.posterior.posterior import Posterior

if TYPE_CHECKING:
    from xarray import Dataset, DataTree

Variables = Mapping[str, tuple[FloatArray, Mapping[str, Any]]]
"""By name: the values, and the labels of each axis after the draws'."""

_STATISTICS = {
    "lp__": ("lp", float),
    "accept_stat__": ("acceptance_rate", float),
    "stepsize__": ("step_size", float),
    "treedepth__": ("tree_depth", int),
    "n_leapfrog__": ("n_steps", int),
    "divergent__": ("diverging", bool),
    "energy__": ("energy", float),
}


def arviz_tree(posterior: Posterior, by_row: Mapping[str, Mapping[str, FloatArray]]) -> DataTree:
    """`by_row` holds further groups, such as `log_likelihood`, whose variables are draws x rows.

    ArviZ before 1.0 refuses a DataTree, so it gets its own InferenceData.
    """
    import xarray

    model = posterior.model
    rows = {"__obs__": _row_labels(model)}
    first = model.responses[0]
    cells = rows | (
        {"category": list(first.observations.categories)} if first.family.distribution.columns else {}
    )
    groups: dict[str, Variables] = {
        "posterior": _parameters(posterior),
        "sample_stats": _statistics(posterior),
    }
    if posterior.prior_draws:
        priors = posterior.prior_draws.items()
        groups["prior"] = {name.removeprefix("prior_"): (values.copy(), {}) for name, values in priors}
    for group, variables in by_row.items():
        groups[group] = {
            name: (values, cells if values.ndim > 2 else rows) for name, values in variables.items()
        }
    datasets = {group: _dataset(posterior, variables) for group, variables in groups.items()}
    safe = _safe_names(response.name for response in model.responses)
    observed = {safe[each.name]: (tuple(cells), prediction.observed(each).copy()) for each in model.responses}
    datasets["observed_data"] = xarray.Dataset(observed, cells)
    if version("arviz").startswith("0."):
        return import_module("arviz").InferenceData(**datasets)
    return xarray.DataTree.from_dict(datasets)


def log_likelihood_group(posterior: Posterior) -> dict[str, FloatArray]:
    """One variable, as ArviZ's `loo` expects: several responses are scored jointly."""
    rows = prediction.forecast(posterior, needs_response=True)
    name = "_".join(response.name for response in posterior.model.responses)
    return {name: prediction.collect(rows, prediction.log_likelihoods(rows, True))}


def predictive_group(posterior: Posterior, seed: int) -> dict[str, FloatArray]:
    rows = prediction.forecast(posterior, seed=seed)
    values = prediction.collect(rows, prediction.simulated(rows))
    values = values if len(rows.responses) > 1 else values[..., None]
    return {response.name: values[..., at] for at, response in enumerate(posterior.model.responses)}


def _parameters(posterior: Posterior) -> Variables:
    model, draws = posterior.model, posterior.draws
    scalars = named_draws(model, draws, effects=False)
    variables: dict[str, Any] = {
        name: (values.copy(), {}) for name, values in scalars.items() if name != "lprior"
    }
    by_variable: dict[str, list[EffectDraws]] = defaultdict(list)
    for effects in group_effects(posterior):
        by_variable[effects.variable].append(effects)
    for name, columns in by_variable.items():
        labels = {
            f"{columns[0].group}__level": list(columns[0].levels),
            f"{name.removeprefix('r_')}__coef": [effects.coef for effects in columns],
        }
        variables[name] = np.stack([effects.values for effects in columns], axis=-1), labels
    for each in (each for each in declarations(model) if isinstance(each, Normals | ScaledNormals)):
        name = each.entries[0].name.rpartition("[")[0] or each.entries[0].stem
        values = np.column_stack([quantity.values for quantity in each.quantities(draws.values)])
        variables[name] = values, {f"{name}__basis": np.arange(each.shape[0]) + 1}
    for own in (each for each in declarations(model) if isinstance(each, TrueValues) and each.shape[0]):
        variables[own.stem] = draws[own.key].copy(), {f"{own.stem}__unit": own.labels}
    return variables


def _statistics(posterior: Posterior) -> Variables:
    variables: dict[str, Any] = {"lprior": (posterior.draws.log_prior.copy(), {})}
    for stan_name, (name, kind) in _STATISTICS.items():
        if stan_name in posterior.statistics:
            variables[name] = posterior.statistics[stan_name].ravel().astype(kind), {}
    if "tree_depth" in variables:
        variables["reached_max_treedepth"] = variables["tree_depth"][0] >= posterior.sampler.max_treedepth, {}
    return variables


def _row_labels(model: Model) -> Any:
    """The data's index where ArviZ can select by it, and otherwise the rows' positions."""
    index = model.design.data.index
    if index.is_unique and index.inferred_type in ("integer", "string") and not index.hasnans:
        return np.array(index.tolist())
    return model.design.positions.copy()


def _dataset(posterior: Posterior, variables: Variables) -> Dataset:
    import xarray

    chains, draws = posterior.statistics["lp__"].shape
    coordinates = {axis: labels for _, axes in variables.values() for axis, labels in axes.items()}
    safe = _safe_names([*variables, *coordinates])
    return xarray.Dataset(
        {
            safe[name]: (("chain", "draw", *(safe[axis] for axis in axes)), posterior.by_chain(values))
            for name, (values, axes) in variables.items()
        },
        {"chain": np.arange(chains), "draw": np.arange(draws)}
        | {safe[axis]: labels for axis, labels in coordinates.items()},
        {"inference_library": "brmspy", "sample_dims": ["chain", "draw"]},
    )


def _safe_names(names: Iterable[str]) -> dict[str, str]:
    """A DataTree reads `/` as a path. It becomes D, as in brms's names. Two names are ArviZ's own."""
    safe = {name: name for name in names}
    for name in [name for name in safe if "/" in name or name in ("chain", "draw")]:
        candidate = name.replace("/", "D")
        while candidate in safe.values():
            candidate += "_"
        safe[name] = candidate
    return safe
