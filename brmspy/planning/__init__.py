"""Planning a study: designs, simulated data, power, parameter recovery and a pruning's error rates."""
