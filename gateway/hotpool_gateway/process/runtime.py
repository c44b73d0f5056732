"""How the interpreter and the allocator are tuned for a server that many share."""

import asyncio
import ctypes
import sys
from functools import cache

from hotpool_core.tasks import collect_garbage_less

TRIM_INTERVAL = 2
_SWITCH_INTERVAL = 0.0005  # what the event loop waits, at each event, for a thread that reads the database
# glibc's `mallopt`. Left to itself, it keeps up to 64 MB for each thread that has once handled a large body.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_ALLOCATOR = {_TRIM_THRESHOLD: 16 << 20, _MMAP_THRESHOLD: 4 << 20, _ARENA_MAX: 1}


def tune() -> None:
    """Call it when the process has started."""
    collect_garbage_less()
    sys.setswitchinterval(_SWITCH_INTERVAL)
    if glibc := _glibc():
        for option, value in _ALLOCATOR.items():
            glibc.mallopt(option, value)


async def give_memory_back() -> None:
    """glibc keeps what a burst of large requests has freed, wherever something small lies above it."""
    if glibc := _glibc():
        await asyncio.to_thread(glibc.malloc_trim, 0)


@cache
def _glibc() -> ctypes.CDLL | None:
    library = ctypes.CDLL(None) if sys.platform == "linux" else None
    return library if hasattr(library, "malloc_trim") else None
