"""Families of the user's own, and brms's way to hand them Stan code and data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from brmspy.api.arguments import refuse_extras
from brmspy.backends.functions import call_function
from brmspy.errors import BrmspyError, listing
from brmspy.families import Family
from brmspy.families.custom import Custom, CustomFamily, definitions_of, redefined
from brmspy.families.definitions import Definition
from brmspy.formula import Functions
from brmspy.model import Specification
from brmspy.priors.parsing import LARGEST, is_usable

_ADVICE = {
    "log_lik": "Leave it out: the log-likelihood is computed by your Stan function.",
    "predict": "Pass posterior_predict=.",
    "fitted": "Pass posterior_epred=.",
    "env": "Leave it out, and pass any Python functions as posterior_predict= and posterior_epred=.",
    **dict.fromkeys(("specials", "threshold"), "A custom family is of numbers, and has no thresholds."),
}


def custom_family(
    name: str,
    dpars: str | Sequence[str] = "mu",
    links: str | Sequence[str] = "identity",
    type: str = "real",
    lb: Any = None,
    ub: Any = None,
    vars: str | Sequence[str] | None = None,
    loop: bool = True,
    *,
    code: str = "",
    data: Mapping[str, Any] | None = None,
    posterior_predict: Callable[..., Any] | None = None,
    posterior_epred: Callable[..., Any] | None = None,
    **lacking: Any,
) -> Family:
    """Define a family of your own, by its log density in Stan.

    Args:
        name: The Stan function is this with `_lpdf`, or with `_lpmf` for whole numbers. It takes the
            response, then `dpars`, then `vars`. `cens` and `trunc` also need `_lcdf` and `_lccdf` functions.
        dpars: Its parameters. `mu` has the main formula.
        links: One link for all, or one for each. Each applies only if that parameter has a formula.
        type: `"real"`, or `"int"` for whole numbers.
        lb: Each parameter's lower bound, or None for that of its link.
        ub: Likewise the upper bounds. `"min_Y"` is the least response.
        vars: The function's further arguments: `"vint1[n]"` and `"vreal1[n]"` for the first columns in the
            response's `vint()` and `vreal()`, `"trials[n]"`, `"dec[n]"`, or the name of some `data`.
        loop: As in brms. It is not needed: the function's own types say whether it takes vectors.
        code: The Stan functions. Or give them to `brm`, as `stanvars=`.
        data: Numbers or arrays for `vars`, by name, which are the same for all rows.
        posterior_predict: Simulates responses from a NumPy generator and the density's arguments after the
            response, which come as arrays of one shape. By default they are drawn from the density itself.
        posterior_epred: Gives the mean from those arguments. By default it is computed from the density.

    Returns:
        A family for `family=`.

    Examples:
        >>> code = "real gumbel2_lpdf(real y, real mu, real sigma) { return gumbel_lpdf(y | mu, sigma); }"
        >>> gumbel = bp.custom_family("gumbel2", ["mu", "sigma"], ["identity", "log"], code=code)
        >>> bp.brm("Reaction ~ Days", sleep, family=gumbel, seed=1)
    """
    refuse_extras(custom_family, lacking, advice=_ADVICE)
    names = _listed(dpars)
    given = {"posterior_predict": posterior_predict, "posterior_epred": posterior_epred}
    if wrong := [role for role, each in given.items() if not (each is None or callable(each))]:
        raise BrmspyError(f"{wrong[0]} must be a Python function of arrays, or None.")
    if not isinstance(data, Mapping | None):
        raise BrmspyError("data must be a dict of numbers or arrays, by the names that vars has for them.")
    definition = Definition(
        name,
        names,
        _for_each("links", links, names),
        type,
        tuple(map(_bound, _for_each("lb", lb, names))),
        tuple(map(_bound, _for_each("ub", ub, names))),
        tuple("".join(str(each).split()) for each in _listed(() if vars is None else vars)),
        code,
        tuple((key, _constant(key, value)) for key, value in (data or {}).items()),
        {f"{role}_{name}": each for role, each in given.items() if each is not None},
    )
    return CustomFamily(distribution=Custom(definition, call_function))


def _listed(given: Any) -> tuple[Any, ...]:
    return tuple(np.atleast_1d(np.array(given, dtype=object)).tolist())


def _for_each(argument: str, given: Any, dpars: Sequence[str]) -> tuple[Any, ...]:
    if len(values := _listed(given)) not in (1, len(dpars)):
        raise BrmspyError(
            f"{argument} has {len(values)} entries for {len(dpars)} dpars. Give one, or one each."
        )
    return values * (len(dpars) // len(values))


def _bound(value: Any) -> Any:
    """R's NA is None here, or NaN."""
    if isinstance(value, int | float | np.number):
        if not isinstance(value, int) and not np.isfinite(value):
            return None
        if not is_usable(value):
            raise BrmspyError(f"A bound can be at most {LARGEST:g} in size. For no bound, give None.")
        return float(value)
    return value


def _constant(name: Any, value: Any) -> Any:
    """A number, or nested tuples of them."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise BrmspyError(f"The rows of the data {name!r} must be of one length.") from None
    if array.dtype.kind not in "biuf" or not array.size or not np.isfinite(array).all():
        raise BrmspyError(f"The data {name!r} must be one or more finite numbers.")
    return tuple(_constant(name, each) for each in array) if array.ndim else float(array)


@dataclass(frozen=True)
class Stanvars:
    """Stan functions and data for a custom family. Join several with `+`."""

    code: tuple[str, ...] = ()
    data: tuple[tuple[str, Any], ...] = ()

    def __add__(self, other: object) -> Stanvars:
        if not isinstance(other, Stanvars):
            raise BrmspyError(f"stanvars must come from stanvar(), not be a {other.__class__.__name__}.")
        if twice := dict(self.data).keys() & dict(other.data).keys():
            raise BrmspyError(f"Two stanvars have the name {min(twice)!r}. Rename one.")
        return Stanvars(self.code + other.code, self.data + other.data)


def stanvar(
    x: Any = None,
    name: str | None = None,
    scode: str | None = None,
    block: str = "data",
    position: str = "start",
) -> Stanvars:
    """Hand a custom family its Stan functions, or data for them, as brms does.

    Args:
        x: Data: a number or an array, which is the same for all rows.
        name: The name of those data in the family's `vars`.
        scode: Stan functions. Data need no declaration, so for them it is ignored.
        block: `"functions"` or `"data"`. Code in other blocks is refused, since it would change the model
            without the knowledge of predictions and criteria.
        position: As in brms. It makes no difference in these blocks.

    Returns:
        A value for `brm`'s `stanvars=`. Join several with `+`.

    Examples:
        >>> code = "real gumbel2_lpdf(real y, real mu, real sigma) { return gumbel_lpdf(y | mu, sigma); }"
        >>> gumbel = bp.custom_family("gumbel2", ["mu", "sigma"], ["identity", "log"])
        >>> bp.stancode("Reaction ~ Days", sleep, gumbel, stanvars=bp.stanvar(scode=code, block="functions"))
    """
    if block == "functions" and isinstance(scode, str) and x is None:
        return Stanvars(code=(scode,))
    if block == "data" and isinstance(name, str) and x is not None:
        return Stanvars(data=((name, _constant(name, x)),))
    if block in ("functions", "data"):
        raise BrmspyError(
            'Write stanvar(scode="...", block="functions") for code, or stanvar(x, "name") for data.'
        )
    raise BrmspyError(
        f"Stan code cannot go in the block {block!r}: predictions and criteria are computed outside Stan, "
        "and would not know of it. Put a likelihood in custom_family(), a prior in set_prior(), and a "
        "function of the parameters in a non-linear formula or in hypothesis(). Or edit the text of "
        "stancode()."
    )


def with_stanvars(specification: Specification, stanvars: Any) -> Specification:
    """Their code replaces that of a custom family whose density it defines, and joins that of any other."""
    if stanvars is None:
        return specification
    given = sum(stanvars if isinstance(stanvars, list | tuple) else [stanvars], Stanvars())
    definitions = definitions_of([response.family for response in specification.responses])
    unused = dict(given.data).keys() - {name.partition("[")[0] for each in definitions for name in each.vars}
    if unused or (given.code and not definitions):
        raise BrmspyError(
            f"Nothing uses the stanvars {listing(sorted(unused)) or 'with code'}: they serve a "
            "custom_family(), whose vars must name any data. Write numbers for priors straight into "
            "set_prior()."
        )

    def joined(old: Definition) -> Definition:
        new = replace(
            old, code="\n".join(given.code), data=tuple((dict(old.data) | dict(given.data)).items())
        )
        return new if new.density in new.signatures else replace(new, code=f"{new.code}\n{old.code}".strip())

    responses = (replace(each, family=redefined(each.family, joined)) for each in specification.responses)
    return replace(specification, responses=tuple(responses))


def own_functions_of(specification: Specification) -> Functions:
    """The user's Python functions, which a file only names: the formulas', and the custom families'."""
    definitions = definitions_of([response.family for response in specification.responses])
    return {
        **specification.functions,
        **{name: each for own in definitions for name, each in own.functions.items()},
    }
