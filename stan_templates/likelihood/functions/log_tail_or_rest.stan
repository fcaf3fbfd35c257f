// A log probability where is_rest is 0, and the log of its complement where it is 1.
vector log_tail_or_rest(vector log_tail, vector is_rest) {
  return (1 - is_rest) .* log_tail + is_rest .* log1m_exp(log_tail);
}
