"""The ways in which users name a family."""

from contextlib import suppress
from typing import Any, Protocol

from brmspy.errors import BrmspyError, did_you_mean
from brmspy.families.family import DISTRIBUTIONS, Family
from brmspy.families.parameters import Dpar

_OTHER_NAMES = {
    "normal": "gaussian",
    "student_t": "student",
    "negative_binomial": "negbinomial",
    "inverse_gaussian": "inverse.gaussian",
    "ordered_beta": "ordbeta",
} | {
    name.replace(long, short): name
    for long, short in (("zero_inflated_", "zi_"), ("hurdle_", "hu_"))
    for name in DISTRIBUTIONS
    if name.startswith(long)
}


def brmsfamily(family: str, link: str | None = None, **links: Any) -> Family:
    """Choose a family by its name, with its links.

    Args:
        family: A name, such as `"lognormal"` or `"bernoulli"`.
        link: The link of `mu`, which has the main formula. By default the family's usual one.
        **links: The links of its other parameters, as in `link_sigma="softplus"`. Each applies only if that
            parameter has a formula. Also its options: `threshold` for an ordinal family, and
            `refcat` for one of unordered categories.

    Returns:
        A family for `family=`.

    Examples:
        >>> bp.brmsfamily("student", link_sigma="softplus")
    """
    name = str(family).strip().lower()
    name = _OTHER_NAMES.get(name, name)
    if name not in DISTRIBUTIONS:
        raise BrmspyError(
            f"There is no family {family!r}.{did_you_mean(name, DISTRIBUTIONS)} "
            f"The families are {', '.join(sorted(DISTRIBUTIONS))}."
        )
    mean, *others = DISTRIBUTIONS[name].dpars
    arguments = {"link": mean} | {f"link_{dpar.name}": dpar for dpar in others}
    options = {key: links.pop(key) for key in DISTRIBUTIONS[name].options if key in links}
    given = {"link": link, **links}
    for argument in given:
        if argument not in arguments:
            known = ", ".join([*arguments, *DISTRIBUTIONS[name].options])
            raise BrmspyError(f"The {name} family has no argument {argument!r}; it takes {known}.")
    return Family(
        DISTRIBUTIONS[name].with_options(**options),
        tuple(_choose_link(name, dpar, given.get(key)) for key, dpar in arguments.items()),
    )


def _choose_link(family: str, dpar: Dpar, link: str | None) -> str:
    if link is None:
        return dpar.links[0]
    if link not in dpar.links:
        raise BrmspyError(
            f"{link!r} is not a link for {dpar.name} in the {family} family."
            f"{did_you_mean(str(link), dpar.links)} Use one of {', '.join(dpar.links)}."
        )
    return link


def resolve_family(family: Any) -> Family:
    """The family that a name, a family or an uncalled constructor means."""
    if isinstance(family, str):
        return brmsfamily(family)
    resolved = family
    with suppress(TypeError):  # It is no constructor.
        resolved = family()
    if not isinstance(resolved, Family):
        raise BrmspyError(
            f"family must be a name such as 'lognormal', or a family such as bernoulli(link='probit'), "
            f"not {family!r}."
        )
    return resolved


class Constructor(Protocol):
    def __call__(self, link: str | None = None, **links: Any) -> Family: ...


def _constructor(name: str, default_link: str | None = None) -> Constructor:
    def construct(link: str | None = None, **links: Any) -> Family:
        return brmsfamily(name, default_link if link is None else link, **links)

    links = "".join(
        f"    {'link' if dpar.name == 'mu' else 'link_' + dpar.name}: One of {', '.join(dpar.links)}.\n"
        for dpar in brmsfamily(name).dpars
    )
    links += "".join(f"    {key}: {text}\n" for key, text in brmsfamily(name).distribution.options.items())
    construct.__name__ = construct.__qualname__ = name
    construct.__doc__ = (
        f"The {name} family, by default {construct()!r}.\n\nArgs:\n{links}\n"
        "Returns:\n    A family for `family=`.\n\n"
        f'Examples:\n    >>> family = bp.{name}(link="{construct().links[0]}")'
    )
    return construct


gaussian = _constructor("gaussian")
student = _constructor("student")
skew_normal = _constructor("skew_normal")
exgaussian = _constructor("exgaussian")
lognormal = _constructor("lognormal")
shifted_lognormal = _constructor("shifted_lognormal")
hurdle_lognormal = _constructor("hurdle_lognormal")
gamma = _constructor("gamma")
weibull = _constructor("weibull")
exponential = _constructor("exponential")
beta = _constructor("beta")
zero_one_inflated_beta = _constructor("zero_one_inflated_beta")
bernoulli = _constructor("bernoulli")
binomial = _constructor("binomial")
beta_binomial = _constructor("beta_binomial")
poisson = _constructor("poisson")
negbinomial = _constructor("negbinomial")
zero_inflated_poisson = _constructor("zero_inflated_poisson")
zero_inflated_negbinomial = _constructor("zero_inflated_negbinomial")
asym_laplace = _constructor("asym_laplace")
gen_extreme_value = _constructor("gen_extreme_value")
von_mises = _constructor("von_mises")
cox = _constructor("cox")
wiener = _constructor("wiener")
frechet = _constructor("frechet")
inverse_gaussian = _constructor("inverse_gaussian")
hurdle_gamma = _constructor("hurdle_gamma")
zero_inflated_beta = _constructor("zero_inflated_beta")
xbeta = _constructor("xbeta")
ordbeta = _constructor("ordbeta")
zero_inflated_binomial = _constructor("zero_inflated_binomial")
zero_inflated_beta_binomial = _constructor("zero_inflated_beta_binomial")
negbinomial2 = _constructor("negbinomial2")
geometric = _constructor("geometric")
discrete_weibull = _constructor("discrete_weibull")
com_poisson = _constructor("com_poisson")
hurdle_poisson = _constructor("hurdle_poisson")
hurdle_negbinomial = _constructor("hurdle_negbinomial")
zero_inflated_asym_laplace = _constructor("zero_inflated_asym_laplace")
cumulative = _constructor("cumulative")
sratio = _constructor("sratio")
cratio = _constructor("cratio")
acat = _constructor("acat")
hurdle_cumulative = _constructor("hurdle_cumulative")
categorical = _constructor("categorical")
multinomial = _constructor("multinomial")
dirichlet = _constructor("dirichlet")
dirichlet_multinomial = _constructor("dirichlet_multinomial")
logistic_normal = _constructor("logistic_normal")
Beta = _constructor("Beta")
# R's Gamma() has the inverse link, though the name "gamma" gives the log link in brms.
Gamma = _constructor("Gamma", "inverse")
