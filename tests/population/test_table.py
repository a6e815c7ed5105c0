"""Tables as users bring them, and their stored results."""

import io

import numpy as np
import pandas as pd
import pytest
from rod import Rod, kernel, measured, specimens

import hippylib_mud as mud
from hippylib_mud.core import parallel

B = np.eye(6)
NAMED = pd.DataFrame(B, index=["left", "middle", "right", "top", "bottom", "rim"])
TABLE = np.where(np.eye(5, 6), np.nan, np.arange(30).reshape(5, 6) ** 2)
FRAME = pd.DataFrame(TABLE, columns=NAMED.index)


@pytest.mark.parametrize(
    "table",
    [
        TABLE.tolist(),
        [[None if np.isnan(x) else int(x) for x in row] for row in TABLE],
        np.ma.masked_array(np.nan_to_num(TABLE).astype(int), np.isnan(TABLE)),
        list(np.ma.masked_array(np.nan_to_num(TABLE), np.isnan(TABLE))),
        TABLE.reshape(5, 3, 2),
        TABLE.reshape(5, 1, 6),
        TABLE[:, :, None],
        FRAME,
        FRAME.astype("Int64"),
        FRAME.astype(str).replace("nan", " "),
        FRAME.iloc[:, ::-1].rename(columns=lambda name: f" {name.upper()}"),
        FRAME.assign(**{"Unnamed: 7": np.nan}),
        [row[::-1] for _, row in FRAME.iterrows()],
        FRAME.iloc[:, ::-1].to_dict("records"),
    ],
)
def test_every_form_gives_the_same_readings(table):
    np.testing.assert_array_equal(mud.Population(table, NAMED).readings.values, TABLE)


def test_times_and_noise_follow_their_labels():
    series = np.stack([TABLE, TABLE + 1], axis=1)
    frame = pd.concat({0.2: FRAME + 1, 0.1: FRAME}, axis=1).iloc[:, ::-1]
    noise = pd.Series(np.arange(6.0), NAMED.index)[::-1]
    for table in (series, frame):
        readings = mud.Population(table, NAMED, noise, [0.1, 0.2]).readings
        np.testing.assert_array_equal(readings.values, series.reshape(5, 12))
        np.testing.assert_array_equal(readings.noise, np.tile(np.arange(6), 2))
    assert readings.columns[7] == (0.2, "middle")


def test_several_tables_are_joined_by_their_specimens_names():
    first, second = FRAME.set_axis(list("abcde")), FRAME.set_axis(list("FEDCB"))
    readings = mud.Population([first, second], [NAMED, NAMED], [0.5, None]).readings
    assert readings.specimens == list("abcdeF")
    np.testing.assert_array_equal(readings.values[:, 6:], np.vstack([np.full(6, np.nan), TABLE[::-1]]))
    np.testing.assert_array_equal(readings.estimated, np.arange(12) > 5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((FRAME.astype(object).replace(64, "n/a"), B), r"table\[1, 'right'\] is 'n/a'"),
        ((np.where(TABLE == 64, np.inf, TABLE), B), r"table\[1, 2\] is infinite"),
        ((TABLE + 1j, B), "not a number"),
        ((TABLE.T, B), "only when transposed"),
        ((FRAME.T, B), "only when transposed"),
        ((FRAME.T, NAMED), "only when transposed"),
        ((np.ones((5, 6, 2)), B, None, [1, 2]), "only when transposed"),
        ((np.ones((5, 12)), B, None, [1, 2]), "must be specimens × 2 times × 6 readings"),
        ((TABLE[:, :4], B), r"shape \(5, 4\), but must be specimens × 6 readings"),
        (([[1, 2], [3]], np.eye(2)), "different lengths"),
        ((FRAME.rename(columns={"rim": "hub"}), NAMED), "hub"),
        ((TABLE[:1], B), "at least 2 specimens"),
        ((TABLE, B, np.ones(5)), r"noise_variance has shape \(5,\)"),
        ((TABLE, B, np.ones((5, 6))), r"noise_variance has shape \(5, 6\)"),
        ((TABLE, B, None, None, ["V", "K"]), "a label for each of the 6 readings, but has 2"),
        ((TABLE, B, -1), "must not be negative"),
        ((TABLE, B, 2 - np.eye(6)), "no covariance matrix"),
        (([TABLE, TABLE[:4]], [B, B]), r"\[5, 4\] rows"),
        (([TABLE], [B, B]), "one entry for each"),
        ((B, "sensors.csv"), "B must be a matrix"),
    ],
)
def test_bad_tables_are_refused_with_the_place(arguments, message):
    with pytest.raises(ValueError, match=message):
        mud.Population(*arguments)


def test_a_table_with_no_spread_and_a_rank_are_refused():
    with pytest.raises(ValueError, match="no spread"):
        Rod(3).solve(np.ones((5, 3)))
    with pytest.raises(ValueError, match="takes no rank"):
        mud.solve(Rod(3).model(Rod(3)(specimens())), rank=2)


def test_a_table_that_cannot_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr(parallel, "memory_per_rank", lambda comm: 3e5)
    with pytest.raises(ValueError, match="A table of 60 × 40 would need"):
        Rod().solve(Rod()(specimens()))


def test_the_plots_of_a_result_take_a_table_with_an_empty_column():
    table = measured(Rod()(specimens()))[0]
    table[:, 0] = np.nan
    result = Rod().solve(table)
    points = mud.plot_predictions(result).axes[0].lines[-1].get_xydata()[1:]
    np.testing.assert_allclose(points, np.c_[np.nanmedian(table[:, 1:], axis=0), Rod()(result.mud_point)[1:]])
    np.testing.assert_array_equal(mud.plot_spectrum(result).axes[0].lines[0].get_ydata(), result.singular_values)


@pytest.mark.filterwarnings("ignore:Left out")
def test_a_stored_population_comes_back_whole(tmp_path):
    rod = Rod()
    table = pd.DataFrame(measured(rod(specimens(20)))[0], index=[f'Prüfling "{i}"\0' for i in range(20)])
    table.iloc[3] *= 1000
    model = rod.model(table, sd=0.1)
    saved = mud.solve(model)
    saved.save(tmp_path / "run.h5")
    loaded = mud.load(tmp_path / "run.h5", model)
    assert (str(loaded), str(loaded.population)) == (str(saved), str(saved.population))
    assert 'Prüfling "3"' in str(loaded.population)
    for find in (
        lambda result: result.population.sample(5, seed=1).to_numpy(),
        lambda result: result.sample_consistent(5, seed=1).to_numpy(),
        lambda result: result.population.specimens.to_numpy(),
        lambda result: result.population.mean_density.pointwise_variance(),
        lambda result: result.check_consistency(specimens(20)).sensor_spread,
    ):
        np.testing.assert_allclose(find(loaded), find(saved), atol=1e-6)

    table.iloc[4] *= 1.1
    with pytest.raises(ValueError, match="its table differs"):
        mud.load(tmp_path / "run.h5", rod.model(table, sd=0.1)).sample_consistent(2)
    stiffer = mud.FunctionModel(lambda m: rod(m + 0.1), 0.0, kernel(0.1, 0.3), model.observed)
    with pytest.raises(ValueError, match="prediction at the mean field differs"):
        mud.load(tmp_path / "run.h5", stiffer).sample_consistent(2)


def test_the_remedies_for_text_lead_to_the_numbers():
    def read(**options):
        text = "part;a;b;notes\nP1;1,5;-2,5e-1;\nP2;-;3,5;cracked\nP3;2,5;n.m.;\n"
        return pd.read_csv(io.StringIO(text), sep=";", index_col=0, **options)

    with pytest.raises(ValueError, match=r"\['P2', 'a'\] is '-'.*of notes.*na_values=\['-', 'n.m.'\].*decimal="):
        mud.Population(read(decimal=","))
    with pytest.raises(ValueError, match=r"is '1,5', which is not a number. Decimal commas"):
        mud.Population(read(na_values=["-", "n.m."]).drop(columns="notes"))
    table = read(decimal=",", na_values=["-", "n.m."])
    with pytest.raises(ValueError, match=r"is 'cracked', which is not a number. Drop a column of notes[^.]*\.$"):
        mud.Population(table)
    values = mud.Population(table.drop(columns="notes")).readings.values
    np.testing.assert_array_equal(values, [[1.5, -0.25], [np.nan, 3.5], [2.5, np.nan]])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda m: dict(zip(NAMED.index, m, strict=True)), "Only in the columns of table: 'humidity'"),
        (lambda m: m, r"shape \(6,\), but the table has 7 readings"),
    ],
)
def test_a_column_that_a_function_does_not_give_is_named(function, message):
    with pytest.raises(ValueError, match=message):
        mud.solve(mud.FunctionModel(function, np.zeros(6), 1.0, mud.Population(FRAME.assign(humidity=range(5)))))


def test_a_summary_calls_parameters_by_their_names():
    table = np.random.default_rng(0).normal(0, [0.1, 0.5], (200, 2))
    model = mud.FunctionModel(lambda m: m, {"R": 0, "C": 0}, {"C": 4, "R": 1}, mud.Population(table, None, 0))
    lines = str(mud.solve(model).population).splitlines()[1:3]
    for line, name, spread in zip(lines, "RC", table.std(axis=0), strict=True):
        assert float(line.split(f"parameter {name}: sd ")[1].split(",")[0]) == pytest.approx(spread, rel=0.05)


@pytest.mark.parametrize("told_by", ["names", "pairs", "kinds", "labelled kinds"])
def test_readings_in_two_units_each_get_their_own_noise(told_by):
    generator = np.random.default_rng(0)
    A = generator.standard_normal((16, 4)) * np.tile(np.geomspace(0.03, 1, 8), 2)[:, None]
    offsets, noise, units = np.repeat([4.0, 25.0], 8), np.repeat([0.001, 0.1], 8), np.repeat(["V", "T"], 8)
    table = offsets + 0.3 * generator.standard_normal((80, 4)) @ A.T + noise * generator.standard_normal((80, 16))
    letters = list("abcdefghijklmnop")
    columns, kinds = {
        "names": ([f"{unit} {0.5 * i} s" for i, unit in enumerate(units)], None),
        "pairs": (pd.MultiIndex.from_arrays([units, range(16)]), None),
        "kinds": (None, units),
        "labelled kinds": (letters, pd.Series(units, letters).sample(frac=1, random_state=0)),
    }[told_by]
    observed = mud.Population(pd.DataFrame(table, columns=columns), kinds=kinds)
    fit = mud.solve(mud.FunctionModel(lambda m: offsets + A @ m, np.zeros(4), 1.0, observed)).population
    levels = np.median(np.sqrt(fit.noise_variance).reshape(2, 8), axis=1)
    np.testing.assert_allclose(levels, [0.001, 0.1], rtol=0.15)


@pytest.mark.parametrize(("text", "thousands"), [("45,554", True), ("1,045,554.5", True), ("0,554", False)])
def test_commas_that_may_separate_thousands_are_not_just_called_decimal(text, thousands):
    with pytest.raises(ValueError, match="not a number") as caught:
        mud.Population([[text, 1], [2, 3]])
    assert ('thousands=","' in str(caught.value)) == thousands


def read_csv(text, **options):
    return pd.read_csv(io.StringIO(text), **{"index_col": 0} | options)


@pytest.mark.parametrize("sensors", [None, np.eye(3)])
def test_blank_padding_is_omitted_and_reported(sensors):
    table = read_csv("part,a,b,dead,\nP1,1,2,,\nP2,,,,\nP3,3,5,,\n,,,,\nCV,50%,43%,#DIV/0!,\n")
    readings = mud.Population(table, sensors).readings
    np.testing.assert_array_equal(readings.values, [[1, 2, np.nan], [np.nan] * 3, [3, 5, np.nan]])
    assert readings.omissions == (
        "row 'CV', a statistic",
        "1 blank row(s) without a label, first at index 3",
        "column 'Unnamed: 4', blank",
    )


def test_omissions_name_their_table():
    tables = [FRAME.assign(notes=np.nan), pd.concat([FRAME, FRAME.agg(["mean"])])]
    readings = mud.Population(tables, [NAMED, NAMED]).readings
    np.testing.assert_array_equal(readings.values, np.hstack([TABLE, TABLE]))
    assert readings.omissions == ("table[0] column 'notes', blank", "table[1] row 'mean', a statistic")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("part;a;b\nP1;1;2\nP2;3;5\n", {}, "no columns.*sep=';'"),
        ("part\ta\tb\nP1\t1\t2\nP2\t3\t5\n", {}, r"no columns.*sep='\\t'"),
        ("part,a,b\nP1,1,2\nP2,3,5\n", {"sep": ";"}, "no columns.*sep=','"),
        ("part;a;b\nP1;1;2\nP2;3;5\n", {"index_col": None}, "single column.*sep=';'"),
        ("Report,,\n,,\npart,a,b\nP1,1,2\nP2,3,5\n", {}, r"is 'a'.*title or a second header.*remains\.$"),
        ("part,a,b\n,mm,mm\nP1,1,2\nP2,3,5\n", {}, r"is 'mm'.*title or a second header.*remains\.$"),
        ("Report,,\nlength,9,11\nP1,1,2\nP2,3,5\n", {}, "2 of the 2 columns of table have no header.*title"),
        ("part,a,b\nMean,1,2\nSum,3,5\n", {}, "after omitting row 'Mean', a statistic; row 'Sum'"),
    ],
)
def test_an_error_suggests_the_read_csv_option(text, options, message):
    with pytest.raises(ValueError, match=message):
        mud.Population(read_csv(text, **options))


DURATIONS = pd.to_timedelta([1.5, None, 4], unit="s")


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"life": DURATIONS}),
        pd.DataFrame({"load": [1.0, 2, 3], "life": DURATIONS}),
        pd.Series(pd.Timestamp("2024-01-01", tz="UTC") + DURATIONS),
        DURATIONS.to_numpy("timedelta64[ns]"),
        [[1.0, np.timedelta64(5, "ns")], [2.0, np.timedelta64(7, "ns")]],
    ],
)
def test_dates_and_durations_are_refused(table):
    with pytest.raises(ValueError, match=r"table\[0.*is the date or duration.*model's unit of time"):
        mud.Population(table)


@pytest.mark.parametrize("gaps", [[pd.NaT] * 3, np.full(3, "NaT", "timedelta64[ns]"), [2, pd.NaT, 3]])
def test_nat_is_a_gap(gaps):
    values = mud.Population(pd.DataFrame({"a": [1.0, 2, 3], "b": gaps})).readings.values
    np.testing.assert_array_equal(values[:, 1], [np.nan if pd.isna(gap) else gap for gap in gaps])


@pytest.mark.parametrize(
    "times",
    [
        [1_700_000_001, 1_700_000_002],
        [1_700_000_000.001, 1_700_000_000.002],
        [1_700_000_000_123, 1_700_000_000_124],
        [1_700_000_000_123_456, 1_700_000_000_123_457],
        [1_700_000_000_123_456_789, 1_700_000_001_123_456_789],
    ],
)
@pytest.mark.parametrize("convert_label", [lambda time: time, str])
def test_unix_times_match_their_column_labels(times, convert_label):
    first, second = map(convert_label, times)
    pairs = pd.concat({second: FRAME + 1, first: FRAME}, axis=1)
    values = mud.Population(pairs, NAMED, times=times).readings.values
    np.testing.assert_array_equal(values, np.hstack([TABLE, TABLE + 1]))
    one_sensor = pd.DataFrame({second: [3, 4], first: [1, 2]})
    np.testing.assert_array_equal(mud.Population(one_sensor, times=times).readings.values, [[1, 3], [2, 4]])
