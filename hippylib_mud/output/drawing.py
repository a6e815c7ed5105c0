"""Drawing on one rank while the others wait."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..core.parallel import Comm, together
from .figures import collect_under_mpi


@contextmanager
def drawing(comm: Comm) -> Iterator[None]:
    """Raise on every rank what drawing or writing raises on any. The body may make no collective call."""
    try:
        with together(comm):
            yield
    except Exception:
        collect_under_mpi()  # as `finish` would have
        raise
