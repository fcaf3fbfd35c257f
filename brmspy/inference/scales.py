"""What a marginal mean is of: the quantity in each cell, and how a transform such as `log(rt)` is undone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from brmspy.arrays import BoolArray, FloatArray
from brmspy.design import Design
from brmspy.errors import BrmspyError
from brmspy.families import DparValues, Mixture
from brmspy.families.catalogue.categories import Categorical
from brmspy.families.censoring import is_truncated
from brmspy.families.evaluate import bind_parameters
from brmspy.families.links import Link
from brmspy.formula import (
    RESPONSE_TERMS,
    Call,
    Chain,
    Expression,
    Name,
    Unary,
    bind,
    evaluate,
    names_in,
    unwrap,
    walk,
)
from brmspy.inference.population import mean_through_curves, normal_rule, population_mean
from brmspy.model import Model, Response
from brmspy.model.series import LatentRows, averages_latent
from brmspy.posterior.options import check_choice
from brmspy.prediction import Chunk, Forecast, Output, category_values, linear
from brmspy.prediction.outputs import has_categories, has_specific_effects

SCALES = ("link", "response", "mean", "backtransformed")


@dataclass(frozen=True, eq=False)
class Measure:
    cell: Output
    name: str
    finish: Undo = np.positive
    """Applied to the averages."""
    link: Link | None = None
    """Wald limits on its scale stay in the range of the averages, as a probability's must."""


def measure(rows: Forecast, scale: str, dpar: str | None, integrated: Sequence[BoolArray]) -> Measure:
    """`integrated` marks the group effects to average over. In a linear predictor they average to zero."""
    check_choice("scale", scale, SCALES)
    response = rows.model.responses[rows.responses[0]]
    is_number = dpar is None and response.family.kind == "real"
    undo = back_transform(rows.model.design, rows.responses[0]) if is_number else None
    is_mixed = isinstance(response.family, Mixture)
    if is_mixed and dpar is None and scale in ("response", "mean"):  # It has no one linear predictor.
        return _response_mean(rows, response, scale, undo, integrated)
    predictor = linear(rows, dpar)
    if response.nlpars and dpar not in response.scalars:
        predictor = _through_curves(rows, predictor, integrated)
    if scale == "link" or dpar in (*response.scalars, *response.nlpars):
        return Measure(predictor, _link_name(response, dpar))
    if scale == "backtransformed" and not (undo and _predicts_mean(response)):
        return _inverse_link(response, predictor, dpar, undo)
    if dpar is not None:
        return _parameter(rows, response, dpar, integrated)
    return _response_mean(rows, response, scale, undo, integrated)


def describe_latent(model: Model, scale: str, dpar: str | None) -> list[tuple[str, str]]:
    """For rows that have no latent residuals of their own."""
    is_averaged = averages_latent(model) and scale in ("response", "mean") and dpar is None
    how = "averaged over the distribution of the latent residuals" if is_averaged else "latent ones are zero"
    return [("Residuals", how)] * isinstance(model.residuals, LatentRows)


def refuse_threshold_groups(
    model: Model, position: int, names: Sequence[str], scale: str, dpar: str | None
) -> None:
    """A factor that only divides the thresholds would seem to have no effect on mu."""
    if dpar != "mu" and (dpar or scale not in ("link", "backtransformed")):
        return
    formulas = model.specification.responses[position].formulas
    predictors = names_in(*(each.right for each in formulas.values()))
    for call in (call for call in formulas["mu"].additions if call.function == "thres"):
        group = bind(call, RESPONSE_TERMS["thres"], 0).get("gr")
        if idle := [name for name in names if group and name in names_in(group) and name not in predictors]:
            raise BrmspyError(
                f"{idle[0]} acts through {call}, and not on mu. Use scale='response' or 'mean'."
            )


def _response_mean(
    rows: Forecast,
    response: Response,
    scale: str,
    undo: BackTransform | None,
    integrated: Sequence[BoolArray],
) -> Measure:
    if undo is not None and scale == "mean" and not undo.is_linear:
        return _arithmetic_mean(rows, response, undo, integrated)
    return _mean(rows, response, scale == "mean", undo, integrated)


def row_measure(rows: Forecast, scale: str, dpar: str | None, integrated: Sequence[BoolArray]) -> Measure:
    """For an average over rows. As in `fitted`, the response is the formula's left side, such as log(rt)."""
    check_choice("scale", scale, SCALES[:3])
    if scale == "response" and dpar is None:
        return _mean(rows, rows.model.responses[rows.responses[0]], False, None, integrated)
    return measure(rows, scale, dpar, integrated)


def _through_curves(rows: Forecast, predictor: Output, integrated: Sequence[BoolArray]) -> Output:
    def compute(piece: Chunk) -> FloatArray:
        return mean_through_curves(piece, rows.responses[0], predictor.compute, integrated)

    return replace(predictor, compute=compute)


def _link_name(response: Response, dpar: str | None) -> str:
    family = response.family
    if dpar in (*response.scalars, *response.nlpars):
        return str(dpar)
    if isinstance(own := family.distribution, Categorical) and (dpar or "mu").startswith("mu"):
        if (reference := own.reference(categories := response.observations.categories)) is None:
            return f"log probability of each {response.label}, up to a constant"
        return "log odds against " + f"{response.label} = " * (not own.columns) + categories[reference]
    link = family.link(dpar or "mu").name
    if dpar in response.predictors and _is_share(response, dpar):
        return f"log odds of component {str(dpar).removeprefix('theta')} against the reference"
    if dpar not in (None, "mu"):
        return str(dpar) if link == "identity" else f"{link}({dpar})"
    if family.distribution.models_log and link == "identity":
        return f"mu, on the scale of log({response.label})"
    if _predicts_mean(response):
        return f"mean of {response.label}"
    return f"linear predictor of {_outcome(response)}, on the {link} scale"


def _predicts_mean(response: Response) -> bool:
    """Whether the linear predictor is itself the mean of the response."""
    family, observations = response.family, response.observations
    is_scaled = observations.trials is not None or observations.exposure is not None
    is_altered = not family.distribution.mu_is_mean or is_scaled or is_truncated(observations)
    return family.links[0] == "identity" and not family.distribution.models_log and not is_altered


def _outcome(response: Response) -> str:
    is_binary = response.family.kind == "binary"
    return f"{response.label} = {response.observations.categories[1]}" if is_binary else response.label


def _inverse_link(response: Response, predictor: Output, dpar: str | None, undo: Undo | None) -> Measure:
    if has_categories(response) and (dpar or "mu").startswith("mu"):
        raise BrmspyError("No one inverse link gives the probabilities of categories. Use scale='response'.")
    if _is_share(response, dpar):
        raise BrmspyError(f"{dpar} depends on the log odds of all the components. Use scale='response'.")
    family, link = response.family, response.family.link(dpar or "mu")
    is_log = dpar is None and family.distribution.models_log
    name = f"{dpar or 'mu'} of {_outcome(response)}, averaged on the {link.name} scale and back-transformed"
    if response.observations.exposure is not None and dpar in (None, "mu"):
        name += ", per unit of exposure"
    if is_log and undo is None:
        is_median = family.normal_scale is not None and not is_truncated(response.observations)
        name = f"geometric mean (median) of {response.label}" if is_median else f"exp(mu) of {response.label}"

    finish = composed(partial(from_link, link), np.exp if is_log else np.positive, undo or np.positive)
    return Measure(predictor, name if undo is None else f"{name}, in the column's own units", finish)


def _is_share(response: Response, dpar: str | None) -> bool:
    return isinstance(response.family, Mixture) and dpar in response.family.shares


def _parameter(rows: Forecast, response: Response, dpar: str, integrated: Sequence[BoolArray]) -> Measure:
    family, is_share = response.family, _is_share(response, dpar)
    if dpar not in response.predictors and not is_share:
        raise BrmspyError(f"Choose a dpar among {', '.join(response.predictors)}, or leave it out.")
    if dpar == "mu" and has_specific_effects(response):
        raise BrmspyError("With cs(), mu differs by threshold. Use scale='link', or leave out dpar.")
    link, position = response.family.link(dpar), rows.responses[0]

    def compute(piece: Chunk) -> FloatArray:
        def mean(values: DparValues) -> FloatArray:
            if is_share and isinstance(family, Mixture):
                return family.share(dpar, values) * np.ones(len(piece.observations(position).y))
            return link.inverse(values.predicted[dpar])

        values = piece.arguments(position)[2]
        return population_mean(piece, position, values, mean, integrated, is_share or link.upper < np.inf)

    return Measure(Output(compute), dpar, link=link)


def _mean(
    rows: Forecast,
    response: Response,
    as_rating: bool,
    undo: BackTransform | None,
    integrated: Sequence[BoolArray],
) -> Measure:
    position, family = rows.responses[0], response.family
    as_rating = as_rating and has_categories(response)
    if family.distribution.is_circular:
        raise BrmspyError(
            f"{response.label} holds angles, whose arithmetic mean has no meaning. Average on scale='link', "
            "or give the direction of single rows with fitted()."
        )
    if as_rating and family.kind == "categorical":
        raise BrmspyError(f"The categories of {response.label} have no mean. Use scale='response'.")

    def compute(piece: Chunk) -> FloatArray:
        values, mean = piece.arguments(position)[2], piece.mean(position)
        is_bounded = family.kind == "categorical" or family.link("mu").upper < np.inf
        means = population_mean(piece, position, values, mean, integrated, is_bounded)
        return means @ category_values(response) if as_rating else means

    if undo is not None:
        name = f"{undo.mean_name} of {undo.column} (the mean of {response.label}, back-transformed)"
        return Measure(Output(compute), name, undo)
    if has_categories(response) and not as_rating:
        return Measure(Output(compute, response.observations.categories), _of_each(response))
    trials, link = response.observations.trials, family.link("mu") if "mu" in response.predictors else None
    if trials is not None and np.all(trials == 1):
        return Measure(Output(compute), f"probability of {response.label}, per trial", link=link)
    name = f"{'probability' if family.kind == 'binary' else 'mean'} of {_outcome(response)}"
    return Measure(Output(compute), name, link=link if trials is None else None)


def _of_each(response: Response) -> str:
    if response.family.distribution.columns == "shares":
        return "mean share of each category"
    if (trials := response.observations.trials) is not None:
        return f"{'probability' if np.all(trials == 1) else 'mean count'} of each category"
    return f"probability of each {response.label}"


def _arithmetic_mean(
    rows: Forecast, response: Response, undo: BackTransform, integrated: Sequence[BoolArray]
) -> Measure:
    position, family = rows.responses[0], response.family
    if family.name != "gaussian" or is_truncated(response.observations) or "reciprocal" in undo.kinds:
        raise BrmspyError(
            f"This model of {response.label} gives {undo.column} no arithmetic mean that can be computed. "
            f"Use scale='response' for its {undo.mean_name}."
        )
    # Only a logarithm's inverse is smooth enough for few nodes; a root's has a corner at zero.
    scores, weights = normal_rule(1, 2.0 if undo.mean_name == "geometric mean" else 5.0)

    def compute(piece: Chunk) -> FloatArray:
        _, observations, values = piece.arguments(position)

        def mean(values: DparValues) -> FloatArray:
            p = bind_parameters(family, observations, values)
            nodes, sd = zip(scores[:, 0], weights, strict=True), piece.noise_ratio * p["sigma"]
            return np.asarray(sum(w * undo(p["mu"] + sd * z) for z, w in nodes))

        return population_mean(piece, position, values, mean, integrated, is_bounded=False)

    return Measure(Output(compute), f"arithmetic mean of {undo.column}")


Undo = Callable[[FloatArray], FloatArray]
# What kind of step it is (`linear`, `scale`, `log`, `reciprocal` or `curve`), and its inverse.
Step = tuple[str, Undo]


def composed(*steps: Undo) -> Undo:
    """The first step first. Unlike a closure, it can be pickled with the result that holds it."""
    return partial(_in_turn, steps)


def _in_turn(steps: Sequence[Undo], values: FloatArray) -> FloatArray:
    for step in steps:
        values = step(values)
    return values


def from_link(link: Link, values: FloatArray) -> FloatArray:
    """A link is pickled by its name, but its own `inverse` may be a lambda."""
    return link.inverse(values)


def _over(divisor: float, values: FloatArray) -> FloatArray:
    return values / divisor


def _power(exponent: float, values: FloatArray) -> FloatArray:
    return np.maximum(values, 0) ** exponent


_INVERSES: dict[str, Step] = {
    "I": ("linear", np.positive),
    "log2": ("log", np.exp2),
    "log10": ("log", partial(np.power, 10.0)),
    "log1p": ("curve", np.expm1),
    "sqrt": ("curve", partial(_power, 2)),
    "asin": ("curve", composed(partial(np.maximum, -np.pi / 2), partial(np.minimum, np.pi / 2), np.sin)),
    "asinh": ("curve", np.sinh),
    "atanh": ("curve", np.tanh),
    "logit": ("curve", special.expit),
    "qlogis": ("curve", special.expit),
    "qnorm": ("curve", special.ndtr),
}


@dataclass(frozen=True)
class BackTransform:
    column: str
    steps: tuple[Step, ...]
    """From the outside in."""

    def __call__(self, values: FloatArray) -> FloatArray:
        return _in_turn([undo for _, undo in self.steps], values)

    @property
    def kinds(self) -> list[str]:
        return [kind for kind, _ in self.steps]

    @property
    def is_linear(self) -> bool:
        return set(self.kinds) <= {"linear", "scale"}

    @property
    def mean_name(self) -> str:
        """What a mean on the transformed scale is, once it is taken back."""
        curved = [kind for kind in self.kinds if kind not in ("linear", "scale")]
        # Under a shift, as in log(y + 1), it is no longer the column's own geometric mean.
        inner = self.steps[self.kinds.index(curved[0]) + 1 :] if curved else ()
        if len(curved) != 1 or BackTransform("", inner)(np.zeros(1))[0] != 0:
            return "back-transformed mean" if curved else "mean"
        return {"log": "geometric mean", "reciprocal": "harmonic mean"}.get(
            curved[0], "back-transformed mean"
        )


def back_transform(design: Design, response: int) -> BackTransform | None:
    """None for a plain column, a mere change of units, and a transform with no known inverse."""
    node = unwrap(design.recipe.responses[response].formulas["mu"].responses[0])
    steps: list[Step] = []
    while not isinstance(node, Name):
        if (peeled := _peel(design, node)) is None:
            return None
        node, steps = unwrap(peeled[0]), [*steps, *peeled[1]]
    return BackTransform(node.name, tuple(steps)) if any(kind != "linear" for kind, _ in steps) else None


def _peel(design: Design, node: Expression) -> tuple[Expression, list[Step]] | None:
    if isinstance(node, Unary) and node.operator != "!":
        return node.operand, [("linear", np.negative if node.operator == "-" else np.positive)]
    if isinstance(node, Chain):
        return _peel_arithmetic(node)
    if not isinstance(node, Call) or node.function in design.functions:
        return None
    if node.function in _INVERSES:
        return bind(node, ("x",))["x"], [_INVERSES[node.function]]
    if node.function in ("scale", "center"):
        centre, scale = design.recipe.learned[str(node)]
        undo = composed(partial(np.multiply, scale), partial(np.add, centre))
        return bind(node, ("x", "center", "scale"))["x"], [("scale", undo)]
    if node.function != "log":
        return None
    arguments = bind(node, ("x", "base"))
    base = _constant(arguments["base"]) if "base" in arguments else np.e
    return None if base is None else (arguments["x"], [("log", partial(np.power, base))])


def _constant(node: Expression) -> float | None:
    is_plain = not names_in(node) and not any(isinstance(part, Call) for part in walk(node))
    return float(evaluate(node, {})) if is_plain else None


def _peel_arithmetic(node: Chain) -> tuple[Expression, list[Step]] | None:
    left = Chain(node.operands[:-1], node.operators[:-1]) if len(node.operators) > 1 else node.operands[0]
    operator, right = node.operators[-1], node.operands[-1]
    if (c := _constant(right)) is not None:
        on_right: dict[str, Step] = {
            "+": ("linear", partial(np.add, -c)),
            "-": ("linear", partial(np.add, c)),
            "*": ("linear", partial(_over, c)),
            "/": ("linear", partial(np.multiply, c)),
        }
        if operator == "^" and (c == -1 or 0 < c < 1):
            root: Step = ("curve", partial(_power, 1 / c))
            return left, [("reciprocal", np.reciprocal) if c == -1 else root]
        return (left, [on_right[operator]]) if operator in on_right else None
    if (c := _constant(left)) is None:
        return None
    on_left: dict[str, Step] = {
        "+": ("linear", partial(np.add, -c)),
        "-": ("linear", partial(np.subtract, c)),
        "*": ("linear", partial(_over, c)),
        "/": ("reciprocal", partial(np.divide, c)),
    }
    return (right, [on_left[operator]]) if operator in on_left else None
