"""Work that is too heavy for the gateway's own process."""

import asyncio
import os
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress


@asynccontextmanager
async def python_child(module: str, given: bytes) -> AsyncIterator[asyncio.StreamReader]:
    """Its output. It has a process group of its own, which is killed at the end of the block."""
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", module, stdin=pipe, stdout=pipe, start_new_session=True, limit=16 << 20
    )
    assert child.stdin
    assert child.stdout
    try:
        child.stdin.write(given)
        child.stdin.close()
        yield child.stdout
    finally:
        with suppress(ProcessLookupError, PermissionError):  # macOS raises the second for a group that has ended
            os.killpg(child.pid, signal.SIGKILL)
