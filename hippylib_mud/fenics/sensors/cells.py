"""The geometry of straight-edged cells, many at a time.

`corners` has the shape (cells, vertices, coordinates), with the vertices in dolfin's order.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from ...core.inputs import Floats

# In reference coordinates. Far above round-off, so that no point falls between two neighbouring cells.
SLACK = 1e-11
# From the centre of a convex quadrilateral or hexahedron, Newton's method needs about six.
MOST_NEWTON_STEPS = 20


@dataclass(frozen=True)
class Shape:
    """A reference cell: the unit simplex, or the unit square or cube."""

    dimension: int
    simplex: bool

    @property
    def vertices(self) -> Floats:
        if self.simplex:
            return np.eye(self.dimension + 1)[:, 1:]
        return np.array(list(itertools.product((0.0, 1.0), repeat=self.dimension)))

    @property
    def lower(self) -> Shape:
        """The shape of a facet."""
        return Shape(self.dimension - 1, self.simplex or self.dimension <= 2)

    def facets(self) -> list[np.ndarray]:
        """The vertices of each facet, in the order of the next lower shape's."""
        if self.simplex:
            return [np.delete(np.arange(self.dimension + 1), vertex) for vertex in range(self.dimension + 1)]
        return [np.flatnonzero(axis == side) for axis in self.vertices.T for side in (0, 1)]

    def weights(self, reference: Floats) -> Floats:
        """Each vertex's share in each point. None is negative inside the cell."""
        if self.simplex:
            return np.column_stack([1 - reference.sum(axis=1), reference])
        return self._factors(reference).prod(axis=2)

    def jacobians(self, corners: Floats, reference: Floats) -> Floats:
        """The derivative of the position by the reference coordinates, at one point of each cell."""
        edges = (corners - corners[:, :1]).transpose(0, 2, 1)
        if self.simplex:
            return edges[:, :, 1:]
        factors = self._factors(reference)
        others = np.stack([np.delete(factors, axis, 2).prod(axis=2) for axis in range(self.dimension)], axis=2)
        return edges @ (others * (2 * self.vertices - 1))

    def _factors(self, reference: Floats) -> Floats:
        return np.where(self.vertices == 1, reference[:, None], 1 - reference[:, None])

    def project(self, corners: Floats, points: Floats) -> tuple[Floats, Floats]:
        """The reference coordinates of each point's foot on its cell, and the distance to it.

        The distance is infinite where the foot lies beyond the cell's boundary.
        """
        # Differences of nearby numbers are exact, so a mesh far from the origin loses no digits.
        corners, points = corners - corners[:, :1], points - corners[:, 0]
        reference = np.tile(self.vertices.mean(axis=0), (len(points), 1))

        def gaps(which: np.ndarray | slice) -> Floats:
            return points[which] - np.einsum("cv,cvx->cx", self.weights(reference[which]), corners[which])

        moving = np.arange(len(points))
        for _ in range(MOST_NEWTON_STEPS if self.dimension else 0):
            before = reference[moving]
            step = _least_squares(self.jacobians(corners[moving], before), gaps(moving))
            # Far outside a distorted cell its map folds over, so stay near it.
            reference[moving] = (before + step).clip(-0.25, 1.25)
            if self.simplex and self.dimension == points.shape[1]:
                break  # the map is affine and the step exact
            moving = moving[np.abs(reference[moving] - before).max(axis=1) > SLACK]
            if len(moving) == 0:
                break
        inside = self.weights(reference).min(axis=1) >= -SLACK
        return reference, np.where(inside, np.linalg.norm(gaps(slice(None)), axis=1), np.inf)

    def nearest(self, corners: Floats, points: Floats) -> tuple[Floats, Floats]:
        """The reference coordinates of the place in its cell that is nearest each point, and the distance to it."""
        reference, distance = self.project(corners, points)
        beyond = np.flatnonzero(np.isinf(distance))
        if len(beyond):
            lower = self.lower
            for facet in self.facets():
                on_facet, to_facet = lower.nearest(corners[beyond][:, facet], points[beyond])
                better = to_facet < distance[beyond]
                distance[beyond[better]] = to_facet[better]
                reference[beyond[better]] = lower.weights(on_facet[better]) @ self.vertices[facet]
        return reference, distance


def _least_squares(matrices: Floats, sides: Floats) -> Floats:
    """The best x in each A x = b, for square or tall A."""
    columns = sides[:, :, None]
    if matrices.shape[1] > matrices.shape[2]:
        transposed = matrices.transpose(0, 2, 1)
        matrices, columns = transposed @ matrices, transposed @ columns
    try:
        return np.linalg.solve(matrices, columns)[:, :, 0]
    except np.linalg.LinAlgError:  # a collapsed cell
        return (np.linalg.pinv(matrices) @ columns)[:, :, 0]
