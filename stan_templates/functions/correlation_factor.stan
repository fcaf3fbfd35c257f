// The Cholesky factor of a correlation matrix, from the probits of its partial correlations.
// Column i is correlated with those from first[i] on.
matrix correlation_factor_lp(vector x, data array[] int first) {
  int M = size(first);
  matrix[M, M] L = identity_matrix(M);
  if (rows(x) > 0) {
    vector[rows(x)] above = erfc(x / sqrt2());
    vector[rows(x)] partial = 1 - above;
    vector[rows(x)] rest = sqrt(above .* erfc(-x / sqrt2()));
    int at = 0;
    target += rows(x) * log2() + std_normal_lpdf(x);
    for (i in 2:M) {
      real remaining = 1;
      real slope = 1;
      for (j in first[i]:(i - 1)) {
        at += 1;
        L[i, j] = partial[at] * remaining;
        slope *= remaining;
        remaining *= rest[at];
      }
      L[i, i] = remaining;
      target += log(slope);
    }
  }
  return L;
}
