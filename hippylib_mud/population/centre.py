"""A first centre for the linearization: a robust MAP point of the median readings."""

import numpy as np

from ..algorithms.newton import Iteration, NewtonCG
from ..algorithms.restarts import deepest_minimum
from ..algorithms.whitened import Point, WhitenedModel
from ..core.inputs import Floats
from .settings import Settings
from .specimens import predict_readings
from .weighted import reweight_model, unweight_point

TOLERANCE = 0.01  # Newton's; the iterations of the fit move the centre anyway
MIN_STEP_LIMIT = 100  # `max_iterations` counts the fit's iterations, and must not cut this search short
MAX_REWEIGHTINGS = 3
FAR_RESIDUAL = 5  # times the typical one, beyond which a sensor loses weight


def find_first_centre(
    model: WhitenedModel, point: Point, medians: Floats, deviations: Floats, linear: bool, settings: Settings
) -> tuple[Point, list[Iteration]]:
    """Return the point, by iteratively reweighted least squares, and the steps to it. Collective.

    `model` has its data in their own units. A reading with an infinite deviation is left out.
    """
    history: list[Iteration] = []
    weights, step_limit = np.zeros(len(deviations)), max(settings.max_iterations, MIN_STEP_LIMIT)
    for attempt in range(MAX_REWEIGHTINGS):
        residuals = np.abs(predict_readings(model.forward, point.state) - medians) / deviations
        typical = max(np.median(residuals[np.isfinite(deviations)]), 1)
        earlier, weights = weights, 1 / np.maximum((residuals / (FAR_RESIDUAL * typical)) ** 2, 1)
        if np.allclose(earlier, weights, rtol=0.5):
            break
        weighted, start = reweight_model(model, point, medians, deviations / weights)
        newton = NewtonCG(weighted, TOLERANCE, step_limit, settings.callback, settings.seed, linear)
        found = newton.minimize("MAP", start, None, rank=0)
        point = unweight_point(found if attempt or linear else deepest_minimum(newton, start, found))
        history += newton.history
    return point, history
