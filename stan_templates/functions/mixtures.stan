// Any x, made to ascend with its weighted mean kept; then the log Jacobian. A gap of several bends stays as it is.
vector ascending(vector x, data vector weight, data vector bend) {
  vector[rows(bend)] gap = (tail(x, rows(bend)) - head(x, rows(bend))) ./ bend;
  vector[rows(x)] above_first = cumulative_sum(append_row(0, bend .* log1p_exp(gap)));
  return append_row(above_first + dot_product(weight, x - above_first), sum(log_inv_logit(gap)));
}

// log(exp(a) + exp(b)), row by row.
vector log_add(vector a, vector b) {
  return log_sum_exp(a, b);
}

// A vector of n zeros, but for these values at these places.
vector placed(vector values, data array[] int at, int n) {
  vector[n] result = rep_vector(0, n);
  result[at] = values;
  return result;
}
