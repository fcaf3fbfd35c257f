// log(Phi(end) - Phi(start)), reflected into the lower tail, where Phi keeps its digits.
vector log_Phi_between(vector start, vector end) {
  vector[rows(start)] middle = -0.5 * abs(start + end);
  vector[rows(start)] half_width = 0.5 * (end - start);
  vector[rows(start)] near = log_Phi(middle + half_width);
  return near + log1m(exp(log_Phi(middle - half_width) - near));
}
