"""Launchers, schedulers and memory limits."""

import os
import subprocess
import sys

import pytest

from hippylib_mud.core import launcher, parallel
from hippylib_mud.core.memory import usable_memory

ALLOCATION = {"SLURM_JOB_ID": 7, "SLURM_NTASKS": 8, "SLURM_TASKS_PER_NODE": "4(x2)", "SLURM_PROCID": 0}
STEP = ALLOCATION | {"SLURM_STEP_NUM_TASKS": 8}
TERMINAL = STEP | {"SLURM_PTY_PORT": 40000}
UNEVEN = {"SLURM_STEP_TASKS_PER_NODE": "4(x2),3"}


@pytest.fixture
def environment(monkeypatch):
    return lambda variables: monkeypatch.setattr(os, "environ", {k: str(v) for k, v in variables.items()})


@pytest.mark.parametrize(
    ("variables", "started"),
    [
        pytest.param({}, 1, id="no launcher"),
        pytest.param(ALLOCATION, 1, id="sbatch or salloc"),
        pytest.param(STEP, 8, id="srun"),
        pytest.param(STEP | {"PMIX_RANK": 0}, 8, id="srun --mpi=pmix"),
        pytest.param(STEP | {"SLURM_STEP_NUM_TASKS": 1}, 1, id="srun -n 1"),
        pytest.param(TERMINAL, 1, id="srun --pty bash"),
        pytest.param(TERMINAL | {"PMI_SIZE": 8}, 1, id="srun --mpi=pmi2 --pty bash"),
        pytest.param(TERMINAL | {"SLURM_PROCID": 1}, 8, id="srun from that shell"),
        pytest.param(TERMINAL | {"PMI_SIZE": 3, "MPI_LOCALNRANKS": 3}, 3, id="MPICH from that shell"),
        pytest.param(TERMINAL | {"OMPI_COMM_WORLD_SIZE": 3}, 3, id="Open MPI from that shell"),
        pytest.param(STEP | {"PMI_SIZE": 1}, 1, id="mpirun -n 1 through srun"),
        pytest.param({"MV2_COMM_WORLD_SIZE": 2}, 2, id="MVAPICH"),
        pytest.param({"PALS_RANKID": 0}, 1, id="first rank of unknown many"),
        pytest.param({"PMIX_RANK": 1}, 2, id="second rank of unknown many"),
        pytest.param({"PMI_SIZE": ""}, 1, id="empty variable"),
    ],
)
def test_the_number_of_processes_started(variables, started, environment):
    environment(variables)
    assert (launcher.parallel_launch() or (None, 1))[1] == started


@pytest.mark.parametrize(
    ("variables", "job_size", "expected"),
    [
        ({}, 2, 2),
        ({}, 100, 16),
        (ALLOCATION, 1, 1),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": 4}, 100, 4),
        ({"MPI_LOCALNRANKS": 40}, 40, 40),
        (UNEVEN | {"SLURM_NODEID": 1}, 11, 4),
        (UNEVEN | {"SLURM_NODEID": 2}, 11, 3),
        ({"SLURM_STEP_TASKS_PER_NODE": "1(x2)"}, 32, 16),  # a step of mpirun's daemons
    ],
)
def test_the_ranks_on_a_node(variables, job_size, expected, environment, monkeypatch):
    environment(variables)
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    assert launcher.ranks_on_node(job_size) == expected


NODE = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
V1, V2 = "memory.limit_in_bytes", "memory.max"


@pytest.mark.parametrize(
    ("groups", "kind", "top", "limits", "expected"),
    [
        ("0::/job/step", "cgroup2", "/", {f"job/step/{V2}": 500, f"job/{V2}": 900}, 500),
        ("0::/job/step", "cgroup2", "/", {f"job/step/{V2}": "max", f"job/{V2}": 900, f"other/{V2}": 1}, 900),
        ("0::/", "cgroup2", "/", {V2: 700}, 700),
        ("0::/job", "cgroup2", "/", {f"job/{V2}": "max"}, NODE),
        ("5:cpu:/other\n4:memory:/job/step\n0::/", "cgroup", "/", {f"job/{V1}": 900, f"other/{V1}": 1}, 900),
        ("4:blkio,memory:/docker/a", "cgroup", "/docker/a", {V1: 700}, 700),
        ("4:memory:/job", "cgroup", "/", {f"job/{V1}": 2**63 - 4096}, NODE),
        ("4:memory:/job", "cgroup", "/another", {V1: 1}, NODE),
    ],
)
def test_control_groups_limit_the_memory(groups, kind, top, limits, expected, tmp_path):
    (tmp_path / "cgroup").write_text(groups + "\n")
    mounts = ["20 1 8:1 / / rw - ext4 /dev/a rw", f"30 20 0:26 {top} {tmp_path}/groups rw shared:4 - {kind} none rw"]
    (tmp_path / "mountinfo").write_text("\n".join(mounts))
    for name, limit in limits.items():
        path = tmp_path / "groups" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{limit}\n")
    assert usable_memory(tmp_path) == expected


def test_a_system_with_no_control_groups_has_the_nodes_memory(tmp_path):
    assert usable_memory(tmp_path) == NODE


RESOURCE_LIMIT_SCRIPT = """
import resource, sys
import numpy as np
from hippylib_mud.core.parallel import ALONE, require_memory

def is_accepted(byte_count):
    try:
        require_memory(ALONE, byte_count / 8, "The array", "")
    except ValueError:
        return False
    return True

def is_allocated(byte_count):
    try:
        np.empty(byte_count, "u1")
    except MemoryError:
        return False
    return True

limit = getattr(resource, sys.argv[1])
resource.setrlimit(limit, (2**31, resource.getrlimit(limit)[1]))
for _ in range(2):
    for check in (is_accepted, is_allocated):
        print(max(size for size in range(0, 4096, 4) if check(size * 2**20)))
    mapped = np.empty(2**29, "u1")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_DATA"], ids=["ulimit -v", "ulimit -d"])
def test_memory_check_accepts_what_a_resource_limit_lets_numpy_allocate(limit):
    command = [sys.executable, "-c", RESOURCE_LIMIT_SCRIPT, limit]
    variables = os.environ | {"OMP_NUM_THREADS": "1"}  # each BLAS thread maps its own buffers
    process = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)
    assert process.returncode == 0, process.stderr
    accepted, allocated, accepted_later, allocated_later = map(int, process.stdout.split())  # MiB
    assert [accepted, accepted_later] == pytest.approx([allocated, allocated_later], abs=4)
    assert accepted - accepted_later == pytest.approx(512, abs=4)


@pytest.mark.parallel
def test_a_resource_limit_is_not_divided_among_ranks(monkeypatch):
    monkeypatch.setattr(parallel, "get_mappable_bytes", lambda: 1e6)
    assert parallel.memory_per_rank(parallel.world()) == 1e6


@pytest.mark.parallel
def test_a_sub_communicator_gets_only_its_share_and_asks_no_other_rank(monkeypatch):
    monkeypatch.setattr(parallel, "usable_memory", lambda: 6e9)
    world = parallel.world()
    if world.rank == 0:
        assert parallel.memory_per_rank(parallel.ALONE) == 6e9 / world.size
    assert parallel.memory_per_rank(world) == 6e9 / world.size


@pytest.mark.parametrize("rank", [0, 1])
def test_a_warning_is_printed_by_the_first_rank_and_raised_by_all(rank):
    script = (
        "import types, warnings; from hippylib_mud.core.parallel import warn\n"
        f"comm = types.SimpleNamespace(rank={rank}); warn(comm, 'first')\n"
        "warnings.simplefilter('error'); warn(comm, 'second')"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60).stderr
    assert printed.count("RuntimeWarning: first") == (rank == 0)
    assert printed.endswith("RuntimeWarning: second\n")
