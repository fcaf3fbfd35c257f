import json

import numpy as np
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays

from brmspy.backends.encoding import locate_variables, to_json


@settings(derandomize=True, deadline=None)
@given(arrays(np.float64, array_shapes(min_dims=0)))
def test_json_keeps_every_double_exactly(array):
    for value in (array, array.T):
        np.testing.assert_array_equal(
            np.array(json.loads(to_json({"x": value}))["x"], dtype=float), value, strict=True
        )


def test_json_takes_the_types_that_numpy_gives():
    values = {"a": True, "b": np.array([True, False]), "c": np.int32(3), "d": np.float32(0.1), "e": range(2)}
    assert to_json(values) == b'{"a":1,"b":[1,0],"c":3,"d":0.10000000149011612,"e":[0,1]}'


@settings(derandomize=True, deadline=None, max_examples=30)
@given(array_shapes(min_dims=0, max_dims=4, max_side=3))
def test_columns_go_back_to_their_indices(shape):
    indices = [index[::-1] for index in np.ndindex(shape[::-1])]
    columns = ["z_1", *(".".join(["z", *(str(i + 1) for i in index)]) for index in indices), "zz.1"]
    table = np.random.default_rng(0).normal(size=(2, 3, len(columns)))
    values = locate_variables(columns, ["z"])["z"].extract(table)
    assert values.shape == (2, 3, *shape)
    for position, index in enumerate(indices, start=1):
        np.testing.assert_array_equal(values[:, :, *index], table[:, :, position])
