"""A script: compile `model.stan` in the given folder, through cmdstanpy.

It runs as the leader of its own process group, because cmdstanpy changes the working directory, is slow
to import, and cannot stop a compile. When its input ends, as it does when the caller is interrupted or
killed, it takes the compiler and the folder down with it.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path


def abandon_when_input_ends(folder: Path) -> None:
    os.read(0, 1)
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(os.getpid())], check=False)
    else:
        abandoning.acquire()
        os.killpg(os.getpid(), signal.SIGTERM)
        time.sleep(0.1)  # For the compiler to close its files.
        shutil.rmtree(folder, ignore_errors=True)
        os.killpg(os.getpid(), signal.SIGKILL)


def main(folder: Path) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)  # Outlive the compiler, to clean up after it.
    threading.Thread(target=abandon_when_input_ends, args=(folder,), daemon=True).start()
    try:
        import cmdstanpy

        with cmdstanpy.disable_logging():
            cmdstanpy.compile_stan_file(folder / "model.stan")
    except ValueError as error:
        sys.exit(str(error))
    finally:
        abandoning.acquire()


abandoning = threading.Lock()

if __name__ == "__main__":
    main(Path(sys.argv[1]))
