"""The lines at the head of a summary: what was fitted, to what, and how."""

from __future__ import annotations

from collections.abc import Iterator

from brmspy.model.model import Model, Response
from brmspy.posterior.record import Posterior


def heading_fields(posterior: Posterior) -> list[tuple[str, str]]:
    model, sampler = posterior.model, posterior.sampler
    lines = {
        "Draws": (
            f"{posterior.n_chains} chains, each with iter = {sampler.warmup + sampler.draws}; "
            f"warmup = {sampler.warmup}; thin = {sampler.thin};\n"
            f"total post-warmup draws = {posterior.n_draws}"
        ),
        "Engine": f"{posterior.engine} ({posterior.engine_version}), NUTS; seed = {sampler.seed}",
        "Note": "These draws are from the prior alone." if model.sample_prior == "only" else "",
    }
    return model_fields(model) + [(label, text) for label, text in lines.items() if text]


def model_fields(model: Model) -> list[tuple[str, str]]:
    names = ", ".join(response.family.name for response in model.responses)
    lines = {
        "Family": f"MV({names})" if len(model.responses) > 1 else names,
        "Links": "\n".join(map(_links, model.responses)),
        "Formula": "\n".join(model.specification.formula_lines()),
        "Data": f"data (Number of observations: {model.n_rows})",
        "Dropped": _dropped(model),
        "Coding": "\n".join(model.design.coding + model.design.recipe.describe_terms()),
        "Event": "\n".join(_outcomes(model, "binary")),
        "Order": "\n".join(_outcomes(model, "ordinal")),
        "Base": "\n".join(_outcomes(model, "categorical")),
    }
    return [(label, text) for label, text in lines.items() if text]


def _links(response: Response) -> str:
    family = response.family
    if family.kind == "categorical":
        return "; ".join(f"{dpar} = {family.links[0]}" for dpar in response.predictors)
    return "; ".join(f"{dpar} = {family.link(dpar).name}" for dpar in response.predictors)


def _dropped(model: Model) -> str:
    dropped = model.design.dropped
    if not dropped.count:
        return ""
    causes = ", ".join(f"{column}: {count}" for column, count in dropped.by_column.items())
    return f"{dropped.count} row{'s' * (dropped.count != 1)} with missing values ({causes})"


def _outcomes(model: Model, kind: str) -> Iterator[str]:
    for response in model.responses:
        categories = response.observations.categories
        if response.family.kind != kind or not categories:
            continue
        if kind == "binary":
            yield f"{response.label} = {categories[1]} (against {categories[0]})"
        elif kind == "ordinal":
            yield f"{response.label}: {' < '.join(categories)}"
        else:
            yield f"{response.label} = {categories[0]} is the reference category"
