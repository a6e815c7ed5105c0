"""The maximum of a log-density in a box, where it may have kinks and be −∞ in places."""

from collections.abc import Callable

import numpy as np
import scipy.optimize

from ..core.inputs import Floats

Objective = Callable[[Floats], Floats]  # one value for each row

_STEP = 1e-4  # of the finite differences, in standard deviations
_LEVEL = 0.02  # a slope, per standard deviation, that leaves a Gaussian's peak about as far away
_CLIFF = 1e3  # stands for −∞ in a line search, as a drop from the start
_MAX_EVOLVED = 30  # variables; beyond, the search without derivatives is too slow
_POPULATION = 40  # for each variable
_GENERATIONS = 400
_SETTLED = 1e-3  # the spread of log-densities in a generation at which the search ends


def climb(objective: Objective, start: Floats, box: tuple[Floats, Floats], scale: Floats) -> tuple[Floats, bool]:
    """A local maximum uphill of `start`, and whether it was reached. `scale` is each variable's spread."""
    low, high = ((edge - start) / scale for edge in box)
    steps = _STEP * np.eye(len(start))

    def point(z: Floats) -> Floats:
        return np.clip(start + scale * z, *box)

    def height(z: Floats) -> Floats:
        return objective(point(z))

    floor = height(np.zeros_like(steps[:1]))[0] - _CLIFF
    if not np.isfinite(floor):
        return start, False

    def descent(z: Floats) -> tuple[float, Floats]:
        ahead, behind = np.minimum(z + steps, high), np.maximum(z - steps, low)
        values = np.clip(height(np.vstack([z, ahead, behind])), floor, np.finfo(float).max ** 0.25)
        rise = values[1 : len(z) + 1] - values[len(z) + 1 :]
        return floor + _CLIFF - values[0], -rise / (ahead - behind).diagonal()

    bounds = scipy.optimize.Bounds(low, high)
    found = scipy.optimize.minimize(descent, 0 * start, jac=True, method="L-BFGS-B", bounds=bounds)
    z = found.x
    if np.abs(np.clip(z - descent(z)[1], low, high) - z).max() < _LEVEL:
        return point(z), True
    if len(z) > _MAX_EVOLVED:
        return point(z), False
    z, settled = _evolve(height, z, low, high)
    return point(z), settled


def _evolve(height: Objective, best: Floats, low: Floats, high: Floats) -> tuple[Floats, bool]:
    """Follow a kink or a cliff, where gradients stall: each generation is drawn like the best of the last."""
    rng, size = np.random.default_rng(0), len(best)
    top, center, root = height(best[None])[0], best, 0.2 * np.eye(size)
    for _ in range(_GENERATIONS):
        points = np.clip(center + rng.standard_normal((_POPULATION * size, size)) @ root, low, high)
        values = height(points)
        elite = np.argsort(-values)[: len(values) // 4]
        elite = elite[np.isfinite(values[elite])]
        if len(elite) <= size:
            root /= 2
            continue
        if values[elite[0]] > top:
            best, top = points[elite[0]], values[elite[0]]
        if np.ptp(values[elite]) < _SETTLED:
            return best, True
        # Spread about the old centre stretches along the way uphill. Half of the old spread keeps it from collapsing.
        moves = (points[elite] - center) / np.sqrt(len(elite))
        center, root = points[elite].mean(axis=0), np.linalg.qr(np.vstack([moves, root]) / np.sqrt(2), mode="r")
    return best, False
