// Map each real number into its bounds. Equal bounds hold a constant, whose number is a standard normal stand-in.
vector bounded_lp(vector x, data vector least, data vector most) {
  vector[rows(x)] value;
  for (i in 1:rows(x)) {
    if (least[i] == most[i]) {
      value[i] = least[i];
      target += std_normal_lpdf(x[i]);
    } else if (is_inf(least[i]) && is_inf(most[i])) {
      value[i] = x[i];
    } else if (is_inf(least[i]) || is_inf(most[i])) {
      value[i] = is_inf(most[i]) ? least[i] + exp(x[i]) : most[i] - exp(x[i]);
      target += x[i];
    } else {
      value[i] = least[i] + (most[i] - least[i]) * inv_logit(x[i]);
      target += log(most[i] - least[i]) + log_inv_logit(x[i]) + log1m_inv_logit(x[i]);
    }
  }
  return value;
}
