"""What the program that started this process, such as mpirun or srun, says about the job. Needs no MPI."""

import os
import re
from typing import NamedTuple


class Launcher(NamedTuple):
    name: str
    variable: str
    is_rank: bool = False
    """Whether the variable is this process's number, because the launcher does not tell how many there are."""


# Innermost first: mpirun starts its daemons through srun, and their processes inherit that step's variables.
_LAUNCHERS = (
    Launcher("Open MPI", "OMPI_COMM_WORLD_SIZE"),
    Launcher("MVAPICH", "MV2_COMM_WORLD_SIZE"),
    Launcher("MPICH, Intel MPI or Slurm", "PMI_SIZE"),
    Launcher("Slurm", "SLURM_STEP_NUM_TASKS"),  # only srun sets it; sbatch and salloc set SLURM_NTASKS too
    Launcher("Cray PALS", "PALS_RANKID", is_rank=True),
    Launcher("Cray ALPS", "ALPS_APP_PE", is_rank=True),
    Launcher("PMIx", "PMIX_RANK", is_rank=True),
)
_RANKS_ON_NODE = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PALS_LOCAL_SIZE")


def parallel_launch() -> tuple[Launcher, int] | None:
    """The launcher and the least number of processes that it started, if that is more than one."""
    for launcher in _LAUNCHERS:
        number = _number(launcher.variable)
        if number is not None:
            started = number + launcher.is_rank
            return (launcher, started) if started > 1 and not _in_slurm_terminal(launcher) else None
    return None


def ranks_on_node(job_size: int) -> int:
    """How many of the job's ranks share this node. Asking MPI would take a collective call of the whole job."""
    told = next(filter(None, map(_number, _RANKS_ON_NODE)), None) or _slurm_tasks_on_node(job_size)
    return min(job_size, told or os.cpu_count() or 1)  # if untold, suppose that ranks fill a node's cores


def _in_slurm_terminal(launcher: Launcher) -> bool:
    """`srun -n 4 --pty bash` gives a shell to task 0 alone, and what is typed there runs once."""
    in_terminal = "SLURM_PTY_PORT" in os.environ and _number("SLURM_PROCID") == 0
    return in_terminal and "Slurm" in launcher.name and "MPI_LOCALNRANKS" not in os.environ  # no mpirun in between


def _slurm_tasks_on_node(job_size: int) -> int | None:
    """From a list such as "4(x2),3", if the step's tasks are the job's ranks."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.getenv("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    node = _number("SLURM_NODEID") or 0
    return counts[node] if sum(counts) == job_size and node < len(counts) else None


def _number(variable: str) -> int | None:
    value = os.getenv(variable, "")
    return int(value) if value.isdecimal() else None
