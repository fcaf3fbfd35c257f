"""The engines that sample a Stan program, behind one protocol."""

from brmspy.backends.failures import SamplingError, StartError
from brmspy.backends.protocol import Backend, EngineDraws, Inits, SamplerSettings, StanValues
from brmspy.backends.selection import get_backend
from brmspy.backends.settings import FitSettings

__all__ = [
    "Backend",
    "EngineDraws",
    "FitSettings",
    "Inits",
    "SamplerSettings",
    "SamplingError",
    "StanValues",
    "StartError",
    "get_backend",
]
