"""The modes that terms offer, from a fit in which each is free to take any value in its span."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from brmspy.model import Model, Parameter, bound_terms
from brmspy.model.names import predictor_tag
from brmspy.parameters.declarations import Arrays
from brmspy.pilot.elimination import marginal_information
from brmspy.pilot.problem import Problem
from brmspy.priors import Density
from brmspy.terms.protocol import SpanFit, SpecialTerm

WIDEST = 3.0
"""The prior SD of a free coefficient, in typical moves of its predictor. It keeps separated levels finite."""


def rival_values(problem: Problem) -> list[Arrays]:
    """Values at which to hold the terms' other parameters, by key: the best of each kind, then its rivals."""
    found: list[Arrays] = [{}]
    for kind in dict.fromkeys(type(each.term) for each in bound_terms(problem.original)):
        terms = [each for each in bound_terms(problem.original) if type(each.term) is kind]
        if kind.has_modes:
            best, *others = kind.rival_values(terms, _span_fit(problem, kind))
            found = [*({**each, **best} for each in found), *({**found[0], **each} for each in others)]
    return found


def _span_fit(problem: Problem, kind: type[SpecialTerm]) -> SpanFit:
    model = problem.original
    freed = Problem(_with_free_spans(model, kind, problem))
    estimate = freed.estimator().run()
    places = np.concatenate(
        [
            freed.population.of_key[f"b_{predictor_tag(model, position)}"][len(predictor.coefficients) :]
            for position, predictor in enumerate(model.predictors)
        ]
    )
    covariance = np.linalg.inv(marginal_information(freed.model, freed.population, estimate))
    return SpanFit(estimate.values[places], np.linalg.inv(covariance[np.ix_(places, places)]), model.n_rows)


def _with_free_spans(model: Model, kind: type[SpecialTerm], problem: Problem) -> Model:
    predictors = []
    for position, predictor in enumerate(model.predictors):
        design, terms = predictor.design, bound_terms(model, position)
        spans = [each.term.span() for each in terms if type(each.term) is kind]
        columns = [column for span in spans if span is not None for column in span.T]
        sizes = [np.abs(column[column != 0]).mean() if column.any() else 1.0 for column in columns]
        free = (
            Parameter("", Density("normal", (0.0, WIDEST * problem.scales[position] / size)))
            for size in sizes
        )
        kept = [each for each in terms if type(each.term) is not kind]
        design = replace(
            design,
            matrix=np.column_stack([design.matrix, *columns]),
            coefs=design.coefs + ("",) * len(columns),
            classes=design.classes + ("b",) * len(columns),
            centres=np.pad(design.centres, (0, len(columns))),
            terms=tuple(each.term for each in kept),
        )
        parameters = tuple(tuple(each.parameters) for each in kept)
        predictors.append(
            replace(
                predictor,
                design=design,
                coefficients=(*predictor.coefficients, *free),
                term_parameters=parameters,
            )
        )
    return replace(model, predictors=tuple(predictors))
