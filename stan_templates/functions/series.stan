// The e with e[n] = x[n] - sum_k ma[k] e[k rows earlier]. Before a series starts, `earlier` points past the end.
vector without_moving_average(vector x, vector ma, data array[,] int earlier) {
  vector[rows(x) + 1] e = append_row(x, 0);
  for (n in 1:rows(x)) {
    for (k in 1:rows(ma)) e[n] -= ma[k] * e[earlier[k, n]];
  }
  return head(e, rows(x));
}

// The sum of x in each series
vector series_sums(vector x, data array[] int starts) {
  vector[size(starts)] running = cumulative_sum(append_row(0, x))[starts];
  return tail(running, size(starts) - 1) - head(running, size(starts) - 1);
}

// Equation 11 for latent residuals, whose prior is taken for a chain u[n] = a u[n - 1] + noise. Then
// I + Lambda' H Lambda gives way to a tridiagonal matrix, with c on the diagonal of its Cholesky factor.
// Any a leaves the posterior exact. Levels that share one H have its square root.
vector whitened_in_time(vector z, real sd, real inverse_noise_sd, vector score, data matrix H, real a,
                        data vector follows, data array[] int by_time) {
  int J = rows(z);
  vector[J] information = rep_vector(square(H[1, 1]), J);
  if (rows(H) == J) information = to_vector(H)[by_time];
  vector[J] c = square(sd * inverse_noise_sd) * information + 1 + square(a) * (follows + append_row(follows[2:], 0) - 1);
  vector[J] x = sd * square(inverse_noise_sd) * score[by_time];
  vector[J] link = a * follows;
  vector[J] u;
  for (n in 2:J) {  // Cholesky's algorithm, with c still squared
    real gain = link[n] / c[n - 1];
    c[n] -= gain * link[n];
    x[n] += gain * x[n - 1];
  }
  x = x ./ c + z ./ sqrt(c);
  for (back in 1:(J - 1)) x[J - back] += link[J - back + 1] / c[J - back] * x[J - back + 1];
  u[by_time] = x;
  return append_row(u, -0.5 * sum(log(c)));
}
