"""Where sensors read: at a point, over a patch around it, or over a marked part of the mesh."""

from dataclasses import dataclass

import dolfin as dl
import numpy as np
import scipy.sparse

from ...core.inputs import Floats
from ...core.parallel import total
from .cells import Shape
from .location import cell_vertices, distance_to, locate, shape_of
from .quadrature import ball_rule, cell_rule

# Of a patch. A corner of a box holds an eighth; much less leaves too few of the rule's places for an average.
LEAST_SHARE = 0.05


@dataclass(frozen=True)
class Footprints:
    """The places in this rank's cells that sensors average over."""

    count: int
    """The number of sensors, on all ranks."""
    sensors: np.ndarray
    """The one that each place belongs to."""
    cells: np.ndarray
    reference: Floats
    weights: Floats

    def averaging(self, mesh: dl.Mesh, width: int) -> scipy.sparse.csr_array:
        """The matrix from `width` rows for each place to this rank's share of as many for each sensor. Collective."""
        sizes = self.sizes(mesh)
        entries = self.weights / sizes[self.sensors], (self.sensors, np.arange(len(self.sensors)))
        means = scipy.sparse.csr_array(entries, shape=(self.count, len(self.sensors)))
        return scipy.sparse.csr_array(scipy.sparse.kron(means, scipy.sparse.identity(width), format="csr"))

    def sizes(self, mesh: dl.Mesh) -> Floats:
        """The sum of each sensor's weights. Collective."""
        return total(mesh.mpi_comm(), np.bincount(self.sensors, self.weights, self.count))


def around(mesh: dl.Mesh, points: Floats, radii: Floats | None) -> Footprints:
    """The points themselves, or the parts of the balls around them that lie in the mesh. Collective."""
    places = locate(mesh, points)
    if len(places.outside):
        first = places.outside[0]
        place = ", ".join(f"{x:.10g}" for x in points[first])
        raise ValueError(
            f"{len(places.outside)} of {len(points)} sensors lie outside the mesh, first points[{first}] = ({place}), "
            f"{distance_to(mesh, points[first]):.2g} from the boundary. Move or remove them."
        )
    if radii is None:
        return Footprints(len(points), places.points, places.cells, places.reference, np.ones(len(places.points)))
    offsets, weights = ball_rule(points.shape[1])
    places = locate(mesh, (points[:, None] + radii[:, None, None] * offsets).reshape(-1, points.shape[1]))
    sensors, nodes = np.divmod(places.points, len(weights))
    patches = Footprints(len(points), sensors, places.cells, places.reference, weights[nodes])
    shares = patches.sizes(mesh)
    if shares.min() < LEAST_SHARE:
        raise ValueError(
            f"Only {shares.min():.1%} of the patch around points[{shares.argmin()}] lies in the mesh, which is too "
            "little to average over. Give a smaller radius, or mark the region and use mud.observe_averages."
        )
    return patches


def marked(mesh: dl.Mesh, markers: dl.MeshFunction, marks: np.ndarray, degree: int) -> Footprints:
    """The cells or the facets with each of the distinct marks. It is exact for functions of this degree."""
    shape, vertices, values = shape_of(mesh), cell_vertices(mesh), markers.array()
    entities = np.flatnonzero(np.isin(values, marks))
    if markers.dim() == shape.dimension:
        cells = entities = entities[entities < len(vertices)]
        corners, shares = np.tile(np.arange(vertices.shape[1]), (len(cells), 1)), np.ones(len(cells))
        piece = shape
    else:
        entities, cells, corners, shares = _sides(mesh, shape, vertices, entities)
        piece = shape.lower
    nodes, weights = cell_rule(piece, degree)
    positions = mesh.coordinates()[np.take_along_axis(vertices[cells], corners, axis=1)]
    jacobians = piece.jacobians(positions.repeat(len(nodes), axis=0), np.tile(nodes, (len(cells), 1)))
    sizes = np.sqrt(np.linalg.det(jacobians.transpose(0, 2, 1) @ jacobians))
    order = np.argsort(marks)
    sensors = order[np.searchsorted(marks, values[entities], sorter=order)]
    reference = (piece.weights(nodes) @ shape.vertices[corners]).reshape(-1, shape.dimension)
    weights = sizes * np.outer(shares, weights).ravel()
    return Footprints(len(marks), sensors.repeat(len(nodes)), cells.repeat(len(nodes)), reference, weights)


def _sides(mesh: dl.Mesh, shape: Shape, vertices: np.ndarray, facets: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each side of a facet in this rank's cells: the facet, the cell, its corners there, and the side's share.

    An inner facet counts half from each side, so it makes no difference if the two are on different ranks.
    """
    mesh.init(shape.dimension - 1, shape.dimension)
    local = np.array(shape.facets())
    ends, sides = np.empty((len(facets), local.shape[1]), int), []
    for row, facet in enumerate(dl.Facet(mesh, number) for number in facets.tolist()):
        ends[row] = facet.entities(0) if shape.dimension > 1 else facet.index()
        sides += [(row, cell, 1 if facet.exterior() else 2) for cell in facet.entities(shape.dimension).tolist()]
    table = np.array(sides, dtype=int).reshape(-1, 3)
    rows, cells, counts = table[table[:, 1] < len(vertices)].T
    matches = (np.sort(vertices[cells][:, local]) == np.sort(ends[rows])[:, None]).all(axis=2)
    return facets[rows], cells, local[matches.argmax(axis=1)], 1 / counts
