// The root of a Matern kernel's spectral density. A smoothness of zero stands for the exponentiated quadratic.
vector spectral_sds(vector lscale, data matrix squares, data real smoothness, data real dimensions, data real constant) {
  real log_height = 0.5 * (log(constant) + dimensions * mean(log(lscale)));
  vector[rows(squares)] q = squares * square(lscale);
  if (smoothness == 0) return exp(log_height - 0.25 * q);
  return exp(log_height - (0.5 * smoothness + 0.25 * dimensions) * log(2 * smoothness + q));
}

// A Matern kernel's correlations. A smoothness of zero stands for the exponentiated quadratic.
matrix matern(real lscale, data matrix distances, data real smoothness) {
  if (smoothness == 0) return exp((-0.5 / square(lscale)) * square(distances));
  matrix[rows(distances), cols(distances)] r = (sqrt(2 * smoothness) / lscale) * distances;
  if (smoothness < 1) return exp(-r);
  if (smoothness < 2) return (1 + r) .* exp(-r);
  return (1 + r + square(r) / 3) .* exp(-r);
}

// The product over the length scales.
matrix site_correlations(vector lscale, data array[] matrix distances, data real smoothness) {
  matrix[rows(distances[1]), cols(distances[1])] product = matern(lscale[1], distances[1], smoothness);
  for (d in 2:rows(lscale)) product = product .* matern(lscale[d], distances[d], smoothness);
  return product;
}

// What integrating out coefficients with this covariance adds to the log density of normal rows.
// Their columns are orthogonal, with these lengths, and t is the residuals along each, in units of sigma.
real log_marginal_gain(vector t, matrix covariance, data vector lengths, real sigma) {
  matrix[rows(t), rows(t)] C = cholesky_decompose(add_diag(covariance .* (lengths * lengths'), square(sigma)));
  return 0.5 * (dot_self(t) - square(sigma) * dot_self(mdivide_left_tri_low(C, t))) - sum(log(diagonal(C) / sigma));
}

// A draw of those coefficients: one from their prior, moved by what it leaves unexplained.
vector integrated_coefficients(vector z, vector noise, vector t, matrix covariance, data vector lengths, real sigma) {
  matrix[rows(t), rows(t)] C = cholesky_decompose(add_diag(covariance .* (lengths * lengths'), square(sigma)));
  vector[rows(t)] prior = cholesky_decompose(add_diag(covariance, 1e-200)) * z;  // The SD may be fixed at zero.
  vector[rows(t)] half = mdivide_left_tri_low(C, sigma * (t - noise) - lengths .* prior);
  return prior + covariance * (lengths .* mdivide_right_tri_low(half', C)');
}
