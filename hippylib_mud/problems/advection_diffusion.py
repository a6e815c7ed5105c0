"""Find a pollutant's initial state m from later point values: u_t − κΔu + v·∇u = 0, u(0) = m, no flux out.

Implicit Euler with Galerkin least-squares stabilisation gives u₀ = m and L uₖ = M uₖ₋₁.
"""

from collections.abc import Mapping, Sequence

import dolfin as dl
import hippylib as hp
import numpy as np

from .. import Factorization, multiply
from ..core.inputs import Floats
from .buildings import outdoor_points
from .synthetic import Case, field, measure, solve_state


class AdvectionDiffusion(hp.PDEProblem):
    """An ordinary hIPPYlib problem, which also offers `mud.solve` its own sweeps over blocks."""

    def __init__(self, wind: dl.Function, diffusion: float = 1e-3, step: float = 0.1, end: float = 3.0) -> None:
        mesh = wind.function_space().mesh()
        V = dl.FunctionSpace(mesh, "P", 1)
        self.Vh, self.times = [V, V, V], np.linspace(0, end, round(end / step) + 1)
        u, p, kappa, dt = dl.TrialFunction(V), dl.TestFunction(V), dl.Constant(diffusion), dl.Constant(step)
        h, speed = dl.CellDiameter(mesh), dl.sqrt(dl.dot(wind, wind))
        tau = dl.conditional(speed * h < 2 * kappa, h**2 / (2 * kappa), h / speed)
        # The strong form of one step; a P1 function has no Laplacian inside a cell.
        u_step, p_step = (f + dt * dl.dot(wind, dl.grad(f)) for f in (u, p))
        dx = dl.dx(degree=4)
        self.L = dl.assemble((u_step * (p + tau * p_step) + dt * kappa * dl.dot(dl.grad(u), dl.grad(p))) * dx)
        self.M = dl.assemble(u * (p + tau * p_step) * dx)
        self._solvers = [hp.PETScLUSolver(mesh.mpi_comm()) for _ in range(2)]
        self._solvers[0].set_operator(self.L)
        self._solvers[1].set_operator(hp.Transpose(self.L))

    def block_solver(self) -> Sweeps:
        return Sweeps(self)

    def generate_state(self) -> hp.TimeDependentVector:
        state = hp.TimeDependentVector(self.times, mpi_comm=self.L.mpi_comm())
        state.initialize(self.Vh[hp.STATE])
        return state

    def generate_parameter(self) -> dl.Vector:
        return dl.Function(self.Vh[hp.PARAMETER]).vector()

    def solveFwd(self, state: hp.TimeDependentVector, x: list) -> None:
        rhs = self.generate_state()
        rhs.data[0].axpy(1.0, x[hp.PARAMETER])
        self.solveIncremental(state, rhs, False)

    def solveAdj(self, adj: hp.TimeDependentVector, x: list, adj_rhs: hp.TimeDependentVector) -> None:
        self.solveIncremental(adj, adj_rhs, True)

    def evalGradientParameter(self, x: list, out: dl.Vector) -> None:
        self.apply_ij(hp.PARAMETER, hp.ADJOINT, x[hp.ADJOINT], out)

    def setLinearizationPoint(self, x: list, gauss_newton_approx: bool) -> None:
        """The problem is linear, so its derivatives have no point."""

    def solveIncremental(self, out: hp.TimeDependentVector, rhs: hp.TimeDependentVector, is_adj: bool) -> None:
        out.zero()
        carried = out.data[0].copy()
        steps = range(len(self.times))
        for k in reversed(steps) if is_adj else steps:
            carried.axpy(1.0, rhs.data[k])
            if k == 0:
                out.data[0].axpy(1.0, carried)
            else:
                self._solvers[is_adj].solve(out.data[k], carried)
            (self.M.transpmult if is_adj else self.M.mult)(out.data[k], carried)

    def apply_ij(self, i: int, j: int, dir: dl.Vector, out: dl.Vector) -> None:
        out.zero()
        if (i, j) == (hp.ADJOINT, hp.PARAMETER):
            out.data[0].axpy(-1.0, dir)
        elif (i, j) == (hp.PARAMETER, hp.ADJOINT):
            out.axpy(-1.0, dir.data[0])


class Sweeps:
    """A `mud.BlockSolver`: whole blocks go through time, forward and back, on one factorization of L."""

    linear = True

    def __init__(self, problem: AdvectionDiffusion) -> None:
        self._factors, self._mass = Factorization(problem.L, dimension=2, sweeps=True), problem.M
        self._transposed_mass = (
            dl.as_backend_type(problem.M).mat().copy().transpose()
        )  # faster than a transposed product
        self.width = self._factors.width

    def solve_state(self, state: hp.TimeDependentVector, parameter: dl.Vector) -> None:
        for k, values in self.apply(parameter.get_local()[:, None], range(state.nsteps)).items():
            dl.as_backend_type(state.data[k]).vec().array[:] = values[:, 0]  # much faster than set_local
            state.data[k].apply("insert")

    def linearize(self, state: hp.TimeDependentVector, parameter: dl.Vector) -> None:
        """The problem is linear, so its Jacobian has no point."""

    def apply(self, block: Floats, wanted: Sequence[int]) -> Mapping[int, Floats]:
        found = {}
        for k in range(max(wanted) + 1):
            block = self._factors.solve(multiply(self._mass, block)) if k else block
            if k in wanted:
                found[k] = block
        return found

    def apply_transpose(self, loads: Mapping[int, Floats]) -> Floats:
        block = loads[max(loads)]
        for k in reversed(range(max(loads))):
            block = multiply(self._transposed_mass, self._factors.solve(block, transpose=True))
            if k in loads:
                block += loads[k]
        return block


def advection_diffusion(
    wind: dl.Function, sensors: int = 100, noise: float = 0.01, diffusion: float = 1e-3, seed: int = 0
) -> Case:
    """The settings of the talk's example, on the wind's mesh, with random sensors that read once at t = 3."""
    problem = AdvectionDiffusion(wind, diffusion)
    V = problem.Vh[hp.STATE]
    prior = hp.BiLaplacianPrior(V, gamma=1.0, delta=8.0, mean=field("0.25", V), robin_bc=True)
    truth = field("std::min(0.5, exp(-100 * (pow(x[0] - 0.35, 2) + pow(x[1] - 0.7, 2))))", V)
    points = outdoor_points(sensors, seed)
    # A second copy makes the data, so that the model starts with no factorization.
    final = solve_state(AdvectionDiffusion(wind, diffusion), truth).data[-1]
    misfit = hp.MisfitTD([measure(V, final, points, noise, seed)], problem.times[-1:])
    return Case(hp.Model(problem, prior, misfit), truth, points)
