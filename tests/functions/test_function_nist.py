"""The optimizer on data simulated from the hardest of NIST's regressions. `benchmarks/nist.py` runs NIST's own data."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.optimize
import scipy.stats

import hippylib_mud as mud
from benchmarks.nist import HEADER_LINE_COUNT, MODELS, Regression, read_regression

# NIST's certified parameters, two starts and residual standard deviation, then a grid over the range of its predictors.
PROBLEMS = {
    "Eckerle4": ([1.5543827, 4.0888322, 451.54122], [[1, 10, 500], [1.5, 5, 450]], 6.8e-3, np.linspace(400, 500, 35)),
    "Hahn1": (
        [1.0776352, -0.12269297, 4.0863751e-3, -1.4262663e-6, -5.7609941e-3, 2.4053736e-4, -1.2314450e-7],
        [[10, -1, 0.05, -1e-5, -0.05, 1e-3, -1e-6], [1, -0.1, 5e-3, -1e-6, -5e-3, 1e-4, -1e-7]],
        0.082,
        np.linspace(14, 850, 236),
    ),
    "Lanczos1": (
        [0.0951, 1, 0.8607, 3, 1.5576, 5],
        [[1.2, 0.3, 5.6, 5.5, 6.5, 7.6], [0.5, 0.7, 3.6, 4.2, 4, 6.3]],
        8.9e-14,
        np.linspace(0, 1.15, 24),
    ),
    "MGH09": (
        [0.19280693, 0.19128233, 0.12305651, 0.13606233],
        [[25, 39, 41.5, 39], [0.25, 0.39, 0.415, 0.39]],
        6.6e-3,
        np.geomspace(0.0625, 4, 11),
    ),
    "MGH10": ([5.6096365e-3, 6181.3463, 345.22363], [[2, 4e5, 25e3], [0.02, 4000, 250]], 2.6, np.linspace(50, 125, 16)),
    "MGH17": (
        [0.37541005, 1.9358469, -1.4646871, 0.012867535, 0.0221227],
        [[50, 150, -100, 1, 2], [0.5, 1.5, -1, 0.01, 0.02]],
        1.4e-3,
        np.linspace(0, 320, 33),
    ),
    "Nelson": (
        [2.5906836, 5.6177717e-9, -0.057701013],
        [[2, 1e-4, -0.01], [2.5, 5e-9, -0.05]],
        0.17,
        np.reshape(np.meshgrid(np.geomspace(1, 64, 32), np.linspace(180, 275, 4)), (2, -1)),
    ),
    "Rat43": (
        [699.64151, 5.2771253, 0.75962938, 1.2792484],
        [[100, 10, 1, 1], [700, 5, 0.75, 1.3]],
        28,
        np.linspace(1, 15, 15),
    ),
    "Thurber": (
        [1288.1397, 1491.0793, 583.23837, 75.416644, 0.96629503, 0.39797286, 0.049727297],
        [[1000, 1000, 400, 40, 0.7, 0.3, 0.03], [1300, 1500, 500, 75, 1, 0.4, 0.05]],
        14,
        np.linspace(-3, 2.2, 37),
    ),
}


def simulate_regression(name, seed=0):
    """Return noisy data at the certified parameters, with the optimum that SciPy finds from those parameters."""
    truth, starts, noise_sd, grid = PROBLEMS[name]
    x = np.atleast_2d(grid)
    observed = np.random.default_rng(seed).normal(MODELS[name](np.array(truth), *x), noise_sd)
    fit = scipy.optimize.least_squares(
        lambda b: (MODELS[name](b, *x) - observed) / noise_sd,
        truth,
        "cs",
        diff_step=1e-15,
        x_scale="jac",
        xtol=1e-15,
        ftol=1e-15,
    )
    assert fit.success
    optimum_sd = np.linalg.norm(np.linalg.inv(np.linalg.qr(fit.jac, mode="r")), axis=1)
    return Regression(name, np.array(starts), fit.x, optimum_sd, noise_sd, 2 * fit.cost * noise_sd**2, x, observed)


def write_regression(regression, directory):
    """Write a file in NIST's format, and return its path."""
    rows = np.c_[regression.starts.T, regression.optimum, regression.optimum_sd]
    header = [f"  b{number} = {'  '.join(map(str, row))}" for number, row in enumerate(rows, 1)]
    header.append(f"Residual Sum of Squares:      {regression.residual_sum_of_squares}")
    header.append(f"Residual Standard Deviation:  {regression.residual_sd}")
    header += [""] * (HEADER_LINE_COUNT - len(header))
    response = np.exp(regression.observed) if regression.name == "Nelson" else regression.observed
    path = directory / f"{regression.name}.dat"
    np.savetxt(path, np.c_[response, regression.x.T], header="\n".join(header), comments="")
    return path


@pytest.mark.parametrize("name", PROBLEMS)
def test_reader_parses_the_format_of_nist(name, tmp_path):
    expected = simulate_regression(name)
    parsed = read_regression(write_regression(expected, tmp_path))
    for field in vars(expected).keys() - {"name"}:
        np.testing.assert_allclose(getattr(parsed, field), getattr(expected, field), rtol=1e-12)


def test_reader_rejects_a_model_that_does_not_reproduce_the_certified_residuals(tmp_path):
    path = write_regression(replace(simulate_regression("MGH10"), name="Bennett5"), tmp_path)
    with pytest.raises(ValueError, match=r"Bennett5\.dat: the residual sum of squares"):
        read_regression(path)


@pytest.mark.parametrize(
    ("name", "start_index", "width"),
    [
        ("Eckerle4", 1, 100),
        ("Hahn1", 0, 10),
        ("Lanczos1", 1, 1000),
        ("MGH09", 0, 100),
        ("MGH09", 1, 10),
        ("MGH10", 1, 100),
        ("MGH17", 0, 1000),
        ("Nelson", 0, 1000),
        ("Rat43", 1, 1000),
        ("Thurber", 0, 100),
    ],
)
def test_solve_reaches_the_least_squares_optimum(name, start_index, width):
    regression = simulate_regression(name)
    result = mud.solve(regression.build_model(regression.starts[start_index], width))
    assert regression.is_optimal(result.mud_point)
    if name not in {"Eckerle4", "Lanczos1", "MGH17"}:  # these have equivalent optima, by signs or permuted terms
        assert (abs(result.mud_point - regression.optimum) < 0.01 * regression.optimum_sd).all()
        np.testing.assert_allclose(np.sqrt(result.updated.pointwise_variance()), regression.optimum_sd, rtol=0.05)


@pytest.mark.parametrize("name", ["Eckerle4", "Hahn1", "MGH09", "MGH10", "MGH17"])
def test_unconverged_search_returns_its_best_point_and_blames_no_tolerance(name):
    regression = simulate_regression(name)
    with pytest.raises(mud.ConvergenceError, match="max_iterations") as raised:
        mud.solve(regression.build_model(regression.starts[0], 1000), max_iterations=9)
    result = raised.value.result
    costs = np.array([iteration.cost for iteration in result.history])
    assert (costs[1:] <= costs[:-1] * (1 + 1e-9)).all()
    assert result.map_misfit == result.history[-1].misfit


def test_finite_differences_resolve_a_peak_far_narrower_than_the_initial_density():
    x = np.linspace(-2, 2, 9)
    observed = scipy.stats.norm(np.exp(-((x - 0.3) ** 2)), 0.01)
    result = mud.solve(mud.FunctionModel(lambda m: np.exp(-((x - m) ** 2)), [0.0], 1e12, observed))
    assert result.mud_point == pytest.approx([0.3], abs=1e-5)
    expected_sigma = 1e6 * np.linalg.norm(2 * (x - 0.3) * observed.mean()) / 0.01
    assert result.singular_values == pytest.approx([expected_sigma], rel=1e-4)
