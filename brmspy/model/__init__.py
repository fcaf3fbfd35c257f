"""Designs, families and priors, checked against each other; and the arithmetic of their draws."""

from brmspy.model.build import build_model
from brmspy.model.checks import check_model
from brmspy.model.declarations import BlockDraws, declarations, log_effect_density
from brmspy.model.draws import (
    Draws,
    improper_parameters,
    log_prior,
    named_draws,
    parameter_prior_draws,
    prior_draws,
    quantities,
    select_draws,
)
from brmspy.model.model import GroupBlock, Model, Predictor, Response
from brmspy.model.names import bound_terms, column_labels
from brmspy.model.predictors import (
    Include,
    RowSelection,
    dpar_values,
    linear_predictor,
    outcome,
    pointwise_log_likelihood,
)
from brmspy.model.rows import design_cells, identical_rows, rebind, take_observations, take_rows
from brmspy.model.specification import (
    BrmsFormula,
    FormulaPart,
    ResponseSpecification,
    SamplePrior,
    Specification,
    specify,
)
from brmspy.parameters.naming import Quantity
from brmspy.priors.scope import Correlation, MatrixPrior, Parameter

__all__ = [
    "BlockDraws",
    "BrmsFormula",
    "Correlation",
    "Draws",
    "FormulaPart",
    "GroupBlock",
    "Include",
    "MatrixPrior",
    "Model",
    "Parameter",
    "Predictor",
    "Quantity",
    "Response",
    "ResponseSpecification",
    "RowSelection",
    "SamplePrior",
    "Specification",
    "bound_terms",
    "build_model",
    "check_model",
    "column_labels",
    "declarations",
    "design_cells",
    "dpar_values",
    "identical_rows",
    "improper_parameters",
    "linear_predictor",
    "log_effect_density",
    "log_prior",
    "named_draws",
    "outcome",
    "parameter_prior_draws",
    "pointwise_log_likelihood",
    "prior_draws",
    "quantities",
    "rebind",
    "select_draws",
    "specify",
    "take_observations",
    "take_rows",
]
