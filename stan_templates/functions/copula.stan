// The standard normal value with these log odds of lying below it, however far into either tail.
vector normal_score(vector log_odds) {
  vector[rows(log_odds)] side = 1 - 2 * is_positive(log_odds);
  vector[rows(log_odds)] log_tail = log_logistic(side .* log_odds);
  // Below -35, log(Phi(z)) falls by half the rise in z^2 + log(z^2) + 2 / z^2. This solves for the rise in z^2.
  vector[rows(log_odds)] held = fmax(log_tail, -616.9751012619225);
  vector[rows(log_odds)] fall = 2 * (held - log_tail);
  vector[rows(log_odds)] rise = fall - log(1 + fall / 1225);
  rise = fall - log(1 + rise / 1225) + 2 * (inv(1225.0) - inv(1225 + rise));
  return side .* (inv_Phi(exp(held)) + (35 - sqrt(1225 + rise)));
}

// The log probability of a rectangle under two standard normal variables with correlation rho.
// Plackett's formula is quick, but its error is absolute. Where that could exceed 1e-7 of the result, the
// rectangle is integrated in slices.
vector log_normal_rectangle(vector start_x, vector end_x, vector start_y, vector end_y, real rho) {
  // The Gauss-Legendre rule on (0, 1).
  vector[20] nodes = [
    0.0034357004074525577, 0.018014036361043151, 0.043882785874337027, 0.080441514088890553,
    0.1268340467699246, 0.18197315963674254, 0.24456649902458649, 0.31314695564229023,
    0.38610707442917747, 0.46173673943325133, 0.53826326056674867, 0.61389292557082253,
    0.68685304435770977, 0.75543350097541351, 0.81802684036325746, 0.8731659532300754,
    0.91955848591110945, 0.95611721412566297, 0.98198596363895685, 0.99656429959254744
  ]';
  vector[20] masses = [
    0.0088070035695763434, 0.02030071490019374, 0.031336024167054666, 0.041638370788352135,
    0.050965059908620131, 0.059097265980759206, 0.065844319224588221, 0.071048054659190882,
    0.074586493236301801, 0.076376693565362794, 0.076376693565362794, 0.074586493236301801,
    0.071048054659190882, 0.065844319224588221, 0.059097265980759206, 0.050965059908620131,
    0.041638370788352135, 0.031336024167054666, 0.02030071490019374, 0.0088070035695763434
  ]';
  vector[20] path = atanh(rho) * nodes;
  vector[20] weights = atanh(rho) / (2 * pi()) * masses ./ cosh(path);
  vector[rows(start_x)] quick = 0.25 * (erfc(start_x / sqrt2()) - erfc(end_x / sqrt2()))
      .* (erfc(start_y / sqrt2()) - erfc(end_y / sqrt2()))
      + plackett_corner(end_x, end_y, path, weights) + plackett_corner(start_x, start_y, path, weights)
      - plackett_corner(start_x, end_y, path, weights) - plackett_corner(end_x, start_y, path, weights);
  vector[rows(start_x)] result = log(fmax(quick, 1e-8));
  vector[rows(start_x)] shortfall = 1e-8 + 2e-11 / (1 - abs(rho)) ^ 3 - quick;
  real side = 2 * ceil(0.5 * rho) - 1;
  real worst = max(shortfall);
  // This runs once or never. Unlike an if, a while stays vectorised in the embedded engine.
  while (worst > 0) {
    worst = 0;
    for (i in 1:rows(start_x)) {
      if (shortfall[i] > 0) {
        result[i] = log_rectangle_by_slices(
          start_x[i], end_x[i], fmin(side * start_y[i], side * end_y[i]),
          fmax(side * start_y[i], side * end_y[i]), side * rho, nodes, masses
        );
      }
    }
  }
  return result;
}

// What the correlation adds to a corner's probability: the density there, integrated over atanh(rho).
vector plackett_corner(vector x, vector y, vector path, vector weights) {
  row_vector[20] precisions = square(cosh(path))';
  return exp(
    append_col(x .* y, square(x) + square(y)) * append_row(tanh(path)' .* precisions, -0.5 * precisions)
  ) * weights;
}

// For rho >= 0, x = a u + b v and y = a u - b v with independent u and v. At each v the rectangle is an
// interval of u, so the integral over v is smooth between the corners, and nothing in it cancels. It covers
// the points whose squared distance from the origin is within 42 of the least.
real log_rectangle_by_slices(
  real start_x, real end_x, real start_y, real end_y, real rho, vector nodes, vector masses
) {
  real a = sqrt((1 + rho) / 2);
  real b = sqrt((1 - rho) / 2);
  real nearest_x = fmin(fmax(rho * fmin(fmax(start_y, 0), end_y), start_x), end_x);
  real least = square(nearest_x)
      + square(fmin(fmax(rho * nearest_x, start_y), end_y) - rho * nearest_x) / (1 - square(rho));
  real start = fmax(start_x, -end_y);
  real end = fmin(end_x, -start_y);
  real top = fmin(furthest_slice(start, end, least + 42, a, b), (end_x - start_y) / (2 * b));
  real bottom = -fmin(furthest_slice(-end, -start, least + 42, a, b), (end_y - start_x) / (2 * b));
  real first = fmin(fmax(fmin(start_x - start_y, end_x - end_y) / (2 * b), bottom), top);
  real second = fmin(fmax(fmax(start_x - start_y, end_x - end_y) / (2 * b), bottom), top);
  vector[60] v = append_row(
    bottom + (first - bottom) * nodes,
    append_row(first + (second - first) * nodes, second + (top - second) * nodes)
  );
  vector[60] widths = append_row(
    (first - bottom) * masses, append_row((second - first) * masses, (top - second) * masses)
  );
  vector[60] low = fmax(start_x - b * v, start_y + b * v);
  vector[60] high = fmin(end_x - b * v, end_y + b * v);
  vector[60] middle = abs(low + high) / (-2 * a);
  vector[60] half_width = (high - low) / (2 * a);
  vector[60] height = 0.5 * (least - square(v));
  return log(dot_product(
    widths, exp(height + log_Phi(middle + half_width)) - exp(height + log_Phi(middle - half_width))
  )) - 0.5 * (least + log(2 * pi()));
}

// The largest v within a radius at which a u + b v can exceed start, and can stay below end.
real furthest_slice(real start, real end, real squared_radius, real a, real b) {
  real above = fmax(start, b * sqrt(squared_radius));
  real below = fmin(end, b * sqrt(squared_radius));
  return fmin(
    b * above + a * sqrt(squared_radius - square(above)), b * below + a * sqrt(squared_radius - square(below))
  );
}
