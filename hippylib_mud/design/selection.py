"""Choosing among candidates whose data are linear in a few standard normal numbers. It needs no model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.inputs import Floats
from .candidates import Candidates

BETTER = 1 + 1e-6  # an exchange must gain more than round-off, or symmetric candidates would trade places for ever
MOST_SWEEPS = 5  # later ones move a design by a small part of a percent
MOST_RESTARTS = 30
RESTART_WORK = 2e8  # multiplications for one sweep of all restarts together: about a second


@dataclass(frozen=True)
class Belief:
    """Data = rows · ξ + noise, where ξ and the noise are standard normal. A goal is slopes · ξ, plus the unseen."""

    rows: Floats
    """In the candidates' `order`."""
    slopes: Floats | None = None
    unseen: float = 0.0
    """The variance of the goal that is independent of ξ."""
    weight: float = 1.0
    gained: float = 0.0
    """So far: the information on ξ in nats, or with a goal the variance taken from it."""

    def given(self, read: list[int]) -> Belief:
        """After these rows are read. ξ is rescaled to be standard again, so no variance is found by subtraction."""
        if not read:
            return self
        _, sigma, directions = np.linalg.svd(self.rows[read], full_matrices=False)
        shrink = (1 - 1 / np.hypot(1, sigma))[:, None] * directions
        rows = self.rows - self.rows @ directions.T @ shrink
        if self.slopes is None:
            return replace(self, rows=rows, gained=self.gained + np.log1p(sigma**2).sum() / 2)
        along = directions @ self.slopes
        gain = np.sum((along * sigma) ** 2 / (1 + sigma**2))
        return replace(self, rows=rows, slopes=self.slopes - along @ shrink, gained=self.gained + gain)

    def gains(self, candidates: Candidates) -> Floats:
        """What each would add."""
        gains = np.empty(candidates.count)
        for members, rows in candidates.by_width(self.rows):
            covariances = rows @ rows.swapaxes(1, 2)
            # The noise, and a floor that keeps it from being lost in the round-off of a far larger signal.
            covariances += np.eye(rows.shape[1]) * (1 + 1e-14 * covariances)
            if self.slopes is None:
                gains[members] = np.linalg.slogdet(covariances)[1] / 2
            else:
                shared = (rows @ self.slopes)[:, :, None]
                gains[members] = np.sum(shared * np.linalg.solve(covariances, shared), axis=(1, 2))
        return gains


@dataclass(frozen=True)
class Prospects:
    """The weighted sum of several beliefs' gains, after the sensors that are `taken`."""

    candidates: Candidates
    beliefs: list[Belief]
    taken: tuple[int, ...] = ()

    def given(self, sensors: Sequence[int]) -> Prospects:
        read = self.candidates.rows(sensors)
        return Prospects(self.candidates, [belief.given(read) for belief in self.beliefs], (*self.taken, *sensors))

    @property
    def gained(self) -> float:
        return sum(belief.weight * belief.gained for belief in self.beliefs)

    @property
    def variance(self) -> float:
        """What is left of the goal's."""
        return sum(b.weight * float(b.slopes @ b.slopes + b.unseen) for b in self.beliefs if b.slopes is not None)

    def gains(self) -> Floats:
        """What each candidate would add; −∞ for those that are taken."""
        gains = np.sum([belief.weight * belief.gains(self.candidates) for belief in self.beliefs], axis=0)
        gains[list(self.taken)] = -np.inf
        return gains

    def steps(self, sensors: Sequence[int]) -> tuple[Floats, Floats]:
        """The gain of each of these in turn, and the goal's variance before the first and after each."""
        now, trail = self, [(self.gained, self.variance)]
        for sensor in sensors:
            now = now.given([sensor])
            trail.append((now.gained, now.variance))
        gained, variances = np.transpose(trail)
        return np.diff(gained), variances


def greedy(prospects: Prospects, count: int, among: list[int] | None = None) -> list[int]:
    """Each the best addition to those before it."""
    pool = np.arange(prospects.candidates.count) if among is None else np.array(among)
    chosen = []
    for _ in range(count):
        chosen.append(int(pool[prospects.gains()[pool].argmax()]))
        prospects = prospects.given(chosen[-1:])
    return chosen


def refined(prospects: Prospects, chosen: list[int], generator: np.random.Generator) -> list[int]:
    """The best of this design and some random ones, after exchanges in each; in the order of a greedy choice.

    Two sensors may tell much of a goal together and little alone, and no single exchange finds such a pair.
    """
    sweep = len(prospects.candidates.rows(chosen)) * len(chosen) * sum(b.rows.size for b in prospects.beliefs)
    restarts = min(MOST_RESTARTS, int(RESTART_WORK // (sweep + 1)))
    free = np.setdiff1d(np.arange(prospects.candidates.count), prospects.taken)
    starts = [chosen, *(generator.choice(free, len(chosen), replace=False).tolist() for _ in range(restarts))]
    best = max((_exchanged(prospects, start) for start in starts), key=lambda design: prospects.given(design).gained)
    return greedy(prospects, len(best), among=best)


def _exchanged(prospects: Prospects, chosen: list[int]) -> list[int]:
    """Replace each sensor in turn by the best one for the others, until none moves."""
    settled = 0
    for _ in range(MOST_SWEEPS * len(chosen)):
        first, *others = chosen
        gains = prospects.given(others).gains()
        moves = gains.max() > BETTER * abs(gains[first])
        chosen, settled = ([*others, int(gains.argmax())], 1) if moves else ([*others, first], settled + 1)
        if settled == len(chosen):
            break
    return chosen
