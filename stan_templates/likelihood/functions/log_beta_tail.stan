// The log of the regularised incomplete beta function below x, for x not far above the mean, by
// DiDonato and Morris's continued fraction. It runs until every row has converged.
vector log_beta_fraction(vector a, vector b, vector log_x, vector log1m_x) {
  vector[rows(a)] x = exp(log_x);
  vector[rows(a)] slack = a .* exp(log1m_x) - b .* x + 1;
  vector[rows(a)] ratio = (a + 1) ./ (a .* slack);
  vector[rows(a)] leading = a .* log_x + b .* log1m_x - lbeta(a, b) + log(ratio);
  vector[rows(a)] term = rep_vector(1, rows(a));
  vector[rows(a)] fraction = term;
  vector[rows(a)] part;
  vector[rows(a)] carried;
  real k = 0;
  while (dot_self(term) > 1e-24 && k < 2000) {
    k += 1;
    carried = x ./ (a + (2 * k - 1));
    part = k * (b - k) .* carried;
    carried = part .* (a + (k - 1)) .* (a + b + (k - 1)) .* carried .* ratio;
    ratio = inv(k + part + (a + k) .* (slack + k * (2 - x)) ./ (a + (2 * k + 1)) + carried);
    term = -term .* carried .* ratio;
    fraction += term;
  }
  return leading + log(fraction) + (k < 2000 ? 0 : not_a_number());
}

// The log probability that a beta(a, b) variable is below x, given log(x) and log(1 - x). Stan's own
// distribution functions underflow in the tails.
vector log_beta_tail(vector a, vector b, vector log_x, vector log1m_x) {
  vector[rows(a)] is_high = is_positive(log_x - log1m_x - log((a + 1) ./ (b + 1)));
  vector[rows(a)] is_low = 1 - is_high;
  vector[rows(a)] first = is_low .* a + is_high .* b;
  vector[rows(a)] second = is_low .* b + is_high .* a;
  vector[rows(a)] log_near = is_low .* log_x + is_high .* log1m_x;
  vector[rows(a)] log_far = is_low .* log1m_x + is_high .* log_x;
  vector[rows(a)] smaller_tail = log_beta_fraction(first, second, log_near, log_far);
  return log_tail_or_rest(smaller_tail, is_high);
}
