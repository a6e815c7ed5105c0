"""A model's data against another target and in other standard deviations."""

import numpy as np

from ..algorithms.whitened import Point, WhitenedModel
from ..core.finite import FiniteForward
from ..core.inputs import Floats
from ..core.protocols import Data, Forward, State


class WeightedData(Data):
    table = None
    correlated = False

    def __init__(self, raw: Data, observed: Floats, deviations: Floats) -> None:
        """An infinite deviation leaves a datum out."""
        self._raw, self.observed, self.variances = raw, np.nan_to_num(observed), deviations**2
        self._deviations = deviations[:, None]

    def predict(self, state: State) -> Floats:
        return self._raw.predict(state.solution)

    def whiten(self, block: Floats) -> Floats:
        return block / self._deviations

    def color(self, block: Floats) -> Floats:
        return block * self._deviations


class WeightedForward(FiniteForward):
    """Around a forward map whose data are in their own units. A state's solution is that map's state."""

    def __init__(self, raw: Forward, observed: Floats, deviations: Floats) -> None:
        assert raw.data
        self._raw, self.data = raw, WeightedData(raw.data, observed, deviations)
        self.linear, self.derived, self.suspects = raw.linear, raw.derived, raw.suspects

    @property
    def solves(self) -> int:
        return self._raw.solves

    @solves.setter
    def solves(self, count: int) -> None:
        self._raw.solves = count

    @property
    def width(self) -> int:
        return self._raw.width

    def adopt(self, raw: State) -> State:
        state = State(raw.parameter, raw)
        with np.errstate(over="ignore"):
            state.misfit = self.misfit(state)
        return state

    def evaluate(self, parameter: Floats, near: State | None = None) -> State:
        return self.adopt(self._raw.evaluate(parameter, near and near.solution))

    def witness(self, parameter: Floats, near: State) -> State:
        return self.adopt(self._raw.witness(parameter, near.solution))

    def gradient(self, state: State) -> Floats:
        if state.gradient is None:
            state.gradient = self.pull_functionals(state, self.data.residual(state))
        return state.gradient

    def push(self, state: State, block: Floats) -> Floats:
        return self.data.whiten(self._raw.push(state.solution, block))

    def pull_functionals(self, state: State, functionals: Floats) -> Floats:
        return self._raw.pull_functionals(state.solution, self.data.whiten(functionals))


def reweight_model(
    model: WhitenedModel, point: Point, observed: Floats, deviations: Floats
) -> tuple[WhitenedModel, Point]:
    """Return the weighted model and its point, from those whose data are in their own units."""
    forward = WeightedForward(model.forward, observed, deviations)
    return WhitenedModel(forward, model.space, model.bar), Point(point.w, forward.adopt(point.state))


def unweight_point(point: Point) -> Point:
    return Point(point.w, point.state.solution)
