"""Stan text to an executable."""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
from functools import partial

from brmspy.backends.cmdstan.installation import OTHER_ENGINE, Installation
from brmspy.backends.cmdstan.scratch import run_interruptibly, scratch_folder
from brmspy.errors import BrmspyError

EXTENSION = ".exe" if sys.platform == "win32" else ""
_COMPILE = "import sys, cmdstanpy; cmdstanpy.compile_stan_file(sys.argv[1])"
"""For a Python of its own: cmdstanpy changes the working folder of every thread while it compiles, and
takes the compiler's settings from `os.environ`."""


def compile_program(installation: Installation, code: str) -> bytes:
    """The executable's content. The scratch folder also takes the compiler's own temporary files."""
    with scratch_folder(_folder_for_make()) as folder:
        source = folder / "model.stan"
        source.write_text(code, encoding="utf-8")
        compile_source = partial(
            subprocess.run,
            [sys.executable, "-P", "-X", "utf8", "-c", _COMPILE, source],
            env=installation.environment() | {"TMPDIR": str(folder)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        finished = run_interruptibly(compile_source, folder)
        if finished.returncode != 0:
            raise _compile_error(installation, finished.stderr)
        return source.with_suffix(EXTENSION).read_bytes()


def _folder_for_make() -> str:
    """make cannot name a file with spaces or punctuation in its path. Windows has short names for those."""
    usual = tempfile.gettempdir()
    return usual if sys.platform == "win32" or re.fullmatch(r"[\w/.+-]+", usual, re.ASCII) else "/tmp"


def _compile_error(installation: Installation, log: str) -> BrmspyError:
    last_lines = "\n".join(line[:300] for line in log.strip().splitlines()[-15:])
    return BrmspyError(
        "CmdStan could not compile this model. Check that there is free memory (several GB) and disk, and "
        f"that `make build` works in {installation.folder}. On Windows, `install_cxx_toolchain` installs "
        f"make and the compiler. {OTHER_ENGINE}\n{last_lines}"
    )
