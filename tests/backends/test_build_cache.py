import errno
import os
import signal
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from brmspy.backends.cmdstan import cache
from brmspy.backends.cmdstan.installation import require_installation
from brmspy.errors import BrmspyError, BrmspyWarning
from tests.processes import is_alive, python_process, wait_until

BUILD = """
from brmspy.backends.cmdstan import cache, installation
print(cache.executable_for(installation.require_installation(), {!r}).read_text())
"""


@pytest.fixture
def installation(fake_cmdstan, monkeypatch):
    monkeypatch.setenv("CMDSTAN", str(fake_cmdstan()))
    return require_installation()


@pytest.fixture
def compiles(monkeypatch):
    """The programs compiled so far, with no process started."""
    programs = []

    def compile_program(installation, code):
        programs.append(code)
        return code.encode()

    monkeypatch.setattr(cache, "compile_program", compile_program)
    return programs


def entries():
    return [path for path in cache.cache_folder().iterdir() if path.suffix != ".lock"]


def test_one_compile_serves_every_thread_and_says_so_once(installation, compiles, capsys):
    with ThreadPoolExecutor(4) as threads:
        paths = set(threads.map(cache.executable_for, [installation] * 8, ["a"] * 8))
    assert compiles == ["a"]
    assert [*paths] == entries()
    (message,) = capsys.readouterr().err.splitlines()
    assert all(words in message for words in ("Compiling", "cached", "backend='embedded'"))


def test_program_options_and_version_each_get_their_own_entry(installation, compiles, monkeypatch):
    cache.executable_for(installation, "a")
    cache.executable_for(installation, "b")
    cache.executable_for(replace(installation, version="2.40.0"), "a")
    (installation.folder / "make").mkdir()
    (installation.folder / "make" / "local").write_text("O=1")
    cache.executable_for(installation, "a")
    monkeypatch.setenv("O", "0")
    cache.executable_for(installation, "a")
    assert len(compiles) == len(entries()) == 5


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_text(""),
        lambda path: path.write_text("prograM"),
        lambda path: path.chmod(0o644),
        lambda path: path.rename(path.with_suffix(".partial")),
    ],
    ids=["emptied", "altered", "not executable", "killed while stored"],
)
def test_a_damaged_entry_is_replaced(installation, compiles, damage):
    damage(cache.executable_for(installation, "program"))
    path = cache.executable_for(installation, "program")
    assert (path.read_text(), os.access(path, os.X_OK), entries()) == ("program", True, [path])


def test_a_cache_that_cannot_be_written_still_compiles_only_once(installation, compiles):
    cache.cache_folder().touch()  # Permissions would not stop root; a file in the folder's place does.
    with pytest.warns(BrmspyWarning, match="Set BRMSPY_CACHE"):
        assert [cache.executable_for(installation, "a").read_text() for _ in range(2)] == ["a", "a"]
    assert compiles == ["a"]


def test_a_full_cache_keeps_no_half_entry(installation, compiles, monkeypatch):
    def write_until_full(path, content):
        if path.parent == cache.cache_folder():
            write(path, content[:2])
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, content)

    write = Path.write_bytes
    monkeypatch.setattr(Path, "write_bytes", write_until_full)
    with pytest.warns(BrmspyWarning, match="No space left"):
        assert cache.executable_for(installation, "program").read_text() == "program"
    assert entries() == []


def test_two_processes_share_one_compile_under_awkward_paths(installation, tmp_path):
    temporary = tmp_path / "données temporaires"
    temporary.mkdir()
    script = BUILD.format("program")
    with python_process(script, TMPDIR=temporary) as one, python_process(script, TMPDIR=temporary) as two:
        assert [process.communicate()[0] for process in (one, two)] == ["program\n"] * 2
    assert (installation.folder / "builds").read_text() == "started\n"


def test_a_failed_compile_gives_the_compilers_words_and_a_fix(installation):
    with pytest.raises(BrmspyError, match="(?s)backend='embedded'.*out of memory"):
        cache.executable_for(installation, "broken")
    assert entries() == []


@pytest.mark.parametrize("reach", ["python", "every process"])
def test_ctrl_c_in_a_compile_leaves_nothing_and_blocks_nobody(installation, compiles, tmp_path, reach):
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    with python_process(BUILD.format("slow"), TMPDIR=temporary) as process:
        wait_until(lambda: list(temporary.glob("*/half-built")))
        compilers = process.children(recursive=True)
        for reached in [process] if reach == "python" else [process, *compilers]:
            with suppress(psutil.NoSuchProcess):
                reached.send_signal(signal.SIGINT)
        process.communicate(timeout=120)
    wait_until(lambda: not any(map(is_alive, compilers)))
    assert [*temporary.iterdir(), *entries()] == []
    assert cache.executable_for(installation, "slow").read_text() == "slow"


def test_a_python_that_is_killed_in_a_compile_blocks_nobody(installation, compiles, tmp_path):
    with python_process(BUILD.format("slow"), TMPDIR=tmp_path) as process:
        wait_until(lambda: list(tmp_path.glob("*/half-built")))
        compilers = process.children(recursive=True)
        process.kill()
    try:
        assert entries() == []
        assert cache.executable_for(installation, "slow").read_text() == "slow"
    finally:
        for compiler in compilers:
            with suppress(psutil.NoSuchProcess):
                compiler.kill()


def test_a_compile_leaves_the_working_folder_and_environment_of_other_threads_alone(installation):
    before, seen = (Path.cwd(), dict(os.environ)), []
    with ThreadPoolExecutor(1) as thread:
        build = thread.submit(cache.executable_for, installation, "program")
        while wait([build], 0.001).not_done:
            seen.append((Path.cwd(), dict(os.environ)) == before)
    assert build.result().read_text() == "program"
    assert all(seen)
