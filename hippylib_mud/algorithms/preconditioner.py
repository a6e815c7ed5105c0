"""When Newton's method keeps its preconditioner, and when it pays for a new one.

The preconditioner is a low-rank Hessian from an earlier point. It is renewed once the CG steps lost to its
age would have paid for that.
"""

from collections.abc import Iterator

import numpy as np

from ..core.inputs import Floats
from ..core.spectrum import curvatures
from .krylov import has_few_parameters, krylov_subspace
from .subspace import Goal, Subspace
from .whitened import Point, WhitenedModel

FIRST_CG_STEPS = 8  # far from the answer, a short step in the best-informed directions does as well as a full one
MOST_CG_STEPS = 200  # only a wrong Hessian takes so many with a fresh preconditioner
# A preconditioner needs the spectrum only roughly, and not far below σ = 1.
ROUGH_TAIL = 0.3
WORTH_CARRYING = 0.3
# What one CG step costs, in solves of a block: it takes two, and a lone column is about twice as dear.
CG_STEP_PRICE = 2
LONE_COLUMN_PRICE = 2
RADIUS_TOLERANCE, MAX_SHIFT_ITERATIONS = 0.1, 30  # the secular equation usually takes two or three iterations


class Preconditioner:
    """For a cost with no regularization along the first `rank` directions."""

    def __init__(self, model: WhitenedModel, subspace: Subspace | None, rank: int, seed: int, linear: bool) -> None:
        self.subspace = subspace
        self._model, self._rank, self._seed, self._linear = model, rank, seed, linear
        self._lost = 0

    def apply(self, block: Floats, shift: float = 0.0) -> Floats:
        """Apply (H + shift·I)⁻¹, where H is the low-rank Hessian."""
        if self.subspace is None:
            return block / (1 + shift)
        space, directions = self._model.space, self.subspace.directions
        factors = 1 / (curvatures(self.subspace.sigma, self._rank) + shift)
        if self._is_complete():  # projecting onto an empty complement would leave round-off, which σ² magnifies
            return directions @ (factors[:, None] * space.inner(directions, block))
        return space.rescale(block, directions, factors * (1 + shift)) / (1 + shift)

    def find_shift(self, gradient: Floats, radius: float) -> float:
        """Return the least shift for which `apply(gradient, shift)` is no longer than `radius`, to within 10%.

        This is Newton's method on the secular equation of a trust region. It converges from below.
        """
        assert self.subspace is not None
        space, directions = self._model.space, self.subspace.directions
        complement = 0.0 if self._is_complete() else space.norm(space.rescale(gradient, directions, 0.0))
        components = np.append(space.inner(directions, gradient), complement)
        eigenvalues = np.append(curvatures(self.subspace.sigma, self._rank), 1)
        shift = max(0.0, np.max(np.abs(components) / radius - eigenvalues))
        for _ in range(MAX_SHIFT_ITERATIONS):
            step = components / (eigenvalues + shift)
            length = np.linalg.norm(step)
            if length <= (1 + RADIUS_TOLERANCE) * radius:
                break
            shift += (length / radius - 1) / np.sum((step / length) ** 2 / (eigenvalues + shift))
        return float(shift)

    def is_current(self, point: Point) -> bool:
        """Return whether the low-rank Hessian was computed at `point`."""
        return self.subspace is not None and self.subspace.point is point

    def _is_complete(self) -> bool:
        return self.subspace is not None and len(self.subspace.sigma) == self._model.space.layout.size

    def budgets(self, point: Point, first: bool) -> Iterator[int]:
        """The CG steps to allow with each of ever better preconditioners. Ask for the next only if one fell short."""
        old = self.subspace
        if self._model.forward.free_products and not self.is_current(point):
            self._renew(krylov_subspace(self._model, point, Goal(0, 1.0, self._seed, tail=ROUGH_TAIL)))
            old = self.subspace
        if old is None and first:
            yield FIRST_CG_STEPS
        if self.is_current(point):
            yield MOST_CG_STEPS
            return
        if old is not None and self._may_still_serve(old, point):
            yield max(self._price(old) - self._lost, 2)
        if old is not None and old.data_directions is not None and not has_few_parameters(self._model):
            # The data directions move less than the parameter's, so they give new ones for one solve each.
            self._renew(
                Subspace.from_data_basis(self._model, point, old.data_directions[:, old.sigma > WORTH_CARRYING])
            )
            yield 2 * self._price(old) + FIRST_CG_STEPS
        self._renew(krylov_subspace(self._model, point, Goal(0, 1.0, self._seed, tail=ROUGH_TAIL)))
        yield MOST_CG_STEPS

    def charge(self, point: Point, cg_steps: int) -> None:
        """A fresh preconditioner would have needed one step."""
        if self.subspace is not None and self.subspace.point is not point:
            self._lost += cg_steps - 1

    def _renew(self, subspace: Subspace) -> None:
        self.subspace, self._lost = subspace, 0

    def _may_still_serve(self, subspace: Subspace, point: Point) -> bool:
        space = self._model.space
        return self._linear or space.norm(point.w - subspace.point.w) < space.norm(point.w) / 2

    def _price(self, subspace: Subspace) -> int:
        """What finding the subspace again would cost, in CG steps."""
        carries = subspace.data_directions is not None
        solves = np.count_nonzero(subspace.sigma > WORTH_CARRYING) if carries else 2 * len(subspace.sigma)
        return int(solves / CG_STEP_PRICE / (1 if self._model.forward.width == 1 else LONE_COLUMN_PRICE))
