"""Naming a space's unknowns in a way that no partition or numbering changes."""

import dolfin as dl
import numpy as np

from ..core.inputs import Floats
from ..core.parallel import everywhere

# Q and DQ are UFL's names for the Lagrange families on quadrilaterals and hexahedra.
CONTINUOUS = ("Lagrange", "Q")
_DISCONTINUOUS = ("Discontinuous Lagrange", "DQ")
_FAMILIES = (*CONTINUOUS, *_DISCONTINUOUS, "Real")


def dof_keys(space: dl.FunctionSpace) -> Floats:
    """One row for each unknown that this rank owns: its position, then the number of its component."""
    families = {component.ufl_element().family() for component in components(space)}
    if not families <= set(_FAMILIES):
        raise ValueError(
            f"A stored result knows its unknowns by position, which {min(families - set(_FAMILIES))} elements do not "
            "allow. Use Lagrange, discontinuous Lagrange or real ones, or export samples with to_numpy()."
        )
    mesh, dofmap = space.mesh(), space.dofmap()
    start, stop = dofmap.ownership_range()
    keys = np.zeros((stop - start, mesh.geometry().dim() + 1))
    keys[:, :-1] = space.tabulate_dof_coordinates().reshape(-1, mesh.geometry().dim())[: stop - start]
    _settle_periodic(space, keys[:, :-1])
    for number, component in enumerate(components(space)):
        owned = np.array(component.dofmap().dofs(), dtype=int) - start
        keys[owned, -1] = number
        if component.ufl_element().family() == "Real":
            keys[owned, :-1] = 0
        elif component.ufl_element().family() in _DISCONTINUOUS:
            # Neighbouring cells have unknowns at one point: draw each toward its own cell.
            unknowns = np.array([component.dofmap().cell_dofs(cell) for cell in range(mesh.num_cells())], ndmin=2)
            cells, _ = np.nonzero(unknowns < len(keys))
            mine = unknowns[unknowns < len(keys)]
            keys[mine, :-1] = (keys[mine, :-1] + mesh.coordinates()[mesh.cells()].mean(axis=1)[cells]) / 2
    if not everywhere(mesh.mpi_comm(), len(np.unique(keys, axis=0)) == len(keys)):
        raise ValueError("A stored result knows its unknowns by position, but this mesh has two at one place.")
    return keys


def element_name(space: dl.FunctionSpace) -> str:
    element = space.ufl_element()
    return f"{element.value_size()} × {element.family()} of degree {element.degree()} on {element.cell().cellname()}s"


def _settle_periodic(space: dl.FunctionSpace, positions: Floats) -> None:
    """A periodic unknown has several places, and dolfin's choice depends on the partition. Take the lowest."""
    mesh, dofmap, element = space.mesh(), space.dofmap(), space.element()
    dimension = mesh.topology().dim()
    mesh.init(dimension - 1, dimension)
    outer = dl.MeshFunction("size_t", mesh, dimension - 1, 0)
    dl.DomainBoundary().mark(outer, 1)
    cells = {int(dl.Facet(mesh, facet).entities(dimension)[0]) for facet in np.flatnonzero(outer.array())}
    numbers = dofmap.tabulate_local_to_global_dofs()[np.array([dofmap.cell_dofs(c) for c in cells], dtype=int).ravel()]
    places = np.reshape([element.tabulate_dof_coordinates(dl.Cell(mesh, c)) for c in cells], (-1, positions.shape[1]))
    start, stop = dofmap.ownership_range()
    for their_numbers, their_places in mesh.mpi_comm().allgather((numbers.astype(int), places)):
        mine = (their_numbers >= start) & (their_numbers < stop)
        np.minimum.at(positions, their_numbers[mine] - start, their_places[mine])


def components(space: dl.FunctionSpace) -> list[dl.FunctionSpace]:
    """The subspaces that have none of their own, in order."""
    return [leaf for part in space.split() for leaf in components(part)] or [space]
