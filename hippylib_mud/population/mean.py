"""The specimens' mean, given the variances."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..core.covariance import Covariance
from ..core.inputs import Floats
from .likelihood import Likelihood, LinearMixedModel, maximize_likelihood
from .precision import Level, SharedPrecision
from .statistics import ROUND_OFF, build_noise, compute_signal_modes
from .structures import FieldMixture, Term, WeightedSum
from .variances import compute_significant_step

TOLERANCE, MAX_ITERATIONS = 0.15, 40  # the mean's variances only regularize it, so a rough maximum serves


class MeanFit(NamedTuple):
    coefficients: Floats
    offsets: Floats
    """The part of the mean readings that the model does not give."""
    discrepancy: float
    """The standard deviation of the offsets that noise does not explain, in units of the scale."""
    information: Floats
    """What the readings tell of the measured specimens' mean coefficients."""
    amplitude: float
    """The mean's deviation from the initial mean, in initial standard deviations."""
    roughness: float
    """The same without a uniform change."""


class SpecimenEffects(NamedTuple):
    means: Floats
    """A row for each specimen: its coefficients' conditional mean, about the mean of those that have readings."""
    conditional_covariance: Floats
    information: Floats
    """What the typical specimen's readings tell of its coefficients."""

    @classmethod
    def build(cls, fitted: Likelihood) -> SpecimenEffects:
        is_used, covariance = fitted.model.observed.any(axis=1), fitted.model.levels[0].covariance
        means = fitted.scores[0] @ covariance
        ratios, modes, duals = compute_signal_modes(covariance, fitted.traces.levels[0] / (is_used.sum() - 1), 0)
        unexplained = (1 - ratios**2).clip(ROUND_OFF)
        return cls(
            is_used[:, None] * (means - means[is_used].mean(axis=0)),
            modes * unexplained @ modes.T,
            duals.T * (ratios**2 / unexplained) @ duals,
        )


def get_mean_coefficients(fitted: Likelihood) -> Floats:
    """Return the measured specimens' mean coefficients, for a model with own designs."""
    (first, *_, last), is_used = fitted.model.levels, fitted.model.observed.any(axis=1)
    return fitted.scores[-1][0] @ last.covariance + fitted.scores[0][is_used].mean(axis=0) @ first.covariance


def get_stacked_mean(fitted: Likelihood, effects: SpecimenEffects, offsets: Floats) -> MeanFit:
    """Return the mean of a model with own designs, which is its last level."""
    model, coefficients = fitted.model, get_mean_coefficients(fitted)
    count, is_read = model.observed.any(axis=1).sum(), model.observed.any(axis=0)
    discrepancy = float(np.sqrt(np.mean(offsets[is_read] ** 2)))
    information = effects.information / (1 / count + discrepancy**2 / np.median(model.noise[:, is_read]))
    return MeanFit(coefficients, offsets, discrepancy, information, float(np.sqrt(np.mean(coefficients**2))), 1.0)


class SharedMeanEstimator:
    """With a shared design, the mean readings are a table of one row, with variance components of their own.

    They are the mean field's amplitude at each correlation length, and the model's discrepancy. That is admitted
    if it is significant, or if only an implausibly rough mean could stand for it.
    """

    def __init__(self, lengths: Floats, fields: np.ndarray, plausible_variance: float, floor: float) -> None:
        self._fields, self._plausible_variance, self._floor = fields, plausible_variance, floor
        self._is_uniform, self._is_initial = np.isinf(lengths), np.diff(fields, prepend=-1) > 0
        self._weights = self._is_initial.astype(float)

    def fit(self, fitted: Likelihood, terms: list[Floats]) -> MeanFit:
        model, precision = fitted.model, fitted.precision
        assert isinstance(precision, SharedPrecision)
        assert model.noise_root is not None
        count, counts = model.observed.any(axis=1).sum(), model.observed.sum(axis=0)
        means = np.where(counts > 0, precision.estimate_mean(np.nan_to_num(model.responses)), np.nan)
        noise = (model.noise[0] + precision.compute_imputation_variance() / count) / counts.clip(1) + self._floor**2
        root = model.noise_root / np.sqrt(count)
        mixture = FieldMixture(list(map(Term, terms)), self._weights, fields=self._fields)
        discrepancy = WeightedSum([Term(np.ones(len(noise)), None)], np.zeros(1), is_free=False)
        level = Level(np.zeros(1, dtype=int), model.levels[0].covariance / count)
        row = LinearMixedModel(
            means[None], model.designs, [level], noise, {"mean": mixture, "model": discrepancy}, root
        )
        best = maximize_likelihood(row, TOLERANCE, MAX_ITERATIONS).likelihood
        is_rough = np.sum(_get_weights(best, "mean")[~self._is_initial & ~self._is_uniform]) > self._plausible_variance
        if is_rough or compute_significant_step(best, "model").any():
            structures = {"mean": mixture, "model": replace(discrepancy, weights=np.ones(1), is_free=True)}
            best = maximize_likelihood(replace(row, structures=structures), TOLERANCE, MAX_ITERATIONS).likelihood
        self._weights = _get_weights(best, "mean")
        coefficients = best.scores[0][0] @ best.model.levels[0].covariance
        is_read = counts > 0
        noise = build_noise(best.model.noise[0, is_read], root[is_read])
        whitened = Covariance(noise, len(noise)).whiten(model.designs[is_read])
        return MeanFit(
            coefficients,
            np.nan_to_num(means - model.designs @ coefficients),
            float(np.sqrt(_get_weights(best, "model")[0])),
            whitened.T @ whitened,
            float(np.sqrt(np.bincount(self._fields, self._weights).max())),
            float(np.sqrt(np.bincount(self._fields, self._weights * ~self._is_uniform).max())),
        )


def _get_weights(fitted: Likelihood, name: str) -> Floats:
    structure = fitted.model.structures[name]
    assert isinstance(structure, WeightedSum)
    return structure.weights
