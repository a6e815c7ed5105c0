"""Synthetic data for a PDE problem."""

from dataclasses import dataclass

import dolfin as dl
import hippylib as hp
import numpy as np

from ..core.inputs import Floats
from ..fenics.sensors.operator import whole
from ..fenics.sensors.points import observe_points
from ..fenics.stock import ModelState
from ..fenics.vectors import Vector, assign, entries


@dataclass
class Case:
    """A model, with the parameter that made its data and the sensors' positions."""

    model: hp.Model
    truth: Vector
    points: Floats | None


def solve_state(problem: hp.PDEProblem, parameter: Vector) -> ModelState:
    state = problem.generate_state()
    problem.solveFwd(state, [state, parameter, None])
    return state


def measure(V: dl.FunctionSpace, state: Vector, points: Floats, noise: float, seed: int) -> hp.Misfit:
    """The state at the points, with noise whose deviation is the share `noise` of the largest datum."""
    if not noise > 0:
        raise ValueError(f"noise must be positive, not {noise}.")
    misfit = hp.DiscreteStateObservation(observe_points(V, points))
    misfit.B.mult(state, misfit.d)
    deviation = noise * np.abs(whole(misfit.d)).max()
    errors = np.random.default_rng([seed, 1]).standard_normal(misfit.d.size())
    assign(misfit.d, entries(misfit.d) + deviation * errors[slice(*misfit.d.local_range())])
    misfit.noise_variance = deviation**2
    return misfit


def field(formula: str, V: dl.FunctionSpace) -> Vector:
    """The interpolant of a C++ expression in x."""
    return dl.interpolate(dl.Expression(formula, degree=2, mpi_comm=V.mesh().mpi_comm()), V).vector()


def scatter(count: int, dimension: int, seed: int, margin: float = 0.05) -> Floats:
    """Random points in the unit square or cube."""
    return np.random.default_rng(seed).uniform(margin, 1 - margin, (count, dimension))
