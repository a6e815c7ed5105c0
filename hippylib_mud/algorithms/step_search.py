"""Globalization of Newton's method: a Levenberg-Marquardt trust region, or else backtracking.

Where the preconditioner is the Hessian at the current point, a shortened step minimizes the quadratic model within a
radius. That takes no solve, and it shortens the weakly informed directions first. With an older Hessian, or none, the
step keeps its direction. Either step can get a second-order correction, which follows a curved valley of the cost.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from ..core.inputs import Floats
from ..core.protocols import ForwardSolveError
from .cost import Cost
from .preconditioner import Preconditioner
from .whitened import Point

ARMIJO = 1e-4  # the fraction of the linearly predicted decrease that a step must give
DAMPINGS = 0.5 ** np.arange(30)  # enough for an exponential that is 20 e-folds from its data
GUESS_DAMPINGS = DAMPINGS[:4]  # a first guess that needs more is worse than a Newton step
# The actual decrease over the predicted one. The radius halves below the first, and doubles above the second.
POOR_GAIN, GOOD_GAIN = 0.25, 0.75
MAX_CORRECTIONS = 4  # of one step; each takes a forward solve, but no Jacobian
MAX_CORRECTION_RATIO = 0.5  # a second-order term longer than this fraction of its step invalidates the expansion


class SearchResult(NamedTuple):
    point: Point | None
    damping: float
    """The accepted step's length over the proposed one's."""
    error_message: str | None = None
    """If `point` is None, that of the last forward solve that failed."""


class StepSearch:
    """The searches of one minimization. They share a trust radius, in initial standard deviations."""

    def __init__(self, cost: Cost, preconditioner: Preconditioner) -> None:
        self._cost, self._model, self._preconditioner = cost, cost.model, preconditioner
        self._radius = np.inf

    def try_guess(self, point: Point, step: Floats) -> SearchResult:
        """Halve a step of unknown slope until it does not raise the cost."""

        def try_damping(damping: float) -> Point | None:
            trial = self._model.at(point.w + damping * step, near=point)
            return trial if self._cost(trial) <= self._cost(point) + self._cost.estimate_round_off(point) else None

        return _find_first(try_damping, GUESS_DAMPINGS)

    def find_step(self, point: Point, step: Floats, gradient: Floats) -> SearchResult:
        """Shorten the Gauss-Newton direction `step` until the cost falls."""
        search = self._search_trust_region if self._preconditioner.is_current(point) else self._backtrack
        return search(point, step, gradient)

    def find_full_newton_step(self, point: Point, step: Floats, gradient: Floats, gauss_newton: Floats) -> SearchResult:
        """Backtrack along a `step` from the full Hessian. If it is too long, also try the trust region."""
        straight = self._backtrack(point, step, gradient)
        if straight.damping == 1 or not self._preconditioner.is_current(point):
            return straight
        curved = self._search_trust_region(point, gauss_newton, gradient)
        return min(straight, curved, key=lambda found: self._cost(found.point) if found.point else np.inf)

    def _backtrack(self, point: Point, step: Floats, gradient: Floats) -> SearchResult:
        model, cost, subspace = self._model, self._cost, self._preconditioner.subspace
        slope, round_off = model.space.inner(gradient, step).item(), cost.estimate_round_off(point)
        get_response = cache(lambda: model.jacobian(point, step))

        def try_damping(damping: float) -> Point | None:
            sufficient_cost = cost(point) + ARMIJO * damping * slope + round_off
            trial = model.at(point.w + damping * step, near=point)
            if cost(trial) > sufficient_cost and subspace and subspace.data_directions is not None:
                expected = subspace.components(model, damping * get_response())
                correction = self._compute_correction(point, trial, expected, shift=0.0)
                if model.space.norm(correction) < MAX_CORRECTION_RATIO * damping * model.space.norm(step):
                    trial = model.at(trial.w + correction, near=trial)
            return trial if cost(trial) <= sufficient_cost else None

        return _find_first(try_damping, DAMPINGS)

    def _search_trust_region(self, point: Point, step: Floats, gradient: Floats) -> SearchResult:
        space, cost, preconditioner = self._model.space, self._cost, self._preconditioner
        length, start_cost = space.norm(step), cost(point) + cost.estimate_round_off(point)

        def try_damping(damping: float) -> Point | None:
            shift = preconditioner.find_shift(gradient, damping * length) if damping < 1 else 0.0
            move = -preconditioner.apply(gradient, shift) if shift else damping * step
            slope = space.inner(gradient, move).item()
            if damping < 1 and -slope < cost.estimate_round_off(point):
                return None
            predicted_change = (slope - shift * space.norm(move) ** 2) / 2 if shift else slope * (1 - damping / 2)
            trial = self._take_corrected_step(point, move, shift, start_cost + POOR_GAIN * predicted_change)
            if trial is None or not cost(trial) <= start_cost + ARMIJO * slope:
                return None
            if damping < 1:
                gain = (cost(trial) - start_cost) / predicted_change
                self._radius = space.norm(move) * (2 if gain > GOOD_GAIN else 1 if gain > POOR_GAIN else 0.5)
            return trial

        # A discontinuity can block every short step, so the longer ones are the last resort.
        first = self._radius / length if self._radius < length else 1
        return _find_first(try_damping, [*first * DAMPINGS, *DAMPINGS[first < DAMPINGS]])

    def _take_corrected_step(self, point: Point, move: Floats, shift: float, target_cost: float) -> Point | None:
        """Return the end of `move`, corrected while its cost is above `target_cost`.

        Return None if the data depart far from their linear prediction, even if the cost falls: such a step tends to
        end on a plateau, where some parameter no longer acts.
        """
        model, cost, subspace = self._model, self._cost, self._preconditioner.subspace
        assert subspace is not None
        trial = model.at(point.w + move, near=point)
        if subspace.data_directions is None:
            return trial
        expected = subspace.sigma[:, None] * model.space.inner(subspace.directions, move)
        for index in range(MAX_CORRECTIONS):
            correction = self._compute_correction(point, trial, expected, shift)
            if not model.space.norm(correction) <= MAX_CORRECTION_RATIO * model.space.norm(move):
                # A change of less than one observed standard deviation may be the model's noise.
                return None if index == 0 and np.linalg.norm(expected) > 1 else trial
            if cost(trial) <= target_cost:
                break
            corrected = model.at(trial.w + correction, near=trial)
            if not cost(corrected) < cost(trial):
                break
            trial = corrected
        return trial

    def _compute_correction(self, point: Point, trial: Point, expected: Floats, shift: float) -> Floats:
        """Return the step that restores the data's change to `expected`, its components along the data directions."""
        model, subspace = self._model, self._preconditioner.subspace
        assert subspace is not None
        deficit = expected - subspace.components(model, model.forward.difference(trial.state, point.state))
        return self._preconditioner.apply(subspace.directions @ (subspace.sigma[:, None] * deficit), shift)


def _find_first(try_damping: Callable[[float], Point | None], dampings: Iterable[float]) -> SearchResult:
    message = None
    for damping in dampings:
        try:
            if trial := try_damping(damping):
                return SearchResult(trial, float(damping))
        except ForwardSolveError as error:
            message = str(error)
    return SearchResult(None, 0.0, message)
