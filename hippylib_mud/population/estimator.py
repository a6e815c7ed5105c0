"""Fitting a population: y_i = Q(m_i) + noise, with m_i = μ + δ_i and δ_i ~ N(0, Σ), a nonlinear mixed-effects model.

docs/populations.md states the model and the estimator. `iteration.py` has its loop, and `likelihood.py` its objective.
"""

import numpy as np

from ..algorithms.answer import Answer
from ..algorithms.subspace import Subspace
from ..algorithms.whitened import Point, WhitenedModel
from ..core.blocks import combine
from ..core.inputs import Floats
from ..core.parallel import rank_generator
from ..core.protocols import ForwardSolveError
from ..core.readings import Readings
from ..core.spectrum import cut, filter_factors
from .centre import find_first_centre
from .components import CovarianceComponents, has_scalar_parameter
from .conclusion import build_estimate
from .errors import build_misfit_error
from .iteration import PopulationIteration
from .scaling import scale_table
from .sentinels import require_no_sentinel
from .settings import Settings
from .subspace import find_scalar_directions
from .weighted import reweight_model, unweight_point

PROBE_COUNT = 16  # initial draws, which give each reading's initial variance to about a third
MAX_DISCREPANCY = 1.0  # of the mean readings, in their spread
EARLY_MARGIN = 3  # the first iterations take some of the model's curvature for discrepancy
MAX_MEAN_AMPLITUDE = 20  # initial standard deviations
MAX_KEPT_SPREAD = 100  # likewise: steps of that size make a nonlinear model overflow
MAX_EXCLUDED_FRACTION = 1 / 3  # of the sensors or the specimens
MAX_UNEXPLAINED_FRACTION = 0.5  # of the variance, where that contradicts the stated noise


class PopulationEstimator:
    """Collective. `model` and `origin` have the table's medians as their data, in units of each reading's spread."""

    def __init__(self, raw: WhitenedModel, origin: Point, readings: Readings, settings: Settings) -> None:
        """`raw` has its data in their own units."""
        space = raw.space
        if not space.can_sample:
            raise ValueError('A Population needs the prior\'s methods `sample` and `init_vector(x, "noise")`.')
        self._raw, self._readings, self._settings = raw, readings, settings
        self._components = CovarianceComponents(space, has_scalar_parameter(space))
        if self._components.is_scalar:
            probes = space.to_primal(find_scalar_directions(space)[0])
        else:
            probes = space.sample(PROBE_COUNT, rank_generator(raw.comm, 0)) / np.sqrt(PROBE_COUNT)
        self._table = table = scale_table(readings, np.sum(raw.forward.push(origin.state, probes) ** 2, axis=1))
        if not readings.keep_outliers:
            require_no_sentinel(readings, table.is_sensitive)
        self._deviations = np.where(np.isnan(table.values).all(axis=0) | table.is_constant, np.inf, table.scale)
        self.model, self.origin = reweight_model(raw, origin, readings.medians, self._deviations)
        self._term_variances = self._components.estimate_term_variances()

    def fit(self, origin: Point, linear: bool) -> Answer:
        """Return the fit, with its `failure` set if it has not converged.

        Raises:
            ValueError: If the model cannot fit the table.
        """
        readings, settings = self._readings, self._settings
        spread_ratio = np.sqrt(self._table.variance_ratio)
        spread = f"the readings vary {spread_ratio:.3g} times as much as the initial density gives"
        if readings.keep_outliers and not linear and spread_ratio > MAX_KEPT_SPREAD:
            values = self._table.values - readings.medians / self._table.scale
            name = readings.specimens[np.argmax(np.nansum(values**2, axis=1))]
            raise build_misfit_error(f"with keep_outliers=True, {spread}, and most in specimen {name}")
        centre, history = find_first_centre(
            self._raw, unweight_point(origin), readings.medians, self._deviations, linear, settings
        )
        iteration = PopulationIteration(
            self._raw, centre, readings, self._table, self._components, self._term_variances, linear, settings
        )
        failure = None
        for _ in range(settings.max_iterations):
            try:
                converged = iteration.advance()
            except np.linalg.LinAlgError as error:
                raise build_misfit_error(f"its likelihood is singular, and {spread}") from error
            _require_fit(iteration, is_final=converged)
            if converged:
                break
        else:
            failure = (
                f"The population's fit did not converge in max_iterations={settings.max_iterations}: the relative "
                f"change {iteration.history[-1].step:.2g} exceeds tolerance={iteration.tolerance:g}, or the variances "
                "need more steps. Raise max_iterations, or use a parameter in which the model is nearer to linear, "
                "such as a logarithm."
            )
        rotation, sigma, estimate = build_estimate(iteration, linear)
        subspace = iteration.linearization.subspace
        gaussian, map_point = self._build_gaussian(
            combine(subspace.directions, rotation), sigma, iteration.linearization.centre
        )
        history, dual = history + iteration.history, combine(subspace.dual, rotation)
        return Answer(map_point, gaussian, cut(sigma, None), gaussian.point, linear, history, failure, estimate, dual)

    def _build_gaussian(self, directions: Floats, sigma: Floats, centre: Point) -> tuple[Subspace, Point]:
        """Return the subspace at the centre, and the MAP point, of a Gaussian with the table's fitted covariance."""
        coefficients = self._raw.space.inner(directions, centre.w)
        try:
            map_point = self._raw.at(directions @ (filter_factors(sigma, 0)[:, None] * coefficients), near=centre)
        except (
            ForwardSolveError
        ):  # the MAP point is then on the edge of the model's domain, and the centre stands for it
            map_point = centre
        mud_point, map_point = (
            reweight_model(self._raw, point, self._readings.medians, self._deviations)[1]
            for point in (centre, map_point)
        )
        return Subspace(mud_point, sigma, directions, coefficients[:, 0]), map_point


def _require_fit(iteration: PopulationIteration, is_final: bool) -> None:
    """Raise a ValueError if the model cannot fit the table. Before the last iteration, only gross faults count."""
    assert iteration.latest
    mean, model, exclusions = iteration.latest.mean, iteration.latest.fitted.model, iteration.exclusions
    is_read = ~np.isnan(iteration.table.values)
    sensors = np.sum(exclusions.sensors & ~exclusions.is_stuck) / is_read.any(axis=0).sum()
    specimens = exclusions.specimens.sum() / is_read.any(axis=1).sum()
    stated = iteration.readings.noise_variances / iteration.table.scale**2
    is_unexplained = iteration.noise.is_contradicted & (
        model.noise.mean(axis=0) > np.maximum(stated, MAX_UNEXPLAINED_FRACTION)
    )
    if mean.discrepancy > MAX_DISCREPANCY * (1 if is_final else EARLY_MARGIN):
        fault = f"it misses the mean readings by {mean.discrepancy:.2g} times their spread"
    elif mean.amplitude > MAX_MEAN_AMPLITUDE:
        fault = f"the mean readings need a parameter {mean.amplitude:.0f} initial standard deviations out"
    elif is_final and max(sensors, specimens) > MAX_EXCLUDED_FRACTION:
        fault = f"it cannot fit {sensors:.0%} of the sensors and {specimens:.0%} of the specimens"
    elif is_final and is_unexplained.mean() > 0.5:
        fault = "it leaves most of the readings' variance unexplained, far more than noise_variance"
    else:
        return
    raise build_misfit_error(fault)
