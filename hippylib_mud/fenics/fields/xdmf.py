"""The XML half of an XDMF file, which points at datasets in an HDF5 file. Needs no FEniCS or MPI."""

import xml.etree.ElementTree as ET
from collections.abc import Sequence
from pathlib import Path

from ...output.hdf5 import Shapes, import_h5py, reading

GEOMETRY = "/Mesh/0/mesh/geometry"
TOPOLOGY = "/Mesh/0/mesh/topology"
_KINDS = {1: "Scalar", 3: "Vector", 9: "Tensor"}  # by the number of components

type Step = Sequence[tuple[str, str]]
"""The name and the dataset of each field at one time."""


def index(heavy: str, shapes: Shapes, cell: str, center: str, steps: Sequence[Step]) -> bytes:
    """The XML for fields on one mesh at the times 0, 1, …, whose datasets lie in the file named `heavy`."""

    def point_at(parent: ET.Element, dataset: str, is_matrix: bool = False) -> None:
        (rows, columns), dtype = shapes[dataset]
        # VTK takes the last two dimensions of a Matrix attribute for the shape of one value.
        dimensions = f"{rows} 1 {columns}" if is_matrix else f"{rows} {columns}"
        number = "Int" if dtype == "i8" else "Float"
        item = ET.SubElement(parent, "DataItem", Dimensions=dimensions, NumberType=number, Precision="8", Format="HDF")
        item.text = f"{heavy}:{dataset}"

    cells, corners = map(str, shapes[TOPOLOGY][0])
    axes = "XYZ"[: shapes[GEOMETRY][0][1]]
    root = ET.Element("Xdmf", Version="3.0")
    domain = ET.SubElement(root, "Domain")
    series = ET.SubElement(domain, "Grid", Name="TimeSeries", GridType="Collection", CollectionType="Temporal")
    for time, fields in enumerate(steps):
        grid = ET.SubElement(series, "Grid", Name="mesh", GridType="Uniform")
        topology = ET.SubElement(grid, "Topology", NumberOfElements=cells, TopologyType=cell, NodesPerElement=corners)
        point_at(topology, TOPOLOGY)
        point_at(ET.SubElement(grid, "Geometry", GeometryType=axes), GEOMETRY)
        ET.SubElement(grid, "Time", Value=str(time))
        for name, dataset in fields:
            kind = _KINDS.get(shapes[dataset][0][1], "Matrix")
            attribute = ET.SubElement(grid, "Attribute", Name=name, AttributeType=kind, Center=center)
            point_at(attribute, dataset, is_matrix=kind == "Matrix")
    ET.indent(root)
    return ET.tostring(root, encoding="utf-8", xml_declaration=True)


def is_heavy_data_of(heavy: Path, path: Path) -> bool:
    """Whether `heavy` holds datasets, and none but those that the XDMF file at `path` points at."""
    try:
        pointed_at = {(item.text or "").strip() for item in ET.parse(path).iter("DataItem")}
        with reading(heavy, "heavy data") as file:
            names: list[str] = []
            file.visit(names.append)
            held = {f"{heavy.name}:/{name}" for name in names if isinstance(file[name], import_h5py().Dataset)}
    except FileNotFoundError, ET.ParseError, ValueError:
        return False
    return bool(held) and held <= pointed_at
