"""The file on disk: a ZIP of a signature, a header, a JSON tree and NumPy arrays."""

from __future__ import annotations

import glob
import hashlib
import json
import math
import os
import secrets
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from brmspy.errors import BrmspyError
from brmspy.storage.codec import ARRAY_KINDS
from brmspy.storage.registry import DamagedFileError, NewerFileError

FORMAT_VERSION = 2
MAX_BYTES = 32 * 2**30
MAX_JSON_BYTES = 512 * 2**20
MAX_EXPANSION = 100

_MEDIA_TYPE = b"application/vnd.brmspy"
_NAME_OFFSET = 30
_SIGNATURE = b"mimetype" + _MEDIA_TYPE


def is_ours(path: Path) -> bool:
    """Told from the first bytes, which a truncated file still has, or else from the ZIP's directory."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        if stream.read(_NAME_OFFSET + len(_SIGNATURE))[_NAME_OFFSET:] == _SIGNATURE:
            return True
        try:
            with zipfile.ZipFile(stream) as archive, archive.open("mimetype") as member:
                return member.read(len(_MEDIA_TYPE) + 1) == _MEDIA_TYPE
        except Exception:
            return False


def write_archive(path: Path, header: Mapping[str, Any], tree: Any, arrays: Sequence[np.ndarray]) -> None:
    """Replace the file in one step. The caller holds its lock, so any partial file is a killed writer's."""
    text = json.dumps(tree, allow_nan=False, separators=(",", ":")).encode()
    _check_size(f"The result for {path}", len(text) + sum(array.nbytes for array in arrays), len(text))
    header = {"format": "brmspy", "version": FORMAT_VERSION, **header, "arrays": len(arrays)}
    for abandoned in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial"):
        abandoned.unlink(missing_ok=True)
    with replacing(path) as stream:
        _write_members(stream, header, text, arrays)


def refuse_protected(path: Path, objection: str = "") -> None:
    """Renaming over a file asks only for its folder's permission, so the system would not stop it."""
    if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
        reason = f", although {objection}" if objection else ""
        raise BrmspyError(
            f"{path} is write-protected, so it will not be replaced{reason}. "
            "Choose another name, or make the file writable."
        )


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose content takes the file's place in one step, or not at all."""
    refuse_protected(path)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as stream:
            if path.exists():
                shutil.copymode(path, partial)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _write_members(
    stream: BinaryIO, header: Mapping[str, Any], tree: bytes, arrays: Sequence[np.ndarray]
) -> None:
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in ("mimetype", _MEDIA_TYPE), ("content.json", tree):
            archive.writestr(zipfile.ZipInfo(name), content)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"arrays/{number}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)
        sealed = {**header, "checksum": checksum(archive)}
        archive.writestr(zipfile.ZipInfo("header.json"), json.dumps(sealed, indent=1))


def checksum(archive: zipfile.ZipFile) -> str:
    """Over the members' own checksums, which a program that edits a member and zips it again would renew."""
    members = [each for each in archive.infolist() if each.filename != "header.json" and not each.is_dir()]
    lines = sorted(f"{each.filename} {each.file_size} {each.CRC}\n" for each in members)
    return hashlib.sha256("".join(lines).encode()).hexdigest()


class Archive:
    """An open file whose size and version have been checked."""

    def __init__(self, archive: zipfile.ZipFile, path: Path) -> None:
        self._archive = archive
        members = archive.infolist()
        unpacked = sum(member.file_size for member in members)
        _check_size(str(path), unpacked, sum(m.file_size for m in members if m.filename.endswith(".json")))
        if unpacked > MAX_EXPANSION * path.stat().st_size:
            raise ValueError(f"it would unpack to over {MAX_EXPANSION} times its size")
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise ValueError("it is packed by an unknown method")
        self.header: dict[str, Any] = self._json("header.json")
        if self.header["version"] > FORMAT_VERSION:
            version = self.header["version"]
            raise NewerFileError(
                f"its format is version {version}, and this release reads up to {FORMAT_VERSION}"
            )
        if self.header["version"] < 1 or not isinstance(self.header["kind"], str):
            raise ValueError("its header is not valid")
        if self.header["checksum"] != checksum(archive):
            raise ValueError("its contents have changed since it was saved")

    def tree(self) -> Any:
        return self._json("content.json")

    def arrays(self) -> list[np.ndarray]:
        return [self._array(f"arrays/{number}.npy") for number in range(self.header["arrays"])]

    def _json(self, name: str) -> Any:
        with self._archive.open(name) as member:
            return json.loads(member.read(self._archive.getinfo(name).file_size))

    def _array(self, name: str) -> np.ndarray:
        with self._archive.open(name) as member:
            np.lib.format.read_magic(member)
            shape, _, dtype = np.lib.format.read_array_header_1_0(member)
            # Checked before NumPy sets aside the memory that the header asks for.
            size = self._archive.getinfo(name).file_size - member.tell()
            if (
                dtype.kind not in ARRAY_KINDS
                or math.prod(shape) * dtype.itemsize != size
                or not dtype.itemsize
            ):
                raise ValueError(f"{name} is not a plain array of its stated size")
            member.seek(0)
            return np.lib.format.read_array(member, allow_pickle=False)


class _TooLargeError(BrmspyError):
    pass


def _check_size(subject: str, total: int, text: int = 0) -> None:
    if total > MAX_BYTES or text > MAX_JSON_BYTES:
        raise _TooLargeError(
            f"{subject} is too large: a saved result holds at most {MAX_BYTES >> 30} GiB, of which "
            f"{MAX_JSON_BYTES >> 20} MiB may be text. Keep fewer draws, with iter or thin."
        )


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    """Whatever goes wrong while the file is read becomes an error that says what to do."""
    try:
        _check_size(str(path), path.stat().st_size)
        ours = is_ours(path)
    except FileNotFoundError:
        raise BrmspyError(f"There is no file {path}.") from None
    except OSError as error:
        raise BrmspyError(f"Cannot read {path}: {error.strerror}.") from error
    if not ours:
        raise BrmspyError(
            f"{path} is not a file that brmspy saved, or its beginning is damaged or truncated. "
            "brmspy opens only what its own save() and file= write: not R's .rds files, nor pickles."
        )
    try:
        with zipfile.ZipFile(path) as archive:
            yield Archive(archive, path)
    except (MemoryError, _TooLargeError):
        raise
    except NewerFileError as error:
        raise NewerFileError(
            f"{path} comes from a newer brmspy: {error}. Upgrade brmspy to open it."
        ) from None
    except ImportError as error:
        raise BrmspyError(f"Cannot open {path}: {error}.") from error
    except Exception as error:
        # zipfile, json, NumPy and pandas each reject bad bytes with exceptions of their own.
        raise DamagedFileError(
            f"{path} is truncated or corrupt ({type(error).__name__}: {error!s:.200}). "
            "Copy it again from its source, or fit the model again."
        ) from error
