"""What the lowest declared versions of our libraries cannot do."""

import pandas as pd
import pytest

NEEDS_PANDAS_3 = pytest.mark.xfail(
    pd.__version__.startswith("2."),
    reason="pandas 2 cannot make a column of an integer beyond the largest double",
    raises=OverflowError,
)
