"""A mesh and its functions as arrays for a viewer, with each vertex and each cell on one rank only."""

import dolfin as dl
import numpy as np

from ...core.inputs import Floats


def own_cells(mesh: dl.Mesh) -> np.ndarray:
    """The global vertex numbers of the cells that this rank owns."""
    owned = mesh.topology().ghost_offset(mesh.topology().dim())
    return _vertex_numbers(mesh)[mesh.cells()[:owned]]


def is_cellwise(space: dl.FunctionSpace) -> bool:
    """Whether each cell has one unknown of its own for each component, and no other."""
    interior = space.dofmap().num_entity_dofs(space.mesh().topology().dim())
    return interior == space.element().space_dimension() == space.ufl_element().value_size()


def cell_values(function: dl.Function) -> Floats:
    """One row for each of `own_cells`, from a function of a cellwise space."""
    space = function.function_space()
    mesh, dimension = space.mesh(), space.mesh().topology().dim()
    owned = np.arange(mesh.topology().ghost_offset(dimension), dtype=np.uintp)
    unknowns = np.array(space.dofmap().entity_dofs(mesh, dimension, owned), dtype=np.intc)
    return function.vector().get_local(unknowns).reshape(len(owned), space.ufl_element().value_size())


def vertex_values(function: dl.Function) -> Floats:
    """One row for each vertex of this rank's share. The ranks' shares, in turn, are in global order. Collective."""
    mesh = function.function_space().mesh()
    values = function.compute_vertex_values(mesh).reshape(function.ufl_element().value_size(), mesh.num_vertices())
    return _in_global_order(mesh, values.T)


def vertex_positions(mesh: dl.Mesh) -> Floats:
    """The coordinates, in the rows of `vertex_values`. Collective."""
    return _in_global_order(mesh, mesh.coordinates()[: mesh.num_vertices()])


def _vertex_numbers(mesh: dl.Mesh) -> np.ndarray:
    return np.asarray(mesh.topology().global_indices(0), dtype=np.int64)


def _in_global_order(mesh: dl.Mesh, values: Floats) -> Floats:
    comm, numbers = mesh.mpi_comm(), _vertex_numbers(mesh)
    bounds = mesh.num_entities_global(0) * np.arange(comm.size + 1) // comm.size
    order = np.argsort(numbers)
    parcels = [(numbers[rows], values[rows]) for rows in np.split(order, numbers[order].searchsorted(bounds[1:-1]))]
    share = np.zeros((bounds[comm.rank + 1] - bounds[comm.rank], values.shape[1]))
    for their_numbers, their_values in comm.alltoall(parcels):
        share[their_numbers - bounds[comm.rank]] = their_values
    return share
