"""Calls of the user's function and Jacobian on one rank, with whatever they return made regular."""

from typing import Any

import numpy as np

from ..core.inputs import Floats
from ..core.labels import Labels, align_vector
from ..core.protocols import ForwardSolveError
from .labelled_outputs import align_jacobian, match_outputs
from .model import FunctionModel
from .operators import Matrix, Operator, as_array, as_linear_map


class Simulator:
    """Where the function has no answer it raises `ForwardSolveError`, and for a wrong shape a ValueError."""

    def __init__(self, model: FunctionModel) -> None:
        self._model = model
        self.calls = 0
        self.latest: Floats | None = None
        """The parameter of the latest call, if that had an answer."""
        self.order: list[int] | None = None
        """The place of each datum among that call's outputs, if their labels put them in another order."""
        self._output_labels: Labels | None = None
        self._answered = False

    def __call__(self, parameter: Floats) -> Floats:
        self.latest = None
        output = self._call(self._model.function, "The function", parameter)
        if output is None and self._answered:
            raise ForwardSolveError("The function returns None.")
        data, name = self._model.data, "the function's output"
        values = as_array(align_vector(output, name, None), "The function's output")
        # An ODE solver that gives up returns the times that it reached, and a failure may be one NaN.
        if not np.isfinite(values).all() or (self._answered and values.size < data.size):
            raise ForwardSolveError(f"The function returns {np.isfinite(values).sum()} finite values of {data.size}.")
        self._output_labels, self.order = match_outputs(output, name, data)
        if values.shape != data.shape and (values.size != data.size or max(values.shape, default=1) != data.size):
            if data.readings is not None:
                raise ValueError(
                    f"The function returns shape {values.shape}, but the table has {data.size} readings of each "
                    "specimen. Return one for each column, and drop the columns that are no readings, empty ones too."
                )
            raise ValueError(
                f"The function returns shape {values.shape}, but observed has shape ({data.size},). Return one flat "
                "vector, and give observed a mean for each of its entries."
            )
        self.latest, self._answered = parameter, True
        return values.ravel() if self.order is None else values.ravel()[self.order]

    def jacobian(self, parameter: Floats) -> Matrix | Operator:
        """Its rows are in the order of the function's outputs. It may use what the function left behind."""
        if self.latest is not parameter:
            self(parameter)
        output = self._call(self._model.jacobian, "jacobian", parameter)
        jacobian = as_linear_map(align_jacobian(output, self._output_labels, self._model), "the Jacobian")
        shape = (self._model.data.size, len(parameter))
        if jacobian.shape == shape:
            return jacobian
        if isinstance(jacobian, Matrix) and np.squeeze(jacobian.entries).shape == tuple(n for n in shape if n > 1):
            return Matrix(jacobian.entries.reshape(shape), "the Jacobian")
        raise ValueError(
            f"The Jacobian has shape {jacobian.shape}, but must have {shape}: a row for each datum, and a column for "
            "each parameter."
        )

    def _call(self, function: Any, name: str, parameter: Floats) -> Any:
        self.calls += 1
        try:
            with np.errstate(all="ignore"):
                return function(parameter.flatten())
        except (Exception, SystemExit) as error:  # a user's simulator may fail in any way
            raise ForwardSolveError(f"{name} raises {type(error).__name__}: {str(error).rstrip('.')}.") from error
