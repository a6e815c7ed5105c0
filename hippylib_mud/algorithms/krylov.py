"""The informed subspace by block Krylov iteration: the method "auto"."""

from collections.abc import Callable

import numpy as np
import scipy.linalg

from ..core.blocks import CHUNK, Columns, combine
from ..core.inputs import TINY, Floats
from ..core.parallel import rank_generator
from ..core.protocols import Data
from .lanczos import Lanczos
from .subspace import NO_DECAY, SQUARED_RANGE, Goal, Subspace, require_room, tail_effect
from .whitened import Point, WhitenedModel

FEW_DATA = FEW_UNKNOWNS = 64  # up to here, the whole Jacobian costs no more than a typical Krylov space
REPEATED = 1e-5  # σ closer than this, relatively, look like one to a Krylov space
UNREACHED = 1e-9  # a direction's component in a starting vector that is only round-off
LEAST_FIT = 8  # entries of the diagonal; fewer show no decay that could be trusted
EARLY = 2 / 3  # the share of the diagonal that is too old to tell the present decay
LOOK_AHEAD = 1.25  # memory is checked for so many times the basis, since each check takes a reduction


def krylov_subspace(model: WhitenedModel, point: Point, goal: Goal) -> Subspace:
    if has_few_parameters(model):
        return _by_columns(model, point, goal)
    if model.forward.data:
        return _in_data_space(model, model.forward.data, point, goal)
    return _in_parameter_space(model, point, goal)


def has_few_parameters(model: WhitenedModel) -> bool:
    """Whether the cheapest way to the whole Jacobian is one solve for each unknown."""
    data, unknowns = model.forward.data, model.space.layout.size
    return data is not None and unknowns <= FEW_UNKNOWNS and unknowns < data.size


def _by_columns(model: WhitenedModel, point: Point, goal: Goal) -> Subspace:
    """The columns' QR factors give a basis of data and its image under the transpose, with no further solve."""
    layout = model.space.layout
    own = slice(layout.start, layout.start + layout.rows)
    basis, triangle = scipy.linalg.qr(model.forward.push(point.state, np.eye(layout.size)[own]), mode="economic")
    return Subspace.from_data_basis(model, point, basis, goal.rank, model.space.from_dual(triangle.T[own]))


def _in_data_space(model: WhitenedModel, data: Data, point: Point, goal: Goal) -> Subspace:
    """Lanczos on JJ*. Its vectors are short, and each one's image under J* is a row of J that we keep."""
    size = data.size
    if size <= FEW_DATA or (goal.rank == "full" and size <= model.space.layout.size):
        require_room(model, size)
        return Subspace.from_data_basis(model, point, np.eye(size), goal.rank)
    if isinstance(goal.rank, int):
        require_room(model, goal.rank)
    generator = np.random.default_rng(goal.seed)
    lanczos = Lanczos(data.residual(point.state), lambda a, b: a.T @ b, lambda block: block, size)
    rows = Columns(model.space.rows, size)

    def apply(block: Floats) -> Floats:
        rows.append(image := model.adjoint(point, block))
        return model.jacobian(point, image)

    def too_stiff() -> bool:
        """JJ* resolves only half the digits that the whole of J does."""
        return float(lanczos.projection.max(initial=0)) > SQUARED_RANGE**2

    def better_to_finish() -> bool:
        """A step costs two solves a vector, and each remaining row of J only one."""
        return too_stiff() or size - lanczos.size <= 2 * _vectors_to_go(lanczos, goal)

    def random(count: int) -> Floats:
        return generator.standard_normal((size, count))

    if _settle(model, lanczos, apply, random, goal, better_to_finish) and not too_stiff():
        rest = lanczos.basis[:, :0]
    else:
        require_room(model, size)
        rest = scipy.linalg.qr(lanczos.basis)[0][:, lanczos.size :]
    rows.append(model.adjoint(point, rest))
    return Subspace.from_data_basis(model, point, np.hstack([lanczos.basis, rest]), goal.rank, rows.block)


def _in_parameter_space(model: WhitenedModel, point: Point, goal: Goal) -> Subspace:
    """Lanczos on J*J, for a misfit that shows no finite data space."""
    space, generator = model.space, rank_generator(model.comm, goal.seed)
    lanczos = Lanczos(model.gradient(point), space.inner, space.resync, space.layout.size)
    _settle(
        model,
        lanczos,
        lambda block: model.hessian(point, block),
        lambda count: model.random(count, generator),
        goal,
    )
    sigma, rotation = lanczos.ritz_pairs()
    return Subspace.from_eigenpairs(model, point, sigma, combine(lanczos.basis, rotation))


def _settle(
    model: WhitenedModel,
    lanczos: Lanczos,
    apply: Callable[[Floats], Floats],
    random: Callable[[int], Floats],
    goal: Goal,
    give_up: Callable[[], bool] = lambda: False,
) -> bool:
    """Advance until the Ritz pairs meet the goal. False if it gives up first.

    The space starts from the residual, so that it holds the minimizers too, and from random vectors.
    Narrow blocks need the fewest solves, so they are only as wide as the solver needs to run well.
    """
    width, room, earliest = max(model.forward.width, 2), 0, 0
    lanczos.widen(random(width - lanczos.pending.shape[1]))
    while lanczos.pending.shape[1]:
        if lanczos.size >= room:
            room = int(LOOK_AHEAD * lanczos.size) + CHUNK
            require_room(model, room)
        lanczos.advance(apply(lanczos.pending))
        if lanczos.size < earliest or _tail(lanczos)[0] > goal.tail:
            if give_up():
                return False
            continue
        sigma, rotation = lanczos.ritz_pairs()
        allowed = goal.allowed_residuals(sigma)
        if (np.linalg.norm(lanczos.coupling @ rotation[:, : len(allowed)], axis=0) > allowed).any():
            continue
        # A Krylov space finds no more copies of a repeated σ than it has starting vectors that reach them.
        # The first of those is the residual, which symmetry can keep away.
        kept = goal.kept(sigma)
        reaching = width - (np.abs(rotation[0, :kept]).min(initial=1) < UNREACHED)
        if _multiplicity(sigma[:kept]) < reaching:
            break
        lanczos.widen(random(width))
        width *= 2
        earliest = lanczos.size + 2 * lanczos.pending.shape[1]  # time for a missed copy to show
    return True


def _tail(lanczos: Lanczos) -> tuple[float, float]:
    """The effect of what is still unresolved, and the latest decay of the projection's diagonal."""
    unresolved = np.linalg.svd(lanczos.coupling, compute_uv=False).max(initial=0)
    recent = np.log(lanczos.projection.diagonal()[int(EARLY * lanczos.size) :].clip(TINY))
    known = len(recent) >= max(2 * len(lanczos.coupling), LEAST_FIT)
    decay = max(-np.polyfit(np.arange(len(recent)), recent, 1)[0], NO_DECAY) if known else 0.0
    return tail_effect(unresolved, decay, lanczos.size), decay


def _vectors_to_go(lanczos: Lanczos, goal: Goal) -> float:
    """How many more the iteration needs, if the spectrum keeps its latest decay."""
    effect, decay = _tail(lanczos)
    return min(np.log(max(effect / goal.tail, 1)) / decay, 2 * lanczos.size) if decay else 0


def _multiplicity(sigma: Floats) -> int:
    """The length of the longest run of repeated σ."""
    breaks = np.flatnonzero(sigma[1:] < (1 - REPEATED) * sigma[:-1])
    return int(np.diff([-1, *breaks, len(sigma) - 1]).max())
