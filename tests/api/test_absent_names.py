"""A line of an R script that has no counterpart says what to write instead."""

import pytest

import brmspy as bp
from brmspy.api.arguments import _ABSENT_FUNCTIONS


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("add_criterion", "cached"),
        ("LOO", r"loo\(\)"),
        ("hypotesis", "Did you mean 'hypothesis'"),
    ],
)
def test_an_absent_function_names_its_replacement(name, advice):
    with pytest.raises(AttributeError, match=f"no '{name}'.*{advice}"):
        getattr(bp, name)


def test_no_advice_is_for_a_name_that_exists():
    assert [name for names in _ABSENT_FUNCTIONS for name in names.split() if hasattr(bp, name)] == []
