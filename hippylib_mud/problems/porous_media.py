"""Single-phase flow through a porous square with a random permeability.

−∇·(K∇p) = 0, with p = 1 on the left, p = 0 on the right and no flux elsewhere. log K is a
Karhunen-Loève expansion for the covariance deviation² · exp(−‖x − y‖₁ / correlation_length).
"""

import dolfin as dl
import numpy as np
import scipy.optimize
from numpy.typing import ArrayLike

from ..core.inputs import Floats, as_count, as_vector

SENSOR = (0.0540, 0.5487)


class PorousMedia:
    """The map from the expansion's coefficients to the pressure under a Gaussian window at `SENSOR`.

    Each rank holds the whole mesh, so ranks can evaluate different samples at the same time.
    """

    def __init__(
        self, cells: int = 32, terms: int = 100, correlation_length: float = 0.1, deviation: float = 2.0
    ) -> None:
        cells, terms = as_count(cells, "cells"), as_count(terms, "terms")
        if correlation_length <= 0 or deviation <= 0:
            raise ValueError("correlation_length and deviation must be positive.")
        self.mesh = dl.UnitSquareMesh(dl.MPI.comm_self, cells, cells)
        space = dl.FunctionSpace(self.mesh, "P", 1)
        self._log_permeability, self._pressure = dl.Function(space), dl.Function(space)
        self._modes = deviation * karhunen_loeve(space.tabulate_dof_coordinates(), terms, correlation_length)

        trial, test = dl.TrialFunction(space), dl.TestFunction(space)
        flux = dl.exp(self._log_permeability) * dl.inner(dl.grad(trial), dl.grad(test)) * dl.dx(degree=2)
        sides = dl.DirichletBC(space, dl.Expression("1 - x[0]", degree=1, mpi_comm=dl.MPI.comm_self), _on_sides)
        self._assembler = dl.SystemAssembler(flux, dl.Constant(0) * test * dl.dx, sides)
        self._matrix, self._load = dl.PETScMatrix(dl.MPI.comm_self), dl.PETScVector(dl.MPI.comm_self)
        # The matrix keeps its pattern, so the solver orders it only once.
        self._assembler.assemble(self._matrix, self._load)
        self._solver = dl.PETScLUSolver(dl.MPI.comm_self, self._matrix, "petsc")

        offset = dl.SpatialCoordinate(self.mesh) - dl.Constant(SENSOR)
        window = 100 / np.pi * dl.exp(-100 * dl.dot(offset, offset))
        self._window = dl.assemble(window * test * dl.dx(degree=6))

    def solve(self, coefficients: ArrayLike) -> tuple[dl.Function, dl.Function]:
        """log K and the pressure. The next call overwrites both."""
        self._log_permeability.vector()[:] = self._modes @ as_vector(coefficients, "coefficients", self._modes.shape[1])
        self._assembler.assemble(self._matrix, self._load)
        self._solver.solve(self._pressure.vector(), self._load)
        return self._log_permeability, self._pressure

    def __call__(self, coefficients: ArrayLike) -> float:
        return self._window.inner(self.solve(coefficients)[1].vector())


def karhunen_loeve(points: Floats, terms: int, correlation_length: float) -> Floats:
    """√eigenvalue · eigenfunction at `points`, for the leading modes of unit variance on the unit square.

    The covariance is a product of one for x and one for y, and so is each mode. On [0, 1] the
    k-th is cos(ωx − arctan(1/ωℓ)), where ω = kπ + 2 arctan(1/ωℓ), with eigenvalue 2ℓ/(1 + ω²ℓ²).
    """

    def excess(omega: float, k: int) -> float:
        return omega - k * np.pi - 2 * np.arctan2(1, omega * correlation_length)

    omega = np.array([scipy.optimize.brentq(excess, k * np.pi, (k + 1) * np.pi, (k,), 1e-15) for k in range(terms)])
    phase = np.arctan2(1, omega * correlation_length)
    eigenvalues = 2 * correlation_length / (1 + (omega * correlation_length) ** 2)
    squared_norms = (1 + eigenvalues) / 2
    along_x, along_y = np.sqrt(eigenvalues / squared_norms) * np.cos(points.T[:, :, None] * omega - phase)
    leading = np.argsort(-np.outer(eigenvalues, eigenvalues), axis=None, kind="stable")[:terms]
    return along_x[:, leading // terms] * along_y[:, leading % terms]


def _on_sides(x: Floats, on_boundary: bool) -> bool:
    return on_boundary and (dl.near(x[0], 0) or dl.near(x[0], 1))
