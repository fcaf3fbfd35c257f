"""Which engine runs: the one asked for, else BRMSPY_BACKEND's, else CmdStan where it is found."""

from __future__ import annotations

import os

from brmspy.backends.cmdstan.installation import find_cmdstan, require_installation
from brmspy.backends.protocol import Backend
from brmspy.errors import BrmspyError, did_you_mean, warn

BACKENDS = ("cmdstan", "embedded")
_BRMS_BACKENDS = {"cmdstanr": "cmdstan", "rstan": "embedded", "stanli": "embedded"}


def check_backend_name(name: object, source: str = "backend") -> None:
    if name in BACKENDS:
        return
    nearest = _BRMS_BACKENDS.get(str(name))
    hint = f" Use {nearest!r} in its place." if nearest else did_you_mean(str(name), BACKENDS)
    raise BrmspyError(f"{source} must be 'cmdstan' or 'embedded', not {name!r}.{hint}")


def get_backend(name: str | None = None) -> Backend:
    if name is not None:
        check_backend_name(name)
    elif name := os.environ.get("BRMSPY_BACKEND"):
        check_backend_name(name, "BRMSPY_BACKEND")
    else:
        name = _default_name()
    if name == "embedded":
        from brmspy.backends.embedded import EmbeddedBackend

        return EmbeddedBackend()
    from brmspy.backends.cmdstan.engine import CmdStanBackend

    return CmdStanBackend(require_installation())


def _default_name() -> str:
    if find_cmdstan() is None:
        return "embedded"
    try:
        require_installation().check_toolchain()
    except BrmspyError as error:
        warn(f"Using the embedded engine, because CmdStan cannot be used. {error}")
        return "embedded"
    return "cmdstan"
