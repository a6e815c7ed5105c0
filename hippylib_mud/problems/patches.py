"""A membrane of square patches, each with its own log-stiffness m: −∇·(exp(m) ∇u) = 10, with u = 0 around.

The initial density is wide and not smooth, and the noise is large, so Gauss-Newton leaves out much of the curvature.
"""

import math

import dolfin as dl
import hippylib as hp
import numpy as np
from hippylib.modeling.prior import _Prior

from ..core.parallel import Comm
from .synthetic import Case, field, measure, solve_state

DEVIATION = 2.0  # of each patch's m, independently


class Independent(_Prior):
    """One unknown a cell, with mean zero. hIPPYlib's own priors need elements that quadrilaterals lack."""

    def __init__(self, V: dl.FunctionSpace) -> None:
        mesh, product = V.mesh(), dl.TrialFunction(V) * dl.TestFunction(V)
        self.Vh, self.mean = V, dl.Function(V).vector()
        self.M = dl.assemble(product * dl.dx)
        self.R = self.M * (V.dim() / DEVIATION**2)
        self.Msolver, self.Rsolver = hp.PETScLUSolver(mesh.mpi_comm()), hp.PETScLUSolver(mesh.mpi_comm())
        self.Msolver.set_operator(self.M)
        self.Rsolver.set_operator(self.R)

    def init_vector(self, x: dl.Vector, dim: int | str) -> None:
        self.R.init_vector(x, 0)

    def sample(self, noise: dl.Vector, s: dl.Vector, add_mean: bool = True) -> None:
        s.zero()
        s.axpy(DEVIATION, noise)


def patches(
    cells: int = 8, sensors: int = 169, noise: float = 0.05, seed: int = 0, comm: Comm = dl.MPI.comm_world
) -> Case:
    """Plain hIPPYlib classes, with one quartic element a patch. The sensors are the largest square grid of so many."""
    mesh = dl.UnitSquareMesh.create(comm, cells, cells, dl.CellType.Type.quadrilateral)
    heights, fields = dl.FunctionSpace(mesh, "Q", 4), dl.FunctionSpace(mesh, "DQ", 0)
    load = dl.Constant(10)

    def residual(u: dl.Function, m: dl.Function, p: dl.Function) -> dl.Form:
        return (dl.exp(m) * dl.inner(dl.grad(u), dl.grad(p)) - load * p) * dl.dx(degree=8)

    rim = dl.DirichletBC(heights, dl.Constant(0), "on_boundary")
    problem = hp.PDEVariationalProblem([heights, fields, heights], residual, rim, rim, is_fwd_linear=True)
    prior = Independent(fields)
    soft, stiff = (f"(std::max(std::abs(x[0] - {c}), std::abs(x[1] - {c})) < 0.125)" for c in (0.25, 0.75))
    truth = field(f"std::log(10.0) * ({stiff} - {soft})", fields)
    line = np.linspace(0, 1, math.isqrt(sensors) + 2)[1:-1]
    points = np.array([(x, y) for x in line for y in line])
    return Case(
        hp.Model(problem, prior, measure(heights, solve_state(problem, truth), points, noise, seed)), truth, points
    )
