"""Where CmdStan is, and the environment that it compiles in."""

from __future__ import annotations

import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from brmspy.backends.store import expand_home
from brmspy.errors import BrmspyError

OLDEST_VERSION = (2, 37)
OPTIMISATION_LEVEL = "2"
"""CmdStan's own 3 samples our programs no faster, and 1 is clearly slower."""
_OPTION_VARIABLES = ("O", "CXXFLAGS", "CPPFLAGS", "STANCFLAGS", "STAN_CPP_OPTIMS", "STAN_NO_RANGE_CHECKS")
_CONDA_COMPILERS = ("*-conda-*-g++", "*-apple-darwin*-clang++")
OTHER_ENGINE = "Or pass backend='embedded', which needs neither CmdStan nor a compiler."
HOW_TO_INSTALL = "Install CmdStan with `conda install -c conda-forge cmdstan` or `install_cmdstan`."


@dataclass(frozen=True)
class Installation:
    folder: Path
    version: str

    def environment(self) -> dict[str, str]:
        """Ours, plus conda's compiler: a notebook's kernel often runs with its environment not activated."""
        environment = {"O": OPTIMISATION_LEVEL, **os.environ, "CMDSTAN": str(self.folder)}
        programs = self.folder.parent
        compilers = (path for pattern in _CONDA_COMPILERS for path in sorted(programs.glob(pattern)))
        if compiler := next(compilers, None):
            environment["PATH"] = f"{programs}{os.pathsep}{environment.get('PATH', os.defpath)}"
            environment.setdefault("CXX", compiler.name)
            environment.setdefault("CPPFLAGS", "-DNDEBUG")
        return environment

    def options(self) -> list[str]:
        """Whatever steers the compiler."""
        environment = self.environment()
        return [self._make_local(), *(environment.get(name, "") for name in _OPTION_VARIABLES)]

    def _make_local(self) -> str:
        local = self.folder / "make" / "local"
        return local.read_text(errors="replace") if local.is_file() else ""

    def check_toolchain(self) -> None:
        if sys.platform == "win32":  # cmdstanpy finds RTools by itself.
            return
        environment = self.environment()
        chosen = re.findall(r"^CXX\s*:?=\s*(\S+)", self._make_local(), re.MULTILINE)
        compiler = chosen[-1] if chosen else environment.get("CXX") or "g++"
        for command in (environment.get("MAKE") or "make", compiler):
            if "$" not in command and not shutil.which(command.split()[0], path=environment.get("PATH")):
                raise BrmspyError(
                    f"CmdStan needs make and a C++ compiler, and {command!r} was not found. Install them "
                    "(`apt install build-essential`, `xcode-select --install`), or activate the conda "
                    f"environment that holds CmdStan. {OTHER_ENGINE}"
                )


def find_cmdstan() -> Path | None:
    """`CMDSTAN`, else the newest in `~/.cmdstan`, else the conda environment's."""
    if named := os.environ.get("CMDSTAN"):
        return expand_home(named).absolute()
    downloaded = sorted(Path("~/.cmdstan").expanduser().glob("cmdstan-*"), key=_numbers, reverse=True)
    prefixes = filter(None, (os.environ.get("CONDA_PREFIX"), sys.prefix))
    conda = [Path(prefix, middle, "bin", "cmdstan") for prefix in prefixes for middle in ("", "Library")]
    return next((folder for folder in (*downloaded, *conda) if (folder / "makefile").is_file()), None)


def require_installation() -> Installation:
    folder = find_cmdstan()
    if folder is None:
        raise BrmspyError(
            "CmdStan was not found in the CMDSTAN variable, ~/.cmdstan or the conda environment. "
            f"{HOW_TO_INSTALL} {OTHER_ENGINE}"
        )
    version = _read_version(folder)
    if version is None:
        raise BrmspyError(
            f"{folder} holds no CmdStan. Set the CMDSTAN variable to the folder with CmdStan's makefile, "
            f"or unset it. {OTHER_ENGINE}"
        )
    if tuple(map(int, version.split("."))) < OLDEST_VERSION:
        oldest = ".".join(map(str, OLDEST_VERSION))
        raise BrmspyError(
            f"CmdStan in {folder} is version {version}, and {oldest} or later is needed. "
            f"{HOW_TO_INSTALL} {OTHER_ENGINE}"
        )
    return Installation(folder, version)


def _numbers(folder: Path) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", folder.name)[:3]]


def _read_version(folder: Path) -> str | None:
    try:
        makefile = (folder / "makefile").read_text(errors="replace")
    except OSError:
        return None
    found = re.search(r"^CMDSTAN_VERSION := (\d+\.\d+\.\d+)", makefile, re.MULTILINE)
    return found[1] if found else None
