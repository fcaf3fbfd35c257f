// Equation 18: the effects of an integrated block that lie z posterior SDs from their mean. Then, at z = 0,
// what integrating them out adds to the log-likelihood without them. The rows are sorted by level.
vector integrated(matrix z, vector residual, matrix Lambda, real sigma, data array[] vector Z, data array[] int starts,
                  data matrix H, data matrix basis) {
  int J = rows(z), M = cols(z);
  vector[J * M] score;
  for (k in 1:M) {  // Z' times the residuals, for each level
    vector[J + 1] running = cumulative_sum(append_row(0, Z[k] .* residual))[starts];
    score[((k - 1) * J + 1):(k * J)] = tail(running, J) - head(running, J);
  }
  vector[J * M + 1] step = whitened(z, Lambda, rep_vector(inv(sigma), M), score, H, basis, rep_array(0, M));
  vector[J * M] effects = to_vector(matrix_product(values_of(step, J, M), Lambda'));
  return append_row(effects, 0.5 * dot_product(score, effects) / square(sigma) + last(step));
}
