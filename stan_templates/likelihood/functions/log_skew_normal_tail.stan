// The log probability below z <= 0 for alpha >= 0: the light tail. Owen's formula cancels far out,
// where Gauss-Laguerre quadrature takes over.
real log_skew_normal_light(real z, real alpha_value) {
  vector[10] nodes = [
    0.13779347054049, 0.72945454950317, 1.8083429017403, 3.4014336978549, 5.5524961400638,
    8.3301527467645, 11.8437858379, 16.279257831378, 21.996585811981, 29.920697012274
  ]';
  vector[10] masses = [
    0.30844111576502, 0.40111992915528, 0.21806828761181, 0.062087456098678, 0.0095015169751811,
    0.00075300838858754, 2.8259233495996e-05, 4.2493139849627e-07, 1.8395648239796e-09, 9.9118272196091e-13
  ]';
  real rate = 1 + square(alpha_value);
  real result;
  if (rate * square(z) < 16) {
    result = log(0.5 * erfc(-z / sqrt2()) - 2 * owens_t(z, alpha_value));
  } else {
    real integral = 0;
    for (k in 1:10) {
      real t = sqrt(square(z) + 2 * nodes[k] / rate);
      real u = alpha_value * t;
      real mills_ratio = u < 25
          ? sqrt(pi() / 2) * erfc(u / sqrt2()) * exp(0.5 * square(u))
          : 1 / (u + 1 / (u + 2 / (u + 3 / u)));
      integral += masses[k] * mills_ratio / t;
    }
    result = log(integral / (pi() * rate)) - 0.5 * rate * square(z);
  }
  return result;
}

// The log probability that a skew-normal variable with location 0 and scale 1 is below z.
vector log_skew_normal_tail(vector z, vector alphas) {
  vector[rows(z)] folded = log2() + log_Phi(-abs(z));
  vector[rows(z)] result;
  for (n in 1:rows(z)) {
    real side = z[n] > 0 ? -1.0 : 1.0;
    real outer;
    if (side * alphas[n] >= 0) {
      outer = log_skew_normal_light(side * z[n], side * alphas[n]);
    } else {
      outer = log_diff_exp(folded[n], log_skew_normal_light(side * z[n], -side * alphas[n]));
    }
    result[n] = side > 0 ? outer : log1m_exp(outer);
  }
  return result;
}
