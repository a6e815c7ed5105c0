"""A stock prior's covariance at other correlation lengths, for each of its fields.

Its operator is γK + δM + a boundary term. K takes constants to zero, so the other two show in the row sums, and no
form is needed. A length shorter by r has r²δ, and r times the boundary term.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import dolfin as dl
import numpy as np
from petsc4py import PETSc

from ..core.fields import LENGTH_RATIO, Field, Shape, uniform_shape
from ..core.inputs import Floats
from ..core.parallel import largest, rank_generator, total
from .dofs import components
from .factorization import Factorization
from .matrices import Matrix, multiply
from .vectors import DolfinLayout

SHORTER_BY = (1, LENGTH_RATIO**2, LENGTH_RATIO, 1 / LENGTH_RATIO)  # a uniform change stands for all longer ones
MASSLESS = 1e-6  # of the largest: a sum of masses that is zero but for round-off
ROUND_OFF = 1e-9  # of a row sum, relative to the diagonal


@dataclass(frozen=True)
class StockCovariance:
    """A⁻¹MA⁻¹ if `squared`, and else A⁻¹. A draw is A⁻¹ · root · white noise."""

    space: dl.FunctionSpace
    layout: DolfinLayout
    squared: bool
    factors: Factorization
    A: Matrix
    M: Matrix
    root: Matrix


def stock_fields(prior: StockCovariance) -> list[Field] | None:
    """None if the operator couples the fields, or has no δ to change."""
    layout, parts = prior.layout, components(prior.space)
    masks = np.zeros((layout.rows, len(parts)), dtype=bool)
    for mask, part in zip(masks.T, parts, strict=True):
        mask[np.array(part.dofmap().dofs(), dtype=int) - layout.start] = True
    diagonal = np.abs(prior.A.getDiagonal().array_r)[:, None]
    spill = multiply(prior.A, masks * layout.random(1, rank_generator(layout.comm, 0))) * ~masks
    ones = np.ones((layout.rows, 1))
    sums, masses = multiply(prior.A, ones)[:, 0], multiply(prior.M, ones)[:, 0]
    deltas = np.array([_least_ratio(layout, sums[mask], masses[mask]) for mask in masks.T])
    has_delta = deltas * total(layout.comm, masses @ masks) > ROUND_OFF**2 * total(layout.comm, diagonal[:, 0] @ masks)
    if largest(layout.comm, spill / diagonal) > ROUND_OFF or not has_delta.all():
        return None
    delta = masks @ deltas
    boundary = sums - delta * masses
    factors = cache(partial(_shortened, prior, delta, boundary))
    mesh, fields = prior.space.mesh(), []
    cell_size = (min(layout.comm.allgather(mesh.hmin())) + largest(layout.comm, mesh.hmax())) / 2
    for number, (mask, part) in enumerate(zip(masks.T, parts, strict=True)):
        scalar = part.ufl_element().family() == "Real"
        length = np.inf if scalar else _length(prior, mask, deltas[number], boundary)
        shapes = [_shape(prior, mask, length / r, r, factors) for r in (SHORTER_BY if 0 < length < np.inf else [1])]
        name = "the parameter" if len(parts) == 1 else f"component {number}"
        shapes += [] if scalar else [uniform_shape(layout.comm, mask)]
        fields.append(Field(name, mask, shapes, cell_size=cell_size))
    return fields


def _least_ratio(layout: DolfinLayout, sums: Floats, masses: Floats) -> float:
    """δ, from a row away from the boundary. A quadratic element's vertices have no mass to divide by."""
    heavy = masses > MASSLESS * largest(layout.comm, masses)
    return min(layout.comm.allgather((sums[heavy] / masses[heavy]).min(initial=np.inf)))


def _length(prior: StockCovariance, mask: np.ndarray, delta: float, boundary: Floats) -> float:
    """√(8νγ/δ), as in hIPPYlib. The coordinates have unit gradients, so their energy gives γ."""
    layout, mesh = prior.layout, prior.space.mesh()
    positions = prior.space.tabulate_dof_coordinates().reshape(-1, mesh.geometry().dim())[: layout.rows]
    x = (positions - layout.comm.bcast(mesh.coordinates()[0])) * mask[:, None]
    energy = np.trace(layout.inner(x, multiply(prior.A, x) - delta * multiply(prior.M, x) - boundary[:, None] * x))
    ones, dimension = mask[:, None].astype(float), mesh.topology().dim()
    gamma = energy / dimension / layout.inner(ones, multiply(prior.M, ones)).item()
    smoothness = 2 - dimension / 2 if prior.squared else 0.5
    return float(np.sqrt(8 * smoothness * max(gamma, 0) / delta))


def _shortened(prior: StockCovariance, delta: Floats, boundary: Floats, r: float) -> Factorization:
    if r == 1:
        return prior.factors
    matrix, values = prior.M.copy(), prior.M.createVecLeft()
    values.array[:] = (r**2 - 1) * delta
    matrix.diagonalScale(values)
    values.array[:] = (r - 1) * boundary
    matrix.setDiagonal(values, PETSc.InsertMode.ADD_VALUES)
    matrix.axpy(1.0, prior.A)
    return Factorization(matrix, prior.space.mesh().topology().dim())


def _shape(
    prior: StockCovariance, mask: np.ndarray, length: float, r: float, factors: Callable[[float], Factorization]
) -> Shape:
    inside, root = mask[:, None], prior.root
    stretch = np.ones((root.getLocalSize()[1], 1))
    if not prior.squared:  # the root's columns for δM are those that see a constant
        seen = np.abs(multiply(root, np.ones((prior.layout.rows, 1)), transpose=True))
        stretch[seen > MASSLESS * largest(prior.layout.comm, seen)] = r

    def covariance(dual: Floats) -> Floats:
        half = factors(r).solve(dual * inside)
        return factors(r).solve(multiply(prior.M, half)) if prior.squared else half

    def sample(count: int, generator: np.random.Generator) -> Floats:
        return factors(r).solve(inside * multiply(root, stretch * generator.standard_normal((count, len(stretch))).T))

    return Shape(length, covariance, sample)
