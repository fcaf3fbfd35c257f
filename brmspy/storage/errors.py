"""Why a file cannot be read."""

from brmspy.errors import BrmspyError


class DamagedFileError(BrmspyError):
    """The file is brmspy's, but it was cut short or altered."""


class NewerFileError(BrmspyError):
    """A later release wrote the file."""
