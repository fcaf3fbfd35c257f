"""Every way of giving a matrix reads as the same one, by label."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from brmspy import BrmspyError
from brmspy.design.labelled import read_data2

IDS = [7, 3, 12, 5, 40, 1, 2, 9]


def frame(values):
    return pd.DataFrame(values, index=IDS, columns=IDS)


def from_file(values, **options):
    padded = frame(values).rename(index="{:03}".format, columns="{:03}".format)
    return pd.read_csv(io.StringIO(padded.to_csv()), **options)


@pytest.mark.parametrize("density", [0.1, 1])
@pytest.mark.parametrize(
    "given",
    [
        frame,
        lambda values: frame(values).iloc[::-1].sort_index(axis=1),
        lambda values: frame(values).rename(index=float, columns=" {} ".format).astype("Float64"),
        lambda values: frame(values).reset_index(drop=True),
        lambda values: from_file(values, index_col=0),
        from_file,
        lambda values: (values, np.array(IDS)),
        lambda values: (sparse.coo_matrix(values), IDS),
        lambda values: pd.DataFrame.sparse.from_spmatrix(sparse.csr_array(values), index=IDS, columns=IDS),
    ],
)
def test_entries_are_found_by_label(given, density):
    values = sparse.random(8, 8, density, random_state=1).toarray()
    matrix = read_data2({"A": given(values)})["A"]
    rows = matrix.positions([str(each) for each in IDS], "levels")
    np.testing.assert_allclose(matrix.dense(rows), values)
    np.testing.assert_allclose(matrix.sparse()[rows][:, rows].toarray(), values)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.eye(8), "never by position"),
        ((np.eye(8), IDS[1:]), "8 x 8, with 7 labels"),
        ((np.eye(2), ["a", " a"]), "more than once: 'a'"),
        (frame(np.eye(8)).rename(columns={7: "x"}), "no column for '7'"),
        (frame(np.eye(8)).replace(0, np.nan), "missing or infinite"),
        (frame(np.eye(8)).replace(0, "none"), "only numbers"),
        (frame(np.tri(8)), "not symmetric"),
        (frame(np.eye(8)), "no row for these levels: '99'"),
    ],
)
def test_a_bad_matrix_is_refused_with_its_cause(given, message):
    def use():
        matrix = read_data2({"A": given})["A"]
        matrix.require_symmetric()
        matrix.positions(["7", "99"], "levels")

    with pytest.raises(BrmspyError, match=message):
        use()
