"""A value of the wrong kind, such as a column in place of its name, gets an error in the user's terms."""

from inspect import getmembers, isfunction, signature

import pytest

import brmspy as bp
from tests.posterior.handmade import made_up_fit, study

FIT = made_up_fit("y ~ x + f + (x | g)", iter=100)
COLUMN = study()["x"]


@pytest.mark.parametrize(
    ("method", "options", "named"),
    [
        ("fixef", {"pars": 3}, "coefficient '3'"),
        ("ranef", {"groups": [["g"]]}, "grouping factor"),
        ("as_draws_df", {"variable": 3}, "No parameter"),
        ("fitted", {"dpar": ["sigma"]}, "dpar takes one name"),
        ("residuals", {"method": ["fitted"]}, "method must be"),
        ("bayes_R2", {"method": COLUMN}, "method must be"),
        ("hypothesis", {"hypothesis": "x > 0", "group": COLUMN}, "group takes one name"),
        ("emmeans", {"specs": "f", "var": ["x"]}, "var takes one name"),
        ("emmeans", {"specs": [["f"]]}, "not among the model's predictors"),
        ("conditional_effects", {"effects": 3}, "not among the model's predictors"),
        ("conditional_effects", {"int_conditions": [0, 5]}, "int_conditions takes a dict"),
        ("pp_check", {"x": COLUMN}, "x takes one name"),
        ("plot_calibration", {"cv": COLUMN}, "cv must be"),
        ("plot_shrinkage", {"resp": COLUMN}, "resp takes one name"),
    ],
)
def test_the_error_names_the_argument(method, options, named):
    with pytest.raises(bp.BrmspyError, match=named):
        getattr(FIT, method)(**options)


FLAGS = [
    (result, method, name)
    for result in (FIT, FIT.emmeans("f"))
    for method, function in getmembers(type(result), isfunction)
    for name, parameter in signature(function).parameters.items()
    if parameter.annotation == "bool" and not method.startswith("_")
]


@pytest.mark.parametrize("value", [COLUMN.to_numpy(), "FALSE"], ids=["array", "text"])
@pytest.mark.parametrize(("result", "method", "name"), FLAGS)
def test_a_flag_is_true_or_false(result, method, name, value):
    with pytest.raises(bp.BrmspyError, match=f"{name} must be True or False"):
        getattr(result, method)(*["x > 0"] * (method == "hypothesis"), **{name: value})


def test_an_update_with_a_column_that_came_later_names_newdata():
    fit = bp.Fit(FIT.posterior)
    fit._source = study()
    with pytest.raises(bp.BrmspyError, match="no column 'later'.*newdata="):
        fit.update(". ~ . + later")


def test_a_function_of_a_fit_has_the_name_and_the_help_of_its_method():
    assert bp.fixef.__name__ == "fixef"
    assert bp.fixef.__doc__.splitlines()[0] == bp.Fit.fixef.__doc__.splitlines()[0]
    assert bp.fixef(FIT, pars="x").equals(FIT.fixef(pars="x"))
