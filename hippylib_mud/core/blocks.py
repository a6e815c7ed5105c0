"""Blocks of vectors, as NumPy arrays: a rank's own rows, one vector in each column.

Blocks are kept column-major, which is how PETSc, MUMPS and CHOLMOD take them without a copy.
"""

from collections.abc import Callable, Iterator

import numpy as np

from .inputs import Floats

# Wider blocks solve no faster, and their temporaries cost memory.
CHUNK = 32


def chunks(count: int) -> Iterator[slice]:
    return (slice(start, min(start + CHUNK, count)) for start in range(0, count, CHUNK))


def by_chunks(operator: Callable[[Floats], Floats], block: Floats, rows: int) -> Floats:
    """A linear operator with `rows` local rows, applied to a block of any width."""
    if 0 < block.shape[1] <= CHUNK:
        return operator(block)
    result = np.empty((rows, block.shape[1]), order="F")
    for columns in chunks(block.shape[1]):
        result[:, columns] = operator(block[:, columns])
    return result


def combine(block: Floats, coefficients: Floats) -> Floats:
    """block @ coefficients, column-major."""
    return (coefficients.T @ block.T).T


class Columns:
    """A block that grows. Room that is not written yet takes no memory, so it starts wide and seldom moves."""

    def __init__(self, rows: int, most: int) -> None:
        self._store, self._most, self.count = np.empty((rows, min(256, most)), order="F"), most, 0

    @property
    def block(self) -> Floats:
        return self._store[:, : self.count]

    def append(self, more: Floats) -> None:
        count = self.count + more.shape[1]
        if count > self._store.shape[1]:
            old, self._store = self.block, np.empty((len(more), min(2 * count, self._most)), order="F")
            self._store[:, : self.count] = old
        self._store[:, self.count : count] = more
        self.count = count
