"""What is needed to repeat a fit: its call, its data's hash, the versions and the Stan program."""

from __future__ import annotations

import hashlib
import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from brmspy.arrays import is_counter
from brmspy.backends import FitSettings
from brmspy.display import Fields, Paragraph, joined
from brmspy.model import BrmsFormula, Model
from brmspy.posterior import Posterior
from brmspy.reports.document import Attachment, Code, Part
from brmspy.reports.wording import by_text
from brmspy.stan import translate

_PACKAGES = {
    "brmspy": "brmspy-stan",
    "NumPy": "numpy",
    "SciPy": "scipy",
    "pandas": "pandas",
    "matplotlib": "matplotlib",
}
_HASHED = 'fit.data.sort_index(axis=1).to_csv(index=False, lineterminator="\\n")'
_SETTINGS = ("chains", "iter", "warmup", "thin", "init", "control", "parameterization", "backend", "seed")


def data_hash(posterior: Posterior) -> str:
    text = posterior.model.design.data.sort_index(axis=1).to_csv(index=False, lineterminator="\n")
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def provenance(
    posteriors: Mapping[str, Posterior], calls: Sequence[str], seeds: Sequence[tuple[str, str]] = ()
) -> list[Part]:
    facts: dict[str, Callable[[Posterior], str]] = {
        "Seed": lambda posterior: str(posterior.sampler.seed),
        "Engine": lambda posterior: f"{posterior.engine} {posterior.engine_version}",
        "Sampler": _sampler,
        "Data (SHA-256)": data_hash,
    }
    versions = [
        f"Python {platform.python_version()}",
        *(f"{name} {version(package)}" for name, package in _PACKAGES.items()),
    ]
    items = [(name, _by_model(posteriors, fact)) for name, fact in facts.items() if posteriors]
    parts: list[Part] = [Fields([*items, *seeds, ("Report written with", ", ".join(versions))])]
    if posteriors:
        parts.append(
            Paragraph(f"The hash covers the rows and columns that a model uses, as the UTF-8 of {_HASHED}.")
        )
    if calls:
        parts.append(Code("\n".join(["import brmspy as bp", "", *calls]), "python"))
    return parts


def programs(posteriors: Mapping[str, Posterior]) -> list[Part]:
    """Print the textbook program, and attach the one that ran. Models of the same shape share theirs."""
    textbook = {name: translate(each.model, "plain").code for name, each in posteriors.items()}
    sampled = {name: each.code for name, each in posteriors.items() if each.code != textbook[name]}

    def whose(names: Sequence[str]) -> str:
        return f" for {joined(names)}" * any(names)

    return [
        *(
            Code(code, "stan", f"The model in Stan{whose(names)}")
            for code, names in by_text(textbook).items()
        ),
        *[Paragraph("The sampler ran the same model in other coordinates.")] * bool(sampled),
        *(
            Attachment(code, f"The program that ran{whose(names)}")
            for code, names in by_text(sampled).items()
        ),
    ]


def _by_model(posteriors: Mapping[str, Posterior], fact: Callable[[Posterior], str]) -> str:
    owners = by_text({name: fact(posterior) for name, posterior in posteriors.items()})
    return "\n".join(text + f" ({', '.join(names)})" * (len(owners) > 1) for text, names in owners.items())


def _sampler(posterior: Posterior) -> str:
    sampler = posterior.sampler
    return f"adapt_delta = {sampler.adapt_delta:g}, max_treedepth = {sampler.max_treedepth}"


def brm_call(posterior: Posterior, variable: str) -> str:
    """Python that gives these draws again, from a frame named `data`."""
    settings, defaults = posterior.settings, FitSettings()
    options = [
        f"{name}={getattr(settings, name)!r}"
        for name in _SETTINGS
        if getattr(settings, name) != getattr(defaults, name)
    ]
    arguments = [*_model_arguments(posterior.model), ", ".join(options)]
    return "\n".join([f"{variable} = bp.brm(", *(f"    {each}," for each in arguments), ")"])


def _model_arguments(model: Model) -> Iterator[str]:
    specification, gaps = model.specification, model.design.inherited_gaps
    formula = specification.formula
    yield _formula(formula) if isinstance(formula, BrmsFormula) else repr(formula)
    yield f"bp.drop_na(data, {gaps!r})" if gaps else "data"
    if len(families := {response.family for response in specification.responses}) == 1:
        yield f"family=bp.{families.pop()!r}"
    if specification.priors:
        yield "prior=[\n" + "".join(f"        bp.{prior},\n" for prior in specification.priors) + "    ]"
    if specification.contrasts:
        yield f"contrasts={_literal(specification.contrasts)}"
    if specification.functions:
        yield "functions={" + ", ".join(f"{name!r}: {name}" for name in sorted(specification.functions)) + "}"
    if specification.sample_prior != "no":
        yield f"sample_prior={specification.sample_prior!r}"


def _formula(formula: BrmsFormula) -> str:
    calls = [
        "bp.bf("
        + ", ".join(
            [
                *replace(part, family=None).arguments(),
                *[f"family=bp.{part.family!r}"] * (part.family is not None),
            ]
        )
        + ")"
        for part in formula.parts
    ]
    return " + ".join([*calls, *[f"bp.set_rescor({formula.rescor})"] * (formula.rescor is not None)])


def _literal(value: Any) -> str:
    if isinstance(value, pd.DataFrame):
        named = value.set_axis(value.columns + 1, axis=1) if is_counter(value.columns) else value
        return repr(named.to_dict("list" if is_counter(value.index) else "dict"))
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_literal(key)}: {_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, pd.Series):
        return _literal(value.to_frame())
    return repr(np.asarray(value).tolist())
