"""`Coordinates` for hIPPYlib's priors."""

from collections.abc import Callable
from typing import Any

import dolfin as dl
import hippylib as hp
import numpy as np
from hippylib.modeling.prior import _BilaplacianR, _BilaplacianRsolver

from ..core.blocks import chunks
from ..core.fields import Field
from ..core.inputs import Floats
from ..core.parallel import everywhere, rank_generator, total
from ..core.stacked import StackedCoordinates
from .factorization import Factorization, fits_in_memory, may_be_positive_definite
from .matrices import multiply, petsc
from .sensors.operator import is_matrix
from .shapes import StockCovariance, stock_fields
from .solver_communicators import SolverRebinder
from .stock import is_default_solver, is_stock
from .vectors import DolfinLayout, Vector, entries, layout_of

type Prior = Any  # a Gaussian prior with hIPPYlib's interface

_SAME_MASS = 1e-3  # far above the error of its solver, and far below that of lumping


class PriorCoordinates(StackedCoordinates):
    """For any Gaussian prior, through its own methods."""

    layout: DolfinLayout
    factorized = False
    has_mass_metric = False

    def __init__(self, prior: Prior, layout: DolfinLayout) -> None:
        self.prior, self.layout, self.comm = prior, layout, layout.comm
        self._rebinder = SolverRebinder(self.comm)
        self.can_sample = hasattr(prior, "sample")
        self.mean = self._read_mean()
        if not everywhere(self.comm, np.isfinite(self.mean).all()):
            raise ValueError("The prior's mean has values that are not finite.")

    def _read_mean(self) -> Floats:
        mean = getattr(self.prior, "mean", None)
        if mean is None:  # the gradient at zero is −R0 · mean
            return -self._covariance(self._apply_prior(self.prior.grad, np.zeros((self.layout.rows, 1))))
        if not isinstance(mean, dl.cpp.la.GenericVector) or mean.size() != self.layout.size:
            raise ValueError(f"The prior's mean must be a dolfin vector of {self.layout.size} entries.")
        return entries(mean)[:, None]

    def _apply_prior(
        self, method: Callable[[Vector, Vector], object], block: Floats, source: DolfinLayout | None = None
    ) -> Floats:
        """Apply a method of the prior to each column, with the prior's solvers on the mesh's communicator."""
        with self._rebinder.rebind(self.prior, "prior"):
            return self.layout.by_columns(method, block, source)

    def _covariance(self, dual: Floats) -> Floats:
        return self._apply_prior(lambda rhs, out: self.prior.Rsolver.solve(out, rhs), dual)

    def from_primal(self, primal: Floats) -> Floats:
        return self.from_dual(self._apply_prior(self.prior.R.mult, primal))

    def sample(self, count: int, generator: np.random.Generator) -> Floats:
        if not self.can_sample:
            raise ValueError(
                'Sampling needs the prior\'s methods `sample(noise, s, add_mean)` and `init_vector(x, "noise")`.'
            )
        noise = layout_of(self.prior, "noise", self.comm)
        return self._color(noise.random(count, generator), noise)

    def mass(self, primal: Floats) -> Floats:
        """A prior without a mass matrix weighs all unknowns alike."""
        mass = getattr(self.prior, "M", None)
        return multiply(petsc(mass), primal) if is_matrix(mass) else primal

    def _color(self, white: Floats, noise: DolfinLayout) -> Floats:
        return self._apply_prior(lambda x, out: self.prior.sample(x, out, add_mean=False), white, noise)


class LaplacianCoordinates(PriorCoordinates):
    """For a stock `LaplacianPrior`: the same, with R0 factorized."""

    factorized = True

    def __init__(self, prior: Prior, layout: DolfinLayout, factors: Factorization) -> None:
        self._factors = factors
        super().__init__(prior, layout)

    def _covariance(self, dual: Floats) -> Floats:
        return self._factors.solve(dual)

    def fields(self) -> list[Field]:
        matrices = map(petsc, (self.prior.R, self.prior.M, self.prior.sqrtR))
        return (
            stock_fields(StockCovariance(self.prior.Vh, self.layout, False, self._factors, *matrices))
            or super().fields()
        )

    def _color(self, white: Floats, noise: DolfinLayout) -> Floats:
        return self._factors.solve(multiply(petsc(self.prior.sqrtR), white))


class SquareRootCoordinates(PriorCoordinates):
    """For a stock prior with R0 = A M⁻¹ A: w = M⁻¹Aδ, whose inner product is the mass matrix's.

    A Gram matrix then costs one solve a vector where C costs two, and blocks are half the size.
    """

    factorized = True
    has_mass_metric = True

    def __init__(self, prior: Prior, layout: DolfinLayout, factors: Factorization) -> None:
        self._factors, self._root, self._mass = factors, petsc(prior.A), petsc(prior.M)
        super().__init__(prior, layout)

    @property
    def rows(self) -> int:
        return self.layout.rows

    def from_dual(self, dual: Floats) -> Floats:
        return self._factors.solve(dual)

    def to_dual(self, block: Floats) -> Floats:
        return multiply(self._root, block)

    def to_primal(self, block: Floats) -> Floats:
        return self._factors.solve(multiply(self._mass, block))

    def inner(self, left: Floats, right: Floats) -> Floats:
        local = np.empty((left.shape[1], right.shape[1]))
        for columns in chunks(right.shape[1]):
            local[:, columns] = left.T @ multiply(self._mass, right[:, columns])
        return total(self.comm, local)

    def squared_norms(self, block: Floats) -> Floats:
        return total(self.comm, np.einsum("ij,ij->j", block, multiply(self._mass, block)))

    def resync(self, block: Floats) -> Floats:
        return block

    def fields(self) -> list[Field]:
        matrices = map(petsc, (self.prior.A, self.prior.M, self.prior.sqrtM))
        return (
            stock_fields(StockCovariance(self.prior.Vh, self.layout, True, self._factors, *matrices))
            or super().fields()
        )

    def _color(self, white: Floats, noise: DolfinLayout) -> Floats:
        return self._factors.solve(multiply(petsc(self.prior.sqrtM), white))


def coordinates_for(prior: Prior, layout: DolfinLayout, factorize: bool | None = None) -> PriorCoordinates:
    """The fastest coordinates that honour the prior. By default a stock one is factorized if that fits."""
    kind: type[LaplacianCoordinates | SquareRootCoordinates]
    if factorize is False:
        return PriorCoordinates(prior, layout)
    if is_stock(prior, hp.LaplacianPrior) and _came_with_prior(prior.Rsolver):
        kind, matrix = LaplacianCoordinates, petsc(prior.R)
    elif (
        is_stock(prior, hp.SqrtPrecisionPDE_Prior)
        and is_stock(prior.R, _BilaplacianR)
        and is_stock(prior.Rsolver, _BilaplacianRsolver)
        and prior.R.A is prior.A
        and prior.Rsolver.Asolver is prior.Asolver
        and _came_with_prior(prior.Asolver)
        and _has_own_mass(prior, layout)
    ):
        kind, matrix = SquareRootCoordinates, petsc(prior.A)
    else:
        return PriorCoordinates(prior, layout)
    dimension = prior.Vh.mesh().topology().dim()
    if (factorize or fits_in_memory(matrix, dimension)) and may_be_positive_definite(matrix):
        return kind(prior, layout, Factorization(matrix, dimension))
    return PriorCoordinates(prior, layout)


def _has_own_mass(prior: Prior, layout: DolfinLayout) -> bool:
    """Whether R0 = A M⁻¹ A holds with `prior.M`, and not with a lumped one, say."""
    rough = layout.random(1, rank_generator(layout.comm, 0))
    with SolverRebinder(layout.comm).rebind(prior, "prior"):
        again = layout.by_columns(lambda rhs, out: prior.R.Msolver.solve(out, rhs), multiply(petsc(prior.M), rough))
    error = again - rough
    return prior.Rsolver.M is prior.M and layout.inner(error, error).item() < _SAME_MASS**2 * layout.size


def _came_with_prior(solver: Any) -> bool:
    """Whether this is one of the two solvers that hIPPYlib's priors make unasked."""
    if type(solver) is dl.PETScKrylovSolver:
        return solver.ksp().getType() == "cg" and solver.ksp().getPC().getType() in ("gamg", "ml")
    return is_default_solver(solver)
