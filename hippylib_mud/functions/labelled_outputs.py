"""Matching of the labels on what the user's function and Jacobian return."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.containers import adapt_container
from ..core.labels import Labels, align_table, align_vector, leading, positions, require_positional, row_labels
from ..core.sensor_order import data_labels
from .model import FunctionModel
from .observed import FunctionData


def match_outputs(output: Any, name: str, data: FunctionData) -> tuple[Labels | None, list[int] | None]:
    """Return the labels of the flattened `output`, and the index of each datum in it if their order differs."""
    labels = data_labels(output, name)
    if data.has_discarded_labels:
        require_positional(labels, "observed", "Otherwise return a plain array in the order of its mean.")
    return labels, positions(labels, data.labels)


def align_jacobian(jacobian: Any, output_labels: Labels | None, model: FunctionModel) -> Any:
    """Return `jacobian` with labelled rows in the order of the function's outputs, and columns in the parameters'.

    A dictionary holds one row for each output. That of `jax.jacfwd` has sorted keys, whatever the function's order.
    """
    name = "the Jacobian"
    jacobian = adapt_container(jacobian, name)
    outputs = leading(output_labels, model.data.labels)
    parameters = Labels(model.parameter_names, "the labels of initial_mean") if model.parameter_names else None
    if isinstance(jacobian, Mapping) and not (model.data.size == 1 < len(jacobian)):
        rows = [align_vector(row, f"row {key!r} of {name}", parameters) for key, row in jacobian.items()]
        return [rows[index] for index in positions(row_labels(jacobian, name), outputs) or range(len(rows))]
    if model.data.size == 1 and (isinstance(jacobian, Mapping) or np.ndim(jacobian) == 1):  # a gradient
        return align_vector(jacobian, name, parameters)
    return align_table(jacobian, name, outputs, parameters)
