"""Seeds that depend on what a job is, never on when or where it runs."""

import hashlib
import json


def derive_seed(seed: int, *labels: object) -> int:
    """A seed for Stan or NumPy, from the user's and from labels such as a formula's text and a fold."""
    text = json.dumps([str(part) for part in (seed, *labels)])
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:4]) >> 1
