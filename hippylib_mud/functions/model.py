"""Any simulator as a model."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.inputs import Floats, as_vector
from ..core.labels import align_square, align_vector, entry_labels
from .observed import observed_data
from .roots import as_root


class FunctionModel:
    """A function from parameters to data, with a Gaussian initial density and an observed density, for `solve`.

    Args:
        function: It takes a NumPy vector and returns the data. It may raise, or return NaN, where it has no answer.
        initial_mean: A vector. One number serves for all the parameters, if the covariance tells how many they are.
        initial_covariance: One variance, a vector of them, a dense or sparse matrix, or a `SquareRoot`.
        observed: A SciPy normal distribution, or a list or dictionary of independent ones.
        jacobian: It takes the same vector, and returns a dense or sparse matrix or a `LinearOperator` with a row
            for each of the function's outputs. It is called only right after the function, at the same parameter.
            With none, finite differences serve.
    """

    def __init__(
        self,
        function: Callable[[Floats], Any],
        initial_mean: ArrayLike,
        initial_covariance: Any,
        observed: Any,
        jacobian: Callable[[Floats], Any] | None = None,
    ) -> None:
        if not callable(function):
            raise ValueError(f"function must be a function of the parameter, not a {type(function).__name__}.")
        if jacobian is not None and (not callable(jacobian) or hasattr(jacobian, "matvec")):
            raise ValueError(
                f"jacobian must be a function of the parameter, not a {type(jacobian).__name__}. "
                "For a constant one, give `lambda m: A`."
            )
        mean = as_vector(align_vector(initial_mean, "initial_mean", None), "initial_mean")
        if not mean.size:
            raise ValueError("initial_mean is empty. Give one entry for each parameter.")
        labels = entry_labels(initial_mean, "initial_mean")
        covariance = align_square(initial_covariance, "initial_covariance", labels)
        self.parameter_labels = labels
        self.parameter_names = None if labels is None or labels.default else labels.names
        self.function, self.jacobian, self.observed = function, jacobian, observed
        self.root = as_root(covariance, None if np.isscalar(initial_mean) else mean.size)
        self.initial_mean = np.broadcast_to(mean, self.root.shape[0])
        self.data = observed_data(observed)

    def __repr__(self) -> str:
        return f"FunctionModel({self.root.shape[0]} parameters, {self.data.size} data)"
