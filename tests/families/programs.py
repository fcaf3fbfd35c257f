"""A small Stan program around a likelihood, whose parameters are the predictors and scalars themselves."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import stanli

from brmspy.backends.encoding import to_json
from brmspy.families import DparValues
from brmspy.model.model import Model, Response
from brmspy.model.names import predictor_tag, response_suffix
from brmspy.model.residuals import CorrelatedResponses, Independent, Outcome
from brmspy.stan.likelihood import render_likelihood
from brmspy.stan.templates import definitions_for


def stand_in(families, observations, values, rescor=False):
    """As much of a model as its likelihood reads."""
    responses, predictors = [], []
    for position, (family, observed, given) in enumerate(zip(families, observations, values, strict=True)):
        places = {dpar: len(predictors) + number for number, dpar in enumerate(given.predicted)}
        predictors += [SimpleNamespace(response=position, nlpar="") for _ in places]
        scalars = {dpar: SimpleNamespace(name=dpar) for dpar in given.scalars}
        responses.append(Response("y", "y", family, observed, places, scalars))
    return Model(
        None,
        SimpleNamespace(latent=()),
        tuple(responses),
        tuple(predictors),
        (),
        CorrelatedResponses(None) if rescor else Independent(),
        None,
    )


def outcomes(families, observations, values):
    return [Outcome(k, *each) for k, each in enumerate(zip(families, observations, values, strict=True))]


def joint_log_likelihood(families, observations, values, rescor):
    return CorrelatedResponses(None).log_likelihood(
        outcomes(families, observations, values), {"rescor": rescor}
    )


def joint_simulate(families, observations, values, rescor, rng):
    return CorrelatedResponses(None).simulate(
        outcomes(families, observations, values), {"rescor": rescor}, rng
    )


@dataclass
class Wrapped:
    """Every variable that the likelihood reads is a slice of the one parameter, `point`."""

    model: object
    values: list
    cells: object = None
    factor: object = None

    def __post_init__(self):
        self.likelihood = render_likelihood(self.model, self.cells)
        first = slice(None) if self.cells is None else np.unique(self.cells, return_index=True)[1]
        self.variables = {}
        for position, (response, given) in enumerate(zip(self.model.responses, self.values, strict=True)):
            suffix = response_suffix(self.model, position)
            for dpar, place in response.predictors.items():
                self.variables[f"eta_{predictor_tag(self.model, place)}"] = given.predicted[dpar][first]
            self.variables |= {dpar + suffix: value[0] for dpar, value in given.scalars.items()}
            if given.thresholds is not None:
                self.variables["thresholds" + suffix] = given.thresholds
        self.point = np.hstack(list(self.variables.values()))
        self.data = {"N": len(next(iter(self.variables.values()))), **self.likelihood.data}

    def body(self):
        lines, start = [], 1
        for name, value in self.variables.items():
            size = np.size(value)
            vector = f"vector[{size}] {name} = segment(point, {start}, {size});"
            lines.append(vector if np.ndim(value) else f"real {name} = point[{start}];")
            start += size
        if self.factor is not None:
            lines.append(f"matrix[{len(self.factor)}, {len(self.factor)}] L_rescor = {self.factor.tolist()};")
        return "\n".join([*lines, self.likelihood.statements])

    def code(self):
        blocks = {
            "functions": "\n\n".join(definitions_for(self.likelihood.statements)),
            "data": "int N;\n" + self.likelihood.declarations,
            "parameters": f"vector[{len(self.point)}] point;",
            "model": self.body(),
        }
        return "".join(f"{name} {{\n{text}\n}}\n" for name, text in blocks.items())

    def engine(self):
        return stanli.Model(stan_code=self.code(), data=to_json(self.data).decode())

    def values_at(self, points):
        """The values of each response at several points, on a leading axis."""
        sizes = np.cumsum([np.size(value) for value in self.variables.values()])
        parts = iter(np.split(points, sizes[:-1], axis=-1))
        rows = slice(None) if self.cells is None else self.cells
        result = []
        for given in self.values:
            new = DparValues(
                {dpar: next(parts)[..., rows] for dpar in given.predicted},
                {dpar: next(parts) for dpar in given.scalars},
            )
            result.append(new if given.thresholds is None else replace(new, thresholds=next(parts)))
        return result

    def numerical_gradient(self, log_likelihood):
        """By central differences of the fourth order."""
        steps = np.diag(1e-4 * np.maximum(np.abs(self.point), 0.1) ** 0.5)
        at = {k: log_likelihood(self.values_at(self.point + k * steps)) for k in (-2, -1, 1, 2)}
        return (8 * (at[1] - at[-1]) - (at[2] - at[-2])).sum(axis=-1) / (12 * steps.diagonal())


def wrap(family, observations, values, cells=None):
    return Wrapped(stand_in([family], [observations], [values]), [values], cells)
