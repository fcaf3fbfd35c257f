// The log probability of an interval, from the log probabilities below and above each of its ends.
// F(end) - F(start) = F(end) S(start) - F(start) S(end), which keeps its digits in both tails.
vector log_between(vector below_start, vector above_start, vector below_end, vector above_end) {
  return log_diff_exp(below_end + above_start, below_start + above_end);
}
