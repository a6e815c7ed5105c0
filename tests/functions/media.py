"""Two media whose contours curve, with what is known of them exactly."""

import numpy as np
import scipy.stats

import hippylib_mud as mud

SPREAD = 0.03  # of the layers' observed resistance, relative to its mean


def resistance(m):
    return np.exp(-m).sum(axis=-1, keepdims=True)


def layers(sd, observed):
    """Two layers in series, of log-conductivities m, and one sensor."""
    if not isinstance(observed, mud.Population):
        observed = scipy.stats.norm(observed, SPREAD * observed)
    return mud.FunctionModel(resistance, [0, 0], np.diag(np.square(sd)), observed, lambda m: -np.exp(-m)[None])


def of_layers(m):
    return np.stack([m[..., 0], m[..., 1], m[..., 0] - m[..., 1]], axis=-1)


def layers_by_quadrature(sd, observed):
    """Means and spreads of `of_layers`. In the contrast m₁ − m₂ and log Q, the volume element is constant."""
    contrast = np.linspace(-30, 30, 3001)[:, None]
    nodes, weights = np.polynomial.hermite_e.hermegauss(7)
    first = np.log((1 + np.exp(contrast)) / (observed * (1 + SPREAD * nodes)))
    m = np.stack([first, first - contrast], axis=-1)
    density = np.exp(-np.sum((m / sd) ** 2, axis=-1) / 2)
    density = (density / density.sum(axis=0) * weights / weights.sum())[..., None]
    mean = np.sum(density * of_layers(m), axis=(0, 1))
    return mean, np.sqrt(np.sum(density * (of_layers(m) - mean) ** 2, axis=(0, 1)))


class Flow:
    """Finite volumes on the unit square, with the pressure 0 at the bottom and 1 at the top."""

    def __init__(self, cells=6, sensors=6, sd=1.0, length=0.4):
        size, grid = cells**2, np.arange(cells**2).reshape(cells, cells)
        pairs = np.c_[np.r_[grid[:-1].ravel(), grid[:, :-1].ravel()], np.r_[grid[1:].ravel(), grid[:, 1:].ravel()]]
        one, ends = np.eye(size), np.r_[grid[0], grid[-1]]
        self.drops = np.vstack([one[pairs[:, 0]] - one[pairs[:, 1]], one[ends]])
        self.means = np.abs(self.drops) / np.abs(self.drops).sum(axis=1, keepdims=True)
        self.widths = np.r_[np.ones(len(pairs)), np.full(2 * cells, 2.0)]
        self.outside = np.r_[np.zeros(len(pairs) + cells), np.ones(cells)]
        self.sensors = one[np.random.default_rng(0).choice(size, sensors, replace=False)]
        places = (np.c_[np.divmod(grid.ravel(), cells)] + 0.5) / cells
        distances = np.sqrt(3) * np.linalg.norm(places - places[:, None], axis=2) / length
        self.covariance = sd**2 * (1 + distances) * np.exp(-distances)

    def _solved(self, m):
        conductances = self.widths * np.exp(self.means @ m)
        matrix = self.drops.T * conductances @ self.drops
        pressure = np.linalg.solve(matrix, self.drops.T @ (conductances * self.outside))
        return matrix, pressure, conductances * (self.outside - self.drops @ pressure)

    def __call__(self, m):
        return self.sensors @ self._solved(m)[1]

    def jacobian(self, m):
        matrix, _, fluxes = self._solved(m)
        return (self.drops @ np.linalg.solve(matrix, self.sensors.T)).T * fluxes @ self.means

    def unmeasured(self, m):
        """Each cell's log-permeability and the logarithm of the whole flux."""
        return np.r_[m, np.log(self._solved(m)[2] @ self.outside)]

    def model(self, observed):
        return mud.FunctionModel(self, 0.0, self.covariance, observed, self.jacobian)

    def specimens(self, count, seed=0):
        """Initial draws, kept with a chance that depends only on their data, so that they are the updated density."""
        generator, root = np.random.default_rng(seed), np.linalg.cholesky(self.covariance)
        drawn = generator.standard_normal((8 * count, len(root))) @ root.T
        data = np.array([self(m) for m in drawn])
        scores = (data - data.mean(axis=0)) / data.std(axis=0)
        chances = np.exp(-((scores[:, 0] - 1) ** 2) - scores[:, 1] ** 2 / 2)
        kept = np.flatnonzero(generator.random(len(drawn)) < chances)[:count]
        return drawn[kept], data[kept]
