"""The MUD point on stock hIPPYlib, written well, and given the right rank for free."""

from dataclasses import dataclass
from typing import Any

import hippylib as hp
import numpy as np


class Deregularized:
    """R0 − R0 U Uᵀ R0 as a prior, preconditioned by the low-rank Hessian."""

    def __init__(self, prior: Any, d: np.ndarray, U: hp.MultiVector) -> None:
        self.initial, self.R, self.Msolver = prior, self, prior.Msolver
        self.Rsolver = hp.LowRankHessian(prior, d - 1, U)
        self.init_vector, self.mpi_comm = prior.init_vector, prior.R.mpi_comm
        self._RU = hp.MultiVector(U)
        hp.MatMvMult(prior.R, U, self._RU)

    def mult(self, x: Any, y: Any) -> None:
        self.initial.R.mult(x, y)
        self._RU.reduce(y, -self._RU.dot_v(x))

    def grad(self, m: Any, out: Any) -> None:
        self.mult(m - self.initial.mean, out)

    def cost(self, m: Any) -> float:
        gradient = m.copy()
        self.grad(m, gradient)
        return gradient.inner(m - self.initial.mean) / 2


@dataclass
class Baseline:
    mud_point: Any
    pde_solves: int
    d: np.ndarray
    U: hp.MultiVector


def newton(model: hp.Model, x: list) -> list:
    settings = hp.ReducedSpaceNewtonCG_ParameterList()
    settings["print_level"], settings["rel_tolerance"], settings["max_iter"] = -1, 1e-6, 50
    return hp.ReducedSpaceNewtonCG(model, settings).solve(x)


def stock_mud(model: hp.Model, rank: int, linear: bool) -> Baseline:
    """Newton-CG to the MAP point unless linear; doublePassG with rank + 20 probes; Newton-CG on J_PL."""
    prior, x = model.prior, model.generate_vector()
    x[hp.PARAMETER].axpy(1.0, prior.mean)
    if linear:
        model.solveFwd(x[hp.STATE], x)
    else:
        x = newton(model, x)
    model.setPointForHessianEvaluations(x, gauss_newton_approx=True)
    probes = hp.MultiVector(x[hp.PARAMETER], rank + 20)
    hp.parRandom.normal(1.0, probes)
    d, U = hp.doublePassG(hp.ReducedHessian(model, misfit_only=True), prior.R, prior.Rsolver, probes, rank)
    partial = hp.Model(model.problem, Deregularized(prior, d, U), model.misfit)
    x = newton(partial, x)
    solves = sum(m.n_fwd_solve + m.n_adj_solve + m.n_inc_solve for m in (model, partial))
    return Baseline(x[hp.PARAMETER], solves, d, U)
