import os

import pytest

# Before NumPy loads: the workers and their chains already fill the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["BRMSPY_BACKEND"] = "embedded"
os.environ["MPLBACKEND"] = "Agg"

pytest_plugins = ["tests.reseeding.plugin"]


def pytest_runtest_setup(item):
    if item.get_closest_marker("cmdstan"):
        from brmspy.backends.cmdstan.installation import require_installation
        from brmspy.errors import BrmspyError

        try:
            require_installation().check_toolchain()
        except BrmspyError as error:
            pytest.skip(str(error))


def forbid_skip_in_ci(report):
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped in CI. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return forbid_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return forbid_skip_in_ci((yield))
