// Whiten the swept values under the coefficients' priors, which see the distance less B times them.
vector heeding_lp(vector z, matrix B, vector distance) {
  matrix[rows(z), rows(z)] D = cholesky_decompose(add_diag(crossprod(B), 1));
  matrix[rows(z), rows(z)] inverse_D = mdivide_left_tri_low(D, identity_matrix(rows(z)));
  target += -sum(log(diagonal(D)));
  return inverse_D' * (z + inverse_D * (B' * distance));
}
