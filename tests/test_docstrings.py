"""Every public call documents its arguments, its result and an example, and every example runs."""

import doctest
import inspect
import re
from pkgutil import resolve_name

import pytest

import brmspy as bp
from brmspy import likelihood
from docs.outputs import BLOCK
from tests.test_manual import DOCS, read

PAGE = read(DOCS / "api.md")
REFUSED = re.compile(r"\*\*(unknown|lacking|others)")  # These catch a keyword only to advise on it.
MADE_BY_USERS = [getattr(likelihood, name) for name in likelihood.__all__]


def public_calls():
    """The functions and classes that users call, and the methods of every class on the API page."""
    calls = {name: getattr(bp, name) for name in bp.__all__}
    calls |= {kind.__name__: kind for kind in MADE_BY_USERS}
    for kind in filter(inspect.isclass, map(resolve_name, re.findall(r"(?m)^::: (\S+)", PAGE))):
        for name, method in inspect.getmembers(kind, inspect.isfunction):
            if not name.startswith("_") and not name.endswith("blocks"):
                calls[method.__qualname__] = method
    return calls


CALLS = public_calls()
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def section(call, title):
    found = re.search(rf"(?m)^{title}:\n((?:    .*\n?)+)", inspect.cleandoc(call.__doc__ or ""))
    return found[1] if found else ""


def examples(call):
    return [example.source for example in doctest.DocTestParser().get_examples(section(call, "Examples"))]


@each_call
def test_a_call_documents_its_arguments_its_result_and_an_example(call):
    assert call.__name__ in "".join(examples(call)) or (call in (bp.Fit, bp.LikelihoodFit) and examples(call))
    if inspect.isclass(call) and call not in MADE_BY_USERS:
        return
    assert inspect.isclass(call) or section(call, "Returns")
    described = set(re.findall(r"(?m)^    \**(\w+): \S", section(call, "Args")))
    parameters = inspect.signature(call).parameters.values()
    named = {each.name for each in parameters if each.kind != each.VAR_KEYWORD} - {"self"}
    assert named <= described
    rest = [each for each in parameters if each.kind == each.VAR_KEYWORD and not REFUSED.match(str(each))]
    if rest:  # What `**` takes is described as a whole, or keyword by keyword. A family may have one link.
        assert described - named or rest[0].name == "links"
    else:
        assert described == named


@pytest.fixture(scope="module")
def names():
    namespace = {}
    exec("".join(block["code"] for block in BLOCK.finditer(PAGE)), namespace)
    return namespace


@each_call
@pytest.mark.filterwarnings("ignore::brmspy.BrmspyWarning")
def test_the_example_runs(call, names, tmp_path, monkeypatch):
    from matplotlib import pyplot

    monkeypatch.chdir(tmp_path)
    try:
        exec("".join(examples(call)), dict(names))
    finally:
        pyplot.close("all")
