"""Looking for a deeper minimum, where the one that was found is implausible.

A ring-down whose frequency is a few beats from the initial mean's ends in a side lobe. A model that cannot give its
data looks the same, so the effort is bounded, and it ends early where the searches keep returning to one point.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import scipy.special

from ..core.inputs import Floats
from ..core.protocols import ForwardSolveError
from .cost import Cost
from .krylov import krylov_subspace
from .newton import NewtonCG
from .preconditioner import ROUGH_TAIL
from .subspace import Goal
from .whitened import Point, WhitenedModel

FAR_OFF = 2.0  # the residuals' root mean square, in observed standard deviations
CLIPPED = 5.0  # likewise: a few faulty sensors are no sign of a false minimum
BY_CHANCE = 1e-4
LACK_OF_FIT = 0.01  # the significance level of a χ² test that starts the search where Jacobians are cheap
DRAWS, WIDEST = 64, 3.0  # up to so many times the initial spread, since the truths that are missed lie in its tails
NARROWEST = 1e-4  # the smallest scale of the second hypercube, in initial standard deviations
DRAWS_PER_DIRECTION = 16  # of the second hypercube, up to DRAWS
LONGEST_WALK = 10  # initial standard deviations
MOST_SEARCHES, RETURNS = 8, 2
ROUGH, ROUGH_STEPS = 0.01, 25  # Newton's tolerance and its steps, which need only tell the basin
SAME_POINT = 0.1  # in initial standard deviations
DEEPER = 0.999  # a ratio of costs that the optimizer's tolerance does not explain


def is_far_off(residual: Floats) -> bool:
    """Whether these whitened residuals are too large for the observed density."""
    squares = _clip_squares(residual)
    return bool(squares.mean() > FAR_OFF**2 and squares.sum() > scipy.special.chdtri(squares.size, BY_CHANCE))


def _is_plausible(model: WhitenedModel, point: Point) -> bool:
    """Return whether both the observed and the initial density allow `point` as the MAP point.

    An alias of the true frequency fits the data, and only its distance from the initial mean shows that it is false.
    """
    assert model.forward.data
    residual, unknown_count = model.forward.data.residual(point.state), model.space.layout.size
    max_squared_distance = scipy.special.chdtri(min(residual.size, unknown_count), BY_CHANCE)
    if is_far_off(residual) or model.space.norm(point.w) ** 2 > max_squared_distance:
        return False
    if model.forward.free_products and residual.size > unknown_count:
        return bool(_clip_squares(residual).sum() <= scipy.special.chdtri(residual.size - unknown_count, LACK_OF_FIT))
    return True


def _clip_squares(residual: Floats) -> Floats:
    return np.minimum(residual**2, CLIPPED**2)


def deepest_minimum(newton: NewtonCG, origin: Point, found: Point) -> Point:
    """The MAP point that Newton's method has `found` from the origin, or where it goes on to from a better basin."""
    if newton.max_iterations < ROUGH_STEPS:  # the user wants a short run
        return found
    deeper = _deeper(newton.model, origin, found, newton.seed)
    if deeper is None:
        return found
    newton.failure = None
    return newton.minimize("MAP", deeper, None, rank=0)


def _deeper(model: WhitenedModel, origin: Point, found: Point, seed: int) -> Point | None:
    if model.forward.data is None or _is_plausible(model, found):
        return None
    cost, best = Cost(model, found.w[:, :0]), found
    directions = krylov_subspace(model, origin, Goal(0, 1.0, seed, tail=ROUGH_TAIL)).directions
    for design in _generate_designs(model, origin, directions, seed):
        return_count = 0
        for start in _select_starts(model, origin, cost, directions, design):
            with suppress(ForwardSolveError), np.errstate(all="ignore"):  # a distant start may overflow
                newton = NewtonCG(model, ROUGH, ROUGH_STEPS, None, seed, linear=False)
                end = newton.minimize("MAP", model.at(start, near=origin), None, rank=0)
                is_same_cost = DEEPER * cost(found) <= cost(end) <= cost(found) / DEEPER
                return_count += is_same_cost and model.space.norm(end.w - found.w) < SAME_POINT
                best = end if cost(end) < DEEPER * cost(best) else best
            if _is_plausible(model, best):
                return best
            if return_count == RETURNS:
                break
    return None if best is found else best


def _generate_designs(model: WhitenedModel, origin: Point, directions: Floats, seed: int) -> Iterator[Floats]:
    """Yield a Latin hypercube of components along `directions`, with a downhill walk across any plateau.

    Where Jacobians are cheap, yield the hypercube again at smaller scales: under a vague initial density, all the
    first draws lie far outside the range that the initial mean suggests.
    """
    slope = model.space.inner(directions, model.gradient(origin))
    levels = scipy.special.ndtri((np.arange(DRAWS) + 0.5) / DRAWS)
    hypercube = np.random.default_rng(seed).permuted(np.tile(levels, (directions.shape[1], 1)), axis=1)
    hypercube *= np.where(slope < 0, -1, 1)  # the sign of a singular vector depends on the LAPACK build
    walk = -slope / np.linalg.norm(slope) * np.arange(1, LONGEST_WALK + 1) if slope.any() else slope[:, :0]
    yield np.hstack([hypercube * np.geomspace(1, WIDEST, DRAWS), walk])
    if model.forward.free_products:
        count = min(DRAWS, DRAWS_PER_DIRECTION * len(hypercube))
        yield hypercube[:, :count] * np.geomspace(NARROWEST, 1, count)


def _select_starts(model: WhitenedModel, origin: Point, cost: Cost, directions: Floats, design: Floats) -> list[Floats]:
    """Return the points of `design` that have the least cost, in ascending order."""
    costs = {}
    for k in range(design.shape[1]):
        with suppress(ForwardSolveError):
            costs[k] = cost(model.at(directions @ design[:, [k]], near=origin))
    return [directions @ design[:, [k]] for k in sorted(costs, key=costs.__getitem__)[:MOST_SEARCHES]]
