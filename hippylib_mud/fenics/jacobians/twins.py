"""Proving from their forms that two problems have one matrix, and differ only in their loads."""

from typing import Any

import dolfin as dl
import numpy as np
import ufl

from ...core.parallel import everywhere
from ..forms import Residual, markers


def same_operator(one: Residual, other: Residual) -> bool:
    """Whether ∂F/∂u is the same matrix at every parameter, before boundary conditions. Collective.

    Forms that are written differently count as different, and so do two Expressions.
    """
    first, second = (ufl.algorithms.expand_derivatives(dl.derivative(r.form, r.u)) for r in (one, other))
    same = (
        first.signature() == second.signature()
        and _same_space(one.u.function_space(), other.u.function_space())
        and all(map(_same_markers, markers(first), markers(second), strict=True))
        and all(
            (a is one.m and b is other.m) or (a is not one.m and b is not other.m and _same_values(a, b))
            for a, b in zip(first.coefficients(), second.coefficients(), strict=True)
        )
    )
    return everywhere(one.u.function_space().mesh().mpi_comm(), same)


def _same_space(one: dl.FunctionSpace, other: dl.FunctionSpace) -> bool:
    """For two of one element."""
    if one.id() == other.id():
        return True
    return one.mesh().id() == other.mesh().id() and np.array_equal(_numbering(one), _numbering(other))


def _numbering(V: dl.FunctionSpace) -> np.ndarray:
    dofmap = V.dofmap()
    local = np.array([dofmap.cell_dofs(cell) for cell in range(V.mesh().num_cells())], dtype=int)
    return dofmap.tabulate_local_to_global_dofs()[local]


def _same_markers(one: Any, other: Any) -> bool:
    return one is other or (one is not None and other is not None and np.array_equal(one.array(), other.array()))


def _same_values(one: Any, other: Any) -> bool:
    if isinstance(one, dl.Constant) and isinstance(other, dl.Constant):
        return np.array_equal(one.values(), other.values())
    if one is not other and isinstance(one, dl.Function) and isinstance(other, dl.Function):
        values = one.vector().get_local(), other.vector().get_local()
        return _same_space(one.function_space(), other.function_space()) and np.array_equal(*values)
    return one is other
