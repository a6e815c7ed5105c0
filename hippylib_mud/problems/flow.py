"""Flow through a medium with log-permeability m: −∇·(exp(m) (1 + βu²) ∇u) = 0 in the unit square."""

import dolfin as dl
import hippylib as hp

from ..core.inputs import Floats
from ..core.parallel import Comm
from .synthetic import Case, field, measure, scatter, solve_state


def flow(
    cells: int = 64,
    sensors: int | Floats = 50,
    noise: float = 0.01,
    beta: float = 0.0,
    contrast: float = 1.0,
    multigrid: bool = False,
    seed: int = 0,
    comm: Comm = dl.MPI.comm_world,
) -> Case:
    """Plain hIPPYlib classes: P2 pressure, from 0 at the bottom to 1 at the top, and a P1 parameter."""
    mesh = dl.UnitSquareMesh(comm, cells, cells)
    pressures, fields = dl.FunctionSpace(mesh, "P", 2), dl.FunctionSpace(mesh, "P", 1)
    growth, source = dl.Constant(beta), dl.Constant(0)

    def residual(u: dl.Function, m: dl.Function, p: dl.Function) -> dl.Form:
        conductivity = dl.exp(m) * (1 + growth * u**2) if beta else dl.exp(m)
        return (conductivity * dl.inner(dl.grad(u), dl.grad(p)) - source * p) * dl.dx

    ends = "on_boundary && (near(x[1], 0) || near(x[1], 1))"
    driven = dl.DirichletBC(pressures, dl.Expression("x[1]", degree=1, mpi_comm=comm), ends)
    held = dl.DirichletBC(pressures, dl.Constant(0), ends)
    problem = hp.PDEVariationalProblem([pressures, fields, pressures], residual, driven, held, is_fwd_linear=not beta)
    if multigrid:  # the settings of hIPPYlib's subsurface application
        solvers = [hp.PETScKrylovSolver(comm, "cg", hp.amg_method()) for _ in range(3)]
        for solver in solvers:
            solver.parameters["relative_tolerance"], solver.parameters["absolute_tolerance"] = 1e-15, 1e-20
        problem.solver, problem.solver_fwd_inc, problem.solver_adj_inc = solvers
    prior = hp.BiLaplacianPrior(fields, 0.1, 0.5, robin_bc=True)
    truth = contrast * field("sin(5 * x[0] + 1) * cos(4 * x[1]) + 0.6 * sin(9 * x[0] * x[1])", fields)
    points = scatter(sensors, 2, seed) if isinstance(sensors, int) else sensors
    misfit = measure(pressures, solve_state(problem, truth), points, noise, seed)
    return Case(hp.Model(problem, prior, misfit), truth, points)
