"""`hotpool check`: tries each service and cluster that the settings name."""

from collections.abc import Awaitable
from dataclasses import dataclass

from hotpool_core.errors import HotpoolError
from hotpool_core.settings import Settings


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


def subject_of(settings: Settings, model: str, cluster: str, index: int) -> str:
    return f"{named(settings, model, cluster, index)} on {cluster}"


def named(settings: Settings, model: str, cluster: str, index: int) -> str:
    return f"{model} (placement {index + 1})" if len(settings.placements(model)[cluster]) > 1 else model
