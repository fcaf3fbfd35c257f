// An inverse-Wishart prior on a covariance, as a density of its SDs and its correlations' Cholesky factor.
real inv_wishart_factor_lpdf(matrix L, vector sds, data real df, data matrix scale) {
  int M = rows(L);
  return inv_wishart_lpdf(tcrossprod(diag_pre_multiply(sds, L)) | df, scale)
         + M * (log2() + sum(log(sds))) + dot_product(M - linspaced_vector(M, 1, M), log(diagonal(L)));
}
