"""Timing and memory, over all ranks."""

import ctypes
import gc
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import dolfin as dl

COMM = dl.MPI.comm_world

dl.set_log_level(dl.LogLevel.ERROR)
gc.disable()  # stock CG leaves reference cycles, which all ranks must collect at the same time


class Measured[T](NamedTuple):
    value: T
    seconds: float
    megabytes: float
    """The peak growth of resident memory, summed over the ranks. Linux only."""


def measured[T](work: Callable[[], T]) -> Measured[T]:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _peak_megabytes()
    COMM.barrier()
    began = time.perf_counter()
    value = work()
    COMM.barrier()
    return Measured(value, time.perf_counter() - began, COMM.allreduce(_peak_megabytes() - before))


def _peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3


def row(*cells: object) -> None:
    """One line of a Markdown table."""
    if COMM.rank == 0:
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*names: str) -> None:
    if COMM.rank == 0:
        print(f"\nOn {COMM.size} rank{'s' * (COMM.size > 1)}:\n")
    row(*names)
    row(*["---"] * len(names))
