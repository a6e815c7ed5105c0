"""A quantity's distribution, as a rising function of a standard normal score z. The last axis runs over its entries."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.special

from ..core.inputs import TINY, Floats

MAX_EXPONENT = 200.0
MAX_CURVATURE = 1.5
KNOT_COUNT = 53
EDGE_SAMPLES = 2  # lie beyond the last knot
TAIL_SAMPLES, TAIL_SPECIMENS, MAX_TAIL_FRACTION = 10, 3, 0.3  # a tail has at least so many of each
TAIL_STEPS = 4  # of the fixed-point iteration for a bounded tail's slope and curvature


def bend_scores(scores: Floats, curvature: Floats | float) -> Floats:
    """Return (exp(λ z) − 1)/λ, the inverse of a Box-Cox transform."""
    curvature = np.where(np.abs(curvature) < 1e-12, 1e-12, curvature)
    return np.expm1(np.minimum(curvature * scores, MAX_EXPONENT)) / curvature


def unbend_scores(values: Floats, curvature: Floats | float) -> Floats:
    """Return the inverse of `bend_scores`, which is infinite beyond the end of its range."""
    curvature = np.where(np.abs(curvature) < 1e-12, 1e-12, curvature)
    with np.errstate(divide="ignore"):
        return np.log1p(np.maximum(curvature * values, -1)) / curvature


def compute_curvature(deviations: Floats) -> Floats:
    """Return the λ of the shifted lognormal distribution that has each column's skewness."""
    standard = deviations / (np.sqrt(np.mean(deviations**2, axis=0)) + TINY)
    variation = 2 * np.sinh(np.arcsinh(np.mean(standard**2 * standard, axis=0) / 2) / 3)
    return np.sign(variation) * np.sqrt(np.log1p(variation**2))


def divide_scores(differences: Floats, slopes: Floats) -> Floats:
    """Return differences / slopes. Where a slope is zero, a difference of zero counts as above."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.nan_to_num(differences / slopes, nan=np.inf, posinf=np.inf, neginf=-np.inf)


class LognormalShape(NamedTuple):
    """median + slope · (exp(λ z) − 1)/λ: a shifted lognormal distribution, which for λ = 0 is normal."""

    median: Floats
    slope: Floats
    curvature: Floats

    @classmethod
    def from_moments(cls, mean: Floats, variance: Floats, curvature: Floats) -> LognormalShape:
        standard_mean, standard_deviation = cls(0 * mean, 1 + 0 * mean, curvature).compute_moments(0.0, 1.0)
        slope = np.sqrt(variance) / standard_deviation
        return cls(mean - slope * standard_mean, slope, curvature)

    @classmethod
    def from_samples(cls, values: Floats) -> LognormalShape:
        """Match three quantiles of each column."""
        score = 1.3
        low, median, high = np.quantile(values, scipy.special.ndtr([-score, 0, score]), 0, method="normal_unbiased")
        curvature = np.clip(
            np.log((high - median + TINY) / (median - low + TINY)) / score, -MAX_CURVATURE, MAX_CURVATURE
        )
        width = bend_scores(np.array(score), curvature) - bend_scores(np.array(-score), curvature)
        return cls(median, (high - low) / width, curvature)

    def compute_values(self, scores: Floats) -> Floats:
        return self.median + self.slope * bend_scores(scores, self.curvature)

    def compute_scores(self, values: Floats) -> Floats:
        return unbend_scores(divide_scores(values - self.median, self.slope), self.curvature)

    def compute_moments(self, location: Floats | float, scale: Floats | float) -> tuple[Floats, Floats]:
        """Return the mean and the standard deviation if z is normal with this location and scale."""
        bent = bend_scores(location + self.curvature * scale**2 / 2, self.curvature)
        variation = np.sqrt(scipy.special.exprel(np.minimum((self.curvature * scale) ** 2, MAX_EXPONENT)))
        return self.median + self.slope * bent, self.slope * (1 + self.curvature * bent) * scale * variation


@dataclass(frozen=True)
class EmpiricalShape:
    """The samples' quantiles. Where few specimens lie beyond, it is at least a smooth tail with their mean excess."""

    edge: float
    knots: Floats
    """The values at equally spaced scores from −edge to edge."""
    tail_slopes: Floats
    tail_curvatures: Floats
    """Both beyond the lower and the upper edge."""
    mean: Floats
    deviation: Floats
    kurtosis_factor: Floats
    """The standard error of the log variance, over that for a normal distribution."""

    @classmethod
    def from_samples(cls, values: Floats, specimen_count: float, gaussian: LognormalShape) -> EmpiricalShape:
        """The tails bend as `gaussian` does, and stay within its range if all samples do."""
        ordered, count = np.sort(values, axis=0), len(values)
        scores = scipy.special.ndtri((np.arange(count) + 0.625) / (count + 0.25))  # Blom's
        edge = -scipy.special.ndtri(EDGE_SAMPLES / count)
        start = -scipy.special.ndtri(max(TAIL_SAMPLES / count, min(TAIL_SPECIMENS / specimen_count, MAX_TAIL_FRACTION)))

        def compute_quantiles(points: Floats) -> Floats:
            positions = np.interp(points, scores, np.arange(count))[:, None]
            return _interpolate_rows(ordered, np.broadcast_to(positions, (len(points), values.shape[1])))

        grid = np.linspace(-edge, edge, KNOT_COUNT)
        knots, slopes, curvatures = compute_quantiles(grid), [], []
        is_inside = np.isfinite(gaussian.compute_scores(ordered[[0, -1]])).all(axis=0)
        for side, end in [(-1, 0), (1, -1)]:
            anchor, is_bounded = (
                compute_quantiles(np.array([side * start]))[0],
                is_inside & (side * gaussian.curvature < 0),
            )
            excess = np.sum(ordered[side * scores > start] - anchor, axis=0)
            distances, curvature = (scores[side * scores > start] - side * start)[:, None], gaussian.curvature
            for _ in range(TAIL_STEPS):
                slope = np.abs(excess / bend_scores(distances, curvature).sum(axis=0))  # a tied tail gives 0, never −0
                curvature = _limit_tail(gaussian, anchor, slope, is_bounded)
            is_tail = side * grid > start
            tail = anchor + slope * bend_scores(grid[is_tail, None] - side * start, curvature)
            knots[is_tail] = side * np.maximum(side * knots[is_tail], side * tail)
            slopes.append(slope * np.exp(curvature * side * (edge - start)))
            curvatures.append(_limit_tail(gaussian, knots[end], slopes[-1], is_bounded))
        deviation = values.std(axis=0)
        squares = ((values - values.mean(axis=0)) / (deviation + TINY)) ** 2
        factor = np.sqrt(np.maximum(squares.var(axis=0) / 2, 1))
        return cls(edge, knots, np.array(slopes), np.array(curvatures), values.mean(axis=0), deviation, factor)

    def compute_values(self, scores: Floats) -> Floats:
        inside = scores.clip(-self.edge, self.edge)
        positions = np.broadcast_to(
            (inside + self.edge) * (KNOT_COUNT - 1) / (2 * self.edge), (len(scores), len(self.mean))
        )
        slopes, curvatures = self._select_tails(scores > 0)
        return _interpolate_rows(self.knots, positions) + slopes * bend_scores(scores - inside, curvatures)

    def compute_scores(self, values: Floats) -> Floats:
        inside = values.clip(self.knots[0], self.knots[-1])
        index = sum((inside >= knot for knot in self.knots[1:-1]), start=np.zeros(inside.shape, dtype=int))
        low, high = (np.take_along_axis(self.knots, index + k, axis=0) for k in (0, 1))
        positions = np.where(values < inside, 0, index + divide_scores(inside - low, high - low).clip(0, 1))
        slopes, curvatures = self._select_tails(values >= inside)
        beyond = np.where((values != inside) | (inside == self.knots[-1]), divide_scores(values - inside, slopes), 0)
        return self.edge * (2 * positions / (KNOT_COUNT - 1) - 1) + unbend_scores(beyond, curvatures)

    def compute_moments(self, location: Floats | float, scale: Floats | float) -> tuple[Floats, Floats]:
        """Return the mean and the standard deviation. Heavy tails make the latter less certain."""
        return self.mean + self.deviation * location, self.deviation * scale**self.kurtosis_factor

    def _select_tails(self, is_upper: np.ndarray) -> list[Floats]:
        return [np.where(is_upper, upper, lower) for lower, upper in (self.tail_slopes, self.tail_curvatures)]


def _limit_tail(gaussian: LognormalShape, anchor: Floats, slope: Floats, is_bounded: np.ndarray) -> Floats:
    """Return the curvature of `gaussian`, raised as far as a bounded tail from `anchor` needs to stay in its range."""
    own_slope = gaussian.slope + gaussian.curvature * (anchor - gaussian.median)
    return gaussian.curvature * np.where(is_bounded, np.maximum(slope / own_slope.clip(TINY**0.5), 1), 1)


def _interpolate_rows(rows: Floats, positions: Floats) -> Floats:
    """Return each column of `rows` at its own fractional row indices."""
    index = positions.astype(int).clip(0, len(rows) - 2)
    low, high = (np.take_along_axis(rows, index + k, axis=0) for k in (0, 1))
    return low + (positions - index) * (high - low)
