// The log probability below z <= 0 for a slant >= 0: the light tail. Owen's formula cancels far out,
// where Gauss-Laguerre quadrature takes over. Owen's formula gets a harmless z in those rows.
vector log_skew_normal_light(vector z, vector slant) {
  vector[10] nodes = [
    0.13779347054049, 0.72945454950317, 1.8083429017403, 3.4014336978549, 5.5524961400638,
    8.3301527467645, 11.8437858379, 16.279257831378, 21.996585811981, 29.920697012274
  ]';
  vector[10] masses = [
    0.30844111576502, 0.40111992915528, 0.21806828761181, 0.062087456098678, 0.0095015169751811,
    0.00075300838858754, 2.8259233495996e-05, 4.2493139849627e-07, 1.8395648239796e-09, 9.9118272196091e-13
  ]';
  vector[rows(z)] rate = 1 + square(slant);
  vector[rows(z)] is_far = is_positive(rate .* square(z) - 16);
  vector[rows(z)] near = (1 - is_far) .* z;
  vector[rows(z)] integral = rep_vector(0, rows(z));
  for (k in 1:10) {
    vector[rows(z)] t = sqrt(square(z) + 2 * nodes[k] ./ rate);
    vector[rows(z)] slanted = -slant .* t;
    vector[rows(z)] overshoot = normal_overshoot(slanted);
    vector[rows(z)] held = slanted + overshoot;
    integral += masses[k] * exp(log_Phi_held(held, overshoot) + 0.5 * square(held)) ./ t;
  }
  return is_far .* (log(sqrt(2 / pi()) * integral ./ rate) - 0.5 * rate .* square(z))
      + (1 - is_far) .* log(0.5 * erfc(-near / sqrt2()) - 2 * owens_t(near, slant));
}

// The log probability that a skew-normal variable with location 0 and scale 1 is below z. The tail
// beyond z is either the light one, or what that leaves of twice the normal tail.
vector log_skew_normal_tail(vector z, vector slant) {
  vector[rows(z)] is_high = is_positive(z);
  vector[rows(z)] side = 1 - 2 * is_high;
  vector[rows(z)] is_heavy = is_positive(-side .* slant);
  vector[rows(z)] folded = log2() + log_Phi(side .* z);
  vector[rows(z)] light = log_skew_normal_light(side .* z, (1 - 2 * is_heavy) .* side .* slant);
  return log_tail_or_rest(folded + log_tail_or_rest(light - folded, is_heavy), is_high);
}
