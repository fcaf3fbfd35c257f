import json

import pytest

import brmspy as bp
from tests.fixtures.make_saved_fit import FOLDER, make, results


def check(path):
    expected, fit = json.loads(path.with_suffix(".json").read_text()), bp.load(path)
    found = results(fit, expected["newdata"])
    assert found["texts"] == expected["texts"]
    for name, numbers in expected["numbers"].items():
        assert found["numbers"][name] == pytest.approx(numbers, rel=1e-9, abs=1e-12), name
    assert "Number of observations: 59" in repr(fit)
    with pytest.warns(bp.BrmspyWarning):
        assert fit.update("log(rt) ~ f", iter=40).nobs == 59


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.brmspy")), ids=lambda path: path.name)
def test_a_fit_saved_by_an_earlier_release_gives_the_same_numbers(path):
    check(path)


def test_a_fit_saved_by_this_release_does_too(tmp_path):
    check(make(tmp_path))
