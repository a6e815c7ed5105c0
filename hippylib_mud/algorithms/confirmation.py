"""Confirming an answer where it ends, through the user's own methods.

A check at the start does not do: there the best-informed directions drown the others, and a term that is
zero at the initial mean does not show at all.
"""

import numpy as np

from ..core.parallel import rank_generator
from ..core.protocols import State
from ..core.spectrum import curvatures
from .derivatives import NEGLIGIBLE, TOLERANCE, Tangent, finite_difference, same_misfit, slope, wrong_derivatives
from .subspace import Subspace
from .whitened import Point, WhitenedModel

SAME_DATA = 0.05  # in observed standard deviations: a difference that no statistic would show
# In updated standard deviations: for an exact solver, a loose one, and ever wider initial densities.
STEPS = (1e-4, 1e-2, 1e-6, 0.3, 1e-8)
# A hand-written Jacobian may have a quadrature rule of its own. That shows more at a rough end point than at the
# start, and the best-informed direction magnifies it, so errors are relative to a share of the largest σ too.
JACOBIAN_TOLERANCE = 0.02
STIFF_SHARE = 0.1
# The Gauss-Newton Hessian leaves out the residual times the observation's curvature, which is small at a fit.
HESSIAN_TOLERANCE = 0.25
NEAR_MEAN = 0.1  # in initial standard deviations; it keeps a relative error finite where the mean is the answer


def typical_tangent(model: WhitenedModel, point: Point, subspace: Subspace, rank: int, seed: int) -> Tangent:
    """The tangent along a draw that has one standard deviation in every informed direction.

    The draw is the updated density's for this rank, and the posterior's for rank 0.
    """
    space, generator = model.space, rank_generator(model.comm, seed + 2)
    directions = subspace.directions[:, : rank or None]
    if space.can_sample:
        move, scores = space.sampler(directions)(1, generator)
    else:
        random = model.random(1, generator)
        move, scores = space.to_primal(random), space.inner(directions, random)
    deviations = curvatures(subspace.sigma, rank)[: len(scores), None] ** -0.5
    move = move + space.to_primal(directions @ (np.sign(scores) * deviations - scores))
    return Tangent(model.forward, point.state, move, scale=STIFF_SHARE * subspace.sigma.max(initial=0))


def is_confirmed(tangent: Tangent, check: bool) -> bool:
    """Whether the user's own solve gives the tangent's state. With `check`, wrong derivatives there raise."""
    found = finite_difference(tangent, tangent.forward.witness, STEPS)
    if found is None or not found.offset <= SAME_DATA:
        return False
    require_own_misfit(tangent, found.trial)
    if check and found.decided and not found.error < JACOBIAN_TOLERANCE:
        raise wrong_derivatives(tangent.forward.suspects, {"jacobian": found.error})
    return True


def require_own_misfit(tangent: Tangent, trial: State) -> None:
    """Refuse a misfit whose cost, at a state that the user's methods gave, is not the one that was minimized."""
    ours = tangent.forward.misfit_along(trial, tangent.response, 0.0)
    if not same_misfit(ours, trial.misfit, TOLERANCE, SAME_DATA):
        raise ValueError(
            f"The misfit's own cost is {trial.misfit:.6g} where its sensors, data and variance give {ours:.6g}. "
            "Write a misfit that does more as a subclass, with its own cost, grad and apply_ij."
        )


def require_true_misfit_derivatives(model: WhitenedModel, point: Point, subspace: Subspace, seed: int) -> None:
    """Check a user's own gradient and Hessian at the MAP point, along a draw from the posterior. One solve.

    The gradient's discrepancy is how far its fault moves the answer, in posterior standard deviations.
    """
    forward, space, state = model.forward, model.space, point.state
    if forward.data or forward.derived:
        return
    tangent = typical_tangent(model, point, subspace, 0, seed)
    claimed = space.layout.inner(forward.gradient(state), tangent.move).item()
    error = abs(claimed - slope(forward, state, tangent.response, tangent.size)) / (space.norm(point.w) + NEAR_MEAN)
    if not error < TOLERANCE / 2:
        raise wrong_derivatives(forward.suspects, {"gradient": error})
    ratio = _curvature(tangent) / max(tangent.energy, NEGLIGIBLE)
    if tangent.size > SAME_DATA and not abs(ratio - 1) < HESSIAN_TOLERANCE:
        raise ValueError(
            f"The misfit's cost curves {ratio:.3g} times as much as its Hessian says, so the spread would be wrong. "
            "Check its apply_ij, or the model's applyWuu."
        )


def _curvature(tangent: Tangent) -> float:
    """The misfit's second derivative along the response."""
    step = SAME_DATA / (tangent.size + NEGLIGIBLE)
    costs = [tangent.forward.misfit_along(tangent.state, tangent.response, side * step) for side in (-1, 0, 1)]
    return np.diff(costs, 2).item() / step**2
