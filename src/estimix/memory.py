"""Refuses at once what would not fit in memory."""

import math
import mmap
from pathlib import Path, PurePosixPath

import numpy as np

from estimix.aliases import Floats

ALWAYS_FITS = 1 << 21  # numbers; asking the system costs as much as filling a smaller array

# For cgroup v2 and v1, by controller: the mount, the cap, the use, and the prefix of memory.stat's totals.
_CGROUP_FILES = {
    "": ("sys/fs/cgroup", "memory.max", "memory.current", ""),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
_ROOT = Path("/")


def require(numbers: int, what: str, advice: str) -> None:
    """Raise ValueError unless free memory holds this many doubles."""
    if numbers > ALWAYS_FITS and not _has_room(numbers):
        raise ValueError(f"{what} would need {8 * numbers // 10**6:,} MB, more memory than is free. {advice}")


def allocate(shape: tuple[int, ...], what: str, advice: str, working: int = 0) -> Floats:
    """An empty array, if there is room for it and ``working`` more numbers."""
    require(math.prod(shape) + working, what, advice)
    return np.empty(shape)


def _has_room(numbers: int) -> bool:
    import psutil  # small fits never need it

    if 8 * numbers > min(psutil.virtual_memory().available, _bytes_left_in_container()):
        return False
    try:
        # Untouched pages cost nothing, but do count against a cap on the process, such as ulimit -v.
        mmap.mmap(-1, 8 * numbers).close()
    except OSError:
        return False
    return True


def _bytes_left_in_container() -> float:
    """The room under the tightest cap of this process's control groups. psutil sees only the host."""
    membership = _ROOT / "proc/self/cgroup"
    left = math.inf
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller in _CGROUP_FILES:
            mount, *files = _CGROUP_FILES[controller]
            path = PurePosixPath(group.lstrip("/"))
            # A cap may be set on any group above. Docker mounts the container's own group as the top one.
            left = min(left, *(_bytes_left(_ROOT / mount / each, *files) for each in (path, *path.parents)))
    return left


def _bytes_left(group: Path, cap: str, use: str, prefix: str) -> float:
    try:
        left = int((group / cap).read_text()) - int((group / use).read_text())
        stat = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    except (OSError, ValueError):  # the group is not visible from here, or its cap is "max"
        return math.inf
    # Cached files count as used, but the kernel gives them up on demand.
    return left + sum(int(stat.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive"))
