"""A specification as data that JSON can hold."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from brmspy.errors import BrmspyError
from brmspy.families import Family
from brmspy.formula import Functions, parse_formula
from brmspy.model.specification import ResponseSpecification, Specification
from brmspy.priors import collect_priors, set_prior


def specification_to_plain(specification: Specification) -> dict[str, Any]:
    return {
        "responses": [
            {
                "formulas": [[dpar, str(formula)] for dpar, formula in response.formulas.items()],
                "family": response.family.name,
                "links": list(response.family.links),
                "center": response.center,
                "fixed": dict(response.fixed),
            }
            for response in specification.responses
        ],
        "rescor": specification.rescor,
        "priors": [prior.to_plain() for prior in specification.priors],
        "contrasts": {name: _encode(coding) for name, coding in specification.contrasts.items()},
        "functions": sorted(specification.functions),
        "sample_prior": specification.sample_prior,
    }


def specification_from_plain(plain: Mapping[str, Any], functions: Functions) -> Specification:
    return Specification(
        tuple(
            ResponseSpecification(
                {dpar: parse_formula(text) for dpar, text in response["formulas"]},
                Family(response["family"], tuple(response["links"])),
                response["center"],
                dict(response["fixed"]),
            )
            for response in plain["responses"]
        ),
        plain["rescor"],
        collect_priors([set_prior(**arguments) for arguments in plain["priors"]]),
        {name: _decode(coding) for name, coding in plain["contrasts"].items()},
        {name: functions.get(name, partial(_absent_function, name)) for name in plain["functions"]},
        plain["sample_prior"],
    )


def _absent_function(name: str, /, *arguments: Any, **keywords: Any) -> NoReturn:
    raise BrmspyError(
        f"The function {name}() was not saved with the model. Supply it with functions={{{name!r}: ...}}."
    )


def _encode(value: Any) -> Any:
    """Mappings become pairs, because their order matters and their keys need not be text."""
    match value:
        case pd.DataFrame():
            return {"frame": _encode([value.to_numpy(), value.index, value.columns])}
        case pd.Series():
            return {"series": _encode([value.to_numpy(), value.index]), "name": _encode(value.name)}
        case Mapping():
            return {"pairs": _encode(list(value.items()))}
        case np.ndarray() | np.generic() | pd.Index():
            return _encode(value.tolist())
        case list() | tuple() | range():
            return [_encode(item) for item in value]
    return value if isinstance(value, str | int | float | None) else str(value)


def _decode(value: Any) -> Any:
    match value:
        case {"frame": parts}:
            return pd.DataFrame(*parts)
        case {"series": (values, index), "name": name}:
            return pd.Series(values, index, name=name)
        case {"pairs": pairs}:
            return {key: _decode(item) for key, item in pairs}
    return value
