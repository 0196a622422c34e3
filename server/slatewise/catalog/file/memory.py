"""Memory for a private copy of a snapshot."""

import contextlib
import mmap
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")


def private_memory(size: int) -> mmap.mmap:
    """Zeroed memory that goes back to the system with the last array that uses it."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(AttributeError, OSError):  # Only Linux has huge pages, which speed up lookups.
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def bytes_free_in_container() -> int | None:
    """How much more this container can allocate before it is killed, or None if no limit is known."""
    try:
        usage = dict(line.split() for line in (CGROUP / "memory.stat").read_text().splitlines())
        return int((CGROUP / "memory.max").read_text()) - int(usage["anon"])
    except (OSError, ValueError, KeyError):  # There is no cgroup v2, or its limit is "max".
        return None
