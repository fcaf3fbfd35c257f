"""Non-linear formulas as Stan statements, and their covariates as data."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

from brmspy.arrays import IntArray
from brmspy.formula.curves import Step
from brmspy.model import Model, Predictor
from brmspy.model.names import predictor_tag

_SUM, _PRODUCT, _ATOM = range(3)


class _Text(NamedTuple):
    code: str
    is_vector: bool
    precedence: int = _ATOM

    def within(self, precedence: int) -> str:
        return self.code if self.precedence >= precedence else f"({self.code})"


def is_one_number(model: Model, position: int) -> bool:
    """Whether a non-linear parameter is just an intercept, so that its functions are computed once."""
    predictor = model.predictors[position]
    design = predictor.design
    has_more = design.groups or design.terms or design.offset.any()
    return bool(predictor.nlpar) and design.coefs == ("Intercept",) and not has_more


def curve_contexts(model: Model) -> list[dict[str, Any]]:
    """Each comes after those that it reads."""
    order = sorted(range(len(model.predictors)), key=lambda position: len(model.inputs_of(position)))
    return [_context(model, at) for at in order if model.predictors[at].design.curve is not None]


def curve_data(model: Model, rows: IntArray | slice) -> dict[str, Any]:
    return {
        f"x{number}_{predictor_tag(model, position)}": column[rows]
        for position, predictor in enumerate(model.predictors)
        if (curve := predictor.design.curve) is not None
        for number, column in enumerate(curve.covariates.T, start=1)
    }


def _context(model: Model, position: int) -> dict[str, Any]:
    predictor, tag = model.predictors[position], predictor_tag(model, position)
    assert predictor.design.curve is not None
    steps = predictor.design.curve.formula.steps
    uses = Counter(place for step in steps.steps for place in step.arguments)
    texts: list[_Text] = []
    shared: list[dict[str, Any]] = []
    for place, step in enumerate(steps.steps):
        arguments = [texts[k] for k in step.arguments]
        text = _operation(step.operation, *arguments) if arguments else _leaf(model, predictor, tag, step)
        if arguments and uses[place] > 1:
            shared.append({"name": f"part{len(shared) + 1}_{tag}", "text": text})
            text = _Text(shared[-1]["name"], text.is_vector)
        texts.append(text)
    return {"tag": tag, "n_covariates": len(steps.covariates), "shared": shared, "text": texts[-1]}


def _leaf(model: Model, predictor: Predictor, tag: str, step: Step) -> _Text:
    if step.operation == "number":
        return _Text(repr(step.value), False)
    if step.operation == "covariate":
        return _Text(f"x{step.value + 1}_{tag}", True)
    position = model.responses[predictor.response].nlpars[step.value]
    return _Text(f"eta_{predictor_tag(model, position)}", not is_one_number(model, position))


def _operation(operation: str, *arguments: _Text) -> _Text:
    first, last, is_vector = arguments[0], arguments[-1], any(each.is_vector for each in arguments)
    if operation == "negative":
        return _Text(f"-{first.within(_ATOM)}", is_vector, _SUM)
    if operation == "step":  # Stan's own takes no vector.
        return _Text(f"fmin(1.0, fmax(0.0, floor({first.code}) + 1.0))", is_vector)
    if operation.isidentifier():
        return _Text(f"{operation}({', '.join(each.code for each in arguments)})", is_vector)
    precedence = _SUM if operation in "+-" else _PRODUCT
    dot = "." * (precedence == _PRODUCT and last.is_vector and (first.is_vector or operation == "/"))
    code = f"{first.within(precedence)} {dot}{operation} {last.within(precedence + 1)}"
    return _Text(code, is_vector, precedence)
