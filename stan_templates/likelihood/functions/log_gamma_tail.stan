// The log probability that a gamma(a, 1) variable is above x if is_upper, else below it. Divided by a
// huge b, such a variable is beta(a, b) to within rounding.
vector log_gamma_tail(vector a, vector x, int is_upper) {
  vector[rows(a)] b = rep_vector(1e30, rows(a));
  vector[rows(a)] log1m_share = -log1p(x / 1e30);
  vector[rows(a)] log_share = log(x) - log(1e30) + log1m_share;
  if (is_upper) return log_beta_tail(b, a, log1m_share, log_share);
  return log_beta_tail(a, b, log_share, log1m_share);
}
