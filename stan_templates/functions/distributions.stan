// The log odds of Stan's Phi_approx.
vector approximate_log_odds(vector x) {
  return x .* (1.5976 + 0.07056 * square(x));
}

// log(1 + x), and a very negative number where that is not finite.
vector log1p_floored(vector x) {
  return log1p(fmax(x, -0.5)) + log(fmax(2 + 2 * fmin(x, -0.5), 1e-300));
}

// The log of the sum of mu^k / k!^shape from k = first to last, taken outwards from the largest term until
// every row has converged. An SD above about 300 would take too many terms, and is rejected.
vector log_com_poisson_sum(vector first, vector last, vector log_mu, vector shape) {
  vector[rows(shape)] mode = floor(exp(log_mu ./ shape));
  vector[rows(shape)] peak = fmin(fmax(mode, first), last);
  vector[rows(shape)] up = rep_vector(1, rows(shape));
  vector[rows(shape)] down = up;
  vector[rows(shape)] total = up;
  real k = sum(fmax(mode - 90000 * shape, 0)) > 0 ? 3000 : 0;
  // It stops only at a power of two: the embedded engine is ten times slower whenever the count changes.
  while (dot_self(up + down) + (exp2(ceil(log2(fmax(k, 16) - 0.5))) - k) > 1e-24 && k < 3000) {
    up = up .* fmin(abs(last - peak - k), 1) .* exp(log_mu - shape .* log(peak + (k + 1)));
    down = down .* fmin(abs(peak - k - first), 1) .* exp(shape .* log(fmax(peak - k, 1)) - log_mu);
    total += up + down;
    k += 1;
  }
  return peak .* log_mu - shape .* lgamma(peak + 1) + log(total) + (dot_self(up + down) > 1e-24 ? not_a_number() : 0);
}

// -H if is_upper, else log(1 - exp(-H)), from the log of a cumulative hazard H.
vector log_hazard_tail(vector log_hazard, int is_upper) {
  if (is_upper) return -exp(log_hazard);
  return log1m_exp(-exp(fmax(log_hazard, -36))) + fmin(log_hazard + 36, 0);
}

// The log probability that an inverse Gaussian variable is above x if is_upper, else below it, given
// x / mu and sqrt(shape / x).
vector log_inverse_gaussian_tail(vector ratio, vector root, int is_upper) {
  vector[rows(ratio)] z = root .* (ratio - 1);
  vector[rows(ratio)] reflected = exgaussian_log_kernel(-z, 2 * root);
  if (is_upper) return log_diff_exp(log_Phi(-z), reflected);
  return log_sum_exp(log_Phi(z), reflected);
}

// The log probability that a standard asymmetric Laplace variable, with this share below zero, is below z.
vector log_laplace_tail(vector z, vector share) {
  return (1 - share) .* fmin(z, 0) + log(share - (1 - share) .* expm1(-share .* fmax(z, 0)));
}

// The log probability of an angle between two ends. The density is monotone between those, the mode and
// the point opposite it, and each of those three stretches gets the tanh-sinh rule.
vector log_von_mises_arc(vector lower_end, vector x, vector mu, vector kappa) {
  vector[97] scores = cumulative_sum(rep_vector(0.0625, 97)) - 3.0625;
  vector[97] nodes = inv_logit(pi() * sinh(scores));
  vector[97] masses = pi() / 16 * cosh(scores) .* nodes .* (1 - nodes);
  vector[rows(x)] turning = mu - pi() * floor(mu / pi());
  vector[rows(x)] start = lower_end - mu;
  vector[rows(x)] first = fmin(fmax(turning - pi(), lower_end), x) - mu;
  vector[rows(x)] second = fmin(fmax(turning, lower_end), x) - mu;
  vector[rows(x)] end = x - mu;
  vector[rows(x)] highest = fmax(fmax(cos(start), cos(first)), fmax(cos(second), cos(end)));
  vector[3 * rows(x)] from = append_row(start, append_row(first, second));
  vector[3 * rows(x)] width = append_row(first, append_row(second, end)) - from;
  matrix[3 * rows(x), 97] heights = cos(rep_matrix(from, 97) + width * nodes')
      - rep_matrix(append_row(highest, append_row(highest, highest)), 97);
  vector[3 * rows(x)] areas = width
      .* (exp(diag_pre_multiply(append_row(kappa, append_row(kappa, kappa)), heights)) * masses);
  return kappa .* highest + log(to_matrix(areas, rows(x), 3) * rep_vector(1, 3))
      - log_modified_bessel_first_kind(0, kappa) - log(2 * pi());
}
