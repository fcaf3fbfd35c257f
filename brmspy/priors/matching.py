"""Gives each parameter its prior: the user's for its coefficient, else its group, else its class."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from brmspy.errors import BrmspyError, did_you_mean, listing
from brmspy.priors.density import Density, bounded_density
from brmspy.priors.parsing import FLAT, ParsedPrior, parse_number, parse_prior
from brmspy.priors.statements import Bound, Prior, PriorRow, PriorTable, Target, table_order

_JOINT_CLASSES = {
    "lkj": "cor or rescor",
    "inv_wishart": "cor, rescor, sd or sigma",
    "dirichlet": "simo or theta",
}
# brms lists these only under their own group or coefficient.
_NO_CLASS_ROW = ("simo", "df", "sdlog", "lscale")


@dataclass(frozen=True)
class Limits:
    """What a parameter can be, whatever its prior."""

    lower: float = -math.inf
    upper: float = math.inf
    least_response: float | None = None


UNBOUNDED = Limits()
POSITIVE = Limits(0.0)


class PriorMatcher:
    """Answers a model's requests for priors, and keeps the table of what it answered.

    `canonical` maps every spelling of a target to one.
    """

    def __init__(self, priors: Sequence[Prior], canonical: Callable[[Target], Target]) -> None:
        self._canonical = canonical
        self._stated: dict[Target, Prior] = {}
        self._rows: dict[Target, PriorRow] = {}
        self._notes: dict[str, None] = {}
        for prior in priors:
            key = canonical(prior.target)
            if key in self._stated:
                raise BrmspyError(f"Duplicated priors: {self._stated[key]} and {prior}. Keep one of them.")
            self._stated[key] = prior

    def density(self, target: Target, default: str = FLAT, limits: Limits = UNBOUNDED) -> Density:
        text, lower, upper = default, limits.lower, limits.upper
        for position, (level, stated, source) in enumerate(self._levels(target)):
            if stated:
                # As in brms, empty text inherits from a wider row, and is flat where there is none.
                text = stated.text or (FLAT if position == 0 else text)
                lower = _bound(stated, stated.lb, lower, limits)
                upper = _bound(stated, stated.ub, upper, limits)
            density = _scalar_density(text, level, lower, upper, limits)
            if density.is_shrunk and level.coef and stated and stated.text:
                raise BrmspyError(
                    f"Cannot use {stated}: it is a prior of all the coefficients, so omit coef."
                )
            self._rows[level] = PriorRow(text, level, source, density.lower, density.upper)
        if density.name == "log_uniform":
            self.note("The arguments of log_uniform are the limits of the parameter's natural logarithm.")
        if density.name == "inv_wishart":
            self.note("An inverse-Wishart prior on an SD is on its square: inv_gamma(df / 2, scale / 2).")
        return density

    def joint(self, target: Target, default: str, allowed: Sequence[str]) -> ParsedPrior:
        """The prior of several numbers together, such as a correlation matrix."""
        text = default
        for level, stated, source in self._levels(target):
            if stated:
                text = stated.text or text
                if parse_prior(text).name not in allowed or (stated.lb, stated.ub) != (None, None):
                    raise BrmspyError(
                        f"Cannot use {stated}: class {target.class_} takes {' or '.join(allowed)}, "
                        f"without bounds, such as {allowed[0]}(2)."
                    )
            self._rows[level] = PriorRow(text, level, source)
        return parse_prior(text)

    def stated(self, target: Target) -> Prior | None:
        """The user's prior for exactly this target."""
        return self._stated.get(self._canonical(target)) if self._stated else None

    def note(self, text: str) -> None:
        self._notes[text] = None

    def unmatched(self) -> tuple[Prior, ...]:
        matched = {self._canonical(target) for target in self._rows} if self._stated else set()
        return tuple(prior for key, prior in self._stated.items() if key not in matched)

    def table(self) -> PriorTable:
        unmatched = self.unmatched()
        stated = tuple(prior for prior in self._stated.values() if prior not in unmatched)
        return PriorTable(tuple(sorted(self._rows.values(), key=table_order)), stated, tuple(self._notes))

    def _levels(self, target: Target) -> list[tuple[Target, Prior | None, str]]:
        """The rows that bear on a target, widest first, each with the user's prior and its source."""
        levels: list[tuple[Target, Prior | None, str]] = []
        for level in dict.fromkeys([target._replace(coef="", group=""), target._replace(coef=""), target]):
            stated = self.stated(level)
            if stated or level == target or target.class_ not in _NO_CLASS_ROW:
                levels.append((level, stated, "user" if stated else "(vectorized)" if levels else "default"))
        return levels


def _bound(prior: Prior, bound: Bound, inherited: float, limits: Limits) -> float:
    if bound is None:
        return inherited
    value = parse_number(bound, limits.least_response) if isinstance(bound, str) else bound
    if not limits.lower <= value <= limits.upper:
        raise BrmspyError(
            f"Cannot use {prior}: this parameter lies between {limits.lower:g} and {limits.upper:g}, "
            "so its bounds must too."
        )
    return value


def _scalar_density(text: str, target: Target, lower: float, upper: float, limits: Limits) -> Density:
    parsed = parse_prior(text, limits.least_response)
    if (shrunk := Density(parsed.name, parsed.args)).is_shrunk:
        if target.class_ != "b" or (lower, upper) != (-math.inf, math.inf):
            raise BrmspyError(
                f"The prior {text!r} cannot apply to {target}: it is for class b, without bounds."
            )
        return shrunk
    if parsed.name == "inv_wishart" and target.class_ in ("sd", "sigma"):
        if parsed.scale:
            raise BrmspyError(
                f"The prior {text!r} on {target} is that of one variance, so its scale must be one number. "
                "For a covariance matrix, use class cor or rescor."
            )
    elif parsed.name in _JOINT_CLASSES:
        raise BrmspyError(
            f"The prior {text!r} cannot apply to {target}: it belongs on class {_JOINT_CLASSES[parsed.name]}."
        )
    density = bounded_density(parsed.name, parsed.args, lower, upper)
    has_room = density.lower == density.upper if density.is_constant else density.lower < density.upper
    if not has_room or not math.isfinite(density.log_mass):
        raise BrmspyError(
            f"The prior {text!r} gives no probability to the values that {target} can take, "
            f"from {lower:g} to {upper:g}. Change the prior or its bounds."
        )
    return density


MAX_LISTED = 8


def unmatched_error(unmatched: Sequence[Prior], table: PriorTable) -> BrmspyError:
    known = [row.target for row in table.rows]
    lines = [
        f"{prior} matches no parameter of this model. {_hint(prior.target, known)}" for prior in unmatched
    ]
    if any(_is_covariance_prior(prior) for prior in unmatched):
        lines.append('For a variance on its own, as in (1 | g), put inv_wishart on class_="sd" or "sigma".')
    if any(_is_covariance_prior(row) for row in table.rows):
        lines.append("SDs under an inverse-Wishart prior take no prior of their own.")
    return BrmspyError("\n".join([*lines, "get_prior() lists every prior that can be set."]))


def _is_covariance_prior(prior: Prior | PriorRow) -> bool:
    return prior.text.startswith("inv_wishart") and prior.target.class_ in ("cor", "rescor")


def _hint(target: Target, known: Sequence[Target]) -> str:
    if meant := _confused_class(target, known):
        return f"Write {_either(meant)}."
    candidates = [other for other in known if other.class_ == target.class_]
    if not candidates:
        return _absent("class_", target.class_, known)
    for field in ("resp", "dpar", "nlpar", "group", "coef"):
        value = getattr(target, field)
        if value:
            narrowed = [other for other in candidates if getattr(other, field) == value]
            if not narrowed:
                return _absent(field, value, candidates)
            candidates = narrowed
    fewest = min(sum(map(bool, other)) for other in candidates)
    return f"Write {_either([other for other in candidates if sum(map(bool, other)) == fewest])}."


def _confused_class(target: Target, known: Sequence[Target]) -> list[Target]:
    """An intercept is class `b` only if uncentred, and a parameter with a formula loses its own class."""
    guesses = [target._replace(class_=name, dpar=target.class_) for name in ("Intercept", "b")]
    if (target.class_, target.coef) in (("b", "Intercept"), ("Intercept", ""), ("Intercept", "Intercept")):
        guesses.append(target._replace(class_="Intercept", coef=""))
        guesses.append(target._replace(class_="b", coef="Intercept"))
    if target.dpar:
        guesses.append(Target(target.dpar, resp=target.resp))
        guesses.append(target._replace(dpar="", nlpar=target.dpar))
    return [guess for guess in guesses if guess in known]


def _absent(field: str, value: str, candidates: Sequence[Target]) -> str:
    name = field.rstrip("_")
    values = [other for other in dict.fromkeys(getattr(target, field) for target in candidates) if other]
    if not values:
        return f"Leave out {field}=."
    return (
        f"It has no {name} {value!r} there, only {listing(values, MAX_LISTED)}.{did_you_mean(value, values)}"
    )


def _either(targets: Sequence[Target]) -> str:
    return " or ".join(f"({target})" for target in targets[:MAX_LISTED])
