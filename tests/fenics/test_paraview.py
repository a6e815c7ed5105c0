"""ParaView files against those of dolfin's own writer, and as VTK and meshio read them."""

import json
import subprocess
import sys
import xml.etree.ElementTree as ET

import dolfin as dl
import h5py
import meshio
import numpy as np
import pytest
from reference import WORLD

import hippylib_mud as mud
from hippylib_mud.fenics.fields import paraview

MESHES = {
    "intervals": lambda: dl.UnitIntervalMesh(7),
    "triangles": lambda: dl.UnitSquareMesh(4, 3),
    "tetrahedra": lambda: dl.UnitCubeMesh(2, 2, 3),
    "quadrilaterals": lambda: dl.UnitSquareMesh.create(4, 3, dl.CellType.Type.quadrilateral),
    "hexahedra": lambda: dl.UnitCubeMesh.create(2, 2, 3, dl.CellType.Type.hexahedron),
    "surface": lambda: dl.BoundaryMesh(dl.UnitCubeMesh(2, 2, 2), "exterior"),
}
CASES = [(mesh, dl.FunctionSpace, "P", 1) for mesh in MESHES] + [
    ("quadrilaterals", dl.FunctionSpace, "DG", 0),
    ("triangles", dl.FunctionSpace, "DG", 0),
    ("triangles", dl.VectorFunctionSpace, "DG", 0),
    ("triangles", dl.VectorFunctionSpace, "P", 2),
    ("triangles", dl.TensorFunctionSpace, "P", 1),
    ("tetrahedra", dl.VectorFunctionSpace, "P", 1),
]


def picture(path):
    """What a viewer is told, whatever the numbering: the kinds, and each cell's corners and values."""
    grid = ET.parse(path).find(".//Grid[@GridType='Uniform']")
    parts = [grid.find(name) for name in ("Topology", "Geometry", "Attribute")]
    with h5py.File(path.with_suffix(".h5"), locking=False) as file:
        cells, points, values = (file[part[0].text.partition(":")[2]][()] for part in parts)
    for part, array in zip(parts, (cells, points, values), strict=True):
        assert part[0].get("Dimensions") == "{} {}".format(*array.shape)
    values = values if parts[2].get("Center") == "Cell" else values[cells]
    rows = np.hstack([points[cells].reshape(len(cells), -1), values.reshape(len(cells), -1)])
    kinds = [{key: value.lower() for key, value in part.items()} for part in parts]
    return kinds, len(points), sorted(rows.round(12).tolist())


def compare(V, folder):
    function = dl.Function(V, name="field")
    function.vector().set_local(np.sin(np.arange(*function.vector().local_range())))
    function.vector().apply("insert")
    mud.write_paraview(folder / "ours.xdmf", V, function)
    with dl.XDMFFile(WORLD, str(folder / "theirs.xdmf")) as file:
        file.write(function, 0.0)
    WORLD.barrier()
    assert picture(folder / "ours.xdmf") == picture(folder / "theirs.xdmf")


@pytest.mark.parallel
@pytest.mark.parametrize(("mesh", "space", "family", "degree"), CASES)
def test_a_viewer_sees_what_dolfin_would_show(mesh, space, family, degree, shared_path, monkeypatch):
    monkeypatch.setattr(paraview, "SLAB", 5)
    compare(space(MESHES[mesh](), family, degree), shared_path)


@pytest.mark.parallel
@pytest.mark.parametrize(("family", "degree"), [("P", 1), ("DG", 0)])
def test_ghost_cells_are_written_once(family, degree, shared_path):
    dl.parameters["ghost_mode"] = "shared_facet"
    try:
        mesh = dl.UnitSquareMesh(4, 3)
    finally:
        dl.parameters["ghost_mode"] = "none"
    compare(dl.FunctionSpace(mesh, family, degree), shared_path)


# In its own process: VTK's wheel cannot parse XML once dolfin's libraries are loaded.
VTK_SCRIPT = """
import json, sys
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOXdmf2 import vtkXdmfReader
reader = vtkXdmfReader()
reader.SetFileName(sys.argv[1])
reader.Update()
grid = reader.GetOutputDataObject(0)
cells = vtk_to_numpy(grid.GetCells().GetConnectivityArray()).reshape(grid.GetNumberOfCells(), -1)
values = grid.GetPointData().GetArray("field") or grid.GetCellData().GetArray("field")
values = vtk_to_numpy(values).reshape(values.GetNumberOfTuples(), -1)
print(json.dumps([array.tolist() for array in (vtk_to_numpy(grid.GetPoints().GetData()), cells, values)]))
"""


def read_with_vtk(path):
    process = subprocess.run([sys.executable, "-c", VTK_SCRIPT, path], capture_output=True, text=True, timeout=100)
    assert (process.returncode, process.stderr) == (0, "")
    return map(np.array, json.loads(process.stdout))


def read_with_meshio(path):
    with meshio.xdmf.TimeSeriesReader(path) as reader:
        points, (cells,) = reader.read_points_cells()
        _, point_data, cell_data = reader.read_data(0)
    return points, cells.data, point_data["field"] if point_data else cell_data["field"][0]


@pytest.mark.parametrize("read", [read_with_vtk, read_with_meshio])
@pytest.mark.parametrize(
    ("mesh", "degree", "shape"),
    [(mesh, 1, ()) for mesh in MESHES]
    + [("triangles", 1, shape) for shape in [(3,), (4,), (6,), (2, 3), (3, 3)]]
    + [("triangles", 0, (4,)), ("intervals", 0, (5,))],
    ids=str,
)
def test_readers_get_each_component_at_each_position(read, mesh, degree, shape, tmp_path):
    """Component k of the field is k + x."""
    mesh, offsets = MESHES[mesh](), np.arange(np.prod(shape, dtype=int))
    V = dl.FunctionSpace(mesh, "P" if degree else "DG", degree)
    if shape:
        V = dl.TensorFunctionSpace(mesh, V.ufl_element().family(), degree, shape=shape)
    values = V.tabulate_dof_coordinates()[:, 0]
    for offset in range(V.num_sub_spaces()):
        values[V.sub(offset).dofmap().dofs()] += offset
    mud.write_paraview(tmp_path / "field.xdmf", V, {"field": values})

    points, cells, actual = read(tmp_path / "field.xdmf")
    assert cells.shape == mesh.cells().shape
    x = points[:, 0] if degree else points[cells, 0].mean(axis=1)
    np.testing.assert_allclose(actual, x[:, None] + offsets, atol=1e-12, strict=True)
