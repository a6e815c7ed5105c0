"""A row is a statistic only if its label says so."""

import numpy as np
import pandas as pd
import pytest

import hippylib_mud as mud


def build_frame(labels):
    return pd.DataFrame(np.random.default_rng(0).normal(5, 1, (len(labels), 3)), pd.Index(labels, tupleize_cols=False))


SPECIMEN_NAMES = [f"S{i}" for i in range(6)]
STATISTIC_LABELS = [
    "Mean batch A", "std", "Min", "MAX.", "25%", "Total", "Std. Dev.", " mean ", "Subtotal 1", "Grand Total",
    "Mean (A)", "mean_B", "St.Dev", "STDEV.S", "S.D.", "SD (n = 6)", "CV (%)", "%RSD", "Standard deviation [bar]", "n",
    "count", "Sum", "Median", "Min batch A", "95th percentile", "Mean ± SD", "Mittelwert", "Écart-type", "All",
    "Oak Average", ("batch A", "std"), ("Total", ""),
]  # fmt: skip
SPECIMEN_LABELS = [
    "Max-3", "Max 3", "Max3", "Minerva", "reference", "aged", "N1", "N 1", "Std-1", "Std 2", "standard",
    "Total-3", "SD4", "Lot 2 SE", "min cure", "max load", "SUM159", "meander", "Summit", "Q1", "10%", "100%",
    7, np.nan, ("Max", 3),
]  # fmt: skip


@pytest.mark.parametrize("label", STATISTIC_LABELS, ids=str)
@pytest.mark.parametrize("index", [0, 3, 6])
def test_only_the_row_of_a_statistic_is_omitted_and_reported(label, index):
    frame = build_frame([*SPECIMEN_NAMES[:index], label, *SPECIMEN_NAMES[index:]])
    population = mud.Population(frame)
    np.testing.assert_array_equal(population.readings.values, np.delete(frame.to_numpy(), index, axis=0))
    assert population.readings.specimens == SPECIMEN_NAMES
    assert population.readings.omissions == (f"row {label!r}, a statistic",)
    assert f"omitted row {label!r}" in repr(population)


@pytest.mark.parametrize("label", SPECIMEN_LABELS, ids=str)
def test_a_specimen_equal_to_the_mean_is_retained(label):
    frame = build_frame([*SPECIMEN_NAMES, label])
    frame.iloc[-1] = frame.iloc[:-1].mean()
    readings = mud.Population(frame).readings
    np.testing.assert_array_equal(readings.values, frame)
    assert readings.omissions == ()


@pytest.mark.parametrize(
    ("specimen_labels", "statistic_labels"),
    [
        (["Anna", "Paul", "Max"], []),
        (["Ash", "Elm", "Oak"], ["Min", "Max"]),
        (["Ash", "Elm", "Oak"], ["SD"]),
        (["L", "M", "N"], ["Mean"]),
        (["SB", "SC", "SD", "SE"], ["mean", "sd", "se"]),
        (["control", "25%", "50%", "75%"], ["Mean"]),
        (["S1", "S2"], ["count", "mean", "std", "min", "25%", "50%", "75%", "max"]),
        (["S1", "S2", "S3", "S4"], ["5%", "95%"]),
        (["S-C", "S-D", "S-E"], []),
        (["C1", "C2", "C3", "C4", "50%", "50%"], []),
        (["S1 mean", "S2 mean", "S3 mean"], ["Mean", "Total"]),
        (["A1", "A2", "B1", "B2"], ["Mean A", "SD A", "Mean B", "SD B"]),
    ],
)
def test_an_ambiguous_label_is_classified_by_the_other_labels(specimen_labels, statistic_labels):
    assert mud.Population(build_frame(specimen_labels + statistic_labels)).readings.specimens == specimen_labels


def test_specimens_named_by_a_percentage_are_retained_between_subtotals():
    frame = build_frame(["plain", "plain", "Mean", "25%", "25%", "Mean", "50%", "50%", "Mean"])
    np.testing.assert_array_equal(mud.Population(frame).readings.values, frame.drop("Mean"))


def test_an_unlabelled_row_is_never_a_statistic():
    values = build_frame(SPECIMEN_NAMES).to_numpy()
    table = np.vstack([values, values.mean(axis=0)])
    np.testing.assert_array_equal(mud.Population(table).readings.values, table)
