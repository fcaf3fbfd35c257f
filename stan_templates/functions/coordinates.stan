// Equation 5: each real number, mapped into its bounds. Equal bounds hold a constant.
vector bounded(vector x, data vector least, data vector most) {
  vector[rows(x)] value;
  for (i in 1:rows(x)) {
    if (least[i] == most[i]) value[i] = least[i];
    else if (is_inf(least[i]) && is_inf(most[i])) value[i] = x[i];
    else if (is_inf(most[i])) value[i] = least[i] + exp(x[i]);
    else if (is_inf(least[i])) value[i] = most[i] - exp(x[i]);
    else value[i] = least[i] + (most[i] - least[i]) * inv_logit(x[i]);
  }
  return value;
}

// The log Jacobian of equation 5. A constant's number moves nothing, so it is made standard normal.
real log_jacobian_of_bounds(vector x, data vector least, data vector most) {
  vector[rows(x)] terms;
  for (i in 1:rows(x)) {
    if (least[i] == most[i]) terms[i] = -0.5 * (square(x[i]) + log(2 * pi()));
    else if (is_inf(least[i]) && is_inf(most[i])) terms[i] = 0;
    else if (is_inf(least[i]) || is_inf(most[i])) terms[i] = x[i];
    else terms[i] = log(most[i] - least[i]) + log_inv_logit(x[i]) + log1m_inv_logit(x[i]);
  }
  return sum(terms);
}

// Equation 19: y itself well inside the bounds, and bent away from them nearby; then the log Jacobian,
// but for a constant.
vector confined(vector y, data vector least, data vector most, data vector softness) {
  vector[rows(y)] clipped = fmin(fmax(y, least), most);  // so that a tiny distance keeps its digits
  vector[rows(y)] up = log1p(exp(-abs(y - least) ./ softness)), down = log1p(exp(-abs(y - most) ./ softness));
  return append_row(clipped + softness .* (up - down), -sum(up + down + abs(y - clipped) ./ softness));
}

// Equation 24: log(1 + x), until 1 + x nears zero; then the log Jacobian.
vector log_of_own_scale(real x) {
  real log_ratio = log(0.25 * log1p_exp(4 + 4 * x));
  return [log_ratio, log_inv_logit(4 + 4 * x) - log_ratio]';
}

// Equation 7: the Cholesky factor of correlations whose partial correlations are 2 Phi(a0 + a1 z) - 1;
// then the log Jacobian. Coefficient i is correlated with those from first[i] on.
vector correlation_factor(vector z, data array[] vector map, data array[] int first) {
  matrix[size(first), size(first)] L = identity_matrix(size(first));
  if (rows(z) == 0) return append_row(to_vector(L), 0);
  vector[rows(z)] x = (map[1] + map[2] .* z) / sqrt2();
  vector[rows(z)] above = erfc(x);
  vector[rows(z)] partial = 1 - above;
  vector[rows(z)] rest = sqrt(above .* erfc(-x));  // sqrt(1 - partial^2), with no rounding near 1
  real log_jacobian = 0.5 * rows(z) * log(2 / pi()) - dot_self(x);
  int at = 0;
  for (i in 2:size(first)) {
    real remaining = 1, slope = 1;
    for (j in first[i]:(i - 1)) {
      at += 1;
      L[i, j] = partial[at] * remaining;
      slope *= remaining;
      remaining *= rest[at];
    }
    L[i, i] = remaining;
    log_jacobian += log(slope);
  }
  return append_row(to_vector(L), log_jacobian);
}

// Equation 11: the standardised effects u = C^-T (z + C^-1 Lambda' g), where C C' = I + Lambda' H Lambda;
// then the log Jacobian. H and g are divided by the noise variance, as in equation 13.
vector whitened(matrix z, matrix Lambda, vector inverse_noise_sd, vector score, data matrix H, data matrix basis,
                data array[] int n_swept) {
  int J = rows(z), M = cols(z);
  matrix[M, M] F = diag_pre_multiply(inverse_noise_sd, Lambda);
  matrix[J, M] shift = matrix_product(to_matrix(score, J, M), diag_pre_multiply(inverse_noise_sd, F));
  matrix[rows(H), M] HF = H * F;
  if (rows(H) > M) return whitened_by_level(z, F, HF, shift, basis, n_swept);
  matrix[M, M] C = gram_factor(HF, 1.0);  // Balanced levels share one C, and H comes as its square root.
  matrix[M, M] inverse_C = mdivide_left_tri_low(C, identity_matrix(M));
  real log_jacobian = dot_product(to_vector(n_swept) - J, log(diagonal(C)));
  return append_row(to_vector(matrix_product(z + matrix_product(shift, inverse_C'), inverse_C)), log_jacobian);
}

// Equation 11 with a C for each level. Each entry of C is a vector over the levels.
vector whitened_by_level(matrix z, matrix F, matrix HF, matrix shift, data matrix basis, data array[] int n_swept) {
  int J = rows(z), M = cols(z);
  array[M, M] vector[J] C;
  array[M] vector[J] u;
  vector[J * M + 1] step;
  real log_jacobian = 0;
  for (b in 1:M) {  // Cholesky's algorithm, and u = C^-1 shift
    matrix[J, M] FHF = matrix_product(to_matrix(col(HF, b), J, M), F);
    vector[J] rest = col(shift, b);
    for (a in b:M) {
      vector[J] entry = col(FHF, a);
      for (c in 1:(b - 1)) entry -= C[a, c] .* C[b, c];
      C[a, b] = a == b ? sqrt(1 + entry) : entry ./ C[b, b];
    }
    for (c in 1:(b - 1)) rest -= C[b, c] .* u[c];
    u[b] = rest ./ C[b, b];
  }
  for (back in 1:M) {  // u = C^-T (z + u)
    int b = M + 1 - back;
    vector[J] rest = col(z, b) + u[b];
    for (a in (b + 1):M) rest -= C[a, b] .* u[a];
    u[b] = rest ./ C[b, b];
    step[((b - 1) * J + 1):(b * J)] = u[b];
    log_jacobian -= sum(log(C[b, b]));
    if (n_swept[b] > 0) log_jacobian += log_swept_determinant(C[b, b], basis, n_swept[b]);
  }
  step[J * M + 1] = log_jacobian;
  return step;
}

// Equation 16: log det(G' diag(c) G), where G is the first n columns of the basis.
real log_swept_determinant(vector c, data matrix basis, int n) {
  if (n == 1) return log(dot_product(square(col(basis, 1)), c));
  vector[rows(c)] weight = sqrt(c);
  matrix[rows(c), n] weighted;
  for (k in 1:n) weighted[ : , k] = col(basis, k) .* weight;
  return 2 * sum(log(diagonal(gram_factor(weighted, 0.0))));
}

// Equation 12: a block's scores, lowered by the effects r of its levels' parents in an earlier block.
vector score_given_parents(vector score, matrix r, data array[,] int parent, data array[,] vector coupling) {
  vector[rows(score)] lowered = score;
  for (c in 1:cols(r)) {
    vector[rows(r)] effects = col(r, c);
    for (k in 1:size(parent)) lowered -= coupling[k, c] .* effects[parent[k]];
  }
  return lowered;
}

// Equation 14: penalised coefficients over their SD, in the eigenvectors of their information; then the log Jacobian.
vector whitened_penalised(vector z, real sd, data vector information, vector score) {
  vector[rows(z)] c = sqrt(1 + square(sd) * information);
  return append_row((z + sd * score ./ c) ./ c, -sum(log(c)));
}

// Equation 14: coefficients over their own SDs; then the log Jacobian. An information of one row is a diagonal.
vector whitened_scaled(vector z, vector sds, data matrix information, vector score) {
  int n = rows(z);
  if (rows(information) == 1) {
    vector[n] c = sqrt(1 + square(sds) .* information[1]');
    return append_row((z + sds .* score ./ c) ./ c, -sum(log(c)));
  }
  matrix[n, n] C = cholesky_decompose(add_diag(information .* (sds * sds'), 1.0));
  vector[n] shifted = z + mdivide_left_tri_low(C, sds .* score);
  return append_row(mdivide_right_tri_low(shifted', C)', -sum(log(diagonal(C))));
}

// Equation 14, where the prior's covariance is L L' and the information is root' root.
vector whitened_correlated(vector z, matrix L, data matrix root, vector score) {
  matrix[rows(z), rows(z)] C = gram_factor(root * L, 1.0);
  vector[rows(z)] shifted = z + mdivide_left_tri_low(C, (score' * L)');
  return append_row(mdivide_right_tri_low(shifted', C)', -sum(log(diagonal(C))));
}

// Equation 15: m = G' u, in the directions that each column gives up.
matrix swept_part(matrix u, data matrix basis, data matrix mask) {
  return (basis' * u) .* mask;
}

// Equation 15: u less its swept part.
matrix unswept(matrix u, data matrix basis, data matrix mask) {
  if (cols(basis) == 0) return u;
  return u - basis * swept_part(u, basis, mask);
}

// Equation 17: the swept values, whitened under the coefficients' priors; then the log Jacobian.
// B and the distance from the priors' means are in units of the priors' SDs.
vector whitened_under_prior(vector m, matrix B, vector distance) {
  matrix[rows(m), rows(m)] D = gram_factor(B, 1.0);
  matrix[rows(m), rows(m)] inverse_D = mdivide_left_tri_low(D, identity_matrix(rows(m)));
  vector[rows(m)] shift = B' * distance;
  vector[rows(m)] shifted = m + inverse_D * shift;
  return append_row(inverse_D' * shifted, -sum(log(diagonal(D))));
}

// Equation 25: what to take off each effect so that it stays behind its wall; then the log Jacobian.
vector hard_wall_shift(vector excess, vector softness) {
  vector[rows(excess)] bend = log1p_exp(excess ./ softness);
  return append_row(softness .* bend, -sum(bend));
}

// Equation 25, where the wall stands back by a second input, and is as blurred as a third. Both come as logs.
vector soft_wall_shift(vector inputs, vector softness) {
  int J = rows(softness);
  vector[J] excess = (head(inputs, J) - exp(segment(inputs, J + 1, J))) ./ softness;
  vector[J] given_up = 1 - inv_sqrt(1 + square(softness ./ exp(tail(inputs, J))));
  return append_row(given_up .* softness .* log1p_exp(excess), sum(log1m(given_up .* inv_logit(excess))));
}
