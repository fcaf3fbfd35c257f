// The log probability of more than x successes if is_upper, else of at most x, summed term by term.
vector log_beta_binomial_tail(array[] int x, array[] int n, vector a, vector b, int is_upper) {
  vector[size(x)] result;
  for (i in 1:size(x)) {
    int first = is_upper ? x[i] + 1 : 0;
    int terms = is_upper ? n[i] - x[i] : x[i] + 1;
    vector[terms] k = cumulative_sum(rep_vector(1, terms)) + (first - 1);
    result[i] = log_sum_exp(
      log_multichoose(rep_vector(a[i], terms), k) + log_multichoose(rep_vector(b[i], terms), n[i] - k)
    );
  }
  return result - log_multichoose(a + b, to_vector(n));
}
