"""The rules by which labels are matched."""

import numpy as np
import pandas as pd
import pytest

from hippylib_mud.core import labels


def arranged(given, wanted):
    series = pd.Series(range(len(given)), index=given)
    return list(labels.align_vector(series, "data", labels.Labels(wanted, "the sensors")))


@pytest.mark.parametrize(
    ("given", "wanted", "order"),
    [
        (["Right ", "\ufeffleft"], ["left", "right"], [1, 0]),
        (["k", "K"], ["K", "k"], [1, 0]),
        (["a", "a", "B"], ["a", "a", "b"], [0, 1, 2]),
        ([2, 0, 1], [0, 1, 2], [1, 2, 0]),
        (["07", "3"], [3, 7], [1, 0]),
        ([0.1 + 0.2, 1.0], ["1", "0.3"], [1, 0]),
        (["1_12", "11_2"], ["11_2 ", "1_12"], [1, 0]),
        ([("B", 1), ("a", 2)], [("a", 2), ("b", 1)], [1, 0]),
        ([0, 1], ["b", "a"], [0, 1]),
        (["b", "a"], [0, 1], [0, 1]),
        ([0, 1, 2], [9, 4, 7], [0, 1, 2]),
        (["measured"], ["Q"], [0]),
    ],
)
def test_matches(given, wanted, order):
    assert arranged(given, wanted) == order


@pytest.mark.parametrize(
    ("given", "wanted", "message"),
    [
        (["a", "c"], ["a", "b"], "Only in the index of data: 'c'; only in the sensors: 'b'"),
        (["x", "y"], ["a", "b"], "'x', 'y'"),
        (["a", "b", "c"], ["a", "b"], "Only in the index of data: 'c'\\."),
        (["a"], ["a", "b"], "Only in the sensors: 'b'"),
        (["a", "b", "A"], ["b", "a", "a"], "Repeated in the index of data: 'a', 'A'"),
        ([1, 2, 4], [1, 2, 3], "data: 4"),
        ([0, 1, 2], [2, 0, 1], "sort_index"),
    ],
)
def test_mismatches_are_named(given, wanted, message):
    with pytest.raises(ValueError, match=message):
        arranged(given, wanted)


def test_every_form_of_vector_and_covariance():
    wanted = labels.Labels(["a", "b"], "the sensors")
    series = pd.Series({"b": 2, "a": 1})
    for form in (series, dict(series), series.to_frame(), series.to_frame().T, [1, 2]):
        assert list(labels.align_square(form, "covariance", wanted)) == [1, 2]
    matrix = pd.DataFrame([[4, 1], [1, 3]], index=["b", "a"], columns=["b", "a"])
    for form in (matrix, matrix.iloc[::-1], matrix.reset_index(drop=True), matrix.reset_index(drop=True).T):
        assert np.array_equal(labels.align_square(form, "covariance", wanted), [[3, 1], [1, 4]])


def test_names_lead_default_numbers_but_shuffled_numbers_do_not():
    default, shuffled, named = (labels.Labels(names, "") for names in ([0, 1], [1, 0], ["b", "a"]))
    assert labels.leading(None, default, named) is named
    assert labels.leading(default, shuffled) is default
    assert labels.leading(None) is None
