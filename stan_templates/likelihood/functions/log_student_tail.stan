// The log probability that a standard Student-t variable is below z. (1 + z / sqrt(nu + z^2)) / 2 is
// a symmetric beta variable, whose log odds are smooth through z = 0.
vector log_student_tail(vector z, vector nu) {
  vector[rows(z)] log_odds = 2 * asinh(z ./ sqrt(nu));
  return log_beta_tail(nu / 2, nu / 2, log_inv_logit(log_odds), log1m_inv_logit(log_odds));
}
