"""How large a formula may be. Each limit is far above real use."""

MAX_CHARACTERS = 20_000
MAX_NESTING = 30
MAX_TERMS = 2_000
MAX_GROUP_TERMS = 200
MAX_PRODUCTS = 200_000
"""Pairs of terms multiplied in one expansion, which bounds its time even where few are distinct."""
