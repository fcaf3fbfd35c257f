// Any x, made to ascend with its weighted mean kept; then the log Jacobian. A gap of several bends stays as it is.
vector ascending(vector x, data vector weight, data vector bend) {
  vector[rows(bend)] gap = (tail(x, rows(bend)) - head(x, rows(bend))) ./ bend;
  vector[rows(x)] above_first = cumulative_sum(append_row(0, bend .* log1p_exp(gap)));
  return append_row(above_first + dot_product(weight, x - above_first), sum(log_inv_logit(gap)));
}

// The log of the effects' prior over the density that equation 11 gives them when z is standard normal, as terms
// for each level and column. The squared diagonal of C comes from Gaussian elimination.
matrix log_prior_ratios(matrix z, matrix u, matrix F, data matrix H) {
  int J = rows(z), M = cols(z);
  matrix[J * M, M] HF = H * F;
  array[M] matrix[J, M] rest;
  matrix[J, M] log_pivots;
  for (b in 1:M) {
    rest[b] = matrix_product(to_matrix(col(HF, b), J, M), F);
    for (c in 1:(b - 1)) rest[b] -= rest[c] .* rep_matrix(col(rest[c], b) ./ (1 + col(rest[c], c)), M);
    log_pivots[ : , b] = log1p(col(rest[b], b));
  }
  return 0.5 * (square(z) - square(u) - log_pivots);
}

// A vector of n zeros, but for these values at these places.
vector placed(vector values, data array[] int at, int n) {
  vector[n] result = rep_vector(0, n);
  result[at] = values;
  return result;
}
