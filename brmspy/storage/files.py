"""Saving and loading one result."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from brmspy.backends.store import expand_home
from brmspy.design import Design
from brmspy.errors import BrmspyError
from brmspy.formula import Functions
from brmspy.posterior.record import Posterior
from brmspy.storage.archive import Archive, is_ours, open_archive, write_archive
from brmspy.storage.checks import called_functions, check_functions, check_shapes
from brmspy.storage.codec import Decoder, Encoder
from brmspy.storage.migration import converters_for
from brmspy.storage.registry import converter_for

FileName = str | os.PathLike[str]
SUFFIX = ".brmspy"


class Saveable:
    """Gives a result that is `storable` its `save`."""

    def save(self, path: FileName) -> Path:
        """Write this to a file that `brmspy.load` opens, and return the file's path."""
        return save(self, path)


def resolve(path: FileName) -> Path:
    """The absolute path, through links. A name with no suffix gets ours."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise BrmspyError(f"A file is named by a path such as 'fits/model', not {path!r}.")
    given = expand_home(path)
    if given.name in ("", "..") or str(path).endswith(("/", os.sep)):
        raise BrmspyError(f"{str(path)!r} names no file. Give a path such as 'fits/model'.")
    return Path(os.path.realpath(given if given.suffix else given.with_name(given.name + SUFFIX)))


def kind_of(kind: type) -> str:
    converter = converter_for(kind)
    if converter is None:
        raise BrmspyError(f"A {kind.__qualname__} cannot be saved.")
    return converter.tag


def is_vacant(path: Path) -> bool:
    """Whether nothing would be lost by writing here."""
    try:
        return path.stat().st_size == 0 and path.is_file()
    except (FileNotFoundError, NotADirectoryError):
        return True
    except OSError as error:
        raise BrmspyError(f"Cannot use {path}: {error.strerror}.") from error


def refuse_foreign(path: Path) -> None:
    with writing(path):
        if not (is_vacant(path) or is_ours(path)):
            raise BrmspyError(
                f"{path} exists and is not a file that brmspy saved, so it will not be overwritten. "
                "Choose another name, or remove it yourself."
            )


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BrmspyError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Keep other writers of this path waiting. The system frees the lock if the process dies."""
    from filelock import FileLock

    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path.with_name(f".{path.name}.lock"), is_singleton=True)
        lock.acquire(blocking=wait)
    try:
        yield
    finally:
        # A waiting process sees that the file it locked is gone, and makes another.
        if lock.lock_counter == 1:
            with suppress(OSError):
                Path(lock.lock_file).unlink()
        lock.release()


def write(result: Any, path: Path, header: Mapping[str, Any] | None = None) -> None:
    """The caller holds the lock."""
    stated = {"written_by": version("brmspy-stan"), **(header or {"kind": kind_of(type(result))})}
    encoder = Encoder()
    tree = encoder.encode(result)
    refuse_foreign(path)
    with writing(path):
        write_archive(path, stated, tree, encoder.arrays)


def read(archive: Archive, functions: Functions | None = None) -> tuple[Any, list[Design]]:
    """The value, and each of its designs that calls a function of the user's."""
    decoder = Decoder(archive.arrays(), functions, converters_for(archive.header["version"]))
    value = decoder.decode(archive.tree())
    if archive.header.get("finished", True) and kind_of(type(value)) != archive.header["kind"]:
        raise ValueError("it does not hold what its header states")
    for part in decoder.shared.values():
        if isinstance(part, Posterior):
            check_shapes(part)
    designs = (part for part in decoder.shared.values() if isinstance(part, Design))
    return value, [design for design in designs if called_functions(design)]


def save(result: Any, path: FileName) -> Path:
    target = resolve(path)
    refuse_foreign(target)
    with locked(target):
        write(result, target)
    return target


def load(path: FileName, functions: Functions | None = None) -> Any:
    source = resolve(path)
    if not os.path.exists(source) and os.path.exists(path):  # noqa: PTH110 (Path.exists can raise)
        source = Path(path)
    with open_archive(source) as archive:
        result, designs = read(archive, functions)
    if not archive.header.get("finished", True):
        raise BrmspyError(
            f"{source} holds an interrupted run. Repeat the call with the same file= to finish it."
        )
    for design in designs:
        check_functions(design)
    return result
