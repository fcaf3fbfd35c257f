// The normal response, rotated to few rows that have the same sum of squares for any parameters
vector[N] y;
real<lower=0> leftover;  // the part of the sum of squares that no parameter changes
real<lower=0> count;  // of the observations
