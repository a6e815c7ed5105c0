import importlib.util
import os

import pytest
from hypothesis import settings

from hippylib_mud.core.parallel import world

os.environ["SCOTCH_PTHREAD_NUMBER"] = "1"  # so that every run partitions its meshes alike

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=12)
settings.load_profile("seeded")

collect_ignore = [] if importlib.util.find_spec("dolfin") else ["fenics"]
COMM = world()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A failure on one rank would leave the others waiting in the next test."""
    report = yield
    if report.failed and COMM.size > 1:
        item.config.get_terminal_writer().line(f"\nRank {COMM.rank} failed {item.nodeid}:\n{report.longreprtext}")
        item.config.get_terminal_writer().flush()
        os._exit(1)  # mpirun then ends the others
    return report


@pytest.fixture
def shared_path(tmp_path_factory):
    """One temporary folder for all ranks."""
    return COMM.bcast(tmp_path_factory.mktemp("shared") if COMM.rank == 0 else None)
