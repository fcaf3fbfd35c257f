// (1 + x_1) ... (1 + x_8) - 1 for each bundle, which keeps its digits for tiny x. See `products`.
vector compounded(vector x, data array[] int members, data int length) {
  int n = (size(members) - length) %/% 7;
  if (n == 0) return x;
  vector[4 * n] pairs = compounded_pairs(x[members[1:(4 * n)]], x[members[(4 * n + 1):(8 * n)]]);
  vector[2 * n] fours = compounded_pairs(head(pairs, 2 * n), tail(pairs, 2 * n));
  vector[n] eights = compounded_pairs(head(fours, n), tail(fours, n));
  if (length == n) return eights;
  return append_row(eights, x[members[(8 * n + 1):size(members)]]);
}

// (1 + a) (1 + b) - 1
vector compounded_pairs(vector a, vector b) {
  return a + b + a .* b;
}

// log(beta * density) = log(Phi(z - ratio)) + ratio^2 / 2 - ratio * z, where ratio = sigma / beta,
// arranged so that nothing cancels as either scale goes to zero.
vector exgaussian_log_kernel(vector z, vector ratio) {
  vector[rows(z)] overshoot = normal_overshoot(z - ratio);
  vector[rows(z)] moved = overshoot - ratio;
  return log_Phi_held(z + moved, overshoot) + moved .* (z + 0.5 * moved);
}

// 1 where x is above zero, else 0: a choice between formulas that needs no loop over the rows.
vector is_positive(vector x) {
  return ceil(inv_logit(x) - 0.5);
}

// The log of the standard normal distribution function, however far into the tail.
vector log_Phi(vector z) {
  vector[rows(z)] overshoot = normal_overshoot(z);
  return log_Phi_held(z + overshoot, overshoot) - overshoot .* (35 + 0.5 * overshoot);
}

// log(Phi(end) - Phi(start)), reflected into the lower tail, where Phi keeps its digits.
vector log_Phi_between(vector start, vector end) {
  vector[rows(start)] middle = -0.5 * abs(start + end);
  vector[rows(start)] half_width = 0.5 * (end - start);
  vector[rows(start)] near = log_Phi(middle + half_width);
  return near + log1m(exp(log_Phi(middle - half_width) - near));
}

// The log probability of more than x successes if is_upper, else of at most x, summed term by term.
vector log_beta_binomial_tail(array[] int x, array[] int n, vector a, vector b, int is_upper) {
  vector[size(x)] result;
  for (i in 1:size(x)) {
    int first = is_upper ? x[i] + 1 : 0;
    int terms = is_upper ? n[i] - x[i] : x[i] + 1;
    vector[terms] k = cumulative_sum(rep_vector(1, terms)) + (first - 1);
    result[i] = log_sum_exp(
      log_multichoose(rep_vector(a[i], terms), k) + log_multichoose(rep_vector(b[i], terms), n[i] - k)
    );
  }
  return result - log_multichoose(a + b, to_vector(n));
}

// The log of the regularised incomplete beta function below x, for x not far above the mean, by
// DiDonato and Morris's continued fraction. It runs until every row has converged.
vector log_beta_fraction(vector a, vector b, vector log_x, vector log1m_x) {
  vector[rows(a)] x = exp(log_x);
  vector[rows(a)] slack = a .* exp(log1m_x) - b .* x + 1;
  vector[rows(a)] ratio = (a + 1) ./ (a .* slack);
  vector[rows(a)] leading = a .* log_x + b .* log1m_x - lbeta(a, b) + log(ratio);
  vector[rows(a)] term = rep_vector(1, rows(a));
  vector[rows(a)] fraction = term;
  vector[rows(a)] part;
  vector[rows(a)] carried;
  real k = 0;
  while (dot_self(term) > 1e-24 && k < 2000) {
    k += 1;
    carried = x ./ (a + (2 * k - 1));
    part = k * (b - k) .* carried;
    carried = part .* (a + (k - 1)) .* (a + b + (k - 1)) .* carried .* ratio;
    ratio = inv(k + part + (a + k) .* (slack + k * (2 - x)) ./ (a + (2 * k + 1)) + carried);
    term = -term .* carried .* ratio;
    fraction += term;
  }
  return leading + log(fraction) + (k < 2000 ? 0 : not_a_number());
}

// The log odds that a beta(a, b) variable is below x: both tails for the cost of one.
vector log_beta_odds(vector a, vector b, vector log_x, vector log1m_x) {
  vector[rows(a)] is_high = is_positive(log_x - log1m_x - log((a + 1) ./ (b + 1)));
  vector[rows(a)] smaller_tail = log_beta_smaller_tail(a, b, log_x, log1m_x, is_high);
  return (1 - 2 * is_high) .* (smaller_tail - log1m_exp(smaller_tail));
}

// The log probability that a beta(a, b) variable is above x where is_high is 1, and below it elsewhere.
vector log_beta_smaller_tail(vector a, vector b, vector log_x, vector log1m_x, vector is_high) {
  vector[rows(a)] is_low = 1 - is_high;
  vector[rows(a)] first = is_low .* a + is_high .* b;
  vector[rows(a)] second = is_low .* b + is_high .* a;
  vector[rows(a)] log_near = is_low .* log_x + is_high .* log1m_x;
  vector[rows(a)] log_far = is_low .* log1m_x + is_high .* log_x;
  return log_beta_fraction(first, second, log_near, log_far);
}

// The log probability that a beta(a, b) variable is below x, given log(x) and log(1 - x). Stan's own
// distribution functions underflow in the tails.
vector log_beta_tail(vector a, vector b, vector log_x, vector log1m_x) {
  vector[rows(a)] is_high = is_positive(log_x - log1m_x - log((a + 1) ./ (b + 1)));
  return log_tail_or_rest(log_beta_smaller_tail(a, b, log_x, log1m_x, is_high), is_high);
}

// The log probability of an interval, from the log probabilities below and above each of its ends.
// F(end) - F(start) = F(end) S(start) - F(start) S(end), which keeps its digits in both tails.
vector log_between(vector below_start, vector above_start, vector below_end, vector above_end) {
  return log_diff_exp(below_end + above_start, below_start + above_end);
}

// The log odds that a gamma(a, 1) variable is below x, by the same limit as its tails.
vector log_gamma_odds(vector a, vector x) {
  vector[rows(a)] log1m_share = -log1p(x / 1e30);
  return log_beta_odds(a, rep_vector(1e30, rows(a)), log(x) - log(1e30) + log1m_share, log1m_share);
}

// The log probability that a gamma(a, 1) variable is above x if is_upper, else below it. Divided by a
// huge b, such a variable is beta(a, b) to within rounding.
vector log_gamma_tail(vector a, vector x, int is_upper) {
  vector[rows(a)] b = rep_vector(1e30, rows(a));
  vector[rows(a)] log1m_share = -log1p(x / 1e30);
  vector[rows(a)] log_share = log(x) - log(1e30) + log1m_share;
  if (is_upper) return log_beta_tail(b, a, log1m_share, log_share);
  return log_beta_tail(a, b, log_share, log1m_share);
}

// log(inv_logit(x)), by way of |x| so that nothing underflows.
vector log_logistic(vector x) {
  vector[rows(x)] magnitude = abs(x);
  return 0.5 * (x - magnitude) + log(inv_logit(magnitude));
}

// log(Gamma(x + k) / (Gamma(x) k!)). Unlike a difference of lgamma, it keeps its digits for huge x.
vector log_multichoose(vector x, vector k) {
  return -lbeta(x, k + 1) - log(x + k);
}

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

// The log probability that a standard Student-t variable is below z.
vector log_student_tail(vector z, vector freedom) {
  vector[rows(z)] is_high = is_positive(z);
  vector[rows(z)] odds = square((2 * is_high - 1) .* z + 1e-15) ./ freedom;
  vector[rows(z)] both_tails = log_beta_tail(
    freedom / 2, rep_vector(0.5, rows(z)), -log1p(odds), -log1p(inv(odds))
  );
  return log_tail_or_rest(both_tails - log2(), is_high);
}

// A log probability where is_rest is 0, and the log of its complement where it is 1.
vector log_tail_or_rest(vector log_tail, vector is_rest) {
  return (1 - is_rest) .* log_tail + is_rest .* log1m_exp(log_tail);
}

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

// The product of each bundle of eight elements, then the elements that are in none: `length` values in all.
// Their logarithms have the same sum as those of x, and cost an eighth as much.
vector products(vector x, data array[] int members, data int length) {
  int n = (size(members) - length) %/% 7;
  if (n == 0) return x;
  vector[4 * n] pairs = x[members[1:(4 * n)]] .* x[members[(4 * n + 1):(8 * n)]];
  vector[2 * n] fours = head(pairs, 2 * n) .* tail(pairs, 2 * n);
  vector[n] eights = head(fours, n) .* tail(fours, n);
  if (length == n) return eights;
  return append_row(eights, x[members[(8 * n + 1):size(members)]]);
}
