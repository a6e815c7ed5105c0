"""The directions that the data inform, and what counts as having found them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..core.blocks import combine
from ..core.inputs import Floats
from ..core.parallel import require_memory
from ..core.protocols import ForwardSolveError, Increments
from ..core.spectrum import Rank, cut, filter_factors
from .lanczos import WELL_CONDITIONED, gram_svd
from .whitened import Point, WhitenedModel

# The σ that round-off could give, relative to the largest: in an SVD of J, and in an eigenproblem of J*J.
SVD_NOISE = 1e-11
SQUARED_NOISE = 1e-7
FAINT = 0.03  # a σ that changes a variance by 0.1%; no larger one is ever taken for round-off
# The largest σ beside which each of the two still finds those near 1, as measured against dense algebra.
SVD_RANGE = 1e13
SQUARED_RANGE = 1e8
TAIL = 0.018  # variances are held to 5%, and the worst of them errs by up to 2.5 times this estimate
TAIL_LEEWAY = 3  # the decay is a rough fit, so it may move the tail's estimate by this factor at most
NO_DECAY = 1e-9  # stands in for that of a flat or rising spectrum, which would divide by zero
ROTATED_ROWS = 4096  # at a time, so that the temporary stays in cache
ON_THE_CUT = 1e-4  # of the tolerance: a σ² this near to the cut may fall on either side
FAR_BELOW = 0.3  # a σ that round-off could not lift to the cut
BASIS_COPIES = 3  # the basis, its rotation, and the primal or dual directions
GRAM_COPIES = 6  # with the eigensolver's work space


@dataclass(frozen=True)
class Goal:
    """How well a subspace is to be found."""

    rank: Rank
    tolerance: float
    """On the residual ‖J*J u − σ²u‖ of each kept direction, relative to σ²."""
    seed: int
    tail: float = TAIL
    """The relative error that the unresolved directions may leave in the posterior's variance."""

    def kept(self, sigma: Floats) -> int:
        """How many of these Ritz values would be kept."""
        real = sigma[sigma > _noise_level(sigma, squared=True)]
        return min(self.rank, len(real)) if isinstance(self.rank, int) else cut(real, self.rank)

    def allowed_residuals(self, sigma: Floats) -> Floats:
        """Those of each kept Ritz pair, and of the first dropped one, which might yet rise above the cut."""
        kept = self.kept(sigma)
        level = 1 if self.rank is None or kept == 0 else sigma[kept - 1] ** 2
        allowed = self.tolerance * np.maximum(sigma[: kept + 1] ** 2, level)
        # Its σ² errs by the residual's square, which must be small beside its margin to the cut.
        margin = np.maximum(1 - sigma[kept : kept + 1] ** 2 / level, ON_THE_CUT * self.tolerance)
        allowed[kept:] = level * np.sqrt(self.tolerance * margin)
        return allowed


@dataclass(frozen=True)
class Subspace:
    """The leading singular triplets of J at one point: J · directions = data_directions · diag(σ)."""

    point: Point
    sigma: Floats
    directions: Floats
    """Orthonormal coordinates."""
    fit: Floats
    """The components along the directions at which the linearized model fits its data wholly."""
    data_directions: Floats | None = None

    @classmethod
    def from_eigenpairs(cls, model: WhitenedModel, point: Point, sigma: Floats, directions: Floats) -> Subspace:
        """From eigenpairs σ², directions of J*J."""
        real = np.count_nonzero(sigma > _noise_level(sigma, squared=True))
        sigma, directions = sigma[:real], directions[:, :real]
        position, slope = model.space.inner(directions, np.hstack([point.w, model.gradient(point)])).T
        return cls(point, sigma, directions, position - slope / sigma**2)

    @classmethod
    def from_data_basis(
        cls, model: WhitenedModel, point: Point, basis: Floats, rank: Rank = None, rows: Floats | None = None
    ) -> Subspace:
        """From the SVD of rows = J* · basis, for an orthonormal basis of data. It overwrites the rows."""
        assert model.forward.data
        rows = model.adjoint(point, basis) if rows is None else rows
        if not np.isfinite(gram := model.space.inner(rows, rows)).all():
            raise ForwardSolveError("The Gauss-Newton Hessian overflows. Try another start.")
        sigma, rotation = gram_svd(gram)
        # One Gram matrix resolves σ² only down to ε·σ_max². The rotated rows are graded, so a second does better.
        # Unless the user keeps them, directions far below σ = 1 need no such care.
        graded = len(sigma) > 0 and sigma[0] ** 2 > WELL_CONDITIONED * max(sigma[-1] ** 2, 0 if rank else FAR_BELOW**2)
        if graded:
            rows, basis = _rotate(rows, rotation), basis @ rotation
            sigma, rotation = gram_svd(model.space.inner(rows, rows), graded=True)
        real = sigma > _noise_level(sigma, squared=not graded)
        sigma, rotation = sigma[real], rotation[:, real]
        directions, basis = _rotate(rows, rotation / sigma), basis @ rotation
        position, residual = (
            model.space.inner(directions, point.w),
            basis.T @ model.forward.data.residual(point.state),
        )
        return cls(point, sigma, directions, position[:, 0] - residual[:, 0] / sigma, basis)

    def components(self, model: WhitenedModel, increments: Increments) -> Floats:
        """Changes of the data along the data directions."""
        if self.data_directions is not None:
            return self.data_directions.T @ increments
        return model.space.inner(self.directions, model.adjoint(self.point, increments)) / self.sigma[:, None]

    def gradient(self, model: WhitenedModel, point: Point) -> Floats:
        """The misfit's. It takes no solve where the triplets are all of a Jacobian that is proved constant."""
        data = model.forward.data
        if not (model.forward.linear and data and self.data_directions is not None and len(self.sigma) == data.size):
            return model.gradient(point)
        return self.directions @ (self.sigma[:, None] * (self.data_directions.T @ data.residual(point.state)))

    def minimizer(self, rank: int) -> Floats:
        """The linearized model's MUD point for this rank. Rank 0 gives its MAP point."""
        return self.directions @ (filter_factors(self.sigma, rank) * self.fit)[:, None]


Finder = Callable[[WhitenedModel, Point, Goal], Subspace]


def tail_effect(unresolved: float, decay: float, size: int) -> float:
    """An estimate of the relative error in the posterior's variance, beyond a basis of this size.

    The unresolved σ² sum to about `unresolved / decay`, for a decay in log σ² a direction, and each
    direction carries about 1/size of the variance. The error is never above the largest such σ².
    """
    return unresolved * np.clip(2 / max(decay * size, NO_DECAY), 1 / TAIL_LEEWAY, TAIL_LEEWAY)


def require_resolved(model: WhitenedModel, subspace: Subspace) -> None:
    """Refuse a spectrum so wide that round-off could hide a direction that matters, or invent one."""
    sigma, data, squared = subspace.sigma, model.forward.data, subspace.data_directions is None
    largest, limit = sigma.max(initial=0), SQUARED_RANGE if squared else SVD_RANGE
    clear = np.count_nonzero(sigma > (SQUARED_NOISE if squared else SVD_NOISE) * largest)
    if largest <= limit or clear == min(model.space.layout.size, data.size if data else np.inf):
        return
    other = f' Or use method="auto", which reaches {SVD_RANGE:.0e} here.' if data and squared else ""
    raise ValueError(
        f"The largest σ is {largest:.2g}, and beyond {limit:.0e} round-off hides the directions near σ = 1. "
        f"Widen the smallest observed variances, or narrow the initial density.{other}"
    )


def require_room(model: WhitenedModel, directions: int) -> None:
    require_memory(
        model.comm,
        BASIS_COPIES * directions * model.space.rows + GRAM_COPIES * directions**2,
        f"A basis of {directions} directions",
        "Use more nodes, a coarser parameter mesh, a lower rank, or a wider observed density.",
    )


def _rotate(block: Floats, rotation: Floats) -> Floats:
    """block @ rotation, in the block's own memory."""
    result = block[:, : rotation.shape[1]]
    for start in range(0, len(block), ROTATED_ROWS):
        result[start : start + ROTATED_ROWS] = combine(block[start : start + ROTATED_ROWS], rotation)
    return result


def _noise_level(sigma: Floats, squared: bool) -> float:
    """The σ that round-off alone could give. An eigenproblem of J*J resolves fewer digits than an SVD of J,
    though graded arithmetic still finds those near 1."""
    return min((SQUARED_NOISE if squared else SVD_NOISE) * sigma.max(initial=0), FAINT)
