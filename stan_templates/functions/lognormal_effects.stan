// Lognormal values with mean 0 and variance 1, from standard normal ones.
matrix lognormal_effects(matrix z, real sdlog) {
  return expm1(sdlog * z - square(sdlog) / 2) / sqrt(expm1(square(sdlog)));
}
