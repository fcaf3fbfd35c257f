"""How large a design may be. Each limit is far above real use, and is checked before any allocation."""

from brmspy.errors import BrmspyError

MAX_COLUMNS = 5_000
MAX_GROUP_COLUMNS = 200
MAX_CELLS = 250_000_000
MAX_DEGREE = 25
MAX_CATEGORIES = 200
MAX_MAGNITUDE = 1e150
"""Sums of squares overflow beyond it."""


def check_size(rows: int, columns: int, cells: int, term: str) -> None:
    mend = "If it is an identifier, use a group term such as (1 | g); if it is a number, make it numeric."
    if columns > MAX_COLUMNS:
        raise BrmspyError(
            f"{term} takes the design to {columns:,} columns; the limit is {MAX_COLUMNS:,}. {mend}"
        )
    if cells > MAX_CELLS:
        raise BrmspyError(
            f"{term} takes the design of {rows:,} rows to {cells:,} cells; the limit is {MAX_CELLS:,}. {mend}"
        )
