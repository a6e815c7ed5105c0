"""The covariances by which specimens may differ, as operators on the whole parameter."""

import numpy as np

from ..core.blocks import by_chunks, chunks
from ..core.fields import Field
from ..core.inputs import Floats
from ..core.parallel import rank_generator, total
from ..core.protocols import Coordinates
from ..core.stacked import StackedCoordinates

MAX_SCALARS, MAX_INDEPENDENT_SCALARS = 12, 30  # unknowns that get an unstructured covariance
UNCORRELATED = 1e-12
VARIANCE_DRAWS = 96  # a term's variance only sets the unit of its weight, so an error of 10% does no harm


def build_unit_block(space: Coordinates, indices: np.ndarray) -> Floats:
    """Return this rank's rows of some columns of the identity."""
    rows = space.layout.start + np.arange(space.layout.rows)
    return np.asfortranarray(rows[:, None] == indices, dtype=float)


def compute_dense_covariance(space: Coordinates) -> Floats:
    """Return the initial covariance of a parameter with few unknowns. Collective."""
    coordinates = space.from_dual(build_unit_block(space, np.arange(space.layout.size)))
    return space.inner(coordinates, coordinates)


def has_scalar_parameter(space: Coordinates) -> bool:
    """Return whether the parameter is a few numbers, and not a field. Collective."""
    if not MAX_SCALARS < space.layout.size <= MAX_INDEPENDENT_SCALARS:
        return space.layout.size <= MAX_SCALARS
    covariance = compute_dense_covariance(space)
    variances = covariance.diagonal()
    return bool(np.all((covariance - np.diag(variances)) ** 2 <= UNCORRELATED * np.outer(variances, variances)))


class CovarianceComponents:
    """The parameter's fields and their covariance terms. Scalars are a field each, with no terms. All is collective."""

    def __init__(self, initial: Coordinates, is_scalar: bool) -> None:
        self.initial, self.is_scalar = initial, is_scalar
        self.fields = self._list_scalars() if is_scalar else initial.fields()
        self.terms = [shape for field in self.fields for shape in field.shapes]
        self.term_fields = np.repeat(np.arange(len(self.fields)), [len(field.shapes) for field in self.fields])
        self._masks = np.column_stack([field.rows for field in self.fields]).astype(float)
        self._volumes = total(initial.comm, self._masks.T @ initial.mass(self._masks).sum(axis=1))

    def combine_terms(self, weights: Floats) -> Coordinates:
        """Return the coordinates in which the weighted sum of the terms is the identity. Scalars keep the initial."""
        return self.initial if self.is_scalar else MixtureCoordinates(self, weights)

    def compute_mean_squares(self, block: Floats) -> Floats:
        """Return each field's square, averaged over the domain and summed over the block's columns."""
        squares = np.sum(block * self.initial.mass(block), axis=1)
        return total(self.initial.comm, self._masks.T @ squares) / self._volumes

    def compute_gram_matrices(self, block: Floats) -> Floats:
        """Return for each field the matrix whose quadratic form is the mean square of a combination of the columns."""
        weighted, layout = self.initial.mass(block), self.initial.layout
        grams = np.array([layout.inner(block[field.rows], weighted[field.rows]) for field in self.fields])
        return grams / self._volumes[:, None, None]

    def estimate_term_variances(self) -> Floats:
        """Return each term's pointwise variance at unit weight, averaged over its field."""

        def estimate_variance(k: int) -> float:
            generator = rank_generator(self.initial.comm, k)
            blocks = (self.terms[k].sample(part.stop - part.start, generator) for part in chunks(VARIANCE_DRAWS))
            return sum(self.compute_mean_squares(block)[self.term_fields[k]] for block in blocks) / VARIANCE_DRAWS

        return np.array(self.initial.layout.groups.share(estimate_variance, len(self.terms)))

    def project_terms(self, dual: Floats) -> list[Floats]:
        """Return each term's covariance of these functionals."""
        layout = self.initial.layout

        def project_term(k: int) -> Floats:
            matrix = by_chunks(lambda part: layout.inner(dual, self.terms[k].covariance(part)), dual, dual.shape[1])
            return (matrix + matrix.T) / 2

        return layout.groups.share(project_term, len(self.terms))

    def find_scalars(self) -> tuple[list[int], Floats]:
        """Return the fields that are single numbers, and a functional that reads each."""
        indices = np.flatnonzero(total(self.initial.comm, self._masks.sum(axis=0)) == 1)
        return indices.tolist(), np.asfortranarray(self._masks[:, indices])

    def _list_scalars(self) -> list[Field]:
        indices = np.arange(self.initial.layout.size)
        names, masks = self.initial.names or indices.tolist(), build_unit_block(self.initial, indices).T > 0
        return [Field(f"parameter {name}", mask, []) for name, mask in zip(names, masks, strict=True)]


class MixtureCoordinates(StackedCoordinates):
    """Coordinates in which a weighted sum of covariance terms is the identity. They never apply its inverse."""

    can_sample = True

    def __init__(self, components: CovarianceComponents, weights: Floats) -> None:
        self._initial = components.initial
        self.layout, self.comm, self.mean = self._initial.layout, self._initial.comm, self._initial.mean
        self._terms = [
            term
            for index, field in enumerate(components.fields)
            for term in field.terms(weights[components.term_fields == index])
        ]

    def _covariance(self, dual: Floats) -> Floats:
        def apply_terms(part: Floats) -> Floats:
            products = (weight * term.covariance(part) for weight, term in self._terms if weight)
            return sum(products, np.zeros(part.shape, order="F"))

        return by_chunks(apply_terms, dual, self.layout.rows)

    def from_primal(self, primal: Floats) -> Floats:
        raise TypeError("A sum of covariances has no precision to apply.")

    def sample(self, count: int, generator: np.random.Generator) -> Floats:
        """Each term has its own random stream, so that the draws are continuous in the weights."""
        seeds = generator.integers(2**63, size=len(self._terms))
        draws = np.zeros((self.layout.rows, count), order="F")
        for (weight, term), seed in zip(self._terms, seeds, strict=True):
            if weight:
                draws += np.sqrt(weight) * term.sample(count, np.random.default_rng(seed))
        return draws

    def mass(self, primal: Floats) -> Floats:
        return self._initial.mass(primal)
