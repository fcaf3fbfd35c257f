// The log of the regularised incomplete beta function below x, for x not far above the mean, by
// DiDonato and Morris's continued fraction.
real log_beta_fraction(real a, real b, real log_x, real log1m_x) {
  real x = exp(log_x);
  real slack = a * exp(log1m_x) - b * x + 1;
  real ratio = (a + 1) / (a * slack);
  real term = ratio;
  real fraction = term;
  real k = 0;
  while (abs(term) > 1e-14 * fraction && k < 10000) {
    real part;
    real carried;
    k += 1;
    part = k * (b - k) * x / (a + (2 * k - 1));
    carried = part * (a + (k - 1)) * (a + b + (k - 1)) * x / (a + (2 * k - 1)) * ratio;
    ratio = 1 / (k + part + (a + k) * (slack + k * (2 - x)) / (a + 2 * k + 1) + carried);
    term *= -carried * ratio;
    fraction += term;
  }
  return k < 10000 ? a * log_x + b * log1m_x - lbeta(a, b) + log(fraction) : not_a_number();
}

// The log probability that a beta(a, b) variable is below x, given log(x) and log(1 - x).
vector log_beta_tail(vector a, vector b, vector log_x, vector log1m_x) {
  vector[rows(a)] result;
  for (n in 1:rows(a)) {
    if (log_x[n] - log1m_x[n] < log((a[n] + 1) / (b[n] + 1))) {
      result[n] = log_beta_fraction(a[n], b[n], log_x[n], log1m_x[n]);
    } else {
      result[n] = log1m_exp(log_beta_fraction(b[n], a[n], log1m_x[n], log_x[n]));
    }
  }
  return result;
}
