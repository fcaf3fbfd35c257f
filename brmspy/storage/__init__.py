"""Saving results as data, and reusing them. docs/saving.md describes the format."""

from brmspy.storage import model_types, pandas_types  # They register their types.
from brmspy.storage.codec import digest
from brmspy.storage.files import FileName, Saveable, load_result, resolve
from brmspy.storage.registry import storable
from brmspy.storage.reuse import Checkpoint, Derived, fit_inputs, reuse_or_compute, revise
