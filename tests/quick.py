"""`pytest -p tests.quick` skips a test that starts the sampler or another Python, unless marked `quick`."""

import subprocess
import sys

import pytest

start_process = subprocess.Popen.__init__


def start_unless_python(process, args, *more, **options):
    if args[0] == sys.executable:
        pytest.skip("starts another Python")
    start_process(process, args, *more, **options)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    # Not at the top: conftest.py sets the number of threads before NumPy loads.
    from brmspy.backends.embedded import EmbeddedBackend

    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("quick"):
            patch.setattr(EmbeddedBackend, "sample", lambda *_: pytest.skip("runs the sampler"))
            patch.setattr(subprocess.Popen, "__init__", start_unless_python)
        return (yield)
