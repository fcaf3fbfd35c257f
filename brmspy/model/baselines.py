"""The parameters of a Cox model's baseline hazard: for each stratum, the shares of its splines."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from brmspy.arrays import FloatArray
from brmspy.design.encoded import Observations
from brmspy.families import Family
from brmspy.formula import Call, Formula
from brmspy.model.model import Model
from brmspy.model.names import level_names, response_suffix
from brmspy.parameters.declarations import Arrays, Simplex
from brmspy.parameters.naming import FAMILY, Entry, Owner, ParameterClass
from brmspy.priors.scope import Parameter, Scope

SBHAZ = ParameterClass("sbhaz", 62, FAMILY)


def with_baseline(family: Family, formulas: Mapping[str, Formula]) -> Mapping[str, Formula]:
    """A Cox model has `bhaz()` whether the user wrote it or not. It is read last."""
    if "bhaz" not in family.distribution.terms:
        return formulas
    calls = {call.function: call for call in formulas["mu"].additions}
    baseline = calls.pop("bhaz", Call("bhaz", ()))
    return {**formulas, "mu": replace(formulas["mu"], additions=(*calls.values(), baseline))}


def build_baselines(observations: Observations, scope: Scope) -> tuple[Parameter, ...]:
    if not (knots := observations.knots):
        return ()
    name, size = "sbhaz" + Owner(scope.prefix).suffix, len(knots) - knots.count(knots[0])
    groups = observations.strata or ("",)
    return tuple(scope.simplex(name, scope.target("sbhaz", group=group), size) for group in groups)


def baseline_keys(model: Model, position: int) -> tuple[str, ...]:
    count, suffix = len(model.responses[position].baselines), response_suffix(model, position)
    return tuple(f"sbhaz{stratum + 1}{suffix}" for stratum in range(count))


def declare_baselines(model: Model, position: int) -> Iterator[Simplex]:
    response = model.responses[position]
    starts = [f"{level}," for level in level_names(response.observations.strata)] or [""]
    for key, shares, start in zip(baseline_keys(model, position), response.baselines, starts, strict=False):
        names = (f"{shares.name}[{start}{k + 1}]" for k in range(len(shares.prior.args)))
        entries = [Entry(name, SBHAZ, name, name, resp=response.name) for name in names]
        yield Simplex(key, "the splines' shares of the baseline hazard", shares.prior.args, entries)


def drawn_baselines(model: Model, position: int, draws: Arrays) -> dict[str, FloatArray]:
    """As the family reads them: one scalar a spline, stratum by stratum."""
    keys = baseline_keys(model, position)
    return {f"{key}[{k}]": draws[key][..., k, None] for key in keys for k in range(draws[key].shape[-1])}
