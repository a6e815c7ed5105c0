"""The cost that Newton's method minimizes, and the step on it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..core.inputs import Floats
from .preconditioner import Preconditioner
from .whitened import Point, WhitenedModel

FORCING = 0.05  # the relative error at which CG stops
COST_ROUND_OFF = 1e-9  # relative, with room for the error of the model's own solvers
DIFFERENCE_STEP = 1e-5  # relative to the distance from the initial mean

Hessian = Callable[[Floats], Floats]  # the misfit's, on one column


def full_hessian(model: WhitenedModel, point: Point, residual: Floats) -> Hessian:
    """Gauss-Newton's plus the data's curvature weighted by `residual`, from the Jacobian at a point close by.

    It needs no second derivatives, and each product takes one forward solve and one adjoint solve.
    """
    here = model.adjoint(point, residual)

    def product(direction: Floats) -> Floats:
        step = DIFFERENCE_STEP * model.space.norm(point.w) / model.space.norm(direction)
        moved = model.at(point.w + step * direction, near=point)
        change = model.forward.difference(moved.state, point.state)
        return (model.adjoint(moved, residual + change) - here) / step

    return product


def compute_cost_scale(model: WhitenedModel, point: Point) -> float:
    """Return the Bayesian cost: a scale for changes of either cost that does not vanish when the data are fitted."""
    return point.state.misfit + model.space.norm(point.w) ** 2 / 2


@dataclass(frozen=True)
class Cost:
    """misfit(w) + ½‖w‖² without the frozen directions' part of ‖w‖²."""

    model: WhitenedModel
    frozen: Floats

    def __call__(self, point: Point) -> float:
        return point.state.misfit + self.model.space.norm(self._regularize(point.w)) ** 2 / 2

    def estimate_round_off(self, point: Point) -> float:
        return COST_ROUND_OFF * compute_cost_scale(self.model, point)

    def gradient(self, point: Point, of_misfit: Floats) -> Floats:
        return of_misfit + self._regularize(point.w)

    def _regularize(self, w: Floats) -> Floats:
        return self.model.space.rescale(w, self.frozen, 0.0) if self.frozen.shape[1] else w

    def step(self, hessian: Hessian, gradient: Floats, inverse: Preconditioner, most: int) -> tuple[Floats, bool, int]:
        """By conjugate gradients: a descent direction, whether it is accurate enough, and the steps taken."""
        space = self.model.space
        step, residual = np.zeros_like(gradient), -gradient
        direction = preconditioned = inverse.apply(residual)
        energy = space.inner(residual, preconditioned).item()
        for taken in range(most):
            if energy <= 0:
                return step, True, taken
            direction = space.resync(direction)
            image = hessian(direction) + self._regularize(direction)
            curvature = space.inner(direction, image).item()
            if curvature <= 0:
                return (step if step.any() else direction), True, taken + 1
            step, residual = step + energy / curvature * direction, residual - energy / curvature * image
            preconditioned = inverse.apply(residual)
            # The preconditioned residual estimates the step's error, or bounds it with no preconditioner.
            if space.norm(preconditioned) <= FORCING * space.norm(step):
                return step, True, taken + 1
            energy, before = space.inner(residual, preconditioned).item(), energy
            direction = preconditioned + energy / before * direction
        return step, False, most
