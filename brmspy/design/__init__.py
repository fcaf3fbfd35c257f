"""Terms and data to arrays, and the frozen recipe that encodes new data the same way."""

from brmspy.design.columns import as_frame, read_as_numbers
from brmspy.design.design import Design, build_design, row_values, source_column
from brmspy.design.encoded import ColumnSource, coefficient_name, response_name
from brmspy.design.identification import (
    aliased_columns,
    groups_confounded_with_residual,
)
from brmspy.design.matrices import write_effects
from brmspy.design.recipe import (
    Recipe,
    ResponseFormula,
    all_columns,
    grouping_columns,
    predictor_columns,
    response_columns,
)
from brmspy.design.table import Dropped, clean_series

__all__ = [
    "ColumnSource",
    "Design",
    "Dropped",
    "Recipe",
    "ResponseFormula",
    "aliased_columns",
    "all_columns",
    "as_frame",
    "build_design",
    "clean_series",
    "coefficient_name",
    "grouping_columns",
    "groups_confounded_with_residual",
    "predictor_columns",
    "read_as_numbers",
    "response_columns",
    "response_name",
    "row_values",
    "source_column",
    "write_effects",
]
