"""A model's joint density of its natural parameters, from SciPy."""

import numpy as np
from scipy import special, stats
from scipy.sparse import csgraph

from brmspy.model import bound_terms, pointwise_log_likelihood
from brmspy.model.baselines import declare_baselines
from brmspy.model.names import predictor_tag, scalar_key, threshold_key
from brmspy.parameters.declarations import Normals, Scalars, ScaledNormals, Simplex
from brmspy.parameters.neighbours import MarkovField, StandardNormals

IN_SCIPY = {
    "normal": stats.norm,
    "student_t": stats.t,
    "cauchy": stats.cauchy,
    "logistic": stats.logistic,
    "beta": stats.beta,
    "gamma": lambda shape, rate: stats.gamma(shape, scale=1 / rate),
    "inv_gamma": lambda shape, scale: stats.invgamma(shape, scale=scale),
    "inv_wishart": lambda df, scale: stats.gengamma(df / 2, -2, scale=np.sqrt(scale / 2)),
    "exponential": lambda rate: stats.expon(scale=1 / rate),
    "uniform": lambda least, most: stats.uniform(least, most - least),
    "log_uniform": lambda least, most: stats.loguniform(np.exp(least), np.exp(most)),
}


def scalars(model, draws):
    """Each scalar parameter with its draws, where its prior applies."""
    for position, predictor in enumerate(model.predictors):
        coefficients = draws[f"b_{predictor_tag(model, position)}"]
        at_means = coefficients @ predictor.design.centres
        shift = np.outer(
            at_means, np.equal(predictor.design.classes, "Intercept") if predictor.coefficients else []
        )
        yield from zip(predictor.coefficients, (coefficients + shift).T, strict=True)
        response = model.responses[predictor.response]
        if predictor.dpar == "mu" and response.thresholds:
            thresholds = draws[threshold_key(model, predictor.response)]
            yield from zip(response.thresholds, thresholds.T - at_means, strict=True)
            yield from zip(response.deltas, draws["delta"].T if response.deltas else (), strict=True)
    for each in of_terms(model, Scalars):
        yield from zip(each.parameters, np.atleast_2d(draws[each.key].T), strict=True)
    shared = {
        parameter: draws[scalar_key(model, position, dpar)]
        for position, response in enumerate(model.responses)
        for dpar, parameter in response.scalars.items()
    }
    yield from shared.items()
    for block, values in zip(model.blocks, draws.blocks, strict=True):
        yield from zip(block.sds, values.sds.T, strict=True)
        if block.shape:
            yield block.shape, values.shape


def of_terms(model, kind):
    return [each for term in bound_terms(model) for each in term.declared.values() if isinstance(each, kind)]


def simplexes(model):
    baselines = (each for at in range(len(model.responses)) for each in declare_baselines(model, at))
    return [*of_terms(model, Simplex), *baselines]


def correlation_sets(model, draws):
    for block, values in zip(model.blocks, draws.blocks, strict=True):
        for each in block.correlations:
            members = list(each.members)
            yield each.prior, values.correlation[:, members][:, :, members], values.sds[:, members]
    if "lncor" in draws.values:
        yield model.responses[0].correlation.prior, draws["lncor"], np.ones(draws["lncor"].shape[:2])
    if "rescor" in draws.values:
        ones = np.ones(len(draws))
        sigmas = [draws.values.get(f"sigma_{k + 1}", ones) for k in range(len(model.responses))]
        yield model.residuals.correlation.prior, draws["rescor"], np.column_stack(sigmas)


def natural_vector(model, draws):
    parts = [values for parameter, values in scalars(model, draws) if not parameter.prior.is_constant]
    parts += [
        matrix[:, *np.tril_indices(matrix.shape[1], -1)] for _, matrix, _ in correlation_sets(model, draws)
    ]
    parts += [values.effects.reshape(len(values.effects), -1) for values in draws.blocks]
    parts += [draws[each.key] for each in of_terms(model, Normals | ScaledNormals | StandardNormals)]
    return np.column_stack([*parts, *(draws[each.key][:, 1:] for each in simplexes(model))])


def log_joint(model, draws):
    """At the first draw."""
    total = (
        0 if model.sample_prior == "only" else pointwise_log_likelihood(model, draws, slice(None))[0].sum()
    )
    for parameter, values in scalars(model, draws):
        prior = parameter.prior
        if prior.name not in ("flat", "constant"):
            law = IN_SCIPY[prior.name](*prior.args)
            total += law.logpdf(values[0]) - np.log(law.cdf(prior.upper) - law.cdf(prior.lower))
    for prior, matrices, sds in correlation_sets(model, draws):
        total += matrix_density(prior, matrices[0], sds[0])
    for block, values in zip(model.blocks, draws.blocks, strict=True):
        total += effects_density(block, values)
    for each in simplexes(model):
        total += stats.dirichlet(each.concentrations).logpdf(draws[each.key][0] / draws[each.key][0].sum())
    for each in of_terms(model, Normals):
        total += stats.norm(0, draws[each.sd.key][0]).logpdf(draws[each.key][0]).sum()
    for each in of_terms(model, ScaledNormals):
        total += stats.norm(0, each.sds(draws)[0]).logpdf(draws[each.key][0]).sum()
    for each in of_terms(model, StandardNormals):
        law = field_law(each, draws) if isinstance(each, MarkovField) else stats.norm
        total += np.sum(law.logpdf(draws[each.key][0]))
    return total


def field_law(field, draws):
    """From the list of neighbours alone. SciPy's singular normal has its density on the sums' constraints."""
    adjacency, kind = np.zeros((field.size, field.size)), field.neighbours.kind
    adjacency[tuple(field.neighbours.edges)] = 1
    adjacency += adjacency.T
    dependence = draws[field.given[1].key][0] if kind == "escar" else 1
    precision = np.diag(np.maximum(adjacency.sum(axis=1), 1)) - dependence * adjacency
    covariance = np.linalg.pinv(precision, rcond=1e-12, hermitian=True)
    regions = csgraph.connected_components(adjacency)[1]
    for is_in in regions == np.unique(regions)[:, None] if kind == "bym2" else ():
        covariance[is_in] /= stats.gmean(covariance.diagonal()[is_in])
    return stats.multivariate_normal(cov=covariance, allow_singular=True)


def matrix_density(prior, correlation, sds):
    size = len(sds)
    if prior.name == "inv_wishart":
        law = stats.invwishart(prior.args[0], np.array(prior.scale))
        return law.logpdf(correlation * np.outer(sds, sds)) + size * np.log(2 * sds.prod())
    # Lewandowski, Kurowicka and Joe (2009), equation 16.
    eta, rest = prior.args[0], np.arange(1, size)
    shapes = eta + (rest - 1) / 2
    log_volume = np.sum((2 * eta - 2 + rest) * rest * np.log(2) + rest * special.betaln(shapes, shapes))
    return (eta - 1) * np.linalg.slogdet(correlation)[1] - log_volume


def effects_density(block, values):
    factor = values.sds[0][:, None] * np.linalg.cholesky(values.correlation[0])
    standard = np.linalg.solve(factor, values.effects[0].T).T
    if block.dist == "student":
        density = stats.multivariate_t(shape=np.eye(len(factor)), df=values.shape[0]).logpdf(standard)
    elif block.dist == "lognormal":
        law = stats.lognorm(values.shape[0])
        density = law.logpdf(law.mean() + law.std() * standard) + np.log(law.std())
    elif block.covariance:
        known = block.covariance.dense(block.covariance.positions(block.levels, "levels"))
        density = stats.multivariate_normal(cov=known).logpdf(standard.T)
    else:
        density = stats.norm.logpdf(standard)
    return density.sum() - len(standard) * np.log(factor.diagonal()).sum()
