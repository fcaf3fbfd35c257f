"""One small Stan program for every test of the engines, so that CmdStan compiles once."""

from dataclasses import replace

import numpy as np

from brmspy.backends import SamplerSettings

CODE = """
data {
  int N;
  vector[N] y;
  real ceiling;
  array[2] matrix[2, 3] centre;
  matrix[3, 0] nothing;
}
parameters {
  real<upper=ceiling> mu;
  real<lower=0> rate;
  array[2] matrix[2, 3] table;
  matrix[0, 3] empty;
}
model {
  if (mu > 1e12) reject("mu is absurd");
  target += normal_lpdf(y | mu, 2);
  target += gamma_lpdf(rate | 3, 2);
  for (i in 1:2) target += normal_lpdf(to_vector(table[i]) | to_vector(centre[i]), 1);
}
generated quantities {
  real twice = 2 * mu;
  real shifted = 1e9 + mu;
}
"""
CENTRE = 10 * np.arange(12.0).reshape(2, 2, 3)
Y = np.array([1.0, 2.0, 4.0, 5.0])
DATA = {"N": 4, "y": Y, "ceiling": np.inf, "centre": CENTRE, "nothing": np.zeros((3, 0))}
START = {"mu": 3.0, "rate": 1.0, "table": CENTRE, "empty": np.zeros((0, 3))}
SETTINGS = SamplerSettings(
    chains=2,
    warmup=150,
    draws=100,
    thin=1,
    seed=1,
    adapt_delta=0.8,
    max_treedepth=10,
    cores=2,
    progress=False,
)
ENDLESS = {"warmup": 10**8, "draws": 1}


def sample(backend, keep=("mu",), inits=None, **changes):
    settings = replace(SETTINGS, **changes)
    return backend.sample(CODE, DATA, [START] * settings.chains if inits is None else inits, settings, keep)
