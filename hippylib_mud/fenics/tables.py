"""Where a `Population`'s readings lie in a model's state."""

import numpy as np

from ..core.covariance import Covariance
from ..core.inputs import Floats
from ..core.parallel import Comm, require_same
from ..population.table import Population
from .forwards.sensor import SensorData
from .sensors.operator import Sensors, as_operator
from .stock import ModelState, snapshots
from .vectors import Vector

SAME_TIME = 1e-6  # of a time step
MAX_ROUNDING_ERROR = 0.1  # of a time step, so that a time between two steps is never accepted


def table_data(population: Population, state: ModelState, comm: Comm) -> SensorData:
    """The data in their own units. Collective over all the ranks that hold the table."""
    readings, experiments = population.readings, population.experiments
    require_same(comm, np.nan_to_num(readings.values, nan=-1), "A Population's table")
    require_same(comm, readings.noise_variances - readings.estimated, "A Population's noise_variance")
    parts = state.data if population.several and _holds_experiments(state) else [state]
    if len(parts) != len(experiments):
        raise ValueError(
            f"The Population has {len(experiments)} tables, but the model has {len(parts)} experiments. "
            "Give the problems as mud.Experiments, in the order of the tables."
        )
    index, terms = {id(vector): i for i, vector in enumerate(snapshots(state))}, []
    for (B, times, sheet, _), part in zip(experiments, parts, strict=True):
        if B is None:
            raise ValueError("A PDE model needs to know its sensors: give mud.Population(table, B).")
        size = sheet.values.shape[2]
        sensors = Sensors(as_operator(B), np.zeros(size), Covariance(1.0, size))
        terms += [(index[id(vector)], sensors) for vector in _read(part, times)]
    data = SensorData(terms)
    data.readings = readings
    return data


def _holds_experiments(state: ModelState) -> bool:
    return isinstance(getattr(state, "data", None), list | tuple) and not hasattr(state, "times")


def _read(state: ModelState, times: Floats | None) -> list[Vector]:
    vectors = snapshots(state)
    if times is None:
        if len(vectors) != 1:
            raise ValueError(
                f"The model's state has {len(vectors)} parts, so the Population must say which it reads. Give `times` "
                "for a time-dependent problem, or a list of tables and of B for several experiments."
            )
        return vectors
    steps = np.ravel(getattr(state, "times", []))
    if len(steps) != len(vectors):
        raise ValueError("The Population has times, but the model's state is no hp.TimeDependentVector.")
    nearest = np.abs(steps - times[:, None]).argmin(axis=1)
    step_size = np.ptp(steps) / max(len(steps) - 1, 1)
    # Each step can add a rounding error, which at a Unix time exceeds SAME_TIME of a short step.
    rounding_error = min(len(steps) * np.spacing(np.abs(steps).max()), MAX_ROUNDING_ERROR * step_size)
    off = np.abs(steps[nearest] - times) > max(SAME_TIME * step_size, rounding_error)
    if off.any():
        time, step = times[off][0], steps[nearest][off][0]
        raise ValueError(f"times has {time:.15g}, but the model has no step there; the nearest is {step:.15g}.")
    return [vectors[k] for k in nearest]
