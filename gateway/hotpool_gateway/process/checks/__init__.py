"""`hotpool check`: tries each service and cluster that the settings name."""

from collections.abc import Awaitable
from dataclasses import dataclass

from hotpool_core.errors import HotpoolError


@dataclass(frozen=True)
class Finding:
    subject: str
    ok: bool
    detail: str
    warns: bool = False  # of what works, and may not be what the operator wants


async def attempt(subject: str, step: Awaitable[str]) -> Finding:
    try:
        return Finding(subject, True, await step)
    except HotpoolError as error:
        return Finding(subject, False, str(error))
