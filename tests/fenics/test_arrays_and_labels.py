"""Arrays stand in for dolfin's matrices and vectors, and labelled data meet the right sensors."""

import tracemalloc

import dolfin as dl
import hippylib as hp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from models import HandWritten, steady
from reference import WORLD

import hippylib_mud as mud
from hippylib_mud.core import parallel
from hippylib_mud.fenics.tables import table_data
from hippylib_mud.fenics.vectors import as_vectors
from hippylib_mud.problems.synthetic import field
from hippylib_mud.sampling import ensemble

pytestmark = pytest.mark.parallel

NAMES = ["left", "right", "top"]
UNTIDY, SHUFFLE = ["TOP ", " Left", "right"], [2, 0, 1]  # the same sensors, and their places in NAMES
POINTS = pd.DataFrame([[0.25, 0.5], [0.75, 0.5], [0.5, 0.75]], NAMES, ["x", "y"])  # vertices of the mesh
MEAN = np.array([1.0, -2.0, 3.0])
COVARIANCE = np.array([[1.0, 0.5, 0.2], [0.5, 2.0, -0.3], [0.2, -0.3, 3.0]]) / 100
TABLE = np.random.default_rng(0).multivariate_normal(MEAN, COVARIANCE, 20)


@pytest.fixture(scope="module")
def model():
    return steady(sensors=POINTS.to_numpy())


@pytest.fixture(scope="module")
def result(model):
    return mud.solve(model)


@pytest.fixture(scope="module")
def picks(model):
    """B as an array: a 1 for the unknown at each sensor."""
    positions = np.vstack(WORLD.allgather(model.prior.Vh.tabulate_dof_coordinates()))
    return np.isclose(POINTS.to_numpy()[:, None], positions).all(axis=2).astype(float)


def assert_density(misfit, model, mean=MEAN, covariance=COVARIANCE):
    """The misfit of u = x + 2y, against the formula."""
    gap = POINTS.to_numpy() @ [1, 2] - mean
    cost = misfit.cost([field("x[0] + 2 * x[1]", model.prior.Vh)])
    assert cost == pytest.approx(gap @ np.linalg.solve(covariance, gap) / 2)


@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist, scipy.sparse.coo_matrix, pd.DataFrame])
def test_an_array_as_B(model, picks, form):
    B = form(picks)
    np.testing.assert_allclose(mud.readings(B, field("x[0]", model.prior.Vh)), POINTS.x)
    assert_density(mud.GaussianObservation(B, MEAN, COVARIANCE), model)
    assert_density(mud.GaussianObservation.from_samples(B, TABLE), model, TABLE.mean(axis=0), np.cov(TABLE.T))
    assert_density(mud.GaussianObservation.from_readings(B, TABLE, 20 * COVARIANCE), model, TABLE.mean(axis=0))


@pytest.mark.parametrize("wrap", [lambda model: model, HandWritten])
def test_an_array_as_B_gives_the_stock_misfits_answer(model, result, picks, wrap):
    misfit = mud.GaussianObservation(picks, model.misfit.d, model.misfit.noise_variance)
    found = mud.solve(wrap(hp.Model(model.problem, model.prior, misfit)))
    assert (found.mud_point - result.mud_point).norm("l2") < 1e-5 * result.mud_point.norm("l2")


def test_the_hessian_of_an_array_B_needs_no_earlier_state(model, picks):
    u, out = field("x[0]", model.prior.Vh), field("0", model.prior.Vh)
    mud.GaussianObservation(picks, MEAN, 0.5).apply_ij(hp.STATE, hp.STATE, u, out)
    np.testing.assert_allclose(np.concatenate(WORLD.allgather(out.get_local())), picks.T @ POINTS.x / 0.5)


def test_bad_arrays_as_B(model, picks):
    x = [field("x[0]", model.prior.Vh)]
    cases = [
        (picks[:, :-1], "B has 168 columns, but the state has 169"),
        (picks * [[1], [0], [1]], "first row 1: they observe nothing"),
        (scipy.sparse.csr_array(picks) * np.nan, "must be finite"),
        (scipy.sparse.csr_array(picks) * 1j, "real numbers"),
        (picks[None], "one row for each datum"),
        ("B.npy", "not a str"),
    ]
    if WORLD.size > 1:
        cases.append((np.roll(picks, WORLD.rank, axis=1), "same on every rank"))
    for B, cause in cases:
        with pytest.raises(ValueError, match=cause):
            mud.GaussianObservation(B, MEAN, 1).cost(x)


@pytest.mark.parametrize("source", ["points", "frame"])
def test_data_are_matched_with_the_labels_of_B(model, picks, source):
    B = mud.observe_points(model.prior.Vh, POINTS) if source == "points" else pd.DataFrame(picks, NAMES)
    mean, table = pd.Series(MEAN[SHUFFLE], UNTIDY), pd.DataFrame(TABLE[:, SHUFFLE], columns=UNTIDY)
    covariance = pd.DataFrame(COVARIANCE, NAMES, NAMES).iloc[[1, 0, 2], ::-1]
    for form in (mean, mean.to_dict(), mean.to_frame(), mean.to_frame().T):
        assert_density(mud.GaussianObservation(B, form, covariance), model)
    assert_density(mud.GaussianObservation(B, MEAN, mean**2), model, covariance=np.diag(MEAN**2))
    for rows in (table, table.to_dict("records"), [row.iloc[np.roll([0, 1, 2], i)] for i, row in table.iterrows()]):
        np.testing.assert_array_equal(mud.GaussianObservation.from_samples(B, rows).sensors.table, TABLE)
    assert_density(mud.GaussianObservation.from_readings(B, table, 20 * covariance), model, TABLE.mean(axis=0))
    with pytest.raises(ValueError, match=r"'bottom'.*'top'"):
        mud.GaussianObservation(B, mean.rename({"TOP ": "bottom"}), 1)


@pytest.mark.parametrize("convert", [xr.DataArray, xr.Dataset.from_dataframe])
def test_xarray_points_and_data_are_matched(model, convert):
    B = mud.observe_points(model.prior.Vh, convert(POINTS[["y", "x"]]))
    mean = xr.DataArray(pd.Series(MEAN[SHUFFLE], UNTIDY))
    covariance = xr.DataArray(pd.DataFrame(COVARIANCE, NAMES, NAMES).iloc[[1, 0, 2], ::-1])
    assert_density(mud.GaussianObservation(B, mean, covariance), model)
    table = convert(pd.DataFrame(TABLE[:, SHUFFLE], columns=UNTIDY))
    np.testing.assert_array_equal(mud.GaussianObservation.from_samples(B, table).sensors.table, TABLE)


@pytest.mark.parametrize("source", ["points", "frame"])
@pytest.mark.parametrize("convert", [pd.DataFrame, xr.DataArray, xr.Dataset.from_dataframe])
def test_statistic_rows_are_omitted_with_a_warning(model, picks, source, convert):
    B = mud.observe_points(model.prior.Vh, POINTS) if source == "points" else pd.DataFrame(picks, NAMES)
    frame = pd.DataFrame(TABLE[:, SHUFFLE], [f"S{row}" for row in range(len(TABLE))], UNTIDY)
    table = convert(pd.concat([frame[:5], frame.agg(["mean", "std"]), frame[5:]]))
    with pytest.warns(RuntimeWarning, match=r"2 row\(s\) of replicates .*: 'mean', 'std'") as warnings:
        misfit = mud.GaussianObservation.from_samples(B, table)
    assert [warning.filename for warning in warnings] == [__file__]
    assert_density(misfit, model, TABLE.mean(axis=0), np.cov(TABLE.T))
    with pytest.warns(RuntimeWarning, match=r"2 row\(s\) of readings .*: 'mean', 'std'"):
        misfit = mud.GaussianObservation.from_readings(B, table)
    assert_density(misfit, model, TABLE.mean(axis=0), np.diag(TABLE.var(axis=0, ddof=1)) / len(TABLE))


def test_blank_padding_of_points_is_refused_with_the_remedy(model):
    with pytest.raises(ValueError, match=r"points\['left', 'Unnamed: 3'\] = nan.*dropna\(how=.all., axis=1\)"):
        mud.observe_points(model.prior.Vh, POINTS.assign(**{"Unnamed: 3": np.nan}))
    with pytest.raises(ValueError, match=r"points has no columns.*sep=';'"):
        mud.observe_points(model.prior.Vh, pd.DataFrame(index=["left;0.25;0.5"]))


def test_unix_times_match_the_steps_of_a_state(model):
    start, B = 1.7e9, model.misfit.B
    state = hp.TimeDependentVector(np.arange(start, start + 2, 0.1))  # each step adds a rounding error
    state.initialize(model.prior.Vh)
    data = table_data(mud.Population(TABLE, B, times=[start + 1.7]), state, WORLD)
    assert [index for index, _ in data.terms] == [17]
    with pytest.raises(ValueError, match=r"times has 1700000001\.73, but .* the nearest is 1700000001\.7"):
        table_data(mud.Population(TABLE, B, times=[start + 1.73]), state, WORLD)


def test_data_are_matched_with_each_other_where_B_has_no_labels(model):
    B, covariance = model.misfit.B, pd.DataFrame(COVARIANCE[SHUFFLE][:, SHUFFLE], UNTIDY, UNTIDY)
    assert_density(mud.GaussianObservation(B, pd.Series(MEAN, NAMES), covariance), model)
    table = pd.DataFrame(TABLE, columns=NAMES)
    assert_density(mud.GaussianObservation.from_readings(B, table, 20 * covariance), model, TABLE.mean(axis=0))


def test_a_sorted_index_is_put_back(model):
    B = mud.observe_points(model.prior.Vh, POINTS.reset_index(drop=True))
    assert_density(mud.GaussianObservation(B, pd.Series(MEAN).sort_values(), COVARIANCE), model)


def test_labelled_sensors_of_a_vector_field(model):
    B = mud.observe_points(dl.VectorFunctionSpace(model.prior.Vh.mesh(), "P", 1), POINTS)
    values = np.arange(1.0, 7.0)
    frame = pd.DataFrame(values.reshape(3, 2)[SHUFFLE], UNTIDY, ["ux", "uy"])
    by_component = frame.T.stack().swaplevel()
    for mean in (frame, frame.stack(), by_component):
        misfit = mud.GaussianObservation(B, mean, by_component**2)
        np.testing.assert_array_equal([misfit.mean, misfit.sensors.covariance.variances], [values, values**2])
    np.testing.assert_array_equal(mud.GaussianObservation.from_readings(B, [frame, frame + 2]).mean, values + 1)
    with pytest.raises(ValueError, match="in the order x, y, z"):
        mud.GaussianObservation(B, frame[["uy", "ux"]], 1)
    with pytest.raises(ValueError, match=r"pairs \(sensor, component\)"):
        mud.GaussianObservation(B, pd.Series(values, list("abcdef")), 1)


@pytest.mark.parametrize(
    "columns", [["Y", " x"], ["y [m]", "x [m]"], ["z", "x"], ["Northing", "Easting"], ["x1", "x0"], [1, 0]]
)
def test_coordinates_are_read_by_their_names(model, columns):
    V, points = model.prior.Vh, pd.DataFrame(POINTS.to_numpy()[:, ::-1], columns=columns)
    np.testing.assert_allclose(mud.readings(mud.observe_points(V, points), field("x[0]", V)), POINTS.x)
    np.testing.assert_allclose(mud.readings(mud.observe_points(V, points.iloc[0]), field("x[0]", V)), 0.25)


def test_coordinates_with_other_names(model):
    V = model.prior.Vh
    for columns in (["r", "z"], ["along", "across"], ["x", "depth"]):
        B = mud.observe_points(V, POINTS.set_axis(columns, axis=1))
        np.testing.assert_allclose(mud.readings(B, field("x[0]", V)), POINTS.x)
    with pytest.raises(ValueError, match="order of the axes is unclear"):
        mud.observe_points(V, POINTS.set_axis(["depth", "x"], axis=1))


def test_rows_serve_as_samples_and_fields(model, result, shared_path):
    samples, V = result.updated.sample(4, seed=0), model.prior.Vh
    rows, scores = samples.to_numpy(), result.check_consistency(samples).scores
    for given in (rows, list(rows), rows.tolist(), iter(rows), pd.DataFrame(rows), [samples[0], *rows[1:]]):
        np.testing.assert_allclose(result.check_consistency(given).scores, scores)
    for given in (rows[2], rows[2:3]):
        (vector,) = as_vectors(V, given)
        np.testing.assert_array_equal(vector.get_local(), samples[2].get_local())
    mud.write_paraview(shared_path / "rows.xdmf", V, rows)
    mud.plot_points(result, truth=rows[0])
    assert (mud.solve(model, start=rows[0]).mud_point - result.mud_point).norm("linf") < 1e-6

    cases = [(rows.T, "169 unknowns"), (rows * np.nan, "finite")]
    if WORLD.size > 1:
        cases.append((rows + WORLD.rank, "same on every rank"))
    for given, cause in cases:
        with pytest.raises(ValueError, match=cause):
            result.check_consistency(given)


@pytest.mark.parametrize("message", [7, 500])  # a part of one row, and several rows
def test_to_numpy_in_pieces(result, message, monkeypatch):
    monkeypatch.setattr(ensemble, "MESSAGE", message)
    samples = result.updated.sample(13, seed=0)
    expected = [np.concatenate(WORLD.allgather(sample.get_local())) for sample in samples]
    np.testing.assert_array_equal(samples.to_numpy(), expected)
    assert samples[:0].to_numpy().shape == (0, 169)


def test_to_numpy_keeps_to_its_budget(result, monkeypatch):
    monkeypatch.setattr(ensemble, "MESSAGE", 10_000)
    samples = result.updated.sample(3000, seed=0)
    tracemalloc.start()
    size = samples.to_numpy().nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * size
    monkeypatch.setattr(parallel, "memory_per_rank", lambda comm: 0.99 * (size + samples.block.nbytes))
    with pytest.raises(ValueError, match="The whole ensemble would need"):
        samples.to_numpy()
