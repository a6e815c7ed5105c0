"""Cheap models in plain NumPy, with campaigns whose truth is known."""

import numpy as np

import hippylib_mud as mud

CELLS = 60
X = (np.arange(CELLS) + 0.5) / CELLS
CENTRE = 0.3 + 0.3 * np.sin(4 * X)


def kernel(sd, length):
    distances = np.sqrt(3) * np.abs(X - X[:, None]) / length
    return sd**2 * (1 + distances) * np.exp(-distances)


class Rod:
    """A rod of log-stiffness m under unit load, with gauges that read its displacement."""

    def __init__(self, gauges=40, reach=1.0):
        self.weights = (np.linspace(0, reach, gauges + 1)[1:, None] * CELLS - np.arange(CELLS)).clip(0, 1) / CELLS

    def __call__(self, m):
        return np.exp(-m) @ self.weights.T

    def jacobian(self, m):
        return -self.weights * np.exp(-m)

    def model(self, table, noise_variance=None, sd=0.6, length=0.3):
        return mud.FunctionModel(
            self, 0.0, kernel(sd, length), mud.Population(table, None, noise_variance), self.jacobian
        )

    def solve(self, table, noise_variance=None, **initial):
        return mud.solve(self.model(table, noise_variance, **initial))


def specimens(count=60, sd=0.25, length=0.3, seed=0):
    return (
        CENTRE + np.random.default_rng(seed).standard_normal((count, CELLS)) @ np.linalg.cholesky(kernel(sd, length)).T
    )


def measured(exact, noise=0.05, gaps=0.1, seed=0):
    """The table, and the variance of its noise, which is a share of the typical gauge's spread."""
    generator, deviation = np.random.default_rng([seed, 1]), noise * np.median(exact.std(axis=0, ddof=1))
    table = exact + deviation * generator.standard_normal(exact.shape)
    return np.where(generator.random(exact.shape) < gaps, np.nan, table), deviation**2


def spread_ratios(exact, data):
    """The data's spread over the specimens' noise-free one: at the typical sensor, and in each mode that holds
    5% of the variance."""
    deviations = exact.std(axis=0, ddof=1)
    _, sigma, vectors = np.linalg.svd((exact - exact.mean(axis=0)) / deviations, full_matrices=False)
    modes = np.count_nonzero(sigma**2 > 0.05 * np.sum(sigma**2))
    in_modes = (data / deviations @ vectors[:modes].T).std(axis=0, ddof=1) / sigma[:modes] * np.sqrt(len(exact) - 1)
    return np.median(data.std(axis=0, ddof=1) / deviations), in_modes
