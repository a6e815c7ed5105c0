"""Telling a simulator's noise and jumps from its curvature, where Newton's method makes no headway.

An adaptive ODE solver's output jumps wherever it takes one step more, and single precision or a text file rounds it.
The cost then has no minimum that is sharper than those jumps.
"""

import numpy as np

from ..core.inputs import Floats
from ..core.protocols import ForwardSolveError
from .whitened import Point, WhitenedModel

ORDER = 4  # of the differences: halving the spacing divides a smooth function's by 16, and leaves a jump's
JUMP_WEIGHT = 3  # the largest that such a difference gives to a jump
MAX_LEVELS = 45  # halvings, which reach the round-off of the parameter
# Levels over which a jump must keep its size. A large one ends the search with an error, so it must also be told from a
# narrow peak, whose differences fall later, and from a pole, whose differences grow.
SHORT_WINDOW, LONG_WINDOW = 4, 20
ROUND_OFF = 1e-9  # a difference this small, relative to the data's change from the point, is not a jump
PLATEAU = 4.0  # differences that change by less than this factor are not curvature
NARROW = 0.01  # in initial standard deviations: over more, a smooth but wavy function shows a plateau too
CLOSE = 0.5  # in updated standard deviations: as far from the minimum as noise may excuse
BEARABLE = 0.5  # the largest jump of a datum, in observed standard deviations, that leaves the answer a meaning


def hidden_by_noise(model: WhitenedModel, point: Point, step: Floats, slope: float, damping: float) -> float:
    """The largest jump of a datum, in observed standard deviations, if jumps can hide this step's gain; else 0.

    They are sought over the fraction `damping` of the step, or over one updated standard deviation if that is longer.
    """
    assert model.forward.data
    residual = float(np.linalg.norm(model.forward.data.residual(point.state)))
    # A jump of size j changes the cost by up to j·residual + j²/2, and the step gains −slope/2.
    least = np.sqrt(residual**2 - slope) - residual
    try:
        return _jump(model, point, step * max(damping, (-slope) ** -0.5), least) if slope < 0 else 0.0
    except ForwardSolveError:
        return 0.0


def is_close(slope: float, is_blocked: bool) -> bool:
    """Return whether the search may end here. A Newton step's slope is minus its squared length in updated standard
    deviations.

    Where a jump blocks the search, the minima of its two sides lie on either side of it, so the step overshoots.
    """
    return -slope <= (2 * CLOSE if is_blocked else CLOSE) ** 2


def too_noisy(jump: float) -> str:
    return (
        f"The model's data jump by {jump:.2g} observed standard deviations between parameters that are close. "
        "Tighten its own tolerances, such as rtol and atol of solve_ivp, and have it return all its digits."
    )


def _jump(model: WhitenedModel, point: Point, move: Floats, least: float) -> float:
    """Close in on the largest difference, until it stops falling or is too small to matter."""
    known = {0.0: np.zeros_like(model.forward.difference(point.state, point.state))}
    sizes: list[float] = []
    places = np.linspace(0, 1, ORDER + 1)
    least_levels = max(3, int(np.log2(max(model.space.norm(move) / NARROW, 1))))
    for _ in range(MAX_LEVELS):
        for place in places:
            if place not in known:
                known[place] = model.forward.difference(model.at(point.w + place * move, point).state, point.state)
        differences = np.diff(np.hstack([known[place] for place in places]), ORDER) / JUMP_WEIGHT
        first = int(np.linalg.norm(differences, axis=0).argmax())
        sizes.append(float(np.linalg.norm(differences[:, first])))
        if sizes[-1] < max(least / JUMP_WEIGHT, ROUND_OFF * float(np.linalg.norm(known[places[first]]))):
            break
        jump = float(np.abs(differences[:, first]).max())
        window = SHORT_WINDOW if jump <= BEARABLE else LONG_WINDOW
        if len(sizes) >= max(least_levels + 1, window) and _is_plateau(sizes[-window:]):
            return jump
        places = np.linspace(places[first], places[first + ORDER], 2 * ORDER + 1)
    return 0.0


def _is_plateau(sizes: list[float]) -> bool:
    return max(sizes) / PLATEAU < sizes[-1] < PLATEAU * sizes[0]
