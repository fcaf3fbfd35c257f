target += -count * log(sigma) - 0.5 * (squared_distance(y, eta_mu) + leftover) / square(sigma);
