"""What to do when a package of the PDE side is missing, or the launcher belongs to another MPI."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from .core.launcher import parallel_launch
from .core.parallel import ALONE, world

FENICS = {"dolfin", "mpi4py", "petsc4py"}
FROM_PYPI = {"hippylib", "threadpoolctl"}

PIP = "`python -m pip install hippylib==3.2.0 threadpoolctl setuptools`"


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turn the lack of a package of the PDE side into an ImportError with its remedy. Other errors pass."""
    try:
        yield
    except Exception as error:
        remedy = _remedy(error)
        if remedy is None:
            raise
        raise ImportError(
            f"hippylib_mud.{name} cannot load ({type(error).__name__}: {error}).\n{remedy}\nSee docs/installation.md."
        ) from error


def _remedy(error: Exception) -> str | None:
    """The way out. A broken FEniCS has none here, because a script's own `import dolfin` fails first."""
    absent = (error.name or "").partition(".")[0] if isinstance(error, ModuleNotFoundError) else ""
    if absent in FENICS | FROM_PYPI and importlib.util.find_spec("dolfin") is None:
        return (
            f"FEniCS is not installed for {sys.executable}, and pip cannot install it. Start your script with "
            "`./run`, or run `conda env create -f environment.yml` in the hippylib-mud checkout and activate that "
            f"environment. Or install fenics-dolfin from conda-forge, and then run {PIP}."
        )
    if absent in FROM_PYPI:
        return f"FEniCS is installed, but hIPPYlib or a package that goes with it is not. Run {PIP}."
    return None


def require_matching_launcher(start_mpi: bool = False) -> None:
    """Refuse a launcher that this process cannot talk to: each process would do the whole job, into the same files.

    Without `start_mpi`, an mpi4py that is installed but not yet loaded gets the benefit of the doubt.
    """
    launch = parallel_launch()
    cause = _why_alone(start_mpi) if launch else None
    if launch and cause:
        launcher, started = launch
        raise ImportError(
            f"The launcher of {launcher.name} started {started}{' or more' * launcher.is_rank} processes, but each "
            f"believes that it is the only rank: {cause} "
            f"If this process is meant to run alone, set {launcher.variable}={int(not launcher.is_rank)}."
            "\nSee docs/installation.md."
        )


def _why_alone(start_mpi: bool) -> str | None:
    """The cause and its remedy, if this process sees no other rank."""
    if dolfin := sys.modules.get("dolfin"):
        if dolfin.MPI.comm_world.size > 1:
            return None
        return (
            "FEniCS was built with another MPI. Use `./run -n`, or the mpirun that came with FEniCS, usually "
            f"{sys.base_prefix}/bin/mpirun, or give srun the --mpi option for that MPI."
        )
    if not start_mpi and "mpi4py.MPI" not in sys.modules and importlib.util.find_spec("mpi4py"):
        return None
    comm = world()
    if comm is ALONE:
        return f"mpi4py is not installed for {sys.executable}, or finds no MPI library. Install it for this MPI."
    if comm.size == 1:
        return "mpi4py uses another MPI. Use that MPI's mpirun, or give srun the --mpi option for it."
    return None
