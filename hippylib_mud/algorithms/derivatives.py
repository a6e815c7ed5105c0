"""Checking a model's derivatives against its own forward solves, along one random direction."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from ..core.inputs import Floats
from ..core.parallel import rank_generator
from ..core.protocols import Forward, ForwardSolveError, Increments, State
from .whitened import WhitenedModel

TOLERANCE = 2e-3
STRAIGHT = 1e-6  # a one-sided difference this good shows no curvature
# In initial standard deviations. The second suits a strongly nonlinear model, the third a noisy solver, and the rest
# an initial density that is far wider than the model's own scale.
STEPS = (1e-3, 1e-5, 3e-2, 1e-7, 1e-9)
NEGLIGIBLE = 1e-5  # a response this small, in observed standard deviations, informs nothing
SLOPE_STEP = 1e-3  # in observed standard deviations, for differences of the misfit alone
ALIKE = 0.1  # of their error: quotients this close to each other show the true derivative
FLAT = 0.01  # of the steepest that the misfit could be: a smaller slope is judged against this, not against itself

_FAULTS = {
    "jacobian": "Its Jacobian differs from a finite difference of its forward solve",
    "transpose": "Its Jacobian's transpose differs from the true one",
    "gradient": "Its gradient differs from a finite difference of the misfit",
}

Solve = Callable[[Floats, State], State]


def wrong_derivatives(suspects: dict[str, str], errors: dict[str, float]) -> ValueError:
    percents = {name: float(f"{100 * error:.2g}") for name, error in errors.items()}  # two digits, and no exponent
    faults = (f"{_FAULTS[name]} by {percents[name]:g}%: check {suspects[name]}." for name in errors)
    return ValueError(" ".join(["The model's derivatives are wrong, and the MUD point would be too.", *faults]))


class Tangent:
    """The Jacobian's response to one change of the parameter, to compare true solves with."""

    def __init__(self, forward: Forward, state: State, move: Floats, scale: float = 0.0) -> None:
        """`scale` is a size that errors are also relative to, where the response is a small difference of such."""
        self.forward, self.state, self.move = forward, state, move
        self.response = forward.push(state, move)
        self.energy = forward.inner(state, self.response, self.response).item()
        if self.energy < -(NEGLIGIBLE**2):
            raise ValueError("The misfit is not Gaussian: its Gauss-Newton Hessian is negative in some direction.")
        self.size = np.sqrt(abs(self.energy))
        self.scale = self.size + scale + NEGLIGIBLE / TOLERANCE

    def length(self, *terms: tuple[float, Increments]) -> float:
        """That of a combination of increments, in observed standard deviations."""
        factors, increments = zip(*terms, strict=True)
        functionals = [self.forward.weigh(self.state, increment) for increment in increments]
        with np.errstate(all="ignore"):
            products = [[self.forward.pair(a, b).item() for b in increments] for a in functionals]
            return float(np.nan_to_num(np.sqrt(abs(factors @ np.array(products) @ factors)), nan=np.inf))

    def error(self, *quotient: tuple[float, Increments]) -> float:
        """A difference quotient's distance from the response, relative to it."""
        return self.length(*quotient, (-1, self.response)) / self.scale


@dataclass(frozen=True)
class Difference:
    """The best of some finite differences, against a tangent."""

    error: float
    decided: bool
    """Whether it agrees with the tangent, or else with another step's. If not, it shows only noise or curvature."""
    straight: bool
    offset: float
    """How far the solves lie from the tangent's own state, in observed standard deviations."""
    trial: State


def finite_difference(tangent: Tangent, solve: Solve, steps: Iterable[float]) -> Difference | None:
    """One solve where that agrees with the tangent; else two for each step that it takes. None if all fail."""
    forward, state = tangent.forward, tangent.state
    quotients: list[list[tuple[float, Increments]]] = []
    errors: list[float] = []
    offsets: list[float] = []
    for step in steps:
        try:
            trial = solve(state.parameter + step * tangent.move, state)
            ahead = forward.difference(trial, state)
            error = tangent.error((1 / step, ahead))
            if error < TOLERANCE:
                return Difference(error, True, error < STRAIGHT and not errors, step * error * tangent.scale, trial)
            behind = forward.difference(solve(state.parameter - step * tangent.move, state), state)
        except ForwardSolveError:
            continue
        quotient = [(0.5 / step, ahead), (-0.5 / step, behind)]
        errors.append(tangent.error(*quotient))
        offsets.append(tangent.length((0.5, ahead), (0.5, behind)))
        # A wrong Jacobian misses at every step alike, which neither noise nor curvature does.
        near = min(errors[-1] * tangent.scale, tangent.length(*quotient)) * ALIKE
        repeated = any(tangent.length(*quotient, *((-f, change) for f, change in other)) < near for other in quotients)
        if errors[-1] < TOLERANCE or (repeated and np.isfinite(near)):
            return Difference(errors[-1], True, False, min(offsets), trial)
        quotients.append(quotient)
    return Difference(min(errors), False, False, min(offsets), trial) if errors else None


def slope(forward: Forward, state: State, increment: Increments, size: float) -> float:
    """The misfit's derivative along an increment of this size, with no solve."""
    step = SLOPE_STEP * max(1, np.sqrt(abs(state.misfit))) / (size + NEGLIGIBLE)
    return (forward.misfit_along(state, increment, step) - forward.misfit_along(state, increment, -step)) / (2 * step)


def same_misfit(one: float, other: float, relative: float, deviations: float) -> bool:
    """Compared by their roots, which are distances in observed standard deviations."""
    return math.isclose(abs(one) ** 0.5, abs(other) ** 0.5, rel_tol=relative, abs_tol=deviations)


def bend(forward: Forward, state: State, origin: State) -> float:
    """How far a misfit that is not quadratic leads its increments astray, in observed standard deviations."""
    if forward.data:
        return 0.0
    change = forward.difference(state, origin)
    energy = forward.inner(origin, change, change).item()
    quadratic = origin.misfit + slope(forward, origin, change, np.sqrt(abs(energy))) + energy / 2
    return abs(state.misfit - quadratic) / max(np.sqrt(abs(state.misfit) + abs(quadratic)), 1)


@dataclass(frozen=True)
class JacobianCheck:
    """Relative errors of a model's derivatives. It is true when all three are below 0.2%."""

    jacobian_error: float
    """The incremental forward solve, against a finite difference of the forward solve."""
    transpose_error: float
    """The incremental adjoint solve, against the incremental forward solve."""
    gradient_error: float
    """The adjoint gradient, against a finite difference of the misfit."""
    linear: bool
    """Whether the model showed no curvature along the direction."""
    _suspects: dict[str, str] = field(repr=False, compare=False)
    probe: tuple[Increments, Floats] = field(repr=False, compare=False)
    """An increment and its image under the adjoint, by which a change of the Jacobian shows."""

    @property
    def _faults(self) -> dict[str, float]:
        errors = {name: getattr(self, f"{name}_error") for name in _FAULTS}
        return {name: error for name, error in errors.items() if not error < TOLERANCE}

    def __bool__(self) -> bool:
        return not self._faults

    def require(self) -> None:
        """Raise a ValueError that says which derivative is wrong, if any is."""
        if not self:
            raise wrong_derivatives(self._suspects, self._faults)


def check_derivatives(model: WhitenedModel, state: State, seed: int) -> JacobianCheck:
    """Three solves, or four for a very nonlinear model, plus the gradient where it is the model's."""
    forward, space = model.forward, model.space
    direction = model.random(1, rank_generator(model.comm, seed + 1))
    # A finite data space takes its gradient from the transpose, so there is no third thing to check.
    gradient = None if forward.data else space.from_dual(forward.gradient(state))
    if gradient is not None:
        # Lean toward the gradient: along a direction nearly normal to it, no relative error would show.
        side = np.copysign(1, space.inner(gradient, direction).item())
        direction = direction + side * gradient / (space.norm(gradient) or 1)
    tangent = Tangent(forward, state, space.to_primal(direction))
    image = space.from_dual(forward.pull(state, tangent.response))
    transpose_error = abs(space.inner(image, direction).item() - tangent.energy) / (tangent.energy + NEGLIGIBLE**2)
    gradient_error = 0.0
    if gradient is not None:
        expected = slope(forward, state, tangent.response, tangent.size)
        largest = (tangent.size + NEGLIGIBLE) * (
            np.sqrt(2 * abs(state.misfit)) + SLOPE_STEP * tangent.size + NEGLIGIBLE
        )
        gradient_error = abs(space.inner(gradient, direction).item() - expected) / (abs(expected) + FLAT * largest)
    found = finite_difference(tangent, forward.evaluate, STEPS)
    found = found or finite_difference(tangent, forward.evaluate, np.negative(STEPS))  # at the edge of its domain
    if found is None:
        raise ValueError("The forward solve fails at every small step from the starting point. Try another start.")
    if not found.error < TOLERANCE:
        gradient_error = 0.0  # it was measured along the Jacobian's response
    probe = tangent.response, image
    return JacobianCheck(
        float(found.error), float(transpose_error), float(gradient_error), found.straight, forward.suspects, probe
    )
