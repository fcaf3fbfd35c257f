"""Long frames of draws, as R's tidybayes gives them, and their summaries."""

from brmspy.tidy.parameters import gathered, spread
from brmspy.tidy.predictions import Quantity, long_predictions
from brmspy.tidy.summaries import by_group, compared_levels, point_intervals
