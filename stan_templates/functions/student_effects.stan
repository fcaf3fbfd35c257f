// Each row is multivariate Student t with the identity as its scale.
real student_effects_lpdf(matrix u, real df) {
  int M = cols(u);
  return rows(u) * (lgamma((df + M) / 2) - lgamma(df / 2) - M * log(df * pi()) / 2)
         - (df + M) / 2 * sum(log1p(square(u) * rep_vector(1, M) / df));
}
