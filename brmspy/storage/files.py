"""Saving and loading one result, and what a loaded posterior must satisfy beyond its checksums."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from brmspy.backends.store import expand_home
from brmspy.design import Design
from brmspy.errors import BrmspyError
from brmspy.formula import Call, Functions, walk
from brmspy.model import declarations
from brmspy.posterior.posterior import Posterior
from brmspy.storage.archive import Archive, is_ours, open_archive, write_archive
from brmspy.storage.codec import Decoder, Encoder, MissingFunction
from brmspy.storage.migration import converters_for
from brmspy.storage.registry import converter_for

FileName = str | os.PathLike[str]
SUFFIX = ".brmspy"


class Saveable:
    """Gives a result that is `storable` its `save`."""

    def save(self, path: FileName) -> Path:
        """Write this result to a file that `load` opens.

        Args:
            path: A name with no suffix gets `.brmspy`. A file that is there is replaced, if it is brmspy's.

        Returns:
            The file's path.

        Examples:
            >>> fit.save("fits/sleep")
        """
        if (suffix := resolve(path).suffix.lower()) in (".docx", ".html", ".md", ".tex"):
            raise BrmspyError(
                f"save() writes a file that only load() opens. For a {suffix} file, use "
                "result_table(x).save(path) or report(x, path)."
            )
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


def load_result(path: FileName, functions: Functions | None = None) -> Any:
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


def check_shapes(posterior: Posterior) -> None:
    """NumPy would broadcast some wrong shapes into wrong numbers."""
    for array, shape in _shapes(posterior):
        if array.shape != shape:
            raise ValueError("its draws and data do not match its model")
    for block in posterior.model.blocks:
        if np.any(block.index < 0) or np.any(block.index >= len(block.levels)):
            raise ValueError("a row belongs to no group")


def _shapes(posterior: Posterior) -> Iterator[tuple[Any, tuple[int, ...]]]:
    model, draws = posterior.model, posterior.draws
    size, rows = posterior.n_draws, model.n_rows
    yield draws.log_prior, (size,)
    yield model.design.positions, (len(model.design.data),)
    yield from (
        (each, (posterior.n_chains, size // posterior.n_chains)) for each in posterior.statistics.values()
    )
    yield from ((draws[each.key], (size, *each.shape)) for each in declarations(model))
    yield from (
        (
            each.observations.y,
            (
                len(model.design.data),
                *[len(each.observations.categories)] * bool(each.family.distribution.columns),
            ),
        )
        for each in model.responses
    )
    yield from ((each.design.matrix, (rows, len(each.coefficients))) for each in model.predictors)
    for block in model.blocks:
        shape = (rows, *block.index.shape[1:2])
        yield from ((block.index, shape), (block.matrix, (*shape, len(block.coefs))))


def check_functions(design: Design) -> None:
    """Another function under the old name would give wrong predictions with no sign of it."""
    called = called_functions(design)
    if any(isinstance(design.functions[name], MissingFunction) for name in called):
        return
    pairs = zip(_columns(design), _columns(design.encode(design.data, response=True)), strict=True)
    for old, new in pairs:
        if old.shape != new.shape or not np.allclose(new, old, 1e-7, 1e-9 * np.abs(old).max(0, initial=0)):
            raise BrmspyError(
                f"The functions given for {', '.join(map(repr, called))} do not reproduce the values "
                "that this model was fitted to. Pass the same functions as when it was fitted."
            )


def called_functions(design: Design) -> list[str]:
    """Those of the user's functions that the formulas call."""
    formulas = [each for response in design.recipe.responses for each in response.formulas.values()]
    sides = [side for each in formulas for side in (*each.responses, *each.additions, each.right)]
    calls = {node.function for side in sides for node in walk(side) if isinstance(node, Call)}
    return sorted(design.functions.keys() & calls)


def _columns(design: Design) -> Iterator[Any]:
    for response in design.responses:
        yield np.nan_to_num(response.observations.y)
        for predictor in response.every_predictor.values():
            yield from (predictor.matrix, predictor.offset)
            yield from () if predictor.curve is None else [predictor.curve.covariates]
            yield from (term.matrix for term in predictor.groups)
            yield from (term.index for term in predictor.groups)
            yield from (
                value
                for term in predictor.terms
                for value in vars(term).values()
                if isinstance(value, np.ndarray)
            )
