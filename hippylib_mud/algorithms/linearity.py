"""Deciding whether a model is linear.

It is treated so from the start if its adapter has proved that, or if the derivative check saw no curvature.
Either way the user's own solves must then follow the tangent across the spread of the samples.
"""

from ..core.protocols import ForwardSolveError
from .confirmation import SAME_DATA, require_own_misfit
from .derivatives import STRAIGHT, TOLERANCE, JacobianCheck, Tangent, bend
from .whitened import Point, WhitenedModel

FAR = 3.0  # updated standard deviations, which hold nearly all samples


class Linearity:
    """The presumption, which the first evidence against it ends."""

    def __init__(self, model: WhitenedModel, derivatives: JacobianCheck | None) -> None:
        self._model, self._derivatives = model, derivatives
        self.presumed = model.forward.linear or (derivatives is not None and derivatives.linear)

    def holds_at(self, point: Point) -> bool:
        """Whether the Jacobian at this point is the one that was checked. At most one solve."""
        if self.presumed and self._derivatives is not None:
            space, (response, image) = self._model.space, self._derivatives.probe
            change = space.resync(self._model.adjoint(point, response) - image)
            self.presumed = space.norm(change) <= STRAIGHT * space.norm(image)
        return self.presumed

    def holds_along(self, tangent: Tangent) -> bool:
        """One side serves to confirm a proof of linearity; without one it takes both."""
        steps = (FAR,) if self._model.forward.linear else (FAR, -FAR)
        self.presumed = self.presumed and all(_follows(tangent, step) for step in steps)
        return self.presumed


def _follows(tangent: Tangent, step: float) -> bool:
    forward, state = tangent.forward, tangent.state
    try:
        trial = forward.witness(state.parameter + step * tangent.move, state)
    except ForwardSolveError:
        return False
    miss = tangent.length((1, forward.difference(trial, state)), (-step, tangent.response))
    if not (miss <= TOLERANCE * FAR * (tangent.size + 1) and bend(forward, trial, state) <= SAME_DATA):
        return False
    require_own_misfit(tangent, trial)
    return True
