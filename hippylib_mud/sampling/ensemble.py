"""Samples of the parameter."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, overload

import numpy as np

from ..core.containers import LabelledValues, adapt_container
from ..core.inputs import Floats, as_vector
from ..core.labels import align_table, column_labels, positions, row_labels
from ..core.parallel import require_memory, require_same, together
from ..core.protocols import Coordinates, Layout, Vector
from .effort import Effort

# Floats in one message of `to_numpy`: 8 MB, large enough for full speed and far below the 2 GiB that MPI can count.
MESSAGE = 2**20


class Ensemble(Sequence):
    """A sequence of parameters, held as one block. Indexing makes a new vector, and is collective."""

    def __init__(
        self, space: Coordinates, block: Floats, failed: Sequence[int] = (), effort: Effort | None = None
    ) -> None:
        self.space = space  # it keeps alive what a new vector needs, such as a mesh
        self.layout, self.block = space.layout, block
        self.failed = list(failed)
        """The indices of consistent samples that did not reach their targets. They stay in the sequence."""
        self.effort = effort
        """What `sample_consistent` did to get the spread along the model's contours right."""

    @classmethod
    def of(cls, space: Coordinates, samples: Iterable[Vector], name: str = "Each sample") -> Ensemble:
        """The user's own samples: parameters, or rows as from `to_numpy`. Collective."""
        if isinstance(samples, Ensemble) and samples.layout.size == space.layout.size:
            order = positions(samples.layout.labels, space.layout.labels)
            return samples if order is None else cls(space, samples.block[order], samples.failed, samples.effort)
        return cls(space, as_block(space.layout, samples, name))

    def __len__(self) -> int:
        return self.block.shape[1]

    @overload
    def __getitem__(self, index: int) -> Vector: ...
    @overload
    def __getitem__(self, index: slice) -> Ensemble: ...
    def __getitem__(self, index: int | slice) -> Vector | Ensemble:
        if isinstance(index, slice):
            failed = [new for new, old in enumerate(range(len(self))[index]) if old in self.failed]
            return Ensemble(self.space, self.block[:, index], failed, self.effort)
        return self.layout.vector(self.block[:, index])

    def __repr__(self) -> str:
        failures = f", {len(self.failed)} failed" if self.failed else ""
        effort = f"; {self.effort}" if self.effort else ""
        return f"Ensemble({len(self)} samples of {self.layout.size} unknowns{failures}{effort})"

    def to_numpy(self) -> Floats:
        """One row for each sample, whole on every rank, in the order of the global unknowns. Collective."""
        comm, count = self.layout.comm, len(self)
        needed = self.block.size + count * self.layout.size + min(MESSAGE, count * self.layout.size)
        require_memory(comm, needed, "The whole ensemble", "Export a slice of it.")
        table = np.empty((count, self.layout.size))
        table[:, self.layout.start : self.layout.start + self.layout.rows] = self.block.T
        if comm.size > 1:
            for owner, (start, rows) in enumerate(comm.allgather((self.layout.start, self.layout.rows))):
                for piece in _pieces(table[:, start : start + rows]):
                    message = np.ascontiguousarray(piece)
                    comm.Bcast(message, root=owner)
                    piece[...] = message
                    del message  # before the next is made
        return table


def _pieces(table: Floats) -> Iterator[Floats]:
    """Views that cover the table, each of at most MESSAGE entries."""
    width = max(1, min(table.shape[1], MESSAGE))
    height = MESSAGE // width
    for top in range(0, len(table), height):
        for left in range(0, table.shape[1], width):
            yield table[top : top + height, left : left + width]


def _split_parameters(layout: Layout, values: Any, name: str) -> list[Any]:
    """Return the parameters in `values` as a list, with a table's columns in the order of `layout.labels`."""
    values = adapt_container(values, name)
    if isinstance(values, Mapping):  # a number or a column of samples for each unknown
        columns = [as_vector(column, f"{name}[{key!r}]") for key, column in values.items()]
        if len(lengths := {len(column) for column in columns}) != 1:
            raise ValueError(f"{name} is a dictionary whose entries must have one length, but have {sorted(lengths)}.")
        values = LabelledValues(np.column_stack(columns), range(*lengths), list(values))
    if column_labels(values, name):
        return list(np.asarray(align_table(values, name, columns=layout.labels)))
    is_series = row_labels(values, name) is not None
    entries = list(np.asarray(values) if is_series else values)
    if entries and np.isscalar(entries[0]):
        return [values if is_series else entries]
    return entries


def as_block(layout: Layout, values: Any, name: str) -> Floats:
    """This rank's entries of each value, checked on every rank. A lone row counts as one value."""
    given = _split_parameters(layout, values, name)
    block, marks = np.empty((layout.rows, len(given)), order="F"), np.zeros(len(given))
    with together(layout.comm):
        for j, value in enumerate(given):
            block[:, [j]] = layout.read(value, name)
            if layout.comm.size > 1 and not layout.is_spread(value):
                marks[j] = np.abs(as_vector(value, name)) @ np.linspace(1, 2, layout.size)
    # Each rank takes its own part of a row, so rows that differ between ranks would be spliced.
    require_same(layout.comm, marks, "Rows that are given as arrays")
    return block
