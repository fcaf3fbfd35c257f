"""`--reseed N` runs the tests on other draws, and notes which use any. `--sampled` selects those."""

import os
import sys
from functools import cache, partialmethod, wraps
from pathlib import Path

import pytest

NOTED = "brmspy/sampled"
uses = []
"""Grows whenever an engine runs, or a cached fit is handed out."""


def cached_fit(function):
    """`functools.cache`, under which every caller counts as using draws."""
    cached = cache(function)

    @wraps(function)
    def noting(*arguments, **options):
        uses.append(function)
        return cached(*arguments, **options)

    return noting


def sample_noting(backend, sample, *arguments, **options):
    uses.append(sample)
    return sample(backend, *arguments, **options)


def pytest_addoption(parser):
    parser.addoption("--reseed", type=int, metavar="N", help="shift the sampler's seeds; 0 leaves them")
    parser.addoption("--sampled", action="store_true", help="only tests that used draws under a --reseed")


def pytest_configure(config):
    if (shift := config.getoption("reseed")) is None:
        return
    os.environ["BRMSPY_TEST_RESEED"] = str(shift)
    if shift:
        sys.path.insert(0, str(Path(__file__).parent))  # Some tests hand this list to their children.
        os.environ["PYTHONPATH"] = sys.path[0]
    from tests.reseeding.sitecustomize import ENGINES

    for engine in ENGINES:
        engine.sample = partialmethod(sample_noting, engine.sample)
    config.pluginmanager.register(Recorder(config))


def pytest_collection_modifyitems(config, items):
    if config.getoption("sampled"):
        noted = set(config.cache.get(NOTED, ()))
        if not noted:
            raise pytest.UsageError("--sampled needs an earlier run with --reseed, such as --reseed 0.")
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid not in noted])
        items[:] = [item for item in items if item.nodeid in noted]


class Recorder:
    def __init__(self, config):
        self.config, self.fixtures, self.tests = config, set(), set()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef, request):
        before = len(uses)
        try:
            return (yield)
        finally:
            if len(uses) > before:
                self.fixtures.add((request.node, fixturedef.argname))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        uses.clear()
        try:
            return (yield)
        finally:
            if uses or any(
                node in item.listchain() and name in item.fixturenames for node, name in self.fixtures
            ):
                item.user_properties.append((NOTED, True))

    def pytest_runtest_logreport(self, report):
        """Reports also reach the main process from parallel workers."""
        if (NOTED, True) in report.user_properties:
            self.tests.add(report.nodeid)

    def pytest_sessionfinish(self):
        if not hasattr(self.config, "workerinput"):
            self.config.cache.set(NOTED, sorted(self.tests.union(self.config.cache.get(NOTED, ()))))
