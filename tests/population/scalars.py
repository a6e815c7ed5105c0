"""Models of a few scalars, with tables whose truth is known."""

import numpy as np

import hippylib_mud as mud

DAYS = np.arange(10.0)
LINE = np.c_[np.ones(10), DAYS]
LOADS = np.linspace(1, 8, 8)


def fit_table(function, mean, covariance, table, jacobian=None, seed=0, **options):
    model = mud.FunctionModel(function, mean, covariance, mud.Population(table, **options), jacobian)
    return mud.solve(model, seed=seed)


def fit_values(values, **options):
    """Each specimen's one reading is its parameter, exactly."""
    return fit_table(lambda m: m, [0.0], 1e4, values, lambda m: np.eye(1), noise_variance=0, **options)


def simulate_lines(count, seed, gap_fraction=0.0):
    """Random intercepts and slopes, of the size that a study of reaction times has."""
    generator = np.random.default_rng(seed)
    parameters = generator.multivariate_normal([250, 10], [[625, 40], [40, 36]], count)
    table = parameters @ LINE.T + generator.normal(0, 25, (count, 10))
    return np.where(generator.random(table.shape) < gap_fraction, np.nan, table)


def fit_lines(table, design=LINE, mean=(200.0, 0.0), covariance=(1e4, 1e3)):
    return fit_table(lambda m: design @ m, mean, covariance, table, lambda m: design)


def compute_deflection(m):
    return LOADS * np.exp(-m[0]) * (1 + 0.02 * m[1] * LOADS)


def simulate_deflections(parameters, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.02, (len(parameters), len(LOADS)))
    return np.array([compute_deflection(m) for m in parameters]) + noise


def fit_deflections(table, **options):
    return fit_table(compute_deflection, [0, 0.0], 1.0, table, **options)
