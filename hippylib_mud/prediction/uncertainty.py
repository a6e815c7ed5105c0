"""How much each thing that the table leaves open moves a quantity, measured by changing that thing alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.optimize

from ..core.blocks import combine
from ..core.inputs import TINY, Floats
from ..population.consistent import ModeScores
from ..population.densities import Densities
from ..population.fitted import FittedPopulation
from ..population.likelihood import equilibrate
from ..population.precision import eliminate_level
from ..population.statistics import compute_matrix_power
from ..sampling.shortest import move_all
from .shapes import LognormalShape

MEAN_FIELD_PAIRS = 32
SHIFT_FREEDOM = 18  # the degrees of freedom of a width that is read from the deciles of so many pairs
MAX_MEAN_ROUGHNESS = 2.0
MEAN_TOLERANCE = 0.03  # of a mode's spread: small beside the error of a mean of dozens
PROBE_COUNT = 24  # calls for one variance, of which only the share matters
TERM_PAIRS = 12  # of opposite draws of each covariance term
PROBE_STEP = 0.5  # of the field's spread: long enough for a rough quantity, and short enough to be nearly linear
WEIGHT_DRAWS = 128
BOUNDARY_RAYS, BOUNDARY_REACH, BISECTIONS = 32, 6.0, 16
BOUNDARY_AGREEMENT = 3, 0.01  # so many rays must end this near to a limit, in standard deviations


@dataclass(frozen=True)
class UncertaintyComponents:
    """The last axis of each array runs over the quantity's entries."""

    mean_noise: Floats
    """The variance of the error that noise causes in the mean."""
    error_variance: Floats
    """For scalars, that of the error with which one specimen's readings give its quantity."""
    open_variances: Floats
    """For fields, the variance that a specimen's readings leave open: a row for each covariance term at unit weight."""
    roughness_effects: Floats
    """Likewise the change in the mean for each root of a weight, which matters for a field's extremes."""
    shifts: Floats
    """The distribution of the shift by the mean field where no sensor sees: a `LognormalShape` for the mean field's
    fitted roughness, and one each for the lesser and the greater of that and the initial one."""
    stretch: Floats
    """The relative growth of the quantity's spread with that shift."""
    limits: Floats
    """The least and the greatest value in the model's domain."""
    term_weights: Floats
    """A row for the estimate, and then rows from its sampling distribution. The last axis runs over the terms."""
    specimen_count: float = np.inf
    noise_freedom: float = np.inf
    failed_fraction: float = 0.0
    """Of the mean fields, those at which the quantity is not finite."""

    @classmethod
    def for_known_density(cls, size: int) -> Self:
        zeros, limits = np.zeros(size), np.array([[-np.inf], [np.inf]]) + np.zeros(size)
        terms = np.zeros((0, size))
        return cls(zeros, zeros, terms, terms, np.zeros((3, 3, size)), zeros, limits, np.zeros((2, 0)))

    def select_entries(self, entries: slice | np.ndarray) -> Self:
        names = ("mean_noise", "error_variance", "open_variances", "roughness_effects", "shifts", "stretch", "limits")
        return replace(self, **{name: getattr(self, name)[..., entries] for name in names})


class UncertaintyProbe:
    """Each move of the parameter is tried on another sample. Every method is collective."""

    def __init__(
        self,
        population: FittedPopulation,
        evaluate: Callable[[Floats], Floats],
        block: Floats,
        values: Floats,
        seed: int,
    ) -> None:
        """`values` has the quantity at each column of `block`, and `evaluate` gives such rows."""
        self._population, self._densities, self._estimate = (
            population,
            population.densities,
            population.densities.estimate,
        )
        self._evaluate, self._block, self._values, self._seed = evaluate, block, values, seed
        self._own, self._shared = self._densities.create_generators(seed)
        finite = np.flatnonzero(np.isfinite(values).all(axis=1))
        self._bases = finite if finite.size else np.arange(len(values))

    def measure(self) -> UncertaintyComponents:
        estimate, count = self._estimate, len(self._estimate.specimen_indices)
        unknown = UncertaintyComponents.for_known_density(self._values.shape[1])
        if estimate.mean_unseen_covariance.any() or not estimate.is_scalar:
            unknown = self._measure_shifts(unknown)
        open_variances, roughness_effects = self._measure_terms()
        return replace(
            unknown,
            mean_noise=self._measure_variance(estimate.mean_noise_covariance),
            error_variance=count * self._measure_variance(estimate.error_covariance / count),
            open_variances=open_variances,
            roughness_effects=roughness_effects,
            limits=self._find_limits() if estimate.is_bounded else unknown.limits,
            term_weights=self._sample_term_weights(),
            specimen_count=count,
            noise_freedom=estimate.noise_freedom,
        )

    def _choose_bases(self, count: int) -> np.ndarray:
        return np.resize(self._shared.permutation(self._bases), count)

    def _compute_changes(self, moves: Floats, bases: np.ndarray) -> Floats:
        """Return the quantity's change under each move, or NaN where it is not finite."""
        with np.errstate(invalid="ignore"):
            changes = self._evaluate(self._block[:, bases] + moves) - self._values[bases]
        return np.where(np.isfinite(changes), changes, np.nan)

    def _measure_variance(self, covariance: Floats) -> Floats:
        """Return the variance that this covariance gives a linear quantity: exactly, if the coefficients are few."""
        if not covariance.any():
            return np.zeros(self._values.shape[1])
        root, count = compute_matrix_power(covariance, 0.5), min(len(covariance), PROBE_COUNT)
        if len(root) > count:
            root = root @ self._shared.standard_normal((len(root), count)) / np.sqrt(count)
        densities = self._densities
        moves = densities.initial.to_primal(combine(densities.directions, root))
        return count * _average_rows(self._compute_changes(moves, self._choose_bases(count)) ** 2)

    def _measure_terms(self) -> tuple[Floats, Floats]:
        """Return each term's open variance and roughness effect, from what its draws keep after their readings' fit."""
        estimate, densities = self._estimate, self._densities
        gain = eliminate_level(estimate.information, estimate.stationary_covariance)[0] @ estimate.information
        totals = np.bincount(estimate.term_fields, estimate.term_weights * estimate.term_variances)
        space, (variances, effects) = (
            densities.stationary_space,
            np.zeros((2, len(estimate.term_fields), self._values.shape[1])),
        )
        for k, step in enumerate(PROBE_STEP**2 * totals[estimate.term_fields] / estimate.term_variances):
            with space.layout.working():
                draws = densities.components.terms[k].sample(TERM_PAIRS, self._own)
                fitted = combine(densities.dual, gain @ space.layout.inner(densities.dual, draws))
                moves = np.sqrt(step) * (draws - space.to_primal(space.from_dual(fitted)))
            bases, weight = self._choose_bases(TERM_PAIRS), estimate.term_weights[k]
            ahead, behind = (self._compute_changes(sign * moves, bases) for sign in (1, -1))
            variances[k] = _average_rows(ahead**2 + behind**2) / 2 / step
            effects[k] = _average_rows(ahead + behind) / 2 / (np.sqrt(weight + step) - np.sqrt(weight))
        return variances, effects

    def _sample_term_weights(self) -> Floats:
        """Return the estimate, and draws from its normal sampling distribution projected onto weights ≥ 0."""
        weights = self._estimate.term_weights
        if not weights.size:
            return np.zeros((2, 0))
        scales, correlation = equilibrate(self._estimate.term_weight_covariance)
        whitening = compute_matrix_power(correlation, -0.5)
        targets = whitening @ (weights / scales) + self._shared.standard_normal((WEIGHT_DRAWS, len(scales)))
        return np.array(
            [weights, *(scales * scipy.optimize.nnls(whitening, target, maxiter=1000)[0] for target in targets)]
        )

    def _measure_shifts(self, unknown: UncertaintyComponents) -> UncertaintyComponents:
        """Fit change = shift · (1 + stretch · deviation) to the changes of two samples under each mean field."""
        roughness = min(self._estimate.mean_roughness, MAX_MEAN_ROUGHNESS)
        moves = _sample_unseen_means(self._population, max(roughness, 1), self._seed + 1)
        bases = np.tile(self._choose_bases(2 * MEAN_FIELD_PAIRS).reshape(2, -1), 2)
        changes = np.array([self._compute_changes(moves, row) for row in bases])
        is_failed = np.isnan(changes).any(axis=(0, 2))
        is_whole = np.tile(~is_failed.reshape(2, -1).any(axis=0), 2)
        if not is_whole.any():
            return replace(unknown, failed_fraction=1.0)
        changes, deviations = (
            changes[:, is_whole],
            self._values[bases[:, is_whole]] - self._values[self._bases].mean(axis=0),
        )
        shifts = changes.mean(axis=0)
        for _ in range(3):
            levers = shifts * (deviations[0] - deviations[1])
            stretch = np.sum(levers * (changes[0] - changes[1]), axis=0) / (np.sum(levers**2, axis=0) + TINY)
            shifts = changes.sum(axis=0) / np.maximum(2 + stretch * deviations.sum(axis=0), 1)
        # What the two changes do not share belongs to their samples, and not to the mean field.
        unshared = np.var(changes[0] - changes[1] - stretch * shifts * (deviations[0] - deviations[1]), axis=0) / 4
        reliability = (1 - unshared / (shifts.var(axis=0) + TINY)).clip(0)
        shifts = shifts.mean(axis=0) + np.sqrt(reliability) * (shifts - shifts.mean(axis=0))
        # Opposite mean fields separate a shift's odd and even parts, which give it at a lesser roughness.
        opposite, ratio = np.roll(shifts, len(shifts) // 2, axis=0), min(roughness, 1 / max(roughness, 1))
        lesser = LognormalShape.from_samples(ratio * (shifts - opposite) / 2 + ratio**2 * (shifts + opposite) / 2)
        greater = LognormalShape.from_samples(shifts)
        shapes = np.array([greater if roughness > 1 else lesser, lesser, greater])
        return replace(unknown, shifts=shapes, stretch=stretch, failed_fraction=float(is_failed.mean()))

    def _find_limits(self) -> Floats:
        """Return the quantity's limits: values at which several rays from the centre leave the model's domain."""
        centre = self._densities.centre
        rays = BOUNDARY_REACH * (self._block[:, self._choose_bases(BOUNDARY_RAYS)] - centre)
        is_stopped = self._population.find_failures(centre + rays)
        inside, outside = np.where(is_stopped, 1 / BOUNDARY_REACH, 1), np.ones(BOUNDARY_RAYS)
        for _ in range(BISECTIONS if is_stopped.any() else 0):
            middle, has_failed = (inside + outside) / 2, np.zeros(BOUNDARY_RAYS, dtype=bool)
            has_failed[is_stopped] = self._population.find_failures((centre + middle * rays)[:, is_stopped])
            inside, outside = np.where(has_failed, inside, middle), np.where(has_failed, middle, outside)
        ends, (count, distance) = self._evaluate(centre + inside * rays), BOUNDARY_AGREEMENT
        limits = []
        for side in (-1, 1):
            limit = np.fmax.reduce(side * np.vstack([ends, self._values]), axis=0)
            is_near = side * ends[is_stopped] >= limit - distance * self._values[self._bases].std(axis=0)
            limits.append(side * np.where(is_near.sum(axis=0) >= count, limit, np.inf))
        return np.array(limits)


def _average_rows(rows: Floats) -> Floats:
    """Return each column's mean without its NaN, or 0 if it has nothing else."""
    return np.nansum(rows, axis=0) / np.count_nonzero(~np.isnan(rows), axis=0).clip(1)


def _sample_unseen_means(population: FittedPopulation, roughness: float, seed: int) -> Floats:
    """Return deviations from the centre that leave the mean readings as they are: draws, and then their opposites."""
    densities: Densities = population.densities
    gaussian = densities.build_like_initial(densities.estimate.mean_unseen_covariance)
    moves = roughness * (gaussian.sample(MEAN_FIELD_PAIRS, seed).block - densities.centre)
    moves = np.asfortranarray(np.hstack([moves, -moves]))
    if population.linear:
        return moves
    with population.reopen() as (model, centre):
        data = ModeScores(model, centre, densities, MEAN_TOLERANCE)
        targets = data.gradient @ model.space.layout.inner(densities.dual, moves)
        return move_all(data, densities.centre + moves, targets, densities.centre) - densities.centre
