// log(Gamma(x + k) / (Gamma(x) k!)). Unlike a difference of lgamma, it keeps its digits for huge x.
vector log_multichoose(vector x, vector k) {
  return -lbeta(x, k + 1) - log(x + k);
}
