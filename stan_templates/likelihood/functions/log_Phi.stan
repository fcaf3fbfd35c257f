// The log of the standard normal distribution function, however far into the tail.
vector log_Phi(vector z) {
  vector[rows(z)] overshoot = normal_overshoot(z);
  return log_Phi_held(z + overshoot, overshoot) - overshoot .* (35 + 0.5 * overshoot);
}
