import io
import sys

import pytest

from brmspy.backends import progress


class OutStream(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(
    ("enabled", "quiet", "shown"), [(True, 0, True), (False, 0, False), (True, 1e9, False)]
)
def test_a_notebook_gets_a_bar_for_long_work_only(monkeypatch, enabled, quiet, shown):
    monkeypatch.setattr(sys, "stdout", OutStream())
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet)
    with progress.ProgressBar("Folds", 10, enabled) as bar:
        bar.show(3)
    assert ("3/10" in sys.stdout.getvalue()) == shown
