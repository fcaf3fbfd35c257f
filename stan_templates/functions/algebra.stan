// The Cholesky factor of B' B + ridge I
matrix gram_factor(matrix B, data real ridge) {
  return cholesky_decompose(add_diag(crossprod(B), ridge));
}

// A * B. C++ compiles a product anew for each kind of expression, and the copies leave only one kind.
matrix matrix_product(matrix A, matrix B) {
  matrix[rows(A), cols(A)] left = A;
  matrix[rows(B), cols(B)] right = B;
  return left * right;
}

// A step of the change of variables returns one vector: its values, then its log Jacobian. These are the values.
matrix values_of(vector step, int J, int M) {
  return to_matrix(head(step, J * M), J, M);
}

// And this is the log Jacobian.
real last(vector step) {
  return step[rows(step)];
}

// The sum of x in each level. `order` sorts the rows by level, and `ends` has where each level starts, then the end.
vector level_sums(vector x, data array[] int order, data array[] int ends) {
  vector[size(ends)] totals = append_row(0, cumulative_sum(x[order]))[ends];
  return tail(totals, size(ends) - 1) - head(totals, size(ends) - 1);
}
