"""`Forward` for finitely many data."""

import numpy as np

from .inputs import Floats
from .protocols import Data, Forward, State


class FiniteForward(Forward):
    """Increments are whitened data, whole on every rank."""

    data: Data

    def difference(self, state: State, origin: State) -> Floats:
        return self.data.whiten((self.data.predict(state) - self.data.predict(origin))[:, None])

    def weigh(self, state: State, increments: Floats) -> Floats:
        return increments

    def pair(self, functionals: Floats, increments: Floats) -> Floats:
        return functionals.T @ increments

    def misfit(self, state: State) -> float:
        return float(np.sum(self.data.residual(state) ** 2) / 2)

    def misfit_along(self, state: State, increment: Floats, step: float) -> float:
        return float(np.sum((self.data.residual(state) + step * increment) ** 2) / 2)
