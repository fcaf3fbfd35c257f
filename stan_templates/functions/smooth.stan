// A smooth's normal coefficients, whitened given their SD, in the eigenvectors of their information.
vector smooth_lp(vector z, real sds, data vector information, data vector score) {
  vector[rows(z)] root = sqrt(1 + square(sds) * information);
  vector[rows(z)] u = (z + sds * score ./ root) ./ root;
  target += std_normal_lpdf(u) - sum(log(root));
  return sds * u;
}
