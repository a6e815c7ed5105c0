"""The MUD cost and the updated density, for people who drive hIPPYlib's optimizer themselves."""

from collections.abc import Callable
from typing import Any

import dolfin as dl
import hippylib as hp
import numpy as np
from numpy.typing import ArrayLike

from ..core.inputs import Floats, as_vector
from ..core.parallel import Comm, together
from ..core.spectrum import Rank, as_rank, cut
from ..sampling.gaussian import LowRankGaussian
from .priors import Prior, coordinates_for
from .stock import GuardedAdjoint, Model, ModelState
from .vectors import DolfinLayout, Vector, assign, entries, layout_of

_ROUND_OFF = 1e-15  # an eigenvalue, relative to the largest, that an eigensolver cannot tell from zero
_ORTHONORMAL = 1e-3  # far above the error that a prior's iterative solvers leave in U


class GaussianLRUpdated(LowRankGaussian):
    """The updated density, from the eigenpairs d, U that `hp.doublePassG` gives, centred on `mean`.

    It keeps the directions with d > 1, or those that `rank` names, as `mud.solve` does.
    """

    def __init__(self, prior: Prior, d: ArrayLike, U: hp.MultiVector, mean: Vector = None, rank: Rank = None) -> None:
        space = coordinates_for(prior, layout_of(prior, 0, prior.R.mpi_comm()))
        eigenvalues = as_vector(d, "d", len(U))
        order = np.argsort(-eigenvalues, kind="stable")
        order = order[eigenvalues[order] > _ROUND_OFF * eigenvalues.max(initial=0)]
        kept = order[: cut(np.sqrt(eigenvalues[order]), as_rank(rank))]
        self.d = eigenvalues[kept]
        """The kept eigenvalues."""
        directions = space.from_primal(space.layout.block(U)[:, kept])
        if not np.allclose(space.inner(directions, directions), np.eye(len(kept)), atol=_ORTHONORMAL):
            raise ValueError("U must be orthonormal in prior.R, as hp.doublePassG(H, prior.R, ...) returns it.")
        with together(space.comm):
            centre = space.mean if mean is None else space.layout.read(mean, "mean")
        super().__init__(space, directions, self.d, centre)


class _Operator:
    """A function of blocks, as a hIPPYlib operator (`mult`) or solver (`solve`)."""

    def __init__(self, prior: Prior, layout: DolfinLayout, action: Callable[[Floats], Floats]) -> None:
        self._prior, self._layout, self._action = prior, layout, action

    def init_vector(self, x: Vector, dim: int) -> None:
        self._prior.init_vector(x, dim)

    def mpi_comm(self) -> Comm:
        return self._layout.comm

    def mult(self, x: Vector, y: Vector) -> None:
        assign(y, self._action(entries(x)[:, None]))

    def solve(self, sol: Vector, rhs: Vector) -> None:
        self.mult(rhs, sol)


class DeregularizedPrior:
    """The quadratic form ½‖m − mean‖²_R, with R = R0 − R0 U Uᵀ R0 = Γ⁻¹ − A*(AΓA*)⁻¹A.

    R vanishes on the kept directions of the eigenpairs d, U: those with d > 1, or those that `rank`
    names. R is singular, so `Rsolver` applies H_up⁻¹, the inverse Hessian of the whole MUD cost.
    """

    def __init__(self, prior: Prior, d: ArrayLike, U: hp.MultiVector, rank: Rank = None) -> None:
        updated = GaussianLRUpdated(prior, d, U, rank=rank)
        layout, primal, dual = (
            layout_of(prior, 0, prior.R.mpi_comm()),
            updated.primal_directions,
            updated.dual_directions,
        )

        def precision(block: Floats) -> Floats:
            # As (I − R0 U Uᵀ) R0 (I − U Uᵀ R0), which round-off cannot make indefinite.
            image = layout.by_columns(prior.R.mult, block - primal @ layout.inner(dual, block))
            return image - dual @ layout.inner(primal, image)

        self.prior, self.d, self.mean = prior, updated.d, updated.mean
        self.R = _Operator(prior, layout, precision)
        self.Rsolver = _Operator(prior, layout, updated.covariance)

    def init_vector(self, x: Vector, dim: int) -> None:
        self.prior.init_vector(x, dim)

    def grad(self, m: Vector, out: Vector) -> None:
        self.R.mult(m - self.mean, out)

    def cost(self, m: Vector) -> float:
        gradient = m.copy()
        self.grad(m, gradient)
        return gradient.inner(m - self.mean) / 2


def _delegated(name: str) -> Callable[..., Any]:
    def method(self: MUDModel, *args: Any, **kwargs: Any) -> Any:
        return getattr(self.model, name)(*args, **kwargs)

    method.__name__ = name
    return method


class MUDModel(hp.Model):
    """A model with its prior replaced by `DeregularizedPrior(model.prior, d, U, rank)`.

    Its cost is least at the MUD point. All that concerns the PDE and the misfit goes to the model's own
    methods, except that adjoint right-hand sides are zeroed on Dirichlet boundaries.
    """

    def __init__(self, model: Model, d: ArrayLike, U: hp.MultiVector, rank: Rank = None) -> None:
        prior = DeregularizedPrior(model.prior, d, U, rank)
        super().__init__(getattr(model, "problem", None), prior, getattr(model, "misfit", None))
        self.model = model
        self._adjoint = GuardedAdjoint(model)

    generate_vector = _delegated("generate_vector")
    applyC = _delegated("applyC")
    applyCt = _delegated("applyCt")
    applyWuu = _delegated("applyWuu")
    applyWum = _delegated("applyWum")
    applyWmu = _delegated("applyWmu")
    applyWmm = _delegated("applyWmm")

    def cost(self, x: list) -> list[float]:
        misfit, regularization = self.model.cost(x)[2], self.prior.cost(x[hp.PARAMETER])
        return [misfit + regularization, regularization, misfit]

    def solveFwd(self, out: ModelState, x: list) -> None:
        self.n_fwd_solve += 1
        self.model.solveFwd(out, x)

    def solveAdj(self, out: ModelState, x: list) -> None:
        self.n_adj_solve += 1
        self._adjoint.solve(out, x)

    def solveFwdIncremental(self, sol: ModelState, rhs: ModelState) -> None:
        self.n_inc_solve += 1
        self.model.solveFwdIncremental(sol, rhs)

    def solveAdjIncremental(self, sol: ModelState, rhs: ModelState) -> None:
        self.n_inc_solve += 1
        self._adjoint.solve_incremental(sol, rhs)

    def setPointForHessianEvaluations(self, x: list, gauss_newton_approx: bool = False) -> None:
        self.gauss_newton_approx = gauss_newton_approx
        self.model.setPointForHessianEvaluations(x, gauss_newton_approx=gauss_newton_approx)

    def evalGradientParameter(self, x: list, mg: Vector, misfit_only: bool = False) -> float:
        """The gradient, and its norm in the inverse mass matrix where the prior has one."""
        initial, work = self.model.prior, dl.Vector(mg)
        self.model.evalGradientParameter(x, mg)
        initial.R.mult(x[hp.PARAMETER] - self.prior.mean, work)
        mg.axpy(-1.0, work)
        if not misfit_only:
            self.prior.grad(x[hp.PARAMETER], work)
            mg.axpy(1.0, work)
        getattr(initial, "Msolver", initial.Rsolver).solve(work, mg)
        return abs(mg.inner(work)) ** 0.5
