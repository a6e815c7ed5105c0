"""The model in whitened coordinates, where the Bayesian cost is misfit(w) + ½‖w‖²."""

from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from ..core.inputs import Floats
from ..core.parallel import everywhere
from ..core.protocols import Coordinates, Forward, Increments, State


@dataclass(frozen=True)
class Point:
    """A parameter's coordinates, as one column, and the model solved there."""

    w: Floats
    state: State


class WhitenedModel:
    """J is the Jacobian from coordinates to observed standard deviations, and J* its adjoint."""

    def __init__(self, forward: Forward, space: Coordinates, bar: tqdm | None = None) -> None:
        self.forward, self.space, self.comm, self.bar = forward, space, space.comm, bar

    def at(self, w: Floats, near: Point) -> Point:
        self._show_progress()
        w = self.space.resync(w)
        return Point(w, self.forward.evaluate(self.space.mean + self.space.to_primal(w), near.state))

    def point(self, state: State) -> Point:
        deviation = state.parameter - self.space.mean
        if everywhere(self.comm, not deviation.any()):
            return Point(np.zeros((self.space.rows, 1)), state)
        return Point(self.space.from_primal(deviation), state)

    def gradient(self, point: Point) -> Floats:
        """The gradient of the misfit."""
        return self.space.from_dual(self.forward.gradient(point.state))

    def jacobian(self, point: Point, block: Floats) -> Increments:
        return self.forward.push(point.state, self.space.to_primal(block))

    def adjoint(self, point: Point, increments: Increments) -> Floats:
        self._show_progress()
        return self.space.from_dual(self.forward.pull(point.state, increments))

    def hessian(self, point: Point, block: Floats) -> Floats:
        """J*J, the Gauss-Newton Hessian of the misfit."""
        return self.adjoint(point, self.jacobian(point, block))

    def random(self, count: int, generator: np.random.Generator) -> Floats:
        """Random directions of unit length, as smooth as the initial density."""
        block = self.space.from_dual(self.space.layout.random(count, generator))
        return block / np.sqrt(self.space.squared_norms(block))

    def _show_progress(self) -> None:
        if self.bar is not None:
            self.bar.update(self.forward.solves - self.bar.n)
