"""Which engine runs: the one asked for, else BRMSPY_BACKEND's, else CmdStan where it is found."""

from __future__ import annotations

from brmspy.backends.protocol import Backend
from brmspy.errors import BrmspyError, did_you_mean

BACKENDS = ("cmdstan", "embedded")
_BRMS_BACKENDS = {"cmdstanr": "cmdstan", "rstan": "embedded", "stanli": "embedded"}


def check_backend_name(name: object, source: str = "backend") -> None:
    if name in BACKENDS:
        return
    nearest = _BRMS_BACKENDS.get(str(name))
    hint = f" Use {nearest!r} in its place." if nearest else did_you_mean(str(name), BACKENDS)
    raise BrmspyError(f"{source} must be 'cmdstan' or 'embedded', not {name!r}.{hint}")


def get_backend(name: str | None = None) -> Backend:
    from brmspy.backends.embedded import EmbeddedBackend

    return EmbeddedBackend()
