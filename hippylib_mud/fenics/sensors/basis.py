"""The matrix that evaluates a function space's members at given places in its cells."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import dolfin as dl
import numpy as np
import scipy.sparse
from ffc.fiatinterface import create_element

from ...core.inputs import Floats
from .location import BATCH, shape_of

type Element = Any  # ufl.FiniteElementBase

# These have values only at their quadrature points, or on facets.
_NOT_POINTWISE = ("Quadrature", "HDiv Trace")


class Component(NamedTuple):
    """One entry of a function's flattened value."""

    element: Element
    """The element, with no sub-elements, that it comes from."""
    first: int
    """Where that element's unknowns start among a cell's."""
    entry: int
    """Its place in that element's flattened value."""


def components_of(element: Element, first: int = 0) -> list[Component]:
    """In the order of UFL's flattened value, where a symmetric tensor has all its entries."""
    if not element.sub_elements():
        return [Component(element, first, entry) for entry in range(element.value_size())]
    parts = []
    for part in element.sub_elements():
        parts.append(components_of(part, first))
        first += create_element(part).space_dimension()
    if hasattr(element, "flattened_sub_element_mapping"):
        parts = [parts[index] for index in element.flattened_sub_element_mapping()]
    return [component for part in parts for component in part]


def require_pointwise(V: dl.FunctionSpace, chosen: Sequence[int]) -> None:
    mesh, components = V.mesh(), components_of(V.ufl_element())
    for index in chosen:
        element = components[index].element
        if element.family() in _NOT_POINTWISE:
            raise ValueError(
                f"Component {index} is of {element.family()} elements, which have no value at an arbitrary point. "
                "Choose other components, or project it onto a Lagrange space."
            )
        embedded = mesh.topology().dim() < mesh.geometry().dim()
        if embedded and element.mapping() == "contravariant Piola" and len(mesh.cell_orientations()) < mesh.num_cells():
            raise ValueError(
                f"{element.family()} elements on a surface need its orientation. Call mesh.init_cell_orientations."
            )


def basis_rows(
    V: dl.FunctionSpace, cells: np.ndarray, reference: Floats, chosen: Sequence[int], axis: int | None = None
) -> scipy.sparse.csr_array:
    """One row for each chosen component at each place, over the global unknowns. Not collective.

    With an `axis`, the rows give the derivative by that coordinate.
    """
    every, dofmap = components_of(V.ufl_element()), V.dofmap()
    components, to_global = [every[index] for index in chosen], dofmap.tabulate_local_to_global_dofs()
    blocks = [scipy.sparse.csr_array((0, V.dim()))]
    for start in range(0, len(cells), BATCH):
        batch = slice(start, start + BATCH)
        distinct, repeats = np.unique(cells[batch], return_inverse=True)
        unknowns = to_global[np.array([dofmap.cell_dofs(cell) for cell in distinct.tolist()])][repeats]
        elements = {component.element for component in components}
        tables = {element: _tabulate(element, V.mesh(), cells[batch], reference[batch], axis) for element in elements}
        values = [tables[element][:, :, entry] for element, _, entry in components]
        widths = [value.shape[1] for value in values]
        columns = [unknowns[:, c.first : c.first + width] for c, width in zip(components, widths, strict=True)]
        starts = np.append(0, np.cumsum(np.tile(widths, len(unknowns))))
        entries = (np.hstack(values).ravel(), np.hstack(columns).ravel().astype(np.int64), starts)
        blocks.append(scipy.sparse.csr_array(entries, shape=(len(starts) - 1, V.dim())))
    rows = scipy.sparse.csr_array(scipy.sparse.vstack(blocks))
    rows.sum_duplicates()  # a periodic cell can hold one unknown twice
    return rows


def _tabulate(element: Element, mesh: dl.Mesh, cells: np.ndarray, reference: Floats, axis: int | None) -> Floats:
    """The element's basis in space, or its derivative: places × functions × flattened value."""
    shape, fiat = shape_of(mesh), create_element(element)
    mapping = fiat.mapping()[0]
    if mapping != "affine" or axis is not None:
        jacobians = shape.jacobians(mesh.coordinates()[mesh.cells()[cells]], reference)
    if axis is None:
        table = np.moveaxis(fiat.tabulate(0, reference)[(0,) * shape.dimension], -1, 0)
    else:  # the Piola maps below exist only on simplices, where they are constant
        tables = fiat.tabulate(1, reference)
        slopes = np.array([tables[tuple(order)] for order in np.eye(shape.dimension, dtype=int).tolist()])
        invert = np.linalg.inv if shape.dimension == mesh.geometry().dim() else np.linalg.pinv  # far slower
        table = np.einsum("a...p,pa->p...", slopes, invert(jacobians)[:, :, axis])
    if mapping != "affine":
        if "contravariant" not in mapping:
            piola = np.linalg.pinv(jacobians).transpose(0, 2, 1)
        elif shape.dimension == mesh.geometry().dim():
            piola = jacobians / np.linalg.det(jacobians)[:, None, None]
        else:
            areas = np.sqrt(np.linalg.det(jacobians.transpose(0, 2, 1) @ jacobians))
            flipped = 0 if "double" in mapping else np.asarray(mesh.cell_orientations())[cells]
            piola = jacobians / (areas * (1 - 2 * flipped))[:, None, None]
        if "double" in mapping:
            table = np.einsum("pia,pfab,pjb->pfij", piola, table, piola)
        else:
            table = np.einsum("pia,pfa->pfi", piola, table)
    return table.reshape(len(cells), fiat.space_dimension(), -1)
