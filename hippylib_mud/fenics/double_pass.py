"""The directions that the data inform, by hIPPYlib's randomized eigensolver: the method "double-pass"."""

from typing import cast

import hippylib as hp
import numpy as np

from ..algorithms.lanczos import DEPENDENT, gram_svd
from ..algorithms.subspace import Goal, Subspace, require_resolved, require_room
from ..algorithms.whitened import Point, WhitenedModel
from ..core.blocks import combine
from ..core.inputs import Floats
from ..core.parallel import everywhere, rank_generator
from ..core.protocols import Coordinates
from .factorization import Factorization
from .matrices import multiply, petsc
from .priors import PriorCoordinates
from .vectors import Vector, assign, entries

MOST_ROUNDS = 12  # each gains a digit or so, unless the model's solvers are too loose
OVERSAMPLING = 8  # the least number of probes to add; a large sketch grows by an eighth
# Beyond this σ, a random probe's image can hold so little of a weak direction that hIPPYlib's Gram-Schmidt zeroes it.
STIFF = 1e5
SKETCH_COPIES = 3  # hIPPYlib holds blocks of its own beside our probes and their images


def double_pass_subspace(model: WhitenedModel, point: Point, goal: Goal) -> Subspace:
    """Grow a random sketch until it reaches well below the cut, then call `hp.doublePassG` on it.

    While the Ritz pairs miss the goal, call it again on them and some more probes. That refines them
    as a power iteration would, where `s=2` would lose the eigenvalues near 1 to round-off.
    """
    space, generator = cast(PriorCoordinates, model.space), rank_generator(model.comm, goal.seed)
    pencil = (_WhitenedPencil if space.has_mass_metric else _Pencil)(model, point)
    most = min(space.layout.size, model.forward.data.size if model.forward.data else space.layout.size)
    probes = images = np.empty((space.rows, 0))

    def grown(probes: Floats, images: Floats, found: Floats) -> tuple[Floats, Floats]:
        """The new probes avoid the directions that are found, whose images would drown those of the others."""
        count = min(max(probes.shape[1] // OVERSAMPLING, OVERSAMPLING), most - probes.shape[1])
        require_room(model, SKETCH_COPIES * (probes.shape[1] + count))
        more = model.random(count, generator)
        if found.shape[1] and count:
            more = space.resync(space.rescale(more, found, 0.0))
        return np.hstack([probes, more]), np.hstack([images, model.hessian(point, more)])

    while probes.shape[1] < most and not _deep_enough(space, probes, images, goal):
        probes, images = grown(probes, images, probes[:, :0])
    for repeats in range(MOST_ROUNDS):
        size = probes.shape[1]
        d, U = hp.doublePassG(pencil, pencil.metric, pencil, pencil.sketch(probes, images), size)
        sigma, ritz = np.sqrt(d.clip(0)), pencil.unpack(space.layout.block(U))
        if sigma[0] > STIFF:
            sigma, ritz = _sharpened(space, ritz, pencil.images_and_residuals(ritz)[0])
        subspace = Subspace.from_eigenpairs(model, point, sigma, ritz)
        sigma, probes = subspace.sigma, subspace.directions
        images, residuals = pencil.images_and_residuals(probes)
        allowed = goal.allowed_residuals(sigma)
        exhausted = len(sigma) < size or size == most
        deep = len(allowed) < len(sigma) and sigma[-1] ** 2 < 2 * goal.tail
        whole = repeats > 0 or len(sigma) == most or sigma.max(initial=0) < STIFF
        if (residuals[: len(allowed)] <= allowed).all() and (exhausted or deep) and whole:
            require_resolved(model, subspace)
            return subspace
        probes, images = grown(probes, images, probes)
    require_resolved(model, subspace)
    raise ValueError(
        f'"double-pass" has not reached subspace_tolerance = {goal.tolerance:g} in {MOST_ROUNDS} rounds. '
        'Loosen that, tighten the model\'s own solvers, or use method="auto".'
    )


def _sharpened(space: Coordinates, ritz: Floats, images: Floats) -> tuple[Floats, Floats]:
    """The same Ritz pairs without a plain eigensolver's error of ε·σ_max², which spoils those near 1."""
    projection = np.triu(space.inner(ritz, images))  # later vectors have smaller images, and so less round-off
    sigma, rotation = gram_svd(projection + np.triu(projection, 1).T, graded=True)
    return sigma, combine(ritz, rotation)


def _deep_enough(space: Coordinates, probes: Floats, images: Floats, goal: Goal) -> bool:
    """Judged by the Nyström approximation images · (probes* images)⁻¹ · images*, which needs no solve."""
    if probes.shape[1] <= (goal.rank + OVERSAMPLING if isinstance(goal.rank, int) else 0):
        return False
    values, vectors = np.linalg.eigh(space.inner(probes, images))
    if values[0] <= DEPENDENT * values[-1]:  # the sketch holds all that round-off lets it see
        return True
    root = combine(images, vectors / np.sqrt(values))
    return goal.rank != "full" and gram_svd(space.inner(root, root))[0][-1] ** 2 < goal.tail


class _Pencil:
    """H u = d R0 u as hIPPYlib wants it: H on whole blocks, the metric R0, and a solver for it."""

    def __init__(self, model: WhitenedModel, point: Point) -> None:
        self._model, self._point, self._space = model, point, cast(PriorCoordinates, model.space)
        self.metric = self._space.prior.R

    def pack(self, block: Floats) -> Floats:
        return self._space.to_primal(block)

    def unpack(self, vectors: Floats) -> Floats:
        return self._space.from_primal(vectors)

    def _weigh(self, block: Floats) -> Floats:
        return self._space.to_dual(block)

    def _unweigh(self, weighed: Floats) -> Floats:
        return self.pack(self._space.from_dual(weighed))

    def sketch(self, probes: Floats, images: Floats) -> hp.MultiVector:
        """The probes as hIPPYlib's Omega. Their images are known, so its first pass costs no solves."""
        self._basis, self._image, self._omega = probes, images, self.pack(probes)
        return self._space.layout.multivector(self._omega)

    def matMvMult(self, x: hp.MultiVector, y: hp.MultiVector) -> None:
        vectors = self._space.layout.block(x)
        if not everywhere(self._space.comm, np.array_equal(vectors, self._omega)):
            self._basis = self.unpack(vectors)
            self._image = self._model.hessian(self._point, self._basis)
        for j, column in enumerate(self._weigh(self._image).T):
            assign(y[j], column)

    def solve(self, sol: Vector, rhs: Vector) -> None:
        assign(sol, self._unweigh(entries(rhs)[:, None]))

    def images_and_residuals(self, ritz: Floats) -> tuple[Floats, Floats]:
        """H u and ‖H u − σ²u‖, with no solve: the second pass applied H to a basis that holds each u."""
        images = combine(self._image, self._space.inner(self._basis, ritz))
        beyond = self._space.resync(self._space.rescale(images, self._basis, 0.0))
        return images, np.sqrt(np.abs(self._space.squared_norms(beyond)))


class _WhitenedPencil(_Pencil):
    """The same in coordinates whose metric is the mass matrix, so that Gram-Schmidt needs no solves."""

    def __init__(self, model: WhitenedModel, point: Point) -> None:
        super().__init__(model, point)
        self.metric = self._space.prior.M
        self._factors = Factorization(petsc(self.metric), self._space.prior.Vh.mesh().topology().dim())

    def pack(self, block: Floats) -> Floats:
        return block

    def unpack(self, vectors: Floats) -> Floats:
        return vectors

    def _weigh(self, block: Floats) -> Floats:
        return multiply(petsc(self.metric), block)

    def _unweigh(self, weighed: Floats) -> Floats:
        return self._factors.solve(weighed)
