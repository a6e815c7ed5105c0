"""Labelled parameters are matched by name with those of `initial_mean`."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import xarray as xr

import hippylib_mud as mud
from hippylib_mud.sampling.ensemble import as_block

NAMES = ["stiffness", "damping", "mass"]
POINT = pd.Series([0.1, 0.2, 0.3], NAMES)
PERMUTED = POINT.iloc[[1, 2, 0]]
SAMPLES = pd.DataFrame(np.random.default_rng(0).normal(size=(5, 3)), columns=NAMES)
A = pd.DataFrame([[1.0, 2, 0], [0, 3, 1], [1, 0, 5]], columns=NAMES)


def build_model(names=NAMES):
    """Return a linear model with its parameters in the order of `names`, and the list of its function's arguments."""
    matrix, arguments = A[names].to_numpy(), []

    def predict(parameter):
        arguments.append(parameter.copy())
        return matrix @ parameter

    observed = scipy.stats.norm([1, 2, 3], 0.1)
    return mud.FunctionModel(predict, pd.Series(0.0, names), 1, observed, lambda _: matrix), arguments


@pytest.mark.parametrize("call", [lambda m, p: mud.solve(m, start=p), lambda m, p: mud.check_jacobian(m, at=p)])
@pytest.mark.parametrize(
    "point",
    [PERMUTED, PERMUTED.to_dict(), PERMUTED.to_frame(), PERMUTED.to_frame().T, xr.DataArray(PERMUTED), POINT.tolist()],
)
def test_point_is_matched_by_name(call, point):
    model, arguments = build_model()
    call(model, point)
    np.testing.assert_allclose(arguments[0], POINT)


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        xr.DataArray,
        xr.Dataset.from_dataframe,
        lambda frame: frame.to_records(index=False),
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.to_dict("records"),
        lambda frame: [row for _, row in frame.iterrows()],
    ],
)
def test_samples_are_matched_by_name(convert):
    result = mud.solve(build_model()[0])
    expected = result.check_consistency(SAMPLES.to_numpy()).scores
    np.testing.assert_allclose(result.check_consistency(convert(SAMPLES[PERMUTED.index])).scores, expected)


@pytest.mark.parametrize("sample", [PERMUTED, PERMUTED.to_dict()])
def test_single_sample_is_matched_by_name(sample):
    layout = mud.solve(build_model()[0]).space.layout
    np.testing.assert_array_equal(as_block(layout, sample, "samples"), POINT.to_frame())


def test_result_and_samples_of_a_model_in_another_order_are_matched_by_name():
    other = mud.solve(build_model(PERMUTED.index)[0])
    model, arguments = build_model()
    result = mud.solve(model, start=other)
    np.testing.assert_allclose(arguments[0], pd.Series(other.map_point, PERMUTED.index)[NAMES])
    samples = other.sample_consistent(5, seed=0)
    expected = result.check_consistency(pd.DataFrame(samples.to_numpy(), columns=PERMUTED.index)[NAMES].to_numpy())
    np.testing.assert_allclose(result.check_consistency(samples).scores, expected.scores)


def test_unknown_names_and_unequal_columns_are_rejected():
    model, _ = build_model()
    with pytest.raises(ValueError, match=r"'weight'.*initial_mean: 'mass'"):
        mud.solve(model, start=POINT.rename({"mass": "weight"}))
    result = mud.solve(model)
    with pytest.raises(ValueError, match=r"'weight'.*initial_mean: 'mass'"):
        result.check_consistency(SAMPLES.rename(columns={"mass": "weight"}))
    with pytest.raises(ValueError, match=r"one length, but have \[1, 5\]"):
        result.check_consistency(SAMPLES.to_dict("list") | {"mass": 1.0})
