// A linear predictor, plus a block's effects r. Columns of Z with few values are tabulated by level and pattern,
// and looked up; the others are multiplied row by row.
vector plus_effects(vector before, matrix r, data matrix pattern, data array[] int cell, data array[] vector Z,
                    data array[] int column, data array[] int level) {
  vector[rows(before)] eta = before;
  if (cols(pattern) > 0) eta += to_vector(r * pattern)[cell];
  return plus_slopes(eta, r, Z, column, level);
}

// A linear predictor that is a block's effects r alone, once their means are added to them.
vector effects_about(vector means, matrix r, data matrix pattern, data array[] int cell, data array[] vector Z,
                     data array[] int column, data array[] int level) {
  matrix[rows(r), cols(r)] total = r + rep_matrix(means', rows(r));
  return plus_slopes(to_vector(total * pattern)[cell], total, Z, column, level);
}

// A linear predictor, plus the effects on the columns of Z that are not tabulated.
vector plus_slopes(vector before, matrix r, data array[] vector Z, data array[] int column, data array[] int level) {
  vector[rows(before)] eta = before;
  for (k in 1:size(column)) eta += Z[k] .* col(r, column[k])[level];
  return eta;
}

// A linear predictor, repeated over more rows
vector repeated(vector eta, data array[] int row) {
  if (size(row) == rows(eta)) return eta;
  return eta[row];
}

// Each row is multivariate Student t with the identity as its scale.
real student_effects_lpdf(matrix u, real df) {
  int M = cols(u);
  return rows(u) * (lgamma((df + M) / 2) - lgamma(df / 2) - M * log(df * pi()) / 2)
         - (df + M) / 2 * sum(log1p(square(u) * rep_vector(1, M) / df));
}

// Lognormal values with mean 0 and variance 1, from standard normal ones.
matrix lognormal_effects(matrix z, real sdlog) {
  return expm1(sdlog * z - square(sdlog) / 2) / sqrt(expm1(square(sdlog)));
}

// An inverse-Wishart prior on a covariance, as a density of its SDs and its correlations' Cholesky factor.
real inv_wishart_factor_lpdf(matrix L, vector sds, data real df, data matrix scale) {
  int M = rows(L);
  return inv_wishart_lpdf(tcrossprod(diag_pre_multiply(sds, L)) | df, scale)
         + M * (log2() + sum(log(sds))) + dot_product(M - linspaced_vector(M, 1, M), log(diagonal(L)));
}
