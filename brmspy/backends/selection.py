"""Which engine runs: the one asked for, else BRMSPY_BACKEND's, else the embedded one."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TypeVar

from brmspy.arrays import FloatArray
from brmspy.backends.cmdstan.installation import HOW_TO_INSTALL, find_cmdstan, require_installation
from brmspy.backends.failures import BuildError
from brmspy.backends.protocol import Backend, EngineDraws, Inits, SamplerSettings, StanValues
from brmspy.errors import BrmspyError, did_you_mean, warn

Result = TypeVar("Result")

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
        return DefaultBackend()
    if name == "embedded":
        from brmspy.backends.embedded import EmbeddedBackend

        return EmbeddedBackend()
    from brmspy.backends.cmdstan.engine import CmdStanBackend

    return CmdStanBackend(require_installation())


class DefaultBackend:
    """The embedded engine, until it fails to build a program; then CmdStan. `name` says which it now is."""

    def __init__(self) -> None:
        self._engine = get_backend("embedded")
        self.name = self._engine.name

    def version(self) -> str:
        return self._engine.version()

    def sample(
        self, code: str, data: StanValues, inits: Inits, settings: SamplerSettings, keep: Sequence[str]
    ) -> EngineDraws:
        return self._run(lambda engine: engine.sample(code, data, inits, settings, keep))

    def evaluate(self, code: str, data: StanValues, points: FloatArray) -> FloatArray:
        return self._run(lambda engine: engine.evaluate(code, data, points))

    def _run(self, task: Callable[[Backend], Result]) -> Result:
        try:
            return task(self._engine)
        except BuildError as error:
            reason = error.reason
        if find_cmdstan() is None:
            raise BrmspyError(
                "The embedded engine could not build this model, and CmdStan, which may, is not installed. "
                f"{HOW_TO_INSTALL} {reason}"
            )
        warn(f"The embedded engine could not build this model, so CmdStan runs it. {reason}")
        self._engine = get_backend("cmdstan")
        self.name = self._engine.name
        return task(self._engine)
