// The coefficients are as uncertain as the levels that measure them, so their scale follows those levels' SDs.
vector stretched_lp(vector z, vector sds, data vector base, data matrix weight) {
  vector[rows(sds)] variances = square(sds);
  vector[rows(z)] stretch = base + weight * variances;
  stretch = sqrt(stretch);
  target += sum(log(stretch));
  return z .* stretch;
}
