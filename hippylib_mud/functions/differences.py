"""A Jacobian by finite differences, from whitened coordinates to observed standard deviations.

Steps are short along the directions that the data inform well, so neither units nor a wide initial density matter.
They are one-sided where that proves accurate. Otherwise they are central, and as long as the function's noise needs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core.inputs import Floats
from ..core.protocols import ForwardSolveError

Changes = Callable[[Callable[[int], Floats], int], Floats]
"""`changes(move, count)` has the data's change under `move(i)` in column i, or NaN where the function fails."""

ONE_SIDED = 1e-7  # balances curvature and round-off in double precision
ACCURATE = 1e-5  # the relative error of a quotient that needs no better step
RUNG = 5.0  # enough for the error of one step to dominate its difference from the next
LADDER = [0.5 / RUNG**i for i in range(16)]  # central steps, from half a standard deviation to the edge of round-off
# Models curve over about one initial standard deviation, but over many observed ones. A unit step is at most so many.
STIFF = 10.0
RESCALINGS = 4  # the first steps may be far too long to show the true scales
SAME_SCALE = 3.0  # steps within this factor of the best serve as well
SPOILED = 10.0  # times the error that the ladder promised: a step has crossed a jump that the ladder did not
HARMLESS = 1e-3  # an error that is not worth another Jacobian
CONVERGED = 0.01  # a relative difference between two rungs that neither saturation nor noise gives by chance
PAST_THE_BEST = 100.0  # times the least error: shorter steps show only more noise


@dataclass(frozen=True)
class Scales:
    """The symmetric map (I + JᵀJ / STIFF²)^(−½) from unit steps to moves of the coordinates."""

    directions: Floats
    factors: Floats

    @classmethod
    def of(cls, jacobian: Floats) -> Scales:
        _, sigma, rows = np.linalg.svd(jacobian, full_matrices=False)
        return cls(rows.T, 1 / np.hypot(1, sigma / STIFF))

    def apply(self, block: Floats, power: int = 1) -> Floats:
        components = self.directions.T @ block
        scaled = self.directions @ (self.factors[:, None] ** power * components)
        if len(self.factors) == len(block):  # the complement would be round-off, which can exceed the factors
            return scaled
        return scaled + (block - self.directions @ components)

    def resembles(self, other: Scales) -> bool:
        """Whether the steps of each are, in the other's measure, not much longer than a unit."""
        stretches = (b.apply(a.apply(b.directions), -1) for a, b in [(self, other), (other, self)])
        return all(np.linalg.norm(block, axis=0).max(initial=0) <= SAME_SCALE for block in stretches)


class Differenced(NamedTuple):
    jacobian: Floats
    scales: Scales
    """Those for the next Jacobian nearby."""


def differentiate(changes: Changes, size: int, scales: Scales | None) -> Differenced:
    """The Jacobian in `size` coordinates. It takes size + 2 calls of a smooth function."""
    scales = scales or Scales(np.zeros((size, 0)), np.zeros(0))
    probe = np.random.default_rng(0).standard_normal((size, 1))
    probe /= np.linalg.norm(probe)
    with np.errstate(all="ignore"):
        return _one_sided(changes, scales, probe) or _central(changes, scales, probe)


def _one_sided(changes: Changes, scales: Scales, probe: Floats) -> Differenced | None:
    """None unless a step forward, a step backward and the whole Jacobian agree along the probe."""
    move = scales.apply(probe)
    ahead, behind = _both_sides(changes, lambda _: move, 1, ONE_SIDED)
    # Rounded outputs do not move at all.
    if not ahead.any() or _error(ahead, behind) > ACCURATE:
        return None
    size = len(probe)
    scaled = changes(lambda j: ONE_SIDED * scales.apply(np.eye(size, 1, -j)), size) / ONE_SIDED
    if _error(scaled @ probe, behind) > ACCURATE:
        return None
    jacobian = scales.apply(scaled.T, -1).T
    return Differenced(jacobian, Scales.of(jacobian))


def _central(changes: Changes, scales: Scales, probe: Floats) -> Differenced:
    """Again with the scales of its own outcome, for as long as they change."""
    for _ in range(RESCALINGS):
        jacobian, error = _central_with(changes, scales, probe)
        used, scales = scales, Scales.of(jacobian)
        if error <= ACCURATE or scales.resembles(used):
            break
    return Differenced(jacobian, scales)


def _central_with(changes: Changes, scales: Scales, probe: Floats) -> tuple[Floats, float]:
    """The Jacobian and its error along the probe. A column's step may meet what the probe's did not."""
    size, ladder = len(probe), LADDER
    tried: list[tuple[Floats, float]] = []
    while len(ladder) > 1 and len(tried) < 2:
        length, promised, expected = _best_step(changes, scales.apply(probe), ladder)
        scaled = _mean(*_both_sides(changes, lambda j: scales.apply(np.eye(size, 1, -j)), size, length))
        if not np.isfinite(scaled).all():  # the edge of the function's domain
            ladder = [rung for rung in ladder[1:] if rung < length / RUNG]
            continue
        error = _error(scaled @ probe, expected)
        tried.append((scales.apply(scaled.T, -1).T, error))
        if error <= max(SPOILED * promised, HARMLESS):
            break
        ladder = [rung for rung in ladder if rung > SPOILED * length]  # a jump, which longer steps feel less
    if not tried:
        raise ForwardSolveError("The function fails on both sides of a parameter, so it has no finite differences.")
    return min(tried, key=lambda outcome: outcome[1])


def _best_step(changes: Changes, move: Floats, ladder: list[float]) -> tuple[float, float, Floats]:
    """The length between the two rungs whose quotients agree best, their relative distance, and one of them.

    Where a function saturates, long steps all give quotients near zero, and so a small error. A pair that also agrees
    relative to its own size therefore takes precedence.
    """
    best, longer, is_best_converged = None, None, False
    for length in ladder:
        quotient = _mean(*_both_sides(changes, lambda _: move, 1, length))
        if longer is not None:
            if best is not None and best[2].any() and not quotient.any():  # rounded outputs: shorter steps show no more
                break
            error = _error(longer, quotient)
            is_converged = bool(np.linalg.norm(longer - quotient) < CONVERGED * np.linalg.norm(quotient))
            if best is None or (is_converged, -error) > (is_best_converged, -best[1]):
                best, is_best_converged = (length * RUNG**0.5, error, quotient), is_converged
            is_past_best = best[1] <= HARMLESS and error > PAST_THE_BEST * best[1]
            if is_best_converged and (best[1] <= ACCURATE / SPOILED or is_past_best):
                break
        longer = quotient
    assert best is not None
    return best if np.isfinite(best[1]) else (ONE_SIDED, *best[1:])


def _both_sides(changes: Changes, move: Callable[[int], Floats], count: int, length: float) -> tuple[Floats, Floats]:
    """The forward and the backward quotients."""
    found = changes(lambda i: (length if i < count else -length) * move(i % count), 2 * count) / length
    return found[:, :count], -found[:, count:]


def _mean(ahead: Floats, behind: Floats) -> Floats:
    """The central quotient, or one side's where the function fails on the other."""
    return np.where(np.isnan(ahead), behind, np.where(np.isnan(behind), ahead, (ahead + behind) / 2))


def _error(quotient: Floats, other: Floats) -> float:
    """Relative to at least the σ = 1 of the cut, and to no more than STIFF, lest a stiff direction hide the rest."""
    error = np.linalg.norm(quotient - other) / (1 + min(float(np.linalg.norm(other)), STIFF))
    return float(error) if np.isfinite(error) else np.inf
