"""The candidates' data at one linearization, in as few directions of the parameter as a design needs."""

import numpy as np

from ..core.blocks import combine
from ..core.inputs import Floats
from ..core.parallel import require_memory
from ..core.protocols import Forward, State
from ..sampling.gaussian import LowRankGaussian
from .goal import Slopes

FEWEST, MOST = 16, 128  # new directions at a time: enough to repay another search, and few enough to hold
# Relative variances that are round-off: within one Gram matrix, and beside the first direction of all.
LOST_IN_BLOCK, LOST = 1e-10, 1e-22


class Sensitivity:
    """JΣJᵀ ≈ FFᵀ by Nyström's method, for the whitened Jacobian J and the density's covariance Σ.

    A column of F is the data's response to a direction ΣJᵀw, for random weights w on the data. These directions have
    one standard deviation and are independent. Draws from the density, less their parts along them, show what is left.
    """

    def __init__(
        self, forward: Forward, state: State, density: LowRankGaussian, draws: Floats, goal: Slopes | None
    ) -> None:
        self._forward, self._state, self._density, self._goal = forward, state, density, goal
        share = draws.shape[1] ** -0.5
        self.rest: Floats = share * forward.push(state, draws)
        """Its product with its transpose estimates JΣJᵀ − FFᵀ."""
        self.factor = self._weights = self.rest[:, :0]
        self.slopes = np.zeros(0)
        """The goal's, for the columns of `factor`."""
        self.rest_slopes = share * goal(draws) if goal else np.zeros(0)
        self._largest, self.complete = 0.0, False

    def grow(self, generator: np.random.Generator) -> None:
        """Add half as many directions again, at two solves and one value of the goal each. Collective."""
        layout, (size, rank) = self._density.space.layout, self.factor.shape
        most = min(size, layout.size)
        count = min(int(np.clip(rank // 2, FEWEST, MOST)), most - rank)
        needed = 12 * size * (rank + count)  # with the search's copies
        require_memory(layout.comm, needed, f"{size} data in {rank + count} directions", "Offer fewer candidates.")
        if self._goal:  # it may have used the model's own solvers, and left them at another parameter
            self._forward.evaluate(self._state.parameter, self._state)

        weights = np.linalg.qr(generator.standard_normal((size, count)))[0]
        for _ in range(2):  # the second pass removes the round-off of the first
            weights = weights - self._weights @ (self.factor.T @ weights)
        dual = self._forward.pull_functionals(self._state, weights)
        primal = self._density.covariance(dual)
        variances, rotation = np.linalg.eigh(layout.inner(dual, primal))
        self._largest = max(self._largest, variances[-1])
        real = variances > max(LOST_IN_BLOCK * variances[-1], LOST * self._largest)
        self.complete = not real.any() or rank + real.sum() == most
        if real.any():
            scaling = rotation[:, real] / np.sqrt(variances[real])
            self._add(weights @ scaling, combine(primal, scaling))

    def _add(self, weights: Floats, directions: Floats) -> None:
        responses, scores = self._forward.push(self._state, directions), weights.T @ self.rest
        self.factor, self._weights = np.hstack([self.factor, responses]), np.hstack([self._weights, weights])
        self.rest = self.rest - responses @ scores
        if self._goal:
            slopes = self._goal(directions)
            self.slopes, self.rest_slopes = np.append(self.slopes, slopes), self.rest_slopes - slopes @ scores
