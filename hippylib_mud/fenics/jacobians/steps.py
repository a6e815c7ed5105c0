"""One time step's residual and derivatives, compiled once for all the steps whose forms are alike."""

import hashlib
from collections.abc import Hashable, Iterable
from typing import Any

import dolfin as dl
import numpy as np

from ...core.inputs import Floats
from ...core.parallel import Comm
from ..forms import Form, markers, with_fixed_quadrature
from ..matrices import Matrix, petsc
from ..vectors import Vector, assign, entries

STATE, PREVIOUS, PARAMETER = range(3)


class StepForms:
    """F(u, u_old, m, t) of a stock time-dependent problem. Every method is collective."""

    def __init__(self, problem: Any) -> None:
        states, parameters, adjoints = problem.Vh
        self._varf, self._test, self._mesh = problem.varf, dl.TestFunction(adjoints), states.mesh()
        self._functions = [dl.Function(states), dl.Function(states), dl.Function(parameters)]
        self._kind: Hashable = None

    def move(self, time: float, *values: Vector) -> None:
        """Go to this time, state, previous state and parameter.

        The form is asked for anew, since making it may set the time in its coefficients.
        """
        for function, vector in zip(self._functions, values, strict=True):
            assign(function.vector(), entries(vector))
        form = self._varf(*self._functions, self._test, time)
        self._coefficients, self._markers = form.coefficients(), markers(form)
        roles = [[coefficient is function for function in self._functions] for coefficient in self._coefficients]
        kind = form.signature(), roles, list(map(id, self._markers))
        if kind != self._kind:
            self._kind, self._form = kind, with_fixed_quadrature(form)
            self._compiled: dict[int | None, _Compiled] = {}

    def residual(self) -> Floats:
        return entries(self._part(None).assemble(self._coefficients))[:, None]

    def derivative(self, variable: int) -> Matrix:
        """A new matrix."""
        return petsc(self._part(variable).assemble(self._coefficients)).copy()

    def key(self, variable: int) -> Hashable:
        """Equal keys mean equal derivatives. It takes an assembly only where an Expression hides what has changed."""
        part, comm = self._part(variable), self._mesh.mpi_comm()
        inputs = [_values(self._coefficients[place]) for place in part.places]
        if any(values is None for values in inputs):
            return variable, _digest(comm, petsc(part.assemble(self._coefficients)).getValuesCSR())
        geometry = [self._mesh.coordinates(), *(marker.array() for marker in self._markers if marker is not None)]
        return variable, self._form.signature(), _digest(comm, [*inputs, *geometry])

    def _part(self, variable: int | None) -> _Compiled:
        if variable not in self._compiled:
            form = self._form if variable is None else dl.derivative(self._form, self._functions[variable])
            self._compiled[variable] = _Compiled(form, self._form.coefficients(), square=variable == STATE)
        return self._compiled[variable]


class _Compiled:
    """A form that takes the coefficients of any other with the same signature."""

    def __init__(self, form: Form, coefficients: tuple, square: bool) -> None:
        self._form, self._square, self._tensor = dl.Form(form), square, None
        objects = [id(coefficient._cpp_object) for coefficient in coefficients]
        self.places = [objects.index(id(used)) for used in self._form.coefficients]
        """Those of the coefficients that survive differentiation."""

    def assemble(self, coefficients: tuple) -> Any:
        for number, place in enumerate(self.places):
            self._form.set_coefficient(number, coefficients[place]._cpp_object)
        self._tensor = dl.assemble(self._form, tensor=self._tensor, keep_diagonal=self._square)
        return self._tensor


def _values(coefficient: Any) -> Floats | None:
    """All that a coefficient's value depends on, if that can be read."""
    if type(coefficient) is dl.Constant:
        return coefficient.values()
    if type(coefficient) is dl.Function and not len(coefficient.function_space().component()):
        return np.append(entries(coefficient.vector()), coefficient.function_space().id())
    return None


def _digest(comm: Comm, arrays: Iterable[Any]) -> tuple[bytes, ...]:
    """The same on every rank."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return tuple(comm.allgather(digest.digest()))
