// Normal coefficients, whitened given their SD, in the eigenvectors of their information.
vector penalised_lp(vector z, real sd, data vector information, data vector score) {
  vector[rows(z)] root = sqrt(1 + square(sd) * information);
  vector[rows(z)] u = (z + sd * score ./ root) ./ root;
  target += std_normal_lpdf(u) - sum(log(root));
  return sd * u;
}
