"""What a response of unordered categories adds to a model: a predictor for each, and any correlations."""

from __future__ import annotations

from collections.abc import Iterator

from brmspy.design.encoded import PredictorDesign, ResponseDesign
from brmspy.errors import BrmspyError, did_you_mean, listing
from brmspy.families import Family
from brmspy.families.catalogue.categories import Categorical
from brmspy.formula import Call, Formula, is_call
from brmspy.model.model import Model
from brmspy.model.names import level_names, response_suffix
from brmspy.model.specification import ResponseSpecification
from brmspy.parameters.declarations import Correlations
from brmspy.parameters.naming import LNCOR, Entry
from brmspy.priors.scope import CORRELATION, Correlation, MatrixPrior, Scope


def check_columns(formula: Formula, family: Family) -> None:
    """That the response has several columns just where the family needs them."""
    node, holds = formula.responses[0], family.distribution.columns
    if holds and not is_call(node, "cbind"):
        raise BrmspyError(
            f"The {family.name} family needs a column of {holds} for each category, as in cbind(a, b, c). "
            "For one column of labels, use the categorical family."
        )
    if not isinstance(node, Call) or node.function != "cbind":
        return
    if not holds:
        raise BrmspyError(
            f"{node} does not suit this family. Write successes | trials(n) for a binomial "
            "response, or mvbind(y1, y2) for several responses. For counts or shares of categories, use the "
            "multinomial or dirichlet family."
        )
    if holds == "counts" and not any(call.function == "trials" for call in formula.additions):
        total = " + ".join(map(str, [*node.arguments, *(value for _, value in node.keywords)]))
        raise BrmspyError(f"The {family.name} family needs each row's total: write {node} | trials({total}).")


def category_designs(
    distribution: Categorical, specified: ResponseSpecification, design: ResponseDesign
) -> dict[str, PredictorDesign]:
    """A category with no formula of its own has the main one."""
    categories, given = design.observations.categories, design.predictors
    own = [name for stem in distribution.by_category for name in distribution.names(stem, categories)]
    for dpar in (*given, *specified.fixed):
        if dpar.startswith(distribution.by_category) and dpar not in ("mu", *own):
            reference = distribution.reference(categories)
            remark = "" if reference is None else f"; {categories[reference]!r} is the reference"
            raise BrmspyError(
                f"{design.label!r} has no parameter {dpar!r}. Its categories give {', '.join(own)}{remark}."
                + did_you_mean(dpar, own)
            )
    means = {dpar: given.get(dpar, given["mu"]) for dpar in distribution.names("mu", categories)}
    return means | {dpar: each for dpar, each in given.items() if not dpar.startswith("mu")}


def build_correlation(family: Family, design: ResponseDesign, scope: Scope) -> Correlation | None:
    size = len(design.observations.categories) - 1
    if not (isinstance(own := family.distribution, Categorical) and own.is_correlated and size > 1):
        return None
    prior = scope.matcher.joint(scope.target(LNCOR.name), CORRELATION, ("lkj",))
    return Correlation(tuple(range(size)), MatrixPrior("lkj", prior.args))


def correlation_key(model: Model, position: int) -> str:
    return LNCOR.name + response_suffix(model, position)


def declare_correlations(model: Model) -> Iterator[Correlations]:
    for position, response in enumerate(model.responses):
        if (found := response.correlation) and isinstance(own := response.family.distribution, Categorical):
            labels = level_names(list(own.predicted(response.observations.categories).values()))
            entries = [
                Entry(f"lncor__{labels[i]}__{labels[j]}", LNCOR, f"lncor({labels[i]},{labels[j]})", "lncor")
                for i, j in found.pairs
            ]
            meaning = "correlations of the log ratios"
            yield Correlations(correlation_key(model, position), meaning, [found], [entries], len(labels), ())


def require_reference_or_priors(model: Model) -> None:
    """Without a reference, the data say nothing of what a coefficient has in common in all categories."""
    for response in model.responses:
        own = response.family.distribution
        if not isinstance(own, Categorical) or own.reference(response.observations.categories) is not None:
            continue
        flat = [
            {
                coef
                for coef, p in zip(each.design.coefs, each.coefficients, strict=True)
                if not p.prior.is_proper
            }
            for each in (
                model.predictors[at] for dpar, at in response.predictors.items() if dpar.startswith("mu")
            )
        ]
        if shared := sorted(set.intersection(*flat)):
            raise BrmspyError(
                f"With no reference category, only their priors place the coefficients {listing(shared)}, "
                'and those are flat. Set one for each category, as in set_prior("normal(0, 2)", '
                f'dpar="{next(iter(response.predictors))}").'
            )
