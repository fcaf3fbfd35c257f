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
