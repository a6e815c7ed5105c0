"""A compressible Mooney-Rivlin cube with a stiff inclusion, seen through its surface displacements.

ψ = C₁(Ī₁ − 3) + C₂(Ī₂ − 3) + C₃(J − 1)², and the parameter is log C₁. The cube is clamped at the
bottom and pulled at the top. The geometry, the load, C₂ and C₃ are our own choices.
"""

import dolfin as dl
import hippylib as hp
import numpy as np

from ..core.inputs import Floats
from ..core.parallel import Comm
from .synthetic import Case, field, measure, scatter, solve_state

C2, C3 = 0.02, 0.5
CENTRE, RADIUS = (0.5, 0.28, 0.5), 0.2


def hyperelasticity(
    cells: int = 10,
    sensors: int = 100,
    noise: float = 0.002,
    load: float = 0.1,
    seed: int = 0,
    comm: Comm = dl.MPI.comm_world,
) -> Case:
    """Plain hIPPYlib classes: P1 displacement and a P2 parameter. Each sensor gives three data."""
    mesh = dl.UnitCubeMesh(comm, cells, cells, cells)
    displacements, fields = dl.VectorFunctionSpace(mesh, "P", 1), dl.FunctionSpace(mesh, "P", 2)
    faces = dl.MeshFunction("size_t", mesh, 2, 0)
    dl.CompiledSubDomain("near(x[2], 1)", mpi_comm=comm).mark(faces, 1)
    dx, top = dl.dx(degree=2), dl.ds(1, domain=mesh, subdomain_data=faces, degree=1)
    traction = dl.Constant((0.1 * load, 0.0, load))

    def residual(u: dl.Function, m: dl.Function, p: dl.Function) -> dl.Form:
        F = dl.variable(dl.Identity(3) + dl.grad(u))
        C, J = F.T * F, dl.det(F)
        I1, I2 = dl.tr(C), (dl.tr(C) ** 2 - dl.tr(C * C)) / 2
        energy = dl.exp(m) * (J ** (-2 / 3) * I1 - 3) + C2 * (J ** (-4 / 3) * I2 - 3) + C3 * (J - 1) ** 2
        return dl.inner(dl.diff(energy, F), dl.grad(p)) * dx - dl.dot(traction, p) * top

    clamp = dl.DirichletBC(displacements, dl.Constant((0, 0, 0)), "on_boundary && near(x[2], 0)")
    problem = hp.PDEVariationalProblem([displacements, fields, displacements], residual, clamp, clamp)
    gamma, delta = hp.BiLaplacianComputeCoefficients(sigma2=0.3**2, rho=0.5, ndim=3)
    prior = hp.BiLaplacianPrior(fields, gamma, delta, mean=field("std::log(0.1)", fields), robin_bc=True)
    distance = " + ".join(f"pow(x[{i}] - {c}, 2)" for i, c in enumerate(CENTRE))
    truth = field(f"std::log({distance} < {RADIUS**2} ? 0.3 : 0.1)", fields)
    points = surface_points(sensors, seed)
    misfit = measure(displacements, solve_state(problem, truth), points, noise, seed)
    return Case(hp.Model(problem, prior, misfit), truth, points)


def surface_points(count: int, seed: int) -> Floats:
    """Random points on the five free faces, in turn."""
    points = scatter(count, 3, seed)
    for face, (axis, level) in enumerate([(1, 0), (0, 0), (0, 1), (1, 1), (2, 1)]):
        points[face::5, axis] = level
    return np.ascontiguousarray(points)
