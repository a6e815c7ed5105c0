"""The directions that the readings inform. A parameter's components along them are its *coefficients*."""

from dataclasses import dataclass

import numpy as np

from ..algorithms.subspace import Finder, Goal
from ..algorithms.whitened import Point, WhitenedModel
from ..core.blocks import combine
from ..core.inputs import TINY, Floats
from ..core.protocols import Coordinates
from .components import CovarianceComponents, build_unit_block, compute_dense_covariance
from .statistics import ROUND_OFF

UNRESOLVED_VARIANCE = 0.3  # the σ², against the noise of the mean readings, that the subspace may leave out
MIN_SINGULAR_VALUE = 0.01  # no table of this length can tell a smaller σ from zero


@dataclass(frozen=True)
class InformedSubspace:
    """The directions are orthonormal in the initial precision, so the coefficients' initial covariance is I."""

    space: Coordinates
    directions: Floats
    dual: Floats
    """The functionals that give the coefficients."""
    primal: Floats
    terms: list[Floats]
    """Each covariance term of the coefficients, at the initial pointwise variance. Scalars have only I."""
    grams: Floats
    """For each field, the quadratic form that gives its mean square over its initial variance."""

    @classmethod
    def build(
        cls, components: CovarianceComponents, directions: Floats, dual: Floats, term_variances: Floats
    ) -> InformedSubspace:
        """Collective."""
        space = components.initial
        primal = space.to_primal(directions)
        grams = components.compute_gram_matrices(primal)
        if components.is_scalar:
            terms, variances = [np.eye(dual.shape[1])], np.trace(grams, axis1=1, axis2=2)
        else:
            units = compute_term_units(components, term_variances)
            terms = [unit * term for unit, term in zip(units, components.project_terms(dual), strict=True)]
            variances = term_variances[np.unique(components.term_fields, return_index=True)[1]]
        return cls(space, directions, dual, primal, terms, grams / (variances + TINY)[:, None, None])

    def compute_coefficients(self, parameters: Floats) -> Floats:
        """Return a column for each parameter. Collective."""
        return self.space.layout.inner(self.dual, parameters - self.space.mean)

    def compute_amplitudes(self, coefficients: Floats) -> Floats:
        """Return each field's root mean square in initial standard deviations, on a new first axis."""
        return np.sqrt(np.sum(coefficients @ self.grams * coefficients, axis=-1).clip(0))

    def measure_amplitude(self, units: Floats | float, coefficients: Floats) -> float:
        """Return the largest amplitude of any field, in these units."""
        return float(np.max(self.compute_amplitudes(coefficients) / units))


def compute_term_units(components: CovarianceComponents, term_variances: Floats) -> Floats:
    """Return the weight at which each term has its field's initial pointwise variance."""
    return term_variances[np.searchsorted(components.term_fields, components.term_fields)] / term_variances


def find_scalar_directions(space: Coordinates) -> tuple[Floats, Floats]:
    """Return directions that span every scalar that is not fixed, and their functionals. Collective."""
    covariance = compute_dense_covariance(space)
    deviations = np.sqrt(covariance.diagonal())
    scaling = (deviations > 0) / (deviations + TINY)
    values, vectors = np.linalg.eigh(covariance * scaling * scaling[:, None])
    is_real = values > ROUND_OFF * values[-1]
    units = build_unit_block(space, np.arange(len(covariance)))
    dual = combine(units, scaling[:, None] * vectors[:, is_real] / np.sqrt(values[is_real]))
    return space.from_dual(dual), dual


def find_field_directions(model: WhitenedModel, point: Point, find: Finder, seed: int) -> tuple[Floats, Floats]:
    """Return the Jacobian's leading right singular vectors, and their functionals. Collective.

    `model` has its data in standard errors of the mean readings.
    """
    space, subspace = model.space, find(model, point, Goal(0, 1.0, seed, tail=UNRESOLVED_VARIANCE))
    is_seen = subspace.sigma > min(MIN_SINGULAR_VALUE, subspace.sigma.max(initial=0) / 2)
    if not is_seen.any():
        raise ValueError("The model cannot fit the table: its data do not depend on the parameter.")
    directions = subspace.directions[:, is_seen]
    if space.invertible or subspace.data_directions is None:
        return directions, space.to_dual(directions)
    # An adjoint solve for each is far cheaper than inverting the covariance.
    return directions, model.forward.pull(point.state, subspace.data_directions[:, is_seen] / subspace.sigma[is_seen])
