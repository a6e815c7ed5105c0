"""Fitting one specimen through the true model: the m that minimizes ‖Q(m) − y‖² in the noise + ‖m − origin‖² in Σ.

With the population's mean as the origin, that is the conditional mode. With a draw from the population as the origin,
and y perturbed by the noise, it is a conditional draw by randomized maximum likelihood.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core.blocks import combine
from ..core.covariance import Covariance
from ..core.inputs import TINY, Floats
from ..core.protocols import Coordinates, Forward, ForwardSolveError, State
from .statistics import ROUND_OFF, compute_matrix_power, compute_signal_modes, select_noise

MAX_STEPS, MAX_BACKTRACKS = 25, 6
MAX_RELATIVE_ERROR = 0.5  # of the linearization, for a step to be accepted
CHORD_RATE = 0.35  # a Jacobian is reused while its relative error is below this
FIRST_RELATIVE_ERROR = 0.1  # expected of a first step from the mean
MIN_SIGNAL_TO_NOISE = 0.3  # of a field's modes that are fitted; the others keep the origin's values
MAX_AMPLITUDE = 5.0  # in plausible standard deviations


class Modes(NamedTuple):
    """The independent directions in which specimens differ, each at one standard deviation."""

    to_coefficients: Floats
    from_coefficients: Floats
    primal: Floats


def build_modes(
    space: Coordinates, dual: Floats, stationary: Floats, covariance: Floats, information: Floats, is_scalar: bool
) -> Modes:
    """Return the modes of the coefficients' `covariance`, extended to the whole parameter by kriging. Collective.

    `stationary` is the coefficients' covariance in `space`.
    """
    _, to_coefficients, from_coefficients = compute_signal_modes(
        covariance, information, 0 if is_scalar else MIN_SIGNAL_TO_NOISE
    )
    functionals = combine(dual, compute_matrix_power(stationary, -1) @ to_coefficients)
    return Modes(to_coefficients, from_coefficients, space.to_primal(space.from_dual(functionals)))


class SpecimenPoint(NamedTuple):
    parameter: Floats
    coefficients: Floats
    predictions: Floats
    """The model's readings, in units of the scale."""
    design: Floats | None = None
    """Their derivative with respect to the coefficients, where the specimen keeps its own."""
    converged: bool = False


@dataclass(frozen=True)
class SpecimenFitter:
    """Levenberg-Marquardt along the modes. Each step counts its expected linearization error as more noise.

    The centre's Jacobian costs nothing, so it serves as long as the steps converge quickly.
    """

    forward: Forward
    anchor: State
    """A state from which the model's solver starts."""
    design: Floats
    """The Jacobian at the centre, with respect to the coefficients and in units of the scale."""
    scale: Floats
    modes: Modes
    measure_amplitude: Callable[[Floats], float]
    """From coefficients to plausible standard deviations, of which a step moves at most one."""
    tolerance: float
    """On the next step, as a root mean square in conditional standard deviations."""
    keeps_design: bool
    """Whether a fit ends with the specimen's own Jacobian."""

    def fit(
        self, readings: Floats, noise: Floats, origin: Floats, origin_coefficients: Floats, start: SpecimenPoint
    ) -> SpecimenPoint:
        """Return where the steps from `start` end. `readings` has NaN in the gaps. Collective within one copy."""
        search = _Search(self, readings, noise, start)
        converged = False
        with suppress(ForwardSolveError):  # the Jacobian has failed, and the search ends at its last point
            converged = search.run(origin, origin_coefficients)
            if self.keeps_design and not search.is_linearized:
                search.linearize()
        return search.point._replace(design=search.design if self.keeps_design else None, converged=converged)


class _Search:
    """One specimen's iteration. Its *scores* are the whitened readings' components in the Jacobian's range."""

    def __init__(self, fitter: SpecimenFitter, readings: Floats, noise: Floats, start: SpecimenPoint) -> None:
        self._fitter, self._modes, self._read = fitter, fitter.modes, np.flatnonzero(~np.isnan(readings))
        self._readings, self.point, self._state = readings, start, fitter.anchor
        self._whiten = Covariance(select_noise(noise, self._read), len(self._read)).whiten
        self._starts_at_anchor = start.parameter is fitter.anchor.parameter
        self.is_linearized = self._starts_at_anchor or start.design is not None
        self._set_design(fitter.design if start.design is None else start.design)

    def run(self, origin: Floats, origin_coefficients: Floats) -> bool:
        """Return whether the steps converge."""
        fitter, modes = self._fitter, self._modes
        error = FIRST_RELATIVE_ERROR * _compute_rms(self._compute_scores(self._readings - self.point.predictions))
        error *= self._starts_at_anchor
        for index in range(MAX_STEPS):
            offset = self.point.coefficients - origin_coefficients
            scores = self._compute_scores(self._readings - self.point.predictions + self.design @ offset)
            step = modes.to_coefficients @ self._solve_modes(scores, 1) - offset
            size = np.hypot(
                _compute_rms(self._compute_scores(self.design @ step)), _compute_rms(modes.from_coefficients @ step)
            )
            if size <= fitter.tolerance and (index or fitter.keeps_design):  # a new draw's origin must be visited
                return True
            if fitter.measure_amplitude(offset) > MAX_AMPLITUDE + 1:
                break
            target = self._solve_modes(scores, max(1, error**2))
            step, was_linearized = modes.to_coefficients @ target - offset, self.is_linearized
            errors = self._take_step(origin + modes.primal @ target[:, None] - self.point.parameter, step)
            if errors is None and was_linearized:
                break
            error, relative_error = errors or (error, np.inf)
            if relative_error > CHORD_RATE and (errors is None or error > fitter.tolerance):
                self.linearize()
        return False

    def linearize(self) -> None:
        """Replace the Jacobian along the modes by the one at the present point."""
        fitter, modes = self._fitter, self._modes
        if self._state.parameter is not self.point.parameter:
            self._state = fitter.forward.evaluate(self.point.parameter, self._state)
        push = fitter.forward.push if fitter.keeps_design else fitter.forward.push_once
        change = push(self._state, modes.primal) / fitter.scale[:, None] - self.design @ modes.to_coefficients
        self._set_design(self.design + change @ modes.from_coefficients)
        self.is_linearized = True

    def _take_step(self, move: Floats, step: Floats) -> tuple[float, float] | None:
        """Move by the longest part of the step that the linearization predicts, and return its absolute and relative
        error. A shortened step's relative error is infinite."""
        fitter, point = self._fitter, self.point
        change = self._compute_scores(self.design @ step)
        first = 1 / max(fitter.measure_amplitude(step), 1)
        for damping in first * 0.5 ** np.arange(MAX_BACKTRACKS if self.is_linearized else 1):
            with suppress(ForwardSolveError):
                state = fitter.forward.evaluate(point.parameter + damping * move, self._state)
                predictions = predict_readings(fitter.forward, state) / fitter.scale
                error = _compute_rms(self._compute_scores(predictions - point.predictions) - damping * change)
                relative_error = error / (damping * _compute_rms(change) + TINY)
                if relative_error <= MAX_RELATIVE_ERROR or error <= fitter.tolerance:
                    self.point = SpecimenPoint(state.parameter, point.coefficients + damping * step, predictions)
                    self._state, self.is_linearized = state, False
                    return error, (relative_error if damping == first else np.inf)
        return None

    def _set_design(self, design: Floats) -> None:
        jacobian = self._whiten(design[self._read] @ self._modes.to_coefficients)
        values, self._rotation = np.linalg.eigh(jacobian.T @ jacobian)
        self._sigma = np.sqrt(values.clip(ROUND_OFF**1.5 * values[-1] + TINY))
        self.design, self._jacobian = design, jacobian

    def _compute_scores(self, readings: Floats) -> Floats:
        return self._whiten(readings[self._read]) @ self._jacobian @ self._rotation / self._sigma

    def _solve_modes(self, scores: Floats, noise_factor: float) -> Floats:
        """Return the modes' conditional mean if the noise variance is `noise_factor` times the real one."""
        return self._rotation @ (self._sigma * scores / (self._sigma**2 + noise_factor))


def predict_readings(forward: Forward, state: State) -> Floats:
    assert forward.data
    return forward.data.predict(state)


def _compute_rms(values: Floats) -> float:
    return float(np.sqrt(values @ values / len(values)))
