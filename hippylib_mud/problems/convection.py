"""A steady linear problem that is not symmetric: find the source m in −κΔu + v·∇u = m, with u = 0 around."""

import dolfin as dl
import hippylib as hp

from ..core.inputs import Floats
from ..core.parallel import Comm
from .synthetic import Case, field, measure, scatter, solve_state


def convection(
    cells: int = 160,
    sensors: int | Floats | None = 50,
    noise: float = 0.01,
    diffusion: float = 0.05,
    dimension: int = 2,
    iterative: bool = False,
    seed: int = 0,
    comm: Comm = dl.MPI.comm_world,
) -> Case:
    """Plain hIPPYlib classes. `sensors` is a count, the points themselves, or None for the whole field."""
    mesh = dl.UnitSquareMesh(comm, cells, cells) if dimension == 2 else dl.UnitCubeMesh(comm, cells, cells, cells)
    V = dl.FunctionSpace(mesh, "P", 1)
    kappa, wind = dl.Constant(diffusion), dl.Constant((1.0, 0.5, 0.25)[:dimension])

    def residual(u: dl.Function, m: dl.Function, p: dl.Function) -> dl.Form:
        return (kappa * dl.inner(dl.grad(u), dl.grad(p)) + dl.dot(wind, dl.grad(u)) * p - m * p) * dl.dx

    walls = dl.DirichletBC(V, dl.Constant(0), "on_boundary")
    problem = hp.PDEVariationalProblem([V, V, V], residual, walls, walls, is_fwd_linear=True)
    if iterative:
        solvers = [hp.PETScKrylovSolver(comm, "gmres", "hypre_amg") for _ in range(3)]
        for solver in solvers:
            solver.parameters["relative_tolerance"] = 1e-10
        problem.solver, problem.solver_fwd_inc, problem.solver_adj_inc = solvers
    prior = hp.BiLaplacianPrior(V, 0.1, 1.0, robin_bc=True)
    truth = field("2 * exp(-20 * (pow(x[0] - 0.3, 2) + pow(x[1] - 0.6, 2))) + 0.5 * sin(5 * x[0])", V)
    state = solve_state(problem, truth)
    if sensors is None:
        variance = (noise * state.norm("linf")) ** 2 / 300  # as informative as 300 sensors
        misfit = hp.ContinuousStateObservation(V, dl.dx, [walls], state, variance)
        return Case(hp.Model(problem, prior, misfit), truth, None)
    points = scatter(sensors, dimension, seed) if isinstance(sensors, int) else sensors
    return Case(hp.Model(problem, prior, measure(V, state, points, noise, seed)), truth, points)
