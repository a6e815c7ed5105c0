"""Coordinates in which a curved sheet of outputs is flat.

A model's outputs often lie near a thin, curved sheet, and so do the measurements. A hundred of those cannot
show its shape: their estimate is far thicker than the sheet, and says nothing of the parameter that acts across
it. The many samples do show it. So each output that the others explain loses that explained part. The change is
a shear, which preserves volume, so a density in the new coordinates is a density in the old.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
from scipy.spatial.distance import cdist

from ..core.inputs import Floats

_TRAINING = 4000  # samples in a fit, and as many again to judge it
_CENTERS = (8, 40, 200)  # numbers of Gaussian bumps to try: a simple bend with many would follow the noise
_SAMPLES_PER_CENTER = 10
_WIDTHS = (3.0, 8.0)  # of a bump, in spacings of the centres: narrow follows detail, and wide is more exact
_GAIN = 0.7  # a bend must leave less than this share of a plane's residual, or it would only add wiggles
_JUDGED = 0.95  # the share of residuals that judge a fit; the largest may be outliers
_FAR = 4.0  # spreads from the middle, beyond which points are drawn in so that they take few centres
_OUTLIER = 5.0  # typical residuals, beyond which a sample loses its say


@dataclass(frozen=True)
class _Bend:
    """One column as a smooth function of others: a plane plus Gaussian bumps."""

    column: int
    others: list[int]
    middle: Floats
    spread: Floats
    centers: Floats
    width: float
    coefficients: Floats

    def residual(self, table: Floats) -> Floats:
        z = (table[:, self.others] - self.middle) / self.spread
        blocks = np.array_split(z, 1 + len(z) // _TRAINING)  # bounds the memory
        fitted = [_features(block, self.centers, self.width) @ self.coefficients for block in blocks]
        return table[:, self.column] - np.concatenate(fitted)


class Straightening:
    """The volume-preserving map that flattens the rows of `qoi`. False if it found nothing to flatten."""

    def __init__(self, qoi: Floats) -> None:
        chosen = qoi[np.random.default_rng(0).permutation(len(qoi))[: 2 * _TRAINING]]
        training, judging = chosen[::2], chosen[1::2]
        spreads = _spread(chosen)
        remaining = [int(column) for column in np.flatnonzero(spreads)]
        self._bends = []
        # The best explained column goes first and then explains no other, which keeps the map triangular.
        while len(remaining) > 1 and len(judging) > _SAMPLES_PER_CENTER * len(remaining):
            fits = [_explain(column, remaining, training, judging) for column in remaining]
            bend, _ = min(fits, key=lambda fit: fit[1] / spreads[fit[0].column])
            remaining.remove(bend.column)
            if len(bend.centers):
                self._bends.append(bend)

    def __bool__(self) -> bool:
        return bool(self._bends)

    def __call__(self, table: Floats) -> Floats:
        flat = table.copy()
        for bend in self._bends:
            flat[:, bend.column] = bend.residual(table)
        return flat


def _explain(column: int, among: list[int], training: Floats, judging: Floats) -> tuple[_Bend, float]:
    """The best account of a column by the others, and its typical residual on samples that it has not seen."""
    others = [other for other in among if other != column]
    middle, spread = np.median(training[:, others], axis=0), _spread(training[:, others])
    spread[spread == 0] = 1
    z = (training[:, others] - middle) / spread
    centers, gaps = _spaced(_drawn_in(z), min(max(_CENTERS), len(z) // _SAMPLES_PER_CENTER))

    def fit(centers: Floats, width: float) -> tuple[_Bend, float]:
        coefficients = _robust_fit(_features(z, centers, width), training[:, column])
        bend = _Bend(column, others, middle, spread, centers, width, coefficients)
        squares = np.sort(bend.residual(judging) ** 2)
        return bend, float(np.sqrt(squares[: int(_JUDGED * len(squares))].mean()))

    plane = fit(centers[:0], 1.0)
    counts = sorted({min(count, int(np.count_nonzero(gaps))) for count in _CENTERS} - {0})
    curves = [fit(centers[:count], width * gaps[count - 1]) for count in counts for width in _WIDTHS]
    curved = min(curves, key=lambda pair: pair[1], default=plane)
    return curved if curved[1] < _GAIN * plane[1] else plane


def _features(z: Floats, centers: Floats, width: float) -> Floats:
    bumps = np.exp(cdist(_drawn_in(z), centers, "sqeuclidean") / (-2 * width**2))
    return np.column_stack([np.ones(len(z)), z, bumps])


def _drawn_in(z: Floats) -> Floats:
    return _FAR * np.tanh(z / _FAR)


def _spread(table: Floats) -> Floats:
    """Each column's standard deviation if it is Gaussian, from quantiles that outliers cannot sway."""
    low, high = np.quantile(table, [0.16, 0.84], axis=0)
    return (high - low) / 2


def _spaced(points: Floats, count: int) -> tuple[Floats, Floats]:
    """`count` of the points, each the farthest from those before it, and the widest gap left after each."""
    chosen, gaps, distances = [], [], np.full(len(points), np.inf)
    for _ in range(count):
        chosen.append(points[distances.argmax()])
        distances = np.minimum(distances, cdist(chosen[-1][None], points)[0])
        gaps.append(distances.max())
    return np.array(chosen), np.array(gaps)


def _robust_fit(features: Floats, values: Floats) -> Floats:
    """Least squares, reweighted against outliers. Wide bumps are nearly dependent, hence the slight ridge."""
    middle = np.median(values)
    residuals = values = values - middle
    for _ in range(2):
        typical = _OUTLIER * np.quantile(np.abs(residuals), 0.75) or 1.0
        trust = 1 / np.hypot(1, residuals / typical)
        weighted = features * trust[:, None]
        gram = weighted.T @ weighted
        gram += 1e-12 * np.diag(gram.diagonal() + 1)
        coefficients = scipy.linalg.lu_solve(scipy.linalg.lu_factor(gram), weighted.T @ (trust * values))
        residuals = values - features @ coefficients
    coefficients[0] += middle
    return coefficients
