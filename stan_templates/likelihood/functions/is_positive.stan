// 1 where x is above zero, else 0: a choice between formulas that needs no loop over the rows.
vector is_positive(vector x) {
  return ceil(inv_logit(x) - 0.5);
}
