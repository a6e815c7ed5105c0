"""A smoothed bootstrap of the measured specimens, with their covariance exactly and their shape nearly.

A new specimen is a measured one plus a normal draw with its nearest neighbours' covariance. So it stays in its own
cluster, and moves further in a long tail than on a steep side. One linear map then removes the added variance.
"""

import numpy as np
import scipy.sparse
import scipy.spatial

from ..core.inputs import Floats
from .statistics import ROUND_OFF, compute_matrix_power

BANDWIDTH = 0.7  # of the neighbours' own spread: a new specimen is then about as far from its source as they are
MAX_NEIGHBOURS = 40
CLUSTER_GAP = 2  # a neighbour this many times further than the one before belongs to another cluster


class SmoothedBootstrap:
    def __init__(self, points: Floats, positions: Floats) -> None:
        """Both have a row for each specimen: what is resampled, about its mean, and where its neighbours are sought."""
        count = len(points)
        left, sigma, right = np.linalg.svd(points, full_matrices=False)
        is_real = sigma > ROUND_OFF * sigma[0]
        self._scores = left[:, is_real] * np.sqrt(count - 1)
        neighbour_count = np.clip(count // 4, 2, MAX_NEIGHBOURS)
        distances, self._neighbours = scipy.spatial.KDTree(positions).query(positions, neighbour_count)
        gaps = np.pad(distances[:, 3:] > CLUSTER_GAP * distances[:, 2:-1], ((0, 0), (min(3, neighbour_count), 0)))
        self._weights = 1.0 - np.maximum.accumulate(gaps, axis=1)
        self._weights /= self._weights.sum(axis=1, keepdims=True)
        rows = np.repeat(np.arange(count), neighbour_count)
        averaging = scipy.sparse.csr_array((self._weights.ravel(), (rows, self._neighbours.ravel())), (count, count))
        self._local_means = averaging @ self._scores
        local = (self._scores.T * averaging.sum(axis=0)) @ self._scores - self._local_means.T @ self._local_means
        covariance = (self._scores.T @ self._scores + BANDWIDTH**2 * local) / count
        whitening = compute_matrix_power(covariance, -0.5) if is_real.any() else covariance
        self._to_points = whitening @ (sigma[is_real, None] * right[is_real]) / np.sqrt(count - 1)

    def choose_sources(self, count: int, generator: np.random.Generator) -> np.ndarray:
        """Return the specimens' indices in random order, each equally often."""
        indices = np.tile(np.arange(len(self._scores)), (-(-count // len(self._scores)), 1))
        return generator.permuted(indices, axis=1).ravel()[:count]

    def sample(self, sources: np.ndarray, generator: np.random.Generator) -> Floats:
        """Return one column for each source."""
        mixture = BANDWIDTH * np.sqrt(self._weights[sources]) * generator.standard_normal(self._weights[sources].shape)
        scores = self._scores[sources] - mixture.sum(axis=1, keepdims=True) * self._local_means[sources]
        for weights, neighbours in zip(mixture.T, self._neighbours[sources].T, strict=True):
            scores += weights[:, None] * self._scores[neighbours]
        return (scores @ self._to_points).T
