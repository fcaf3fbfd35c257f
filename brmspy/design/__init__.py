"""Terms and data to arrays, and the frozen recipe that encodes new data the same way."""

from brmspy.design.columns import as_frame, read_as_numbers
from brmspy.design.design import Design, build_design, row_values, source_column
from brmspy.design.encoded import ColumnSource, coefficient_name, response_name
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
from brmspy.design.validation import aliased_columns, groups_confounded_with_residual
