"""The records of a posterior and its model. Files hold these tags and the records' field names."""

from brmspy import design, formula, model
from brmspy.backends import FitSettings, SamplerSettings
from brmspy.design import records as arrays
from brmspy.design.expressions.polynomials import Polynomials
from brmspy.design.recipe import ColumnType
from brmspy.design.terms.contrasts import Contrast
from brmspy.families import Family
from brmspy.formula.splines import ThinPlate
from brmspy.posterior.convergence import Convergence
from brmspy.posterior.diagnostics import Diagnostics
from brmspy.posterior.modes import Modes
from brmspy.posterior.record import Posterior
from brmspy.posterior.storage.registry import storable
from brmspy.priors.density import Density
from brmspy.priors.statements import Prior, Priors, Target
from brmspy.priors.table import PriorRow, PriorTable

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
    "polynomials": Polynomials,
    "thin_plate": ThinPlate,
    "group_term": arrays.GroupTerm,
    "smooth": arrays.Smooth,
    "monotonic": arrays.Monotonic,
    "predictor_design": arrays.PredictorDesign,
    "observations": arrays.Observations,
    "response_design": arrays.ResponseDesign,
    "family": Family,
    "density": Density,
    "prior": Prior,
    "priors": Priors,
    "prior_target": Target,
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
    "predictor_draws": model.PredictorDraws,
    "block_draws": model.BlockDraws,
    "response_draws": model.ResponseDraws,
    "fit_settings": FitSettings,
    "sampler_settings": SamplerSettings,
    "posterior": Posterior,
    "modes": Modes,
    "convergence": Convergence,
    "diagnostics": Diagnostics,
}

for _tag, _record in RECORDS.items():
    storable(_tag)(_record)
