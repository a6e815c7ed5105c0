"""Heat conduction in time, on hIPPYlib's own time-dependent class: c u_t − ∇·(κ∇u) = f, with u = 0 at the left."""

from typing import Any, Literal

import dolfin as dl
import hippylib as hp

from ..core.inputs import Floats
from ..core.parallel import Comm
from .synthetic import Case, field, measure, scatter, solve_state

Role = Literal["source", "conductivity", "capacity"]


class ImplicitEuler:
    """One step's residual. The parameter is f, log κ or log c."""

    dt = 0.1

    def __init__(self, role: Role) -> None:
        self._role = role

    def __call__(self, u: dl.Function, u_old: dl.Function, m: dl.Function, p: dl.Function, t: float) -> dl.Form:
        capacity = dl.exp(m) if self._role == "capacity" else 1
        conductivity = dl.Constant(0.1) * (dl.exp(m) if self._role == "conductivity" else 1)
        source = dl.Constant(1 + t) * (m if self._role == "source" else 5)
        rate = (u - u_old) / dl.Constant(self.dt)
        return ((capacity * rate - source) * p + conductivity * dl.dot(dl.grad(u), dl.grad(p))) * dl.dx


def heat(
    cells: int = 32,
    sensors: int | Floats = 20,
    noise: float = 0.02,
    role: Role = "source",
    steps: int = 10,
    kind: Any = hp.TimeDependentPDEVariationalProblem,
    seed: int = 0,
    comm: Comm = dl.MPI.comm_world,
) -> Case:
    """Plain hIPPYlib classes. Each sensor reads twice: halfway, and at the end."""
    V = dl.FunctionSpace(dl.UnitSquareMesh(comm, cells, cells), "P", 1)
    wall = dl.DirichletBC(V, dl.Constant(0), "on_boundary && near(x[0], 0)")
    problem = kind([V, V, V], ImplicitEuler(role), wall, wall, dl.Function(V), 0, steps * ImplicitEuler.dt, True)
    truth = field("0.5 * sin(3 * x[0]) + 0.3 * x[1]", V)
    state, times = solve_state(problem, truth), problem.times[[steps // 2, steps]]
    points = scatter(sensors, 2, seed) if isinstance(sensors, int) else sensors
    misfits = [measure(V, state.view(time), points, noise, seed + i) for i, time in enumerate(times)]
    return Case(hp.Model(problem, hp.BiLaplacianPrior(V, 0.3, 1.0), hp.MisfitTD(misfits, times)), truth, points)
