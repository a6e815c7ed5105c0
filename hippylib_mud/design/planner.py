"""From a model to a design: where to linearize it, and how far to resolve the candidates' data."""

from contextlib import suppress

import numpy as np

from ..algorithms.derivatives import Tangent
from ..core.inputs import Floats
from ..core.parallel import rank_generator, require_memory
from ..core.protocols import Forward, ForwardSolveError, State
from ..sampling.gaussian import LowRankGaussian
from .candidates import Candidates
from .design import Design
from .goal import Quantity, Slopes
from .selection import Belief, Prospects, greedy, refined
from .sensitivity import Sensitivity

DRAWS = 32  # they give the sd of the part of a goal that no candidate sees within about an eighth
CHECKS = 2  # of them, for a goal's step
RESOLVED = 0.01  # the share of a design's gains that may rest on directions that are only sampled
STRAIGHT = 1e-3  # a relative miss of the tangent, a standard deviation away, that would change no gain


class Planner:
    """Every method is collective."""

    def __init__(
        self, forward: Forward, centre: State, density: LowRankGaussian, goal: Quantity | None, points: int, seed: int
    ) -> None:
        """`centre` is the state at the density's mean, and `points` the most linearizations to average over."""
        assert forward.data
        self._forward, self._data, self._goal = forward, forward.data, goal
        self._layout, self._generator = density.space.layout, np.random.default_rng(seed)
        own = rank_generator(self._layout.comm, seed)
        moves = density.draw((points + 1) // 2, own)[0]
        self._sensitivities = []
        for state in self._states(centre, np.hstack([moves, -moves])[:, :points]) if points > 1 else [centre]:
            draws = density.draw(DRAWS, own)[0]
            slopes = Slopes(goal, state.parameter, draws[:, :CHECKS]) if goal else None
            if goal:  # it may have used the model's own solvers, and left them at another parameter
                forward.evaluate(state.parameter, state)
            self._sensitivities.append(Sensitivity(forward, state, density, draws, slopes))
        self._independent, self._shared_noise = self._split_noise()

    def _states(self, centre: State, moves: Floats) -> list[State]:
        """The centre if the data and the goal are linear; else the draws at which the model can be solved."""
        forward, goal = self._forward, self._goal
        tangents = [Tangent(forward, centre, move[:, None]) for move in moves.T]
        states, straight = [], True
        for tangent in tangents:
            error = np.inf
            with suppress(ForwardSolveError):
                states.append(forward.evaluate(centre.parameter + tangent.move, centre))
                error = tangent.error((1, forward.difference(states[-1], centre)))
            straight = straight and error < STRAIGHT
        if straight and (not goal or Slopes(goal, centre.parameter, moves).hold_along(moves)):
            return [centre]
        return states or [centre]

    def _split_noise(self) -> tuple[Floats, Floats | None]:
        """Correlated noise as an independent part with these deviations, plus a factor times standard normals."""
        data, deviations = self._data, np.sqrt(self._data.variances)[:, None]
        if not data.correlated:
            return deviations, None
        require_memory(self._layout.comm, 20 * data.size**2, "Correlated noise", "Offer fewer candidates.")
        vectors, roots, _ = np.linalg.svd(data.color(np.eye(data.size)) / deviations)
        return roots[-1] * deviations, vectors * np.sqrt((roots / roots[-1]) ** 2 - 1)

    def _prospects(self, candidates: Candidates, sampled: bool, for_goal: bool) -> Prospects:
        """In the resolved directions; or with the `sampled` rest too, which is unbiased but has sampling error."""
        beliefs, noise = [], [] if self._shared_noise is None else [self._shared_noise]
        for part in self._sensitivities:
            whitened = np.hstack([part.factor, part.rest]) if sampled else part.factor
            rows = np.hstack([self._data.color(whitened) / self._independent, *noise])[candidates.order]
            slopes = np.append(part.slopes, part.rest_slopes if sampled else [])
            unseen = 0.0 if sampled else float(np.sum(part.rest_slopes**2))
            padded = np.pad(slopes, (0, rows.shape[1] - len(slopes))) if for_goal else None
            beliefs.append(Belief(rows, padded, unseen, 1 / len(self._sensitivities)))
        if noise and not for_goal:  # what the data tell of their own noise is no gain
            beliefs.append(Belief(noise[0][candidates.order], weight=-1))
        return Prospects(candidates, beliefs)

    def _is_resolved(self, candidates: Candidates, fixed: list[int], chosen: list[int]) -> bool:
        """Whether the sampled rest makes no difference to what these sensors tell."""
        if all(part.complete for part in self._sensitivities):
            return True
        for for_goal in {False, bool(self._goal)}:
            (gains, left), (rough, _) = (
                self._prospects(candidates, sampled, for_goal).given(fixed).steps(chosen) for sampled in (False, True)
            )
            scale = min(gains.sum(), 2 * left[-1]) if for_goal else gains.sum()
            if not self._layout.groups.everyone.bcast(np.abs(gains - rough).sum() <= RESOLVED * scale):
                return False
        return True

    def choose(self, candidates: Candidates, count: int, fixed: list[int], unit: str) -> Design:
        """The search sees the sampled rest, so it misses no candidate that the resolved directions do not reach."""
        everyone, for_goal = self._layout.groups.everyone, bool(self._goal)
        while True:
            for part in self._sensitivities:
                if not part.complete:
                    part.grow(self._generator)
            rough = self._prospects(candidates, True, for_goal).given(fixed)
            if for_goal and not rough.variance:
                raise ValueError("goal has the same value at every parameter that was tried. Make it use its argument.")
            chosen = greedy(rough, count)
            if self._is_resolved(candidates, fixed, chosen):
                chosen = everyone.bcast(refined(rough, chosen, self._generator))
                if self._is_resolved(candidates, fixed, chosen):
                    break
        prospects = self._prospects(candidates, False, for_goal).given(fixed)
        gains, variances = prospects.steps(chosen)
        return Design(
            indices=np.array(chosen),
            names=candidates.names and [candidates.names[index] for index in chosen],
            gains=gains,
            std=np.sqrt(variances) if for_goal else None,
            fixed=np.array(fixed, dtype=int),
            rows=np.flatnonzero(np.isin(candidates.sensors, fixed + chosen)),
            single_gains=prospects.gains().clip(0),
            linearizations=len(self._sensitivities),
            solves=self._forward.solves,
            goal_calls=self._goal.calls if self._goal else 0,
            unit=unit,
            comm=everyone,
        )
