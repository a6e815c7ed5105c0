"""A false minimum that leaves the data far off is not the answer."""

import numpy as np
import pytest
import scipy.stats

import hippylib_mud as mud

TIMES = np.linspace(0.1, 6, 40)
MEAN, SD = np.log([6, 0.3, 1]), np.array([0.3, 0.4, 0.3])


def ring_down(m):
    frequency, damping, amplitude = np.exp(m)
    return amplitude * np.exp(-damping * TIMES) * np.cos(frequency * TIMES)


@pytest.mark.parametrize("seed", range(30))
def test_a_frequency_several_beats_from_the_initial_one(seed):
    generator = np.random.default_rng(seed)
    truth = MEAN + SD * generator.standard_normal(3)
    observed = scipy.stats.norm(ring_down(truth) + 0.02 * generator.standard_normal(40), 0.02)
    result = mud.solve(mud.FunctionModel(ring_down, MEAN, SD**2, observed))
    assert (abs(result.mud_point - truth) < [0.02, 0.15, 0.15]).all()
    assert "FAR OFF" not in str(result)


@pytest.mark.parametrize("beats", [-2, 2])
def test_a_population_of_such_frequencies(beats):
    generator = np.random.default_rng(0)
    specimens = MEAN + [beats * SD[0], 0, 0] + [0.01, 0.1, 0.1] * generator.standard_normal((30, 3))
    table = np.array([ring_down(m) for m in specimens]) + 0.01 * generator.standard_normal((30, 40))
    population = mud.solve(mud.FunctionModel(ring_down, MEAN, SD**2, mud.Population(table))).population
    np.testing.assert_allclose(population.mean, specimens.mean(axis=0), atol=0.02)
    np.testing.assert_allclose(np.sqrt(population.pointwise_variance()), specimens.std(axis=0, ddof=1), rtol=0.1)


def test_data_that_no_parameter_gives_keep_their_least_squares_point_and_are_called_far_off():
    observed = scipy.stats.norm([1, 2, 3, 4, 5], 0.01)
    result = mud.solve(mud.FunctionModel(lambda m: np.exp(m) * np.ones(5), [1.0], 1.0, observed))
    assert result.mud_point == pytest.approx(np.log(3))
    assert "FAR OFF" in str(result)
    assert result.pde_solves < 200


@pytest.mark.parametrize("seed", range(3))
def test_an_aliased_frequency_that_fits_the_data_is_replaced_by_the_plausible_one(seed):
    times, truth = np.arange(1, 41) * 0.15, 6.5

    def compute_signal(m):
        return np.cos(np.exp(m) * times)

    model = mud.FunctionModel(compute_signal, MEAN[:1], SD[0] ** 2, scipy.stats.norm(np.cos(truth * times), 0.02))
    alias = np.log([2 * np.pi / 0.15 + truth])
    np.testing.assert_allclose(compute_signal(alias), np.cos(truth * times), atol=1e-9)
    assert np.exp(mud.solve(model, start=alias, seed=seed).mud_point) == pytest.approx([truth], rel=1e-6)
