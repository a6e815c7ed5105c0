"""A user's matrix or `LinearOperator`, as products with blocks."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from ..core.cells import cast_to_float
from ..core.inputs import Floats

CACHED = 2**17  # floats in a block for the user's code: its temporaries then stay in the processor's cache


def is_operator(value: object) -> bool:
    """SciPy's `LinearOperator`, or another library's in its image."""
    return hasattr(value, "matvec") and hasattr(value, "shape")


def as_array(values: Any, name: str) -> Floats:
    """A copy in double precision. Entries that are not finite stay, for the caller to judge."""
    try:
        if values is None:
            raise TypeError("it is None")
        return cast_to_float(values if np.ma.isMaskedArray(values) else np.asarray(values))
    except (TypeError, ValueError, RuntimeError) as error:  # the last from a tensor that tracks its gradient
        raise ValueError(f"{name} must be an array of real numbers: {error}") from None


class Matrix:
    """A copy of a dense or sparse matrix."""

    lasting = True
    """Whether later calls of the user's code leave it as it is."""

    def __init__(self, values: Any, name: str) -> None:
        if scipy.sparse.issparse(values):
            self.entries: Any = scipy.sparse.csr_array(values, copy=True)
            self.entries.data = as_array(self.entries.data, name)
        else:
            self.entries = as_array(values, name)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.entries.shape

    def apply(self, block: Floats) -> Floats:
        return (block.T @ self.entries.T).T

    def apply_transpose(self, block: Floats) -> Floats:
        return (block.T @ self.entries).T


class Operator:
    """It gives the user's products arrays of their own, and copies what they return."""

    lasting = False

    def __init__(self, operator: Any, name: str) -> None:
        self._operator, self._name = operator, name
        self.shape: tuple[int, ...] = tuple(operator.shape)

    def apply(self, block: Floats) -> Floats:
        return self._products("matvec", "matmat", block, self.shape[0])

    def apply_transpose(self, block: Floats) -> Floats:
        return self._products("rmatvec", "rmatmat", block, self.shape[1])

    def _products(self, of_vector: str, of_block: str, block: Floats, rows: int) -> Floats:
        method = of_block if block.shape[1] > 1 and _implements(self._operator, of_block) else of_vector
        product: Callable[[Floats], Any] | None = getattr(self._operator, method, None)
        result = np.empty((rows, block.shape[1]), order="F")
        try:
            if product is None:
                raise NotImplementedError
            if method == of_block:
                width = max(CACHED // max(self.shape), 2)
                for start in range(0, block.shape[1], width):
                    part = block[:, start : start + width].copy("F")
                    result[:, start : start + width] = _shaped(product(part), (rows, part.shape[1]))
            else:
                for j, column in enumerate(block.T):
                    result[:, j] = np.reshape(product(column.copy()), rows)
        except NotImplementedError:
            raise ValueError(f"The {method} of {self._name} is missing. Give it both matvec and rmatvec.") from None
        except ValueError as error:
            raise ValueError(
                f"The {method} of {self._name} must take {len(block)} entries and return {rows}, but: {error}"
            ) from error
        return result


def _shaped(values: Any, shape: tuple[int, int]) -> Any:
    if np.shape(values) != shape:
        raise ValueError(f"it returns shape {np.shape(values)} in place of {shape}.")
    return values


def _implements(operator: Any, method: str) -> bool:
    """Whether the user wrote this product with a block, as an argument of `LinearOperator` or in a subclass.

    SciPy's stand-in hands matvec columns of shape (n, 1), which most code would broadcast to n × n.
    """
    if getattr(operator, f"_CustomLinearOperator__{method}_impl", None) is not None:
        return True
    return f"_{method}" in vars(type(operator)) and not type(operator).__module__.startswith("scipy.")


def as_linear_map(values: Any, name: str) -> Matrix | Operator:
    return Operator(values, name) if is_operator(values) else Matrix(values, name)
