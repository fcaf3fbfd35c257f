// An ordered predictor's value in each row: from 0 to the number of steps, spaced by the simplex.
vector monotonic(vector steps, data array[] int category) {
  return (rows(steps) * cumulative_sum(append_row(0, steps)))[category];
}
