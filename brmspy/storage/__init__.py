"""Saving results as data, and reusing them. docs/saving.md describes the format."""

from brmspy.storage import columns, frames, labels, records  # noqa: F401 (they register their types)
from brmspy.storage.codec import MissingFunction, digest
from brmspy.storage.files import FileName, Saveable, load, resolve, save
from brmspy.storage.inputs import fit_inputs
from brmspy.storage.registry import storable
from brmspy.storage.reuse import ANY, Checkpoint, Derived, Inputs, reuse_or_compute, revise

__all__ = [
    "ANY",
    "Checkpoint",
    "Derived",
    "FileName",
    "Inputs",
    "MissingFunction",
    "Saveable",
    "digest",
    "fit_inputs",
    "load",
    "resolve",
    "reuse_or_compute",
    "revise",
    "save",
    "storable",
]
