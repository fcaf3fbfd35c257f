"""Gives the engines and the chains' starts other seeds than a fit records, as another machine does in effect.

Python imports a module of this name at its start, so the tests' child processes are reseeded alike.
"""

import os
from dataclasses import replace
from functools import partialmethod

from brmspy.backends.cmdstan.engine import CmdStanBackend
from brmspy.backends.embedded import EmbeddedBackend
from brmspy.fitting import derive_seed, starts

ENGINES = (EmbeddedBackend, CmdStanBackend)
SHIFT = int(os.environ["BRMSPY_TEST_RESEED"])


def shifted(seed, *labels):
    return derive_seed(seed, *labels, SHIFT)


def sample_reseeded(backend, sample, code, data, inits, settings, keep):
    return sample(backend, code, data, inits, replace(settings, seed=shifted(settings.seed)), keep)


if SHIFT:
    starts.derive_seed = shifted
    for engine in ENGINES:
        engine.sample = partialmethod(sample_reseeded, engine.sample)
