"""The density of several variables, as a sum of Gaussian kernels that each have their own shape.

Outputs of one model tend to lie near a thin, curved sheet, which no single bandwidth fits. So the
kernels are fitted by expectation-maximization, and split in two for as long as Akaike's criterion
improves. A log-kernel is linear in the monomials 1, zᵢ, zᵢzⱼ, so every sum is a matrix product.

Points are columns throughout this file.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.spatial
from numpy.typing import NDArray

from ..core.inputs import Floats
from .rows import effective_size

_BLOCK = 1024  # points in one matrix product, which then stays in cache
_POINTS_PER_KERNEL = 32  # in the thinned sample of two variables, at the greatest number of kernels


class Mixture:
    """A smooth density fitted to `points`, whose positive `weights` sum to one."""

    def __init__(self, points: Floats, weights: Floats, name: str) -> None:
        self._center, self._whitener = _robust_whitening(points, weights, name)
        z, _ = self._standardize(points)
        size = effective_size(weights)
        # Beyond two variables one fit leaves hollows between its kernels. Averaging several fills them.
        limit, members = (64, 1) if len(z) == 2 else (128, 6)

        # The search runs on an evenly thinned sample, and is judged on a larger one.
        order = scipy.spatial.cKDTree(z.T, leafsize=4, compact_nodes=False).indices
        count = limit * _POINTS_PER_KERNEL * min(len(z) - 1, 3)
        training, judging = _thin(z, weights, order, count), _thin(z, weights, order, 4 * count)
        covariance = np.cov(z, aweights=weights, bias=True)[None]
        gaussian = _Kernels(np.ones(1), (z @ weights)[None], covariance, covariance)
        rng = np.random.default_rng(0)
        self._fits = []
        for _ in range(members):
            kernels = _grow(gaussian, training, judging, size, limit, rng)
            for _ in range(3):
                kernels = kernels.improve(z, weights, size)
            self._fits.append(kernels)
            if len(self._fits[0].shares) == 1:  # Gaussian data: the others would be the same
                break

    def logpdf(self, points: Floats) -> Floats:
        z, log_jacobian = self._standardize(points)
        logs = np.logaddexp.reduce([fit.logpdf(z) for fit in self._fits])
        return logs - np.log(len(self._fits)) + log_jacobian

    def _standardize(self, points: Floats) -> tuple[Floats, Floats]:
        """Whitened points with far outliers drawn in logarithmically, and log |det| of that map."""
        z = self._whitener @ (points - self._center)
        radius = np.linalg.norm(z, axis=0) / (10 * np.sqrt(len(z))) + 1e-100
        shrink = np.arcsinh(radius) / radius
        log_jacobian = (len(z) - 1) * np.log(shrink) - np.log1p(radius**2) / 2
        return z * shrink, log_jacobian + np.log(np.abs(self._whitener.diagonal())).sum()


@dataclass(frozen=True)
class _Kernels:
    shares: Floats
    means: Floats
    covariances: Floats
    inherited: Floats
    """Each kernel's covariance at birth. It counts as one more sample, so no kernel collapses."""

    @cached_property
    def _coefficients(self) -> Floats:
        """log(share · N(z; mean, covariance)) in the monomials of z, one row for each kernel."""
        precisions = np.linalg.inv(self.covariances)
        linear = np.einsum("kij,kj->ki", precisions, self.means)
        log_volumes = np.linalg.slogdet(2 * np.pi * self.covariances)[1]
        constant = np.log(self.shares) - (log_volumes + (linear * self.means).sum(axis=1)) / 2
        i, j = np.triu_indices(self.means.shape[1])
        return np.column_stack([constant, linear, -precisions[:, i, j] / (1 + (i == j))])

    def _blocks(self, z: Floats) -> Iterator[tuple[slice, Floats, Floats, Floats]]:
        """For each block of points: its monomials, the kernels over the largest one, and log of that."""
        i, j = np.triu_indices(len(z))
        for start in range(0, z.shape[1], _BLOCK):
            block = slice(start, start + _BLOCK)
            part = z[:, block]
            monomials = np.concatenate([np.ones_like(part[:1]), part, part[i] * part[j]])
            values = self._coefficients @ monomials
            peak = values.max(axis=0)
            values -= peak
            np.maximum(values, -60, out=values)  # underflow is slow, and would starve a kernel
            yield block, monomials, np.exp(values, out=values), peak

    def logpdf(self, z: Floats) -> Floats:
        logs = np.empty(z.shape[1])
        for block, _, values, peak in self._blocks(z):
            logs[block] = peak + np.log(values.sum(axis=0))
        return logs

    def score(self, z: Floats, weights: Floats, size: float) -> float:
        """Akaike's criterion, larger for better, if z stands for `size` samples."""
        return float(size * (weights @ self.logpdf(z)) - self._coefficients.size)

    def improve(self, z: Floats, weights: Floats, size: float) -> _Kernels:
        """One step of expectation-maximization: each kernel takes the moments of its part of the points."""
        sums = np.zeros_like(self._coefficients)
        for block, monomials, values, _ in self._blocks(z):
            sums += values @ (monomials * (weights[block] / values.sum(axis=0))).T
        shares, dimension = sums[:, 0], len(z)
        means, products = np.split(sums[:, 1:] / shares[:, None], [dimension], axis=1)
        i, j = np.triu_indices(dimension)
        spread = np.empty_like(self.covariances)
        spread[:, i, j] = spread[:, j, i] = products - means[:, i] * means[:, j]
        spread += (self.inherited - spread) / (1 + size * shares[:, None, None])
        round_off = 1e-11 * (1 + (means**2).sum(axis=1))[:, None, None] * np.eye(dimension)
        return _Kernels(shares, means, spread + round_off, self.inherited)

    def split(self, size: float, limit: int, rng: np.random.Generator) -> _Kernels | None:
        """The kernels with the heaviest halved, each along a random long axis; None if none can be."""
        heaviest = np.argsort(-self.shares)[: limit - len(self.shares)]
        # A kernel with few samples for each coefficient inflates the density at those very samples.
        needed = min(1 + len(self.shares), 8) * self._coefficients.shape[1]
        heaviest = heaviest[size * self.shares[heaviest] > needed]
        if not heaviest.size:
            return None
        variances, axes = np.linalg.eigh(self.covariances[heaviest])
        mix = rng.standard_normal(variances.shape) * variances
        mix *= np.sqrt(variances / 2) / np.linalg.norm(mix, axis=1, keepdims=True)
        step = np.einsum("kij,kj->ki", axes, mix)
        shares, means, covariances = self.shares.copy(), self.means.copy(), self.covariances.copy()
        shares[heaviest] /= 2
        means[heaviest] -= step
        covariances[heaviest] -= step[:, :, None] * step[:, None, :]
        covariances = np.r_[covariances, covariances[heaviest]]
        means = np.r_[means, means[heaviest] + 2 * step]
        return _Kernels(np.r_[shares, shares[heaviest]], means, covariances, covariances)


def _grow(
    kernels: _Kernels,
    training: tuple[Floats, Floats],
    judging: tuple[Floats, Floats],
    size: float,
    limit: int,
    rng: np.random.Generator,
) -> _Kernels:
    """The best mixture met while splitting and refitting, until two splits in a row gain nothing."""
    fits, scores = [kernels], [kernels.score(*judging, size)]
    while np.argmax(scores) >= len(scores) - 2 and (halves := kernels.split(size, limit, rng)):
        kernels = halves
        for _ in range(24 if len(kernels.shares) <= 8 else 12):
            kernels = kernels.improve(*training, size)
        fits.append(kernels)
        scores.append(kernels.score(*judging, size))
    return fits[np.argmax(scores)]


def _robust_whitening(points: Floats, weights: Floats, name: str) -> tuple[Floats, Floats]:
    """The centre and a triangular whitening matrix from a Student-t fit, which outliers cannot sway."""
    center = np.median(points, axis=1, keepdims=True)
    distances = np.abs(points - center)
    whitener = np.diag([1 / np.median(row[row > 0]) for row in distances])
    for _ in range(5):
        z = whitener @ (points - center)
        trust = weights / (3 + np.einsum("in,in->n", z, z))
        trust /= trust.sum()
        center = (points @ trust)[:, None]
        # QR, since a covariance matrix would square the conditioning of nearly dependent columns.
        factor = np.linalg.qr(((z - (z @ trust)[:, None]) * np.sqrt(trust)).T, mode="r")
        dependent = np.abs(factor.diagonal()) < 1e-11 * np.linalg.norm(factor, axis=0)
        if dependent.any():
            raise ValueError(
                f"Column {dependent.argmax()} of {name} is a linear function of the columns before it, "
                "so they have no joint density. Remove that column."
            )
        whitener = scipy.linalg.solve_triangular(factor, whitener, trans="T")
    return center, whitener


def _thin(z: Floats, weights: Floats, order: NDArray[np.intp], count: int) -> tuple[Floats, Floats]:
    """At most `count` weighted points that stand for all, taken at even steps along a k-d tree's order.

    That adds far less noise than a random choice. Half of the points go by squared distance, so that
    the tails are seen.
    """
    if len(weights) <= count:
        return z, weights
    squares = np.einsum("in,in->n", z, z)
    emphasis = squares + weights @ squares
    cumulative = np.cumsum((weights * emphasis)[order])
    steps = (np.arange(count) + 0.5) / count * cumulative[-1]
    chosen, repeats = np.unique(order[np.searchsorted(cumulative, steps)], return_counts=True)
    shares = repeats / emphasis[chosen]
    return z[:, chosen], shares / shares.sum()
