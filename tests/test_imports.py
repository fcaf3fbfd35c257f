"""What a new process loads, which is most of the wait for a small model."""

import subprocess
import sys

FIRST_FIT = """
import sys
from brmspy import brm

rows = range(60)
data = {"g": [k % 10 for k in rows], "x": [k % 3 for k in rows], "y": [k * k % 17 for k in rows]}
str(brm("y ~ x + (x | g)", data, seed=1, backend="embedded").summary())
print(*sys.modules)
"""
UNNEEDED = {
    *(f"brmspy.{name}" for name in ("criteria", "pruning", "plots", "reports", "likelihood", "inference")),
    *(f"scipy.{name}" for name in ("stats", "optimize", "interpolate", "ndimage", "sparse.linalg")),
    *("arviz", "arviz_base", "arviz_stats", "xarray", "matplotlib", "cmdstanpy", "formulae"),
}
TAGS = "import brmspy as bp; from brmspy.storage.registry import BY_TAG; {}; print(sorted(BY_TAG))"


def output_of(script):
    return subprocess.check_output([sys.executable, "-c", script], text=True)


def test_a_first_fit_and_its_summary_load_nothing_else():
    unavoidable = output_of(
        "import sys, scipy.sparse; print(*sys.modules)"
    ).split()  # Older SciPy loads more.
    assert not UNNEEDED.difference(unavoidable).intersection(output_of(FIRST_FIT).split())


def test_load_alone_knows_every_type_that_can_be_saved():
    assert output_of(TAGS.format("bp.load")) == output_of(TAGS.format("[getattr(bp, n) for n in bp.__all__]"))
