"""xarray objects, Arrow tables and structured arrays give the results of plain arrays in the correct order."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import hippylib_mud as mud

NAMES, PERMUTED_NAMES = ["a", "b", "c"], ["b", "c", "a"]
SENSORS = pd.DataFrame(np.eye(3), NAMES)
FRAME = pd.DataFrame(np.random.default_rng(0).normal([0.5, 0, -0.5], 0.4, (60, 3)), columns=NAMES)
MATRIX = pd.DataFrame([[1.0, 2, 0], [0, 1, 3], [4, 0, 1]], NAMES, ["k", "g", "h"])
MEANS = pd.Series([10.0, 2, 5], NAMES)

TABLE_CONVERTERS = {
    "DataArray": xr.DataArray,
    "DataArray with one coordinate": lambda frame: xr.DataArray(frame.to_numpy(), {"y": list(frame)}, ("x", "y")),
    "DataArray without an index": lambda frame: xr.DataArray(frame.to_numpy(), {"tag": ("y", list(frame))}, ("x", "y")),
    "Dataset": xr.Dataset.from_dataframe,
    "Arrow table": pa.Table.from_pandas,
    "Arrow record batch": pa.RecordBatch.from_pandas,
    "structured array": lambda frame: frame.to_records(index=False),
}
VECTOR_CONVERTERS = {
    "DataArray": xr.DataArray,
    "Dataset": lambda series: xr.Dataset(series.to_dict()),
    "Arrow table": lambda series: pa.Table.from_pylist([series.to_dict()]),
    "record": lambda series: series.to_frame().T.to_records(index=False)[0],
}


@pytest.fixture(params=TABLE_CONVERTERS)
def convert_table(request):
    return TABLE_CONVERTERS[request.param]


@pytest.fixture(params=VECTOR_CONVERTERS)
def convert_vector(request):
    """Return a function that converts a series and permutes its entries."""
    return lambda series: VECTOR_CONVERTERS[request.param](series.iloc[[1, 2, 0]])


def test_population_columns_are_matched(convert_table):
    frame = FRAME.mask(np.eye(60, 3, dtype=bool))
    assert_array_equal(mud.Population(convert_table(frame[PERMUTED_NAMES]), SENSORS).readings.values, frame)
    with pytest.raises(ValueError, match="Only in the columns of table: 'd'"):
        mud.Population(convert_table(frame.rename(columns={"c": "d"})), SENSORS)


def test_population_rows_and_noise_are_matched(convert_vector):
    rows = [convert_vector(row) for _, row in FRAME.iterrows()]
    readings = mud.Population(rows, xr.DataArray(SENSORS), convert_vector(MEANS)).readings
    assert_array_equal(readings.values, FRAME)
    assert_array_equal(readings.noise, MEANS)


@pytest.mark.parametrize("convert", [xr.DataArray, xr.Dataset.from_dataframe, pa.Table.from_pandas])
@pytest.mark.parametrize("last_label", ["Mean", 40])
def test_row_labels_name_the_specimens(convert, last_label):
    labels = [type(last_label)(number) for number in (7, 3, 12)]
    readings = mud.Population(convert(FRAME[:4].set_axis([*labels, last_label]))).readings
    assert readings.specimens == labels + [40] * (last_label == 40)
    assert_array_equal(readings.values, FRAME[: len(readings.specimens)])


@pytest.mark.parametrize("has_time_coordinate", [True, False])
@pytest.mark.parametrize("as_dataset", [True, False])
def test_each_axis_of_a_time_series_is_matched(has_time_coordinate, as_dataset):
    values, times = FRAME.to_numpy().reshape(30, 2, 3), [0.5, 2.0]
    table = xr.DataArray(values, {"time": times, "sensor": NAMES}, ("specimen", "time", "sensor"))
    table = table.sel(sensor=PERMUTED_NAMES)
    table = table.sel(time=times[::-1]) if has_time_coordinate else table.drop_vars("time")
    noise = table[0] ** 2
    readings = mud.Population(table.to_dataset("sensor") if as_dataset else table, SENSORS, noise, times).readings
    assert_array_equal(readings.values, values.reshape(30, 6))
    assert_array_equal(readings.noise, values[0].ravel() ** 2)


def test_a_masked_field_is_a_gap():
    table = np.genfromtxt(["b,a,c", "1,,3", "4,5,6"], delimiter=",", names=True, dtype=int, usemask=True)
    assert_array_equal(mud.Population(table, SENSORS).readings.values, [[np.nan, 1, 3], [5, 4, 6]])


def test_density_problem_inputs_are_matched(convert_table, convert_vector):
    samples = pd.DataFrame(np.random.default_rng(1).normal(size=(1500, 3)), columns=NAMES)
    expected = mud.DensityProblem(samples.to_numpy(), samples.to_numpy(), FRAME.to_numpy(), strict=False)
    table = convert_table(samples)
    problem = mud.DensityProblem(table, table, convert_table(FRAME[PERMUTED_NAMES]), strict=False)
    assert_allclose(problem.ratios, expected.ratios)
    assert problem.parameter_names == NAMES
    assert_allclose(problem.observed.pdf(convert_vector(FRAME.iloc[0])), expected.observed.pdf(FRAME.to_numpy()[0]))


def test_linear_gaussian_inputs_are_matched(convert_vector):
    initial_mean = pd.Series([1.0, 2, 3], MATRIX.columns)
    covariance = pd.DataFrame(np.diag([1.0, 2, 3]) + 0.4, MATRIX.columns, MATRIX.columns)
    expected = mud.LinearGaussianProblem(*map(np.array, (MATRIX, initial_mean, covariance, MEANS, MEANS / 100)))
    problem = mud.LinearGaussianProblem(
        xr.DataArray(MATRIX),
        convert_vector(initial_mean),
        xr.DataArray(covariance.iloc[[2, 0, 1], ::-1]),
        convert_vector(MEANS),
        convert_vector(MEANS / 100),
    )
    assert_allclose(problem.map_point, expected.map_point)
    assert_allclose(problem.posterior_covariance, expected.posterior_covariance)


def test_function_outputs_and_initial_mean_are_matched(convert_vector):
    initial_mean = convert_vector(pd.Series(0.0, ["h", "k", "g"]))  # permuted into the order of MATRIX's columns
    variances = {"h": 1e-12, "g": 100.0, "k": 100.0}
    means = MATRIX @ np.array([2.0, 3, 0])
    observed = stats.norm(xr.DataArray(means[::-1]), 0.01)
    model = mud.FunctionModel(lambda m: convert_vector(MATRIX @ m), initial_mean, variances, observed)
    assert model.parameter_names == ["k", "g", "h"]
    assert_allclose(mud.solve(model).mud_point, [2, 3, 0], atol=1e-5)


def test_evaluate_model_matches_outputs(convert_vector):
    runs = mud.evaluate_model(lambda x: convert_vector(pd.Series(x, NAMES)), xr.DataArray(FRAME[:3]))
    assert (runs.samples.columns, runs.qoi.columns) == (NAMES, PERMUTED_NAMES)
    assert_array_equal(runs.qoi, FRAME[PERMUTED_NAMES][:3])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pa.table({"part": ["P1", "P2"], "a": [1, 2]}), r"table\[0, 'part'\] is 'P1'.*index of a pandas DataFrame"),
        (pa.table({"a": [1, 2], "life": pa.array([1, 2], pa.duration("ns"))}), r"\[0, 'life'\] is the date or dur"),
        (np.zeros(3, [("a", float, 2)]), "records with scalar fields"),
        (xr.Dataset({"a": ("x", [1, 2]), "b": 3}), "must share their dimensions"),
    ],
)
def test_an_unsupported_container_is_refused_with_the_cause(table, message):
    with pytest.raises(ValueError, match=message):
        mud.Population(table)


@pytest.mark.parametrize("convert", [np.asarray, list, pd.Series, xr.DataArray])
@pytest.mark.parametrize("dtype", ["timedelta64[s]", "datetime64[s]"])
def test_times_must_be_numbers(convert, dtype):
    with pytest.raises(ValueError, match=r"times must be .* dates or durations"):
        mud.Population(np.ones((4, 2)), times=convert(np.array([1, 2], dtype)))
