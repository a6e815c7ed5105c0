"""Long work on PETSc objects under MPI."""

import functools
import gc
from collections.abc import Iterator
from contextlib import contextmanager

from mpi4py import MPI
from petsc4py import PETSc
from threadpoolctl import ThreadpoolController

from ..core.parallel import Comm


@contextmanager
def collective_work(comm: Comm) -> Iterator[None]:
    """The setting for long work: one BLAS thread a rank, and dead PETSc objects freed afterwards."""
    if comm.size == 1:
        yield
        return
    if comm.size == MPI.COMM_WORLD.size:
        _pin_world()
    with _thread_pools().limit(limits=1):
        yield
    # In parallel petsc4py only queues dead objects, since destroying them is collective.
    PETSc.garbage_cleanup(comm)


@functools.cache
def _pin_world() -> PETSc.Vec:
    """PETSc frees its copy of COMM_WORLD with the last object on it, and makes one collectively when it has none.
    So an object that one rank keeps longer, in a traceback say, hangs the job. This one keeps the copy for good."""
    gc.collect()
    return PETSc.Vec().create(PETSc.COMM_WORLD)


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
