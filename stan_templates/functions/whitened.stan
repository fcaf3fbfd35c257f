// Standardised effects u, from z that is nearly standard normal in the posterior. With C C' = I + F' H F,
// a level's u is C^-T (z + C^-1 pull). H comes as a root that all levels share, or as a row for each level.
// Column k leaves out the first swept[k] directions of the basis.
matrix whitened_lp(matrix z, matrix F, matrix pull, data matrix H, data matrix basis, data array[] int swept) {
  int J = rows(z);
  int M = cols(z);
  matrix[J, M] u = z;
  if (rows(H) == M) {
    matrix[M, M] C = cholesky_decompose(add_diag(crossprod(H * F), 1));
    matrix[M, M] inverse_C = mdivide_left_tri_low(C, identity_matrix(M));
    u = (z + pull * inverse_C') * inverse_C;
    target += dot_product(to_vector(swept) - J, log(diagonal(C)));
  } else {
    matrix[J, M * M] HF = to_matrix(H * F, J, M * M);
    array[M, M] vector[J] C;
    array[M] vector[J] forward;
    for (b in 1:M) {
      matrix[J, M] FHF = block(HF, 1, (b - 1) * M + 1, J, M) * F;
      vector[J] rest = col(pull, b);
      for (a in b:M) {
        vector[J] entry = col(FHF, a);
        for (c in 1:(b - 1)) entry -= C[a, c] .* C[b, c];
        C[a, b] = a == b ? sqrt(1 + entry) : entry ./ C[b, b];
      }
      for (c in 1:(b - 1)) rest -= C[b, c] .* forward[c];
      forward[b] = rest ./ C[b, b];
    }
    for (back in 1:M) {
      int b = M + 1 - back;
      vector[J] rest = col(z, b) + forward[b];
      for (a in (b + 1):M) rest -= C[a, b] .* col(u, a);
      u[ : , b] = rest ./ C[b, b];
      target += -sum(log(C[b, b]));
      if (swept[b] == 1) {
        target += log(dot_product(square(col(basis, 1)), C[b, b]));
      } else if (swept[b] > 1) {
        matrix[J, swept[b]] weighted = block(basis, 1, 1, J, swept[b]) .* rep_matrix(sqrt(C[b, b]), swept[b]);
        target += 2 * sum(log(diagonal(cholesky_decompose(crossprod(weighted)))));
      }
    }
  }
  return u;
}
