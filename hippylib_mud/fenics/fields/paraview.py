"""XDMF files for ParaView.

dolfin's XDMFFile writes in place, and returns normally from a full disk. So rank 0 writes these, slab by slab.
"""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import dolfin as dl
import hippylib as hp
import numpy as np

from ...core.groups import Groups
from ...core.inputs import Floats
from ...core.parallel import Comm, together
from ...output.figures import FilePath
from ...output.files import replacing
from ...output.funnel import Named, through_root
from ...output.hdf5 import Slabs, write_hdf5
from ...sampling.ensemble import Ensemble
from ..vectors import Vector, as_vectors
from . import xdmf
from .vertices import cell_values, is_cellwise, own_cells, vertex_positions, vertex_values

SLAB = 65_536  # rows: a few MB at most
# XDMF's name for each cell, and its corners in XDMF's order, which goes round a face where dolfin's zigzags.
_CELLS = {
    "interval": ("Polyline", [0, 1]),
    "triangle": ("Triangle", [0, 1, 2]),
    "tetrahedron": ("Tetrahedron", [0, 1, 2, 3]),
    "quadrilateral": ("Quadrilateral", [0, 1, 3, 2]),
    "hexahedron": ("Hexahedron", [0, 1, 3, 2, 4, 5, 7, 6]),
}


def write_paraview(
    path: FilePath, V: dl.FunctionSpace, fields: Mapping[str, Vector] | Iterable[Vector], comm: Comm = None
) -> None:
    """Write one field, named fields, or an ensemble with one sample at each time step. Collective.

    It writes `path`, which ends in .xdmf, and the values in a .h5 file beside it. A failure leaves earlier files whole.
    Of the copies of V on `comm`, only the first writes. An ensemble knows the `comm` that it was drawn on.
    """
    groups = (
        fields.layout.groups if comm is None and isinstance(fields, Ensemble) else Groups(V.mesh().mpi_comm(), comm)
    )
    with together(groups.everyone):
        if groups.index == 0:
            _write(Path(path), V, fields)


def _write(path: Path, V: dl.FunctionSpace, fields: Mapping[str, Vector] | Iterable[Vector]) -> None:
    mesh = V.mesh()
    comm = mesh.mpi_comm()
    with together(comm):
        if path.suffix != ".xdmf" or ":" in path.name:  # a colon ends the file's name inside XDMF
            raise ValueError(f"A ParaView file's name must end in .xdmf and have no colon, unlike {path.name!r}.")
        heavy = path.with_suffix(".h5")
        if comm.rank == 0 and heavy.exists() and not xdmf.is_heavy_data_of(heavy, path):
            raise FileExistsError(
                f"{path.name} would keep its values in {heavy}, which holds something else, such as a stored result. "
                "Choose another name, or delete that file."
            )
    if isinstance(fields, dl.Function | dl.cpp.la.GenericVector):
        fields = {"field": fields}
    vectors = as_vectors(V, fields.values() if isinstance(fields, Mapping) else fields)
    datasets = [f"/VisualisationVector/{number}" for number in range(len(vectors))]
    if isinstance(fields, Mapping):
        steps = [list(zip(map(str, fields), datasets, strict=True))]
    else:
        steps = [[("sample", dataset)] for dataset in datasets] or [[]]  # with no samples, the mesh alone

    element, (cell, corners) = V.ufl_element(), _CELLS[mesh.ufl_cell().cellname()]
    on_cells = is_cellwise(V)
    positions = vertex_positions(mesh)
    if positions.shape[1] == 1:  # XDMF has no geometry of one dimension
        positions = np.pad(positions, [(0, 0), (0, 1)])
    cells = own_cells(mesh)[:, corners]
    vertex_count, cell_count = comm.allreduce(len(positions)), comm.allreduce(len(cells))
    width = _in_three_dimensions(np.zeros((1, element.value_size())), element.value_shape()).shape[1]
    shapes = {
        xdmf.GEOMETRY: ((vertex_count, positions.shape[1]), "f8"),
        xdmf.TOPOLOGY: ((cell_count, len(corners)), "i8"),
    } | dict.fromkeys(datasets, ((cell_count if on_cells else vertex_count, width), "f8"))

    def arrays() -> Iterator[Named]:
        yield xdmf.GEOMETRY, positions
        yield xdmf.TOPOLOGY, cells
        for dataset, vector in zip(datasets, vectors, strict=True):
            values = (cell_values if on_cells else vertex_values)(hp.vector2Function(vector, V))
            yield dataset, _in_three_dimensions(values, element.value_shape())

    def write(slabs: Slabs) -> None:
        with replacing(heavy, path) as (heavy_stream, index_stream):
            write_hdf5(heavy_stream, shapes, slabs)
            index_stream.write(xdmf.index(heavy.name, shapes, cell, "Cell" if on_cells else "Node", steps))

    through_root(comm, arrays(), SLAB, write)


def _in_three_dimensions(values: Floats, shape: tuple[int, ...]) -> Floats:
    """Rows of plane vectors or tensors, padded with zeros: ParaView knows only those of space."""
    if shape not in ((2,), (2, 2)):
        return values
    padded = np.pad(values.reshape(len(values), *shape), [(0, 0)] + [(0, 1)] * len(shape))
    return padded.reshape(len(values), 3 ** len(shape))
