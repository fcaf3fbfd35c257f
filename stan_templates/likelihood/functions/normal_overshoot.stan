// How far z lies below -35, where Phi(z) nears underflow; exactly zero above that.
vector normal_overshoot(vector z) {
  vector[rows(z)] margin = z + 35;
  return 0.5 * (abs(margin) - margin);
}

// log(Phi(z)) + (z^2 - held^2) / 2, where held = z + overshoot. Mills's ratio carries it beyond -35.
vector log_Phi_held(vector held, vector overshoot) {
  vector[rows(held)] t = overshoot + 35;
  real hazard_at_35 = 35 + 1 / (35 + 2.0 / 35);
  return log(erfc(held * (-inv_sqrt(2))) ./ (t + inv(t + 2 ./ t)) * (0.5 * hazard_at_35));
}
