// The log probability that a standard Student-t variable is below z.
vector log_student_tail(vector z, vector freedom) {
  vector[rows(z)] is_high = is_positive(z);
  vector[rows(z)] odds = square((2 * is_high - 1) .* z + 1e-15) ./ freedom;
  vector[rows(z)] both_tails = log_beta_tail(
    freedom / 2, rep_vector(0.5, rows(z)), -log1p(odds), -log1p(inv(odds))
  );
  return log_tail_or_rest(both_tails - log2(), is_high);
}
