"""What the model cannot fit is named, and does not distort the rest."""

import numpy as np
import pytest
from rod import Rod, kernel, measured, specimens

import hippylib_mud as mud

ROD = Rod()
EXACT = ROD(specimens(sd=0.2))
SPREAD = EXACT.std(axis=0)
# How to spoil a table, and the specimens, sensors and readings that are then at fault.
FAULTS = {
    "an offset gauge": ((slice(None), 20), lambda x: x + SPREAD[20], [], [20], []),
    "a gauge in other units": ((slice(None), 20), lambda x: x * 1000, [], [20], []),
    "a gauge that slips halfway": ((slice(30, None), 20), lambda x: x + 3 * SPREAD[20], [], [20], []),
    "a gauge of other specimens": ((slice(None), 20), lambda x: x[::-1], [], [20], []),
    "a stuck gauge": ((slice(None), 20), lambda x: 0.3, [], [20], []),
    "a row in millimetres": (5, lambda x: x * 25.4, [5], [], []),
    "a row in kilometres": (5, lambda x: x / 1000, [5], [], []),
    "a reversed row": (5, lambda x: x[::-1], [5], [], []),
    "a misplaced point": ((5, 9), lambda x: 10 * EXACT[5, 9], [], [], [(5, 9)]),
}


@pytest.mark.parametrize("noise", [0.01, 0.2])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_and_left_out(fault, noise):
    place, spoil, *expected = FAULTS[fault]
    table = measured(EXACT, noise)[0]
    without = table.copy()
    table[place], without[place] = spoil(table[place]), np.nan
    with pytest.warns(RuntimeWarning, match="the model cannot fit"):
        population = ROD.solve(table).population
    assert [population.misfit_specimens, population.misfit_sensors, population.misfit_readings] == expected
    clean = ROD.solve(without).population
    np.testing.assert_allclose(population.pointwise_variance(), clean.pointwise_variance(), rtol=0.2)
    np.testing.assert_allclose(population.mean, clean.mean, atol=0.03)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(8))
def test_unusual_specimens_stay(seed):
    fields = specimens(sd=0.15, seed=seed)
    fields[:3] = fields.mean(axis=0) + 4 * (fields[:3] - fields.mean(axis=0))
    population = ROD.solve(measured(ROD(fields), noise=0.03 * seed, seed=seed)[0]).population
    assert len(population.specimens) == 60
    assert population.specimens.failed == []


@pytest.mark.parametrize(
    "spoil", [lambda table: table[:, np.random.default_rng(0).permutation(40)], lambda table: -table, np.fliplr]
)
def test_a_table_that_the_model_cannot_fit_is_refused(spoil):
    with pytest.raises(ValueError, match="The model cannot fit the table"):
        ROD.solve(spoil(measured(EXACT)[0]))


def test_empty_and_constant_parts_are_counted_and_change_nothing():
    table = measured(EXACT)[0]
    padded = np.pad(table, [(2, 0), (0, 2)], constant_values=np.nan)
    padded[2:, -1] = 0.0
    model = mud.FunctionModel(lambda m: np.r_[ROD(m), m[0], 0.0], 0.0, kernel(0.6, 0.3), mud.Population(padded))
    population = mud.solve(model).population
    assert "2 empty rows, 1 empty column, 1 constant column" in str(population)
    np.testing.assert_allclose(
        population.pointwise_variance(), ROD.solve(table).population.pointwise_variance(), rtol=0.1
    )


def test_exclusions_print_with_every_prediction():
    table = measured(EXACT)[0]
    table[5] *= 100
    with pytest.warns(RuntimeWarning, match="other units"):
        prediction = ROD.solve(table).predict(lambda m: {"first": m[0]}, seed=0)
    assert "left out: the model cannot fit specimen 5" in str(prediction)
    assert "left out: the model cannot fit specimen 5" in str(prediction["first"])


def test_keep_outliers_uses_every_specimen():
    fields = specimens(sd=0.2)
    fields[5] -= np.log(25.4)
    table = mud.Population(measured(ROD(fields), 0.01)[0], keep_outliers=True)
    population = mud.solve(mud.FunctionModel(ROD, 0.0, kernel(0.6, 0.3), table, ROD.jacobian)).population
    assert population.misfit_specimens == []
    assert population.std == pytest.approx(np.sqrt(fields.var(axis=0, ddof=1).mean()), rel=0.1)
