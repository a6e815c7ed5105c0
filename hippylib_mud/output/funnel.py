"""Passing distributed arrays through rank 0, so that no rank holds a whole one."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ..core.parallel import Comm, together

type Named = tuple[str, np.ndarray]


def through_root(comm: Comm, arrays: Iterable[Named], rows: int, consume: Callable[[Iterator[Named]], None]) -> None:
    """Give `consume`, on rank 0, each array in slabs of at most `rows`, in the order of the ranks. Collective.

    What it raises is raised on every rank. Making the next array may be collective too.
    """
    slabs = _slabs_on_root(comm, arrays, rows)
    with together(comm):
        try:
            if comm.rank == 0:
                consume(slabs)
        finally:
            if comm.size > 1:
                for _ in slabs:  # the other ranks send, and after a failure rank 0 still receives
                    pass


def _slabs_on_root(comm: Comm, arrays: Iterable[Named], rows: int) -> Iterator[Named]:
    for name, values in arrays:
        for owner, length in enumerate(comm.allgather(len(values))):
            for start in range(0, length, rows):
                if comm.rank == 0:
                    yield name, comm.recv(source=owner) if owner else values[start : start + rows]
                elif comm.rank == owner:
                    comm.ssend(values[start : start + rows], dest=0)
