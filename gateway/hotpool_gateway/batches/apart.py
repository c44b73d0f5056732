"""Work on a large file, in a process of its own: a thread would take turns with the loop that carries tokens."""

import asyncio
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import msgspec

Given = TypeVar("Given")
Result = TypeVar("Result")


async def in_a_process(module: str, given: object, result: type[Result]) -> Result:
    """The module's main program must call `as_that_process`. Raises `OSError` if it fails."""
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", module, stdin=pipe, stdout=pipe, stderr=pipe
    )
    try:
        output, stderr = await child.communicate(msgspec.json.encode(given))
    finally:
        with suppress(ProcessLookupError):
            child.kill()
    if child.returncode:
        raise OSError(f"{module} ended with status {child.returncode}: {stderr.strip().splitlines()[-1:]}")
    return msgspec.json.decode(output, type=result)


def as_that_process(work: Callable[[Given], object], given: type[Given]) -> None:
    if sys.platform != "win32":
        os.nice(5)  # streams go first
    sys.stdout.buffer.write(msgspec.json.encode(work(msgspec.json.decode(sys.stdin.buffer.read(), type=given))))
