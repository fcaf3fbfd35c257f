target += -count * log(sigma) - 0.5 * (dot_self(y - eta_mu) + leftover) / square(sigma);
