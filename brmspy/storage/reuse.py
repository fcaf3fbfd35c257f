"""`file=`: reuse a saved result while nothing that affects it has changed."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from brmspy.backends.settings import DEFAULT_TREE_DEPTH, FitSettings
from brmspy.errors import BrmspyError, warn
from brmspy.formula import Functions
from brmspy.model import Model
from brmspy.storage.archive import open_archive, refuse_protected
from brmspy.storage.codec import digest
from brmspy.storage.files import (
    FileName,
    is_vacant,
    kind_of,
    load_result,
    locked,
    read,
    refuse_foreign,
    resolve,
    write,
)
from brmspy.storage.registry import DamagedFileError

T = TypeVar("T")
Inputs = Mapping[str, Any]
"""Everything that affects a result, by the words that name it to the user, such as `the seed`."""

ANY = object()
"""As an input: the user left it open, so whatever the saved result used will do."""

_HASHED = "sha256:"
_DERIVED = _HASHED + "derived, 2:"
_CHANGES_SHOWN = 8


@dataclass(frozen=True)
class Derived:
    """An input computed from the others. It is named only when none of them explains a change."""

    value: Any


@dataclass(frozen=True)
class Checkpoint:
    """The progress of a long run. Any storable value will do for it."""

    earlier: Any
    """What an interrupted run with the same inputs saved last, or None."""
    save: Callable[[Any], None]


@dataclass(frozen=True)
class _Found:
    value: Any = None
    finished: bool = False
    objection: str = ""


@dataclass(frozen=True)
class _ResultFile(Generic[T]):
    path: Path
    kind: str
    prints: Mapping[str, str | None]
    functions: Functions | None
    inputs_of: Callable[[T], Inputs] | None

    def look(self) -> _Found:
        if is_vacant(self.path):
            return _Found()
        refuse_foreign(self.path)
        try:
            with open_archive(self.path) as archive:
                header = archive.header
                if header["kind"] == self.kind:
                    value, finished = read(archive, self.functions)[0], header.get("finished", True)
                    prints = header.get("inputs")
                    if finished and self.inputs_of is not None:
                        prints = fingerprints(self.inputs_of(value))
                    elif prints and not self.functions and not any(map(_is_derived, prints.values())):
                        # An older file hashed other records, so only its direct inputs can be compared.
                        prints |= {name: each for name, each in self.prints.items() if _is_derived(each)}
                    objection = self._objection(prints)
                    return _Found(objection=objection) if objection else _Found(value, finished)
        except DamagedFileError:
            return _Found(objection="it is truncated or corrupt")
        raise BrmspyError(
            f"{self.path} holds a saved {header['kind']}, not a {self.kind}, so it will not be overwritten. "
            "Give each result a file of its own."
        )

    def _objection(self, saved: Mapping[str, str | None] | None) -> str:
        if saved is None:
            return "it does not record what its result was computed from"
        now = self.prints
        changed = [name for name in {**now, **saved} if now.get(name, "") not in (None, saved.get(name))]
        direct = [name for name in changed if not _is_derived(now.get(name))]
        changes = [_describe(name, saved.get(name), now.get(name)) for name in direct or changed]
        rest = [f"{len(changes) - _CHANGES_SHOWN} more"] if len(changes) > _CHANGES_SHOWN else []
        return "these changed: " + "; ".join(changes[:_CHANGES_SHOWN] + rest) if changes else ""

    def store(self, value: Any, finished: bool) -> None:
        try:
            write(value, self.path, {"kind": self.kind, "finished": finished, "inputs": self.prints})
        except BrmspyError as error:
            # Raising would throw away what may have taken hours.
            warn(f"The result was not saved. {error}")


def reuse_or_compute(
    file: FileName | None,
    kind: type[T],
    inputs: Callable[[], Inputs],
    compute: Callable[[Checkpoint], T],
    *,
    functions: Functions | None = None,
    inputs_of: Callable[[T], Inputs] | None = None,
) -> T:
    """The result in `file` if it came from these inputs; otherwise a new one, which is saved there.

    Where a result itself tells what it came from, `inputs_of` reads that, and a file from `save` serves too.
    """
    if file is None:
        return compute(Checkpoint(None, lambda progress: None))
    saved = _ResultFile(resolve(file), kind_of(kind), fingerprints(inputs()), functions, inputs_of)
    # Reading takes no lock, so that a folder of finished results may be read-only.
    before = _stamp(saved.path)
    if (found := saved.look()).finished:
        return found.value
    with locked(saved.path):
        # Another process may have done the work while this one waited.
        if _stamp(saved.path) != before and (found := saved.look()).finished:
            return found.value
        refuse_protected(saved.path, found.objection)
        if found.objection:
            warn(f"Refitting, and replacing {saved.path}, because {found.objection}.")
        result = compute(Checkpoint(found.value, lambda progress: saved.store(progress, finished=False)))
        saved.store(result, finished=True)
        return result


def revise(path: Path, kind: type[T], change: Callable[[T], T | None]) -> None:
    """Replace a saved result by `change(result)`, unless that is None, or the file is busy or read-only."""
    with suppress(BrmspyError), locked(path, wait=False):
        if isinstance(saved := load_result(path), kind) and (revised := change(saved)) is not None:
            write(revised, path)


def fingerprints(inputs: Inputs) -> dict[str, str | None]:
    return {name: None if value is ANY else _fingerprint(value) for name, value in inputs.items()}


def _fingerprint(value: Any) -> str:
    """Plain values stay readable, so that a change can be quoted."""
    if isinstance(value, Derived):
        return _DERIVED + digest(value.value, exact=False)
    if value is None or type(value) in (bool, int, float, str):
        return json.dumps(value, ensure_ascii=False)
    return _HASHED + digest(value)


def _is_derived(fingerprint: str | None) -> bool:
    return str(fingerprint).startswith(_DERIVED)


def _describe(name: str, before: str | None, now: str | None) -> str:
    if before is None or now is None:
        return f"{name} ({'new' if before is None else 'no longer used'})"
    if before.startswith(_HASHED) or now.startswith(_HASHED):
        return name
    before, now = ("the default" if value == "null" else value for value in (before, now))
    return f"{name} (from {before} to {now})"


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def fit_inputs(model: Model, settings: FitSettings) -> dict[str, Any]:
    return _model_inputs(model) | _sampler_inputs(settings)


def _model_inputs(model: Model) -> dict[str, Any]:
    specification, design = model.specification, model.design
    # Neither their order nor their spaces change what priors mean.
    priors = sorted(
        digest(("".join(each.text.split()), each.target, each.lb, each.ub)) for each in specification.priors
    )
    return {
        "the formula": ", ".join(specification.formula_lines()),
        "the family": ", ".join(repr(response.family) for response in model.responses),
        "rescor": not model.residuals.has_independent_responses,
        **({"mecor": False} if specification.mecor is False else {}),
        "center": all(response.center for response in specification.responses),
        "the priors": priors,
        "sample_prior": model.sample_prior,
        "the contrasts": dict(sorted(specification.contrasts.items(), key=lambda item: str(item[0]))),
        "the number of rows in the data": model.n_rows,
        "the data's index, or its rows with missing values": (
            _content(design.data.index),
            design.positions,
            design.dropped,
        ),
        **{f"the data in column {name!r}": _content(column) for name, column in design.data.items()},
        **{f"the knots of {name!r}": knots for name, knots in specification.knots.items()},
        **{f"the matrix {name!r} in data2": matrix for name, matrix in specification.data2.items()},
        "the result of a function in the formula, or brmspy's default priors or coding": Derived(
            (model.responses, model.predictors, model.blocks, model.residuals, *model.noisy, *design.latent)
        ),
    }


def _content(column: pd.Series | pd.Index) -> Any:
    """The values, free of the storage that this machine's pandas chose for them."""
    if isinstance(values := column.values, pd.Categorical):
        return values.codes, values.categories.tolist(), values.ordered
    is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind != "O"
    return column.to_numpy() if is_plain else column.tolist()


def _sampler_inputs(settings: FitSettings) -> dict[str, Any]:
    is_default_length = settings.iter is None and settings.warmup is None
    warmup, draws = settings.lengths(default_warmup=0)
    return {
        "chains": settings.chains,
        "iter": None if is_default_length else warmup + draws,
        "warmup": None if is_default_length else warmup,
        "thin": settings.thin,
        **({"until's ESS": settings.until["ess"]} if settings.until else {}),
        "the seed": ANY if settings.seed is None else settings.seed,
        "init": settings.init,
        "adapt_delta": settings.control.get("adapt_delta"),
        "max_treedepth": settings.control.get("max_treedepth", DEFAULT_TREE_DEPTH),
        "the parameterization": settings.parameterization,
        "the backend": settings.backend or os.environ.get("BRMSPY_BACKEND") or ANY,
    }
