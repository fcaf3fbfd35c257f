// log(inv_logit(x)), by way of |x| so that nothing underflows.
vector log_logistic(vector x) {
  vector[rows(x)] magnitude = abs(x);
  return 0.5 * (x - magnitude) + log(inv_logit(magnitude));
}
