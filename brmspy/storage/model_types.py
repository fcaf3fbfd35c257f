"""The records of a posterior and its model. Files hold these tags and the records' field names."""

from typing import Any

from brmspy import design, formula, model
from brmspy.backends import FitSettings, SamplerSettings
from brmspy.backends.functions import call_function
from brmspy.design import encoded
from brmspy.design.contrasts import Contrast, Polynomials
from brmspy.design.encoded import KINDS, EncodedTerm
from brmspy.design.labelled import LabelledMatrix
from brmspy.design.latent import Latent
from brmspy.design.splines import Piecewise, Radial
from brmspy.design.table import ColumnType
from brmspy.families import DISTRIBUTIONS, Family, Mixture
from brmspy.families.custom import Custom, CustomFamily
from brmspy.families.definitions import Definition
from brmspy.model import autocorrelation
from brmspy.model.copula import Copula
from brmspy.model.memberships import SharedComponents
from brmspy.model.model import NoisySet
from brmspy.model.residuals import CorrelatedResponses, Independent
from brmspy.model.series import CorrelatedRows, LatentRows
from brmspy.posterior.convergence import Convergence
from brmspy.posterior.diagnostics import Diagnostics
from brmspy.posterior.modes import Modes
from brmspy.posterior.posterior import Posterior
from brmspy.priors.density import Density
from brmspy.priors.statements import Prior, PriorRow, Priors, PriorTable, Target
from brmspy.storage.registry import Converter, NewerFileError, field_names, register, storable

RECORDS: dict[str, type] = {
    "name": formula.Name,
    "constant": formula.Constant,
    "call": formula.Call,
    "unary": formula.Unary,
    "chain": formula.Chain,
    "parentheses": formula.Parentheses,
    "formula": formula.Formula,
    "bar": formula.Bar,
    "design": design.Design,
    "dropped": design.Dropped,
    "recipe": design.Recipe,
    "response_formula": design.ResponseFormula,
    "column_source": design.ColumnSource,
    "column_type": ColumnType,
    "contrast": Contrast,
    "labelled_matrix": LabelledMatrix,
    "polynomials": Polynomials,
    "piecewise_spline": Piecewise,
    "radial_spline": Radial,
    "group_term": encoded.GroupTerm,
    "strata": encoded.Strata,
    "curve": encoded.Curve,
    "latent_variable": Latent,
    "latent_product": encoded.Product,
    "noisy_set": NoisySet,
    "predictor_design": encoded.PredictorDesign,
    "observations": encoded.Observations,
    "response_design": encoded.ResponseDesign,
    "independent_residuals": Independent,
    "correlated_responses": CorrelatedResponses,
    "copula": Copula,
    "shared_components": SharedComponents,
    "series_rows": encoded.SeriesRows,
    "correlated_rows": CorrelatedRows,
    "latent_rows": LatentRows,
    "arma": autocorrelation.Arma,
    "stationary_arma": autocorrelation.StationaryArma,
    "compound_symmetry": autocorrelation.CompoundSymmetry,
    "unstructured": autocorrelation.Unstructured,
    "known_residual_covariance": autocorrelation.KnownCovariance,
    "spatial_autoregression": autocorrelation.Spatial,
    "mixture": Mixture,
    "family_definition": Definition,
    "density": Density,
    "prior": Prior,
    "priors": Priors,
    "prior_row": PriorRow,
    "prior_table": PriorTable,
    "formula_part": model.FormulaPart,
    "brms_formula": model.BrmsFormula,
    "specification": model.Specification,
    "response_specification": model.ResponseSpecification,
    "parameter": model.Parameter,
    "matrix_prior": model.MatrixPrior,
    "correlation": model.Correlation,
    "predictor": model.Predictor,
    "group_block": model.GroupBlock,
    "response": model.Response,
    "model": model.Model,
    "draws": model.Draws,
    "fit_settings": FitSettings,
    "sampler_settings": SamplerSettings,
    "posterior": Posterior,
    "modes": Modes,
    "convergence": Convergence,
    "diagnostics": Diagnostics,
}

for _kind in KINDS.values():
    RECORDS.update(_kind.stored)
for _tag, _record in RECORDS.items():
    storable(_tag)(_record)


def _term_fields(term: EncodedTerm) -> dict[str, object]:
    return {"function": term.function, **{name: getattr(term, name) for name in field_names(type(term))}}


def _term(function: str, **fields: Any) -> EncodedTerm:
    if function not in KINDS:
        raise NewerFileError(f"it has a term {function!r:.80}, which this release does not know")
    return KINDS[function](**fields)


def _target_fields(target: Target) -> dict[str, str]:
    """Files hold hashes of their priors, which an empty `nlpar` must leave as they were without it."""
    return {name: value for name, value in target._asdict().items() if value or name != "nlpar"}


register(Target, Converter("prior_target", _target_fields, Target))
register(EncodedTerm, Converter("term", _term_fields, _term, shared=True, subclasses=True))
register(
    Family,
    Converter(
        "family",
        lambda each: {"name": each.name, "links": each.links, **each.distribution.chosen_options},
        lambda name, links, **options: Family(DISTRIBUTIONS[name].with_options(**options), links),
    ),
)
register(
    CustomFamily,
    Converter(
        "custom_family",
        lambda each: {"definition": each.distribution.definition},
        lambda definition: CustomFamily(distribution=Custom(definition, call_function)),
    ),
)
