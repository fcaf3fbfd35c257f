// The log of the regularised incomplete gamma function: above x if is_upper, else below it.
// The smaller tail is found on the log scale, by its series or its continued fraction.
real log_gamma_tail_at(real a, real x, int is_upper) {
  real result = a * log(x) - x - lgamma(a);
  real k = 0;
  if (x < a + 1) {
    real term = 1 / a;
    real series = term;
    while (term > 1e-14 * series && k < 10000) {
      k += 1;
      term *= x / (a + k);
      series += term;
    }
    result += log(series);
    if (is_upper) result = log1m_exp(result);
  } else {
    real ratio = 1 / (x - a + 1);
    real term = ratio;
    real fraction = term;
    while (abs(term) > 1e-14 * fraction && k < 10000) {
      real carried;
      k += 1;
      carried = k * (a - k) * ratio;
      ratio = 1 / (x - a + 2 * k + 1 + carried);
      term *= -carried * ratio;
      fraction += term;
    }
    result += log(fraction);
    if (!is_upper) result = log1m_exp(result);
  }
  return k < 10000 ? result : not_a_number();
}

vector log_gamma_tail(vector a, vector x, int is_upper) {
  vector[rows(x)] result;
  for (n in 1:rows(x)) result[n] = log_gamma_tail_at(a[n], x[n], is_upper);
  return result;
}
