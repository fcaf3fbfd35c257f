"""Every parameter of a model that has a prior, under brms's names."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from brmspy.model.names import column_labels, correlation_name, correlation_pairs, is_centred, suffix_of
from brmspy.model.records import Correlation, Model, Parameter


class NamedMatrix(NamedTuple):
    """A correlation matrix, with the names of its rows and of their SDs."""

    stem: str
    correlation: Correlation
    labels: Sequence[str]
    sds: Sequence[str]

    def names(self) -> list[str]:
        pairs = correlation_pairs(self.correlation)
        return [correlation_name(self.stem, self.labels[i], self.labels[j]) for i, j in pairs]


def count_parameters(model: Model) -> int:
    """The scalars, correlations and group effects."""
    scalars = sum(len(members) for _, members in parameter_classes(model))
    correlations = sum(len(matrix.names()) for matrix in correlation_matrices(model))
    return scalars + correlations + sum(len(block.levels) * len(block.coefs) for block in model.blocks)


def improper_parameters(model: Model) -> list[str]:
    """The names of the parameters with flat priors."""
    covered = {
        matrix.sds[member]
        for matrix in correlation_matrices(model)
        if matrix.correlation.prior.name == "inv_wishart"
        for member in matrix.correlation.members
    }
    flat = (
        each.name for _, members in parameter_classes(model) for each in members if not each.prior.is_proper
    )
    return [name for name in flat if name not in covered]


def parameter_classes(model: Model) -> Iterator[tuple[str, Sequence[Parameter]]]:
    """Every scalar parameter once, in the sets that brms names as one. Intercepts are the centred ones."""
    for predictor in model.predictors:
        suffix, response = suffix_of(predictor.prefix), model.responses[predictor.response]
        intercept = f"Intercept{suffix}"
        if is_centred(predictor):
            yield intercept, [Parameter(intercept, predictor.coefficients[0].prior)]
        if predictor.dpar == "mu":
            thresholds = enumerate(response.thresholds, start=1)
            yield (
                intercept,
                [Parameter(f"{intercept}[{k}]", each.prior, each.has_own_prior) for k, each in thresholds],
            )
        for class_ in ("b", "bs"):
            pairs = zip(predictor.coefficients, predictor.design.classes, strict=True)
            yield class_ + suffix, [each for each, own_class in pairs if own_class == class_]
        yield f"bsp{suffix}", predictor.monotonic_coefficients
        yield from ((each.name.removesuffix("_1"), [each]) for each in predictor.smooth_sds)
    scalars = dict.fromkeys(each for response in model.responses for each in response.scalars.values())
    yield from ((each.name, [each]) for each in scalars)
    for group in dict.fromkeys(block.group for block in model.blocks):
        yield f"sd_{group}", [sd for block in model.blocks if block.group == group for sd in block.sds]
    yield from ((block.shape.name, [block.shape]) for block in model.blocks if block.shape)


def correlation_matrices(model: Model) -> Iterator[NamedMatrix]:
    for block in model.blocks:
        for correlation in block.correlations:
            sds = [sd.name for sd in block.sds]
            yield NamedMatrix(f"cor_{block.group}", correlation, column_labels(model, block), sds)
    if model.rescor:
        names = [response.name for response in model.responses]
        yield NamedMatrix("rescor", model.rescor, names, [f"sigma_{name}" for name in names])
