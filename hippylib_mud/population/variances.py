"""Fitting the variances of a linearized table, with forward selection of the covariance terms that it needs."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.special

from ..core.inputs import TINY, Floats
from .likelihood import Likelihood, LinearMixedModel, invert_information, maximize_likelihood
from .noise import NoiseModel, compute_deletion_residuals, compute_variance_ratios, find_supported_terms
from .precision import Level
from .statistics import CRITICAL_DEVIANCE, SIGNIFICANCE_LEVEL, compute_signal_modes
from .structures import FieldMixture, Structure, Term, Unstructured, WeightedSum

MAX_SELECTION_STEPS = 30
MAX_LOCAL_TERMS = 8
MIN_SIGNAL_FRACTION = 0.05  # of a mode's variance, for it to count toward local terms
MIN_LOCAL_EXCESS = 1.5  # of a mode's variance over the fitted one
TRACY_WIDOM_QUANTILE = 4.4  # at the significance level
RIDGE_STEPS = 10
FLAT_PRIOR_VARIANCE = 1e8
MIN_NOISE_DEVIANCE = 9.0  # by which the fit must gain from a noise for that to be told from spread


class LinearizedTable(NamedTuple):
    """y_i − Q(m_i) + F_i a_i = F_i a + noise, in units of the scale, about each specimen's point m_i."""

    responses: Floats
    designs: Floats
    """One for each specimen, or one for all."""
    squared_predictions: Floats
    """Q(m_i)², or its mean if the design is shared."""


class VarianceEstimator:
    """It keeps its terms and their weights from one linearization to the next."""

    def __init__(self, noise: NoiseModel, tolerance: float, max_iterations: int) -> None:
        self.noise, self._tolerance, self._max_iterations = noise, tolerance, max_iterations
        self.offsets = np.zeros(len(noise.kinds))
        """With own designs, the part of the mean readings that the model does not give."""
        self.noise_limit = np.zeros(len(noise.kinds))
        """The most noise that the table allows, where it cannot tell noise from spread."""
        self.is_unusual_sensor = np.zeros(len(noise.kinds), dtype=bool)
        self.plausible_specimens: list[int] = []
        """The indices of the unusual specimens that the outlier rule has kept."""
        self.step_count, self.converged = 0, False
        self._signal: Structure | None = None

    def set_terms(self, terms: list[Floats], signal: Structure, plausible: float) -> None:
        """Start on a subspace with these covariance terms. A field keeps its weights, and else starts from `signal`."""
        self.plausible_covariance = plausible * np.sum(terms, axis=0)
        self._local = WeightedSum([], np.zeros(0))
        if isinstance(self._signal, FieldMixture):
            signal = replace(self._signal, terms=signal.terms)
        self._signal = signal

    def fit(
        self, get_table: Callable[[], LinearizedTable], screen: Callable[[Likelihood, Likelihood], bool], selects: bool
    ) -> Likelihood:
        """Return the maximum after the last change to the model.

        Args:
            get_table: Gives the table without its outliers.
            screen: Takes the fit and the model with the plausible covariance, and returns whether the outliers changed.
            selects: False adds no terms, for a table whose nonlinear remainders are not known yet.
        """
        self.step_count = 0
        for _ in range(MAX_SELECTION_STEPS):
            table = get_table()
            fitted = self._fit_variances(table)
            if self.noise.update_stated_noise(fitted, self.plausible_covariance):
                continue
            if selects and (self._add_local_terms(fitted) or self._admit_noise_terms(fitted)):
                continue
            noise = self.noise.limit_resolution(fitted.model.noise)
            wide = Likelihood(fitted.model.fix_covariances(self.plausible_covariance, noise))
            if screen(fitted, wide):
                continue
            if not selects or not (
                self._update_offsets(fitted)
                or self._remove_unidentified_noise(fitted, table)
                or self._update_sensor_levels(fitted, wide, table)
            ):
                return fitted
        return self._fit_variances(get_table())

    def _fit_variances(self, table: LinearizedTable) -> Likelihood:
        fitted, step_count, self.converged = maximize_likelihood(
            self._build_model(table), self._tolerance, self._max_iterations
        )
        self.step_count += step_count
        self._signal, local, noise = fitted.model.structures.values()
        assert isinstance(local, WeightedSum)
        assert isinstance(noise, WeightedSum)
        self._local, self.noise.weights = local, noise.weights
        return fitted

    def _build_model(self, table: LinearizedTable) -> LinearMixedModel:
        assert self._signal
        count, size = len(table.responses), table.designs.shape[-1]
        levels = [Level(np.arange(count), np.zeros((size, size)))]
        if table.designs.ndim == 3:
            levels.append(Level(np.zeros(count, dtype=int), self._compute_mean_prior(table)))
        noise = self.noise.build_structure(table.squared_predictions)
        structures = {"signal": self._signal, "local": self._local, "noise": noise}
        responses = table.responses - self.offsets
        return LinearMixedModel(
            responses, table.designs, levels, self.noise.fixed_variances, structures, self.noise.root
        )

    def _compute_mean_prior(self, table: LinearizedTable) -> Floats:
        """Return the variance 1 + h² in a direction with the information h: flat where the readings inform the mean,
        as for a MUD point, and the initial one elsewhere."""
        weights = ~np.isnan(table.responses) / self.noise.compute_variances(table.squared_predictions)
        values, vectors = np.linalg.eigh(
            np.tensordot(weights[:, :, None] * table.designs, table.designs, ([0, 1], [0, 1]))
        )
        return vectors * np.minimum(1 + values**2, FLAT_PRIOR_VARIANCE) @ vectors.T

    def _admit_noise_terms(self, fitted: Likelihood) -> bool:
        """Free the noise terms that a test finds significant: a rank test with own designs, and else a score test
        with Koenker's allowance for heavy tails."""
        if not self.noise.is_estimated.any() or self.noise.has_sensor_levels:
            return False
        if fitted.model.designs.ndim == 3:
            is_supported = find_supported_terms(fitted.model, self.plausible_covariance)
        else:
            dispersion = max(float(np.nanvar(compute_deletion_residuals(fitted) ** 2)) / 2, 1)
            is_supported = compute_significant_step(fitted, "noise", dispersion) > 0
        is_new = is_supported & ~self.noise.is_admitted
        self.noise.is_admitted |= is_new
        return bool(is_new.any())

    def _add_local_terms(self, fitted: Likelihood) -> bool:
        """Add a rank-one term for each pattern in which many specimens vary more than the fit has them vary.

        Those are the eigenvalues of the scores' scatter beyond the edge of the Marchenko-Pastur law.
        """
        room, is_used = MAX_LOCAL_TERMS - len(self._local.terms), fitted.model.observed.any(axis=1)
        if isinstance(self._signal, Unstructured) or not room:
            return False
        freedom, covariance = int(is_used.sum()) - 1, fitted.model.levels[0].covariance
        ratios, modes, _ = compute_signal_modes(covariance, fitted.traces.levels[0] / freedom, MIN_SIGNAL_FRACTION**0.5)
        scores = fitted.scores[0][is_used] @ modes / (ratios + TINY)
        norms = np.linalg.norm(scores, axis=1, keepdims=True)
        clipping = np.maximum(norms / (2 * np.median(norms) + TINY), 1)  # an outlier makes no pattern
        clipping[np.isin(np.flatnonzero(is_used), self.plausible_specimens)] = 1
        patterns, sigma, _ = np.linalg.svd(scores / clipping, full_matrices=False)
        excess, roots = sigma[:room] ** 2 / freedom, np.sqrt([freedom, len(ratios)])
        edge = (roots.sum() ** 2 + TRACY_WIDOM_QUANTILE * roots.sum() * np.sum(1 / roots) ** (1 / 3)) / freedom
        if not (count := np.count_nonzero(excess > max(edge, MIN_LOCAL_EXCESS))):
            return False
        sums = (patterns[:, :count] * np.sqrt(1 - 1 / excess[:count])).T @ (fitted.scores[0][is_used] / clipping)
        directions = _estimate_loadings(np.sqrt(freedom) * sums, fitted.traces.levels[0], self.plausible_covariance)
        amplitudes = np.sum(directions.T * np.linalg.solve(self.plausible_covariance, directions.T), axis=0)
        directions = directions[amplitudes < 1]
        if not len(directions):
            return False
        self._flag_sensors(fitted)
        terms = self._local.terms + [Term(np.outer(direction, direction)) for direction in directions]
        self._local = WeightedSum(terms, np.r_[self._local.weights, np.ones(len(directions))])
        return True

    def _flag_sensors(self, fitted: Likelihood) -> None:
        """Record the sensors that vary more than twice as much as the others predict."""
        ratios, freedom = compute_variance_ratios(fitted)
        is_significant = scipy.special.chdtrc(freedom.clip(1), ratios * freedom) < SIGNIFICANCE_LEVEL / len(ratios)
        self.is_unusual_sensor |= is_significant & (ratios > 4 * np.median(ratios[freedom > 0]))

    def _update_sensor_levels(self, fitted: Likelihood, wide: Likelihood, table: LinearizedTable) -> bool:
        is_new = not self.noise.has_sensor_levels
        if not (self.noise.is_estimated & (self.noise.factors > 0)).any():
            return False
        if is_new and not self.noise.are_sensors_unequal(fitted, wide):
            return False
        if is_new:  # the local terms may only have stood for the unequal noise, so they are selected again
            self._local, self.is_unusual_sensor[:] = WeightedSum([], np.zeros(0)), False
        return self.noise.update_sensor_levels(fitted, table.squared_predictions) or is_new

    def _remove_unidentified_noise(self, fitted: Likelihood, table: LinearizedTable) -> bool:
        """Set a kind's noise to zero if a likelihood-ratio test cannot tell it from spread."""
        noise, model = self.noise, fitted.model
        structure = noise.build_structure(table.squared_predictions)
        is_free = np.r_[np.ones(len(model.terms) - len(structure.terms), dtype=bool), structure.is_free]
        covariance = invert_information(fitted.curvature[np.ix_(is_free, is_free)])
        is_candidate = noise.is_estimated & (noise.factors > 0) & model.observed.any(axis=0)
        for kind in np.unique(noise.kinds[is_candidate]):
            is_member = is_candidate & (noise.kinds == kind)
            means = np.array([np.atleast_2d(term.values)[:, is_member].mean() for term in structure.terms])
            slopes = np.pad(means, (len(is_free) - len(means), 0))[is_free]
            level, error = means @ noise.weights, np.sqrt(abs(slopes @ covariance @ slopes))
            if level**2 > CRITICAL_DEVIANCE * error**2:
                continue
            factors, noise.factors = noise.factors, noise.factors * ~is_member
            without = maximize_likelihood(self._build_model(table), self._tolerance, self._max_iterations).likelihood
            if 2 * (fitted.value - without.value) < MIN_NOISE_DEVIANCE:
                self.noise_limit[is_member], self._signal = level + 2 * error, without.model.structures["signal"]
                return True
            noise.factors = factors
        return False

    def _update_offsets(self, fitted: Likelihood) -> bool:
        """With own designs, give each reading an offset if the F-test for lack of fit is significant."""
        model = fitted.model
        weights = model.observed / model.noise
        totals = weights.sum(axis=0)
        between_freedom = np.count_nonzero(totals) - model.designs.shape[-1]
        if model.designs.ndim == 2 or between_freedom < 1:
            return False
        errors, roots = fitted.residuals * model.noise + self.offsets, np.sqrt(totals)
        means, design = np.sum(weights * errors, axis=0) / (totals + TINY), model.designs.mean(axis=0)
        means -= design @ scipy.linalg.lstsq(roots[:, None] * design, roots * means)[0]
        within_freedom = max(np.sum(model.noise * fitted.cell_precisions) - between_freedom, 1)
        within = max(
            np.sum(weights * (errors - means) ** 2) / within_freedom, np.mean(self.noise.floor**2 / model.noise)
        )
        p_value = scipy.special.fdtrc(between_freedom, within_freedom, totals @ means**2 / between_freedom / within)
        offsets = means * (totals > 0) * (p_value < SIGNIFICANCE_LEVEL ** (0.5 if self.offsets.any() else 1))
        has_moved = totals @ (offsets - self.offsets) ** 2 > between_freedom * self._tolerance
        self.offsets = offsets
        return bool(has_moved)


def _estimate_loadings(scores: Floats, information: Floats, prior: Floats) -> Floats:
    """Return a row of coefficients for each pattern, from the sum of the specimens' `scores` times their values in it.

    Each is a ridge estimate. Its prior is a multiple of `prior`, found by MacKay's fixed-point iteration.
    """
    ratios, modes, _ = compute_signal_modes(prior, information, 0)
    pulls, variances = scores @ modes, np.ones((len(scores), 1))
    for _ in range(RIDGE_STEPS):
        loadings = pulls / (ratios**2 + 1 / variances)
        variances = np.sum(loadings**2, 1, keepdims=True) / np.sum(
            ratios**2 / (ratios**2 + 1 / variances), 1, keepdims=True
        )
    return loadings @ modes.T


def compute_significant_step(fitted: Likelihood, name: str, dispersion: float = 1.0) -> Floats:
    """Return the step of a structure's weights if all were free, or zeros if the score test does not support it."""
    model = fitted.model
    structure = model.structures[name]
    assert isinstance(structure, WeightedSum)
    is_nonzero = np.array([term.values.any() for term in structure.terms])
    step = fitted.compute_step(
        replace(model, structures={**model.structures, name: replace(structure, is_free=is_nonzero)})
    )
    deviance = 2 * fitted.gradient @ step - step @ fitted.curvature @ step
    return model.split_parameters(step)[name] * (deviance > dispersion * CRITICAL_DEVIANCE)
