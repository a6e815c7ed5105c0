"""A 2 × 1 coupon in plane stress with log-modulus m, clamped at the left and loaded at the right."""

import dolfin as dl
import hippylib as hp

from ..core.parallel import Comm

POISSON = 0.3


def coupon(cells: int, loads: list[tuple[float, float]], comm: Comm = dl.MPI.comm_world) -> list[hp.PDEProblem]:
    """One problem for each traction. They share their spaces."""
    mesh = dl.RectangleMesh(comm, dl.Point(0, 0), dl.Point(2, 1), 2 * cells, cells)
    V, M = dl.VectorFunctionSpace(mesh, "P", 1), dl.FunctionSpace(mesh, "P", 1)
    clamp = dl.DirichletBC(V, dl.Constant((0, 0)), "on_boundary && near(x[0], 0)")
    grip = dl.conditional(dl.SpatialCoordinate(mesh)[0] > 2 - 1e-12, 1, 0)

    def problem(traction: dl.Constant) -> hp.PDEProblem:
        def residual(u: dl.Function, m: dl.Function, p: dl.Function) -> dl.Form:
            strain = dl.sym(dl.grad(u))
            stress = dl.exp(m) * ((1 - POISSON) * strain + POISSON * dl.tr(strain) * dl.Identity(2)) / (1 - POISSON**2)
            return dl.inner(stress, dl.grad(p)) * dl.dx - grip * dl.dot(traction, p) * dl.ds

        return hp.PDEVariationalProblem([V, M, V], residual, clamp, clamp, is_fwd_linear=True)

    return [problem(dl.Constant(load)) for load in loads]
