"""The method by dense algebra, on a serial copy of the model. It uses none of the package's numerics."""

from dataclasses import dataclass

import dolfin as dl
import hippylib as hp
import numpy as np
import scipy.linalg
import ufl

import hippylib_mud as mud

SELF, WORLD = dl.MPI.comm_self, dl.MPI.comm_world


def gathered(V, vector):
    """A distributed vector on every rank, sorted by position so that any two numberings compare."""
    comm = V.mesh().mpi_comm()
    return np.concatenate(comm.allgather(vector.get_local()))[order(V)]


def order(V):
    if V.ufl_element().family() == "Real":
        return np.arange(V.dim())
    comm, dimension = V.mesh().mpi_comm(), V.mesh().geometry().dim()
    positions = np.vstack(comm.allgather(V.tabulate_dof_coordinates().reshape(-1, dimension)))
    return np.lexsort(np.round(positions / np.abs(positions).max(), 9).T)  # stable, so components keep their order


def vector_of(template, values):
    vector = template.copy()
    vector.set_local(np.array(values, dtype=float))
    vector.apply("")
    return vector


def covariance_root(prior):
    """L with C = LLᵀ."""
    if isinstance(prior, hp.SqrtPrecisionPDE_Prior):
        return np.linalg.solve(prior.A.array(), np.linalg.cholesky(prior.M.array()))
    return np.linalg.inv(np.linalg.cholesky(prior.R.array())).T


def whitening(misfit):
    """S and d with misfit = ½‖S u − d‖², for a misfit of one state vector."""
    if isinstance(misfit, hp.ContinuousStateObservation):
        values, vectors = np.linalg.eigh(misfit.W.array() / misfit.noise_variance)
        root = (vectors * np.sqrt(values.clip(0)))[:, values > 1e-13 * values[-1]].T
        return root, root @ misfit.d.get_local()
    if isinstance(misfit, mud.GaussianObservation):
        root = np.linalg.inv(np.linalg.cholesky(misfit.dense_covariance))  # set by the test that builds it
        return root @ misfit.B.array(), root @ misfit.mean
    deviation = np.sqrt(misfit.noise_variance)
    return misfit.B.array() / deviation, misfit.d.get_local() / deviation


class Dense:
    def __init__(self, model, linear):
        self.model, self.linear = model, linear
        self.mean, self.root = model.prior.mean.get_local(), covariance_root(model.prior)
        self.singles = getattr(model.misfit, "misfits", [model.misfit])
        self.whitenings = [whitening(single) for single in self.singles]
        self._state = model.generate_vector(hp.STATE)

    def residual(self, m):
        state, misfit = self._state, self.model.misfit
        self.model.solveFwd(state, [state, vector_of(self.model.prior.mean, m), None])
        if isinstance(misfit, hp.MisfitTD):
            parts = [state.view(time) for time in misfit.sim_times]
        else:
            parts = state.data if isinstance(misfit, hp.MultiStateMisfit) else [state]
        return np.concatenate([S @ u.get_local() - d for (S, d), u in zip(self.whitenings, parts, strict=True)])

    def jacobian(self, m):
        """Of the whitened residual: by the implicit function theorem where there is a form, else by differences."""
        problem = self.model.problem
        if type(problem) is not hp.PDEVariationalProblem:
            step = 1.0 if self.linear else 1e-5
            columns = [self.residual(m + e) - self.residual(m - e) for e in step * np.eye(len(m))]
            return np.array(columns).T / (2 * step)
        self.residual(m)
        u = hp.vector2Function(self._state, problem.Vh[0])
        parameter = hp.vector2Function(vector_of(self.model.prior.mean, m), problem.Vh[1])
        form = problem.varf_handler(u, parameter, dl.TestFunction(problem.Vh[2]))
        # The derivative of the discrete residual has the residual's own quadrature rule.
        rule = {
            "quadrature_degree": ufl.algorithms.estimate_total_polynomial_degree(
                ufl.algorithms.expand_derivatives(form)
            )
        }
        A, C = (dl.assemble(dl.derivative(form, f), form_compiler_parameters=rule).array() for f in (u, parameter))
        free = np.setdiff1d(np.arange(len(A)), [dof for bc in problem.bc for dof in bc.get_boundary_values()])
        return -self.whitenings[0][0][:, free] @ np.linalg.solve(A[np.ix_(free, free)], C[free])

    def minimize(self, w, penalty, jacobian=None):
        """Gauss-Newton on ½‖r‖² + ½‖penalty · w‖², with m = mean + L w."""

        def stacked(w):
            return np.concatenate([self.residual(self.mean + self.root @ w), penalty @ w])

        for _ in range(100):
            J = self.jacobian(self.mean + self.root @ w) @ self.root if jacobian is None else jacobian
            now = stacked(w)
            step = -scipy.linalg.lstsq(np.vstack([J, penalty]), now)[0]
            while np.linalg.norm(step) > 1e-2 and np.linalg.norm(stacked(w + step)) > np.linalg.norm(now):
                step /= 2
            w = w + step
            if np.linalg.norm(step) < 3e-8 * np.linalg.norm(w) + 1e-12:
                return w
        raise AssertionError("the dense reference has not converged")


@dataclass
class Answer:
    """Everything in the order of `gathered`."""

    mean: np.ndarray
    map_point: np.ndarray
    mud_point: np.ndarray
    sigma: np.ndarray
    rank: int
    updated: np.ndarray
    posterior: np.ndarray
    mass: np.ndarray
    kept_jacobian: np.ndarray
    """From a change of the parameter to whitened data in the kept directions."""
    mud_misfit: float
    chi_squared: float

    def error(self, V, vector, name):
        exact = getattr(self, name)
        return np.linalg.norm(gathered(V, vector) - exact) / np.linalg.norm(exact - self.mean)


def dense_answer(model, linear, rank=None):
    dense = Dense(model, linear)
    L, identity = dense.root, np.eye(len(dense.mean))
    fixed = dense.jacobian(dense.mean) @ L if linear else None
    w_map = dense.minimize(np.zeros(len(L)), identity, fixed)
    jacobian = fixed if linear else dense.jacobian(dense.mean + L @ w_map) @ L
    _, sigma, right = np.linalg.svd(jacobian)
    rank = int(np.sum(sigma > 1)) if rank is None else rank
    w_mud = dense.minimize(w_map, right[rank:], fixed)
    d = np.pad(sigma**2, (0, len(L) - len(sigma)))
    at = order(model.prior.Vh)
    modes = (L @ right.T)[at]
    return Answer(
        mean=dense.mean[at],
        map_point=(dense.mean + L @ w_map)[at],
        mud_point=(dense.mean + L @ w_mud)[at],
        sigma=sigma,
        rank=rank,
        updated=modes / np.where(np.arange(len(d)) < rank, d, 1) @ modes.T,
        posterior=modes / (1 + d) @ modes.T,
        mass=model.prior.M.array()[np.ix_(at, at)],
        kept_jacobian=(sigma[:rank, None] * right[:rank] @ np.linalg.inv(L))[:, at],
        mud_misfit=np.sum(dense.residual(dense.mean + L @ w_mud) ** 2) / 2,
        chi_squared=w_mud @ w_mud,
    )


def assert_matches(result, answer, V, tolerance, variances=True):
    assert result.converged
    assert result.rank == answer.rank
    assert answer.error(V, result.map_point, "map_point") < tolerance
    assert answer.error(V, result.mud_point, "mud_point") < tolerance
    np.testing.assert_allclose(result.singular_values, answer.sigma[: answer.rank], rtol=10 * tolerance)
    for name in ("updated", "posterior") if variances else ():
        density, covariance = getattr(result, name), getattr(answer, name)
        np.testing.assert_allclose(gathered(V, density.pointwise_variance()), covariance.diagonal(), rtol=0.05)
        np.testing.assert_allclose(density.trace(), np.sum(covariance * answer.mass), rtol=0.05)
