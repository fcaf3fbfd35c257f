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
from brmspy.model.names import bound_terms
from brmspy.model.predictors import (
    design_cells,
    dpar_values,
    identical_rows,
    linear_predictor,
    outcome,
    pointwise_log_likelihood,
    predictor_value,
    rebind,
    take_observations,
    take_rows,
)
from brmspy.model.specification import BrmsFormula, FormulaPart, ResponseSpecification, Specification, specify
from brmspy.parameters.naming import Quantity
from brmspy.priors.scope import Correlation, MatrixPrior, Parameter
