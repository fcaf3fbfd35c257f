// log(beta * density) = log(Phi(z - ratio)) + ratio^2 / 2 - ratio * z, where ratio = sigma / beta,
// arranged so that nothing cancels as either scale goes to zero.
vector exgaussian_log_kernel(vector z, vector ratio) {
  vector[rows(z)] overshoot = normal_overshoot(z - ratio);
  vector[rows(z)] moved = overshoot - ratio;
  return log_Phi_held(z + moved, overshoot) + moved .* (z + 0.5 * moved);
}
