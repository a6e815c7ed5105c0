import gc

import dolfin as dl
import pytest
from petsc4py import PETSc

dl.set_log_level(dl.LogLevel.WARNING)
if dl.MPI.comm_world.size > 1:
    gc.disable()  # destroying PETSc objects is collective, so ranks must collect cycles together


def pytest_collection_finish():
    gc.freeze()  # else each collection walks through all that was imported


@pytest.fixture(autouse=True)
def _collect_together():
    yield
    if dl.MPI.comm_world.size > 1:
        gc.collect()
        PETSc.garbage_cleanup()


@pytest.fixture
def no_room_for_factors(monkeypatch):
    """A problem's Krylov solvers then stay in use."""
    monkeypatch.setattr("hippylib_mud.fenics.inverses.fits_in_memory", lambda matrix, dimension: False)
