"""Terms and data to arrays, and the frozen recipe that encodes new data the same way."""

from brmspy.design.data.cleaning import Dropped, clean_series
from brmspy.design.data.columns import read_as_numbers
from brmspy.design.data.frames import as_frame
from brmspy.design.design import Design, build_design
from brmspy.design.identification import (
    aliased_columns,
    groups_confounded_with_residual,
)
from brmspy.design.naming import coefficient_name, response_name
from brmspy.design.recipe import Recipe, ResponseFormula
from brmspy.design.records import ColumnSource
from brmspy.design.rows import row_values, source_column
from brmspy.design.terms.effects import write_effects
from brmspy.design.usage import all_columns, grouping_columns, predictor_columns, response_columns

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
