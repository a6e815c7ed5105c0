"""Keeping MPI ranks in step. One process needs no MPI."""

import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr
from io import StringIO
from types import TracebackType
from typing import Any

import numpy as np

from .inputs import Floats
from .launcher import parallel_launch, ranks_on_node
from .memory import get_mappable_bytes, usable_memory

type Comm = Any  # mpi4py.MPI.Intracomm, or ALONE

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep

# The kinds of exception that other ranks raise in turn; any other becomes the first of these that it derives from.
_PORTABLE = (FileNotFoundError, FileExistsError, PermissionError, OSError, ValueError, TypeError, RuntimeError,
             ImportError, Exception, KeyboardInterrupt, BaseException)  # fmt: skip


class _Alone:
    """What this package asks of a communicator of one rank."""

    size, rank = 1, 0

    def allgather[T](self, value: T) -> list[T]:
        return [value]

    def bcast[T](self, value: T) -> T:
        return value


ALONE: Comm = _Alone()


def world() -> Comm:
    """All the job's ranks. MPI is not started for a process that runs alone, nor where mpi4py is missing."""
    if "mpi4py.MPI" not in sys.modules and not parallel_launch():
        return ALONE
    try:
        from mpi4py import MPI
    except ImportError, RuntimeError:  # the latter if mpi4py finds no MPI library
        return ALONE
    return MPI.COMM_WORLD


def total(comm: Comm, local: Floats) -> Floats:
    """The sum of an array over the ranks, in one reduction."""
    if comm.size == 1:
        return local
    result = np.empty(np.shape(local))
    comm.Allreduce(np.asarray(local, dtype=float, order="C"), result)
    return result


def everywhere(comm: Comm, condition: object) -> bool:
    """Whether a condition holds on every rank."""
    return all(comm.allgather(bool(condition)))


def largest(comm: Comm, values: Floats | float) -> float:
    """The largest magnitude on any rank."""
    return max(comm.allgather(float(np.abs(values).max(initial=0))))


@contextmanager
def together(comm: Comm) -> Iterator[None]:
    """Raise on every rank what the body raises on any. No collective call may follow the raise."""
    try:
        yield
    except BaseException as error:
        kind = next(base for base in type(error).__mro__ if base in _PORTABLE)
        comm.allgather((kind, str(error)))
        raise
    for rank, failure in enumerate(comm.allgather(None)):
        if failure is not None:
            raise failure[0](f"{failure[1]} (on rank {rank})")


def warn(comm: Comm, message: str) -> None:
    """Warn the caller of a public function. Every rank's filters see it, but only the first prints it."""
    with redirect_stderr(StringIO()) if comm.rank else nullcontext():
        warnings.warn(message, RuntimeWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,))


def rank_generator(comm: Comm, seed: int | None) -> np.random.Generator:
    """A random stream for each rank. `hp.Random(seed)` would give them all the same one."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(comm.rank,)))


def memory_per_rank(comm: Comm) -> float:
    """Return the fewest bytes that any rank may use. Collective on `comm` only.

    All the job's ranks on a node share its memory, while a resource limit applies to each process separately.
    """
    return min(comm.allgather(min(usable_memory() / ranks_on_node(world().size), get_mappable_bytes())))


def require_memory(comm: Comm, local_floats: float, what: str, remedy: str) -> None:
    """Refuse, on every rank, dense work that needs more floats than one rank can hold."""
    needed, available = 8 * largest(comm, float(local_floats)), memory_per_rank(comm)
    if needed > available:
        raise ValueError(
            f"{what} would need {needed / 1e9:.3g} GB on one rank, which has {available / 1e9:.3g} GB. {remedy}"
        )


def abort_on_error() -> None:
    """Make an uncaught exception on any rank end the whole job with its message, rather than hang it."""

    def abort(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        text = "".join(traceback.format_exception(kind, error, trace))
        print(f"Rank {world().rank} failed:\n{text}", file=sys.stderr, flush=True)
        # Dying without MPI_Finalize makes mpirun end the job; MPI_Abort can lose the message on its way.
        sys.stdout.flush()
        os._exit(1)

    if world().size > 1:
        sys.excepthook = abort


def require_same(comm: Comm, values: Floats, what: str) -> None:
    """Refuse input that differs between ranks, such as noise drawn with no seed."""
    reference = comm.bcast(values)
    scale = 1e-12 * np.abs(reference).max(initial=0)
    if not everywhere(comm, values.shape == reference.shape and np.allclose(values, reference, 1e-9, scale)):
        raise ValueError(f"{what} must be the same on every rank. Seed their generator, or broadcast them.")
