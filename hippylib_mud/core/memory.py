"""How much of this machine's memory a process may use. Needs no FEniCS or MPI."""

import functools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# The file with a control group's limit, by the type of its file system: version 1, then 2.
_LIMIT_FILES = {"cgroup": "memory.limit_in_bytes", "cgroup2": "memory.max"}
# Each resource limit's row in /proc/self/limits, and the field of /proc/self/status that Linux compares with it.
_RESOURCE_LIMITS = {"Max address space": "VmSize", "Max data size": "VmData"}  # ulimit -v, ulimit -d


@functools.cache
def usable_memory(process: Path = Path("/proc/self")) -> int:
    """Bytes: the node's memory, or the lowest limit that a container or scheduler has set. Read once."""
    node = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limits = (_text(path).strip() for path in _limit_files(process))
    return min([node, *(int(limit) for limit in limits if limit.isdigit())])  # "max" means no limit


def get_mappable_bytes(process: Path = Path("/proc/self")) -> float:
    """Return the bytes that the process can still map under its soft resource limits: at least 1, and inf with none."""
    limits, remaining = _text(process / "limits"), math.inf
    for row, field in _RESOURCE_LIMITS.items():
        if limit := re.search(rf"^{row}\s+(\d+)", limits, re.MULTILINE):  # "unlimited" does not match
            (mapped_kilobytes,) = re.findall(rf"^{field}:\s+(\d+) kB", _text(process / "status"), re.MULTILINE)
            remaining = min(remaining, int(limit[1]) - 1024 * int(mapped_kilobytes))
    return max(remaining, 1)


def _limit_files(process: Path) -> Iterator[Path]:
    """Those of the process's control groups and of their ancestors, as far up as they are mounted."""
    groups = {}
    for line in _text(process / "cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(name)
    for line in _text(process / "mountinfo").splitlines():
        mount, _, source = line.partition(" - ")
        top, folder = mount.split(" ")[3:5]  # a container mounts its own group, not the root
        kind = source.partition(" ")[0]
        if kind in groups and groups[kind].is_relative_to(top):
            group = groups[kind].relative_to(top)
            yield from (Path(folder, level, _LIMIT_FILES[kind]) for level in (group, *group.parents))


def _text(path: Path) -> str:
    """Nothing for a missing file: only Linux has these, and only some groups have a limit."""
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
