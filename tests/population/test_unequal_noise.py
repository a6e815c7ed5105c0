"""Gauges that differ in noise, with nothing to tell of it but the table."""

import numpy as np
import pytest
from rod import Rod, measured, specimens

import hippylib_mud as mud

RAMP, PLACES = np.linspace(0.1, 1, 8), np.arange(30)
# Only the voltmeter sees the second parameter.
BATTERY = np.r_[np.c_[0.1 * RAMP**0, 0.02 * RAMP, 0 * RAMP], np.c_[RAMP, 0 * RAMP, 3 * RAMP**2]]
BEAM = np.cos(np.pi * PLACES[:, None] / 29 * np.arange(8)) / np.arange(1, 9) ** 1.5
LABS = {
    "volts and kelvins": (BATTERY, np.repeat([0.0005, 0.2], 8)),
    "two makes of gauge": (BEAM, np.where(PLACES % 2, 0.1, 0.005)),
    "a few poor gauges": (BEAM, np.where(PLACES % 10 == 3, 0.15, 0.005)),
    "no two alike": (BEAM, np.random.default_rng(0).permutation(np.geomspace(0.002, 0.1, 30))),
}


def fitted(A, noise, seed, stated=None):
    generator = np.random.default_rng(seed)
    truth = 0.3 * generator.standard_normal((60, A.shape[1]))
    table = 1 + truth @ A.T + noise * generator.standard_normal((60, len(A)))
    table[generator.random(table.shape) < 0.1] = np.nan
    model = mud.FunctionModel(lambda m: 1 + A @ m, 0 * truth[0], 1.0, mud.Population(table, None, stated), lambda m: A)
    return truth, mud.solve(model).population


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("lab", LABS)
def test_each_parameter_has_the_specimens_spread_and_each_gauge_its_noise(lab, seed):
    A, noise = LABS[lab]
    truth, population = fitted(A, noise, seed)
    np.testing.assert_allclose(np.sqrt(population.pointwise_variance()), truth.std(axis=0, ddof=1), rtol=0.12)
    assert np.median(abs(np.log(np.sqrt(population.noise_variance) / noise))) < 0.2


def test_one_stated_variance_that_the_table_refutes_gives_way_too():
    truth, population = fitted(*LABS["volts and kelvins"], seed=0, stated=0.2**2)
    np.testing.assert_allclose(np.sqrt(population.pointwise_variance()), truth.std(axis=0, ddof=1), rtol=0.12)


def test_the_summary_gives_the_range_of_unlike_levels():
    line = str(fitted(*LABS["two makes of gauge"], seed=0)[1]).split("noise     sd ")[1]
    np.testing.assert_allclose(np.array(line.split(",")[0].split(" to "), dtype=float), [0.005, 0.1], rtol=0.25)


@pytest.mark.parametrize("seed", range(3))
def test_equal_gauges_keep_one_level(seed):
    deviations = np.sqrt(fitted(BEAM, 0.03, seed)[1].noise_variance)
    np.testing.assert_allclose(deviations, 0.03, rtol=0.12)


def test_a_patch_that_really_varies_more_is_not_taken_for_noisy_gauges():
    rod, fields, generator = Rod(), specimens(sd=0.1), np.random.default_rng(5)
    fields += 0.4 * generator.standard_normal((60, 1)) * np.exp(-(((np.arange(60) - 30.5) / 4) ** 2))
    exact = rod(fields)
    table = exact + np.where(np.arange(40) % 2, 1, 10) * (measured(exact, 0.02)[0] - exact)
    found = rod.solve(table).population.sample(1000, seed=0).to_numpy()
    assert found[:, 28:34].mean(axis=1).std() == pytest.approx(fields[:, 28:34].mean(axis=1).std(ddof=1), rel=0.1)


def test_a_faulty_gauge_is_still_named_among_unequal_ones():
    rod = Rod()
    exact = rod(specimens(sd=0.2))
    table = exact + np.where(np.arange(40) % 2, 1, 5) * (measured(exact, 0.02)[0] - exact)
    table[:, 20] = table[::-1, 20]
    with pytest.warns(RuntimeWarning, match="cannot fit sensor 20"):
        assert rod.solve(table).population.misfit_sensors == [20]
