// a + b z + c log Phi(z), which draws in the long left tail of a log SD that may be near zero.
vector warped_lp(vector z, data array[] vector warp) {
  vector[rows(z)] below = Phi(z);
  target += sum(log(warp[2] + warp[3] .* exp(-0.5 * square(z)) ./ (sqrt(2 * pi()) * below)));
  return warp[1] + warp[2] .* z + warp[3] .* log(below);
}
