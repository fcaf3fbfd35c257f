"""The public data and reference results beside the checkout, read in place."""

import json
from pathlib import Path

import pandas as pd
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def shared_path(*parts):
    path = SHARED.joinpath(*parts)
    if not path.exists():
        pytest.skip(f"{path} is absent", allow_module_level=True)
    return path


def read_data(name, factors=()):
    frame = pd.read_csv(shared_path("data", name))
    return frame.astype(dict.fromkeys(factors, "category"))


def read_reference(*parts):
    return json.loads(shared_path("reference", *parts).read_text())
