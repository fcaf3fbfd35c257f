"""`factorial`, and the resizing of any design."""

import numpy as np
import pandas as pd
import pytest

import brmspy as bp
from brmspy.planning.designs import resized

CELLS = {"a": ["lo", "hi"], "b": [-0.5, 0.5]}


def counts(frame, *columns):
    """The distinct numbers of rows in the cells of some columns, empty cells included."""
    return set(
        pd.crosstab(frame[columns[0]], [frame[each] for each in columns[1:]], dropna=False).to_numpy().ravel()
    )


def test_a_latin_square_is_balanced_in_every_group_of_subjects_and_items():
    between = {"subj": {"group": ["L2", "L1"]}, "item": {"kind": ["noun", "verb"]}}
    design = bp.factorial(subj=16, item=24, within=CELLS, between=between)
    assert counts(design, "subj", "item") == {1}
    assert counts(design, "subj", "a", "b", "kind") == {3}
    assert counts(design, "item", "a", "b", "group") == {2}
    assert (design.groupby("subj")[["group", "list"]].nunique() == 1).all(axis=None)
    assert (design.groupby(["list", "item"])[["a", "b"]].nunique() == 1).all(axis=None)
    assert list(design.a.cat.categories) == ["lo", "hi"]
    assert design.b.dtype == float


def test_full_crossing_and_repeats():
    design = bp.factorial(subj=3, item=2, within=CELLS, repeats=2, counterbalance=False)
    assert counts(design, "subj", "item", "a", "b", "repeat") == {1}
    assert len(design) == 48
    assert counts(bp.factorial(child=5, within=CELLS), "child", "a", "b") == {1}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "subj=40"),
        ({"subj": 0}, "whole number"),
        ({"subj": 4, "within": {"c": "ab"}}, "distinct levels"),
        ({"subj": 4, "within": {"subj": [1, 2]}}, "two columns"),
        ({"subj": 4, "between": {"sub": {"g": [1, 2]}}}, "Did you mean 'subj'"),
        ({"subj": 4, "between": {"subj": [1, 2]}}, "each factor's levels"),
        ({"subj": 2, "between": {"subj": {"g": [1, 2, 3]}}}, "cannot fill"),
        ({"subj": 10**5, "item": 10**5}, "the limit"),
    ],
)
def test_faulty_designs_are_refused(arguments, words):
    with pytest.raises(bp.BrmspyError, match=words):
        bp.factorial(**arguments)


@pytest.mark.parametrize(("subjects", "items"), [(8, 4), (16, 12), (24, 8), (40, 20), (56, 28)])
def test_resizing_keeps_the_groups_and_the_lists_balanced(subjects, items):
    pilot = bp.factorial(subj=24, item=16, within=CELLS, between={"subj": {"group": ["L1", "L2"]}})
    pilot = pilot.drop(columns="list").sample(frac=1, random_state=subjects).astype({"subj": str})
    design = resized(pilot, {"subj": subjects, "item": items}, ["a", "b", "group"], ["subj", "item"])
    assert (design.subj.nunique(), design.item.nunique(), len(design)) == (subjects, items, subjects * items)
    assert counts(design, "subj", "a", "b") == {items // 4}
    assert counts(design, "item", "a", "b", "group") == {subjects // 8}


@pytest.mark.parametrize("size", range(3, 70, 6))
def test_unequal_groups_keep_their_proportions_when_rows_are_missing(size):
    pilot = bp.factorial(subj=30, item=6, within={"c": [0, 1]}).sample(frac=0.8, random_state=size)
    pilot = pilot.assign(patient=pilot.subj > 20, age=np.sin(pilot.subj))
    design = resized(pilot, {"subj": size}, ["c", "patient", "age"], ["subj", "item"])
    assert design.groupby("subj").patient.first().sum() == size // 3


def test_nested_levels_are_new_in_each_copy_and_crossed_ones_are_not():
    pilot = bp.factorial(pupil=12, item=2, between={"pupil": {"school": [1, 2, 3]}}).assign(row=range(24))
    groups = ["school", "pupil", "item", "row"]
    assert resized(pilot, {"school": 7}, [], groups)[groups].nunique().tolist() == [7, 28, 2, 56]
    assert resized(pilot, {"pupil": 30}, [], groups)[groups].nunique().tolist() == [3, 30, 2, 60]
    assert resized(pilot, {"repeats": 3}, [], groups)[groups].nunique().tolist() == [3, 12, 2, 72]
    assert len(resized(pilot, {"rows": 31}, [], groups)) == 31
    repeated = bp.factorial(subj=4, repeats=3)
    assert [counts(resized(repeated, {"repeats": n}, [], ["subj"]), "subj", "repeat") for n in (2, 7)] == [
        {1},
        {1},
    ]
    assert len(resized(repeated, {"repeats": 7}, [], ["subj"])) == 28


@pytest.mark.parametrize("sizes", [{"school": 8, "room": 16}, {"room": 16, "school": 8}])
def test_nested_sizes_hold_in_any_order(sizes):
    frame = pd.DataFrame({"school": np.arange(24) // 6, "room": np.arange(24) // 2})
    assert resized(frame, sizes, [], list(sizes)).nunique().to_dict() == sizes


@pytest.mark.parametrize("step", [2, 0.5])
@pytest.mark.parametrize("size", [2, 7])
def test_a_numeric_predictor_keeps_its_start_and_its_steps(step, size):
    frame = bp.factorial(subj=3, within={"age": 8 + step * np.array([3, 1, 2, 0])})
    grown = resized(frame, {"age": size}, ["age"], ["subj"])
    assert grown.groupby("subj")["age"].agg(list).tolist() == [list(8 + step * np.arange(size))] * 3


def test_uneven_steps_are_not_continued():
    with pytest.raises(bp.BrmspyError, match="not evenly spaced"):
        resized(bp.factorial(subj=3, within={"week": [0, 1, 4]}), {"week": 5}, ["week"], ["subj"])
